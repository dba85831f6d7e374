//! Counts a categorical column's levels across batches, and numbers them in order of first occurrence.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::data::MpiRankRows;
use crate::support::error::Result;

/// The maximum number of levels. With the bin for missing values, they fill a 16-bit bin index.
pub const MAX_LEVELS: usize = 65_535;

/// The number of training rows that have one given level, and the index of the first of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct LevelTally {
    pub rows: u32,
    pub first_row: u32,
}

impl LevelTally {
    pub const NONE: Self = Self { rows: 0, first_row: u32::MAX };

    pub fn merge(&mut self, other: Self) {
        self.rows += other.rows;
        self.first_row = self.first_row.min(other.first_row);
    }
}

/// The tally of each level of one column, over the batches so far.
#[derive(Debug, Default)]
pub struct LevelSummary(FxHashMap<String, LevelTally>);

impl LevelSummary {
    pub fn merge(&mut self, levels: &[String], tallies: &[LevelTally]) {
        for (level, &tally) in levels.iter().zip(tallies).filter(|(_, tally)| tally.rows > 0) {
            if let Some(known_tally) = self.0.get_mut(level) {
                known_tally.merge(tally);
            } else {
                self.0.insert(level.clone(), tally);
            }
        }
    }

    /// Merges the other MPI ranks' tallies into each column's summary.
    pub fn gather_from_all_ranks(columns: &mut [Self], rank_rows: &MpiRankRows) -> Result<()> {
        if rank_rows.communicator.is_single_rank() {
            return Ok(());
        }
        // Each `first_row` is converted from an index among this rank's training rows to one among all ranks' rows.
        let to_entry =
            |(level, tally): (String, LevelTally)| (level, tally.rows, tally.first_row + rank_rows.train.start as u32);
        let local_levels =
            Vec::from_iter(columns.iter_mut().map(|column| Vec::from_iter(column.0.drain().map(to_entry))));
        for levels_by_column in rank_rows.communicator.gather_json(&local_levels)? {
            for (column, levels) in columns.iter_mut().zip(levels_by_column) {
                for (level, rows, first_row) in levels {
                    column.0.entry(level).or_insert(LevelTally::NONE).merge(LevelTally { rows, first_row });
                }
            }
        }
        Ok(())
    }

    /// The number of distinct levels.
    pub fn level_count(&self) -> usize {
        self.0.len()
    }

    /// The number of training rows that have any level.
    pub fn non_missing_rows(&self) -> usize {
        self.0.values().map(|tally| tally.rows as usize).sum()
    }

    /// The `limit` most frequent levels. They are listed in order of first occurrence rather than by name, so that
    /// renaming a level does not affect the model.
    pub fn into_levels(self, limit: usize) -> Vec<String> {
        let mut levels: Vec<_> = self.0.into_iter().collect();
        levels.sort_unstable_by_key(|(_, tally)| (Reverse(tally.rows), tally.first_row));
        levels.truncate(limit);
        levels.sort_unstable_by_key(|(_, tally)| tally.first_row);
        levels.into_iter().map(|(level, _)| level).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_merge_in_any_order_and_the_rarest_level_is_dropped() {
        let tally = |rows, first_row| LevelTally { rows, first_row };
        let batches = [
            (["z", "rare", "held out"].map(String::from), [tally(2, 0), tally(1, 1), LevelTally::NONE]),
            (["a", "z", "late"].map(String::from), [tally(3, 3), tally(1, 4), tally(2, 7)]),
        ];
        for order in [[0, 1], [1, 0]] {
            let mut summary = LevelSummary::default();
            order.iter().for_each(|&batch| summary.merge(&batches[batch].0, &batches[batch].1));
            assert_eq!((summary.level_count(), summary.non_missing_rows()), (4, 9));
            assert_eq!(summary.into_levels(3), ["z", "a", "late"]);
        }
    }
}
