//! Previews classification thresholds, and saves the chosen threshold with the run. An *alert* is a row that is
//! predicted positive.

use super::TreeAnalysis;
use crate::engine::trees::explain::{ErrorAnalysis, Threshold, ThresholdCurve, ThresholdGoal, parse_fraction};
use crate::support::error::{Error, Result};
use crate::workbench::shell::app::{Effect, MenuChoice, State};

impl TreeAnalysis {
    /// The confusion counts at every threshold, if the model has two classes and has been evaluated.
    pub fn threshold_curve(&self) -> Option<&ThresholdCurve> {
        match &self.sample_analysis.as_ref()?.diagnostics.error_analysis {
            ErrorAnalysis::Binary(curve) => Some(curve),
            _ => None,
        }
    }

    /// The threshold to show: the one being previewed, or else the saved one, or else 0.5.
    pub fn shown_threshold(&self) -> Threshold {
        self.unsaved_threshold.or(self.saved_threshold).unwrap_or(Threshold::LIKELIER_CLASS)
    }

    /// Previews the next higher or lower threshold.
    pub(super) fn step_threshold(&mut self, is_up: bool) {
        self.unsaved_threshold = self
            .threshold_curve()
            .map(|curve| Threshold::at(curve.next_threshold(self.shown_threshold().value, is_up)));
    }

    /// Previews the threshold that best meets `goal`, without saving it.
    fn preview_threshold_for(&mut self, goal: ThresholdGoal) -> Result<Option<Effect>> {
        let analysis_and_curve = self.sample_analysis.as_ref().zip(self.threshold_curve());
        let (sample_analysis, curve) =
            analysis_and_curve.ok_or_else(|| Error::input("The run's validation rows are not loaded"))?;
        sample_analysis.sample_summary.check_can_choose_threshold()?;
        self.unsaved_threshold = Some(curve.choose(goal)?);
        Ok(None)
    }

    /// Requests that `threshold` be saved with the run. `None` removes the saved threshold.
    pub(super) fn save_threshold(&self, threshold: Option<Threshold>) -> Result<Option<Effect>> {
        Ok(self.run_id_and_hash.as_ref().map(|(run_id, _)| Effect::SetThreshold(run_id.clone(), threshold)))
    }
}

impl State {
    pub(super) fn open_threshold_menu(&mut self) {
        let choice_with_prompt =
            |label: &'static str, detail: &str, title: &'static str, make_goal: Option<fn(f64) -> ThresholdGoal>| {
                MenuChoice::without_effect(label, detail, move |state| state.ask_for_threshold(title, make_goal))
            };
        let choices = vec![
            choice_with_prompt(
                "Precision",
                "the highest recall at this precision",
                "Precision of at least",
                Some(ThresholdGoal::Precision),
            ),
            choice_with_prompt(
                "Recall",
                "the fewest alerts at this recall",
                "Recall of at least",
                Some(ThresholdGoal::Recall),
            ),
            choice_with_prompt(
                "Alert rate",
                "predict positive for at most this %",
                "Alerts on at most",
                Some(ThresholdGoal::Alerts),
            ),
            MenuChoice::without_effect("Cost", "minimise the cost of the errors", Self::ask_for_costs),
            MenuChoice::new("F1", "find the highest F1", |state| {
                state.tree_analysis.preview_threshold_for(ThresholdGoal::F1)
            }),
            choice_with_prompt(
                "Probability",
                "give the threshold itself",
                "Positive from a probability of",
                /* make_goal */ None,
            ),
            MenuChoice::new("None", "predict the more likely class", |state| state.tree_analysis.save_threshold(None)),
        ];
        self.open_menu("Choose the threshold by", choices);
    }

    /// Prompts for a fraction, such as a precision, and previews the threshold for `make_goal(fraction)`. If
    /// `make_goal` is `None`, the fraction is the threshold itself.
    fn ask_for_threshold(&mut self, title: &str, make_goal: Option<fn(f64) -> ThresholdGoal>) {
        self.open_prompt(
            title,
            "Such as 0.9 or 90%. You see what it does before you save it.",
            "",
            move |state, typed| {
                let fraction = parse_fraction(typed)?;
                match make_goal {
                    Some(make_goal) => state.tree_analysis.preview_threshold_for(make_goal(fraction)),
                    None => {
                        state.tree_analysis.unsaved_threshold = Some(Threshold::at(fraction));
                        Ok(None)
                    }
                }
            },
        );
    }

    fn ask_for_costs(&mut self) {
        let hint = "Such as 1,20. You see what it does before you save it.";
        self.open_prompt("The costs of a false positive and of a false negative", hint, "", |state, typed| {
            state.tree_analysis.preview_threshold_for(ThresholdGoal::parse_costs(typed)?)
        });
    }
}
