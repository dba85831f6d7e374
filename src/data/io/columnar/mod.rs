//! Reads typed files (Parquet and Arrow), which store each column's type. polars decodes them to Arrow arrays.

pub mod arrow;
pub mod missing;
mod pages;
pub mod parquet;

use std::borrow::Cow;
use std::ops::Range;

use polars::prelude::ArrowField;
use polars_arrow::array::{Array, BinaryViewArray};
use polars_arrow::datatypes::ArrowDataType;
use rayon::prelude::*;

use super::source::{
    Column, ColumnReadSpec, MAX_COLUMNS, OpenContext, OpenedFile, ParseAs, ReadExtent, Source, too_many_columns_error,
};
use crate::data::schema::convert::{UUID_BYTES, convert_arrays, values_if_wider_than_i64};
use crate::data::schema::level_rules::LevelRule;
use crate::data::schema::text::{DateOrder, DecimalMark, ROUNDING_WARNING};
use crate::data::{DataStep, ProgressFn, Values};
use crate::support::error::{Error, Result};
use crate::support::text::quote;

// `ParseAs` has a decimal mark and a date order for parsing text. They have no effect on stored numbers and dates.
const PARSE_AS_INTEGER: ParseAs = ParseAs::Integer(DecimalMark::Point);
const PARSE_AS_F64: ParseAs = ParseAs::F64(DecimalMark::Point);
const PARSE_AS_TIME: ParseAs = ParseAs::Time(DateOrder::DayFirst);

trait ColumnarFile: Send + Sync + 'static {
    fn name(&self) -> &str;

    /// The fields, with the types that `decode` returns.
    fn fields(&self) -> &[ArrowField];

    /// Whether a row range can be decoded without decoding its whole chunk (a row group or a record batch).
    fn can_decode_row_ranges(&self) -> bool {
        false
    }

    /// Decodes `rows` of a chunk, for the column at `position`. The values may come in several consecutive arrays.
    fn decode(&self, chunk: usize, rows: Range<usize>, position: usize) -> Result<Vec<Box<dyn Array>>>;
}

struct TypedSource<F>(F);

fn open(
    file: impl ColumnarFile,
    chunk_row_counts: Vec<usize>,
    context: &OpenContext,
    on_progress: ProgressFn,
) -> Result<OpenedFile> {
    if file.fields().len() > MAX_COLUMNS {
        return Err(too_many_columns_error(file.name(), file.fields().len()));
    }
    let (mut columns, mut unusable_columns) = (Vec::new(), Vec::new());
    // Some columns' values must be checked to choose their type. A preview checks only the first chunk.
    let checked_chunk_count =
        if context.read_extent == ReadExtent::Preview { chunk_row_counts.len().min(1) } else { chunk_row_counts.len() };
    let checked_chunk_row_counts = &chunk_row_counts[..checked_chunk_count];
    for (position, field) in file.fields().iter().enumerate() {
        // Version 1 of the config format left out binary columns, even if they held text.
        let is_binary_text = !context.settings().reads_as_format_1
            && binary_column_holds_text(&file, position, checked_chunk_row_counts, on_progress)?;
        let parse_as =
            if is_binary_text { Ok(ParseAs::Text(LevelRule::NfcOnly)) } else { parse_as_for_arrow_type(&field.dtype) };
        match parse_as {
            Ok(parse_as) => columns.push(build_column(
                &file,
                ColumnReadSpec { position, parse_as },
                checked_chunk_row_counts,
                on_progress,
            )?),
            Err(description) => unusable_columns.push((field.name.to_string(), description)),
        }
    }
    Ok(OpenedFile { unusable_columns, ..OpenedFile::new(TypedSource(file), chunk_row_counts, columns) })
}

/// The type that holds the same values without dictionary encoding or an extension type. Text and binary
/// types become `Utf8View` and `BinaryView`.
pub fn decoded_type(dtype: &ArrowDataType) -> ArrowDataType {
    match dtype {
        ArrowDataType::Dictionary(_, values, _) => decoded_type(values),
        ArrowDataType::Extension(extension) => decoded_type(&extension.inner),
        ArrowDataType::Utf8 | ArrowDataType::LargeUtf8 => ArrowDataType::Utf8View,
        ArrowDataType::Binary | ArrowDataType::LargeBinary => ArrowDataType::BinaryView,
        other => other.clone(),
    }
}

/// How to read an Arrow type. For an unsupported type, the error describes what it holds.
pub fn parse_as_for_arrow_type(dtype: &ArrowDataType) -> Result<ParseAs, &'static str> {
    use ArrowDataType as Type;
    Ok(match dtype {
        Type::Float16 | Type::Float32 | Type::Null => ParseAs::F32,
        Type::Int8 | Type::Int16 | Type::Int32 | Type::Int64 | Type::Int128 | Type::Decimal(_, 0) => PARSE_AS_INTEGER,
        Type::UInt8 | Type::UInt16 | Type::UInt32 | Type::UInt64 => PARSE_AS_INTEGER,
        Type::Float64 | Type::Decimal(..) | Type::Time32(_) | Type::Time64(_) | Type::Duration(_) => PARSE_AS_F64,
        Type::Date32 | Type::Date64 | Type::Timestamp(..) => PARSE_AS_TIME,
        Type::Boolean => ParseAs::Boolean,
        Type::Utf8View => ParseAs::Text(LevelRule::NfcOnly),
        Type::Binary | Type::BinaryView | Type::LargeBinary | Type::FixedSizeBinary(_) => return Err("raw bytes"),
        Type::Decimal256(..) => return Err("256-bit decimals"),
        _ if dtype.is_nested() => return Err(super::source::NESTED_DESCRIPTION),
        _ => return Err("a type that cannot be read"),
    })
}

/// Whether a binary column holds UUIDs, or UTF-8 that its writer did not mark as text, as happens with Impala and old
/// versions of Spark.
fn binary_column_holds_text(
    file: &impl ColumnarFile,
    position: usize,
    chunk_row_counts: &[usize],
    on_progress: ProgressFn,
) -> Result<bool> {
    match file.fields()[position].dtype {
        ArrowDataType::FixedSizeBinary(UUID_BYTES) => return Ok(true),
        ArrowDataType::BinaryView => {}
        _ => return Ok(false),
    }
    let is_text = |array: &dyn Array| {
        let cells = array.as_any().downcast_ref::<BinaryViewArray>();
        cells.is_some_and(|cells| cells.iter().flatten().all(|cell| !cell.contains(&0) && str::from_utf8(cell).is_ok()))
    };
    for (chunk, &chunk_row_count) in chunk_row_counts.iter().enumerate().filter(|(_, count)| **count > 0) {
        on_progress(DataStep::CheckingRows.progress(chunk as u64, chunk_row_counts.len() as u64))?;
        // Up to 16 rows are checked before the whole chunk, so that a column of images is never decoded in full.
        for row_count in [chunk_row_count.min(16), chunk_row_count] {
            let decoded = file.decode(chunk, 0..row_count, position);
            if !decoded.is_ok_and(|arrays| arrays.iter().all(|array| is_text(&**array))) {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

fn build_column(
    file: &impl ColumnarFile,
    read_spec: ColumnReadSpec,
    chunk_row_counts: &[usize],
    on_progress: ProgressFn,
) -> Result<Column> {
    let field = &file.fields()[read_spec.position];
    // A date is parsed as a timestamp, which is not lossless: on output, it would gain a time of midnight.
    let is_lossless = field.dtype != ArrowDataType::Date32;
    let mut column = Column {
        name: field.name.to_string(),
        read_spec,
        type_stats: None,
        parses_losslessly: is_lossless,
        warnings: Vec::new(),
    };
    // `Decimal(19.., 0)` is an integer type of 19 or more digits.
    let may_exceed_i64 =
        matches!(field.dtype, ArrowDataType::UInt64 | ArrowDataType::Int128 | ArrowDataType::Decimal(19.., 0));
    if may_exceed_i64 && exceeds_i64(file, column.read_spec.position, chunk_row_counts, on_progress)? {
        column.read_spec.parse_as = PARSE_AS_F64;
        column.parses_losslessly = false;
        column.warnings.push(format!("column {} {ROUNDING_WARNING}", quote(&column.name)));
    }
    if field.name.starts_with("__index_level_") {
        column.warnings.push(format!("column {} is a pandas index", quote(&column.name)));
    }
    Ok(column)
}

/// Whether any value of an integer column is past the range of an `i64`.
fn exceeds_i64(
    file: &impl ColumnarFile,
    position: usize,
    chunk_row_counts: &[usize],
    on_progress: ProgressFn,
) -> Result<bool> {
    for (chunk, &row_count) in chunk_row_counts.iter().enumerate() {
        on_progress(DataStep::CheckingRows.progress(chunk as u64, chunk_row_counts.len() as u64))?;
        let arrays = file.decode(chunk, 0..row_count, position)?;
        let wide_arrays = arrays.iter().filter_map(|array| values_if_wider_than_i64(array.as_ref()));
        // The first `flatten` joins the arrays, and the second drops the nulls.
        let mut integers = wide_arrays.flatten().flatten();
        if integers.any(|integer| i64::try_from(integer).is_err()) {
            return Ok(true);
        }
    }
    Ok(false)
}

impl<F: ColumnarFile> Source for TypedSource<F> {
    fn can_decode_row_ranges(&self) -> bool {
        self.0.can_decode_row_ranges()
    }

    fn read(&self, chunk: usize, rows: Range<usize>, read_specs: &[ColumnReadSpec]) -> Result<Vec<Cow<'_, Values>>> {
        let read = |read_spec: &ColumnReadSpec| {
            let values = convert_arrays(self.0.decode(chunk, rows.clone(), read_spec.position)?, &read_spec.parse_as);
            values.map(Cow::Owned).ok_or_else(|| {
                Error::input(format!("{} has a column that is not of its stated type. Export it again", self.0.name()))
            })
        };
        read_specs.par_iter().with_max_len(1).map(read).collect()
    }
}
