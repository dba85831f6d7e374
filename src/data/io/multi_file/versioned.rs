//! Refuses to read Delta, Hudi and Iceberg tables. Such a table keeps old versions of its rows in the same folders as
//! the current rows, and only its metadata says which rows are current.

use std::fs;
use std::path::Path;

use crate::support::error::{Error, Result};

/// Fails if `folder` is the root of a Delta, Hudi or Iceberg table, or holds some of such a table's data files.
pub fn refuse_versioned_table(folder: &Path) -> Result<()> {
    let Ok(folder) = folder.canonicalize() else { return Ok(()) };
    for root in folder.ancestors() {
        let subfolder = folder.strip_prefix(root).unwrap_or(&folder);
        if let Some((format_name, tool_names)) = detect_versioned_format(root, subfolder) {
            return Err(Error::input(format!(
                "{} is {format_name}, whose files also hold deleted rows and old versions of rows. Export the current \
                 rows with {tool_names} to a Parquet file, and name that",
                root.display()
            )));
        }
    }
    Ok(())
}

/// If `root` is a versioned table that may keep data in `subfolder`, returns the name of its format and the names of
/// tools that can read it. `subfolder` is relative to `root`, and is empty for `root` itself.
fn detect_versioned_format(root: &Path, subfolder: &Path) -> Option<(&'static str, &'static str)> {
    // These formats keep no data in folders whose names start with `_` or `.`, except for partition folders.
    if subfolder
        .iter()
        .any(|name| name.to_str().is_some_and(|name| name.starts_with(['_', '.']) && !name.contains('=')))
    {
        return None;
    }
    if root.join("_delta_log").is_dir() {
        return Some(("a Delta table", "Spark or the deltalake package"));
    }
    if root.join(".hoodie").is_dir() {
        return Some(("a Hudi table", "Spark"));
    }
    let is_root_itself = subfolder.as_os_str().is_empty();
    // A Hudi partition still has one of these files when it is copied without the rest of its table.
    if [".hoodie_partition_metadata", ".hoodie_partition_metadata.parquet"].iter().any(|name| root.join(name).exists())
    {
        return is_root_itself.then_some(("a partition of a Hudi table", "Spark"));
    }
    let may_hold_iceberg_data = is_root_itself || subfolder.starts_with("data");
    if may_hold_iceberg_data && has_iceberg_metadata(root) {
        return Some(("an Iceberg table", "Spark or PyIceberg"));
    }
    None
}

/// Whether `root/metadata` has a file such as `v3.metadata.json` or `00003-UUID.gz.metadata.json`.
fn has_iceberg_metadata(root: &Path) -> bool {
    let mut entries = fs::read_dir(root.join("metadata")).into_iter().flatten().flatten();
    entries.any(|entry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_numbered = name.trim_start_matches('v').starts_with(|first: char| first.is_ascii_digit());
        is_numbered && name.trim_end_matches(".gz").ends_with(".metadata.json")
    })
}
