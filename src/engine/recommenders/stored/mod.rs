//! Stores a recommender in one safetensors file, with its user and item ids, the items' display names, and the
//! user-item pairs that it was trained on. A user's training pairs are that user's *history*.
//! `docs/reference/formats.md` describes the file.

mod agreement;
mod file;
mod header;
mod save;
#[cfg(test)]
pub mod tests;

use std::cmp::Ordering;
use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;

pub use agreement::{ModelAgreement, measure_agreement};
pub use file::is_recommender_file;
pub use header::ModelScalars;
use rayon::prelude::*;
pub use save::save;

use self::file::RecommenderFile;
use self::header::Tensor;
use super::graph::{GraphFilter, InteractionGraph};
use super::{Factors, ItemWeights};
use crate::data::{Ids, SparseRows};
use crate::engine::progress::Side;
use crate::support::error::{Error, Result};

// Tensors are read and written in the host's byte order, and safetensors is little-endian.
const _: () = assert!(cfg!(target_endian = "little"));

/// A recommender on disk. A user or an item is addressed by its position in the sorted ids. Only the requested rows are
/// read.
#[derive(Debug)]
pub struct StoredModel(RecommenderFile);

impl StoredModel {
    /// Opens the file, and reads only its header.
    pub fn open(path: &Path) -> Result<Self> {
        RecommenderFile::open(path).map(Self)
    }

    /// The model's hash, as [`save()`] returned it.
    pub fn hash(&self) -> &str {
        &self.0.header.hash
    }

    /// The parts of the model that are in the header rather than in tensors.
    pub fn scalars(&self) -> &ModelScalars {
        &self.0.header.scalars
    }

    /// The number of users, or of items.
    pub fn count(&self, side: Side) -> usize {
        match side {
            Side::Users => self.0.header.user_count,
            Side::Items => self.0.header.item_count,
        }
    }

    /// The range of all the users, or of all the items.
    pub fn full_range(&self, side: Side) -> Range<usize> {
        0..self.count(side)
    }

    /// Whether the items have display names.
    pub fn has_item_names(&self) -> bool {
        self.0.span(Tensor::ItemNameEnds).bytes > 0
    }

    /// The position of the user or item that has exactly this id.
    pub fn position(&self, side: Side, id: &str) -> Result<Option<usize>> {
        binary_search_ids(self.count(side), id, |position| self.id(side, position))
    }

    pub fn id(&self, side: Side, position: usize) -> Result<String> {
        // `text` is all the ids concatenated, and here there is only one.
        Ok(self.ids(side, position..position + 1)?.text)
    }

    pub fn ids(&self, side: Side, rows: Range<usize>) -> Result<Ids> {
        match side {
            Side::Users => self.read_strings(Tensor::UserIdEnds, Tensor::UserIdText, rows),
            Side::Items => self.read_strings(Tensor::ItemIdEnds, Tensor::ItemIdText, rows),
        }
    }

    /// The display names of these items, if the model has any.
    pub fn display_names(&self, items: Range<usize>) -> Result<Option<Ids>> {
        self.has_item_names().then(|| self.read_strings(Tensor::ItemNameEnds, Tensor::ItemNameText, items)).transpose()
    }

    pub fn vectors(&self, side: Side, rows: Range<usize>) -> Result<Factors> {
        let tensor = if side == Side::Users { Tensor::UserFactors } else { Tensor::ItemFactors };
        let width = self.scalars().vector_width();
        Ok(Factors { width, values: self.0.read(tensor, (rows.start * width) as u64..(rows.end * width) as u64)? })
    }

    /// The training pairs of these users.
    pub fn histories(&self, users: Range<usize>) -> Result<SparseRows> {
        self.read_sparse_rows([Tensor::HistoryEnds, Tensor::HistoryItems, Tensor::HistoryValues], users, "a history")
    }

    /// For each user-item pair in the histories, the number of times that it occurs in the interaction log. The counts
    /// are stored only for the buy-again baseline, and for a model that was evaluated with seen items allowed.
    pub fn history_interaction_counts(&self) -> Result<Option<Vec<u32>>> {
        let pair_count = self.0.span(Tensor::HistoryInteractionCounts).bytes / size_of::<u32>() as u64;
        (pair_count > 0).then(|| self.0.read(Tensor::HistoryInteractionCounts, 0..pair_count)).transpose()
    }

    /// Whether the file has the held-out user-item pairs that the model was evaluated on.
    pub fn has_held_out(&self) -> bool {
        self.0.span(Tensor::HeldOutEnds).bytes > 0
    }

    /// These users' held-out user-item pairs. [`Self::has_held_out`] must be true.
    pub fn held_out_pairs(&self, users: Range<usize>) -> Result<SparseRows> {
        self.read_sparse_rows(
            [Tensor::HeldOutEnds, Tensor::HeldOutItems, Tensor::HeldOutValues],
            users,
            "a held-out list",
        )
    }

    /// The position in the model of each of `ids`, or `None` for an id that the model lacks.
    pub fn positions(&self, side: Side, ids: &Ids) -> Result<Vec<Option<u32>>> {
        let stored_ids = self.ids(side, self.full_range(side))?;
        let find = |index: usize| {
            Ok(binary_search_ids(stored_ids.len(), ids.get(index), |other| Ok(stored_ids.get(other)))?
                .map(|position| position as u32))
        };
        (0..ids.len()).into_par_iter().map(find).collect()
    }

    /// For each of these users, the items that the user has in the interaction log but not in the training pairs,
    /// ascending.
    pub fn non_training_items(&self, users: Range<usize>) -> Result<Vec<Vec<u32>>> {
        if self.0.span(Tensor::NonTrainingEnds).bytes == 0 {
            return Ok(vec![Vec::new(); users.len()]);
        }
        let (entry_range, ends) = self.read_row_offsets(Tensor::NonTrainingEnds, users)?;
        let items: Vec<u32> = self.0.read(Tensor::NonTrainingItems, entry_range)?;
        let starts = std::iter::once(0).chain(ends.iter().copied());
        let rows: Vec<_> =
            starts.zip(&ends).map(|(start, &end)| items[start as usize..end as usize].to_vec()).collect();
        if !rows.iter().all(|row| self.is_valid_item_list(row)) {
            return Err(self.0.damage_error("a list of seen items has items that the model lacks"));
        }
        Ok(rows)
    }

    /// The items of a user who is in the interaction log but has no training pair. `None` if no such user has exactly
    /// this id.
    pub fn items_of_non_training_user(&self, id: &str) -> Result<Option<Vec<u32>>> {
        let count = self.0.span(Tensor::NonTrainingUserIdEnds).bytes as usize / size_of::<u64>();
        let id_at = |index| {
            Ok(self.read_strings(Tensor::NonTrainingUserIdEnds, Tensor::NonTrainingUserIdText, index..index + 1)?.text)
        };
        let Some(position) = binary_search_ids(count, id, id_at)? else { return Ok(None) };
        // In `NonTrainingEnds`, the rows of the users with no training pair follow those of the model's users.
        let row = self.count(Side::Users) + position;
        Ok(self.non_training_items(row..row + 1)?.pop())
    }

    /// Whether `items` is strictly ascending, and has only positions of the model's items.
    fn is_valid_item_list(&self, items: &[u32]) -> bool {
        items.is_sorted_by(|a, b| a < b) && items.last().is_none_or(|&last| (last as usize) < self.count(Side::Items))
    }

    /// The neighbours of these items, with their similarities. Only an item-to-item nearest neighbours model
    /// has any.
    pub fn neighbors(&self, items: Range<usize>) -> Result<SparseRows> {
        let tensors = [Tensor::NeighborEnds, Tensor::NeighborItems, Tensor::NeighborScores];
        self.read_sparse_rows(tensors, items, "a list of neighbours")
    }

    /// Every item's neighbours.
    pub fn item_weights(&self) -> Result<ItemWeights> {
        Ok(ItemWeights { matrix: self.neighbors(self.full_range(Side::Items))? })
    }

    /// Builds the graph filter, which requires reading every user's history.
    pub fn graph_filter(&self) -> Result<GraphFilter> {
        Ok(GraphFilter {
            params: self.scalars().graph_filter.ok_or_else(|| Error::other("the model is not a graph filter"))?,
            graph: InteractionGraph::new(&self.histories(self.full_range(Side::Users))?),
            svd_rank: self.scalars().factor_count,
            singular_vectors: self.vectors(Side::Items, self.full_range(Side::Items))?,
        })
    }

    /// Reads rows of a CSR matrix whose columns are items. `row_description` describes one row, for an error message.
    fn read_sparse_rows(
        &self,
        [ends_tensor, items_tensor, values_tensor]: [Tensor; 3],
        rows: Range<usize>,
        row_description: &str,
    ) -> Result<SparseRows> {
        let (entry_range, ends) = self.read_row_offsets(ends_tensor, rows)?;
        let matrix = SparseRows {
            columns: self.count(Side::Items),
            starts: std::iter::once(0).chain(ends).collect(),
            indices: self.0.read(items_tensor, entry_range.clone())?,
            values: self.0.read(values_tensor, entry_range)?,
        };
        if !(0..matrix.rows()).all(|row| self.is_valid_item_list(&matrix.indices[matrix.entry_range(row)])) {
            return Err(self.0.damage_error(&format!("{row_description} has items that the model lacks")));
        }
        Ok(matrix)
    }

    /// For each item, the number of users whose pair with it has a positive value. With explicit ratings, every rating
    /// counts.
    pub fn popularity(&self) -> Result<Vec<u32>> {
        self.0.read(Tensor::Popularity, 0..self.count(Side::Items) as u64)
    }

    /// For each item, the number of users who interacted with it in the interaction log's last week. `None` if the
    /// interaction log had no times.
    pub fn recent_popularity(&self) -> Result<Option<Vec<u32>>> {
        let has_times = self.0.span(Tensor::RecentPopularity).bytes > 0;
        has_times.then(|| self.0.read(Tensor::RecentPopularity, 0..self.count(Side::Items) as u64)).transpose()
    }

    /// Each item's score. Only the popularity baseline has these scores.
    pub fn popularity_baseline_scores(&self) -> Result<Vec<f32>> {
        self.0.read(Tensor::ItemScores, 0..self.count(Side::Items) as u64)
    }

    /// Copies the file to `out`, verifying it on the way. Damage is reported inside the returned `io::Error`.
    pub fn copy_to(&self, out: &mut dyn Write) -> io::Result<()> {
        self.0.copy_to(out)
    }

    fn read_strings(&self, ends_tensor: Tensor, text_tensor: Tensor, rows: Range<usize>) -> Result<Ids> {
        let (byte_range, ends) = self.read_row_offsets(ends_tensor, rows)?;
        match String::from_utf8(self.0.read(text_tensor, byte_range)?) {
            Ok(text) if ends.iter().all(|&end| text.is_char_boundary(end as usize)) => Ok(Ids { text, ends }),
            _ => Err(self.0.damage_error("an id or label is not UTF-8")),
        }
    }

    /// `ends_tensor` has the offset at which each row ends in another tensor, which holds the rows' contents. Returns
    /// the range that `rows` cover in that other tensor, and each row's end relative to the start of that range.
    fn read_row_offsets(&self, ends_tensor: Tensor, rows: Range<usize>) -> Result<(Range<u64>, Vec<u64>)> {
        // Also read the previous row's end, which is where `rows` start.
        let mut ends: Vec<u64> = self.0.read(ends_tensor, rows.start.saturating_sub(1) as u64..rows.end as u64)?;
        if !ends.is_sorted() {
            return Err(self.0.damage_error("its positions are out of order"));
        }
        let start = if rows.start > 0 { ends.remove(0) } else { 0 };
        let end = ends.last().map_or(start, |end| *end);
        ends.iter_mut().for_each(|end| *end -= start);
        Ok((start..end, ends))
    }
}

/// Binary search for `target_id` among `count` ids sorted as in [`Ids`]: by length, and then by bytes. `id_at` fetches
/// the id at a position.
pub fn binary_search_ids<Id: AsRef<str>>(
    count: usize,
    target_id: &str,
    id_at: impl Fn(usize) -> Result<Id>,
) -> Result<Option<usize>> {
    let (mut low, mut high) = (0, count);
    while low < high {
        let middle = low.midpoint(high);
        let middle_id = id_at(middle)?;
        match (middle_id.as_ref().len(), middle_id.as_ref()).cmp(&(target_id.len(), target_id)) {
            Ordering::Less => low = middle + 1,
            Ordering::Equal => return Ok(Some(middle)),
            Ordering::Greater => high = middle,
        }
    }
    Ok(None)
}
