//! Matrix factorization on a GPU: training by ALS or BPR, and top-k scoring.

mod als;
pub(super) mod bpr;
mod gram;
pub(super) mod row_groups;
pub mod sizes;
pub(super) mod solver;
pub(super) mod streamed;
pub(super) mod tensor;
pub(super) mod top;
mod trainer;

use row_groups::RowLengthLimits;
use tensor::TensorCoreWidth;

use super::Cuda;
use crate::data::SparseRows;
use crate::engine::memory::Ledger;
use crate::engine::recommenders::als::Als;
use crate::engine::recommenders::device::{
    FactorShape, FactorizationDevice, FactorizationProblem, Method, Ranker, Trainer,
};
use crate::engine::recommenders::{Factors, RowLengths};
use crate::support::error::Result;

/// The sizes that the kernels are compiled for. A size is the number of `float2`s of a factor vector that each of a
/// warp's 32 lanes holds, so size n suits a vector of up to 64n values.
pub const VECTOR_SIZES: [usize; 5] = [1, 2, 4, 8, 17];
/// The number of warps in a block, for the kernels in which a warp works on one or a few rows (users or items).
pub const WARPS_PER_BLOCK: usize = 4;
pub const ROW_THREADS: u32 = 32 * WARPS_PER_BLOCK as u32;
/// Stands for the index of a factor matrix's constant column when the matrix has none. The constant column is all ones,
/// and multiplies the other matrix's biases.
pub const NO_COLUMN: u32 = u32::MAX;

/// The position in [`VECTOR_SIZES`] of the smallest size that holds a vector of `width` values.
fn vector_size_index(width: usize) -> usize {
    VECTOR_SIZES.partition_point(|size| 64 * size < width).min(VECTOR_SIZES.len() - 1)
}

/// Returns how to stream ALS from host memory in pages, or `None` to train in GPU memory. The memory needed depends on
/// the rows' lengths. Counting those takes time, so they are counted only if the worst case would not fit.
fn paging_if_needed(shape: FactorShape, als: &Als, free_bytes: u64) -> Option<streamed::Paging> {
    let tensor_width = TensorCoreWidth::choose(shape.model_kind, shape.vector_width(), als.allows_tensor_cores);
    let paging_for = |row_lengths_of: fn(&SparseRows) -> RowLengths| {
        let sides = als.sides.each_ref().map(|side| row_lengths_of(&side.pairs));
        sizes::choose_paging(sides.each_ref(), shape.model_kind, shape.vector_width(), tensor_width, free_bytes)
    };
    let worst_case_paging =
        paging_for(|pairs| RowLengths { row_count: pairs.rows(), pair_count: pairs.nonzeros(), length_counts: None });
    worst_case_paging.and_then(|_| paging_for(RowLengths::of))
}

impl FactorizationDevice for Cuda {
    fn als_work_units(&self, shape: FactorShape, als: &Als, row_length: usize) -> usize {
        let tensor_width = TensorCoreWidth::choose(shape.model_kind, shape.vector_width(), als.allows_tensor_cores);
        let pair_count = als.sides[0].pairs.nonzeros();
        let limits = RowLengthLimits::new(tensor_width, pair_count);
        // A long row is cut into pieces that separate warps sum. Any other row is solved whole.
        if limits.is_long(row_length) { row_groups::piece_count(row_length) } else { 1 }
    }

    fn start_trainer<'a>(&self, ledger: &Ledger, problem: &'a FactorizationProblem) -> Result<Box<dyn Trainer + 'a>> {
        let gpu = self.for_run(ledger);
        if let Method::Als(als) = &problem.method
            && let Some(paging) = paging_if_needed(problem.shape, als, ledger.free_bytes())
        {
            return Ok(Box::new(streamed::StreamedAls::new(gpu, paging, problem.shape, als)?));
        }
        Ok(Box::new(trainer::CudaTrainer::new(gpu, problem)?))
    }

    fn ranker<'a>(
        &self,
        ledger: &Ledger,
        items: &'a Factors,
        allowed_items: Option<&'a [bool]>,
    ) -> Result<Box<dyn Ranker + 'a>> {
        Ok(Box::new(top::CudaRanker::new(self.for_run(ledger), items, allowed_items)?))
    }
}
