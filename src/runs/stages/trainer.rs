//! Trains one boosted model at a time on a table's folds. A trainer belongs to one thread, and uses that thread's
//! `Session` (an open CPU or GPU device). It caches the folds that it has binned.

use std::sync::{Arc, Mutex, PoisonError};

use super::check_training_completed;
use super::folds::TrainedFold;
use crate::config::{FeaturesConfig, TreeParams};
use crate::data::{LoadedDataset, UnsplitRows};
use crate::engine::backend::Session;
use crate::engine::progress::{Observer, Progress, Round, TrainingOutcome};
use crate::engine::rounds::{Checkpoint, Checkpointing, TrainingPosition};
use crate::engine::trees::initial_state::training_metrics;
use crate::engine::trees::{BinnedTable, Model};
use crate::support::error::Result;

/// Binned folds stay on the device as long as they have at most this many cells (rows times columns) in total. The most
/// recently used fold always stays.
const MAX_CACHED_CELLS: usize = 128 << 20;
/// The maximum host memory for the binned tables that are shared between threads.
const MAX_SHARED_BYTES: usize = 1 << 30;

/// The number of binned folds of this size that each of `trainer_count` trainers may keep.
pub fn max_cached_folds(row_count: usize, feature_count: usize, trainer_count: usize) -> usize {
    // A row's targets and ids take about as much memory as this many cells.
    const ROW_OVERHEAD_IN_CELLS: usize = 24;
    let cells_per_fold = row_count * (feature_count + ROW_OVERHEAD_IN_CELLS);
    (MAX_CACHED_CELLS / trainer_count / cells_per_fold.max(1)).max(1)
}

/// The rows that a model learns from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TrainingRows {
    /// The training rows of the fold at this index.
    Fold(usize),
    /// The rows of the final fit, which trains again without holding out validation rows.
    All,
}

/// Everything that a binned table depends on, apart from the data itself.
#[derive(Clone, PartialEq)]
struct BinsKey {
    rows: TrainingRows,
    max_bins: u32,
    /// The settings of the engineered features, such as target encodings.
    features: FeaturesConfig,
}

/// A fold's rows, loaded and binned.
pub struct PreparedFold {
    key: BinsKey,
    pub loaded: LoadedDataset,
    pub binned: BinnedTable,
}

/// Binned folds in host memory, shared between threads. The first thread that needs a fold fits its engineered features
/// (such as target encodings) and bins it. The other threads copy the result.
#[derive(Default)]
pub struct SharedBins {
    /// Oldest first. A fold's slot is locked while the fold is being binned. The slot stays empty if binning fails.
    slots: Mutex<Vec<(BinsKey, BinsSlot)>>,
}

/// Holds one binned fold, serialised to bytes. It is empty until the fold has been binned.
type BinsSlot = Arc<Mutex<Vec<u8>>>;

impl SharedBins {
    /// Finds or adds the slot for `key`. Before adding one, evicts the oldest slots until the rest fit in
    /// `MAX_SHARED_BYTES`.
    fn slot(&self, key: &BinsKey) -> BinsSlot {
        let mut slots = self.slots.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, slot)) = slots.iter().find(|(slot_key, _)| slot_key == key) {
            return slot.clone();
        }
        let slot_bytes = |slot: &Mutex<Vec<u8>>| slot.try_lock().map_or(0, |bytes| bytes.len());
        while slots.iter().map(|(_, slot)| slot_bytes(slot)).sum::<usize>() > MAX_SHARED_BYTES {
            slots.remove(0);
        }
        let slot = BinsSlot::default();
        slots.push((key.clone(), slot.clone()));
        slot
    }
}

pub struct FoldTrainer<'a> {
    unsplit_rows: &'a UnsplitRows,
    pub session: &'a Session,
    shared_bins: Option<&'a SharedBins>,
    /// The number of trainers that work at the same time, including this one.
    trainer_count: usize,
    /// The least recently used comes first.
    prepared_folds: Vec<PreparedFold>,
}

impl<'a> FoldTrainer<'a> {
    pub fn new(unsplit_rows: &'a UnsplitRows, session: &'a Session) -> Self {
        Self { unsplit_rows, session, shared_bins: None, trainer_count: 1, prepared_folds: Vec::new() }
    }

    /// One of `trainer_count` trainers that work at the same time.
    pub fn for_pool(
        trainer_count: usize,
        shared_bins: &'a SharedBins,
        unsplit_rows: &'a UnsplitRows,
        session: &'a Session,
    ) -> Self {
        let shared_bins = (trainer_count > 1).then_some(shared_bins);
        Self { shared_bins, trainer_count, ..Self::new(unsplit_rows, session) }
    }

    /// Trains one fold, from the start or continuing from `earlier_training`.
    pub fn train_fold(
        &mut self,
        index: usize,
        params: &TreeParams,
        earlier_training: Option<TrainedFold>,
        observer: &mut dyn Observer,
    ) -> Result<TrainedFold> {
        let session = self.session;
        let is_last_fold = index + 1 == self.unsplit_rows.fold_count();
        let PreparedFold { loaded, binned, .. } = self.load_and_bin(TrainingRows::Fold(index), params, observer)?;
        // Only the last fold's learning curves are shown to the user. The other folds' curves are used only for early
        // stopping, which needs just the first metric.
        let mut params = params.clone();
        if !is_last_fold {
            params.metrics = training_metrics(&params, loaded.dataset.target.objective)?;
            params.metrics.truncate(1);
        }
        // The checkpoint leaves out any trees inherited from a warm-start model, since `params` supplies those.
        let (trees, curve) =
            earlier_training.map(|trained| (trained.model.into_own_trees(), trained.curve)).unwrap_or_default();
        let checkpoint = curve.last().map(|last_round| Checkpoint {
            position: TrainingPosition { last: last_round.clone(), best: None },
            state: trees,
        });
        let mut recorder = CurveRecorder { observer, curve };
        let (model, outcome) = session.boost(
            binned,
            &loaded.dataset,
            &params,
            Checkpointing { resume_from: checkpoint, save_to: None },
            &mut recorder,
        )?;
        check_training_completed(&outcome)?;
        Ok(TrainedFold { model, curve: recorder.curve })
    }

    /// Trains one boosted model on the final fit's rows. Also returns the number of those rows.
    pub fn fit_all_rows(
        &mut self,
        params: &TreeParams,
        observer: &mut dyn Observer,
    ) -> Result<(Model, TrainingOutcome, u64)> {
        let session = self.session;
        let PreparedFold { loaded, binned, .. } = self.load_and_bin(TrainingRows::All, params, observer)?;
        let (model, outcome) = session.boost(binned, &loaded.dataset, params, Checkpointing::default(), observer)?;
        check_training_completed(&outcome)?;
        Ok((model, outcome, loaded.dataset.train_targets.len() as u64))
    }

    /// Loads and bins `rows`, unless they are cached.
    pub fn load_and_bin(
        &mut self,
        rows: TrainingRows,
        params: &TreeParams,
        observer: &mut dyn Observer,
    ) -> Result<&PreparedFold> {
        let key = BinsKey { rows, max_bins: params.max_bins, features: params.features.clone() };
        let fold = match self.prepared_folds.iter().position(|fold| fold.key == key) {
            Some(position) => self.prepared_folds.remove(position),
            None => {
                self.evict_folds(params);
                let loaded = match rows {
                    TrainingRows::Fold(index) => self.unsplit_rows.build_fold(index)?,
                    TrainingRows::All => self.unsplit_rows.for_final_fit()?,
                };
                let binned = self.bin(&key, &loaded, params, observer)?;
                PreparedFold { key, loaded, binned }
            }
        };
        self.prepared_folds.push(fold);
        Ok(&self.prepared_folds[self.prepared_folds.len() - 1])
    }

    /// Frees the least recently used folds until there is room for one more of the same size.
    fn evict_folds(&mut self, params: &TreeParams) {
        let Some(PreparedFold { loaded: LoadedDataset { dataset, .. }, .. }) = self.prepared_folds.first() else {
            return;
        };
        let row_count = dataset.train_targets.len() + dataset.valid_targets.len();
        // Under a memory budget, keep only one fold at a time.
        let max_folds = if params.memory_budget.is_some() {
            1
        } else {
            max_cached_folds(row_count, dataset.features.len(), self.trainer_count)
        };
        let count_with_new_fold = self.prepared_folds.len() + 1;
        self.prepared_folds.drain(..count_with_new_fold.saturating_sub(max_folds));
    }

    /// Bins a fold, or restores it from `shared_bins` if it has already been binned.
    fn bin(
        &self,
        key: &BinsKey,
        loaded: &LoadedDataset,
        params: &TreeParams,
        observer: &mut dyn Observer,
    ) -> Result<BinnedTable> {
        let Some(shared_bins) = self.shared_bins else { return self.session.bin(&loaded.dataset, params, observer) };
        let slot = shared_bins.slot(key);
        let mut serialized_bins = slot.lock().unwrap_or_else(PoisonError::into_inner);
        if !serialized_bins.is_empty() {
            return self.session.restore_bins(&loaded.dataset, params, &mut serialized_bins.as_slice());
        }
        let binned = self.session.bin(&loaded.dataset, params, observer)?;
        let mut bytes = Vec::new();
        binned.write_to(&mut bytes)?;
        *serialized_bins = bytes;
        Ok(binned)
    }
}

/// Passes progress on to `observer`, and keeps each round's scores.
struct CurveRecorder<'a> {
    observer: &'a mut dyn Observer,
    curve: Vec<Round>,
}

impl Observer for CurveRecorder<'_> {
    fn report(&mut self, progress: Progress) {
        if let Progress::Round(round) = &progress {
            self.curve.push(round.clone());
        }
        self.observer.report(progress);
    }

    fn should_stop(&self) -> bool {
        self.observer.should_stop()
    }
}
