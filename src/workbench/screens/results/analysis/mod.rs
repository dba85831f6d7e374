//! The state of the Results screen for trees: the current view, and the analyses computed so far.

pub(super) mod keys;
mod outline;
mod questions;
mod threshold;

use std::sync::Arc;

use strum::VariantArray;

pub use self::outline::Outline;
pub use self::questions::{DependenceQuery, EvaluationQuery, RowQuery};
use crate::data::{Cell, Tick};
use crate::engine::trees::Model;
use crate::engine::trees::explain::{
    DependencePoint, Diagnostics, Effects, Errors, Gain, Permutation, SampleSummary, Task, Threshold,
};
use crate::runs::{Evaluation, HeldOutCoverage, Record};
use crate::service::explain_row::RowExplanation;
use crate::support::error::{Error, Result};
use crate::support::warning::Warning;
use crate::workbench::screens::pending::Pending;
use crate::workbench::shell::app::Effect;
use crate::workbench::widgets::cursor::wrapping_step;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, VariantArray)]
pub enum View {
    #[default]
    Scores,
    Features,
    /// By task: the threshold, the confusion of classes, residuals, or relevance by position.
    Errors,
    Calibration,
    /// The worst segments, or the scores by one column.
    Segments,
    Lift,
    /// Available only while the model is evaluated on another file.
    Drift,
    /// The rows with the largest errors, or the reasons for a chosen row.
    Worst,
    Trees,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Order {
    #[default]
    Gain,
    Shuffling,
    Contribution,
}

/// A request for analysis. Each is sent only when a view needs it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum AnalysisRequest {
    Model,
    /// Read the data and evaluate the model on it.
    Rows,
    /// Compute the features' effects on this output, from the rows already read.
    Effects(usize),
    Dependence(DependenceQuery),
    Evaluation(EvaluationQuery),
    Row(RowQuery),
}

#[derive(Debug)]
pub enum AnalysisResult {
    Model(Arc<Model>, Vec<Gain>),
    Progress(Tick),
    Evaluated(Box<Evaluated>),
    Effects(Effects),
    Dependence(DependenceQuery, Result<Vec<DependencePoint>>),
    Evaluation(EvaluationQuery, Result<Box<Evaluation>>),
    Row(RowQuery, Result<Box<RowExplanation>>),
    Permutation(Permutation),
    Coverage(Option<HeldOutCoverage>),
    ThresholdSaved(Option<Threshold>),
}

#[derive(Debug)]
pub struct Evaluated {
    pub sample_summary: SampleSummary,
    pub warnings: Vec<Warning>,
    pub diagnostics: Diagnostics,
}

#[derive(Debug, Default)]
pub struct TreeAnalysis {
    /// The run's id and its model's hash.
    run: Option<(String, String)>,
    sent_requests: Vec<AnalysisRequest>,
    pub view: View,
    pub model: Option<Arc<Model>>,
    /// Sorted by `order`.
    pub features: Vec<Gain>,
    pub order: Order,
    /// The class whose effects are shown, in a multiclass model.
    pub output: usize,
    pub evaluated: Option<Box<Evaluated>>,
    pub effects: Option<Effects>,
    pub permutation: Option<Permutation>,
    pub coverage: Option<HeldOutCoverage>,
    pub progress: Option<Tick>,
    /// Why the model could not be loaded, or could not be evaluated.
    pub failure: Option<Error>,
    pub saved: Option<Threshold>,
    /// An unsaved threshold, shown in place of `saved` until it is saved or discarded.
    pub unsaved: Option<Threshold>,
    pub outline: Outline,
    /// Whether Features shows partial dependence in place of the mean SHAP values.
    pub shows_dependence: bool,
    pub dependence: Pending<DependenceQuery, Vec<DependencePoint>>,
    /// The file, column and comparison run that the Segments, Lift and Drift views use.
    pub query: EvaluationQuery,
    pub evaluation: Pending<EvaluationQuery, Box<Evaluation>>,
    /// The value of the segment that the cursor moves to when the scores by its column arrive.
    segment_to_select: Option<Cell>,
    /// The row to explain. If set, its explanation replaces the list of the worst rows.
    pub chosen_row: Option<RowQuery>,
    pub explanation: Pending<RowQuery, Box<RowExplanation>>,
    /// The cursor's position in each view.
    cursors: [usize; View::VARIANTS.len()],
}

impl TreeAnalysis {
    pub fn is_open(&self) -> bool {
        self.run.is_some()
    }

    pub fn task(&self) -> Option<Task> {
        self.model.as_ref().map(|model| model.task())
    }

    pub fn views(&self) -> Vec<View> {
        let applies = |view: &View| match view {
            View::Calibration => self.task() != Some(Task::Ranking),
            View::Lift => !matches!(self.task(), Some(Task::Ranking | Task::Multiclass)),
            View::Drift => self.query.file.is_some(),
            _ => true,
        };
        View::VARIANTS.iter().copied().filter(applies).collect()
    }

    /// The row that the cursor is on in this view.
    pub fn row(&self) -> usize {
        self.cursors[self.view as usize]
    }

    pub fn needs_rows(&self) -> bool {
        match self.view {
            View::Features | View::Errors | View::Calibration => true,
            View::Worst => self.chosen_row.is_none(),
            View::Scores | View::Segments | View::Lift | View::Drift | View::Trees => false,
        }
    }

    /// Resets everything but the view if the model has changed, and requests the next analysis that the view needs.
    pub(super) fn switch_to_run(&mut self, record: Option<&Record>) -> Option<Effect> {
        let record = record.filter(|record| record.kind.has_trees());
        let run = record.and_then(|record| Some((record.id.to_string(), record.model_hash.clone()?)));
        if run != self.run {
            *self = Self { run, view: self.view, ..Self::default() };
        }
        let id = self.run.as_ref()?.0.clone();
        let request = self.next_analysis().or_else(|| self.next_query_request())?;
        Some(Effect::Explain(id, request))
    }

    /// The next request to send, among the analyses that are computed only once for a run.
    fn next_analysis(&mut self) -> Option<AnalysisRequest> {
        let request = match (&self.model, &self.evaluated) {
            (None, _) => AnalysisRequest::Model,
            (_, None) if self.needs_rows() => AnalysisRequest::Rows,
            (_, Some(_)) if self.view == View::Features => AnalysisRequest::Effects(self.output),
            _ => return None,
        };
        if self.sent_requests.contains(&request) {
            return None;
        }
        self.sent_requests.push(request.clone());
        Some(request)
    }

    pub fn receive(&mut self, run: &str, result: Result<AnalysisResult>) {
        if self.run.as_ref().is_none_or(|open_run| open_run.0 != run) {
            return;
        }
        match result {
            Ok(AnalysisResult::Model(model, gains)) => {
                self.saved = model.threshold;
                self.features = gains;
                self.model = Some(model);
                self.view = if self.views().contains(&self.view) { self.view } else { View::Scores };
            }
            Ok(AnalysisResult::Progress(tick)) => self.progress = Some(tick),
            Ok(AnalysisResult::Evaluated(evaluated)) => (self.evaluated, self.progress) = (Some(evaluated), None),
            Ok(AnalysisResult::Effects(effects)) if effects.output == self.output => self.effects = Some(effects),
            Ok(AnalysisResult::Effects(_)) => {}
            Ok(AnalysisResult::Coverage(coverage)) => (self.coverage, self.progress) = (coverage, None),
            Ok(AnalysisResult::Permutation(permutation)) => {
                (self.permutation, self.progress) = (Some(permutation), None)
            }
            Ok(AnalysisResult::ThresholdSaved(threshold)) => {
                (self.saved, self.unsaved) = (threshold, None);
                // Accuracy and the predicted class depend on the threshold.
                self.evaluation = Pending::default();
                self.explanation = Pending::default();
            }
            Ok(AnalysisResult::Dependence(query, points)) => self.dependence.receive(&query, points),
            Ok(AnalysisResult::Evaluation(query, evaluation)) => {
                self.evaluation.receive(&query, evaluation);
                self.select_awaited_segment();
            }
            Ok(AnalysisResult::Row(query, explanation)) => self.explanation.receive(&query, explanation),
            Err(error) => (self.failure, self.progress) = (Some(error), None),
        }
        let current = self.features.get(self.cursors[View::Features as usize]).map(|gain| gain.column);
        self.sort();
        let position = self.features.iter().position(|gain| Some(gain.column) == current);
        self.cursors[View::Features as usize] = position.unwrap_or(0);
    }

    /// Forgets the run, so that every analysis is requested again.
    pub(super) fn retry(&mut self) {
        self.run = None;
    }

    pub(super) fn step_view(&mut self, forwards: bool) {
        let views = self.views();
        let at = views.iter().position(|&view| view == self.view).unwrap_or(0);
        self.view = views[wrapping_step(at, views.len(), forwards)];
    }

    pub(super) fn step_class(&mut self, forwards: bool) {
        let classes = self.model.as_ref().map_or(1, |model| model.outputs());
        self.output = wrapping_step(self.output, classes, forwards);
        self.effects = None;
        self.sent_requests.retain(|request| !matches!(request, AnalysisRequest::Effects(_)));
    }

    pub(super) fn next_order(&mut self) {
        self.order = match self.order {
            Order::Gain => Order::Shuffling,
            Order::Shuffling => Order::Contribution,
            Order::Contribution => Order::Gain,
        };
        self.sort();
        self.cursors[View::Features as usize] = 0;
    }

    /// A feature's importance by one measure, once that is known.
    pub fn measure(&self, gain: &Gain, order: Order) -> Option<f64> {
        match order {
            Order::Gain => Some(gain.gain),
            Order::Shuffling => self.permutation.as_ref()?.losses.get(&gain.column).copied(),
            Order::Contribution => Some(self.effects.as_ref()?.columns.get(gain.column)?.size),
        }
    }

    fn sort(&mut self) {
        let mut features = std::mem::take(&mut self.features);
        let key = |gain: &Gain| self.measure(gain, self.order).unwrap_or(f64::NEG_INFINITY);
        features.sort_by(|one, other| key(other).total_cmp(&key(one)));
        self.features = features;
    }

    pub fn rows(&self) -> usize {
        let diagnostics = self.evaluated.as_ref().map(|evaluated| &evaluated.diagnostics);
        match (self.view, diagnostics, &self.model) {
            (View::Features, ..) => self.features.len(),
            (View::Errors, Some(Diagnostics { errors: Errors::Classes(confusion), .. }), _) => confusion.0.len(),
            (View::Segments, ..) => self.evaluation.answer().map_or(0, |found| match found.by {
                Some(_) => found.segments.len(),
                None => found.worst_segments.len(),
            }),
            (View::Lift, ..) => {
                self.evaluation.answer().and_then(|found| found.lift.as_ref()).map_or(0, |lift| lift.bands.len())
            }
            (View::Drift, ..) => self.evaluation.answer().map_or(0, |found| found.drift.len() + found.warnings.len()),
            (View::Worst, ..) if self.chosen_row.is_some() => {
                self.explanation.answer().map_or(0, |row| row.contributions.len())
            }
            (View::Worst, Some(diagnostics), _) => diagnostics.worst.len(),
            (View::Trees, _, Some(model)) => self.outline.rows(model).len(),
            _ => 0,
        }
    }

    pub fn cursor(&mut self) -> (&mut usize, usize) {
        let rows = self.rows();
        (&mut self.cursors[self.view as usize], rows)
    }
}
