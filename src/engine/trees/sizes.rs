//! The sizes of the boosting buffers that all devices have. Each back end adds its own.

use super::binning::{BatchDimensions, LayoutDimensions, Page};
use super::device::DeviceTuning;
use super::memory_plan::MemoryPlan;
use super::node::Node;
use super::problem_size::{PartOutline, ProblemSize};
use crate::config::Metric;
use crate::engine::memory::{Footprint, Purpose, Size, sizes};

/// The memory that a kind of device allocates for each stage of training. These methods do not open a device.
pub trait Sizes: Sync {
    fn tuning(&self) -> DeviceTuning;

    /// The maximum bytes of histograms for one step of depth-wise growth to work on, if the device is faster with a
    /// limit. The newest nodes are expanded first, so their histograms are still cached, and few are needed at once.
    fn depth_wise_step_bytes(&self, _slot_bytes: u64) -> Option<u64> {
        None
    }

    /// How many numeric columns one pass over the data can summarise in `available_bytes` bytes: at least one.
    fn columns_per_summary_pass(&self, sample_rows: usize, max_distinct: usize, available_bytes: u64) -> usize;

    /// The peak memory of a summarising pass.
    fn first_pass(
        &self,
        numbers: usize,
        sample_rows: usize,
        max_distinct: usize,
        batch: BatchDimensions,
        available_bytes: u64,
    ) -> Footprint;

    /// A binned table, without its sparse entries.
    fn bins(&self, layout: &LayoutDimensions, pages: &[Page]) -> Footprint;

    /// The memory of the second pass, excluding the bins.
    fn second_pass(&self, layout: &LayoutDimensions, batch: BatchDimensions, available_bytes: u64) -> Footprint;

    /// The memory of a trainer, excluding the bins and the histogram pool.
    fn trainer(&self, problem_size: &ProblemSize, memory_plan: &MemoryPlan) -> Footprint;
}

sizes! {
    /// The per-row buffers of one page. Validation rows have only margins.
    pub struct PageSizes {
        margins: f32,
        columns: u8,
        gradients: [i32; 2],
        norms: [f32; 2],
        order: u32,
        scratch: u32,
        ranges: [u32; 2],
    }
}

impl PageSizes {
    pub fn new(problem_size: &ProblemSize, memory_plan: &MemoryPlan, page: &Page) -> Self {
        let (shape, if_training) = (&problem_size.shape, usize::from(page.is_train));
        let has_norms = problem_size.rows.objective.is_multiclass() || problem_size.rows.objective.is_ranking();
        let copied_row_bytes = usize::from(memory_plan.copies_columns) * problem_size.layout.column_bytes;
        Self {
            margins: Purpose::Scores.of(shape.classes * page.rows),
            columns: Purpose::Bins.of(if_training * copied_row_bytes * page.padded_rows()),
            gradients: Purpose::Gradients.of(if_training * shape.classes * page.rows),
            norms: Purpose::Gradients.of(if_training * usize::from(has_norms) * page.rows),
            order: Purpose::Rows.of(if_training * shape.lanes * page.rows),
            scratch: Purpose::Rows.of(if_training * shape.lanes * page.rows),
            ranges: Purpose::Nodes.of(if_training * memory_plan.nodes * memory_plan.slices_per_page()),
        }
    }
}

sizes! {
    pub struct NodeSizes {
        nodes: Node,
        sets: u32,
    }
}

impl NodeSizes {
    pub fn new(problem_size: &ProblemSize, memory_plan: &MemoryPlan) -> Self {
        Self {
            nodes: Purpose::Nodes.of(memory_plan.nodes),
            sets: Purpose::Nodes.of(memory_plan.nodes * problem_size.layout.set_words),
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
        discounts: f32,
    }
}

impl LabelSizes {
    pub fn new(problem_size: &ProblemSize, part: &PartOutline) -> Self {
        let (if_weighted, if_ranking) =
            (usize::from(problem_size.rows.is_weighted), usize::from(problem_size.rows.is_ranked()));
        Self {
            labels: Purpose::Scores.of(part.rows),
            weights: Purpose::Scores.of(if_weighted * part.rows),
            query_of_row: Purpose::Scores.of(if_ranking * part.rows),
            query_starts: Purpose::Scores.of(if_ranking * (part.queries + 1)),
            discounts: Purpose::Scores.of(part.longest_query),
        }
    }

    /// The buffer of each query's ideal score under a ranking metric.
    pub fn ideal_scores(metric: Metric, part: &PartOutline) -> Size<f32> {
        Purpose::Scores.of(if matches!(metric, Metric::Ranking(..)) { part.queries } else { 0 })
    }

    /// The total for the training and validation rows, including per-metric buffers.
    pub fn of_all(problem_size: &ProblemSize) -> Footprint {
        let part = |part: &PartOutline| {
            let ideal_scores = problem_size.metrics.iter().map(|&metric| Self::ideal_scores(metric, part).footprint());
            Self::new(problem_size, part).footprint() + ideal_scores.sum()
        };
        problem_size.rows.parts.iter().map(part).sum()
    }
}

/// The total of the node, label and page buffers.
pub fn shared(problem_size: &ProblemSize, memory_plan: &MemoryPlan) -> Footprint {
    let pages = problem_size.pages.iter().map(|page| PageSizes::new(problem_size, memory_plan, page).footprint());
    NodeSizes::new(problem_size, memory_plan).footprint() + LabelSizes::of_all(problem_size) + pages.sum()
}

pub fn dense_bins(layout: &LayoutDimensions, page: &Page) -> Size<u8> {
    Purpose::Bins.of(page.padded_rows() * layout.row_bytes)
}

sizes! {
    /// As in [`super::binning::SparseBins`].
    pub struct SparseSizes {
        starts: u64,
        entries: u32,
    }
}

impl SparseSizes {
    pub fn new(layout: &LayoutDimensions, page: &Page, entries: usize) -> Self {
        let starts = if layout.sparse > 0 { page.rows + 1 } else { 0 };
        Self { starts: Purpose::Bins.of(starts), entries: Purpose::Bins.of(entries) }
    }
}

/// The bytes of the training rows' bins and of the validation rows', given each page and its sparse entry count.
pub fn stored_bytes<'a>(layout: &LayoutDimensions, pages: impl IntoIterator<Item = (&'a Page, usize)>) -> [u64; 2] {
    let mut bytes = [0; 2];
    for (page, entries) in pages {
        let sparse = SparseSizes::new(layout, page, entries).footprint();
        bytes[usize::from(!page.is_train)] += dense_bins(layout, page).bytes() + sparse.bytes();
    }
    bytes
}
