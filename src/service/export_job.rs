//! Writes an export, predictions or recommendations to a file from a worker process. The job can therefore outlive the
//! program that started it, and that program never has to open a GPU.
//!
//! The worker is given an [`ExportJob`] as JSON, and prints a [`JobReply`] as JSON.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde::{Deserialize, Serialize};

use super::export::{Artifact, ExportFormat, ExportRequest, XgboostFiles, export};
use super::predict::{PredictRequest, predict};
use super::recommend::{Recipients, RecommendRequest, recommend};
use super::{FrontEnd, Output};
use crate::runs::{Store, hothouse_command};
use crate::support::error::{Error, Result};
use crate::support::warning::Warning;

/// The hidden subcommand that the worker runs.
pub const EXPORT_COMMAND: &str = "__export";

/// What the worker should write. Each `id` is the id of a run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ExportJob {
    /// An export of these runs, as by `hothouse export`.
    Runs { ids: Vec<String>, format: ExportFormat },
    /// A prediction for each row of the table `data`.
    Predictions { id: String, data: PathBuf },
    /// Recommendations for every user, with the default options.
    Recommendations { id: String },
}

#[derive(Serialize, Deserialize)]
pub struct JobResult {
    /// In JSON, the warnings' texts and their kinds are two lists.
    #[serde(flatten, with = "crate::support::warning::with_kinds")]
    pub warnings: Vec<Warning>,
    /// The files that an export for XGBoost wrote: the requested one, and its companions beside it.
    pub xgboost: Option<XgboostFiles>,
}

#[derive(Serialize, Deserialize)]
pub enum JobReply {
    Finished(JobResult),
    Failed { exit_code: u8, message: String },
}

impl ExportJob {
    /// Starts a worker that writes to `path`, and waits for it.
    pub fn run_in_worker(&self, store: &Store, path: &Path) -> Result<JobResult> {
        let job = serde_json::to_string(self).map_err(export_error)?;
        let mut command = hothouse_command();
        command.arg(EXPORT_COMMAND).arg("--store").arg(store.root()).arg("--").arg(job).arg(path);
        let output = command.stdin(Stdio::null()).output().map_err(export_error)?;
        match serde_json::from_slice(&output.stdout) {
            Ok(JobReply::Finished(result)) => Ok(result),
            Ok(JobReply::Failed { exit_code, message }) => Err(Error::from_exit_code(exit_code, message)),
            // The worker crashed or was killed. Its stderr may say why.
            Err(_) => {
                let stderr = String::from_utf8_lossy(&output.stderr);
                Err(Error::other(format!("the export failed ({})\n{stderr}", output.status).trim_end()))
            }
        }
    }

    /// Runs the job inside the worker that [`ExportJob::run_in_worker`] started.
    pub fn run_as_worker(store: &Store, job_json: &str, path: PathBuf, front_end: &dyn FrontEnd) -> JobReply {
        let job: Result<Self> = serde_json::from_str(job_json).map_err(export_error);
        match job.and_then(|job| job.run(store, Output::File(path), front_end)) {
            Ok(result) => JobReply::Finished(result),
            Err(error) => JobReply::Failed { exit_code: error.exit_code(), message: error.to_string() },
        }
    }

    fn run(self, store: &Store, output: Output, front_end: &dyn FrontEnd) -> Result<JobResult> {
        match self {
            Self::Runs { ids, format } => {
                let exported = export(store, &ExportRequest { runs: ids, format, output }, front_end)?;
                let xgboost = match exported.artifact {
                    Artifact::Xgboost(files) => Some(files),
                    _ => None,
                };
                Ok(JobResult { warnings: exported.warnings, xgboost })
            }
            Self::Predictions { id, data } => {
                let predicted = predict(store, &PredictRequest::new(id, data, output), front_end)?;
                Ok(JobResult { warnings: predicted.warnings, xgboost: None })
            }
            Self::Recommendations { id } => {
                let recommended =
                    recommend(store, &RecommendRequest::new(id, Recipients::AllUsers, output), front_end)?;
                Ok(JobResult { warnings: recommended.diagnostics.warnings, xgboost: None })
            }
        }
    }
}

fn export_error(error: impl std::error::Error) -> Error {
    Error::other(format!("cannot export: {error}"))
}
