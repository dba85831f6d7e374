//! Arrow tables in memory, which can be read wherever a file can.
//!
//! A table is held as the bytes of an Arrow IPC file. It gets a virtual path, which is valid in this process until the
//! table is dropped. A training run stores a copy of those bytes, so the table and the stored copy are read by the same
//! code, and have the same column types and hash.

mod encoder;
mod stream;

use std::io::Cursor;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use polars::prelude::{ArrowField, PolarsResult, polars_bail, polars_err};
use polars_arrow::array::{Array, StructArray, new_empty_array, new_null_array};
use polars_arrow::datatypes::ArrowDataType;
use polars_arrow::io::ipc::read::{FileReader, get_row_count_from_blocks, read_file_metadata};

use self::encoder::IpcEncoder;
pub use self::stream::ArrowStream;
use super::columnar::arrow::convert_array;
use super::columnar::decoded_type;
use super::libsvm;
use super::panics::catch_panics;
use crate::data::{Batch, Field, OutputFormat, table_writer};
use crate::support::error::{Error, Result};
use crate::support::files;

/// The tables that [`ArrowTable::find_in_memory`] can look up by virtual path.
static LIVE_TABLES: Mutex<Vec<Weak<IpcTable>>> = Mutex::new(Vec::new());
static NEXT_TABLE_ID: AtomicU64 = AtomicU64::new(1);

/// An in-memory table. Clones share the data.
#[derive(Clone)]
pub struct ArrowTable(Arc<IpcTable>);

struct IpcTable {
    path: PathBuf,
    bytes: Vec<u8>,
    column_names: Vec<String>,
    row_count: u64,
}

impl ArrowTable {
    /// Copies a stream of record batches into a new table, and releases the stream.
    pub fn of_stream(stream: ArrowStream) -> Result<Self> {
        let bytes = catch_panics(|| Self::stream_to_ipc_bytes(stream));
        Self::of_ipc_bytes(bytes.map_err(|why| Error::input(format!("cannot read the Arrow stream: {why}")))?)
    }

    fn stream_to_ipc_bytes(stream: ArrowStream) -> PolarsResult<Vec<u8>> {
        // In the stream of a table, each batch is one struct array, whose fields are the table's columns.
        let (batch_field, batches) = stream.import()?;
        let ArrowDataType::Struct(fields) = batch_field.dtype else {
            polars_bail!(ComputeError: "it holds a single column. Pass a table or a data frame");
        };
        let mut stored_fields = Vec::new();
        for field in fields {
            let dtype = to_storable(new_empty_array(field.dtype))?.dtype().clone();
            stored_fields.push(ArrowField::new(field.name, dtype, /* is_nullable */ true));
        }
        let mut encoder = IpcEncoder::new(stored_fields)?;
        for batch in batches {
            let batch = batch?;
            let batch = batch.as_any().downcast_ref::<StructArray>();
            let batch = batch.ok_or_else(|| polars_err!(ComputeError: "a batch does not match the schema"))?;
            let columns = batch.values().iter().cloned().map(to_storable).collect::<PolarsResult<Vec<_>>>()?;
            encoder.push(batch.len(), &columns)?;
        }
        encoder.finish()
    }

    /// Builds a table of results, such as predictions. Its columns have the same types as they would in a Parquet
    /// output file.
    pub fn of_batches(fields: &[Field], batches: &[Batch]) -> Result<Self> {
        let mut bytes = Vec::new();
        let mut writer = table_writer(&mut bytes, OutputFormat::Arrow, fields);
        let result = batches.iter().try_for_each(|batch| writer.write(batch)).and_then(|()| writer.finish());
        result.map_err(|why| Error::input(format!("cannot make a table of the results: {why}")))?;
        drop(writer);
        Self::of_ipc_bytes(bytes)
    }

    /// Wraps the bytes of an Arrow IPC file that this program wrote.
    pub fn of_ipc_bytes(bytes: Vec<u8>) -> Result<Self> {
        let mut reader = Cursor::new(&bytes);
        let (column_names, row_count) = catch_panics(|| -> PolarsResult<(Vec<String>, u64)> {
            let metadata = read_file_metadata(&mut reader)?;
            let row_count = get_row_count_from_blocks(&mut reader, &metadata.blocks)?;
            Ok((metadata.schema.iter_names().map(ToString::to_string).collect(), row_count as u64))
        })
        .map_err(|why| Error::other(format!("cannot make a table: {why}")))?;
        let path = files::in_memory_path(NEXT_TABLE_ID.fetch_add(1, Ordering::Relaxed));
        let table = Arc::new(IpcTable { path, bytes, column_names, row_count });
        let mut live_tables = LIVE_TABLES.lock().unwrap_or_else(PoisonError::into_inner);
        live_tables.retain(|table| table.strong_count() > 0);
        live_tables.push(Arc::downgrade(&table));
        Ok(Self(table))
    }

    /// Finds the in-memory table with this path. Returns `None` for a file's path, and an error if the table has been
    /// dropped.
    pub fn find_in_memory(path: &Path) -> Result<Option<Self>> {
        if !files::is_in_memory_path(path) {
            return Ok(None);
        }
        let live_tables = LIVE_TABLES.lock().unwrap_or_else(PoisonError::into_inner);
        match live_tables.iter().filter_map(Weak::upgrade).find(|table| table.path == path) {
            Some(table) => Ok(Some(Self(table))),
            None => Err(Error::input(format!("{} no longer exists. Pass the table again", path.display()))),
        }
    }

    /// The virtual path, which stands for the table in a config or a request, in this process only.
    pub fn virtual_path(&self) -> &Path {
        &self.0.path
    }

    pub fn column_names(&self) -> &[String] {
        &self.0.column_names
    }

    pub fn row_count(&self) -> u64 {
        self.0.row_count
    }

    /// The BLAKE3 hash of the table's bytes. A run that trains on the table records this as its data hash.
    pub fn hash(&self) -> String {
        blake3::Hasher::new().update_rayon(self.as_ref()).finalize().to_string()
    }

    pub fn to_stream(&self) -> Result<ArrowStream> {
        let mut bytes = Cursor::new(self.clone());
        let metadata = catch_panics(|| read_file_metadata(&mut bytes))
            .map_err(|why| Error::other(format!("cannot export {}: {why}", self.virtual_path().display())))?;
        let dtype = ArrowDataType::Struct(metadata.schema.iter_values().cloned().collect());
        let batch_field = ArrowField::new("".into(), dtype.clone(), /* is_nullable */ false);
        let batches = FileReader::new(bytes, metadata, /* projection */ None, /* limit */ None).map(
            move |batch| -> PolarsResult<Box<dyn Array>> {
                let batch = batch?;
                Ok(StructArray::try_new(dtype.clone(), batch.height(), batch.into_arrays(), /* validity */ None)?
                    .boxed())
            },
        );
        Ok(ArrowStream::export(batch_field, Box::new(batches)))
    }
}

/// The table as an Arrow IPC file.
impl AsRef<[u8]> for ArrowTable {
    fn as_ref(&self) -> &[u8] {
        &self.0.bytes
    }
}

/// Converts a column to a form that can be stored. A dictionary is decoded, since a stream may have a new dictionary in
/// each batch and an IPC file may not. Hothouse reads no nested column other than a sparse matrix, so any other nested
/// column is replaced with a placeholder: a list column in which every value is null.
fn to_storable(array: Box<dyn Array>) -> PolarsResult<Box<dyn Array>> {
    let dtype = decoded_type(array.dtype());
    if dtype.is_nested() && !libsvm::is_sparse_type(&dtype) {
        let item = ArrowField::new("item".into(), ArrowDataType::Int8, /* is_nullable */ true);
        return Ok(new_null_array(ArrowDataType::LargeList(Box::new(item)), array.len()));
    }
    if matches!(array.dtype(), ArrowDataType::Dictionary(..)) { convert_array(array, &dtype) } else { Ok(array) }
}

#[cfg(test)]
mod tests;
