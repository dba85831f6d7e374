//! Sorts the training or the validation rows by margin, for LambdaRank and for the metrics that depend on order.

use bytemuck::{Pod, Zeroable};

use super::Gpu;
use super::arguments::LabelsView;
use super::driver::{Arguments, Buffer, ConstPtr, Kernel, Ptr};
use super::metrics::DeviceTally;
use super::sizes::OrderSizes;
use super::sort::Sorter;
use super::state::State;
use crate::config::{Measure, Metric};
use crate::engine::memory::Purpose;
use crate::engine::trees::labels::Labels;
use crate::engine::trees::problem_size::ProblemSize;
use crate::support::error::Result;

/// The most chunks that the rows are cut into for a prefix sum.
pub const RUNS: usize = 1024;

/// The training or the validation rows, sorted by margin.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct OrderView {
    labels: LabelsView,
    query_of_row: ConstPtr<u32>,
    query_starts: ConstPtr<u32>,
    discounts: ConstPtr<f32>,
    /// By sorted position: the sort key in the high 32 bits, and the row in the low 32.
    keys: Ptr<u64>,
    /// With queries: the margins by row, and each margin with its label by sorted position.
    margins: Ptr<f32>,
    ranked: Ptr<[f32; 2]>,
    /// Without queries: by sorted position, the running integer weights of the negatives and of the positives.
    cumulative_weights: Ptr<[u64; 2]>,
    first: u32,
    rows: u32,
}

/// The buffers for sorting rows by margin, and for what is computed from that order.
pub struct MarginOrder {
    keys: Buffer<u64>,
    sorter: Sorter<u64>,
    // For ranking within queries.
    margins: Buffer<f32>,
    ranked: Buffer<[f32; 2]>,
    ideals: Buffer<f32>,
    lambda_sums: Buffer<u64>,
    lambdas: Buffer<[f32; 2]>,
    // For the areas under the ROC and precision-recall curves.
    cumulative_weights: Buffer<[u64; 2]>,
    run_totals: Buffer<[u64; 2]>,
}

impl MarginOrder {
    pub fn new(gpu: &Gpu, problem_size: &ProblemSize, labels: &Labels) -> Result<Option<Self>> {
        let Some(sizes) = OrderSizes::new(problem_size) else { return Ok(None) };
        Ok(Some(Self {
            keys: gpu.sized(sizes.keys)?,
            sorter: Sorter::new(gpu, Purpose::Metrics, 1, sizes.keys.len)?,
            margins: gpu.sized(sizes.margins)?,
            ranked: gpu.sized(sizes.ranked)?,
            ideals: gpu.filled(sizes.ideals, &labels.ideals)?,
            lambda_sums: gpu.sized(sizes.lambda_sums)?,
            lambdas: gpu.sized(sizes.lambdas)?,
            cumulative_weights: gpu.sized(sizes.cumulative_weights)?,
            run_totals: gpu.sized(sizes.run_totals)?,
        }))
    }

    /// Writes each training row's LambdaRank gradient and hessian to its page's `norms`.
    pub fn lambdas(&self, state: &State) -> Result<()> {
        let kernels = &state.kernels;
        let (order, lambdas, lambda_sums) = (self.sort(state, true, true)?, self.lambdas.at(0), self.lambda_sums.at(0));
        self.lambda_sums.fill(0..self.lambda_sums.len(), 0)?;
        // One thread per row rather than a strided loop, so that one long query does not delay the others.
        let blocks = order.rows.div_ceil(kernels.sum_lambdas.threads) as usize;
        kernels.sum_lambdas.launch((blocks, 1), (order, self.ideals.at(0), lambdas, lambda_sums))?;
        let kernel = &kernels.place_lambdas;
        state
            .pages(true)
            .try_for_each(|page| kernel.launch(grid_for(kernel, order.rows), (order, page, lambdas, lambda_sums)))
    }

    /// Accumulates the metrics in `tallies`, which gives each metric's position and the address of its tally.
    pub fn tally(
        &self,
        state: &State,
        is_train: bool,
        tallies: impl Iterator<Item = (usize, Ptr<DeviceTally>)>,
    ) -> Result<()> {
        let (kernels, part, order) = (&state.kernels, state.part(is_train), self.sort(state, is_train, false)?);
        if part.queries() == 0 {
            let run_rows = part.rows().div_ceil(RUNS).next_multiple_of(kernels.total_runs.threads as usize);
            for kernel in [&kernels.total_runs, &kernels.accumulate_runs] {
                let runs = part.rows().div_ceil(run_rows);
                kernel.launch((runs, 1), (order, run_rows as u32, self.run_totals.at(0)))?;
            }
        }
        for (position, tally) in tallies {
            let metric = state.spec.metrics[position];
            if let Metric::Ranking(measure, k) = metric {
                let (kernel, queries, ideal_scores) =
                    (&kernels.score_queries, part.queries() as u32, part.ideal_scores[position].at(0));
                let is_ndcg = u32::from(measure == Measure::Ndcg);
                kernel.launch(grid_for(kernel, queries), (order, ideal_scores, queries, is_ndcg, k, tally))?;
            } else {
                let kernel = &kernels.sum_area;
                kernel.launch(grid_for(kernel, order.rows), (order, u32::from(metric == Metric::Auc), tally))?;
            }
        }
        Ok(())
    }

    /// Sorts by margin. If there are queries, a second, stable sort by query then groups each query's rows.
    fn sort(&self, state: &State, is_train: bool, is_for_gradients: bool) -> Result<OrderView> {
        let (kernels, part) = (&state.kernels, state.part(is_train));
        let order = OrderView {
            labels: part.view(part.first),
            query_of_row: part.query_of_row.at(0),
            query_starts: part.query_starts.at(0),
            discounts: part.discounts.at(0),
            keys: self.keys.at(0),
            margins: self.margins.at(0),
            ranked: self.ranked.at(0),
            cumulative_weights: self.cumulative_weights.at(0),
            first: part.first as u32,
            rows: part.rows() as u32,
        };
        let (kernel, clock) = (&kernels.key_by_margin, state.clock());
        for page in state.pages(is_train) {
            kernel.launch(grid_for(kernel, page.rows), (order, page, clock, u32::from(is_for_gradients)))?;
        }
        self.sorter.sort_by_bits(order.keys, 1, part.rows(), 32..64)?;
        if part.queries() > 0 {
            kernels.key_by_query.launch(grid_for(&kernels.key_by_query, order.rows), (order,))?;
            let bits = if part.queries() <= 1 << 16 { 32..48 } else { 32..64 };
            self.sorter.sort_by_bits(order.keys, 1, part.rows(), bits)?;
            kernels.gather_ranked.launch(grid_for(&kernels.gather_ranked, order.rows), (order,))?;
        }
        Ok(order)
    }
}

/// The grid for a grid-stride loop over `items`.
fn grid_for(kernel: &Kernel<impl Arguments>, items: u32) -> (usize, usize) {
    (kernel.blocks_for(items as usize, 1), 1)
}
