//! The state of the Runs tab: the stored runs and sweeps, and which of them are in view. A sweep is a hyperparameter
//! search. Its runs are its *trials*, and its *leaderboard* lists them best first.

use std::collections::HashMap;

use super::compare::CompareState;
use super::filter;
use super::order::{self, SortOrder};
use crate::runs::{Listing, Record, RunDifference, Status, Sweep};
use crate::support::error::Error;
use crate::workbench::screens::pending::LatestRequest;
use crate::workbench::shell::app::Effect;
use crate::workbench::widgets::line_input::LineInput;

#[derive(Debug)]
pub enum RunRow {
    Run(Box<Record>),
    Sweep(Box<Sweep>),
    /// The id of an entry that cannot be read, and the reason.
    Damaged(String, Error),
}

impl RunRow {
    pub fn id(&self) -> &str {
        match self {
            Self::Run(record) => &record.id,
            Self::Sweep(sweep) => &sweep.id,
            Self::Damaged(id, _) => id,
        }
    }

    pub fn record(&self) -> Option<&Record> {
        if let Self::Run(record) = self { Some(record) } else { None }
    }

    pub fn sweep(&self) -> Option<&Sweep> {
        if let Self::Sweep(sweep) = self { Some(sweep) } else { None }
    }

    pub fn name(&self) -> &str {
        self.record().map(|record| &record.name).or(self.sweep().map(|sweep| &sweep.name)).map_or("", String::as_str)
    }

    pub fn status(&self) -> Option<Status> {
        self.record().map(|record| record.status).or(self.sweep().map(|sweep| sweep.status))
    }

    pub fn is_queued_or_running(&self) -> bool {
        self.status().is_some_and(Status::is_queued_or_running)
    }

    fn is_trial(&self) -> bool {
        self.record().is_some_and(|record| record.sweep.is_some())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub enum RunsView {
    /// Runs and sweeps. A sweep's trials are hidden unless they match a filter.
    #[default]
    All,
    /// The leaderboard of the sweep with this id.
    Sweep(String),
    /// The runs and sweeps that are running, followed by those that are waiting.
    Queue,
}

#[derive(Debug, Default)]
pub struct RunsState {
    /// Newest first.
    pub rows: Vec<RunRow>,
    /// The ids waiting for a device, in the order that they will start.
    pub waiting_ids: Vec<String>,
    pub view: RunsView,
    /// The view's rows, as positions in `rows`.
    shown_positions: Vec<usize>,
    pub cursor: usize,
    pub filter: LineInput,
    /// Whether keys go to `filter`.
    pub is_typing_filter: bool,
    pub order: SortOrder,
    /// The selected ids, in the order of selection.
    pub selected_ids: Vec<String>,
    /// The index of the first of a sweep's plots that is in view.
    pub first_sweep_plot_index: usize,
    /// The comparison, which is drawn in place of the view while it is open.
    pub compare: Option<CompareState>,
    /// How each run's settings differ from its parent's, keyed by the run's id. A run's *parent* is the run that it
    /// trains again (by replay or refit), or else the previous run on the same data. Each value is the parent's id, a
    /// space, and then the changes.
    pub setting_changes: HashMap<String, String>,
    /// The score differences between the leaderboard's first trial and each other trial. They are computed in the
    /// background. The request holds the trials' ids.
    pub trial_score_differences: LatestRequest<Vec<String>, Vec<RunDifference>>,
}

impl RunsState {
    pub fn shown_rows(&self) -> impl ExactSizeIterator<Item = &RunRow> + Clone {
        self.shown_positions.iter().map(|&position| &self.rows[position])
    }

    pub fn current_row(&self) -> Option<&RunRow> {
        self.rows.get(*self.shown_positions.get(self.cursor)?)
    }

    pub fn find(&self, id: &str) -> Option<&RunRow> {
        self.rows.iter().find(|row| row.id() == id)
    }

    /// The run that represents a row. For a sweep, this is its best trial so far.
    pub fn representative_run<'a>(&'a self, row: &'a RunRow) -> Option<&'a Record> {
        row.record().or_else(|| self.trials(row.sweep()?).min_by(|one, other| one.cmp_best_first(other)))
    }

    pub fn trials<'a>(&'a self, sweep: &'a Sweep) -> impl Iterator<Item = &'a Record> {
        self.records().filter(|record| record.sweep.as_ref() == Some(&sweep.id))
    }

    /// The id of the run's parent, and a text that lists the settings that the run changed.
    pub(super) fn parent_id_and_changes(&self, run_id: &str) -> Option<(&str, &str)> {
        self.setting_changes.get(run_id)?.split_once(' ')
    }

    /// The sweep whose leaderboard is in view.
    pub fn sweep_in_view(&self) -> Option<&Sweep> {
        if let RunsView::Sweep(id) = &self.view { self.find(id)?.sweep() } else { None }
    }

    /// Asks for the score differences between the leaderboard's trials, once its sweep has ended.
    pub(super) fn request_trial_differences(&mut self) -> Option<Effect> {
        if self.sweep_in_view()?.status.is_queued_or_running() {
            return None;
        }
        let trials = self.shown_rows().filter_map(RunRow::record).filter(|trial| trial.model_hash.is_some());
        let ids = Vec::from_iter(trials.map(|trial| trial.id.to_string()));
        if ids.len() < 2 {
            return None;
        }
        self.trial_score_differences.request_if_new(ids).map(Effect::CompareTrials)
    }

    /// The score differences between `best` and the other trials of the open leaderboard. Empty until they are
    /// computed.
    pub fn differences_from(&self, best: &Record) -> &[RunDifference] {
        let are_relative_to_best = |differences: &&Vec<RunDifference>| {
            differences.first().is_some_and(|first| first.reference == best.id.as_str())
        };
        self.trial_score_differences.response().filter(are_relative_to_best).map_or(&[], Vec::as_slice)
    }

    pub fn queued_or_running_runs(&self) -> impl Iterator<Item = &Record> {
        self.records().filter(|record| record.status.is_queued_or_running())
    }

    /// Runs and sweeps that are running or queued. A trial counts as part of its sweep.
    pub fn queued_or_running_rows(&self) -> impl Iterator<Item = &RunRow> {
        self.rows.iter().filter(|row| row.is_queued_or_running() && !row.is_trial())
    }

    /// The 1-based position in the queue.
    pub fn queue_position(&self, id: &str) -> Option<usize> {
        self.waiting_ids.iter().position(|waiting| waiting == id).map(|position| position + 1)
    }

    /// Moves the cursor to the row with this id, first opening a view that lists it.
    pub fn move_cursor_to(&mut self, id: &str) {
        if self.shown_rows().all(|row| row.id() != id) {
            let Some(row) = self.find(id) else { return };
            let view = row
                .record()
                .and_then(|record| record.sweep.clone().map(String::from))
                .map_or(RunsView::All, RunsView::Sweep);
            self.filter = LineInput::default();
            self.open_view(view);
        }
        self.cursor = self.position_in_view(id).unwrap_or(self.cursor);
    }

    pub fn open_view(&mut self, view: RunsView) {
        self.change_and_rebuild(|runs| (runs.view, runs.cursor, runs.first_sweep_plot_index) = (view, 0, 0));
    }

    /// Replaces every row, and the queue, with a new listing of the store.
    pub fn replace_rows(&mut self, listing: Listing) {
        let run_rows = listing.runs.into_iter().map(|record| RunRow::Run(Box::new(record)));
        let sweeps = listing.sweeps.into_iter().map(|sweep| RunRow::Sweep(Box::new(sweep)));
        let damaged = listing.damaged.into_iter().map(|(id, error)| RunRow::Damaged(id, error));
        self.waiting_ids = listing.queue.into_iter().map(|waiting| waiting.id).collect();
        self.change_and_rebuild(|runs| runs.rows = run_rows.chain(sweeps).chain(damaged).collect());
    }

    /// Adds a row, or replaces the one with the same id.
    pub fn insert_row(&mut self, row: RunRow) {
        self.change_and_rebuild(|runs| {
            runs.rows.retain(|existing| existing.id() != row.id());
            runs.rows.insert(0, row);
        });
    }

    /// Removes the rows with these ids, and the trials of any sweeps among them.
    pub(super) fn remove_rows(&mut self, ids: &[String]) {
        let is_removed = |row: &RunRow| {
            let sweep_id = row.record().and_then(|record| record.sweep.as_deref());
            ids.iter().any(|id| id == row.id() || Some(id.as_str()) == sweep_id)
        };
        self.change_and_rebuild(|runs| runs.rows.retain(|row| !is_removed(row)));
    }

    /// Applies a change and rebuilds the view. The cursor stays on the same run or sweep, so that a key never acts on a
    /// row that has just arrived. A cursor at the top of a leaderboard stays at the top, on whichever trial is best.
    pub(super) fn change_and_rebuild(&mut self, change: impl FnOnce(&mut Self)) {
        let stays_on_best_trial = self.cursor == 0 && matches!(self.view, RunsView::Sweep(_));
        let (old_view, cursor_id) = (self.view.clone(), self.current_row().map(|row| row.id().to_owned()));
        change(self);
        order::sort_newest_first(&mut self.rows);
        let rows = &self.rows;
        self.selected_ids.retain(|id| rows.iter().any(|row| row.id() == id));
        if matches!(self.view, RunsView::Sweep(_)) && self.sweep_in_view().is_none() {
            self.view = RunsView::All;
        }
        self.shown_positions = self.compute_shown_positions();
        let id_to_follow = match old_view {
            _ if old_view == self.view => cursor_id.filter(|_| !stays_on_best_trial),
            // After leaving a leaderboard, the cursor goes to that sweep's row.
            RunsView::Sweep(sweep_id) => Some(sweep_id),
            // After leaving the queue, the cursor stays on the same run.
            _ if self.view == RunsView::All => cursor_id,
            _ => None,
        };
        let new_position = id_to_follow.and_then(|id| self.position_in_view(&id));
        self.cursor = new_position.unwrap_or(self.cursor).min(self.shown_positions.len().saturating_sub(1));
    }

    fn compute_shown_positions(&self) -> Vec<usize> {
        let indexed_rows = || self.rows.iter().enumerate();
        let positions_of = |ids: &mut dyn Iterator<Item = &str>| {
            let positions: rustc_hash::FxHashMap<_, _> =
                indexed_rows().map(|(position, row)| (row.id(), position)).collect();
            ids.filter_map(|id| positions.get(id).copied()).collect()
        };
        if let Some(sweep) = self.sweep_in_view() {
            let mut trials: Vec<_> = self.trials(sweep).collect();
            trials.sort_by(|one, other| one.cmp_best_first(other));
            return positions_of(&mut trials.iter().map(|trial| trial.id.as_str()));
        }
        if self.view == RunsView::Queue {
            let running = self.queued_or_running_rows().map(RunRow::id).filter(|id| self.queue_position(id).is_none());
            return positions_of(&mut running.chain(self.waiting_ids.iter().map(String::as_str)));
        }
        let filter = filter::Filter::new(self.filter.text());
        let is_shown = |row: &RunRow| if filter.is_empty() { !row.is_trial() } else { filter.matches(row) };
        let shown = indexed_rows().filter(|(_, row)| is_shown(row)).map(|(position, _)| position);
        self.order.sort(shown.collect(), self)
    }

    fn position_in_view(&self, id: &str) -> Option<usize> {
        self.shown_rows().position(|row| row.id() == id)
    }

    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.rows.iter().filter_map(RunRow::record)
    }
}
