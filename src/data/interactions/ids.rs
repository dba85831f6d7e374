//! Stores a list of short strings in one buffer with their end offsets.

use rayon::prelude::*;

use crate::support::slices::split_by_lengths;

/// A list of user ids, item ids or items' display names. Ids are sorted by length and then by bytes, which is numeric
/// order for integers, so a stored model's ids can be binary searched without reading them all. Display names are in
/// the order of their items.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Ids {
    /// All the strings, concatenated.
    pub text: String,
    /// The offset at which each string ends in `text`.
    pub ends: Vec<u64>,
}

impl Ids {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn get(&self, position: usize) -> &str {
        let start = position.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.text[start as usize..self.ends[position] as usize]
    }

    pub(super) fn concat(chunks: &[Self]) -> Self {
        let mut ends = vec![0; chunks.iter().map(Self::len).sum()];
        // The offset at which each chunk's text starts in the joined text.
        let text_offsets = chunks
            .iter()
            .scan(0, |text_offset, chunk| Some(std::mem::replace(text_offset, *text_offset + chunk.text.len() as u64)));
        let tasks = (split_by_lengths(&mut ends, chunks.iter().map(Self::len)), chunks, Vec::from_iter(text_offsets));
        let join_ends = || {
            tasks.into_par_iter().for_each(|(ends, chunk, text_offset)| {
                ends.iter_mut().zip(&chunk.ends).for_each(|(end, local_end)| *end = text_offset + local_end);
            });
        };
        let (text, ()) =
            rayon::join(|| Vec::from_iter(chunks.iter().map(|chunk| chunk.text.as_str())).concat(), join_ends);
        Self { text, ends }
    }
}

impl<Id: AsRef<str>> FromIterator<Id> for Ids {
    fn from_iter<Iter: IntoIterator<Item = Id>>(iter: Iter) -> Self {
        let mut ids = Self::default();
        for id in iter {
            ids.text.push_str(id.as_ref());
            ids.ends.push(ids.text.len() as u64);
        }
        ids
    }
}
