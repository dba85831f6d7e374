//! Normalises text into levels, which are the distinct values of a categorical column. It decides which spellings are
//! the same level, and which are missing values.

use std::borrow::Cow;
use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use unicode_normalization::{UnicodeNormalization, is_nfc};

use super::TrainedLevels;
use super::text::{self, DecimalMark};
use crate::data::names::normalise_name;
use crate::data::{Cell, ColumnType, Values};
use crate::support::text::quote;

/// How a cell's text is mapped to a category level.
#[derive(Debug, Clone, PartialEq)]
pub enum LevelRule {
    /// The cell is used unchanged.
    Verbatim,
    /// For a text file: surrounding spaces are kept, and an empty cell is missing.
    Untrimmed,
    /// For a text file: surrounding spaces are removed, and an empty cell is missing.
    Trimmed,
    /// For a typed file (Parquet or Arrow), which has real nulls: only Unicode NFC normalisation is applied.
    NfcOnly,
    /// For a text file: trimmed and normalised, with markers such as `NA` read as missing.
    Normalised {
        /// Missing-value markers that are real levels in this column, such as `NA` among country codes.
        kept_markers: Vec<String>,
        /// The type that the cells resemble, which decides which spellings are the same level: `7.0` and `7` for
        /// numbers, or `TRUE` and `true` for booleans.
        looks_like: ColumnType,
    },
    /// The cell is matched against a trained model's levels, in the way that the model's schema prescribes.
    MatchTrainedLevels(Arc<TrainedLevels>),
    /// The cell is tried as text, a number, a boolean and a time, and the first form that is in this set is used. This
    /// is for class labels, and for models with no schema.
    MatchKnownLevels(Arc<FxHashSet<String>>),
}

impl LevelRule {
    /// The cell's level, or `None` if it is missing. The cell may start with a hidden tag, which says that its file
    /// stored it as a number.
    pub fn level_of<'a>(&self, cell: &'a str) -> Option<Cow<'a, str>> {
        let trimmed = text::trim(cell);
        match self {
            Self::Verbatim => Some(cell.into()),
            Self::Untrimmed => (!cell.is_empty()).then_some(text::strip_typed_number_tag(cell).into()),
            Self::Trimmed => (!trimmed.is_empty()).then_some(trimmed.into()),
            Self::NfcOnly => Some(to_nfc(text::strip_typed_number_tag(cell))),
            Self::Normalised { kept_markers, .. } if kept_markers.iter().any(|marker| marker == trimmed) => {
                Some(trimmed.into())
            }
            Self::Normalised { .. } if text::is_missing_marker(trimmed) => None,
            Self::Normalised { looks_like: ColumnType::Number, .. } => Some(without_zero_fraction(trimmed).into()),
            Self::Normalised { looks_like: ColumnType::Boolean, .. } => Some(trimmed.to_lowercase().into()),
            Self::Normalised { .. } => Some(normalise_level_text(trimmed)),
            Self::MatchTrainedLevels(levels) => levels.level_of(cell),
            Self::MatchKnownLevels(known_levels) => match_known_level(cell, known_levels),
        }
    }
}

fn match_known_level<'a>(cell: &'a str, known_levels: &FxHashSet<String>) -> Option<Cow<'a, str>> {
    let trimmed = text::trim(cell);
    let text_forms = [to_nfc(cell), normalise_level_text(trimmed), without_zero_fraction(trimmed).into()];
    if let Some(level) = text_forms.into_iter().find(|level| known_levels.contains(level.as_ref())) {
        return Some(level);
    }
    let parsed_forms = [
        text::parse_number(trimmed, DecimalMark::Point).map(|number| Cell::from_f64(number.as_f64())),
        text::parse_boolean(trimmed).map(Cell::Boolean),
        text::parse_unambiguous_time(trimmed).map(Cell::Time),
    ];
    let parsed_level = parsed_forms.iter().flatten().map(Cell::to_string).find(|level| known_levels.contains(level));
    // A code such as 007 is not the number 7.
    let parsed_level = parsed_level.filter(|_| !text::has_leading_zero(trimmed));
    parsed_level.map(Cow::Owned).or_else(|| (!text::is_missing_marker(trimmed)).then_some(trimmed.into()))
}

/// Applies NFC normalisation and replaces no-break spaces, which text copied from a web page often has.
pub fn normalise_level_text(text: &str) -> Cow<'_, str> {
    if text.contains('\u{a0}') { to_nfc(text).replace('\u{a0}', " ").into() } else { to_nfc(text) }
}

pub fn to_nfc(text: &str) -> Cow<'_, str> {
    if text.is_ascii() || is_nfc(text) { text.into() } else { text.nfc().collect::<String>().into() }
}

/// Turns `17850.0` into `17850`. An id column with missing values is often saved as floats.
pub fn without_zero_fraction(text: &str) -> &str {
    let has_zero_fraction = |(integer_part, fraction): &(&str, &str)| {
        fraction.bytes().all(|digit| digit == b'0') && !fraction.is_empty() && integer_part.parse::<i128>().is_ok()
    };
    text.split_once('.').filter(has_zero_fraction).map_or(text, |(integer_part, _)| integer_part)
}

/// Gives each distinct level a code, in order of first appearance.
#[derive(Default)]
pub struct LevelEncoder(IndexSet<String, FxBuildHasher>);

impl LevelEncoder {
    pub fn code(&mut self, level: &str) -> u32 {
        self.0.get_index_of(level).unwrap_or_else(|| self.0.insert_full(level.to_owned()).0) as u32
    }

    /// Builds a categorical column from the levels seen so far and each row's code.
    pub fn into_values(self, codes: Vec<u32>) -> Values {
        Values::Text { codes, levels: self.0.into_iter().collect() }
    }
}

/// Dictionary-encodes the cells, calling `level_of` once per distinct cell. A level of `None` is a missing value.
pub fn dictionary_encode<'a, K: Copy + Eq + std::hash::Hash>(
    cells: impl Iterator<Item = Option<K>>,
    level_of: impl Fn(K) -> Option<Cow<'a, str>>,
) -> Values {
    let (mut encoder, mut code_by_cell) = (LevelEncoder::default(), FxHashMap::default());
    let mut code_of = |cell| {
        *code_by_cell
            .entry(cell)
            .or_insert_with(|| level_of(cell).map_or(Values::MISSING_CODE, |level| encoder.code(&level)))
    };
    let codes = cells.map(|cell| cell.map_or(Values::MISSING_CODE, &mut code_of)).collect();
    encoder.into_values(codes)
}

/// Converts each value to the text that [`Cell`] displays, so that `17850.0` becomes `17850`.
pub fn to_text_values(values: &Values, kind: ColumnType) -> Values {
    let level_of = |cell: Cell| (cell != Cell::Missing).then(|| cell.to_string().into());
    match values {
        Values::F32(numbers) => dictionary_encode(numbers.iter().map(|number| Some(number.to_bits())), |bits| {
            level_of(Cell::from_f32(f32::from_bits(bits)))
        }),
        Values::F64(numbers) => dictionary_encode(numbers.iter().map(|number| Some(number.to_bits())), |bits| {
            level_of(Cell::from_f64(f64::from_bits(bits)))
        }),
        Values::I64(integers) => {
            dictionary_encode(integers.iter().map(Some), |&integer| level_of(Cell::from_integer(integer, kind)))
        }
        Values::Text { .. } => values.clone(),
    }
}

/// A warning about two levels that differ only in case, Unicode form (such as full-width letters) or a final full stop.
pub fn near_duplicate_warning<'a>(mut levels: impl Iterator<Item = &'a String>) -> Option<String> {
    let mut level_by_key = FxHashMap::default();
    levels.find_map(|level| {
        let key = normalise_name(level).trim_end_matches('.').to_owned();
        // A lone letter is often a code in which case matters.
        let earlier_level = level_by_key.insert(key, level).filter(|_| level.chars().count() > 1)?;
        Some(format!(
            "has both {} and {}. If they mean the same, spell them the same way",
            quote(earlier_level),
            quote(level)
        ))
    })
}
