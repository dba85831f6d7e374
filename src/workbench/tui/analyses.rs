//! Computes the analyses of a run's trees and data, for the Results screen.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::reply::ReplySender;
use crate::engine::trees::explain::{ModelAnalysis, importance_by_gain};
use crate::runs::{HeldOutCoverage, Store};
use crate::service::evaluate::{EvaluateRequest, evaluate};
use crate::service::explain::{EvaluationRows, load_run_analysis};
use crate::service::explain_row::{ExplainRowRequest, explain_row};
use crate::support::error::Result;
use crate::workbench::screens::results::analysis::{AnalysisRequest, AnalysisResult, SampleAnalysis};
use crate::workbench::shell::app::Event;

/// The id of the run that was last analysed, and that run's `ModelAnalysis` (its model with a sample of rows). Later
/// requests for partial dependence or for the features' SHAP effects reuse it.
#[derive(Default)]
pub struct ModelAnalysisCache(Mutex<Option<(String, Arc<ModelAnalysis>)>>);

impl ModelAnalysisCache {
    /// Runs the requested analysis, and sends each result as soon as it is computed.
    pub fn answer(
        &self,
        store: &Store,
        run_id: &str,
        analysis_request: AnalysisRequest,
        reply: &ReplySender,
    ) -> Result<()> {
        let send_result = |result| reply.send(Event::AnalysisAnswered(run_id.to_owned(), result));
        self.compute(store, run_id, analysis_request, reply, &|result| send_result(Ok(result)))
            .or_else(|error| send_result(Err(error)))
    }

    fn compute(
        &self,
        store: &Store,
        run_id: &str,
        analysis_request: AnalysisRequest,
        reply: &ReplySender,
        send_result: &dyn Fn(AnalysisResult) -> Result<()>,
    ) -> Result<()> {
        let mut on_progress = reply.throttled(|progress| send_result(AnalysisResult::Progress(progress)));
        match analysis_request {
            AnalysisRequest::LoadModel => {
                *self.cached() = None;
                let model = store.model(run_id)?;
                let gains = importance_by_gain(&model);
                send_result(AnalysisResult::Model(model.into(), gains))
            }
            AnalysisRequest::AnalyseRowSample => {
                let (model_analysis, warnings) = load_run_analysis(store, run_id, &mut on_progress)?;
                let model_analysis = Arc::new(model_analysis);
                let sample_analysis = SampleAnalysis {
                    sample_summary: model_analysis.sample_summary(),
                    warnings,
                    diagnostics: model_analysis.diagnostics(),
                };
                reply.check_cancelled()?;
                *self.cached() = Some((run_id.to_owned(), model_analysis.clone()));
                send_result(AnalysisResult::SampleAnalysis(sample_analysis.into()))?;
                send_result(AnalysisResult::IntervalCoverage(
                    HeldOutCoverage::of_run(store, run_id, &mut on_progress).ok().flatten(),
                ))?;
                send_result(AnalysisResult::PermutationImportance(
                    model_analysis.permutation_importance(&mut on_progress)?,
                ))
            }
            AnalysisRequest::PartialDependence(query) => {
                let Some(model_analysis) = self.cached_analysis_of(run_id) else { return Ok(()) };
                send_result(AnalysisResult::PartialDependence(
                    query,
                    model_analysis.partial_dependence(query.input_index, query.output_index),
                ))
            }
            AnalysisRequest::Evaluation(query) => {
                let request = EvaluateRequest {
                    run: run_id.to_owned(),
                    data: query.file.clone(),
                    segment_column: query.segment_column.clone(),
                    other_model: query.compared_run_id.clone(),
                    ..EvaluateRequest::default()
                };
                let evaluation = evaluate(store, &request, reply).map(|result| Box::new(result.evaluation));
                send_result(AnalysisResult::Evaluation(query, evaluation))
            }
            AnalysisRequest::ExplainRow(query) => {
                let rows = EvaluationRows { data: query.file.clone(), read_overrides: Vec::new() };
                let request = ExplainRowRequest { run: run_id.to_owned(), row: query.row, class: None, rows };
                send_result(AnalysisResult::RowExplanation(query, explain_row(store, &request, reply).map(Box::new)))
            }
            AnalysisRequest::FeatureEffects(output_index) => {
                let Some(model_analysis) = self.cached_analysis_of(run_id) else { return Ok(()) };
                send_result(AnalysisResult::FeatureEffects(model_analysis.effects(output_index)))
            }
        }
    }

    fn cached_analysis_of(&self, run_id: &str) -> Option<Arc<ModelAnalysis>> {
        self.cached().clone().filter(|(cached_id, _)| cached_id == run_id).map(|(_, model_analysis)| model_analysis)
    }

    fn cached(&self) -> MutexGuard<'_, Option<(String, Arc<ModelAnalysis>)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
