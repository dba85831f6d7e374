//! Resolves a config's paths. In memory they are absolute. In a saved config, paths that are inside the file's own
//! folder are relative to it.

use std::path::{Path, PathBuf};

use super::Config;
use crate::support::error::{Error, Result};
use crate::support::files;

impl Config {
    /// Expands `~`, and makes the data paths absolute as seen from `folder`.
    pub fn resolve_paths(&mut self, folder: &Path) {
        for path in self.paths_mut(folder) {
            *path = resolve(path, folder);
        }
    }

    /// Makes paths inside `folder` relative to it, so that the config and its data can move together.
    pub(super) fn make_paths_relative(&mut self, folder: &Path) {
        let Ok(folder) = folder.canonicalize() else { return };
        for path in self.paths_mut(&folder) {
            if let Ok(relative_path) = path.strip_prefix(&folder) {
                // Some relative paths need a leading `./`. Without it, `demo:x` would mean a built-in dataset, an empty
                // path would mean none, `-` would mean standard input, and `~` would mean the home folder.
                let would_be_misread = is_demo(relative_path)
                    || ["", "-"].map(Path::new).contains(&relative_path)
                    || relative_path.starts_with("~");
                *path = if would_be_misread { Path::new(".").join(relative_path) } else { relative_path.to_owned() };
            }
        }
    }

    /// Refuses an output that would overwrite this config's data.
    pub fn refuse_to_overwrite_data(&self, output: &Path) -> Result<()> {
        if self.data_paths().any(|data| files::is_same_file(data, output)) {
            return Err(Error::input(format!("{} is the run's data. Write to another file", output.display())));
        }
        Ok(())
    }

    /// The paths of the training data and, if there is one, of the validation file.
    pub(super) fn data_paths(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.data.path).chain(&self.data.valid)
    }

    /// The config's paths. `model.init`, the model to continue training from, is either a path or a run's name or id.
    /// It is included only if it is an existing file, as seen from `folder`.
    fn paths_mut(&mut self, folder: &Path) -> Vec<&mut PathBuf> {
        let initial_model = self.model.init.as_mut().filter(|path| folder.join(files::expand_home(path)).is_file());
        std::iter::once(&mut self.data.path).chain(&mut self.data.valid).chain(initial_model).collect()
    }
}

/// Whether the path names a built-in dataset, such as `demo:flights`.
fn is_demo(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(b"demo:")
}

fn resolve(path: &Path, folder: &Path) -> PathBuf {
    let is_stdin = path == Path::new("-");
    if is_demo(path) || files::is_in_memory_path(path) || is_stdin || path.as_os_str().is_empty() {
        return path.to_owned();
    }
    let joined = folder.join(files::expand_home(path));
    // Do not resolve a symbolic link in the file name itself, since the name determines the format.
    match (files::folder_of(&joined).canonicalize(), joined.file_name()) {
        (Ok(parent), Some(name)) => parent.join(name),
        _ => std::path::absolute(&joined).unwrap_or(joined),
    }
}
