//! The later stages of a run whose model is an ensemble. Like any run, it first trains one model, and these stages
//! follow. A run that `tune` created searches for its members, and any other run takes them from its config.

use std::time::{Duration, Instant};

use super::cross_validation::load_last_fold;
use super::final_fit::FinalFit;
use super::final_stage_data::LaterStageData;
use super::later_stages::{LaterStages, StopOnlyObserver};
use super::stopping::StopRequests;
use crate::config::{Config, OutOfTimeScore};
use crate::data::ColumnType;
use crate::engine::backend::Session;
use crate::engine::progress::{Observer, Progress, StopReason};
use crate::runs::search::{Search, SearchBudget, SearchProblem, TrialJournal, TrialResult, count_close_trials};
use crate::runs::stages::{TrainerPool, TrainerPoolPlan, ValidationResult};
use crate::runs::store::CONFIG_FILE;
use crate::runs::tune::{CandidateFiles, TreeTuningProblem, fit_members, search_space, validate_members};
use crate::runs::{Record, WORKER_POLL_PERIOD};
use crate::support::error::Result;
use crate::support::files;
use crate::support::warning::{Warning, WarningKind};

/// The maximum number of rows to cross-validate for each second of search time. On the CPU, the limit is per thread.
const GPU_ROWS_PER_SECOND: f64 = 4_000.0;
const ROWS_PER_SECOND_PER_THREAD: f64 = 250.0;
/// A table with at most this many rows is always cross-validated.
const ALWAYS_CROSS_VALIDATED_ROWS: usize = 5_000;
/// The largest table that is cross-validated when the search has no time limit.
const MAX_CROSS_VALIDATED_ROWS_IF_UNTIMED: usize = 250_000;
/// Concurrent trainers slow each other down. Their number is limited so that one fold with the default settings still
/// takes at most this fraction of the search's time limit.
const GPU_FOLD_TIME_FRACTION: f64 = 0.15;
const CPU_FOLD_TIME_FRACTION: f64 = 0.05;
/// The final fit may overrun its estimate by this fraction of the search's time limit, rather than drop a member of the
/// ensemble.
const FINAL_FIT_SLACK: f64 = 0.03;
/// The time for the final fit after a request to stop.
const SECONDS_AFTER_STOP: f64 = 5.0;
/// If there is time for only a few rounds, the learning rate is this divided by their number, up to
/// `MAX_LEARNING_RATE`.
const LEARNING_RATE_TIMES_ROUNDS: f64 = 12.0;
const MAX_LEARNING_RATE: f64 = 0.4;
const RECORD_SAVE_PERIOD: Duration = Duration::from_millis(500);

impl SearchBudget {
    /// The maximum number of rows for which there is time to cross-validate every trial.
    pub(super) fn max_rows_for_folds(&self, session: &Session) -> usize {
        let Some(time) = self.time_limit_seconds else { return MAX_CROSS_VALIDATED_ROWS_IF_UNTIMED };
        let cpu_rows_per_second = ROWS_PER_SECOND_PER_THREAD * rayon::current_num_threads() as f64;
        let rate = if session.is_gpu() { GPU_ROWS_PER_SECOND } else { cpu_rows_per_second };
        ((rate * time) as usize).max(ALWAYS_CROSS_VALIDATED_ROWS)
    }

    /// The end of the time budget, and the work that must finish by then, as a multiple of the run's first fit.
    /// Together they limit how long the first model trains. `None` if there is no time limit.
    pub(super) fn first_model_deadline(&self, run: &Record, config: &Config) -> Option<(Instant, f64)> {
        // A resumed search has already scored the default settings, so their model gets no more time.
        let has_trials = run.tune.as_ref().is_some_and(|tuning| tuning.default_score.is_some());
        let remaining = self.time_limit_seconds.map(|_| if has_trials { 0.0 } else { self.remaining_seconds() })?;
        let out_of_time_fits = if matches!(config.eval.latest, OutOfTimeScore::ByColumn(_)) { 1.0 } else { 0.0 };
        // Each fold counts as one fit, and the final fit as one and a half.
        Some((
            Instant::now() + Duration::from_secs_f64(remaining),
            f64::from(config.split.folds.max(1)) + out_of_time_fits + 1.5,
        ))
    }
}

impl LaterStages<'_> {
    /// Searches, and saves the best ensemble that was found, even if the search is stopped. `is_cancelled` is another
    /// source of requests to stop. Returns whether the search was stopped.
    pub(super) fn tune(
        &mut self,
        record: &mut Record,
        config: &Config,
        data: &mut LaterStageData,
        budget: &SearchBudget,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<bool> {
        let _span = tracing::info_span!("tune").entered();
        let (store, session, stop) = (self.store, self.session, self.stop);
        let mut config = config.clone();
        config.tune.members.clear();
        record.final_fit_percent = None;
        let tuning = record.tune.get_or_insert_default();
        (tuning.members, tuning.against_defaults, tuning.close_trials) = (None, None, None);
        let was_first_model_cut_short = record.ending == Some(StopReason::Stopped);
        let was_learning_rate_raised = was_first_model_cut_short && raise_learning_rate(&mut config, record);
        if was_first_model_cut_short {
            record.ending = Some(StopReason::AllRounds);
            let text = format!(
                "there was time for only {} rounds of the defaults, so the model may be worse than train's. Raise --time",
                record.rounds
            );
            record.warnings.push(Warning::new(WarningKind::WeakModel, text));
        }
        if matches!(config.eval.latest, OutOfTimeScore::ByColumn(_)) {
            let mut out_of_time_config = config.clone();
            out_of_time_config.model.rounds =
                if was_first_model_cut_short { record.rounds } else { config.model.rounds };
            self.score_out_of_time(record, &out_of_time_config, data)?;
        }

        store.save_record(record)?;
        let trained_default_fold = load_last_fold(store, record).filter(|_| !was_learning_rate_raised);
        let fields = store.model(&record.id)?.fields();
        let has_categories = fields.iter().any(|field| field.kind == ColumnType::Category);
        let space = search_space(&config, record.explicit_settings.as_deref().unwrap_or_default(), has_categories)?;
        if space.axes.is_empty() {
            let text = "every setting that tune varies is set, so its trials differ only in their seeds. Unset some";
            record.warnings.push(Warning::new(WarningKind::Setting, text));
        }
        let fold_time_fraction = if session.is_gpu() { GPU_FOLD_TIME_FRACTION } else { CPU_FOLD_TIME_FRACTION };
        let max_trainers =
            fold_time_fraction * budget.time_limit_seconds.unwrap_or(f64::INFINITY) / record.seconds.train.max(1e-6);
        let plan = TrainerPoolPlan::based_on_run(record, fields.len(), session, &config, max_trainers as usize)?;
        let rows = data.rows(store, record, &config, &mut |_| stop.check())?;

        let was_stopped = TrainerPool::run(rows, session, plan, |pool| -> Result<bool> {
            let (start_time, files) = (Instant::now(), CandidateFiles::new(store, &record.id)?);
            let problem =
                TreeTuningProblem::new(pool, &space, &config, (record.clone(), trained_default_fold), budget, files);
            let journal = TrialJournal::create(store, &record.id, problem.restore(store.tuning_trials(&record.id)?))?;
            let mut search = Search { budget, journal };
            let (mut last_poll, mut last_save) = (Instant::now(), None::<Instant>);
            let was_stopped =
                search.run_in_parallel(&problem, pool.trainer_count, &mut |trials: &[TrialResult]| {
                    if last_poll.elapsed() >= WORKER_POLL_PERIOD {
                        last_poll = Instant::now();
                        stop.poll();
                        record.tune.get_or_insert_default().update_progress(budget, space.metric, trials);
                        self.display.show_tuning(record);
                        if last_save.is_none_or(|last_save| last_save.elapsed() >= RECORD_SAVE_PERIOD) {
                            // This only shows progress. The save at the end reports a failure.
                            store.save_record(record).ok();
                            last_save = Some(Instant::now());
                        }
                    }
                    stop.is_requested() || is_cancelled()
                })?;

            let trials = search.journal.trials();
            let allowed_seconds =
                budget.seconds_allowed_for_final_model() + FINAL_FIT_SLACK * budget.time_limit_seconds.unwrap_or(0.0);
            let allowed_seconds = if was_stopped { allowed_seconds.min(SECONDS_AFTER_STOP) } else { allowed_seconds };
            let (members, validated) = problem.select_ensemble(trials, allowed_seconds)?;
            let against_defaults = problem.difference_from_defaults(&validated.held_out);
            let close_trials =
                count_close_trials(space.metric, trials, &|number| problem.score_with_sampling_error(number));
            let mut ensemble = config.clone();
            ensemble.tune.members = members;
            record.seconds.train += start_time.elapsed().as_secs_f64();
            record.tune.get_or_insert_default().update_progress(budget, space.metric, trials);
            self.finalize_ensemble(pool, record, &ensemble, validated)?;
            let tuning = record.tune.get_or_insert_default();
            tuning.update_progress(budget, space.metric, trials);
            (tuning.against_defaults, tuning.close_trials) = (against_defaults, close_trials);
            tuning.members = Some(ensemble.tune.members.iter().filter(|member| member.weight > 0.0).count() as u32);
            Ok(was_stopped)
        })?;

        // A request to stop the search must not stop the scoring of the test set.
        let stop = &StopRequests::default();
        config.eval.latest = OutOfTimeScore::Off;
        LaterStages { store, session, stop, display: &mut *self.display }.finalize_run(record, &config, data)?;
        Ok(was_stopped)
    }

    /// Validates, fits and saves the ensemble that `config` lists.
    pub(super) fn train_ensemble(
        &mut self,
        record: &mut Record,
        config: &Config,
        data: &mut LaterStageData,
    ) -> Result<()> {
        let (store, session, stop) = (self.store, self.session, self.stop);
        store.save_record(record)?;
        let rows = data.rows(store, record, config, &mut |_| stop.check())?;
        let plan = TrainerPoolPlan::based_on_run(record, rows.feature_count(), session, config, usize::MAX)?;
        TrainerPool::run(rows, session, plan, |pool| {
            if record.metrics.valid.is_empty() {
                self.fit_ensemble(pool, record, config)?;
                // These scores are of the default model, which the ensemble has replaced.
                record.metrics.train.0.clear();
                return store.save_record(record);
            }
            let start_time = Instant::now();
            let validated = validate_members(pool, config, &mut StopOnlyObserver(stop))?;
            record.seconds.train += start_time.elapsed().as_secs_f64();
            self.finalize_ensemble(pool, record, config, validated)
        })
    }

    /// Trains the final model, and then replaces the run's config, held-out predictions and scores with the ensemble's.
    fn finalize_ensemble(
        &mut self,
        pool: &TrainerPool,
        record: &mut Record,
        config: &Config,
        validated: ValidationResult,
    ) -> Result<()> {
        self.fit_ensemble(pool, record, config)?;
        self.store.save_held_out(&record.id, &validated.held_out)?;
        if record.tune.is_some() {
            files::write_private(&self.store.file_path(&record.id, CONFIG_FILE)?, config.to_toml().as_bytes())?;
        }
        // The run keeps the round counts of its training curves, which come from the model with default settings.
        let (best_round, ending) = (record.best_round.unwrap_or(record.rounds), record.ending);
        let out_of_time_scores = std::mem::take(&mut record.metrics.out_of_time);
        record.record_folds(ValidationResult { best_round, stop_reason: ending, ..validated });
        record.metrics.out_of_time = out_of_time_scores;
        if record.planned_folds.is_none() {
            (record.folds, record.cross_validation) = (Vec::new(), None);
        }
        record.warnings.extend(record.weak_model_warning());
        self.store.save_record(record)
    }

    /// Trains and saves the final model. The caller saves the record.
    fn fit_ensemble(&mut self, pool: &TrainerPool, record: &mut Record, config: &Config) -> Result<()> {
        let _span = tracing::info_span!("final_fit").entered();
        let weighted_members = config.tune.members.iter().filter(|member| member.weight > 0.0);
        let rounds =
            weighted_members.fold(0_u32, |sum, member| sum.saturating_add(member.final_rounds * member.seed_count));
        let start_time = Instant::now();
        let mut observer = FinalFitObserver { stages: self, record, total_rounds: rounds, last_report: None };
        let trees = fit_members(pool, config, &mut observer)?;
        let seconds = start_time.elapsed().as_secs_f64();

        self.display.show_saving();
        self.store.back_up_validation_model(record)?;
        record.model_hash = Some(super::prepared::save_trees(self.store, &record.id, &trees.model)?);
        (record.final_fit, record.final_fit_percent) = (Some(FinalFit { rows: trees.train_row_count, rounds }), None);
        record.is_ensemble = true;
        record.seconds.final_fit = Some(seconds);
        record.seconds.save += start_time.elapsed().as_secs_f64() - seconds;
        record.memory.raise_peak_to(pool.peak_bytes());
        record.memory.predicted_bytes = record.memory.predicted_bytes.max(Some(pool.predicted_bytes()));
        Ok(())
    }
}

/// Raises the learning rate if the default one learns too little in the few rounds that `run` had time for. Returns
/// whether it was raised.
fn raise_learning_rate(config: &mut Config, run: &Record) -> bool {
    let is_set_by_user = run.explicit_settings.iter().flatten().any(|key| key == "model.learning_rate");
    let rate =
        (100.0 * LEARNING_RATE_TIMES_ROUNDS / f64::from(run.rounds)).round().min(100.0 * MAX_LEARNING_RATE) / 100.0;
    // Raising the rate means training one fold again, which is not worthwhile for a small change.
    let is_raised = !is_set_by_user && rate >= 2.0 * config.model.learning_rate;
    if is_raised {
        config.model.learning_rate = rate;
    }
    is_raised
}

/// Shows the progress of an ensemble's final fit. It runs on the thread that waits for the trainers.
struct FinalFitObserver<'a, 'b> {
    stages: &'a mut LaterStages<'b>,
    record: &'a mut Record,
    /// The total number of rounds, over all the members and their seeds.
    total_rounds: u32,
    last_report: Option<Instant>,
}

impl Observer for FinalFitObserver<'_, '_> {
    fn report(&mut self, progress: Progress) {
        let Progress::Round(round) = &progress else { return };
        if self.last_report.is_some_and(|last_report| last_report.elapsed() < RECORD_SAVE_PERIOD) {
            return;
        }
        self.last_report = Some(Instant::now());
        self.record.final_fit_percent = Some((100 * u64::from(round.round) / u64::from(self.total_rounds)) as u8);
        self.stages.stop.poll();
        self.stages.display.show_training_progress(self.record, &progress);
        // This only shows progress. The save at the end reports a failure.
        self.stages.store.save_record(self.record).ok();
    }

    fn should_stop(&self) -> bool {
        // A search is stopped in order to get its best model so far, so its final fit goes on.
        self.record.tune.is_none() && self.stages.stop.is_requested()
    }
}
