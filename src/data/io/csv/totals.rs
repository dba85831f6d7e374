//! Detects and removes the row of totals that ends many spreadsheets and reports.

use crate::data::io::scan;
use crate::data::io::source::OpenedFile;
use crate::data::{ColumnType, DataStep, ProgressFn};
use crate::support::error::Result;

/// A total may differ from the sum by this fraction, since the cells above it may have been rounded for display.
const TOLERANCE: f64 = 0.005;
/// The fewest rows that a file with totals can have: the row of totals, and two rows above it.
const MIN_ROWS: u64 = 3;

/// Leaves out the last row if one of its numbers is the sum of the column above it. Returns whether it did.
pub fn drop_last_row_if_totals(file: &mut OpenedFile, on_progress: ProgressFn) -> Result<bool> {
    let numeric_columns = file.columns.iter().filter(|column| column.kind() == ColumnType::Number);
    let read_specs: Vec<_> = numeric_columns.map(|column| column.read_spec.clone()).collect();
    let row_count = file.rows();
    if read_specs.is_empty() || row_count < MIN_ROWS {
        return Ok(false);
    }
    let (mut sums, mut last_values) = (vec![0.0; read_specs.len()], vec![f64::NAN; read_specs.len()]);
    let default_batch_size = scan::BatchSize::Rows(None);
    scan::scan(file, 0..row_count as usize, &read_specs, default_batch_size, &mut |batch| {
        for ((sum, last_value), values) in sums.iter_mut().zip(&mut last_values).zip(&batch.columns) {
            for value in values.floats() {
                // Each value is added only when the next one arrives, so the sum leaves out the last row.
                *sum += if last_value.is_nan() { 0.0 } else { *last_value };
                *last_value = value;
            }
        }
        on_progress(DataStep::CheckingRows.progress(batch.first_row, row_count))
    })?;
    let is_total = |(sum, last_value): (&f64, &f64)| *sum != 0.0 && (sum - last_value).abs() <= TOLERANCE * sum.abs();
    if !sums.iter().zip(&last_values).any(is_total) {
        return Ok(false);
    }
    // The row stays in the source, but it is never read once its chunk's row count excludes it.
    if let Some(last_chunk_row_count) = file.chunk_row_counts.last_mut() {
        *last_chunk_row_count -= 1;
    }
    file.chunk_row_counts.retain(|row_count| *row_count > 0);
    Ok(true)
}
