//! Python wrappers of training configs, stores (folders of runs) and runs. Options and reports are passed as JSON. A
//! `listener` is the Python object that is told of progress, and may raise an exception to stop the work. The work
//! reports its progress, and learns that it should stop, through a `control`.

use std::path::PathBuf;

use pyo3::exceptions::PyBaseException;
use pyo3::prelude::*;

use crate::errors::{InputError, to_exception};
use crate::model::Model;
use crate::table::{Table, TableOrPath};
use crate::task;

/// A run, and the Python exception that stopped its training early, if one did.
type TrainingResult = (Run, Option<Py<PyBaseException>>);

fn to_training_result(py: Python<'_>, (run, python_error): (hothouse::Run, Option<PyErr>)) -> TrainingResult {
    (Run(run), python_error.map(|error| error.into_value(py)))
}

fn invalid_options_error(error: serde_json::Error) -> PyErr {
    InputError::new_err(format!("an argument has the wrong type or range: {error}"))
}

/// A setting's dotted key, such as `split.valid` for `split_valid`. `None` if there is no such setting.
#[pyfunction]
pub fn full_key(name: &str) -> Option<String> {
    hothouse::Config::full_key(name)
}

#[pyclass(frozen, module = "hothouse._native")]
pub struct Config(hothouse::Config);

#[pymethods]
impl Config {
    /// If `source` is a config file, `data` replaces the data that the file names.
    #[new]
    fn new(
        source: TableOrPath<'_>,
        data: Option<&Table>,
        valid: Option<&Table>,
        preset: Option<&str>,
        settings: Vec<(String, String)>,
    ) -> Self {
        let mut config = match source {
            TableOrPath::Table(table) => hothouse::Config::from_table(&table.get().0),
            TableOrPath::Path(path) => hothouse::Config::new(path),
        };
        if let Some(data) = data {
            config = config.data(&data.0);
        }
        if let Some(valid) = valid {
            config = config.valid(&valid.0);
        }
        if let Some(preset) = preset {
            config = config.preset(preset);
        }
        Self(settings.iter().fold(config, |config, (name, value)| config.set(name, value)))
    }
}

#[pyclass(frozen, module = "hothouse._native")]
pub struct Store(hothouse::Store);

#[pymethods]
impl Store {
    #[new]
    fn new(root: Option<PathBuf>) -> PyResult<Self> {
        hothouse::Store::open(root.as_deref()).map(Self).map_err(to_exception)
    }

    #[staticmethod]
    fn temporary() -> PyResult<Self> {
        hothouse::Store::temporary().map(Self).map_err(to_exception)
    }

    fn is_temporary(&self) -> bool {
        self.0.is_temporary()
    }

    fn root(&self) -> PathBuf {
        self.0.root().to_owned()
    }

    fn train(&self, config: &Config, listener: &Bound<'_, PyAny>) -> PyResult<TrainingResult> {
        let result = task::run_training(listener, |control, on_round| self.0.train(&config.0, control, on_round))?;
        Ok(to_training_result(listener.py(), result))
    }

    fn tune(&self, config: &Config, listener: &Bound<'_, PyAny>) -> PyResult<TrainingResult> {
        let result = task::run_training(listener, |control, _| self.0.tune(&config.0, control))?;
        Ok(to_training_result(listener.py(), result))
    }

    // Opens the run that `reference` names: an id, a name, `last` or a model file's path.
    fn run(&self, py: Python<'_>, reference: &str) -> PyResult<Run> {
        task::run_on_this_thread(py, || self.0.run(reference)).map(Run)
    }

    fn runs(&self, py: Python<'_>) -> PyResult<String> {
        task::run_on_this_thread(py, || self.0.runs_json())
    }

    fn compare(&self, runs: Vec<String>, metric: Option<&str>, listener: &Bound<'_, PyAny>) -> PyResult<String> {
        task::run_with_listener(listener, |control| self.0.compare(&runs, metric, control))
    }
}

#[pyclass(frozen, module = "hothouse._native")]
pub struct Run(hothouse::Run);

#[pymethods]
impl Run {
    fn id(&self) -> Option<&str> {
        self.0.id()
    }

    // The run's id, or the model file's path.
    fn reference(&self) -> &str {
        self.0.reference()
    }

    fn store(&self) -> Store {
        Store(self.0.store().clone())
    }

    // Everything that is known about the run, as JSON.
    fn record(&self, py: Python<'_>) -> PyResult<String> {
        task::run_on_this_thread(py, || self.0.to_json())
    }

    // The labels and values that `hothouse show` prints.
    fn summary(&self, py: Python<'_>) -> PyResult<Vec<(&'static str, String)>> {
        task::run_on_this_thread(py, || self.0.summary())
    }

    fn model(&self, py: Python<'_>) -> PyResult<Model> {
        task::run_on_this_thread(py, || self.0.model()).map(Model)
    }

    fn predict(&self, data: TableOrPath<'_>, options: &str, listener: &Bound<'_, PyAny>) -> PyResult<Table> {
        let (data, options) = (data.into(), serde_json::from_str(options).map_err(invalid_options_error)?);
        task::run_with_listener(listener, |control| self.0.predict(&data, &options, control)).map(Table)
    }

    // The predictions for the validation, out-of-fold and test rows. `keep` names the data columns to copy into the
    // result.
    fn held_out(&self, keep: Vec<String>, listener: &Bound<'_, PyAny>) -> PyResult<Table> {
        task::run_with_listener(listener, |control| self.0.held_out(&keep, control)).map(Table)
    }

    fn evaluate(&self, data: Option<TableOrPath<'_>>, options: &str, listener: &Bound<'_, PyAny>) -> PyResult<String> {
        let (data, options) = (data.map(Into::into), serde_json::from_str(options).map_err(invalid_options_error)?);
        task::run_with_listener(listener, |control| self.0.evaluate(data.as_ref(), &options, control))
    }

    fn explain(&self, data: Option<TableOrPath<'_>>, options: &str, listener: &Bound<'_, PyAny>) -> PyResult<String> {
        let (data, options) = (data.map(Into::into), serde_json::from_str(options).map_err(invalid_options_error)?);
        task::run_with_listener(listener, |control| self.0.explain(data.as_ref(), &options, control))
    }

    fn recommend(&self, options: &str, listener: &Bound<'_, PyAny>) -> PyResult<Table> {
        let options = serde_json::from_str(options).map_err(invalid_options_error)?;
        task::run_with_listener(listener, |control| self.0.recommend(&options, control)).map(Table)
    }

    fn similar(&self, item: &str, k: usize, listener: &Bound<'_, PyAny>) -> PyResult<Table> {
        task::run_with_listener(listener, |control| self.0.similar(item, k, control)).map(Table)
    }

    fn export(&self, format: &str, path: PathBuf, listener: &Bound<'_, PyAny>) -> PyResult<()> {
        task::run_with_listener(listener, |control| self.0.export(format, &path, control))
    }

    fn export_table(&self, format: &str, listener: &Bound<'_, PyAny>) -> PyResult<Table> {
        task::run_with_listener(listener, |control| self.0.export_table(format, control)).map(Table)
    }

    // Trains again with the same config and data, to check that the model is identical.
    fn replay(&self, listener: &Bound<'_, PyAny>) -> PyResult<TrainingResult> {
        let result = task::run_training(listener, |control, on_round| self.0.replay(control, on_round))?;
        Ok(to_training_result(listener.py(), result))
    }

    fn resume(&self, settings: Vec<(String, String)>, listener: &Bound<'_, PyAny>) -> PyResult<TrainingResult> {
        let result = task::run_training(listener, |control, on_round| self.0.resume(&settings, control, on_round))?;
        Ok(to_training_result(listener.py(), result))
    }
}
