//! Converts the Arrow arrays that polars decodes into [`Values`].

use std::borrow::Cow;
use std::hash::BuildHasher;

use polars::prelude::pf16;
use polars_arrow::array::{Array, BinaryViewArray, BooleanArray, FixedSizeBinaryArray, PrimitiveArray, Utf8ViewArray};
use polars_arrow::datatypes::{ArrowDataType, TimeUnit};
use polars_arrow::types::NativeType;
use rustc_hash::FxBuildHasher;

use super::level_rules::{LevelRule, dictionary_encode, to_text_values};
use super::string_views::encode_views;
use super::text::{self, DecimalMark, Number};
use crate::data::io::source::ParseAs;
use crate::data::{ColumnType, Values};

const MICROS_PER_DAY: i64 = 86_400_000_000;
pub const UUID_BYTES: usize = 16;

/// Converts one array to the requested type. `None` if the array's type is not supported.
fn convert(mut array: Box<dyn Array>, parse_as: &ParseAs) -> Option<Values> {
    if let Some(strings) = array.as_any().downcast_ref::<Utf8ViewArray>() {
        return Some(match parse_as {
            ParseAs::Text(rule) => encode_views(strings, rule),
            _ => parse_cells(strings.iter(), parse_as),
        });
    }
    if let Some(bytes) = array.as_any().downcast_ref::<BinaryViewArray>() {
        return Some(parse_cells(bytes.iter().map(|cell| str::from_utf8(cell?).ok()), parse_as));
    }
    if let Some(bytes) = array.as_any().downcast_ref::<FixedSizeBinaryArray>() {
        let uuids: Vec<_> = bytes.iter().map(|cell| Some(format_uuid(cell?.try_into().ok()?))).collect();
        return Some(parse_cells(uuids.iter().map(Option::as_deref), parse_as));
    }
    if *array.dtype() == ArrowDataType::Null {
        return Some(parse_cells(std::iter::repeat_n(None, array.len()), parse_as));
    }
    let (values, kind) = match values_if_wider_than_i64(array.as_ref()) {
        Some(integers) => (convert_wide_integers(&integers, parse_as), ColumnType::Number),
        None => convert_keeping_type(array.as_mut())?,
    };
    Some(convert_column_type(values, kind, parse_as))
}

/// Formats a UUID in the usual way, as in `123e4567-e89b-12d3-a456-426614174000`.
fn format_uuid(bytes: [u8; UUID_BYTES]) -> String {
    let digits = format!("{:032x}", u128::from_be_bytes(bytes));
    [&digits[..8], &digits[8..12], &digits[12..16], &digits[16..20], &digits[20..]].join("-")
}

/// Converts values of type `kind` to the type of `parse_as`, by formatting them as text and parsing that text. Values
/// that already have that type are returned unchanged, as are booleans that are requested as numbers.
pub fn convert_column_type(values: Values, kind: ColumnType, parse_as: &ParseAs) -> Values {
    if kind == parse_as.kind() || (kind, parse_as.kind()) == (ColumnType::Boolean, ColumnType::Number) {
        return values;
    }
    let Values::Text { codes, mut levels } = to_text_values(&values, kind) else { return values };
    // Numbers that will be matched to a model's categories get a hidden prefix. It tells the matching rule that the
    // file stored them as numbers, so that their points are decimal points.
    if matches!(parse_as, ParseAs::Text(LevelRule::MatchTrainedLevels(_))) && kind == ColumnType::Number {
        levels.iter_mut().for_each(|level| *level = text::tag_typed_number(std::mem::take(level)));
    }
    match parse_as {
        ParseAs::Text(rule) => dictionary_encode(codes.iter().map(Some), |&code| {
            levels.get(code as usize).and_then(|level| rule.level_of(level))
        }),
        _ => parse_cells(codes.iter().map(|&code| levels.get(code as usize).map(String::as_str)), parse_as),
    }
}

/// Converts numbers to `f64` or to `i64`, as `parse_as` requests, so that all chunks of a column have the same type.
pub fn convert_number_type<'a>(values: Cow<'a, Values>, parse_as: &ParseAs) -> Cow<'a, Values> {
    let to_integer =
        |number: f64| if number.is_nan() { Values::MISSING_INTEGER } else { avoid_missing_sentinel(number as i64) };
    Cow::Owned(match (&*values, parse_as) {
        (Values::F32(_) | Values::I64(_), ParseAs::F64(_)) => Values::F64(to_floats(&values).collect()),
        (Values::F32(_) | Values::F64(_), ParseAs::Integer(_)) => {
            Values::I64(to_floats(&values).map(to_integer).collect())
        }
        _ => return values,
    })
}

/// The values as floats. Missing values and text become NaN.
pub fn to_floats(values: &Values) -> Box<dyn Iterator<Item = f64> + '_> {
    let to_float = |&integer: &i64| if integer == Values::MISSING_INTEGER { f64::NAN } else { integer as f64 };
    match values {
        Values::F32(numbers) => Box::new(numbers.iter().map(|&number| f64::from(number))),
        Values::F64(numbers) => Box::new(numbers.iter().copied()),
        Values::I64(integers) => Box::new(integers.iter().map(to_float)),
        Values::Text { codes, .. } => Box::new(codes.iter().map(|_| f64::NAN)),
    }
}

/// Parses text cells. A cell that does not parse becomes missing: type inference has already reported it.
pub fn parse_cells<'a>(cells: impl Iterator<Item = Option<&'a str>>, parse_as: &ParseAs) -> Values {
    fn parse_each<'a, T: Copy>(
        cells: impl Iterator<Item = Option<&'a str>>,
        missing: T,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Vec<T> {
        cells.map(|cell| cell.and_then(&parse).unwrap_or(missing)).collect()
    }
    let missing_integer = Values::MISSING_INTEGER;
    let parse_float = |cell: &str, mark| text::parse_number_cell(cell, mark).map(Number::as_f64);
    match parse_as {
        ParseAs::Integer(mark) => Values::I64(parse_each(cells, missing_integer, |cell| {
            text::parse_number_cell(cell, *mark)?.as_integer().map(avoid_missing_sentinel)
        })),
        ParseAs::F32 => {
            Values::F32(parse_each(cells, f32::NAN, |cell| Some(parse_float(cell, DecimalMark::Point)? as f32)))
        }
        ParseAs::F64(mark) => Values::F64(parse_each(cells, f64::NAN, |cell| parse_float(cell, *mark))),
        ParseAs::Time(order) => Values::I64(parse_each(cells, missing_integer, |cell| {
            text::parse_time(text::trim(cell))?.micros_for_order(*order)
        })),
        ParseAs::Boolean => Values::I64(parse_each(cells, missing_integer, |cell| {
            text::parse_lenient_boolean(text::trim(cell)).map(i64::from)
        })),
        ParseAs::Text(rule) => dictionary_encode(cells, |cell| rule.level_of(cell)),
        ParseAs::Hash => Values::I64(
            cells
                .map(|cell| {
                    cell.map_or(missing_integer, |cell| avoid_missing_sentinel(FxBuildHasher.hash_one(cell) as i64))
                })
                .collect(),
        ),
    }
}

/// `i64::MIN` marks a missing value, so an actual `i64::MIN` is replaced with `i64::MIN + 1`.
fn avoid_missing_sentinel(integer: i64) -> i64 {
    integer.max(Values::MISSING_INTEGER + 1)
}

/// The array's values, if its integer type can exceed the range of an `i64`.
pub fn values_if_wider_than_i64(array: &dyn Array) -> Option<Vec<Option<i128>>> {
    match array.dtype() {
        ArrowDataType::UInt64 => map_values(array, None, |integer: u64| Some(integer.into())),
        ArrowDataType::Int128 | ArrowDataType::Decimal(_, 0) => map_values(array, None, Some::<i128>),
        _ => None,
    }
}

fn convert_wide_integers(integers: &[Option<i128>], parse_as: &ParseAs) -> Values {
    let integers = integers.iter().copied();
    match parse_as {
        ParseAs::Integer(_) => Values::I64(
            integers
                .map(|integer| {
                    integer.map_or(Values::MISSING_INTEGER, |integer| avoid_missing_sentinel(integer as i64))
                })
                .collect(),
        ),
        ParseAs::F64(_) => {
            Values::F64(integers.map(|integer| integer.map_or(f64::NAN, |integer| integer as f64)).collect())
        }
        _ => dictionary_encode(integers, |integer| Some(integer.to_string().into())),
    }
}

/// Converts an array to the column type that corresponds to its Arrow type, and returns that column type too.
/// Durations and times of day become numbers of seconds.
fn convert_keeping_type(array: &mut dyn Array) -> Option<(Values, ColumnType)> {
    use ArrowDataType as Type;
    let number = |values| (values, ColumnType::Number);
    let time = |values| (values, ColumnType::Time);
    Some(match *array.dtype() {
        Type::Float32 => number(Values::F32(take_values(array, f32::NAN)?)),
        Type::Float64 => number(Values::F64(take_values(array, f64::NAN)?)),
        Type::Float16 => number(Values::F32(map_values(array, f32::NAN, |half: pf16| half.into())?)),
        Type::Int8 => number(map_integers::<i8>(array, |integer| integer)?),
        Type::Int16 => number(map_integers::<i16>(array, |integer| integer)?),
        Type::Int32 => number(map_integers::<i32>(array, |integer| integer)?),
        Type::Int64 => number(map_integers::<i64>(array, |integer| integer)?),
        Type::UInt8 => number(map_integers::<u8>(array, |integer| integer)?),
        Type::UInt16 => number(map_integers::<u16>(array, |integer| integer)?),
        Type::UInt32 => number(map_integers::<u32>(array, |integer| integer)?),
        Type::Decimal(_, scale) => {
            number(Values::F64(map_values(array, f64::NAN, |unscaled| decimal_to_f64(unscaled, scale))?))
        }
        Type::Time32(unit) => {
            number(Values::F64(map_values(array, f64::NAN, |ticks: i32| to_seconds(ticks.into(), unit))?))
        }
        Type::Time64(unit) | Type::Duration(unit) => {
            number(Values::F64(map_values(array, f64::NAN, |ticks| to_seconds(ticks, unit))?))
        }
        Type::Date32 => time(map_integers::<i32>(array, |days| days.saturating_mul(MICROS_PER_DAY))?),
        Type::Date64 => time(map_integers::<i64>(array, |ticks| to_micros(ticks, TimeUnit::Millisecond))?),
        Type::Timestamp(unit, _) => time(map_integers::<i64>(array, |ticks| to_micros(ticks, unit))?),
        Type::Boolean => {
            let booleans = array.as_any().downcast_ref::<BooleanArray>()?.iter();
            let integers = booleans.map(|boolean| boolean.map_or(Values::MISSING_INTEGER, i64::from));
            (Values::I64(integers.collect()), ColumnType::Boolean)
        }
        _ => return None,
    })
}

fn to_micros(ticks: i64, unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => ticks.saturating_mul(1_000_000),
        TimeUnit::Millisecond => ticks.saturating_mul(1_000),
        TimeUnit::Microsecond => ticks,
        TimeUnit::Nanosecond => ticks.div_euclid(1_000),
    }
}

fn to_seconds(ticks: i64, unit: TimeUnit) -> f64 {
    match unit {
        TimeUnit::Nanosecond => ticks as f64 / 1e9,
        _ => {
            let ticks_per_second = 1_000_000 / to_micros(/* ticks */ 1, unit);
            ticks as f64 / ticks_per_second as f64
        }
    }
}

/// Computes `unscaled / 10^scale`, correctly rounded, so that it equals the same number read from a text file.
fn decimal_to_f64(unscaled: i128, scale: usize) -> f64 {
    // Within these limits both operands are exact as floats, so the division is the only rounding.
    if unscaled.unsigned_abs() < 1 << 53 && scale <= 18 {
        unscaled as f64 / 10_i64.pow(scale as u32) as f64
    } else {
        format!("{unscaled}e-{scale}").parse().unwrap_or(f64::NAN)
    }
}

fn map_integers<T: NativeType + Into<i64>>(array: &dyn Array, transform: impl Fn(i64) -> i64) -> Option<Values> {
    map_values(array, Values::MISSING_INTEGER, |integer: T| avoid_missing_sentinel(transform(integer.into())))
        .map(Values::I64)
}

fn map_values<T: NativeType, U: Copy>(array: &dyn Array, missing: U, convert: impl Fn(T) -> U) -> Option<Vec<U>> {
    let array = array.as_any().downcast_ref::<PrimitiveArray<T>>()?;
    Some(match array.null_count() {
        0 => array.values().iter().map(|&value| convert(value)).collect(),
        _ => array.iter().map(|value| value.map_or(missing, |&value| convert(value))).collect(),
    })
}

/// Moves the values out of the array, and replaces its nulls with `missing`. This avoids copying floats, which are the
/// most common kind of large column.
pub fn take_values<T: NativeType>(array: &mut dyn Array, missing: T) -> Option<Vec<T>> {
    let (_, values, validity) = std::mem::take(array.as_any_mut().downcast_mut::<PrimitiveArray<T>>()?).into_inner();
    let mut values = values.to_vec();
    if let Some(validity) = validity.filter(|validity| validity.unset_bits() > 0) {
        (!&validity).true_idx_iter().for_each(|row| values[row] = missing);
    }
    Some(values)
}

/// Converts and concatenates the arrays that one column was decoded into.
pub fn convert_arrays(arrays: Vec<Box<dyn Array>>, parse_as: &ParseAs) -> Option<Values> {
    let row_ranges: Vec<_> = arrays.iter().map(|array| 0..array.len()).collect();
    let mut converted_arrays: Vec<_> =
        arrays.into_iter().map(|array| convert(array, parse_as)).collect::<Option<_>>()?;
    if converted_arrays.len() == 1 {
        converted_arrays.pop()
    } else {
        Some(crate::data::io::scan::concat_row_ranges(&converted_arrays.iter().zip(row_ranges).collect::<Vec<_>>()))
    }
}
