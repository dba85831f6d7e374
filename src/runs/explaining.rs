//! Reloads a run's validation rows so that its model can be explained on them.

use std::sync::Arc;

use super::{Record, Store};
use crate::data::{self, Watch};
use crate::engine::metrics;
use crate::engine::trees::Model;
use crate::engine::trees::explain::Study;
use crate::support::error::{Error, Result};

impl Store {
    /// Reads the run's data again and builds a [`Study`]. Also returns warnings about the reliability of its results.
    pub fn study(&self, id: &str, model: Arc<Model>, watch: Watch) -> Result<(Study, Vec<String>)> {
        let (record, config) = (self.record(id)?, self.config(id)?);
        let loaded = data::load(&config, watch)?;
        record.check_data_unchanged(&loaded.hash)?;
        let metric = metrics::resolve(&config.eval.metrics, model.target().objective)?[0];
        let study = Study::new(model, &loaded.dataset, metric, watch)?;
        let doubt = "no rows were held out, so this is judged on training rows, and looks too good";
        let doubts = Vec::from_iter(study.facts().is_training().then(|| doubt.to_owned()));
        Ok((study, doubts))
    }
}

impl Record {
    /// Changed data is split differently, so its validation rows would include rows that were trained on.
    pub(super) fn check_data_unchanged(&self, hash: &str) -> Result<()> {
        if self.data_hash.as_deref() == Some(hash) {
            return Ok(());
        }
        Err(Error::input("the data has changed since training, so the run's validation rows cannot be found again"))
    }
}
