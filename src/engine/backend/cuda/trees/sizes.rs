//! The sizes of the buffers for boosting that only a GPU has. `engine::trees::sizes` has those that every device needs.
//! A page is a range of rows that are stored and processed together.

use super::arguments::{DeviceTask, RoundSeeds, Schedule, SplitCandidate};
use super::metrics::TALLY_WORDS;
use super::ranking::MAX_CHUNKS;
use super::sort::Sorter;
use super::staging::{self, UploadPlan};
use super::{refit, sparse};
use crate::config::Metric;
use crate::engine::backend::cuda::CLOCK_WORDS;
use crate::engine::memory::{Footprint, Purpose, Size, StreamingPolicy, sizes};
use crate::engine::trees::binning::{BatchDimensions, Feature, Group, LayoutDimensions, Page};
use crate::engine::trees::device::DeviceTuning;
use crate::engine::trees::fixed_point::GradientScale;
use crate::engine::trees::memory_plan::MemoryPlan;
use crate::engine::trees::problem_size::ProblemSize;
use crate::engine::trees::sizes::{self as shared, BufferSizes, PageSizes};

/// A task expands one node or starts one root. This is its size in 32-bit words.
pub const TASK_WORDS: usize = size_of::<DeviceTask>() / 4;

pub struct CudaSizes;

impl BufferSizes for CudaSizes {
    fn tuning(&self) -> DeviceTuning {
        DeviceTuning {
            rounds_in_flight: 4,
            // Each batch of nodes in leaf-wise growth is a round trip to the GPU, which costs more than a few discarded
            // speculative splits.
            speculation_fraction: 0.6,
            page_rows: 1 << 30,
            // With fewer rows, most of the gradients stay in the L2 cache anyway.
            min_interleaved_rows: 1 << 22,
            streaming_policy: StreamingPolicy::IfOutOfMemory,
        }
    }

    // The first pass over the data summarises the columns, and the second pass bins them.
    fn columns_per_summary_pass(&self, sample_size: usize, max_distinct: usize, available_bytes: u64) -> usize {
        staging::columns_per_summary_pass(sample_size, max_distinct, available_bytes)
    }

    fn first_pass_footprint(
        &self,
        numeric_columns: usize,
        sample_size: usize,
        max_distinct: usize,
        batch: BatchDimensions,
        available_bytes: u64,
    ) -> Footprint {
        staging::first_pass_footprint(numeric_columns, sample_size, max_distinct, batch, available_bytes)
    }

    fn bins_footprint(&self, layout: &LayoutDimensions, pages: &[Page]) -> Footprint {
        feature_groups(layout).footprint()
            + pages.iter().map(|page| shared::dense_bins_size(layout, page).footprint()).sum()
    }

    fn second_pass_footprint(
        &self,
        layout: &LayoutDimensions,
        batch: BatchDimensions,
        available_bytes: u64,
    ) -> Footprint {
        UploadPlan::for_binning(batch, layout, available_bytes).footprint()
    }

    fn trainer_footprint(&self, problem_size: &ProblemSize, memory_plan: &MemoryPlan) -> Footprint {
        let page_buffers = problem_size.pages.iter().map(|page| {
            sampled_rows(problem_size, page).footprint() + partition_counts(problem_size, memory_plan, page).footprint()
        });
        let segment_count = 1;
        let auc_buffers = auc_key_sizes(problem_size).map(|(keys, minority_rows)| {
            keys.footprint() + Sorter::<u32>::footprint(Purpose::Metrics, segment_count, minority_rows)
        });
        let margin_sorter = MarginSorterSizes::new(problem_size)
            .map(|sizes| sizes.footprint() + Sorter::<u64>::footprint(Purpose::Metrics, segment_count, sizes.keys.len));
        // A round that is recorded as a CUDA graph keeps a task for every node that might be split.
        let graph_task_words = if memory_plan.plans_ahead {
            problem_size.tree_shape.trees_per_round * problem_size.tree_shape.max_histograms() * TASK_WORDS
        } else {
            0
        };
        let gpu_only_buffers = [
            StateSizes::new(problem_size, memory_plan).footprint(),
            Purpose::Nodes.buffer_size::<u32>(graph_task_words).footprint(),
        ];
        shared::common_footprint(problem_size, memory_plan)
            + gpu_only_buffers.into_iter().chain(page_buffers).chain(auc_buffers).chain(margin_sorter).sum()
    }
}

/// The buffer that describes the layout's groups of features.
pub fn feature_groups(layout: &LayoutDimensions) -> Size<Group> {
    Purpose::Bins.buffer_size(layout.group_count)
}

/// The buffer for the ids of the rows that a round samples from this page.
pub fn sampled_rows(problem_size: &ProblemSize, page: &Page) -> Size<u32> {
    Purpose::RowIds.buffer_size(if page.is_train && problem_size.subsamples_rows { page.rows } else { 0 })
}

/// The buffer of counters for partitioning: two for each node's range of rows in this page.
pub fn partition_counts(problem_size: &ProblemSize, memory_plan: &MemoryPlan, page: &Page) -> Size<[u32; 2]> {
    // It has the same size as the buffer of the nodes' row ranges.
    PageSizes::new(problem_size, memory_plan, page).ranges
}

/// For unweighted AUC: the size of the buffer for the margins' sort keys, and the largest number of keys that are
/// sorted, which is the row count of the minority class.
pub fn auc_key_sizes(problem_size: &ProblemSize) -> Option<(Size<u32>, usize)> {
    let [train, valid] = problem_size.rows.train_and_valid;
    let is_needed = problem_size.metrics.iter().any(|&metric| is_unweighted_auc(problem_size, metric));
    is_needed.then(|| {
        (
            Purpose::Metrics.buffer_size(problem_size.rows.max_train_or_valid_rows()),
            train.minority_rows.max(valid.minority_rows),
        )
    })
}

fn is_unweighted_auc(problem_size: &ProblemSize, metric: Metric) -> bool {
    metric == Metric::Auc && !problem_size.rows.is_weighted
}

/// The byte offsets of the arrays that follow the `RoundSeeds` in `State::round_data`.
pub struct RoundLayout {
    pub gradient_scales: usize,
    pub has_zero_hessian: usize,
    /// The counter from which the partition kernel's blocks take their next tiles of rows.
    pub partition_tile_counter: usize,
    pub sampled_row_counts: usize,
    pub feature_mask: usize,
}

pub fn round_layout(problem_size: &ProblemSize, memory_plan: &MemoryPlan) -> RoundLayout {
    let gradient_scales = size_of::<RoundSeeds>();
    let has_zero_hessian = gradient_scales + problem_size.tree_shape.trees_per_round * size_of::<GradientScale>();
    let partition_tile_counter = has_zero_hessian + size_of::<u32>();
    let sampled_row_counts = partition_tile_counter + size_of::<u32>();
    let feature_mask =
        sampled_row_counts + size_of::<u32>() * problem_size.pages.len() * memory_plan.max_slices_per_page();
    RoundLayout { gradient_scales, has_zero_hessian, partition_tile_counter, sampled_row_counts, feature_mask }
}

sizes! {
    /// The buffers of `State` and of the trainer that do not depend on the number of rows.
    pub struct StateSizes {
        features: Feature,
        category_features: u32,
        /// The time in each phase, then the training rows' metric sums, then the validation rows'.
        clock_and_metrics: u64,
        candidates: SplitCandidate,
        /// The histograms of sparse features that are being built.
        sparse_schedule: Schedule,
        /// What changes with each round, laid out as in [`RoundLayout`].
        round_data: u8,
        refit_workspace: u32,
        class_weights: f32,
        monotone_directions: i8,
        interaction_groups: u64,
        /// The tasks that are run together, or the ids of the nodes that leaf-wise growth makes into final leaves.
        operands: u32,
        /// The number of nodes that the device has chosen to expand. Empty unless the device plans leaf-wise growth
        /// itself.
        expansion_count: u32,
    }
}

impl StateSizes {
    pub fn new(problem_size: &ProblemSize, memory_plan: &MemoryPlan) -> Self {
        let ProblemSize { layout, tree_shape: shape, .. } = problem_size;
        // A tree has at most one more leaf than it has entries (records) in the node table.
        let max_refit_leaves =
            if problem_size.rows.objective.refits_leaves() { memory_plan.node_capacity + 1 } else { 0 };
        // These are the leaves that have a split, but whose split leaf-wise growth does not accept.
        let max_unsplit_leaves = shape.concurrent_trees * (shape.max_leaves as usize).min(2 * shape.max_histograms());
        let feature_mask_offset = round_layout(problem_size, memory_plan).feature_mask;
        let device_plans_growth = memory_plan.plans_ahead && shape.max_leaves > 0;
        Self {
            features: Purpose::Bins.buffer_size(layout.feature_count + layout.bundle_count),
            category_features: Purpose::Bins.buffer_size(layout.categorical_feature_count),
            clock_and_metrics: Purpose::Metrics.buffer_size(CLOCK_WORDS + 2 * problem_size.metrics.len() * TALLY_WORDS),
            candidates: Purpose::Nodes.buffer_size(2 * shape.max_tasks_per_step() * sparse::candidate_count(layout)),
            sparse_schedule: Purpose::Nodes.buffer_size(1),
            round_data: Purpose::Nodes.buffer_size(feature_mask_offset + shape.trees_per_round * layout.feature_count),
            refit_workspace: Purpose::Nodes.buffer_size(max_refit_leaves * refit::BYTES_PER_RECORD / 4),
            class_weights: Purpose::LabelsAndMargins.buffer_size(problem_size.class_weight_count),
            monotone_directions: Purpose::Nodes.buffer_size(problem_size.monotone_directions_len),
            interaction_groups: Purpose::Nodes.buffer_size(problem_size.interaction_group_words),
            operands: Purpose::Nodes.buffer_size((shape.max_tasks_per_step() * TASK_WORDS).max(max_unsplit_leaves)),
            expansion_count: Purpose::Nodes.buffer_size(usize::from(device_plans_growth)),
        }
    }
}

sizes! {
    /// The buffers for sorting rows by margin. The keys also need a `Sorter`.
    pub struct MarginSorterSizes {
        keys: u64,
        margins: f32,
        /// Each row's margin and label, in sorted order.
        margins_and_labels: [f32; 2],
        ideal_dcgs: f32,
        /// LambdaRank's sum of lambdas for each query, and its gradient and hessian for each row.
        lambda_sums: u64,
        lambdas: [f32; 2],
        /// The prefix sums of the negatives' and the positives' weights, and the totals of each chunk of that scan.
        cumulative_weights: [u64; 2],
        chunk_totals: [u64; 2],
    }
}

impl MarginSorterSizes {
    pub fn new(problem_size: &ProblemSize) -> Option<Self> {
        let rows = &problem_size.rows;
        let [train, _] = rows.train_and_valid;
        // With queries, rows are sorted within each query. Without, they are sorted for the ROC and precision-recall
        // curves.
        let (ranked_row_count, lambda_row_count, curve_row_count) = if rows.is_ranking() {
            (rows.max_train_or_valid_rows(), rows.train_count(), 0)
        } else {
            (0, 0, rows.max_train_or_valid_rows())
        };
        problem_size
            .metrics
            .iter()
            .any(|&metric| metric.is_rank_based() && !is_unweighted_auc(problem_size, metric))
            .then(|| Self {
                keys: Purpose::Metrics.buffer_size(rows.max_train_or_valid_rows()),
                margins: Purpose::Metrics.buffer_size(ranked_row_count),
                margins_and_labels: Purpose::Metrics.buffer_size(ranked_row_count),
                ideal_dcgs: Purpose::LabelsAndMargins.buffer_size(train.query_count),
                lambda_sums: Purpose::Gradients.buffer_size(train.query_count),
                lambdas: Purpose::Gradients.buffer_size(lambda_row_count),
                cumulative_weights: Purpose::Metrics.buffer_size(curve_row_count),
                chunk_totals: Purpose::Metrics.buffer_size(curve_row_count.min(MAX_CHUNKS)),
            })
    }
}
