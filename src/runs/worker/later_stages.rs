//! The stages that follow once a run's first model is saved, such as the other cross-validation folds, the final fit
//! and scoring the test set. [`LaterStage`] lists them all. A resumed run repeats them.

use strum::{EnumIter, IntoEnumIterator};

use super::final_fit::run_final_fit;
use super::later_stage_data::LaterStageData;
use super::leakage_check;
use super::ranks::FitRequest;
use super::stopping::StopRequests;
use crate::config::{Config, OutOfTimeScore};
use crate::data::{DataStep, StepProgress};
use crate::engine::backend::Session;
use crate::engine::progress::{Observer, Progress, StopReason};
use crate::runs::analysis::evaluation::TreeEvaluation;
use crate::runs::retrain::replay;
use crate::runs::stages::{Folds, TrainerPoolPlan};
use crate::runs::{HeldOut, OutOfTimeEvaluation, ProgressDisplay, Record, Store};
use crate::support::error::{Error, Result};
use crate::support::warning::{Warning, WarningKind};

/// If the model beats the baseline by less than this fraction, that may be chance: early stopping picks the best round,
/// so even a model that has learned only noise beats the baseline (a constant prediction) slightly.
const MIN_RELATIVE_IMPROVEMENT: f64 = 0.01;

/// A stage that may follow a run's first model. The stages of each [`Phase`] run in this order.
#[derive(Clone, Copy, EnumIter)]
enum LaterStage {
    /// Validates and fits the ensemble whose members are listed in `tune.members`.
    Ensemble,
    /// Trains the remaining cross-validation folds.
    OtherFolds,
    /// Warns if the model that the run continues was trained on this run's held-out rows.
    LeakageCheck,
    /// Scores the latest rows with a model that is trained on the earlier ones.
    OutOfTimeScore,
    /// Trains again, with the validation rows too.
    FinalFit,
    TreeTestScores,
    RecommenderTestScores,
    /// For a replay, which repeats an earlier run, measures how close its model is to that run's.
    ReplayAgreement,
}

/// A group of stages that run together. The phases are separate because not every run goes through them all.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Completes the validation scores.
    Validation,
    /// Follows validation. In a sweep, only the winner has this phase.
    Finalization,
    /// Runs last, even if training was stopped.
    Comparison,
}

impl LaterStage {
    fn phase(self) -> Phase {
        match self {
            Self::Ensemble | Self::OtherFolds => Phase::Validation,
            Self::LeakageCheck
            | Self::OutOfTimeScore
            | Self::FinalFit
            | Self::TreeTestScores
            | Self::RecommenderTestScores => Phase::Finalization,
            Self::ReplayAgreement => Phase::Comparison,
        }
    }

    /// Whether the run has this stage. This is also called before the first model trains, so it must not depend on
    /// the run's results.
    fn applies_to(self, record: &Record, config: &Config) -> bool {
        match self {
            Self::Ensemble => config.is_ensemble(),
            // An ensemble cross-validates its own members.
            Self::OtherFolds => config.split.folds > 0 && !config.is_ensemble(),
            // `model.init` is the model that the run continues from.
            Self::LeakageCheck => record.kind.has_trees() && config.model.init.is_some(),
            Self::OutOfTimeScore => has_out_of_time_score(config),
            Self::FinalFit => config.has_final_fit(),
            Self::TreeTestScores => record.kind.has_trees() && record.rows.is_some_and(|rows| rows.test > 0),
            Self::RecommenderTestScores => record.kind.uses_interactions() && config.has_test_set(),
            Self::ReplayAgreement => record.replay_of.is_some(),
        }
    }

    /// Whether the stage can be skipped because the record already has its result. Some stages are never skipped.
    fn is_done(self, record: &Record) -> bool {
        match self {
            Self::OutOfTimeScore => record.out_of_time.is_some(),
            Self::FinalFit => record.final_fit.is_some(),
            Self::TreeTestScores | Self::RecommenderTestScores => !record.metrics.test.is_empty(),
            Self::Ensemble | Self::OtherFolds | Self::LeakageCheck | Self::ReplayAgreement => false,
        }
    }
}

/// Whether the run is also scored on its latest rows. The setting `eval.latest` names the column that orders them.
pub fn has_out_of_time_score(config: &Config) -> bool {
    matches!(config.eval.latest, OutOfTimeScore::ByColumn(_))
}

/// Whether any stage follows the run's first model. If none does, the device is closed while that model is saved.
pub fn has_later_stages(record: &Record, config: &Config) -> bool {
    LaterStage::iter().any(|stage| stage.applies_to(record, config))
}

/// The context that the stages after a run's first model share. Each stage is a method.
pub struct LaterStages<'a> {
    pub store: &'a Store,
    pub session: &'a Session,
    pub stop: &'a StopRequests,
    pub display: &'a mut dyn ProgressDisplay,
}

impl LaterStages<'_> {
    /// Completes the validation of a run whose first model is complete, and warns if the model is weak.
    pub fn complete_validation(
        &mut self,
        record: &mut Record,
        config: &Config,
        data: &mut LaterStageData,
    ) -> Result<()> {
        self.run_phase(Phase::Validation, record, config, data)?;
        // An ensemble adds this warning when it records its scores.
        if !config.is_ensemble() {
            record.warnings.extend(record.weak_model_warning());
        }
        Ok(())
    }

    /// Runs the stages that a validated run still lacks, such as the final fit and the test scores.
    pub fn finalize_run(&mut self, record: &mut Record, config: &Config, data: &mut LaterStageData) -> Result<()> {
        self.run_phase(Phase::Finalization, record, config, data)
    }

    /// If the run is a replay of an earlier run, compares their models.
    pub fn compare_models(&mut self, record: &mut Record, config: &Config, data: &mut LaterStageData) -> Result<()> {
        self.run_phase(Phase::Comparison, record, config, data)
    }

    fn run_phase(
        &mut self,
        phase: Phase,
        record: &mut Record,
        config: &Config,
        data: &mut LaterStageData,
    ) -> Result<()> {
        for stage in LaterStage::iter().filter(|stage| stage.phase() == phase) {
            if stage.applies_to(record, config) && !stage.is_done(record) {
                self.run_stage(stage, record, config, data)?;
            }
        }
        Ok(())
    }

    fn run_stage(
        &mut self,
        stage: LaterStage,
        record: &mut Record,
        config: &Config,
        data: &mut LaterStageData,
    ) -> Result<()> {
        let store = self.store;
        match stage {
            LaterStage::Ensemble => self.train_ensemble(record, config, data),
            LaterStage::OtherFolds => self.train_other_folds(record, config, data),
            LaterStage::LeakageCheck => self.warn_of_leakage(record, config, data),
            LaterStage::OutOfTimeScore => self.score_out_of_time(record, config, data),
            LaterStage::FinalFit => {
                let data = data.for_final_fit(store, record, config, &mut self.progress_callback())?;
                run_final_fit(store, record, &data, config, self.session, self.stop, self.display)
            }
            LaterStage::TreeTestScores => self.score_trees_on_test_set(record, config, data),
            LaterStage::RecommenderTestScores => match &data.test_interactions {
                Some(interactions) => self.score_recommender_test(record, config, interactions),
                // The test set has no pair that can be scored.
                None => Ok(()),
            },
            LaterStage::ReplayAgreement => {
                replay::measure_replay_agreement(store, record, self.session);
                Ok(())
            }
        }
    }

    fn train_other_folds(&mut self, record: &mut Record, config: &Config, data: &mut LaterStageData) -> Result<()> {
        let (store, session) = (self.store, self.session);
        store.save_record(record)?;
        let rows = data.rows(store, record, config, &mut self.progress_callback())?;
        let max_trainers = rows.fold_count();
        let plan = TrainerPoolPlan::based_on_run(record, rows.feature_count(), session, config, max_trainers)?;
        Folds::with_trainers(rows, session, plan, |folds| self.cross_validate(record, config, folds))
    }

    fn warn_of_leakage(&mut self, record: &mut Record, config: &Config, data: &mut LaterStageData) -> Result<()> {
        let Some(initial_model_path) = config.model.init.clone() else { return Ok(()) };
        let (store, on_progress) = (self.store, &mut self.progress_callback());
        // The check reads the held-out predictions, which the store returns only if the saved record has a model.
        store.save_record(record)?;
        let rows = data.rows(store, record, config, on_progress)?;
        let mut warnings = leakage_check::leakage_warnings(store, &record.id, initial_model_path, rows, on_progress)?;
        warnings.retain(|warning| !record.warnings.contains(warning));
        record.warnings.extend(warnings);
        Ok(())
    }

    fn progress_callback(&mut self) -> impl FnMut(StepProgress) -> Result<()> {
        move |progress| {
            self.display.show_data_progress(progress);
            self.stop.check()
        }
    }

    /// Scores the final model on the test rows, and adds them to the held-out predictions.
    fn score_trees_on_test_set(
        &mut self,
        record: &mut Record,
        config: &Config,
        data: &mut LaterStageData,
    ) -> Result<()> {
        let (store, on_progress) = (self.store, &mut self.progress_callback());
        store.save_record(record)?;
        let mut model = store.model(&record.id)?;
        // A run's stored scores must not depend on its decision threshold, because the user can change that later.
        model.threshold = None;
        let (test_set, row_ids) = data.rows(store, record, config, on_progress)?.test_set()?;
        let labels = test_set.labels.clone();
        let TreeEvaluation { overall: test_scores, margins, .. } =
            TreeEvaluation::of_labelled_rows(&model, test_set, &config.eval.metrics, on_progress)?;
        let test_predictions = HeldOut::new(model.target(), HeldOut::TEST_FOLD, row_ids, labels, margins);
        let valid_predictions = store.held_out_predictions(&record.id).map(|held_out| held_out.validation_rows());
        // If the validation predictions were never stored, do not store the test rows alone: they would be mistaken for
        // all the held-out predictions.
        let has_validation_rows = !record.metrics.valid.is_empty();
        if valid_predictions.is_ok() || !has_validation_rows {
            store
                .save_held_out(&record.id, &HeldOut::merge(valid_predictions.into_iter().chain([test_predictions])))?;
        }
        let prefix_warning = |warning: &Warning| Warning::new(warning.kind, format!("on the test set, {warning}"));
        record.warnings.extend(test_scores.warnings().iter().map(prefix_warning));
        record.metrics.test = test_scores.metrics;
        store.save_record(record)
    }

    /// Fills in the record's out-of-time score. A failure becomes a warning, and only an interrupt is returned as an
    /// error.
    pub(super) fn score_out_of_time(
        &mut self,
        record: &mut Record,
        config: &Config,
        data: &mut LaterStageData,
    ) -> Result<()> {
        let (store, session, stop) = (self.store, self.session, self.stop);
        let on_progress = &mut self.progress_callback();
        store.save_record(record)?;
        let measurement_result = data.rows(store, record, config, on_progress).and_then(|rows| {
            on_progress(DataStep::ScoringOutOfTime.progress(0, 1))?;
            // Tells any other MPI ranks to join in training the model.
            session.communicator.broadcast(&FitRequest::OutOfTime)?;
            OutOfTimeEvaluation::measure(rows, config, session, &mut StopOnlyObserver(stop), on_progress)
        });
        match measurement_result {
            Ok(Some((evaluation, scores))) => {
                (record.out_of_time, record.metrics.out_of_time) = (Some(evaluation), scores)
            }
            Ok(None) => {}
            Err(Error::Interrupted) => return Err(Error::Interrupted),
            Err(error) => record.warnings.push(OutOfTimeEvaluation::failure_warning(&error)),
        }
        store.save_record(record)
    }
}

impl Record {
    /// A warning if the model barely beats the baseline. The trainer already warns if the model does not beat it at
    /// all.
    pub(super) fn weak_model_warning(&self) -> Option<Warning> {
        let (&(metric, score), &(_, baseline)) = (self.metrics.valid.0.first()?, self.baseline.0.first()?);
        let improvement = 1.0 - score? / baseline?;
        let is_slight = !metric.higher_is_better() && improvement > 0.0 && improvement < MIN_RELATIVE_IMPROVEMENT;
        (is_slight && self.kind.has_trees() && self.ending == Some(StopReason::EarlyStopping)).then(|| {
            Warning::new(WarningKind::WeakModel, format!(
                "the model's validation {} is within 1 % of the baseline's, so it may be no better than a constant. \
                 Look for more informative features",
                metric.name()
            ))
        })
    }
}

/// Ignores progress, and stops training when the run is asked to stop.
pub struct StopOnlyObserver<'a>(pub &'a StopRequests);

impl Observer for StopOnlyObserver<'_> {
    fn report(&mut self, _: Progress) {}

    fn should_stop(&self) -> bool {
        self.0.check().is_err()
    }
}
