//! The sizes of the boosting buffers that all devices have. Each back end adds its own.

use super::binning::{BatchDimensions, LayoutDimensions, Page};
use super::device::DeviceTuning;
use super::memory_plan::MemoryPlan;
use super::node::Node;
use super::problem_size::{ProblemSize, RowSetOutline};
use crate::config::Metric;
use crate::engine::memory::{Footprint, Purpose, Size, sizes};

/// The memory that a kind of device allocates for each stage of training. These methods do not open a device.
pub trait BufferSizes: Sync {
    fn tuning(&self) -> DeviceTuning;

    /// The most bytes of histograms that one step (a batch of node expansions) of depth-wise growth should use, or
    /// `None` if a limit would not make the device faster. With a limit the newest nodes are expanded first, so their
    /// histograms are still cached, and few are needed at once. The argument is the size of one node's histogram.
    fn depth_wise_step_bytes(&self, _histogram_bytes: u64) -> Option<u64> {
        None
    }

    /// How many numeric columns one pass over the data can summarise within `available_bytes`. It is at least one. To
    /// summarise a column is to collect the values that its bin boundaries are chosen from.
    fn columns_per_summary_pass(&self, sample_size: usize, max_distinct_values: usize, available_bytes: u64) -> usize;

    /// The peak memory of binning's first pass, which summarises the columns.
    fn first_pass_footprint(
        &self,
        numeric_column_count: usize,
        sample_size: usize,
        max_distinct_values: usize,
        batch: BatchDimensions,
        available_bytes: u64,
    ) -> Footprint;

    /// The memory of a binned table, excluding the bin indices of its sparse features.
    fn bins_footprint(&self, layout: &LayoutDimensions, pages: &[Page]) -> Footprint;

    /// The memory of binning's second pass, which converts values to bin indices, excluding the binned table itself.
    fn second_pass_footprint(
        &self,
        layout: &LayoutDimensions,
        batch: BatchDimensions,
        available_bytes: u64,
    ) -> Footprint;

    /// The memory of a trainer, excluding the bins and the histogram pool.
    fn trainer_footprint(&self, problem_size: &ProblemSize, memory_plan: &MemoryPlan) -> Footprint;
}

sizes! {
    /// The per-row buffers of one page, which is a range of rows that are stored together. Validation rows have only
    /// margins.
    pub struct PageSizes {
        margins: f32,
        /// The column-major copy of the rows' bin indices, if the memory plan keeps one.
        column_bins: u8,
        /// Each row's fixed-point gradient and hessian, for each class.
        gradients: [i32; 2],
        /// Two values for each row that are computed before its gradients: the softmax terms that all classes share, or
        /// LambdaRank's gradient and hessian.
        precomputed: [f32; 2],
        /// The row indices, grouped by node. Each tree that is growing has its own copy.
        row_ids: u32,
        scratch_row_ids: u32,
        /// For each node, where its rows begin and end in `row_ids`. A page that is streamed from the host may be cut
        /// into slices, and each slice then has its own ranges.
        ranges: [u32; 2],
    }
}

impl PageSizes {
    pub fn new(problem_size: &ProblemSize, memory_plan: &MemoryPlan, page: &Page) -> Self {
        // `if_training` is 1 or 0. Multiplying by it makes a training-only buffer empty for validation rows.
        // `Purpose::X.of(n)` is a buffer of `n` elements, whose memory is reported under the heading X.
        let (shape, if_training) = (&problem_size.tree_shape, usize::from(page.is_train));
        let has_precomputed = problem_size.rows.objective.is_multiclass() || problem_size.rows.objective.is_ranking();
        let concurrent_trees = shape.concurrent_trees;
        let copied_row_bytes =
            usize::from(memory_plan.keeps_column_major_copy) * problem_size.layout.column_major_row_bytes;
        Self {
            margins: Purpose::LabelsAndMargins.buffer_size(shape.trees_per_round * page.rows),
            column_bins: Purpose::Bins.buffer_size(if_training * copied_row_bytes * page.padded_rows()),
            gradients: Purpose::Gradients.buffer_size(if_training * shape.trees_per_round * page.rows),
            precomputed: Purpose::Gradients.buffer_size(if_training * usize::from(has_precomputed) * page.rows),
            row_ids: Purpose::RowIds.buffer_size(if_training * concurrent_trees * page.rows),
            scratch_row_ids: Purpose::RowIds.buffer_size(if_training * concurrent_trees * page.rows),
            ranges: Purpose::Nodes
                .buffer_size(if_training * memory_plan.node_capacity * memory_plan.max_slices_per_page()),
        }
    }
}

sizes! {
    pub struct NodeSizes {
        nodes: Node,
        /// For each node, a bitset of the bins that a categorical split sends left.
        sets: u32,
    }
}

impl NodeSizes {
    pub fn new(problem_size: &ProblemSize, memory_plan: &MemoryPlan) -> Self {
        Self {
            nodes: Purpose::Nodes.buffer_size(memory_plan.node_capacity),
            sets: Purpose::Nodes.buffer_size(memory_plan.node_capacity * problem_size.layout.category_set_words),
        }
    }
}

sizes! {
    /// The labels, weights and queries of the training or validation rows, excluding per-metric buffers.
    pub struct LabelSizes {
        labels: f32,
        weights: f32,
        query_of_row: u32,
        query_starts: u32,
        /// NDCG's discount at each position in a query.
        discounts: f32,
    }
}

impl LabelSizes {
    pub fn new(problem_size: &ProblemSize, row_set: &RowSetOutline) -> Self {
        let (if_weighted, if_ranking) =
            (usize::from(problem_size.rows.is_weighted), usize::from(problem_size.rows.is_ranking()));
        Self {
            labels: Purpose::LabelsAndMargins.buffer_size(row_set.rows),
            weights: Purpose::LabelsAndMargins.buffer_size(if_weighted * row_set.rows),
            query_of_row: Purpose::LabelsAndMargins.buffer_size(if_ranking * row_set.rows),
            query_starts: Purpose::LabelsAndMargins.buffer_size(if_ranking * (row_set.query_count + 1)),
            discounts: Purpose::LabelsAndMargins.buffer_size(row_set.max_query_rows),
        }
    }

    /// The buffer of each query's ideal score under a ranking metric.
    pub fn ideal_scores(metric: Metric, row_set: &RowSetOutline) -> Size<f32> {
        Purpose::LabelsAndMargins.buffer_size(if matches!(metric, Metric::Ranking(..)) {
            row_set.query_count
        } else {
            0
        })
    }

    /// The total for the training and validation rows, including per-metric buffers.
    pub fn total_footprint(problem_size: &ProblemSize) -> Footprint {
        let footprint_of = |row_set: &RowSetOutline| {
            let ideal_scores =
                problem_size.metrics.iter().map(|&metric| Self::ideal_scores(metric, row_set).footprint());
            Self::new(problem_size, row_set).footprint() + ideal_scores.sum()
        };
        problem_size.rows.train_and_valid.iter().map(footprint_of).sum()
    }
}

/// The total of the node, label and page buffers.
pub fn common_footprint(problem_size: &ProblemSize, memory_plan: &MemoryPlan) -> Footprint {
    let pages = problem_size.pages.iter().map(|page| PageSizes::new(problem_size, memory_plan, page).footprint());
    NodeSizes::new(problem_size, memory_plan).footprint() + LabelSizes::total_footprint(problem_size) + pages.sum()
}

pub fn dense_bins_size(layout: &LayoutDimensions, page: &Page) -> Size<u8> {
    Purpose::Bins.buffer_size(page.padded_rows() * layout.row_bytes)
}

sizes! {
    /// One page's sparse bin indices in CSR form: where each row starts, and the entries. See
    /// [`super::binning::SparseBins`].
    pub struct SparseSizes {
        starts: u64,
        entries: u32,
    }
}

impl SparseSizes {
    pub fn new(layout: &LayoutDimensions, page: &Page, entry_count: usize) -> Self {
        let start_count = if layout.sparse_feature_count > 0 { page.rows + 1 } else { 0 };
        Self { starts: Purpose::Bins.buffer_size(start_count), entries: Purpose::Bins.buffer_size(entry_count) }
    }
}

/// The bytes of the training rows' bins and of the validation rows', given each page and its sparse entry count.
pub fn train_and_valid_bin_bytes<'a>(
    layout: &LayoutDimensions,
    pages: impl IntoIterator<Item = (&'a Page, usize)>,
) -> [u64; 2] {
    let (mut train_bytes, mut valid_bytes) = (0, 0);
    for (page, entry_count) in pages {
        let sparse_bytes = SparseSizes::new(layout, page, entry_count).footprint().bytes();
        let total = if page.is_train { &mut train_bytes } else { &mut valid_bytes };
        *total += dense_bins_size(layout, page).bytes() + sparse_bytes;
    }
    [train_bytes, valid_bytes]
}
