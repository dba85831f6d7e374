//! The CPU implementation of the device operations for matrix factorization. Work is cut into pieces that do not
//! depend on the number of threads, and the pieces' results are summed in order, so a model is exactly reproducible.

mod als;
mod bpr;
mod gram;
pub mod sizes;
mod top;
mod trainer;
mod vectors;

use super::Cpu;
use crate::engine::memory::Ledger;
use crate::engine::recommenders::Factors;
use crate::engine::recommenders::als::Als;
use crate::engine::recommenders::device::{FactorShape, FactorizationDevice, FactorizationProblem, Ranker, Trainer};
use crate::support::error::Result;

impl FactorizationDevice for Cpu {
    /// The number of tasks that ALS divides one user's or one item's pairs among. The CPU never divides them.
    fn als_work_units(&self, _shape: FactorShape, _als: &Als, _pair_count: usize) -> usize {
        1
    }

    fn start_trainer<'a>(&self, ledger: &Ledger, problem: &'a FactorizationProblem) -> Result<Box<dyn Trainer + 'a>> {
        Ok(Box::new(trainer::CpuTrainer::new(ledger, problem)?))
    }

    fn ranker<'a>(&self, _: &Ledger, items: &'a Factors, allowed: Option<&'a [bool]>) -> Result<Box<dyn Ranker + 'a>> {
        Ok(Box::new(top::CpuRanker { items: &items.values, width: items.width, allowed }))
    }
}
