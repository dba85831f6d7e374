//! The sizes of the CPU's buffers for boosting, beyond those that every device has.

use super::histogram::{ROW_FETCH_COST, job_count};
use super::sparse::max_partial_histograms;
use crate::engine::memory::{Footprint, Purpose, Size, StreamingPolicy, sizes};
use crate::engine::trees::binning::{BatchDimensions, LayoutDimensions, Page, SHARED_BINS};
use crate::engine::trees::device::DeviceTuning;
use crate::engine::trees::memory_plan::MemoryPlan;
use crate::engine::trees::problem_size::ProblemSize;
use crate::engine::trees::sizes::{self as common_sizes, BufferSizes};

/// The bytes of histograms that one thread works on in a step of depth-wise growth. A step is a batch of nodes that
/// are expanded together. Larger steps overflow the CPU caches, and smaller ones make the threads wait for each other
/// more often.
const STEP_BYTES_PER_THREAD: u64 = 4 << 20;

pub struct CpuSizes;

impl BufferSizes for CpuSizes {
    fn tuning(&self) -> DeviceTuning {
        // Leaf-wise growth seldom expands nodes speculatively here. On a CPU, a split that is later discarded costs
        // real time, and waiting for one step's results before planning the next costs none.
        DeviceTuning {
            rounds_in_flight: 1,
            speculation_fraction: 0.1,
            page_rows: 1 << 30,
            min_interleaved_rows: usize::MAX,
            streaming_policy: StreamingPolicy::Never,
        }
    }

    /// Each thread gets at least one node to expand, and so its two children's histograms.
    fn depth_wise_step_bytes(&self, slot_bytes: u64) -> Option<u64> {
        Some(STEP_BYTES_PER_THREAD.max(2 * slot_bytes) * rayon::current_num_threads() as u64)
    }

    fn columns_per_summary_pass(&self, sample_rows: usize, _max_distinct: usize, available_bytes: u64) -> usize {
        (available_bytes / column_sample(sample_rows).bytes()).max(1) as usize
    }

    fn first_pass_footprint(
        &self,
        numeric_columns: usize,
        sample_rows: usize,
        _max_distinct: usize,
        _: BatchDimensions,
        _available_bytes: u64,
    ) -> Footprint {
        column_sample(numeric_columns * sample_rows).footprint()
    }

    fn bins_footprint(&self, layout: &LayoutDimensions, pages: &[Page]) -> Footprint {
        pages.iter().map(|page| dense_bins(layout, page).footprint()).sum()
    }

    /// Batches are binned in the buffers that they were read into, so this pass allocates nothing.
    fn second_pass_footprint(&self, _: &LayoutDimensions, _: BatchDimensions, _available_bytes: u64) -> Footprint {
        Footprint::default()
    }

    fn trainer_footprint(&self, problem_size: &ProblemSize, memory_plan: &MemoryPlan) -> Footprint {
        let leaf_tags = problem_size.pages.iter().map(|page| leaf_tags(problem_size, page).footprint());
        common_sizes::common_footprint(problem_size, memory_plan)
            + WorkSizes::new(problem_size).footprint()
            + leaf_tags.sum()
    }
}

/// The sampled values of one numeric column, from which its bins are chosen.
pub fn column_sample(rows: usize) -> Size<u64> {
    Purpose::Staging.buffer_size(rows)
}

/// A page's dense bin indices. The extra byte lets every index, even the last, be read with a two-byte load.
pub fn dense_bins(layout: &LayoutDimensions, page: &Page) -> Size<u8> {
    Purpose::Bins.buffer_size(common_sizes::dense_bins_size(layout, page).len + 1)
}

/// Each training row's leaf, for an objective that refits its leaf values.
pub fn leaf_tags(problem_size: &ProblemSize, page: &Page) -> Size<f32> {
    Purpose::Gradients.buffer_size(if page.is_train && problem_size.rows.objective.refits_leaves() {
        page.rows
    } else {
        0
    })
}

sizes! {
    /// The scratch buffers that all pages share.
    pub struct WorkSizes {
        /// A key for each row, to sort the rows by margin.
        sort_keys: u64,
        /// For each training row: its residual and its index, grouped by leaf while leaves are refitted, or its
        /// gradient pair, grouped by query for LambdaRank.
        grouped_rows: [u32; 2],
        /// Partial histograms: one feature group's histogram for each boundary between a step's parallel jobs. The same
        /// buffer then holds whole histograms for the sparse features.
        partial_histograms: i64,
        /// The 32-bit values that are stored with the labels: the offsets that are added to each row's initial margins,
        /// the row indices sorted by query, and each training query's ideal DCG. The trainer only reserves this memory.
        label_words: u32,
    }
}

impl WorkSizes {
    pub fn new(problem_size: &ProblemSize) -> Self {
        let rows = &problem_size.rows;
        let needs_sort_keys = problem_size.metrics.iter().any(|metric| metric.is_rank_based());
        let needs_grouped_rows = rows.objective.refits_leaves() || rows.is_ranking();
        let margins_per_row = if rows.objective.is_multiclass() { rows.target_class_count } else { 1 };
        let label_words_per_row = usize::from(rows.has_offsets) * margins_per_row + usize::from(rows.is_ranking());
        let [train_rows, _] = &rows.train_and_valid;
        Self {
            partial_histograms: Purpose::RowIds.buffer_size(partial_histograms_len(problem_size)),
            sort_keys: Purpose::Metrics.buffer_size(if needs_sort_keys { rows.max_train_or_valid_rows() } else { 0 }),
            grouped_rows: Purpose::Gradients.buffer_size(if needs_grouped_rows { rows.train_count() } else { 0 }),
            label_words: Purpose::LabelsAndMargins
                .buffer_size(label_words_per_row * rows.total_count() + train_rows.query_count),
        }
    }
}

/// The number of `i64`s in [`WorkSizes::partial_histograms`]. It is sized for the step that builds the roots'
/// histograms, which has the most rows and therefore the most parallel jobs.
fn partial_histograms_len(problem_size: &ProblemSize) -> usize {
    let LayoutDimensions { feature_count, sparse_feature_count, bundle_count, group_count, bin_count, .. } =
        problem_size.layout;
    let rows_in_all_roots = problem_size.tree_shape.concurrent_trees * problem_size.rows.train_count();
    // A bundle of sparse features is summed as one dense feature.
    let cost_per_row = feature_count - sparse_feature_count + bundle_count + ROW_FETCH_COST * group_count;
    let job_boundary_count = job_count(rows_in_all_roots * cost_per_row) - 1;
    // Most feature groups have at most `SHARED_BINS` bins, the number that fit in a GPU's shared memory.
    let group_bin_count = bin_count.min(SHARED_BINS as usize);
    let group_histogram_len = problem_size.histogram_len * group_bin_count / bin_count.max(1);
    let sparse_histogram_count = if sparse_feature_count > 0 { max_partial_histograms(rows_in_all_roots) } else { 0 };
    (job_boundary_count * group_histogram_len).max(sparse_histogram_count * problem_size.histogram_len)
}
