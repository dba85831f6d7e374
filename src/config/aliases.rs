//! Handles other libraries' parameter names and values whose meaning differs from ours. Each is translated, or refused
//! with a message that names our setting.

use toml_edit::Value;

use super::{Config, Objective};

/// The value of `model.max_depth` that means no limit.
const NO_DEPTH_LIMIT: i64 = 0;

/// Other libraries' parameters whose nearest Hothouse setting means something else, each with the reason that is shown
/// when it is refused.
const REFUSED_KEYS: [(&str, &str); 4] = [
    (
        "metric_freq",
        "in LightGBM it only sets how often scores are printed. To evaluate less often, which early stopping \
         follows too, use eval.every",
    ),
    (
        "cat_smooth",
        "LightGBM ranks and leaves out category levels by another rule. Use model.category_smoothing for the \
         smoothing prior, and model.min_category_rows for the smallest level",
    ),
    (
        "interaction_constraints",
        "XGBoost lets a column that is in no group act alone, and LightGBM never uses it. Use model.interactions, \
         which follows XGBoost. For LightGBM's meaning, also add the other columns to data.drop",
    ),
    (
        "interaction_cst",
        "scikit-learn puts all the columns that are in no group into one more group. Use model.interactions, and \
         list that group too",
    ),
];

/// The reason that `name` is refused, if it is in [`REFUSED_KEYS`].
pub(super) fn refusal_reason(name: &str) -> Option<&'static str> {
    REFUSED_KEYS.iter().find(|(refused, _)| *refused == name).map(|(_, why)| *why)
}

/// Converts a value that was given under an alias to its equivalent under the setting's own name. Only a list of
/// several metrics needs this. `key_as_written` is the key that the user wrote, which may be an alias.
pub(super) fn translate_alias_value(key_as_written: &str, value: Value) -> Result<Value, String> {
    let Some(list) = value.as_array().filter(|list| list.len() > 1) else { return Ok(value) };
    match key_as_written {
        // XGBoost's early stopping watches the last metric, and Hothouse's watches the first.
        "eval.eval_metric" => {
            let mut metrics: Vec<_> = list.iter().cloned().collect();
            metrics.rotate_right(1);
            Ok(metrics.into_iter().collect())
        }
        "eval.metric" => Err("a list under eval.metric is refused, because LightGBM stops early on any of its \
             metrics. Use eval.metrics, and put first the one to stop on"
            .to_owned()),
        _ => Ok(value),
    }
}

/// Translates a value of the setting `key` that follows another library's convention, such as -1 for no depth limit.
pub(super) fn translate_foreign_value(key: &str, value: &Value, config: &Config) -> Result<Value, String> {
    match (key, value) {
        ("model.max_depth", _) if value.as_integer() == Some(-1) => Ok(NO_DEPTH_LIMIT.into()),
        ("eval.metrics", Value::Array(metrics)) => {
            metrics.iter().map(|metric| translate_foreign_value(key, metric, config)).collect()
        }
        ("eval.metrics", Value::String(name)) => match name.value().trim().to_lowercase().as_str() {
            "aucpr" => Err("cannot be aucpr, which in XGBoost is an interpolated area. Use pr_auc, which is \
                 scikit-learn's average precision"
                .to_owned()),
            name @ ("f1" | "mape" | "gini") => Err(format!(
                "cannot have {name}, which is not computed in each round. After training, use: hothouse evaluate RUN \
                 --metrics {name}"
            )),
            "gamma-deviance" if config.model.objective == Some(Objective::Gamma) => Ok("deviance".into()),
            "gamma-deviance" => Err("can be gamma-deviance only with model.objective = \"gamma\". Use deviance for \
                 the deviance of the run's own objective"
                .to_owned()),
            _ => Ok(value.clone()),
        },
        _ => Ok(value.clone()),
    }
}

#[cfg(test)]
mod tests {
    use crate::config::tests::{config_from_text, load_with_flags};
    use crate::config::{Config, Metric};

    #[test]
    fn the_last_of_xgboosts_metrics_drives_early_stopping() {
        let expected = [Metric::Logloss, Metric::Auc, Metric::Accuracy];
        assert_eq!(config_from_text("eval.eval_metric = ['auc', 'accuracy', 'logloss']").eval.metrics, expected);
        let flag = "eval.eval_metric=auc,accuracy,logloss";
        assert_eq!(load_with_flags("", &[flag]).unwrap().eval.metrics, expected);
        assert_eq!(Config::default().with_assignments(&[flag.to_owned()]).unwrap().eval.metrics, expected);
    }

    #[test]
    fn alias_with_a_different_meaning_is_refused_and_our_setting_named() {
        for (flag, own_name) in [
            ("eval.metric_freq=10", "eval.every"),
            ("eval.metric=auc,binary_logloss", "eval.metrics"),
            ("model.cat_smooth=10", "model.category_smoothing"),
            ("model.interaction_cst=[[a]]", "model.interactions"),
            ("model.interaction_constraints=[[a]]", "model.interactions"),
            ("eval.metrics=auc,AUCPR", "pr_auc"),
            ("eval.metrics=gamma-deviance", "Use deviance"),
            ("sweep.values={ 'model.cat_smooth' = [1, 2] }", "model.category_smoothing"),
        ] {
            let message = load_with_flags("", &[flag]).unwrap_err().to_string();
            assert!(message.contains(own_name), "{flag}: {message}");
        }
    }

    #[test]
    fn a_name_with_the_same_meaning_is_accepted() {
        let gamma = config_from_text("eval.metric = 'gamma-deviance'\nmodel.objective = 'reg:gamma'");
        assert_eq!(gamma.eval.metrics, [Metric::Deviance]);
        assert_eq!(load_with_flags("", &["model.max_depth=-1"]).unwrap().model.max_depth, 0);
    }
}
