//! Tallies each metric on the device, and reads the tallies.

use super::Gpu;
use super::driver::Buffer;
use super::kernels::TILE;
use super::sort::Sorter;
use super::state::State;
use crate::backend::cuda::CLOCK_WORDS;
use crate::config::Metric;
use crate::error::Result;
use crate::memory::Purpose;
use crate::metrics::{BUCKETS, ExactSum, Tally};
use crate::trees::binning::Page;

pub const TALLY_WORDS: usize = 2 * BUCKETS;
/// As in `kernels/trees/metrics.cu`.
const ROWS_PER_THREAD: usize = 4;

/// What AUC needs. Only the rarer class is sorted; the other is looked up in it.
pub struct Ranking {
    keys: Buffer<u32>,
    sorter: Sorter<u32>,
    /// Negatives and positives among the validation rows, then among the training rows.
    labels: [[usize; 2]; 2],
}

impl Ranking {
    pub fn new<'a>(gpu: &Gpu, pages: impl Iterator<Item = &'a Page>, all_labels: &[f32]) -> Result<Self> {
        let mut labels = [[0; 2]; 2];
        for page in pages {
            let positives = all_labels[page.places()].iter().filter(|&&label| label > 0.0).count();
            let part = &mut labels[usize::from(page.is_train)];
            *part = [part[0] + page.rows - positives, part[1] + positives];
        }
        let [valid, train] = labels;
        Ok(Self {
            keys: gpu.zeroed(Purpose::Metrics, (valid[0] + valid[1]).max(train[0] + train[1]))?,
            sorter: Sorter::new(gpu, Purpose::Metrics, 1, valid[0].min(valid[1]).max(train[0].min(train[1])))?,
            labels,
        })
    }

    fn count_pairs(&self, state: &State, is_train: bool, tally: u64) -> Result<()> {
        let kernels = &state.gpu.kernels;
        let [negatives, positives] = self.labels[usize::from(is_train)];
        let (rarer_label, rarer, rows) =
            (u32::from(positives < negatives), negatives.min(positives), negatives + positives);
        let keys = self.keys.at(0);
        for page in state.pages(is_train) {
            kernels
                .divide_by_label
                .launch(((page.rows as usize).div_ceil(TILE), 1), &[&page, &rarer_label, &keys, &tally])?;
        }
        self.sorter.sort(&state.gpu, keys, 1, rarer)?;
        let blocks = kernels.count_pairs.blocks_for(rows - rarer, 1);
        kernels.count_pairs.launch((blocks, 1), &[&keys, &(rarer as u32), &(rows as u32), &tally])
    }

    fn tally(&self, is_train: bool, points: u64) -> Tally {
        let [negatives, positives] = self.labels[usize::from(is_train)].map(|count| count as u64);
        // The kernel scored the commoner class for being higher.
        let points = if positives < negatives { (2 * positives * negatives).saturating_sub(points) } else { points };
        Tally::Pairs { points, positives, negatives }
    }
}

/// As `kernels/trees/metrics.cu` numbers the metrics that trees have.
fn code(metric: Metric) -> u32 {
    [Metric::Rmse, Metric::Mae, Metric::Logloss, Metric::Accuracy].iter().take_while(|&&known| known != metric).count()
        as u32
}

fn first_word(state: &State, is_train: bool) -> usize {
    CLOCK_WORDS + usize::from(!is_train) * state.spec.metrics.len() * TALLY_WORDS
}

fn rows(state: &State, is_train: bool) -> u32 {
    state.pages(is_train).map(|page| page.rows).sum()
}

pub fn tally(state: &State) -> Result<()> {
    let (kernels, tables, metrics) = (&state.gpu.kernels, state.tables(), &state.spec.metrics);
    let codes = metrics.iter().rev().fold(0u32, |codes, &metric| codes << 4 | code(metric));
    let sums = metrics.iter().filter(|&&metric| metric != Metric::Auc).count();
    for is_train in [true, false].into_iter().filter(|&is_train| rows(state, is_train) > 0) {
        let tally = |position: usize| state.status.at(first_word(state, is_train) + position * TALLY_WORDS);
        kernels.open_tallies.launch((metrics.len(), 1), &[&tables, &codes, &tally(0), &rows(state, is_train)])?;
        for page in state.pages(is_train).filter(|_| sums > 0) {
            let blocks = kernels.sum_terms.blocks_for((page.rows as usize).div_ceil(ROWS_PER_THREAD), sums);
            kernels.sum_terms.launch((blocks, metrics.len()), &[&tables, &page, &codes, &tally(0)])?;
        }
        if let Some((position, ranking)) =
            metrics.iter().position(|&metric| metric == Metric::Auc).zip(state.ranking.as_ref())
        {
            ranking.count_pairs(state, is_train, tally(position))?;
        }
    }
    Ok(())
}

/// One part's tallies, from a copy of `State::status`.
pub fn read(state: &State, status: &[u64], is_train: bool) -> Vec<Tally> {
    let rows = u64::from(rows(state, is_train));
    let tally = |(&metric, words): (&Metric, &[u64])| match &state.ranking {
        Some(ranking) if metric == Metric::Auc => ranking.tally(is_train, words[0]),
        _ => {
            let bucket = |at: usize| u128::from(words[2 * at]) + (u128::from(words[2 * at + 1]) << 32);
            Tally::Sum { total: Box::new(ExactSum(std::array::from_fn(bucket))), divisor: rows as f64 }
        }
    };
    let tallies = state.spec.metrics.iter().zip(status[first_word(state, is_train)..].chunks(TALLY_WORDS));
    tallies.filter(|_| rows > 0).map(tally).collect()
}
