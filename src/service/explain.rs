//! Explains boosted trees: feature importance, feature effects, and where the model is wrong.

use std::path::PathBuf;
use std::sync::Arc;

use super::FrontEnd;
use crate::data::{self, LabelledRows, ProgressFn, ReadOptions};
use crate::engine::metrics;
use crate::engine::trees::Model;
use crate::engine::trees::explain::{
    DependencePoint, Diagnostics, Effects, FeatureGain, ModelAnalysis, PermutationImportance, SampleSummary, Task,
    importance_by_gain,
};
use crate::runs::{self, RunId, Store};
use crate::support::error::{Error, Result};
use crate::support::files;
use crate::support::text::quote;
use crate::support::warning::{Warning, WarningKind};

pub struct ExplainRequest {
    /// A run or a model file, as the user named it.
    pub run: String,
    /// The features whose effects should be shown.
    pub features: Vec<String>,
    /// If `features` is empty, this many of the features with the highest gain are shown.
    pub default_feature_count: usize,
    /// For a multiclass model, the class whose margin the effects explain. `None` is the first class.
    pub class: Option<String>,
    pub rows: EvaluationRows,
}

pub struct Explanation {
    /// `None` if the model is from a file rather than a run.
    pub id: Option<RunId>,
    pub model: Arc<Model>,
    /// Each used feature's fraction of the total gain, highest first.
    pub gains: Vec<FeatureGain>,
    /// The features whose effects are shown.
    pub shown_features: Vec<FeatureGain>,
    /// `None` if there are no rows to evaluate on.
    pub analysis: Option<LabelledAnalysis>,
    pub warnings: Vec<Warning>,
}

/// The parts of an explanation that need labelled rows.
pub struct LabelledAnalysis {
    pub sample_summary: SampleSummary,
    pub diagnostics: Diagnostics,
    /// The features' SHAP effects.
    pub effects: Effects,
    /// One curve for each of [`Explanation::shown_features`].
    pub partial_dependence: Vec<Vec<DependencePoint>>,
    pub permutation_importance: PermutationImportance,
}

/// The labelled rows on which a model is evaluated.
pub struct EvaluationRows {
    /// `None` uses the run's validation rows.
    pub data: Option<PathBuf>,
    /// `KEY=VALUE` settings for reading `data`.
    pub read_overrides: Vec<String>,
}

impl EvaluationRows {
    /// Loads the rows to evaluate on. Returns a [`ModelAnalysis`] (the model together with a sample of those rows) and
    /// any warnings. If the run's own data cannot be read, returns `None` and a warning, since part of the report needs
    /// only the model.
    pub(super) fn load_analysis(
        &self,
        store: &Store,
        id: Option<&str>,
        model: &Arc<Model>,
        front_end: &dyn FrontEnd,
    ) -> Result<(Option<ModelAnalysis>, Vec<Warning>)> {
        let on_progress = &mut front_end.progress_callback();
        let Some(path) = self.data.as_deref().map(files::expand_home) else {
            return load_analysis_of_own_rows(store, id, model, on_progress);
        };
        let config = id.and_then(|id| store.config(id).ok());
        let configured_metrics = config.as_ref().map_or(&[][..], |config| &config.eval.metrics);
        let permutation_metric = metrics::resolve_for_training(configured_metrics, model.target().objective)?[0];
        let settings = store
            .read_settings_for(id, model, &path)
            .with_assignments(&model.non_role_settings(&self.read_overrides))?;
        let (options, fields) = (ReadOptions { settings, ..ReadOptions::default() }, model.fields());
        let feature_names: Vec<_> = fields.iter().map(|field| field.name.as_str()).collect();
        // The model's recipe says how to prepare the columns as they were prepared in training.
        let mut labelled_rows =
            LabelledRows::open(&path, &options, (model.target(), &model.recipe), &feature_names, on_progress)?;
        // Leave out any copies of the training rows. For a model file, this needs a stored run with the same model.
        if let Some(id) = id.map(str::to_owned).or_else(|| store.find_run_with_model(model).map(String::from)) {
            let overlap = runs::find_trained_rows(store, &id, model, &mut labelled_rows, on_progress)?;
            let advice = "Give --data rows that the model has not seen, or leave it out to use the run's own";
            let row_count = labelled_rows.labels.targets.len();
            let overlap_warning = overlap.check_excludable(&path.display().to_string(), row_count, advice)?;
            labelled_rows.warnings.extend(overlap_warning);
            labelled_rows.leave_out(&overlap.copied_rows);
        }
        Ok((
            Some(ModelAnalysis::of_labelled_rows(model.clone(), &mut labelled_rows, permutation_metric, on_progress)?),
            labelled_rows.warnings,
        ))
    }
}

/// As [`EvaluationRows::load_analysis`], when no data file is given. `id` is `None` for a model file.
fn load_analysis_of_own_rows(
    store: &Store,
    id: Option<&str>,
    model: &Arc<Model>,
    on_progress: ProgressFn,
) -> Result<(Option<ModelAnalysis>, Vec<Warning>)> {
    let why_no_rows = match id.map(|id| runs::load_model_analysis(store, id, model.clone(), on_progress)) {
        Some(Ok((model_analysis, warnings))) => return Ok((Some(model_analysis), warnings)),
        Some(Err(Error::Input(why))) => format!("the run's data cannot be used: {why}"),
        Some(Err(error)) => return Err(error),
        None => "a model file has no rows to be judged on. Give some with --data".to_owned(),
    };
    Ok((None, vec![Warning::new(WarningKind::NoEvaluationRows, why_no_rows)]))
}

/// Loads a run's model and validation rows, and returns the same warnings as [`explain`]. Unlike `explain`, this
/// computes no importances, effects or diagnostics: the caller asks the [`ModelAnalysis`] for each when it is needed.
/// An error from `on_progress` cancels the loading.
pub fn load_run_analysis(store: &Store, id: &str, on_progress: ProgressFn) -> Result<(ModelAnalysis, Vec<Warning>)> {
    let (model_analysis, mut warnings) = runs::load_model_analysis(store, id, store.model(id)?.into(), on_progress)?;
    warnings.extend(store.stale_threshold_warning(id));
    Ok((model_analysis, warnings))
}

/// The index of the model's margin for the class that `--class` names.
pub(super) fn margin_index_of_class(model: &Model, class: &str) -> Result<usize> {
    if model.task() != Task::Multiclass {
        return Err(Error::input(
            "--class is for the softmax objective, and this model has just one margin. Leave it out",
        ));
    }
    let classes: Vec<_> = model.target().classes.iter().map(String::as_str).collect();
    data::position_of_name(class, &classes)
        .map_err(|hint| Error::input(format!("the model has no class {}. {hint}", quote(class))))
}

fn gain_of_feature(model: &Model, gains: &[FeatureGain], feature: &str) -> Result<FeatureGain> {
    let fields = model.fields();
    let names: Vec<_> = fields.iter().map(|field| field.name.as_str()).collect();
    let position = data::position_of_name(feature, &names);
    let name =
        names[position.map_err(|hint| Error::input(format!("the model has no feature {}. {hint}", quote(feature))))?];
    let gain = gains.iter().find(|gain| gain.feature == name).cloned();
    gain.ok_or_else(|| Error::input(format!("no tree splits on {}, so it has no effect", quote(name))))
}

pub fn explain(store: &Store, request: &ExplainRequest, front_end: &dyn FrontEnd) -> Result<Explanation> {
    let _span = tracing::info_span!("explain").entered();
    let id = store.find_run(&request.run).ok();
    let model = Arc::new(store.find_model(&request.run)?.with_column_roles(&request.rows.read_overrides)?);
    let gains = importance_by_gain(&model);
    let margin_index = request.class.as_ref().map_or(Ok(0), |class| margin_index_of_class(&model, class))?;
    let shown_features: Vec<FeatureGain> = if request.features.is_empty() {
        gains.iter().take(request.default_feature_count).cloned().collect()
    } else {
        request.features.iter().map(|feature| gain_of_feature(&model, &gains, feature)).collect::<Result<_>>()?
    };
    let (model_analysis, mut warnings) = request.rows.load_analysis(store, id.as_deref(), &model, front_end)?;
    warnings.extend(id.as_ref().and_then(|id| store.stale_threshold_warning(id)));
    for warning in &warnings {
        front_end.warn(warning);
    }
    let analyse = |model_analysis: ModelAnalysis| -> Result<_> {
        let permutation = model_analysis.permutation_importance(&mut front_end.progress_callback())?;
        let dependence = |gain: &FeatureGain| model_analysis.partial_dependence(gain.input_index, margin_index);
        Ok(LabelledAnalysis {
            sample_summary: model_analysis.sample_summary(),
            diagnostics: model_analysis.diagnostics(),
            effects: model_analysis.effects(margin_index),
            partial_dependence: shown_features.iter().map(dependence).collect::<Result<_>>()?,
            permutation_importance: permutation,
        })
    };
    Ok(Explanation { analysis: model_analysis.map(analyse).transpose()?, id, model, gains, shown_features, warnings })
}
