//! What matrix products ask of a device. The engine makes every allocation, so a device takes no
//! memory of its own. Sums have a fixed order on each device, but not the same order on all.

use std::any::Any;

use super::Kernel;
use crate::error::{Error, Result};
use crate::memory::{Ledger, Purpose};

pub trait Device {
    /// `work_bytes` is booked at once, and is all the scratch that its operations use.
    fn multiplier(&self, ledger: &Ledger, work_bytes: u64) -> Result<Box<dyn Multiplier>>;
}

/// Memory on one device, in 32-bit words.
pub trait Array: Any {
    fn write(&mut self, words: &[u32]) -> Result<()>;

    fn read(&self, first: usize, words: &mut [u32]) -> Result<()>;
}

impl dyn Array {
    /// As the back end that made it knows it.
    pub fn own<Own: Array>(&self) -> Result<&Own> {
        (self as &dyn Any).downcast_ref().ok_or_else(foreign)
    }

    pub fn own_mut<Own: Array>(&mut self) -> Result<&mut Own> {
        (self as &mut dyn Any).downcast_mut().ok_or_else(foreign)
    }
}

pub(super) fn foreign() -> Error {
    Error::input("a matrix belongs to another engine. Read it, and give its contents to this one")
}

/// A dense operand. If transposed, its values lie column by column.
#[derive(Clone, Copy)]
pub struct Dense<'a> {
    pub values: &'a dyn Array,
    pub rows: usize,
    pub columns: usize,
    pub is_transposed: bool,
}

impl Dense<'_> {
    /// From one row to the next, and from one column to the next.
    pub fn steps(&self) -> (usize, usize) {
        if self.is_transposed { (1, self.rows) } else { (self.columns, 1) }
    }
}

/// Where a dense result goes. If transposed, it is written column by column.
pub struct Target<'a> {
    pub values: &'a mut dyn Array,
    pub is_transposed: bool,
}

/// A sparse matrix by rows, with 64-bit starts, and indices that ascend within a row.
pub struct Sparse {
    pub rows: usize,
    pub columns: usize,
    pub nonzeros: usize,
    pub starts: Box<dyn Array>,
    pub indices: Box<dyn Array>,
    pub values: Box<dyn Array>,
}

/// No dimension is 0, and new arrays are zeroed. An operation may return before it has finished.
pub trait Multiplier {
    /// `bytes` is a multiple of eight.
    fn array(&self, purpose: Purpose, bytes: u64) -> Result<Box<dyn Array>>;

    /// The right has no more columns than the left has rows.
    fn dense(&mut self, kernel: Kernel, left: Dense, right: Dense, result: Target) -> Result<()>;

    fn mixed(&mut self, left: &Sparse, right: Dense, result: Target) -> Result<()>;

    /// Into a new matrix.
    fn transpose(&mut self, matrix: &Sparse, result: &mut Sparse) -> Result<()>;

    /// Writes where each row of the product starts, into a new array.
    fn count(&mut self, left: &Sparse, right: &Sparse, starts: &mut dyn Array) -> Result<()>;

    /// What [`Multiplier::fill`] needs in `sums` for each nonzero of its result.
    fn sum_bytes(&self) -> u64;

    /// Straight after [`Multiplier::count`], writes the product's indices and values into new arrays.
    fn fill(&mut self, kernel: Kernel, operands: [&Sparse; 2], result: &mut Sparse, sums: &mut dyn Array)
    -> Result<()>;

    /// Writes each row's `count` largest values as [keys](super::keys), in any order, into a new array.
    fn keep_largest(&mut self, matrix: &Sparse, count: usize, keys: &mut dyn Array) -> Result<()>;

    fn finish(&self) -> Result<()>;
}
