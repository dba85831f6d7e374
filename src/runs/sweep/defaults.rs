//! Scores a sweep's config with none of the swept settings changed.
//!
//! That config is called the defaults here, and its score shows whether the sweep improved on it. It is not stored as a
//! run, so the sweep has only the trials that were requested.

use crate::config::{Config, Metric};
use crate::data::UnsplitRows;
use crate::engine::backend::Session;
use crate::engine::progress::StopReason;
use crate::engine::recommenders::recommend::Recommender;
use crate::engine::recommenders::stored::StoredModel;
use crate::runs::analysis::recommender_scores::estimate_on_held_out_pairs;
use crate::runs::stages::{Folds, TrainerPoolPlan};
use crate::runs::store::RECOMMENDER_MODEL_FILE;
use crate::runs::worker::cache::BinCache;
use crate::runs::worker::later_stages::StopOnlyObserver;
use crate::runs::worker::prepared::{PreparedData, TrainedModel};
use crate::runs::worker::reporter;
use crate::runs::worker::stopping::StopRequests;
use crate::runs::{HeldOut, NoDisplay, PairedDifference, Record, Store, resolve_tree_defaults};
use crate::support::error::{Error, Result};

#[derive(Default)]
pub struct ComparisonWithDefaults {
    /// The defaults' validation score on the sweep's primary metric, averaged over any folds.
    pub score: Option<f64>,
    /// The best trial's score minus that of the defaults.
    pub best_minus_defaults: Option<PairedDifference>,
}

/// Trains `config` in the same way as a trial, and compares `best_trial` with the result.
pub fn train_and_score_defaults(
    store: &Store,
    config: &Config,
    best_trial: &Record,
    session: &Session,
    stop: &StopRequests,
) -> Result<ComparisonWithDefaults> {
    let _span = tracing::info_span!("reference").entered();
    let config = Config { sweep: Default::default(), ..config.clone() };
    let Some((metric, _)) = best_trial.primary_score() else { return Ok(ComparisonWithDefaults::default()) };
    let is_cross_validated = best_trial.planned_folds.is_some();
    if is_cross_validated {
        score_by_cross_validation(store, config, best_trial, metric, session, stop)
    } else {
        score_on_single_split(store, config, best_trial, metric, session, stop)
    }
}

fn score_on_single_split(
    store: &Store,
    mut config: Config,
    best_trial: &Record,
    metric: Metric,
    session: &Session,
    stop: &StopRequests,
) -> Result<ComparisonWithDefaults> {
    let mut prepared = PreparedData::load(&config, BinCache::default(), &session.communicator, stop, &mut NoDisplay)?;
    // Resolve the `auto` settings, starting with the half-life of a recommender's time decay.
    prepared.choose_half_life(&mut config, session, stop)?;
    prepared.resolve_config(&mut config);
    // Nothing records this training, so the receiving end of the progress channel is not used.
    let (reporter, _) = reporter::channel(stop);
    let stop_observer = &mut StopOnlyObserver(stop);
    let trained =
        prepared.train(session, &config, /* checkpoint */ None, reporter.observed_by(Some(stop_observer)))?;
    match trained.outcome.stop_reason {
        StopReason::AllRounds | StopReason::EarlyStopping => {
            let best_minus_defaults = match &trained.held_out_predictions {
                Some(Ok(predictions)) => compare_predictions(store, best_trial, predictions, metric),
                _ if best_trial.kind.is_recommender() => {
                    compare_recommenders(store, best_trial, &trained, metric, session)
                }
                _ => None,
            };
            Ok(ComparisonWithDefaults { score: trained.outcome.valid.first().copied().flatten(), best_minus_defaults })
        }
        StopReason::Stopped => Err(Error::Interrupted),
        StopReason::OutOfMemory => Ok(ComparisonWithDefaults::default()),
    }
}

fn score_by_cross_validation(
    store: &Store,
    mut config: Config,
    best_trial: &Record,
    metric: Metric,
    session: &Session,
    stop: &StopRequests,
) -> Result<ComparisonWithDefaults> {
    let rows = UnsplitRows::read(&config, &mut |_| stop.check())?;
    resolve_tree_defaults(&rows.build_last_fold()?, &mut config);
    let max_trainers = rows.fold_count();
    let plan = TrainerPoolPlan::based_on_run(best_trial, rows.feature_count(), session, &config, max_trainers)?;
    let validation = Folds::with_trainers(&rows, session, plan, |folds| {
        folds.validate(&config, /* last_fold */ None, &mut |_| {}, &mut StopOnlyObserver(stop))
    })?;
    let first_metric_scores = validation.folds.iter().filter_map(|fold| fold.metrics.valid.0.first());
    let fold_scores = Vec::from_iter(first_metric_scores.filter_map(|&(_, score)| score));
    let score = (!fold_scores.is_empty()).then(|| fold_scores.iter().sum::<f64>() / fold_scores.len() as f64);
    let best_minus_defaults = compare_predictions(store, best_trial, &validation.held_out, metric);
    Ok(ComparisonWithDefaults { score, best_minus_defaults })
}

/// The score of `best_trial` minus that of the defaults, on a table's validation rows. `None` if they cannot be
/// compared.
fn compare_predictions(
    store: &Store,
    best_trial: &Record,
    default_predictions: &HeldOut,
    metric: Metric,
) -> Option<PairedDifference> {
    let best_predictions = store.held_out_predictions(&best_trial.id).ok()?.validation_rows();
    PairedDifference::of_predictions(metric, &best_predictions, default_predictions)
}

/// The score of `best_trial` minus that of `defaults`, over the held-out users. `None` if they cannot be compared.
fn compare_recommenders(
    store: &Store,
    best_trial: &Record,
    defaults: &TrainedModel,
    metric: Metric,
    session: &Session,
) -> Option<PairedDifference> {
    // Returns a hash that identifies the held-out user-item pairs, and the score on them with its sampling error.
    let score_model = |model: Result<StoredModel>| {
        let (pairs_hash, mut estimates) =
            estimate_on_held_out_pairs(&Recommender::new(model.ok()?).ok()?, &[metric], session).ok()?;
        let (_, estimate) = estimates.pop()?;
        Some((pairs_hash, estimate))
    };
    // A recommender is scored from its file, so the defaults' model is saved in the sweep's folder, scored and then
    // deleted.
    let sweep_id = best_trial.sweep.as_ref()?;
    let path = store.file_path(sweep_id, RECOMMENDER_MODEL_FILE).ok()?;
    let default_result = score_model(defaults.save(store, sweep_id).and_then(|_| StoredModel::open(&path)));
    std::fs::remove_file(&path).ok();

    let (default_pairs_hash, default_estimate) = default_result?;
    let (best_pairs_hash, best_estimate) =
        score_model(store.held_out_recommender(&best_trial.id, /* is_test */ false))?;
    PairedDifference::new(metric, &best_estimate, &default_estimate).filter(|_| best_pairs_hash == default_pairs_hash)
}
