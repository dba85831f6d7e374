//! A sparse matrix times a dense one, as many columns at a time as the work space has room for.

use bytemuck::{Pod, Zeroable};

use super::{CsrView, Strided, shift};
use crate::backend::cuda::driver::{Buffer, ConstPtr, GRID, Ptr};
use crate::backend::cuda::kernels::MixedKernels;
use crate::error::Result;

/// A small block spends less time waiting for its longest row.
pub const MIXED_THREADS: u32 = 128;
const LEAST_CHUNK: usize = 256;
/// Chunks are long enough for the work space to hold this many carries for each.
const CARRIES: usize = 256;
/// Columns go this many at a time or more, so that each pass starts at an aligned address.
const ALIGNMENT: usize = 16;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct MixedProduct {
    left: CsrView,
    right: ConstPtr<f32>,
    right_row_step: u64,
    right_column_step: u64,
    result: Ptr<f32>,
    result_row_step: u64,
    result_column_step: u64,
    /// [chunk][column]: the partial sums of long rows, with the columns rounded up to a multiple of four.
    carries: Ptr<f32>,
    columns: u32,
    /// Each is a log2: of the nonzeros in a chunk, of the lanes across the columns, and of the lanes that share a row.
    chunk_shift: u32,
    across_shift: u32,
    team_shift: u32,
}

impl MixedKernels {
    pub(super) fn multiply(&self, left: CsrView, right: Strided, result: Strided, work: &Buffer<u32>) -> Result<()> {
        let chunk_shift = shift((left.nonzeros as usize).div_ceil(work.len() / CARRIES).max(LEAST_CHUNK));
        let chunks = left.chunks(chunk_shift);
        let columns_with = |words: usize| (work.len() / words.max(1)).min(GRID.1) / ALIGNMENT * ALIGNMENT;
        // Turning a panel pays if its rows are each used at least once, and if it fits.
        let lies_by_columns = right.steps.1 != 1 && right.columns > 1;
        let is_turned =
            lies_by_columns && left.nonzeros as usize >= right.rows && columns_with(chunks + right.rows) > 0;
        let step = columns_with(chunks + if is_turned { right.rows } else { 0 });

        for first in (0..right.columns).step_by(step) {
            let columns = step.min(right.columns - first);
            let mut panel = Strided { address: right.column_address(first), columns, ..right };
            if is_turned {
                let (turned, grid) = (work.at(chunks * step).cast(), (right.rows.div_ceil(32), columns.div_ceil(32)));
                self.turn_panel.launch(grid, (panel.address, right.rows as u32, columns as u32, turned))?;
                panel = Strided { address: turned, steps: (columns.next_multiple_of(4), 1), ..panel };
            }
            let (width, across_shift) = match panel.steps {
                (row_step, 1) if row_step.is_multiple_of(4) => (4, shift(columns.div_ceil(4)).min(4)),
                (_, 1) => (1, shift(columns).min(5)),
                _ => (1, 0),
            };
            let team_shift = shift(left.mean_length().div_ceil(8)).clamp(across_shift, 5);
            let product = MixedProduct {
                left,
                right: panel.address,
                right_row_step: panel.steps.0 as u64,
                right_column_step: panel.steps.1 as u64,
                result: result.column_address(first),
                result_row_step: result.steps.0 as u64,
                result_column_step: result.steps.1 as u64,
                carries: work.at(0).cast(),
                columns: columns as u32,
                chunk_shift,
                across_shift,
                team_shift,
            };
            let (of_chunks, of_rows) = match width {
                4 => (&self.mixed_chunks_4, &self.mixed_rows_4),
                _ => (&self.mixed_chunks_1, &self.mixed_rows_1),
            };
            let panels = columns.div_ceil(width << across_shift);
            of_chunks.launch(((32 * chunks).div_ceil(MIXED_THREADS as usize), panels), (product,))?;
            of_rows.launch(((result.rows << team_shift).div_ceil(MIXED_THREADS as usize), panels), (product,))?;
        }
        Ok(())
    }
}
