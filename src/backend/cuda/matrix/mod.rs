//! Matrix products on a GPU.

pub mod dense;
mod mixed;
mod sparse;
mod transpose;

use std::rc::Rc;

use bytemuck::{Pod, Zeroable};

use super::driver::{Buffer, Kernel as Code, Module, Stream};
use super::kernels::ptx;
use super::{Cuda, Gpu};
use crate::error::Result;
use crate::matrix::Kernel;
use crate::matrix::device::{Array, Dense, Device, Multiplier, Sparse, Target};
use crate::memory::{Ledger, Purpose};

/// A sparse result is summed in 64-bit integers.
pub const SUM_BYTES: u64 = 8;

pub struct Kernels {
    pub dense: dense::Kernels,
    mixed: mixed::Kernels,
    sparse: sparse::Kernels,
    transpose: transpose::Kernels,
    keep_largest: Code,
}

impl Kernels {
    fn load(stream: &Stream) -> Result<Self> {
        let load = |ptx| Module::load(stream, ptx);
        Ok(Self {
            dense: dense::Kernels::new(&load(ptx!(dense))?)?,
            mixed: mixed::Kernels::new(&load(ptx!(mixed))?)?,
            sparse: sparse::Kernels::new(&load(ptx!(sparse_product))?)?,
            transpose: transpose::Kernels::new(&load(ptx!(transpose))?)?,
            keep_largest: load(ptx!(largest))?.kernel("keep_largest", 256, 0)?,
        })
    }
}

impl Cuda {
    pub(super) fn matrix_kernels(&self) -> Result<Rc<Kernels>> {
        let kernels =
            self.matrix_kernels.get().cloned().map_or_else(|| Kernels::load(&self.stream).map(Rc::new), Ok)?;
        Ok(self.matrix_kernels.get_or_init(|| kernels).clone())
    }
}

impl Device for Cuda {
    fn multiplier(&self, ledger: &Ledger, work_bytes: u64) -> Result<Box<dyn Multiplier>> {
        let (gpu, kernels) = (self.for_run(ledger), self.matrix_kernels()?);
        Ok(Box::new(CudaMultiplier { work: gpu.zeroed(Purpose::Products, work_bytes as usize / 4)?, gpu, kernels }))
    }
}

impl Array for Buffer<u32> {
    fn write(&mut self, words: &[u32]) -> Result<()> {
        Buffer::write(self, 0, words)
    }

    fn read(&self, first: usize, words: &mut [u32]) -> Result<()> {
        self.read_into(first, words)
    }
}

fn address(array: &dyn Array) -> Result<u64> {
    Ok(array.own::<Buffer<u32>>()?.at(0))
}

/// The exponent of the least power of two that is at least `count`.
fn shift(count: usize) -> u32 {
    count.next_power_of_two().ilog2()
}

/// `Sparse` in `kernels/matrix/sparse.cuh`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Rows {
    starts: u64,
    indices: u64,
    values: u64,
    nonzeros: u64,
    rows: u32,
    columns: u32,
}

const _: () = assert!(size_of::<Rows>() == 40);

impl Rows {
    fn of(matrix: &Sparse) -> Result<Self> {
        Ok(Self {
            starts: address(matrix.starts.as_ref())?,
            indices: address(matrix.indices.as_ref())?,
            values: address(matrix.values.as_ref())?,
            nonzeros: matrix.nonzeros as u64,
            rows: matrix.rows as u32,
            columns: matrix.columns as u32,
        })
    }

    fn mean_length(&self) -> usize {
        self.nonzeros.div_ceil(self.rows.into()).max(1) as usize
    }

    fn chunks(&self, chunk_shift: u32) -> usize {
        self.nonzeros.div_ceil(1 << chunk_shift) as usize
    }
}

/// A dense matrix at a device address.
#[derive(Clone, Copy)]
pub struct Strided {
    pub address: u64,
    pub rows: usize,
    pub columns: usize,
    /// From one row to the next, and from one column to the next. One of them is 1.
    pub steps: (usize, usize),
}

impl Strided {
    fn of(matrix: Dense) -> Result<Self> {
        Ok(Self { address: address(matrix.values)?, rows: matrix.rows, columns: matrix.columns, steps: matrix.steps() })
    }

    fn of_target(Target { values, is_transposed }: Target, rows: usize, columns: usize) -> Result<Self> {
        Self::of(Dense { values, rows, columns, is_transposed })
    }

    pub fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, steps: (self.steps.1, self.steps.0), ..self }
    }

    fn column_address(&self, column: usize) -> u64 {
        self.address + 4 * (column * self.steps.1) as u64
    }
}

struct CudaMultiplier {
    gpu: Gpu,
    kernels: Rc<Kernels>,
    work: Buffer<u32>,
}

impl Multiplier for CudaMultiplier {
    fn array(&self, purpose: Purpose, bytes: u64) -> Result<Box<dyn Array>> {
        Ok(Box::new(self.gpu.zeroed::<u32>(purpose, bytes as usize / 4)?))
    }

    fn dense(&mut self, kernel: Kernel, left: Dense, right: Dense, result: Target) -> Result<()> {
        let result = Strided::of_target(result, left.rows, right.columns)?;
        self.kernels.dense.multiply(kernel, [Strided::of(left)?, Strided::of(right)?], result, &self.work)
    }

    fn mixed(&mut self, left: &Sparse, right: Dense, result: Target) -> Result<()> {
        let result = Strided::of_target(result, left.rows, right.columns)?;
        self.kernels.mixed.multiply(Rows::of(left)?, Strided::of(right)?, result, &self.work)
    }

    fn transpose(&mut self, matrix: &Sparse, result: &mut Sparse) -> Result<()> {
        self.kernels.transpose.transpose(Rows::of(matrix)?, Rows::of(result)?, &self.work)
    }

    fn count(&mut self, left: &Sparse, right: &Sparse, starts: &mut dyn Array) -> Result<()> {
        self.kernels.sparse.count([Rows::of(left)?, Rows::of(right)?], address(starts)?, &self.work)?;
        self.kernels.transpose.lengths_to_starts(address(starts)?, left.rows)
    }

    fn sum_bytes(&self) -> u64 {
        SUM_BYTES
    }

    fn fill(
        &mut self,
        kernel: Kernel,
        operands: [&Sparse; 2],
        result: &mut Sparse,
        sums: &mut dyn Array,
    ) -> Result<()> {
        let (operands, is_symmetric) = ([Rows::of(operands[0])?, Rows::of(operands[1])?], kernel == Kernel::Symmetric);
        self.kernels.sparse.fill(operands, is_symmetric, Rows::of(result)?, address(sums)?, &self.work)
    }

    fn keep_largest(&mut self, matrix: &Sparse, count: usize, keys: &mut dyn Array) -> Result<()> {
        self.kernels.keep_largest.launch((matrix.rows, 1), &[&Rows::of(matrix)?, &(count as u32), &address(keys)?])
    }

    fn finish(&self) -> Result<()> {
        self.gpu.stream.finish()
    }
}
