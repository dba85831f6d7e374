//! Computes the cuts (bin boundaries) of numeric columns. A single process computes a column's cuts as soon as it is
//! summarised. With several MPI ranks, each rank keeps its summaries until all are ready, exchanges them, and computes
//! the cuts from the merged summaries.

use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;

use super::{Bins, NumberSummary};
use crate::cluster::Communicator;
use crate::engine::trees::sort_keys::{KeySpace, MISSING_KEY};
use crate::support::error::Result;

/// The number of sampled keys (values as sortable u64s) to merge at a time.
const KEYS_PER_EXCHANGE: usize = 8 << 20;
/// Stands for the count of distinct keys when there are too many to list.
const TOO_MANY_DISTINCT: u64 = u64::MAX;
const HEADER_WORDS: usize = 5;

pub struct CutFinder<'a> {
    communicator: &'a Communicator,
    /// The maximum number of bins for a column, not counting the bin for missing values.
    value_bins: usize,
    /// Each column's serialised summary: a header of `HEADER_WORDS` words, the distinct keys, and the sampled keys. It
    /// is empty for a column that this rank did not summarise as numeric.
    serialised_summaries: Mutex<Vec<Vec<u64>>>,
}

impl<'a> CutFinder<'a> {
    pub fn new(communicator: &'a Communicator, column_count: usize, value_bins: usize) -> Self {
        Self {
            communicator,
            value_bins,
            serialised_summaries: Mutex::new(vec![
                Vec::new();
                if communicator.is_single_rank() { 0 } else { column_count }
            ]),
        }
    }

    /// Chooses one column's bins. With several ranks, this returns a placeholder that [`CutFinder::finish`] replaces.
    pub fn choose_bins(&self, column: usize, key_space: KeySpace, summary: NumberSummary) -> Bins {
        if self.communicator.is_single_rank() {
            return bins_from_summary(&summary, key_space, self.value_bins);
        }
        let NumberSummary { distinct_keys, any_missing, sample, omitted_zeros } = summary;
        // The sample is sorted, so its missing keys come first. Skip them.
        let sample = &sample[sample.partition_point(|&key| key == MISSING_KEY)..];
        let distinct_count = distinct_keys.as_ref().map_or(TOO_MANY_DISTINCT, |keys| keys.len() as u64);
        let header: [u64; HEADER_WORDS] = [
            (key_space == KeySpace::Integer).into(),
            any_missing.into(),
            omitted_zeros as u64,
            distinct_count,
            sample.len() as u64,
        ];
        let words = [&header[..], &distinct_keys.unwrap_or_default(), sample].concat();
        self.serialised_summaries.lock().unwrap_or_else(PoisonError::into_inner)[column] = words;
        Bins::Constant
    }

    /// With several ranks, merges all their summaries and writes the numeric columns' cuts to `columns`. `sample_size`
    /// is the sample's size across all ranks.
    pub fn finish(self, columns: &mut [Bins], sample_size: usize) -> Result<()> {
        let serialised = self.serialised_summaries.into_inner().unwrap_or_else(PoisonError::into_inner);
        let columns_per_exchange = (KEYS_PER_EXCHANGE / sample_size).max(1);
        for (columns, serialised) in
            columns.chunks_mut(columns_per_exchange).zip(serialised.chunks(columns_per_exchange))
        {
            let lengths_by_rank =
                self.communicator.gather(&Vec::from_iter(serialised.iter().map(|words| words.len() as u64)))?;
            let mut summaries_by_column = vec![Vec::new(); columns.len()];
            let words_by_rank = self.communicator.gather(&serialised.concat())?;
            for (mut words, lengths) in words_by_rank.iter().map(Vec::as_slice).zip(lengths_by_rank) {
                for (summaries, len) in summaries_by_column.iter_mut().zip(lengths).filter(|(_, len)| *len > 0) {
                    summaries.extend(words.split_off(..len as usize));
                }
            }
            let numeric_columns =
                columns.par_iter_mut().zip(summaries_by_column).filter(|(_, summaries)| !summaries.is_empty());
            numeric_columns.for_each(|(column, summaries)| *column = merge_summaries(&summaries, self.value_bins));
        }
        Ok(())
    }
}

/// Chooses one column's bins from every rank's serialised summary of it.
fn merge_summaries(summaries: &[&[u64]], value_bins: usize) -> Bins {
    let (mut keys, mut sample, mut key_space) = (Vec::new(), Vec::new(), KeySpace::Float);
    let (mut has_too_many_distinct, mut any_missing, mut omitted_zeros) = (false, false, 0);
    for (&[is_integer, rank_has_missing, rank_omitted_zeros, distinct_count, sample_len], rest) in
        summaries.iter().filter_map(|words| words.split_first_chunk::<HEADER_WORDS>())
    {
        let (rank_keys, rank_sample) = rest.split_at(rest.len() - sample_len as usize);
        keys.extend_from_slice(rank_keys);
        sample.extend_from_slice(rank_sample);
        key_space = if is_integer == 1 { KeySpace::Integer } else { KeySpace::Float };
        has_too_many_distinct |= distinct_count == TOO_MANY_DISTINCT;
        any_missing |= rank_has_missing == 1;
        omitted_zeros += rank_omitted_zeros as usize;
    }
    // Each rank's keys are already in order. The stable sort is used because it is fast at merging such runs.
    keys.sort();
    keys.dedup();
    sample.sort();
    let distinct_keys = (!has_too_many_distinct && keys.len() <= value_bins).then_some(keys);
    bins_from_summary(
        &NumberSummary { distinct_keys, any_missing, sample: &sample, omitted_zeros },
        key_space,
        value_bins,
    )
}

fn bins_from_summary(summary: &NumberSummary, key_space: KeySpace, value_bins: usize) -> Bins {
    // Missing counts as one more distinct value. A column with too many distinct values to list is not constant.
    let varies = summary.distinct_keys.as_ref().is_none_or(|keys| keys.len() + usize::from(summary.any_missing) > 1);
    if varies { Bins::Cuts(summary.cuts(value_bins, key_space)) } else { Bins::Constant }
}
