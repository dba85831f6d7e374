//! A run's model with the rows that it was validated on, and the threshold that was chosen for it.

use std::fs;
use std::io::ErrorKind;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::shelf::write_json;
use super::{Store, Versioned, check_format};
use crate::data::{self, Watch};
use crate::error::{Error, Result};
use crate::metrics;
use crate::trees::Model;
use crate::trees::explain::{Study, Task, Threshold};

const THRESHOLD: &str = "threshold.json";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    /// Of the model that it was chosen for.
    model_hash: String,
    #[serde(flatten)]
    threshold: Threshold,
}

impl Store {
    /// Reads the run's data again. Also gives the reasons to doubt what comes of it.
    pub fn study(&self, id: &str, model: Arc<Model>, watch: Watch) -> Result<(Study, Vec<String>)> {
        let (record, config) = (self.record(id)?, self.config(id)?);
        let loaded = data::load(&config, watch)?;
        let metric = metrics::resolve(&config.eval.metrics, model.target().objective)?[0];
        let study = Study::new(model, &loaded.dataset, metric, watch)?;
        let doubts = [
            (
                record.data_hash != Some(loaded.hash),
                "the data has changed since training, so some of these rows may have been trained on",
            ),
            (
                study.facts().part == "train",
                "no rows were held out, so this is judged on training rows, and looks too good",
            ),
        ];
        Ok((study, doubts.into_iter().filter(|doubt| doubt.0).map(|doubt| doubt.1.to_owned()).collect()))
    }

    /// `None` goes back to predicting the likelier class.
    pub fn set_threshold(&self, id: &str, threshold: Option<Threshold>) -> Result<()> {
        let path = self.file(id, THRESHOLD)?;
        let Some(threshold) = threshold else {
            let removed = fs::remove_file(&path).err().filter(|error| error.kind() != ErrorKind::NotFound);
            return removed.map_or(Ok(()), |error| Err(Error::io("delete", &path, &error)));
        };
        self.write_threshold(
            id,
            Stored { format: FORMAT, model_hash: self.record(id)?.kept_model()?.to_owned(), threshold },
        )
    }

    /// A refit has no rows left to choose its own on. The value stays, but its goal is no longer promised.
    pub(super) fn hand_threshold_on(&self, from: &str, to: &str) -> Result<()> {
        let Some(stored) = self.stored_threshold(from)? else { return Ok(()) };
        self.write_threshold(to, Stored { threshold: Threshold::at(stored.threshold.value), ..stored })
    }

    fn write_threshold(&self, id: &str, stored: Stored) -> Result<()> {
        write_json(&self.file(id, THRESHOLD)?, &stored)
    }

    /// A warning if the run has trained on since its threshold was chosen.
    pub fn threshold_doubt(&self, id: &str) -> Option<String> {
        let (stored, record) = (self.stored_threshold(id).ok()??, self.record(id).ok()?);
        (stored.threshold.goal.is_some() && record.model_hash != Some(stored.model_hash)).then(|| {
            format!(
                "the threshold was chosen before run {id} was resumed. Choose it again with `hothouse threshold {id}`"
            )
        })
    }

    pub(super) fn with_threshold(&self, id: &str, mut model: Model) -> Result<Model> {
        let stored = self.stored_threshold(id)?.filter(|_| model.task() == Task::Binary);
        model.threshold = stored.map(|stored| stored.threshold);
        Ok(model)
    }

    fn stored_threshold(&self, id: &str) -> Result<Option<Stored>> {
        let path = self.file(id, THRESHOLD)?;
        let json = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            json => json.map_err(|error| Error::io("read", &path, &error))?,
        };
        let damaged =
            || Error::other(format!("{} is damaged. `hothouse threshold {id} --clear` removes it", path.display()));
        let Versioned { format } = serde_json::from_slice(&json).map_err(|_| damaged())?;
        check_format(&path, format, FORMAT)?;
        let stored =
            serde_json::from_slice::<Stored>(&json).ok().filter(|stored| (0.0..=1.0).contains(&stored.threshold.value));
        stored.map(Some).ok_or_else(damaged)
    }
}
