//! Divides a table's rows among the ranks of a distributed run.
//!
//! Every rank reads the target and splits all the rows, as a single process would. Only the features are divided: a
//! rank takes a contiguous range of the training rows and of the validation rows, and reads only the ranges of the file
//! that hold them.

use std::ops::Range;
use std::sync::Arc;

use blake3::hazmat::ChainingValue;

use super::split::SplitSet;
use crate::cluster::Communicator;
use crate::data::io::content::Content;
use crate::data::io::identity::combine_hashes;
use crate::data::{Dataset, Watch};
use crate::support::error::{Error, Result};

/// The rows whose features one rank reads.
#[derive(Debug, Clone)]
pub struct Share {
    pub communicator: Communicator,
    /// Positions among the training rows, and among the validation rows.
    pub train: Range<usize>,
    pub valid: Range<usize>,
}

impl Share {
    pub fn whole(data: &Dataset) -> Self {
        Self {
            communicator: Communicator::default(),
            train: 0..data.train_targets.len(),
            valid: 0..data.valid_targets.len(),
        }
    }

    /// `rows` has the training and validation row counts. For ranking, `ranking_queries` has each row's query, and no
    /// query is divided between ranks.
    pub fn new(communicator: &Communicator, rows: [usize; 2], ranking_queries: Option<&[u32]>) -> Result<Self> {
        let (trained, [mut train, mut valid]) = (rows[0], rows.map(|rows| communicator.rank_range_of(rows)));
        if let Some(queries) = ranking_queries {
            (train, valid) = (whole_queries(&queries[..trained], train)?, whole_queries(&queries[trained..], valid)?);
            if train.is_empty() {
                return Err(Error::input("lambdarank needs a training query for every rank. Use fewer ranks"));
            }
        }
        Ok(Self { communicator: communicator.clone(), train, valid })
    }

    /// Marks the other ranks' rows as skipped. Returns, for each file, the ascending ranges that hold this rank's rows.
    pub(in crate::data) fn claim(&self, files: &mut [Vec<SplitSet>]) -> Vec<Vec<Range<usize>>> {
        // Test rows are read only to be compared with the training rows.
        let test_rows = files.iter().flatten().filter(|side| **side == SplitSet::Test).count();
        let (rank_ranges, mut seen) =
            ([self.train.clone(), self.valid.clone(), self.communicator.rank_range_of(test_rows)], [0; 3]);
        let claim = |sides: &mut Vec<SplitSet>| {
            let mut spans: [Option<Range<usize>>; 3] = Default::default();
            for (row, side) in sides.iter_mut().enumerate() {
                let Some(part) =
                    [SplitSet::Train, SplitSet::Valid, SplitSet::Test].iter().position(|part| part == side)
                else {
                    continue;
                };
                match rank_ranges[part].contains(&seen[part]) {
                    true => spans[part].get_or_insert(row..row).end = row + 1,
                    false => *side = SplitSet::Skipped,
                }
                seen[part] += 1;
            }
            let mut spans = Vec::from_iter(spans.into_iter().flatten());
            spans.sort_unstable_by_key(|span| span.start);
            spans.dedup_by(|later, earlier| {
                let overlaps = later.start <= earlier.end;
                earlier.end = if overlaps { earlier.end.max(later.end) } else { earlier.end };
                overlaps
            });
            spans
        };
        files.iter_mut().map(claim).collect()
    }
}

/// Moves each end of `rows` forward to a query boundary. Queries are numbered in the order of their first rows.
fn whole_queries(queries: &[u32], rows: Range<usize>) -> Result<Range<usize>> {
    if !queries.is_sorted() {
        return Err(Error::input(
            "lambdarank on several ranks needs each query's rows side by side. Sort the table by data.query",
        ));
    }
    let start = |row: usize| row.checked_sub(1).map_or(0, |last| queries.partition_point(|&id| id <= queries[last]));
    Ok(start(rows.start)..start(rows.end))
}

/// Hashes the files cooperatively, each rank reading a share of the bytes. The result equals a single process's.
pub(in crate::data) fn hash_distributed(
    contents: &[Arc<Content>],
    communicator: &Communicator,
    watch: Watch,
) -> Result<String> {
    let lengths = Vec::from_iter(contents.iter().map(|content| content.len()));
    check_same_on_all_ranks(communicator, bytemuck::cast_slice(&lengths))?;
    let (rank_pieces, mut first) =
        (communicator.rank_range_of(contents.iter().map(|content| content.piece_count()).sum()), 0);
    let mut pieces: Vec<ChainingValue> = Vec::new();
    for content in contents {
        let within = |piece: usize| piece.saturating_sub(first).min(content.piece_count());
        pieces.extend(content.hash_pieces(within(rank_pieces.start)..within(rank_pieces.end), watch)?);
        first += content.piece_count();
    }
    let pieces = communicator.gather(&pieces)?.concat();
    let mut rest = &pieces[..];
    let of_file = |content: &Arc<Content>| {
        Content::combine_piece_hashes(rest.split_off(..content.piece_count()).unwrap_or_default())
    };
    Ok(combine_hashes(&Vec::from_iter(contents.iter().map(of_file))))
}

/// Refuses ranks whose copies of the data differ in their columns, their targets or their split.
pub(in crate::data) fn check_same_rows(data: &Dataset, communicator: &Communicator) -> Result<()> {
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
    let all = communicator.gather(local_bytes)?;
    all.iter().position(|other| *other != all[0]).map_or(Ok(()), |rank| {
        Err(Error::input(format!("rank {rank} sees other data than rank 0. Give every machine the same files")))
    })
}
