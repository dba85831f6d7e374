//! A run's *labels*: its name, tags and note. They have a file of their own, so that they can be changed while the
//! run's worker is writing the run's record.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::folders::{EntryKind, write_json};
use crate::config::{MAX_NAME_LENGTH, check_name};
use crate::runs::record::RECORD_FORMAT_VERSION;
use crate::runs::{Record, Store};
use crate::support::error::{Error, Result};
use crate::support::units;
use crate::support::warning::{Warning, WarningKind};

const LABELS_FILE: &str = "labels.json";
const MAX_TAGS_LENGTH: usize = 1_000;
const MAX_NOTE_LENGTH: usize = 10_000;

#[derive(Serialize, Deserialize)]
struct LabelsFile {
    /// The version of the file's format.
    format: u32,
    name: String,
    tags: Vec<String>,
    note: Option<String>,
}

impl Store {
    pub fn rename(&self, id: &str, name: &str) -> Result<Record> {
        let name = trim_and_check_length(name, MAX_NAME_LENGTH, "a name")?;
        check_name(name).map_err(|why| Error::input(format!("a name {why}")))?;
        self.update_labels(id, |old| Ok(LabelsFile { name: name.to_owned(), ..old }))
    }

    /// Replaces the run's tags with the comma-separated `tags`.
    pub fn set_tags(&self, id: &str, tags: &str) -> Result<Record> {
        // `change_tags` splits the text at its commas.
        self.change_tags(id, |current| *current = vec![tags.to_owned()])
    }

    /// Reads, changes and writes the tags under a lock, so that no concurrent change is lost. Afterwards the tags are
    /// split at commas and trimmed, and empty or repeated ones are dropped.
    pub fn change_tags(&self, id: &str, change: impl FnOnce(&mut Vec<String>)) -> Result<Record> {
        self.update_labels(id, |mut old| {
            change(&mut old.tags);
            let joined = old.tags.join(",");
            let tags = trim_and_check_length(&joined, MAX_TAGS_LENGTH, "a run's tags")?.split(',').map(str::trim);
            let tags = indexmap::IndexSet::<_>::from_iter(tags.filter(|tag| !tag.is_empty()));
            Ok(LabelsFile { tags: tags.into_iter().map(str::to_owned).collect(), ..old })
        })
    }

    /// Empty text removes the note.
    pub fn set_note(&self, id: &str, note: &str) -> Result<Record> {
        let note = trim_and_check_length(note, MAX_NOTE_LENGTH, "a note")?;
        self.update_labels(id, |old| Ok(LabelsFile { note: (!note.is_empty()).then(|| note.to_owned()), ..old }))
    }

    /// Copies the stored labels into `record`, or adds a warning to it if they cannot be read.
    pub(super) fn apply_labels(&self, folder: &Path, record: &mut Record) {
        let path = folder.join(LABELS_FILE);
        match path.exists().then(|| self.read_json(&record.id, &path)) {
            Some(Ok(LabelsFile { name, tags, note, .. })) => {
                (record.name, record.tags, record.note) = (name, tags, note)
            }
            // `read_json` returns `Error::Input` only for a file that a newer version of Hothouse wrote.
            Some(Err(Error::Input(newer_version_error))) => {
                record.warnings.push(Warning::new(WarningKind::Storage, newer_version_error))
            }
            Some(Err(_)) => record.warnings.push(Warning::new(
                WarningKind::Storage,
                format!("the name, tags and note in {} cannot be read. Renaming the run replaces them", path.display()),
            )),
            None => {}
        }
    }

    pub(super) fn has_unreadable_labels(&self, id: &str) -> bool {
        self.file_path(id, LABELS_FILE)
            .is_ok_and(|path| path.exists() && self.read_json::<LabelsFile>(id, &path).is_err())
    }

    fn update_labels(&self, id: &str, change: impl FnOnce(LabelsFile) -> Result<LabelsFile>) -> Result<Record> {
        let path = self.file_path(id, LABELS_FILE)?;
        // The lock that guards the run ids also serves to exclude other writers of labels.
        let _lock_guard = self.lock_ids(EntryKind::Runs)?;
        // Damaged labels may be replaced, but not those that a newer version of Hothouse wrote.
        if let Err(newer_version_error @ Error::Input(_)) = self.read_json::<LabelsFile>(id, &path) {
            return Err(newer_version_error);
        }
        let Record { name, tags, note, .. } = self.record_without_liveness_check(id)?;
        write_json(&path, &change(LabelsFile { format: RECORD_FORMAT_VERSION, name, tags, note })?)?;
        self.mark_listing_stale(EntryKind::Runs);
        self.record(id)
    }
}

fn trim_and_check_length<'a>(text: &'a str, max_chars: usize, what: &str) -> Result<&'a str> {
    Some(text.trim())
        .filter(|text| text.chars().count() <= max_chars)
        .ok_or_else(|| Error::input(format!("{what} may have at most {} characters", units::count(max_chars as u64))))
}

/// The default name of a run, derived from its data's name.
pub fn default_run_name(data: &Path) -> String {
    // One character is left for the ellipsis that `shorten` may add.
    let name = crate::support::text::shorten(&crate::data::table_name(data), MAX_NAME_LENGTH - 1);
    if check_name(&name).is_ok() { name } else { format!("data-{}", name.trim()) }
}
