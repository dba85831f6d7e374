//! The real binary, run as a user would run it.
#![cfg(test)]

mod examples;
mod explain;
mod files;
mod fixtures;
mod forms;
mod inspect;
mod logs;
mod predict;
mod products;
mod recommend;
mod refusals;
mod replay;
mod support;
mod train;
mod validation;
mod workers;
