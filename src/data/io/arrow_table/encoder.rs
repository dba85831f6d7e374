//! Serialises record batches as an Arrow IPC file in memory, in parallel.

use std::io::{self, Write};
use std::sync::Arc;

use polars::prelude::{ArrowField, ArrowSchema, PolarsResult, polars_bail, polars_ensure};
use polars_arrow::array::Array;
use polars_arrow::io::ipc::write::{EncodedData, FileWriter, WriteOptions, encode_record_batch};
use polars_arrow::record_batch::RecordBatchT;
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use crate::support::text::quote;

/// Longer record batches are split, since the reader can decode no less than one column of one batch.
const MAX_BATCH_ROWS: usize = 1 << 18;
/// The minimum number of bytes that one thread copies.
const MIN_COPY_BYTES: usize = 1 << 20;

pub struct IpcEncoder {
    writer: FileWriter<ParallelCopyBuffer>,
    schema: Arc<ArrowSchema>,
    /// The batches that have yet to be encoded: at most one for each thread.
    pending_batches: Vec<RecordBatchT<Box<dyn Array>>>,
    /// Reusable buffers, one for each pending batch's IPC message.
    messages: Vec<EncodedData>,
}

impl IpcEncoder {
    pub fn new(fields: Vec<ArrowField>) -> PolarsResult<Self> {
        polars_ensure!(!fields.is_empty(), ComputeError: "it has no columns. Pass a table with at least one");
        let mut names = FxHashSet::default();
        if let Some(duplicate) = fields.iter().find(|field| !names.insert(field.name.clone())) {
            polars_bail!(ComputeError: "it has two columns named {}. Rename one of them", quote(&duplicate.name));
        }
        let schema: Arc<ArrowSchema> = Arc::new(fields.into_iter().map(|field| (field.name.clone(), field)).collect());
        let writer = FileWriter::try_new(
            ParallelCopyBuffer(Vec::new()),
            schema.clone(),
            /* ipc_fields */ None,
            WriteOptions::default(),
        )?;
        Ok(Self { writer, schema, pending_batches: Vec::new(), messages: Vec::new() })
    }

    /// Appends a record batch. No column may be dictionary-encoded.
    pub fn push(&mut self, row_count: usize, columns: &[Box<dyn Array>]) -> PolarsResult<()> {
        for start in (0..row_count).step_by(MAX_BATCH_ROWS) {
            let length = MAX_BATCH_ROWS.min(row_count - start);
            let slices = columns.iter().map(|column| column.sliced(start, length)).collect();
            self.pending_batches.push(RecordBatchT::try_new(length, self.schema.clone(), slices)?);
            if self.pending_batches.len() >= rayon::current_num_threads() {
                self.encode_pending()?;
            }
        }
        Ok(())
    }

    /// Completes the file and returns its bytes.
    pub fn finish(mut self) -> PolarsResult<Vec<u8>> {
        self.encode_pending()?;
        self.writer.finish()?;
        Ok(self.writer.into_inner().0)
    }

    fn encode_pending(&mut self) -> PolarsResult<()> {
        self.messages.resize_with(self.pending_batches.len(), EncodedData::default);
        let batches_with_messages = self.pending_batches.par_iter().zip(&mut self.messages);
        batches_with_messages
            .for_each(|(batch, message)| encode_record_batch(batch, &WriteOptions::default(), message));
        self.pending_batches.clear();
        self.messages.iter().try_for_each(|message| self.writer.write_encoded_record_batch(message))
    }
}

/// A buffer that copies in parallel, since a single thread would spend most of its time on page faults.
struct ParallelCopyBuffer(Vec<u8>);

impl Write for ParallelCopyBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.par_extend(bytes.par_iter().copied().with_min_len(MIN_COPY_BYTES));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
