//! Loads and bins a run's data, and trains on it. The prepared data outlives a run, so that a sweep's trials share it.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use super::background_load::BackgroundLoad;
use super::cache::BinCache;
use super::half_life::choose_half_life;
use super::later_stage_data::LaterStageData;
use super::reporter::Reporter;
use super::stopping::StopRequests;
use crate::cluster::Communicator;
use crate::config::{Config, HalfLife};
use crate::data::{
    self, FinalFitInteractions, LoadedDataset, LoadedInteractions, ProgressFn, StepProgress, UnsplitRows,
};
use crate::engine::backend::{DataDimensions, Session};
use crate::engine::progress::TrainingOutcome;
use crate::engine::recommenders::{self, stored};
use crate::engine::rounds::Checkpointing;
use crate::engine::trees::{self, BinnedTable};
use crate::runs::plan::DataOutline;
use crate::runs::stages::{Folds, TrainerPoolPlan, fit_final, predict_last_fold};
use crate::runs::store::checkpoint::StoredCheckpoint;
use crate::runs::store::{RECOMMENDER_MODEL_FILE, TREE_MODEL_FILE};
use crate::runs::{HeldOut, ProgressDisplay, Record, Store, resolve_recommender_defaults, resolve_tree_defaults};
use crate::support::error::{Error, Result};
use crate::support::files;

pub struct PreparedData {
    data: Data,
    /// The binned table, and the `model.max_bins` that it was binned with.
    binned: Option<(u32, BinnedTable)>,
    /// A table's rows before they were split, for the later stages. `None` if the table came from the cache.
    rows: Option<UnsplitRows>,
    cache: BinCache,
    /// The loading time, which is attributed to the first run that uses the data.
    load_seconds: f64,
}

/// The part of [`PreparedData`] that needs no device, and so can be made on any thread.
pub struct LoadedData {
    data: Data,
    rows: Option<UnsplitRows>,
    cache: BinCache,
    load_seconds: f64,
}

enum Data {
    Table(Box<LoadedDataset>),
    /// An interaction log. It is shared because a recommender's file includes its interactions, and a sweep saves one
    /// trial's model while the next trial trains.
    Interactions(Arc<LoadedInteractions>),
}

/// Every row that a run's final fit learns from.
pub enum FinalFitData<'a> {
    Table(&'a UnsplitRows),
    Interactions(Arc<FinalFitInteractions>),
}

/// The results of training, before they are saved.
pub struct TrainedModel {
    model: Model,
    pub outcome: TrainingOutcome,
    /// The final checkpoint: the state that resuming needs in addition to the model.
    pub final_checkpoint: Option<StoredCheckpoint>,
    /// Whether the bins came from the bin cache.
    pub was_data_cached: bool,
    /// The predictions for a table's validation rows, if it has any. The model is saved even if predicting failed.
    pub held_out_predictions: Option<Result<HeldOut>>,
}

enum Model {
    Trees(Box<trees::Model>),
    /// A recommender from the validation stage, with the interactions that it was trained on.
    Recommender(recommenders::Model, Arc<LoadedInteractions>),
    FinalFitRecommender(recommenders::Model, Arc<FinalFitInteractions>),
}

impl LoadedData {
    pub fn load(
        config: &Config,
        mut cache: BinCache,
        communicator: &Communicator,
        on_progress: ProgressFn,
    ) -> Result<Self> {
        let _span = tracing::info_span!("load", path = ?config.data.path).entered();
        let start_time = Instant::now();
        let (data, rows) = if config.model.kind.uses_interactions() {
            (Data::Interactions(Arc::new(data::load_interactions(config, on_progress)?)), None)
        } else if communicator.is_single_rank() {
            let (loaded, rows) = cache.load(config, on_progress)?;
            (Data::Table(Box::new(loaded)), rows)
        } else {
            let rows = UnsplitRows::read_distributed(config, communicator, on_progress)?;
            // A run trains its last cross-validation fold first. A single split counts as one fold.
            (Data::Table(Box::new(rows.build_last_fold()?)), Some(rows))
        };
        Ok(Self { data, rows, cache, load_seconds: start_time.elapsed().as_secs_f64() })
    }
}

impl PreparedData {
    /// Loads the data, reporting progress to `display`. Returns early if the worker is asked to stop.
    pub fn load(
        config: &Config,
        cache: BinCache,
        communicator: &Communicator,
        stop: &StopRequests,
        display: &mut dyn ProgressDisplay,
    ) -> Result<Self> {
        LoadedData::load(config, cache, communicator, &mut progress_callback(stop, display)).map(Self::new)
    }

    /// Like [`Self::load`], for a load that has already begun.
    pub fn finish_loading(
        load: BackgroundLoad<LoadedData>,
        stop: &StopRequests,
        display: &mut dyn ProgressDisplay,
    ) -> Result<Self> {
        load.finish(&mut progress_callback(stop, display)).map(Self::new)
    }

    fn new(LoadedData { data, rows, cache, load_seconds }: LoadedData) -> Self {
        Self { data, binned: None, rows, cache, load_seconds }
    }

    /// Frees the bins and the validation stage's data, and keeps what the later stages need.
    pub fn into_later_stage_data(self) -> LaterStageData {
        match self.data {
            Data::Table(_) => LaterStageData::of_table(self.rows),
            Data::Interactions(loaded) => LaterStageData::of_interactions(&loaded),
        }
    }

    /// `None` for an interaction log.
    pub fn feature_count(&self) -> Option<usize> {
        let Data::Table(loaded) = &self.data else { return None };
        Some(loaded.dataset.features.len())
    }

    /// `None` for a table.
    pub fn loaded_interactions(&self) -> Option<&LoadedInteractions> {
        if let Data::Interactions(loaded) = &self.data { Some(loaded) } else { None }
    }

    pub fn data_hash(&self) -> &str {
        match &self.data {
            Data::Table(loaded) => &loaded.data_hash,
            Data::Interactions(loaded) => &loaded.hash,
        }
    }

    /// The sizes that the memory plan needs, for an interaction log. `None` for a table, which would need a pass over
    /// its rows.
    pub fn interaction_dimensions(&self) -> Option<DataOutline> {
        let Data::Interactions(loaded) = &self.data else { return None };
        Some(DataOutline::exact(DataDimensions::Interactions(recommenders::InteractionsOutline::of_run(loaded))))
    }

    /// If `config` has `data.half_life = "auto"`, chooses the half-life by validation. This must precede
    /// [`Self::resolve_config`].
    pub fn choose_half_life(&self, config: &mut Config, session: &Session, stop: &StopRequests) -> Result<()> {
        if let (Data::Interactions(loaded), HalfLife::Auto) = (&self.data, config.data.half_life) {
            config.data.half_life = choose_half_life(loaded, config, session, stop)?;
        }
        Ok(())
    }

    /// Writes the settings inferred from the data into `config`, so that repeating the run from its saved config does
    /// not depend on the inference rules.
    pub fn resolve_config(&self, config: &mut Config) {
        match &self.data {
            Data::Table(loaded) => {
                config.model.objective = Some(loaded.dataset.target.objective);
                config.data.positive.clone_from(&loaded.positive_class);
                config.split.method = loaded.split_method;
                // `eval.latest` is the setting for the out-of-time score, which is measured on the latest rows.
                if let Some(column) = &loaded.out_of_time_column {
                    config.eval.latest = crate::config::OutOfTimeScore::ByColumn(column.clone());
                }
                resolve_tree_defaults(loaded, config);
            }
            Data::Interactions(loaded) => resolve_recommender_defaults(loaded, config),
        }
    }

    /// Copies the data's row counts, hash, warnings and loading time into `record`.
    pub fn record_data_details(&mut self, record: &mut Record) {
        let (row_counts, detected_formats, warnings) = match &self.data {
            Data::Table(loaded) => {
                (record.objective, record.split_summary) =
                    (Some(loaded.dataset.target.objective), loaded.split_summary.clone());
                (loaded.row_counts, &loaded.detected_formats, &loaded.warnings)
            }
            Data::Interactions(loaded) => {
                (record.interaction_counts, record.split_summary) = (Some(loaded.counts), loaded.split_summary.clone());
                (record.user, record.item) = (loaded.data_config.user.clone(), loaded.data_config.item.clone());
                // These are the columns whose roles (user, item and so on) were guessed from their names. A resumed run
                // makes no new guesses, so the record's earlier ones must be kept.
                record
                    .guessed_columns
                    .extend(loaded.guessed_columns.iter().map(|(key, column)| (key.clone(), column.as_str().into())));
                (loaded.row_counts, &loaded.detected_properties, &loaded.warnings)
            }
        };
        (record.rows, record.detected_formats, record.warnings) =
            (Some(row_counts), detected_formats.clone(), warnings.clone());
        record.data_hash = Some(self.data_hash().to_owned());
        // Part of an interaction log's loading time is spent on building its matrices, which counts as preparation.
        let seconds = std::mem::take(&mut self.load_seconds);
        let prepare_seconds =
            if let Data::Interactions(loaded) = &self.data { loaded.prepare_seconds.min(seconds) } else { 0.0 };
        record.seconds.load += seconds - prepare_seconds;
        record.seconds.prepare += prepare_seconds;
    }

    /// Trains from the start or from the checkpoint `resume_from`.
    pub fn train(
        &mut self,
        session: &Session,
        config: &Config,
        resume_from: Option<StoredCheckpoint>,
        mut reporter: Reporter,
    ) -> Result<TrainedModel> {
        let fitted = self.train_model(session, config, resume_from, &mut reporter);
        reporter.finish(session.take_peak_bytes());
        fitted
    }

    fn train_model(
        &mut self,
        session: &Session,
        config: &Config,
        resume_from: Option<StoredCheckpoint>,
        reporter: &mut Reporter,
    ) -> Result<TrainedModel> {
        let _span = tracing::info_span!("validation").entered();
        let mut checkpoint_sink = reporter.checkpoint_sink();
        let mut held_out_predictions = None;
        let (model, outcome) = match &self.data {
            Data::Table(loaded) => {
                let (data, max_bins) = (&loaded.dataset, config.model.max_bins);
                // Free bins made with another `max_bins` before making the new ones.
                let reusable_bins =
                    self.binned.take().filter(|(old_max_bins, _)| *old_max_bins == max_bins).map(|(_, binned)| binned);
                let binned = reusable_bins.map_or_else(|| self.cache.bin(session, loaded, config, reporter), Ok)?;
                let (_, binned) = self.binned.insert((max_bins, binned));
                let checkpointing = Checkpointing {
                    resume_from: resume_from.map(StoredCheckpoint::into_trees),
                    save_to: Some(&mut checkpoint_sink),
                };
                let (model, outcome) = session.boost(binned, data, &config.tree_params(), checkpointing, reporter)?;
                held_out_predictions =
                    predict_last_fold(session, loaded, binned, &config.tree_params(), &model, &outcome);
                (Model::Trees(Box::new(model)), outcome)
            }
            Data::Interactions(loaded) => {
                let checkpointing = Checkpointing {
                    resume_from: resume_from.map(StoredCheckpoint::into_factors),
                    save_to: Some(&mut checkpoint_sink),
                };
                let (model, outcome) = session.train_recommender(
                    &loaded.interactions,
                    &config.recommender_params(),
                    checkpointing,
                    reporter,
                )?;
                (Model::Recommender(model, loaded.clone()), outcome)
            }
        };
        Ok(TrainedModel {
            model,
            outcome,
            final_checkpoint: checkpoint_sink.final_checkpoint,
            was_data_cached: self.cache.were_bins_restored(),
            held_out_predictions,
        })
    }
}

impl FinalFitData<'_> {
    /// Returns the final model, and the number of rows that it learned from. `run` is the record after the validation
    /// stage.
    pub fn train(
        &self,
        run: &Record,
        session: &Session,
        config: &Config,
        mut reporter: Reporter,
    ) -> Result<(TrainedModel, u64)> {
        let mut peak_bytes = 0;
        let trained = match self {
            Self::Table(rows) => {
                // Each seed's model can be trained on a thread of its own.
                let max_trainers = config.model.final_seeds as usize;
                let plan = TrainerPoolPlan::based_on_run(run, rows.feature_count(), session, config, max_trainers)?;
                let fitted = Folds::with_trainers(rows, session, plan, |folds| {
                    let fitted = fit_final(folds, config, &mut reporter);
                    peak_bytes = folds.take_peak_bytes();
                    fitted
                });
                fitted.map(|trees| (Model::Trees(Box::new(trees.model)), trees.outcome, trees.train_row_count))
            }
            Self::Interactions(all_interactions) => session
                .train_recommender(
                    &all_interactions.interactions,
                    &config.recommender_params(),
                    Checkpointing::default(),
                    &mut reporter,
                )
                .map(|(model, outcome)| {
                    (Model::FinalFitRecommender(model, all_interactions.clone()), outcome, all_interactions.row_count)
                }),
        };
        reporter.finish(session.take_peak_bytes().max(peak_bytes));
        let (model, outcome, train_row_count) = trained?;
        Ok((
            TrainedModel { model, outcome, final_checkpoint: None, was_data_cached: false, held_out_predictions: None },
            train_row_count,
        ))
    }

    /// Stores the final model's numbers of users and items in the record.
    pub fn record_user_and_item_counts(&self, record: &mut Record) {
        if let (Self::Interactions(all_interactions), Some(counts)) = (self, &mut record.interaction_counts) {
            (counts.users, counts.items) =
                (all_interactions.interactions.users.len() as u64, all_interactions.interactions.items.len() as u64);
        }
    }
}

impl TrainedModel {
    /// Writes the model into run `id`'s folder, and returns its hash.
    pub fn save(&self, store: &Store, id: &str) -> Result<String> {
        let _span = tracing::info_span!("save").entered();
        let write_model = |path: &Path| match &self.model {
            Model::Trees(model) => write_trees(path, model),
            Model::Recommender(model, loaded) => stored::save(path, model, &loaded.interactions),
            Model::FinalFitRecommender(model, all_interactions) => {
                stored::save(path, model, &all_interactions.interactions)
            }
        };
        let name = if matches!(self.model, Model::Trees(_)) { TREE_MODEL_FILE } else { RECOMMENDER_MODEL_FILE };
        store.file_path(id, name).and_then(|path| write_model(&path)).map_err(model_not_saved_error)
    }
}

fn progress_callback(stop: &StopRequests, display: &mut dyn ProgressDisplay) -> impl FnMut(StepProgress) -> Result<()> {
    move |progress| {
        display.show_data_progress(progress);
        stop.check()
    }
}

/// Writes trees into run `id`'s folder, and returns their hash.
pub fn save_trees(store: &Store, id: &str, model: &trees::Model) -> Result<String> {
    store.file_path(id, TREE_MODEL_FILE).and_then(|path| write_trees(&path, model)).map_err(model_not_saved_error)
}

fn write_trees(path: &Path, model: &trees::Model) -> Result<String> {
    files::write_private_seekable(path, |file| model.write_json(&mut files::BackgroundFlushWriter::new(file)))
        .map(|hashes| hashes.model_hash)
}

pub(super) fn model_not_saved_error(error: Error) -> Error {
    Error::other(format!("the model could not be saved: {error}"))
}
