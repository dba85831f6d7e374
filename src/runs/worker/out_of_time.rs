//! Measures the out-of-time score, `metrics.out_of_time` (stored as `metrics.latest`): a model trained on the earlier
//! rows is scored on the last fifth of the rows by time.
//!
//! A random split lets a model learn from the days around each validation row, which it cannot do for future rows.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::data::{LabelledRows, ProgressFn, SplitSummary, UnsplitRows};
use crate::engine::backend::Session;
use crate::engine::progress::{Observer, StopReason};
use crate::engine::trees::Model;
use crate::runs::{Scores, TreeEvaluation};
use crate::support::error::{Error, Result};
use crate::support::units;
use crate::support::warning::{Warning, WarningKind};

/// How `metrics.out_of_time` was measured. It is part of a run's record, and therefore a stored format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OutOfTimeEvaluation {
    /// The column that orders the rows.
    pub column: String,
    /// A summary of the split: `test` describes the rows that were scored, and `train` and `valid` the earlier rows.
    pub parts: SplitSummary,
    pub best_round: u32,
    /// The scores of a constant prediction, on the same rows.
    pub baseline: Scores,
    pub seconds: f64,
}

/// A model that was trained on the earlier rows. It comes with the newest rows, which it is to be scored on.
pub struct PastRowsModel {
    model: Model,
    best_round: u32,
    newest_rows: LabelledRows,
    /// The column that orders the rows.
    column: String,
    split_summary: SplitSummary,
}

impl OutOfTimeEvaluation {
    /// Trains on the earlier rows and scores the newest rows. `None` if the config asks for no such score. Any other
    /// MPI ranks must call [`PastRowsModel::train`] at the same time.
    pub fn measure(
        rows: &UnsplitRows,
        config: &Config,
        session: &Session,
        observer: &mut dyn Observer,
        on_progress: ProgressFn,
    ) -> Result<Option<(Self, Scores)>> {
        let start_time = Instant::now();
        let Some(PastRowsModel { model, best_round, newest_rows, column, split_summary }) =
            PastRowsModel::train(rows, config, session, observer, on_progress)?
        else {
            return Ok(None);
        };
        let scores = TreeEvaluation::of_labelled_rows(&model, newest_rows, &config.eval.metrics, on_progress)?.overall;
        let seconds = start_time.elapsed().as_secs_f64();
        let evaluation = Self { column, parts: split_summary, best_round, baseline: scores.baseline, seconds };
        Ok(Some((evaluation, scores.metrics)))
    }

    /// The warning for a failure to measure this score. The score is only an extra check, so the run does not fail.
    pub fn failure_warning(error: &Error) -> Warning {
        Warning::new(
            WarningKind::PartialScore,
            format!(
                "the out-of-time score could not be measured, so the validation score may be too good for future \
                 rows: {error}"
            ),
        )
    }

    /// Such as `the last 200 rows by day, 2024-11-01 to 2024-12-31, scored by a model of the earlier rows`.
    pub fn to_text(&self) -> String {
        let scored_rows = self.parts.test.clone().unwrap_or_default();
        let (rows, dates) =
            (units::counted(scored_rows.rows, "row"), scored_rows.time_range_text().unwrap_or_default());
        format!("the last {rows} by {}, {dates}, scored by a model of the earlier rows", self.column)
    }
}

impl PastRowsModel {
    /// Returns `None` if the config asks for no out-of-time score. Every MPI rank must call this. If it fails on any
    /// rank, all ranks are synchronised again by the time it returns, so that the run can go on.
    pub(in crate::runs) fn train(
        rows: &UnsplitRows,
        config: &Config,
        session: &Session,
        observer: &mut dyn Observer,
        on_progress: ProgressFn,
    ) -> Result<Option<Self>> {
        let mut train = || {
            let Some((loaded, newest_rows)) = rows.out_of_time_split(on_progress)? else { return Ok(None) };
            let (model, outcome) = session.train(&loaded.dataset, &config.tree_params(), observer)?;
            match outcome.stop_reason {
                StopReason::Stopped => Err(Error::Interrupted),
                StopReason::OutOfMemory => Err(Error::device("the device ran out of memory")),
                StopReason::AllRounds | StopReason::EarlyStopping => Ok(loaded.out_of_time_column.map(|column| Self {
                    model,
                    best_round: outcome.best_round,
                    newest_rows,
                    column,
                    split_summary: loaded.split_summary,
                })),
            }
        };
        train().or_else(|error| session.communicator.recover(&error).and(Err(error)))
    }
}
