//! Parquet files. Each column chunk is fetched with one read and decoded by polars, so the file
//! is never mapped: its pages do not count as our memory, and a truncation is an error, not a crash.

use std::cell::Cell;
use std::io::Cursor;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Once};

use polars::prelude::{ArrowField, ParquetReader, PolarsResult, SerReader, polars_ensure, polars_err};
use polars_arrow::array::Array;
use polars_arrow::datatypes::{ArrowDataType, TimeUnit};
use polars_parquet::read::{BasicDecompressor, FileMetadata, Filter, PageReader, column_iter_to_arrays};
use rayon::prelude::*;

use super::content::Content;
use super::convert::{convert_all, wide_integers};
use super::levels::LevelRule;
use super::names::quote;
use super::source::{Column, Extent, MAX_COLUMNS, Opened, Pick, Reading, Source, too_wide};
use super::text::{DayOrder, DecimalMark};
use super::{Step, Values, Watch};
use crate::error::{Error, Result};

const MAGIC: &[u8] = b"PAR1";
/// The footer's length, and the magic again.
const TRAILER: u64 = 8;

/// A text file may begin with the same four letters, but no control byte follows them there.
pub fn recognises(content: &Content) -> Result<bool> {
    let start = content.read(0..16)?;
    Ok(start.starts_with(MAGIC) && start.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()))
}

pub fn open(content: &Arc<Content>, extent: Extent, watch: Watch) -> Result<Opened> {
    let footer = footer(content)?;
    let (metadata, mut fields) = guarded(content, || {
        let mut reader = ParquetReader::new(Cursor::new(footer));
        let fields: Vec<_> = reader.schema()?.iter_values().cloned().collect();
        Ok((reader.get_metadata()?.clone(), fields))
    })?;
    if fields.len() > MAX_COLUMNS {
        return Err(too_wide(content.name(), fields.len()));
    }
    let parts: Vec<_> = metadata.row_groups.iter().map(|group| group.num_rows()).collect();
    if parts.iter().try_fold(0_usize, |sum, &rows| sum.checked_add(rows)) != Some(metadata.num_rows) {
        return Err(damaged(content, "its row counts disagree"));
    }
    if u32::try_from(metadata.num_rows).is_err() {
        let limit = crate::units::count(u32::MAX.into());
        return Err(Error::input(format!(
            "{} has more rows than the limit of {limit}. Save it with fewer",
            content.name()
        )));
    }
    for field in &mut fields {
        field.dtype = plain(&field.dtype);
    }
    let file = ParquetFile { content: content.clone(), metadata, fields };

    let (mut columns, mut set_aside) = (Vec::new(), Vec::new());
    for (position, field) in file.fields.iter().enumerate() {
        match reading_of(&field.dtype) {
            Ok(reading) => columns.push(file.column(Pick { position, reading }, extent, watch)?),
            Err(holds) => set_aside.push((field.name.to_string(), holds)),
        }
    }
    Ok(Opened { source: Box::new(file), parts, columns, set_aside, warnings: Vec::new() })
}

/// The end of the file, which describes the rest, as a file of its own.
fn footer(content: &Content) -> Result<Vec<u8>> {
    let trailer = content.read(content.len().saturating_sub(TRAILER)..content.len())?;
    let length = trailer.strip_suffix(MAGIC).and_then(|length| length.try_into().ok()).map(u32::from_le_bytes);
    let start = length.and_then(|length| content.len().checked_sub(TRAILER + u64::from(length)));
    let start = start.ok_or_else(|| damaged(content, "its end is missing"))?;
    Ok([MAGIC, &content.read(start..content.len())?].concat())
}

/// The type that holds the same values without a dictionary or a wrapper.
fn plain(dtype: &ArrowDataType) -> ArrowDataType {
    match dtype {
        ArrowDataType::Dictionary(_, values, _) => plain(values),
        ArrowDataType::Extension(extension) => plain(&extension.inner),
        // Parquet has no unit of seconds, and polars would take the stored milliseconds for them.
        ArrowDataType::Time32(_) => ArrowDataType::Time32(TimeUnit::Millisecond),
        other => other.clone(),
    }
}

/// How a type is read, or else what it holds.
fn reading_of(dtype: &ArrowDataType) -> Result<Reading, &'static str> {
    use ArrowDataType as Type;
    Ok(match dtype {
        Type::Float16 | Type::Float32 | Type::Null => Reading::Single,
        Type::Int8 | Type::Int16 | Type::Int32 | Type::Int64 | Type::Int128 | Type::Decimal(_, 0) => INTEGER,
        Type::UInt8 | Type::UInt16 | Type::UInt32 | Type::UInt64 => INTEGER,
        Type::Float64 | Type::Decimal(..) | Type::Time32(_) | Type::Time64(_) | Type::Duration(_) => DOUBLE,
        Type::Date32 | Type::Date64 | Type::Timestamp(..) => Reading::Time(DayOrder::DayFirst),
        Type::Boolean => Reading::Boolean,
        Type::Utf8View => Reading::Text(LevelRule::Typed),
        Type::BinaryView | Type::LargeBinary | Type::FixedSizeBinary(_) => return Err("raw bytes"),
        Type::Decimal256(..) => return Err("256-bit decimals"),
        _ if dtype.is_nested() => return Err("lists or records"),
        _ => return Err("a type that cannot be read"),
    })
}

const INTEGER: Reading = Reading::Integer(DecimalMark::Point);
const DOUBLE: Reading = Reading::Double(DecimalMark::Point);

struct ParquetFile {
    content: Arc<Content>,
    metadata: Arc<FileMetadata>,
    fields: Vec<ArrowField>,
}

impl ParquetFile {
    fn column(&self, pick: Pick, extent: Extent, watch: Watch) -> Result<Column> {
        let field = &self.fields[pick.position];
        // A date would come back from being a time with midnight added.
        let lossless = field.dtype != ArrowDataType::Date32;
        let mut column = Column { name: field.name.to_string(), pick, survey: None, lossless, warnings: Vec::new() };
        let is_wide =
            matches!(field.dtype, ArrowDataType::UInt64 | ArrowDataType::Int128 | ArrowDataType::Decimal(19.., 0));
        if is_wide && self.overflows(column.pick.position, extent, watch)? {
            column.pick.reading = DOUBLE;
            column.lossless = false;
            column.warnings.push(format!("column {} {}", quote(&column.name), super::text::ROUNDED));
        }
        if field.name.starts_with("__index_level_") {
            column.warnings.push(format!("column {} is a pandas index. data.drop leaves it out", quote(&column.name)));
        }
        Ok(column)
    }

    /// Whether any value of a wide integer column is past the range of an `i64`.
    fn overflows(&self, position: usize, extent: Extent, watch: Watch) -> Result<bool> {
        let groups = &self.metadata.row_groups;
        for (part, group) in groups.iter().enumerate().take(if extent == Extent::Start { 1 } else { usize::MAX }) {
            watch(Step::Checking.at(part as u64, groups.len() as u64))?;
            let arrays = self.decode(part, 0..group.num_rows(), position)?;
            let mut integers = arrays.iter().filter_map(|array| wide_integers(array.as_ref())).flatten().flatten();
            if integers.any(|integer| i64::try_from(integer).is_err()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn decode(&self, part: usize, rows: Range<usize>, position: usize) -> Result<Vec<Box<dyn Array>>> {
        let field = &self.fields[position];
        let chunk = self.metadata.row_groups[part].columns_under_root_iter(&field.name).and_then(|mut all| all.next());
        let chunk = chunk.ok_or_else(|| damaged(&self.content, "a column is missing from a row group"))?;
        let bytes = self.content.read(guarded(&self.content, || Ok(chunk.byte_range()))?)?;
        guarded(&self.content, || {
            let pages = PageReader::new(Cursor::new(bytes.into()), chunk, Vec::new(), usize::MAX);
            let (arrays, _) = column_iter_to_arrays(
                vec![BasicDecompressor::new(pages, Vec::new())],
                vec![&chunk.descriptor().descriptor.primitive_type],
                field.clone(),
                Some(Filter::Range(rows.clone())),
            )?;
            let decoded: usize = arrays.iter().map(|array| array.len()).sum();
            polars_ensure!(decoded == rows.len(), ComputeError: "a column is shorter than its row group");
            Ok(arrays)
        })
    }
}

impl Source for ParquetFile {
    fn read(&self, part: usize, rows: Range<usize>, picks: &[Pick]) -> Result<Vec<Values>> {
        let read = |pick: &Pick| {
            convert_all(self.decode(part, rows.clone(), pick.position)?, &pick.reading)
                .ok_or_else(|| damaged(&self.content, "a column is not of its stated type"))
        };
        picks.par_iter().with_max_len(1).map(read).collect()
    }
}

fn damaged(content: &Content, why: &str) -> Error {
    Error::input(format!("{} is not a readable Parquet file: {why}. Copy or export it again", content.name()))
}

thread_local! {
    static GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// polars panics on some damaged files. That is bad input, so it becomes an error and prints nothing.
fn guarded<T>(content: &Content, work: impl FnOnce() -> PolarsResult<T>) -> Result<T> {
    static QUIET: Once = Once::new();
    QUIET.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !GUARDED.get() {
                report(panic);
            }
        }));
    });
    GUARDED.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    GUARDED.set(false);
    let outcome = outcome.unwrap_or_else(|_| Err(polars_err!(ComputeError: "its data is damaged")));
    outcome.map_err(|error| damaged(content, error.to_string().lines().next().unwrap_or_default()))
}
