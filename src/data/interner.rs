//! Interns strings in parallel: gives each distinct text an integer code. The texts are divided among shards by their
//! hash, so that each shard is searched by one thread with no locks.

use std::hash::BuildHasher;

use indexmap::IndexSet;
use rayon::prelude::*;
use rustc_hash::FxBuildHasher;

use crate::support::random::mix;

const SHARD_COUNT: usize = 32;
/// Fewer texts than this are not worth dividing among threads.
const TEXTS_PER_TASK: usize = 1 << 12;

/// Codes count up from 0 in the order that the texts are first met, whatever the number of threads.
#[derive(Default)]
pub struct Interner {
    shards: [Shard; SHARD_COUNT],
    distinct_count: u32,
}

#[derive(Default)]
struct Shard {
    texts: IndexSet<String, FxBuildHasher>,
    /// The code of each of `texts`.
    codes: Vec<u32>,
}

impl Interner {
    pub fn is_empty(&self) -> bool {
        self.distinct_count == 0
    }

    /// Returns the code of each text, giving new codes to new texts.
    pub fn intern(&mut self, texts: &[&str]) -> Vec<u32> {
        // The hash is mixed, so that the texts of one shard do not share the bits that its hash table uses.
        let shard_of = |text: &&str| (mix(FxBuildHasher.hash_one(text)) % SHARD_COUNT as u64) as u8;
        let shard_indices: Vec<u8> = texts.par_iter().with_min_len(TEXTS_PER_TASK).map(shard_of).collect();
        let mut texts_by_shard = vec![Vec::new(); SHARD_COUNT];
        for (&shard, &text) in shard_indices.iter().zip(texts) {
            texts_by_shard[usize::from(shard)].push(text);
        }

        // If there are few texts, a single task handles all the shards.
        let shards_per_task = if texts.len() < TEXTS_PER_TASK { SHARD_COUNT } else { 1 };
        let shards = self.shards.par_iter_mut().zip(&texts_by_shard).with_min_len(shards_per_task);
        let positions_by_shard: Vec<Vec<u32>> = shards.map(|(shard, texts)| shard.insert(texts)).collect();

        // Codes are assigned in a serial pass, which is fast because it touches no text.
        let mut codes = Vec::with_capacity(texts.len());
        let mut handled_counts = [0; SHARD_COUNT];
        for shard_index in shard_indices.into_iter().map(usize::from) {
            let shard = &mut self.shards[shard_index];
            let position_in_shard = positions_by_shard[shard_index][handled_counts[shard_index]] as usize;
            handled_counts[shard_index] += 1;
            // A text that has no code yet is being met for the first time.
            if position_in_shard == shard.codes.len() {
                shard.codes.push(self.distinct_count);
                self.distinct_count += 1;
            }
            codes.push(shard.codes[position_in_shard]);
        }
        codes
    }

    /// The distinct texts, in the order of their codes.
    pub fn into_texts(self) -> Vec<String> {
        let mut texts = vec![String::new(); self.distinct_count as usize];
        for shard in self.shards {
            for (text, code) in shard.texts.into_iter().zip(shard.codes) {
                texts[code as usize] = text;
            }
        }
        texts
    }
}

impl Shard {
    /// Adds the texts that are new, and returns every given text's position in `self.texts`.
    fn insert(&mut self, texts: &[&str]) -> Vec<u32> {
        let position = |&text: &&str| {
            self.texts.get_index_of(text).unwrap_or_else(|| self.texts.insert_full(text.to_owned()).0) as u32
        };
        texts.iter().map(position).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_match_serial_interning() {
        let (mut interner, mut serial) = (Interner::default(), IndexSet::new());
        for (batch, text_count) in [(0, 5), (1, 3 * TEXTS_PER_TASK as u64), (2, 0), (3, 700)] {
            let texts = Vec::from_iter((0..text_count).map(|index| format!("id{}", mix(batch << 32 | index) % 9000)));
            let expected = Vec::from_iter(texts.iter().map(|text| serial.insert_full(text.clone()).0 as u32));
            assert_eq!(interner.intern(&Vec::from_iter(texts.iter().map(String::as_str))), expected);
        }
        assert_eq!(interner.into_texts(), Vec::from_iter(serial));
    }
}
