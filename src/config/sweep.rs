//! The `[sweep]` section: the settings that a sweep varies, and the values that each can take.

use serde::{Deserialize, Serialize};
use toml_edit::{Array, InlineTable, Value};

use super::keywords::Keywords;
use super::value_types::{InvalidValue, ValueType, toml_text};
use super::{Attribute, Config, Setting, key_errors};
use crate::support::error::{Error, Result};

pub const MAX_TRIALS: u32 = 10_000;

#[derive(Debug, Clone, PartialEq, Default)]
pub struct SweepConfig {
    /// `None` means a grid search if every swept setting has a list of values and `trials` is unset. Otherwise it means
    /// a random search.
    pub method: Option<SweepMethod>,
    pub trials: Option<u32>,
    /// One axis for each swept setting. Empty if the config does not describe a sweep.
    pub values: Vec<SweepAxis>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SweepMethod {
    Grid,
    #[default]
    Random,
    /// Successive halving.
    Halving,
    /// Tree-structured Parzen estimator, which chooses each trial from the results so far.
    Tpe,
}

pub const SWEEP_METHODS: Keywords<SweepMethod> = Keywords::of(&[
    (SweepMethod::Grid, &["grid"]),
    (SweepMethod::Random, &["random"]),
    (SweepMethod::Halving, &["halving", "successive_halving"]),
    (SweepMethod::Tpe, &["tpe", "adaptive", "bayesian"]),
]);

impl SweepMethod {
    pub fn name(self) -> &'static str {
        SWEEP_METHODS.keyword_for(self)
    }
}

/// One swept setting, and the values that it can take.
#[derive(Debug, Clone, PartialEq)]
pub struct SweepAxis {
    pub key: &'static str,
    pub(super) axis_values: AxisValues,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum AxisValues {
    /// Distinct values as TOML text. Never empty.
    List(Vec<String>),
    /// Both ends are included.
    Range { low: f64, high: f64, is_logarithmic: bool, is_integer: bool },
}

impl SweepAxis {
    pub fn is_logarithmic(&self) -> bool {
        matches!(self.axis_values, AxisValues::Range { is_logarithmic: true, .. })
    }

    fn read(key: &str, value: &Value) -> Result<Self, String> {
        let setting = Setting::find(key)
            .ok_or_else(|| key_errors::explain_unknown_key(key, None, /* is_in_file */ false))?;
        if !setting.can_sweep() {
            return Err(format!(
                "{key} cannot be swept, since trials share their rows, their split and their kind of model. Set it once"
            ));
        }
        let syntax_error =
            format!("{key} takes a list of values, {{ range = [low, high] }} or {{ log = [low, high] }}");
        let axis_values = match value {
            Value::Array(items) if !items.is_empty() => {
                let texts = items.iter().map(|item| canonical_value(setting, item).map(|value| toml_text(&value)));
                let distinct_texts = texts.collect::<Result<indexmap::IndexSet<_>, _>>()?;
                AxisValues::List(distinct_texts.into_iter().collect())
            }
            Value::InlineTable(table) if table.len() == 1 => {
                let Some((range_keyword @ ("range" | "uniform" | "linear" | "log"), Value::Array(bounds))) =
                    table.iter().next()
                else {
                    return Err(syntax_error);
                };
                let bounds =
                    bounds.iter().map(|bound| canonical_value(setting, bound)).collect::<Result<Vec<_>, _>>()?;
                let as_number = |bound: &Value| bound.as_float().or(bound.as_integer().map(|integer| integer as f64));
                let [Some(low), Some(high)] = bounds.iter().map(as_number).collect::<Vec<_>>()[..] else {
                    return Err(syntax_error);
                };
                let is_logarithmic = range_keyword == "log";
                if low >= high {
                    return Err(format!("{key}'s range must go from a lower number to a higher one"));
                } else if is_logarithmic && low <= 0.0 {
                    return Err(format!("{key}'s log range must start above 0"));
                }
                // The bounds are canonical, so they are TOML integers exactly if the setting takes integers.
                AxisValues::Range { low, high, is_logarithmic, is_integer: bounds[0].is_integer() }
            }
            _ => return Err(syntax_error),
        };
        Ok(Self { key: setting.key, axis_values })
    }

    fn write(&self) -> Value {
        match &self.axis_values {
            AxisValues::List(values) => values.iter().filter_map(|value| value.parse::<Value>().ok()).collect(),
            &AxisValues::Range { low, high, is_logarithmic, is_integer } => {
                let bounds: Array = [low, high].into_iter().map(|bound| toml_number(bound, is_integer)).collect();
                InlineTable::from_iter([(if is_logarithmic { "log" } else { "range" }, bounds)]).into()
            }
        }
    }
}

/// Checks that `setting` accepts `value`, and returns the value as a saved config would spell it. A value that unsets
/// the setting becomes an empty string.
fn canonical_value(setting: &Setting, value: &Value) -> Result<Value, String> {
    let mut config = Config::default();
    setting.assign(&mut config, Some(value))?;
    Ok(setting.field.get(&config).unwrap_or_else(|| "".into()))
}

/// The number as a TOML integer or a TOML float.
pub(super) fn toml_number(number: f64, is_integer: bool) -> Value {
    if is_integer { (number as i64).into() } else { number.into() }
}

/// The value type of `sweep.values`.
pub struct SweepAxesType;

impl ValueType for SweepAxesType {
    type Parsed = Vec<SweepAxis>;

    fn read(&self, value: &Value) -> Result<Self::Parsed, InvalidValue> {
        let mut axes = Vec::<SweepAxis>::new();
        for (key, value) in entries_by_full_key(value.as_inline_table().ok_or(InvalidValue::NotAllowed)?, "") {
            let axis =
                SweepAxis::read(&key, value).map_err(|why| InvalidValue::Because(format!("is refused: {why}")))?;
            if axes.iter().any(|other| other.key == axis.key) {
                return Err(InvalidValue::Because(format!("names {} twice. Keep one of them", axis.key)));
            }
            axes.push(axis);
        }
        Ok(axes)
    }

    fn write(&self, axes: &Self::Parsed) -> Option<Value> {
        (!axes.is_empty()).then(|| InlineTable::from_iter(axes.iter().map(|axis| (axis.key, axis.write()))).into())
    }

    fn valid_values_text(&self) -> String {
        "a table from settings to their values: a list, { range = [low, high] } or { log = [low, high] }".to_owned()
    }
}

/// Lists the table's entries by their full keys. TOML parses an unquoted key such as `model.rounds` as a nested table.
pub(super) fn entries_by_full_key<'a>(table: &'a InlineTable, key_prefix: &str) -> Vec<(String, &'a Value)> {
    let entry =
        |(name, value): (&str, &'a Value)| match value.as_inline_table().filter(|_| key_errors::is_section(name)) {
            Some(inner) => entries_by_full_key(inner, &format!("{name}.")),
            None => vec![(format!("{key_prefix}{name}"), value)],
        };
    table.iter().flat_map(entry).collect()
}

impl Setting {
    /// Whether the setting can be swept, which requires that trials' scores stay comparable.
    pub fn can_sweep(&self) -> bool {
        self.has(Attribute::Sweepable) || (self.section() == "model" && !self.has(Attribute::NotSweepable))
    }
}

impl Config {
    pub fn is_sweep(&self) -> bool {
        !self.sweep.values.is_empty()
    }

    /// The values that a setting is swept over, as [`Config::set_sweep_text`] reads them. Empty if it is not swept.
    pub fn sweep_text(&self, setting: &Setting) -> String {
        match self.sweep.values.iter().find(|axis| axis.key == setting.key).map(|axis| &axis.axis_values) {
            None => String::new(),
            Some(AxisValues::List(values)) => values.join(", "),
            Some(AxisValues::Range { low, high, is_logarithmic, .. }) => {
                format!("{}{low}..{high}", if *is_logarithmic { "log " } else { "" })
            }
        }
    }

    /// Sets the values that `setting` is swept over, from text such as `4, 6, 8`, `0.5..1` or `log 0.01..0.3`, or the
    /// same in TOML. Empty text stops sweeping the setting.
    pub fn set_sweep_text(&mut self, setting: &Setting, text: &str) -> Result<()> {
        let text = text.trim();
        if text.is_empty() {
            self.sweep.values.retain(|axis| axis.key != setting.key);
            return Ok(());
        }
        if !setting.applies(self) {
            return Err(Error::input(key_errors::explain_inapplicable(setting, setting.key, self)));
        }
        let axis = SweepAxis::read(setting.key, &parse_axis_values(setting, text)).map_err(Error::input)?;
        match self.sweep.values.iter_mut().find(|old| old.key == axis.key) {
            Some(old) => *old = axis,
            None => self.sweep.values.push(axis),
        }
        Ok(())
    }

    /// Applies `KEY=VALUES`, with values as [`Config::set_sweep_text`] takes them.
    pub fn add_sweep_axis(&mut self, assignment: &str) -> Result<()> {
        let (key, text) = assignment.split_once('=').ok_or_else(|| {
            Error::input(format!("--over takes KEY=VALUES, such as model.max_depth=4,6,8, not \"{assignment}\""))
        })?;
        let setting = Setting::find(key.trim()).ok_or_else(|| {
            Error::input(key_errors::explain_unknown_key(key.trim(), Some(self), /* is_in_file */ false))
        })?;
        self.set_sweep_text(setting, text)
    }

    /// Whether `setting` is `model.max_depth`, and is left at its default while `model.max_leaves` is swept. That
    /// default depends on `model.max_leaves`, so each trial must derive its own.
    pub(super) fn is_depth_derived_per_trial(&self, setting: &Setting) -> bool {
        let sweeps_leaves = self.sweep.values.iter().any(|axis| axis.key == "model.max_leaves");
        let is_left_at_default = || self.layer_that_set(setting).is_none();
        setting.key == "model.max_depth" && sweeps_leaves && is_left_at_default()
    }

    /// The error message if a swept setting does not apply to this kind of model.
    pub(super) fn why_swept_setting_inapplicable(&self) -> Option<String> {
        let mut swept = self.sweep.values.iter().filter_map(|axis| Setting::find(axis.key));
        swept
            .find(|setting| !setting.applies(self))
            .map(|setting| key_errors::explain_inapplicable(setting, setting.key, self))
    }
}

/// Converts typed text, such as `4, 6, 8` or `log 0.01..0.3`, to the TOML list or range that `SweepAxis::read` takes.
fn parse_axis_values(setting: &Setting, text: &str) -> Value {
    let parse_items = |texts: &mut dyn Iterator<Item = &str>| -> Array {
        texts.filter_map(|text| setting.text_to_toml(text)).collect()
    };
    let parse_list_or_table =
        |text: &str| text.parse().ok().filter(|value: &Value| value.is_array() || value.is_inline_table());
    let (range_keyword, bounds_text) =
        text.strip_prefix("log").map_or(("range", text), |rest| ("log", rest.trim_start_matches(':')));
    if let Some(value) = parse_list_or_table(text).or_else(|| parse_list_or_table(&format!("[{text}]"))) {
        value
    } else if bounds_text.contains("..") {
        InlineTable::from_iter([(range_keyword, parse_items(&mut bounds_text.split("..")))]).into()
    } else {
        parse_items(&mut text.split(',')).into()
    }
}
