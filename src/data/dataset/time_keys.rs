//! Maps a time column, whether dates or numbers, to order-preserving `i64` keys.

use rayon::prelude::*;

use crate::config::{SECONDS_PER_DAY, parse_duration_seconds};
use crate::data::io::source::{Column, ParseAs};
use crate::data::schema::text::parse_unambiguous_time;
use crate::data::{Cell, Values};
use crate::support::error::{Error, Result};
use crate::support::text::quote;

const MICROS_PER_SECOND: f64 = 1e6;

/// The key of each time. A missing time becomes [`Values::MISSING_INTEGER`].
pub fn to_sortable_keys(times: Values) -> Vec<i64> {
    match times {
        Values::I64(integers) => integers,
        Values::F32(floats) => floats.par_iter().map(|&float| key_from_float(float.into())).collect(),
        Values::F64(doubles) => doubles.par_iter().map(|&double| key_from_float(double)).collect(),
        Values::Text { codes, .. } => vec![Values::MISSING_INTEGER; codes.len()],
    }
}

/// A non-negative float's bits increase with its value, so the key is the magnitude's bits with the float's sign.
fn key_from_float(time: f64) -> i64 {
    let magnitude = time.abs().to_bits() as i64;
    match time {
        _ if time.is_nan() => Values::MISSING_INTEGER,
        ..0.0 => -magnitude,
        _ => magnitude,
    }
}

fn float_from_key(key: i64) -> f64 {
    f64::from_bits(key.unsigned_abs()).copysign(key as f64)
}

/// Converts a key of `column` back to a time, for display.
pub fn to_cell(key: i64, column: &Column) -> Cell {
    match column.read_spec.parse_as {
        ParseAs::F32 => Cell::from_f32(float_from_key(key) as f32),
        ParseAs::F64(_) => Cell::from_f64(float_from_key(key)),
        _ => Cell::from_integer(key, column.kind()),
    }
}

/// The time that a key of `column` stands for, in days for dates and otherwise in the column's own unit.
pub fn to_time_value(key: i64, column: &Column) -> f64 {
    match column.read_spec.parse_as {
        ParseAs::Time(_) => key as f64 / (SECONDS_PER_DAY * MICROS_PER_SECOND),
        ParseAs::F32 | ParseAs::F64(_) => float_from_key(key),
        _ => key as f64,
    }
}

/// Parses a cut-off time, such as the setting `split.valid_from`, into a key comparable with the keys of `column`.
pub fn parse_cutoff(setting_name: &str, setting_text: &str, column: &Column) -> Result<i64> {
    let setting_text = setting_text.trim();
    let number = setting_text.parse::<f64>().ok().filter(|number| number.is_finite());
    let (key, expected) = match column.read_spec.parse_as {
        ParseAs::Time(_) => (parse_unambiguous_time(setting_text), "a date such as 2024-01-31 or 2024-01-31 18:30:00"),
        // A fractional cut-off is rounded up, which leaves the same integers at or after it.
        ParseAs::Integer(_) => (setting_text.parse().ok().or(number.map(|number| number.ceil() as i64)), "a number"),
        ParseAs::F32 => (number.map(|number| key_from_float(f64::from(number as f32))), "a number"),
        _ => (number.map(key_from_float), "a number"),
    };
    key.ok_or_else(|| invalid_setting_error(setting_name, expected, setting_text, column))
}

fn invalid_setting_error(setting_name: &str, expected: &str, setting_text: &str, column: &Column) -> Error {
    Error::input(format!(
        "{setting_name} must be {expected}, like the column {}, not {}",
        quote(&column.name),
        quote(setting_text)
    ))
}

/// The setting `split.gap`: the span of time before a cut-off whose rows are left out. It is in microseconds for dates,
/// and otherwise in the time column's own unit.
#[derive(Debug, Clone, Copy)]
pub enum Gap {
    Integer(i64),
    Float(f64),
}

impl Gap {
    pub fn parse(setting_text: &str, column: &Column) -> Result<Self> {
        let parse_length =
            |text: &str| text.trim().parse::<f64>().ok().filter(|length| length.is_finite() && *length >= 0.0);
        let (gap, expected) = match column.read_spec.parse_as {
            ParseAs::Time(_) => {
                let micros =
                    parse_duration_seconds(setting_text).map(|seconds| (seconds * MICROS_PER_SECOND).round() as i64);
                (micros.map(Self::Integer), "a span of time such as 90min, 12h, 30d or 2w")
            }
            ParseAs::Integer(_) => {
                (parse_length(setting_text).map(|length| Self::Integer(length as i64)), "a number, 0 or more")
            }
            _ => (parse_length(setting_text).map(Self::Float), "a number, 0 or more"),
        };
        gap.ok_or_else(|| invalid_setting_error("split.gap", expected, setting_text, column))
    }

    /// Returns the key at which the gap begins, given the key of the cut-off at which it ends.
    pub fn start_before(self, cutoff: i64) -> i64 {
        match self {
            Self::Integer(length) => cutoff.saturating_sub(length),
            Self::Float(length) => key_from_float(float_from_key(cutoff) - length),
        }
    }
}
