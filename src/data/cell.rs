//! Represents a single table value, for display and output.

use std::fmt;

use chrono::{DateTime, NaiveTime};
use serde::{Serialize, Serializer};

use super::{ColumnType, Values};

/// One value of a table. It displays as unstyled text, which is empty for a missing value. `Text` comes from the user's
/// data and may hold control characters, so escape or remove those before the text reaches a terminal.
#[derive(Debug, Clone, PartialEq)]
pub enum Cell {
    Missing,
    Integer(i64),
    Number(f64),
    Boolean(bool),
    /// Microseconds since 1970 in UTC.
    Time(i64),
    Text(String),
}

impl Cell {
    /// The cell at `row` of a column. `kind` says whether an integer stands for a number, a Boolean or a time.
    pub fn of(values: &Values, row: usize, kind: ColumnType) -> Self {
        match values {
            Values::F32(numbers) => Self::from_f32(numbers[row]),
            Values::F64(numbers) => Self::from_f64(numbers[row]),
            Values::I64(integers) => Self::from_integer(integers[row], kind),
            Values::Text { codes, levels } => {
                levels.get(codes[row] as usize).map_or(Self::Missing, |level| Self::Text(level.clone()))
            }
        }
    }

    /// Converts to `f64` through the shortest decimal form, so that 0.1 does not show as 0.10000000149.
    pub(super) fn from_f32(number: f32) -> Self {
        Self::from_f64(number.to_string().parse().unwrap_or(f64::NAN))
    }

    pub(super) fn from_f64(number: f64) -> Self {
        if number.is_nan() { Self::Missing } else { Self::Number(number) }
    }

    pub(super) fn from_integer(integer: i64, kind: ColumnType) -> Self {
        match kind {
            _ if integer == Values::MISSING_INTEGER => Self::Missing,
            ColumnType::Boolean => Self::Boolean(integer != 0),
            ColumnType::Time => Self::Time(integer),
            ColumnType::Number | ColumnType::Category => Self::Integer(integer),
        }
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => Ok(()),
            Self::Integer(integer) => write!(out, "{integer}"),
            // Zero has its own case, so that it prints as 0 rather than as 0e0 or −0.
            Self::Number(number) if *number == 0.0 => out.write_str("0"),
            // Outside this range, scientific notation is easier to read.
            Self::Number(number) if (1e-5..1e21).contains(&number.abs()) => write!(out, "{number}"),
            Self::Number(number) => write!(out, "{number:e}"),
            Self::Boolean(boolean) => write!(out, "{boolean}"),
            Self::Time(micros) => match DateTime::from_timestamp_micros(*micros) {
                Some(time) if time.time() == NaiveTime::MIN => write!(out, "{}", time.date_naive()),
                Some(time) => write!(out, "{}", time.naive_utc()),
                None => write!(out, "{micros}"),
            },
            Self::Text(text) => out.write_str(text),
        }
    }
}

impl Serialize for Cell {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Missing => out.serialize_none(),
            Self::Integer(integer) => out.serialize_i64(*integer),
            Self::Number(number) => out.serialize_f64(*number),
            Self::Boolean(boolean) => out.serialize_bool(*boolean),
            Self::Time(_) | Self::Text(_) => out.collect_str(self),
        }
    }
}
