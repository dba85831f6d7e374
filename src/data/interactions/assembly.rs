//! Performs the last step of loading an interaction log. It keeps and renumbers the users and items that have a
//! user-item pair in training, and restricts the validation pairs to them.

use rayon::prelude::*;

use super::counts::{InteractionCounts, UnseenCounts};
use super::item_names::ItemNames;
use super::numbering::{DistinctIds, MISSING_ID, recode};
use super::{Interactions, NonTrainingPairs, Pair, SparseRows, TrainPairAges, pairs};
use crate::config::Config;

/// Interactions before the unused ids are dropped. Both matrices have a row for every user that was read, and a column
/// for every item.
pub struct RawInteractions<'a> {
    pub users: &'a DistinctIds,
    pub items: &'a DistinctIds,
    pub item_names: Option<&'a ItemNames>,
    pub train: SparseRows,
    /// For each training pair, the number of the file's rows that were combined into it.
    pub rows_per_train_pair: Option<Vec<u32>>,
    pub train_pair_ages: Option<TrainPairAges>,
    pub valid: SparseRows,
    /// The interaction log's pairs that are in neither matrix, in any order.
    pub left_out: Vec<Pair>,
}

impl RawInteractions<'_> {
    /// Drops the unused ids, applies `data.value_transform` unless the values are ratings, and fills in `counts`.
    pub fn assemble(self, config: &Config, counts: &mut InteractionCounts) -> Interactions {
        let Self { users, items, item_names, mut train, rows_per_train_pair, train_pair_ages, mut valid, left_out } =
            self;
        let is_item_in_train = train.non_empty_column_mask();
        // The old indices of the items that the model keeps.
        let model_items: Vec<_> =
            (0..).zip(&is_item_in_train).filter(|(_, is_used)| **is_used).map(|(item, _)| item).collect();
        let mut new_item_indices = vec![MISSING_ID; train.columns];
        model_items
            .iter()
            .zip(0..)
            .for_each(|(&old_index, new_index)| new_item_indices[old_index as usize] = new_index);
        let non_training_pairs = NonTrainingPairs::new(&train, &valid, left_out, users, &new_item_indices);

        let are_ratings = config.predicts_ratings();
        if !are_ratings {
            valid = valid.retain_entries(|_, _, value| value > 0.0);
            let count_negatives = |values: &[f32]| values.iter().filter(|value| **value < 0.0).count() as u64;
            counts.pairs.negative = train.values.par_chunks(1 << 16).map(count_negatives).sum();
        }
        let has_pairs = |matrix: &SparseRows, user: usize| !matrix.entry_range(user).is_empty();
        let are_both_in_train = |user, item: u32| has_pairs(&train, user) && is_item_in_train[item as usize];
        // Count what validation has that training never saw.
        counts.unseen = UnseenCounts {
            users: valid.non_empty_rows().into_iter().filter(|&user| !has_pairs(&train, user as usize)).count() as u64,
            items: valid
                .non_empty_column_mask()
                .iter()
                .zip(&is_item_in_train)
                .filter(|&(&is_in_valid, &is_in_train)| is_in_valid && !is_in_train)
                .count() as u64,
            pairs: valid.count_entries(|user, item, _| !are_both_in_train(user, item)),
        };
        // A repeat is a validation pair that is also a training pair.
        counts.pairs.repeats = valid.count_entries(|user, item, _| train.contains(user, item));
        let scores_repeats = are_ratings || config.eval.include_seen;
        valid = valid.retain_entries(|user, item, _| {
            are_both_in_train(user, item) && (scores_repeats || !train.contains(user, item))
        });

        let model_users = train.non_empty_rows();
        let compact_and_transform = || {
            for matrix in [&mut train, &mut valid] {
                compact(matrix, &model_users, &new_item_indices, model_items.len());
                if !are_ratings {
                    let scale = config.data.value_scale.unwrap_or(1.0);
                    pairs::transform_values(&mut matrix.values, config.data.value_transform, scale);
                }
            }
        };
        let ((users, items), ()) =
            rayon::join(|| (users.ids_at(&model_users), items.ids_at(&model_items)), compact_and_transform);
        counts.users = model_users.len() as u64;
        counts.items = model_items.len() as u64;
        counts.pairs.train = train.nonzeros() as u64;
        counts.pairs.valid = valid.nonzeros() as u64;
        let item_names = item_names.map(|names| names.names_of(&model_items));
        Interactions {
            users,
            items,
            item_names,
            train,
            train_interaction_counts: rows_per_train_pair,
            train_pair_ages,
            valid,
            non_training_pairs,
        }
    }
}

/// Keeps only `kept_rows`, and renumbers the columns into `0..column_count`. `new_column_indices` has each
/// column's new index. Dropped rows and columns must be empty.
fn compact(matrix: &mut SparseRows, kept_rows: &[u32], new_column_indices: &[u32], column_count: usize) {
    if kept_rows.len() < matrix.rows() {
        let starts = kept_rows.par_iter().map(|&row| matrix.starts[row as usize]);
        matrix.starts = starts.chain([matrix.nonzeros() as u64]).collect();
    }
    if column_count < matrix.columns {
        recode(&mut matrix.indices, new_column_indices);
        matrix.columns = column_count;
    }
}
