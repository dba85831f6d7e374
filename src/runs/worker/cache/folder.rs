//! Lists the files of the bin cache (binned tables saved between runs), and keeps their total size within a limit.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;

/// Only files with this suffix belong to the cache, since the store's `cache` folder may also hold the user's files.
pub const ENTRY_SUFFIX: &str = ".bins";

pub struct CacheFolder {
    pub path: PathBuf,
    /// The maximum total size of the entries, in bytes.
    pub limit_bytes: u64,
}

/// One cached table. It is a single file, but may have two hard links.
struct CachedTableFile {
    size_bytes: u64,
    paths: Vec<PathBuf>,
}

impl CacheFolder {
    /// `key` is a hash of the settings that the table was made with, and `data_hash` is the hash of its data files.
    pub fn entry_path(&self, key: &str, data_hash: &str) -> PathBuf {
        self.path.join(format!("{key}-{data_hash:.32}{ENTRY_SUFFIX}"))
    }

    /// Whether there is an entry with this cache key, for any data hash.
    pub fn has_entry_for(&self, key: &str) -> bool {
        self.files().any(|file| file.file_name().as_encoded_bytes().starts_with(key.as_bytes()))
    }

    /// Evicts the least recently used entries to make room for a new one, and returns whether it then fits. An entry
    /// never takes more than half of the free disk space, to leave room for the runs' own files.
    pub fn make_room(&self, entry_bytes: u64) -> bool {
        let create_folder = || fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.path);
        if entry_bytes > self.limit_bytes || create_folder().is_err() {
            return false;
        }
        let entries = self.entries_oldest_first();
        let mut used_bytes: u64 = entries.iter().map(|entry| entry.size_bytes).sum();
        for CachedTableFile { size_bytes, paths } in entries {
            if used_bytes + entry_bytes > self.limit_bytes && paths.iter().all(|path| fs::remove_file(path).is_ok()) {
                used_bytes -= size_bytes;
            }
        }
        // The disk has `f_bavail` free blocks of `f_frsize` bytes.
        let free_disk_bytes = rustix::fs::statvfs(&self.path).map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        used_bytes + entry_bytes <= self.limit_bytes
            && free_disk_bytes.is_ok_and(|free_bytes| entry_bytes <= free_bytes / 2)
    }

    /// Lists the entries by modification time, which reading an entry updates. A partial file that a killed process
    /// left behind counts as an entry, so that it is evicted too.
    fn entries_oldest_first(&self) -> Vec<CachedTableFile> {
        let mut entries_by_time_and_inode = BTreeMap::new();
        for (path, metadata) in self.files().filter_map(|file| Some((file.path(), file.metadata().ok()?))) {
            entries_by_time_and_inode
                .entry((metadata.modified().ok(), metadata.ino()))
                .or_insert(CachedTableFile { size_bytes: metadata.len(), paths: Vec::new() })
                .paths
                .push(path);
        }
        entries_by_time_and_inode.into_values().collect()
    }

    fn files(&self) -> impl Iterator<Item = fs::DirEntry> {
        let dir_entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        dir_entries.filter(|file| file.file_name().as_encoded_bytes().ends_with(ENTRY_SUFFIX.as_bytes()))
    }
}
