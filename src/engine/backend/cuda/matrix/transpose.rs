//! Launches the transposition of a CSR matrix. `kernels/matrix/transpose.cu` has the method.

use bytemuck::{Pod, Zeroable};

use super::CsrView;
use crate::engine::backend::cuda::driver::{Buffer, Ptr};
use crate::engine::backend::cuda::kernels::TransposeKernels;
use crate::support::error::Result;

/// The nonzeros are divided into runs, one per warp. With more runs than this, their scattered writes exceed the cache.
const MAX_RUNS: usize = 512;
const MIN_RUN_LENGTH: usize = 1024;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct TransposePass {
    from: CsrView,
    /// The transposed copy's arrays. Its `starts` begin at `first_column`.
    starts: Ptr<u64>,
    indices: Ptr<u32>,
    values: Ptr<f32>,
    /// [run][column], zeroed beforehand.
    cursors: Ptr<u32>,
    run_length: u64,
    runs: u32,
    /// A matrix with more columns than there are cursors takes several passes.
    first_column: u32,
    columns: u32,
    padding: u32,
}

impl TransposeKernels {
    /// `from` must have at least one nonzero.
    pub(super) fn transpose(&self, from: CsrView, to: CsrView, work: &Buffer<u32>) -> Result<()> {
        let (nonzeros, all_columns) = (from.nonzeros as usize, from.columns as usize);
        for first in (0..all_columns).step_by(work.len()) {
            let columns = work.len().min(all_columns - first);
            let run_length = nonzeros.div_ceil(MAX_RUNS.min(work.len() / columns)).max(MIN_RUN_LENGTH);
            let runs = nonzeros.div_ceil(run_length);
            let pass = TransposePass {
                from,
                starts: to.starts.add(first),
                indices: to.indices,
                values: to.values,
                cursors: work.at(0),
                run_length: run_length as u64,
                runs: runs as u32,
                first_column: first as u32,
                columns: columns as u32,
                padding: 0,
            };
            work.fill(0..runs * columns, 0)?;
            self.count_columns.launch((self.count_columns.blocks_for(run_length, runs), runs), (pass,))?;
            self.total_columns.launch((columns.div_ceil(self.total_columns.threads as usize), 1), (pass,))?;
            self.lengths_to_starts(pass.starts, columns)?;
            self.scatter_nonzeros.launch((runs, 1), (pass,))?;
        }
        Ok(())
    }

    pub fn lengths_to_starts(&self, starts: Ptr<u64>, count: usize) -> Result<()> {
        self.lengths_to_starts.launch((1, 1), (starts, count as u32))
    }
}
