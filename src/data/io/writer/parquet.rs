//! Writes Parquet output, with one row group for each batch.

use std::io::{self, Write};

use polars::io::parquet::write::{BatchedWriter, get_encodings};
use polars::prelude::{
    BooleanChunked, Column, CompatLevel, DataFrame, Float32Chunked, Float64Chunked, Int64Chunked, IntoColumn,
    ParquetWriter, PolarsError, PolarsResult, SchemaExt, StringChunked, TimeUnit,
};
use polars_parquet::write::{
    CompressedPage, CompressionOptions, ParquetType, StatisticsOptions, Version, WriteOptions, array_to_columns,
    compress,
};
use rayon::prelude::*;

use super::TableWriter;
use crate::data::{Batch, ColumnType, Field, Values};

pub struct ParquetOutput<'a> {
    fields: &'a [Field],
    /// Moved into `writer` when the first batch arrives, since that batch determines the numeric columns' types.
    out: Option<&'a mut dyn Write>,
    writer: Option<BatchedWriter<&'a mut dyn Write>>,
}

impl<'a> ParquetOutput<'a> {
    pub fn new(out: &'a mut dyn Write, fields: &'a [Field]) -> Self {
        Self { fields, out: Some(out), writer: None }
    }
}

impl TableWriter for ParquetOutput<'_> {
    fn write(&mut self, batch: &Batch) -> io::Result<()> {
        let columns = self.fields.par_iter().zip(&batch.columns).map(|(field, values)| polars_column(field, values));
        let frame = DataFrame::new(batch.rows, columns.collect()).map_err(to_io_error)?;
        if let Some(out) = self.out.take() {
            self.writer = Some(ParquetWriter::new(out).batched(frame.schema()).map_err(to_io_error)?);
        }
        let Some(writer) = self.writer.as_mut().filter(|_| batch.rows > 0) else { return Ok(()) };
        let pages = compress_columns(&frame, writer.parquet_schema().fields()).map_err(to_io_error)?;
        writer.write_row_group(batch.rows as u64, &pages).map_err(to_io_error)
    }

    fn finish(&mut self) -> io::Result<()> {
        if self.writer.is_none() {
            self.write(&Batch::empty(self.fields))?;
        }
        self.writer.iter().try_for_each(|writer| writer.finish().map(drop)).map_err(to_io_error)
    }
}

/// Encodes and compresses each column's Parquet pages, in parallel. polars' own `write_batch` would compress them all
/// on one thread.
fn compress_columns(frame: &DataFrame, types: &[ParquetType]) -> PolarsResult<Vec<Vec<CompressedPage>>> {
    // These options must match polars' defaults, with which `ParquetOutput::write` creates its `ParquetWriter`.
    let options = WriteOptions {
        statistics: StatisticsOptions::default(),
        version: Version::V1,
        compression: CompressionOptions::Zstd(None),
        data_page_size: None,
    };
    let encodings = get_encodings(&frame.schema().to_arrow(CompatLevel::newest()));
    let compress_column = |(position, column): (usize, &Column)| -> PolarsResult<Vec<CompressedPage>> {
        let array = column.as_materialized_series().rechunk().to_arrow(/* chunk */ 0, CompatLevel::newest());
        let pages = array_to_columns(array, types[position].clone(), options, &encodings[position])?;
        pages.into_iter().flatten().map(|page| Ok(compress(page?, Vec::new(), options.compression)?)).collect()
    };
    frame.columns().par_iter().enumerate().map(compress_column).collect()
}

pub fn polars_column(field: &Field, values: &Values) -> Column {
    let column = match values {
        Values::F32(numbers) => {
            numbers.iter().map(|&number| (!number.is_nan()).then_some(number)).collect::<Float32Chunked>().into_column()
        }
        Values::F64(numbers) => {
            numbers.iter().map(|&number| (!number.is_nan()).then_some(number)).collect::<Float64Chunked>().into_column()
        }
        Values::I64(integers) => {
            let integers = integers.iter().map(|&integer| (integer != Values::MISSING_INTEGER).then_some(integer));
            match field.kind {
                ColumnType::Boolean => integers.map(|flag| Some(flag? != 0)).collect::<BooleanChunked>().into_column(),
                ColumnType::Time => {
                    integers.collect::<Int64Chunked>().into_datetime(TimeUnit::Microseconds, None).into_column()
                }
                _ => integers.collect::<Int64Chunked>().into_column(),
            }
        }
        Values::Text { codes, levels } => {
            let cells = codes.iter().map(|&code| levels.get(code as usize).map(String::as_str));
            cells.collect::<StringChunked>().into_column()
        }
    };
    column.with_name(field.name.as_str().into())
}

pub fn to_io_error(error: PolarsError) -> io::Error {
    io::Error::other(error.to_string())
}
