//! The open table, and the roles of its columns.

use std::path::PathBuf;

use super::TableNews;
use crate::config::{Config, SplitMethod};
use crate::data::{ColumnProfile, ColumnType, Field, Preview, Profile, Tick};
use crate::error::{Error, Result};

#[derive(Debug, Default)]
pub struct TableView {
    pub path: PathBuf,
    /// The preview comes at once; the profile takes a pass over the whole file.
    pub preview: Option<Preview>,
    pub profile: Option<Profile>,
    pub progress: Option<Tick>,
    pub failure: Option<Error>,
    pub cursor: usize,
}

impl TableView {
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
        let data = &config.data;
        let is_known = self.path == data.path && self.profile.is_some();
        let named = data.target.iter().chain(&data.drop).chain(&data.categorical);
        named.filter(move |name| is_known && self.fields().iter().all(|field| field.name != **name))
    }

    pub fn warnings(&self) -> &[String] {
        self.profile.as_ref().map_or(&[], |profile| &profile.warnings)
    }

    pub(super) fn learn(&mut self, news: TableNews, target: Option<&str>) {
        match news {
            TableNews::Preview(preview) => {
                let last = preview.fields.len().saturating_sub(1);
                let target = preview.fields.iter().position(|field| Some(field.name.as_str()) == target);
                // By custom the target is the last column.
                self.cursor = if self.preview.is_none() { target.unwrap_or(last) } else { self.cursor.min(last) };
                self.preview = Some(preview);
            }
            TableNews::Progress(tick) => self.progress = Some(tick),
            TableNews::Profile(profile) => self.profile = Some(profile),
            TableNews::Failed(error) => self.failure = Some(error),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Feature,
    Categorical,
    Dropped,
    Target,
}

impl Role {
    pub fn of(name: &str, config: &Config) -> Self {
        let data = &config.data;
        let is_in = |list: &[String]| list.iter().any(|listed| listed == name);
        match name {
            _ if data.target.as_deref() == Some(name) => Self::Target,
            _ if is_in(&data.drop) => Self::Dropped,
            _ if is_in(&data.categorical) => Self::Categorical,
            _ => Self::Feature,
        }
    }

    /// Gives the column this role, or makes it a plain feature again if it has it.
    pub(super) fn toggle(self, field: &Field, config: &mut Config) -> Result<()> {
        let name = &field.name;
        let before = Self::of(name, config);
        if self == Self::Categorical && before != self && field.kind == ColumnType::Category {
            return Err(Error::input(format!("{name} holds text, so it is a category already")));
        }
        if before == Self::Target || (self == Self::Target && config.data.target.is_some()) {
            forget_target(config);
        }
        config.data.drop.retain(|listed| listed != name);
        config.data.categorical.retain(|listed| listed != name);
        match self {
            _ if before == self => {}
            Self::Feature => {}
            Self::Categorical => config.data.categorical.push(name.clone()),
            Self::Dropped => config.data.drop.push(name.clone()),
            Self::Target => config.data.target = Some(name.clone()),
        }
        Ok(())
    }
}

/// What suited one target, or was filled in from it, may not suit the next.
pub(super) fn forget_target(config: &mut Config) {
    config.data.target = None;
    config.data.positive = None;
    config.model.objective = None;
    config.eval.metrics.clear();
    config.split.method.take_if(|method| *method != SplitMethod::None);
}
