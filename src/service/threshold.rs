//! Shows, chooses or clears a binary classifier's decision threshold: the probability at or above which it predicts the
//! positive class.

use std::sync::Arc;

use super::FrontEnd;
use super::explain::EvaluationRows;
use crate::engine::trees::Model;
use crate::engine::trees::explain::{ErrorAnalysis, SampleSummary, Task, Threshold, ThresholdCurve, ThresholdGoal};
use crate::runs::{self, RunId, Store};
use crate::support::error::{Error, Result};
use crate::support::warning::{self, Warning};

/// If none of `goal`, `value` and `clear` is set, the threshold is left as it is.
pub struct ThresholdRequest {
    /// A run, as the user named it.
    pub run: String,
    /// Chooses the threshold that meets this goal on `rows`.
    pub goal: Option<ThresholdGoal>,
    /// Sets the threshold to this probability.
    pub value: Option<f64>,
    /// Removes the threshold.
    pub clear: bool,
    /// The rows on which the threshold is chosen and evaluated.
    pub rows: EvaluationRows,
}

pub struct ThresholdResult {
    pub id: RunId,
    pub model: Arc<Model>,
    /// The threshold that is now in force.
    pub threshold: Option<Threshold>,
    /// The rows sorted by probability, from which the confusion matrix at any threshold can be read. This and
    /// `sample_summary` are `None` if there are no rows to evaluate on.
    pub threshold_curve: Option<ThresholdCurve>,
    /// Describes the rows that were evaluated.
    pub sample_summary: Option<SampleSummary>,
    pub warnings: Vec<Warning>,
}

pub fn apply_threshold_request(
    store: &Store,
    request: &ThresholdRequest,
    front_end: &dyn FrontEnd,
) -> Result<ThresholdResult> {
    let id = store.find_run_by_full_id_or_name(&request.run)?;
    if request.clear {
        runs::set_threshold(store, &id, None)?;
    }
    let model = Arc::new(store.model(&id)?);
    refuse_unless_binary(&model)?;
    // `model_analysis` holds the model and a sample of the evaluation rows. It is `None`, with a warning, if the run's
    // data cannot be read.
    let (model_analysis, mut warnings) = request.rows.load_analysis(store, Some(&id), &model, front_end)?;
    let threshold_curve =
        model_analysis.as_ref().and_then(|model_analysis| match model_analysis.diagnostics().error_analysis {
            ErrorAnalysis::Binary(threshold_curve) => Some(threshold_curve),
            _ => None,
        });
    if let Some(model_analysis) = model_analysis.as_ref().filter(|_| request.goal.is_some()) {
        model_analysis.sample_summary().check_can_choose_threshold()?;
    }
    let new_threshold = match (request.goal, &threshold_curve) {
        (Some(goal), Some(threshold_curve)) => Some(threshold_curve.choose(goal)?),
        // A goal needs rows. The warnings say why the run's data file could not be read, and "it" below is that file.
        (Some(_), None) => {
            return Err(Error::input(format!(
                "{}. Put it back, or give --data or --value",
                warning::join(&warnings, ". ")
            )));
        }
        (None, _) => request.value.map(Threshold::at),
    };
    if new_threshold.is_some() {
        runs::set_threshold(store, &id, new_threshold)?;
    }
    warnings.extend(store.stale_threshold_warning(&id));
    for warning in &warnings {
        front_end.warn(warning);
    }
    let (threshold, sample_summary) =
        (new_threshold.or(model.threshold), model_analysis.map(|model_analysis| model_analysis.sample_summary()));
    Ok(ThresholdResult { id, model, threshold, threshold_curve, sample_summary, warnings })
}

pub(super) fn refuse_unless_binary(model: &Model) -> Result<()> {
    if model.task() == Task::Binary {
        return Ok(());
    }
    let objective = model.target().objective.name();
    Err(Error::input(format!(
        "a threshold is for two classes with the logistic objective, and this model's is {objective}"
    )))
}
