//! Groups rows by query, and computes NDCG and MAP. `kernels/trees/ranking.cu` computes the same scores on a GPU.

use std::f32::consts::LN_2;
use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::descending_margin_key;
use crate::config::RankingMeasure;
use crate::support::math;
use crate::support::slices::split_by_lengths;

/// The query groups of a learning-to-rank data set.
#[derive(Debug, Clone, Default)]
pub struct Queries {
    /// Each row's query. Queries are numbered in order of first occurrence.
    pub query_of_row: Vec<u32>,
    /// Where each query begins when rows are grouped by query, followed by the number of rows.
    pub starts: Vec<u32>,
    /// The DCG discount of each rank, up to the length of the longest query.
    pub discounts: Vec<f32>,
    /// The row indices, sorted by query.
    rows_by_query: Vec<u32>,
}

/// 2^relevance − 1, for integer relevances from 0 to 31. The power is built by writing a float's exponent field, which
/// starts at bit 23 and has a bias of 127.
#[inline(always)]
pub fn dcg_gain(relevance: f32) -> f32 {
    f32::from_bits((relevance as u32 + 127) << 23) - 1.0
}

impl Queries {
    /// `ids` has each row's query id.
    pub fn new(ids: &[u32]) -> Self {
        let mut query_by_id = FxHashMap::default();
        let query_of_id = |&id: &u32| {
            let next_query = query_by_id.len() as u32;
            *query_by_id.entry(id).or_insert(next_query)
        };
        let query_of_row: Vec<u32> = ids.iter().map(query_of_id).collect();
        let mut rows_by_query: Vec<u32> = (0..ids.len() as u32).collect();
        rows_by_query.par_sort_by_key(|&row| query_of_row[row as usize]);
        let (mut starts, mut max_length) = (vec![0], 0);
        for rows in rows_by_query.chunk_by(|&a, &b| query_of_row[a as usize] == query_of_row[b as usize]) {
            starts.push(starts[starts.len() - 1] + rows.len() as u32);
            max_length = max_length.max(rows.len());
        }
        let discounts = (0..max_length).map(|rank| LN_2 / math::ln((rank + 2) as f32)).collect();
        Self { query_of_row, starts, discounts, rows_by_query }
    }

    pub fn count(&self) -> usize {
        self.starts.len().saturating_sub(1)
    }

    /// The queries that a range of rows covers. Each query's rows must be contiguous.
    pub fn covered_by(&self, rows: Range<usize>) -> Range<usize> {
        let queries = self.query_of_row.get(rows).unwrap_or_default();
        queries.first().zip(queries.last()).map_or(0..0, |(&first, &last)| first as usize..last as usize + 1)
    }

    pub fn rows_of(&self, query: usize) -> &[u32] {
        &self.rows_by_query[self.starts[query] as usize..self.starts[query + 1] as usize]
    }

    /// Splits an array that is grouped by query into one slice for each query.
    pub fn split_by_query<'a, T>(&self, values: &'a mut [T]) -> Vec<&'a mut [T]> {
        split_by_lengths(values, self.starts.windows(2).map(|ends| (ends[1] - ends[0]) as usize))
    }

    /// Fills `keys` with the [`descending_margin_key`]s of one query's rows, best first.
    pub fn sort_by_margin(&self, query: usize, margins: &[f32], keys: &mut [u64]) {
        keys.iter_mut()
            .zip(self.rows_of(query))
            .for_each(|(key, &row)| *key = descending_margin_key(margins[row as usize], row));
        keys.sort_unstable();
    }

    /// Gives each row the mean weight of its query.
    pub(super) fn average_weights_by_query(&self, weights: &mut [f32]) {
        if weights.is_empty() {
            return;
        }
        for query in 0..self.count() {
            let rows = self.rows_of(query);
            let total = super::ExactSum::of_terms(rows.len(), |index| weights[rows[index] as usize]).value();
            rows.iter().for_each(|&row| weights[row as usize] = (total / rows.len() as f64) as f32);
        }
    }

    /// Each query's score if its rows were in the ideal order: its DCG for NDCG, or its sum of precisions for MAP.
    pub fn ideal_scores(&self, labels: &[f32], measure: RankingMeasure, k: usize) -> Vec<f32> {
        let ideal_score = |query: usize| {
            let mut sorted_labels: Vec<_> = self.rows_of(query).iter().map(|&row| labels[row as usize]).collect();
            sorted_labels.sort_unstable_by(|a, b| b.total_cmp(a));
            let ideal_term = |(&label, &discount): (&f32, &f32)| match measure {
                RankingMeasure::Ndcg => f64::from(dcg_gain(label)) * f64::from(discount),
                // MAP: in the ideal order, the precision at every relevant row is 1.
                _ => f64::from(label > 0.0),
            };
            sorted_labels.iter().zip(&self.discounts).take(k).map(ideal_term).sum::<f64>() as f32
        };
        (0..self.count()).into_par_iter().map(ideal_score).collect()
    }

    /// One query's NDCG or average precision. If rows have equal margins, it is the mean over all their possible
    /// orders. `keys` are from [`Self::sort_by_margin`]. A query with no relevant row scores 0, and does not count in
    /// the mean over the queries.
    pub(super) fn score_query(
        &self,
        measure: RankingMeasure,
        k: usize,
        keys: &[u64],
        labels: &[f32],
        ideal_score: f32,
    ) -> f32 {
        if ideal_score == 0.0 {
            return 0.0;
        }
        let (mut first_rank, mut relevant_so_far, mut total) = (0, 0.0, 0.0);
        // A key's high 32 bits encode the margin, and its low 32 bits are the row.
        for tied_keys in keys.chunk_by(|a, b| a >> 32 == b >> 32) {
            let (mut total_gain, mut relevant_count, tied_row_count) = (0.0, 0.0, tied_keys.len() as f64);
            for label in tied_keys.iter().map(|&key| labels[key as u32 as usize]) {
                total_gain += f64::from(dcg_gain(label));
                relevant_count += f64::from(label > 0.0);
            }
            // Given that one row of the tie is relevant, the chance that a second row of it is relevant too.
            let other_relevant_chance =
                if tied_row_count > 1.0 { (relevant_count - 1.0) / (tied_row_count - 1.0) } else { 0.0 };
            for rank in first_rank..k.min(first_rank + tied_keys.len()) {
                total += match measure {
                    RankingMeasure::Ndcg => total_gain / tied_row_count * f64::from(self.discounts[rank]),
                    // MAP: the chance that the row at this rank is relevant, times the expected precision if it is.
                    _ => {
                        relevant_count / tied_row_count
                            * (relevant_so_far + (rank - first_rank) as f64 * other_relevant_chance + 1.0)
                            / (rank + 1) as f64
                    }
                };
            }
            (first_rank, relevant_so_far) = (first_rank + tied_keys.len(), relevant_so_far + relevant_count);
            if first_rank >= k {
                break;
            }
        }
        total as f32 / ideal_score
    }
}
