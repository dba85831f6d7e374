//! Error messages for config keys that are unknown, or that do not apply to the chosen kind of model.

use super::setting::split_key;
use super::{Config, SETTINGS, Setting, aliases};
use crate::support::error::{Error, Result};
use crate::support::text;

/// Other libraries' settings that have no equivalent here, and what to use instead.
const KEYS_WITHOUT_EQUIVALENT: [(&[&str], &str); 8] = [
    (&["n_jobs", "nthread", "num_threads"], "the variable RAYON_NUM_THREADS sets the number of threads"),
    (&["verbosity", "verbose", "silent"], "the flag --verbose logs each step"),
    (&["num_class", "num_classes"], "the classes are counted in the target"),
    (&["tree_method"], "trees are always grown from histograms"),
    (&["grow_policy"], "trees grow leaf-wise when model.max_leaves is set"),
    (&["enable_categorical"], "text is always a category, and data.categorical lists any other columns"),
    (&["bagging_freq", "subsample_freq"], "model.subsample draws its rows in every round"),
    (&["is_unbalance"], "model.class_weight = \"balanced\" evens out the classes"),
];

/// The error for an unknown key suggests the most similar setting. A key such as `model.rounds` has a section and a
/// name. The similarity of two keys is that of their names, plus this weight times that of their sections.
const SECTION_WEIGHT: f64 = 0.2;

/// The key and the value of `--set KEY=VALUE`.
pub fn split_assignment(assignment: &str) -> Result<(&str, &str)> {
    assignment
        .split_once('=')
        .map(|(key, text)| (key.trim(), text))
        .ok_or_else(|| Error::input(format!("--set takes KEY=VALUE, such as model.rounds=100, not \"{assignment}\"")))
}

/// The error message for a setting that does not apply to the kind of model in `config`.
pub fn explain_inapplicable(setting: &Setting, key_as_written: &str, config: &Config) -> String {
    if setting.key == "model.alpha" && config.model.kind.has_trees() {
        return format!(
            "{key_as_written} is refused for trees, since each library means something else by it. For XGBoost's L1 \
             penalty use model.l1. For LightGBM's, use model.huber_delta or model.quantile"
        );
    }
    if setting.key == "split.column" {
        return format!("{key_as_written} is for trees. To split a log by a column of times, set data.time");
    }
    let (model, applicable_kinds) = (config.model_kind_text(), setting.scope.to_text());
    format!(
        "{key_as_written} would be ignored, since the model is {model} and it is for {applicable_kinds}. Remove it, \
         or change the model"
    )
}

pub fn is_section(key: &str) -> bool {
    !key.is_empty() && SETTINGS.iter().any(|setting| setting.section() == key)
}

/// The message for an unknown key. If `chosen_kind_config` is given, only settings that apply to its kind of model are
/// suggested. `is_in_file` says whether the key was written in a config file, rather than on the command line.
pub fn explain_unknown_key(key: &str, chosen_kind_config: Option<&Config>, is_in_file: bool) -> String {
    let (section, name) = split_key(key);
    if is_section(key) && !is_in_file {
        format!("{key} is a section. `hothouse settings {key}.` lists its settings")
    } else if is_section(key) {
        format!("{key} is a section: write [{key}] on a line of its own, and its settings under it")
    } else if let Some(why) = aliases::refusal_reason(name) {
        format!("{key} is refused, because {why}")
    } else if let Some((_, advice)) = KEYS_WITHOUT_EQUIVALENT.iter().find(|(names, _)| names.contains(&name)) {
        format!("unknown setting {key}. Remove this setting: {advice}")
    } else if let Some(nearest) = nearest_setting(section, name, chosen_kind_config) {
        let section_hint = match nearest.section() {
            nearest_section if nearest_section == section || !is_in_file => String::new(),
            "" => ", which goes at the top, before any section".to_owned(),
            nearest_section => format!(", which goes under [{nearest_section}]"),
        };
        format!("unknown setting {key}. The nearest is {}{section_hint}", nearest.key)
    } else {
        format!("unknown setting {key}. `hothouse settings` lists them all")
    }
}

/// The most similar setting, if any has a name that is close. The name weighs more than the section, so a correct name
/// in the wrong section is found.
fn nearest_setting(section: &str, name: &str, chosen_kind_config: Option<&Config>) -> Option<&'static Setting> {
    let similarity = |setting: &Setting| {
        let name_similarity = setting.name_and_aliases().map(|known| text::similarity(name, known)).fold(0.0, f64::max);
        name_similarity + SECTION_WEIGHT * text::similarity(section, setting.section())
    };
    let has_close_name = |setting: &&Setting| text::most_similar_word(name, setting.name_and_aliases()).is_some();
    SETTINGS
        .iter()
        .filter(|setting| chosen_kind_config.is_none_or(|config| setting.applies(config)))
        .filter(has_close_name)
        .max_by(|a, b| similarity(a).total_cmp(&similarity(b)))
}
