//! Launches the kernels that transpose a CSR matrix. `kernels/matrix/transpose.cu` explains the algorithm.

use bytemuck::{Pod, Zeroable};

use super::CsrView;
use crate::engine::backend::cuda::driver::{Buffer, Ptr};
use crate::engine::backend::cuda::kernels::TransposeKernels;
use crate::support::error::Result;

/// The nonzeros are divided into segments, one per warp. Each segment has a write cursor (its next position in the
/// result) for every column. With more segments than this, the parts of the result that are being written at one
/// time no longer fit in the cache.
const MAX_SEGMENTS: usize = 512;
const MIN_SEGMENT_LENGTH: usize = 1024;

/// The transposition of one range of a matrix's columns.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct TransposePass {
    source: CsrView,
    /// The result's CSR arrays. `starts` points to the offset of the result's row `first_column`.
    starts: Ptr<u64>,
    indices: Ptr<u32>,
    values: Ptr<f32>,
    /// The write cursors, by segment and then by column. They are zeroed beforehand.
    cursors: Ptr<u32>,
    segment_length: u64,
    segment_count: u32,
    /// This pass transposes `columns` columns, starting at `first_column`. If there is no room for a cursor for every
    /// column, the matrix takes several passes.
    first_column: u32,
    columns: u32,
    padding: u32,
}

impl TransposeKernels {
    /// `source` must have at least one nonzero. `cursor_buffer` is scratch memory for the write cursors.
    pub(super) fn transpose(&self, source: CsrView, result: CsrView, cursor_buffer: &Buffer<u32>) -> Result<()> {
        let (nonzeros, column_count) = (source.nonzeros as usize, source.columns as usize);
        for first_column in (0..column_count).step_by(cursor_buffer.len()) {
            let pass_column_count = cursor_buffer.len().min(column_count - first_column);
            let segment_length =
                nonzeros.div_ceil(MAX_SEGMENTS.min(cursor_buffer.len() / pass_column_count)).max(MIN_SEGMENT_LENGTH);
            let segment_count = nonzeros.div_ceil(segment_length);
            let pass = TransposePass {
                source,
                starts: result.starts.add(first_column),
                indices: result.indices,
                values: result.values,
                cursors: cursor_buffer.at(0),
                segment_length: segment_length as u64,
                segment_count: segment_count as u32,
                first_column: first_column as u32,
                columns: pass_column_count as u32,
                padding: 0,
            };
            cursor_buffer.fill(0..segment_count * pass_column_count, 0)?;
            // `count_columns` counts each segment's nonzeros in each column. `total_columns` then turns the counts into
            // cursors by a prefix sum over the segments, and writes each column's total to `starts`.
            self.count_columns.launch(
                (self.count_columns.grid_stride_blocks(segment_length, /* grid_height */ segment_count), segment_count),
                (pass,),
            )?;
            self.total_columns
                .launch((pass_column_count.div_ceil(self.total_columns.threads_per_block as usize), 1), (pass,))?;
            self.lengths_to_starts(pass.starts, pass_column_count)?;
            self.scatter_nonzeros.launch((segment_count, 1), (pass,))?;
        }
        Ok(())
    }

    /// Turns the `count` row lengths that follow `starts[0]` into CSR offsets.
    pub fn lengths_to_starts(&self, starts: Ptr<u64>, count: usize) -> Result<()> {
        self.lengths_to_starts.launch((1, 1), (starts, count as u32))
    }
}
