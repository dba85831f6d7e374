//! Reads Parquet files. Each column chunk is fetched with one read and decoded by polars, so the file is never
//! memory-mapped. The file therefore does not count towards the process's resident memory. If it is truncated while it
//! is being read, the result is an error rather than a crash.

use std::io::Cursor;
use std::ops::Range;
use std::sync::Arc;

use polars::prelude::{ArrowField, ParquetReader, PolarsResult, SerReader, polars_ensure};
use polars_arrow::array::Array;
use polars_arrow::datatypes::{ArrowDataType, TimeUnit};
use polars_parquet::parquet::read::PageMetaData;
use polars_parquet::parquet::schema::types::PhysicalType;
use polars_parquet::read::{BasicDecompressor, FileMetadata, Filter, PageReader, column_iter_to_arrays};
use rustc_hash::FxHashSet;

use super::pages::Pages;
use super::{ColumnarFile, decoded_type};
use crate::data::ProgressFn;
use crate::data::io::content::Content;
use crate::data::io::panics;
use crate::data::io::source::{OpenContext, OpenedFile};
use crate::support::error::{Error, Result};
use crate::support::text::quote;

const MAGIC: &[u8] = b"PAR1";
/// A file ends with the footer's length and the magic bytes.
const TRAILER_BYTES: u64 = 8;

pub fn open(content: &Arc<Content>, context: &OpenContext, on_progress: ProgressFn) -> Result<OpenedFile> {
    let footer = read_footer(content)?;
    let (metadata, mut fields) = try_read(content, || {
        let mut reader = ParquetReader::new(Cursor::new(footer));
        let fields: Vec<_> = reader.schema()?.iter_values().cloned().collect();
        Ok((reader.get_metadata()?.clone(), fields))
    })?;
    let rows_per_group: Vec<_> = metadata.row_groups.iter().map(|group| group.num_rows()).collect();
    if rows_per_group.iter().try_fold(0_usize, |sum, &rows| sum.checked_add(rows)) != Some(metadata.num_rows) {
        return Err(damaged_error(content, "its row counts disagree"));
    }
    if u32::try_from(metadata.num_rows).is_err() {
        let limit = crate::support::units::count(u32::MAX.into());
        return Err(Error::input(format!(
            "{} has more rows than the limit of {limit}. Save it with fewer",
            content.name()
        )));
    }
    let leaf_types = metadata.schema().columns().iter().map(|leaf| &leaf.descriptor.primitive_type);
    let int96_columns: FxHashSet<_> =
        leaf_types.filter(|leaf| leaf.physical_type == PhysicalType::Int96).map(|leaf| &leaf.field_info.name).collect();
    for field in &mut fields {
        field.dtype = match decoded_type(&field.dtype) {
            // Parquet has no unit of seconds, and polars would read the stored milliseconds as seconds.
            ArrowDataType::Time32(_) => ArrowDataType::Time32(TimeUnit::Millisecond),
            // Spark's INT96 timestamps are read as microseconds. If they were read as nanoseconds, polars would turn
            // any time before 1677 or after 2262 into the maximum time.
            ArrowDataType::Timestamp(_, zone) if int96_columns.contains(&field.name) => {
                ArrowDataType::Timestamp(TimeUnit::Microsecond, zone)
            }
            other => other,
        };
    }
    super::open(ParquetFile { content: content.clone(), metadata, fields }, rows_per_group, context, on_progress)
}

/// Reads the footer metadata, prefixed with the magic bytes so that it parses as a Parquet file.
fn read_footer(content: &Content) -> Result<Vec<u8>> {
    let trailer = content.read(content.len().saturating_sub(TRAILER_BYTES)..content.len())?;
    let footer_length = trailer.strip_suffix(MAGIC).and_then(|bytes| bytes.try_into().ok()).map(u32::from_le_bytes);
    let start = footer_length.and_then(|length| content.len().checked_sub(TRAILER_BYTES + u64::from(length)));
    let start = start.ok_or_else(|| damaged_error(content, "its end is missing"))?;
    Ok([MAGIC, &content.read(start..content.len())?].concat())
}

struct ParquetFile {
    content: Arc<Content>,
    metadata: Arc<FileMetadata>,
    fields: Vec<ArrowField>,
}

impl ColumnarFile for ParquetFile {
    fn name(&self) -> &str {
        self.content.name()
    }

    fn fields(&self) -> &[ArrowField] {
        &self.fields
    }

    fn can_decode_row_ranges(&self) -> bool {
        true
    }

    fn decode(&self, row_group: usize, rows: Range<usize>, position: usize) -> Result<Vec<Box<dyn Array>>> {
        let field = &self.fields[position];
        let column_chunk = self.metadata.row_groups[row_group]
            .columns_under_root_iter(&field.name)
            .and_then(|mut chunks| chunks.next());
        let column_chunk =
            column_chunk.ok_or_else(|| damaged_error(&self.content, "a column is missing from a row group"))?;
        let chunk_byte_range = try_read(&self.content, || Ok(column_chunk.byte_range()))?;
        let group_row_count = self.metadata.row_groups[row_group].num_rows();
        // If only some of the row group's rows are wanted, try to read only the Parquet data pages that hold them.
        let is_partial_read = (1..group_row_count).contains(&rows.len());
        let needed_pages = is_partial_read.then(|| Pages::covering(&self.content, chunk_byte_range.clone(), &rows));
        let pages = needed_pages.flatten().unwrap_or_else(|| Pages::all(chunk_byte_range, group_row_count));
        let bytes = pages.read(&self.content)?;
        let rows_within_pages = rows.start - pages.rows.start..rows.end - pages.rows.start;
        let arrays = panics::catch_panics(|| {
            let page_metadata = PageMetaData { num_values: pages.rows.len() as i64, ..column_chunk.into() };
            let page_reader = PageReader::new_with_page_meta(
                Cursor::new(bytes.into()),
                page_metadata,
                /* scratch */ Vec::new(),
                /* max_page_size */ usize::MAX,
            );
            let (arrays, _) = column_iter_to_arrays(
                vec![BasicDecompressor::new(page_reader, /* buffer */ Vec::new())],
                vec![&column_chunk.descriptor().descriptor.primitive_type],
                field.clone(),
                Some(Filter::Range(rows_within_pages.clone())),
            )?;
            let decoded_row_count: usize = arrays.iter().map(|array| array.len()).sum();
            polars_ensure!(decoded_row_count == rows.len(), ComputeError: "a column is shorter than its row group");
            PolarsResult::Ok(arrays)
        });
        arrays.map_err(|why| {
            Error::input(format!(
                "{} is not a readable Parquet file in column {}: {why}. Copy or export it again, or leave that column \
                 out with data.drop",
                self.content.name(),
                quote(&field.name),
            ))
        })
    }
}

fn damaged_error(content: &Content, why: &str) -> Error {
    Error::input(format!("{} is not a readable Parquet file: {why}. Copy or export it again", content.name()))
}

fn try_read<T>(content: &Content, work: impl FnOnce() -> PolarsResult<T>) -> Result<T> {
    panics::catch_panics(work).map_err(|why| damaged_error(content, &why))
}
