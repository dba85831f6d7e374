//! Extrapolates lower and upper bounds on a file's dimensions from a sample of the file. Half of that sample (the half
//! sample) is measured too, to see how fast counts grow with the rows. A set of dimensions is called an outline.

use rustc_hash::FxHashMap;

use crate::config::{Config, SplitMethod};
use crate::data::{ID_COUNT_ERROR_FACTOR, interaction_split_method, max_batch_rows};
use crate::engine::backend::DataDimensions;
use crate::engine::recommenders::{InteractionsOutline, RowLengths};
use crate::engine::trees::binning::{EXTRA_SPARSE_CUT_BUDGET, MAX_LEVELS, MIN_CUTS_PER_SPARSE_FEATURE};
use crate::engine::trees::problem_size::RowSetOutline;
use crate::engine::trees::{ColumnOutline, TableOutline};

/// The error factors allowed for an extrapolated row count. The first applies when the file states its row count, and
/// the second when the count is estimated from line lengths or depends on where a time split falls.
const EXACT_COUNT_TOLERANCE: f64 = 1.02;
const ESTIMATED_COUNT_TOLERANCE: f64 = 1.15;

// Positions in a pair of bounds.
const LOWER: usize = 0;
const UPPER: usize = 1;
// Positions in a pair of values for the training rows and the validation rows.
const TRAIN: usize = 0;
const VALID: usize = 1;
// Positions in a pair of values for the users and the items.
const USERS: usize = 0;
const ITEMS: usize = 1;

/// The dimensions of a sample of a file, and how the sample relates to the file.
pub struct Sample {
    pub dimensions: DataDimensions,
    /// The fraction of the sample's rows that were kept, rather than filtered out or skipped.
    pub kept_fraction: f64,
    /// How many times more rows the full data has than the sample, for the training rows and the validation rows.
    pub row_scales: [f64; 2],
    /// How many times more rows the training file has than its sample, whether or not the rows pass the filter.
    pub file_row_scale: f64,
}

/// The lower and upper bounds on the dimensions. `unread_columns` are numeric columns that the samples lack.
pub fn dimension_bounds(
    [half_sample, sample]: &[Sample; 2],
    unread_columns: &[String],
    is_text_file: bool,
    config: &Config,
) -> [DataDimensions; 2] {
    let is_count_estimated = is_text_file || config.split.method.is_some_and(|method| method.needs_times());
    let tolerance = if is_count_estimated { ESTIMATED_COUNT_TOLERANCE } else { EXACT_COUNT_TOLERANCE };
    // The least and the greatest factor by which the `TRAIN` or `VALID` rows of the file may outnumber the sample's.
    // Skipped rows may be clustered, so the rest of the file may keep anything from a few of its rows to all of them. A
    // filter on a sorted file may keep none of the rest.
    let scale_bounds = |split: usize| {
        let row_scale = sample.row_scales[split];
        let min_scale = if config.data.filter.is_some() { 1.0 } else { row_scale * sample.kept_fraction };
        [min_scale / tolerance, row_scale * tolerance / sample.kept_fraction]
    };
    let count_bounds =
        |count: usize, split: usize| scale_bounds(split).map(|scale| (count as f64 * scale).ceil() as usize);
    let [min_train_scale, max_train_scale] = scale_bounds(TRAIN);
    let file_row_scale_bounds = [min_train_scale, max_train_scale.max(sample.file_row_scale * tolerance)];
    // Only kept rows count towards `added_fraction`. It is 0 if all of them happen to be in the half sample.
    let relative_kept_rows = |sample: &Sample| sample.kept_fraction / sample.row_scales[TRAIN];
    let added_fraction = 1.0 - relative_kept_rows(half_sample) / relative_kept_rows(sample);
    let growth = RowGrowth { added_fraction, file_to_sample_ratio: max_train_scale };
    match (&half_sample.dimensions, &sample.dimensions) {
        (DataDimensions::Table(half_sample), DataDimensions::Table(sample)) => [LOWER, UPPER].map(|bound| {
            let mut table = sample.clone();
            table.max_file_rows = (sample.max_file_rows as f64 * file_row_scale_bounds[bound]).ceil() as usize;
            extrapolate_row_counts(&mut table, bound, |count, split| count_bounds(count, split)[bound]);
            add_unread_columns(&mut table, unread_columns);
            if bound == LOWER {
                shrink_features_to_lower_bound(&mut table);
            } else {
                // A sample's category levels come from its training rows. The other folds and the final fit also find
                // levels in the validation rows, so the growth must allow for those rows.
                let total_to_train_ratio = sample.rows.total_count() as f64 / sample.rows.train_count() as f64;
                let file_to_sample_ratio = growth.file_to_sample_ratio * total_to_train_ratio;
                grow_features_to_upper_bound(
                    &mut table,
                    half_sample,
                    sample,
                    RowGrowth { file_to_sample_ratio, ..growth },
                );
            }
            DataDimensions::Table(table)
        }),
        (DataDimensions::Interactions(half_sample), DataDimensions::Interactions(sample)) => {
            interaction_bounds(half_sample, sample, growth, count_bounds(sample.valid_pairs, VALID), config)
                .map(DataDimensions::Interactions)
        }
        _ => [sample.dimensions.clone(), sample.dimensions.clone()],
    }
}

/// Lower and upper bounds on the number of users or items that have a training pair. `users_or_items` is 0 for users
/// and 1 for items. `distinct_ids` counts the ids in the half sample, the sample and the file. `trained_ids` counts the
/// ids that have a training pair, in the half sample and the sample.
pub fn trained_id_bounds(
    users_or_items: usize,
    distinct_ids: [usize; 3],
    trained_ids: [usize; 2],
    config: &Config,
) -> [usize; 2] {
    let ([ids_in_half_sample, ids_in_sample, ids_in_file], [trained_in_half_sample, trained_in_sample]) =
        (distinct_ids.map(|ids| ids as f64), trained_ids.map(|ids| ids as f64));
    // An id that the sample misses is rare, and a rare id is less likely to have a training pair. That likelihood is
    // estimated from the ids that are in the sample but not in the half sample, since they are rare too.
    let rare_trained_fraction = ((trained_in_sample - trained_in_half_sample)
        / (ids_in_sample - ids_in_half_sample).max(1.0))
    .min(trained_in_sample / ids_in_sample)
    .max(0.0);
    let likely_count = trained_in_sample + (ids_in_file - ids_in_sample).max(0.0) * rare_trained_fraction;
    // A user with one pair in the sample always trains on that pair. In the file the user may have more pairs, so that
    // pair may be held out, and its item may then occur only in validation. The lower bound for items therefore depends
    // on the split method. Users need no such allowance, so for them the method is taken as `None`.
    let min_trained_ids = match interaction_split_method(config).filter(|_| users_or_items == ITEMS) {
        None | Some(SplitMethod::None) => ids_in_file,
        // With a time split, any number of items may first appear in the held-out period.
        Some(method) if method.needs_times() => trained_in_sample,
        Some(_) => ids_in_file * (1.0 - config.split.valid),
    };
    [likely_count.min(min_trained_ids) / ESTIMATED_COUNT_TOLERANCE, ids_in_file * ID_COUNT_ERROR_FACTOR]
        .map(|ids| (ids as usize).max(1))
}

/// How the number of rows grows from the half sample to the sample, and then to the file.
#[derive(Debug, Clone, Copy)]
struct RowGrowth {
    /// The fraction of the sample's rows that the half sample lacks.
    added_fraction: f64,
    /// How many times more rows the file has than the sample.
    file_to_sample_ratio: f64,
}

impl RowGrowth {
    /// Bounds the number of distinct values in the whole file, from the counts in the half sample and the sample.
    ///
    /// New values only become rarer as rows are read, so the upper bound continues their most recent rate. They run
    /// out soonest if all values are equally common, so the lower bound lets that rate decay geometrically.
    fn distinct_bounds(self, in_half_sample: usize, in_sample: usize) -> [usize; 2] {
        // The two samples are too alike to show a rate, so assume that the count may grow with the rows.
        if self.added_fraction < 0.1 {
            return [in_sample, (in_sample as f64 * self.file_to_sample_ratio).ceil() as usize];
        }
        // A step is as many rows as the sample adds to the half sample. The rest of the file is `step_count` steps.
        let (new_values, step_count) = (
            in_sample.saturating_sub(in_half_sample) as f64,
            (self.file_to_sample_ratio - 1.0).max(0.0) / self.added_fraction,
        );
        // The factors 0.9 and 0.75, and three standard deviations of a Poisson count, widen the bounds for safety.
        let decay = 0.9 * (new_values / in_half_sample.max(1) as f64).min(1.0);
        let lower = 0.75 * new_values * decay * (1.0 - decay.powf(step_count / 2.0)) / (1.0 - decay);
        let upper = (new_values + 3.0 * new_values.sqrt() + 1.0) * step_count * ESTIMATED_COUNT_TOLERANCE;
        [in_sample + lower as usize, in_sample + upper.ceil() as usize]
    }
}

/// Replaces a sample's counts of rows, queries and sparse entries with their `LOWER` or `UPPER` bounds for the file.
/// `extrapolate(count, split)` gives that bound for a count from the sample's `TRAIN` or `VALID` rows.
fn extrapolate_row_counts(table: &mut TableOutline, bound: usize, extrapolate: impl Fn(usize, usize) -> usize) {
    for (split, row_set) in table.rows.train_and_valid.iter_mut().enumerate() {
        let RowSetOutline { rows, minority_rows, query_count, max_query_rows } = *row_set;
        let [rows, minority_rows, query_count] =
            [rows, minority_rows, query_count].map(|count| extrapolate(count, split));
        // A sample can miss the minority class of a sorted file, or one long query.
        let (minority_rows, max_query_rows) = if bound == UPPER {
            (rows / 2, if query_count > 0 { rows } else { 0 })
        } else {
            (minority_rows.min(rows / 2) / 2, max_query_rows)
        };
        *row_set = RowSetOutline { rows, minority_rows, query_count, max_query_rows };
        let entry_count = &mut table.sparse.train_and_valid_entries[split];
        *entry_count = extrapolate(*entry_count, split);
    }
}

/// Appends the numeric columns that the sample left unread. Each is assumed to resemble a numeric column that was read.
fn add_unread_columns(table: &mut TableOutline, unread_names: &[String]) {
    let numeric_columns = table.columns.iter().filter(|column| !column.is_category && !column.is_fitted);
    let copy_with_name =
        |(name, column): (&String, &ColumnOutline)| ColumnOutline { name: name.clone(), ..column.clone() };
    let unread_columns = Vec::from_iter(unread_names.iter().zip(numeric_columns.cycle()).map(copy_with_name));
    table.columns.extend(unread_columns);
}

/// Assumes that the full table has no fitted features (such as target statistics), that its mostly-zero columns need no
/// memory, and that it is read one row at a time.
fn shrink_features_to_lower_bound(table: &mut TableOutline) {
    table.columns.retain(|column| !column.is_fitted);
    table.columns.iter_mut().filter(|column| column.is_mostly_zero).for_each(|column| column.bin_count = 0);
    table.default_batch_rows = 1;
}

/// Raises the features, bins and batch size of `table` to the most that the full table may have. The row counts of
/// `table` must already be upper bounds.
fn grow_features_to_upper_bound(
    table: &mut TableOutline,
    half_sample: &TableOutline,
    sample: &TableOutline,
    growth: RowGrowth,
) {
    // The full table may have more fitted features than the sample, since it may have more combinations of
    // categorical columns.
    if let Some(fitted) = sample.columns.iter().find(|column| column.is_fitted) {
        let extra_count = crate::data::transform::max_combination_features(table.rows.train_count());
        table.columns.extend(std::iter::repeat_n(fitted.clone(), extra_count));
    }
    let row_bytes = table.columns.iter().map(|column| column.in_batch.value_bytes).sum();
    table.default_batch_rows = max_batch_rows(row_bytes).min(table.max_file_rows).max(sample.default_batch_rows);
    let (train_rows, max_bins, sampled_column_count) =
        (table.rows.train_count(), table.max_bins as usize, sample.columns.len());
    let half_sample_bins =
        FxHashMap::from_iter(half_sample.columns.iter().map(|column| (&column.name, column.bin_count)));
    for (position, column) in table.columns.iter_mut().enumerate() {
        if column.is_category {
            let bins_in_half_sample = half_sample_bins.get(&column.name).copied().unwrap_or(0);
            let max_level_count = growth.distinct_bounds(bins_in_half_sample, column.bin_count)[UPPER];
            // There is at most one level for each row, and one more bin for missing values.
            column.bin_count = max_level_count.min(train_rows + 1).min(MAX_LEVELS + 1);
            column.in_batch.max_level_count = 2 * max_level_count;
        } else {
            let is_in_sample = position < sampled_column_count;
            let is_sparse_in_sample = is_in_sample && column.is_mostly_zero && sample.sparse.feature_count > 0;
            if !is_sparse_in_sample {
                column.bin_count = max_bins;
            }
        }
    }
    let sparse = &mut table.sparse;
    if sparse.feature_count > 0 {
        sparse.feature_count = growth.distinct_bounds(half_sample.sparse.feature_count, sparse.feature_count)[UPPER];
        // A feature has one more bin than it has cuts, and another for missing values.
        let min_bins_per_feature = MIN_CUTS_PER_SPARSE_FEATURE + 2;
        sparse.unbundled_bins = (sparse.feature_count * min_bins_per_feature + EXTRA_SPARSE_CUT_BUDGET)
            .min(sparse.feature_count * max_bins);
        // In the full data any feature bundle may have to be split up, which adds a sparse entry to every row.
        let bundle_count = sparse.bundle_bin_counts.len();
        for split in [TRAIN, VALID] {
            sparse.train_and_valid_entries[split] += bundle_count * table.rows.train_and_valid[split].rows;
        }
    }
}

/// The lower and upper bounds on an interaction log's outline. `valid_pairs` has the bounds on the number of
/// validation pairs.
fn interaction_bounds(
    half_sample: &InteractionsOutline,
    sample: &InteractionsOutline,
    growth: RowGrowth,
    valid_pairs: [usize; 2],
    config: &Config,
) -> [InteractionsOutline; 2] {
    // A pair is a user and an item that have interacted.
    let mut pairs = growth.distinct_bounds(half_sample.by_user.pair_count, sample.by_user.pair_count);
    pairs[UPPER] = pairs[UPPER].min((sample.by_user.pair_count as f64 * growth.file_to_sample_ratio).ceil() as usize);
    let [users, items] = [USERS, ITEMS].map(|users_or_items| {
        growth.distinct_bounds(
            half_sample.user_and_item_counts()[users_or_items],
            sample.user_and_item_counts()[users_or_items],
        )
    });
    let may_drop_most_rows =
        config.data.filter.is_some() || config.data.min_user_count.max(config.data.min_item_count) > 1;
    let may_validate = interaction_split_method(config) != Some(SplitMethod::None);
    let positive_pairs = [
        (pairs[LOWER] as f64 * sample.positive_by_user.pair_count as f64 / sample.by_user.pair_count as f64) as usize,
        pairs[UPPER],
    ];
    let final_fit = half_sample
        .final_fit
        .as_ref()
        .zip(sample.final_fit.as_ref())
        .map(|(half_sample, sample)| interaction_bounds(half_sample, sample, growth, [0; 2], config));
    [LOWER, UPPER].map(|bound| {
        // There cannot be more users or items than pairs.
        let cap = |count: usize| if bound == LOWER && may_drop_most_rows { 1 } else { count.min(pairs[bound]) };
        // `RowLengths` describes the interaction matrix with a row for each user, or for each item. `length_counts` is
        // the histogram of its rows' lengths. The lower bound has an empty histogram, and so no long rows, which needs
        // the least workspace. The upper bound has no histogram, so that the workspace is sized for the worst case.
        let row_lengths = |row_count, pair_count| RowLengths {
            row_count: cap(row_count),
            pair_count: cap(pair_count),
            length_counts: if bound == LOWER { Some(Vec::new()) } else { None },
        };
        // The file may have validation pairs even if the sample has none.
        let min_valid_pairs = if bound == UPPER && may_validate { 1 } else { 0 };
        InteractionsOutline {
            by_user: row_lengths(users[bound], pairs[bound]),
            by_item: row_lengths(items[bound], pairs[bound]),
            positive_by_user: row_lengths(users[bound], positive_pairs[bound]),
            valid_pairs: valid_pairs[bound].max(min_valid_pairs),
            final_fit: final_fit
                .as_ref()
                .map(|bounds| Box::new(InteractionsOutline { valid_pairs: 0, ..bounds[bound].clone() })),
        }
    })
}

#[cfg(test)]
mod tests {
    use rustc_hash::FxHashSet;

    use super::*;
    use crate::support::random::mix;

    #[test]
    fn the_distinct_ids_of_a_file_lie_within_the_range_from_its_sample() {
        const ROWS: u64 = 320_000;
        let id_functions: [fn(u64) -> u64; 6] = [
            |row| row,
            |row| row / 37,
            |row| mix(row) % 50,
            |row| mix(row) % 30_000,
            |row| (1e6_f64.powf((mix(row) % 1_000_000) as f64 / 1e6)) as u64,
            |row| if mix(row).is_multiple_of(500) { row } else { 0 },
        ];
        for (case, id) in id_functions.into_iter().enumerate() {
            // Counts the distinct ids in a sample that has the first 1,000 rows of each of `piece_count` equal blocks.
            let ids_in_sample = |piece_count: u64| {
                FxHashSet::from_iter((0..ROWS).filter(|row| row % (ROWS / piece_count) < 1000).map(id)).len()
            };
            let ids_in_file = FxHashSet::from_iter((0..ROWS).map(id)).len();
            let growth = RowGrowth { added_fraction: 0.5, file_to_sample_ratio: 20.0 };
            let [lower, upper] = growth.distinct_bounds(ids_in_sample(8), ids_in_sample(16));
            assert!((lower..=upper).contains(&ids_in_file), "case {case}: {lower} to {upper}, not {ids_in_file}");
        }
    }
}
