//! A run is one training of a config, with its saved results. This module has the store that keeps runs, the worker
//! process that trains each one, and the operations on them.
//!
//! | Module | Contents |
//! |---|---|
//! | `record` | What is known about a run: its status, split and scores |
//! | `id` | The ids of runs and sweeps |
//! | `data_defaults` | Filling in the config defaults that depend on the data |
//! | `import` | Storing another library's model as a run |
//! | `intervals` | Calibrating a run's prediction intervals |
//! | `summary` | A run's summary as text, for the command line, the workbench and the report |
//! | `store` | [`Store`]: the folders, files and locks of runs and sweeps, and finding them by id or name |
//! | `plan` | The memory that a run will need, and whether it fits |
//! | `queue` | Waiting for a device |
//! | `worker` | Launching, training, recording, validating and stopping a run |
//! | `stages` | Cross-validating a table and making its final fit (retraining with the validation rows), in memory |
//! | `held_out` | The predictions for the validation, out-of-fold and test rows |
//! | `sweep` | Many runs of one config with some settings varied |
//! | `search` | The `tune` command's hyperparameter search: its budget, its trials, and the settings' importance |
//! | `tune` | The settings that the `tune` command tries, and the ensemble of its best trials |
//! | `retrain` | Resuming, replaying, refitting and cloning a run |
//! | `analysis` | Scoring, comparing, explaining and exporting trained runs |
//!
//! Everything here blocks, so the workbench calls it from `spawn_blocking`.

mod analysis;
mod data_defaults;
mod held_out;
mod id;
mod import;
mod intervals;
pub mod plan;
mod queue;
mod record;
mod retrain;
mod search;
mod stages;
mod store;
pub mod summary;
mod sweep;
#[cfg(test)]
mod tests;
mod tune;
mod worker;

#[cfg(test)]
pub use analysis::compare::Win;
pub use analysis::compare::{Comparison, ScoreRow};
pub use analysis::decision_threshold::set_threshold;
pub use analysis::evaluation::{EvaluationOptions, SegmentScores, TreeEvaluation, WorstSegment};
pub use analysis::evaluation_tables::TextTable;
pub use analysis::export::{curves_table, html_report, refuse_to_overwrite_data};
pub use analysis::external_predictions::ExternalPredictions;
pub use analysis::lift::ActualAndPredictedMeans;
pub use analysis::model_file_comparison::compare_model_file;
#[cfg(test)]
pub use analysis::paired_difference::HeldOutSet;
pub use analysis::paired_difference::{
    PairedDifference, RunDifference, Verdict, count_runs_not_worse, differences_from_first,
};
pub use analysis::predicted_rows::PredictedRows;
pub use analysis::rows_to_explain::load_model_analysis;
pub use analysis::training_overlap::find_trained_rows;
pub use data_defaults::{resolve_recommender_defaults, resolve_tree_defaults};
pub use held_out::HeldOut;
pub use id::{EntryId, RunId, SweepId};
pub use import::import;
pub use intervals::{HeldOutCoverage, interval_calibration_of};
pub use queue::{Queue, QueueMove, WaitingEntry};
pub use record::json::RunJson;
pub use record::scores::Scores;
pub use record::split::ValidationSplit;
pub use record::{Record, Status};
pub use retrain::clone::config_to_clone;
pub use retrain::refit::create_refit;
pub use retrain::replay::{config_to_export, create_config_replay, create_replay};
pub use retrain::resume::create_resume;
pub use search::{DEFAULTS_TRIAL_NUMBER, RankedTrial, SearchReport, winner_verdict_text};
pub use store::folders::{is_sweep_id, run_or_sweep_noun};
pub use store::index::{Index, Listing};
pub use store::journal::{JournalEntry, JournalReader};
pub use store::{NewRun, Store};
pub use sweep::{NewSweep, Sweep, SweptKey, unfinished_sweep};
pub use tune::create_tuned_run;
pub use worker::final_fit::missing_final_fit_warning;
pub use worker::gpu_processes::sample_machine;
pub use worker::launch::WORKER_COMMAND;
pub use worker::out_of_time::OutOfTimeEvaluation;
pub use worker::program::{Program, hothouse_command};
pub use worker::ranks::{RANK_COMMAND, RankRecord, run_as_follower_rank, save_rank_failure};
pub use worker::{NoDisplay, ProgressDisplay, TrainingHooks, run_as_rank_zero, run_detached_worker};

use std::path::Path;

use crate::support::error::{Error, Result};

/// How often journals (the files of progress events) are flushed, and how often a worker checks for a request to stop.
const WORKER_POLL_PERIOD: std::time::Duration = std::time::Duration::from_millis(100);

/// Refuses a stored file whose format version is newer than `max_format`.
fn check_format_version(path: &Path, format: u32, max_format: u32) -> Result<()> {
    if format > max_format {
        return Err(Error::input(format!(
            "{} has format {format}, from a newer Hothouse; this one reads up to {max_format}. Upgrade Hothouse",
            path.display()
        )));
    }
    Ok(())
}

/// The one field that every version of every stored JSON file has.
#[derive(serde::Serialize, serde::Deserialize)]
struct FormatVersionField {
    format: u32,
}
