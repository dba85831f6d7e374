//! A sparse matrix's transposed copy.

use std::rc::Rc;

use bytemuck::{Pod, Zeroable};

use super::{Code, Rows};
use crate::backend::cuda::driver::{Buffer, Module};
use crate::error::Result;

/// More runs than this scatter their writes over more than the cache holds.
const MOST_RUNS: usize = 512;
const SHORTEST_RUN: usize = 1024;

/// Laid out, and explained, in `kernels/matrix/transpose.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Pass {
    from: Rows,
    starts: u64,
    indices: u64,
    values: u64,
    cursors: u64,
    run_length: u64,
    runs: u32,
    first_column: u32,
    columns: u32,
    unused: u32,
}

const _: () = assert!(size_of::<Pass>() == 96);

pub struct Kernels {
    count: Code,
    total: Code,
    lengths_to_starts: Code,
    deal: Code,
}

impl Kernels {
    pub fn new(module: &Rc<Module>) -> Result<Self> {
        Ok(Self {
            count: module.kernel("count_columns", 256, 0)?,
            total: module.kernel("total_columns", 256, 0)?,
            lengths_to_starts: module.kernel("lengths_to_starts", 1024, 0)?,
            deal: module.kernel("deal_nonzeros", 32, 0)?,
        })
    }

    /// `from` has some nonzeros.
    pub(super) fn transpose(&self, from: Rows, to: Rows, work: &Buffer<u32>) -> Result<()> {
        let (nonzeros, all_columns) = (from.nonzeros as usize, from.columns as usize);
        for first in (0..all_columns).step_by(work.len()) {
            let columns = work.len().min(all_columns - first);
            let run_length = nonzeros.div_ceil(MOST_RUNS.min(work.len() / columns)).max(SHORTEST_RUN);
            let runs = nonzeros.div_ceil(run_length);
            let pass = Pass {
                from,
                starts: to.starts + 8 * first as u64,
                indices: to.indices,
                values: to.values,
                cursors: work.at(0),
                run_length: run_length as u64,
                runs: runs as u32,
                first_column: first as u32,
                columns: columns as u32,
                unused: 0,
            };
            work.fill(0..runs * columns, 0)?;
            self.count.launch((self.count.blocks_for(run_length, runs), runs), &[&pass])?;
            self.total.launch((columns.div_ceil(self.total.threads as usize), 1), &[&pass])?;
            self.lengths_to_starts(pass.starts, columns)?;
            self.deal.launch((runs, 1), &[&pass])?;
        }
        Ok(())
    }

    pub fn lengths_to_starts(&self, starts: u64, count: usize) -> Result<()> {
        self.lengths_to_starts.launch((1, 1), &[&starts, &(count as u32)])
    }
}
