//! Estimates how much smaller a final fit's errors are than the held-out errors, which came from models that learned
//! from fewer rows. The final fit is the model that is trained again after validation, with the held-out rows added.
//!
//! For least squares, half of the gap between the held-out and the training squared error is the model's variance,
//! which falls in inverse proportion to the number of rows. See Efron, "The Estimation of Prediction Error" (2004), and
//! Burman, "A Comparative Study of Ordinary Cross-Validation, v-Fold Cross-Validation and the Repeated Learning-Testing
//! Methods" (1989). Here the ratio of the two errors is measured with absolute errors and then squared, so that a few
//! outliers cannot dominate the gap.

use crate::data::{LabelledRows, ProgressFn};
use crate::engine::trees::Model;
use crate::runs::record::split::HoldoutMethod;
use crate::runs::{HeldOut, PredictedRows, Record, Store};
use crate::support::error::Result;

/// The final model's training error is measured on at most this many rows. That is enough, because the factor depends
/// only weakly on that error.
const MAX_PREDICTED_ROWS: usize = 2_000;
/// The fraction of the gap that is taken to be variance. It is below a half for two reasons. A regularised model, such
/// as boosted trees, has less variance for the same gap. It is also safer for prediction intervals to be too wide than
/// too narrow.
const VARIANCE_FRACTION_OF_GAP: f64 = 1.0 / 3.0;

/// Estimates the final model's error on new rows divided by the held-out error. The factor is 1 wherever the estimate
/// does not apply.
///
/// `model` is the final model of `run`. `validation_run` is the run that held rows out. That is `run` itself, unless
/// `run` is a refit, which trains an earlier run's config again on every row. It is then the earlier run. `held_out`
/// has the held-out predictions of `validation_run`, and `source_rows` reads the same rows from the data file.
pub(super) fn estimate_final_fit_factor(
    store: &Store,
    (run, model): (&Record, &Model),
    (validation_run, held_out): (&Record, &HeldOut),
    mut source_rows: LabelledRows,
    on_progress: ProgressFn,
) -> Result<f64> {
    let final_training_row_count = match run.refit_of {
        Some(_) => run.rows.map(|row_counts| row_counts.train),
        None => run.final_fit.map(|final_fit| final_fit.rows),
    };
    let (Some(final_training_row_count), Some(validation_run_counts)) = (final_training_row_count, validation_run.rows)
    else {
        return Ok(1.0);
    };
    // The estimate needs a random split. In a split by time or by group, the held-out rows differ systematically from
    // the training rows. That also makes their errors larger, and more training rows may not fix it.
    let method = validation_run.split.as_ref().map(|split| split.method);
    let is_random_split = matches!(method, Some(HoldoutMethod::Random | HoldoutMethod::Stratified));
    // Without early stopping, a model can fit the noise in its training rows, so a large gap does not show that more
    // rows would help.
    let has_early_stopping = store.config(&validation_run.id)?.eval.early_stopping > 0;
    if !is_random_split || !has_early_stopping || final_training_row_count <= validation_run_counts.train {
        return Ok(1.0);
    }

    let stride = held_out.row_count().div_ceil(MAX_PREDICTED_ROWS).max(1);
    let (sampled_positions, other_positions): (Vec<_>, Vec<_>) =
        (0..held_out.row_count()).partition(|row| row % stride == 0);
    source_rows.leave_out(&other_positions);
    // The final model was trained on the held-out rows too, so its error on them is a training error.
    let training_error = total_absolute_error(&PredictedRows::of_labelled_rows(model, source_rows, on_progress)?.rows);
    let held_out_error = total_absolute_error(&held_out.select(&sampled_positions));
    let added_fraction = 1.0 - validation_run_counts.train as f64 / final_training_row_count as f64;
    Ok(error_factor(training_error, held_out_error, added_fraction))
}

fn total_absolute_error(rows: &HeldOut) -> f64 {
    rows.predictions().iter().zip(&rows.labels.targets).map(|(prediction, target)| (target - prediction).abs()).sum()
}

/// The factor by which errors shrink when the held-out rows, `added_fraction` of all the rows, join the training rows.
fn error_factor(training_error: f64, held_out_error: f64, added_fraction: f64) -> f64 {
    let has_gap = training_error < held_out_error;
    if !has_gap {
        return 1.0;
    }
    let relative_gap = 1.0 - (training_error / held_out_error).powi(2);
    (1.0 - added_fraction * VARIANCE_FRACTION_OF_GAP * relative_gap).sqrt()
}
