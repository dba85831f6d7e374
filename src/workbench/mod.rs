//! The terminal workbench: [`app`] holds the state and does no I/O, [`ui`] draws it, and [`tui`] runs the event loop.

pub mod app;
pub mod tui;
pub mod ui;
