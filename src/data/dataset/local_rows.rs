//! Divides a table's rows among the MPI ranks of a distributed run.
//!
//! Every rank reads the whole target column and assigns every row to training, validation or testing, as a single
//! process would. Only the features are divided: a rank takes a contiguous range of the training rows and of the
//! validation rows, and reads only the ranges of the file that hold them.

use std::ops::Range;
use std::sync::Arc;

use blake3::hazmat::ChainingValue;

use super::split::SplitSet;
use crate::cluster::Communicator;
use crate::data::io::content::Content;
use crate::data::io::same_data::combine_hashes;
use crate::data::{Dataset, ProgressFn};
use crate::support::error::{Error, Result};

/// The rows whose features one MPI rank reads.
#[derive(Debug, Clone)]
pub struct MpiRankRows {
    pub communicator: Communicator,
    /// The rows that this rank reads, as positions among the training rows.
    pub train: Range<usize>,
    /// The rows that this rank reads, as positions among the validation rows.
    pub valid: Range<usize>,
}

impl MpiRankRows {
    /// All the rows, for a run with a single rank.
    pub fn all(data: &Dataset) -> Self {
        Self {
            communicator: Communicator::default(),
            train: 0..data.train_targets.len(),
            valid: 0..data.valid_targets.len(),
        }
    }

    /// `row_counts` has the numbers of training and validation rows. For learning to rank, `ranking_queries` has each
    /// row's query, and no query is divided between MPI ranks.
    pub fn new(communicator: &Communicator, row_counts: [usize; 2], ranking_queries: Option<&[u32]>) -> Result<Self> {
        let [train_count, _] = row_counts;
        let [mut train, mut valid] = row_counts.map(|rows| communicator.local_range_of(rows));
        if let Some(queries) = ranking_queries {
            (train, valid) =
                (align_to_queries(&queries[..train_count], train)?, align_to_queries(&queries[train_count..], valid)?);
            if train.is_empty() {
                return Err(Error::input("lambdarank needs a training query for every rank. Use fewer ranks"));
            }
        }
        Ok(Self { communicator: communicator.clone(), train, valid })
    }

    /// Marks the other ranks' rows as skipped. Returns, for each file, the ascending ranges that hold this rank's rows.
    pub(in crate::data) fn skip_other_ranks_rows(
        &self,
        assignments_by_file: &mut [Vec<SplitSet>],
    ) -> Vec<Vec<Range<usize>>> {
        // Test rows are divided too, though they are read only to check whether they duplicate training rows.
        let test_row_count =
            assignments_by_file.iter().flatten().filter(|split_set| **split_set == SplitSet::Test).count();
        // `rank_ranges` and `rows_seen` have an element for the training, validation and test sets, in that order.
        let rank_ranges = [self.train.clone(), self.valid.clone(), self.communicator.local_range_of(test_row_count)];
        let mut rows_seen = [0; 3];
        let skip_rows_in_file = |assignments: &mut Vec<SplitSet>| {
            // For each set, the smallest range of this file's rows that covers all of this rank's rows in the set.
            let mut spans: [Option<Range<usize>>; 3] = Default::default();
            for (row, split_set) in assignments.iter_mut().enumerate() {
                let Some(set_index) =
                    [SplitSet::Train, SplitSet::Valid, SplitSet::Test].iter().position(|set| set == split_set)
                else {
                    continue;
                };
                match rank_ranges[set_index].contains(&rows_seen[set_index]) {
                    true => spans[set_index].get_or_insert(row..row).end = row + 1,
                    false => *split_set = SplitSet::Skipped,
                }
                rows_seen[set_index] += 1;
            }
            let mut spans = Vec::from_iter(spans.into_iter().flatten());
            spans.sort_unstable_by_key(|span| span.start);
            // Merge the spans that overlap or touch.
            spans.dedup_by(|later, earlier| {
                let overlaps = later.start <= earlier.end;
                earlier.end = if overlaps { earlier.end.max(later.end) } else { earlier.end };
                overlaps
            });
            spans
        };
        assignments_by_file.iter_mut().map(skip_rows_in_file).collect()
    }
}

/// Moves each end of `rows` forward to a query boundary. Queries are numbered in the order of their first rows, so
/// `queries` is sorted exactly when each query's rows are adjacent.
fn align_to_queries(queries: &[u32], rows: Range<usize>) -> Result<Range<usize>> {
    if !queries.is_sorted() {
        return Err(Error::input(
            "lambdarank on several ranks needs each query's rows to be adjacent. Sort the table by data.query",
        ));
    }
    let next_boundary = |row: usize| {
        row.checked_sub(1).map_or(0, |previous_row| queries.partition_point(|&id| id <= queries[previous_row]))
    };
    Ok(next_boundary(rows.start)..next_boundary(rows.end))
}

/// Hashes the files cooperatively, each rank reading a slice of the bytes. The result is the same as the hash that a
/// single process would compute. `files` has the bytes of each file.
pub(in crate::data) fn hash_distributed(
    files: &[Arc<Content>],
    communicator: &Communicator,
    on_progress: ProgressFn,
) -> Result<String> {
    let lengths = Vec::from_iter(files.iter().map(|file| file.len()));
    check_same_on_all_ranks(communicator, bytemuck::cast_slice(&lengths))?;
    // Each file is hashed in fixed-size pieces, which are numbered consecutively across all the files.
    let local_pieces = communicator.local_range_of(files.iter().map(|file| file.piece_count()).sum());
    let mut first_piece = 0;
    let mut piece_hashes: Vec<ChainingValue> = Vec::new();
    for file in files {
        let clamp_to_file = |piece: usize| piece.saturating_sub(first_piece).min(file.piece_count());
        piece_hashes
            .extend(file.hash_pieces(clamp_to_file(local_pieces.start)..clamp_to_file(local_pieces.end), on_progress)?);
        first_piece += file.piece_count();
    }
    let piece_hashes = communicator.gather(&piece_hashes)?.concat();
    let mut remaining_hashes = &piece_hashes[..];
    let hash_file = |file: &Arc<Content>| {
        Content::combine_piece_hashes(remaining_hashes.split_off(..file.piece_count()).unwrap_or_default())
    };
    Ok(combine_hashes(&Vec::from_iter(files.iter().map(hash_file))))
}

/// Fails if the ranks' copies of the data differ in their columns, their targets or their split.
pub(in crate::data) fn check_ranks_have_same_data(data: &Dataset, communicator: &Communicator) -> Result<()> {
    if communicator.is_single_rank() {
        return Ok(());
    }
    let mut hasher = blake3::Hasher::new();
    hasher.update(format!("{:?} {:?}", data.features, data.target).as_bytes());
    for values in [&data.train_targets, &data.valid_targets].into_iter().chain(&data.weights) {
        hasher.update(bytemuck::cast_slice(values));
    }
    check_same_on_all_ranks(communicator, hasher.finalize().as_bytes())
}

fn check_same_on_all_ranks(communicator: &Communicator, local_bytes: &[u8]) -> Result<()> {
    let bytes_by_rank = communicator.gather(local_bytes)?;
    bytes_by_rank.iter().position(|other| *other != bytes_by_rank[0]).map_or(Ok(()), |rank| {
        Err(Error::input(format!("rank {rank} sees other data than rank 0. Give every machine the same files")))
    })
}
