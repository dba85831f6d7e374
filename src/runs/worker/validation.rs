//! The stages that follow once a run's first model is saved: the other folds, the out-of-time score, the final fit and
//! the test set. Each saves the record when it is done, and a resumed run repeats them all.

use super::final_fit::make_final_fit;
use super::inherited_rows;
use super::later_data::FinalStageData;
use super::ranks::ExtraFit;
use super::stopping::StopRequests;
use crate::config::{Config, OutOfTimeScore};
use crate::data::{Step, StepProgress};
use crate::engine::backend::Session;
use crate::engine::progress::{Ending, Observer, Progress};
use crate::runs::analysis::evaluation::Evaluation;
use crate::runs::stages::{Folds, PoolPlan};
use crate::runs::{HeldOut, Latest, Record, Store, Watcher};
use crate::support::error::{Error, Result};
use crate::support::warning::{Warning, WarningKind};

/// A relative gain over the baseline below this may be chance: early stopping picks the best round, so even a model of
/// noise beats the baseline slightly.
const SLIGHT_GAIN: f64 = 0.01;

pub struct Stages<'a> {
    pub store: &'a Store,
    pub session: &'a Session,
    pub stop: &'a StopRequests,
    pub watcher: &'a mut dyn Watcher,
}

impl Stages<'_> {
    /// Completes the validation of a run that has trained to its end.
    pub fn complete_validation(
        &mut self,
        record: &mut Record,
        config: &Config,
        data: &mut FinalStageData,
    ) -> Result<()> {
        let (store, session) = (self.store, self.session);
        if record.planned_folds.is_some() {
            store.save_record(record)?;
            let rows = data.rows(store, record, config, &mut self.progress_callback())?;
            let plan = PoolPlan::sized_like(record, rows.column_count(), session, config, rows.folds())?;
            Folds::with_plan(rows, session, plan, |folds| self.cross_validate(record, config, folds))?;
        }
        record.warnings.extend(record.slight_gain());
        Ok(())
    }

    /// Runs a validated run's out-of-time scoring, final fit and test scoring, if not yet done.
    pub fn finalize_run(&mut self, record: &mut Record, config: &Config, data: &mut FinalStageData) -> Result<()> {
        let store = self.store;
        if let Some(init) = config.model.init.clone().filter(|_| record.kind.has_trees()) {
            // The held-out predictions can be read only once the stored record has the model.
            store.save_record(record)?;
            let rows = data.rows(store, record, config, &mut self.progress_callback())?;
            let mut warnings = inherited_rows::check(store, &record.id, init, rows, &mut self.progress_callback())?;
            warnings.retain(|warning| !record.warnings.contains(warning));
            record.warnings.extend(warnings);
        }
        if matches!(config.eval.latest, OutOfTimeScore::By(_)) && record.out_of_time.is_none() {
            self.score_latest(record, config, data)?;
        }
        if config.has_final_fit() && record.final_fit.is_none() {
            let data = data.for_final_fit(store, record, config, &mut self.progress_callback())?;
            make_final_fit(store, record, &data, config, self.session, self.stop, self.watcher)?;
        }
        if record.kind.has_trees() && record.rows.is_some_and(|rows| rows.test > 0) && record.metrics.test.is_empty() {
            self.score_test(record, config, data)?;
        }
        if let Some(log) = data.test_log.as_ref().filter(|_| record.metrics.test.is_empty()) {
            self.score_log_test(record, config, log)?;
        }
        Ok(())
    }

    fn progress_callback(&mut self) -> impl FnMut(StepProgress) -> Result<()> {
        move |progress| {
            self.watcher.reading(progress);
            self.stop.check()
        }
    }

    /// Scores the final model on the test rows, and adds them to the held-out predictions.
    fn score_test(&mut self, record: &mut Record, config: &Config, data: &mut FinalStageData) -> Result<()> {
        let (store, on_progress) = (self.store, &mut self.progress_callback());
        store.save_record(record)?;
        let mut model = store.model(&record.id)?;
        // Like the other stored scores, these do not depend on a threshold, which can change later.
        model.threshold = None;
        let (test_set, ids) = data.rows(store, record, config, on_progress)?.test_set()?;
        let labels = test_set.labels.clone();
        let Evaluation { overall, margins, .. } = Evaluation::of(&model, test_set, &config.eval.metrics, on_progress)?;
        let tested = HeldOut::new(model.target(), HeldOut::TEST, ids, labels, margins);
        let validated = store.held_out(&record.id).map(|held_out| held_out.valid());
        // If the validation predictions were never stored, do not store the test rows alone: they would be mistaken for
        // all the held-out predictions.
        if validated.is_ok() || record.metrics.valid.is_empty() {
            store.save_held_out(&record.id, &HeldOut::merge(validated.into_iter().chain([tested])))?;
        }
        let on_test_set = |warning: &Warning| Warning::new(warning.kind, format!("on the test set, {warning}"));
        record.warnings.extend(overall.warnings().iter().map(on_test_set));
        record.metrics.test = overall.metrics;
        store.save_record(record)
    }

    /// Fills in `metrics.latest`. A failure becomes a warning, and only an interrupt is returned as an error.
    pub(super) fn score_latest(
        &mut self,
        record: &mut Record,
        config: &Config,
        data: &mut FinalStageData,
    ) -> Result<()> {
        let (store, session, stop) = (self.store, self.session, self.stop);
        let on_progress = &mut self.progress_callback();
        store.save_record(record)?;
        let measured = data.rows(store, record, config, on_progress).and_then(|rows| {
            on_progress(Step::OutOfTime.progress(0, 1))?;
            session.communicator.broadcast(&ExtraFit::Latest)?;
            Latest::measure(rows, config, session, &mut StopOnlyObserver(stop), on_progress)
        });
        match measured {
            Ok(Some((latest, scores))) => (record.out_of_time, record.metrics.out_of_time) = (Some(latest), scores),
            Ok(None) => {}
            Err(Error::Interrupted) => return Err(Error::Interrupted),
            Err(error) => record.warnings.push(Latest::failure_warning(&error)),
        }
        store.save_record(record)
    }
}

impl Record {
    /// A warning if the model barely beats the baseline. The trainer already warns if the model does not beat it at
    /// all.
    pub(super) fn slight_gain(&self) -> Option<Warning> {
        let (&(metric, score), &(_, baseline)) = (self.metrics.valid.0.first()?, self.baseline.0.first()?);
        let gain = 1.0 - score? / baseline?;
        let is_slight = !metric.higher_is_better() && gain > 0.0 && gain < SLIGHT_GAIN;
        (is_slight && self.kind.has_trees() && self.ending == Some(Ending::EarlyStopping)).then(|| {
            Warning::new(WarningKind::WeakModel, format!(
                "the model's validation {} is within 1 % of the baseline's, so it may be no better than a constant. \
                 Look for features that tell more",
                metric.name()
            ))
        })
    }
}

pub struct StopOnlyObserver<'a>(pub &'a StopRequests);

impl Observer for StopOnlyObserver<'_> {
    fn report(&mut self, _: Progress) {}

    fn should_stop(&self) -> bool {
        self.0.check().is_err()
    }
}
