//! Sorts the training or the validation rows by margin, for LambdaRank and for the metrics that depend on order.

use bytemuck::{Pod, Zeroable};

use super::Gpu;
use super::arguments::LabelsView;
use super::driver::{Arguments, Buffer, ConstPtr, Kernel, Ptr};
use super::metrics::DeviceTally;
use super::sizes::MarginSorterSizes;
use super::sort::Sorter;
use super::state::State;
use crate::config::{Metric, RankingMeasure};
use crate::engine::memory::Purpose;
use crate::engine::trees::labels::Labels;
use crate::engine::trees::problem_size::ProblemSize;
use crate::support::error::Result;

/// The largest number of chunks that the rows are cut into for a prefix sum.
pub const MAX_CHUNKS: usize = 1024;

/// The training or the validation rows, sorted by margin.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SortedRowsView {
    labels: LabelsView,
    query_of_row: ConstPtr<u32>,
    query_starts: ConstPtr<u32>,
    /// NDCG's discount for each position in a ranking.
    discounts: ConstPtr<f32>,
    /// By sorted position: the sort key in the high 32 bits, and the row in the low 32.
    keys: Ptr<u64>,
    /// With queries: the margins, in row order.
    margins: Ptr<f32>,
    /// With queries: `[margin, label]` for each sorted position.
    margins_and_labels: Ptr<[f32; 2]>,
    /// Without queries: by sorted position, the cumulative sums of the fixed-point weights of the negatives and of the
    /// positives.
    cumulative_weights: Ptr<[u64; 2]>,
    first_row: u32,
    row_count: u32,
}

/// The buffers for sorting rows by margin, and for what is computed from that order.
pub struct MarginSorter {
    /// One for each row: the value to sort by in the high 32 bits, and the row's index in the low 32.
    keys: Buffer<u64>,
    sorter: Sorter<u64>,
    // For ranking within queries.
    margins: Buffer<f32>,
    /// Each row's margin and label, by sorted position.
    margins_and_labels: Buffer<[f32; 2]>,
    ideal_dcgs: Buffer<f32>,
    /// For each query, the sum of the magnitudes of LambdaRank's lambdas, which normalises its gradients.
    lambda_sums: Buffer<u64>,
    /// By sorted position: LambdaRank's gradient and hessian, before they are normalised by `lambda_sums`.
    lambdas: Buffer<[f32; 2]>,
    // For the areas under the ROC and precision-recall curves. Each pair is the negatives' and the positives' weight.
    cumulative_weights: Buffer<[u64; 2]>,
    chunk_totals: Buffer<[u64; 2]>,
}

impl MarginSorter {
    pub fn new(gpu: &Gpu, problem_size: &ProblemSize, labels: &Labels) -> Result<Option<Self>> {
        let Some(sizes) = MarginSorterSizes::new(problem_size) else { return Ok(None) };
        Ok(Some(Self {
            keys: gpu.allocate_sized(sizes.keys)?,
            sorter: Sorter::new(gpu, Purpose::Metrics, /* segment_count */ 1, sizes.keys.len)?,
            margins: gpu.allocate_sized(sizes.margins)?,
            margins_and_labels: gpu.allocate_sized(sizes.margins_and_labels)?,
            ideal_dcgs: gpu.allocate_with_values(sizes.ideal_dcgs, &labels.ideal_dcgs)?,
            lambda_sums: gpu.allocate_sized(sizes.lambda_sums)?,
            lambdas: gpu.allocate_sized(sizes.lambdas)?,
            cumulative_weights: gpu.allocate_sized(sizes.cumulative_weights)?,
            chunk_totals: gpu.allocate_sized(sizes.chunk_totals)?,
        }))
    }

    /// Computes each training row's LambdaRank gradient and hessian. Rows are stored in ranges called pages, and the
    /// results go to each page's `PageView::precomputed`, from which the gradient kernel reads them.
    pub fn compute_lambda_gradients(&self, state: &State) -> Result<()> {
        let kernels = &state.kernels;
        let sorted_rows = self.sort(state, /* is_train */ true, /* is_for_gradients */ true)?;
        let (lambdas, lambda_sums) = (self.lambdas.at(0), self.lambda_sums.at(0));
        self.lambda_sums.fill(0..self.lambda_sums.len(), 0)?;
        // One thread per row rather than a strided loop, so that one long query does not delay the others.
        let block_count = sorted_rows.row_count.div_ceil(kernels.compute_lambdas.threads_per_block) as usize;
        kernels.compute_lambdas.launch((block_count, 1), (sorted_rows, self.ideal_dcgs.at(0), lambdas, lambda_sums))?;
        let kernel = &kernels.scatter_lambdas;
        state.training_pages().try_for_each(|page| {
            kernel.launch(grid_for(kernel, sorted_rows.row_count), (sorted_rows, page, lambdas, lambda_sums))
        })
    }

    /// Accumulates the metrics that need sorted rows. For each such metric, `tallies` gives its index in the list of
    /// metrics and the address of the `DeviceTally` that holds its sums.
    pub fn tally(
        &self,
        state: &State,
        is_train: bool,
        tallies: impl Iterator<Item = (usize, Ptr<DeviceTally>)>,
    ) -> Result<()> {
        let (kernels, labels) = (&state.kernels, state.labels(is_train));
        let sorted_rows = self.sort(state, is_train, /* is_for_gradients */ false)?;
        let has_queries = labels.query_count() > 0;
        if !has_queries {
            self.compute_cumulative_weights(state, sorted_rows)?;
        }
        for (metric_index, tally) in tallies {
            let metric = state.spec.metrics[metric_index];
            if let Metric::Ranking(measure, k) = metric {
                let (kernel, query_count, ideal_scores) =
                    (&kernels.score_queries, labels.query_count() as u32, labels.ideal_scores[metric_index].at(0));
                let is_ndcg = u32::from(measure == RankingMeasure::Ndcg);
                kernel.launch(
                    grid_for(kernel, query_count),
                    (sorted_rows, ideal_scores, query_count, is_ndcg, k, tally),
                )?;
            } else {
                // The curve is the ROC curve for AUC, and otherwise the precision-recall curve.
                let (kernel, is_roc) = (&kernels.sum_curve_area, u32::from(metric == Metric::Auc));
                kernel.launch(grid_for(kernel, sorted_rows.row_count), (sorted_rows, is_roc, tally))?;
            }
        }
        Ok(())
    }

    /// Fills `cumulative_weights` by a prefix sum in two launches. The first totals each chunk of rows, and the second
    /// writes the running sums.
    fn compute_cumulative_weights(&self, state: &State, sorted_rows: SortedRowsView) -> Result<()> {
        let (kernels, row_count) = (&state.kernels, sorted_rows.row_count as usize);
        let rows_per_chunk =
            row_count.div_ceil(MAX_CHUNKS).next_multiple_of(kernels.sum_chunk_weights.threads_per_block as usize);
        let chunk_count = row_count.div_ceil(rows_per_chunk);
        for kernel in [&kernels.sum_chunk_weights, &kernels.accumulate_weights] {
            kernel.launch((chunk_count, 1), (sorted_rows, rows_per_chunk as u32, self.chunk_totals.at(0)))?;
        }
        Ok(())
    }

    /// Sorts by margin. If there are queries, a second, stable sort by query then groups each query's rows.
    /// `is_for_gradients` only decides whether the time taken counts as gradient time or as evaluation time.
    fn sort(&self, state: &State, is_train: bool, is_for_gradients: bool) -> Result<SortedRowsView> {
        let (kernels, labels) = (&state.kernels, state.labels(is_train));
        let sorted_rows = SortedRowsView {
            labels: labels.view(labels.first_row),
            query_of_row: labels.query_of_row.at(0),
            query_starts: labels.query_starts.at(0),
            discounts: labels.discounts.at(0),
            keys: self.keys.at(0),
            margins: self.margins.at(0),
            margins_and_labels: self.margins_and_labels.at(0),
            cumulative_weights: self.cumulative_weights.at(0),
            first_row: labels.first_row as u32,
            row_count: labels.row_count() as u32,
        };
        let (kernel, clock) = (&kernels.key_by_margin, state.clock());
        for page in state.pages(is_train) {
            kernel.launch(grid_for(kernel, page.row_count), (sorted_rows, page, clock, u32::from(is_for_gradients)))?;
        }
        let margin_bits = 32..64;
        self.sorter.sort_by_bits(sorted_rows.keys, /* segment_count */ 1, labels.row_count(), margin_bits)?;
        if labels.query_count() > 0 {
            // `key_by_query` replaces the margin in each key with the row's query id.
            kernels.key_by_query.launch(grid_for(&kernels.key_by_query, sorted_rows.row_count), (sorted_rows,))?;
            // The radix sort must cover an even number of a key's bytes: two if the query ids fit, and otherwise four.
            let query_id_bits = if labels.query_count() <= 1 << 16 { 32..48 } else { 32..64 };
            self.sorter.sort_by_bits(
                sorted_rows.keys,
                /* segment_count */ 1,
                labels.row_count(),
                query_id_bits,
            )?;
            kernels.gather_ranked.launch(grid_for(&kernels.gather_ranked, sorted_rows.row_count), (sorted_rows,))?;
        }
        Ok(sorted_rows)
    }
}

/// The grid for a grid-stride loop over `item_count` items.
fn grid_for(kernel: &Kernel<impl Arguments>, item_count: u32) -> (usize, usize) {
    (kernel.grid_stride_blocks(item_count as usize, 1), 1)
}
