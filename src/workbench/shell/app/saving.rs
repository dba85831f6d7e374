//! Asks what to export and where to save it: the export menu, and the prompts for a config's or an export's file name.

use super::{Effect, MenuChoice, SaveContent, SaveRequest, State};
use crate::service::export::ExportFormat;
use crate::service::export_job::ExportJob;
use crate::support::error::Error;
use crate::workbench::screens::Focus;
use crate::workbench::screens::runs::state::RunRow;

impl State {
    /// Prompts for a file in which to save the current run's config or, on a screen with no run, the one in Setup.
    pub fn ask_where_to_save_config(&mut self) {
        let config = &self.setup.config;
        let (content, suggested_name) = match self.current_run() {
            Some(run) => (SaveContent::RunConfig(run.id.clone()), safe_file_name(&run.name, "toml")),
            None => {
                let run_name = config.name.clone().unwrap_or_else(|| crate::data::table_name(&config.data.path));
                let config_path = self.setup.config_file.as_ref().map(|file| file.to_string_lossy().into_owned());
                (
                    SaveContent::FormConfig(Box::new(config.clone())),
                    config_path.unwrap_or_else(|| safe_file_name(&run_name, "toml")),
                )
            }
        };
        self.prompt_for_file("config", content, suggested_name);
    }

    pub fn open_export_menu(&mut self) {
        let ids = match (self.pane().focus, &self.runs.compare) {
            (Focus::Compare, Some(compare)) => compare.ids(),
            (Focus::Runs | Focus::Sweep, _) if !self.runs.selected_ids.is_empty() => self.runs.selected_ids.clone(),
            _ => self.current_run_or_sweep().map(|(id, _)| id.to_owned()).into_iter().collect(),
        };
        let (title, file_stem) = match &ids[..] {
            [id] => (format!("Export {id}"), format!("{}-{id}", self.runs.find(id).map_or("run", RunRow::name))),
            _ => (format!("Export {} runs", ids.len()), "comparison".to_owned()),
        };
        // Each entry is a kind of export, its file extension and its description.
        let mut entries = vec![
            (ExportKind::Format(ExportFormat::Report), "html", "One HTML page with the plots, settings and scores"),
            (ExportKind::Format(ExportFormat::Curves), "csv", "Every round's scores, as CSV, Parquet or JSON Lines"),
        ];
        let single_run = if let [id] = &ids[..] { self.runs.find(id).and_then(RunRow::record) } else { None };
        let run_with_model = single_run.filter(|run| run.model_hash.is_some());
        entries.extend(match run_with_model {
            Some(run) if !run.kind.is_recommender() => vec![
                (ExportKind::Predictions, "csv", "A prediction for each row of a table you choose"),
                (ExportKind::Format(ExportFormat::Model), "json", "A standalone model file for hothouse predict"),
                (
                    ExportKind::Format(ExportFormat::Xgboost),
                    "json",
                    "XGBoost's JSON, with a Python scorer for raw rows",
                ),
                (ExportKind::Format(ExportFormat::Onnx), "onnx", "An ONNX model that takes the raw columns as input"),
            ],
            Some(_) => vec![
                (ExportKind::Recommendations, "csv", "The ten best new items for every user"),
                (
                    ExportKind::Format(ExportFormat::Model),
                    "safetensors",
                    "A standalone model file for hothouse recommend",
                ),
                (ExportKind::Format(ExportFormat::Factors), "parquet", "Users and items with their ids and vectors"),
            ],
            None => Vec::new(),
        });
        let choice = |(kind, extension, detail): (ExportKind, &'static str, &str)| {
            let kind_name = kind.name();
            let stem = if kind_name == "report" { file_stem.clone() } else { format!("{file_stem}-{kind_name}") };
            let file_name = safe_file_name(&stem, extension);
            let (ids, data_path) = (ids.clone(), single_run.map(|run| run.data.clone()).unwrap_or_default());
            MenuChoice::without_effect(kind_name, detail, move |state| match kind {
                ExportKind::Predictions => {
                    state.prompt_for_rows_to_predict(ids[0].clone(), &data_path, file_name.clone())
                }
                ExportKind::Recommendations => {
                    let job = ExportJob::Recommendations { id: ids[0].clone() };
                    state.prompt_for_file(kind_name, SaveContent::Export(job), file_name.clone())
                }
                ExportKind::Format(export_format) => {
                    let job = ExportJob::Runs { ids: ids.clone(), format: export_format };
                    state.prompt_for_file(kind_name, SaveContent::Export(job), file_name.clone())
                }
            })
        };
        let choices = entries.into_iter().map(choice).collect();
        self.open_menu(&title, choices);
    }

    fn prompt_for_rows_to_predict(
        &mut self,
        run_id: String,
        suggested_table_path: &str,
        suggested_output_name: String,
    ) {
        let hint = "A table with the columns that the run trained on. Predictions are in the order of its rows.";
        self.open_prompt("Table to predict", hint, suggested_table_path, move |state, table_path| {
            if table_path.is_empty() {
                return Err(Error::input("Type the path of a table"));
            }
            let job = ExportJob::Predictions { id: run_id.clone(), data: table_path.into() };
            state.prompt_for_file("predictions", SaveContent::Export(job), suggested_output_name.clone());
            Ok(None)
        });
    }

    /// Prompts for a file name. If the typed name lacks a suitable extension, that of `suggestion` is added.
    fn prompt_for_file(&mut self, noun: &str, content: SaveContent, suggestion: String) {
        let hint = "A relative path starts at the folder you ran hothouse in.";
        let suggested_name = suggestion.clone();
        self.open_prompt(&format!("Save the {noun} as"), hint, &suggestion, move |_, name| {
            if name.is_empty() || name.ends_with('/') {
                return Err(Error::input(format!("Type a file name, such as {suggested_name}")));
            }
            let has_suitable_extension = match content {
                SaveContent::Export(..) => std::path::Path::new(name).extension().is_some(),
                // Only a .toml file is opened as a config.
                _ => crate::config::is_config_file(name.as_ref()),
            };
            let suggested_extension = suggested_name.rfind('.').map_or("", |dot| &suggested_name[dot..]);
            let added_extension = if has_suitable_extension { "" } else { suggested_extension };
            Ok(Some(Effect::Save(SaveRequest {
                content: content.clone(),
                path: format!("{name}{added_extension}").into(),
                overwrite: false,
            })))
        });
    }
}

/// What an entry of the export menu writes.
#[derive(Clone, Copy)]
enum ExportKind {
    /// The runs themselves, in one of the formats of `hothouse export`.
    Format(ExportFormat),
    Predictions,
    /// A list of recommended items for every user.
    Recommendations,
}

impl ExportKind {
    fn name(self) -> &'static str {
        match self {
            Self::Format(format) => format.name(),
            Self::Predictions => "predictions",
            Self::Recommendations => "lists",
        }
    }
}

/// Makes a file name from a run's name, which is free text. Characters such as `/` are replaced, so that the file stays
/// in the current folder.
fn safe_file_name(name: &str, extension: &str) -> String {
    format!("{}.{extension}", name.replace(|character: char| !character.is_alphanumeric() && character != '_', "-"))
}
