//! Applies a graph filter to blocks of users on a device, and selects their top items there.
//!
//! A block is a dense matrix with a row for each item and a column for each user, so that multiplying by the linear
//! filter P = R̃ᵀR̃ is two products of a sparse matrix and a row-major dense one. R̃ is the normalised user-item
//! matrix. A signal is a value for each item (or user), as in graph signal processing. The columns of V are
//! R̃'s leading right singular vectors, D has the item degrees, and F = D^−½ V Vᵀ D^½ is the low-pass filter.

use rayon::prelude::*;

use super::GraphFilter;
use super::sizes::GraphFilterSizes;
use crate::engine::matrix::device::Entry;
use crate::engine::matrix::keys::ScoredIndex;
use crate::engine::matrix::{Engine, Matrix};
use crate::engine::memory::Purpose;
use crate::engine::progress::ProductTime;
use crate::engine::recommenders::item_weights::{UserItemValues, positive_items};
use crate::engine::recommenders::timed_engine::TimedEngine;
use crate::support::error::Result;

pub struct FilterRanker<'a> {
    filter: &'a GraphFilter,
    timed_engine: TimedEngine,
    /// R̃ and its transpose.
    by_user: Matrix,
    by_item: Matrix,
    /// D^½ V: the leading right singular vectors of R̃, with each item's row scaled by the square root of its degree.
    scaled_vectors: Matrix,
    /// Added to each item's score. It is 0 for an item that may be recommended, and negative infinity for any other.
    item_mask: Matrix,
}

/// The workspace for one block of users.
struct UserBlockWorkspace {
    /// The number of users, and so of columns.
    user_count: usize,
    /// Items × users. It holds each step's input and output in turn, and ends with the scores.
    signal: Matrix,
    /// Items × users: the scores before sharpening.
    smoothed: Matrix,
    /// R̃ times `signal`. It has a row for each training user, and a column for each of the block's users.
    user_signal: Matrix,
    /// A row for each of the block's users: the user's history, projected on the singular vectors.
    coordinates: Matrix,
}

impl<'a> FilterRanker<'a> {
    /// `allowed` has a flag for each item, and `None` allows them all. An item with no edges is never recommended.
    pub fn new(engine: Engine, filter: &'a GraphFilter, allowed: Option<&[bool]>) -> Result<Self> {
        let graph = &filter.graph;
        let by_user = engine.upload_without_validation(Purpose::Pairs, (&graph.by_user).into())?;
        let by_item = engine.upload_without_validation(Purpose::Pairs, (&graph.by_item).into())?;
        let mut scaled_vectors = engine.zeros(Purpose::Factors, graph.item_count(), filter.singular_vectors.width)?;
        scaled_vectors.write(&filter.scaled_vectors())?;

        let is_recommendable =
            |item: usize| graph.has_edges(item as u32) && allowed.is_none_or(|allowed| allowed[item]);
        let mask_values =
            (0..graph.item_count()).map(|item| if is_recommendable(item) { 0.0 } else { f32::NEG_INFINITY });
        let mut item_mask = engine.zeros(Purpose::Metrics, graph.item_count(), 1)?;
        item_mask.write(&Vec::from_iter(mask_values))?;
        Ok(Self {
            filter,
            timed_engine: TimedEngine { engine, times: Vec::new() },
            by_user,
            by_item,
            scaled_vectors,
            item_mask,
        })
    }

    /// The top `k` items for each history, best first. `excluded` has the items to skip for each history.
    pub fn top_k(
        &mut self,
        histories: &[UserItemValues],
        excluded: &[&[u32]],
        k: usize,
    ) -> Result<Vec<Vec<ScoredIndex>>> {
        let k = k.min(self.filter.graph.item_count());
        if k == 0 || histories.is_empty() {
            return Ok(vec![Vec::new(); histories.len()]);
        }
        let mut block = self.new_block(histories.len(), k)?;
        let mut lists = Vec::with_capacity(histories.len());
        for (histories, excluded) in histories.chunks(block.user_count).zip(excluded.chunks(block.user_count)) {
            self.apply(histories, &mut block)?;
            let mut excluded_entries = Vec::new();
            for (column, items) in (0..).zip(excluded) {
                excluded_entries.extend(items.iter().map(|&item| Entry {
                    row: item,
                    column,
                    value: f32::NEG_INFINITY,
                }));
            }
            self.timed_engine.engine.set_entries(&mut block.signal, &excluded_entries)?;
            let top_items = self.timed_engine.engine.largest_in_columns(&block.signal, &self.item_mask, k)?;
            lists.extend(top_items.into_iter().take(histories.len()));
        }
        Ok(lists)
    }

    /// For each history, the scores of its own list of `items`.
    pub fn scores(&mut self, histories: &[UserItemValues], items: &[Vec<u32>]) -> Result<Vec<Vec<f32>>> {
        let mut block = self.new_block(histories.len(), /* k */ 0)?;
        let mut scores = Vec::with_capacity(histories.len());
        for (histories, items) in histories.chunks(block.user_count).zip(items.chunks(block.user_count)) {
            self.apply(histories, &mut block)?;
            let values = block.signal.read_values()?;
            for (column, items) in items.iter().enumerate() {
                scores.push(items.iter().map(|&item| values[item as usize * block.user_count + column]).collect());
            }
        }
        Ok(scores)
    }

    /// The time of each matrix product so far.
    pub(super) fn times(&self) -> &[ProductTime] {
        &self.timed_engine.times
    }

    fn new_block(&self, total_users: usize, k: usize) -> Result<UserBlockWorkspace> {
        let (engine, sizes) = (&self.timed_engine.engine, GraphFilterSizes::of(self.filter));
        let user_count = sizes.users_per_block(total_users, k, engine.free_bytes());
        Ok(UserBlockWorkspace {
            user_count,
            signal: engine.zeros(Purpose::Products, sizes.items, user_count)?,
            smoothed: engine.zeros(Purpose::Products, sizes.items, user_count)?,
            user_signal: engine.zeros(Purpose::Products, sizes.users, user_count)?,
            coordinates: engine.zeros(Purpose::Products, user_count, sizes.vector_width())?,
        })
    }

    /// Writes each history's scores to a column of `block.signal`. Any further columns must be ignored.
    fn apply(&mut self, histories: &[UserItemValues], block: &mut UserBlockWorkspace) -> Result<()> {
        let Self { filter, timed_engine, by_user, by_item, scaled_vectors, .. } = self;
        let UserBlockWorkspace { signal, smoothed, user_signal, coordinates, .. } = block;
        let mut entries = Vec::new();
        for (column, &history) in (0..).zip(histories) {
            entries.extend(positive_items(history).map(|(item, value)| Entry { row: item, column, value }));
        }
        timed_engine.engine.clear(signal)?;
        timed_engine.engine.set_entries(signal, &entries)?;

        // Smooth each history r to h = rP + β rF, where β is the weight of the low-pass filter.
        let projected: Vec<f32> = histories.par_iter().flat_map_iter(|&history| filter.project(history)).collect();
        coordinates.write(&projected)?;
        // `multiply` takes the product's name for the timing report, then the result, then the two operands. In the
        // names, X is R̃, S is a signal and C is `coordinates`.
        timed_engine.multiply("VC", smoothed, &*scaled_vectors, coordinates.t())?;
        timed_engine.multiply("XS", user_signal, &*by_user, &*signal)?;
        timed_engine.multiply("XᵀS", signal, &*by_item, &*user_signal)?;
        // `smoothed` becomes β × `smoothed` + `signal`.
        timed_engine.engine.scale_and_add(smoothed, filter.params.low_pass_weight as f32, signal)?;

        // Sharpen with strength s, by Horner's rule for the Taylor series: h − sP(h − (s/2)P(h − (s/3)P(…))).
        let order = if filter.params.sharpening > 0.0 { filter.params.sharpening_order } else { 0 };
        for power in (1..=order).rev() {
            let partial_sum = if power == order { &*smoothed } else { &*signal };
            timed_engine.multiply("XS", user_signal, &*by_user, partial_sum)?;
            timed_engine.multiply("XᵀS", signal, &*by_item, &*user_signal)?;
            timed_engine.engine.scale_and_add(
                signal,
                (-filter.params.sharpening / f64::from(power)) as f32,
                smoothed,
            )?;
        }
        if order == 0 {
            std::mem::swap(signal, smoothed);
        }
        Ok(())
    }
}
