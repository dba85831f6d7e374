//! The settings that make new columns: `data.derive` and `data.calendar`.

use serde::{Deserialize, Serialize};
use toml_edit::{InlineTable, Value};

use super::keywords::Keywords;
use super::value_types::{InvalidValue, Text, ValueType};

const MAX_EXPRESSION_CHARACTERS: usize = 10_000;
/// The value type of a setting that holds an SQL expression.
pub const EXPRESSION: Text = Text("an SQL expression", MAX_EXPRESSION_CHARACTERS);
const MAX_DERIVATIONS: usize = 1_000;

/// One entry of `data.derive`: a new column and the SQL expression that computes it. Model files store it, so its
/// serialised form must not change.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Derivation {
    pub name: String,
    pub expression: String,
}

/// A calendar feature of a date or time column. Model files store it, so its serialised form must not change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CalendarPart {
    Year,
    Quarter,
    Month,
    /// The ISO 8601 week number.
    Week,
    Day,
    DayOfYear,
    /// Monday is 1 and Sunday 7.
    Weekday,
    Hour,
    Minute,
}

pub const CALENDAR_PARTS: Keywords<CalendarPart> = Keywords::of(&[
    (CalendarPart::Year, &["year"]),
    (CalendarPart::Quarter, &["quarter"]),
    (CalendarPart::Month, &["month"]),
    (CalendarPart::Week, &["week"]),
    (CalendarPart::Day, &["day"]),
    (CalendarPart::DayOfYear, &["day_of_year", "dayofyear"]),
    (CalendarPart::Weekday, &["weekday", "day_of_week", "dayofweek"]),
    (CalendarPart::Hour, &["hour"]),
    (CalendarPart::Minute, &["minute"]),
]);

impl CalendarPart {
    /// The default parts. Each repeats in a cycle, which a tree's split on the raw timestamp cannot capture.
    pub const DEFAULTS: [Self; 4] = [Self::Month, Self::Day, Self::Weekday, Self::Hour];

    pub fn name(self) -> &'static str {
        CALENDAR_PARTS.keyword_for(self)
    }

    /// Whether `name` is the name of a calendar part, such as `month`.
    pub fn is_part_name(name: &str) -> bool {
        CALENDAR_PARTS.choices().contains(&name)
    }
}

/// The value type of `data.derive`: a TOML table from new columns' names to their expressions, in the order written.
pub struct DerivationsType;

impl ValueType for DerivationsType {
    type Parsed = Vec<Derivation>;

    fn read(&self, value: &Value) -> Result<Self::Parsed, InvalidValue> {
        let table = value.as_inline_table().filter(|table| table.len() <= MAX_DERIVATIONS);
        let derivation = |(name, expression): (&str, &Value)| match name.trim() {
            "" => Err(InvalidValue::NotAllowed),
            _ => Ok(Derivation { name: name.to_owned(), expression: EXPRESSION.read(expression)? }),
        };
        table.ok_or(InvalidValue::NotAllowed)?.iter().map(derivation).collect()
    }

    fn write(&self, parsed: &Self::Parsed) -> Option<Value> {
        let table: InlineTable = parsed.iter().map(|entry| (entry.name.as_str(), entry.expression.as_str())).collect();
        (!parsed.is_empty()).then(|| table.into())
    }

    fn valid_values_text(&self) -> String {
        "up to 1,000 names with SQL expressions, such as { evening = \"hour >= 18\" }".to_owned()
    }

    /// The table's braces are optional. A single entry needs no quotes either, as in `evening = hour >= 18`.
    fn text_to_toml(&self, text: &str) -> Value {
        let without_braces = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(text);
        format!("{{{without_braces}}}").parse().unwrap_or_else(|_| match without_braces.split_once('=') {
            Some((name, expression)) => InlineTable::from_iter([(name.trim(), expression.trim())]).into(),
            None => text.into(),
        })
    }
}
