//! Sums over some of a node's rows. Its first run of rows is summed in its slot, and any others in spare room.

use super::crew;

/// Words that one thread merges at a time.
const MERGED_WORDS: usize = 1024;

pub struct Partial<'a> {
    /// The pairs, and any counts.
    pub sums: [&'a mut [i64]; 2],
    /// Whether those are in spare room, and belong with the partial before.
    pub is_spare: bool,
}

impl<'a> Partial<'a> {
    pub fn in_slot(pairs: &'a mut [i64], counts: &'a mut [i64]) -> Self {
        Self { sums: [pairs, counts], is_spare: false }
    }

    /// Another for the same bins, if there is room.
    pub fn beside(&self, spare: &mut &'a mut [i64]) -> Option<Self> {
        let [pairs, counts] = self.sums.each_ref().map(|sums| sums.len());
        Some(Self { sums: spare.split_off_mut(..pairs + counts)?.split_at_mut(pairs).into(), is_spare: true })
    }

    /// The pairs and the counts, to add a page's rows to. Spare room is emptied, and for the first page so is a slot.
    pub fn open(&mut self, is_first_page: bool) -> (&mut [[i64; 2]], &mut [i64]) {
        let [pairs, counts] = &mut self.sums;
        if is_first_page || self.is_spare {
            pairs.fill(0);
            counts.fill(0);
        }
        (pairs.as_chunks_mut().0, counts)
    }
}

/// Adds each that is in spare room to its slot.
pub fn merge(mut partials: Vec<Partial>) {
    let mut pieces = Vec::new();
    for partials in partials.chunk_by_mut(|_, next| next.is_spare) {
        let [Partial { sums, .. }, spares @ ..] = partials else { continue };
        let spares = &*spares;
        for (part, sums) in sums.iter_mut().enumerate().filter(|_| !spares.is_empty()) {
            // With fewer to add to it, a piece can be longer.
            let words = MERGED_WORDS * (8 / spares.len()).max(1);
            pieces.extend(sums.chunks_mut(words).enumerate().map(|(at, sums)| (sums, spares, part, at * words)));
        }
    }
    crew::map(pieces, |(sums, spares, part, first)| {
        for spare in spares {
            sums.iter_mut().zip(&spare.sums[part][first..]).for_each(|(sum, more)| *sum += more);
        }
    });
}
