//! The CUDA driver behind a safe interface. This is the crate's only unsafe code.

#![allow(unsafe_code)]

mod card;
mod kernel;
mod memory;
mod ring;
mod stream;

pub use card::{Card, survey};
pub use kernel::{Kernel, Module};
pub use memory::{Buffer, Pinned};
pub use ring::{Ring, Route, Runs};
pub use stream::{Graph, Stream};

use cudarc::driver::{DriverError, sys};

use crate::error::Error;

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        match error.0 {
            sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY => Self::device("the GPU has run out of memory"),
            _ => Self::other(format!("the GPU reported {}. `hothouse doctor` checks the device", describe(error))),
        }
    }
}

fn describe(error: DriverError) -> String {
    format!("{:?} ({})", error.0, error.error_string().map_or("no description".into(), |text| text.to_string_lossy()))
}
