//! A binned table on a device, in which each feature value is replaced by its histogram bin. It is built from the
//! data's batches, or restored from the bin cache. A *fitted feature* is one that is learned from the training rows,
//! such as a target encoding.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::binning::{BinningPasses, Bins, Layout, LayoutDimensions, Packing, Page, SparseBins};
use super::constraints::Constraints;
use super::continuation::EarlierModel;
use super::device::{BinnedRows, BoostingDevice, DeviceTuning};
use super::drift::{RowSample, TrainingProfile};
use super::sizes::{BufferSizes, dense_bins_size};
use crate::config::TreeParams;
use crate::data::transform::{FittedTransforms, Transforms};
use crate::data::{Batch, BatchSource, Dataset, MpiRankRows, RowUse};
use crate::engine::memory::{Ledger, Purpose};
use crate::engine::metrics;
use crate::engine::progress::Observer;
use crate::support::binary_io::{BinaryRead, BinaryWrite, get_json, get_list, put_json, put_list};
use crate::support::error::{Error, Result};
use crate::support::warning::Warning;

/// When a table is stored or restored, its dense bin indices are copied through the host this many bytes at a time.
const CHUNK_BYTES: usize = 32 << 20;

/// A binned table. It depends only on the data, its train/validation split, the settings of the fitted features and
/// `model.max_bins`, and is the same on every device.
pub struct BinnedTable {
    /// The memory ledger, which records the memory reserved on the device.
    pub(super) ledger: Ledger,
    /// The device's performance parameters, such as the number of rows in a page.
    pub(super) tuning: DeviceTuning,
    /// The formulas for the sizes of the device's buffers.
    pub(super) buffer_sizes: &'static dyn BufferSizes,
    pub(super) summary: BinningSummary,
    /// Where each feature's bins are stored in a row and in a histogram.
    pub(super) layout: Layout,
    /// The rows' bin indices.
    pub(super) rows: Box<dyn BinnedRows>,
    /// The ranges of rows that are stored and processed together.
    pages: Vec<Page>,
    /// The time spent waiting for batches to be read, and the time spent on the rest of binning. Only the first run to
    /// use the table reports these times.
    pub(super) read_and_bin_times: Cell<[Duration; 2]>,
    /// The model that training continues from (`model.init`), with its margins for these rows, once they are computed.
    pub(super) cached_earlier_model: Cell<Option<Arc<EarlierModel>>>,
}

/// What the passes over the data found.
#[derive(Serialize, Deserialize)]
pub(super) struct BinningSummary {
    /// The cuts or levels of the table's columns, and then of the fitted features that `transforms` computes.
    pub columns: Vec<Bins>,
    pub transforms: Transforms,
    /// Which columns are sparse, and how they are bundled.
    packing: Packing,
    /// The columns' distributions, for detecting drift later.
    pub profile: TrainingProfile,
    pub warnings: Vec<Warning>,
}

/// Bins a data set on a device, in two passes over its batches.
pub fn bin_dataset(
    device: &dyn BoostingDevice,
    ledger: &Ledger,
    data: &Dataset,
    params: &TreeParams,
    observer: &mut dyn Observer,
) -> Result<BinnedTable> {
    let start_time = Instant::now();
    // Validate the settings first, so that a mistake is reported before the long passes over the data.
    metrics::resolve_for_training(&params.metrics, data.target.objective)?;
    // The constraints are built here only to check them.
    Constraints::new(params, data, &Transforms::default(), &Layout::default())?;
    let fitted_transforms = FittedTransforms::new(data, params, &|| observer.should_stop())?;
    let mut passes = BinningPasses::new(data, &fitted_transforms, ledger, observer)?;
    passes.drift_sample = Some(RowSample::for_training(data));
    let (columns, packing) =
        tracing::info_span!("find_cuts").in_scope(|| passes.summarise(device, params.max_bins as usize))?;
    let profile = match passes.drift_sample.take() {
        Some(sample) => TrainingProfile::new(&sample, data, &columns, &fitted_transforms.transforms)?,
        None => TrainingProfile::default(),
    };
    let summary = BinningSummary {
        columns,
        transforms: fitted_transforms.transforms.clone(),
        packing,
        profile,
        warnings: Vec::new(),
    };
    let mut binned = BinnedTable::new(device, ledger, data, summary, |columns, layout, pages| {
        passes.bin(device, columns, layout, pages)
    })?;
    binned.summary.warnings = [passes.warnings, data.source.warnings()].concat();
    binned.read_and_bin_times.set([passes.read_time, start_time.elapsed().saturating_sub(passes.read_time)]);
    Ok(binned)
}

impl BinnedTable {
    /// `fill` stores the rows' bin indices on the device.
    fn new(
        device: &dyn BoostingDevice,
        ledger: &Ledger,
        data: &Dataset,
        summary: BinningSummary,
        fill: impl FnOnce(&[Bins], &Layout, &[Page]) -> Result<Box<dyn BinnedRows>>,
    ) -> Result<Self> {
        let (layout, tuning) = (Layout::packed(&summary.columns, &summary.packing), device.tuning());
        // In distributed training, each process (MPI rank) bins only its own rows.
        let rank_rows = data.rank_rows();
        let pages = Page::divide(rank_rows.train.len(), rank_rows.valid.len(), tuning.page_rows);
        let rows = fill(&summary.columns, &layout, &pages)?;
        Ok(Self {
            ledger: ledger.clone(),
            tuning,
            buffer_sizes: device.buffer_sizes(),
            summary,
            layout,
            rows,
            pages,
            read_and_bin_times: Cell::default(),
            cached_earlier_model: Cell::default(),
        })
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// The approximate number of bytes that [`BinnedTable::write_to`] writes. No run may be training on the table.
    pub fn stored_bytes(&self) -> u64 {
        // A rough size for the summary's JSON: 16 bytes for each column, and 24 for each bin.
        let summary_bytes: usize = self.summary.columns.iter().map(|bins| 16 + 24 * bins.count()).sum();
        let host_bytes = self
            .rows
            .bin_location()
            .filter(|location| location.is_on_host)
            .map_or(0, |location| location.train_and_valid_bytes.iter().sum::<u64>());
        let device_bytes = self.ledger.usage().bytes_by_purpose.get(&Purpose::Bins).copied().unwrap_or(0);
        device_bytes + host_bytes + summary_bytes as u64
    }

    pub fn write_to(&self, stream: &mut dyn BinaryWrite) -> Result<()> {
        put_json(stream, &self.summary)?;
        for_each_dense_chunk(&self.layout, &self.pages, |page, offset, chunk| {
            self.rows.read_dense(page, offset, chunk).and_then(|()| stream.put(chunk))
        })?;
        (0..self.pages.len()).try_for_each(|page| {
            let SparseBins { row_starts, entries } = self.rows.read_sparse(page)?;
            put_list(stream, &row_starts).and_then(|()| put_list(stream, &entries))
        })
    }

    /// Reads back what [`BinnedTable::write_to`] wrote. `data` must be the data set that the stored table was binned
    /// from.
    pub fn restore(
        device: &dyn BoostingDevice,
        ledger: &Ledger,
        data: &Dataset,
        stream: &mut dyn BinaryRead,
    ) -> Result<Self> {
        let start_time = Instant::now();
        let binned = Self::new(device, ledger, data, get_json(stream)?, |_, layout, pages| {
            let mut binner = device.binner(ledger, layout, pages)?;
            for_each_dense_chunk(layout, pages, |page, offset, chunk| {
                stream.get(chunk).and_then(|()| binner.write_dense(page, offset, chunk))
            })?;
            let sparse =
                pages.iter().map(|_| Ok(SparseBins { row_starts: get_list(stream)?, entries: get_list(stream)? }));
            binner.finish(sparse.collect::<Result<_>>()?)
        })?;
        binned.read_and_bin_times.set([start_time.elapsed(), Duration::ZERO]);
        Ok(binned)
    }
}

/// Visits each page's dense bins in chunks, passing the page's index, the chunk's offset and a buffer of its size.
fn for_each_dense_chunk(
    layout: &Layout,
    pages: &[Page],
    mut visit: impl FnMut(usize, usize, &mut [u8]) -> Result<()>,
) -> Result<()> {
    let (dimensions, mut buffer) = (LayoutDimensions::of(layout), vec![0; CHUNK_BYTES]);
    pages.iter().enumerate().try_for_each(|(page_index, page)| {
        let bytes = dense_bins_size(&dimensions, page).len;
        (0..bytes)
            .step_by(CHUNK_BYTES)
            .try_for_each(|offset| visit(page_index, offset, &mut buffer[..CHUNK_BYTES.min(bytes - offset)]))
    })
}

/// A stand-in source for a data set whose features are only used through a [`BinnedTable`]. It cannot be scanned, and
/// knows only which rows this MPI rank holds.
pub(super) struct AlreadyBinned(pub MpiRankRows);

impl BatchSource for AlreadyBinned {
    fn scan(&self, _: &mut dyn FnMut(&Batch, &[RowUse]) -> Result<()>) -> Result<()> {
        Err(Error::other("a bug in Hothouse: binned rows were read again"))
    }

    fn rank_rows(&self) -> Option<MpiRankRows> {
        Some(self.0.clone())
    }
}
