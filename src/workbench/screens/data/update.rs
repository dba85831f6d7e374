//! Updates the Data screen: opening and reading files, and typing in its fields.

use std::path::PathBuf;

use super::table::RoleChange;
use crate::data::guess;
use crate::support::error::Result;
use crate::workbench::screens::setup::roles::Role;
use crate::workbench::screens::{Focus, LineEditFn, Tab};
use crate::workbench::shell::app::{ActionResult, Effect, OpenedPath, State, TableEvent};

impl State {
    /// Requests a new listing of the folder and updates the recent tables, if the file picker has just been opened.
    pub(super) fn load_picker(&mut self, previous_focus: Option<Focus>) -> Option<Effect> {
        let was_already_open = previous_focus == Some(Focus::Picker);
        if was_already_open {
            return None;
        }
        let run_data_paths = self.runs.records().map(|run| PathBuf::from(&run.data));
        self.file_picker.update_recent([self.setup.config.data.path.clone()].into_iter().chain(run_data_paths));
        Some(self.file_picker.refresh_request())
    }

    /// Requests the next thing that the open table needs: the file itself, then the rows or distributions near the
    /// cursor, then the target's mean grouped by the column under the cursor.
    pub(super) fn load_table(&mut self) -> Option<Effect> {
        self.read_table_if_stale().or_else(|| self.table.request_data_near_cursor()).or_else(|| {
            let fields =
                self.table.target_and_cursor_fields(&self.setup.config).filter(|_| !self.table.is_browsing_rows())?;
            self.table.target_means.request_if_new(fields).map(Effect::ReadTargetMeans)
        })
    }

    /// Requests a new read of the table if the config now names another file, or another way to read it.
    pub fn read_table_if_stale(&mut self) -> Option<Effect> {
        if self.table.matches_config(&self.setup.config) || !self.setup.has_data() {
            return None;
        }
        Some(self.table.start_reading(&self.setup.config))
    }

    pub fn on_table_event(&mut self, event: TableEvent) {
        let setup = &mut self.setup;
        // When the table's first preview arrives, guess the roles of its columns.
        if let (TableEvent::Preview(preview), None) = (&event, &self.table.preview)
            && self.table.matches_config(&setup.config)
        {
            if Role::assignments(&setup.config).is_empty() && guess::is_interaction_log(&preview.fields) {
                setup.set_uses_interactions(true);
            }
            setup.guess_roles(&preview.fields);
        }
        self.table.receive(event, &setup.config);
    }

    /// Guesses which columns hold a recommender's users, items and so on. It is called after every event, since cloning
    /// a run or editing the settings may leave roles to be guessed for a table that is already open.
    /// `was_recommender` is whether the config's model trained on user-item interactions before the event.
    pub fn update_guessed_roles(&mut self, was_recommender: bool) {
        let roles_to_guess = &self.setup.config.data.guess;
        let has_already_guessed = was_recommender && roles_to_guess.as_ref().is_some_and(Vec::is_empty);
        if !has_already_guessed && self.table.matches_config(&self.setup.config) {
            self.setup.guess_roles(self.table.fields());
        }
        // The column that was guessed to hold the interactions' values (such as ratings) may have many missing cells.
        if let Some(name) = &self.table.unusable_value_column
            && self.table.matches_config(&self.setup.config)
        {
            self.setup.withdraw_guessed_value_column(name);
        }
    }

    /// Gives the column under the cursor a role. Giving it the same role again, with no other change in between, undoes
    /// everything that the first call changed, such as the kind of model or which column had the role.
    pub fn give_role_to_current_column(&mut self, role: Role) -> Result<()> {
        let Some(field) = self.table.field_at_cursor() else { return Ok(()) };
        let setup = &mut self.setup;
        let is_repeat = |last_change: &RoleChange| {
            last_change.role == role && last_change.column == field.name && last_change.after == setup.config
        };
        if let Some(last_change) = self.table.last_role_change.clone().filter(is_repeat) {
            setup.set_uses_interactions(last_change.before.model.kind.uses_interactions());
            setup.config = last_change.before;
            self.table.last_role_change = None;
            return Ok(());
        }
        let before = setup.config.clone();
        setup.toggle_role(role, field)?;
        // A role such as user switches the model from trees to a recommender, whose other roles are then guessed.
        if !before.model.kind.uses_interactions() {
            setup.guess_roles(self.table.fields());
        }
        let change = RoleChange { role, column: field.name.clone(), before, after: setup.config.clone() };
        self.table.last_role_change = Some(change);
        Ok(())
    }

    pub fn open_picker(&mut self) {
        self.tab = Tab::Data;
        self.file_picker.is_open = true;
    }

    /// Clears the filter, or closes the picker if there is no filter.
    pub(super) fn leave_picker(&mut self) {
        if self.file_picker.filter.text().is_empty() {
            self.file_picker.is_open = false;
        } else {
            self.file_picker.clear_filter();
        }
    }

    pub(super) fn start_file_filter(&mut self) -> ActionResult {
        self.file_picker.is_typing_filter = true;
        // List the folder again, since the wanted file may have been saved after the last listing.
        Ok(Some(self.file_picker.refresh_request()))
    }

    pub(super) fn open_picked_path(&mut self) -> ActionResult {
        let Some(table_path) = self.file_picker.recent_table_to_open() else {
            return Ok(self.file_picker.path_to_open().map(Effect::OpenPath));
        };
        self.show_opened_path(OpenedPath::Data(table_path));
        Ok(None)
    }

    /// Opens the folder under the cursor as one table that is made of all its files.
    pub(super) fn open_folder_as_table(&mut self) {
        if let Some(folder) = self.file_picker.selected_folder() {
            self.show_opened_path(OpenedPath::Data(folder));
        }
    }

    pub(super) fn open_parent_folder(&mut self) -> ActionResult {
        Ok(self.file_picker.folder.parent().map(|parent| Effect::OpenPath(parent.into())))
    }

    pub(super) fn type_file_filter(&mut self, apply_edit: LineEditFn) -> Option<Effect> {
        apply_edit(&mut self.file_picker.filter);
        self.file_picker.cursor = 0;
        None
    }

    pub(super) fn type_column_search(&mut self, apply_edit: LineEditFn) -> Option<Effect> {
        let mut input = self.table.name_search.take()?;
        apply_edit(&mut input);
        self.table.move_to_best_match(input.text());
        self.table.name_search = Some(input);
        None
    }

    pub(super) fn type_expression(&mut self, apply_edit: LineEditFn) -> Option<Effect> {
        let editor = self.table.expression_editor.as_mut()?;
        apply_edit(&mut editor.input);
        editor.evaluation_request(&self.setup.config.data)
    }
}
