//! Files to typed columns, roles and splits. Only this module touches polars.

mod batch;
mod dataset;

pub use batch::{Batch, ColumnType, Field, Values};
pub use dataset::{BatchSource, Dataset, Part, Target};
