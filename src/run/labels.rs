//! A run's name, tags and note. They have a file of their own, since its worker may be writing its record.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::record::FORMAT;
use super::shelf::{Shelf, write_json};
use super::{Record, Store};
use crate::error::{Error, Result};
use crate::units;

const LABELS: &str = "labels.json";
pub(super) const LONGEST_NAME: usize = 200;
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
        if name.is_empty() {
            return Err(Error::input("a name cannot be empty"));
        } else if name == "last" || name.ends_with("/best") {
            return Err(Error::input(format!("\"{name}\" already has a meaning where a run is named. Choose another")));
        } else if name.parse::<u64>().is_ok() || Shelf::Sweeps.number_of(name).is_some() {
            return Err(Error::input(format!("commands would take \"{name}\" for an id. Put a word in the name")));
        }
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
