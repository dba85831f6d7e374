//! Values as people write them, and the survey that decides a column's type from all its cells.

mod number;
mod survey;
mod time;

pub use number::{DecimalMark, Number, has_leading_zero, number};
pub use survey::{ROUNDED, Survey};
pub use time::{DayOrder, iso_time, time};

/// A cell without its padding, which in fixed-width exports may be NULs.
pub fn trim(cell: &str) -> &str {
    match cell.as_bytes() {
        [b'!'..=b'~', .., b'!'..=b'~'] => cell,
        _ => cell.trim_matches(|character: char| character.is_whitespace() || character == '\0'),
    }
}

/// Spellings of missing in a column of any type.
pub fn means_missing(cell: &str) -> bool {
    matches!(cell, "" | "NA" | "N/A" | "n/a" | "#N/A" | "<NA>" | "NaN" | "nan" | "NULL" | "null" | "\\N" | "?")
}

/// Spellings of missing among numbers, times or booleans, which among words may be a real level.
fn may_mean_missing(cell: &str) -> bool {
    let words = ["none", "na", "n/a", "n.a.", "nan", "nat", "null", "nil", "missing", "-", "--", "–", "—", "."];
    cell.len() <= 7 && words.iter().any(|word| cell.eq_ignore_ascii_case(word))
}

pub fn boolean(cell: &str) -> Option<bool> {
    [true, false].into_iter().find(|&value| cell.eq_ignore_ascii_case(if value { "true" } else { "false" }))
}

/// Any spelling of a boolean, for a column that is already known to hold them.
pub fn flag(cell: &str) -> Option<bool> {
    let is_any = |words: [&str; 6]| cell.len() <= 5 && words.iter().any(|word| cell.eq_ignore_ascii_case(word));
    if is_any(["1", "true", "yes", "t", "y", "1.0"]) {
        Some(true)
    } else {
        is_any(["0", "false", "no", "f", "n", "0.0"]).then_some(false)
    }
}
