//! Predicts each row of a table with boosted trees, or each user-item pair with a recommender.

mod batches;
mod cache;
mod contributions;
mod held_out;
mod pairs;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

pub use self::batches::{PredictedBatch, predict_batches};
pub use self::cache::PredictorCache;
use self::contributions::ContributionColumns;
pub use self::held_out::{HeldOutRequest, predict_held_out};
use super::destination::Destination;
use super::explain::margin_index_of_class;
use super::threshold::refuse_unless_binary;
use super::{FrontEnd, Output, WrittenTable};
use crate::config::DeviceChoice;
use crate::data::{
    self, Batch, ColumnSelection, DataStep, Field, OutputFormat, PredictionColumns, ProgressFn, ReadOptions, Table,
    Values,
};
use crate::engine::backend::{CudaWarmUp, Session};
use crate::engine::trees::drift::{Drift, DriftMonitor};
use crate::engine::trees::explain::Threshold;
use crate::engine::trees::forest::MarginPredictor;
use crate::engine::trees::intervals::IntervalPredictor;
use crate::engine::trees::{Predictions, Predictor};
use crate::runs::{Store, interval_calibration_of, missing_final_fit_warning};
use crate::support::error::{Error, Result};
use crate::support::overwrite::FileKind;
use crate::support::warning::{Warning, WarningKind};
use crate::support::{files, text, units};

/// A batch holds about this many values, counting its inputs and its outputs.
const VALUES_PER_BATCH: usize = 8 << 20;
const MAX_BATCH_ROWS: usize = 1 << 18;
/// Contributions (SHAP values) are slow to compute. Smaller batches keep the progress bar moving, and let Ctrl-C take
/// effect quickly.
const MAX_CONTRIBUTION_BATCH_ROWS: usize = 1 << 16;

const CUDA_START_SECONDS: f64 = 0.4;
/// The time for one thread to move one row down one level of a tree.
const SECONDS_PER_TREE_LEVEL: f64 = 4e-9;
/// For an input file of at least this size, contributions are nearly always faster on a GPU.
const MIN_FILE_BYTES_FOR_GPU_SHAP: u64 = 4 << 20;

pub struct PredictRequest {
    /// A run or a model file, as the user named it.
    pub run: String,
    pub data: PathBuf,
    /// The columns to copy to the output. An entry may list several, with commas between them.
    pub columns_to_keep: Vec<String>,
    /// Whether to add each feature's SHAP value.
    pub with_contributions: bool,
    /// The class that the contributions explain. With `None`, they explain each row's predicted class.
    pub class: Option<String>,
    /// Replaces the model's decision threshold.
    pub threshold: Option<f64>,
    /// The coverage of a prediction interval to add, such as 0.8.
    pub interval_coverage: Option<f64>,
    pub device: DeviceChoice,
    /// `KEY=VALUE` settings for reading the table.
    pub read_overrides: Vec<String>,
    pub output: Output,
}

impl PredictRequest {
    /// A request for only the predictions, computed on whichever device is expected to be faster.
    pub fn new(run: String, data: PathBuf, output: Output) -> Self {
        Self {
            run,
            data,
            columns_to_keep: Vec::new(),
            with_contributions: false,
            class: None,
            threshold: None,
            interval_coverage: None,
            device: DeviceChoice::Auto,
            read_overrides: Vec::new(),
            output,
        }
    }
}

pub struct PredictResult {
    pub table: WrittenTable,
    /// `cpu` or `cuda:N`.
    pub device: String,
    pub threshold: Option<f64>,
    /// The name of each column that has categories unseen in training, and the number of rows that have them.
    pub unseen_category_counts: Vec<(String, u64)>,
    /// The columns whose distribution differs from that in training.
    pub drift: Vec<Drift>,
    pub warnings: Vec<Warning>,
}

pub fn predict(store: &Store, request: &PredictRequest, front_end: &dyn FrontEnd) -> Result<PredictResult> {
    predict_cached(store, request, &PredictorCache::default(), front_end)
}

/// As [`predict`], for a caller that predicts with one model many times.
pub fn predict_cached(
    store: &Store,
    request: &PredictRequest,
    cache: &PredictorCache,
    front_end: &dyn FrontEnd,
) -> Result<PredictResult> {
    let _span = tracing::info_span!("predict").entered();
    if store.is_recommender_model(&request.run) {
        return pairs::predict_pairs(store, request, front_end);
    }
    let input = files::expand_home(&request.data);
    let destination = Destination::new(store, &request.output, &request.run, &[&input], front_end)?;
    let format = destination.table_format()?;
    // If a GPU is likely to be used, start CUDA in the background while the model and the table are read.
    let _warm_up = CudaWarmUp::start(device_to_warm_up(request, &input));
    let id = store.find_run(&request.run).ok();
    // A stored threshold is stale if the run has trained more rounds since it was chosen.
    let stale_threshold_warning =
        id.as_ref().filter(|_| request.threshold.is_none()).and_then(|id| store.stale_threshold_warning(id));
    let mut warnings = Vec::from_iter(stale_threshold_warning);
    warnings.extend(id.as_ref().and_then(|id| missing_final_fit_warning(store, id)));
    let predictor = cache.get_or_load(store, request, || {
        // For a model from XGBoost or LightGBM, the overrides may also name special columns, such as the offset.
        let mut model = store.find_model(&request.run)?.with_column_roles(&request.read_overrides)?;
        if let Some(threshold) = request.threshold {
            refuse_unless_binary(&model)?;
            model.threshold = Some(Threshold::at(threshold));
        }
        if request.interval_coverage.is_some() {
            warnings.extend(store.calibrate_intervals(
                id.as_deref(),
                &mut model,
                &mut front_end.progress_callback(),
            )?);
        }
        Ok(Predictor::new(model))
    })?;

    let settings = store.read_settings_for(id.as_deref(), &predictor.model, &input);
    let options = ReadOptions {
        batch_rows: Some(batch_rows(&predictor, request)),
        keep_empty_rows: true,
        settings: settings.with_assignments(&predictor.model.non_role_settings(&request.read_overrides))?,
        ..ReadOptions::default()
    };
    // The model's recipe says how to prepare the columns as they were prepared in training.
    let table = Table::open(&input, &predictor.model.recipe.read_options(options), &mut front_end.progress_callback())?;
    destination.refuse_to_overwrite_piped_input(&input, &table)?;
    let mut job = PredictJob::prepare(&predictor, table, request, format, warnings, front_end)?;
    for warning in &job.warnings {
        front_end.warn(warning);
    }
    let session =
        Session::open(if request.device == DeviceChoice::Auto { job.choose_device() } else { request.device })?;
    if let Some(contributions) = &mut job.contributions {
        contributions.use_gpu_of(&session)?;
    }
    let mut margin_predictor = session.margin_predictor(&predictor.forest)?;
    let mut on_progress = destination.shows_progress().then(|| front_end.progress_callback());
    destination.write(FileKind::Table, &mut |out| {
        job.write(out, format, margin_predictor.as_mut(), &mut |progress| {
            on_progress.as_mut().map_or(Ok(()), |on_progress| on_progress(progress))
        })
    })?;
    drop(on_progress);

    let drift = job.drift_monitor.finish();
    let row_warnings = [job.row_warnings(), Drift::warnings(&drift)].concat();
    for warning in &row_warnings {
        front_end.warn(warning);
    }
    Ok(PredictResult {
        table: destination.table_result(job.table.rows()),
        device: session.info().id.clone(),
        threshold: predictor.model.threshold.map(|threshold| threshold.value),
        unseen_category_counts: job
            .columns_with_unseen_categories()
            .map(|(field, rows)| (field.name.clone(), rows))
            .collect(),
        drift,
        warnings: [job.warnings, row_warnings].concat(),
    })
}

fn check_distinct_names(output_fields: &[Field]) -> Result<()> {
    let mut names = std::collections::HashSet::new();
    match output_fields.iter().find(|field| !names.insert(&field.name)) {
        Some(repeated_field) => Err(Error::input(format!(
            "the output would have two columns named {}. Keep a column once, and rename one that has the name of a \
             result",
            text::quote(&repeated_field.name),
        ))),
        None => Ok(()),
    }
}

/// The number of rows to predict in each batch.
fn batch_rows(Predictor { model, forest }: &Predictor, request: &PredictRequest) -> usize {
    // A row is held first as the table's columns, and then as one code for each feature that the trees split on.
    let input_count = forest.input_columns().len().max(forest.encodings.len());
    // The outputs are the prediction and a probability for each class.
    let output_count = 1 + model.target().classes.len();
    // The multipliers here and below are rough allowances for intermediate values.
    let values_per_row = input_count + request.columns_to_keep.len() + 2 * output_count;
    let rows = if request.with_contributions {
        (VALUES_PER_BATCH / (3 * values_per_row)).min(MAX_CONTRIBUTION_BATCH_ROWS)
    } else {
        VALUES_PER_BATCH / values_per_row
    };
    rows.clamp(1, MAX_BATCH_ROWS)
}

/// Chooses the CPU if it would finish before CUDA had even started. Otherwise returns `Auto`, which uses a GPU if there
/// is one. `shap_seconds_per_row` is one CPU thread's time to compute a row's contributions.
pub fn device_for_workload(Predictor { forest, .. }: &Predictor, rows: u64, shap_seconds_per_row: f64) -> DeviceChoice {
    let predict_seconds_per_row = forest.total_depth(0..forest.tree_count()) as f64 * SECONDS_PER_TREE_LEVEL;
    let seconds = rows as f64 * (predict_seconds_per_row + shap_seconds_per_row) / rayon::current_num_threads() as f64;
    if seconds > CUDA_START_SECONDS { DeviceChoice::Auto } else { DeviceChoice::Cpu }
}

/// Guesses which device will be used, before the model or the table has been read. `Auto` means a GPU if there is one.
fn device_to_warm_up(request: &PredictRequest, input: &Path) -> DeviceChoice {
    let is_slow_on_cpu =
        request.with_contributions && input.metadata().is_ok_and(|file| file.len() >= MIN_FILE_BYTES_FOR_GPU_SHAP);
    if request.device == DeviceChoice::Auto && !is_slow_on_cpu { DeviceChoice::Cpu } else { request.device }
}

/// The state of predicting one table.
struct PredictJob<'a> {
    predictor: &'a Predictor,
    table: Table,
    /// The first `input_count` columns are the model's inputs. The rest are copied to the output.
    selection: ColumnSelection,
    input_count: usize,
    prediction_columns: PredictionColumns,
    interval_predictor: Option<IntervalPredictor<'a>>,
    contributions: Option<ContributionColumns<'a>>,
    output_fields: Vec<Field>,
    warnings: Vec<Warning>,
    bad_row_counts: BadRowCounts,
    drift_monitor: DriftMonitor<'a>,
}

/// The numbers of rows so far that have each problem that is warned about.
struct BadRowCounts {
    /// For each feature that the trees use, the rows with a category that training did not have.
    unseen_category: Vec<u64>,
    /// The rows whose exposure is missing or negative.
    missing_exposure: u64,
    missing_offset: u64,
}

impl BadRowCounts {
    /// Counts the rows of one batch, each of which has `margin_count` margins.
    fn add(&mut self, predictions: &Predictions, margin_count: usize) {
        for (total, count) in self.unseen_category.iter_mut().zip(&predictions.encoded_rows.unseen_category_counts) {
            *total += count;
        }
        let exposures = predictions.exposures.iter().flatten();
        self.missing_exposure += exposures.filter(|exposure| exposure.is_nan()).count() as u64;
        let offsets_by_row = predictions.offsets.as_deref().unwrap_or_default().chunks(margin_count);
        self.missing_offset += offsets_by_row.filter(|row| row.iter().any(|offset| offset.is_nan())).count() as u64;
    }
}

impl<'a> PredictJob<'a> {
    fn prepare(
        predictor: &'a Predictor,
        mut table: Table,
        request: &PredictRequest,
        format: OutputFormat,
        mut warnings: Vec<Warning>,
        front_end: &dyn FrontEnd,
    ) -> Result<Self> {
        let (model, used_feature_count) = (&predictor.model, predictor.forest.input_columns().len());
        let is_derived = |name: &str| model.recipe.derive.iter().any(|derivation| derivation.name == name);
        let columns_to_keep =
            text::split_at_commas(&request.columns_to_keep, |name| table.has_column(name) || is_derived(name));
        let mut selection =
            predictor.select_inputs(&mut table, &columns_to_keep, &mut front_end.progress_callback())?;
        let input_count = selection.fields.len();
        columns_to_keep.iter().try_for_each(|name| table.select_for_output(&mut selection, name, format))?;
        warnings.append(&mut selection.warnings);
        // The inputs are the features, the offsets and, if the table has it, the exposure.
        let has_exposure = input_count > used_feature_count + model.target().offset.len();
        warnings.extend(model.target().exposure.as_ref().filter(|_| !has_exposure).map(|exposure| {
            Warning::new(
                WarningKind::MissingColumn,
                format!("there is no column {}, so predictions are for one unit of exposure", text::quote(exposure)),
            )
        }));

        let explained_margin_index =
            request.class.as_ref().map(|class| margin_index_of_class(model, class)).transpose()?;
        let contributions = request
            .with_contributions
            .then(|| ContributionColumns::new(predictor, has_exposure, explained_margin_index));
        let prediction_columns = PredictionColumns::new(model.target());
        let mut output_fields = [&selection.fields[input_count..], prediction_columns.fields()].concat();
        let interval_predictor = request
            .interval_coverage
            .map(|coverage| interval_calibration_of(model)?.at_coverage_level(coverage))
            .transpose()?;
        output_fields.extend(interval_predictor.iter().flat_map(|_| PredictionColumns::interval_fields()));
        if let Some(contributions) = &contributions {
            output_fields.extend_from_slice(&contributions.fields);
            warnings.extend_from_slice(&contributions.warnings);
        }
        check_distinct_names(&output_fields)?;
        Ok(Self {
            predictor,
            drift_monitor: DriftMonitor::new(model, predictor.forest.input_columns(), table.rows()),
            table,
            selection,
            input_count,
            prediction_columns,
            interval_predictor,
            contributions,
            output_fields,
            warnings,
            bad_row_counts: BadRowCounts {
                unseen_category: vec![0; used_feature_count],
                missing_exposure: 0,
                missing_offset: 0,
            },
        })
    }

    fn choose_device(&self) -> DeviceChoice {
        let shap_seconds_per_row = self.contributions.as_ref().map_or(0.0, ContributionColumns::seconds_per_row);
        device_for_workload(self.predictor, self.table.rows(), shap_seconds_per_row)
    }

    /// Predicts every row and writes the results. Any error other than a failed write is wrapped in an `io::Error`,
    /// from which `files::extract_write_error` recovers it.
    fn write(
        &mut self,
        out: &mut dyn Write,
        format: OutputFormat,
        margin_predictor: &mut dyn MarginPredictor,
        on_progress: ProgressFn,
    ) -> io::Result<()> {
        let mut writer = data::table_writer(out, format, &self.output_fields);
        let mut write_result = Ok(());
        let scan_result = predict_batches(
            self.predictor,
            &self.table,
            &self.selection,
            self.input_count,
            margin_predictor,
            &mut |batch| {
                let PredictedBatch { inputs, passed_through, predictions, predicted_classes } = batch;
                self.drift_monitor.add(&inputs, passed_through.rows);
                self.bad_row_counts.add(&predictions, self.predictor.model.output_count());
                let contribution_columns = self
                    .contributions
                    .as_mut()
                    .map(|contributions| contributions.compute_columns(&predictions, &predicted_classes))
                    .transpose()?;
                let forest = &self.predictor.forest;
                let interval_bounds = self
                    .interval_predictor
                    .as_ref()
                    .map(|interval_predictor| interval_predictor.bounds_of_batch(forest, &inputs, &predictions.values))
                    .transpose()?;

                // The results are appended to the columns that are copied from the input.
                let Batch { first_row, rows, mut columns } = passed_through;
                columns.extend(self.prediction_columns.build_columns(predictions.values, &predicted_classes));
                columns.extend(
                    interval_bounds.into_iter().flat_map(|bounds| [bounds.lower, bounds.upper]).map(Values::F64),
                );
                columns.extend(contribution_columns.into_iter().flatten());
                let output_batch = Batch { first_row, rows, columns };
                write_result = tracing::info_span!("write_batch").in_scope(|| writer.write(&output_batch));
                if write_result.is_ok() {
                    on_progress(DataStep::Predicting.progress(first_row + rows as u64, self.table.rows()))
                } else {
                    // This only stops the scan. The error in `write_result` is the one returned.
                    Err(Error::Interrupted)
                }
            },
        );
        write_result.and(scan_result.map_err(io::Error::other))?;
        writer.finish()
    }

    /// The warnings about the rows that have been written.
    fn row_warnings(&self) -> Vec<Warning> {
        let mut warnings = Vec::from_iter(
            self.columns_with_unseen_categories().map(|(field, rows)| field.unseen_category_warning(rows)),
        );
        if self.bad_row_counts.missing_exposure > 0 {
            let rows = units::counted(self.bad_row_counts.missing_exposure, "row");
            let text = format!("the exposure is missing or negative in {rows}, so the prediction is missing there");
            warnings.push(Warning::new(WarningKind::ColumnValues, text));
        }
        if self.bad_row_counts.missing_offset > 0 {
            let rows = units::counted(self.bad_row_counts.missing_offset, "row");
            let text = format!("the offset is missing or infinite in {rows}, so the prediction is missing there");
            warnings.push(Warning::new(WarningKind::ColumnValues, text));
        }
        warnings
    }

    /// The columns that had a category unseen in training, and in how many rows.
    fn columns_with_unseen_categories(&self) -> impl Iterator<Item = (&Field, u64)> {
        let row_counts = self.bad_row_counts.unseen_category.iter().copied();
        self.selection.fields.iter().zip(row_counts).filter(|(_, rows)| *rows > 0)
    }
}
