//! Chooses each item's display name from the column `data.label`. The name that the item's rows give most often wins,
//! and a tie goes to the shortest name.

use std::cmp::Reverse;

use rayon::prelude::*;

use super::Ids;
use super::events::EventBatch;
use super::numbering::{DistinctIds, MISSING_ID};

pub struct ItemNames {
    names: DistinctIds,
    /// For each item, its name's position in `names`.
    name_position_by_item: Vec<Option<u32>>,
}

impl ItemNames {
    /// Chooses each item's name, and removes the names from the batches.
    pub fn choose(batches: &mut [EventBatch], names: DistinctIds, item_count: usize) -> Self {
        // Counts a batch's rows for each combination of an item and a name's position in `names`.
        let count_names = |batch: &mut EventBatch| {
            let rows = batch.items.iter().copied().zip(std::mem::take(&mut batch.item_names));
            let mut rows: Vec<_> = rows.filter(|&(item, name)| item != MISSING_ID && name != MISSING_ID).collect();
            rows.sort_unstable();
            rows.chunk_by(|a, b| a == b).map(|equal_rows| (equal_rows[0], equal_rows.len())).collect::<Vec<_>>()
        };
        let mut batch_counts: Vec<_> = batches.par_iter_mut().flat_map_iter(count_names).collect();
        batch_counts.par_sort_unstable();
        let mut best_by_item = vec![None; item_count];
        for counts in batch_counts.chunk_by(|(one, _), (other, _)| one == other) {
            let ((item, name), _) = counts[0];
            let row_count: usize = counts.iter().map(|(_, row_count)| row_count).sum();
            // `names` is sorted by length, so the lowest position is the shortest name.
            best_by_item[item as usize] = best_by_item[item as usize].max(Some((row_count, Reverse(name))));
        }
        Self {
            names,
            name_position_by_item: best_by_item.into_iter().map(|best| best.map(|(_, Reverse(name))| name)).collect(),
        }
    }

    /// The name of each of `items`, or an empty string for an item that has none.
    pub fn names_of(&self, items: &[u32]) -> Ids {
        let name_positions = || items.iter().map(|&item| self.name_position_by_item[item as usize]);
        let present_names = self.names.ids_at(&name_positions().flatten().collect::<Vec<_>>());
        let mut remaining_names = (0..present_names.len()).map(|index| present_names.get(index));
        name_positions().map(|position| position.and_then(|_| remaining_names.next()).unwrap_or_default()).collect()
    }
}
