//! Updates the state when the stored runs have been listed, when a run or a sweep has been launched, and when runs have
//! been deleted.

use super::state::{RunRow, RunsView};
use crate::runs::{Listing, Record, run_or_sweep_noun};
use crate::support::error::Result;
use crate::workbench::screens::Tab;
use crate::workbench::screens::live::state::LiveState;
use crate::workbench::shell::app::{Effect, Notice, State};

impl State {
    pub fn on_runs_listed(&mut self, listing: Listing) -> Option<Effect> {
        self.runs.replace_rows(listing);
        // The Live tab stops receiving updates once its run has ended. That run may still be renamed or resumed, so
        // such changes are copied from the listing.
        let live = self.live.as_mut().filter(|live| !live.latest_run.record.status.is_queued_or_running())?;
        let stored_record = self.runs.find(&live.latest_run.record.id)?.record()?.clone();
        if stored_record.resume_count > live.latest_run.record.resume_count {
            *live = LiveState::new(stored_record);
            return Some(Effect::FollowRun(live.latest_run.record.id.to_string()));
        }
        let Record { name, tags, note, threshold, metrics, .. } = &mut live.latest_run.record;
        // Accuracy depends on the decision threshold, so a new threshold brings new scores.
        if *threshold != stored_record.threshold {
            *threshold = stored_record.threshold;
            *metrics = stored_record.metrics;
        }
        *name = stored_record.name;
        *tags = stored_record.tags;
        *note = stored_record.note;
        None
    }

    /// Handles the result of launching a run or a sweep. The Live tab was opened when the launch began. A user who has
    /// switched tabs since then stays on the new tab.
    pub fn on_launched(&mut self, launched: Result<RunRow>) -> Result<Option<Effect>> {
        let (tab_before_launch, current_tab) = (self.tab_before_launch.take(), self.tab);
        if launched.is_err() && current_tab == Tab::Live {
            self.tab = tab_before_launch.unwrap_or(current_tab);
        }
        let row = launched?;
        let (id, record) = (row.id().to_owned(), row.record().cloned());
        // Only a run has a record.
        let is_sweep = record.is_none();
        self.runs.insert_row(row);
        // Move the cursor to the new row, unless the user is looking at the list or at another run's results.
        if !matches!(current_tab, Tab::Runs | Tab::Results) {
            self.runs.compare = None;
            self.runs.move_cursor_to(&id);
        }
        let follow_effect = record.map(|record| self.show_in_live_tab(record));
        // `show_in_live_tab` has switched to the Live tab, so switch back.
        self.tab = current_tab;
        // The Live tab cannot show a sweep, so the list of its trials is shown instead.
        if is_sweep && current_tab == Tab::Live {
            self.tab = Tab::Runs;
            self.runs.open_view(RunsView::Sweep(id));
        }
        Ok(follow_effect)
    }

    pub fn on_runs_removed(&mut self, ids: &[String]) {
        self.runs.remove_rows(ids);
        // Clear the Live tab if its run has been deleted.
        self.live.take_if(|live| self.runs.find(&live.latest_run.record.id).is_none());
        let description = if let [id] = ids { format!("{} {id}", run_or_sweep_noun(id)) } else { ids.join(", ") };
        self.notice = Some(Notice::Done(format!("Deleted {}", crate::support::text::shorten(&description, 120))));
    }
}
