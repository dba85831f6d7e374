//! The library's boosted-tree model: training, loading, saving, and predicting rows that are in memory.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::ControlFlow;
use std::path::Path;

use super::training;
use super::{Config, Control, Report, Round, Table};
use crate::config::{DeviceChoice, ReadSettings};
use crate::data::{self, ArrowTable, Batch, Cell, DataStep, PredictionColumns, ProgressFn, ReadOptions};
use crate::engine::backend::Session;
use crate::engine::trees::drift::Drift;
use crate::engine::trees::{self, Predictor};
use crate::runs;
use crate::service::FrontEnd;
use crate::service::predict::{PredictedBatch, device_for_workload, predict_batches};
use crate::support::error::{self, Error};
use crate::support::files;
use crate::support::overwrite::FileKind;
use crate::support::text::quote;

/// Boosted trees.
///
/// It gives the same predictions as `hothouse predict`. It runs on the CPU, and can be shared between threads.
///
/// ```
/// use hothouse::{Model, Value};
///
/// let model = Model::load("tests/fixtures/0.1.0/models/binary.json")?;
/// let rows = [
///     [Value::Text("blue"), Value::Number(90.5)],
///     [Value::Text("red"), Value::Missing],
/// ];
/// let predictions = model.predict(&["colour", "x"], &rows)?;
///
/// assert_eq!(model.classes(), ["no", "yes"]);
/// assert_eq!(predictions[0].class.as_deref(), Some("yes"));
/// assert!(predictions[1].probabilities[0] > 0.5);
/// # Ok::<(), hothouse::Error>(())
/// ```
pub struct Model {
    predictor: Predictor,
}

/// One cell of a row. It is parsed as the type that its column had in training, with the same decimal mark and date
/// order. So a category may be given as a number, and a number or a time may be given as text.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// No value.
    Missing,
    /// An integer. It is not rounded to a float.
    Integer(i64),
    /// A floating-point number. NaN counts as missing.
    Number(f64),
    /// True or false.
    Boolean(bool),
    /// A category, or a time such as `2024-01-31T15:04:05Z`.
    Text(&'a str),
}

/// The model's prediction for one row.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Prediction {
    /// The predicted number or ranking score. For a classifier, the probability of `class`.
    pub value: f64,
    /// The most probable class, or the one that the model's threshold picks.
    pub class: Option<String>,
    /// The probability of each of [`Model::classes`].
    pub probabilities: Vec<f64>,
}

/// A model's scores on labelled rows. A score that is undefined is left out.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Evaluation {
    /// The number of rows that were scored.
    pub rows: u64,
    /// The model's scores, by the metric's name.
    pub scores: BTreeMap<String, f64>,
    /// The scores of a constant prediction.
    pub baseline: BTreeMap<String, f64>,
    /// The warnings that `hothouse evaluate` would print.
    pub warnings: Vec<String>,
}

impl Model {
    pub(super) fn new(model: trees::Model) -> Self {
        Self { predictor: Predictor::new(model) }
    }

    /// Trains the model that `hothouse train` would, on one device and on the calling thread. The run's files are
    /// kept in a temporary folder, and deleted when it ends.
    ///
    /// Training may fit several models, such as one for each fold and a final one on every row. `on_round` is called
    /// after each round of only the model that is trained first. In cross-validation, the last fold is trained first.
    /// Training waits for each call to return. Once `on_round` returns `Break`, training ends after the few rounds that
    /// are already under way, and the model so far is returned.
    ///
    /// ```
    /// use std::ops::ControlFlow::{Break, Continue};
    /// use hothouse::{Config, Model};
    ///
    /// let config = Config::new("demo:penguins").set("data.target", "body_mass_g");
    /// let (_, report) = Model::train(&config, |round| {
    ///     if round.valid["rmse"] < 500.0 { Break(()) } else { Continue(()) }
    /// })?;
    /// assert!(report.rounds < 150 && report.valid["rmse"] < 500.0);
    /// # Ok::<(), hothouse::Error>(())
    /// ```
    pub fn train(
        config: &Config,
        mut on_round: impl FnMut(&Round) -> ControlFlow<()>,
    ) -> Result<(Self, Report), Error> {
        let config = config.resolve()?;
        if !config.model.kind.has_trees() {
            return Err(Error::input("this config is for a recommender. Use Recommender::train, or set data.target"));
        }
        let (model, report) = training::train(&config, &mut on_round, |store, id| store.model(id))?;
        Ok((Self::new(model), report))
    }

    /// Reads a file that [`Model::save`] or `hothouse export RUN --format model` wrote, or XGBoost's JSON or
    /// LightGBM's text model.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        trees::Model::read(path.as_ref()).map(Self::new)
    }

    /// Reads a model file's bytes, as from `include_bytes!`.
    ///
    /// ```
    /// let error = hothouse::Model::from_bytes(b"{}").unwrap_err();
    /// assert!(error.to_string().contains("not a valid Hothouse model"));
    /// ```
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        trees::Model::from_json(bytes).map(Self::new)
    }

    /// Sets the target column of a model from XGBoost or LightGBM, so that [`Model::evaluate`] can score it. Their
    /// files do not record the target. A ranking model also needs its `query` column. A model that Hothouse trained
    /// keeps the columns that it was trained with.
    pub fn with_target(self, target: &str, query: Option<&str>) -> Result<Self, Error> {
        let mut role_assignments = vec![format!("data.target={target}")];
        role_assignments.extend(query.map(|query| format!("data.query={query}")));
        let model = self.predictor.model.with_column_roles(&role_assignments)?;
        Ok(Self { predictor: Predictor { model, ..self.predictor } })
    }

    /// Writes the model as ONNX, as `hothouse export --format onnx` does, and returns any warnings about it.
    pub fn save_onnx(&self, path: impl AsRef<Path>) -> Result<Vec<String>, Error> {
        let export = self.predictor.model.to_onnx()?;
        files::write_output(path.as_ref(), FileKind::OnnxModel, &export.bytes)?;
        Ok(export.warnings.into_iter().map(|warning| warning.text).collect())
    }

    /// Writes the model's file atomically. It does not replace a file of another kind.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        files::write_output(path.as_ref(), FileKind::TreeModel, &self.predictor.model.to_json()?)
    }

    /// The bytes of the model's file.
    pub fn to_bytes(&self) -> Result<Vec<u8>, Error> {
        self.predictor.model.to_json()
    }

    /// Each feature that a tree splits on, with its fraction of the total gain, highest first.
    pub fn gains(&self) -> Vec<(String, f64)> {
        let importances = trees::explain::importance_by_gain(&self.predictor.model);
        importances.into_iter().map(|importance| (importance.feature, importance.gain)).collect()
    }

    /// The same hash as a run's `model_hash`. It covers only the parts of the model that affect predictions.
    pub fn model_hash(&self) -> String {
        self.predictor.model.hash()
    }

    /// The class names as the training data spelled them. With two classes, the positive class is last. Empty if the
    /// model predicts a number.
    pub fn classes(&self) -> &[String] {
        &self.predictor.model.target().classes
    }

    /// One prediction for each row. `columns` names the cells of a row, in any order.
    ///
    /// Give the columns that the training file had. Derived columns are computed from them.
    ///
    /// - A category that training did not see counts as missing.
    /// - If the model has an exposure column and it is not given, predictions are for one unit of exposure.
    /// - If the model has an offset column, it must be given. A row with a missing offset gets NaN and no class.
    /// - A model trained on LibSVM treats an absent feature as zero.
    ///
    /// One call with many rows is far quicker than a call for each row.
    ///
    /// # Errors
    ///
    /// If a column is missing, or has a cell that cannot be read unambiguously as the column's type.
    ///
    /// ```
    /// # use hothouse::{Model, Value};
    /// # let model = Model::load("tests/fixtures/0.1.0/models/binary.json")?;
    /// let error = model.predict(&["x"], &[[Value::Integer(3)]]).unwrap_err();
    /// assert!(error.to_string().contains(r#"no column "colour""#));
    /// # Ok::<(), hothouse::Error>(())
    /// ```
    pub fn predict<'a>(&self, columns: &[&str], rows: &[impl AsRef<[Value<'a>]>]) -> Result<Vec<Prediction>, Error> {
        let table = self.table_of_rows(columns, rows)?;
        let (classes, mut row_predictions) = (self.classes(), Vec::new());
        self.for_each_predicted_batch(table, &mut |batch| {
            for (row, row_values) in batch.predictions.values.chunks(self.values_per_row()).enumerate() {
                row_predictions.push(match batch.predicted_classes.get(row) {
                    Some(&class_index) => Prediction {
                        value: row_values[class_index],
                        class: (!row_values[class_index].is_nan()).then(|| classes[class_index].clone()),
                        probabilities: row_values.to_vec(),
                    },
                    // Only a classifier has predicted classes.
                    None => Prediction { value: row_values[0], class: None, probabilities: Vec::new() },
                });
            }
        })?;
        Ok(row_predictions)
    }

    /// Returns one row for each input row, with the columns that `hothouse predict` writes: `prediction`, and a
    /// `probability_CLASS` for each class. The table is read as [`Model::predict`] reads rows.
    pub fn predict_table(&self, table: &Table) -> Result<Table, Error> {
        let table = self.open_table(table, &mut |_| Ok(()))?;
        let (prediction_columns, mut batches) = (PredictionColumns::new(self.predictor.model.target()), Vec::new());
        self.for_each_predicted_batch(table, &mut |batch| {
            batches.push(Batch {
                columns: prediction_columns.build_columns(batch.predictions.values, &batch.predicted_classes),
                // `passed_through` has no columns here. It gives the batch's first row and row count.
                ..batch.passed_through
            });
        })?;
        ArrowTable::of_batches(prediction_columns.fields(), &batches).map(Table)
    }

    /// Returns `[lower, upper]` of each row's prediction interval. `level` is the fraction of the actual values that
    /// the intervals should cover, such as 0.8. The model must be a regression model, exported from a run with
    /// held-out rows.
    pub fn predict_intervals(&self, table: &Table, level: f64) -> Result<Vec<[f64; 2]>, Error> {
        let Predictor { model, forest } = &self.predictor;
        let interval_predictor = runs::interval_calibration_of(model)?.at_coverage_level(level)?;
        let table = self.open_table(table, &mut |_| Ok(()))?;
        let mut bounds_by_batch = Vec::new();
        self.for_each_predicted_batch(table, &mut |batch| {
            bounds_by_batch.push(interval_predictor.bounds_of_batch(forest, &batch.inputs, &batch.predictions.values))
        })?;
        let bounds_by_batch = bounds_by_batch.into_iter().collect::<Result<Vec<_>, Error>>()?;
        Ok(bounds_by_batch
            .into_iter()
            .flat_map(|bounds| bounds.lower.into_iter().zip(bounds.upper).map(<[f64; 2]>::from))
            .collect())
    }

    /// Returns only the predicted numbers, in row-major order. Each row has one prediction, or a probability for each
    /// of [`Model::classes`].
    ///
    /// `device` is `cpu`, `cuda`, `cuda:N`, or `auto` for whichever is faster. Every device gives the same numbers.
    pub fn predict_values(&self, table: &Table, device: &str, control: &Control) -> Result<Vec<f64>, Error> {
        let (predictor, mut on_progress) = (&self.predictor, control.progress_callback());
        let mut table = self.open_table(table, &mut on_progress)?;
        let inputs = predictor.select_inputs(&mut table, /* other_names */ &[], &mut on_progress)?;
        control.add_warnings(&inputs.warnings);
        let session = Session::open(match super::run::parse_device(Some(device))? {
            None | Some(DeviceChoice::Auto) => {
                device_for_workload(predictor, table.rows(), /* shap_seconds_per_row */ 0.0)
            }
            Some(device) => device,
        })?;
        let mut margin_predictor = session.margin_predictor(&predictor.forest)?;
        let mut values = Vec::with_capacity(table.rows() as usize * self.values_per_row());
        let input_count = inputs.fields.len();
        // For each input column, the number of rows with a category that training did not see.
        let mut unseen_category_counts = vec![0; input_count];
        predict_batches(predictor, &table, &inputs, input_count, margin_predictor.as_mut(), &mut |batch| {
            values.extend_from_slice(&batch.predictions.values);
            let batch_counts = &batch.predictions.encoded_rows.unseen_category_counts;
            for (total, batch_count) in unseen_category_counts.iter_mut().zip(batch_counts) {
                *total += batch_count;
            }
            let Batch { first_row, rows: row_count, .. } = batch.passed_through;
            on_progress(DataStep::Predicting.progress(first_row + row_count as u64, table.rows()))
        })?;
        for (field, row_count) in inputs.fields.iter().zip(unseen_category_counts) {
            if row_count > 0 {
                control.warn(&field.unseen_category_warning(row_count));
            }
        }
        Ok(values)
    }

    /// Scores a table that has the target column, with the objective's default metrics, as `hothouse evaluate` does.
    pub fn evaluate(&self, table: &Table) -> Result<Evaluation, Error> {
        let path_and_options = (table.virtual_path(), &self.read_options());
        let predicted_rows = runs::PredictedRows::of_file(
            &self.predictor.model,
            /* run */ None,
            path_and_options,
            /* segment_column */ None,
            &mut |_| Ok(()),
        )?;
        let evaluation =
            runs::TreeEvaluation::new(predicted_rows, runs::EvaluationOptions::default(), &mut |_| Ok(()))?;
        let warnings = [evaluation.warnings, Drift::warnings(&evaluation.drift)].concat();
        Ok(Evaluation {
            rows: evaluation.rows.scored,
            scores: training::scores_by_name(&evaluation.overall.metrics),
            baseline: training::scores_by_name(&evaluation.overall.baseline),
            warnings: warnings.into_iter().map(|warning| warning.text).collect(),
        })
    }

    /// One probability for each class, or else a single predicted number.
    fn values_per_row(&self) -> usize {
        self.classes().len().max(1)
    }

    /// Whether the model was saved in version 1 of the file format, which is the only version without a schema.
    fn is_format_1(&self) -> bool {
        self.predictor.model.recipe.schema.is_none()
    }

    /// Options that parse a table as the training data was parsed, such as with the same decimal mark.
    fn read_options(&self) -> ReadOptions {
        ReadOptions { settings: self.predictor.model.parsing_rules.clone().into(), ..ReadOptions::default() }
    }

    fn open_table(&self, table: &Table, on_progress: ProgressFn) -> error::Result<data::Table> {
        // The model's recipe says how the columns were prepared in training.
        let options = self.predictor.model.recipe.read_options(self.read_options());
        data::Table::open(table.virtual_path(), &options, on_progress)
    }

    /// Checks the arguments of [`Model::predict`], and transposes the rows into a table of columns.
    fn table_of_rows<'a>(&self, columns: &[&str], rows: &[impl AsRef<[Value<'a>]>]) -> error::Result<data::Table> {
        if let Some(row) = rows.iter().position(|row| row.as_ref().len() != columns.len()) {
            let (cell_count, column_count) = (rows[row].as_ref().len(), columns.len());
            return Err(Error::input(format!(
                "rows[{row}] has a length of {cell_count}, and columns has {column_count}. Give a cell for each"
            )));
        }
        let mut seen_names = rustc_hash::FxHashSet::default();
        if let Some(name) = columns.iter().find(|name| !seen_names.insert(**name)) {
            return Err(Error::input(format!("column {} is given twice. Give it once", quote(name))));
        }
        let name_and_cells = |(position, name): (usize, &&str)| {
            ((*name).to_owned(), rows.iter().map(|row| row.as_ref()[position].to_cell()).collect())
        };
        let named_columns = columns.iter().enumerate().map(name_and_cells).collect();
        let model = &self.predictor.model;
        let settings = ReadSettings { reads_as_format_1: self.is_format_1(), ..model.parsing_rules.clone().into() };
        // If the model was trained on LibSVM, a feature that is not among `columns` is read as zero.
        Ok(data::Table::of_cells(named_columns, rows.len(), settings, model.recipe.absent_is_zero))
    }

    /// Predicts `table` on the CPU, and passes each batch of predictions to `on_batch`, in order.
    fn for_each_predicted_batch(
        &self,
        mut table: data::Table,
        on_batch: &mut dyn FnMut(PredictedBatch),
    ) -> error::Result<()> {
        let predictor = &self.predictor;
        let inputs = predictor.select_inputs(&mut table, /* other_names */ &[], &mut |_| Ok(()))?;
        // For a model in version 1 of the file format, text in a numeric column gives only a warning. The caller cannot
        // see warnings, so return an error.
        if let Some(warning) = inputs.warnings.first().filter(|_| self.is_format_1()) {
            return Err(Error::input(&warning.text));
        }
        let (input_count, mut cpu_margin_predictor) = (inputs.fields.len(), &predictor.forest);
        predict_batches(predictor, &table, &inputs, input_count, &mut cpu_margin_predictor, &mut |batch| {
            on_batch(batch);
            Ok(())
        })
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Model").field("target", &self.predictor.model.target().name).finish_non_exhaustive()
    }
}

impl Value<'_> {
    fn to_cell(self) -> Cell {
        match self {
            Self::Number(number) if !number.is_nan() => Cell::Number(number),
            Self::Missing | Self::Number(_) => Cell::Missing,
            Self::Integer(integer) => Cell::Integer(integer),
            Self::Boolean(boolean) => Cell::Boolean(boolean),
            Self::Text(text) => Cell::Text(text.to_owned()),
        }
    }
}
