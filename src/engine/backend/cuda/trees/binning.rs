//! The second of binning's two passes over the data, which uploads batches of raw values and converts them to bin
//! indices. The indices are stored in pages, which are ranges of rows. The pages are in device memory if they fit.
//! Otherwise they are in pinned host memory, which the kernel writes to directly (zero-copy).

use std::ops::Range;
use std::rc::Rc;

use super::arguments::PageView;
use super::driver::Buffer;
use super::kernels::BinningKernels;
use super::staging::UploadPlan;
use super::table::{BinArray, CudaBinnedRows, PageBins};
use super::transfer::{PackedArrays, Transfers};
use super::{Gpu, sizes};
use crate::engine::trees::binning::{
    BatchDimensions, Feature, Group, Layout, LayoutDimensions, Page, SparseBins, value_bytes,
};
use crate::engine::trees::device::{BinnedRows, Binner, BinningInput};
use crate::engine::trees::sizes::{BufferSizes, SparseSizes, dense_bins_size};
use crate::support::error::Result;

pub struct CudaBinner {
    gpu: Gpu,
    kernels: BinningKernels,
    layout: Layout,
    dimensions: LayoutDimensions,
    /// The layout's groups of features whose bin indices are stored together.
    groups: Buffer<Group>,
    /// Each page with the bin indices of its dense features.
    pages: Vec<(Page, BinArray<u8>)>,
    transfers: Transfers,
}

impl CudaBinner {
    pub fn new(gpu: Gpu, layout: &Layout, pages: &[Page]) -> Result<Self> {
        let dimensions = LayoutDimensions::of(layout);
        let is_on_host = sizes::CudaSizes.bins_footprint(&dimensions, pages).bytes() > gpu.ledger.free_bytes();
        let allocate_page =
            |&page: &Page| Ok((page, BinArray::new(&gpu, dense_bins_size(&dimensions, &page), is_on_host)?));
        Ok(Self {
            pages: pages.iter().map(allocate_page).collect::<Result<_>>()?,
            groups: gpu.allocate_with_values(sizes::feature_groups(&dimensions), &layout.groups)?,
            layout: layout.clone(),
            dimensions,
            kernels: gpu.modules.kernels()?,
            transfers: Transfers::new(&gpu)?,
            gpu,
        })
    }

    /// Moves the pages' bin indices to the host if fewer than `bytes` of the device's memory budget are free.
    fn make_room_on_device(&mut self, bytes: u64) -> Result<()> {
        if bytes <= self.transfers.available_bytes() {
            return Ok(());
        }
        for (_, bins) in self.pages.iter_mut().filter(|(_, bins)| !bins.is_on_host()) {
            *bins = bins.copied_to_other_memory(&self.gpu)?;
        }
        Ok(())
    }

    /// Uploads and bins the batch's rows in the range `piece`. `dataset_row_indices` has each batch row's index in the
    /// data set.
    fn add_piece(&mut self, inputs: &[BinningInput], piece: Range<usize>, dataset_row_indices: &[u32]) -> Result<()> {
        let dataset_row_indices = &dataset_row_indices[piece.clone()];
        let mut packed = PackedArrays::default();
        let mut columns = Vec::new();
        let feature_positions = self.layout.groups.iter().flat_map(Group::feature_range);
        for (feature_position, BinningInput { values, lookup }) in feature_positions.zip(inputs) {
            // The layout lists the dense features, then the sparse features, and then the bundles of mutually exclusive
            // features. The kernel indexes `columns` by position in that list. Sparse features are not binned here, so
            // their positions get empty entries.
            columns.resize(feature_position, bytemuck::Zeroable::zeroed());
            let mut column = packed.add_column(values, piece.clone());
            // The lookup table has a numeric column's cut points, or the bin of each category level.
            column.lookup_or_tally_offset = packed.add(lookup).offset_bytes();
            column.lookup_len = lookup.len() as u32;
            columns.push(column);
        }
        let (columns_offset, row_indices_offset) = (packed.add(&columns), packed.add(dataset_row_indices));
        let upload_address = self.transfers.upload_temporary(&packed)?;
        let (columns_address, row_indices_address) =
            (columns_offset.at_base(upload_address), row_indices_offset.at_base(upload_address));
        let kernel = &self.kernels.bin_rows;
        let grid = (self.groups.len(), kernel.grid_stride_blocks(dataset_row_indices.len(), self.groups.len()));
        for (page, bins) in &self.pages {
            let page_view = PageView::with_only_bins(page, bins.address());
            kernel.launch(
                grid,
                (
                    upload_address,
                    columns_address,
                    row_indices_address,
                    dataset_row_indices.len() as u32,
                    self.groups.at(0),
                    page_view,
                ),
            )?;
        }
        Ok(())
    }
}

impl Binner for CudaBinner {
    fn add(&mut self, inputs: &[BinningInput], dataset_row_indices: &[u32]) -> Result<()> {
        let batch = BatchDimensions::of(
            dataset_row_indices.len(),
            inputs.iter().map(|input| (value_bytes(&input.values), input.lookup.len())),
        );
        // Planning with 0 bytes available gives the smallest possible upload.
        let min_upload_bytes = UploadPlan::for_binning(batch, &self.dimensions, 0).footprint().bytes();
        self.make_room_on_device(min_upload_bytes)?;
        let upload_plan = UploadPlan::for_binning(batch, &self.dimensions, self.transfers.available_bytes());
        upload_plan.allocate_buffer(&self.gpu, &mut self.transfers)?;
        upload_plan.pieces().try_for_each(|piece| self.add_piece(inputs, piece, dataset_row_indices))
    }

    fn write_dense(&mut self, page_index: usize, offset: usize, bytes: &[u8]) -> Result<()> {
        let (_, dense_bins) = &mut self.pages[page_index];
        dense_bins.write(&mut self.transfers, offset, bytes)
    }

    fn finish(mut self: Box<Self>, sparse_bins_by_page: Vec<SparseBins>) -> Result<Box<dyn BinnedRows>> {
        self.transfers.free_device_buffer();
        let mut sparse_sizes_by_page = Vec::new();
        for ((page, _), sparse_bins) in self.pages.iter().zip(&sparse_bins_by_page) {
            sparse_sizes_by_page.push(SparseSizes::new(&self.dimensions, page, sparse_bins.entries.len()));
        }
        self.make_room_on_device(sparse_sizes_by_page.iter().map(|sizes| sizes.footprint().bytes()).sum())?;
        let Self { gpu, layout, groups, pages: dense_pages, mut transfers, .. } = *self;
        let sparse_pages = sparse_bins_by_page.into_iter().zip(sparse_sizes_by_page);
        let mut pages = Vec::new();
        for ((page, dense), (sparse_bins, sparse_sizes)) in dense_pages.into_iter().zip(sparse_pages) {
            let mut starts = BinArray::new(&gpu, sparse_sizes.starts, dense.is_on_host())?;
            let mut entries = BinArray::new(&gpu, sparse_sizes.entries, dense.is_on_host())?;
            starts.write(&mut transfers, 0, &sparse_bins.row_starts)?;
            entries.write(&mut transfers, 0, &sparse_bins.entries)?;
            pages.push((page, Rc::new(PageBins { dense, sparse_row_starts: starts, sparse_entries: entries })));
        }
        Ok(Box::new(CudaBinnedRows { gpu, layout, groups: Rc::new(groups), pages: pages.into() }))
    }
}

/// Writes the column-major copy of a page's dense bins.
pub fn write_column_major_bins(
    gpu: &Gpu,
    layout: &Layout,
    features: &Buffer<Feature>,
    groups: &Buffer<Group>,
    page: &PageView,
) -> Result<()> {
    let (kernel, group_count) = (gpu.modules.kernels::<BinningKernels>()?.copy_to_columns, layout.dense_group_count());
    kernel.launch(
        (group_count, kernel.grid_stride_blocks(page.row_count as usize, group_count)),
        (features.at(0), groups.at(0), *page),
    )
}
