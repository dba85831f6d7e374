//! Actions on runs and sweeps: selecting, naming and tagging, comparing, resuming and deleting. A sweep is a
//! hyperparameter search, and its runs are its trials.

use strum::VariantArray;

use super::compare::CompareState;
use super::order::SortKey;
use super::state::{RunRow, RunsView};
use crate::config::MAX_ROUNDS;
use crate::runs::{QueueMove, Record, Status};
use crate::support::error::Error;
use crate::support::units;
use crate::workbench::screens::LineEditFn;
use crate::workbench::screens::{Focus, Tab};
use crate::workbench::shell::app::{ActionResult, Dialog, Effect, MenuChoice, Notice, RunLabelKind, State};
use crate::workbench::widgets::line_input::LineInput;

impl State {
    /// The sweep that actions such as stop apply to. In a sweep's leaderboard they apply to the sweep, not to a trial.
    pub fn current_sweep(&self) -> Option<&crate::runs::Sweep> {
        match self.pane().focus {
            Focus::Sweep => self.runs.sweep_in_view(),
            Focus::Runs | Focus::Queue => self.runs.current_row()?.sweep(),
            _ => None,
        }
    }

    /// The id and status of the run or sweep that stop and resume act on.
    pub fn current_run_or_sweep(&self) -> Option<(&str, Status)> {
        let sweep = self.current_sweep().map(|sweep| (sweep.id.as_str(), sweep.status));
        sweep.or(self.current_run().map(|run| (run.id.as_str(), run.status)))
    }

    pub(super) fn open_row(&mut self) -> ActionResult {
        if let Some(record) = self.current_run().cloned() {
            return Ok(Some(self.show_in_live_tab(record)));
        }
        if let Some(sweep) = self.current_sweep() {
            self.runs.open_view(RunsView::Sweep(sweep.id.to_string()));
        }
        Ok(None)
    }

    /// Handles Esc, which undoes one thing for each press. In a comparison it clears the plot's cursor, then the zoom,
    /// and then closes the comparison. Otherwise it clears the selection, or else returns to the list of all runs, or
    /// else clears the filter. While the filter is being typed, the selection is kept.
    pub(super) fn back_out_in_runs(&mut self) {
        let runs = &mut self.runs;
        let was_typing = std::mem::take(&mut runs.is_typing_filter);
        match &mut runs.compare {
            Some(compare) => {
                let had_cursor_or_zoom = compare.viewport.clear_cursor_or_zoom();
                if !had_cursor_or_zoom {
                    runs.compare = None;
                }
            }
            None if !runs.selected_ids.is_empty() && !was_typing => runs.selected_ids.clear(),
            None if runs.view != RunsView::All => runs.open_view(RunsView::All),
            None => runs.change_and_rebuild(|runs| runs.filter = LineInput::default()),
        }
    }

    pub(super) fn toggle_selected(&mut self) {
        let Some(id) = self.runs.current_row().map(|row| row.id().to_owned()) else { return };
        match self.runs.selected_ids.iter().position(|selected_id| *selected_id == id) {
            Some(position) => _ = self.runs.selected_ids.remove(position),
            None => self.runs.selected_ids.push(id),
        }
        self.move_cursor(crate::workbench::widgets::cursor::Move::Down);
    }

    pub(super) fn toggle_select_all(&mut self) {
        let all_ids: Vec<_> = self.runs.shown_rows().map(|row| row.id().to_owned()).collect();
        self.runs.selected_ids = if all_ids == self.runs.selected_ids { Vec::new() } else { all_ids };
    }

    pub(super) fn open_sort_menu(&mut self) {
        let current_order = self.runs.order;
        let choice = |key: SortKey| {
            let detail = match key == current_order.key {
                true => format!("{}. Enter reverses it", current_order.description()),
                false => current_order.after_choosing(key).description().to_owned(),
            };
            MenuChoice::without_effect(key.heading(), &detail, move |state| state.sort_runs(key))
                .ticked(key == current_order.key)
        };
        self.open_menu("Sort by", SortKey::VARIANTS.iter().copied().map(choice).collect());
    }

    pub fn sort_runs(&mut self, key: SortKey) {
        self.runs.change_and_rebuild(|runs| runs.order = runs.order.after_choosing(key));
        self.runs.cursor = 0;
    }

    /// Compares the selected rows. With no selection, compares the row under the cursor with the one below, which is
    /// the previous run or the next best. A sweep is represented by its best trial.
    pub fn compare_runs(&mut self) -> ActionResult {
        let runs = &self.runs;
        let mut rows: Vec<_> = runs.selected_ids.iter().filter_map(|id| runs.find(id)).collect();
        // If fewer than two rows are selected, rows near the cursor make up the pair. The row above is needed only when
        // the cursor is on the last row.
        let cursor_row_and_row_below = runs.shown_rows().skip(runs.cursor).take(2);
        let row_above = runs.shown_rows().nth(runs.cursor.saturating_sub(1));
        for row in cursor_row_and_row_below.chain(row_above) {
            if rows.len() < 2 && rows.iter().all(|added| added.id() != row.id()) {
                rows.push(row);
            }
        }
        let mut records = Vec::<Record>::new();
        for record in rows.into_iter().filter_map(|row| runs.representative_run(row)) {
            if records.iter().all(|added| added.id != record.id) {
                records.push(record.clone());
            }
        }
        if records.len() < 2 {
            return Err(Error::input("Select two runs or more with Space, and then press C"));
        }
        let compare = self.runs.compare.insert(CompareState::new(records));
        Ok(Some(Effect::Compare(compare.ids())))
    }

    pub(super) fn ask_for_run_label(&mut self, label_kind: RunLabelKind) {
        let Some(run) = self.current_run().cloned() else { return };
        let (subject, hint, current_text) = match label_kind {
            RunLabelKind::Name => ("Name", "Commands take the name in place of the id.", run.name),
            RunLabelKind::Tags => {
                ("Tags", "Put commas between them. The filter finds one by #tag.", run.tags.join(", "))
            }
            RunLabelKind::Note => ("Note", "What you tried, or what you learnt.", run.note.unwrap_or_default()),
        };
        self.open_prompt(&format!("{subject} of run {}", run.id), hint, &current_text, move |_, text| {
            Ok(Some(Effect::SetRunLabel(run.id.clone(), label_kind, text.to_owned())))
        });
    }

    pub(super) fn move_in_queue(&mut self, movement: QueueMove) -> ActionResult {
        Ok(self.runs.current_row().map(|row| Effect::ReorderQueue(row.id().to_owned(), movement)))
    }

    pub(super) fn stop_run_or_sweep(&mut self) -> ActionResult {
        let Some((id, status)) = self.current_run_or_sweep().map(|(id, status)| (id.to_owned(), status)) else {
            return Ok(None);
        };
        let is_sweep = self.current_sweep().is_some();
        let message = match self.live.as_mut().filter(|_| self.tab == Tab::Live) {
            // The Live tab shows that the run is stopping, so it needs no message.
            Some(live) => {
                live.is_stopping = true;
                // If the user has frozen the display, let it update again.
                live.frozen_run = None;
                None
            }
            None if status == Status::Queued => Some(format!("{id} leaves the queue. R puts it back")),
            None if is_sweep => Some(format!("Sweep {id} will stop, and keep its trials. R resumes it")),
            None => Some(format!("Run {id} will stop after this round and keep its model")),
        };
        self.notice = message.map(Notice::Done);
        Ok(Some(Effect::Stop(id)))
    }

    pub(super) fn resume_run_or_sweep(&mut self) -> ActionResult {
        if let Some(sweep) = self.current_sweep() {
            return Ok(self.request_launch(Effect::ResumeSweep(sweep.id.clone())));
        }
        let Some(run) = self.current_run().cloned() else { return Ok(None) };
        if run.status != Status::Finished {
            return Ok(self.request_launch(Effect::Resume(run.id, Vec::new())));
        }
        let has_validation_set = !run.metrics.valid.is_empty();
        let validation_note = if has_validation_set { " It will train them all, and keep the best round." } else { "" };
        let hint =
            format!("Run {} has trained {}.{validation_note}", run.id, units::counted(run.rounds.into(), "round"));
        self.open_prompt(
            "Continue training to how many rounds in total?",
            &hint,
            &(run.rounds * 2).to_string(),
            move |state, typed| {
                let rounds = typed.replace(',', "").parse::<u32>().ok().filter(|rounds| *rounds > run.rounds);
                let rounds = rounds.ok_or_else(|| Error::input(format!("Type an integer above {}", run.rounds)))?;
                let mut changes = vec![format!("model.rounds={rounds}")];
                // With a patience this long, early stopping never triggers, but the best round is still kept.
                changes.extend(has_validation_set.then(|| format!("eval.early_stopping={MAX_ROUNDS}")));
                Ok(state.request_launch(Effect::Resume(run.id.clone(), changes)))
            },
        );
        Ok(None)
    }

    pub(super) fn ask_to_delete(&mut self) -> ActionResult {
        let runs = &self.runs;
        let mut rows: Vec<_> = runs.selected_ids.iter().filter_map(|id| runs.find(id)).collect();
        rows.extend(runs.current_row().filter(|_| runs.selected_ids.is_empty()));
        if let Some(active_row) = rows.iter().find(|row| row.is_queued_or_running()) {
            return Err(Error::input(format!("{} is still active. Stop it first, with s", active_row.id())));
        }
        let trial_count: usize =
            rows.iter().filter_map(|row| row.sweep()).map(|sweep| runs.trials(sweep).count()).sum();
        let trials = units::counted(trial_count as u64, "trial");
        let ids: Vec<_> = rows.iter().map(|row| row.id().to_owned()).collect();
        let subject = match rows[..] {
            [] => return Ok(None),
            [RunRow::Sweep(sweep)] => format!("sweep {} ({}), its {trials} and their models", sweep.id, sweep.name),
            [RunRow::Run(run)] => format!("run {} ({}) and its model", run.id, run.name),
            // The one remaining kind of row is a run or sweep whose record cannot be read.
            [damaged] if crate::runs::is_sweep_id(damaged.id()) => {
                format!("sweep {}, but not its trials", damaged.id())
            }
            [damaged] => format!("run {} and its model", damaged.id()),
            _ => {
                let has_sweep = rows.iter().any(|row| row.sweep().is_some());
                let trials_clause = if has_sweep { format!(", with {trials},") } else { String::new() };
                format!(
                    "the {} that are selected ({}){trials_clause} and their models",
                    ids.len(),
                    crate::support::text::shorten(&ids.join(", "), 100)
                )
            }
        };
        let question = format!("Delete {subject}? This cannot be undone.");
        self.dialog = Some(Dialog::Confirm { question, on_confirm: Effect::RemoveRuns(ids) });
        Ok(None)
    }

    /// Trains the current run again with the same config, to check that the model is reproduced.
    pub(super) fn replay(&mut self) -> ActionResult {
        let Some(run) = self.current_run() else { return Ok(None) };
        Ok(self.request_launch(Effect::Replay(run.id.clone())))
    }

    /// Trains the current run's settings again on every row, including the held-out rows.
    pub(super) fn refit(&mut self) -> ActionResult {
        let Some(run) = self.current_run() else { return Ok(None) };
        Ok(self.request_launch(Effect::Refit(run.id.clone())))
    }

    /// Copies the settings of the current run, or else the current sweep, to Setup.
    pub(super) fn clone_settings(&mut self) -> ActionResult {
        let run_id = self.current_run().map(|run| run.id.to_string());
        let sweep_id = self.current_sweep().map(|sweep| sweep.id.to_string());
        Ok(run_id.or(sweep_id).map(Effect::CloneConfig))
    }

    pub(super) fn edit_run_filter(&mut self, apply_edit: LineEditFn) -> Option<Effect> {
        self.runs.change_and_rebuild(|runs| apply_edit(&mut runs.filter));
        self.runs.cursor = 0;
        None
    }
}
