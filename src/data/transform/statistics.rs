//! Computes target statistics (target encoding) and counts for each level of a categorical column, or for each
//! combination of several columns' levels.
//!
//! A statistic is the level's mean *response*, which is the centred and scaled target, or the indicator of one class.
//! It is shrunk towards the overall mean as in Micci-Barreca, "A Preprocessing Scheme for High-Cardinality Categorical
//! Attributes in Classification and Prediction Problems" (2001).
//!
//! A *key* is one level, or one combination of levels. Rows are summed into *cells*: one cell for each key that is
//! kept, and one for all other keys. A row's *held-out* sums leave out the row itself and any other rows that would
//! leak its target, such as those of its fold.

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::buckets::{Buckets, QuantisedFeature};
use super::fit::FitContext;
use super::responses::FIXED_POINT_ONE;
use super::training_columns::{TrainingColumn, positions_of_highest_counts};
use super::vocabulary::{LevelMatching, Vocabulary};
use super::{FeatureTransform, Formula, TransformInput};
use crate::data::TargetSpec;

/// The smoothing priors that are tried. A prior is the weight of the overall mean, as a number of rows.
const PRIORS: [f64; 8] = [0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0];
/// The priors are compared on about this many rows.
const PRIOR_SELECTION_ROWS: usize = 32_768;
/// A statistic's gain is the amount by which it lowers the held-out sum of squared errors. The statistic is kept if its
/// gain exceeds this multiple of the response's variance. A column with no effect seldom gains so much.
const MIN_GAIN_IN_VARIANCES: f64 = 8.0;
/// Trees can split directly on a categorical column with few levels. Such a column's statistic is dropped if its best
/// prior is below this. A prior that low means that the levels differ by more than the noise in one row, and direct
/// splits learn such a strong effect more exactly than out-of-fold means do.
const MIN_PRIOR_BESIDE_DIRECT_SPLITS: f64 = 1.0;
/// A lookup table keeps this many of its commonest keys, and pools the rest.
pub const MAX_KEYS: usize = 1 << 18;
const MIN_ROWS_PER_PARALLEL_TASK: usize = 8_192;

/// A lookup table of statistics, keyed by the levels of one or more columns. A row's key is its level codes read as the
/// digits of one mixed-radix number, with the first column's code the most significant.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TargetStatistics {
    columns: Vec<usize>,
    /// For each column, the position of its list of levels among the model's vocabularies.
    #[serde(rename = "vocabularies")]
    pub(super) vocabulary_positions: Vec<usize>,
    /// The keys, ascending.
    #[serde(rename = "key_steps", with = "differences")]
    keys: Vec<u64>,
    #[serde(rename = "outputs")]
    features: Vec<LookupFeature>,
}

/// One feature that the table makes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct LookupFeature {
    measure: Measure,
    /// The class that a mean is for, with a multiclass target.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    class: Option<u32>,
    /// The feature is rounded into buckets. This has the value that stands for each bucket.
    #[serde(rename = "values")]
    bucket_values: Vec<f32>,
    /// The index of each cell's bucket.
    #[serde(rename = "buckets")]
    bucket_by_cell: Vec<u8>,
}

impl LookupFeature {
    fn cell_values(&self) -> impl Iterator<Item = f32> {
        self.bucket_by_cell.iter().map(|&bucket| self.bucket_values[usize::from(bucket)])
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Measure {
    /// The shrunk mean response, in standard deviations from the overall mean.
    Mean,
    Count,
}

/// The number of possible keys, if that fits a signed 64-bit integer.
pub fn possible_key_count(radices: impl IntoIterator<Item = u64>) -> Option<u64> {
    radices.into_iter().try_fold(1_u64, u64::checked_mul).filter(|&count| i64::try_from(count).is_ok())
}

/// Each row's key, from each column's codes and radix.
pub fn mixed_radix_keys<'a>(columns: impl IntoIterator<Item = (&'a [u32], u64)>) -> Vec<u64> {
    let mut keys = Vec::new();
    for (codes, radix) in columns {
        keys.resize(codes.len(), 0);
        keys.iter_mut().zip(codes).for_each(|(key, &code)| *key = *key * radix + u64::from(code));
    }
    keys
}

/// Gives each distinct key an index, in order of first appearance. Returns the distinct keys, and each row's index.
pub fn index_distinct_keys(keys: &[u64]) -> (Vec<u64>, Vec<u32>) {
    let mut index_by_key = FxHashMap::with_capacity_and_hasher(keys.len().min(1 << 15), Default::default());
    let mut distinct = Vec::new();
    let index_of = |&key: &u64| {
        *index_by_key.entry(key).or_insert_with(|| {
            distinct.push(key);
            distinct.len() as u32 - 1
        })
    };
    let key_index_by_row = keys.iter().map(index_of).collect();
    (distinct, key_index_by_row)
}

/// Returns the keys that the lookup table keeps, in ascending order, and each row's cell. A row's cell is the position
/// of its key among the kept keys. All the keys that are not kept share one extra cell at the end.
fn kept_keys_and_row_cells(row_keys: &[u64]) -> (Vec<u64>, Vec<u32>) {
    let (distinct_keys, key_index_by_row) = index_distinct_keys(row_keys);
    let mut rows_per_key = vec![0; distinct_keys.len()];
    key_index_by_row.iter().for_each(|&index| rows_per_key[index as usize] += 1);
    let mut kept_indices = positions_of_highest_counts(&rows_per_key, MAX_KEYS);
    kept_indices.sort_unstable_by_key(|&index| distinct_keys[index]);
    let other_keys_cell = kept_indices.len() as u32;
    let mut cell_by_key_index = vec![other_keys_cell; distinct_keys.len()];
    (0..).zip(&kept_indices).for_each(|(cell, &index)| cell_by_key_index[index] = cell);
    let row_cells = key_index_by_row.into_iter().map(|index| cell_by_key_index[index as usize]).collect();
    (kept_indices.into_iter().map(|index| distinct_keys[index]).collect(), row_cells)
}

/// The mean of one response, shrunk towards 0 (the overall mean) by `prior` rows. `sums` has the total weight and then
/// each response's weighted sum, in fixed point.
#[inline]
pub fn shrunk_mean(sums: &[i64], response_index: usize, prior: f64) -> f64 {
    let (total_weight, response_sum) = (sums[0], sums[1 + response_index]);
    response_sum as f64 / (total_weight as f64 + prior * FIXED_POINT_ONE)
}

/// How one response's means are smoothed and rounded.
struct Smoothing {
    response_index: usize,
    prior: f64,
    /// The standard error of the shrunk mean in a typical row's cell. It sets the minimum width of a bucket.
    standard_error: f64,
}

impl TargetStatistics {
    /// Fits a table on the columns at `column_indices`. Uninformative features are left out, so the table may have no
    /// features. Also returns each feature's held-out values for the training rows.
    pub fn fit(
        context: &FitContext,
        columns: &[TrainingColumn],
        column_indices: &[usize],
    ) -> (Self, Vec<QuantisedFeature>) {
        let source_columns = || column_indices.iter().map(|&column_index| &columns[column_index]);
        let (keys, cells) = kept_keys_and_row_cells(&mixed_radix_keys(
            source_columns().map(|column| (&column.codes[..], column.vocabulary.code_count())),
        ));
        let cell_count = keys.len() + 1;
        let mut smoothings = choose_smoothing(context, &cells, cell_count);
        let is_split_directly = column_indices.len() == 1
            && source_columns().all(|column| {
                column.vocabulary.matching == LevelMatching::Exact && column.level_count() <= context.max_direct_levels
            });
        let is_prior_automatic = context.settings.prior.is_none();
        if is_split_directly && is_prior_automatic {
            smoothings.retain(|smoothing| smoothing.prior >= MIN_PRIOR_BESIDE_DIRECT_SPLITS);
        }
        let mut features = mean_features(context, &cells, cell_count, &smoothings);
        // A column that is split on directly gets no count feature. It has few levels, so trees would use the counts to
        // tell the levels apart. That would be unreliable: a training row's count leaves out the row itself, so it is
        // one lower than the count of a new row with the same level.
        if context.settings.counts && !is_split_directly {
            features.push(count_feature(context, &cells, cell_count));
        }
        let (features, training_values) =
            features.into_iter().filter(|(_, training_values)| training_values.varies()).unzip();
        let columns = source_columns().map(|column| column.vocabulary.column).collect();
        (Self { columns, vocabulary_positions: column_indices.to_vec(), keys, features }, training_values)
    }
}

/// Chooses each response's prior by the held-out squared error. Leaves out a response that the cells do not predict.
fn choose_smoothing(context: &FitContext, cells: &[u32], cell_count: usize) -> Vec<Smoothing> {
    let (weighted_responses, variances) = (&context.responses.terms, &context.responses.relative_variances);
    let priors = context.settings.prior.map_or_else(|| PRIORS.to_vec(), |prior| vec![prior]);
    let row_stride = cells.len().div_ceil(PRIOR_SELECTION_ROWS);
    // The gain of each response with each prior.
    let mut gains = vec![vec![0.0; priors.len()]; variances.len()];
    // The held-out weight of each sampled row's cell.
    let mut cell_weights = Vec::new();
    context.holdout.visit_held_out_cell_sums(weighted_responses, cell_count, cells, |row, sums| {
        // In both `sums` and `row_terms`, element 0 is the weight, and the rest are weighted responses.
        let cell_weight = sums[0];
        if cell_weight == 0 || row % row_stride != 0 {
            return;
        }
        cell_weights.push(cell_weight);
        let row_terms = weighted_responses.row(row);
        for (response_index, gains) in gains.iter_mut().enumerate() {
            let (row_weight, weighted_response) = (f64::from(row_terms[0]), f64::from(row_terms[1 + response_index]));
            for (gain, &prior) in gains.iter_mut().zip(&priors) {
                let mean = shrunk_mean(sums, response_index, prior);
                // The reduction in the row's weighted squared error from predicting `mean` instead of 0.
                *gain += mean * (2.0 * weighted_response - mean * row_weight);
            }
        }
    });
    if cell_weights.is_empty() {
        return Vec::new();
    }
    let middle = cell_weights.len() / 2;
    let (_, median_weight, _) = cell_weights.select_nth_unstable(middle);
    let typical_cell_rows = *median_weight as f64 / FIXED_POINT_ONE;
    let sampled_row_count = cells.len().div_ceil(row_stride);
    let best_smoothing = |(response_index, gains): (usize, &Vec<f64>)| {
        let (&gain, &prior) = gains.iter().zip(&priors).max_by(|(one, _), (other, _)| one.total_cmp(other))?;
        let explained_variance = gain / FIXED_POINT_ONE / sampled_row_count as f64;
        let noise_variance = (variances[response_index] - explained_variance).max(0.0);
        let standard_error = (noise_variance * typical_cell_rows).sqrt() / (typical_cell_rows + prior);
        let min_gain = MIN_GAIN_IN_VARIANCES * variances[response_index] * FIXED_POINT_ONE;
        (gain > min_gain).then_some(Smoothing { response_index, prior, standard_error })
    };
    gains.iter().enumerate().filter_map(best_smoothing).collect()
}

/// Makes a mean feature for each of `smoothings`, rounded into buckets. The rounding limits a leak that trees could
/// exploit: a level's out-of-fold mean is lowest in the fold where its targets are highest. The means differ between
/// folds by about a third of their standard error, so buckets as wide as that error mostly hide the difference.
fn mean_features(
    context: &FitContext,
    cells: &[u32],
    cell_count: usize,
    smoothings: &[Smoothing],
) -> Vec<(LookupFeature, QuantisedFeature)> {
    let mut held_out_values = vec![vec![0.0; cells.len()]; smoothings.len()];
    let sums_over_all_rows =
        context.holdout.visit_held_out_cell_sums(&context.responses.terms, cell_count, cells, |row, sums| {
            for (means, smoothing) in held_out_values.iter_mut().zip(smoothings) {
                means[row] = shrunk_mean(sums, smoothing.response_index, smoothing.prior) as f32;
            }
        });
    let make_feature = |(means, smoothing): (&Vec<f32>, &Smoothing)| {
        let min_width = (context.settings.statistic_bin_width * smoothing.standard_error) as f32;
        let buckets = Buckets::from_quantiles(means, context.settings.statistic_bins as usize, min_width);
        let bucket = |sums| buckets.bucket(shrunk_mean(sums, smoothing.response_index, smoothing.prior) as f32);
        let feature = LookupFeature {
            measure: Measure::Mean,
            class: context.responses.class_by_response[smoothing.response_index],
            bucket_values: buckets.values.clone(),
            bucket_by_cell: sums_over_all_rows.cells().map(bucket).collect(),
        };
        (feature, buckets.quantise(means))
    };
    held_out_values.iter().zip(smoothings).map(make_feature).collect()
}

/// Makes the feature that is the number of training rows in a row's cell.
fn count_feature(context: &FitContext, cells: &[u32], cell_count: usize) -> (LookupFeature, QuantisedFeature) {
    let mut held_out_values = vec![0.0; cells.len()];
    // Each cell has a single sum, which is its number of rows.
    let sums_over_all_rows =
        context.count_holdout.visit_held_out_cell_sums(&context.count_terms, cell_count, cells, |row, sums| {
            // A held-out count covers only some of the rows, so it is scaled up to match a count over all of them.
            held_out_values[row] = sums[0] as f32 * context.count_scales[row];
        });
    let rows_per_cell = Vec::from_iter(sums_over_all_rows.cells().map(|sums| sums[0] as u32));
    let buckets = Buckets::from_counts(rows_per_cell.clone());
    let feature = LookupFeature {
        measure: Measure::Count,
        class: None,
        bucket_values: buckets.values.clone(),
        bucket_by_cell: rows_per_cell.iter().map(|&count| buckets.bucket(count as f32)).collect(),
    };
    (feature, buckets.quantise(&held_out_values))
}

impl FeatureTransform for TargetStatistics {
    fn columns(&self) -> &[usize] {
        &self.columns
    }

    fn columns_mut(&mut self) -> &mut [usize] {
        &mut self.columns
    }

    fn vocabulary_positions(&self) -> &[usize] {
        &self.vocabulary_positions
    }

    fn feature_count(&self) -> usize {
        self.features.len()
    }

    fn feature_names(&self, column_names: &str, target: &TargetSpec) -> Vec<String> {
        let name = |feature: &LookupFeature| match (
            feature.measure,
            feature.class.and_then(|index| target.classes.get(index as usize)),
        ) {
            (Measure::Count, _) => format!("count({column_names})"),
            (Measure::Mean, None) => format!("target_statistic({column_names})"),
            (Measure::Mean, Some(class)) => format!("target_statistic({column_names}; {class})"),
        };
        self.features.iter().map(name).collect()
    }

    fn apply(&self, input: &TransformInput) -> Vec<Vec<f32>> {
        let keys = mixed_radix_keys(
            self.vocabulary_positions
                .iter()
                .map(|&index| (&input.codes[index][..], input.vocabularies[index].code_count())),
        );
        let cell = |key: &u64| self.keys.binary_search(key).unwrap_or(self.keys.len());
        let cells: Vec<usize> = keys.par_iter().with_min_len(MIN_ROWS_PER_PARALLEL_TASK).map(cell).collect();
        let look_up = |feature: &LookupFeature| {
            cells.iter().map(|&cell| feature.bucket_values[usize::from(feature.bucket_by_cell[cell])]).collect()
        };
        self.features.iter().map(look_up).collect()
    }

    fn formula(&self, feature_index: usize) -> Formula<'_> {
        let feature = &self.features[feature_index];
        let values = feature.cell_values().collect();
        Formula::Lookup { vocabularies: &self.vocabulary_positions, keys: &self.keys, values }
    }

    fn is_valid(&self, vocabularies: &[Vocabulary]) -> bool {
        let used_vocabularies: Option<Vec<_>> =
            self.vocabulary_positions.iter().map(|&index| vocabularies.get(index)).collect();
        let Some(used_vocabularies) = used_vocabularies else { return false };
        let has_value_for_every_cell = |feature: &LookupFeature| {
            feature.bucket_by_cell.len() == self.keys.len() + 1
                && feature.bucket_by_cell.iter().all(|&bucket| usize::from(bucket) < feature.bucket_values.len())
        };
        used_vocabularies.iter().map(|vocabulary| &vocabulary.column).eq(&self.columns)
            && possible_key_count(used_vocabularies.iter().map(|vocabulary| vocabulary.code_count())).is_some()
            && self.features.iter().all(has_value_for_every_cell)
    }

    fn hash_into(&self, hash_input: &mut Vec<u64>) {
        hash_input.push(self.keys.len() as u64);
        hash_input.extend(&self.keys);
        for feature in &self.features {
            hash_input.extend(feature.cell_values().map(|value| u64::from(value.to_bits())));
        }
    }
}

/// Stores ascending numbers as the differences between them, which are much shorter.
mod differences {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(keys: &[u64], serializer: S) -> Result<S::Ok, S::Error> {
        let previous = std::iter::once(&0).chain(keys);
        serializer.collect_seq(keys.iter().zip(previous).map(|(key, previous)| key - previous))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u64>, D::Error> {
        let mut keys = Vec::<u64>::deserialize(deserializer)?;
        for index in 1..keys.len() {
            keys[index] = keys[index].saturating_add(keys[index - 1]);
        }
        Ok(keys)
    }
}
