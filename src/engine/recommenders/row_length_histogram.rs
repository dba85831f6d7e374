//! A histogram of the row lengths (numbers of nonzeros) of the interaction matrix, by user or by item, for display in
//! the workbench.

use super::RowLengths;
use crate::data::SparseRows;
use crate::engine::progress::{RowBucket, Side};

/// The maximum row length of each bucket but the last.
const BUCKET_LIMITS: [usize; 5] = [8, 32, 128, 1024, 8192];

/// `side` says whether the rows of `matrix` are users or items. Training splits a long row into several work units, and
/// `work_unit_count` returns their number for a row of a given length.
pub fn row_length_buckets(side: Side, matrix: &SparseRows, work_unit_count: impl Fn(usize) -> usize) -> Vec<RowBucket> {
    let empty = RowBucket { side, shortest: u64::MAX, longest: 0, rows: 0, nonzeros: 0, work_units: 0 };
    let mut buckets = vec![empty; BUCKET_LIMITS.len() + 1];
    for (length, rows) in RowLengths::of(matrix).length_counts.into_iter().flatten() {
        let rows = rows as u64;
        let bucket = &mut buckets[BUCKET_LIMITS.partition_point(|&limit| limit < length)];
        bucket.shortest = bucket.shortest.min(length as u64);
        bucket.longest = length as u64;
        bucket.rows += rows;
        bucket.nonzeros += rows * length as u64;
        bucket.work_units += rows * work_unit_count(length) as u64;
    }
    buckets.retain(|bucket| bucket.rows > 0);
    buckets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_row_is_in_one_bucket() {
        let matrix = SparseRows::from_rows(300, [2, 8, 8, 300, 129].map(|length| (0..length).map(|item| (item, 1.0))));
        let histogram = row_length_buckets(Side::Items, &matrix, |length| length.div_ceil(100));
        let counts: Vec<_> = histogram
            .iter()
            .map(|bucket| (bucket.shortest, bucket.longest, bucket.rows, bucket.nonzeros, bucket.work_units))
            .collect();
        assert_eq!(counts, [(2, 8, 3, 18, 3), (129, 300, 2, 429, 5)]);
    }
}
