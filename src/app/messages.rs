//! What the workbench is told, and what it asks for.

use std::ops::Range;
use std::path::PathBuf;

use chrono::{DateTime, Utc};
use crossterm::event::KeyEvent;

use super::{Answer, Block, Click, Folder, PlanNews, PlanRequest, Query};
use crate::config::{Config, DataConfig};
use crate::data::{Cell, ColumnFacts, Preview, Profile, Spread, Tick};
use crate::error::{Error, Result};
use crate::monitor::Snapshot;
use crate::run::{Comparison, Entry, Listing, Move, Record, Sweep};

#[derive(Debug)]
pub enum Event {
    Key(KeyEvent),
    Paste(String),
    Click(Click),
    /// How far the open page can scroll, which only drawing it can tell.
    PageEnd(usize),
    Tick(DateTime<Utc>),
    Sampled(Snapshot),
    Opened(Opened),
    Table(TableNews),
    Planned(PlanNews),
    Launched(Result<Record>),
    SweepLaunched(Result<Sweep>),
    /// A followed run as it is now, and its journal since the last such event.
    Followed(Record, Vec<Entry>),
    /// The run's id, what was asked of it, and what came of that.
    Answered(String, Query, Result<Answer>),
    /// Of the trees of the run with this id.
    Found(String, Result<super::Finding>),
    Compared(Comparison),
    /// As `Followed`, for one of the runs that are compared.
    Overlaid(Record, Vec<Entry>),
    Listed(Listing),
    Cloned(String, Config),
    /// The file is there already, so nothing was written.
    Exists(Save),
    /// With any remarks, each after a line break.
    Saved(Save, String),
    /// The form differs from its file, so that was not opened in the editor.
    Unsaved(Edit),
    /// A form that has no file, back from the editor.
    Edited(Config),
    Removed(Vec<String>),
    Failed(Error),
}

#[derive(Debug)]
pub enum Opened {
    Folder(Folder),
    Config(PathBuf, Box<Config>),
    Data(PathBuf),
}

#[derive(Debug)]
pub enum TableNews {
    Preview(Preview),
    Progress(Tick),
    /// The file's rows, before any filter.
    Counted(u64),
    /// What decides which columns are left out by default.
    Facts(ColumnFacts),
    Profile(Profile),
    /// Of the columns from this one on.
    Spreads(usize, Vec<Spread>),
    Rows(Block, Vec<Vec<Cell>>),
    /// An expression, and what came of it on the first rows.
    Tried(String, Result<Preview>),
    Failed(Error),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    /// A folder, a config or a data file.
    Open(PathBuf),
    ReadTable(Box<DataConfig>),
    CancelTable,
    ReadSpreads(Range<usize>),
    ReadRows(Block),
    TryExpression(Box<DataConfig>, String),
    Edit(Edit),
    Launch(Box<Config>),
    LaunchSweep(Box<Config>),
    Replay(String),
    /// With assignments such as `model.rounds=800`.
    Resume(String, Vec<String>),
    ResumeSweep(String),
    Compare(Vec<String>),
    Label(String, Label, String),
    Reorder(String, Move),
    Follow(String),
    /// In the factors of the run with this id.
    LookUp(String, Query),
    Explain(String, super::Ask),
    SetThreshold(String, Option<crate::trees::explain::Threshold>),
    List,
    Stop(String),
    Remove(Vec<String>),
    Clone(String),
    Save(Save),
    /// With no request, the last one is only given up.
    Plan(Option<Box<PlanRequest>>),
    /// Of the machine.
    Sample,
    Suspend,
    Quit,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Save {
    pub what: Saved,
    pub path: PathBuf,
    pub overwrite: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Saved {
    Form(Box<Config>),
    Run(String),
    /// What this command of Hothouse writes, with these arguments.
    Export(&'static str, Vec<String>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Edit {
    pub config: Box<Config>,
    pub file: Option<PathBuf>,
    pub overwrite: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Label {
    Name,
    Tags,
    Note,
}
