//! The events that the workbench's state receives, and the effects (I/O) that it requests. A `String` that identifies a
//! run or a sweep is its id.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;

use chrono::{DateTime, Utc};
use crossterm::event::KeyEvent;

use super::Click;
use crate::config::{Config, DataConfig};
use crate::data::{Cell, ColumnRoleStats, Distribution, Field, Preview, Profile, StepProgress, TargetMeans};
use crate::monitor::Snapshot;
use crate::runs::{Comparison, Entry, Listing, Move, Record, RunDifference, RunId, SearchReport, Sweep, SweepId};
use crate::service::export_job::ExportJob;
use crate::support::error::{Error, Result};
use crate::workbench::screens::data::picker::Folder;
use crate::workbench::screens::data::table::CellBlock;
use crate::workbench::screens::results::lookups::{LookupQuery, LookupResult};
use crate::workbench::screens::setup::plan::{PlanEvent, PlanRequest};

#[derive(Debug)]
pub enum Event {
    Key(KeyEvent),
    Paste(String),
    Click(Click),
    /// The largest scroll offset of the open page of text or comparison, which is known only after drawing.
    PageEnd(usize),
    Tick(DateTime<Utc>),
    /// The state of the GPUs and the host, for `Effect::Sample`.
    Sampled(Snapshot),
    Opened(OpenedPath),
    Table(TableEvent),
    Planned(PlanEvent),
    Launched(Result<Record>),
    SweepLaunched(Result<Sweep>),
    /// The current record of the run that `Effect::Follow` watches, and its new journal entries.
    RunUpdated(Record, Vec<Entry>),
    /// The trials so far of a followed run that `tune` created.
    SearchUpdated(RunId, SearchReport),
    /// The run's id, the query, and its result.
    LookupAnswered(String, LookupQuery, Result<LookupResult>),
    /// An analysis result for the trees of the run with this id.
    AnalysisAnswered(String, Result<crate::workbench::screens::results::analysis::AnalysisResult>),
    Compared(Comparison),
    /// As `RunUpdated`, for one of the runs that are compared.
    ComparedRunUpdated(Record, Vec<Entry>),
    Listed(Listing),
    /// How each run's settings differ from its parent's, by the run's id.
    SettingChanges(HashMap<String, String>),
    /// The ids of a leaderboard's trials, and each later trial's difference in score from the first.
    TrialsCompared(Vec<String>, Vec<RunDifference>),
    /// The id of a run or a sweep, and a copy of its config for the form.
    Cloned(String, Config),
    /// The file already exists, so nothing was written.
    FileExists(SaveRequest),
    /// The file was written. The string holds any remarks, each preceded by a line break.
    Saved(SaveRequest, String),
    /// The editor was not opened, because the form has changes that are not in its file.
    EditBlockedByUnsavedChanges(EditRequest),
    /// The config that came back from the editor, for a form that has no file.
    Edited(Config),
    /// The ids of the runs and sweeps that were deleted.
    Removed(Vec<String>),
    Failed(Error),
}

#[derive(Debug)]
pub enum OpenedPath {
    Folder(Folder),
    Config(PathBuf, Box<Config>),
    Data(PathBuf),
}

#[derive(Debug)]
pub enum TableEvent {
    Preview(Preview),
    Progress(StepProgress),
    /// The file's row count, before any filter.
    FileRows(u64),
    /// A column that is missing in many rows, although its name suggests that it holds the interactions' values (such
    /// as ratings).
    UnusableValue(String),
    /// The statistics that decide which columns are excluded from the features by default.
    RoleStats(ColumnRoleStats),
    Profile(Profile),
    /// The distributions of consecutive columns, starting at this index.
    Distributions(usize, Vec<Distribution>),
    Rows(CellBlock, Vec<Vec<Cell>>),
    /// The target and another column, and the target's means by that column.
    TargetMeans([Field; 2], Result<TargetMeans>),
    /// An expression, and its result on the first rows.
    ExpressionEvaluated(String, Result<Preview>),
    Failed(Error),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    /// Opens a folder, a config or a data file.
    Open(PathBuf),
    ReadTable(Box<DataConfig>),
    CancelTable,
    ReadDistributions(Range<usize>),
    ReadRows(CellBlock),
    /// The target, and the column to group the rows by.
    ReadTargetMeans([Field; 2]),
    TryExpression(Box<DataConfig>, String),
    /// Opens the form's config in the user's text editor.
    Edit(EditRequest),
    Launch(Box<Config>),
    LaunchTune(Box<Config>),
    LaunchSweep(Box<Config>),
    /// Trains a run again from its stored config.
    Replay(RunId),
    Refit(RunId),
    /// Resumes a run, with changes to its settings such as `model.rounds=800`.
    Resume(RunId, Vec<String>),
    ResumeSweep(SweepId),
    Compare(Vec<String>),
    /// Compares these trials' scores with the first one's.
    CompareTrials(Vec<String>),
    /// Sets a run's name, tags or note.
    Label(RunId, LabelKind, String),
    /// Moves a waiting run in the queue.
    Reorder(String, Move),
    /// Watches a run, and sends `Event::RunUpdated` as it progresses.
    Follow(String),
    /// Queries the recommender of the run with this id.
    LookUp(String, LookupQuery),
    Explain(String, crate::workbench::screens::results::analysis::AnalysisRequest),
    SetThreshold(String, Option<crate::engine::trees::explain::Threshold>),
    /// Lists the store's runs and sweeps.
    List,
    Stop(String),
    Remove(Vec<String>),
    /// Reads the config of a run or a sweep, to start a new one from.
    Clone(String),
    Save(SaveRequest),
    /// Reads what the memory plan needs. `None` only cancels the previous request.
    Plan(Option<Box<PlanRequest>>),
    /// Samples the GPUs and the host.
    Sample,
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
    Form(Box<Config>),
    Run(RunId),
    Export(ExportJob),
}

#[derive(Debug, Clone, PartialEq)]
pub struct EditRequest {
    pub config: Box<Config>,
    pub file: Option<PathBuf>,
    pub overwrite: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LabelKind {
    Name,
    Tags,
    Note,
}
