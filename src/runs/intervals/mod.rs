//! A run's prediction intervals. They are calibrated on the run's held-out predictions when they are first needed, so
//! they add nothing to the training time. The calibration is then kept in the run's folder.
//!
//! Calibration trains *scale models*, which predict the size of a row's error, and so set the width of its interval.

mod final_fit_factor;

use std::fs;

use serde::{Deserialize, Serialize};

use self::final_fit_factor::estimate_final_fit_factor;
use super::store::folders::write_json;
use super::{HeldOut, Record, Store};
use crate::config::DeviceChoice;
use crate::data::{LabelledRows, ProgressFn, Values};
use crate::engine::backend::Session;
use crate::engine::progress::SilentObserver;
use crate::engine::trees::Model;
use crate::engine::trees::intervals::{
    Calibration, CalibrationRows, Coverage, DEFAULT_COVERAGE_LEVEL, IntervalBounds, IntervalPredictor,
    choose_scale_model_columns,
};
use crate::objective::Task;
use crate::support::error::{Error, Result};
use crate::support::random::{Purpose, Stream};
use crate::support::text::quote;
use crate::support::warning::{Warning, WarningKind};

const INTERVALS_FILE: &str = "intervals.json";
const FORMAT_VERSION: u32 = 1;
/// Calibration uses a sample of about this many held-out rows. The actual coverage of an 80 % interval then has a
/// standard error of 0.2 %.
const CALIBRATION_SAMPLE_ROWS: u64 = 40_000;
/// Coverage is also reported for this many bands, which are quantile bins of the prediction.
const BAND_COUNT: usize = 5;

#[derive(Serialize, Deserialize)]
struct CalibrationFile {
    format: u32,
    /// The hash of the model that was calibrated.
    model_hash: String,
    calibration: Calibration,
}

impl Store {
    /// Sets `model.intervals` to the model's calibration, or fails with the reason why the model cannot be calibrated.
    /// `id` is the model's run. For a model file, `id` is `None`, and the file must already contain a calibration.
    /// Returns a warning if the calibration had to do without the run's data.
    pub fn calibrate_intervals(
        &self,
        id: Option<&str>,
        model: &mut Model,
        on_progress: ProgressFn,
    ) -> Result<Option<Warning>> {
        let Some(id) = id.filter(|_| model.task() == Task::Regression) else {
            // No calibration can be fitted, so only check that the model already has one.
            return interval_calibration_of(model).map(|_| None);
        };
        let (path, model_hash) = (self.file_path(id, INTERVALS_FILE)?, model.hash());
        // A file that is damaged or out of date is made again.
        let stored = fs::read(&path).ok().and_then(|json| serde_json::from_slice::<CalibrationFile>(&json).ok());
        let is_current = |stored: &CalibrationFile| stored.format == FORMAT_VERSION && stored.model_hash == model_hash;
        if let Some(stored) = stored.filter(|stored| is_current(stored) && stored.calibration.is_valid_for(model)) {
            model.intervals = Some(stored.calibration);
            return Ok(None);
        }

        let (calibration, warning) = self.fit_calibration(id, model, on_progress)?;
        let stored = CalibrationFile { format: FORMAT_VERSION, model_hash, calibration };
        if warning.is_none() {
            // A failure to write is ignored. The same calibration is then fitted again when it is next needed.
            write_json(&path, &stored).ok();
        }
        model.intervals = Some(stored.calibration);
        Ok(warning)
    }

    /// Calibrates `model`, the model of run `id`, on the held-out predictions. If the run's data cannot be read again,
    /// the scale models get no feature columns, and a warning says so.
    fn fit_calibration(
        &self,
        id: &str,
        model: &Model,
        on_progress: ProgressFn,
    ) -> Result<(Calibration, Option<Warning>)> {
        let run = self.record(id)?;
        let validation_run = self.run_with_held_out_rows(&run).map_err(explain_missing_held_out_rows)?;
        let held_out = sample_calibration_rows(
            &self.held_out_predictions(&validation_run.id).map_err(explain_missing_held_out_rows)?,
        );
        let columns_and_factor =
            held_out.reread_source_rows(self, &validation_run.id, on_progress).and_then(|mut source_rows| {
                let columns = read_scale_model_columns(model, &mut source_rows, on_progress)?;
                // This factor narrows the intervals if the final model was trained on more rows than the models that
                // made the held-out predictions.
                let final_fit_factor = estimate_final_fit_factor(
                    self,
                    (&run, model),
                    (&validation_run, &held_out),
                    source_rows,
                    on_progress,
                )?;
                Ok((columns, final_fit_factor))
            });
        let ((columns, final_fit_factor), warning) = match columns_and_factor {
            Err(Error::Input(why)) => {
                let text = format!("the intervals' widths follow only the prediction, and not the features: {why}");
                ((Vec::new(), /* final_fit_factor */ 1.0), Some(Warning::new(WarningKind::Output, text)))
            }
            result => (result?, None),
        };
        let rows = CalibrationRows {
            columns,
            predictions: held_out.predictions(),
            row_or_group_ids: (0..held_out.row_count()).map(|row| held_out.group_or_row_id(row)).collect(),
            targets: held_out.labels.targets,
        };
        let session = Session::open(DeviceChoice::Cpu)?;
        let mut calibration = Calibration::fit(model, &rows, &mut |data, params| {
            session.train(data, params, &mut SilentObserver).map(|(scale_model, _)| scale_model)
        })?;
        calibration.final_fit_factor = final_fit_factor;
        Ok((calibration, warning))
    }

    /// The run whose held-out rows calibrate `run`. A refit (a retraining on every row) holds no rows out, so it uses
    /// the original run's.
    fn run_with_held_out_rows(&self, run: &Record) -> Result<Record> {
        let Some(original) = &run.refit_of else { return Ok(run.clone()) };
        if !self.contains(original) {
            return Err(Error::input(format!(
                "run {} is a refit of run {original}, which held them out and has been deleted. Train with a split again",
                run.id
            )));
        }
        self.run_with_held_out_rows(&self.record(original)?)
    }

    /// As [`Store::calibrate_intervals`], but a model that can have no intervals is left unchanged, with no error.
    pub fn calibrate_intervals_if_possible(
        &self,
        id: Option<&str>,
        model: &mut Model,
        on_progress: ProgressFn,
    ) -> Result<Option<Warning>> {
        match self.calibrate_intervals(id, model, on_progress) {
            Err(Error::Interrupted) => Err(Error::Interrupted),
            result => Ok(result.ok().flatten()),
        }
    }
}

/// The coverage of a run's intervals on its held-out rows, for intervals whose nominal coverage is
/// [`DEFAULT_COVERAGE_LEVEL`].
#[derive(Debug)]
pub struct HeldOutCoverage {
    pub overall: Coverage,
    /// For bands with equal numbers of rows, from the lowest predictions to the highest.
    pub bands: Vec<Coverage>,
}

impl HeldOutCoverage {
    /// `None` if the run can have no intervals. Fails for a refit, which has intervals but no held-out rows.
    pub fn of_run(store: &Store, id: &str, on_progress: ProgressFn) -> Result<Option<Self>> {
        let mut model = store.model(id)?;
        store.calibrate_intervals_if_possible(Some(id), &mut model, on_progress)?;
        let Ok(intervals) = interval_calibration_of(&model)
            .and_then(|calibration| calibration.at_coverage_level(DEFAULT_COVERAGE_LEVEL))
        else {
            return Ok(None);
        };
        let rows = sample_calibration_rows(&store.held_out_predictions(id)?);
        let mut source = rows.reread_source_rows(store, id, on_progress);
        let bounds = rows.interval_bounds(&model, &intervals, &mut source, on_progress)?;
        let (predictions, mut order) = (rows.predictions(), Vec::from_iter(0..rows.row_count()));
        order.sort_by(|&one, &other| predictions[one].total_cmp(&predictions[other]));
        let coverage = |positions: &[usize]| bounds.coverage(&rows.labels.targets, positions.iter().copied());
        let bands = order.chunks(order.len().div_ceil(BAND_COUNT).max(1)).filter_map(coverage).collect();
        Ok(coverage(&order).map(|overall| Self { overall, bands }))
    }
}

/// The calibration that `model` carries. The error says why it has none.
pub fn interval_calibration_of(model: &Model) -> Result<&Calibration> {
    if model.task() != Task::Regression {
        return Err(Error::input(format!(
            "prediction intervals are for regression, and this model predicts {} with {}",
            quote(&model.target().name),
            model.target().objective.name(),
        )));
    }
    model.intervals.as_ref().ok_or_else(|| {
        Error::input(
            "this model has no calibration for intervals. Export a run that held rows out: hothouse export RUN \
             --format model",
        )
    })
}

fn explain_missing_held_out_rows(error: Error) -> Error {
    match error {
        Error::Input(why) => Error::input(format!("intervals are calibrated on held-out rows, but {why}")),
        other => other,
    }
}

/// The rows to calibrate on: the validation or out-of-fold rows that have a positive weight. Test rows are used only if
/// the run held out no other rows, since they are meant for checking the intervals.
fn sample_calibration_rows(held_out: &HeldOut) -> HeldOut {
    let has_valid_rows = held_out.folds.iter().any(|&fold| fold != HeldOut::TEST_FOLD);
    let has_weight = |row: &usize| held_out.labels.weights.as_ref().is_none_or(|weights| weights[*row] > 0.0);
    let usable_rows = (0..held_out.row_count())
        .filter(|&row| !has_valid_rows || held_out.folds[row] != HeldOut::TEST_FOLD)
        .filter(has_weight);
    let mut rows = Vec::from_iter(usable_rows);
    let (random_stream, count) = (Stream::new(/* seed */ 1, Purpose::IntervalCalibration), rows.len() as u64);
    // Each row is kept with probability `CALIBRATION_SAMPLE_ROWS` / `count`.
    rows.retain(|&row| random_stream.draw(held_out.row_numbers[row]) % count < CALIBRATION_SAMPLE_ROWS);
    held_out.select(&rows)
}

/// Reads the columns that the scale models need. Each column is paired with its position among the features of `model`.
fn read_scale_model_columns(
    model: &Model,
    rows: &mut LabelledRows,
    on_progress: ProgressFn,
) -> Result<Vec<(usize, Values)>> {
    let needed_columns = choose_scale_model_columns(model);
    let mut column_batches = vec![Vec::new(); needed_columns.len()];
    rows.scan(
        (&model.fields(), &needed_columns),
        &|column| model.levels(column).to_vec(),
        on_progress,
        &mut |columns, _| {
            column_batches.iter_mut().zip(columns).for_each(|(batches, values)| batches.push(values.clone()));
            Ok(())
        },
    )?;
    Ok(needed_columns
        .into_iter()
        .zip(&column_batches)
        .filter(|(_, batches)| !batches.is_empty())
        .map(|(column, batches)| (column, Values::concat(batches)))
        .collect())
}

impl HeldOut {
    /// Identifies the row's group if the split kept groups together, and otherwise the row.
    fn group_or_row_id(&self, row: usize) -> u64 {
        self.labels.queries.as_ref().map_or(self.row_numbers[row], |groups| groups[row].into())
    }

    /// Computes these rows' prediction intervals. `source` reads the same rows from their data file. If `source` is an
    /// error, this fails only when the intervals need a feature column.
    pub fn interval_bounds(
        &self,
        model: &Model,
        intervals: &IntervalPredictor,
        source: &mut Result<LabelledRows>,
        on_progress: ProgressFn,
    ) -> Result<IntervalBounds> {
        let predictions = self.predictions();
        // The scale models are cross-fitted: each is trained on only some of the calibration rows, chosen by their ids.
        // Any row but a test row may be a calibration row, so its id is needed to pick a model that did not see it.
        let held_out_id = |row: usize| (self.folds[row] != Self::TEST_FOLD).then(|| self.group_or_row_id(row));
        if intervals.columns().is_empty() {
            return intervals.bounds(&[], &predictions, &held_out_id);
        }
        let (source, mut bounds) = (source.as_mut().map_err(|error| error.clone())?, IntervalBounds::default());
        let category_levels = |column: usize| model.levels(column).to_vec();
        source.scan(
            (&model.fields(), intervals.columns()),
            &category_levels,
            on_progress,
            &mut |columns, row_count| {
                let first_row = bounds.lower.len();
                let batch_bounds = intervals.bounds(
                    &Vec::from_iter(columns),
                    &predictions[first_row..first_row + row_count],
                    &|row| held_out_id(first_row + row),
                )?;
                // `level` is the nominal coverage, which is the same for every batch.
                bounds.level = batch_bounds.level;
                bounds.lower.extend(batch_bounds.lower);
                bounds.upper.extend(batch_bounds.upper);
                Ok(())
            },
        )?;
        Ok(bounds)
    }
}
