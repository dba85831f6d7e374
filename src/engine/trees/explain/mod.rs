//! Model explanations and error analysis, computed on demand from a sample of labelled rows.

mod diagnostics;
mod effect;
pub mod formatting;
mod held_out;
mod importance;
mod partial_dependence;
mod sample;
pub mod shap;
mod threshold;
mod worst;

use std::sync::Arc;

pub use self::diagnostics::{CalibrationBin, ConfusionMatrix, Diagnostics, ErrorAnalysis, RankPosition, Residuals};
pub use self::effect::{EffectGroup, Effects};
use self::held_out::HeldOutScoring;
pub use self::importance::{FeatureGain, PermutationImportance, importance_by_gain};
pub use self::partial_dependence::DependencePoint;
use self::sample::Sample;
pub use self::sample::SampleSummary;
pub use self::shap::{Explainer, ShapDevice};
pub use self::threshold::{ConfusionCounts, Threshold, ThresholdCurve, ThresholdGoal, parse_fraction};
pub use self::worst::{FeatureContribution, WorstRow};
use super::Model;
use super::forest::{EncodedRows, Forest};
use crate::config::Metric;
use crate::data::{Dataset, LabelledRows, ProgressFn};
pub use crate::objective::Task;
use crate::support::error::Result;

impl Model {
    pub fn task(&self) -> Task {
        self.target.objective.task()
    }

    /// Names the scale of one output's margin, such as "log odds of yes". SHAP contributions are on the same scale.
    pub fn margin_name(&self, output: usize) -> String {
        let target = &self.target;
        match self.task() {
            // The positive class is the second.
            Task::Binary => format!("log odds of {}", target.classes[1]),
            Task::Multiclass => format!("score of {}", target.classes[output]),
            Task::Ranking => "score".to_owned(),
            Task::Regression if target.objective.has_log_link() => format!("log of {}", target.name),
            Task::Regression => target.name.clone(),
        }
    }
}

/// A model together with a sample of labelled rows, from which its importances, effects and error analysis are
/// computed.
pub struct ModelAnalysis {
    model: Arc<Model>,
    forest: Forest,
    sample: Sample,
    /// The sample's rows, encoded for `forest`.
    encoded_rows: EncodedRows,
    /// The metric for permutation importance.
    metric: Metric,
    /// Held-out predictions, present if `model` was trained on the sample's rows. Errors are then measured on these
    /// rather than on `model`'s own predictions.
    held_out: Option<HeldOutScoring>,
    /// True if the run's model is a tuned ensemble, and `model` is instead the one that the run trained before tuning.
    /// The ensemble itself was trained on every row, so no held-out rows are left to analyse it on.
    pub is_untuned_stand_in: bool,
}

impl ModelAnalysis {
    /// Samples the validation rows of `data`, or its training rows if it has no validation rows.
    pub fn new(model: Arc<Model>, data: &Dataset, metric: Metric, on_progress: ProgressFn) -> Result<Self> {
        let forest = Forest::new(&model);
        let sample = Sample::of_dataset(&model, &forest, data, on_progress)?;
        Self::of_sample(model, forest, sample, metric)
    }

    pub fn of_labelled_rows(
        model: Arc<Model>,
        file: &mut LabelledRows,
        metric: Metric,
        on_progress: ProgressFn,
    ) -> Result<Self> {
        let forest = Forest::new(&model);
        let sample = Sample::of_file(&model, &forest, file, on_progress)?;
        Self::of_sample(model, forest, sample, metric)
    }

    fn of_sample(model: Arc<Model>, forest: Forest, sample: Sample, metric: Metric) -> Result<Self> {
        let encoded_rows = forest.encode(&sample.columns, sample.row_numbers.len())?;
        Ok(Self { model, forest, sample, encoded_rows, metric, held_out: None, is_untuned_stand_in: false })
    }

    /// Describes which rows were sampled.
    pub fn sample_summary(&self) -> SampleSummary {
        self.sample.summary
    }
}
