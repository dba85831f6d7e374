//! Hothouse: a terminal workbench for training models on a GPU.
//!
//! | To | Use |
//! |---|---|
//! | Say what to train | [`Config`] |
//! | Train boosted trees, load them, and predict | [`Model`] |
//! | Train on a log of users and items, load that, and recommend | [`Recommender`] |
//! | Multiply dense and sparse matrices | [`matrix`] |
//! | Run the `hothouse` command | [`main`] |

#![warn(missing_docs)]

// Each module uses only those listed before it; `docs/architecture.md` says what each is for.

mod error;

mod math;

mod random;

mod slices;

mod units;

mod axis;

mod text;

mod overwrite;

mod files;

mod host_memory;

mod tape;

mod cluster;

mod config;

mod objective;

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

#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct LibraryPage;

pub use api::{Config, Model, Prediction, Recommendation, Recommender, Report, Round, Value};
pub use cli::main;
pub use error::Error;
