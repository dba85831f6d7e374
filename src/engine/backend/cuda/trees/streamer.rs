//! Streams a binned table from pinned host memory through the GPU.
//!
//! The table is stored in pages, which are ranges of rows, and each stored page is cut into slices. The first slices
//! are resident: they stay on the GPU. The others are streamed: they are uploaded again for each pass over the table.
//! Kernels treat a slice like a page, so a slice's rows are described by a `Page`, and its buffers by a `PageView`.

use std::cell::Cell;
use std::collections::VecDeque;

use super::Gpu;
use super::arguments::PageView;
use super::driver::{Buffer, CopyRange, PitchedLayout, Ptr, Ring};
use super::table::BinnedPages;
use crate::engine::memory::StreamingMeter;
use crate::engine::rounds::PhaseClock;
use crate::engine::trees::binning::{Group, Layout, Page};
use crate::engine::trees::paging::{PageSlice, Paging};
use crate::engine::trees::spec::BoostingSpec;
use crate::support::error::Result;

/// The index of the stored page that a slice was cut from, the slice's rows, and its view. The view's pointer to the
/// bins is null unless the slice is resident.
pub type PlacedSlice = (usize, Page, PageView);

pub struct Streamer {
    /// The ring of device buffers that the streamed slices are uploaded to. It is declared first so that it is dropped
    /// first, and its copies finish before the table can be freed.
    ring: Ring,
    /// The bins of the slices that stay on the device.
    _resident_bins: Buffer<u8>,
    table: BinnedPages,
    /// The groups of dense features whose bin indices are stored together.
    groups: Vec<Group>,
    streamed_slices: Vec<PageSlice>,
    /// The number of slices already sent for the next pass. Every pass over the table begins with the same slices, so
    /// they are sent as the previous pass ends.
    prefetched_count: Cell<usize>,
    streaming_meter: StreamingMeter,
    pending_reports: VecDeque<PendingReport>,
    /// The total bytes streamed and the total time on the device's clock, as of the last report taken.
    reported_bytes: u64,
    reported_nanoseconds: u64,
}

/// A report, which is a copy of the device's results and timings, that the host has requested but not yet taken.
struct PendingReport {
    /// The total bytes streamed to the GPU at the time of the request.
    streamed_bytes: u64,
    ends_round: bool,
}

impl Streamer {
    /// Uploads the resident slices. Returns the streamer, and every slice in order, the resident ones first.
    pub fn new(
        gpu: &Gpu,
        layout: &Layout,
        spec: &BoostingSpec,
        paging: &Paging,
        table: &BinnedPages,
    ) -> Result<(Self, Vec<PlacedSlice>)> {
        let row_starts_by_page =
            table.iter().map(|(_, bins)| bins.sparse_row_starts.pinned()?.read::<u64>()).collect::<Result<Vec<_>>>()?;
        // The number of sparse entries (stored values of sparse features) before a row of a stored page.
        let entries_before =
            |page_index: usize, row: usize| row_starts_by_page[page_index].get(row).map_or(0, |&start| start as usize);
        let stored_pages = Vec::from_iter(table.iter().map(|(page, _)| *page));
        let [resident_slices, streamed_slices] =
            paging.cut_into_slices(&spec.problem_size.layout, &stored_pages, entries_before);

        let view_without_bins = |slice: &PageSlice| PageView::with_only_bins(&slice.page, Ptr::NULL);
        let resident_bins = gpu.allocate_sized(paging.resident_size())?;
        let (mut offset, mut placed_slices) = (0, Vec::new());
        for slice in &resident_slices {
            let destination = CopyRange::on_kernel_stream(&gpu.stream, &resident_bins, offset..offset + slice.bytes)?;
            upload_slice(&destination, table, &layout.groups, slice)?;
            let view = view_at(slice, resident_bins.at(offset), view_without_bins(slice));
            placed_slices.push((slice.stored_page_index, slice.page, view));
            offset += slice.bytes;
        }
        for slice in &streamed_slices {
            placed_slices.push((slice.stored_page_index, slice.page, view_without_bins(slice)));
        }
        let streamer = Self {
            ring: Ring::new(&gpu.stream, gpu.allocate_sized(paging.ring_size())?, paging.buffer_count)?,
            _resident_bins: resident_bins,
            table: table.clone(),
            groups: layout.groups.clone(),
            streamed_slices,
            prefetched_count: Cell::new(0),
            streaming_meter: StreamingMeter::new(
                &gpu.ledger,
                paging.streaming_stats(&spec.problem_size, spec.memory_plan.max_pool_slots),
            ),
            pending_reports: VecDeque::new(),
            reported_bytes: 0,
            reported_nanoseconds: 0,
        };
        Ok((streamer, placed_slices))
    }

    pub fn streamed_slice_count(&self) -> usize {
        self.streamed_slices.len()
    }

    /// Uploads streamed slices in turn, and calls `work` on each. `views` has the views of either the streamed training
    /// slices or all the streamed slices.
    pub fn stream_slices(&self, views: &[PageView], mut work: impl FnMut(&PageView) -> Result<()>) -> Result<()> {
        let send = |slice| self.ring.send(|destination| upload_slice(destination, &self.table, &self.groups, slice));
        for (position, (slice, view)) in self.streamed_slices.iter().zip(views).enumerate() {
            if position >= self.prefetched_count.get() {
                send(slice)?;
            }
            self.ring.receive(|address| work(&view_at(slice, address, *view)))?;
        }
        // Training slices come first, and a pass may leave out the validation slices. So only the training slices are
        // sure to be in the next pass, unless all the streamed slices are validation slices.
        let is_in_every_pass = |slice: &&PageSlice| slice.page.is_train == self.streamed_slices[0].page.is_train;
        let prefetched_slices = self.streamed_slices.iter().take_while(is_in_every_pass).take(self.ring.buffer_count());
        self.prefetched_count.set(prefetched_slices.clone().count());
        prefetched_slices.into_iter().try_for_each(send)
    }

    pub fn on_report_requested(&mut self, ends_round: bool) {
        self.pending_reports.push_back(PendingReport { streamed_bytes: self.ring.received_bytes(), ends_round });
    }

    /// If the report ends a round, records the round's streamed bytes and its time. `clock` keeps running while the
    /// device waits for data, so the round's time is the increase in the clock's total since the last report.
    pub fn on_report_taken(&mut self, clock: &PhaseClock) {
        let Some(PendingReport { streamed_bytes, ends_round }) = self.pending_reports.pop_front() else { return };
        let nanoseconds: u64 = clock.0.iter().sum();
        if ends_round {
            self.streaming_meter.add_round(
                streamed_bytes - self.reported_bytes,
                (nanoseconds - self.reported_nanoseconds) as f64 / 1e9,
            );
        }
        (self.reported_bytes, self.reported_nanoseconds) = (streamed_bytes, nanoseconds);
    }
}

/// Queues the copies of one slice's bins.
///
/// The dense bins of a page or slice are stored one feature group after another, and row by row within a group. A
/// group's stride is its bytes per row. Adjacent groups with the same stride go in one 2D copy.
fn upload_slice(destination: &CopyRange, table: &BinnedPages, groups: &[Group], slice: &PageSlice) -> Result<()> {
    let PageSlice { page: slice_page, entry_range, .. } = slice;
    let (stored_page, bins) = &table[slice.stored_page_index];
    let first_row = slice_page.first_row - stored_page.first_row;
    for same_stride_groups in groups.chunk_by(|a, b| a.bytes_per_row == b.bytes_per_row) {
        let (earlier_bytes_per_row, stride) =
            (same_stride_groups[0].preceding_bytes_per_row as usize, same_stride_groups[0].bytes_per_row as usize);
        let pitched_layout = |page: &Page, row| PitchedLayout {
            offset: earlier_bytes_per_row * page.padded_rows() + row * stride,
            pitch: stride * page.padded_rows(),
        };
        destination.upload_2d(
            pitched_layout(slice_page, 0),
            bins.dense.pinned()?,
            pitched_layout(stored_page, first_row),
            same_stride_groups.len(),
            slice_page.rows * stride,
        )?;
    }
    if has_sparse_features(slice) {
        // The sparse bins are in CSR form. A row start takes 8 bytes, and an entry takes 4.
        destination.upload(
            slice.row_starts_offset,
            bins.sparse_row_starts.pinned()?,
            8 * first_row..8 * (first_row + slice_page.rows + 1),
        )?;
        destination.upload(
            slice.entries_offset,
            bins.sparse_entries.pinned()?,
            4 * entry_range.start..4 * entry_range.end,
        )?;
    }
    Ok(())
}

/// Without sparse features, a slice has no space for row starts before its entries.
fn has_sparse_features(slice: &PageSlice) -> bool {
    slice.row_starts_offset < slice.entries_offset
}

/// Returns `view` with its pointers set to the slice's bins, which have been uploaded to `address`.
fn view_at(slice: &PageSlice, address: Ptr<u8>, view: PageView) -> PageView {
    if !has_sparse_features(slice) {
        return PageView { bins: address, ..view };
    }
    // The row starts still count from the first entry of the stored page, so the entries' pointer is moved back
    // to match.
    let sparse_entries = address.add(slice.entries_offset).cast::<u32>().wrapping_sub(slice.entry_range.start);
    PageView { bins: address, row_starts: address.add(slice.row_starts_offset).cast(), sparse_entries, ..view }
}
