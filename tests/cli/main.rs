//! The real binary, run as a user would run it.
#![cfg(test)]

mod damage;
mod disk;
mod driver;
mod examples;
mod experiments;
mod explain;
mod files;
mod fixtures;
mod forms;
mod help;
mod inspect;
mod kills;
mod left_out;
mod library;
mod logs;
mod memory;
mod names;
mod objectives;
mod predict;
mod products;
mod queue;
mod ranks;
mod recommend;
mod refusals;
mod replay;
mod resume;
mod row_independence;
mod schema;
mod settings;
mod splits;
mod support;
mod sweeps;
mod train;
mod validation;
mod workers;
