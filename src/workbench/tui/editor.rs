//! Opens the Setup form's config in the user's editor, and reads it back.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::config::Config;
use crate::support::error::{Error, Result};
use crate::workbench::shell::app::{EditRequest, Event, OpenedPath};

/// A config that has no file of its own is edited in a temporary folder. The folder is kept between edits, so that the
/// user can reopen the file to fix a mistake.
#[derive(Default)]
pub struct ConfigEditor {
    temp_folder: Option<TempDir>,
}

impl ConfigEditor {
    /// Saves the form's config, and returns the file to edit. Returns `None` if saving would overwrite the user's file
    /// and the user has not confirmed that.
    pub fn prepare_file(&mut self, request: &EditRequest) -> Result<Option<PathBuf>> {
        let path = match &request.file {
            Some(file) => file.clone(),
            None => self.temp_folder()?.join("config.toml"),
        };
        let is_users_file = request.file.is_some();
        match Config::load(&path) {
            Ok(saved_config) if saved_config == *request.config => {}
            Ok(_) if is_users_file && !request.overwrite => return Ok(None),
            // The last edit left the file invalid, and saving over it would lose that edit.
            Err(_) if path.exists() => {}
            _ => request.config.save(&path)?,
        }
        Ok(Some(path))
    }

    fn temp_folder(&mut self) -> Result<&Path> {
        let folder = self.temp_folder.take().map_or_else(tempfile::tempdir, Ok);
        Ok(self
            .temp_folder
            .insert(folder.map_err(|error| Error::io("write to", &std::env::temp_dir(), &error))?)
            .path())
    }
}

/// Opens `path` in the user's editor, blocks until the editor exits, and then loads the edited config.
pub fn edit_and_reload(path: PathBuf, request: &EditRequest) -> Result<Event> {
    let read_variable = |name| std::env::var(name).ok().filter(|editor| !editor.trim().is_empty());
    let editor = read_variable("VISUAL").or_else(|| read_variable("EDITOR")).unwrap_or_else(|| "vi".to_owned());
    // Run the editor through the shell, as git does, since the variable may hold arguments. The second "sh" is `$0`.
    // Starting a relative path with `./` stops the editor from taking it for an option.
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
    let is_users_file = request.file.is_some();
    Ok(if is_users_file {
        Event::PathOpened(OpenedPath::Config(path, Box::new(config)))
    } else {
        Event::ConfigEdited(config)
    })
}
