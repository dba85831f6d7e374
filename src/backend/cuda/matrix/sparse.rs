//! A sparse matrix times a sparse one.

use std::rc::Rc;

use bytemuck::{Pod, Zeroable};

use super::{Code, Rows, shift};
use crate::backend::cuda::driver::{Buffer, GRID, Module};
use crate::error::Result;

/// A chunk of a long row has about this many terms, and at least a nonzero for each warp.
const CHUNK_TERMS: usize = 1 << 16;
const CHUNK_SHIFTS: (u32, u32) = (3, 12);
/// No row has this many nonzeros, so none is cut.
const WHOLE_ROWS: u32 = 40;

/// Laid out, and explained, in `kernels/matrix/sparse_product.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Product {
    left: Rows,
    right: Rows,
    starts: u64,
    indices: u64,
    values: u64,
    sums: u64,
    marks: u64,
    chunk_shift: u32,
    team_shift: u32,
    precision: u32,
    is_symmetric: u32,
}

const _: () = assert!(size_of::<Product>() == 136);

impl Product {
    fn new([left, right]: [Rows; 2], starts: u64) -> Self {
        Self {
            left,
            right,
            starts,
            chunk_shift: shift(CHUNK_TERMS / right.mean_length()).clamp(CHUNK_SHIFTS.0, CHUNK_SHIFTS.1),
            team_shift: shift(right.mean_length()).min(5),
            // A sum has at most one term for each of the left's columns, and must stay within 63 bits.
            precision: 61 - left.columns.ilog2(),
            ..Self::zeroed()
        }
    }

    /// With chunks long enough for each to have its marks in `work`.
    fn marking(self, work: &Buffer<u32>) -> Self {
        let chunk_shift = match work.len() / self.right.columns.div_ceil(32) as usize {
            0 => WHOLE_ROWS,
            chunks => self.chunk_shift.max(shift((self.left.nonzeros as usize).div_ceil(chunks))),
        };
        Self { marks: work.at(0), chunk_shift, ..self }
    }
}

pub struct Kernels {
    mark_chunks: Code,
    count_rows: Code,
    list_rows: Code,
    find_largest_terms: Code,
    add_terms: Code,
    round_sums: Code,
    mirror_values: Code,
}

impl Kernels {
    pub fn new(module: &Rc<Module>) -> Result<Self> {
        let kernel = |name| module.kernel(name, 256, 0);
        Ok(Self {
            mark_chunks: kernel("mark_chunks")?,
            count_rows: kernel("count_rows")?,
            list_rows: kernel("list_rows")?,
            find_largest_terms: kernel("find_largest_terms")?,
            add_terms: kernel("add_terms")?,
            round_sums: kernel("round_sums")?,
            mirror_values: kernel("mirror_values")?,
        })
    }

    /// Writes each row's length after its start, and leaves the chunks' marks in `work` for [`Kernels::fill`].
    pub(super) fn count(&self, operands: [Rows; 2], starts: u64, work: &Buffer<u32>) -> Result<()> {
        let product = Product::new(operands, starts).marking(work);
        self.mark_chunks.launch((product.left.chunks(product.chunk_shift), 1), &[&product])?;
        self.count_rows.launch((product.left.rows as usize, 1), &[&product])
    }

    pub(super) fn fill(
        &self,
        operands: [Rows; 2],
        is_symmetric: bool,
        result: Rows,
        sums: u64,
        work: &Buffer<u32>,
    ) -> Result<()> {
        let Rows { starts, indices, values, nonzeros, rows, .. } = result;
        let is_symmetric = is_symmetric.into();
        let product = Product { indices, values, sums, is_symmetric, ..Product::new(operands, starts) };
        self.list_rows.launch((rows as usize, 1), &[&product.marking(work)])?;
        let pieces = (product.left.chunks(product.chunk_shift) + rows as usize).min(GRID.0);
        self.find_largest_terms.launch((pieces, 1), &[&product])?;
        self.add_terms.launch((pieces, 1), &[&product])?;
        let blocks = self.round_sums.blocks_for(nonzeros as usize, 1);
        self.round_sums.launch((blocks, 1), &[&product, &nonzeros])?;
        self.mirror_values.launch((blocks, is_symmetric as usize), &[&result, &values])
    }
}
