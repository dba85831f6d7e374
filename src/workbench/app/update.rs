//! The update function, which applies an event to the state and returns the effects to run.

use std::path::PathBuf;

use chrono::{DateTime, Utc};
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::{
    Dialog, Edit, Effect, Event, Folder, LineInput, Notice, Opened, Place, Role, RunRow, RunsView, Save, Saved, Setup,
    State, Tab, TableEvent, keys,
};
use crate::config::Config;
use crate::data::guess;
use crate::runs::Listing;
use crate::support::error::Result;

/// The initial state. It shows the first of these that exists: `source`, an active run, the list of runs, or the file
/// picker.
pub fn start(listing: Listing, source: Option<Opened>, now: DateTime<Utc>) -> (State, Vec<Effect>) {
    let mut state = State { now, ..State::default() };
    // The demos are listed even if the folder cannot be read.
    state.picker.show(Folder::default());
    state.runs.replace(listing);
    if !state.runs.rows.is_empty() {
        state.tab = Tab::Runs;
    }
    let mut effects = Vec::new();
    let going = state.runs.going().next().map(|row| (row.id().to_owned(), row.record().cloned()));
    match going {
        Some((_, Some(record))) => effects.push(state.watch(record)),
        Some((id, None)) => state.runs.open(RunsView::Sweep(id)),
        None => {}
    }
    if let Some(source) = source {
        state.tab = Tab::Data;
        state.open(source);
    }
    effects.extend(state.needs(None).into_iter().chain(state.update_plan()));
    (state, effects)
}

pub fn update(state: &mut State, event: Event) -> Vec<Effect> {
    let before = state.screen();
    let was_log = state.setup.config.model.kind.reads_log();
    let sample = matches!(event, Event::Tick(_)).then_some(Effect::Sample);
    let asked = state.handle(event).unwrap_or_else(|error| {
        state.notice = Some(Notice::Problem(error.to_string()));
        None
    });
    if let Some(Effect::Save(save)) = &asked {
        state.notice = Some(Notice::Busy(format!("Writing {}", save.path.display())));
    }
    // A clone, or the form, may leave roles to be guessed for a table that is open already.
    let has_guessed = was_log && state.setup.config.data.guess.as_ref().is_some_and(Vec::is_empty);
    if !has_guessed && state.table.is_of(&state.setup.config) {
        state.setup.guess_roles(state.table.fields());
    }
    if let Some(name) = &state.table.unusable_value
        && state.table.is_of(&state.setup.config)
    {
        state.setup.withdraw_guessed_value(name);
    }
    state.setup.count_trials();
    [asked, sample, state.needs(Some(before)), state.update_plan()].into_iter().flatten().collect()
}

impl State {
    fn handle(&mut self, event: Event) -> Result<Option<Effect>> {
        match event {
            Event::Key(key) => return self.press(key),
            Event::Paste(text) => return Ok(self.type_in(|line| line.insert(&text))),
            Event::Click(click) => return self.click(click),
            Event::PageEnd(end) => match (&mut self.dialog, &mut self.runs.compare) {
                (Some(Dialog::Page(_, scrolled)), _) | (None, Some(super::Compare { scrolled, .. })) => {
                    *scrolled = end.min(*scrolled);
                }
                _ => {}
            },
            Event::Tick(now) => return Ok(self.tick(now)),
            Event::Sampled(snapshot) => self.on_machine_sampled(snapshot),
            Event::Opened(opened) => self.open(opened),
            Event::Planned(news) => self.plan.learn(news),
            Event::Table(news) => self.on_table_event(news),
            Event::Launched(run) => return self.on_launched(run.map(Box::new).map(RunRow::Readable)),
            Event::SweepLaunched(sweep) => return self.on_launched(sweep.map(Box::new).map(RunRow::Sweep)),
            Event::Followed(record, entries) => self.on_run_updated(record, entries),
            Event::Compared(comparison) => {
                if let Some(compare) = &mut self.runs.compare {
                    compare.learn(comparison);
                }
            }
            Event::Overlaid(record, entries) => {
                if let Some(compare) = &mut self.runs.compare {
                    compare.follow(record, entries);
                }
            }
            Event::Answered(id, query, answer) => self.results.learn(&id, &query, answer),
            Event::Found(id, finding) => self.insight.learn(&id, finding),
            Event::Listed(listing) => return Ok(self.on_runs_listed(listing)),
            Event::Cloned(id, config) => {
                self.fill_form(config, None, format!("These are the settings of {} {id}", crate::runs::noun_of(&id)));
            }
            Event::Edited(config) => self.fill_form(config, None, "Loaded your edits. w saves them".to_owned()),
            Event::Unsaved(edit) => {
                let file = edit.file.as_deref().unwrap_or("".as_ref()).display();
                let question =
                    format!("The form differs from {file}. Save it there, with its comments kept, and edit that?");
                self.dialog = Some(Dialog::Confirm { question, yes: Effect::Edit(Edit { overwrite: true, ..edit }) });
            }
            Event::Exists(save) => {
                self.notice = None;
                let kept = if matches!(save.what, Saved::Export(..)) { "" } else { " Its comments are kept." };
                let question = format!("{} exists. Replace it?{kept}", save.path.display());
                self.dialog = Some(Dialog::Confirm { question, yes: Effect::Save(Save { overwrite: true, ..save }) });
            }
            Event::Saved(Save { what, path, .. }, remarks) => {
                self.notice = Some(Notice::Done(format!("Saved {}{remarks}", path.display())));
                if matches!(what, Saved::Form(_)) {
                    self.setup.file = Some(path);
                }
            }
            Event::Removed(ids) => self.on_removed(&ids),
            Event::Failed(error) => return Err(error),
        }
        Ok(None)
    }

    fn on_table_event(&mut self, news: TableEvent) {
        let setup = &mut self.setup;
        if let (TableEvent::Preview(first), None) = (&news, &self.table.preview)
            && self.table.is_of(&setup.config)
        {
            if Role::given(&setup.config).is_empty() && guess::is_log(&first.fields) {
                setup.train_on_logs(true);
            }
            setup.guess_roles(&first.fields);
        }
        self.table.learn(news, &setup.config);
    }

    fn tick(&mut self, now: DateTime<Utc>) -> Option<Effect> {
        let is_new_second = now.timestamp() != std::mem::replace(&mut self.now, now).timestamp();
        (is_new_second || self.tab == Tab::Runs).then_some(Effect::List)
    }

    /// Requests only what the current screen shows, so that profiling a table never slows a run needlessly.
    fn needs(&mut self, before: Option<Place>) -> Option<Effect> {
        let is_new = before != Some(self.screen());
        let config = &self.setup.config;
        // Setup also shows the result of changing how the open table is read.
        let is_looked_at = |screen| {
            matches!(screen, Place::Columns | Place::Rows)
                || screen == Place::Form && self.table.path == config.data.path
        };
        match self.screen() {
            screen if is_looked_at(screen) && !self.table.is_of(config) && self.setup.has_data() => {
                Some(self.table.read(config))
            }
            Place::Columns | Place::Rows => self.table.needs(),
            Place::Picker if is_new => {
                let files = self.runs.records().map(|run| PathBuf::from(&run.data));
                self.picker.recall([config.data.path.clone()].into_iter().chain(files));
                Some(self.picker.refresh())
            }
            Place::Runs if is_new && before.is_some() => Some(Effect::List),
            Place::Results | Place::Insight => {
                let came_from = match before {
                    Some(Place::Live | Place::Pool) => self.live.as_ref().map(|live| &live.latest),
                    Some(Place::Compare) => self.runs.compare.as_ref().map(|compare| &compare.runs[compare.marked]),
                    _ => None,
                };
                if let Some(id) = came_from.map(|run| run.record.id.clone()) {
                    self.runs.select(&id);
                }
                let record = self.runs.current().and_then(|row| self.runs.leader(row));
                self.results.switch_to_run(record).or(self.insight.switch_to_run(record))
            }
            _ => None,
        }
    }

    pub(super) fn press(&mut self, key: KeyEvent) -> Result<Option<Effect>> {
        self.notice = None;
        let is_chord = key.modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT);
        match (key.code, keys::action(self, key.code)) {
            (KeyCode::Char('c'), _) if key.modifiers == KeyModifiers::CONTROL => Ok(Some(Effect::Quit)),
            (KeyCode::Char('z'), _) if key.modifiers == KeyModifiers::CONTROL => Ok(Some(Effect::Suspend)),
            (_, Some(action)) if !is_chord => self.act(action),
            _ => Ok(self.type_in(|line| line.press(key))),
        }
    }

    fn type_in(&mut self, edit: impl FnOnce(&mut LineInput)) -> Option<Effect> {
        match (self.place(), &mut self.dialog, &mut self.setup.editing) {
            (_, Some(Dialog::Prompt(prompt)), _) => {
                edit(&mut prompt.line);
                prompt.refusal = None;
            }
            (Place::Field, _, Some(line)) => edit(line),
            (Place::Find, ..) => {
                let mut line = self.setup.finding.take().unwrap_or_default();
                edit(&mut line);
                self.setup.find(line.text());
                self.setup.finding = Some(line);
            }
            (Place::Filter, ..) => {
                edit(&mut self.picker.filter);
                self.picker.cursor = 0;
            }
            (Place::RunFilter, ..) => {
                self.runs.change(|runs| edit(&mut runs.filter));
                self.runs.cursor = 0;
            }
            (Place::FindColumn, ..) => {
                let mut line = self.table.finding.take()?;
                edit(&mut line);
                self.table.find(line.text());
                self.table.finding = Some(line);
            }
            (Place::Expression, ..) => {
                let expression = self.table.expression.as_mut()?;
                edit(&mut expression.line);
                return expression.trial(&self.setup.config.data);
            }
            (Place::Seek, ..) => {
                edit(&mut self.results.typing.as_mut()?.1);
                return self.results.typed();
            }
            _ => {}
        }
        None
    }

    pub(super) fn open(&mut self, opened: Opened) {
        match opened {
            Opened::Folder(folder) => self.picker.show(folder),
            Opened::Config(path, config) => {
                self.fill_form(*config, Some(path.clone()), format!("Loaded {}", path.display()))
            }
            Opened::Data(path) => {
                self.leave_for(Tab::Data);
                if self.setup.config.data.path != path {
                    self.notice = self.setup.open(path).map(Notice::Done);
                }
            }
        }
    }

    fn fill_form(&mut self, config: Config, file: Option<PathBuf>, notice: String) {
        self.leave_for(Tab::Setup);
        // Keep the cursor's position, so that cloning runs to vary one setting stays on that setting.
        let is_same_form = file.is_none() && config.model_words() == self.setup.config.model_words();
        let cursor = if is_same_form { self.setup.cursor } else { 0 };
        self.setup = Setup { config, file, cursor, ..Setup::default() };
        self.notice = Some(Notice::Done(notice));
    }

    fn leave_for(&mut self, tab: Tab) {
        self.picker.clear_filter();
        (self.tab, self.picker.is_open) = (tab, false);
        (self.setup.editing, self.setup.finding) = (None, None);
        // The file may have changed since it was read.
        self.table.path.clear();
        (self.table.row, self.table.expression, self.table.finding) = (None, None, None);
    }
}
