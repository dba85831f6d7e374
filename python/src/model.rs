//! Boosted trees in memory, for the scikit-learn estimators.

use hothouse::Value;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use crate::table::Table;
use crate::task;

#[pyclass(frozen, module = "hothouse._native")]
pub struct Model(pub hothouse::Model);

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python<'_>, bytes: &[u8]) -> PyResult<Self> {
        // This avoids `task::run_on_this_thread`, after which Hothouse refuses to run in any fork of this process.
        // Reading a model leaves no thread running, so it is safe to unpickle one and then fork.
        py.detach(|| hothouse::Model::from_bytes(bytes)).map(Self).map_err(crate::errors::to_exception)
    }

    /// Makes the model picklable.
    fn __getnewargs__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyBytes>,)> {
        let bytes = py.detach(|| self.0.to_bytes()).map_err(crate::errors::to_exception)?;
        Ok((PyBytes::new(py, &bytes),))
    }

    fn classes(&self) -> Vec<String> {
        self.0.classes().to_vec()
    }

    fn model_hash(&self) -> String {
        self.0.model_hash()
    }

    // Each feature that a tree splits on, with its fraction of the total split gain.
    fn gains(&self) -> Vec<(String, f64)> {
        self.0.gains()
    }

    fn save(&self, py: Python<'_>, path: std::path::PathBuf) -> PyResult<()> {
        task::run_on_this_thread(py, || self.0.save(path))
    }

    fn predict_table(&self, table: &Table, device: &str, listener: &Bound<'_, PyAny>) -> PyResult<FloatBuffer> {
        task::run_with_listener(listener, |control| self.0.predict_values(&table.0, device, control)).map(FloatBuffer)
    }

    /// Returns the same values as `predict_table`. For a few rows of numbers it is quicker, since it builds no Arrow
    /// table and starts no thread.
    fn predict_rows(&self, py: Python<'_>, columns: Vec<String>, rows: Vec<Vec<f64>>) -> PyResult<Vec<f64>> {
        let columns = Vec::from_iter(columns.iter().map(String::as_str));
        let rows = Vec::from_iter(rows.into_iter().map(|row| Vec::from_iter(row.into_iter().map(Value::Number))));
        let mut predicted_values = Vec::new();
        for prediction in task::run_on_this_thread(py, || self.0.predict(&columns, &rows))? {
            // Only a classifier's prediction has a class.
            match prediction.class {
                Some(_) => predicted_values.extend(prediction.probabilities),
                None => predicted_values.push(prediction.value),
            }
        }
        Ok(predicted_values)
    }
}

/// Floats that NumPy can wrap without a copy. The NumPy array keeps this object alive, and is the memory's only user.
#[pyclass(module = "hothouse._native")]
pub struct FloatBuffer(Vec<f64>);

#[pymethods]
impl FloatBuffer {
    #[getter]
    fn __array_interface__<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (interface, is_read_only) = (PyDict::new(py), false);
        interface.set_item("version", 3)?;
        interface.set_item("shape", (self.0.len(),))?;
        interface.set_item("typestr", if cfg!(target_endian = "little") { "<f8" } else { ">f8" })?;
        interface.set_item("data", (self.0.as_mut_ptr().expose_provenance(), is_read_only))?;
        Ok(interface)
    }
}
