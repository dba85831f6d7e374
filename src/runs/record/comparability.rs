//! Decides whether scores are comparable. A score's conditions are the data, split and metric definition that it was
//! measured with, and two scores can be compared only if their conditions are equal.

use crate::config::{Attribute, Config, Derivation, Metric, Setting, SplitMethod};
use crate::objective::LossParameter;
use crate::runs::Record;

const DEFAULT_QUANTILE: f64 = 0.5;
const DEFAULT_TWEEDIE_POWER: f64 = 1.5;
const MAX_DESCRIBED_DIFFERENCES: usize = 2;
const MAX_VALUE_CHARACTERS: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ConditionKind {
    Data,
    Target,
    Split,
    /// The numbers of scored rows and queries. They catch any setting that drops rows but is not itself a condition.
    RowCounts,
    /// The definition of one metric.
    Metric,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Condition {
    pub kind: ConditionKind,
    /// A setting's key, or a short description.
    pub name: &'static str,
    /// Empty if the setting is unset or has no effect.
    pub value: String,
}

/// The conditions under which a score was measured. For a given metric, the conditions of every run have the same names
/// in the same order, and differ only in their values.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ScoreConditions(Vec<Condition>);

impl ScoreConditions {
    /// The conditions that apply to all of a run's scores.
    pub fn of_run(run: &Record, config: &Config) -> Self {
        let method = config.split.method;
        let needs_times = method.is_some_and(SplitMethod::needs_times);
        let is_random_split = config.data.valid.is_none() && !needs_times && method != Some(SplitMethod::None);
        let setting_text_if = |applies: bool, key| if applies { setting_text(config, key) } else { String::new() };
        // A model of another quantile predicts something else, so even its MAE is not comparable.
        let quantile = config.model.quantile.filter(|_| {
            config.model.objective.is_some_and(|objective| objective.definition().parameter == LossParameter::Quantile)
        });
        let valid_rows = run.rows.map(|rows| rows.valid.to_string());
        // An empty query, meaning one with no relevant row, is left out of the score. Hothouse 0.1.0 gave such a query
        // a score of 1 and recorded no count, so the count tells that version's scores apart from later ones.
        let left_out_query_count = run
            .split_summary
            .valid
            .as_ref()
            .and_then(|valid_summary| valid_summary.queries)
            .map_or(0, |queries| queries.empty);

        let mut conditions = Self(Vec::new());
        conditions.add(ConditionKind::Data, "data", run.data_hash.clone().unwrap_or_default());
        conditions.add_settings(ConditionKind::Target, Attribute::DefinesTarget, config);
        conditions.add(
            ConditionKind::Target,
            "data.value_transform",
            setting_text_if(config.predicts_ratings(), "data.value_transform"),
        );
        conditions.add(ConditionKind::Target, "quantile", quantile.unwrap_or(DEFAULT_QUANTILE).to_string());
        conditions.add(ConditionKind::Target, "data.derive", score_affecting_derivations(config));
        conditions.add(ConditionKind::Split, "seed", setting_text_if(is_random_split, "seed"));
        conditions.add(ConditionKind::Split, "data.time", setting_text_if(needs_times, "data.time"));
        conditions.add_settings(ConditionKind::Split, Attribute::DefinesScoredRows, config);
        conditions.add(ConditionKind::RowCounts, "validation rows", valid_rows.unwrap_or_default());
        conditions.add(ConditionKind::RowCounts, "queries left out", left_out_query_count.to_string());
        conditions
    }

    /// The run's conditions, followed by any settings that change the formula of `metric`.
    pub fn of_metric(run: &Record, config: &Config, metric: Metric) -> Self {
        let mut conditions = Self::of_run(run, config);
        let model = &config.model;
        let loss_parameter = model.objective.map(|objective| objective.definition().parameter);
        match metric {
            Metric::Deviance => {
                let power = match loss_parameter {
                    Some(LossParameter::FixedTweediePower(power)) => f64::from(power),
                    _ => model.tweedie_power.unwrap_or(DEFAULT_TWEEDIE_POWER),
                };
                conditions.add(ConditionKind::Metric, "Tweedie power", power.to_string());
            }
            Metric::Loss => conditions.add_settings(ConditionKind::Metric, Attribute::DefinesLoss, config),
            _ => {}
        }
        conditions
    }

    /// A short hash of the conditions. A record stores it so that scores can be compared without its config.
    pub fn short_hash(&self) -> String {
        let set_conditions = self.0.iter().filter(|condition| !condition.value.is_empty());
        let text =
            String::from_iter(set_conditions.map(|condition| format!("{}={}\n", condition.name, condition.value)));
        format!("{:.16}", blake3::hash(text.as_bytes()).to_hex().as_str())
    }

    /// The conditions whose value differs in at least one of `others`.
    pub fn differences<'a>(&'a self, others: &[&Self]) -> Vec<&'a Condition> {
        let differs =
            |(index, condition): &(usize, &Condition)| others.iter().any(|other| other.0[*index] != **condition);
        self.0.iter().enumerate().filter(differs).map(|(_, condition)| condition).collect()
    }

    /// A label for how these conditions differ from `others`, such as `quantile 0.9`. Empty if they do not differ.
    pub fn describe_differences(&self, others: &[&Self]) -> String {
        let mut differences = self.differences(others);
        // Different row counts usually follow from another difference, so they are named only if nothing else differs.
        if differences.iter().any(|condition| condition.kind != ConditionKind::RowCounts) {
            differences.retain(|condition| condition.kind != ConditionKind::RowCounts);
        }
        let describe = |condition: &&Condition| match (condition.kind, condition.value.as_str()) {
            (_, "") => format!("no {}", condition.name),
            (ConditionKind::Data, hash) => format!("data {hash:.8}"),
            (_, value) => format!("{} {}", condition.name, crate::support::text::shorten(value, MAX_VALUE_CHARACTERS)),
        };
        Vec::from_iter(differences.iter().take(MAX_DESCRIBED_DIFFERENCES).map(describe)).join(", ")
    }

    pub fn add(&mut self, kind: ConditionKind, name: &'static str, value: String) {
        self.0.push(Condition { kind, name, value });
    }

    /// Adds a condition for each setting that has `attribute`.
    fn add_settings(&mut self, kind: ConditionKind, attribute: Attribute, config: &Config) {
        for key in attribute.setting_keys() {
            // Only ALS has `model.feedback`. With implicit feedback, ALS ranks items as every other recommender does.
            // The value is then left empty, so that ALS's scores stay comparable with the other recommenders'.
            let is_implicit_feedback = key == "model.feedback" && !config.predicts_ratings();
            self.add(kind, key, if is_implicit_feedback { String::new() } else { setting_text(config, key) });
        }
    }
}

fn setting_text(config: &Config, key: &str) -> String {
    let setting = Setting::find(key).filter(|setting| setting.why_ignored(config).is_none());
    setting.map(|setting| setting.value_text(config)).unwrap_or_default()
}

/// Lists, as text, the derived columns (`data.derive`) that affect what is scored. Those are the ones that the row
/// filter uses, those with a role such as target or weight, and those from which any of these is computed.
fn score_affecting_derivations(config: &Config) -> String {
    let data = &config.data;
    let roles = [&data.target, &data.weight, &data.exposure, &data.query, &data.user, &data.item, &data.value];
    let mut used_derivations = Vec::<&Derivation>::new();
    // A derived column can use only earlier ones, so one backward pass finds every dependency.
    for column in data.derive.iter().rev() {
        let mut expressions = used_derivations.iter().map(|derivation| &derivation.expression).chain(&data.filter);
        let mut role_columns = roles.into_iter().chain([&data.time, &config.split.column]).flatten();
        if expressions.any(|expression| expression.contains(&column.name))
            || role_columns.any(|name| *name == column.name)
        {
            used_derivations.push(column);
        }
    }
    Vec::from_iter(used_derivations.iter().map(|column| format!("{}={}", column.name, column.expression))).join(", ")
}
