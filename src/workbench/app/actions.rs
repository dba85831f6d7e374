//! The actions that keys trigger, and how each one changes the state.

use super::cursor::{Move, around};
use super::{
    Dialog, Effect, LineInput, Live, Notice, Opened, Page, Place, Role, SearchKind, State, Tab, ViewportAction,
};
use crate::runs::Record;
use crate::support::error::{Error, Result};

#[derive(Debug, Clone, Copy)]
pub enum Action {
    Do(fn(&mut State) -> Result<Option<Effect>>),
    /// Changes the state, with no effect and no error.
    Set(fn(&mut State)),
    Show(Tab),
    /// True is the next tab, and false the previous one.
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
    Replay,
    Clone,
    ViewportAction(ViewportAction),
    Seek(SearchKind),
    LookUp,
    /// True is the next user, and false the previous one.
    NextUser(bool),
    /// True focuses the user's history, and false the recommendations.
    Focus(bool),
}

impl State {
    pub(super) fn act(&mut self, action: Action) -> Result<Option<Effect>> {
        let run = self.current_run().map(|run| run.id.clone());
        match action {
            Action::Do(act) => return act(self),
            Action::Set(set) => set(self),
            Action::Show(tab) => self.tab = tab,
            Action::NextTab(forwards) => self.tab = Tab::ALL[around(self.tab as usize, Tab::ALL.len(), forwards)],
            Action::Move(step) => _ = self.move_cursor(step),
            Action::Read(page) => self.dialog = Some(Dialog::Page(page, 0)),
            Action::Accept => self.notice = self.setup.accept().map(Notice::Done),
            Action::Back => self.back(),
            Action::Quit => return Ok(Some(Effect::Quit)),
            Action::Browse => (self.tab, self.picker.is_open) = (Tab::Data, true),
            Action::Filter => {
                self.picker.is_typing = true;
                // List the folder again, since the wanted file may have been saved after the last listing.
                return Ok(Some(self.picker.refresh()));
            }
            Action::OpenChoice => match self.picker.recent_choice() {
                Some(table) => self.open(Opened::Data(table)),
                None => return Ok(self.picker.choice().map(Effect::Open)),
            },
            Action::OpenParts => self.picker.parts().into_iter().for_each(|folder| self.open(Opened::Data(folder))),
            Action::OpenParent => return Ok(self.picker.folder.parent().map(|above| Effect::Open(above.into()))),
            Action::Role(role) => self.give_role(role)?,
            Action::Find => self.setup.finding = Some(LineInput::default()),
            Action::Edit => self.setup.edit(),
            Action::Cycle(forwards) => self.notice = self.setup.cycle(forwards)?.map(Notice::Done),
            Action::Reset => self.notice = self.setup.reset()?.map(Notice::Done),
            Action::Train => return self.train(),
            Action::SaveAs => self.ask_where_to_save(),
            Action::Replay => return Ok(run.and_then(|id| self.launch(Effect::Replay(id)))),
            Action::Clone => return Ok(run.or(self.current_work().map(|work| work.0.to_owned())).map(Effect::Clone)),
            Action::ViewportAction(steer) => self.steer(steer),
            Action::Seek(sought) => return Ok(self.results.seek(sought)),
            Action::LookUp => return Ok(self.results.open()),
            Action::NextUser(forwards) => return Ok(self.results.step_user(forwards)),
            Action::Focus(is_on_history) => self.results.focus_history(is_on_history),
        }
        Ok(None)
    }

    pub(super) fn watch(&mut self, record: Record) -> Effect {
        let effect = Effect::Follow(record.id.clone());
        (self.tab, self.live, self.pool) = (Tab::Live, Some(Live::new(record)), None);
        effect
    }

    /// Moves the focused list's cursor, and returns its previous position.
    pub(super) fn move_cursor(&mut self, step: Move) -> Option<usize> {
        let matches = self.picker.items().len();
        let settings = self.setup.rows();
        let (columns, rows, runs) = (self.table.fields().len(), self.table.rows(), self.runs.shown().len());
        let (cursor, length) = match (self.screen(), &mut self.dialog) {
            (_, Some(Dialog::Page(_, scrolled))) => (scrolled, usize::from(u16::MAX)),
            (_, Some(Dialog::Menu(menu))) => (&mut menu.cursor, menu.choices.len()),
            (Place::Picker, _) => (&mut self.picker.cursor, matches),
            (Place::Columns, _) => (&mut self.table.cursor, columns),
            (Place::Form, _) => (&mut self.setup.cursor, settings),
            (Place::Rows, _) => (self.table.row.as_mut()?, rows),
            (Place::Runs | Place::Sweep | Place::Queue, _) => (&mut self.runs.cursor, runs),
            (Place::Compare, _) => (&mut self.runs.compare.as_mut()?.scrolled, usize::from(u16::MAX)),
            (Place::Insight, _) => self.insight.cursor(),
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

    pub(super) fn train(&mut self) -> Result<Option<Effect>> {
        if !self.setup.has_data() {
            return Err(Error::input("There is no data to train on. Press o to open a file or a demo"));
        }
        if let Some(role) = Role::missing(&self.setup.config) {
            // The cursor may be on a column only because the user just gave it a role, so do not replace that role.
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

    pub(super) fn launch(&mut self, effect: Effect) -> Option<Effect> {
        let is_first = self.launching_from.is_none();
        self.launching_from.get_or_insert(self.tab);
        (self.tab, self.pool) = (Tab::Live, None);
        is_first.then_some(effect)
    }
}
