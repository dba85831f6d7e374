//! The first pass: distinct values, sampled values and level counts, kept on the device.

use rayon::prelude::*;

use super::Gpu;
use super::driver::Buffer;
use super::sort::Sorter;
use super::transfer::{Parcel, Transfers};
use crate::data::{Batch, Values};
use crate::error::Result;
use crate::memory::Purpose;
use crate::trees::binning::{Bins, LevelCount, NumberSummary, Pick};
use crate::trees::device::{Summariser, SummaryShape};
use crate::trees::number::MISSING_KEY;

/// Samples are sorted and read back this many keys at a time.
const SORTED_AT_ONCE: usize = 4 << 20;

pub struct CudaSummariser {
    gpu: Gpu,
    shape: SummaryShape,
    transfers: Transfers,
    /// Per number: its sample, its count of distinct keys with a flag for missing ones, its set.
    samples: Buffer<u64>,
    distincts: Buffer<[u32; 2]>,
    sets: Buffer<u64>,
    set_slots: usize,
    level_counts: Buffer<LevelCount>,
}

impl CudaSummariser {
    pub fn new(gpu: Gpu, shape: SummaryShape) -> Result<Self> {
        let (numbers, set_slots) = (shape.numbers.len(), (2 * shape.max_distinct + 2).next_power_of_two());
        Ok(Self {
            transfers: Transfers::new(&gpu)?,
            samples: gpu.zeroed(Purpose::Staging, numbers * shape.sample_rows)?,
            distincts: gpu.zeroed(Purpose::Staging, numbers)?,
            sets: gpu.zeroed(Purpose::Staging, numbers * set_slots)?,
            level_counts: gpu.zeroed(Purpose::Staging, 0)?,
            set_slots,
            shape,
            gpu,
        })
    }
}

fn level_count(values: &Values) -> usize {
    if let Values::Text { levels, .. } = values { levels.len() } else { 0 }
}

impl Summariser for CudaSummariser {
    fn add(&mut self, batch: &Batch, places: &[u32], picks: &[Pick]) -> Result<Vec<Vec<LevelCount>>> {
        let mut parcel = Parcel::default();
        let numbers: Vec<_> =
            self.shape.numbers.iter().map(|&column| parcel.add_column(&batch.columns[column])).collect();
        let (mut categories, mut levels) = (Vec::new(), 0);
        for values in batch.columns.iter().filter(|values| level_count(values) > 0) {
            let mut column = parcel.add_column(values);
            column.table = levels as u64;
            categories.push(column);
            levels += level_count(values);
        }
        let offsets = [parcel.add(&numbers), parcel.add(&categories), parcel.add(places), parcel.add(picks)];
        let upload = self.transfers.send(&parcel)?;
        let [numbers_at, categories_at, places_at, picks_at] = offsets.map(|offset| upload + offset);

        let rows = batch.rows as u32;
        let kernel = &self.gpu.kernels.summarise_numbers;
        let [picks, sample_rows, set_slots, max_distinct] =
            [picks.len(), self.shape.sample_rows, self.set_slots, self.shape.max_distinct].map(|count| count as u32);
        let (samples, distincts, sets) = (self.samples.at(0), self.distincts.at(0), self.sets.at(0));
        kernel.launch(
            (numbers.len(), kernel.blocks_for(batch.rows, numbers.len())),
            &[
                &upload,
                &numbers_at,
                &places_at,
                &rows,
                &picks_at,
                &picks,
                &samples,
                &sample_rows,
                &distincts,
                &sets,
                &set_slots,
                &max_distinct,
            ],
        )?;
        if levels == 0 {
            return Ok(vec![Vec::new(); batch.columns.len()]);
        }

        self.gpu.grow(&mut self.level_counts, Purpose::Staging, levels)?;
        self.level_counts.fill(0..levels, 0)?;
        let kernel = &self.gpu.kernels.count_levels;
        let grid = (categories.len(), kernel.blocks_for(batch.rows, categories.len()));
        kernel.launch(grid, &[&upload, &categories_at, &places_at, &rows, &self.level_counts.at(0)])?;
        let mut counts = self
            .level_counts
            .read(levels)?
            .into_iter()
            .map(|count| LevelCount { first_row: !count.first_row, ..count });
        Ok(batch.columns.iter().map(|values| counts.by_ref().take(level_count(values)).collect()).collect())
    }

    fn finish(self: Box<Self>, cut: &(dyn Fn(usize, NumberSummary) -> Bins + Sync)) -> Result<Vec<Bins>> {
        let Self { gpu, shape, transfers, samples, distincts, sets, set_slots, .. } = *self;
        drop(transfers);
        let (distincts, sets) = (distincts.read(distincts.len())?, sets.read(sets.len())?);
        let (numbers, rows, max_distinct) = (shape.numbers.len(), shape.sample_rows, shape.max_distinct);
        let at_once = (SORTED_AT_ONCE / rows).min(numbers).clamp(1, 4096);
        let sorter = Sorter::<u64>::new(&gpu, Purpose::Staging, at_once, rows)?;
        let mut sorted = vec![0; at_once * rows];
        let mut bins = Vec::with_capacity(numbers);
        for first in (0..numbers).step_by(at_once) {
            let sorted = &mut sorted[..at_once.min(numbers - first) * rows];
            sorter.sort(&gpu, samples.at(first * rows), sorted.len() / rows, rows)?;
            samples.read_into(first * rows, sorted)?;
            bins.par_extend(sorted.par_chunks(rows).enumerate().map(|(at, sample)| {
                let [count, any_missing] = distincts[first + at];
                let set = &sets[(first + at) * set_slots..][..set_slots];
                let mut keys: Vec<_> = set.iter().copied().filter(|&key| key != MISSING_KEY).collect();
                keys.sort_unstable();
                let distinct = (count as usize <= max_distinct).then_some(keys);
                cut(first + at, NumberSummary { distinct, any_missing: any_missing != 0, sample, zeros: 0 })
            }));
        }
        Ok(bins)
    }
}
