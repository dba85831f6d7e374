//! Compares runs: whether one is better than another, their scores, time and memory, and the settings that differ.

use super::FrontEnd;
use crate::config::Metric;
use crate::engine::metrics;
use crate::runs::{Comparison, ExternalPredictions, Store, compare_model_file};
use crate::support::error::{Error, Result};

#[derive(Default)]
pub struct CompareRequest {
    /// Runs and model files, as the user named them. Each is compared with the first entry that is a run.
    pub runs: Vec<String>,
    /// The metric in which the runs are compared. `None` is the first run's first metric.
    pub metric: Option<String>,
    /// Predictions that another tool made, which are also compared with the first run.
    pub external_predictions: Option<ExternalPredictions>,
    /// `KEY=VALUE` settings that name special columns, such as the offset column. They apply only to model files from
    /// XGBoost or LightGBM.
    pub column_roles: Vec<String>,
}

pub fn compare(store: &Store, request: &CompareRequest, front_end: &dyn FrontEnd) -> Result<Comparison> {
    let (model_files, run_references): (Vec<_>, Vec<_>) =
        request.runs.iter().partition(|name| store.is_model_file(name));
    let run_ids = run_references
        .into_iter()
        .map(|reference| store.find_run(reference).map(String::from))
        .collect::<Result<Vec<_>>>()?;
    if let Some(first_file) = model_files.first().filter(|_| run_ids.is_empty()) {
        return Err(Error::input(format!(
            "model files are compared on a run's held-out rows. Name a run too, or use: hothouse evaluate \
             {first_file} DATA --against FILE"
        )));
    }
    let compared_count = request.runs.len() + usize::from(request.external_predictions.is_some());
    if compared_count < 2 {
        return Err(Error::input("there is nothing to compare with. Name a second run, or give --column"));
    }
    if model_files.is_empty() && !request.column_roles.is_empty() {
        return Err(Error::input(
            "--set applies only to a model file from XGBoost or LightGBM. Name one, or remove --set",
        ));
    }
    let first_run = store.record(&run_ids[0])?;
    let metric = match Metric::parse_list(request.metric.as_deref().unwrap_or_default())?[..] {
        [] => None,
        [metric] => Some(metric),
        _ => return Err(Error::input("--metric takes one name")),
    };
    // Fail early if the metric does not suit the first run's objective.
    if let Some((metric, objective)) = metric.zip(first_run.objective).filter(|_| first_run.kind.has_trees()) {
        metrics::resolve_for_evaluation(&[metric], objective)?;
    }
    let mut comparison = Comparison::load_with_metric(store, &run_ids, metric)?;
    let metric = metric.or(first_run.primary_score().map(|(metric, _)| metric));
    let require_metric =
        || metric.ok_or_else(|| Error::input(format!("run {} has no score to compare with", first_run.id)));
    for file in model_files {
        let (difference, warnings) = compare_model_file(
            store,
            &first_run.id,
            file,
            &request.column_roles,
            require_metric()?,
            &mut front_end.progress_callback(),
        )?;
        comparison.score_differences.push(difference);
        comparison.warnings.extend(warnings);
    }
    if let Some(external_predictions) = &request.external_predictions {
        comparison.score_differences.push(external_predictions.compare_with(
            store,
            &first_run.id,
            require_metric()?,
            &mut front_end.progress_callback(),
        )?);
    }
    Ok(comparison)
}
