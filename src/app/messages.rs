//! What the workbench is told, and what it asks for.

use std::path::PathBuf;

use chrono::{DateTime, Utc};
use crossterm::event::KeyEvent;

use super::{Answer, Click, Folder, PlanNews, PlanRequest, Query};
use crate::config::{Config, ReadSettings};
use crate::data::{Preview, Profile, Tick};
use crate::error::{Error, Result};
use crate::monitor::Snapshot;
use crate::run::{Entry, Listing, Record};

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
    /// A followed run as it is now, and its journal since the last such event.
    Followed(Record, Vec<Entry>),
    /// The run's id, what was asked of it, and what came of that.
    Answered(String, Query, Result<Answer>),
    /// Of the trees of the run with this id.
    Found(String, Result<super::Finding>),
    Listed(Listing),
    Cloned(String, Config),
    /// The file is there already, so nothing was written.
    Exists(Save),
    Saved(Save),
    Removed(String),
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
    Profile(Profile),
    Failed(Error),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    /// A folder, a config or a data file.
    Open(PathBuf),
    ReadTable(PathBuf, Box<ReadSettings>),
    Launch(Box<Config>),
    Replay(String),
    Follow(String),
    /// In the factors of the run with this id.
    LookUp(String, Query),
    Explain(String, super::Ask),
    SetThreshold(String, Option<crate::trees::explain::Threshold>),
    List,
    Stop(String),
    Remove(String),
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
}
