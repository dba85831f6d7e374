//! Decides whether the differences between a search's trials are larger than the sampling error of their held-out
//! scores. A smaller difference is called *within noise*, and a trial that is within noise of the best is *close*.

use super::{TrialOutcome, TrialResult};
use crate::config::Metric;
use crate::engine::metrics::JackknifeEstimate;
use crate::runs::{PairedDifference, Verdict};

/// The number of the trial that has the default settings.
pub const DEFAULTS_TRIAL_NUMBER: u32 = 1;

/// Returns a trial's score with its sampling error, by the trial's number. `None` if its predictions were not kept.
pub type TrialScoreLookup<'a> = &'a dyn Fn(u32) -> Option<JackknifeEstimate>;

/// The score of trial `number` minus that of the default settings. `None` for the default settings themselves.
pub fn difference_from_defaults(
    metric: Metric,
    number: u32,
    estimate_of: TrialScoreLookup,
) -> Option<PairedDifference> {
    if number == DEFAULTS_TRIAL_NUMBER {
        return None;
    }
    PairedDifference::new(metric, &estimate_of(number)?, &estimate_of(DEFAULTS_TRIAL_NUMBER)?)
}

/// Counts the other trials that are within noise of the best trial. `None` if none can be compared with it.
pub fn count_close_trials(metric: Metric, trials: &[TrialResult], estimate_of: TrialScoreLookup) -> Option<u32> {
    let best = trials.iter().min_by(|one, other| one.loss(metric).total_cmp(&other.loss(metric)))?;
    let best_estimate = estimate_of(best.number)?;
    let other_trials =
        trials.iter().filter(|trial| trial.number != best.number && trial.outcome == TrialOutcome::Finished);
    let difference = |trial: &TrialResult| PairedDifference::new(metric, &estimate_of(trial.number)?, &best_estimate);
    let differences = Vec::from_iter(other_trials.filter_map(difference));
    // No trial scored better than the best, so a trial that is not clearly worse is within noise of it.
    let close_count = differences.iter().filter(|paired| paired.verdict != Verdict::Worse).count();
    (!differences.is_empty()).then_some(close_count as u32)
}

/// Says whether the best trial is a clear winner, given the number of other trials that are within noise of it.
pub fn winner_verdict_text(close_count: u32) -> String {
    if close_count == 0 {
        return "the best trial is clearly better than each other ranked one".to_owned();
    }
    let other_trials = crate::support::units::counted(close_count.into(), "other trial");
    format!("no clear winner: the best is within noise of {other_trials}")
}
