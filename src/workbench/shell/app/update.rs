//! The update function, which applies an event to the workbench's state and returns the effects (I/O requests) to run.

use chrono::{DateTime, Utc};
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::{Dialog, EditRequest, Effect, Event, Notice, OpenedPath, SaveContent, SaveRequest, State, keys};
use crate::runs::Listing;
use crate::support::error::Result;
use crate::workbench::screens::data::picker::FolderListing;
use crate::workbench::screens::runs::compare::CompareState;
use crate::workbench::screens::runs::state::{RunRow, RunsView};
use crate::workbench::screens::{Focus, LineEditFn, Tab};

/// Returns the initial state and its effects. The first screen shows the first of these that exists: `source` (the path
/// given at startup), an active run, the list of runs, or the file picker.
pub fn start(listing: Listing, source: Option<OpenedPath>, now: DateTime<Utc>) -> (State, Vec<Effect>) {
    let mut state = State { now, ..State::default() };
    // Start with an empty folder, so that the picker lists the demos even if the current folder cannot be read.
    state.file_picker.show_listing(FolderListing::default());
    state.runs.replace_rows(listing);
    if !state.runs.rows.is_empty() {
        state.tab = Tab::Runs;
    }
    let mut effects = Vec::new();
    let first_active_row = state.runs.queued_or_running_rows().next();
    match first_active_row.map(|row| (row.id().to_owned(), row.record().cloned())) {
        Some((_, Some(record))) => effects.push(state.show_in_live_tab(record)),
        // A row with no run record is a sweep.
        Some((sweep_id, None)) => state.runs.open_view(RunsView::Sweep(sweep_id)),
        None => {}
    }
    if let Some(source) = source {
        state.tab = Tab::Data;
        state.show_opened_path(source);
    }
    effects.extend(state.load_pane(/* previous_focus */ None).into_iter().chain(state.update_memory_plan()));
    (state, effects)
}

pub fn update(state: &mut State, event: Event) -> Vec<Effect> {
    let previous_focus = state.pane().focus;
    let was_recommender = state.setup.config.model.kind.uses_interactions();
    let machine_sample_effect = matches!(event, Event::Tick(_)).then_some(Effect::SampleMachine);
    let effect = state.handle_event(event).unwrap_or_else(|error| {
        state.notice = Some(Notice::Problem(error.to_string()));
        None
    });
    if let Some(Effect::Save(request)) = &effect {
        state.notice = Some(Notice::Busy(format!("Writing {}", request.path.display())));
    }
    state.update_guessed_roles(was_recommender);
    state.setup.update_trial_count();
    [effect, machine_sample_effect, state.load_pane(Some(previous_focus)), state.update_memory_plan()]
        .into_iter()
        .flatten()
        .collect()
}

impl State {
    fn handle_event(&mut self, event: Event) -> Result<Option<Effect>> {
        match event {
            Event::Key(key) => return self.handle_key(key),
            Event::Paste(text) => return Ok(self.edit_focused_text(&|line| line.insert(&text))),
            Event::Click(click) => return self.handle_click(click),
            Event::MaxScrollOffset(max_offset) => match (&mut self.dialog, &mut self.runs.compare) {
                (Some(Dialog::TextPage(_, scroll_offset)), _) | (None, Some(CompareState { scroll_offset, .. })) => {
                    *scroll_offset = max_offset.min(*scroll_offset);
                }
                _ => {}
            },
            Event::Tick(now) => return Ok(self.tick(now)),
            Event::MachineSampled(snapshot) => self.on_machine_sampled(snapshot),
            Event::PathOpened(opened) => self.show_opened_path(opened),
            Event::MemoryPlan(event) => self.memory_plan.receive(event),
            Event::Table(event) => self.on_table_event(event),
            Event::RunLaunched(run) => return self.on_launched(run.map(Box::new).map(RunRow::Run)),
            Event::SweepLaunched(sweep) => return self.on_launched(sweep.map(Box::new).map(RunRow::Sweep)),
            Event::RunUpdated(record, entries) => self.on_run_updated(record, entries),
            Event::TuningUpdated(id, report) => self.on_tuning_updated(&id, report),
            Event::RunsCompared(comparison) => {
                if let Some(compare) = &mut self.runs.compare {
                    compare.on_comparison_loaded(comparison);
                }
            }
            Event::ComparedRunUpdated(record, entries) => {
                if let Some(compare) = &mut self.runs.compare {
                    compare.update_run(record, entries);
                }
            }
            Event::LookupAnswered(id, query, answer) => self.lookups.receive(&id, &query, answer),
            Event::AnalysisAnswered(id, result) => self.tree_analysis.receive(&id, result),
            Event::RunsListed(listing) => return Ok(self.on_runs_listed(listing)),
            Event::SettingChanges(changes) => self.runs.setting_changes = changes,
            Event::TrialsCompared(ids, differences) => self.runs.trial_score_differences.receive(&ids, Ok(differences)),
            Event::ConfigCloned(id, config) => {
                self.show_config_in_setup(
                    config,
                    /* file */ None,
                    format!("These are the settings of {} {id}", crate::runs::run_or_sweep_noun(&id)),
                );
            }
            Event::ConfigEdited(config) => {
                self.show_config_in_setup(
                    config,
                    /* file */ None,
                    "Loaded your edits. Press w to save them".to_owned(),
                )
            }
            Event::EditBlockedByUnsavedChanges(request) => {
                let file = request.file.as_deref().unwrap_or("".as_ref()).display();
                let question = format!(
                    "The form differs from {file}. Save it to that file, keeping the comments, and then edit it?"
                );
                self.dialog = Some(Dialog::Confirm {
                    question,
                    on_confirm: Effect::EditConfig(EditRequest { overwrite: true, ..request }),
                });
            }
            Event::FileExists(request) => {
                self.notice = None;
                let comments_note =
                    if matches!(request.content, SaveContent::Export(..)) { "" } else { " Its comments are kept." };
                let question = format!("{} exists. Replace it?{comments_note}", request.path.display());
                self.dialog = Some(Dialog::Confirm {
                    question,
                    on_confirm: Effect::Save(SaveRequest { overwrite: true, ..request }),
                });
            }
            Event::Saved(SaveRequest { content, path, .. }, notes) => {
                self.notice = Some(Notice::Done(format!("Saved {}{notes}", path.display())));
                if matches!(content, SaveContent::FormConfig(_)) {
                    self.setup.config_file = Some(path);
                }
            }
            Event::RunsRemoved(ids) => self.on_runs_removed(&ids),
            Event::Failed(error) => return Err(error),
        }
        Ok(None)
    }

    /// Updates the clock. Lists the runs again once a second, or on every tick while the Runs tab is open.
    fn tick(&mut self, now: DateTime<Utc>) -> Option<Effect> {
        let is_new_second = now.timestamp() != std::mem::replace(&mut self.now, now).timestamp();
        (is_new_second || self.tab == Tab::Runs).then_some(Effect::ListRuns)
    }

    /// Returns the effect that loads the current pane's data. Panes that are not shown load nothing, so that work
    /// such as profiling a table does not slow a run while nobody is looking at the result.
    fn load_pane(&mut self, previous_focus: Option<Focus>) -> Option<Effect> {
        (self.pane().load)(self, previous_focus)
    }

    pub fn handle_key(&mut self, key: KeyEvent) -> Result<Option<Effect>> {
        self.notice = None;
        let has_modifier = key.modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT);
        match (key.code, keys::action_for_key(self, key.code)) {
            (KeyCode::Char('c'), _) if key.modifiers == KeyModifiers::CONTROL => Ok(Some(Effect::Quit)),
            (KeyCode::Char('z'), _) if key.modifiers == KeyModifiers::CONTROL => Ok(Some(Effect::Suspend)),
            (KeyCode::Char('p'), _) if key.modifiers == KeyModifiers::CONTROL && self.focus().is_pane() => {
                self.open_palette();
                Ok(None)
            }
            (_, Some(action)) if !has_modifier => self.perform_action(action),
            (KeyCode::Char(character), None) if !has_modifier && self.focus().is_pane() => {
                self.explain_unavailable_key(character)
            }
            _ => Ok(self.edit_focused_text(&|line| line.handle_key(key))),
        }
    }

    /// Applies an edit to the text field that has focus, if any.
    fn edit_focused_text(&mut self, apply_edit: LineEditFn) -> Option<Effect> {
        match &mut self.dialog {
            Some(Dialog::Prompt(prompt)) => {
                apply_edit(&mut prompt.input);
                prompt.error_message = None;
                None
            }
            Some(Dialog::Menu(menu)) => {
                apply_edit(menu.search.as_mut()?);
                menu.cursor = 0;
                None
            }
            Some(Dialog::TextPage(..) | Dialog::Confirm { .. }) => None,
            None => (self.text_field()?.edit)(self, apply_edit),
        }
    }

    pub fn show_opened_path(&mut self, opened: OpenedPath) {
        match opened {
            OpenedPath::Folder(folder) => self.file_picker.show_listing(folder),
            OpenedPath::Config(path, config) => {
                self.show_config_in_setup(*config, Some(path.clone()), format!("Loaded {}", path.display()))
            }
            OpenedPath::Data(path) => {
                self.reset_and_switch_to_tab(Tab::Data);
                if self.setup.config.data.path != path {
                    self.notice = self.setup.open_data(path).map(Notice::Done);
                }
            }
        }
    }

    /// Switches tabs, closes the picker and any text field, and marks the table as needing to be read again.
    pub fn reset_and_switch_to_tab(&mut self, tab: Tab) {
        self.file_picker.clear_filter();
        self.tab = tab;
        self.file_picker.is_open = false;
        self.setup.value_being_typed = None;
        self.setup.name_search = None;
        // Clearing the path makes the table load again, since the file may have changed.
        self.table.path.clear();
        self.table.row_cursor = None;
        self.table.expression_editor = None;
        self.table.name_search = None;
    }
}
