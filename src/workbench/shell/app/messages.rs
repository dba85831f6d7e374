//! The events that the workbench's state receives, and the effects (I/O) that it requests. Unless a comment says
//! otherwise, a `String` in a variant about runs or sweeps is an id. *The form* is the Setup tab's list of settings.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;

use chrono::{DateTime, Utc};
use crossterm::event::KeyEvent;

use super::Click;
use crate::config::{Config, DataConfig};
use crate::data::{Cell, ColumnExclusionStats, Distribution, Field, Preview, Profile, StepProgress, TargetMeans};
use crate::monitor::MachineSnapshot;
use crate::runs::{
    Comparison, JournalEntry, Listing, QueueMove, Record, RunDifference, RunId, SearchReport, Sweep, SweepId,
};
use crate::service::export_job::ExportJob;
use crate::support::error::{Error, Result};
use crate::workbench::screens::data::picker::FolderListing;
use crate::workbench::screens::data::table::CellBlock;
use crate::workbench::screens::results::lookups::{LookupQuery, LookupResult};
use crate::workbench::screens::setup::plan::{PlanEvent, PlanRequest};

#[derive(Debug)]
pub enum Event {
    Key(KeyEvent),
    Paste(String),
    Click(Click),
    /// The largest scroll offset of the open text page or run comparison. It is known only after drawing.
    MaxScrollOffset(usize),
    Tick(DateTime<Utc>),
    /// The state of the GPUs and the host, in answer to `Effect::SampleMachine`.
    MachineSampled(MachineSnapshot),
    /// The answer to `Effect::OpenPath`.
    PathOpened(OpenedPath),
    Table(TableEvent),
    MemoryPlan(PlanEvent),
    /// The record of a run that has just been started, or why it could not be.
    RunLaunched(Result<Record>),
    SweepLaunched(Result<Sweep>),
    /// The current record of the run that `Effect::FollowRun` watches, and its new journal entries (progress reports).
    RunUpdated(Record, Vec<JournalEntry>),
    /// The trials so far, if the run that is being watched is tuning its settings.
    TuningUpdated(RunId, SearchReport),
    /// The run's id, the query, and its result.
    LookupAnswered(String, LookupQuery, Result<LookupResult>),
    /// An analysis result for the trees of the run with this id.
    AnalysisAnswered(String, Result<crate::workbench::screens::results::analysis::AnalysisResult>),
    RunsCompared(Comparison),
    /// As `RunUpdated`, for one of the runs that are compared.
    ComparedRunUpdated(Record, Vec<JournalEntry>),
    RunsListed(Listing),
    /// Maps each run's id to a text that says how its settings differ from an earlier run's. The text starts with the
    /// earlier run's id and a space. That run is the one replayed or refitted, or else the previous on the same data.
    SettingChanges(HashMap<String, String>),
    /// The ids of a sweep's trials, best first, and the score difference between the first trial and each of the
    /// others.
    TrialsCompared(Vec<String>, Vec<RunDifference>),
    /// The id of a run or a sweep, and a copy of its config for the form.
    ConfigCloned(String, Config),
    /// The file to be saved already exists, so nothing was written.
    FileExists(SaveRequest),
    /// The file was written. The string holds any notes for the user, each preceded by a line break.
    Saved(SaveRequest, String),
    /// The text editor was not opened, because the form has changes that are not in its config file.
    EditBlockedByUnsavedChanges(EditRequest),
    /// The config as the user left it in the text editor. This is sent only if the form has no config file.
    ConfigEdited(Config),
    /// The ids of the runs and sweeps that were deleted.
    RunsRemoved(Vec<String>),
    Failed(Error),
}

#[derive(Debug)]
pub enum OpenedPath {
    Folder(FolderListing),
    Config(PathBuf, Box<Config>),
    Data(PathBuf),
}

#[derive(Debug)]
pub enum TableEvent {
    Preview(Preview),
    Progress(StepProgress),
    /// The file's row count, before any filter.
    FileRowCount(u64),
    /// The name of a column that was guessed to hold the interactions' values (such as ratings), but is missing in many
    /// rows.
    UnusableValueColumn(String),
    /// The statistics that decide which columns are excluded from the features by default.
    ExclusionStats(ColumnExclusionStats),
    Profile(Profile),
    /// The distributions of consecutive columns, starting at this index.
    Distributions(usize, Vec<Distribution>),
    /// A rectangular range of the table, and its cells row by row.
    Rows(CellBlock, Vec<Vec<Cell>>),
    /// The target and another column, and the target's mean grouped by that column.
    TargetMeans([Field; 2], Result<TargetMeans>),
    /// An expression, and its result on the first rows.
    ExpressionEvaluated(String, Result<Preview>),
    Failed(Error),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    /// Opens a folder, a config or a data file.
    OpenPath(PathBuf),
    ReadTable(Box<DataConfig>),
    CancelTableRead,
    /// Reads the distributions of the columns with these indices.
    ReadDistributions(Range<usize>),
    ReadRows(CellBlock),
    /// The target, and the column to group the rows by.
    ReadTargetMeans([Field; 2]),
    /// Evaluates an SQL expression on the first rows, to preview a filter or a derived column.
    PreviewExpression(Box<DataConfig>, String),
    /// Opens the form's config in the user's text editor.
    EditConfig(EditRequest),
    /// Starts a training run.
    Launch(Box<Config>),
    /// Starts a run that tunes its settings.
    LaunchTune(Box<Config>),
    LaunchSweep(Box<Config>),
    /// Trains a run again from its stored config.
    Replay(RunId),
    /// Trains a run's settings again on every row, including the held-out rows.
    Refit(RunId),
    /// Resumes a run, with changes to its settings such as `model.rounds=800`.
    Resume(RunId, Vec<String>),
    ResumeSweep(SweepId),
    /// Loads a comparison of the runs with these ids.
    Compare(Vec<String>),
    /// Compares these trials' scores with the first one's.
    CompareTrials(Vec<String>),
    /// Sets a run's name, tags or note.
    SetRunLabel(RunId, RunLabelKind, String),
    /// Moves a waiting run in the queue.
    ReorderQueue(String, QueueMove),
    /// Watches a run, and sends `Event::RunUpdated` as it progresses.
    FollowRun(String),
    /// Queries the recommender of the run with this id.
    LookUp(String, LookupQuery),
    AnalyseModel(String, crate::workbench::screens::results::analysis::AnalysisRequest),
    /// Saves or clears the decision threshold of the run with this id.
    SetThreshold(String, Option<crate::engine::trees::explain::Threshold>),
    /// Lists the store's runs and sweeps.
    ListRuns,
    /// Stops the run or sweep with this id.
    Stop(String),
    RemoveRuns(Vec<String>),
    /// Reads the config of a run or a sweep, to start a new one from.
    CloneConfig(String),
    Save(SaveRequest),
    /// Reads the data's dimensions and the device's memory, to estimate the run's memory use. `None` only cancels the
    /// previous request.
    PlanMemory(Option<Box<PlanRequest>>),
    /// Samples the GPUs and the host.
    SampleMachine,
    /// Suspends the process, as Ctrl-Z does.
    Suspend,
    Quit,
}

#[derive(Debug, Clone, PartialEq)]
pub struct SaveRequest {
    pub content: SaveContent,
    pub path: PathBuf,
    pub overwrite: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum SaveContent {
    /// The config in the setup form.
    FormConfig(Box<Config>),
    /// The config of a stored run.
    RunConfig(RunId),
    Export(ExportJob),
}

#[derive(Debug, Clone, PartialEq)]
pub struct EditRequest {
    pub config: Box<Config>,
    /// The config file that the form was loaded from or saved to, if any.
    pub file: Option<PathBuf>,
    /// Whether the user has agreed to save the form's changes to `file` before editing it.
    pub overwrite: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RunLabelKind {
    Name,
    Tags,
    Note,
}
