//! A log's times, whether dates or numbers, as integers in the same order.

use rayon::prelude::*;

use crate::data::Values;
use crate::data::source::{Column, Reading};
use crate::data::text::iso_time;
use crate::error::{Error, Result};
use crate::text::quote;

/// [`Values::MISSING_INTEGER`] is missing.
pub fn keys(times: Values) -> Vec<i64> {
    match times {
        Values::I64(wholes) => wholes,
        Values::F32(singles) => singles.par_iter().map(|&single| key(single.into())).collect(),
        Values::F64(doubles) => doubles.par_iter().map(|&double| key(double)).collect(),
        Values::Text { codes, .. } => vec![Values::MISSING_INTEGER; codes.len()],
    }
}

fn key(time: f64) -> i64 {
    let size = time.abs().to_bits() as i64;
    match time {
        _ if time.is_nan() => Values::MISSING_INTEGER,
        ..0.0 => -size,
        _ => size,
    }
}

/// The key of `split.valid_from` among those of `column`.
pub fn key_of(typed: &str, column: &Column) -> Result<i64> {
    let typed = typed.trim();
    let number = typed.parse::<f64>().ok().filter(|number| number.is_finite());
    let (found, wanted) = match column.pick.reading {
        Reading::Time(_) => (iso_time(typed), "a date such as 2024-01-31 or 2024-01-31 18:30:00"),
        Reading::Integer(_) => (typed.parse().ok().or(number.map(|number| number.ceil() as i64)), "a number"),
        Reading::Single => (number.map(|number| key(f64::from(number as f32))), "a number"),
        _ => (number.map(key), "a number"),
    };
    found.ok_or_else(|| {
        let (name, typed) = (quote(&column.name), quote(typed));
        Error::input(format!("split.valid_from must be {wanted}, like the column {name}, not {typed}"))
    })
}
