//! Runs the two binning passes over the data. The host gives each row its index in the data set, and the device does
//! the work per cell. A *scan* is one reading of the data. A pass usually takes one scan, but the first pass takes
//! several if the table has too many columns to summarise at once.

use std::borrow::Cow;
use std::hint::select_unpredictable;
use std::ops::Range;
use std::time::{Duration, Instant};

use rayon::prelude::*;

use super::levels::{LevelSummary, MAX_LEVELS};
use super::merging::CutFinder;
use super::packing::NonzeroProbe;
use super::sample::choose_sample_rows;
use super::sparse::SparseBinner;
use super::sparse_summary::SparseSummary;
use super::{Bins, Layout, LevelIndex, MaxBatchDimensions, NumberSummary, Packing, Page, lookup_table, unseen};
use crate::data::transform::FittedTransforms;
use crate::data::{Batch, ColumnType, Dataset, Field, MpiRankRows, Nonzeros, RowUse, Values};
use crate::engine::memory::{Ledger, MemoryTradeoff};
use crate::engine::progress::{DataPass, Observer, Progress};
use crate::engine::trees::device::{BinnedRows, BinningInput, BoostingDevice, Summariser, SummaryShape};
use crate::engine::trees::drift::RowSample;
use crate::engine::trees::sort_keys::KeySpace;
use crate::support::error::{Error, Result};
use crate::support::units;
use crate::support::warning::{Warning, WarningKind};

/// The index given to a row that is left out of a pass.
pub const SKIPPED_ROW: u32 = u32::MAX;

/// A categorical column with more levels than this is probably an id.
fn id_level_threshold(train_rows: usize) -> usize {
    (train_rows / 2).max(100)
}

/// A row of a batch that belongs in the sample.
#[derive(Debug, Clone, Copy, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct SampledRow {
    /// The row's index in its batch, and its position in the sample.
    pub row: u32,
    pub sample_position: u32,
}

/// This MPI rank's part of the sample of training rows from which cuts are chosen. A *slot* is a position in a sample.
struct LocalSample {
    /// The sampled rows, as ascending indices among this rank's training rows.
    row_indices: Vec<u32>,
    /// The slot of the first of those rows in the sample of all ranks.
    first_global_slot: usize,
    /// The number of rows in the sample of all ranks.
    global_size: usize,
}

impl LocalSample {
    /// `local_rows` is the range of the training rows that this rank holds.
    fn new(train_row_count: usize, column_count: usize, local_rows: &Range<usize>) -> Self {
        let global_sample = choose_sample_rows(train_row_count, column_count);
        let [first_slot, end_slot] = [local_rows.start, local_rows.end]
            .map(|bound| global_sample.partition_point(|&row| (row as usize) < bound));
        Self {
            row_indices: global_sample[first_slot..end_slot].iter().map(|row| row - local_rows.start as u32).collect(),
            first_global_slot: first_slot,
            global_size: global_sample.len(),
        }
    }

    /// The batch's rows that are in the sample. `next_slot` is the first slot that earlier batches have not filled.
    fn rows_in_batch(&self, dataset_row_indices: &[u32], next_slot: &mut usize) -> Vec<SampledRow> {
        let mut sampled_rows = Vec::new();
        for (row, dataset_row) in dataset_row_indices.iter().enumerate() {
            if self.row_indices.get(*next_slot) == Some(dataset_row) {
                sampled_rows.push(SampledRow { row: row as u32, sample_position: *next_slot as u32 });
                *next_slot += 1;
            }
        }
        sampled_rows
    }
}

/// What the first scan of the first pass collects. A numeric column is *sparse* here if batches list only its nonzeros,
/// and *dense* otherwise.
struct FirstScan {
    /// The device's summaries of `summarised_columns`. `None` on an MPI rank that has no training rows.
    summariser: Option<Box<dyn Summariser>>,
    /// The dense numeric columns that this scan summarised, and those that are left for later scans for lack of memory.
    summarised_columns: Vec<usize>,
    deferred_columns: Vec<usize>,
    /// Each sparse column, with the summary that the host made of it.
    sparse_summaries: Vec<(usize, SparseSummary)>,
    /// One for each column. That of a numeric column is empty.
    level_summaries: Vec<LevelSummary>,
    /// Whether each column's values are floats or integers.
    key_spaces: Vec<KeySpace>,
    /// Finds the columns that are mostly zero.
    nonzero_probe: NonzeroProbe,
}

/// Runs the binning passes over a data set.
pub struct BinningPasses<'a> {
    data: &'a Dataset,
    fitted_transforms: &'a FittedTransforms,
    /// The table's columns, and then the fitted features (target statistics, counts and text features).
    pub fields: Vec<Field>,
    /// Each categorical column that fitted features replace, with the number of validation rows whose level is in no
    /// training row. The numbers are from the most recent scan.
    unseen_counts_of_replaced_columns: Vec<(usize, i64)>,
    rank_rows: MpiRankRows,
    ledger: &'a Ledger,
    observer: &'a mut dyn Observer,
    /// The time spent waiting for batches.
    pub read_time: Duration,
    pub warnings: Vec<Warning>,
    /// The next two fields are for planning memory. To have the first pass fill one in, set it to `Some` beforehand.
    pub max_batch_dimensions: Option<MaxBatchDimensions>,
    pub is_mostly_zero_by_column: Option<Vec<bool>>,
    /// A sample of the training rows, against which drift in later data is detected. The first pass fills it in if it
    /// is `Some`.
    pub drift_sample: Option<RowSample>,
}

impl<'a> BinningPasses<'a> {
    pub fn new(
        data: &'a Dataset,
        fitted_transforms: &'a FittedTransforms,
        ledger: &'a Ledger,
        observer: &'a mut dyn Observer,
    ) -> Result<Self> {
        let rows = data.train_targets.len() + data.valid_targets.len();
        if rows >= SKIPPED_ROW as usize {
            let limit = units::count(u64::from(SKIPPED_ROW) - 1);
            return Err(Error::input(format!("a run takes at most {limit} rows. Train on a sample of the table")));
        }
        Ok(Self {
            data,
            fitted_transforms,
            fields: fitted_transforms.transforms.fields(&data.features, &data.target),
            unseen_counts_of_replaced_columns: Vec::new(),
            rank_rows: data.rank_rows(),
            ledger,
            observer,
            read_time: Duration::ZERO,
            warnings: Vec::new(),
            max_batch_dimensions: None,
            is_mostly_zero_by_column: None,
            drift_sample: None,
        })
    }

    /// The first pass: chooses each column's bins and how to store them, from the training rows alone.
    pub fn summarise(&mut self, device: &dyn BoostingDevice, max_bins: usize) -> Result<(Vec<Bins>, Packing)> {
        let (rank_rows, column_count) = (self.rank_rows.clone(), self.fields.len());
        let sample = LocalSample::new(self.data.train_targets.len(), column_count, &rank_rows.train);
        // One bin is for missing values.
        let value_bins = max_bins - 1;
        // An MPI rank with no row in the sample still gets one sample slot, which holds a missing value.
        let sample_size = sample.row_indices.len().max(1);
        let limits = SummaryShape { numeric_columns: Vec::new(), sample_size, max_distinct: value_bins };
        let columns_per_scan =
            device.buffer_sizes().columns_per_summary_pass(sample_size, value_bins, self.ledger.free_bytes());
        let FirstScan {
            summariser,
            summarised_columns,
            deferred_columns,
            sparse_summaries,
            mut level_summaries,
            key_spaces,
            mut nonzero_probe,
        } = self.first_scan(device, &sample, &limits, columns_per_scan)?;

        LevelSummary::gather_from_all_ranks(&mut level_summaries, &rank_rows)?;
        nonzero_probe.gather_from_all_ranks(&rank_rows.communicator)?;
        let mut column_bins = self.choose_categorical_bins(level_summaries);

        let cut_finder = CutFinder::new(&rank_rows.communicator, column_count, value_bins);
        let choose_bins =
            |column: usize, summary: NumberSummary| cut_finder.choose_bins(column, key_spaces[column], summary);
        let dense_bins = summariser.map_or(Ok(Vec::new()), |summariser| {
            summariser.finish(&|position, summary| choose_bins(summarised_columns[position], summary))
        })?;
        let choose_sparse_bins = |(column, summary): (usize, SparseSummary)| {
            let make_bins = |summary: NumberSummary| choose_bins(column, summary);
            (column, summary.finish(rank_rows.train.len(), sample.row_indices.len(), value_bins, make_bins))
        };
        let sparse_bins: Vec<_> = sparse_summaries.into_par_iter().map(choose_sparse_bins).collect();
        for (column, bins) in summarised_columns.into_iter().zip(dense_bins).chain(sparse_bins) {
            column_bins[column] = bins;
        }
        for numeric_columns in deferred_columns.chunks(columns_per_scan) {
            let shape = SummaryShape { numeric_columns: numeric_columns.to_vec(), ..limits };
            let summariser = self.scan_deferred_columns(device, &sample, shape)?;
            let deferred_bins =
                summariser.finish(&|position, summary| choose_bins(numeric_columns[position], summary))?;
            numeric_columns.iter().zip(deferred_bins).for_each(|(&column, bins)| column_bins[column] = bins);
        }
        cut_finder.finish(&mut column_bins, sample.global_size)?;

        self.warn_of_constant_columns(&column_bins);
        if let Some(is_mostly_zero) = &mut self.is_mostly_zero_by_column {
            is_mostly_zero.extend((0..column_count).map(|column| nonzero_probe.is_mostly_zero(column)));
        }
        let packing = nonzero_probe.choose_packing(&mut column_bins);
        Ok((column_bins, packing))
    }

    /// Summarises every categorical column, every sparse one, and up to `columns_per_scan` dense numeric ones. `limits`
    /// has the sample's size and the limit on distinct values, and lists no columns.
    fn first_scan(
        &mut self,
        device: &dyn BoostingDevice,
        sample: &LocalSample,
        limits: &SummaryShape,
        columns_per_scan: usize,
    ) -> Result<FirstScan> {
        let (fields, ledger) = (self.fields.clone(), self.ledger);
        let mut collected = FirstScan {
            summariser: None,
            summarised_columns: Vec::new(),
            deferred_columns: Vec::new(),
            sparse_summaries: Vec::new(),
            level_summaries: fields.iter().map(|_| LevelSummary::default()).collect(),
            key_spaces: Vec::new(),
            nonzero_probe: NonzeroProbe::new(fields.len(), sample.global_size, sample.first_global_slot),
        };
        let mut next_slot = 0;
        self.scan(DataPass::Summarising, |batch, nonzeros, dataset_row_indices| {
            // The summariser is created lazily, since only a batch shows which columns are sparse.
            let summariser = match &mut collected.summariser {
                Some(summariser) => summariser,
                empty => {
                    let numeric_columns =
                        (0..fields.len()).filter(|&column| fields[column].kind != ColumnType::Category);
                    let (sparse_columns, mut dense_columns): (Vec<_>, _) =
                        numeric_columns.partition(|&column| nonzeros.column(column).is_some());
                    collected.sparse_summaries =
                        Vec::from_iter(sparse_columns.into_iter().map(|column| (column, SparseSummary::default())));
                    collected.deferred_columns = dense_columns.split_off(columns_per_scan.min(dense_columns.len()));
                    collected.summarised_columns.clone_from(&dense_columns);
                    empty.insert(device.summariser(ledger, SummaryShape { numeric_columns: dense_columns, ..*limits })?)
                }
            };
            let rows_to_sample = sample.rows_in_batch(dataset_row_indices, &mut next_slot);
            collected.nonzero_probe.add(batch, nonzeros, &rows_to_sample);
            if !collected.sparse_summaries.is_empty() {
                let mut is_sampled = vec![false; batch.rows];
                rows_to_sample.iter().for_each(|sampled_row| is_sampled[sampled_row.row as usize] = true);
                collected.sparse_summaries.par_iter_mut().for_each(|(column, summary)| {
                    let column_nonzeros = nonzeros.column(*column).unwrap_or_default();
                    summary.add(column_nonzeros, dataset_row_indices, &is_sampled, limits.max_distinct);
                });
            }
            collected.key_spaces = batch.columns.iter().map(KeySpace::of).collect();
            let tallies_by_column = summariser.add(batch, dataset_row_indices, &rows_to_sample)?;
            let summaries_and_values = collected.level_summaries.par_iter_mut().zip(&batch.columns);
            summaries_and_values.zip(tallies_by_column).for_each(|((summary, values), tallies)| {
                if let Values::Text { levels, .. } = values {
                    summary.merge(levels, &tallies);
                }
            });
            Ok(())
        })?;
        Ok(collected)
    }

    /// Scans the data again, to summarise the numeric columns that `shape` lists.
    fn scan_deferred_columns(
        &mut self,
        device: &dyn BoostingDevice,
        sample: &LocalSample,
        shape: SummaryShape,
    ) -> Result<Box<dyn Summariser>> {
        self.ledger.record_memory_tradeoffs([MemoryTradeoff::MoreSummaryPasses]);
        let mut summariser = device.summariser(self.ledger, shape)?;
        let mut next_slot = 0;
        self.scan(DataPass::Summarising, |batch, _, dataset_row_indices| {
            summariser
                .add(batch, dataset_row_indices, &sample.rows_in_batch(dataset_row_indices, &mut next_slot))
                .map(drop)
        })?;
        Ok(summariser)
    }

    /// Returns each column's bins, with `Bins::Constant` as a placeholder for a numeric column. Warns of categorical
    /// columns that have very many levels.
    fn choose_categorical_bins(&mut self, level_summaries: Vec<LevelSummary>) -> Vec<Bins> {
        let train_rows = self.data.train_targets.len();
        let mut column_bins = Vec::new();
        for (field, summary) in self.fields.iter().zip(level_summaries) {
            if summary.level_count() > MAX_LEVELS {
                self.warnings.push(Warning::new(
                    WarningKind::IdColumn,
                    format!(
                        "{} has {} levels: all but the commonest {} count as missing. If it is an id, drop it",
                        field.name,
                        units::count(summary.level_count() as u64),
                        units::count(MAX_LEVELS as u64),
                    ),
                ));
            } else if summary.level_count() > id_level_threshold(train_rows) {
                let levels = units::count(summary.level_count() as u64);
                self.warnings.push(Warning::new(
                    WarningKind::IdColumn,
                    format!("{} looks like an id: its {levels} levels only slow training. Drop it", field.name),
                ));
            }
            let has_missing = summary.non_missing_rows() < train_rows;
            let varies = summary.level_count() + usize::from(has_missing) > 1;
            column_bins.push(if varies { Bins::Levels(summary.into_levels(MAX_LEVELS)) } else { Bins::Constant });
        }
        column_bins
    }

    /// The second pass: bins every row into its page (a block of rows).
    pub fn bin(
        &mut self,
        device: &dyn BoostingDevice,
        column_bins: &[Bins],
        layout: &Layout,
        pages: &[Page],
    ) -> Result<Box<dyn BinnedRows>> {
        let mut binner = device.binner(self.ledger, layout, pages)?;
        let mut sparse_binner = SparseBinner::new(layout, column_bins, pages);
        let dense_columns = Vec::from_iter(layout.dense_features().iter().map(|feature| feature.column as usize));
        let levels = dense_columns
            .iter()
            .map(|&column| if let Bins::Levels(levels) = &column_bins[column] { &levels[..] } else { &[] });
        let level_indexes: Vec<_> = levels.map(LevelIndex::new).collect();
        // For each dense column, the number of validation rows whose level is in no training row.
        let mut unseen_counts = vec![0; dense_columns.len()];
        let first_valid_row = self.rank_rows.train.len() as u32;
        self.scan(DataPass::Binning, |batch, nonzeros, dataset_row_indices| {
            let prepare_input = |(&column, level_index, unseen_count): (&usize, _, &mut i64)| {
                let values = nonzeros.to_dense(batch, column);
                let lookup = lookup_table(&column_bins[column], level_index, &values);
                *unseen_count += unseen::count(&values, &lookup, dataset_row_indices, first_valid_row);
                BinningInput { lookup, values }
            };
            let mut inputs: Vec<_> =
                (&dense_columns, &level_indexes, &mut unseen_counts).into_par_iter().map(prepare_input).collect();
            // A bundle of sparse features arrives already binned, so its lookup table maps each byte to itself.
            let bundles = sparse_binner.add(batch, nonzeros, dataset_row_indices).into_iter();
            inputs.extend(bundles.map(|bytes| BinningInput { values: Cow::Owned(bytes), lookup: (0..256).collect() }));
            binner.add(&inputs, dataset_row_indices)
        })?;
        self.warn_of_unseen_levels(column_bins, dense_columns, unseen_counts)?;
        binner.finish(sparse_binner.finish())
    }

    /// `unseen_counts` has, for each of `counted_columns`, the number of this rank's validation rows whose level is in
    /// no training row. The columns that fitted features replace are checked too.
    fn warn_of_unseen_levels(
        &mut self,
        column_bins: &[Bins],
        mut counted_columns: Vec<usize>,
        mut unseen_counts: Vec<i64>,
    ) -> Result<()> {
        for &(column, unseen_count) in &self.unseen_counts_of_replaced_columns {
            counted_columns.push(column);
            unseen_counts.push(unseen_count);
        }
        self.rank_rows.communicator.sum(&mut unseen_counts)?;
        // Skip the columns that were already warned about for having too many levels.
        let max_levels = id_level_threshold(self.data.train_targets.len()).min(MAX_LEVELS - 1);
        let level_count = |column: usize| match self.fitted_transforms.transforms.levels(column) {
            Some(levels) => levels.len(),
            // One bin is for missing values.
            None => column_bins[column].count().saturating_sub(1),
        };
        let unseen_by_column =
            counted_columns.iter().zip(unseen_counts).filter(|&(&column, _)| level_count(column) <= max_levels);
        let unseen_by_field = unseen_by_column.map(|(&column, unseen_count)| (&self.fields[column], unseen_count));
        self.warnings.extend(unseen::warning(unseen_by_field, self.data.valid_targets.len()));
        Ok(())
    }

    /// Counts the sparse entries that the second pass would store in each page.
    pub fn count_sparse_entries(
        &mut self,
        column_bins: &[Bins],
        layout: &Layout,
        pages: &[Page],
    ) -> Result<Vec<usize>> {
        let mut sparse_binner = SparseBinner::new(layout, column_bins, pages);
        if !layout.sparse_features().is_empty() {
            self.scan(DataPass::Binning, |batch, nonzeros, dataset_row_indices| {
                sparse_binner.add(batch, nonzeros, dataset_row_indices);
                Ok(())
            })?;
        }
        Ok(sparse_binner.finish().iter().map(|bins| bins.entries.len()).collect())
    }

    /// Visits each batch that has rows for this pass, with each row's index in the data set.
    fn scan(&mut self, pass: DataPass, mut visit: impl FnMut(&Batch, &Nonzeros, &[u32]) -> Result<()>) -> Result<()> {
        let train_rows = self.rank_rows.train.len() as u32;
        let valid_rows = if pass == DataPass::Binning { self.rank_rows.valid.len() as u32 } else { 0 };
        // The indices in the data set that have not yet been given to a row.
        let (mut train, mut valid) = (0..train_rows, train_rows..train_rows + valid_rows);
        let total_rows = u64::from(train_rows + valid_rows);
        let mut dataset_row_indices = Vec::new();
        let mut read_start = Instant::now();
        let mut last_report: Option<Instant> = None;
        // A very wide table is summarised in several scans, of which only the first fills the drift sample.
        let mut drift_sample = self.drift_sample.as_mut().filter(|sample| !sample.has_scanned_rows());
        let add_to_drift_sample = &mut |batch: &Batch, nonzeros: &Nonzeros, uses: &[RowUse]| {
            drift_sample.iter_mut().for_each(|sample| sample.add_training_rows(batch, nonzeros, uses));
        };
        self.unseen_counts_of_replaced_columns =
            self.fitted_transforms.scan(self.data, add_to_drift_sample, &mut |batch, nonzeros, row_uses| {
                self.read_time += read_start.elapsed();
                if self.observer.should_stop() {
                    return Err(Error::Interrupted);
                }
                self.max_batch_dimensions.iter_mut().for_each(|dimensions| dimensions.widen_to_fit(batch, nonzeros));
                let remaining_before = train.len() + valid.len();
                number_rows(row_uses, &mut train, &mut valid, &mut dataset_row_indices);
                let remaining_rows = train.len() + valid.len();
                let has_rows_for_pass = remaining_rows < remaining_before;
                if has_rows_for_pass {
                    visit(batch, nonzeros, &dataset_row_indices)?;
                    if remaining_rows == 0 || last_report.is_none_or(|time| time.elapsed() > Duration::from_millis(100))
                    {
                        let memory = self.ledger.usage();
                        self.observer.report(Progress::Preparing {
                            pass,
                            rows: total_rows - remaining_rows as u64,
                            total_rows,
                            memory,
                        });
                        last_report = Some(Instant::now());
                    }
                }
                read_start = Instant::now();
                Ok(())
            })?;
        self.read_time += read_start.elapsed();
        if train.is_empty() && valid.is_empty() {
            Ok(())
        } else {
            Err(Error::input("the data lost rows while it was being read. Start again once it has stopped changing"))
        }
    }

    fn warn_of_constant_columns(&mut self, column_bins: &[Bins]) {
        const MAX_NAMES_SHOWN: usize = 5;
        // A hidden column has been replaced by fitted features. It looks constant because scans give it no values.
        let table_columns = (0..self.data.features.len()).filter(|&column| !self.fitted_transforms.is_hidden(column));
        let constant = table_columns.filter(|&column| column_bins[column] == Bins::Constant);
        let mut names = Vec::from_iter(constant.map(|column| self.data.features[column].name.as_str()));
        // Constant columns derived from dates are not the user's, so they count only if every column is constant.
        if names.len() < column_bins.len() {
            names.retain(|name| self.data.recipe.calendar.iter().all(|part| part.name != *name));
        }
        let names_text = names[..names.len().min(MAX_NAMES_SHOWN)].join(", ");
        match names.len() {
            0 => {}
            name_count if name_count == column_bins.len() => {
                self.warnings.push(Warning::new(
                    WarningKind::WeakModel,
                    "no feature varies across the training rows, so the model predicts a constant",
                ));
            }
            1 => self.warnings.push(Warning::new(
                WarningKind::UnusedColumn,
                format!("{names_text} is the same in every training row and was set aside"),
            )),
            2..=MAX_NAMES_SHOWN => self.warnings.push(Warning::new(
                WarningKind::UnusedColumn,
                format!("{names_text} are each the same in every training row and were set aside"),
            )),
            name_count => self.warnings.push(Warning::new(
                WarningKind::UnusedColumn,
                format!(
                    "{names_text} and {} more columns are each the same in every training row and were set aside",
                    name_count - MAX_NAMES_SHOWN
                ),
            )),
        }
    }
}

/// Fills `dataset_row_indices` with each row's index in the data set. `train` and `valid` are the indices that are
/// still unused. A training or validation row takes the first from its range, or is skipped if that range is empty.
fn number_rows(
    row_uses: &[RowUse],
    train: &mut Range<u32>,
    valid: &mut Range<u32>,
    dataset_row_indices: &mut Vec<u32>,
) {
    dataset_row_indices.resize(row_uses.len(), SKIPPED_ROW);
    // The loop has no branches, since a random split would make them unpredictable.
    let (mut next_train, mut next_valid) = (train.start, valid.start);
    for (dataset_row, &row_use) in dataset_row_indices.iter_mut().zip(row_uses) {
        let is_train = (row_use == RowUse::Train) & (next_train < train.end);
        let is_valid = (row_use == RowUse::Valid) & (next_valid < valid.end);
        *dataset_row =
            select_unpredictable(is_train, next_train, select_unpredictable(is_valid, next_valid, SKIPPED_ROW));
        next_train += u32::from(is_train);
        next_valid += u32::from(is_valid);
    }
    (train.start, valid.start) = (next_train, next_valid);
}
