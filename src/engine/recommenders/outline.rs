//! The dimensions of an interaction log, which determine the memory that training a recommender needs.

use rayon::prelude::*;

use super::StoredModelKind;
use super::transpose::users_per_item;
use crate::data::{Interactions, LoadedInteractions, SparseRows};

#[derive(Debug, Clone, PartialEq)]
pub struct InteractionsOutline {
    /// The distribution of the number of training pairs per user, and per item. A pair is a user and an item.
    pub by_user: RowLengths,
    pub by_item: RowLengths,
    /// The same distribution per user, counting only the pairs that have a positive value.
    pub positive_by_user: RowLengths,
    /// The number of validation pairs.
    pub valid_pairs: usize,
    /// The outline for the final fit, if the run has one. A final fit retrains on the whole interaction log, including
    /// the held-out pairs.
    pub final_fit: Option<Box<InteractionsOutline>>,
}

impl InteractionsOutline {
    pub fn of(interactions: &Interactions) -> Self {
        let train = &interactions.train;
        // `ExplicitAls` makes `users_per_item` count every pair, not only those with a positive value.
        let user_counts = users_per_item(train, StoredModelKind::ExplicitAls);
        let positive_count = |user| {
            let (_, values) = train.row(user);
            values.iter().filter(|&&value| value > 0.0).count()
        };
        Self {
            by_user: RowLengths::of(train),
            by_item: RowLengths::from_fn(train.columns, |item| user_counts[item] as usize),
            positive_by_user: RowLengths::from_fn(train.rows(), positive_count),
            valid_pairs: interactions.valid.nonzeros(),
            final_fit: None,
        }
    }

    /// The outline for both stages of a run: validation and the final fit.
    pub fn of_run(loaded: &LoadedInteractions) -> Self {
        Self {
            final_fit: loaded.final_fit.as_ref().map(|final_fit| Box::new(Self::of(&final_fit.interactions))),
            ..Self::of(&loaded.interactions)
        }
    }

    /// The number of users, and the number of items.
    pub fn user_and_item_counts(&self) -> [usize; 2] {
        [self.by_user.row_count, self.by_item.row_count]
    }
}

/// The distribution of row lengths (numbers of nonzeros) in the interaction matrix, with a row per user or per item.
#[derive(Debug, Clone, PartialEq)]
pub struct RowLengths {
    pub row_count: usize,
    /// The number of nonzeros, which are user-item pairs.
    pub pair_count: usize,
    /// Each length that occurs, in ascending order, with its number of rows. It is `None` if the distribution is
    /// unknown.
    pub length_counts: Option<Vec<(usize, usize)>>,
}

impl RowLengths {
    pub fn of(matrix: &SparseRows) -> Self {
        Self::from_fn(matrix.rows(), |row| matrix.entry_range(row).len())
    }

    fn from_fn(rows: usize, length: impl Fn(usize) -> usize + Sync) -> Self {
        let add_to_histogram = |mut rows_by_length: Vec<usize>, (length, rows): (usize, usize)| {
            if length >= rows_by_length.len() {
                rows_by_length.resize(length + 1, 0);
            }
            rows_by_length[length] += rows;
            rows_by_length
        };
        let partial_histograms = (0..rows)
            .into_par_iter()
            .with_min_len(1 << 16)
            .map(|row| (length(row), 1))
            .fold(Vec::new, add_to_histogram);
        let rows_by_length =
            partial_histograms.reduce(Vec::new, |one, other| other.into_iter().enumerate().fold(one, add_to_histogram));
        let counts: Vec<(usize, usize)> =
            rows_by_length.into_iter().enumerate().filter(|&(_, rows)| rows > 0).collect();
        let pairs = counts.iter().map(|(length, rows)| length * rows).sum();
        Self { row_count: rows, pair_count: pairs, length_counts: Some(counts) }
    }

    /// The sum of `term(length)` over all rows, or `upper_bound` if the lengths are not known.
    pub fn sum_over_rows(&self, term: impl Fn(usize) -> usize, upper_bound: usize) -> usize {
        self.length_counts
            .as_ref()
            .map_or(upper_bound, |counts| counts.iter().map(|&(length, rows)| term(length) * rows).sum())
    }
}
