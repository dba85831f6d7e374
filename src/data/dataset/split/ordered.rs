//! Splits rows by time or by group. The rows are sorted by a key, and a *cut* is a boundary between two sets in that
//! order. Cuts fall only between different keys. In a split by time the key is the row's time, and in a split by group
//! it is a random number drawn for the row's group.

use std::ops::Range;

use rayon::prelude::*;

use super::{SplitFractions, SplitSet};
use crate::config::SplitConfig;
use crate::data::dataset::time_keys::{self, Gap};
use crate::data::io::source::Column;
use crate::support::error::{Error, Result};
use crate::support::text::quote;
use crate::support::units::counted;

pub struct OrderedSplit {
    /// The key of every row of the file.
    pub keys: Vec<i64>,
    /// The key at which each fold's validation rows begin.
    fold_start_keys: Vec<i64>,
    /// The key at which the test rows begin.
    test_start_key: Option<i64>,
    /// True for a split by time, in which each fold trains only on earlier rows.
    trains_only_on_earlier_rows: bool,
    /// The span of time before a cut whose rows are left out (`split.gap`).
    pub gap: Option<Gap>,
}

impl OrderedSplit {
    pub fn by_group(keys: Vec<i64>, targets: &[f64], fractions: SplitFractions, column: &Column) -> Result<Self> {
        let sorted_keys = SortedKeys::new(&keys, targets);
        let test_start_position = sorted_keys.rows_before_last_fraction(fractions.test);
        let cut_positions = match fractions.fold_count {
            0 => vec![test_start_position.saturating_sub(sorted_keys.rows_in_fraction(fractions.valid))],
            fold_count => (1..fold_count).map(|fold| test_start_position * fold / fold_count).collect(),
        };
        let (mut fold_start_keys, test_start_key) = sorted_keys.choose_cut_keys(
            0..sorted_keys.row_count(),
            cut_positions,
            (fractions.test > 0.0).then_some(test_start_position),
            column,
        )?;
        if fractions.fold_count > 0 {
            // The first fold starts at the lowest key.
            fold_start_keys.insert(0, i64::MIN);
        }
        Ok(Self { keys, fold_start_keys, test_start_key, trains_only_on_earlier_rows: false, gap: None })
    }

    /// Chooses the cuts of a split by time.
    pub fn by_time(keys: Vec<i64>, targets: &[f64], config: &SplitConfig, column: &Column) -> Result<Self> {
        let (sorted_keys, fractions) = (SortedKeys::new(&keys, targets), SplitFractions::of(config));
        let valid_from_key = sorted_keys.parse_cutoff("split.valid_from", config.valid_from.as_deref(), column)?;
        let test_from_key = sorted_keys.parse_cutoff("split.test_from", config.test_from.as_deref(), column)?;
        // Each of those two settings, if set, fixes a cut at a given time. The remaining cuts must lie between them,
        // in this range of positions in the sorted order.
        let usable_positions = valid_from_key.map_or(0, |key| sorted_keys.rows_before(key))
            ..test_from_key.map_or(sorted_keys.row_count(), |key| sorted_keys.rows_before(key));
        let test_start_position = if test_from_key.is_some() {
            usable_positions.end
        } else {
            sorted_keys.rows_before_last_fraction(fractions.test)
        };
        if valid_from_key.is_some() && test_start_position <= usable_positions.start {
            return Err(Error::input(
                "no row lies between split.valid_from and the test set. Set split.valid_from earlier, or test on later rows",
            ));
        }
        let cuts_into_equal_blocks = |block_count: usize| {
            (1..block_count)
                .map(|block| {
                    usable_positions.start + (test_start_position - usable_positions.start) * block / block_count
                })
                .collect()
        };
        let cut_positions = match (valid_from_key, fractions.fold_count) {
            (None, 0) => vec![test_start_position.saturating_sub(sorted_keys.rows_in_fraction(fractions.valid))],
            // Each fold validates on one block, and an extra first block is used only for training.
            (None, fold_count) => cuts_into_equal_blocks(fold_count + 1),
            // The first fold starts at `split.valid_from`, so the rows before that time serve as the extra block.
            (Some(_), fold_count) => cuts_into_equal_blocks(fold_count),
        };
        let (fold_start_keys, test_start_key) = sorted_keys.choose_cut_keys(
            usable_positions,
            cut_positions,
            (fractions.test > 0.0).then_some(test_start_position),
            column,
        )?;
        let gap = config.gap.as_ref().map(|setting_text| Gap::parse(setting_text, column)).transpose()?;
        let fold_start_keys = valid_from_key.into_iter().chain(fold_start_keys).collect();
        Ok(Self {
            keys,
            fold_start_keys,
            test_start_key: test_from_key.or(test_start_key),
            trains_only_on_earlier_rows: true,
            gap,
        })
    }

    /// The set that each row belongs to in this fold. A row whose target is missing is skipped.
    pub fn assignments(&self, targets: &[f64], fold: usize) -> Vec<SplitSet> {
        let (fold_start_key, next_fold_start_key) =
            (self.fold_start_keys[fold], self.fold_start_keys.get(fold + 1).copied());
        let gap_start_before = |cut| self.gap.map_or(cut, |gap| gap.start_before(cut));
        let (valid_gap_start_key, test_gap_start_key) =
            (gap_start_before(fold_start_key), self.test_start_key.map(gap_start_before));
        let split_set = |(&key, target): (&i64, &f64)| {
            let is_at_or_after = |cut: Option<i64>| cut.is_some_and(|cut| key >= cut);
            let is_in_later_fold = is_at_or_after(next_fold_start_key);
            match key {
                _ if target.is_nan() => SplitSet::Skipped,
                _ if is_at_or_after(self.test_start_key) => SplitSet::Test,
                _ if is_in_later_fold && self.trains_only_on_earlier_rows => SplitSet::Skipped,
                _ if is_in_later_fold || key < valid_gap_start_key => SplitSet::Train,
                // The row is in the gap before this fold's validation rows, or in the gap before the test rows.
                _ if key < fold_start_key || is_at_or_after(test_gap_start_key) => SplitSet::Gap,
                _ => SplitSet::Valid,
            }
        };
        self.keys.par_iter().zip(targets).map(split_set).collect()
    }

    /// Whether `split.gap` excludes this row from the training of any model that is scored on the test set.
    pub fn is_in_gap_before_test(&self, row: usize) -> bool {
        self.test_start_key.zip(self.gap).is_some_and(|(test_start_key, gap)| {
            (gap.start_before(test_start_key)..test_start_key).contains(&self.keys[row])
        })
    }
}

/// The sorted keys of the rows that have a target. Never empty.
struct SortedKeys {
    keys: Vec<i64>,
}

impl SortedKeys {
    fn new(keys: &[i64], targets: &[f64]) -> Self {
        let mut sorted_keys: Vec<_> =
            keys.iter().zip(targets).filter(|(_, target)| !target.is_nan()).map(|(key, _)| *key).collect();
        sorted_keys.par_sort_unstable();
        Self { keys: sorted_keys }
    }

    fn row_count(&self) -> usize {
        self.keys.len()
    }

    /// The number of rows that make up this fraction of all the rows.
    fn rows_in_fraction(&self, fraction: f64) -> usize {
        (fraction * self.row_count() as f64).round() as usize
    }

    /// The number of rows that are left when this fraction of them is taken from the end.
    fn rows_before_last_fraction(&self, fraction: f64) -> usize {
        self.row_count() - self.rows_in_fraction(fraction)
    }

    /// The number of rows whose key is below `key`.
    fn rows_before(&self, key: i64) -> usize {
        self.keys.partition_point(|other| *other < key)
    }

    /// The positions, in sorted order, of the rows that have the same key as the row at `position`.
    fn tied_positions(&self, position: usize) -> Range<usize> {
        self.rows_before(self.keys[position])..self.keys.partition_point(|other| *other <= self.keys[position])
    }

    /// Parses the time in a setting such as `split.valid_from` into a key. Fails if no row is before that time, or
    /// if every row is.
    fn parse_cutoff(&self, setting: &str, setting_text: Option<&str>, column: &Column) -> Result<Option<i64>> {
        let Some(setting_text) = setting_text else { return Ok(None) };
        let key = time_keys::parse_cutoff(setting, setting_text, column)?;
        let (relation, direction) = match self.rows_before(key) {
            0 => ("before", "later"),
            position if position == self.row_count() => ("at or after", "earlier"),
            _ => return Ok(Some(key)),
        };
        let [first, last] = [0, self.row_count() - 1].map(|position| time_keys::to_cell(self.keys[position], column));
        let (name, setting_text) = (quote(&column.name), quote(setting_text));
        Err(Error::input(format!(
            "no row's {name} is {relation} {setting_text}: they run from {first} to {last}. Set {setting} {direction}"
        )))
    }

    /// Returns the keys at which the folds start, and the key at which the test set starts. `cut_positions` and
    /// `test_start_position` are the ideal positions in sorted order, and each cut is as close to its ideal position as
    /// tied keys allow. The cuts are distinct, and each leaves rows on both sides within `usable_positions`.
    fn choose_cut_keys(
        &self,
        usable_positions: Range<usize>,
        mut cut_positions: Vec<usize>,
        test_start_position: Option<usize>,
        column: &Column,
    ) -> Result<(Vec<i64>, Option<i64>)> {
        cut_positions.extend(test_start_position);
        // Going forwards, move each cut to the nearer end of its range of equal keys, and past the previous cut.
        let mut previous_cut = usable_positions.start;
        for position in &mut cut_positions {
            let tied_positions = self.tied_positions((*position).max(previous_cut).min(usable_positions.end - 1));
            let is_start_nearer = position.abs_diff(tied_positions.start) <= position.abs_diff(tied_positions.end);
            *position = if is_start_nearer && tied_positions.start > previous_cut {
                tied_positions.start
            } else {
                tied_positions.end
            };
            previous_cut = *position;
        }
        // Going backwards, pull each cut back until there are rows between it and the next.
        let mut next_cut = usable_positions.end;
        for position in cut_positions.iter_mut().rev() {
            *position = (*position).min(self.tied_positions(next_cut - 1).start);
            next_cut = *position;
            if next_cut <= usable_positions.start {
                return Err(self.too_few_values_error(usable_positions, column));
            }
        }
        let mut cut_keys: Vec<_> = cut_positions.into_iter().map(|position| self.keys[position]).collect();
        let test_start_key = test_start_position.and_then(|_| cut_keys.pop());
        Ok((cut_keys, test_start_key))
    }

    fn too_few_values_error(&self, usable_positions: Range<usize>, column: &Column) -> Error {
        let value_count_text =
            counted(self.keys[usable_positions].chunk_by(|one, other| one == other).count() as u64, "different value");
        Error::input(format!(
            "{} has only {value_count_text} to split by, and each set and fold needs one of its own. Choose another \
             column, or ask for fewer folds or sets",
            quote(&column.name),
        ))
    }
}
