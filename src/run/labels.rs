//! A run's name, tags and note. They have a file of their own, since its worker may be writing its record.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::record::FORMAT;
use super::shelf::{Shelf, write_json};
use super::{Record, Store};
use crate::config::{LONGEST_NAME, check_name};
use crate::error::{Error, Result};
use crate::units;

const LABELS: &str = "labels.json";
const LONGEST_TAGS: usize = 1_000;
const LONGEST_NOTE: usize = 10_000;

#[derive(Serialize, Deserialize)]
struct Labels {
    format: u32,
    name: String,
    tags: Vec<String>,
    note: Option<String>,
}

impl Store {
    pub fn rename(&self, id: &str, name: &str) -> Result<Record> {
        let name = within(name, LONGEST_NAME, "a name")?;
        check_name(name).map_err(|why| Error::input(format!("a name {why}")))?;
        self.relabel(id, |labels| labels.name = name.to_owned())
    }

    /// Replaces the tags with those in `tags`, which commas part.
    pub fn set_tags(&self, id: &str, tags: &str) -> Result<Record> {
        let tags = within(tags, LONGEST_TAGS, "a run's tags")?.split(',').map(str::trim).filter(|tag| !tag.is_empty());
        let tags: indexmap::IndexSet<_> = tags.map(str::to_owned).collect();
        self.relabel(id, |labels| labels.tags = tags.into_iter().collect())
    }

    /// Empty text removes the note.
    pub fn set_note(&self, id: &str, note: &str) -> Result<Record> {
        let note = within(note, LONGEST_NOTE, "a note")?;
        self.relabel(id, |labels| labels.note = (!note.is_empty()).then(|| note.to_owned()))
    }

    pub(super) fn apply_labels(&self, folder: &Path, record: &mut Record) {
        let path = folder.join(LABELS);
        match path.exists().then(|| self.read_json(&record.id, &path)) {
            Some(Ok(Labels { name, tags, note, .. })) => (record.name, record.tags, record.note) = (name, tags, note),
            Some(Err(Error::Input(newer))) => record.warnings.push(newer),
            Some(Err(_)) => record.warnings.push(format!(
                "the name, tags and note in {} cannot be read. Renaming the run replaces them",
                path.display()
            )),
            None => {}
        }
    }

    pub(super) fn has_unreadable_labels(&self, id: &str) -> bool {
        self.file(id, LABELS).is_ok_and(|path| path.exists() && self.read_json::<Labels>(id, &path).is_err())
    }

    fn relabel(&self, id: &str, change: impl FnOnce(&mut Labels)) -> Result<Record> {
        let path = self.file(id, LABELS)?;
        let _others_wait = self.lock_shelf(Shelf::Runs)?;
        // Damaged labels may be replaced, but not those of a newer version.
        if let Err(newer @ Error::Input(_)) = self.read_json::<Labels>(id, &path) {
            return Err(newer);
        }
        let Record { name, tags, note, .. } = self.read_record(id)?;
        let mut labels = Labels { format: FORMAT, name, tags, note };
        change(&mut labels);
        write_json(&path, &labels)?;
        self.touch(Shelf::Runs);
        self.record(id)
    }
}

fn within<'a>(text: &'a str, most: usize, what: &str) -> Result<&'a str> {
    Some(text.trim())
        .filter(|text| text.chars().count() <= most)
        .ok_or_else(|| Error::input(format!("{what} may have at most {} characters", units::count(most as u64))))
}

/// For a run that was given no name.
pub(super) fn name_after(data: &Path) -> String {
    let name = crate::text::shorten(&crate::data::table_name(data), LONGEST_NAME - 1);
    if check_name(&name).is_ok() { name } else { format!("data-{}", name.trim()) }
}
