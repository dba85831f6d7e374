//! Factorization's operations on a GPU.

mod als;
mod bpr;
mod gram;
pub mod sizes;
mod solver;
mod streamed;
mod top;
mod trainer;

use std::rc::Rc;

use super::Cuda;
use super::driver::Module;
use super::kernels::ptx;
use crate::data::SparseRows;
use crate::error::Result;
use crate::factors::als::Als;
use crate::factors::device::{Device, Method, Problem, Ranker, Shape, Trainer};
use crate::factors::{Factors, Lengths};
use crate::memory::Ledger;

/// The pairs of values a lane that `kernels/factors/vector.cuh` is compiled for.
const PAIRS: [usize; 5] = [1, 2, 4, 8, 17];
/// The warps in a block of the kernels that give a warp to a row.
const WARPS: usize = 4;
const NO_COLUMN: u32 = u32::MAX;

/// The position in [`PAIRS`] of the smallest size that holds a row.
fn size(width: usize) -> usize {
    PAIRS.partition_point(|pairs| 64 * pairs < width).min(PAIRS.len() - 1)
}

#[derive(Clone)]
pub struct Modules {
    start: Rc<Module>,
    matrix: Rc<super::matrix::Kernels>,
    als: Rc<Module>,
    bpr: Rc<Module>,
    top: Rc<Module>,
}

impl Cuda {
    fn factor_modules(&self) -> Result<&Modules> {
        if let Some(modules) = self.factor_modules.get() {
            return Ok(modules);
        }
        let load = |ptx| Module::load(&self.stream, ptx);
        let modules = Modules {
            start: load(ptx!(start))?,
            matrix: self.matrix_kernels()?,
            als: load(ptx!(als))?,
            bpr: load(ptx!(bpr))?,
            top: load(ptx!(top))?,
        };
        Ok(self.factor_modules.get_or_init(|| modules))
    }
}

/// The rows' lengths are counted only if the worst lengths would not fit.
fn paging(shape: Shape, als: &Als, free_bytes: u64) -> Option<streamed::Paging> {
    let within = |lengths: fn(&SparseRows) -> Lengths| {
        let sides = als.sides.each_ref().map(|side| lengths(&side.pairs));
        sizes::paging(sides.each_ref(), shape.form, shape.width(), free_bytes)
    };
    within(|side| Lengths { rows: side.rows(), pairs: side.nonzeros(), counts: None }).and_then(|_| within(Lengths::of))
}

impl Device for Cuda {
    fn als_pieces(&self, length: usize) -> usize {
        als::pieces(length)
    }

    fn start<'a>(&self, ledger: &Ledger, problem: &'a Problem) -> Result<Box<dyn Trainer + 'a>> {
        let (gpu, modules) = (self.for_run(ledger), self.factor_modules()?);
        if let Method::Als(als) = &problem.method
            && let Some(paging) = paging(problem.shape, als, ledger.free_bytes())
        {
            return Ok(Box::new(streamed::StreamedAls::new(gpu, modules, paging, problem.shape, als)?));
        }
        Ok(Box::new(trainer::CudaTrainer::new(gpu, modules, problem)?))
    }

    fn ranker<'a>(
        &self,
        ledger: &Ledger,
        items: &'a Factors,
        allowed: Option<&'a [bool]>,
    ) -> Result<Box<dyn Ranker + 'a>> {
        Ok(Box::new(top::CudaRanker::new(self.for_run(ledger), self.factor_modules()?, items, allowed)?))
    }
}
