//! The workbench's state, and [`update`], which alone changes it. Nothing here does I/O: `update` returns effects, and
//! their results come back as events.

mod actions;
mod columns;
mod compare;
mod cursor;
mod curves;
mod dialog;
mod expression;
#[cfg(test)]
pub mod fixtures;
mod form;
mod insight;
mod keys;
mod kinds;
mod line;
mod live;
mod look;
mod machine;
mod messages;
mod mouse;
mod picker;
mod plan;
mod pool;
mod results;
mod roles;
mod runs;
mod saving;
mod setup;
mod table;
#[cfg(test)]
mod tests;
mod update;
mod viewport;

use std::path::PathBuf;

use chrono::{DateTime, Utc};

pub use compare::Compare;
pub use dialog::{Choice, Dialog, Menu, Page, Prompt};
pub use expression::Expression;
pub use insight::{AnalysisRequest, Evaluated, Finding, Insight, Order, View};
pub use keys::{Binding, Place};
pub use kinds::is_changed;
pub use line::LineInput;
pub use live::{Live, Part, RunView};
pub use look::{Look, Theme};
pub use machine::Machine;
pub use messages::{Edit, Effect, Event, Label, Opened, Save, Saved, TableEvent};
pub use mouse::Click;
pub use picker::{Folder, Item, ItemKind, Picker};
pub use plan::{PlanEvent, PlanRequest, PlanView};
pub use pool::{PoolView, SlotUse};
pub use results::{Answer, Query, Results, SearchKind, Subject, Visit};
pub use roles::Role;
pub use runs::{RunRow, Runs, RunsView, SortKey};
pub use setup::Setup;
pub use table::{Block, TableView};
pub use update::{start, update};
pub use viewport::{PlotViewport, Points, ViewportAction};

use crate::runs::Record;
use crate::support::error::Result;

/// The result of handling a key: an effect to run, nothing, or an error to show.
type Outcome = Result<Option<Effect>>;

#[derive(Debug, Default)]
pub struct State {
    pub tab: Tab,
    pub picker: Picker,
    /// What is known of the file that `setup` names.
    pub table: TableView,
    pub setup: Setup,
    pub live: Option<Live>,
    pub runs: Runs,
    /// The Results screen's state for a recommender. It follows the run under the cursor in `runs`.
    pub results: Results,
    /// The same, for trees.
    pub insight: Insight,
    pub machine: Machine,
    pub pool: Option<PoolView>,
    /// The memory plan for the config in `setup`.
    pub plan: PlanView,
    /// While a worker is being started: the tab to go back to if that fails.
    pub launching_from: Option<Tab>,
    pub dialog: Option<Dialog>,
    /// Shown until the next key.
    pub notice: Option<Notice>,
    pub look: Look,
    /// The store, if a command would not find it without `--store`.
    pub own_store: Option<PathBuf>,
    pub now: DateTime<Utc>,
}

impl State {
    pub fn place(&self) -> Place {
        match (&self.dialog, self.tab) {
            (Some(Dialog::Page(..)), _) => Place::Page,
            (Some(Dialog::Prompt(_)), _) => Place::Prompt,
            (Some(Dialog::Menu(_)), _) => Place::Menu,
            (Some(Dialog::Confirm { .. }), _) => Place::Confirm,
            (None, Tab::Data) if self.picker.is_typing => Place::Filter,
            (None, Tab::Data) if self.table.expression.is_some() && self.screen() != Place::Picker => Place::Expression,
            (None, Tab::Data) if self.table.finding.is_some() && self.screen() != Place::Picker => Place::FindColumn,
            (None, Tab::Runs) if self.runs.is_typing && self.screen() == Place::Runs => Place::RunFilter,
            (None, Tab::Setup) if self.setup.editing.is_some() => Place::Field,
            (None, Tab::Setup) if self.setup.finding.is_some() => Place::Find,
            (None, Tab::Results) if self.results.typing.is_some() => Place::Seek,
            (None, _) => self.screen(),
        }
    }

    /// The screen that the current tab shows, ignoring any dialog or text field on top of it.
    pub fn screen(&self) -> Place {
        match self.tab {
            Tab::Data if self.picker.is_open || !self.setup.has_data() => Place::Picker,
            Tab::Data if self.table.row.is_some() => Place::Rows,
            Tab::Data => Place::Columns,
            Tab::Setup => Place::Form,
            Tab::Live if self.pool_view().is_some() => Place::Pool,
            Tab::Live => Place::Live,
            Tab::Runs if self.runs.compare.is_some() => Place::Compare,
            Tab::Runs => match self.runs.view {
                RunsView::All => Place::Runs,
                RunsView::Sweep(_) => Place::Sweep,
                RunsView::Queue => Place::Queue,
            },
            Tab::Results if self.insight.is_open() => Place::Insight,
            Tab::Results => Place::Results,
            Tab::Gpu => Place::Gpu,
        }
    }

    /// The run that keys such as stop and replay act on.
    pub fn current_run(&self) -> Option<&Record> {
        match (self.tab, &self.runs.compare) {
            (Tab::Live, _) => {
                self.live.as_ref().filter(|_| self.launching_from.is_none()).map(|live| &live.latest.record)
            }
            (Tab::Runs, Some(compare)) => compare.runs.get(compare.marked).map(|run| &run.record),
            (Tab::Runs, None) => self.runs.current()?.record(),
            (Tab::Results, _) => self.runs.leader(self.runs.current()?),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Tab {
    #[default]
    Data,
    Setup,
    Live,
    Runs,
    Results,
    Gpu,
}

impl Tab {
    pub const ALL: [Self; 6] = [Self::Data, Self::Setup, Self::Live, Self::Runs, Self::Results, Self::Gpu];

    pub fn name(self) -> &'static str {
        match self {
            Self::Data => "Data",
            Self::Setup => "Setup",
            Self::Live => "Live",
            Self::Runs => "Runs",
            Self::Results => "Results",
            Self::Gpu => "GPU",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Notice {
    Busy(String),
    Done(String),
    Problem(String),
}
