//! The state of the file picker, which lists demos, recent tables, folders, data files and configs.

use std::path::PathBuf;

use crate::data::{DEMOS, Demo};
use crate::workbench::shell::app::Effect;
use crate::workbench::widgets::line_input::LineInput;

const MAX_RECENT_TABLES: usize = 5;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct FolderListing {
    pub path: PathBuf,
    pub items: Vec<PickerItem>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct PickerItem {
    pub kind: PickerItemKind,
    pub name: String,
    pub path: PathBuf,
    /// The text shown after the name, such as a demo's description or a file's size.
    pub detail: String,
}

/// The picker lists its items in the order of these variants.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PickerItemKind {
    Demo,
    /// A table that was opened or trained on recently.
    Recent,
    Config,
    Data,
    Folder,
}

#[derive(Debug, Default)]
pub struct Picker {
    /// Whether the user has opened the picker. It is also shown whenever no table is loaded.
    pub is_open: bool,
    pub folder: PathBuf,
    items: Vec<PickerItem>,
    recent_tables: Vec<PathBuf>,
    pub filter: LineInput,
    /// Whether keys go to `filter`.
    pub is_typing_filter: bool,
    pub cursor: usize,
}

impl Picker {
    /// The items that match the filter.
    pub fn matching_items(&self) -> Vec<&PickerItem> {
        let filter_text = self.filter.text().to_lowercase();
        self.items.iter().filter(|item| item.name.to_lowercase().contains(&filter_text)).collect()
    }

    /// The path that Enter opens. This is the item under the cursor, unless the typed filter looks like a path or
    /// matches nothing. Then the typed text is the path.
    pub fn path_to_open(&self) -> Option<PathBuf> {
        let typed = self.filter.text().trim();
        let is_complete_path = typed.starts_with('~') || DEMOS.iter().any(|demo| demo.path == typed);
        match self.matching_items().get(self.cursor) {
            _ if is_complete_path => Some(typed.into()),
            Some(item) if !typed.contains('/') => Some(item.path.clone()),
            _ => (!typed.is_empty()).then(|| self.folder.join(typed)),
        }
    }

    /// The path that Enter opens, if it is a recent table. A recent table may be a folder of files, which Enter
    /// loads instead of listing.
    pub(super) fn recent_table_to_open(&self) -> Option<PathBuf> {
        let item =
            self.matching_items().get(self.cursor).copied().filter(|item| item.kind == PickerItemKind::Recent)?;
        self.path_to_open().filter(|path| *path == item.path)
    }

    /// The folder under the cursor, which may hold the files of one table.
    pub fn selected_folder(&self) -> Option<PathBuf> {
        let item = self.matching_items().get(self.cursor).copied()?;
        (item.kind == PickerItemKind::Folder && item.name != "../").then(|| item.path.clone())
    }

    /// Requests a new listing of the current folder.
    pub(super) fn refresh_request(&self) -> Effect {
        // Before the first listing `folder` is empty, and the `.` then stands for the working directory.
        Effect::OpenPath(self.folder.join("."))
    }

    /// Updates the list of recent tables. `paths` has the current table and then the runs' tables, newest first. The
    /// current table goes to the top of the list, and the others go after the existing entries. Demos are left out.
    pub(super) fn update_recent(&mut self, paths: impl Iterator<Item = PathBuf>) {
        let is_demo = |path: &PathBuf| !matches!(Demo::find(path), Ok(None));
        let mut paths = paths.filter(|path| path.is_absolute() && !is_demo(path));
        let (newest, mut recent) = (paths.next(), Vec::new());
        for path in newest.into_iter().chain(std::mem::take(&mut self.recent_tables)).chain(paths) {
            if recent.len() < MAX_RECENT_TABLES && !recent.contains(&path) {
                recent.push(path);
            }
        }
        self.recent_tables = recent;
    }

    pub fn show_listing(&mut self, listing: FolderListing) {
        let demos = DEMOS.iter().map(|demo| PickerItem {
            kind: PickerItemKind::Demo,
            name: demo.name.to_owned(),
            path: demo.path.into(),
            detail: demo.description.to_owned(),
        });
        let is_first_listing = self.folder.as_os_str().is_empty();
        let recent = self.recent_tables.iter().map(|path| PickerItem {
            kind: PickerItemKind::Recent,
            name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            path: path.clone(),
            detail: crate::support::files::folder_of(path).to_string_lossy().into_owned(),
        });
        self.items = demos.chain(recent).chain(listing.items).collect();
        if listing.path != self.folder && !is_first_listing {
            self.clear_filter();
            // After going up, select the folder just left. After going down, skip the demos and recent tables.
            let previous_folder_index =
                self.items.iter().rposition(|item| item.path == self.folder && item.name != "../");
            self.cursor = previous_folder_index.unwrap_or(DEMOS.len() + self.recent_tables.len());
        }
        self.cursor = self.cursor.min(self.matching_items().len().saturating_sub(1));
        self.folder = listing.path;
    }

    pub fn clear_filter(&mut self) {
        self.filter = LineInput::default();
        self.is_typing_filter = false;
        self.cursor = 0;
    }
}
