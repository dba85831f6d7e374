//! Exports a run's config, model, recommender factors, learning curves or HTML report.

mod factors;
mod format;
mod xgboost;

use std::path::PathBuf;

pub use self::format::ExportFormat;
pub use self::xgboost::XgboostFiles;
use super::destination::Destination;
use super::{FrontEnd, Output, StdoutKind, WrittenTable};
use crate::engine::trees::Model;
use crate::runs::{self, EntryId, Store};
use crate::support::error::{Error, Result};
use crate::support::files;
use crate::support::overwrite::FileKind;
use crate::support::warning::Warning;

pub struct ExportRequest {
    /// Runs, sweeps or a model file, as the user named them.
    pub runs: Vec<String>,
    pub format: ExportFormat,
    pub output: Output,
}

pub struct ExportResult {
    /// The id of the first run or sweep. `None` for a model file.
    pub id: Option<String>,
    pub artifact: Artifact,
    pub warnings: Vec<Warning>,
}

/// What an export produced.
pub enum Artifact {
    File(PathBuf),
    Table(WrittenTable),
    Xgboost(XgboostFiles),
    /// Text for the caller to print, since no output file was named.
    TomlOrJson(String),
    /// HTML for the caller to print, since no output file was named.
    Html(String),
    /// A binary model, which has been written to standard output.
    WrittenToStdout,
}

pub fn export(store: &Store, request: &ExportRequest, front_end: &dyn FrontEnd) -> Result<ExportResult> {
    let _span = tracing::info_span!("export").entered();
    let Some(run) = request.runs.first() else {
        return Err(Error::input("there is no run to export yet"));
    };
    let destination = Destination::new(store, &request.output, run, &[], front_end)?;
    if request.runs.len() > 1 && !request.format.takes_several_runs() {
        return Err(Error::input("only curves and report take several runs. Name one"));
    }
    // The lookup fails for a model file. That is an error only in the formats that need a run.
    let mut id_lookup =
        store.find_run(run).map(EntryId::Run).or_else(|_| store.find_run_or_sweep(run)).map(|id| id.to_string());
    let mut warnings = Vec::new();
    let artifact = match request.format {
        ExportFormat::Xgboost | ExportFormat::Onnx if store.is_recommender_model(run) => {
            return Err(Error::input(format!(
                "{run} is a recommender, and --format {} is only for trees. Use --format model for a file that \
                 Hothouse reads, or --format factors for a table of its vectors",
                request.format.name()
            )));
        }
        ExportFormat::Config => export_config(store, id_lookup.clone(), &destination)?,
        ExportFormat::Model if store.is_recommender_model(run) => export_recommender_model(store, run, &destination)?,
        ExportFormat::Model => {
            let mut model = store.find_model(run)?;
            // The exported file includes the calibration of the model's prediction intervals.
            warnings.extend(store.calibrate_intervals_if_possible(
                store.find_run(run).ok().as_deref(),
                &mut model,
                &mut front_end.progress_callback(),
            )?);
            export_tree_model(&model, &destination)?
        }
        ExportFormat::Factors => {
            let format = destination.table_format()?;
            let model = store.find_recommender(run)?;
            factors::check_exportable(&model)?;
            Artifact::Table(destination.write_table(
                format,
                &factors::table_fields(&model),
                factors::table_batches(&model),
            )?)
        }
        ExportFormat::Xgboost => {
            let (xgboost_files, conversion_warnings) = xgboost::write(&store.find_model(run)?, destination.path())?;
            warnings = conversion_warnings;
            id_lookup = store.find_run(run).map(String::from);
            Artifact::Xgboost(xgboost_files)
        }
        ExportFormat::Onnx => {
            let Some(path) = destination.path() else {
                return Err(Error::input("an ONNX model is binary, so it needs a file: add -o NAME.onnx"));
            };
            let export = store.find_model(run)?.to_onnx()?;
            files::write_output(path, FileKind::OnnxModel, &export.bytes)?;
            warnings = export.warnings;
            Artifact::File(path.to_owned())
        }
        ExportFormat::Curves => {
            let format = destination.table_format()?;
            let ids = find_ids_and_check_destination(store, &request.runs, &destination)?;
            id_lookup = Ok(ids[0].clone());
            let (fields, batches) = runs::curves_table(store, &ids)?;
            Artifact::Table(destination.write_table(format, &fields, batches.into_iter().map(Ok))?)
        }
        ExportFormat::Report => {
            let ids = find_ids_and_check_destination(store, &request.runs, &destination)?;
            id_lookup = Ok(ids[0].clone());
            export_report(store, &ids, &destination)?
        }
    };
    for warning in &warnings {
        front_end.warn(warning);
    }
    Ok(ExportResult { id: id_lookup.ok(), artifact, warnings })
}

/// Any error in `id_lookup` is returned last, so that an unsuitable output is reported before an unknown run.
fn export_config(store: &Store, id_lookup: Result<String>, destination: &Destination) -> Result<Artifact> {
    match destination.output() {
        Output::Stdout(StdoutKind::Json) => {
            Err(Error::input("a config is TOML, so with --json it needs a file: add -o PATH"))
        }
        Output::Stdout(_) | Output::Memory(_) => {
            Ok(Artifact::TomlOrJson(runs::config_to_export(store, &id_lookup?)?.to_toml()))
        }
        Output::File(path) => {
            runs::config_to_export(store, &id_lookup?)?.save(path)?;
            Ok(Artifact::File(path.clone()))
        }
    }
}

fn export_tree_model(model: &Model, destination: &Destination) -> Result<Artifact> {
    let json = model.to_json()?;
    let Some(path) = destination.path() else {
        return Ok(Artifact::TomlOrJson(String::from_utf8_lossy(&json).into_owned()));
    };
    files::write_output(path, FileKind::TreeModel, &json)?;
    Ok(Artifact::File(path.to_owned()))
}

fn export_recommender_model(store: &Store, run: &str, destination: &Destination) -> Result<Artifact> {
    if matches!(destination.output(), Output::Stdout(StdoutKind::Json | StdoutKind::Terminal)) {
        return Err(Error::input("a factorization's model is binary, so it needs a file: add -o PATH"));
    }
    let model = store.find_recommender(run)?;
    destination.write(FileKind::RecommenderModel, &mut |out| model.copy_to(out))?;
    Ok(destination.path().map_or(Artifact::WrittenToStdout, |path| Artifact::File(path.to_owned())))
}

fn export_report(store: &Store, ids: &[String], destination: &Destination) -> Result<Artifact> {
    match destination.output() {
        Output::Stdout(StdoutKind::Json) => {
            Err(Error::input("a report is HTML, so with --json it needs a file: add -o PATH"))
        }
        Output::Stdout(_) | Output::Memory(_) => Ok(Artifact::Html(runs::html_report(store, ids)?)),
        Output::File(path) => {
            files::write_output(path, FileKind::HtmlReport, runs::html_report(store, ids)?.as_bytes())?;
            Ok(Artifact::File(path.clone()))
        }
    }
}

/// The ids of the runs or sweeps that `references` name. Refuses a destination that would overwrite their data.
fn find_ids_and_check_destination(
    store: &Store,
    references: &[String],
    destination: &Destination,
) -> Result<Vec<String>> {
    let mut ids = Vec::new();
    for reference in references {
        let id = store.find_run_or_sweep(reference).map(|id| id.to_string())?;
        if let Some(path) = destination.path() {
            runs::refuse_to_overwrite_data(store, &id, path)?;
        }
        ids.push(id);
    }
    Ok(ids)
}
