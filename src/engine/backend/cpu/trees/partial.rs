//! Partial histograms, for a node whose rows are summed by several threads. The node's first rows are summed
//! into its slot, the buffer that holds its finished histogram. Its other rows are summed into a scratch buffer, and
//! merged into the slot afterwards.

use super::thread_pool;

/// The minimum number of 64-bit words that one thread merges at a time.
const MIN_JOB_WORDS: usize = 1024;
/// A job that merges fewer partial histograms than this covers proportionally more words.
const MANY_PARTIALS: usize = 8;

pub struct PartialHistogram<'a> {
    /// Each bin's gradient sum and hessian sum, interleaved.
    pub bin_sums: &'a mut [i64],
    /// Each bin's row count. Empty if rows are not counted.
    pub counts: &'a mut [i64],
    /// Whether the histogram is in the scratch buffer rather than in a slot, and so must be merged.
    pub is_in_scratch: bool,
}

impl<'a> PartialHistogram<'a> {
    pub fn in_slot(bin_sums: &'a mut [i64], counts: &'a mut [i64]) -> Self {
        Self { bin_sums, counts, is_in_scratch: false }
    }

    /// Takes another partial histogram for the same bins from the front of `scratch`, if `scratch` is long enough.
    pub fn another_in_scratch(&self, scratch: &mut &'a mut [i64]) -> Option<Self> {
        let words = scratch.split_off_mut(..self.bin_sums.len() + self.counts.len())?;
        let (bin_sums, counts) = words.split_at_mut(self.bin_sums.len());
        Some(Self { bin_sums, counts, is_in_scratch: true })
    }

    /// Zeroes the bins from `first_bin` on.
    pub fn clear_from(&mut self, first_bin: usize) {
        self.bin_sums[2 * first_bin..].fill(0);
        if !self.counts.is_empty() {
            self.counts[first_bin..].fill(0);
        }
    }

    pub fn sums_and_counts(&mut self) -> (&mut [[i64; 2]], &mut [i64]) {
        (self.bin_sums.as_chunks_mut().0, &mut *self.counts)
    }
}

/// Adds each partial histogram that is in the scratch buffer to the nearest earlier one that is in a slot.
pub fn merge(mut partials: Vec<PartialHistogram>) {
    let mut jobs = Vec::new();
    for node_partials in partials.chunk_by_mut(|_, next| next.is_in_scratch) {
        let [in_slot, in_scratch @ ..] = node_partials else { continue };
        if in_scratch.is_empty() {
            continue;
        }
        let in_scratch = &*in_scratch;
        let job_words = MIN_JOB_WORDS * (MANY_PARTIALS / in_scratch.len()).max(1);
        for (is_counts, words) in [(false, &mut *in_slot.bin_sums), (true, &mut *in_slot.counts)] {
            let chunks = words.chunks_mut(job_words).enumerate();
            jobs.extend(chunks.map(|(index, slot_words)| (slot_words, in_scratch, is_counts, index * job_words)));
        }
    }
    thread_pool::map(jobs, |(slot_words, in_scratch, is_counts, first_word)| {
        for partial in in_scratch {
            let addends: &[i64] = if is_counts { &*partial.counts } else { &*partial.bin_sums };
            slot_words.iter_mut().zip(&addends[first_word..]).for_each(|(sum, addend)| *sum += addend);
        }
    });
}
