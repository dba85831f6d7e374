//! Handles a run's input files. Data that can be read only once, such as a pipe, or that is in memory, is copied
//! into the run's folder so that the run can be replayed.

use std::fs;
use std::path::Path;

use super::{Store, lock, tables};
use crate::config::Config;
use crate::data::ArrowTable;
use crate::support::error::{Error, Result};
use crate::support::files;

/// The file names of the copies of `data.path` and `data.valid` when they were streams, such as pipes.
const STREAM_COPY_NAMES: [&str; 2] = ["standard-input", "standard-input-valid"];
/// The file names of the copies of those tables when they were in memory.
const TABLE_COPY_NAMES: [&str; 2] = ["table.arrow", "table-valid.arrow"];

/// Fails with advice if the data needed to retrain run `id` no longer exists. The advice suggests running
/// `{command} --set KEY=PATH{command_suffix}`.
pub fn require_data_exists(id: &str, config: &Config, command: &str, command_suffix: &str) -> Result<()> {
    first_missing_path(config).map_or(Ok(()), |(key, path)| {
        let path = path.display();
        Err(Error::input(format!(
            "{path}, which run {id} trained on, does not exist. Put it back, or if it has moved: \
             {command} --set {key}=PATH{command_suffix}"
        )))
    })
}

/// The key and the path of data that is no longer there.
pub fn first_missing_path(config: &Config) -> Option<(&'static str, &Path)> {
    // Requiring an absolute path leaves out demos, such as `demo:flights`. A glob is checked only when it is read.
    let is_missing = |path: &Path| {
        path.is_absolute()
            && matches!(path.try_exists(), Ok(false))
            && !path.to_string_lossy().contains(['*', '?', '['])
    };
    let paths = [("data.path", Some(config.data.path.as_path())), ("data.valid", config.data.valid.as_deref())];
    paths.into_iter().find_map(|(key, path)| Some((key, path.filter(|path| is_missing(path))?)))
}

/// The shell commands that train a new run with the config of run `id`.
pub fn retrain_command(id: &str) -> String {
    format!("hothouse export {id} --format config -o again.toml && hothouse train again.toml")
}

/// Copies or links into `folder` any data that is a stream, is in memory, or is another run's copy of such data.
/// Returns the config with those paths replaced by the copies' file names. `folder` is a run or sweep being created in
/// `store`.
pub fn copy_transient_data(config: &Config, folder: &Path, store: &Store) -> Result<Config> {
    let (mut config, root) = (config.clone(), store.root());
    let paths = std::iter::once(&mut config.data.path).chain(&mut config.data.valid);
    for ((path, stream_copy_name), table_copy_name) in paths.zip(STREAM_COPY_NAMES).zip(TABLE_COPY_NAMES) {
        let table = ArrowTable::find_in_memory(path)?;
        if table.is_some() && store.is_temporary() {
            // Only this process uses a temporary store, so its runs can read the table from memory.
            continue;
        }
        let is_arrow_table = table.is_some() || TABLE_COPY_NAMES.iter().any(|name| path.ends_with(name));
        let name = if is_arrow_table { table_copy_name } else { stream_copy_name };
        let copy = folder.join(name);
        // Another run's copy is at `ROOT/runs/ID/NAME`, three levels below the store's root.
        let belongs_to_another_run = STREAM_COPY_NAMES.iter().chain(&TABLE_COPY_NAMES).any(|name| path.ends_with(name))
            && path.ancestors().nth(3).is_some_and(|ancestor| files::is_same_file(ancestor, root));
        if let Some(table) = table {
            tables::store_table(&table, &copy, root)?;
        } else if files::is_pipe_or_stdin(path) {
            files::copy_stream(path, &lock::open_private_for_append(&copy)?)?;
        } else if belongs_to_another_run && path.is_file() {
            // Each run has its own hard link, so that deleting the original run does not remove its replays' data.
            let linked = fs::hard_link(&path, &copy).or_else(|_| fs::copy(&path, &copy).map(drop));
            linked.map_err(|error| Error::io("keep a copy of", path, &error))?;
        } else {
            continue;
        }
        *path = name.into();
    }
    Ok(config)
}
