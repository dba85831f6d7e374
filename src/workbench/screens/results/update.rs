//! Updates the Results screen: chooses the run to show, and edits the search for a recommender's user or item.

use crate::workbench::screens::{Focus, LineEditFn};
use crate::workbench::shell::app::{Effect, State};

impl State {
    /// Shows the run that the previously focused pane was showing, or else the run under the cursor on the Runs tab.
    pub(super) fn load_results(&mut self, previous_focus: Option<Focus>) -> Option<Effect> {
        let run_in_previous_pane = match previous_focus {
            Some(Focus::Live | Focus::Pool) => self.live.as_ref().map(|live| &live.latest_run),
            Some(Focus::Compare) => self.runs.compare.as_ref().map(|compare| &compare.runs[compare.focused_run]),
            _ => None,
        };
        if let Some(id) = run_in_previous_pane.map(|run| run.record.id.clone()) {
            self.runs.move_cursor_to(&id);
        }
        let record = self.runs.current_row().and_then(|row| self.runs.representative_run(row));
        // `lookups` is the screen's state for a recommender, and `tree_analysis` is its state for trees. Each clears
        // itself if it is given the other kind of model.
        let lookups_effect = self.lookups.switch_to_run(record);
        let tree_analysis_effect = self.tree_analysis.switch_to_run(record);
        lookups_effect.or(tree_analysis_effect)
    }

    pub(super) fn edit_lookup_search(&mut self, apply_edit: LineEditFn) -> Option<Effect> {
        let (_, search_text) = self.lookups.search_input.as_mut()?;
        apply_edit(search_text);
        self.lookups.on_search_typed()
    }
}
