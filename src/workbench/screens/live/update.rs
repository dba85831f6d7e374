//! Updates the Live screen: starting a worker, and following its run.

use super::state::Live;
use crate::runs::{Entry, Record, RunId, SearchReport};
use crate::workbench::screens::Tab;
use crate::workbench::screens::runs::state::RunRow;
use crate::workbench::shell::app::{Effect, State};

impl State {
    pub fn launch(&mut self, effect: Effect) -> Option<Effect> {
        let is_first = self.tab_before_launch.is_none();
        self.tab_before_launch.get_or_insert(self.tab);
        self.tab = Tab::Live;
        self.pool = None;
        is_first.then_some(effect)
    }

    pub fn watch(&mut self, record: Record) -> Effect {
        let effect = Effect::Follow(record.id.to_string());
        self.tab = Tab::Live;
        self.live = Some(Live::new(record));
        self.pool = None;
        effect
    }

    pub fn on_search_updated(&mut self, id: &RunId, report: SearchReport) {
        if let Some(live) = self.live.as_mut().filter(|live| live.latest.record.id == *id) {
            live.latest.search = Some(report.into());
        }
    }

    pub fn on_run_updated(&mut self, record: Record, entries: Vec<Entry>) {
        self.runs.receive(RunRow::Readable(Box::new(record.clone())));
        if let Some(live) = self.live.as_mut().filter(|live| live.latest.record.id == record.id) {
            live.latest.follow(record, entries);
        }
    }
}
