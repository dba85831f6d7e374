//! Reads the `config.toml` of a run or a sweep, and refuses one that was cut short.
//!
//! A truncated config is still valid TOML, and its lost settings would silently get their defaults. But a
//! stored config spells out every setting in a fixed order, so it is complete if it has the last setting and ends with
//! a newline.

use std::path::Path;

use toml_edit::DocumentMut;

use super::folders::EntryKind;
use crate::config::Config;
use crate::support::error::{Error, Result};

pub fn load(path: &Path, entry_kind: EntryKind) -> Result<Config> {
    let config = Config::load(path)?;
    let text = std::fs::read_to_string(path).map_err(|error| Error::io("read", path, &error))?;
    let (last_section, last_key) = match entry_kind {
        EntryKind::Sweeps => ("sweep", "values"),
        EntryKind::Runs if config.model.kind.has_trees() => ("memory", "histogram_slots"),
        EntryKind::Runs => ("memory", "budget"),
    };
    let has_last_setting =
        |document: DocumentMut| document.get(last_section).and_then(|table| table.get(last_key)).is_some();
    if text.ends_with('\n') && text.parse().is_ok_and(has_last_setting) {
        return Ok(config);
    }
    Err(Error::input(format!(
        "{} is damaged: it was cut short, so some settings are missing. Restore it from a backup, or train again",
        path.display()
    )))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Feedback, ModelKind};

    #[test]
    fn truncated_config_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config.toml");
        for kind in [ModelKind::Trees, ModelKind::Als] {
            let mut config = Config::defaults(kind, Feedback::Implicit);
            config.data.path = "demo:penguins".into();
            let text = config.to_toml();
            for length in text.match_indices('\n').flat_map(|(end, _)| [end, end + 1]) {
                std::fs::write(&path, &text[..length]).unwrap();
                assert_eq!(load(&path, EntryKind::Runs).is_ok(), length == text.len(), "{}", &text[..length]);
            }
        }
    }
}
