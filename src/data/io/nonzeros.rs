//! Scans that skip a sparse file's zeros, so that their cost is proportional to the number of nonzeros.

use std::borrow::Cow;
use std::ops::Range;

use rayon::prelude::*;

use super::source::ColumnReadSpec;
use crate::data::{Batch, Table, Values};
use crate::support::error::Result;

/// The `ColumnReadSpec::position` of a LibSVM file's label column.
const LIBSVM_LABEL_POSITION: usize = 0;

/// Some of a batch's columns in compressed sparse column (CSC) form. NaN is a missing value. Every batch of a file
/// stores the same columns this way. Those columns are left empty in the [`Batch`] itself.
#[derive(Debug, Default)]
pub struct Nonzeros {
    /// For each of the batch's columns, whether it is stored here.
    is_sparse_column: Vec<bool>,
    /// Where each column's entries start in `rows` and `values`.
    starts: Vec<usize>,
    rows: Vec<u32>,
    values: Vec<f64>,
}

impl Nonzeros {
    /// Builds the columns by counting sort. `entries` yields `(row, column, value)` in row order. It is called twice,
    /// and must yield the same entries both times.
    pub fn from_entries<I: Iterator<Item = (u32, usize, f64)>>(
        is_sparse_column: Vec<bool>,
        entries: impl Fn() -> I,
    ) -> Self {
        let entries = || entries().filter(|&(.., value)| value != 0.0);
        // A column's count is stored at `column + 2`, so after the prefix sum `starts[column + 1]` is the column's
        // write cursor. Once the entries are placed, it is the start of the next column.
        let mut starts = vec![0; is_sparse_column.len() + 2];
        entries().for_each(|(_, column, _)| starts[column + 2] += 1);
        (2..starts.len()).for_each(|index| starts[index] += starts[index - 1]);
        let entry_count = starts[starts.len() - 1];
        let (mut rows, mut values) = (vec![0; entry_count], vec![0.0; entry_count]);
        entries().for_each(|(row, column, value)| {
            let cursor = &mut starts[column + 1];
            (rows[*cursor], values[*cursor]) = (row, value);
            *cursor += 1;
        });
        Self { is_sparse_column, starts, rows, values }
    }

    /// The column's ascending row indices and their values, if the column is stored here.
    pub fn column(&self, column: usize) -> Option<(&[u32], &[f64])> {
        let entries = self.is_sparse_column.get(column)?.then(|| self.starts[column]..self.starts[column + 1])?;
        Some((&self.rows[entries.clone()], &self.values[entries]))
    }

    /// A cell's value, which is 0 if it has no entry. `None` if the column is not stored here.
    pub fn value(&self, column: usize, row: usize) -> Option<f64> {
        let (rows, values) = self.column(column)?;
        Some(rows.binary_search(&(row as u32)).map_or(0.0, |index| values[index]))
    }

    pub fn has_columns(&self) -> bool {
        self.is_sparse_column.contains(&true)
    }

    /// A column of the batch, with its zeros filled in if they were left out.
    pub fn to_dense<'a>(&self, batch: &'a Batch, column: usize) -> Cow<'a, Values> {
        let Some((rows, values)) = self.column(column) else { return Cow::Borrowed(&batch.columns[column]) };
        let mut dense = vec![0.0; batch.rows];
        rows.iter().zip(values).for_each(|(&row, &value)| dense[row as usize] = value);
        Cow::Owned(Values::F64(dense))
    }
}

/// A part of the file that decodes independently.
struct FileChunk {
    index: usize,
    /// The chunk's rows, numbered from the start of the file.
    rows: Range<usize>,
}

impl Table {
    pub fn is_sparse(&self) -> bool {
        self.file.source.is_sparse()
    }

    /// Visits the rows in batches, with one column for each of `requests`. A sparse file yields one batch per chunk,
    /// and its chunks that overlap none of `row_ranges` are skipped. Any other file is read in full by
    /// [`Table::scan_unfiltered`].
    pub(in crate::data) fn scan_nonzeros(
        &self,
        row_ranges: Option<&[Range<usize>]>,
        requests: &[ColumnReadSpec],
        visit: &mut dyn FnMut(&Batch, &Nonzeros) -> Result<()>,
    ) -> Result<()> {
        if !self.is_sparse() {
            return self.scan_unfiltered(requests, &mut |batch| visit(batch, &Nonzeros::default()));
        }
        self.check_unchanged()?;
        // The file's reader does not know the derived (computed) columns. LibSVM's label column is requested in place
        // of each of them, because it is never stored sparsely. They are then read with the other dense columns below.
        let to_source_request = |request: &ColumnReadSpec| ColumnReadSpec {
            position: if request.derived_index().is_some() { LIBSVM_LABEL_POSITION } else { request.position },
            ..request.clone()
        };
        let source_requests = Vec::from_iter(requests.iter().map(to_source_request));
        let decode = |chunk: &FileChunk| {
            let nonzeros = self.file.source.read_nonzeros(chunk.index, &source_requests);
            let dense_columns = Vec::from_iter((0..requests.len()).filter(|&column| nonzeros.column(column).is_none()));
            let dense_requests = Vec::from_iter(dense_columns.iter().map(|&column| requests[column].clone()));
            let dense_values = self.file.read(chunk.index, 0..chunk.rows.len(), &dense_requests)?;
            let mut columns = vec![Values::F64(Vec::new()); requests.len()];
            dense_columns
                .into_iter()
                .zip(dense_values)
                .for_each(|(column, values)| columns[column] = values.into_owned());
            Ok((Batch { first_row: chunk.rows.start as u64, rows: chunk.rows.len(), columns }, nonzeros))
        };
        let all_chunks = self.file.chunk_row_counts.iter().enumerate().scan(0, |next_row, (index, &row_count)| {
            let rows = *next_row..*next_row + row_count;
            *next_row = rows.end;
            Some(FileChunk { index, rows })
        });
        let has_wanted_rows = |chunk: &FileChunk| {
            let overlaps_chunk = |range: &Range<usize>| range.start < chunk.rows.end && chunk.rows.start < range.end;
            !chunk.rows.is_empty() && row_ranges.is_none_or(|ranges| ranges.iter().any(overlaps_chunk))
        };
        let wanted_chunks = Vec::from_iter(all_chunks.filter(has_wanted_rows));
        for one_per_thread in wanted_chunks.chunks(rayon::current_num_threads()) {
            for (batch, nonzeros) in one_per_thread.par_iter().map(decode).collect::<Result<Vec<_>>>()? {
                visit(&batch, &nonzeros)?;
            }
        }
        Ok(())
    }
}
