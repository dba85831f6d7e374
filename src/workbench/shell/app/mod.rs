//! The workbench's state, and [`update()`], the only function that changes it. Nothing here does I/O. Instead, `update`
//! returns *effects* (requests for I/O), and their results come back as events.

mod actions;
mod dialog;
mod display_options;
#[cfg(test)]
pub mod fixtures;
pub mod keys;
mod messages;
mod mouse;
mod palette;
mod saving;
#[cfg(test)]
mod tests;
mod update;

use std::path::PathBuf;

use chrono::{DateTime, Utc};

pub use actions::Action;
pub use dialog::{Dialog, Menu, MenuChoice, Prompt, TextPage};
pub use display_options::{DisplayOptions, Theme};
pub use messages::{EditRequest, Effect, Event, OpenedPath, RunLabelKind, SaveContent, SaveRequest, TableEvent};
pub use mouse::Click;
pub use update::{start, update};

use crate::runs::Record;
use crate::support::error::Result;
use crate::workbench::screens::data::picker::Picker;
use crate::workbench::screens::data::table::TableState;
use crate::workbench::screens::gpu::state::MachineState;
use crate::workbench::screens::live::pool::PoolView;
use crate::workbench::screens::live::state::LiveState;
use crate::workbench::screens::results::analysis::TreeAnalysis;
use crate::workbench::screens::results::lookups::RecommenderLookups;
use crate::workbench::screens::runs::state::RunsState;
use crate::workbench::screens::setup::plan::MemoryPlanState;
use crate::workbench::screens::setup::state::Setup;
use crate::workbench::screens::{Focus, Pane, Tab, TextField};

/// The result of handling a key: an effect to run, nothing, or an error to show.
pub type ActionResult = Result<Option<Effect>>;

#[derive(Debug, Default)]
pub struct State {
    pub tab: Tab,
    pub file_picker: Picker,
    /// The preview and profile of the data file in `setup`'s config.
    pub table: TableState,
    /// The Setup screen's state, which includes the config of the next run.
    pub setup: Setup,
    /// The run that the Live screen follows.
    pub live: Option<LiveState>,
    pub runs: RunsState,
    /// The Results screen's state for a recommender. It belongs to the run under the cursor in `runs`.
    pub lookups: RecommenderLookups,
    /// The Results screen's state for trees.
    pub tree_analysis: TreeAnalysis,
    /// The sampled state of the GPUs and the host.
    pub machine: MachineState,
    /// The view of the tree grower's pool of histogram buffers, while that view is open.
    pub histogram_pool_view: Option<PoolView>,
    /// The estimated memory use of a run with the config in `setup`.
    pub memory_plan: MemoryPlanState,
    /// The tab to go back to if a launch fails. It is set only while a run's process is being started.
    pub tab_before_launch: Option<Tab>,
    pub dialog: Option<Dialog>,
    /// A status or error message, which is shown until the next key.
    pub notice: Option<Notice>,
    pub display_options: DisplayOptions,
    /// The run store's path, if commands need `--store` to find it.
    pub non_default_store: Option<PathBuf>,
    pub now: DateTime<Utc>,
}

impl State {
    /// The dialog, text field or pane that has keyboard focus.
    pub fn focus(&self) -> Focus {
        match &self.dialog {
            Some(Dialog::TextPage(..)) => Focus::TextPage,
            Some(Dialog::Prompt(_)) => Focus::Prompt,
            Some(Dialog::Menu(menu)) if menu.search.is_some() => Focus::MenuSearch,
            Some(Dialog::Menu(_)) => Focus::Menu,
            Some(Dialog::Confirm { .. }) => Focus::Confirm,
            None => self.text_field().map_or(self.pane().focus, |field| field.focus),
        }
    }

    /// The pane that the current screen shows, ignoring any dialog or text field on top of it. A pane is one of a
    /// screen's full-size views, such as the file picker.
    pub fn pane(&self) -> &'static Pane {
        (self.tab.screen().pane)(self)
    }

    /// The text field that is open on the current screen.
    fn text_field(&self) -> Option<&'static TextField> {
        (self.tab.screen().text_field)(self)
    }

    /// The run that keys such as stop and replay act on.
    pub fn current_run(&self) -> Option<&Record> {
        (self.tab.screen().current_run)(self)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Notice {
    /// Says what is in progress.
    Busy(String),
    /// Reports a success.
    Done(String),
    /// Reports an error.
    Problem(String),
}
