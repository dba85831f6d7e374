//! Opens the Setup form's config in the user's editor, and reads it back.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::config::Config;
use crate::support::error::{Error, Result};
use crate::workbench::shell::app::{EditRequest, Event, OpenedPath};

/// Holds the temporary copy of a form that has no file, so that a mistake in it can be fixed on the next edit.
#[derive(Default)]
pub struct Editor(Option<TempDir>);

impl Editor {
    /// Saves the form and returns the file to edit. `None` if that would overwrite the user's file without
    /// confirmation.
    pub fn prepare(&mut self, edit: &EditRequest) -> Result<Option<PathBuf>> {
        let path = match &edit.file {
            Some(file) => file.clone(),
            None => self.temp_folder()?.join("config.toml"),
        };
        match Config::load(&path) {
            Ok(saved_config) if saved_config == *edit.config => {}
            Ok(_) if edit.file.is_some() && !edit.overwrite => return Ok(None),
            // The last edit left the file unreadable, and saving over it would lose that edit.
            Err(_) if path.exists() => {}
            _ => edit.config.save(&path)?,
        }
        Ok(Some(path))
    }

    fn temp_folder(&mut self) -> Result<&Path> {
        let folder = self.0.take().map_or_else(tempfile::tempdir, Ok);
        Ok(self.0.insert(folder.map_err(|error| Error::io("write to", &std::env::temp_dir(), &error))?).path())
    }
}

/// Blocks until the editor ends.
pub fn run(path: PathBuf, edit: &EditRequest) -> Result<Event> {
    let read_variable = |name| std::env::var(name).ok().filter(|editor| !editor.trim().is_empty());
    let editor = read_variable("VISUAL").or_else(|| read_variable("EDITOR")).unwrap_or_else(|| "vi".to_owned());
    // Run the editor through the shell, as git does, since the variable may hold arguments.
    let status =
        Command::new("sh").args(["-c", &format!("{editor} \"$1\""), "sh"]).arg(Path::new(".").join(&path)).status();
    match status.map_err(|error| Error::other(format!("cannot start {editor}: {error}")))? {
        // 127 is the shell's status for a command that was not found.
        status if status.code() == Some(127) => {
            return Err(Error::input(format!("there is no editor \"{editor}\". Set $EDITOR, and open Hothouse again")));
        }
        status if !status.success() => {
            return Err(Error::input(format!("{editor} failed ({status}), so the form is unchanged")));
        }
        _ => {}
    }
    let config = Config::load(&path).map_err(|error| Error::input(format!("{error}. Press E to fix it")))?;
    Ok(if edit.file.is_some() {
        Event::Opened(OpenedPath::Config(path, Box::new(config)))
    } else {
        Event::Edited(config)
    })
}
