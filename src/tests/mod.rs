//! Tests that span the whole crate.

mod fuzz;
mod layers;
