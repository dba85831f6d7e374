//! The distributions of a model's training columns, which drift detection compares new data with. This is part of a
//! model's file, so it is a stored format.
//!
//! A profile holds counts of values in a few buckets, and no row's own values. A category is identified by its position
//! among the model's levels. The edges between numeric buckets are some of the cuts (thresholds) that binning chose.

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::sample::{RowSample, SampledColumn};
use crate::data::transform::Transforms;
use crate::data::{ColumnType, Dataset};
use crate::engine::trees::Model;
use crate::engine::trees::binning::Bins;
use crate::engine::trees::explain::importance_by_gain;
use crate::engine::trees::forest::Inputs;
use crate::engine::trees::sort_keys::Cut;
use crate::support::error::Result;
use crate::support::slices::split_by_lengths;

/// Only the first `MAX_SAMPLED_COLUMNS` columns are sampled. Of those, a model keeps the `MAX_KEPT_COLUMNS` with the
/// most gain.
const MAX_SAMPLED_COLUMNS: usize = 2_000;
const MAX_KEPT_COLUMNS: usize = 200;
/// A numeric column's buckets are roughly this many quantile bins.
const QUANTILES: i64 = 10;
/// The most levels of a categorical column that get a bucket of their own.
const MAX_BUCKETED_LEVELS: usize = 20;
/// A level gets no bucket of its own if it is rarer than one value in this many, since it would be among the commonest
/// levels only by chance.
const RARE_LEVEL_ONE_IN: i64 = 200;

#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TrainingProfile {
    pub(super) columns: Vec<ColumnProfile>,
}

/// Counts over a sample of one column's rows.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ColumnProfile {
    /// The column's position among the model's features.
    pub feature: usize,
    /// The numbers of sampled values that are missing, and that are not.
    pub missing: u64,
    pub present: u64,
    /// The number of values that are not among the model's levels. In a profile of training data, the values whose
    /// level occurs only once are counted too. That is Good's (1953) estimate of how many values in a fresh sample will
    /// have a new level.
    pub unseen: u64,
    /// For numbers, the ascending upper bounds of every bucket but the last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub edges: Vec<f64>,
    /// For categories, the commonest levels, each of which has a bucket. All other values share the last bucket.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub levels: Vec<usize>,
    /// The number of values in each bucket. Empty for a column with neither edges nor levels.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub counts: Vec<u64>,
}

/// A column's buckets before they are merged into a few: one for each cut of a numeric column, or for each level.
enum UnmergedBuckets<'a> {
    Edges(Vec<f64>),
    Levels(&'a [String]),
}

impl UnmergedBuckets<'_> {
    /// Returns the number of values in each bucket, followed by two more counts. The first is of the values that are
    /// above the last edge or have an unknown level. The second is of the missing values.
    fn count_values(&self, column: &SampledColumn) -> Vec<i64> {
        let mut counts;
        match self {
            Self::Edges(edges) => {
                counts = vec![0; edges.len() + 1];
                column.numbers.iter().for_each(|number| counts[edges.partition_point(|edge| edge < number)] += 1);
            }
            Self::Levels(levels) => {
                counts = vec![0; levels.len() + 1];
                let positions: FxHashMap<&String, usize> = levels.iter().zip(0..).collect();
                column.texts.iter().for_each(|text| counts[positions.get(text).copied().unwrap_or(levels.len())] += 1);
            }
        }
        counts.push(column.missing as i64);
        counts
    }
}

impl RowSample {
    /// An empty sample, to be filled from this MPI rank's training rows. Columns derived from dates, such as the month,
    /// are left out, since later data always differs in them.
    pub fn for_training(data: &Dataset) -> Self {
        let date_part_names = FxHashSet::from_iter(data.recipe.calendar.iter().map(|date_part| &date_part.name));
        let positions =
            (0..data.features.len()).filter(|&column| !date_part_names.contains(&data.features[column].name));
        let first_row = data.rank_rows().train.start as u64;
        Self::new(positions.take(MAX_SAMPLED_COLUMNS).collect(), data.train_targets.len() as u64, first_row)
    }
}

impl TrainingProfile {
    /// Builds one profile from the samples of all the MPI ranks. `bins` has the bins of each of the data's features.
    pub(in crate::engine::trees) fn new(
        sample: &RowSample,
        data: &Dataset,
        bins: &[Bins],
        transforms: &Transforms,
    ) -> Result<Self> {
        let buckets_of = |&feature: &usize| match (data.features[feature].kind, &bins[feature]) {
            (ColumnType::Category, Bins::Levels(levels)) if !levels.is_empty() => UnmergedBuckets::Levels(levels),
            // If fitted features (such as target statistics) replaced the column, `transforms` has its levels.
            (ColumnType::Category, _) => UnmergedBuckets::Levels(transforms.levels(feature).unwrap_or_default()),
            (ColumnType::Number | ColumnType::Boolean, Bins::Cuts(cuts)) => {
                UnmergedBuckets::Edges(cuts.iter().map(cut_value).collect())
            }
            // Later data always has later times, so for a time column only the missing values are counted.
            _ => UnmergedBuckets::Edges(Vec::new()),
        };
        let buckets = Vec::from_iter(sample.column_positions.iter().map(buckets_of));
        let local_counts: Vec<_> =
            buckets.par_iter().zip(&sample.columns).map(|(buckets, column)| buckets.count_values(column)).collect();
        let mut global_counts = local_counts.concat();
        data.rank_rows().communicator.sum(&mut global_counts)?;
        let counts_by_column = split_by_lengths(&mut global_counts, local_counts.iter().map(Vec::len));
        let columns = sample.column_positions.iter().zip(&buckets).zip(counts_by_column);
        let columns = columns.map(|((&feature, buckets), counts)| ColumnProfile::summarise(feature, buckets, counts));
        Ok(Self { columns: columns.collect() })
    }

    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    /// The profile of only the columns that the model's trees use.
    pub(in crate::engine::trees) fn for_used_columns(&self, model: &Model) -> Self {
        let used_columns = Inputs::new(model).column_positions;
        let kept_features = if used_columns.len() <= MAX_KEPT_COLUMNS {
            FxHashSet::from_iter(used_columns)
        } else {
            let gains = importance_by_gain(model);
            FxHashSet::from_iter(gains.iter().take(MAX_KEPT_COLUMNS).map(|gain| used_columns[gain.input_index]))
        };
        Self {
            columns: self.columns.iter().filter(|column| kept_features.contains(&column.feature)).cloned().collect(),
        }
    }

    /// Merges the profiles of two models that were combined into `model`. `model` may number a column's levels
    /// differently, so they are matched by name.
    pub(in crate::engine::trees) fn merge(profiles: [ProfileWithLevelNames; 2], model: &Model) -> Self {
        let renumber = |(column, names): (ColumnProfile, Vec<String>)| {
            let position = |name: &String| model.levels(column.feature).iter().position(|level| level == name);
            let levels = names.iter().map(position).collect::<Option<_>>()?;
            Some(ColumnProfile { levels, ..column })
        };
        let mut columns = Vec::from_iter(
            profiles.into_iter().flat_map(|ProfileWithLevelNames(columns)| columns).filter_map(renumber),
        );
        columns.sort_by_key(|column| column.feature);
        columns.dedup_by_key(|column| column.feature);
        Self { columns }
    }
}

/// A model's profile, in which each column is paired with the names of the levels in its `ColumnProfile::levels`.
pub struct ProfileWithLevelNames(Vec<(ColumnProfile, Vec<String>)>);

impl ProfileWithLevelNames {
    pub fn of(model: &Model) -> Self {
        let with_level_names = |column: &ColumnProfile| {
            let is_model_feature = column.feature < model.features.len();
            let levels = is_model_feature.then(|| model.levels(column.feature))?;
            let names = column.levels.iter().map(|&level| levels.get(level).cloned()).collect::<Option<_>>()?;
            Some((column.clone(), names))
        };
        Self(model.profile.columns.iter().filter_map(with_level_names).collect())
    }
}

fn cut_value(cut: &Cut) -> f64 {
    match *cut {
        Cut::Integer(cut) => cut as f64,
        Cut::Float(cut) => cut,
    }
}

impl ColumnProfile {
    /// Merges the many `buckets` into a few. `counts` comes from [`UnmergedBuckets::count_values`].
    fn summarise(feature: usize, buckets: &UnmergedBuckets, counts: &[i64]) -> Self {
        let (present_counts, missing) = (&counts[..counts.len() - 1], counts[counts.len() - 1]);
        let present: i64 = present_counts.iter().sum();
        let mut profile = Self { feature, missing: missing as u64, present: present as u64, ..Self::default() };
        match buckets {
            UnmergedBuckets::Edges(edges) => profile.add_quantile_buckets(edges, present_counts),
            UnmergedBuckets::Levels([]) => {}
            UnmergedBuckets::Levels(levels) => {
                let (level_counts, unknown_level_count) =
                    (&present_counts[..levels.len()], present_counts[levels.len()]);
                let singleton_count = level_counts.iter().filter(|count| **count == 1).count();
                profile.unseen = unknown_level_count as u64 + singleton_count as u64;
                profile.add_common_level_buckets(level_counts);
            }
        }
        // The last bucket has all the remaining values.
        if !profile.counts.is_empty() {
            profile.counts.push(profile.present - profile.counts.iter().sum::<u64>());
        }
        profile
    }

    /// Adds every bucket of a numeric column but the last, by keeping about `QUANTILES` of `edges`. `counts` has the
    /// number of values in the range that ends at each edge, and then the number above the last edge.
    fn add_quantile_buckets(&mut self, edges: &[f64], counts: &[i64]) {
        let present = self.present as i64;
        let quantile_bins_filled_by = |count: i64| count * QUANTILES / present.max(1);
        let keeps_every_edge = edges.len() < QUANTILES as usize;
        let (mut count_up_to_edge, mut count_up_to_kept_edge) = (0, 0);
        for (position, &edge) in edges.iter().enumerate() {
            count_up_to_edge += counts[position];
            let reaches_next_quantile =
                quantile_bins_filled_by(count_up_to_edge) > quantile_bins_filled_by(count_up_to_kept_edge);
            // A common value, such as zero, gets a bucket of its own, so the edge below it is kept.
            let precedes_common_value = quantile_bins_filled_by(counts[position + 1]) > 0;
            if reaches_next_quantile || precedes_common_value || keeps_every_edge {
                self.edges.push(edge);
                self.counts.push((count_up_to_edge - count_up_to_kept_edge) as u64);
                count_up_to_kept_edge = count_up_to_edge;
            }
        }
    }

    /// Gives each of the commonest levels a bucket. `level_counts` has the number of values with each level.
    fn add_common_level_buckets(&mut self, level_counts: &[i64]) {
        let present = self.present as i64;
        let is_common = |count: i64| count > 1 && count * RARE_LEVEL_ONE_IN >= present;
        self.levels = (0..level_counts.len()).filter(|&level| is_common(level_counts[level])).collect();
        self.levels.sort_by_key(|&level| -level_counts[level]);
        self.levels.truncate(MAX_BUCKETED_LEVELS);
        self.counts = self.levels.iter().map(|&level| level_counts[level] as u64).collect();
    }

    /// Counts another sample of the column into the same buckets. `levels` are the column's levels in the model.
    pub fn count_new_sample(&self, column: &SampledColumn, levels: &[String]) -> Self {
        let present = (column.numbers.len() + column.texts.len()) as u64;
        let mut profile = Self { missing: column.missing, present, ..Self::default() };
        let is_numeric = levels.is_empty();
        if is_numeric {
            let counts = UnmergedBuckets::Edges(self.edges.clone()).count_values(column);
            profile.counts = counts[..=self.edges.len()].iter().map(|&count| count as u64).collect();
        } else {
            let counts = UnmergedBuckets::Levels(levels).count_values(column);
            profile.unseen = counts[levels.len()] as u64;
            profile.counts =
                self.levels.iter().map(|&level| counts.get(level).map_or(0, |&count| count as u64)).collect();
            profile.counts.push(present.saturating_sub(profile.counts.iter().sum()));
        }
        profile
    }
}
