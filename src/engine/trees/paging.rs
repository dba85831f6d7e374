//! Out-of-core training: decides which rows' bin indices stay on the device (are resident), and cuts the rest into
//! pages to stream.
//!
//! The host keeps the binned table in the device's layout, as large ranges of rows called *stored pages* (the type
//! `Page`). The memory plan counts in smaller *pages* of `page_bytes` each. These are sized in bytes, since sparse rows
//! differ in size and the plan knows only their total. When a run starts, it cuts the stored pages into *slices* of
//! whole rows. A streamed slice is about the size of a page, and one is streamed at a time.

use std::ops::Range;

use super::binning::{LayoutDimensions, Page};
use super::growth::TreeShape;
use super::problem_size::ProblemSize;
use crate::engine::memory::{Footprint, Purpose, Size, StreamingStats, streaming};

/// The alignment of a page slice on the device, in bytes.
const ALIGNMENT: usize = 128;
/// The rows of dense bin indices are padded to a multiple of this.
const PADDED_ROW_MULTIPLE: usize = 32;
// Sparse bin indices are in CSR form: the entries, and the index at which each row's entries start.
const ROW_START_BYTES: usize = 8;
const SPARSE_ENTRY_BYTES: usize = 4;

/// The sizes of the streamed pages, of the ring of device buffers that they pass through, and of the resident rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Paging {
    /// The bytes of the training rows' bins, and of the validation rows'.
    train_and_valid_bytes: [u64; 2],
    page_bytes: u64,
    /// The size of one buffer: a page, plus the slack that a slice needs in order to end on a whole group of rows.
    buffer_bytes: u64,
    /// The number of buffers in the ring.
    pub buffer_count: usize,
    resident_page_count: u64,
}

/// A range of rows from one of the table's stored pages. On the device, the dense features' bin indices come first,
/// then the sparse rows' starts, and then the sparse entries.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PageSlice {
    /// The index of the stored page.
    pub stored_page_index: usize,
    /// The range of rows that the slice holds.
    pub page: Page,
    /// A range of the stored page's sparse entries.
    pub entry_range: Range<usize>,
    /// The byte offsets, within the slice, of the sparse rows' starts and of the sparse entries.
    pub row_starts_offset: usize,
    pub entries_offset: usize,
    pub bytes: usize,
}

/// Slices are cut in whole groups of this many rows. Sparse rows can be so long that groups of 32 would make the
/// buffers too large.
fn rows_per_group(layout: &LayoutDimensions) -> usize {
    if layout.sparse_feature_count > 0 { 4 } else { 32 }
}

impl Paging {
    /// The paging that needs the least memory, with no resident pages.
    pub fn minimal(layout: &LayoutDimensions, train_and_valid_bytes: [u64; 2]) -> Self {
        let page_bytes = streaming::target_page_bytes(train_and_valid_bytes[0] + train_and_valid_bytes[1]);
        let max_row_bytes = layout.row_bytes + ROW_START_BYTES + SPARSE_ENTRY_BYTES * layout.sparse_feature_count;
        let row_group_bytes = rows_per_group(layout) * max_row_bytes;
        // Room to pad the dense rows, to mark the end of the last sparse row, and to align the slice.
        let padding = PADDED_ROW_MULTIPLE * layout.row_bytes + ROW_START_BYTES + ALIGNMENT;
        let buffer_bytes = (page_bytes + (row_group_bytes + padding) as u64).next_multiple_of(ALIGNMENT as u64);
        let (buffer_count, _) = streaming::choose_buffer_count(buffer_bytes, /* spare_bytes */ 0);
        Self { train_and_valid_bytes, page_bytes, buffer_bytes, buffer_count, resident_page_count: 0 }
    }

    /// `spare_bytes` is the memory that is free beyond what [`Paging::minimal`] needs. It is spent first on more
    /// buffers, and then on resident pages.
    pub fn with_spare_bytes(self, spare_bytes: u64) -> Self {
        let (buffer_count, remaining_bytes) = streaming::choose_buffer_count(self.buffer_bytes, spare_bytes);
        Self {
            buffer_count,
            resident_page_count: (remaining_bytes / self.page_bytes).min(self.page_count().saturating_sub(1)),
            ..self
        }
    }

    /// The spare bytes needed to keep half of the pages resident. Spare bytes go first to one extra buffer.
    pub fn spare_bytes_for_half_resident(&self) -> u64 {
        self.buffer_bytes + self.page_count() / 2 * self.page_bytes
    }

    fn page_count(&self) -> u64 {
        (self.train_and_valid_bytes[0] + self.train_and_valid_bytes[1]).div_ceil(self.page_bytes)
    }

    /// The maximum number of slices that a stored page is cut into: one resident slice, the full-size streamed slices,
    /// and one shorter streamed slice.
    pub fn max_slices_per_stored_page(&self) -> usize {
        self.page_count() as usize + 2
    }

    /// The size of the device buffer that holds the resident rows.
    pub fn resident_size(&self) -> Size<u8> {
        Purpose::Bins.buffer_size((self.resident_page_count * self.page_bytes) as usize)
    }

    pub fn ring_size(&self) -> Size<u8> {
        Purpose::Buffers.buffer_size(self.buffer_count * self.buffer_bytes as usize)
    }

    pub fn footprint(&self) -> Footprint {
        self.resident_size().footprint() + self.ring_size().footprint()
    }

    /// The streaming statistics. The bytes copied per round are those of a round whose trees are as large as the
    /// settings allow.
    pub fn streaming_stats(&self, problem_size: &ProblemSize, max_pool_slots: u32) -> StreamingStats {
        let Self { train_and_valid_bytes: [train_bytes, valid_bytes], page_bytes, .. } = *self;
        // Each growth step reads the training rows, and so does the refit of the leaf values, if the objective has one.
        let refit_pass_count = u64::from(problem_size.rows.objective.refits_leaves());
        let train_pass_count = steps_per_round(&problem_size.tree_shape, max_pool_slots) + refit_pass_count;
        let [streamed_train_bytes, all_streamed_bytes] =
            [train_bytes, train_bytes + valid_bytes].map(|bytes| bytes.saturating_sub(self.resident_size().bytes()));
        // One further pass reads both the training and the validation rows.
        let round_bytes = train_pass_count.saturating_mul(streamed_train_bytes).saturating_add(all_streamed_bytes);
        StreamingStats {
            pages: self.page_count(),
            resident_pages: self.resident_page_count,
            page_bytes,
            pinned_bytes: train_bytes + valid_bytes,
            bytes_copied_per_round: round_bytes,
            bytes_per_second: None,
        }
    }

    /// Returns the resident slices and the streamed ones. The first rows are resident, since validation rows come
    /// last and are read only once a round. `entries_before(stored_page_index, row)` counts a stored page's
    /// sparse entries before one of its rows.
    pub fn cut_into_slices(
        &self,
        layout: &LayoutDimensions,
        stored_pages: &[Page],
        entries_before: impl Fn(usize, usize) -> usize,
    ) -> [Vec<PageSlice>; 2] {
        let (mut resident, mut streamed, mut free_resident_bytes) = (Vec::new(), Vec::new(), self.resident_size().len);
        for (stored_page_index, stored_page) in stored_pages.iter().enumerate() {
            let slice_of = |start_row: usize, group_count: usize| {
                let end_row = stored_page.rows.min(start_row + group_count * rows_per_group(layout));
                let page =
                    Page { first_row: stored_page.first_row + start_row, rows: end_row - start_row, ..*stored_page };
                let entries = entries_before(stored_page_index, start_row)..entries_before(stored_page_index, end_row);
                let row_starts_offset = page.padded_rows() * layout.row_bytes;
                let entries_offset = row_starts_offset
                    + if layout.sparse_feature_count > 0 { ROW_START_BYTES * (page.rows + 1) } else { 0 };
                let bytes = (entries_offset + SPARSE_ENTRY_BYTES * entries.len()).next_multiple_of(ALIGNMENT);
                PageSlice { stored_page_index, page, entry_range: entries, row_starts_offset, entries_offset, bytes }
            };
            let longest_slice = |start_row: usize, max_bytes: usize| {
                let max_group_count = (stored_page.rows - start_row).div_ceil(rows_per_group(layout));
                let group_count = streaming::largest_that_fits(max_group_count, |group_count| {
                    slice_of(start_row, group_count).bytes <= max_bytes
                });
                (group_count > 0).then(|| slice_of(start_row, group_count))
            };
            let mut start_row = 0;
            // Once a row is streamed, all the later rows are too.
            if let Some(resident_slice) = longest_slice(0, free_resident_bytes).filter(|_| streamed.is_empty()) {
                (start_row, free_resident_bytes) =
                    (resident_slice.page.rows, free_resident_bytes - resident_slice.bytes);
                resident.push(resident_slice);
            }
            while let Some(streamed_slice) = longest_slice(start_row, self.buffer_bytes as usize) {
                start_row += streamed_slice.page.rows;
                streamed.push(streamed_slice);
            }
        }
        [resident, streamed]
    }
}

/// The approximate number of growth steps in a round whose trees are as large as the settings allow. A step expands a
/// batch of nodes in one pass over the training rows. `max_pool_slots` is the most histograms that can be held at once.
pub fn steps_per_round(shape: &TreeShape, max_pool_slots: u32) -> u64 {
    let concurrent_trees = shape.concurrent_trees.min(max_pool_slots as usize);
    // A task expands one node, and needs two slots.
    let tasks_per_step = shape.max_tasks_per_step().min(max_pool_slots as usize / 2).max(1);
    let is_best_first = shape.max_leaves > 0;
    // A tree needs a histogram for each node at its widest depth, so `max_histograms` also bounds its width.
    let max_width =
        if is_best_first { shape.max_histograms().min(shape.max_leaves as usize) } else { shape.max_histograms() };
    let node_count_by_depth = std::iter::successors(Some(1), |node_count| Some(2 * node_count))
        .take_while(|&node_count| node_count < max_width);
    // Best-first trees are lopsided, and so about twice as deep.
    let min_steps_per_depth = if is_best_first { 2 } else { 1 };
    let split_steps: usize = node_count_by_depth
        .map(|node_count| (concurrent_trees * node_count).div_ceil(tasks_per_step).max(min_steps_per_depth))
        .sum();
    // The extra step builds the roots' histograms.
    (shape.trees_per_round.div_ceil(concurrent_trees) * (1 + split_steps)) as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::trees::sizes::train_and_valid_bin_bytes;
    use crate::support::random::mix;

    #[test]
    fn every_row_is_in_one_slice_and_every_slice_fits_its_buffer() {
        for seed in 0..300 {
            // A pseudo-random number below `limit`. Each `draw_index` gives an independent number.
            let draw = |draw_index: u64, limit: usize| mix(seed * 16 + draw_index) as usize % limit;
            let has_sparse_features = draw(0, 2) == 1;
            let sparse_feature_count = if has_sparse_features { 1 + draw(1, 400) } else { 0 };
            let layout = LayoutDimensions {
                row_bytes: 4 * (draw(2, 30) + usize::from(!has_sparse_features)),
                sparse_feature_count,
                ..LayoutDimensions::default()
            };
            let (train_rows, valid_rows) = (1 + draw(3, 9000), draw(4, 3) * draw(5, 2000));
            let max_page_rows = [1100, 1 << 30][draw(6, 2)];
            let pages = Page::divide(train_rows, valid_rows, max_page_rows);
            // A row's number of sparse entries. One block of 300 consecutive rows is much longer than the rest.
            let entry_count_of =
                |row: usize| if row / 300 == draw(7, 9) { sparse_feature_count } else { sparse_feature_count / 100 };
            let entry_starts = |page: &Page| {
                let ends = page.row_range().scan(0, |end, row| {
                    *end += entry_count_of(row);
                    Some(*end)
                });
                Vec::from_iter(std::iter::once(0).chain(ends))
            };
            let entry_starts_by_page = Vec::from_iter(pages.iter().map(entry_starts));
            let bin_bytes = train_and_valid_bin_bytes(
                &layout,
                pages.iter().zip(&entry_starts_by_page).map(|(page, starts)| (page, starts[page.rows])),
            );
            let minimal_paging = Paging::minimal(&layout, bin_bytes);
            let spare_bytes = draw(8, 1 + (bin_bytes[0] + bin_bytes[1]) as usize) as u64;
            let paging = minimal_paging.with_spare_bytes(spare_bytes);
            assert!(paging.footprint().bytes() <= minimal_paging.footprint().bytes() + spare_bytes, "seed {seed}");

            let [resident, streamed] =
                paging.cut_into_slices(&layout, &pages, |page, row| entry_starts_by_page[page][row]);
            let all_slices = [&resident[..], &streamed].concat();
            let rows = all_slices.iter().flat_map(|slice| slice.page.row_range());
            assert!(rows.eq(pages.iter().flat_map(Page::row_range)), "seed {seed}");
            assert!(
                all_slices
                    .iter()
                    .all(|slice| slice.entry_range.len() == slice.page.row_range().map(entry_count_of).sum::<usize>()),
                "seed {seed}"
            );
            assert!(
                all_slices
                    .chunk_by(|a, b| a.stored_page_index == b.stored_page_index)
                    .all(|slices| slices.len() <= paging.max_slices_per_stored_page())
            );
            assert!(
                streamed.iter().all(|slice| slice.bytes * paging.buffer_count <= paging.ring_size().len),
                "seed {seed}"
            );
            let unused_bytes = paging.resident_size().len - resident.iter().map(|slice| slice.bytes).sum::<usize>();
            assert!(unused_bytes as u64 <= paging.buffer_bytes - paging.page_bytes, "seed {seed}");
        }
    }
}
