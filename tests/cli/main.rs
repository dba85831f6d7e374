//! The real binary, run as a user would run it.
#![cfg(test)]

mod examples;
mod experiments;
mod explain;
mod files;
mod fixtures;
mod forms;
mod inspect;
mod logs;
mod memory;
mod objectives;
mod predict;
mod products;
mod queue;
mod recommend;
mod refusals;
mod replay;
mod resume;
mod support;
mod sweeps;
mod train;
mod validation;
mod workers;
