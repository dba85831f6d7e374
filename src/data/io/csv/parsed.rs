//! Holds one column of one block (a range of a CSV file's rows) in an intermediate form. That form is converted later,
//! once the type of the whole column is known.

use std::borrow::Cow;

use polars_arrow::array::{Array, Utf8ViewArray};

use crate::data::io::source::ParseAs;
use crate::data::schema::convert::{self, convert_column_type, convert_number_type};
use crate::data::schema::text::{self, DecimalMark, MissingMarkers, TypeStats, UnparsedCells};
use crate::data::{ColumnType, Values};

/// Integers this large or larger may lose digits as floats, and only their original text shows whether they did.
const EXACT_FLOAT_LIMIT: f64 = 1e15;

pub enum ParsedColumn {
    /// Integers in canonical form, which print back exactly as they were written. `missing_markers` lists the
    /// non-empty missing-value markers that occurred.
    Integers { values: Values, missing_markers: Vec<String> },
    /// Floats with decimal points, in a column that is already known to hold floats.
    Floats(Values),
    /// Timestamps with the year first and a time of day.
    Timestamps(Values),
    /// Any other column, as dictionary-encoded text.
    Text(UnparsedCells),
}

impl ParsedColumn {
    /// Stores the array, which holds text or floats, in the most compact form that its cells allow. `is_known_float`
    /// says that the column held floats in the file's first block. Returns `None` for an array of floats in which a
    /// value reaches [`EXACT_FLOAT_LIMIT`], in which case the caller must parse the column as text.
    pub fn from_array(mut array: Box<dyn Array>, is_known_float: bool) -> Option<Self> {
        let Some(cells) = array.as_any().downcast_ref::<Utf8ViewArray>() else {
            // The array is not text, so polars has already parsed it as floats.
            return Self::from_floats(convert::take_values(array.as_mut(), /* missing */ f64::NAN)?);
        };
        let parse_float = |cell: &str| if text::is_missing_marker(cell) { Some(f64::NAN) } else { cell.parse().ok() };
        let parse_all_floats =
            || cells.iter().map(|cell| parse_float(text::trim(cell.unwrap_or_default()))).collect::<Option<_>>();
        let compact_column = if is_known_float {
            parse_all_floats().and_then(Self::from_floats)
        } else {
            parse_integers(cells).or_else(|| parse_timestamps(cells))
        };
        Some(
            compact_column
                .unwrap_or_else(|| Self::Text(UnparsedCells::of(cells.values_iter(), &MissingMarkers::default()))),
        )
    }

    /// Returns `None` if a finite value reaches [`EXACT_FLOAT_LIMIT`].
    fn from_floats(values: Vec<f64>) -> Option<Self> {
        let has_large = values
            .iter()
            .fold(false, |has_large, value| has_large | (EXACT_FLOAT_LIMIT..f64::INFINITY).contains(&value.abs()));
        (!has_large).then_some(Self::Floats(Values::F64(values)))
    }

    /// Stores the cells as text, with those that match `missing_markers` as missing values. `None` if the array does
    /// not hold text.
    pub fn of_text(array: &dyn Array, missing_markers: &MissingMarkers) -> Option<Self> {
        Some(Self::Text(UnparsedCells::of(
            array.as_any().downcast_ref::<Utf8ViewArray>()?.values_iter(),
            missing_markers,
        )))
    }

    /// Gathers the statistics for type inference. `line_numbers` has each row's line number.
    pub fn gather_type_stats(&self, line_numbers: &[u64]) -> TypeStats {
        let mut type_stats = TypeStats::default();
        match self {
            Self::Integers { values, missing_markers } => {
                missing_markers.iter().for_each(|marker| type_stats.add(marker, /* row_number */ 0));
                type_stats.add_parsed_values(values, ColumnType::Number, line_numbers);
            }
            Self::Floats(values) => type_stats.add_parsed_values(values, ColumnType::Number, line_numbers),
            Self::Timestamps(values) => type_stats.add_parsed_values(values, ColumnType::Time, line_numbers),
            Self::Text(cells) => return cells.gather_type_stats(line_numbers.iter().copied()),
        }
        type_stats
    }

    /// Converts the column. `None` if that needs the cells' original text, which was not kept.
    pub fn convert(&self, parse_as: &ParseAs) -> Option<Cow<'_, Values>> {
        match (self, parse_as) {
            (Self::Integers { values, .. }, ParseAs::Integer(_) | ParseAs::F64(_)) => {
                Some(convert_number_type(Cow::Borrowed(values), parse_as))
            }
            // Any other type is parsed from the integers' text. That text cannot be rebuilt if there were markers.
            (Self::Integers { values, missing_markers }, _) if missing_markers.is_empty() => {
                Some(Cow::Owned(convert_column_type(values.clone(), ColumnType::Number, parse_as)))
            }
            (Self::Floats(values), ParseAs::F64(DecimalMark::Point)) | (Self::Timestamps(values), ParseAs::Time(_)) => {
                Some(Cow::Borrowed(values))
            }
            (Self::Text(cells), _) => Some(Cow::Owned(cells.parse(parse_as))),
            _ => None,
        }
    }

    /// The memory that the column takes, given its number of rows.
    pub fn memory_bytes(&self, row_count: usize) -> usize {
        match self {
            Self::Text(cells) => cells.memory_bytes(),
            _ => size_of::<f64>() * row_count,
        }
    }
}

fn parse_integers(cells: &Utf8ViewArray) -> Option<ParsedColumn> {
    let (mut values, mut missing_markers) = (Vec::new(), Vec::new());
    for cell in cells.values_iter() {
        let integer = parse_canonical_integer(cell.as_bytes());
        if integer.is_none() && !cell.is_empty() && !missing_markers.iter().any(|marker| marker == cell) {
            if !text::is_missing_marker(cell) {
                return None;
            }
            missing_markers.push(cell.to_owned());
        }
        // Allocate only after the first cell has parsed, since the column may not hold integers.
        values.reserve_exact(cells.len() - values.len());
        values.push(integer.unwrap_or(Values::MISSING_INTEGER));
    }
    Some(ParsedColumn::Integers { values: Values::I64(values), missing_markers })
}

/// Parses an integer that prints back identically: no plus sign, no leading zero and at most 18 digits.
fn parse_canonical_integer(cell: &[u8]) -> Option<i64> {
    let (sign, digits) = cell.strip_prefix(b"-").map_or((1, cell), |digits| (-1, digits));
    if !matches!(digits, [b'1'..=b'9', ..]) || digits.len() > 18 {
        return (cell == b"0").then_some(0);
    }
    let append_digit = |sum: i64, digit: &u8| digit.is_ascii_digit().then(|| sum * 10 + i64::from(digit - b'0'));
    Some(sign * digits.iter().try_fold(0, append_digit)?)
}

/// Parses timestamps only. Dates with no time of day repeat so often that they are faster to handle as text.
fn parse_timestamps(cells: &Utf8ViewArray) -> Option<ParsedColumn> {
    let parse_time =
        |cell: &str| if cell.is_empty() { Some(Values::MISSING_INTEGER) } else { text::parse_iso_timestamp(cell) };
    Some(ParsedColumn::Timestamps(Values::I64(cells.values_iter().map(parse_time).collect::<Option<_>>()?)))
}
