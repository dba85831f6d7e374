//! Item-based nearest neighbours (item k-NN). With X the weighted user-item matrix, XᵀX holds the similarity of every
//! pair of items. It is computed for one block of items at a time, and each item keeps only its largest values.

mod blocks;
mod random_walk;
mod weights;

use std::ops::Range;
use std::time::{Duration, Instant};

pub use blocks::footprint;

use self::blocks::Blocks;
use super::device::ScoredIndex;
use super::item_weights::{ItemWeights, TrainingCost};
use super::timed_engine::TimedEngine;
use super::{Algorithm, DeviceBudget, InteractionsOutline, LearnedParameters, TrainingInput};
use crate::config::{NeighborParams, RecommenderParams, Similarity};
use crate::data::SparseRows;
use crate::engine::matrix::rows::SparseRowsRef;
use crate::engine::matrix::{Engine, Matrix};
use crate::engine::memory::{Footprint, Purpose};
use crate::engine::progress::{DataPass, MatrixProductsReport, NeighborStats, Progress, TrainingOutcome};
use crate::support::error::{Error, Result};
use crate::support::warning::{Warning, WarningKind};

const REPORT_PERIOD: Duration = Duration::from_millis(100);
/// The mean similarity of an item's first, second, … nearest neighbour is reported, up to this many neighbours.
const REPORTED_RANKS: usize = 200;

pub struct ItemNeighbors(pub NeighborParams);

impl Algorithm for ItemNeighbors {
    /// Computes every item's neighbours. All the work counts as one round, so a stopped run keeps no model.
    fn train(&self, input: TrainingInput) -> Result<(LearnedParameters, TrainingOutcome)> {
        let TrainingInput { device, ledger, interactions, params, observer, .. } = input;
        let started = Instant::now();
        let metrics = ItemWeights::resolve_metrics(params)?;
        let item_count = interactions.train.columns;
        let (by_user, by_item) = weights::weighted_matrices(&interactions.train, &self.0);
        let mut timed_engine = TimedEngine::new(device, ledger)?;
        let device_by_user = timed_engine.engine.upload_without_validation(Purpose::Pairs, (&by_user).into())?;
        let blocks = Blocks::new(&by_user, &by_item, &self.0, timed_engine.engine.accumulator_bytes(), ledger)?;
        let predicted_bytes = ledger.usage().total_bytes() + blocks.max_block_bytes;
        drop(by_user);
        let prepare_seconds = started.elapsed().as_secs_f64();

        let (started, mut last_report_time) = (Instant::now(), None::<Instant>);
        // `top_k` counts each item's similarity to itself, which is dropped.
        let max_neighbors = blocks.top_k - 1;
        let mut accumulator = NeighborAccumulator::new(
            item_count,
            max_neighbors,
            /* normalises */ self.0.similarity == Similarity::Rp3Beta,
        );
        for items in blocks.ranges {
            if observer.should_stop() {
                return Err(Error::Interrupted);
            }
            let block = upload_rows(&timed_engine.engine, &by_item, items.clone())?;

            let step_started = Instant::now();
            let similarities = timed_engine.engine.multiply(&block, &device_by_user)?;
            // For the timing report, each step has a name, a description, a start time and the bytes that it touched.
            timed_engine.record_step(
                "XᵀX",
                "sparse × sparse",
                step_started,
                block.bytes() + device_by_user.bytes() + similarities.bytes(),
            );
            let step_started = Instant::now();
            let top_similarities = timed_engine.engine.largest_in_rows(&similarities, blocks.top_k)?;
            timed_engine.record_step(
                "top",
                "of each row",
                step_started,
                similarities.bytes() + (size_of::<u64>() * items.len() * blocks.top_k) as u64,
            );
            accumulator.add(top_similarities, similarities.stored_value_count());

            let is_last_block = items.end == item_count;
            if is_last_block || last_report_time.is_none_or(|last| last.elapsed() > REPORT_PERIOD) {
                let (times, neighbor_stats) = (timed_engine.times.clone(), Some(accumulator.stats()));
                observer.report(Progress::MatrixProducts(MatrixProductsReport {
                    times,
                    spectrum: None,
                    neighbor_stats,
                }));
                // This pass reports its progress in items, which are the rows of `by_item`.
                observer.report(Progress::Preparing {
                    pass: DataPass::Comparing,
                    rows: items.end as u64,
                    total_rows: item_count as u64,
                    memory: ledger.usage(),
                });
                last_report_time = Some(Instant::now());
            }
        }
        let train_seconds = started.elapsed().as_secs_f64();

        let weights = ItemWeights { matrix: accumulator.neighbors };
        let cost = TrainingCost { prepare_seconds, train_seconds, predicted_bytes };
        let mut outcome = weights.evaluate(ledger, interactions, params, &metrics, cost, observer)?;
        if weights.matrix.nonzeros() == 0 {
            outcome.warnings.insert(
                0,
                Warning::new(WarningKind::WeakModel, "no user has two items in training, so no item has a neighbour"),
            );
        }
        Ok((LearnedParameters::ItemWeights(weights), outcome))
    }

    fn footprint(&self, outline: &InteractionsOutline, _: &RecommenderParams, budget: DeviceBudget) -> Footprint {
        footprint(outline, &self.0, budget.memory_model.accumulator_bytes(), budget.free_bytes)
    }

    fn words_per_user_or_item(&self, outline: &InteractionsOutline) -> usize {
        let [users, items] = outline.user_and_item_counts();
        // Each neighbour takes two 32-bit words: its index and its similarity.
        2 * items * items.min(self.0.neighbors as usize) / (users + items).max(1)
    }

    fn tuning_advice(&self) -> &'static str {
        "another model.rp3_beta, model.neighbors or model.similarity"
    }
}

/// Uploads these rows of `matrix` as a CSR matrix of their own, whose row starts begin at 0.
fn upload_rows(engine: &Engine, matrix: &SparseRows, rows: Range<usize>) -> Result<Matrix> {
    let entries = matrix.starts[rows.start] as usize..matrix.starts[rows.end] as usize;
    let starts = Vec::from_iter(matrix.starts[rows.start..=rows.end].iter().map(|start| start - entries.start as u64));
    let (indices, values) = (&matrix.indices[entries.clone()], &matrix.values[entries]);
    engine.upload_without_validation(
        Purpose::Products,
        SparseRowsRef { columns: matrix.columns, starts: &starts, indices, values },
    )
}

/// Accumulates the neighbours of the items processed so far.
struct NeighborAccumulator {
    /// A row for each item so far, with its neighbours and their similarities.
    neighbors: SparseRows,
    max_neighbors: usize,
    /// Whether each item's kept similarities are scaled to sum to 1.
    normalises: bool,
    block_count: u64,
    /// The number of nonzero similarities between different items, before only the largest were kept.
    similarity_count: u64,
    /// Entry k has the sum of the items' similarities to their k-th nearest neighbours, and the number of terms in it.
    similarity_sums_by_rank: Vec<(f64, u64)>,
}

impl NeighborAccumulator {
    fn new(item_count: usize, max_neighbors: usize, normalises: bool) -> Self {
        let no_rows = [[]; 0];
        Self {
            neighbors: SparseRows::from_rows(item_count, no_rows),
            max_neighbors,
            normalises,
            block_count: 0,
            similarity_count: 0,
            similarity_sums_by_rank: vec![(0.0, 0); max_neighbors.min(REPORTED_RANKS)],
        }
    }

    /// Adds the largest similarities of the next block of items. `nonzeros` is the number of similarities that the
    /// block had before the largest were selected.
    fn add(&mut self, top_similarities: Vec<Vec<ScoredIndex>>, nonzeros: usize) {
        self.block_count += 1;
        // Each nonempty row includes the item's similarity to itself, which is not counted.
        let self_similarity_count = top_similarities.iter().filter(|row| !row.is_empty()).count();
        self.similarity_count += (nonzeros - self_similarity_count) as u64;
        for mut item_neighbors in top_similarities {
            let item = self.neighbors.rows() as u32;
            item_neighbors.retain(|&(other, similarity)| other != item && similarity > 0.0);
            item_neighbors.truncate(self.max_neighbors);
            if self.normalises {
                let total: f64 = item_neighbors.iter().map(|&(_, similarity)| f64::from(similarity)).sum();
                item_neighbors
                    .iter_mut()
                    .for_each(|(_, similarity)| *similarity = (f64::from(*similarity) / total) as f32);
            }
            for ((sum, count), &(_, similarity)) in self.similarity_sums_by_rank.iter_mut().zip(&item_neighbors) {
                *sum += f64::from(similarity);
                *count += 1;
            }
            item_neighbors.sort_unstable_by_key(|&(other, _)| other);
            self.neighbors.indices.extend(item_neighbors.iter().map(|&(other, _)| other));
            self.neighbors.values.extend(item_neighbors.iter().map(|&(_, similarity)| similarity));
            self.neighbors.starts.push(self.neighbors.indices.len() as u64);
        }
    }

    fn stats(&self) -> NeighborStats {
        let means = self
            .similarity_sums_by_rank
            .iter()
            .filter(|(_, count)| *count > 0)
            .map(|&(sum, count)| (sum / count as f64) as f32);
        let (items, kept_pairs) = (self.neighbors.rows() as u64, self.neighbors.nonzeros() as u64);
        NeighborStats {
            items,
            blocks: self.block_count,
            found_pairs: self.similarity_count,
            kept_pairs,
            mean_similarity_by_rank: means.collect(),
        }
    }
}
