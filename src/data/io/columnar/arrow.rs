//! Reads Arrow IPC. The file format (Feather) is read one column of one batch at a time. The stream format has no
//! index, so it is loaded into memory.

use std::io::BufReader;
use std::ops::Range;
use std::sync::Arc;

use polars::prelude::{
    ArrowField, ArrowSchema, CompatLevel, DataType, PolarsResult, Series, polars_ensure, polars_err,
};
use polars_arrow::array::Array;
use polars_arrow::datatypes::ArrowDataType;
use polars_arrow::io::ipc::IpcSchema;
use polars_arrow::io::ipc::read::{
    Dictionaries, FileMetadata, StreamReader, StreamState, get_row_count_from_blocks, read_batch,
    read_file_dictionaries, read_file_metadata, read_stream_metadata,
};

use super::{ColumnarFile, decoded_type};
use crate::data::io::content::Content;
use crate::data::io::libsvm;
use crate::data::io::panics::catch_panics;
use crate::data::io::source::{OpenContext, OpenedFile, ReadExtent};
use crate::data::{DataStep, ProgressFn};
use crate::support::error::{Error, Result};

const FILE_FORMAT_MAGIC: &[u8] = b"ARROW1";

struct ArrowFile {
    content: Arc<Content>,
    fields: Vec<ArrowField>,
    batches: BatchStorage,
}

enum BatchStorage {
    /// The file format, whose footer locates each batch.
    Indexed(Box<FileMetadata>, Dictionaries),
    /// The stream format: each batch's columns.
    InMemory(Vec<Vec<Box<dyn Array>>>),
}

pub fn open(content: &Arc<Content>, context: &OpenContext, on_progress: ProgressFn) -> Result<OpenedFile> {
    let is_file_format = content.read(0..FILE_FORMAT_MAGIC.len() as u64)? == FILE_FORMAT_MAGIC;
    let (file, rows_per_batch) =
        if is_file_format { open_file_format(content)? } else { load_stream_format(content, context, on_progress)? };
    // One column may hold a sparse matrix, whose features are then added as columns of their own.
    let Some(sparse_position) = file.fields.iter().position(libsvm::is_sparse_column) else {
        return super::open(file, rows_per_batch, context, on_progress);
    };
    let mut sparse_arrays = Vec::new();
    for (batch_index, &row_count) in rows_per_batch.iter().enumerate() {
        on_progress(DataStep::CheckingRows.progress(batch_index as u64, rows_per_batch.len() as u64))?;
        sparse_arrays.extend(file.decode(batch_index, 0..row_count, sparse_position)?);
    }
    let without_sparse_features = super::open(file, rows_per_batch, context, on_progress)?;
    libsvm::add_sparse_features(without_sparse_features, content.name(), &sparse_arrays)
}

/// Reads only the footer, the batches' headers and the dictionaries. Also returns the number of rows in each batch.
fn open_file_format(content: &Arc<Content>) -> Result<(ArrowFile, Vec<usize>)> {
    let mut reader = BufReader::new(content.reader());
    let mut metadata = try_read(content, || read_file_metadata(&mut reader))?;
    // The footer has one "block" for each batch, which says where the batch is.
    let mut count_rows = |block| {
        usize::try_from(get_row_count_from_blocks(&mut reader, std::slice::from_ref(block))?)
            .map_err(|_| polars_err!(ComputeError: "a batch has a negative number of rows"))
    };
    let rows_per_batch = try_read(content, || metadata.blocks.iter().map(&mut count_rows).collect())?;
    let fields = strip_extension_types(content, Arc::make_mut(&mut metadata.schema), &metadata.ipc_schema)?;
    let dictionaries =
        try_read(content, || read_file_dictionaries(&mut reader, &metadata, &mut Vec::new(), Default::default()))?;
    let batches = BatchStorage::Indexed(Box::new(metadata), dictionaries);
    Ok((ArrowFile { content: content.clone(), fields, batches }, rows_per_batch))
}

/// Loads every batch, or only the first for a preview. Also returns the number of rows in each loaded batch.
fn load_stream_format(
    content: &Arc<Content>,
    context: &OpenContext,
    on_progress: ProgressFn,
) -> Result<(ArrowFile, Vec<usize>)> {
    let mut reader = BufReader::new(content.reader());
    let mut metadata = try_read(content, || read_stream_metadata(&mut reader))?;
    let fields = strip_extension_types(content, &mut metadata.schema, &metadata.ipc_schema)?;
    // The clone shares its position with `reader`, so it shows how far the stream has been read.
    let progress_reader = reader.get_ref().clone();
    let mut stream = StreamReader::new(reader, metadata, /* projection */ None);
    let (mut batches, mut rows_per_batch) = (Vec::new(), Vec::new());
    while let Some(StreamState::Some(batch)) = try_read(content, || stream.next().transpose())? {
        on_progress(DataStep::Unpacking.progress(progress_reader.position(), content.len()))?;
        rows_per_batch.push(batch.height());
        batches.push(batch.into_arrays());
        if context.read_extent == ReadExtent::Preview {
            break;
        }
    }
    Ok((ArrowFile { content: content.clone(), fields, batches: BatchStorage::InMemory(batches) }, rows_per_batch))
}

/// Strips extension types from `schema`, since polars cannot build a `Series` of such a type. Returns the fields, each
/// with the type that its values are decoded to.
fn strip_extension_types(
    content: &Content,
    schema: &mut ArrowSchema,
    ipc_schema: &IpcSchema,
) -> Result<Vec<ArrowField>> {
    // `schema` has only one field for each name, whereas `ipc_schema` has every field. If their lengths differ, a name
    // is repeated.
    if schema.len() != ipc_schema.fields.len() {
        return Err(Error::input(format!("{} has two columns of one name. Rename one of them", content.name())));
    }
    for field in schema.iter_values_mut() {
        if let ArrowDataType::Extension(extension) = &field.dtype {
            field.dtype = extension.inner.clone();
        }
    }
    Ok(schema.iter_values().map(|field| ArrowField { dtype: decoded_type(&field.dtype), ..field.clone() }).collect())
}

impl ColumnarFile for ArrowFile {
    fn name(&self) -> &str {
        self.content.name()
    }

    fn fields(&self) -> &[ArrowField] {
        &self.fields
    }

    /// Each record batch is one chunk.
    fn decode(&self, chunk: usize, rows: Range<usize>, position: usize) -> Result<Vec<Box<dyn Array>>> {
        try_read(&self.content, || {
            let array = match &self.batches {
                BatchStorage::InMemory(batches) => batches[chunk].get(position).cloned(),
                BatchStorage::Indexed(metadata, dictionaries) => {
                    let (file, projection) = (&mut self.content.reader(), Some(&[position][..]));
                    let [message_scratch, data_scratch] = &mut [Vec::new(), Vec::new()];
                    // The default of polars' flag type is true.
                    let validates_data = Default::default();
                    let (row_limit, force_zero_offset) = (None, false);
                    read_batch(
                        file,
                        dictionaries,
                        metadata,
                        projection,
                        row_limit,
                        chunk,
                        force_zero_offset,
                        message_scratch,
                        data_scratch,
                        validates_data,
                    )?
                    .into_arrays()
                    .pop()
                }
            };
            let array = array.ok_or_else(|| polars_err!(ComputeError: "a column is missing from a batch"))?;
            polars_ensure!(array.len() >= rows.end, ComputeError: "a column is shorter than its batch");
            Ok(vec![convert_array(array.sliced(rows.start, rows.len()), &self.fields[position].dtype)?])
        })
    }
}

/// Converts `array` to `dtype`, by decoding a dictionary or by changing any string layout to the `Utf8View` that polars
/// uses.
pub fn convert_array(array: Box<dyn Array>, dtype: &ArrowDataType) -> PolarsResult<Box<dyn Array>> {
    if array.dtype() == dtype {
        return Ok(array);
    }
    let series = Series::from_arrow("".into(), array)?;
    let series = if *dtype == ArrowDataType::Utf8View { series.cast(&DataType::String)? } else { series };
    Ok(series.rechunk().to_arrow(/* chunk */ 0, CompatLevel::newest()))
}

/// Runs one of polars' readers, and turns an error or a panic into a message about the file.
fn try_read<T>(content: &Content, work: impl FnOnce() -> PolarsResult<T>) -> Result<T> {
    catch_panics(work).map_err(|why| {
        Error::input(format!(
            "{} is not a readable Arrow file: {why}. Copy it again, or save it as Parquet",
            content.name()
        ))
    })
}
