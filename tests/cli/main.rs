//! The real binary, run as a user would run it.
#![cfg(test)]

mod examples;
mod fixtures;
mod refusals;
mod replay;
mod support;
mod train;
mod workers;
