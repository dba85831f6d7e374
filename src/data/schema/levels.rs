//! Matches a cell to the levels (categories) that its categorical column had in training.

use std::borrow::Cow;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::ColumnSchema;
use super::level_rules::{LevelRule, normalise_level_text, to_nfc, without_zero_fraction};
use super::text::{self, DecimalMark, Number};
use crate::data::{Cell, ColumnType};

/// The kind of value that a categorical column's levels came from in training.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LevelOrigin {
    /// The cells of a text file, as written.
    Text,
    /// Numbers in a text file, as written, except that a zero fraction is removed: `17850.0` is `17850`.
    NumberText,
    /// Booleans, in lower case.
    Boolean,
    /// The strings of a typed file (Parquet or Arrow), with any surrounding spaces.
    String,
    /// The numbers or times of a typed file, in their shortest form.
    Value,
}

impl ColumnSchema {
    /// The rule with which training normalised this column's cells into levels, or `None` if the column had no levels.
    /// Unlike [`TrainedLevels`], the rule does not compare a cell with the known levels.
    pub(super) fn text_level_rule(&self) -> Option<LevelRule> {
        let origin = self.levels?;
        let looks_like = match origin {
            LevelOrigin::Text | LevelOrigin::String => ColumnType::Category,
            LevelOrigin::NumberText | LevelOrigin::Value => ColumnType::Number,
            LevelOrigin::Boolean => ColumnType::Boolean,
        };
        // `not_missing` lists the missing-value markers, such as `NA`, that are real levels in this column.
        Some(LevelRule::Normalised { kept_markers: self.not_missing.clone(), looks_like })
    }
}

/// A categorical column's levels from training, indexed for matching the cells of another file.
#[derive(Debug, PartialEq)]
pub struct TrainedLevels {
    origin: LevelOrigin,
    /// Normalises a cell's text as training did.
    text_rule: LevelRule,
    known_levels: FxHashSet<String>,
    /// Maps each [`canonical_value`] to its level, or to `None` if several levels have that value.
    level_by_value: FxHashMap<String, Option<String>>,
    /// Whether some level is a number with a point, such as the version `1.1`. If so, the cell `1.0` is not matched to
    /// the level `1`.
    has_dotted_codes: bool,
}

impl TrainedLevels {
    /// `None` if the schema does not say where the column's levels came from.
    pub(super) fn new(column: &ColumnSchema, known_levels: FxHashSet<String>) -> Option<Self> {
        let (origin, text_rule) = (column.levels?, column.text_level_rule()?);
        let mut level_by_value = FxHashMap::<String, Option<String>>::default();
        for level in &known_levels {
            if let Some(value) = canonical_value(level, origin) {
                level_by_value
                    .entry(value)
                    .and_modify(|existing| *existing = None)
                    .or_insert_with(|| Some(level.clone()));
            }
        }
        let has_dotted_codes = known_levels.iter().any(|level| level.contains('.') && level.parse::<f64>().is_ok());
        Some(Self { origin, text_rule, known_levels, level_by_value, has_dotted_codes })
    }

    /// Returns the model's level that matches the cell. If there is none, returns the cell's own text, as an unseen
    /// level. `None` means that the cell is missing.
    pub fn level_of<'a>(&self, cell: &'a str) -> Option<Cow<'a, str>> {
        let trimmed = text::trim(cell);
        if self.origin == LevelOrigin::String {
            let spellings = [to_nfc(text::strip_typed_number_tag(cell)), normalise_level_text(trimmed)];
            if let Some(level) = spellings.into_iter().find(|level| self.known_levels.contains(level.as_ref())) {
                return Some(level);
            }
        }
        let cell_level = self.text_rule.level_of(cell)?;
        if self.known_levels.contains(cell_level.as_ref()) {
            return Some(cell_level);
        }
        // A boolean has no fixed spelling. Nor has a number or a time that the training file or this file stored with
        // its type. Such a cell is matched by value. A hidden tag marks a cell that this file stored as a number.
        let is_stored_as_number = text::has_typed_number_tag(cell);
        if matches!(self.origin, LevelOrigin::Boolean | LevelOrigin::Value) || is_stored_as_number {
            let level = canonical_value(trimmed, self.origin)
                .and_then(|value| self.level_by_value.get(&value).cloned().flatten());
            return Some(level.map_or(cell_level, Cow::Owned));
        }
        // pandas writes integer codes as `7.0` when the column has missing values.
        let integer_text = without_zero_fraction(trimmed);
        if !self.has_dotted_codes && self.known_levels.contains(integer_text) {
            Some(integer_text.into())
        } else {
            Some(cell_level)
        }
    }
}

/// The canonical form of a boolean, number or time. Codes such as `007` and `12E3` have none.
fn canonical_value(cell: &str, origin: LevelOrigin) -> Option<String> {
    if origin == LevelOrigin::Boolean {
        return text::parse_lenient_boolean(cell).map(|boolean| boolean.to_string());
    }
    if text::has_leading_zero(cell) || text::has_plus_prefix_or_unsigned_exponent(cell) {
        return None;
    }
    let value = match [DecimalMark::Point, DecimalMark::Comma].map(|mark| text::parse_unaffixed_number(cell, mark)) {
        // A cell such as `1,234` has a different value under each decimal mark.
        [Some(with_point), Some(with_comma)] if cell.contains(',') && with_point != with_comma => return None,
        [Some(Number::Integer(integer)), _] => Cell::Integer(integer),
        [Some(number), _] | [None, Some(number)] => Cell::from_f64(number.as_f64()),
        [None, None] => Cell::Time(text::parse_unambiguous_time(cell)?),
    };
    Some(value.to_string())
}
