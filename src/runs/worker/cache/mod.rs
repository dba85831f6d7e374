//! Caches binned tables in the store, so that the next run on the same table skips parsing and binning.
//!
//! The cache is only an optimisation: after any failure in it, the run reads its data instead.

mod entry;
mod folder;
mod table;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use entry::{Reader, Writer};
use folder::CacheFolder;

use crate::config::Config;
use crate::data::{self, LoadedDataset, ProgressFn, UnsplitRows};
use crate::engine::backend::Session;
use crate::engine::progress::Observer;
use crate::engine::trees::BinnedTable;
use crate::runs::Store;
use crate::support::error::{Error, Result};
use crate::support::units;

const SIZE_ENV_VARIABLE: &str = "HOTHOUSE_CACHE_SIZE";
const DEFAULT_SIZE_BYTES: u64 = 10 << 30;
/// Tables with fewer cells (rows × features) are not cached, because binning them is fast.
const MIN_CELLS: usize = 100_000;

#[derive(Default)]
pub struct BinCache {
    /// `None` when the cache is not in use.
    folder: Option<CacheFolder>,
    /// The config used for loading, before the values inferred from the data were filled in.
    requested_config: Config,
    /// The cache entry that `load` found. `load` has read its targets and metadata, and `bin` will read its bins.
    found_entry: Option<Reader>,
    /// Whether the last call of `bin` was served from the cache.
    were_bins_restored: bool,
    /// The entry being written. Dropping the writer waits for the write to finish.
    pending_write: Option<Writer>,
}

impl BinCache {
    /// A cache that never finds or stores anything.
    pub fn disabled() -> Self {
        Self::default()
    }

    pub fn open(store: &Store) -> Result<Self> {
        let limit_bytes = match std::env::var(SIZE_ENV_VARIABLE).ok().filter(|text| !text.is_empty()) {
            None => DEFAULT_SIZE_BYTES,
            Some(text) => units::parse_bytes(&text).ok_or_else(|| {
                Error::input(format!(
                    "{SIZE_ENV_VARIABLE} must be a size such as 20GiB, or 0 for no cache, not \"{text}\""
                ))
            })?,
        };
        Ok(Self::with_limit(store.root().join("cache"), limit_bytes))
    }

    fn with_limit(path: PathBuf, limit_bytes: u64) -> Self {
        Self { folder: (limit_bytes > 0).then_some(CacheFolder { path, limit_bytes }), ..Self::default() }
    }

    /// Loads the table like [`data::load`], but from the cache if possible. The loaded table is the last
    /// cross-validation fold, which a run trains first. After a miss, this also returns the rows that were read, from
    /// which the other folds can be built.
    pub fn load(&mut self, config: &Config, on_progress: ProgressFn) -> Result<(LoadedDataset, Option<UnsplitRows>)> {
        self.requested_config = config.clone();
        let (reader, loaded) = match self.find_entry(config, on_progress) {
            Ok(Some(found_entry)) => found_entry,
            Err(Error::Interrupted) => return Err(Error::Interrupted),
            Ok(None) | Err(_) => {
                let rows = UnsplitRows::read(config, on_progress)?;
                return Ok((rows.build_last_fold()?, Some(rows)));
            }
        };
        self.found_entry = Some(reader);
        Ok((loaded, None))
    }

    pub fn were_bins_restored(&self) -> bool {
        self.were_bins_restored
    }

    fn find_entry(&self, config: &Config, on_progress: ProgressFn) -> Result<Option<(Reader, LoadedDataset)>> {
        let Some(folder) = &self.folder else { return Ok(None) };
        let cache_key = cache_key(config)?;
        // On a miss, loading hashes the data anyway. So it is hashed here only if there is a chance of a hit.
        if !folder.has_entry_for(&cache_key) {
            return Ok(None);
        }
        let hash = data::hash_of_files(config, on_progress)?;
        let mut reader = Reader::open(&folder.entry_path(&cache_key, &hash))?;
        let loaded = table::read(&mut reader, config)?;
        Ok((loaded.data_hash == hash).then_some((reader, loaded)))
    }

    /// Restores the binned table from the entry that `load` found, or else bins it with [`Session::bin`] and caches it.
    /// `config` is the one that the run trains with, which has its inferred values filled in.
    pub fn bin(
        &mut self,
        session: &Session,
        loaded: &LoadedDataset,
        config: &Config,
        observer: &mut dyn Observer,
    ) -> Result<BinnedTable> {
        let data = &loaded.dataset;
        self.were_bins_restored = false;
        let has_same_max_bins = config.model.max_bins == self.requested_config.model.max_bins;
        if let Some(mut reader) = self.found_entry.take().filter(|_| has_same_max_bins) {
            match session.restore_bins(data, &config.tree_params(), &mut reader) {
                // The entry could not be read, so the table is binned afresh.
                Err(Error::Other(_)) => {}
                restored => return restored.inspect(|_| self.were_bins_restored = true),
            }
        }
        let binned = session.bin(data, &config.tree_params(), observer)?;
        let cells = (data.train_targets.len() + data.valid_targets.len()).saturating_mul(data.features.len());
        self.pending_write =
            if cells >= MIN_CELLS { self.write_entry(loaded, config, &binned).unwrap_or(None) } else { None };
        Ok(binned)
    }

    /// Starts writing an entry in the background. Returns `None` if the cache is not in use or has no room.
    fn write_entry(&self, loaded: &LoadedDataset, config: &Config, binned: &BinnedTable) -> Result<Option<Writer>> {
        let bytes = binned.stored_bytes() + table::estimate_bytes(&loaded.dataset);
        let Some(folder) = self.folder.as_ref().filter(|folder| folder.make_room(bytes)) else { return Ok(None) };
        // Store the entry under both the requested config and the resolved one (with its inferred values filled in),
        // because a run that resumes this one, or copies its config, looks the entry up by the resolved one.
        let mut requested_config = self.requested_config.clone();
        requested_config.model.max_bins = config.model.max_bins;
        let [requested_path, resolved_path] =
            [cache_key(&requested_config)?, cache_key(config)?].map(|key| folder.entry_path(&key, &loaded.data_hash));
        let mut writer = Writer::create(&folder.path, [requested_path, resolved_path])?;
        table::write(&mut writer, loaded, config)?;
        binned.write_to(&mut writer)?;
        Ok(Some(writer.complete()))
    }
}

/// The cache key: a hash of everything that determines an entry except the data's contents. It includes the
/// executable's size and modification time, so one build of Hothouse never reads bins that another build made.
fn cache_key(config: &Config) -> Result<String> {
    let build_stamp =
        std::fs::metadata(super::program::compiled_code_path()).map(|file| (file.len(), file.modified().ok()));
    let build_stamp = build_stamp.map_err(|error| Error::other(error.to_string()))?;
    let mut loading_settings = data::loading_settings(config);
    // The paths are left out, so that a copy of the data finds the same entry.
    (loading_settings.data.path, loading_settings.data.valid) = Default::default();
    let key_text = format!(
        "{build_stamp:?} {loading_settings:?} {} {:?}",
        config.model.max_bins,
        data::list_files_with_sizes(config)?
    );
    Ok(blake3::hash(key_text.as_bytes()).to_hex()[..32].to_owned())
}
