//! The JSON report of `hothouse explain`. It omits sections that do not apply to the task, and those whose data is
//! unavailable.

use serde_json::{Value, json};

use crate::engine::trees::Model;
use crate::engine::trees::explain::{ErrorAnalysis, FeatureGain, Task, Threshold, ThresholdCurve};
use crate::service::explain::{Explanation, LabelledAnalysis};

/// The decision threshold as JSON. `threshold_curve` holds the confusion counts at every threshold. If it is given, the
/// counts at this threshold are included.
pub fn threshold_json(model: &Model, threshold: Option<Threshold>, threshold_curve: Option<&ThresholdCurve>) -> Value {
    let mut document = json!({
        "positive": model.target().classes.last(),
        "value": threshold.map(|threshold| threshold.value),
        "goal": threshold.and_then(|threshold| threshold.goal),
    });
    if let Some(threshold_curve) = threshold_curve {
        let confusion_counts =
            json!(threshold_curve.confusion_at(threshold.unwrap_or(Threshold::LIKELIER_CLASS).value));
        for (key, value) in confusion_counts.as_object().into_iter().flatten() {
            document[key] = value.clone();
        }
    }
    document
}

pub fn report(explanation: &Explanation) -> Value {
    // `analysis` has the results that need labelled rows. It is `None` if there are no such rows.
    let (model, analysis) = (&explanation.model, explanation.analysis.as_ref());
    let importance_json = |feature_gain: &FeatureGain| {
        let mut entry = json!(feature_gain);
        entry["permutation"] = json!(
            analysis.and_then(|analysis| analysis.permutation_importance.score_drops.get(&feature_gain.input_index))
        );
        entry["contribution"] =
            json!(analysis.map(|analysis| analysis.effects.columns[feature_gain.input_index].mean_abs_contribution));
        entry
    };
    let mut report = json!({
        "id": explanation.id,
        "objective": model.target().objective,
        "sample": analysis.map(|analysis| analysis.sample_summary),
        "importance": Vec::from_iter(explanation.gains.iter().map(importance_json)),
    });
    if model.task() == Task::Binary {
        report["threshold"] = threshold_json(model, model.threshold, None);
    }
    if let Some(analysis) = analysis {
        add_labelled_analysis(explanation, analysis, &mut report);
    }
    report["warnings"] = json!(explanation.warnings);
    report
}

fn add_labelled_analysis(explanation: &Explanation, analysis: &LabelledAnalysis, report: &mut Value) {
    let LabelledAnalysis { diagnostics, effects, partial_dependence, permutation_importance: permutation, .. } =
        analysis;
    let model = &explanation.model;
    // An effect is the mean SHAP contribution of each group of rows with similar values of the feature.
    let effect_json = |feature_gain: &FeatureGain| {
        let groups = &effects.columns[feature_gain.input_index].groups;
        json!({ "feature": feature_gain.feature, "groups": groups })
    };
    report["permutation"] = json!(permutation);
    report["effects"] = json!({
        "on": model.margin_name(effects.output_index),
        "rows": effects.rows,
        "features": Vec::from_iter(explanation.shown_features.iter().map(effect_json)),
    });
    let dependence_json =
        |(feature_gain, points): (&FeatureGain, _)| json!({ "feature": feature_gain.feature, "points": points });
    report["partial_dependence"] = json!({
        "of": model.prediction_name(effects.output_index),
        "features": Vec::from_iter(explanation.shown_features.iter().zip(partial_dependence).map(dependence_json)),
    });
    match &diagnostics.error_analysis {
        ErrorAnalysis::Binary(threshold_curve) => {
            report["threshold"] = threshold_json(model, model.threshold, Some(threshold_curve));
            report["curve"] = json!(threshold_curve.plot_points());
        }
        ErrorAnalysis::Multiclass(confusion) => {
            report["confusion"] = json!({ "classes": model.target().classes, "matrix": confusion });
        }
        ErrorAnalysis::Regression(residuals) => report["residuals"] = json!(residuals),
        ErrorAnalysis::Ranking(positions) => report["positions"] = json!(positions),
    }
    if !diagnostics.calibration.is_empty() {
        report["calibration"] = json!(diagnostics.calibration);
    }
    report["worst"] = json!(diagnostics.worst_rows);
}
