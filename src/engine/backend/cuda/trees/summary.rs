//! The first of binning's two passes over the data. On the device, it collects each numeric column's distinct values
//! and a sample of its values, and counts the rows in each level of each categorical column.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::Gpu;
use super::driver::Buffer;
use super::kernels::SummaryKernels;
use super::sort::Sorter;
use super::staging::{self, SummarySizes, UploadPlan};
use super::transfer::{PackedArrays, Transfers};
use crate::data::Batch;
use crate::engine::memory::Purpose;
use crate::engine::trees::binning::{
    BatchDimensions, Bins, LevelTally, NumberSummary, SampledRow, level_count, value_bytes,
};
use crate::engine::trees::device::{Summariser, SummaryShape};
use crate::engine::trees::sort_keys::MISSING_KEY;
use crate::support::error::Result;

/// The number of distinct values seen in a numeric column, and 1 if any value was missing.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct DistinctCount {
    count: u32,
    any_missing: u32,
}

pub struct CudaSummariser {
    gpu: Gpu,
    kernels: SummaryKernels,
    shape: SummaryShape,
    transfers: Transfers,
    /// For each numeric column: its sample, its count of distinct values, and its hash set of them. Values are held as
    /// sortable 64-bit keys.
    samples: Buffer<u64>,
    distinct_counts: Buffer<DistinctCount>,
    hash_sets: Buffer<u64>,
    /// The capacity of each column's hash set.
    hash_set_capacity: usize,
    /// A tally of the current batch's rows in each level. The categorical columns' levels are laid end to end.
    level_tallies: Buffer<LevelTally>,
}

impl CudaSummariser {
    pub fn new(gpu: Gpu, shape: SummaryShape) -> Result<Self> {
        let sizes = SummarySizes::new(shape.numeric_columns.len(), shape.sample_size, shape.max_distinct);
        Ok(Self {
            kernels: gpu.modules.kernels()?,
            transfers: Transfers::new(&gpu)?,
            samples: gpu.allocate_sized(sizes.samples)?,
            distinct_counts: gpu.allocate_sized(sizes.distinct_counts)?,
            hash_sets: gpu.allocate_sized(sizes.hash_sets)?,
            level_tallies: gpu.allocate_sized(staging::level_tallies_size(0))?,
            hash_set_capacity: staging::hash_set_capacity(shape.max_distinct),
            shape,
            gpu,
        })
    }

    /// Adds the batch's rows in the range `piece`. `dataset_row_indices` has each batch row's index in the data
    /// set. `rows_to_sample` lists the piece's rows that belong in the sample, numbered from the start of the piece.
    fn add_piece(
        &mut self,
        batch: &Batch,
        piece: Range<usize>,
        dataset_row_indices: &[u32],
        rows_to_sample: &[SampledRow],
    ) -> Result<()> {
        let mut packed = PackedArrays::default();
        let numeric_columns: Vec<_> = self
            .shape
            .numeric_columns
            .iter()
            .map(|&column| packed.add_column(&batch.columns[column], piece.clone()))
            .collect();
        let (mut category_columns, mut total_levels) = (Vec::new(), 0);
        for values in batch.columns.iter().filter(|values| level_count(values) > 0) {
            let mut column = packed.add_column(values, piece.clone());
            // This pass has no lookup tables. Here `lookup_or_tally_offset` is the column's first index in
            // `level_tallies`.
            column.lookup_or_tally_offset = total_levels as u64;
            category_columns.push(column);
            total_levels += level_count(values);
        }
        let (numeric_columns_offset, category_columns_offset) =
            (packed.add(&numeric_columns), packed.add(&category_columns));
        let (row_indices_offset, rows_to_sample_offset) =
            (packed.add(&dataset_row_indices[piece.clone()]), packed.add(rows_to_sample));
        let upload_address = self.transfers.upload_temporary(&packed)?;
        let (numeric_columns_address, category_columns_address) =
            (numeric_columns_offset.at_base(upload_address), category_columns_offset.at_base(upload_address));
        let (row_indices_address, rows_to_sample_address) =
            (row_indices_offset.at_base(upload_address), rows_to_sample_offset.at_base(upload_address));

        let row_count = piece.len() as u32;
        let kernel = &self.kernels.summarise_numeric_columns;
        let [rows_to_sample_count, sample_size, hash_set_capacity, max_distinct] =
            [rows_to_sample.len(), self.shape.sample_size, self.hash_set_capacity, self.shape.max_distinct]
                .map(|count| count as u32);
        let (samples, distinct_counts, hash_sets) =
            (self.samples.at(0), self.distinct_counts.at(0), self.hash_sets.at(0));
        kernel.launch(
            (numeric_columns.len(), kernel.grid_stride_blocks(piece.len(), numeric_columns.len())),
            (
                upload_address,
                numeric_columns_address,
                row_indices_address,
                row_count,
                rows_to_sample_address,
                rows_to_sample_count,
                samples,
                sample_size,
                distinct_counts,
                hash_sets,
                hash_set_capacity,
                max_distinct,
            ),
        )?;
        if total_levels == 0 {
            return Ok(());
        }
        let kernel = &self.kernels.count_levels;
        let grid = (category_columns.len(), kernel.grid_stride_blocks(piece.len(), category_columns.len()));
        kernel.launch(
            grid,
            (upload_address, category_columns_address, row_indices_address, row_count, self.level_tallies.at(0)),
        )
    }
}

impl Summariser for CudaSummariser {
    fn add(
        &mut self,
        batch: &Batch,
        dataset_row_indices: &[u32],
        rows_to_sample: &[SampledRow],
    ) -> Result<Vec<Vec<LevelTally>>> {
        let numeric_columns = self.shape.numeric_columns.iter().map(|&column| &batch.columns[column]);
        let columns = numeric_columns.chain(batch.columns.iter().filter(|values| level_count(values) > 0));
        let dimensions =
            BatchDimensions::of(batch.rows, columns.map(|values| (value_bytes(values), level_count(values))));
        // `side_table_words` is the sum of the `level_count`s that were just passed in.
        let total_levels = dimensions.side_table_words;
        if total_levels > self.level_tallies.len() {
            // The upload buffer and the old tallies are freed first, so that old and new buffers are never held
            // together.
            self.transfers.free_device_buffer();
            self.level_tallies = self.gpu.allocate_sized(staging::level_tallies_size(0))?;
            self.level_tallies = self.gpu.allocate_sized(staging::level_tallies_size(total_levels))?;
        }
        self.level_tallies.fill(0..total_levels, 0)?;
        let upload_plan = UploadPlan::for_summary(dimensions, self.transfers.available_bytes());
        upload_plan.allocate_buffer(&self.gpu, &mut self.transfers)?;
        for piece in upload_plan.pieces() {
            let piece_rows_to_sample =
                rows_to_sample.iter().filter(|sampled_row| piece.contains(&(sampled_row.row as usize)));
            let rows_to_sample = Vec::from_iter(
                piece_rows_to_sample
                    .map(|sampled_row| SampledRow { row: sampled_row.row - piece.start as u32, ..*sampled_row }),
            );
            self.add_piece(batch, piece, dataset_row_indices, &rows_to_sample)?;
        }
        if total_levels == 0 {
            return Ok(vec![Vec::new(); batch.columns.len()]);
        }
        // The kernel keeps the bitwise complement of the index of each level's first row, so that `atomicMax` on zeroed
        // memory finds the lowest index.
        let mut tallies = self
            .level_tallies
            .read(total_levels)?
            .into_iter()
            .map(|tally| LevelTally { first_row: !tally.first_row, ..tally });
        Ok(batch.columns.iter().map(|values| tallies.by_ref().take(level_count(values)).collect()).collect())
    }

    fn finish(self: Box<Self>, choose_bins: &(dyn Fn(usize, NumberSummary) -> Bins + Sync)) -> Result<Vec<Bins>> {
        let Self {
            gpu, shape, transfers, samples, distinct_counts, hash_sets, hash_set_capacity, level_tallies, ..
        } = *self;
        drop((transfers, level_tallies));
        let (distinct_counts, hash_sets) =
            (distinct_counts.read(distinct_counts.len())?, hash_sets.read(hash_sets.len())?);
        let (column_count, sample_size, max_distinct) =
            (shape.numeric_columns.len(), shape.sample_size, shape.max_distinct);
        let columns_per_sort = staging::columns_per_sort(column_count, sample_size, gpu.ledger.free_bytes());
        let sorter = Sorter::<u64>::new(&gpu, Purpose::Staging, columns_per_sort, sample_size)?;
        let mut sorted_keys = vec![0; columns_per_sort * sample_size];
        let mut bins = Vec::with_capacity(column_count);
        for first_column in (0..column_count).step_by(columns_per_sort) {
            let sorted_keys = &mut sorted_keys[..columns_per_sort.min(column_count - first_column) * sample_size];
            sorter.sort(samples.at(first_column * sample_size), sorted_keys.len() / sample_size, sample_size)?;
            samples.read_into(first_column * sample_size, sorted_keys)?;
            bins.par_extend(sorted_keys.par_chunks(sample_size).enumerate().map(|(index, sample)| {
                let DistinctCount { count, any_missing } = distinct_counts[first_column + index];
                let hash_set = &hash_sets[(first_column + index) * hash_set_capacity..][..hash_set_capacity];
                // An empty slot of the hash set holds `MISSING_KEY`.
                let mut keys: Vec<_> = hash_set.iter().copied().filter(|&key| key != MISSING_KEY).collect();
                keys.sort_unstable();
                // The hash set is complete only if the column has at most `max_distinct` distinct values.
                let distinct_keys = (count as usize <= max_distinct).then_some(keys);
                choose_bins(
                    first_column + index,
                    NumberSummary { distinct_keys, any_missing: any_missing != 0, sample, omitted_zeros: 0 },
                )
            }));
        }
        Ok(bins)
    }
}
