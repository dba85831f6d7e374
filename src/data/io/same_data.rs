//! Tells whether two configs would load the same data, without parsing the data. Callers compare the configs' loading
//! settings, their lists of files, and the hash of those files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::content::Content;
use super::{libsvm, multi_file};
use crate::config::{AutoSettings, Config, DataConfig};
use crate::data::ProgressFn;
use crate::support::error::{Error, Result};
use crate::support::files;

/// A copy of the config that keeps only the settings that affect loading. If two such copies are equal, the configs
/// load the same rows, features and split, so any setting that a loader starts to read must be added here.
pub fn loading_settings(config: &Config) -> Config {
    let mut settings = Config::defaults(config.model.kind, config.model.feedback);
    settings.data = DataConfig { batch_rows: None, ..config.data.clone() };
    settings.migrated_from = config.migrated_from;
    settings.split = config.split.clone();
    // `auto_settings` lists the settings that are `auto`. Loading depends only on whether `split.folds` is one of them.
    if !config.is_automatic("split.folds") {
        settings.auto_settings = AutoSettings::NONE;
    }
    // With a separate validation file there is no random split, so the seed does not matter.
    settings.seed = if config.data.valid.is_some() { 0 } else { config.seed };
    settings.model.objective = config.model.objective;
    settings.eval.include_seen = config.eval.include_seen;
    // `eval.latest` turns on the out-of-time score.
    settings.eval.latest = config.eval.latest.clone();
    settings.model.final_fit = config.model.final_fit;
    settings.model.monotone.clone_from(&config.model.monotone);
    // Loading depends on whether there is an initial model, but not on which one, so its path is a placeholder.
    settings.model.init = config.model.init.as_ref().map(|_| PathBuf::from("init"));
    // Features that are fitted to the training rows, such as target statistics, are prepared with the data.
    settings.features = config.features.clone();
    settings.model.interactions.clone_from(&config.model.interactions);
    settings
}

/// Returns the relative path and the size of each file, for the training table and any validation table. The paths
/// matter because a folder such as `year=2024` defines a partition column. A file that a glob matched is listed as the
/// glob followed by the file's path, because only the folders from the first wildcard on define partition columns.
pub fn list_files_with_sizes(config: &Config) -> Result<Vec<Vec<(PathBuf, u64)>>> {
    let list = |table_path: &Path| {
        let path_and_size = |file: PathBuf| {
            let listed_path = match file.strip_prefix(table_path) {
                Ok(relative_path) => relative_path.to_path_buf(),
                // `table_path` is a glob.
                Err(_) => PathBuf::from(format!("{} {}", table_path.display(), file.display())),
            };
            Ok((listed_path, Content::open(&file)?.len()))
        };
        files_of(table_path)?.into_iter().map(path_and_size).collect()
    };
    table_paths(config).map(list).collect()
}

/// Computes the data hash that loading the config's tables would give.
pub fn hash_of_files(config: &Config, on_progress: ProgressFn) -> Result<String> {
    let hash = |table_path: &Path| {
        let files = files_of(table_path)?;
        let mut contents = files.iter().map(|file| Content::open(file).map(Arc::new)).collect::<Result<Vec<_>>>()?;
        // A config that was migrated from version 1 of the config format hashes only the files' bytes, as that version
        // did. Any other config also hashes the partition values, which come from folder names such as `year=2024`.
        if config.migrated_from.is_none() {
            contents.extend(multi_file::partition_values_to_hash(table_path, &files).map(Arc::new));
        }
        hash_of_contents(&contents, on_progress)
    };
    Ok(combine_hashes(&table_paths(config).map(hash).collect::<Result<Vec<_>>>()?))
}

pub(in crate::data) fn hash_of_contents(contents: &[Arc<Content>], on_progress: ProgressFn) -> Result<String> {
    let hashes: Vec<_> = contents.iter().map(|content| content.hash(on_progress)).collect::<Result<_>>()?;
    Ok(combine_hashes(&hashes))
}

pub(in crate::data) fn combine_hashes(hashes: &[String]) -> String {
    if let [only_hash] = hashes { only_hash.clone() } else { blake3::hash(hashes.join(" ").as_bytes()).to_string() }
}

fn table_paths(config: &Config) -> impl Iterator<Item = &Path> {
    std::iter::once(config.data.path.as_path()).chain(config.data.valid.as_deref())
}

fn files_of(table_path: &Path) -> Result<Vec<PathBuf>> {
    if files::is_pipe_or_stdin(table_path) {
        return Err(Error::input(format!("{} can be read only once", table_path.display())));
    }
    let files =
        multi_file::list_table_files(table_path)?.map_or_else(|| vec![table_path.to_owned()], |listing| listing.files);
    // A LibSVM file may have LightGBM's `.query` file beside it, which is part of the data.
    let with_query_file = |file: PathBuf| [Some(file.clone()), libsvm::find_query_file(&file.to_string_lossy())];
    Ok(files.into_iter().flat_map(with_query_file).flatten().collect())
}
