//! The second pass: raw batches go up, and the device bins them into its pages. Pages that do not
//! fit are in pinned host memory, which the kernel writes to as it would to the device's own.

use std::ops::Range;
use std::rc::Rc;

use super::arguments::PageView;
use super::driver::Buffer;
use super::staging::Upload;
use super::table::{Array, CudaRows, PageBins};
use super::transfer::{Parcel, Transfers};
use super::{Gpu, sizes};
use crate::error::Result;
use crate::trees::binning::{Feature, Group, Layout, Load, Measures, Page, SparseBins, value_bytes};
use crate::trees::device::{BinnedRows, Binner, Input};
use crate::trees::sizes::{Sizes, SparseSizes, dense_bins};

pub struct CudaBinner {
    gpu: Gpu,
    layout: Layout,
    measures: Measures,
    groups: Buffer<Group>,
    pages: Vec<(Page, Array<u8>)>,
    transfers: Transfers,
}

impl CudaBinner {
    pub fn new(gpu: Gpu, layout: &Layout, pages: &[Page]) -> Result<Self> {
        let measures = Measures::of(layout);
        let is_on_host = sizes::CudaSizes.bins(&measures, pages).bytes() > gpu.ledger.free_bytes();
        let page = |&page: &Page| Ok((page, Array::new(&gpu, dense_bins(&measures, &page), is_on_host)?));
        Ok(Self {
            pages: pages.iter().map(page).collect::<Result<_>>()?,
            groups: gpu.filled(sizes::groups(&measures), &layout.groups)?,
            layout: layout.clone(),
            measures,
            transfers: Transfers::new(&gpu)?,
            gpu,
        })
    }

    /// Moves the bins to the host if there is no room for `bytes` beside them.
    fn make_room(&mut self, bytes: u64) -> Result<()> {
        let is_short = bytes > self.transfers.room();
        for (_, bins) in self.pages.iter_mut().filter(|(_, bins)| is_short && !bins.is_on_host()) {
            *bins = bins.carried(&self.gpu)?;
        }
        Ok(())
    }

    fn add_piece(&mut self, inputs: &[Input], piece: Range<usize>, places: &[u32]) -> Result<()> {
        let places = &places[piece.clone()];
        let mut parcel = Parcel::default();
        let mut columns = Vec::new();
        for (position, Input { values, lookup }) in self.layout.groups.iter().flat_map(Group::feature_range).zip(inputs)
        {
            // The kernel finds a column by its position, and the sparse features lie before the bundles.
            columns.resize(position, bytemuck::Zeroable::zeroed());
            let mut column = parcel.add_column(values, piece.clone());
            (column.table, column.table_len) = (parcel.add(lookup).offset_bytes(), lookup.len() as u32);
            columns.push(column);
        }
        let (columns_at, places_at) = (parcel.add(&columns), parcel.add(places));
        let upload = self.transfers.send(&parcel)?;
        let (columns_at, places_at) = (columns_at.within(upload), places_at.within(upload));
        let kernel = &self.gpu.kernels.bin_rows;
        let grid = (self.groups.len(), kernel.blocks_for(places.len(), self.groups.len()));
        for (page, bins) in &self.pages {
            let page = PageView::of_bins(page, bins.address());
            kernel.launch(grid, (upload, columns_at, places_at, places.len() as u32, self.groups.at(0), page))?;
        }
        Ok(())
    }
}

impl Binner for CudaBinner {
    fn add(&mut self, inputs: &[Input], places: &[u32]) -> Result<()> {
        let load = Load::of(places.len(), inputs.iter().map(|input| (value_bytes(&input.values), input.lookup.len())));
        self.make_room(Upload::to_bin(load, &self.measures, 0).footprint().bytes())?;
        let mut pieces =
            Upload::to_bin(load, &self.measures, self.transfers.room()).pieces(&self.gpu, &mut self.transfers)?;
        pieces.try_for_each(|piece| self.add_piece(inputs, piece, places))
    }

    fn write_dense(&mut self, page: usize, offset: usize, bytes: &[u8]) -> Result<()> {
        self.pages[page].1.write(&mut self.transfers, offset, bytes)
    }

    fn finish(mut self: Box<Self>, sparse: Vec<SparseBins>) -> Result<Box<dyn BinnedRows>> {
        self.transfers.clear();
        let sizes = self.pages.iter().zip(&sparse);
        let sizes =
            Vec::from_iter(sizes.map(|((page, _), own)| SparseSizes::new(&self.measures, page, own.entries.len())));
        self.make_room(sizes.iter().map(|sizes| sizes.footprint().bytes()).sum())?;
        let Self { gpu, layout, groups, pages, mut transfers, .. } = *self;
        let join = |((page, dense), (sparse, sizes)): ((_, Array<u8>), (SparseBins, SparseSizes))| {
            let mut starts = Array::new(&gpu, sizes.starts, dense.is_on_host())?;
            let mut entries = Array::new(&gpu, sizes.entries, dense.is_on_host())?;
            starts.write(&mut transfers, 0, &sparse.starts)?;
            entries.write(&mut transfers, 0, &sparse.entries)?;
            Ok((page, Rc::new(PageBins { dense, starts, entries })))
        };
        let pages = pages.into_iter().zip(sparse.into_iter().zip(sizes)).map(join).collect::<Result<Vec<_>>>()?;
        Ok(Box::new(CudaRows { gpu, layout, groups: Rc::new(groups), pages: pages.into() }))
    }
}

pub fn copy_to_columns(
    gpu: &Gpu,
    layout: &Layout,
    features: &Buffer<Feature>,
    groups: &Buffer<Group>,
    page: &PageView,
) -> Result<()> {
    let (kernel, count) = (&gpu.kernels.copy_to_columns, layout.dense_groups());
    kernel.launch((count, kernel.blocks_for(page.rows as usize, count)), (features.at(0), groups.at(0), *page))
}
