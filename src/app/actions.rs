//! What keys do.

use std::path::PathBuf;

use super::cursor::Move;
use super::{Dialog, Effect, LineInput, Live, Notice, Opened, Page, Place, Role, Save, Saved, Sought, State, Tab};
use crate::error::{Error, Result};
use crate::run::Record;

#[derive(Debug, Clone, Copy)]
pub enum Action {
    Do(fn(&mut State) -> Result<Option<Effect>>),
    /// What only changes the state.
    Set(fn(&mut State)),
    Show(Tab),
    /// Forwards, or else backwards.
    NextTab(bool),
    Move(Move),
    Read(Page),
    Accept,
    Back,
    Quit,
    Browse,
    Filter,
    OpenChoice,
    OpenParts,
    OpenParent,
    Role(Role),
    Find,
    Edit,
    Cycle(bool),
    Reset,
    Train,
    SaveAs,
    Watch,
    Stop,
    Replay,
    Clone,
    Delete,
    NextMetric,
    LogScale,
    Zoom,
    Freeze,
    Seek(Sought),
    LookUp,
    /// Forwards, or else backwards.
    NextUser(bool),
    /// The history, or else the recommendations.
    Focus(bool),
}

impl State {
    pub(super) fn act(&mut self, action: Action) -> Result<Option<Effect>> {
        let run = self.run_at_hand().map(|run| run.id.clone());
        match action {
            Action::Do(act) => return act(self),
            Action::Set(set) => set(self),
            Action::Show(tab) => self.tab = tab,
            Action::NextTab(forwards) => {
                let step = if forwards { 1 } else { Tab::ALL.len() - 1 };
                self.tab = Tab::ALL[(self.tab as usize + step) % Tab::ALL.len()];
            }
            Action::Move(step) => _ = self.move_cursor(step),
            Action::Read(page) => self.dialog = Some(Dialog::Page(page, 0)),
            Action::Accept => self.notice = self.setup.accept().map(Notice::Done),
            Action::Back => self.back(),
            Action::Quit => return Ok(Some(Effect::Quit)),
            Action::Browse => (self.tab, self.picker.is_open) = (Tab::Data, true),
            Action::Filter => {
                self.picker.is_typing = true;
                // What is being looked for may have been saved since the folder was listed.
                return Ok(Some(self.picker.refresh()));
            }
            Action::OpenChoice => return Ok(self.picker.choice().map(Effect::Open)),
            Action::OpenParts => self.picker.parts().into_iter().for_each(|folder| self.open(Opened::Data(folder))),
            Action::OpenParent => return Ok(self.picker.folder.parent().map(|above| Effect::Open(above.into()))),
            Action::Role(role) => self.give_role(role)?,
            Action::Find => self.setup.finding = Some(LineInput::default()),
            Action::Edit => self.setup.edit(),
            Action::Cycle(forwards) => self.notice = self.setup.cycle(forwards)?.map(Notice::Done),
            Action::Reset => self.notice = self.setup.set("")?.map(Notice::Done),
            Action::Train => return self.train(),
            Action::SaveAs => self.ask_where_to_save(),
            Action::Watch => return Ok(self.run_at_hand().cloned().map(|record| self.watch(record))),
            Action::Stop => return Ok(run.map(|id| self.stop(id))),
            Action::Replay => return Ok(run.and_then(|id| self.launch(Effect::Replay(id)))),
            Action::Clone => return Ok(run.map(Effect::Clone)),
            Action::Delete => self.ask_to_delete(),
            Action::Seek(sought) => return Ok(self.results.seek(sought)),
            Action::LookUp => return Ok(self.results.open()),
            Action::NextUser(forwards) => return Ok(self.results.step_user(forwards)),
            Action::Focus(is_on_history) => self.results.focus_history(is_on_history),
            Action::NextMetric | Action::LogScale | Action::Zoom | Action::Freeze => {
                if let Some(live) = &mut self.live {
                    adjust(live, action);
                }
            }
        }
        Ok(None)
    }

    pub(super) fn watch(&mut self, record: Record) -> Effect {
        let effect = Effect::Follow(record.id.clone());
        (self.tab, self.live, self.pool) = (Tab::Live, Some(Live::new(record)), None);
        effect
    }

    /// Gives where the cursor was.
    pub(super) fn move_cursor(&mut self, step: Move) -> Option<usize> {
        let matches = self.picker.items().len();
        let settings = self.setup.rows();
        let columns = self.table.fields().len();
        let (cursor, length) = match (self.screen(), &mut self.dialog) {
            (_, Some(Dialog::Page(_, scrolled))) => (scrolled, usize::from(u16::MAX)),
            (_, Some(Dialog::Menu(menu))) => (&mut menu.cursor, menu.choices.len()),
            (Place::Picker, _) => (&mut self.picker.cursor, matches),
            (Place::Columns, _) => (&mut self.table.cursor, columns),
            (Place::Form, _) => (&mut self.setup.cursor, settings),
            (Place::Runs, _) => (&mut self.runs.cursor, self.runs.rows.len()),
            (Place::Results, _) if self.insight.is_open() => self.insight.cursor(),
            (Place::Results, _) => self.results.cursor()?,
            (Place::Pool, _) => self.pool.as_mut()?.cursor_and_rows(),
            _ => self.machine.cursor_and_rows(),
        };
        let was = *cursor;
        step.apply(cursor, length);
        Some(was)
    }

    fn back(&mut self) {
        match self.place() {
            Place::Picker if self.picker.filter.text().is_empty() => self.picker.is_open = false,
            Place::Picker | Place::Filter => self.picker.clear_filter(),
            Place::Find | Place::Field => (self.setup.finding, self.setup.editing) = (None, None),
            Place::Results | Place::Seek => self.results.back(),
            _ => self.dialog = None,
        }
    }

    fn give_role(&mut self, role: Role) -> Result<()> {
        self.table.current().map_or(Ok(()), |field| self.setup.toggle_role(role, field))
    }

    fn train(&mut self) -> Result<Option<Effect>> {
        if !self.setup.has_data() {
            return Err(Error::input("There is no data to train on. Press o to open a file or a demo"));
        }
        if let Some(role) = Role::missing(&self.setup.config) {
            // A column that was just dropped or marked is under the cursor for that reason alone.
            let is_free = |name: &str| Role::of(name, &self.setup.config).is_plain();
            if self.tab != Tab::Data || !self.table.current().is_some_and(|field| is_free(&field.name)) {
                (self.tab, self.picker.is_open) = (Tab::Data, false);
                let column = match role {
                    Role::User => "of users",
                    Role::Item => "of items",
                    _ => "to predict",
                };
                return Err(Error::input(format!("Move to the column {column}, and press Enter")));
            }
            self.give_role(role)?;
            if Role::missing(&self.setup.config).is_some() {
                return Ok(None);
            }
        }
        Ok(self.launch(Effect::Launch(Box::new(self.setup.config.clone()))))
    }

    fn launch(&mut self, effect: Effect) -> Option<Effect> {
        let is_first = self.launching_from.is_none();
        self.launching_from.get_or_insert(self.tab);
        (self.tab, self.live) = (Tab::Live, None);
        is_first.then_some(effect)
    }

    fn stop(&mut self, id: String) -> Effect {
        match self.live.as_mut().filter(|live| live.latest.record.id == id) {
            Some(live) if self.tab == Tab::Live => (live.is_stopping, live.frozen) = (true, None),
            _ => self.notice = Some(Notice::Done(format!("Run {id} will stop after this round and keep its model"))),
        }
        Effect::Stop(id)
    }

    fn ask_where_to_save(&mut self) {
        let config = &self.setup.config;
        let (what, path) = match self.run_at_hand() {
            Some(run) => (Saved::Run(run.id.clone()), file_name(&run.name)),
            None => {
                let name = &config.name.clone().unwrap_or_else(|| crate::data::table_name(&config.data.path));
                (Saved::Form(Box::new(config.clone())), self.setup.file.clone().unwrap_or_else(|| file_name(name)))
            }
        };
        let hint = "A relative path starts at the folder you ran hothouse in.";
        self.ask("Save the config as", hint, &path.to_string_lossy(), move |_, name| {
            if name.is_empty() || name.ends_with('/') {
                return Err(Error::input("Type a file name, such as best.toml"));
            }
            // Only a .toml file is opened as a config.
            let ending = if crate::config::is_config_file(name.as_ref()) { "" } else { ".toml" };
            Ok(Some(Effect::Save(Save {
                what: what.clone(),
                path: format!("{name}{ending}").into(),
                overwrite: false,
            })))
        });
    }

    fn ask_to_delete(&mut self) {
        let Some(row) = self.runs.current() else { return };
        let name = row.record().map(|record| format!(" ({})", record.name)).unwrap_or_default();
        let question = format!("Delete run {}{name} and its model? This cannot be undone.", row.id());
        self.dialog = Some(Dialog::Confirm { question, yes: Effect::Remove(row.id().to_owned()) });
    }
}

fn adjust(live: &mut Live, action: Action) {
    match action {
        Action::NextMetric => live.metric = (live.metric + 1) % live.shown().scored_metrics().len().max(1),
        Action::LogScale => live.log_scale = !live.log_scale,
        Action::Zoom => live.is_zoomed = !live.is_zoomed,
        _ => live.frozen = live.frozen.is_none().then(|| live.latest.clone()),
    }
}

/// A run's name is free text, and must not lead out of the current folder.
fn file_name(name: &str) -> PathBuf {
    format!("{}.toml", name.replace(|letter: char| !letter.is_alphanumeric() && letter != '_', "-")).into()
}
