//! The library's interface to a store of runs: training, tuning, finding and comparing them.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;

use super::training::CallbackObserver;
use super::{Config, Control, Round, Run};
use crate::runs::{self, RunJson, TrainingHooks};
use crate::service::compare::{CompareRequest, compare};
use crate::service::train::{TrainRequest, create_run};
use crate::support::error::{self, Error};
use crate::support::temporary_folder::TemporaryFolder;

/// A folder of runs, shared with the `hothouse` command and its terminal UI. Clones refer to the same folder.
///
/// ```
/// use hothouse::{Config, Control, PredictOptions, Store};
/// use std::ops::ControlFlow::Continue;
///
/// let (store, control) = (Store::temporary()?, Control::default());
/// let config = Config::new("demo:penguins").set("target", "species").set("rounds", 5);
/// let run = store.train(&config, &control, |_| Continue(()))?;
///
/// let predictions = run.predict(&"demo:penguins".into(), &PredictOptions::default(), &control)?;
/// assert_eq!(predictions.columns()[0], "prediction");
/// assert_eq!(store.run("last")?.id(), run.id());
/// # Ok::<(), hothouse::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Store {
    pub(super) inner: runs::Store,
    /// Deletes a temporary store's folder when the last clone is dropped.
    _folder: Option<Arc<TemporaryFolder>>,
}

impl Store {
    /// The store at `root`. `None` opens the command's default store: `$HOTHOUSE_STORE`, or else `hothouse` in the
    /// user's data folder. The folder is not created until the first run starts.
    pub fn open(root: Option<&Path>) -> Result<Self, Error> {
        Ok(Self { inner: runs::Store::open(root)?, _folder: None })
    }

    /// A store in a new temporary folder. The folder is deleted once every `Store` and `Run` that uses it is dropped.
    /// Tables in memory are not copied into it.
    pub fn temporary() -> Result<Self, Error> {
        let folder = TemporaryFolder::new()?;
        Ok(Self { inner: runs::Store::temporary(folder.path())?, _folder: Some(Arc::new(folder)) })
    }

    /// Whether it came from [`Store::temporary`].
    pub fn is_temporary(&self) -> bool {
        self.inner.is_temporary()
    }

    /// The store's folder.
    pub fn root(&self) -> &Path {
        self.inner.root()
    }

    /// Trains a new run on the calling thread, as `hothouse train` would, and installs no signal handlers. The run
    /// waits its turn in the store's queue, and the terminal UI shows it while it trains.
    ///
    /// `on_round` is as for [`Model::train`](super::Model::train). If the run is stopped once a round has finished, it
    /// is returned with the model so far. If its config or data is rejected before the first round, it is deleted.
    pub fn train(
        &self,
        config: &Config,
        control: &Control,
        mut on_round: impl FnMut(&Round) -> ControlFlow<()>,
    ) -> Result<Run, Error> {
        let run = self.train_from_request(TrainRequest::New(&config.resolve()?), control, &mut on_round)?;
        Ok(run.keeping_tables_alive(config.tables()))
    }

    /// Searches for the best model, as `hothouse tune` would, within the config's `tune.time` or `tune.trials`. With
    /// neither, it takes 60 seconds. A search that `control` stops is returned with its best model so far.
    ///
    /// ```
    /// use hothouse::{Config, Control, Store};
    ///
    /// let config = Config::new("demo:penguins").set("target", "species").set("rounds", 5).set("tune.trials", 3);
    /// let run = Store::temporary()?.tune(&config, &Control::default())?;
    /// # Ok::<(), hothouse::Error>(())
    /// ```
    pub fn tune(&self, config: &Config, control: &Control) -> Result<Run, Error> {
        let run = self
            .train_from_request(TrainRequest::Tune(&config.resolve()?), control, &mut |_| ControlFlow::Continue(()))?;
        Ok(run.keeping_tables_alive(config.tables()))
    }

    pub(super) fn train_from_request(
        &self,
        request: TrainRequest,
        control: &Control,
        on_round: &mut dyn FnMut(&Round) -> ControlFlow<()>,
    ) -> error::Result<Run> {
        let new_run = create_run(&self.inner, request)?;
        let record = new_run.train_in_process(TrainingHooks {
            observer: &mut CallbackObserver::new(on_round),
            display: &mut control.clone(),
            stop: control.stop_flag(),
        })?;
        control.add_warnings(&super::training::warnings(&record, &self.inner));
        Ok(Run::new(self, record.id.to_string()))
    }

    /// Opens a run. `reference` is its id, a unique prefix of its id, its name, `last`, `SWEEP/best` (a sweep's best
    /// trial), or the path of a model file.
    pub fn run(&self, reference: &str) -> Result<Run, Error> {
        if let Ok(id) = self.inner.find_run(reference) {
            return Ok(Run::new(self, id.to_string()));
        }
        // No run matches, so `reference` should be a model file's path. The model is loaded only to check that.
        if self.inner.is_recommender_model(reference) {
            self.inner.find_recommender(reference)?;
        } else {
            self.inner.find_model(reference)?;
        }
        Run::of_file(self, reference)
    }

    /// Every run, oldest first, as `hothouse runs --json` prints them.
    pub fn runs_json(&self) -> Result<String, Error> {
        to_json(&RunJson::list(&self.inner.list()?.runs))
    }

    /// Two or more runs side by side, as `hothouse compare --json` prints them. Score differences are measured in
    /// `metric`, which by default is the first run's primary metric.
    pub fn compare(&self, runs: &[String], metric: Option<&str>, control: &Control) -> Result<String, Error> {
        if runs.len() < 2 {
            return Err(Error::input("a comparison takes at least two runs. Name another"));
        }
        let request = CompareRequest { runs: runs.to_vec(), metric: metric.map(str::to_owned), ..Default::default() };
        let comparison = compare(&self.inner, &request, control)?;
        control.add_warnings(&comparison.warnings);
        to_json(&crate::cli::comparison_json(&comparison))
    }
}

pub(super) fn to_json(value: &impl Serialize) -> error::Result<String> {
    serde_json::to_string(value).map_err(|error| Error::other(format!("cannot encode the result: {error}")))
}
