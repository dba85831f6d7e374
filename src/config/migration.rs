//! Migrates a config of format 1 (the format of Hothouse 0.1.0), so that it still trains the same model.

use toml_edit::{InlineTable, Value};

use super::applicability::Scope;
use super::presets::{PLAIN_PRESET_VALUES, ScopedSettingValues, applicable_values};
use super::{Config, Setting};

/// The `plain` preset ([`PLAIN_PRESET_VALUES`]) lists most of the defaults that have changed since format 1. These are
/// the rest. Each entry has the kinds of model that it applies to, a setting's key, and the setting's old default.
const FORMAT_1_DEFAULTS: ScopedSettingValues = &[
    // Keep the columns that are now left out by default.
    (Scope::Trees, "data.keep_all", "true"),
    // Keep validation rows that are copies of training rows.
    (Scope::All, "data.allow_overlap", "true"),
    // Do not guess any column's role from its name.
    (Scope::Interactions, "data.guess", "[]"),
];

/// Other libraries' keys that format 1 took as plain aliases, each with the Hothouse key that it stood for. The current
/// format either refuses such a key, or gives it the meaning that it has in the other library.
const FORMAT_1_KEYS: [(&str, &str); 6] = [
    ("eval.eval_metric", "eval.metrics"),
    ("eval.metric", "eval.metrics"),
    ("eval.metric_freq", "eval.every"),
    ("model.cat_smooth", "model.category_smoothing"),
    ("model.interaction_constraints", "model.interactions"),
    ("model.interaction_cst", "model.interactions"),
];
/// Each old metric name with its current name.
const FORMAT_1_METRICS: [(&str, &str); 2] = [("aucpr", "pr_auc"), ("gamma-deviance", "deviance")];

pub(super) fn apply_format_1_defaults(config: &mut Config) {
    for (setting, value) in applicable_values(config, &[PLAIN_PRESET_VALUES, FORMAT_1_DEFAULTS].concat()) {
        // This cannot fail: a test below checks that every value is accepted.
        setting.assign(config, value.as_ref()).ok();
    }
}

/// Converts one entry of a format 1 file to the current format. A value of `None` leaves the setting at its format 1
/// default.
pub(super) fn migrate_entry(key: &str, value: Value) -> (String, Option<Value>) {
    let key = current_key(key);
    let value = match Setting::find(&key).map(|setting| setting.key) {
        Some("eval.metrics") => Some(rename_metrics(&value)),
        Some("sweep.values") => Some(rename_swept_keys(&value, /* key_prefix */ "")),
        _ if is_format_1_auto_l2(&key, &value) => None,
        _ => Some(value),
    };
    (key, value)
}

/// In format 1, `l2 = "auto"` stood for the default of the kind of model, which for most kinds was a fixed number.
pub(super) fn is_format_1_auto_l2(key: &str, value: &Value) -> bool {
    let is_auto = value.as_str().is_some_and(|word| word.trim().eq_ignore_ascii_case("auto"));
    is_auto && Setting::find(key).is_some_and(|setting| setting.key == "model.l2")
}

fn current_key(key: &str) -> String {
    FORMAT_1_KEYS.iter().find(|(old, _)| *old == key).map_or(key, |(_, current)| current).to_owned()
}

fn rename_metrics(value: &Value) -> Value {
    if let Some(metrics) = value.as_array() {
        return metrics.iter().map(rename_metrics).collect();
    }
    let name = value.as_str().unwrap_or_default().trim();
    let renamed = FORMAT_1_METRICS.iter().find(|(old, _)| old.eq_ignore_ascii_case(name));
    renamed.map_or_else(|| value.clone(), |(_, current)| (*current).into())
}

/// Renames the old keys in `sweep.values`. TOML parses an unquoted `model.rounds` as a nested table, so this recurses:
/// `key_prefix` is empty at the top level, and is `model.` inside that table.
fn rename_swept_keys(values: &Value, key_prefix: &str) -> Value {
    let Some(table) = values.as_inline_table() else { return values.clone() };
    let rename = |(name, value): (&str, &Value)| {
        if key_prefix.is_empty() && super::key_errors::is_section(name) {
            return (name.to_owned(), rename_swept_keys(value, &format!("{name}.")));
        }
        let key = current_key(&format!("{key_prefix}{name}"));
        (key[key_prefix.len()..].to_owned(), value.clone())
    };
    table.iter().map(rename).collect::<InlineTable>().into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Metric;
    use crate::config::tests::config_from_text;

    #[test]
    fn every_default_of_format_1_is_accepted_and_is_saved_explicitly() {
        for defaults in Config::defaults_of_every_model() {
            let kind = defaults.model.kind;
            let feedback = if defaults.predicts_ratings() { "model.feedback = 'explicit'" } else { "" };
            let migrated = config_from_text(format!("format = 1\nmodel.kind = '{}'\n{feedback}", kind.name()));
            let saved = config_from_text(migrated.to_toml().replace("migrated_from = 1\n", ""));
            // Where both lists name a setting, the later value counts.
            let old_defaults = applicable_values(&defaults, &[PLAIN_PRESET_VALUES, FORMAT_1_DEFAULTS].concat());
            let old_defaults_by_key = std::collections::BTreeMap::from_iter(
                old_defaults.into_iter().map(|(setting, value)| (setting.key, (setting, value))),
            );
            for (setting, value) in old_defaults_by_key.into_values() {
                let mut expected = defaults.clone();
                setting.assign(&mut expected, value.as_ref()).unwrap();
                assert!(setting.field.is_equal(&migrated, &expected), "{}", setting.key);
                let is_saved = setting.field.is_equal(&saved, &expected);
                assert!(is_saved || setting.why_ignored(&migrated).is_some(), "{}", setting.key);
            }
        }
    }

    #[test]
    fn only_format_1_is_migrated() {
        assert_eq!(config_from_text("format = 1").migrated_from, Some(1));
        assert_eq!(config_from_text("format = 2"), Config::default());
        assert_eq!(config_from_text(""), Config::default());
    }

    #[test]
    fn aliases_keep_the_meaning_that_they_had_in_format_1() {
        let config = config_from_text(
            "format = 1\n[model]\ncat_smooth = 3\ninteraction_cst = [['a']]\n\
             [eval]\neval_metric = ['aucpr', 'auc']\nmetric_freq = 4\n\
             [sweep.values]\nmodel.cat_smooth = [1, 2]\n'model.interaction_constraints' = [[['a']], [['b']]]",
        );
        assert_eq!(config.model.category_smoothing, 3.0);
        assert_eq!(config.model.interactions, [["a"]]);
        assert_eq!(config.eval.metrics, [Metric::PrAuc, Metric::Auc]);
        assert_eq!(config.eval.every, 4);
        let swept = Vec::from_iter(config.sweep.values.iter().map(|axis| axis.key));
        assert_eq!(swept, ["model.category_smoothing", "model.interactions"]);
    }

    #[test]
    fn auto_l2_in_format_1_means_the_old_fixed_default() {
        assert_eq!(config_from_text("format = 1\nmodel.lambda = 'auto'").model.l2, Some(1.0));
        let trials = config_from_text("format = 1\nsweep.values = { 'model.l2' = ['auto', 5] }")
            .trials_known_in_advance()
            .unwrap();
        assert_eq!(Vec::from_iter(trials.iter().map(|trial| trial.config.model.l2)), [Some(1.0), Some(5.0)]);
    }
}
