//! Holds the factors of ALS's larger side (the users or the items, whichever has more rows) in pinned host memory, and
//! streams them through the GPU a page at a time.
//!
//! A page is a range of the larger side's rows. On the device it has three consecutive parts: those rows' factors,
//! their user-item pairs grouped by the smaller side's rows, and the same pairs grouped by the page's own rows.

use std::ops::Range;

use rayon::prelude::*;

use super::pages::{self, Page};
use super::sizes::{MemorySplit, Paging};
use crate::engine::backend::cuda::driver::{Buffer, CopyRange, Pinned, Ptr, Ring};
use crate::engine::backend::cuda::transfer::Transfers;
use crate::engine::backend::cuda::{Gpu, check_host_memory};
use crate::engine::memory::StreamingStats;
use crate::engine::recommenders::als::AlsSide;
use crate::support::error::Result;

/// Which of a page's two groupings of its pairs a pass over the pages reads. Every pass reads each page's factors.
#[derive(Clone, Copy)]
pub struct PassInputs {
    /// The pairs grouped by the smaller side's rows, for a pass that accumulates sums for those rows.
    pub reads_pairs_by_small_side: bool,
    /// The pairs grouped by the page's own rows. Such a pass solves those rows, and so copies their factors back to the
    /// host.
    pub reads_pairs_by_large_side: bool,
}

impl PassInputs {
    /// Whether the pass solves each page's own rows, and so changes their factors.
    fn updates_factors(self) -> bool {
        self.reads_pairs_by_large_side
    }

    /// The range of the page's bytes that holds the pairs that the pass reads.
    fn pair_byte_range(self, page: &Page) -> Range<usize> {
        let start = if self.reads_pairs_by_small_side { page.by_small_side_offset } else { page.by_large_side_offset };
        let end = if self.reads_pairs_by_large_side { page.total_bytes } else { page.by_large_side_offset };
        start..end
    }
}

enum PageLocation {
    /// The page stays on the GPU, at this byte offset in `Pager::resident_pages`.
    Resident(usize),
    /// The page is uploaded in every pass. This host buffer holds both groupings of its pairs, but not its factors.
    Streamed(Pinned),
}

pub struct Pager {
    /// The ring of device buffers that streamed pages pass through. It is declared first, so that it is dropped first
    /// and its transfers finish before any buffer is freed.
    ring: Ring,
    gpu: Gpu,
    /// All the larger side's factors. Between rounds they are up to date, including those of the resident pages.
    factors: Pinned,
    /// The size of one row's factors.
    row_bytes: usize,
    /// The pages that stay on the GPU.
    resident_pages: Buffer<u8>,
    pages: Vec<(Page, PageLocation)>,
}

impl Pager {
    /// The caller must then set the factors, with [`Self::set_factors`].
    pub fn new(
        gpu: &Gpu,
        transfers: &mut Transfers,
        paging: &Paging,
        memory_split: &MemorySplit,
        side: &AlsSide,
    ) -> Result<Self> {
        let (ring_memory, resident_pages) =
            (gpu.allocate_sized(memory_split.ring)?, gpu.allocate_sized(memory_split.resident_pages)?);
        let row_ranges = pages::page_row_ranges(paging, &side.pairs).into_par_iter();
        let packed_pages: Vec<_> = row_ranges.map(|rows| pages::pack_page(paging, side, rows)).collect();
        let resident_offsets_by_page = pages::resident_offsets(
            &Vec::from_iter(packed_pages.iter().map(|(page, _)| page.total_bytes)),
            resident_pages.len(),
        );
        let row_bytes = size_of::<f32>() * paging.width;
        check_host_memory((paging.large_side_rows * row_bytes) as u64)?;
        let store_page = |((page, packed_pairs), resident_offset): ((Page, Vec<u8>), Option<usize>)| {
            if let Some(page_offset) = resident_offset {
                return transfers
                    .write_at(&resident_pages, page_offset + page.factor_bytes(), &[&packed_pairs])
                    .map(|()| (page, PageLocation::Resident(page_offset)));
            }
            let mut pinned = Pinned::new(&gpu.stream, packed_pairs.len())?;
            copy_in_parallel(&packed_pairs, pinned.wait_for_bytes()?);
            Ok((page, PageLocation::Streamed(pinned)))
        };
        Ok(Self {
            pages: packed_pages.into_iter().zip(resident_offsets_by_page).map(store_page).collect::<Result<_>>()?,
            factors: Pinned::new(&gpu.stream, paging.large_side_rows * row_bytes)?,
            ring: Ring::new(&gpu.stream, ring_memory, memory_split.ring_buffer_count)?,
            gpu: gpu.clone(),
            row_bytes,
            resident_pages,
        })
    }

    /// Returns the page counts and the transfer sizes of a round that consists of `passes`.
    pub fn streaming_stats(&self, passes: &[PassInputs]) -> StreamingStats {
        let streamed_pages = self
            .pages
            .iter()
            .filter(|(_, location)| matches!(location, PageLocation::Streamed(_)))
            .map(|(page, _)| page);
        let uploaded_bytes = |page: &Page| {
            passes
                .iter()
                .map(|inputs| self.host_factor_range(page).len() + inputs.pair_byte_range(page).len())
                .sum::<usize>()
        };
        let pair_bytes: usize = streamed_pages.clone().map(|page| page.total_bytes - page.factor_bytes()).sum();
        StreamingStats {
            pages: self.pages.len() as u64,
            resident_pages: (self.pages.len() - streamed_pages.clone().count()) as u64,
            page_bytes: (self.pages.iter().map(|(page, _)| page.total_bytes).sum::<usize>() / self.pages.len()) as u64,
            pinned_bytes: (self.factors.len() + pair_bytes) as u64,
            bytes_copied_per_round: streamed_pages.map(uploaded_bytes).sum::<usize>() as u64,
            bytes_per_second: None,
        }
    }

    /// The byte range of a page's factors in `self.factors`.
    fn host_factor_range(&self, page: &Page) -> Range<usize> {
        page.rows.start * self.row_bytes..page.rows.end * self.row_bytes
    }

    /// Makes one pass over the pages, calling `process` with each page in order and its address on the device.
    pub fn for_each_page(
        &self,
        inputs: PassInputs,
        mut process: impl FnMut(&Page, Ptr<u8>) -> Result<()>,
    ) -> Result<()> {
        for (page, location) in &self.pages {
            let download_factors =
                |copy_range: &CopyRange| copy_range.download(0, &self.factors, self.host_factor_range(page));
            match location {
                &PageLocation::Resident(page_offset) => {
                    process(page, self.resident_pages.at(page_offset))?;
                    if inputs.updates_factors() {
                        self.ring.download_from(
                            &self.resident_pages,
                            page_offset..page_offset + page.factor_bytes(),
                            download_factors,
                        )?;
                    }
                }
                PageLocation::Streamed(pairs) => {
                    // `pair_range` counts bytes from the start of the page. The buffer `pairs` omits the factors that
                    // begin the page, so its offsets are lower by `factor_bytes`.
                    let (pair_range, factor_bytes) = (inputs.pair_byte_range(page), page.factor_bytes());
                    // `send` queues the upload into the next ring buffer, and `receive` launches kernels on it.
                    self.ring.send(|copy_range| {
                        copy_range.upload(0, &self.factors, self.host_factor_range(page))?;
                        copy_range.upload(
                            pair_range.start,
                            pairs,
                            pair_range.start - factor_bytes..pair_range.end - factor_bytes,
                        )
                    })?;
                    self.ring.receive(|address| process(page, address))?;
                    if inputs.updates_factors() {
                        self.ring.download_last(download_factors)?;
                    }
                }
            }
        }
        self.ring.order_uploads_after_downloads()
    }

    /// Waits until the factors have been copied back, and returns the total bytes uploaded so far.
    pub fn wait_and_count_uploaded_bytes(&self) -> Result<u64> {
        self.ring.finish().map(|()| self.ring.received_bytes())
    }

    pub fn factors(&self) -> Result<&[f32]> {
        self.factors.read()
    }

    /// The address at which kernels can read the factors directly from host memory, at PCIe speed.
    pub fn host_factors_address(&self) -> Ptr<f32> {
        self.factors.at(0).cast()
    }

    /// Calls `write` to overwrite the factors on the host, and then uploads those of the resident pages.
    pub fn set_factors(&mut self, write: impl FnOnce(&mut [f32])) -> Result<()> {
        self.gpu.stream.finish()?;
        write(bytemuck::cast_slice_mut(self.factors.wait_for_bytes()?));
        for (page, location) in &self.pages {
            if let &PageLocation::Resident(page_offset) = location {
                let copy_range = CopyRange::on_kernel_stream(
                    &self.gpu.stream,
                    &self.resident_pages,
                    page_offset..page_offset + page.factor_bytes(),
                )?;
                copy_range.upload(0, &self.factors, self.host_factor_range(page))?;
            }
        }
        Ok(())
    }
}

/// Copies on many threads. The slow part is the operating system's page faults when the destination is first written.
pub fn copy_in_parallel<T: Copy + Send + Sync>(source: &[T], destination: &mut [T]) {
    const VALUES_PER_TASK: usize = 1 << 19;
    destination
        .par_chunks_mut(VALUES_PER_TASK)
        .zip(source.par_chunks(VALUES_PER_TASK))
        .for_each(|(destination, source)| destination.copy_from_slice(source));
}
