//! Data that can be read only once is kept in its run's folder, so that the run can be replayed.

use std::fs;
use std::path::Path;

use super::lock;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::files;

/// For `data.path` and `data.valid`.
const NAMES: [&str; 2] = ["standard-input", "standard-input-valid"];

/// Says how to go on where run `id` is to be trained again, and its data has gone. `fix` ends in a command that takes
/// `--set`, and `then` is what follows that on the line.
pub(super) fn refuse_if_gone(id: &str, config: &Config, fix: &str, then: &str) -> Result<()> {
    first_gone(config).map_or(Ok(()), |(key, path)| {
        let path = path.display();
        Err(Error::input(format!(
            "{path}, which run {id} trained on, does not exist. Put it back, or if it has moved: {fix} --set {key}=PATH{then}"
        )))
    })
}

/// The key and the path of data that is no longer there.
pub(super) fn first_gone(config: &Config) -> Option<(&'static str, &Path)> {
    // Demos are not absolute, and a glob is judged when it is read.
    let is_gone = |path: &Path| {
        path.is_absolute()
            && matches!(path.try_exists(), Ok(false))
            && !path.to_string_lossy().contains(['*', '?', '['])
    };
    let paths = [("data.path", Some(config.data.path.as_path())), ("data.valid", config.data.valid.as_deref())];
    paths.into_iter().find_map(|(key, path)| Some((key, path.filter(|path| is_gone(path))?)))
}

/// The commands that train a new run of the same config.
pub(super) fn afresh(id: &str) -> String {
    format!("hothouse export {id} --format config -o again.toml && hothouse train again.toml")
}

/// The config to store in `folder`, a run or a sweep in the making inside the store at `root`.
pub(super) fn keep(config: &Config, folder: &Path, root: &Path) -> Result<Config> {
    let mut config = config.clone();
    for (path, name) in std::iter::once(&mut config.data.path).chain(&mut config.data.valid).zip(NAMES) {
        let copy = folder.join(name);
        // Each run has its own link, so that deleting the original does not strand its replays.
        let is_another_runs = NAMES.iter().any(|name| path.ends_with(name))
            && path.ancestors().nth(3).is_some_and(|above| files::is_same_file(above, root));
        if files::is_stream(path) {
            files::drain(path, &lock::open_private(&copy)?)?;
        } else if is_another_runs && path.is_file() {
            let linked = fs::hard_link(&path, &copy).or_else(|_| fs::copy(&path, &copy).map(drop));
            linked.map_err(|error| Error::io("keep a copy of", path, &error))?;
        } else {
            continue;
        }
        *path = name.into();
    }
    Ok(config)
}
