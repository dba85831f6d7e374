//! The open table.

use std::path::PathBuf;

use super::{Role, TableNews};
use crate::config::{Config, ReadSettings};
use crate::data::{ColumnProfile, Detected, Field, Preview, Profile, Tick};
use crate::error::Error;

#[derive(Debug, Default)]
pub struct TableView {
    pub path: PathBuf,
    /// What the file was read with.
    pub reading: ReadSettings,
    /// The preview comes at once; the profile takes a pass over the whole file.
    pub preview: Option<Preview>,
    pub profile: Option<Profile>,
    pub progress: Option<Tick>,
    pub failure: Option<Error>,
    pub cursor: usize,
}

impl TableView {
    /// Whether this is the table as a run of `config` would read it.
    pub fn is_of(&self, config: &Config) -> bool {
        self.path == config.data.path && self.reading == config.data.reading
    }

    pub fn detected(&self) -> &[Detected] {
        self.profile.as_ref().map_or(&[], |profile| &profile.detected)
    }

    pub fn fields(&self) -> &[Field] {
        self.preview.as_ref().map_or(&[], |preview| &preview.fields)
    }

    pub fn current(&self) -> Option<&Field> {
        self.fields().get(self.cursor)
    }

    pub fn column(&self, index: usize) -> Option<&ColumnProfile> {
        self.profile.as_ref()?.columns.get(index)
    }

    /// The columns that `config` names and its table lacks, as far as that is known yet.
    pub fn unknown_columns<'a>(&self, config: &'a Config) -> impl Iterator<Item = &'a String> {
        let is_known = self.is_of(config) && self.profile.is_some();
        let named = Role::given(config).into_iter().map(|given| given.1);
        named.filter(move |name| is_known && self.fields().iter().all(|field| field.name != **name))
    }

    pub fn warnings(&self) -> &[String] {
        self.profile.as_ref().map_or(&[], |profile| &profile.warnings)
    }

    pub(super) fn learn(&mut self, news: TableNews, config: &Config) {
        match news {
            TableNews::Preview(preview) => {
                let last = preview.fields.len().saturating_sub(1);
                let leads = |field: &Field| matches!(Role::of(&field.name, config), Role::Target | Role::User);
                // By custom the target is the last column, and the user the first.
                let custom = if config.model.kind.trains_on_logs() { 0 } else { last };
                let first = preview.fields.iter().position(leads).unwrap_or(custom);
                self.cursor = if self.preview.is_none() { first } else { self.cursor.min(last) };
                self.preview = Some(preview);
            }
            TableNews::Progress(tick) => self.progress = Some(tick),
            TableNews::Profile(profile) => self.profile = Some(profile),
            TableNews::Failed(error) => self.failure = Some(error),
        }
    }
}
