//! The cache's files, and keeping them within its limit.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;
use std::time::SystemTime;

/// Only files that end so are the cache's. A store may be a folder that already had a `cache` of its own.
pub const ENDING: &str = ".bins";

pub struct Folder {
    pub path: PathBuf,
    pub limit: u64,
}

impl Folder {
    pub fn entry(&self, family: &str, data_hash: &str) -> PathBuf {
        self.path.join(format!("{family}-{data_hash:.32}{ENDING}"))
    }

    pub fn has_any(&self, family: &str) -> bool {
        self.files().any(|file| file.file_name().as_encoded_bytes().starts_with(family.as_bytes()))
    }

    /// Deletes the entries that have gone unused longest until `bytes` more fit, and says whether they do.
    /// An entry never takes more than half of what the disk has left, which runs need more.
    pub fn make_room(&self, bytes: u64) -> bool {
        if bytes > self.limit || fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.path).is_err() {
            return false;
        }
        // An entry may have two names. What a killed writer left behind ages and goes like any other.
        let mut entries = BTreeMap::<(Option<SystemTime>, u64), (u64, Vec<PathBuf>)>::new();
        for (file, facts) in self.files().filter_map(|file| Some((file.path(), file.metadata().ok()?))) {
            entries.entry((facts.modified().ok(), facts.ino())).or_insert((facts.len(), Vec::new())).1.push(file);
        }
        let mut held: u64 = entries.values().map(|entry| entry.0).sum();
        for (size, names) in entries.into_values() {
            if held + bytes > self.limit && names.iter().all(|name| fs::remove_file(name).is_ok()) {
                held -= size;
            }
        }
        let disk = rustix::fs::statvfs(&self.path);
        held + bytes <= self.limit && disk.is_ok_and(|disk| bytes <= disk.f_bavail.saturating_mul(disk.f_frsize) / 2)
    }

    fn files(&self) -> impl Iterator<Item = fs::DirEntry> {
        let all = fs::read_dir(&self.path).into_iter().flatten().flatten();
        all.filter(|file| file.file_name().as_encoded_bytes().ends_with(ENDING.as_bytes()))
    }
}
