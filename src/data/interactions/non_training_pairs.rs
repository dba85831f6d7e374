//! Stores the user-item pairs of an interaction log that a model was not trained on. Such a pair was held out, or its
//! values summed to zero (as a purchase and its return do), or it was dropped for being too rare or incomplete.

use rayon::prelude::*;

use super::numbering::{DistinctIds, MISSING_ID};
use super::{Ids, Pair, SparseRows};

const USERS_PER_TASK: usize = 1 << 13;

/// A CSR matrix without values, with a row for each of the model's users, and then one for each of
/// `non_training_users`.
/// Empty if no row would have an item.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NonTrainingPairs {
    /// Users who are not in the model, since they have no training pair, but who interacted with some of its items.
    pub non_training_users: Ids,
    /// Where each row ends in `items`.
    pub row_ends: Vec<u64>,
    /// Positions among the model's items, ascending within a row.
    pub items: Vec<u32>,
}

impl NonTrainingPairs {
    /// `held_out` has the validation pairs, and `left_out` has the other pairs that were not trained on. `train`,
    /// `held_out` and `left_out` number the users and items among all those that were read, not just the model's.
    /// `model_position_of_item` maps such an item number to the item's position in the model, or to [`MISSING_ID`].
    pub(super) fn new(
        train: &SparseRows,
        held_out: &SparseRows,
        mut left_out: Vec<Pair>,
        users: &DistinctIds,
        model_position_of_item: &[u32],
    ) -> Self {
        if held_out.nonzeros() == 0 && left_out.is_empty() {
            return Self::default();
        }
        left_out.par_sort_unstable();
        // The model's positions of a user's non-training items, in any order and possibly repeated.
        let non_training_items_of = |user: u32| {
            let start = left_out.partition_point(|&[pair_user, _]| pair_user < user);
            let left_out_items =
                left_out[start..].iter().take_while(move |&&[pair_user, _]| pair_user == user).map(|&[_, item]| item);
            let (held_out_items, _) = held_out.row(user as usize);
            let candidate_items = held_out_items.iter().copied().chain(left_out_items);
            let non_training_items = candidate_items.filter(move |&item| !train.contains(user as usize, item));
            non_training_items
                .map(|item| model_position_of_item[item as usize])
                .filter(|&position| position != MISSING_ID)
        };
        let is_non_training_user =
            |&user: &u32| train.entry_range(user as usize).is_empty() && non_training_items_of(user).next().is_some();
        let non_training_users: Vec<_> =
            (0..train.rows() as u32).into_par_iter().filter(is_non_training_user).collect();

        let build_rows = |users: &[u32]| {
            let (mut row_ends, mut items) = (Vec::with_capacity(users.len()), Vec::new());
            // One buffer serves every user, since threads that grow many small vectors contend in the allocator.
            let mut user_items = Vec::new();
            for &user in users {
                user_items.extend(non_training_items_of(user));
                user_items.sort_unstable();
                user_items.dedup();
                items.append(&mut user_items);
                row_ends.push(items.len() as u64);
            }
            (row_ends, items)
        };
        // The model's users are those who have a training pair.
        let mut user_of_row = train.non_empty_rows();
        user_of_row.extend(&non_training_users);
        let mut pairs = Self { non_training_users: users.ids_at(&non_training_users), ..Self::default() };
        for (row_ends, items) in user_of_row.par_chunks(USERS_PER_TASK).map(build_rows).collect::<Vec<_>>() {
            let start = pairs.items.len() as u64;
            pairs.row_ends.extend(row_ends.into_iter().map(|end| start + end));
            pairs.items.extend(items);
        }
        if pairs.items.is_empty() { Self::default() } else { pairs }
    }
}
