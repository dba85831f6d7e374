//! Preserves the type of numbers from JSON and xlsx while they pass through text.
//!
//! Those formats are converted to CSV. In the copy, a fraction that was stored as a number carries a marker, so that
//! its point is never mistaken for a thousands separator, whatever decimal mark the text cells around it use.

use super::{DecimalMark, Number, number, trim};

/// A Unicode noncharacter, which is reserved for a program's internal use.
pub const MARKER: char = '\u{fdd0}';

/// Marks the text of a typed number. Whole numbers read the same under either decimal mark, and need no marker.
pub fn marked(number: String) -> String {
    if number.contains(['.', 'e', 'E']) { format!("{MARKER}{number}") } else { number }
}

pub fn unmarked(cell: &str) -> &str {
    cell.strip_prefix(MARKER).unwrap_or(cell)
}

pub fn is_typed_number(cell: &str) -> bool {
    cell.starts_with(MARKER)
}

/// As [`number`], for a cell that has not been trimmed. `mark` applies only if the cell is text.
pub fn number_in(cell: &str, mark: DecimalMark) -> Option<Number> {
    number(trim(cell), if is_typed_number(cell) { DecimalMark::Point } else { mark })
}
