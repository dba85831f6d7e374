//! A binned table, which is on the GPU or, for a run that streams it to the GPU, in pinned host memory.

use std::cell::RefCell;
use std::rc::Rc;

use bytemuck::Pod;

use super::Gpu;
use super::arguments::PageView;
use super::driver::{Buffer, Pinned, Ptr};
use super::state::State;
use super::trainer::CudaTrainer;
use super::transfer::Transfers;
use crate::engine::memory::{Purpose, Size};
use crate::engine::trees::binning::{Group, Layout, LayoutDimensions, Page, SparseBins};
use crate::engine::trees::device::{BinLocation, BinnedRows, Trainer};
use crate::engine::trees::labels::Labels;
use crate::engine::trees::sizes::train_and_valid_bin_bytes;
use crate::engine::trees::spec::BoostingSpec;
use crate::support::error::{Error, Result};

/// An array in device memory or in pinned host memory. Kernels can use either, but host memory only at PCIe speed.
pub enum BinArray<T> {
    OnDevice(Buffer<T>),
    OnHost(Pinned),
}

impl<T: Pod + Send + Sync> BinArray<T> {
    pub fn new(gpu: &Gpu, size: Size<T>, is_on_host: bool) -> Result<Self> {
        Ok(if is_on_host { Self::OnHost(gpu.pinned(size.bytes())?) } else { Self::OnDevice(gpu.allocate_sized(size)?) })
    }

    fn len(&self) -> usize {
        match self {
            Self::OnDevice(buffer) => buffer.len(),
            Self::OnHost(pinned) => pinned.len() / size_of::<T>(),
        }
    }

    pub fn address(&self) -> Ptr<T> {
        match self {
            Self::OnDevice(buffer) => buffer.at(0),
            Self::OnHost(pinned) => pinned.at(0).cast(),
        }
    }

    pub fn is_on_host(&self) -> bool {
        matches!(self, Self::OnHost(_))
    }

    pub fn pinned(&self) -> Result<&Pinned> {
        match self {
            Self::OnDevice(_) => Err(Error::other("the bins to stream are not on the host")),
            Self::OnHost(pinned) => Ok(pinned),
        }
    }

    pub fn write(&mut self, transfers: &mut Transfers, offset: usize, values: &[T]) -> Result<()> {
        match self {
            Self::OnDevice(buffer) => transfers.write_at(buffer, offset, &[values])?,
            Self::OnHost(pinned) => {
                bytemuck::cast_slice_mut(pinned.wait_for_bytes()?)[offset..][..values.len()].copy_from_slice(values)
            }
        }
        Ok(())
    }

    fn read_into(&self, offset: usize, values: &mut [T]) -> Result<()> {
        match self {
            Self::OnDevice(buffer) => buffer.read_into(offset, values)?,
            Self::OnHost(pinned) => values.copy_from_slice(&pinned.read()?[offset..][..values.len()]),
        }
        Ok(())
    }

    fn read(&self) -> Result<Vec<T>> {
        let mut values = bytemuck::zeroed_vec(self.len());
        self.read_into(0, &mut values).map(|()| values)
    }

    /// Returns a copy in the other kind of memory: on the host for a device array, and on the device for a host array.
    pub fn copied_to_other_memory(&self, gpu: &Gpu) -> Result<Self> {
        let size = Purpose::Bins.buffer_size::<T>(self.len());
        Ok(match self {
            Self::OnDevice(buffer) => {
                let mut pinned = gpu.pinned(size.bytes())?;
                buffer.read_into(0, bytemuck::cast_slice_mut(pinned.wait_for_bytes()?))?;
                Self::OnHost(pinned)
            }
            Self::OnHost(pinned) => Self::OnDevice(gpu.allocate_with_values(size, pinned.read()?)?),
        })
    }
}

/// The bin indices of one page, which is a range of the table's rows.
pub struct PageBins {
    pub dense: BinArray<u8>,
    /// The sparse features' bins in CSR form, as in [`SparseBins`]: where each row's entries start, and the entries.
    pub sparse_row_starts: BinArray<u64>,
    pub sparse_entries: BinArray<u32>,
}

impl PageBins {
    pub fn view(&self, page: &Page) -> PageView {
        let (row_starts, sparse_entries) = (self.sparse_row_starts.address(), self.sparse_entries.address());
        PageView { row_starts, sparse_entries, ..PageView::with_only_bins(page, self.dense.address()) }
    }
}

/// Each page of rows, with its bins.
pub type BinnedPages = Vec<(Page, Rc<PageBins>)>;

pub struct CudaBinnedRows {
    pub gpu: Gpu,
    pub layout: Layout,
    /// The layout's groups of dense features that are stored together.
    pub groups: Rc<Buffer<Group>>,
    pub pages: RefCell<BinnedPages>,
}

impl BinnedRows for CudaBinnedRows {
    fn trainer(&self, spec: &BoostingSpec, labels: &Labels) -> Result<Box<dyn Trainer>> {
        let Self { gpu, layout, groups, pages } = self;
        let state = State::new(gpu.clone(), layout.clone(), groups.clone(), spec, pages.borrow().clone(), labels)?;
        Ok(Box::new(CudaTrainer::new(state)?))
    }

    fn read_dense(&self, page_index: usize, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let (_, bins) = &self.pages.borrow()[page_index];
        bins.dense.read_into(offset, bytes)
    }

    fn read_sparse(&self, page_index: usize) -> Result<SparseBins> {
        let (_, bins) = &self.pages.borrow()[page_index];
        Ok(SparseBins { row_starts: bins.sparse_row_starts.read()?, entries: bins.sparse_entries.read()? })
    }

    fn bin_location(&self) -> Option<BinLocation> {
        let pages = self.pages.borrow();
        Some(BinLocation {
            train_and_valid_bytes: train_and_valid_bin_bytes(
                &LayoutDimensions::of(&self.layout),
                pages.iter().map(|(page, bins)| (page, bins.sparse_entries.len())),
            ),
            is_on_host: pages.iter().any(|(_, bins)| bins.dense.is_on_host()),
        })
    }

    fn swap_bin_location(&self) -> Result<()> {
        let relocate_page = |(page, bins): &(Page, Rc<PageBins>)| {
            let (dense, starts) = (
                bins.dense.copied_to_other_memory(&self.gpu)?,
                bins.sparse_row_starts.copied_to_other_memory(&self.gpu)?,
            );
            Ok((
                *page,
                Rc::new(PageBins {
                    dense,
                    sparse_row_starts: starts,
                    sparse_entries: bins.sparse_entries.copied_to_other_memory(&self.gpu)?,
                }),
            ))
        };
        let relocated_pages = self.pages.borrow().iter().map(relocate_page).collect::<Result<_>>()?;
        *self.pages.borrow_mut() = relocated_pages;
        Ok(())
    }
}
