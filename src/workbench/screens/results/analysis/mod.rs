//! The state of the Results screen for trees: the current view, and the analyses computed so far.

pub(super) mod keys;
mod outline;
mod queries;
mod threshold;

use std::sync::Arc;

use strum::VariantArray;

pub use self::outline::TreeOutline;
pub use self::queries::{DependenceQuery, EvaluationQuery, RowQuery};
use crate::data::{Cell, StepProgress};
use crate::engine::trees::Model;
use crate::engine::trees::explain::{
    ConfusionMatrix, DependencePoint, Diagnostics, Effects, ErrorAnalysis, FeatureGain, PermutationImportance,
    SampleSummary, Task, Threshold,
};
use crate::runs::{HeldOutCoverage, Record, TreeEvaluation};
use crate::service::explain_row::RowExplanation;
use crate::support::error::{Error, Result};
use crate::support::warning::Warning;
use crate::workbench::screens::pending::LatestRequest;
use crate::workbench::shell::app::Effect;
use crate::workbench::widgets::cursor::wrapping_step;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, VariantArray)]
pub enum AnalysisView {
    #[default]
    Scores,
    Features,
    /// Depending on the task: the decision threshold, the confusion matrix, residuals, or relevance by position.
    Errors,
    Calibration,
    /// The scores of *segments*, which are groups of rows with the same value or bin in a column. It lists the
    /// worst segments of any column, or all the segments of a chosen one.
    Segments,
    Lift,
    /// How another file's columns differ from the training data's. Available only while such a file is evaluated.
    Drift,
    /// The rows with the largest errors, or a chosen row's SHAP contributions.
    Rows,
    Trees,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum ImportanceMeasure {
    #[default]
    Gain,
    Permutation,
    MeanAbsoluteShap,
}

/// A request to the background task that analyses the model. Each is sent only when a view needs it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum AnalysisRequest {
    LoadModel,
    /// Read a sample of the validation rows, and evaluate the model on it.
    AnalyseRowSample,
    /// Compute the features' *effects* from the sample: for each value of a feature, its mean SHAP contribution. The
    /// number is the index of the model's output, which is the class in a multiclass model.
    FeatureEffects(usize),
    PartialDependence(DependenceQuery),
    Evaluation(EvaluationQuery),
    ExplainRow(RowQuery),
}

#[derive(Debug)]
pub enum AnalysisResult {
    Model(Arc<Model>, Vec<FeatureGain>),
    Progress(StepProgress),
    SampleAnalysis(Box<SampleAnalysis>),
    FeatureEffects(Effects),
    PartialDependence(DependenceQuery, Result<Vec<DependencePoint>>),
    Evaluation(EvaluationQuery, Result<Box<TreeEvaluation>>),
    RowExplanation(RowQuery, Result<Box<RowExplanation>>),
    PermutationImportance(PermutationImportance),
    IntervalCoverage(Option<HeldOutCoverage>),
    ThresholdSaved(Option<Threshold>),
}

/// The results of evaluating the model on a sample of the validation rows.
#[derive(Debug)]
pub struct SampleAnalysis {
    pub sample_summary: SampleSummary,
    pub warnings: Vec<Warning>,
    /// The analysis of the model's errors, including the rows where they are largest.
    pub diagnostics: Diagnostics,
}

#[derive(Debug, Default)]
pub struct TreeAnalysis {
    /// The run's id and its model's hash.
    run_id_and_hash: Option<(String, String)>,
    /// The requests that have been sent, among those that are needed only once for a run.
    sent_requests: Vec<AnalysisRequest>,
    pub view: AnalysisView,
    pub model: Option<Arc<Model>>,
    /// Sorted by `sort_measure`.
    pub feature_gains: Vec<FeatureGain>,
    pub sort_measure: ImportanceMeasure,
    /// The class whose effects are shown, in a multiclass model.
    pub shown_class: usize,
    pub sample_analysis: Option<Box<SampleAnalysis>>,
    /// For each value of each feature, the mean SHAP contribution.
    pub feature_effects: Option<Effects>,
    pub permutation_importance: Option<PermutationImportance>,
    /// How often the prediction intervals cover the held-out values.
    pub interval_coverage: Option<HeldOutCoverage>,
    /// The progress of the analysis that is being computed.
    pub progress: Option<StepProgress>,
    /// Why the model could not be loaded, or could not be evaluated.
    pub failure: Option<Error>,
    /// The decision threshold that is saved with a binary classifier.
    pub saved_threshold: Option<Threshold>,
    /// An unsaved threshold, shown in place of `saved_threshold` until it is saved or discarded.
    pub unsaved_threshold: Option<Threshold>,
    /// The state of the Trees view, which lists a tree's nodes as an indented outline.
    pub outline: TreeOutline,
    /// Whether Features shows partial dependence in place of the mean SHAP values.
    pub shows_partial_dependence: bool,
    pub partial_dependence: LatestRequest<DependenceQuery, Vec<DependencePoint>>,
    /// The file, column and comparison run that the Segments, Lift and Drift views use.
    pub evaluation_query: EvaluationQuery,
    pub evaluation: LatestRequest<EvaluationQuery, Box<TreeEvaluation>>,
    /// The column value of the segment that the cursor should move to, once the segments' scores arrive.
    segment_to_select: Option<Cell>,
    /// The row to explain. If set, its explanation replaces the list of the worst rows.
    pub chosen_row: Option<RowQuery>,
    pub explanation: LatestRequest<RowQuery, Box<RowExplanation>>,
    /// The cursor's position in each view.
    cursors: [usize; AnalysisView::VARIANTS.len()],
}

impl TreeAnalysis {
    pub fn has_open_run(&self) -> bool {
        self.run_id_and_hash.is_some()
    }

    pub fn task(&self) -> Option<Task> {
        self.model.as_ref().map(|model| model.task())
    }

    /// The views that apply to this model.
    pub fn available_views(&self) -> Vec<AnalysisView> {
        let is_available = |view: &AnalysisView| match view {
            AnalysisView::Calibration => self.task() != Some(Task::Ranking),
            AnalysisView::Lift => !matches!(self.task(), Some(Task::Ranking | Task::Multiclass)),
            AnalysisView::Drift => self.evaluation_query.file.is_some(),
            _ => true,
        };
        AnalysisView::VARIANTS.iter().copied().filter(is_available).collect()
    }

    /// The cursor's position in the current view's list.
    pub fn cursor_position(&self) -> usize {
        self.cursors[self.view as usize]
    }

    /// Whether the current view needs the sample of validation rows.
    pub fn needs_sample(&self) -> bool {
        match self.view {
            AnalysisView::Features | AnalysisView::Errors | AnalysisView::Calibration => true,
            AnalysisView::Rows => self.chosen_row.is_none(),
            AnalysisView::Scores
            | AnalysisView::Segments
            | AnalysisView::Lift
            | AnalysisView::Drift
            | AnalysisView::Trees => false,
        }
    }

    /// Returns the I/O request ([`Effect`]) for the next analysis of `record` that the view needs. If the run or its
    /// model has changed since the last call, everything but the view is reset first.
    pub(super) fn switch_to_run(&mut self, record: Option<&Record>) -> Option<Effect> {
        let record = record.filter(|record| record.kind.has_trees());
        let run_id_and_hash = record.and_then(|record| Some((record.id.to_string(), record.model_hash.clone()?)));
        if run_id_and_hash != self.run_id_and_hash {
            *self = Self { run_id_and_hash, view: self.view, ..Self::default() };
        }
        let (run_id, _) = self.run_id_and_hash.clone()?;
        let request = self.next_one_time_request().or_else(|| self.next_query_request())?;
        Some(Effect::AnalyseModel(run_id, request))
    }

    /// The next request to send, among the analyses that are computed only once for a run.
    fn next_one_time_request(&mut self) -> Option<AnalysisRequest> {
        let request = match (&self.model, &self.sample_analysis) {
            (None, _) => AnalysisRequest::LoadModel,
            (_, None) if self.needs_sample() => AnalysisRequest::AnalyseRowSample,
            (_, Some(_)) if self.view == AnalysisView::Features => AnalysisRequest::FeatureEffects(self.shown_class),
            _ => return None,
        };
        if self.sent_requests.contains(&request) {
            return None;
        }
        self.sent_requests.push(request.clone());
        Some(request)
    }

    pub fn receive(&mut self, run_id: &str, result: Result<AnalysisResult>) {
        if self.run_id_and_hash.as_ref().is_none_or(|(open_run_id, _)| open_run_id != run_id) {
            return;
        }
        match result {
            Ok(AnalysisResult::Model(model, gains)) => {
                self.saved_threshold = model.threshold;
                self.feature_gains = gains;
                self.model = Some(model);
                self.view = if self.available_views().contains(&self.view) { self.view } else { AnalysisView::Scores };
            }
            Ok(AnalysisResult::Progress(progress)) => self.progress = Some(progress),
            Ok(AnalysisResult::SampleAnalysis(sample_analysis)) => {
                (self.sample_analysis, self.progress) = (Some(sample_analysis), None)
            }
            Ok(AnalysisResult::FeatureEffects(effects)) if effects.output_index == self.shown_class => {
                self.feature_effects = Some(effects)
            }
            // The user has moved to another class since these effects were requested.
            Ok(AnalysisResult::FeatureEffects(_)) => {}
            Ok(AnalysisResult::IntervalCoverage(coverage)) => {
                (self.interval_coverage, self.progress) = (coverage, None)
            }
            Ok(AnalysisResult::PermutationImportance(permutation)) => {
                (self.permutation_importance, self.progress) = (Some(permutation), None)
            }
            Ok(AnalysisResult::ThresholdSaved(threshold)) => {
                (self.saved_threshold, self.unsaved_threshold) = (threshold, None);
                // Accuracy and the predicted class depend on the threshold.
                self.evaluation = LatestRequest::default();
                self.explanation = LatestRequest::default();
            }
            Ok(AnalysisResult::PartialDependence(query, points)) => self.partial_dependence.receive(&query, points),
            Ok(AnalysisResult::Evaluation(query, evaluation)) => {
                self.evaluation.receive(&query, evaluation);
                self.select_awaited_segment();
            }
            Ok(AnalysisResult::RowExplanation(query, explanation)) => self.explanation.receive(&query, explanation),
            Err(error) => (self.failure, self.progress) = (Some(error), None),
        }
        self.sort_features_keeping_cursor();
    }

    /// Sorts the features, and keeps the cursor on the same feature. A feature is identified by its `input_index`,
    /// which is its position among the model's input columns.
    fn sort_features_keeping_cursor(&mut self) {
        let input_at_cursor =
            self.feature_gains.get(self.cursors[AnalysisView::Features as usize]).map(|gain| gain.input_index);
        self.sort_features();
        let position = self.feature_gains.iter().position(|gain| Some(gain.input_index) == input_at_cursor);
        self.cursors[AnalysisView::Features as usize] = position.unwrap_or(0);
    }

    /// Forgets the run, so that every analysis is requested again.
    pub(super) fn retry(&mut self) {
        self.run_id_and_hash = None;
    }

    pub(super) fn step_view(&mut self, is_forward: bool) {
        let views = self.available_views();
        let index = views.iter().position(|&view| view == self.view).unwrap_or(0);
        self.view = views[wrapping_step(index, views.len(), is_forward)];
    }

    pub(super) fn step_class(&mut self, is_forward: bool) {
        let classes = self.model.as_ref().map_or(1, |model| model.output_count());
        self.shown_class = wrapping_step(self.shown_class, classes, is_forward);
        self.feature_effects = None;
        self.sent_requests.retain(|request| !matches!(request, AnalysisRequest::FeatureEffects(_)));
    }

    pub(super) fn cycle_sort_measure(&mut self) {
        self.sort_measure = match self.sort_measure {
            ImportanceMeasure::Gain => ImportanceMeasure::Permutation,
            ImportanceMeasure::Permutation => ImportanceMeasure::MeanAbsoluteShap,
            ImportanceMeasure::MeanAbsoluteShap => ImportanceMeasure::Gain,
        };
        self.sort_features();
        self.cursors[AnalysisView::Features as usize] = 0;
    }

    /// A feature's importance by one measure, once that is known.
    pub fn importance(&self, feature: &FeatureGain, measure: ImportanceMeasure) -> Option<f64> {
        match measure {
            ImportanceMeasure::Gain => Some(feature.gain),
            ImportanceMeasure::Permutation => {
                self.permutation_importance.as_ref()?.score_drops.get(&feature.input_index).copied()
            }
            ImportanceMeasure::MeanAbsoluteShap => {
                Some(self.feature_effects.as_ref()?.columns.get(feature.input_index)?.mean_abs_contribution)
            }
        }
    }

    fn sort_features(&mut self) {
        let mut features = std::mem::take(&mut self.feature_gains);
        let key = |feature: &FeatureGain| self.importance(feature, self.sort_measure).unwrap_or(f64::NEG_INFINITY);
        features.sort_by(|one, other| key(other).total_cmp(&key(one)));
        self.feature_gains = features;
    }

    /// The length of the current view's list.
    pub fn list_len(&self) -> usize {
        let diagnostics = self.sample_analysis.as_ref().map(|sample_analysis| &sample_analysis.diagnostics);
        match (self.view, diagnostics, &self.model) {
            (AnalysisView::Features, ..) => self.feature_gains.len(),
            (
                AnalysisView::Errors,
                Some(Diagnostics { error_analysis: ErrorAnalysis::Multiclass(ConfusionMatrix(matrix_rows)), .. }),
                _,
            ) => matrix_rows.len(),
            // `by` is the column that the rows are grouped by, if one was chosen.
            (AnalysisView::Segments, ..) => self.evaluation.response().map_or(0, |evaluation| match evaluation.by {
                Some(_) => evaluation.segments.len(),
                None => evaluation.worst_segments.len(),
            }),
            // The lift table has a line for each band, which is a range of the predictions.
            (AnalysisView::Lift, ..) => self
                .evaluation
                .response()
                .and_then(|evaluation| evaluation.lift.as_ref())
                .map_or(0, |lift| lift.bands.len()),
            // The list has the columns that have drifted, and the evaluation's warnings.
            (AnalysisView::Drift, ..) => {
                self.evaluation.response().map_or(0, |evaluation| evaluation.drift.len() + evaluation.warnings.len())
            }
            (AnalysisView::Rows, ..) if self.chosen_row.is_some() => {
                self.explanation.response().map_or(0, |explanation| explanation.contributions.len())
            }
            (AnalysisView::Rows, Some(diagnostics), _) => diagnostics.worst_rows.len(),
            (AnalysisView::Trees, _, Some(model)) => self.outline.visible_nodes(model).len(),
            _ => 0,
        }
    }

    /// The current view's cursor, and the length of its list.
    pub fn cursor_and_length(&mut self) -> (&mut usize, usize) {
        let length = self.list_len();
        (&mut self.cursors[self.view as usize], length)
    }
}
