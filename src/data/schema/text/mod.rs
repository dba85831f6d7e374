//! Parses numbers, dates and booleans in their common formats, and infers a column's type from all its cells.

mod affixes;
mod cells;
mod missing;
mod number;
mod time;
mod type_stats;
mod typed_number;
mod uncommon_dates;

pub use cells::UnparsedCells;
pub use missing::MissingMarkers;
pub use number::{
    Number, has_leading_zero, has_plus_prefix_or_unsigned_exponent, parse_number, parse_unaffixed_number,
};
pub use time::{parse_common_date_format, parse_iso_timestamp, parse_time, parse_unambiguous_time};
pub use type_stats::{InferredType, MAX_EXAMPLES, ParsingOverride, ROUNDING_WARNING, TypeStats};
pub use typed_number::{has_typed_number_tag, parse_number_cell, strip_typed_number_tag, tag_typed_number};

pub use crate::config::{DateOrder, DecimalMark};

/// Missing-value markers in a column of any type.
pub const MISSING_MARKERS: [&str; 12] =
    ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N", "?"];
/// False and true, as Excel writes them in several languages.
const BOOLEANS: [[&str; 2]; 6] = [
    ["false", "true"],
    ["falsch", "wahr"],
    ["faux", "vrai"],
    ["falso", "verdadero"],
    ["falso", "verdadeiro"],
    ["onwaar", "waar"],
];

/// Removes the whitespace around a cell, and the NULs with which fixed-width exports pad it. Also removes the prefix
/// that [`tag_typed_number`] puts on a number that its file stored as a number.
pub fn trim(cell: &str) -> &str {
    match cell.as_bytes() {
        // A fast path: both ends are visible ASCII characters.
        [b'!'..=b'~', .., b'!'..=b'~'] => cell,
        _ => cell.trim_matches(|character: char| {
            character.is_whitespace() || character == '\0' || character == typed_number::TYPED_NUMBER_TAG
        }),
    }
}

/// Whether the cell is one of [`MISSING_MARKERS`].
pub fn is_missing_marker(cell: &str) -> bool {
    // The length test is only a shortcut: no marker is longer than `NULL`.
    cell.len() <= "NULL".len() && MISSING_MARKERS.contains(&cell)
}

/// Whether the cell is a word such as `none`, which means missing in a numeric, time or boolean column, but may be a
/// real category in a text column.
pub fn may_mean_missing(cell: &str) -> bool {
    let words = ["none", "na", "n/a", "n.a.", "nan", "nat", "null", "nil", "missing", "-", "--", "–", "—", "."];
    cell.len() <= "missing".len() && words.iter().any(|word| cell.eq_ignore_ascii_case(word))
}

/// Parses only the words for true and false.
pub fn parse_boolean(cell: &str) -> Option<bool> {
    [true, false]
        .into_iter()
        .find(|&value| BOOLEANS.iter().any(|words| cell.eq_ignore_ascii_case(words[usize::from(value)])))
}

/// Parses any spelling of a boolean, including `1` and `yes`, for a column that is already known to hold booleans.
pub fn parse_lenient_boolean(cell: &str) -> Option<bool> {
    let is_any =
        |words: [&str; 6]| cell.len() <= "false".len() && words.iter().any(|word| cell.eq_ignore_ascii_case(word));
    if is_any(["1", "true", "yes", "t", "y", "1.0"]) {
        Some(true)
    } else {
        is_any(["0", "false", "no", "f", "n", "0.0"]).then_some(false).or_else(|| parse_boolean(cell))
    }
}
