//! Computes how long ago each user-item pair of an interaction log last occurred. These ages give the pairs' decayed
//! weights and the items' recent popularity.

use std::borrow::Cow;

use rayon::prelude::*;

use super::events::EventBatch;
use super::grouping::GroupedByUser;
use super::{Interactions, SparseRows};
use crate::config::{HalfLife, SECONDS_PER_DAY};
use crate::data::dataset::time_keys;
use crate::data::io::source::Column;
use crate::data::{ColumnType, Values};

/// The minimum weight of a pair. It keeps a user's old items in their history, and their weights in f32's range.
const MIN_WEIGHT: f64 = 1e-6;
/// A quantile is estimated from a sample of about this many timestamps or ages.
const QUANTILE_SAMPLE_SIZE: usize = 100_000;
const RECENT_DAYS: f64 = 7.0;
/// If there are few recent pairs, the recent period is extended until it holds `MIN_RECENT_PAIRS` pairs or
/// `MAX_EXTENDED_FRACTION` of all pairs, whichever is fewer.
const MIN_RECENT_PAIRS: usize = 1000;
const MAX_EXTENDED_FRACTION: f64 = 0.2;
/// The fraction of the pairs that count as recent if the unit of time is unknown.
const RECENT_FRACTION: f64 = 0.05;

/// The age of each training pair.
#[derive(Debug, Clone, PartialEq)]
pub struct TrainPairAges {
    /// The time since each pair's latest row, in the order of the matrix's values. It is in days for a column of dates,
    /// and otherwise in the column's own unit.
    pub ages: Vec<f32>,
    /// The number of units of `ages` in a day. `None` for a column of numbers that are not Unix times.
    pub units_per_day: Option<f64>,
}

impl TrainPairAges {
    /// Each pair's weight, which halves with every half-life of its age. `None` if nothing decays.
    pub fn weights(&self, half_life: HalfLife) -> Option<Vec<f32>> {
        let half_life_in_units = match half_life {
            HalfLife::Auto | HalfLife::Off => return None,
            HalfLife::Days(days) => days * self.units_per_day?,
            HalfLife::TimeColumnUnits(units) => units,
        };
        Some(
            self.ages
                .par_iter()
                .map(|&age| (-f64::from(age) / half_life_in_units).exp2().max(MIN_WEIGHT) as f32)
                .collect(),
        )
    }

    /// The `fraction` quantile of the pairs' ages.
    pub fn age_quantile(&self, fraction: f64) -> f32 {
        let mut sample: Vec<f32> =
            self.ages.iter().step_by(self.ages.len() / QUANTILE_SAMPLE_SIZE + 1).copied().collect();
        sample.sort_unstable_by(f32::total_cmp);
        sample.get((fraction * sample.len() as f64) as usize).or(sample.last()).copied().unwrap_or(0.0)
    }

    /// The greatest age that counts as recent.
    fn max_recent_age(&self) -> f32 {
        let age_with_enough_pairs =
            self.age_quantile((MIN_RECENT_PAIRS as f64 / self.ages.len() as f64).min(MAX_EXTENDED_FRACTION));
        match self.units_per_day {
            // `next_down` excludes a pair that is exactly `RECENT_DAYS` old.
            Some(units_per_day) => age_with_enough_pairs.max(((RECENT_DAYS * units_per_day) as f32).next_down()),
            None => age_with_enough_pairs.max(self.age_quantile(RECENT_FRACTION)),
        }
    }
}

impl Interactions {
    /// The weight of each training pair. `None` if nothing decays.
    pub fn decay_weights(&self, half_life: HalfLife) -> Option<Vec<f32>> {
        self.train_pair_ages.as_ref()?.weights(half_life)
    }

    /// The training pairs with their values decayed.
    pub fn decayed_pairs(&self, half_life: HalfLife) -> Cow<'_, SparseRows> {
        let Some(weights) = self.decay_weights(half_life) else { return Cow::Borrowed(&self.train) };
        let mut train = self.train.clone();
        train.values.par_iter_mut().zip(weights).for_each(|(value, weight)| {
            *value = (value.abs() * weight).max(f32::MIN_POSITIVE).copysign(*value);
        });
        Cow::Owned(train)
    }

    /// These interactions with their training values decayed.
    pub fn decayed(&self, half_life: HalfLife) -> Cow<'_, Self> {
        match self.decayed_pairs(half_life) {
            Cow::Borrowed(_) => Cow::Borrowed(self),
            Cow::Owned(train) => Cow::Owned(Self {
                users: self.users.clone(),
                items: self.items.clone(),
                item_names: self.item_names.clone(),
                train,
                train_interaction_counts: self.train_interaction_counts.clone(),
                train_pair_ages: self.train_pair_ages.clone(),
                valid: self.valid.clone(),
                non_training_pairs: self.non_training_pairs.clone(),
            }),
        }
    }

    /// Each item's number of users in the recent period, which is normally the last week. Only pairs with a positive
    /// value count. `None` if the interaction log has no times.
    pub fn recent_popularity(&self) -> Option<Vec<u32>> {
        let timeline = self.train_pair_ages.as_ref()?;
        let (max_recent_age, mut user_counts) = (timeline.max_recent_age(), vec![0; self.train.columns]);
        for ((&item, &value), &age) in self.train.indices.iter().zip(&self.train.values).zip(&timeline.ages) {
            user_counts[item as usize] += u32::from(value > 0.0 && age <= max_recent_age);
        }
        Some(user_counts)
    }
}

/// The age of every user-item pair in a set of rows, before any pair is filtered out or held out.
#[derive(Clone)]
pub(super) struct PairAges {
    ages: SparseRows,
    units_per_day: Option<f64>,
}

impl PairAges {
    /// A row whose time cell is missing counts as the oldest. Rows that were read with no time column at all, as a
    /// validation file's may be, count as the newest. `None` if no row has a time.
    pub fn from_events(
        batches: Vec<&EventBatch>,
        (user_count, item_count): (usize, usize),
        time_column: &Column,
    ) -> Option<Self> {
        let (start_time, end_time) = time_range(&batches, time_column)?;
        let age = |batch: &EventBatch, row: usize| match batch.times.get(row) {
            Some(&Values::MISSING_INTEGER) => (end_time - start_time) as f32,
            Some(&key) => (end_time - time_keys::to_time_value(key, time_column)).clamp(0.0, f32::MAX.into()) as f32,
            None => 0.0,
        };
        let row_entry = |batch: &EventBatch, row: usize| {
            let is_product_return = batch.value(row) <= 0.0;
            (batch.items[row], is_product_return, age(batch, row))
        };
        let grouped = GroupedByUser::new(batches.into_par_iter(), user_count, row_entry);
        // Blocks of users are filled in parallel. A block cannot have more pairs than the log has rows for its users,
        // so that number of rows serves as the block's capacity.
        let block_sizes = grouped.block_sizes();
        let log_row_count = block_sizes.iter().map(|&(_, row_count)| row_count).sum();
        let mut ages = SparseRows::with_capacity(user_count, item_count, log_row_count);
        let mut blocks = ages.blocks_to_fill(&block_sizes);
        grouped.visit_users(&mut blocks, |block, _user, user_rows| {
            // Each pair takes the age of its newest row. Returning a product does not make its purchase recent, so
            // product returns sort last, and count only if the pair has no other row.
            user_rows.sort_unstable_by_key(|&(item, is_product_return, age)| (item, is_product_return, age.to_bits()));
            for pair_rows in user_rows.chunk_by(|(item, ..), (next_item, ..)| item == next_item) {
                let (item, _, age) = pair_rows[0];
                block.push(item, age);
            }
            // This ends the user's row of the matrix.
            block.end_row();
        });
        let pair_counts: Vec<_> = blocks.into_iter().map(|block| block.entry_count).collect();
        Some(Self {
            ages: ages.remove_unused_capacity(&block_sizes, &pair_counts),
            units_per_day: units_per_day(end_time, time_column),
        })
    }

    pub fn has_known_unit(&self) -> bool {
        self.units_per_day.is_some()
    }

    /// The ages of `pairs`, each of which must occur in the rows that these ages were computed from.
    pub fn ages_of(&self, pairs: &SparseRows) -> TrainPairAges {
        let ages_of_user = |user: usize| {
            let user_ages = self.ages.entries(user);
            user_ages.filter(move |&(item, _)| pairs.contains(user, item)).map(|(_, age)| age)
        };
        let ages = (0..pairs.rows()).into_par_iter().flat_map_iter(ages_of_user).collect();
        TrainPairAges { ages, units_per_day: self.units_per_day }
    }
}

/// Returns the earliest and the latest time, ignoring outliers. Ages are measured from the latest time, so without that
/// precaution one mistyped year would make every other row look old.
fn time_range(batches: &[&EventBatch], time_column: &Column) -> Option<(f64, f64)> {
    // Each time is stored as an integer key that sorts in the order of the times.
    let keys = || batches.iter().flat_map(|batch| &batch.times).filter(|&&key| key != Values::MISSING_INTEGER);
    let row_count: usize = batches.iter().map(|batch| batch.times.len()).sum();
    let mut sample: Vec<i64> = keys().step_by(row_count / QUANTILE_SAMPLE_SIZE + 1).copied().collect();
    sample.sort_unstable();
    // The earliest and the latest 0.1% of the times are ignored in finding the usual range.
    let outlier_count = if sample.len() < 100 { 0 } else { sample.len().div_ceil(1000) };
    let time_value = |key: &i64| time_keys::to_time_value(*key, time_column);
    let (start_time, usual_end_time) =
        (time_value(sample.get(outlier_count)?), time_value(&sample[sample.len() - 1 - outlier_count]));
    // A time is an outlier if it is beyond the usual range by more than a tenth of that range.
    let outlier_limit = usual_end_time + 0.1 * (usual_end_time - start_time);
    let end_time = keys().map(time_value).filter(|&time| time <= outlier_limit).fold(usual_end_time, f64::max);
    (start_time.is_finite() && end_time.is_finite()).then_some((start_time, end_time))
}

/// The number of the time column's units in a day. Numbers are taken as Unix times, in seconds, milliseconds,
/// microseconds or nanoseconds, if that puts `end_time` between 1990 and 2100.
fn units_per_day(end_time: f64, time_column: &Column) -> Option<f64> {
    if time_column.kind() == ColumnType::Time {
        return Some(1.0);
    }
    let unix_seconds_1990_to_2100 = 6.3e8..4.1e9;
    let units_per_second = [1.0, 1e3, 1e6, 1e9]
        .into_iter()
        .find(|units_per_second| unix_seconds_1990_to_2100.contains(&(end_time / units_per_second)));
    units_per_second.map(|units_per_second| units_per_second * SECONDS_PER_DAY)
}
