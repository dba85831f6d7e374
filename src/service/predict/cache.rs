//! Keeps a model loaded between predictions, since reading a large model takes far longer than predicting a few rows.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use super::PredictRequest;
use crate::engine::trees::Predictor;
use crate::runs::Store;
use crate::support::error::Result;
use crate::support::files;

/// Holds the loaded model of one run or model file. Clones share it.
#[derive(Clone, Default)]
pub struct PredictorCache(Arc<Mutex<Option<CacheEntry>>>);

struct CacheEntry {
    version: ModelVersion,
    predictor: Arc<Predictor>,
}

/// Identifies a model's contents, so that a stale cache entry can be detected.
#[derive(PartialEq)]
enum ModelVersion {
    Run { model_hash: String, threshold: Option<f64> },
    File { size_in_bytes: u64, modified: SystemTime },
}

impl ModelVersion {
    /// `reference` names a run or a model file. Returns `None` if there is no model, or if the model may still change
    /// because its run is queued or running.
    fn of(store: &Store, reference: &str) -> Option<Self> {
        if let Ok(id) = store.find_run(reference) {
            let record = store.record(&id).ok().filter(|record| !record.status.is_queued_or_running())?;
            let threshold = record.threshold.map(|threshold| threshold.value);
            return Some(Self::Run { model_hash: record.model_hash?, threshold });
        }
        let metadata = files::expand_home(Path::new(reference)).metadata().ok()?;
        Some(Self::File { size_in_bytes: metadata.len(), modified: metadata.modified().ok()? })
    }
}

impl PredictorCache {
    /// Calls `load` unless the cache has the current version of the request's model.
    pub(super) fn get_or_load(
        &self,
        store: &Store,
        request: &PredictRequest,
        load: impl FnOnce() -> Result<Predictor>,
    ) -> Result<Arc<Predictor>> {
        // These options may modify the model as it is loaded, so such a model is not cached.
        let alters_model =
            request.threshold.is_some() || request.interval_coverage.is_some() || !request.read_overrides.is_empty();
        let Some(version) = ModelVersion::of(store, &request.run).filter(|_| !alters_model) else {
            return load().map(Arc::new);
        };
        let mut entry = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(entry) = entry.as_ref().filter(|entry| entry.version == version) {
            return Ok(entry.predictor.clone());
        }
        let predictor = Arc::new(load()?);
        *entry = Some(CacheEntry { version, predictor: predictor.clone() });
        Ok(predictor)
    }
}

impl fmt::Debug for PredictorCache {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("PredictorCache").finish_non_exhaustive()
    }
}
