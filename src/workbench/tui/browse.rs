//! Opens a path as a demo, a folder, a config or a data file, and lists folders for the file picker.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use crate::config::{Config, is_config_file};
use crate::data::{Demo, looks_like_data};
use crate::support::error::{Error, Result};
use crate::support::{files, units};
use crate::workbench::screens::data::picker::{FolderListing, PickerItem, PickerItemKind};
use crate::workbench::shell::app::OpenedPath;

pub fn open(path: &Path) -> Result<OpenedPath> {
    if let Some(demo) = Demo::find(path)? {
        return Ok(OpenedPath::Data(demo.path.into()));
    }
    let path = files::expand_home(path);
    let open_error = |error: io::Error| {
        let reason = match error.kind() {
            ErrorKind::NotFound => "there is no such file or folder. Check its path".to_owned(),
            _ => error.to_string(),
        };
        Error::input(format!("cannot open {}: {reason}", path.display()))
    };
    let is_glob = !path.exists() && path.to_string_lossy().contains(['*', '?', '[']);
    if !is_glob && fs::metadata(&path).map_err(open_error)?.is_dir() {
        return list_folder(&path).map(OpenedPath::Folder).map_err(open_error);
    }
    if is_config_file(&path) {
        return Config::load(&path).map(|config| OpenedPath::Config(path, Box::new(config)));
    }
    // Make the path absolute in the same way as a config's data path.
    let mut config = Config::default();
    config.data.path = path;
    config.resolve_paths(Path::new("."));
    Ok(OpenedPath::Data(config.data.path))
}

fn list_folder(folder: &Path) -> io::Result<FolderListing> {
    let path = folder.canonicalize()?;
    let mut items: Vec<PickerItem> =
        fs::read_dir(&path)?.filter_map(|entry| picker_item(&entry.ok()?.path())).collect();
    items.sort_by_cached_key(|item| (item.kind, item.name.to_lowercase()));
    let parent_item = |parent: &Path| PickerItem {
        kind: PickerItemKind::Folder,
        name: "../".to_owned(),
        path: parent.to_owned(),
        detail: String::new(),
    };
    items.extend(path.parent().map(parent_item));
    Ok(FolderListing { path, items })
}

/// `None` for a hidden or unreadable entry, and for a file that is neither a config nor data.
fn picker_item(path: &Path) -> Option<PickerItem> {
    let name = path.file_name().map(|name| name.to_string_lossy()).filter(|name| !name.starts_with('.'))?;
    let metadata = fs::metadata(path).ok()?;
    let (kind, name, detail) = match metadata.is_dir() {
        true => (PickerItemKind::Folder, format!("{name}/"), String::new()),
        false if is_config_file(path) => (PickerItemKind::Config, name.into_owned(), String::new()),
        false if looks_like_data(path) => (PickerItemKind::Data, name.into_owned(), units::bytes(metadata.len())),
        false => return None,
    };
    Some(PickerItem { kind, name, path: path.to_owned(), detail })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_lists_configs_then_data_then_folders_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["b.CSV", "A.parquet", "c.jsonl.gz", "d.xlsx", "z.toml", "photo.png", ".hidden.csv"] {
            fs::write(folder.path().join(name), "x").unwrap();
        }
        fs::create_dir(folder.path().join("a.csv")).unwrap();
        let OpenedPath::Folder(listing) = open(folder.path()).unwrap() else { panic!() };
        let names: Vec<_> = listing.items.iter().map(|item| item.name.as_str()).collect();
        assert_eq!(names, ["z.toml", "A.parquet", "b.CSV", "c.jsonl.gz", "d.xlsx", "a.csv/", "../"]);
        assert!(matches!(open(&folder.path().join("*.CSV")), Ok(OpenedPath::Data(_))));
        assert_eq!(open(&folder.path().join("gone.csv")).unwrap_err().exit_code(), 2);
    }
}
