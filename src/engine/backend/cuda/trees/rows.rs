//! A run's per-row buffers for one page of the table. A run that streams works on the page in slices, and each
//! slice has its own part of every buffer.

use super::Gpu;
use super::arguments::PageView;
use super::driver::Buffer;
use super::sizes::{partition_counts, sample};
use crate::engine::trees::binning::Page;
use crate::engine::trees::device::margins_by_row;
use crate::engine::trees::labels::Labels;
use crate::engine::trees::sizes::PageSizes;
use crate::engine::trees::spec::Spec;
use crate::support::error::Result;

pub struct PageState {
    pub whole: Page,
    /// The offset and length of each slice's gradients.
    slices: Vec<(usize, usize)>,
    /// The number of rows in each slice.
    slice_rows: Vec<usize>,
    /// Slice by slice, and within a slice class by class.
    margins: Buffer<f32>,
    // The remaining buffers are empty for validation pages.
    columns: Buffer<u8>,
    gradients: Buffer<[i32; 2]>,
    norms: Buffer<[f32; 2]>,
    order: Buffer<u32>,
    sample: Buffer<u32>,
    ranges: Buffer<[u32; 2]>,
    partition_counts: Buffer<[u32; 2]>,
}

impl PageState {
    pub fn new(gpu: &Gpu, spec: &Spec, whole: Page) -> Result<Self> {
        let sizes = PageSizes::new(&spec.problem_size, &spec.memory_plan, &whole);
        Ok(Self {
            whole,
            slices: Vec::new(),
            slice_rows: Vec::new(),
            margins: gpu.sized(sizes.margins)?,
            columns: gpu.sized(sizes.columns)?,
            gradients: gpu.sized(sizes.gradients)?,
            norms: gpu.sized(sizes.norms)?,
            order: gpu.zeroed(sizes.order.purpose, sizes.order.len + sizes.scratch.len)?,
            sample: gpu.sized(sample(&spec.problem_size, &whole))?,
            ranges: gpu.sized(sizes.ranges)?,
            partition_counts: gpu.sized(partition_counts(&spec.problem_size, &spec.memory_plan, &whole))?,
        })
    }

    /// Sets the initial margins of the next slice, and returns `bins` with that slice's buffers filled in.
    pub fn add(&mut self, spec: &Spec, labels: &Labels, page: &Page, bins: PageView) -> Result<PageView> {
        let earlier = Page { rows: page.first - self.whole.first, ..self.whole };
        let [before, slice_sizes] =
            [&earlier, page].map(|rows| PageSizes::new(&spec.problem_size, &spec.memory_plan, rows));
        for (class, start) in spec.start.iter().enumerate() {
            let first = before.margins.len + class * page.rows;
            self.margins.fill(first..first + page.rows, start.to_bits())?;
        }
        if let Some(first) = labels.offset_margins(&spec.start, page.row_range()) {
            self.margins.write(before.margins.len, &first)?;
        }
        let ranges = if page.is_train { self.slices.len() * spec.memory_plan.nodes } else { 0 };
        self.slices.push((before.gradients.len, slice_sizes.gradients.len));
        self.slice_rows.push(page.rows);
        Ok(PageView {
            columns: self.columns.at(0),
            margins: self.margins.at(before.margins.len),
            gradients: self.gradients.at(before.gradients.len),
            norms: self.norms.at(before.norms.len),
            order: self.order.at(before.order.len + before.scratch.len),
            sample: self.sample.at(sample(&spec.problem_size, &earlier).len),
            ranges: self.ranges.at(ranges),
            partition_counts: self.partition_counts.at(ranges),
            ..bins
        })
    }

    /// Waits, and returns the margins row by row.
    pub fn read_margins(&self) -> Result<Vec<f32>> {
        let by_class = self.margins.read(self.margins.len())?;
        let classes = by_class.len() / self.whole.rows.max(1);
        let mut by_row = Vec::with_capacity(by_class.len());
        for &rows in &self.slice_rows {
            by_row.extend(margins_by_row(&by_class[by_row.len()..][..rows * classes], rows));
        }
        Ok(by_row)
    }

    /// Zeroes one 32-bit word per row of the gradient buffer, to hold leaf tags. A grown tree no longer needs
    /// gradients.
    pub fn clear_tags(&self) -> Result<()> {
        self.slices.iter().try_for_each(|&(first, len)| self.gradients.fill(first..first + len.div_ceil(2), 0))
    }
}
