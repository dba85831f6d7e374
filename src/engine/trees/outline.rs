//! A table's outline is a summary of its dimensions, from which the memory plan predicts a run's peak memory.

use rustc_hash::FxHashSet;

use super::binning::{
    BatchColumn, BatchDimensions, BinningPasses, Bins, Layout, LayoutDimensions, MaxBatchDimensions, NO_BUNDLE,
    sample_size,
};
use super::device::{BoostingDevice, DeviceTuning};
use super::memory_plan::MemoryPlan;
use super::problem_size::{ProblemSize, RowsOutline};
use super::sizes::{BufferSizes, SparseSizes, train_and_valid_bin_bytes};
use crate::config::TreeParams;
use crate::data::transform::FittedTransforms;
use crate::data::{ColumnType, DataStep, Dataset, ProgressFn};
use crate::engine::memory::{Footprint, Ledger, MemoryTradeoff, Purpose, StreamingPolicy};
use crate::engine::progress::{Observer, Progress};
use crate::support::error::{Error, Result};

#[derive(Debug, Clone, PartialEq)]
pub struct TableOutline {
    pub rows: RowsOutline,
    /// The columns that are dense when read from the file, or dense when binned, or both.
    pub columns: Vec<ColumnOutline>,
    /// The number of other columns, which are sparse both when read and when binned. Only a sparse file has any.
    pub sparse_only_column_count: usize,
    pub sparse: SparseOutline,
    /// The `model.max_bins` that the table was summarised with.
    pub max_bins: u32,
    /// The row count of the largest batch that is read if `data.batch_rows` is not set.
    pub default_batch_rows: usize,
    /// The row count of the largest file.
    pub max_file_rows: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ColumnOutline {
    pub name: String,
    /// The number of bins. It is 0 if the column is constant, or is stored in sparse form.
    pub bin_count: usize,
    pub is_category: bool,
    pub is_mostly_zero: bool,
    /// Whether it is a fitted feature, such as a target statistic, rather than a column of the table.
    pub is_fitted: bool,
    /// The column's size in a batch that is read from the file.
    pub in_batch: BatchColumn,
}

/// The dimensions of the features that are stored in sparse form.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct SparseOutline {
    pub feature_count: usize,
    /// The total number of bins of the sparse features that are in no bundle (see `bundle_bin_counts`).
    pub unbundled_bins: usize,
    /// The bin count of each bundle. A bundle is a set of sparse features that share one byte per row, as in LightGBM's
    /// exclusive feature bundling.
    pub bundle_bin_counts: Vec<usize>,
    /// The number of stored entries in the training rows, and in the validation rows.
    pub train_and_valid_entries: [usize; 2],
}

impl TableOutline {
    /// Reads the data once to choose each column's bins. If some columns are sparse, it reads the data again to count
    /// their entries.
    pub fn of(
        device: &dyn BoostingDevice,
        data: &Dataset,
        params: &TreeParams,
        on_progress: ProgressFn,
    ) -> Result<Self> {
        let mut observer = ProgressForwarder { on_progress, failure: None };
        let outline = Self::measure(device, data, params, &mut observer);
        observer.failure.map_or(outline, Err)
    }

    fn measure(
        device: &dyn BoostingDevice,
        data: &Dataset,
        params: &TreeParams,
        observer: &mut dyn Observer,
    ) -> Result<Self> {
        let (unlimited_ledger, rows, max_bins) = (Ledger::new(u64::MAX), RowsOutline::of(data), params.max_bins);
        let transforms = FittedTransforms::new(data, params, &|| observer.should_stop())?;
        let mut passes = BinningPasses::new(data, &transforms, &unlimited_ledger, observer)?;
        // Setting these to `Some` asks the first pass, `summarise`, to fill them in.
        passes.max_batch_dimensions = Some(MaxBatchDimensions::default());
        passes.is_mostly_zero_by_column = Some(Vec::new());
        // `packing` says which columns are stored in sparse form, and which of those are bundled.
        let (bins_by_column, packing) = passes.summarise(device, max_bins as usize)?;
        let (max_batch, is_mostly_zero_by_column) =
            passes.max_batch_dimensions.take().zip(passes.is_mostly_zero_by_column.take()).unwrap_or_default();
        // A page is a block of rows.
        let (layout, pages) = (Layout::packed(&bins_by_column, &packing), rows.pages(device.tuning()));
        let mut train_and_valid_entries = [0; 2];
        for (page, count) in pages.iter().zip(passes.count_sparse_entries(&bins_by_column, &layout, &pages)?) {
            train_and_valid_entries[usize::from(!page.is_train)] += count;
        }
        let outline_unless_sparse_only = |(position, (bins, batch_column)): (usize, (&Bins, BatchColumn))| {
            let (field, is_dense) = (&passes.fields[position], packing.sparse.binary_search(&position).is_err());
            let bin_count = if is_dense { bins.count() } else { 0 };
            let is_sparse_only = bin_count == 0 && batch_column.arrives_sparse;
            (!is_sparse_only).then(|| ColumnOutline {
                name: field.name.clone(),
                bin_count,
                is_category: field.kind == ColumnType::Category,
                is_mostly_zero: is_mostly_zero_by_column[position],
                is_fitted: position >= data.features.len(),
                in_batch: batch_column,
            })
        };
        let columns = Vec::from_iter(
            bins_by_column.iter().zip(max_batch.columns).enumerate().filter_map(outline_unless_sparse_only),
        );
        let unbundled = layout.sparse_features().iter().filter(|feature| feature.bundle == NO_BUNDLE);
        let sparse = SparseOutline {
            feature_count: layout.sparse_features().len(),
            unbundled_bins: unbundled.map(|feature| feature.bin_count as usize).sum(),
            bundle_bin_counts: layout.bundles.iter().map(|bundle| bundle.bin_count as usize).collect(),
            train_and_valid_entries,
        };
        let sparse_only_column_count = bins_by_column.len() - columns.len();
        Ok(Self {
            rows,
            columns,
            sparse_only_column_count,
            sparse,
            max_bins,
            default_batch_rows: max_batch.rows,
            max_file_rows: max_batch.file_rows,
        })
    }

    /// Estimates a column's bin count under a `model.max_bins` that may differ from the one it was summarised with.
    pub fn estimate_bin_count(&self, column: &ColumnOutline, max_bins: u32) -> usize {
        match column.bin_count {
            count if column.is_category => count,
            // A column that used over half of the old limit is assumed to fill the new one.
            count if max_bins > self.max_bins && 2 * count > self.max_bins as usize => max_bins as usize,
            count => count.min(max_bins as usize),
        }
    }

    /// The rows per batch. A sparse file has fixed batches, and ignores `data.batch_rows`.
    pub fn batch_rows(&self, params: &TreeParams) -> usize {
        let is_sparse_file = self.sparse_only_column_count > 0;
        params
            .batch_rows
            .filter(|_| !is_sparse_file)
            .map_or(self.default_batch_rows, |rows| rows.min(self.max_file_rows))
    }

    /// A run's peak memory, when `available_bytes` are free. The result exceeds `available_bytes` only if the run
    /// cannot fit.
    pub fn footprint(&self, sizes: &dyn BufferSizes, params: &TreeParams, available_bytes: u64) -> Footprint {
        self.footprint_with_policy(sizes.tuning().streaming_policy, sizes, params, available_bytes)
    }

    /// As [`Self::footprint`], with the given streaming policy in place of the device's.
    pub fn footprint_with_policy(
        &self,
        streaming_policy: StreamingPolicy,
        sizes: &dyn BufferSizes,
        params: &TreeParams,
        available_bytes: u64,
    ) -> Footprint {
        let dropped_names = FxHashSet::from_iter(&params.dropped_columns);
        let used_columns = Vec::from_iter(self.columns.iter().filter(|column| !dropped_names.contains(&column.name)));
        let batch_rows = self.batch_rows(params);
        let estimator = FootprintEstimator { outline: self, used_columns, batch_rows, sizes, params, available_bytes };
        let first_pass = estimator.first_pass_footprint();
        let tuning = DeviceTuning { streaming_policy, ..sizes.tuning() };
        let problem_size = ProblemSize::new(self.rows.clone(), estimator.layout(), params, tuning);
        let second_pass = estimator.second_pass_footprint(&problem_size, streaming_policy);
        let training = estimator.training_footprint(&problem_size);
        // The stages do not hold their memory at the same time.
        let peak = training.peak_with_earlier(second_pass).peak_with_earlier(first_pass);
        // When a batch is too large to upload at once, each upload takes as many rows as fit. The few bytes that stay
        // free differ between passes, so assume that staging the uploads takes all the memory.
        let staging_bytes = if peak.tradeoffs.contains(&MemoryTradeoff::SmallerUploads) { available_bytes } else { 0 };
        peak.peak_with_earlier(Footprint::of(Purpose::Staging, staging_bytes))
    }
}

/// Estimates the memory of each stage of a run: the two binning passes, and training.
struct FootprintEstimator<'a> {
    outline: &'a TableOutline,
    /// The outline's columns, without those that `params` drops.
    used_columns: Vec<&'a ColumnOutline>,
    batch_rows: usize,
    sizes: &'a dyn BufferSizes,
    params: &'a TreeParams,
    available_bytes: u64,
}

impl FootprintEstimator<'_> {
    /// An upper bound on the number of a categorical column's levels in one batch. The outline counted them in batches
    /// of the default size, and a batch of this run may span several of those.
    fn max_levels_per_batch(&self, column: &ColumnOutline) -> usize {
        let default_batch_count = self.batch_rows.div_ceil(self.outline.default_batch_rows);
        self.batch_rows.min(column.in_batch.max_level_count * default_batch_count)
    }

    /// Each column that is binned in dense form, with its number of bins.
    fn dense_columns(&self) -> impl Iterator<Item = (&ColumnOutline, usize)> + Clone {
        self.used_columns
            .iter()
            .map(|&column| (column, self.outline.estimate_bin_count(column, self.params.max_bins)))
            .filter(|(_, bin_count)| *bin_count > 0)
    }

    fn layout(&self) -> LayoutDimensions {
        let sparse = &self.outline.sparse;
        LayoutDimensions::predict(
            self.dense_columns().map(|(column, bin_count)| (bin_count, column.is_category)),
            &sparse.bundle_bin_counts,
            [sparse.feature_count, sparse.unbundled_bins],
        )
    }

    /// The first binning pass summarises each column: it samples the column's values to choose its bins.
    fn first_pass_footprint(&self) -> Footprint {
        let Self { outline, sizes, available_bytes, .. } = *self;
        // The host summarises the columns that are read in sparse form.
        let uploaded_columns = self.used_columns.iter().filter(|column| !column.in_batch.arrives_sparse);
        let numeric_column_count = uploaded_columns.clone().filter(|column| !column.is_category).count();
        let sample_size =
            sample_size(outline.rows.train_count(), self.used_columns.len() + outline.sparse_only_column_count);
        // One bin is reserved for missing values.
        let max_distinct_values = self.params.max_bins as usize - 1;
        let columns_per_pass =
            sizes.columns_per_summary_pass(sample_size, max_distinct_values, available_bytes).min(numeric_column_count);
        let batch_dimensions = BatchDimensions::of(
            self.batch_rows,
            uploaded_columns.map(|column| (column.in_batch.value_bytes, self.max_levels_per_batch(column))),
        );
        let tradeoff = (columns_per_pass < numeric_column_count).then_some(MemoryTradeoff::MoreSummaryPasses);
        sizes.first_pass_footprint(
            columns_per_pass,
            sample_size,
            max_distinct_values,
            batch_dimensions,
            available_bytes,
        ) + Footprint::of_tradeoff(tradeoff)
    }

    /// The second binning pass converts the values to bin indices, and so fills the binned table.
    fn second_pass_footprint(&self, problem_size: &ProblemSize, streaming_policy: StreamingPolicy) -> Footprint {
        let Self { sizes, available_bytes, .. } = *self;
        let layout = &problem_size.layout;
        // Each dense column and each bundle is uploaded with a lookup table. A numeric column's table holds its bin
        // boundaries, and a categorical column's holds the bin of each level in the batch. A bundle's has an entry for
        // each value of a byte.
        let column_uploads = self.dense_columns().map(|(column, bin_count)| {
            let lookup_length = if column.is_category { self.max_levels_per_batch(column) + 1 } else { bin_count };
            (column.in_batch.value_bytes, lookup_length)
        });
        let (bundle_value_bytes, bundle_lookup_length) = (4, 256);
        let bundle_uploads =
            self.outline.sparse.bundle_bin_counts.iter().map(|_| (bundle_value_bytes, bundle_lookup_length));
        let batch_dimensions = BatchDimensions::of(self.batch_rows, column_uploads.chain(bundle_uploads));
        let footprint_with = |binned_table: Footprint| {
            let free_bytes = available_bytes.saturating_sub(binned_table.bytes());
            sizes.second_pass_footprint(layout, batch_dimensions, free_bytes) + binned_table
        };

        let dense_table = sizes.bins_footprint(layout, &problem_size.pages);
        let table_fits_by_itself = dense_table.bytes() <= available_bytes;
        let with_table_on_device = footprint_with(dense_table);
        if with_table_on_device.bytes() <= available_bytes || streaming_policy == StreamingPolicy::Never {
            return with_table_on_device;
        }
        // A table that fits by itself starts on the device, and moves to the host when a batch needs the memory. Until
        // then, all the memory is taken to be in use.
        let bytes_before_move = if table_fits_by_itself { available_bytes } else { 0 };
        footprint_with(self.table_on_host_footprint(layout))
            .peak_with_earlier(Footprint::of(Purpose::Staging, bytes_before_move))
    }

    /// The device memory that the binned table still takes when all its rows are on the host.
    fn table_on_host_footprint(&self, layout: &LayoutDimensions) -> Footprint {
        self.sizes.bins_footprint(layout, /* pages */ &[])
    }

    fn training_footprint(&self, problem_size: &ProblemSize) -> Footprint {
        let Self { outline, sizes, params, available_bytes, .. } = *self;
        let layout = &problem_size.layout;
        // Only the total numbers of sparse entries are known, so they are all attributed to the first training page
        // and the first validation page.
        let mut unattributed_entries = outline.sparse.train_and_valid_entries;
        let pages_with_entry_counts = Vec::from_iter(
            problem_size
                .pages
                .iter()
                .map(|page| (page, std::mem::take(&mut unattributed_entries[usize::from(!page.is_train)]))),
        );
        let sparse_footprints = pages_with_entry_counts
            .iter()
            .map(|&(page, entry_count)| SparseSizes::new(layout, page, entry_count).footprint());
        let binned_table = sizes.bins_footprint(layout, &problem_size.pages) + sparse_footprints.sum();

        // The plan counts the rows' bin indices itself, but not the rest of the binned table.
        let bin_bytes = train_and_valid_bin_bytes(layout, pages_with_entry_counts.iter().copied());
        let table_overhead_bytes = binned_table.bytes() - bin_bytes.iter().sum::<u64>();
        let free_bytes = available_bytes.saturating_sub(table_overhead_bytes);
        let (memory_plan, trainer) =
            MemoryPlan::plan_including_bins(sizes, problem_size, params, bin_bytes, free_bytes);
        let is_streamed = memory_plan.paging.is_some();
        if !is_streamed {
            return binned_table + trainer;
        }
        let while_streaming = self.table_on_host_footprint(layout) + trainer;
        // A table that fits by itself is on the device until training starts.
        if binned_table.bytes() <= available_bytes {
            while_streaming.peak_with_earlier(binned_table)
        } else {
            while_streaming
        }
    }
}

/// Forwards a binning pass's progress to a [`ProgressFn`].
struct ProgressForwarder<'a> {
    on_progress: ProgressFn<'a>,
    failure: Option<Error>,
}

impl Observer for ProgressForwarder<'_> {
    fn report(&mut self, progress: Progress) {
        if let Progress::Preparing { rows, total_rows, .. } = progress {
            self.failure = (self.on_progress)(DataStep::Profiling.progress(rows, total_rows)).err();
        }
    }

    fn should_stop(&self) -> bool {
        self.failure.is_some()
    }
}
