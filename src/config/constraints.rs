//! The settings that name classes or columns: class weights, and constraints on the trees.

use std::ops::Bound::{Excluded, Included};

use toml_edit::{InlineTable, Value};

use super::keywords::Keywords;
use super::value_types::{COLUMN_NAME, InvalidValue, List, Real, Text, ValueType, scalar_text};

#[derive(Debug, Clone, PartialEq)]
pub enum ClassWeight {
    /// Each class gets the same total weight.
    Balanced,
    /// The weight of the positive class, like XGBoost's `scale_pos_weight`.
    Positive(f64),
    /// Weights by class name. A class that is not named has a weight of 1.
    Named(Vec<(String, f64)>),
}

/// A monotone constraint: the direction in which predictions may move as a column increases.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Monotonicity {
    Falling = -1,
    Unconstrained = 0,
    Rising = 1,
}

const MONOTONICITIES: Keywords<Monotonicity> = Keywords::of(&[
    (Monotonicity::Rising, &["increasing", "1", "+1"]),
    (Monotonicity::Falling, &["decreasing", "-1"]),
    (Monotonicity::Unconstrained, &["none", "0"]),
]);
const WEIGHT_RANGE: Real = Real(Excluded(0.0), Included(1e9));
const COLUMN_LIST: List<Text> = List(COLUMN_NAME);

/// Reads a TOML table whose values all have the type `value_type`.
fn read_named_values<T: ValueType>(value_type: &T, value: &Value) -> Result<Vec<(String, T::Parsed)>, InvalidValue> {
    let table = value.as_inline_table().ok_or(InvalidValue::NotAllowed)?;
    table.iter().map(|(name, value)| Ok((name.to_owned(), value_type.read(value)?))).collect()
}

fn write_named_values<T: ValueType>(value_type: &T, named_values: &[(String, T::Parsed)]) -> Value {
    named_values
        .iter()
        .filter_map(|(name, parsed)| Some((name, value_type.write(parsed)?)))
        .collect::<InlineTable>()
        .into()
}

/// Parses text such as `a = 1, b = -1` as a TOML inline table. The braces and quotes are optional.
fn parse_named_values(text: &str) -> Value {
    let with_braces = format!("{{{text}}}");
    text.parse().or_else(|_| with_braces.parse()).unwrap_or_else(|_| {
        // The text is not valid TOML, so split it by hand. If that fails too, return it as a string.
        let items = text.trim_start_matches('{').trim_end_matches('}').split(',');
        let named_values = items.map(|item| item.rsplit_once('=').map(|(name, value)| (name.trim(), value.trim())));
        named_values.collect::<Option<InlineTable>>().map_or_else(|| text.into(), Value::from)
    })
}

/// The value type of `model.class_weight`.
pub struct ClassWeightType;

impl ValueType for ClassWeightType {
    type Parsed = ClassWeight;

    fn read(&self, value: &Value) -> Result<ClassWeight, InvalidValue> {
        match scalar_text(value) {
            Ok(word) if word.trim().eq_ignore_ascii_case("balanced") => Ok(ClassWeight::Balanced),
            Ok(_) => WEIGHT_RANGE.read(value).map(ClassWeight::Positive),
            Err(_not_a_scalar) => read_named_values(&WEIGHT_RANGE, value).map(ClassWeight::Named),
        }
    }

    fn write(&self, parsed: &ClassWeight) -> Option<Value> {
        Some(match parsed {
            ClassWeight::Balanced => "balanced".into(),
            ClassWeight::Positive(weight) => (*weight).into(),
            ClassWeight::Named(weights) => write_named_values(&WEIGHT_RANGE, weights),
        })
    }

    fn valid_values_text(&self) -> String {
        "balanced, the positive class's weight, or weights by class such as { yes = 5 }, each above 0 and at most 1e9"
            .to_owned()
    }

    fn text_to_toml(&self, text: &str) -> Value {
        parse_named_values(text)
    }
}

/// The value type of `model.monotone`.
pub struct MonotoneConstraintsType;

impl ValueType for MonotoneConstraintsType {
    type Parsed = Vec<(String, Monotonicity)>;

    fn read(&self, value: &Value) -> Result<Self::Parsed, InvalidValue> {
        read_named_values(&MONOTONICITIES, value)
    }

    fn write(&self, parsed: &Self::Parsed) -> Option<Value> {
        (!parsed.is_empty()).then(|| write_named_values(&MONOTONICITIES, parsed))
    }

    fn valid_values_text(&self) -> String {
        "a table of column names, each increasing (1) or decreasing (-1), such as { size = 1, age = -1 }".to_owned()
    }

    fn text_to_toml(&self, text: &str) -> Value {
        parse_named_values(text)
    }
}

/// The value type of `model.interactions`: groups of column names, for feature interaction constraints.
pub struct ColumnGroupsType;

impl ValueType for ColumnGroupsType {
    type Parsed = Vec<Vec<String>>;

    fn read(&self, value: &Value) -> Result<Self::Parsed, InvalidValue> {
        let groups = value.as_array().filter(|groups| groups.iter().all(Value::is_array));
        groups.ok_or(InvalidValue::NotAllowed)?.iter().map(|group| COLUMN_LIST.read(group)).collect()
    }

    fn write(&self, parsed: &Self::Parsed) -> Option<Value> {
        (!parsed.is_empty()).then(|| parsed.iter().filter_map(|group| COLUMN_LIST.write(group)).collect())
    }

    fn valid_values_text(&self) -> String {
        "a list of lists of column names, such as [[\"lat\", \"lon\"], [\"age\", \"size\"]]".to_owned()
    }

    /// Also accepts `[[a, b], [c]]`, which is what remains after a shell strips the quotes.
    fn text_to_toml(&self, text: &str) -> Value {
        text.parse().unwrap_or_else(|_| {
            let groups = text.split(']').map(|group| group.trim_start_matches([',', '[', ' ']));
            groups
                .filter(|group| !group.is_empty())
                .map(|group| COLUMN_LIST.text_to_toml(&format!("[{group}]")))
                .collect()
        })
    }
}
