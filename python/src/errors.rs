//! Raises Hothouse's errors as the exceptions in `hothouse/_errors.py`.

use hothouse::Error;
use pyo3::{PyErr, import_exception};

import_exception!(hothouse._errors, DeviceError);
import_exception!(hothouse._errors, ForkError);
import_exception!(hothouse._errors, HothouseError);
import_exception!(hothouse._errors, InputError);
import_exception!(hothouse._errors, Interrupted);

pub fn to_exception(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::Input { .. } => InputError::new_err(message),
        Error::Device { .. } => DeviceError::new_err(message),
        Error::Interrupted { .. } => Interrupted::new_err(message),
        _ => HothouseError::new_err(message),
    }
}
