//! Lists the files of a table: a single file, the files in a folder, or the matches of a glob.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::versioned::refuse_versioned_table;
use crate::data::names::quoted_list;
use crate::support::error::{Error, Result};
use crate::support::{files, units};

const MAX_FILES: usize = 10_000;
/// This limit also stops a cycle of symbolic links.
const MAX_FOLDER_DEPTH: usize = 16;
const DATA_EXTENSIONS: [&str; 22] = [
    "csv", "tsv", "tab", "psv", "txt", "dat", "data", "parquet", "pq", "parq", "arrow", "arrows", "feather", "ipc",
    "json", "jsonl", "ndjson", "xlsx", "xlsm", "libsvm", "svm", "svmlight",
];
const COMPRESSED_EXTENSIONS: [&str; 4] = ["gz", "zst", "zstd", "zip"];

/// Whether a file's name suggests a table. A file that is named explicitly is opened whatever its extension, since its
/// format is detected from its content.
pub fn looks_like_data(path: &Path) -> bool {
    let extension = extension_of(path);
    DATA_EXTENSIONS.contains(&extension.as_str()) || COMPRESSED_EXTENSIONS.contains(&extension.as_str())
}

/// The table's short name, such as `ratings` for `ratings.csv.gz`.
pub fn table_name(path: &Path) -> String {
    if files::is_pipe_or_stdin(path) {
        return "stdin".to_owned();
    }
    if files::is_in_memory_path(path) {
        return "table".to_owned();
    }
    let mut stem = Path::new(path.file_stem().unwrap_or_default());
    if COMPRESSED_EXTENSIONS.contains(&extension_of(path).as_str()) && looks_like_data(stem) {
        stem = Path::new(stem.file_stem().unwrap_or_default());
    }
    stem.to_string_lossy().trim_start_matches("demo:").to_owned()
}

/// Whether `file` is the file at `table_path`, or one of the data files in that folder or glob.
pub fn table_includes_file(table_path: &Path, file: &Path) -> bool {
    let table_files = || list_table_files(table_path).ok().flatten().into_iter().flat_map(|listing| listing.files);
    file.exists()
        && (files::is_same_file(table_path, file)
            || table_files().any(|table_file| files::is_same_file(&table_file, file)))
}

fn extension_of(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// A table's files, in natural order: `part-2` comes before `part-10`.
pub struct Listing {
    pub files: Vec<PathBuf>,
    /// A warning that names the files that were left out.
    pub warning: Option<String>,
    /// Data files that are left out because their name starts with `_`, or because they are in a folder whose name
    /// does. This applies only to names that the user's path does not spell out.
    pub underscored_files: Vec<PathBuf>,
}

/// Lists the data files of a folder or a glob. Returns `None` for a single file, or a path that does not exist.
pub fn list_table_files(path: &Path) -> Result<Option<Listing>> {
    let mut data_files = Vec::new();
    let mut skipped_files = Vec::new();
    if path.is_dir() {
        refuse_versioned_table(path)?;
        add_folder(path, /* depth */ 0, &mut data_files)?;
        // A numbered file with no extension, such as `part-00000`, also counts as data.
        let is_data_file = |file: &PathBuf| looks_like_data(file) || file.extension().is_none() && name_has_digit(file);
        (data_files, skipped_files) = data_files.into_iter().partition(is_data_file);
        // A README.txt beside the data files is not part of the table.
        if data_files.iter().any(|file| extension_of(file) != "txt") {
            skipped_files
                .extend(data_files.extract_if(.., |file| extension_of(file) == "txt" && !name_has_digit(file)));
        }
    } else if let Some(pattern) = as_glob_pattern(path) {
        let matches =
            glob::glob(&pattern).map_err(|error| Error::input(format!("{}: {}", path.display(), error.msg)))?;
        for file in matches {
            let file = file.map_err(|error| open_error(error.path(), error.error()))?;
            add_path(file, /* depth */ 0, &mut data_files)?;
        }
    } else {
        return Ok(None);
    }
    let underscored_files: Vec<_> = data_files.extract_if(.., |file| is_hidden_by_underscore(path, file)).collect();
    skipped_files.extend(underscored_files.iter().cloned());
    let folders: BTreeSet<_> = data_files.iter().map(|file| files::folder_of(file)).collect();
    folders.into_iter().try_for_each(refuse_versioned_table)?;
    if data_files.is_empty() {
        let problem =
            if path.is_dir() { "is a folder with no data files in it" } else { "matches no file with data in it" };
        return Err(Error::input(format!("{} {problem}. Check the path, or name a file", path.display())));
    }
    data_files.sort_by_cached_key(|file| (natural_sort_key(file), file.clone()));
    data_files.dedup();
    skipped_files.sort();
    let skipped_files: Vec<_> =
        skipped_files.iter().map(|file| file.file_name().unwrap_or_default().to_string_lossy()).collect();
    let warning = (!skipped_files.is_empty())
        .then(|| format!("files that do not look like data are left out: {}", quoted_list(&skipped_files)));
    Ok(Some(Listing { files: data_files, warning, underscored_files }))
}

/// Whether `file` is left out of the table because it, or a folder on its path, has a name that starts with `_`. Spark
/// and Hive use such names for metadata and unfinished output. Two kinds of name are exempt: a partition folder such as
/// `_day=1`, and a name whose `_` the user typed in `table_path`, as in `_exports/*.csv` or `_part-*`.
fn is_hidden_by_underscore(table_path: &Path, file: &Path) -> bool {
    let is_typed_by_user = |name: &str| {
        let mut typed_names = table_path
            .iter()
            .filter_map(|typed_name| typed_name.to_str())
            .filter(|typed_name| typed_name.starts_with('_'));
        typed_names.any(|typed_name| {
            typed_name == name || glob::Pattern::new(typed_name).is_ok_and(|pattern| pattern.matches(name))
        })
    };
    let mut names = file.iter().map(|name| name.to_string_lossy());
    names.any(|name| name.starts_with('_') && !name.contains('=') && !is_typed_by_user(&name))
}

fn name_has_digit(file: &Path) -> bool {
    file.file_name().unwrap_or_default().as_encoded_bytes().iter().any(u8::is_ascii_digit)
}

/// The path as a glob pattern, if it is one. Leading folders that exist are escaped, so that brackets in their names
/// are not read as wildcards.
fn as_glob_pattern(path: &Path) -> Option<String> {
    let existing_prefix =
        path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok()).unwrap_or(Path::new(""));
    let rest = path.strip_prefix(existing_prefix).ok()?.to_str().filter(|rest| rest.contains(['*', '?', '[']))?;
    Path::new(&glob::Pattern::escape(existing_prefix.to_str()?)).join(rest).into_os_string().into_string().ok()
}

fn add_folder(folder: &Path, depth: usize, data_files: &mut Vec<PathBuf>) -> Result<()> {
    if depth > MAX_FOLDER_DEPTH {
        let folder = folder.display();
        return Err(Error::input(format!(
            "{folder} lies deeper than the limit of {MAX_FOLDER_DEPTH} folders. Use a glob"
        )));
    }
    for entry in fs::read_dir(folder).map_err(|error| open_error(folder, &error))? {
        add_path(entry.map_err(|error| open_error(folder, &error))?.path(), depth, data_files)?;
    }
    Ok(())
}

/// Adds a file, or a folder's files. Skips empty files, hidden files, Excel's `~$` lock files, and Spark's
/// metadata, such as `_SUCCESS`.
fn add_path(path: PathBuf, depth: usize, data_files: &mut Vec<PathBuf>) -> Result<()> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_spark_metadata = name.starts_with('_') && !name.contains('=') && !looks_like_data(&path);
    if name.starts_with('.') || name.starts_with("~$") || is_spark_metadata {
        return Ok(());
    }
    let metadata = fs::metadata(&path).map_err(|error| open_error(&path, &error))?;
    if metadata.is_dir() {
        return add_folder(&path, depth + 1, data_files);
    } else if data_files.len() == MAX_FILES {
        let (folder, limit) = (files::folder_of(&path).display(), units::count(MAX_FILES as u64));
        return Err(Error::input(format!("{folder} has more files than the limit of {limit}. Join them into fewer")));
    }
    data_files.extend((metadata.is_file() && metadata.len() > 0).then_some(path));
    Ok(())
}

fn open_error(path: &Path, error: &std::io::Error) -> Error {
    Error::input(format!("cannot open {}: {error}", path.display()))
}

/// A sort key in which sequences of digits compare by numeric value. The path is cut into segments of digits and of
/// other text. The key of a number is its length without leading zeros, and then its digits. The key of other text
/// starts with `usize::MAX` instead of a length, so that text sorts after numbers.
fn natural_sort_key(path: &Path) -> Vec<(usize, Vec<u8>)> {
    let segments =
        path.as_os_str().as_encoded_bytes().chunk_by(|byte, next| byte.is_ascii_digit() == next.is_ascii_digit());
    let key = |segment: &[u8]| {
        let digits: Vec<_> = segment.iter().copied().skip_while(|&digit| digit == b'0').collect();
        if segment[0].is_ascii_digit() { (digits.len(), digits) } else { (usize::MAX, segment.to_vec()) }
    };
    segments.map(key).collect()
}
