//! Scores boosted trees on a run's held-out rows or on new labelled rows, and shows where they are wrong.

use std::path::PathBuf;

use super::FrontEnd;
use crate::config::Metric;
use crate::data::{Binning, ProgressFn, ReadOptions};
use crate::engine::metrics;
use crate::engine::trees::Model;
use crate::engine::trees::intervals::DEFAULT_COVERAGE_LEVEL;
use crate::runs::{EvaluationOptions, PredictedRows, Record, Store, TreeEvaluation};
use crate::support::error::{Error, Result};
use crate::support::files;

#[derive(Default)]
pub struct EvaluateRequest {
    /// A run or a model file, as the user named it.
    pub run: String,
    /// `None` uses the run's stored predictions for its validation or out-of-fold rows.
    pub data: Option<PathBuf>,
    /// If `data` is `None`, scores the run's test rows instead of its validation rows.
    pub use_test_set: bool,
    /// A column whose values divide the rows into segments.
    pub segment_column: Option<String>,
    /// How a numeric `segment_column` is divided into segments.
    pub binning: Binning,
    /// Another run or model file, to score on the same rows.
    pub other_model: Option<String>,
    /// For a recommender: a file of another system's recommendations, to score in place of the model's.
    pub recommendations_file: Option<PathBuf>,
    /// Metric names, separated by commas. `None` uses the run's metrics.
    pub metrics: Option<String>,
    /// The coverage level, such as 0.8, of the prediction intervals to check. `None` checks the default level, if the
    /// model has intervals.
    pub interval_coverage: Option<f64>,
    /// `KEY=VALUE` settings for reading the table. For a model imported from XGBoost or LightGBM, they may also name
    /// special columns, such as the target or the offset.
    pub read_overrides: Vec<String>,
}

pub struct EvaluateResult {
    /// The scores and the warnings.
    pub evaluation: TreeEvaluation,
    /// `None` for a model file.
    pub record: Option<Record>,
}

pub fn evaluate(store: &Store, request: &EvaluateRequest, front_end: &dyn FrontEnd) -> Result<EvaluateResult> {
    let _span = tracing::info_span!("evaluate").entered();
    if request.recommendations_file.is_some() {
        return Err(Error::input("--lists is for a recommender. For trees, use: hothouse compare RUN --column COL"));
    }
    let mut model = store.find_model(&request.run)?.with_column_roles(&request.read_overrides)?;
    let record = store.find_run(&request.run).and_then(|id| store.record(&id)).ok();
    let metrics = match (&request.metrics, &record) {
        (Some(names), _) => Metric::parse_list(names)?,
        (None, Some(record)) => store.config(&record.id).map(|config| config.eval.metrics.clone()).unwrap_or_default(),
        (None, None) => Vec::new(),
    };
    metrics::resolve_for_evaluation(&metrics, model.target().objective)?;

    let on_progress = &mut front_end.progress_callback();
    let run_id = record.as_ref().map(|record| record.id.as_str());
    let calibration_warning = match request.interval_coverage {
        Some(_) => store.calibrate_intervals(run_id, &mut model, on_progress)?,
        None => store.calibrate_intervals_if_possible(run_id, &mut model, on_progress)?,
    };
    let other_name = request.other_model.as_deref();
    let other_model =
        other_name.map(|name| store.find_model(name)?.with_column_roles(&request.read_overrides)).transpose()?;
    let (model, other_model) = align_targets(model, other_model)?;
    // `with_column_roles` has applied the settings that name an imported model's special columns, such as
    // `data.offset`. The settings that neither model used say how to read the table.
    let mut read_overrides = model.non_role_settings(&request.read_overrides);
    if let Some(other) = &other_model {
        read_overrides = other.non_role_settings(&read_overrides);
    }
    let mut predicted_rows = predict_rows(store, request, &read_overrides, (&request.run, &model), on_progress)?;
    match predicted_rows.add_intervals(request.interval_coverage.unwrap_or(DEFAULT_COVERAGE_LEVEL), on_progress) {
        // It is not an error if intervals are unavailable, unless the user asked for them.
        Err(Error::Input(_)) if request.interval_coverage.is_none() => {}
        result => result?,
    }
    let other_predicted_rows = other_name
        .zip(other_model.as_ref())
        .map(|(name, model)| predict_rows(store, request, &read_overrides, (name, model), on_progress))
        .transpose()?;
    let other_id_or_path = other_name.map(|name| store.find_run(name).map_or_else(|_| name.to_owned(), String::from));
    let evaluation_options = EvaluationOptions {
        metrics: &metrics,
        segment_column: request.segment_column.as_deref(),
        binning: request.binning,
        with_diagnostics: true,
        other_model: other_id_or_path.as_deref().zip(other_predicted_rows.as_ref()),
    };
    let mut evaluation = TreeEvaluation::new(predicted_rows, evaluation_options, on_progress)?;
    evaluation.warnings.extend(calibration_warning.filter(|_| request.interval_coverage.is_some()));
    if let Some(other) = &other_model {
        evaluation.warnings.extend(model.missing_offset_warning(other.target()));
        evaluation.warnings.extend(other.missing_offset_warning(model.target()));
    }
    Ok(EvaluateResult { evaluation, record })
}

/// Makes two models comparable: one that was imported from XGBoost or LightGBM takes its target column and its class
/// order from the other. If both were imported, `other` takes them from `model`.
fn align_targets(model: Model, other: Option<Model>) -> Result<(Model, Option<Model>)> {
    let Some(other) = other else { return Ok((model, None)) };
    if other.is_imported() {
        let other = other.aligned_to_target(model.target())?;
        Ok((model, Some(other)))
    } else {
        Ok((model.aligned_to_target(other.target())?, Some(other)))
    }
}

/// The predictions of the run or model file called `name`, for the rows that `request` asks for.
fn predict_rows<'a>(
    store: &Store,
    request: &EvaluateRequest,
    read_overrides: &[String],
    (name, model): (&str, &'a Model),
    on_progress: ProgressFn,
) -> Result<PredictedRows<'a>> {
    let id = store.find_run(name).ok();
    let store_and_id = id.as_deref().map(|id| (store, id));
    let Some(input) = request.data.as_deref().map(files::expand_home) else {
        let no_rows_error =
            || Error::input(format!("{name} is a model file, which has no held-out rows. Give it a table"));
        return PredictedRows::of_held_out(
            model,
            store_and_id.ok_or_else(no_rows_error)?,
            request.use_test_set,
            on_progress,
        );
    };
    let settings = store.read_settings_for(id.as_deref(), model, &input).with_assignments(read_overrides)?;
    let options = ReadOptions { settings, ..ReadOptions::default() };
    PredictedRows::of_file(model, store_and_id, (&input, &options), request.segment_column.as_deref(), on_progress)
}
