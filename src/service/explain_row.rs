//! Explains the prediction for one row: each feature's value, and its SHAP contribution.

use std::path::PathBuf;

use indexmap::IndexMap;
use serde::Serialize;

use super::FrontEnd;
use super::explain::{EvaluationRows, margin_index_of_class};
use crate::data::{Batch, Cell, ColumnSelection, DataStep, Field, ProgressFn, ReadOptions, Table, Values};
use crate::engine::trees::explain::formatting::{format_cell, format_percent};
use crate::engine::trees::explain::{Explainer, FeatureContribution, Task};
use crate::engine::trees::{Model, Predictions, Predictor};
use crate::runs::{RunId, Store};
use crate::support::error::{Error, Result};
use crate::support::warning::Warning;
use crate::support::{files, units};

pub struct ExplainRowRequest {
    /// A run or a model file, as the user named it.
    pub run: String,
    /// The row's number in its file, from 1, not counting a header.
    pub row: u64,
    /// For a multiclass model, the class whose margin is explained. `None` is the predicted class.
    pub class: Option<String>,
    /// The file to read the row from. It need not have the target column. If no file is given, the row is read from the
    /// data file that contains the run's held-out rows.
    pub rows: EvaluationRows,
}

/// What `explain --row --json` prints.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct RowExplanation {
    pub id: Option<RunId>,
    pub file: String,
    /// The row's number in `file`, from 1.
    pub row: u64,
    /// The target's value in the file. Missing if the file has no such column.
    pub actual: Cell,
    #[serde(flatten)]
    pub predicted: RowPrediction,
    /// The run's stored prediction for this row, from a model that did not learn from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_out: Option<RowPrediction>,
    /// The scale of `base`, `margin` and the contributions, such as the log-odds of a class.
    #[serde(rename = "on")]
    pub margin_name: String,
    /// SHAP's base value: the expected margin.
    pub base: f64,
    /// The base plus the contributions.
    pub margin: f64,
    /// The SHAP value of each column that the trees use, the largest first.
    pub contributions: Vec<FeatureContribution>,
    pub warnings: Vec<Warning>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct RowPrediction {
    pub prediction: Cell,
    /// Each class's probability. Empty if the model predicts a number.
    #[serde(skip_serializing_if = "serde_json::Map::is_empty")]
    pub probabilities: serde_json::Map<String, serde_json::Value>,
}

impl RowPrediction {
    /// `values` holds a single prediction, or a probability for each class.
    fn new(model: &Model, values: &[f64]) -> Self {
        let classes = &model.target().classes;
        let class = model.choose_classes(values).first().map(|&class| Cell::Text(classes[class].clone()));
        Self {
            prediction: class.unwrap_or(Cell::Number(values[0])),
            probabilities: classes.iter().cloned().zip(values.iter().map(|&value| value.into())).collect(),
        }
    }

    /// Such as `12.5`, or `yes (91.2 %)`.
    pub fn to_text(&self) -> String {
        let probability = self.probabilities.get(&self.prediction.to_string()).and_then(|value| value.as_f64());
        format_cell(&self.prediction)
            + &probability.map(|probability| format!(" ({})", format_percent(probability))).unwrap_or_default()
    }
}

pub fn explain_row(store: &Store, request: &ExplainRowRequest, front_end: &dyn FrontEnd) -> Result<RowExplanation> {
    let model = store.find_model(&request.run)?.with_column_roles(&request.rows.read_overrides)?;
    let (id, predictor) = (store.find_run(&request.run).ok(), Predictor::new(model));
    let (Predictor { model, forest }, on_progress) = (&predictor, &mut front_end.progress_callback());
    let requested_margin_index = request.class.as_ref().map(|class| margin_index_of_class(model, class)).transpose()?;
    let path = data_path(store, id.as_deref(), request)?;
    let options = ReadOptions {
        settings: store
            .read_settings_for(id.as_deref(), model, &path)
            .with_assignments(&model.non_role_settings(&request.rows.read_overrides))?,
        // In a file that the user gives, rows are numbered as `predict` numbers them, counting empty rows. In the run's
        // own file, rows are numbered as in training, which skips empty rows.
        keep_empty_rows: request.rows.data.is_some(),
        ..ReadOptions::default()
    };
    // The model's recipe says how to prepare the columns as they were prepared in training.
    let mut table = Table::open(&path, &model.recipe.read_options(options), on_progress)?;
    let mut selection = predictor.select_inputs(&mut table, /* other_names */ &[], on_progress)?;
    let input_count = selection.fields.len();
    if table.has_column(&model.target().name) {
        table.select_for_copying(&mut selection, &model.target().name)?;
    }
    let mut batch = read_row(&table, &selection, request.row, on_progress)?.ok_or_else(|| {
        let (file, rows) = (path.display(), units::count(table.rows()));
        Error::input(format!("{file} has no row {}. Its rows are numbered from 1 to {rows}", request.row))
    })?;
    let cell = |(values, field): (&Values, &Field)| Cell::of(values, /* row */ 0, field.kind);
    let cells = Vec::from_iter(batch.columns.iter().zip(&selection.fields).map(cell));
    batch.columns.truncate(input_count);

    let mut cpu_margin_predictor = forest;
    let predicted = predictor.predict(&batch, &mut cpu_margin_predictor)?;
    let margin_index = match model.task() {
        Task::Multiclass => requested_margin_index.unwrap_or(model.choose_classes(&predicted.values)[0]),
        _ => 0,
    };
    let (base, input_contributions) = base_and_contributions(&predictor, &predicted, margin_index);
    let margin = base + input_contributions.iter().sum::<f64>();
    let contributions = rank_contributions(&selection.fields, &cells, input_contributions);

    let columns_with_unseen_category =
        selection.fields.iter().zip(&predicted.encoded_rows.unseen_category_counts).filter(|(_, rows)| **rows > 0);
    let warnings = Vec::from_iter(
        selection
            .warnings
            .iter()
            .cloned()
            .chain(columns_with_unseen_category.map(|(field, _)| field.unseen_category_warning(/* rows */ 1))),
    );
    warnings.iter().for_each(|warning| front_end.warn(warning));
    let is_row_of_run = request.rows.data.is_none();
    let held_out =
        id.as_deref().filter(|_| is_row_of_run).and_then(|id| held_out_prediction(store, id, request.row - 1));
    Ok(RowExplanation {
        file: path.display().to_string(),
        row: request.row,
        // The target, if the file has it, was selected after the inputs.
        actual: cells.get(input_count).cloned().unwrap_or(Cell::Missing),
        predicted: RowPrediction::new(model, &predicted.values),
        held_out: held_out.map(|values| RowPrediction::new(model, &values)),
        margin_name: model.margin_name(margin_index),
        base,
        margin,
        contributions,
        warnings,
        id,
    })
}

/// Returns SHAP's base value, and each input column's contribution to one margin of the single row in `predicted`. The
/// columns are in the order of [`Predictor::select_inputs`]: the features, then the offset columns if the model has
/// them (one for each margin), and then any exposure column.
fn base_and_contributions(
    Predictor { model, forest }: &Predictor,
    predicted: &Predictions,
    margin_index: usize,
) -> (f64, Vec<f64>) {
    let shap_values = Explainer::new(model, forest).contributions(&predicted.encoded_rows, &[margin_index]);
    let mut contributions = forest.inputs.contributions_by_input(shap_values);
    // The last element is SHAP's base value.
    let base = contributions.pop().unwrap_or_default();
    let offset_by_margin = predicted.offsets.iter().flatten().enumerate();
    contributions.extend(offset_by_margin.map(|(index, &offset)| if index == margin_index { offset } else { 0.0 }));
    contributions.extend(predicted.exposures.iter().flatten().map(|exposure| exposure.ln()));
    (base, contributions)
}

/// Pairs each column's name and value with its contribution, and sorts them by descending magnitude. An offset or
/// exposure column may also be a feature, so the contributions of columns with the same name are summed.
fn rank_contributions(fields: &[Field], cells: &[Cell], contributions: Vec<f64>) -> Vec<FeatureContribution> {
    let mut by_column = IndexMap::<&str, FeatureContribution>::new();
    for ((field, value), contribution) in fields.iter().zip(cells).zip(contributions) {
        let zero_contribution =
            || FeatureContribution { feature: field.name.clone(), value: value.clone(), contribution: 0.0 };
        by_column.entry(&field.name).or_insert_with(zero_contribution).contribution += contribution;
    }
    let mut ranked = Vec::from_iter(by_column.into_values());
    ranked.sort_by(|one, other| other.contribution.abs().total_cmp(&one.contribution.abs()));
    ranked
}

fn data_path(store: &Store, id: Option<&str>, request: &ExplainRowRequest) -> Result<PathBuf> {
    match (&request.rows.data, id) {
        (Some(path), _) => Ok(files::expand_home(path)),
        (None, Some(id)) => {
            let data = store.config(id)?.data.clone();
            let validation_file = data.valid.filter(|_| !data.train_on_valid);
            Ok(validation_file.unwrap_or(data.path))
        }
        (None, None) => Err(Error::input("a model file has no rows of its own. Give the row's table with --data")),
    }
}

/// A batch of the one row with this number, counted from 1. `None` if there is no such row.
fn read_row(table: &Table, selection: &ColumnSelection, row: u64, on_progress: ProgressFn) -> Result<Option<Batch>> {
    let mut row_batch = None;
    let scan_result = table.scan(selection, &mut |batch| {
        if !(batch.first_row + 1..=batch.first_row + batch.rows as u64).contains(&row) {
            return on_progress(DataStep::Predicting.progress(batch.first_row, table.rows()));
        }
        let position = [(row - 1 - batch.first_row) as usize];
        let columns = batch.columns.iter().map(|values| values.gather(&position)).collect();
        row_batch = Some(Batch { first_row: row - 1, rows: 1, columns });
        // An error is the only way to end a scan early.
        Err(Error::Interrupted)
    });
    if row_batch.is_some() { Ok(row_batch) } else { scan_result.map(|()| None) }
}

/// The run's stored prediction for the row at `row_index`, counted from 0. `None` if the run did not hold that row out,
/// or if the run's data may have changed.
fn held_out_prediction(store: &Store, id: &str, row_index: u64) -> Option<Vec<f64>> {
    let held_out = store.held_out_predictions(id).ok()?;
    // `row_numbers` also counts from 0.
    let position = held_out.row_numbers.binary_search(&row_index).ok()?;
    let held_out_row = held_out.select(&[position]);
    // The data is read again only to check that it has not changed.
    held_out_row.reread_source_rows(store, id, &mut |_| Ok(())).ok().map(|_| held_out_row.predictions())
}
