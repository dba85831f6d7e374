//! The second pass: raw batches go up, and the device bins them into its pages.

use std::rc::Rc;

use super::Gpu;
use super::driver::Buffer;
use super::state::State;
use super::tables::PageView;
use super::trainer::CudaTrainer;
use super::transfer::{Parcel, Transfers};
use crate::data::Batch;
use crate::error::Result;
use crate::memory::Purpose;
use crate::trees::binning::{Feature, Group, Layout, Page};
use crate::trees::device::{BinnedRows, Binner, Trainer};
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
    fn add(&mut self, batch: &Batch, places: &[u32], lookups: &[Vec<u64>]) -> Result<()> {
        let mut parcel = Parcel::default();
        let mut columns = Vec::new();
        for (feature, lookup) in self.layout.features.iter().zip(lookups) {
            let mut column = parcel.add_column(&batch.columns[feature.column as usize]);
            (column.table, column.table_len) = (parcel.add(lookup), lookup.len() as u32);
            columns.push(column);
        }
        let offsets = [parcel.add(&columns), parcel.add(places)];
        let upload = self.transfers.send(&parcel)?;
        let [columns_at, places_at] = offsets.map(|offset| upload + offset);
        let kernel = &self.gpu.kernels.bin_rows;
        let grid = (self.groups.len(), kernel.blocks_for(batch.rows, self.groups.len()));
        for (page, bins) in &self.pages {
            let page = PageView::of_bins(page, bins);
            kernel
                .launch(grid, &[&upload, &columns_at, &places_at, &(batch.rows as u32), &self.groups.at(0), &page])?;
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<Box<dyn BinnedRows>> {
        let Self { gpu, layout, groups, pages, .. } = *self;
        let pages = pages.into_iter().map(|(page, bins)| (page, Rc::new(bins))).collect();
        Ok(Box::new(CudaRows { gpu, layout, groups: Rc::new(groups), pages }))
    }
}

struct CudaRows {
    gpu: Gpu,
    layout: Layout,
    groups: Rc<Buffer<Group>>,
    pages: Vec<(Page, Rc<Buffer<u8>>)>,
}

impl BinnedRows for CudaRows {
    fn trainer(&self, spec: &Spec, labels: &[f32]) -> Result<Box<dyn Trainer>> {
        let Self { gpu, layout, groups, pages } = self;
        let state = State::new(gpu.clone(), layout.clone(), groups.clone(), spec, pages.clone(), labels)?;
        Ok(Box::new(CudaTrainer::new(state)?))
    }
}

pub fn copy_to_columns(gpu: &Gpu, features: &Buffer<Feature>, groups: &Buffer<Group>, page: &PageView) -> Result<()> {
    let kernel = &gpu.kernels.copy_to_columns;
    kernel.launch(
        (groups.len(), kernel.blocks_for(page.rows as usize, groups.len())),
        &[&features.at(0), &groups.at(0), page],
    )
}
