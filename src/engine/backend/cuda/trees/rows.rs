//! A run's per-row buffers for one stored page (a range of rows) of the table. A run that streams the table from host
//! memory cuts the stored page into slices, and each slice has its own range of every buffer. In any other run, the
//! whole stored page is a single slice.

use std::ops::Range;

use super::Gpu;
use super::arguments::PageView;
use super::driver::Buffer;
use super::sizes::{partition_counts, sampled_rows};
use crate::engine::trees::binning::Page;
use crate::engine::trees::device::margins_by_row;
use crate::engine::trees::labels::Labels;
use crate::engine::trees::sizes::PageSizes;
use crate::engine::trees::spec::BoostingSpec;
use crate::support::error::Result;

pub struct StoredPageState {
    pub page: Page,
    /// Each slice's range of `gradients`.
    gradient_ranges: Vec<Range<usize>>,
    /// The number of rows in each slice.
    slice_row_counts: Vec<usize>,
    /// The rows' raw scores, ordered by slice, then by class, then by row.
    margins: Buffer<f32>,
    // The remaining buffers are empty for validation pages.
    /// A column-major copy of the dense features' bin indices, if the run keeps one.
    column_bins: Buffer<u8>,
    /// Each row's fixed-point gradient and hessian.
    gradients: Buffer<[i32; 2]>,
    /// For softmax and LambdaRank, two values for each row from which its gradients are computed.
    precomputed: Buffer<[f32; 2]>,
    /// The row ids, grouped by node, with the scratch space that partitioning them needs.
    row_ids: Buffer<u32>,
    /// The ids of the rows in the round's subsample.
    sampled_rows: Buffer<u32>,
    /// For each node, where its rows begin and end in `row_ids`.
    node_ranges: Buffer<[u32; 2]>,
    /// For each node, partitioning's counters of the rows sent to the left and to the right.
    partition_counts: Buffer<[u32; 2]>,
}

impl StoredPageState {
    pub fn new(gpu: &Gpu, spec: &BoostingSpec, page: Page) -> Result<Self> {
        let sizes = PageSizes::new(&spec.problem_size, &spec.memory_plan, &page);
        Ok(Self {
            page,
            gradient_ranges: Vec::new(),
            slice_row_counts: Vec::new(),
            margins: gpu.allocate_sized(sizes.margins)?,
            column_bins: gpu.allocate_sized(sizes.column_bins)?,
            gradients: gpu.allocate_sized(sizes.gradients)?,
            precomputed: gpu.allocate_sized(sizes.precomputed)?,
            row_ids: gpu.zeroed(sizes.row_ids.purpose, sizes.row_ids.len + sizes.scratch_row_ids.len)?,
            sampled_rows: gpu.allocate_sized(sampled_rows(&spec.problem_size, &page))?,
            node_ranges: gpu.allocate_sized(sizes.ranges)?,
            partition_counts: gpu.allocate_sized(partition_counts(&spec.problem_size, &spec.memory_plan, &page))?,
        })
    }

    /// Sets the initial margins of `slice`, and returns `view` with its pointers set to the slice's parts of the
    /// buffers. Slices must be added in order of their rows.
    pub fn add_slice(
        &mut self,
        spec: &BoostingSpec,
        labels: &Labels,
        slice: &Page,
        view: PageView,
    ) -> Result<PageView> {
        // In each buffer, the slice's offset is the length that the buffer would have for just the page's earlier rows.
        let earlier_rows = Page { rows: slice.first_row - self.page.first_row, ..self.page };
        let [earlier_sizes, slice_sizes] =
            [&earlier_rows, slice].map(|rows| PageSizes::new(&spec.problem_size, &spec.memory_plan, rows));
        for (class, initial_margin) in spec.initial_margins.iter().enumerate() {
            let first = earlier_sizes.margins.len + class * slice.rows;
            self.margins.fill(first..first + slice.rows, initial_margin.to_bits())?;
        }
        // If the rows have their own offsets (base margins), each row has its own initial margins instead.
        if let Some(row_margins) = labels.initial_margins_with_offsets(&spec.initial_margins, slice.row_range()) {
            self.margins.write(earlier_sizes.margins.len, &row_margins)?;
        }
        // Each training slice has its own entry for every node in `node_ranges` and in `partition_counts`.
        let slice_index = self.slice_row_counts.len();
        let node_offset = if slice.is_train { slice_index * spec.memory_plan.node_capacity } else { 0 };
        let gradient_offset = earlier_sizes.gradients.len;
        self.gradient_ranges.push(gradient_offset..gradient_offset + slice_sizes.gradients.len);
        self.slice_row_counts.push(slice.rows);
        Ok(PageView {
            column_bins: self.column_bins.at(0),
            margins: self.margins.at(earlier_sizes.margins.len),
            gradients: self.gradients.at(gradient_offset),
            precomputed: self.precomputed.at(earlier_sizes.precomputed.len),
            row_ids: self.row_ids.at(earlier_sizes.row_ids.len + earlier_sizes.scratch_row_ids.len),
            sampled_rows: self.sampled_rows.at(sampled_rows(&spec.problem_size, &earlier_rows).len),
            node_ranges: self.node_ranges.at(node_offset),
            partition_counts: self.partition_counts.at(node_offset),
            ..view
        })
    }

    /// Waits for the GPU, and returns the margins in row-major order.
    pub fn read_margins(&self) -> Result<Vec<f32>> {
        let margins_by_class = self.margins.read(self.margins.len())?;
        let class_count = margins_by_class.len() / self.page.rows.max(1);
        let mut by_row = Vec::with_capacity(margins_by_class.len());
        for &row_count in &self.slice_row_counts {
            let slice_margins = &margins_by_class[by_row.len()..][..row_count * class_count];
            by_row.extend(margins_by_row(slice_margins, row_count));
        }
        Ok(by_row)
    }

    /// Once a tree is grown its gradients are no longer needed, so refitting its leaves reuses their buffer. It stores
    /// a 32-bit tag for each row there, which identifies the row's leaf. This zeroes those tags.
    pub fn clear_leaf_tags(&self) -> Result<()> {
        // Each element of the buffer holds two tags.
        self.gradient_ranges
            .iter()
            .try_for_each(|range| self.gradients.fill(range.start..range.start + range.len().div_ceil(2), 0))
    }
}
