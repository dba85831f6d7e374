//! The second pass: raw batches go up, and the device bins them into its pages.

use std::rc::Rc;

use super::Gpu;
use super::driver::Buffer;
use super::state::State;
use super::tables::PageView;
use super::trainer::CudaTrainer;
use super::transfer::{Parcel, Transfers};
use crate::error::Result;
use crate::memory::Purpose;
use crate::trees::binning::{Feature, Group, Layout, Page, SparseBins};
use crate::trees::device::{BinnedRows, Binner, Input, Trainer};
use crate::trees::labels::Labels;
use crate::trees::spec::Spec;

pub struct CudaBinner {
    gpu: Gpu,
    layout: Layout,
    groups: Buffer<Group>,
    pages: Vec<(Page, Buffer<u8>)>,
    transfers: Transfers,
}

impl CudaBinner {
    pub fn new(gpu: Gpu, layout: &Layout, pages: &[Page]) -> Result<Self> {
        let page = |&page: &Page| Ok((page, gpu.zeroed(Purpose::Bins, page.padded_rows() * layout.row_bytes)?));
        Ok(Self {
            pages: pages.iter().map(page).collect::<Result<_>>()?,
            groups: gpu.holding(Purpose::Bins, &layout.groups)?,
            layout: layout.clone(),
            transfers: Transfers::new(&gpu)?,
            gpu,
        })
    }
}

impl Binner for CudaBinner {
    fn add(&mut self, inputs: &[Input], places: &[u32]) -> Result<()> {
        let mut parcel = Parcel::default();
        let mut columns = Vec::new();
        for (position, Input { values, lookup }) in self.layout.groups.iter().flat_map(Group::feature_range).zip(inputs)
        {
            // The kernel finds a column by its position, and the sparse features lie before the bundles.
            columns.resize(position, bytemuck::Zeroable::zeroed());
            let mut column = parcel.add_column(values);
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

    fn finish(self: Box<Self>, sparse: Vec<SparseBins>) -> Result<Box<dyn BinnedRows>> {
        let Self { gpu, layout, groups, pages, mut transfers } = *self;
        let join = |((page, dense), sparse): (_, SparseBins)| {
            let starts = transfers.upload(Purpose::Bins, &sparse.starts)?;
            let entries = transfers.upload(Purpose::Bins, &sparse.entries)?;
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
