//! Updates the Live screen: starting a worker (the process that trains a run), and following the run's progress.

use super::state::LiveState;
use crate::runs::{JournalEntry, Record, RunId, SearchReport};
use crate::workbench::screens::Tab;
use crate::workbench::screens::runs::state::RunRow;
use crate::workbench::shell::app::{Effect, State};

impl State {
    /// Whether a run's worker is being started.
    pub(super) fn is_launching_run(&self) -> bool {
        // The tab to go back to, should the launch fail, is remembered only during a launch.
        self.tab_before_launch.is_some()
    }

    /// Switches to the Live screen. `effect` is the I/O request that starts the worker. It is returned for the caller
    /// to carry out, unless a launch is already under way.
    pub fn request_launch(&mut self, effect: Effect) -> Option<Effect> {
        let is_already_launching = self.is_launching_run();
        self.tab_before_launch.get_or_insert(self.tab);
        self.tab = Tab::Live;
        self.histogram_pool_view = None;
        (!is_already_launching).then_some(effect)
    }

    /// Shows the run on the Live screen, and returns the effect that follows its progress.
    pub fn show_in_live_tab(&mut self, record: Record) -> Effect {
        let effect = Effect::FollowRun(record.id.to_string());
        self.tab = Tab::Live;
        self.live = Some(LiveState::new(record));
        self.histogram_pool_view = None;
        effect
    }

    pub fn on_tuning_updated(&mut self, id: &RunId, report: SearchReport) {
        if let Some(live) = self.live.as_mut().filter(|live| live.latest_run.record.id == *id) {
            live.latest_run.search_report = Some(report.into());
        }
    }

    pub fn on_run_updated(&mut self, record: Record, entries: Vec<JournalEntry>) {
        self.runs.insert_row(RunRow::Run(Box::new(record.clone())));
        if let Some(live) = self.live.as_mut().filter(|live| live.latest_run.record.id == record.id) {
            live.latest_run.apply_update(record, entries);
        }
    }
}
