//! The stages that make an ensemble: a weighted average of several boosted models, which are its members.
//!
//! Like any run, an ensemble's run first trains a single model with its untuned settings, which are called the defaults
//! here. A run that `tune` created then searches for the members, and any other run takes them from its config. The
//! models are trained by trainers, which are threads that each train one model at a time.

use std::time::{Duration, Instant};

use super::cross_validation::load_last_fold;
use super::final_fit::FinalFit;
use super::later_stage_data::LaterStageData;
use super::later_stages::{LaterStages, StopOnlyObserver, has_out_of_time_score};
use super::reporter::SharedDeadline;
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

/// A search cross-validates its trials only if the table has at most this many rows for each second of the search's
/// time limit. On the CPU, the number is multiplied by the number of threads.
const GPU_ROWS_PER_SECOND: f64 = 4_000.0;
const CPU_ROWS_PER_SECOND_PER_THREAD: f64 = 250.0;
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
const FINAL_FIT_OVERRUN_FRACTION: f64 = 0.03;
/// The time that the final fit is expected to take, as a multiple of one fold's.
const FINAL_FIT_TIME_MULTIPLE: f64 = 1.5;
const MAX_FINAL_FIT_SECONDS_AFTER_STOP: f64 = 5.0;
/// If there is time for only a few rounds, the learning rate is this divided by their number, up to
/// `MAX_LEARNING_RATE`.
const LEARNING_RATE_TIMES_ROUNDS: f64 = 12.0;
const MAX_LEARNING_RATE: f64 = 0.4;
const RECORD_SAVE_PERIOD: Duration = Duration::from_millis(500);

impl SearchBudget {
    /// The maximum number of rows for which there is time to cross-validate every trial.
    pub(super) fn max_rows_for_folds(&self, session: &Session) -> usize {
        let Some(seconds) = self.time_limit_seconds else { return MAX_CROSS_VALIDATED_ROWS_IF_UNTIMED };
        let cpu_rows_per_second = CPU_ROWS_PER_SECOND_PER_THREAD * rayon::current_num_threads() as f64;
        let rows_per_second = if session.is_gpu() { GPU_ROWS_PER_SECOND } else { cpu_rows_per_second };
        ((rows_per_second * seconds) as usize).max(ALWAYS_CROSS_VALIDATED_ROWS)
    }

    /// The deadline that limits how long the run's first model may train, so that there is time for the fits that must
    /// follow it. `None` if there is no time limit.
    pub(super) fn first_model_deadline(&self, run: &Record, config: &Config) -> Option<SharedDeadline> {
        self.time_limit_seconds?;
        // If a resumed search has already scored the default settings, their model gets no more time.
        let has_scored_defaults = run.tune.as_ref().is_some_and(|tuning| tuning.default_score.is_some());
        let remaining_seconds = if has_scored_defaults { 0.0 } else { self.remaining_seconds() };
        let fold_fits = f64::from(config.split.folds.max(1));
        let out_of_time_fits = if has_out_of_time_score(config) { 1.0 } else { 0.0 };
        Some(SharedDeadline {
            time: Instant::now() + Duration::from_secs_f64(remaining_seconds),
            fit_count: fold_fits + out_of_time_fits + FINAL_FIT_TIME_MULTIPLE,
        })
    }

    /// The number of trainers that may work at once, if one fold takes `fold_seconds` when it is trained alone.
    fn max_trainers(&self, session: &Session, fold_seconds: f64) -> usize {
        let fold_time_fraction = if session.is_gpu() { GPU_FOLD_TIME_FRACTION } else { CPU_FOLD_TIME_FRACTION };
        let max_fold_seconds = fold_time_fraction * self.time_limit_seconds.unwrap_or(f64::INFINITY);
        (max_fold_seconds / fold_seconds.max(1e-6)) as usize
    }

    /// The longest that the final fit of the chosen ensemble may take.
    fn max_final_fit_seconds(&self, was_search_stopped: bool) -> f64 {
        let overrun_seconds = FINAL_FIT_OVERRUN_FRACTION * self.time_limit_seconds.unwrap_or(0.0);
        let seconds = self.seconds_allowed_for_final_model() + overrun_seconds;
        if was_search_stopped { seconds.min(MAX_FINAL_FIT_SECONDS_AFTER_STOP) } else { seconds }
    }
}

impl LaterStages<'_> {
    /// Runs the hyperparameter search, and saves the best ensemble that it found, even if the search is stopped. Either
    /// `self.stop` or `is_cancelled` can stop it. Returns whether the search was stopped.
    pub(super) fn tune_trees(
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
        // Forget the result of any search from before a resume.
        config.tune.members.clear();
        record.set_final_fit_pending(false);
        let tuning = record.tune.get_or_insert_default();
        (tuning.member_count, tuning.against_defaults, tuning.close_trial_count) = (None, None, None);
        // If the user had stopped the first model, there would be no search. So `Stopped` means that time ran out.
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
        if has_out_of_time_score(&config) {
            let mut out_of_time_config = config.clone();
            out_of_time_config.model.rounds =
                if was_first_model_cut_short { record.rounds } else { config.model.rounds };
            self.score_out_of_time(record, &out_of_time_config, data)?;
        }

        store.save_record(record)?;
        // The first model is also the last cross-validation fold of the defaults, unless those have just changed.
        let defaults_last_fold = load_last_fold(store, record).filter(|_| !was_learning_rate_raised);
        let columns = store.model(&record.id)?.fields();
        let has_categories = columns.iter().any(|column| column.kind == ColumnType::Category);
        let fixed_settings = record.explicit_settings.as_deref().unwrap_or_default();
        let space = search_space(&config, fixed_settings, has_categories)?;
        if space.axes.is_empty() {
            let text = "every setting that tune varies is set, so its trials differ only in their seeds. Unset some";
            record.warnings.push(Warning::new(WarningKind::Setting, text));
        }
        let max_trainers = budget.max_trainers(session, record.seconds.train);
        let plan = TrainerPoolPlan::based_on_run(record, columns.len(), session, &config, max_trainers)?;
        let rows = data.rows(store, record, &config, &mut |_| stop.check())?;

        let was_stopped = TrainerPool::run(rows, session, plan, |pool| -> Result<bool> {
            let (start_time, trial_files) = (Instant::now(), CandidateFiles::new(store, &record.id)?);
            let problem = TreeTuningProblem::new(
                pool,
                &space,
                &config,
                (record.clone(), defaults_last_fold),
                budget,
                trial_files,
            );
            let trials_before_resume = problem.restore(store.tuning_trials(&record.id)?);
            let journal = TrialJournal::create(store, &record.id, trials_before_resume)?;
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
                            // This save only shows progress, so an error is ignored. A later save would report it.
                            store.save_record(record).ok();
                            last_save = Some(Instant::now());
                        }
                    }
                    stop.is_requested() || is_cancelled()
                })?;

            let trials = search.journal.trials();
            let (members, validation_result) =
                problem.select_ensemble(trials, budget.max_final_fit_seconds(was_stopped))?;
            let difference_from_defaults = problem.difference_from_defaults(&validation_result.held_out);
            // A trial is close if its score is within sampling error of the best one's.
            let close_trial_count = count_close_trials(space.metric, trials, &|trial_number| {
                problem.score_with_sampling_error(trial_number)
            });
            let mut ensemble_config = config.clone();
            ensemble_config.tune.members = members;
            record.seconds.train += start_time.elapsed().as_secs_f64();
            record.tune.get_or_insert_default().update_progress(budget, space.metric, trials);
            self.finalize_ensemble(pool, record, &ensemble_config, validation_result)?;
            let tuning = record.tune.get_or_insert_default();
            tuning.update_progress(budget, space.metric, trials);
            (tuning.against_defaults, tuning.close_trial_count) = (difference_from_defaults, close_trial_count);
            tuning.member_count =
                Some(ensemble_config.tune.members.iter().filter(|member| member.weight > 0.0).count() as u32);
            Ok(was_stopped)
        })?;

        // A request to stop the search must not stop the scoring of the test set.
        let stop = &StopRequests::default();
        // Any out-of-time score was measured above, and must not be attempted again.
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
        let max_trainers = usize::MAX;
        let plan = TrainerPoolPlan::based_on_run(record, rows.feature_count(), session, config, max_trainers)?;
        TrainerPool::run(rows, session, plan, |pool| {
            let has_validation_rows = !record.metrics.valid.is_empty();
            if !has_validation_rows {
                self.fit_ensemble(pool, record, config)?;
                // The training scores are those of the run's first model, which the ensemble has replaced.
                record.metrics.train.0.clear();
                return store.save_record(record);
            }
            let start_time = Instant::now();
            let validation_result = validate_members(pool, config, &mut StopOnlyObserver(stop))?;
            record.seconds.train += start_time.elapsed().as_secs_f64();
            self.finalize_ensemble(pool, record, config, validation_result)
        })
    }

    /// Trains the final model, and then replaces the run's config, held-out predictions and scores with the ensemble's.
    fn finalize_ensemble(
        &mut self,
        pool: &TrainerPool,
        record: &mut Record,
        config: &Config,
        validation_result: ValidationResult,
    ) -> Result<()> {
        self.fit_ensemble(pool, record, config)?;
        self.store.save_held_out(&record.id, &validation_result.held_out)?;
        let is_search = record.tune.is_some();
        if is_search {
            files::write_private(&self.store.file_path(&record.id, CONFIG_FILE)?, config.to_toml().as_bytes())?;
        }
        // The record keeps the first model's best round and stop reason, since the run's learning curves are that
        // model's. It also keeps the out-of-time scores.
        let (best_round, stop_reason) = (record.best_round.unwrap_or(record.rounds), record.ending);
        let out_of_time_scores = std::mem::take(&mut record.metrics.out_of_time);
        record.record_folds(ValidationResult { best_round, stop_reason, ..validation_result });
        record.metrics.out_of_time = out_of_time_scores;
        let is_cross_validated = record.planned_folds.is_some();
        if !is_cross_validated {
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
    let rate_in_hundredths = (100.0 * LEARNING_RATE_TIMES_ROUNDS / f64::from(run.rounds)).round();
    let rate = rate_in_hundredths.min(100.0 * MAX_LEARNING_RATE) / 100.0;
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
        // This save only shows progress, so an error is ignored. A later save would report it.
        self.stages.store.save_record(self.record).ok();
    }

    fn should_stop(&self) -> bool {
        // A user stops a search in order to get its best model so far, so a search's final fit is never stopped.
        let is_search = self.record.tune.is_some();
        !is_search && self.stages.stop.is_requested()
    }
}
