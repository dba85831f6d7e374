//! The second pass: raw batches go up, and the device bins them into its pages.

use std::ops::Range;
use std::rc::Rc;

use super::driver::Buffer;
use super::staging::Upload;
use super::state::State;
use super::tables::PageView;
use super::trainer::CudaTrainer;
use super::transfer::{Parcel, Transfers};
use super::{Gpu, sizes};
use crate::error::Result;
use crate::trees::binning::{Feature, Group, Layout, Load, Measures, Page, SparseBins, value_bytes};
use crate::trees::device::{BinnedRows, Binner, Input, Trainer};
use crate::trees::labels::Labels;
use crate::trees::sizes::{SparseSizes, dense_bins};
use crate::trees::spec::Spec;

pub struct CudaBinner {
    gpu: Gpu,
    layout: Layout,
    measures: Measures,
    groups: Buffer<Group>,
    pages: Vec<(Page, Buffer<u8>)>,
    transfers: Transfers,
}

impl CudaBinner {
    pub fn new(gpu: Gpu, layout: &Layout, pages: &[Page]) -> Result<Self> {
        let measures = Measures::of(layout);
        let page = |&page: &Page| Ok((page, gpu.sized(dense_bins(&measures, &page))?));
        Ok(Self {
            pages: pages.iter().map(page).collect::<Result<_>>()?,
            groups: gpu.filled(sizes::groups(&measures), &layout.groups)?,
            layout: layout.clone(),
            measures,
            transfers: Transfers::new(&gpu)?,
            gpu,
        })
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
            (column.table, column.table_len) = (parcel.add(lookup), lookup.len() as u32);
            columns.push(column);
        }
        let offsets = [parcel.add(&columns), parcel.add(places)];
        let upload = self.transfers.send(&parcel)?;
        let [columns_at, places_at] = offsets.map(|offset| upload + offset);
        let kernel = &self.gpu.kernels.bin_rows;
        let grid = (self.groups.len(), kernel.blocks_for(places.len(), self.groups.len()));
        for (page, bins) in &self.pages {
            let page = PageView::of_bins(page, bins);
            kernel
                .launch(grid, &[&upload, &columns_at, &places_at, &(places.len() as u32), &self.groups.at(0), &page])?;
        }
        Ok(())
    }
}

impl Binner for CudaBinner {
    fn add(&mut self, inputs: &[Input], places: &[u32]) -> Result<()> {
        let load = Load::of(places.len(), inputs.iter().map(|input| (value_bytes(&input.values), input.lookup.len())));
        let mut pieces =
            Upload::to_bin(load, &self.measures, self.transfers.room()).pieces(&self.gpu, &mut self.transfers)?;
        pieces.try_for_each(|piece| self.add_piece(inputs, piece, places))
    }

    fn write_dense(&mut self, page: usize, offset: usize, bytes: &[u8]) -> Result<()> {
        self.transfers.write_at(&self.pages[page].1, offset, &[bytes])
    }

    fn finish(self: Box<Self>, sparse: Vec<SparseBins>) -> Result<Box<dyn BinnedRows>> {
        let Self { gpu, layout, measures, groups, pages, mut transfers } = *self;
        transfers.clear();
        let join = |((page, dense), sparse): (_, SparseBins)| {
            let sizes = SparseSizes::new(&measures, &page, sparse.entries.len());
            let starts = transfers.fill(sizes.starts, &sparse.starts)?;
            let entries = transfers.fill(sizes.entries, &sparse.entries)?;
            Ok((page, Rc::new(PageBins { dense, starts, entries })))
        };
        let pages = pages.into_iter().zip(sparse).map(join).collect::<Result<_>>()?;
        Ok(Box::new(CudaRows { gpu, layout, groups: Rc::new(groups), pages }))
    }
}

pub struct PageBins {
    dense: Buffer<u8>,
    /// As in [`SparseBins`].
    starts: Buffer<u64>,
    entries: Buffer<u32>,
}

impl PageBins {
    pub fn view(&self, page: &Page) -> PageView {
        PageView { starts: self.starts.at(0), entries: self.entries.at(0), ..PageView::of_bins(page, &self.dense) }
    }
}

struct CudaRows {
    gpu: Gpu,
    layout: Layout,
    groups: Rc<Buffer<Group>>,
    pages: Vec<(Page, Rc<PageBins>)>,
}

impl BinnedRows for CudaRows {
    fn trainer(&self, spec: &Spec, labels: &Labels) -> Result<Box<dyn Trainer>> {
        let Self { gpu, layout, groups, pages } = self;
        let state = State::new(gpu.clone(), layout.clone(), groups.clone(), spec, pages.clone(), labels)?;
        Ok(Box::new(CudaTrainer::new(state)?))
    }

    fn read_dense(&self, page: usize, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.pages[page].1.dense.read_into(offset, bytes)
    }

    fn read_sparse(&self, page: usize) -> Result<SparseBins> {
        let PageBins { starts, entries, .. } = &*self.pages[page].1;
        Ok(SparseBins { starts: starts.read(starts.len())?, entries: entries.read(entries.len())? })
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
    kernel.launch((count, kernel.blocks_for(page.rows as usize, count)), &[&features.at(0), &groups.at(0), page])
}
