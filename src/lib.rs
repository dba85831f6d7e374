//! Hothouse: a terminal workbench for training models on a GPU.
//!
//! The library has the `hothouse` command, as [`main`], a [`Model`] that scores rows with exported trees, and
//! [`matrix`] products.
//!
//! Each module uses only those listed before it; `docs/architecture.md` says what each is for.

mod error;

mod math;

mod random;

mod slices;

mod units;

mod axis;

mod text;

mod files;

mod host_memory;

mod tape;

mod cluster;

mod config;

mod data;

mod memory;

mod progress;

mod rounds;

mod metrics;

pub mod matrix;

mod trees;

mod factors;

mod monitor;

mod backend;

mod run;

mod app;

mod ui;

mod tui;

mod cli;

mod api;

#[cfg(test)]
mod fuzz;

pub use api::{Model, Prediction, Value};
pub use cli::main;
pub use error::Error;
