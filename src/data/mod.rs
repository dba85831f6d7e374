//! Files to typed columns, roles and splits. Only this module touches polars.
//!
//! A [`Table`] is an open file with typed columns. [`load`] gives its columns roles and its rows
//! parts, and [`table_writer`] writes results back out.

mod audit;
mod bad_rows;
mod batch;
mod cell;
mod clock;
mod content;
mod convert;
mod csv;
mod dataset;
mod demo;
mod derive;
mod detected;
mod features;
mod format;
mod given;
mod groups;
mod guard;
mod json;
mod kept;
mod labelled;
mod levels;
mod libsvm;
mod load;
mod log;
mod names;
mod nonzeros;
mod objective;
mod outcomes;
mod parts;
mod predictions;
mod profile;
mod recipe;
mod roles;
mod sample;
mod scan;
mod select;
mod source;
mod split;
mod spread;
mod table;
mod target;
#[cfg(test)]
mod tests;
mod text;
mod typed;
mod unpack;
mod watch;
mod workbook;
mod writer;

pub use batch::{Batch, ColumnType, Field, Values};
pub use cell::Cell;
pub use dataset::{BatchSource, Dataset, NonzeroVisitor, Part, Target};
pub use demo::{DEMOS, Demo};
pub use detected::Detected;
pub use labelled::Labelled;
pub use load::{Loaded, RowCounts, Rows, load};
pub use log::{Ids, LoadedLog, Log, LogCounts, SparseRows, load_log};
pub use names::{fold, list, position_of};
pub use nonzeros::Nonzeros;
pub use outcomes::Outcomes;
pub use parts::{is_read_from, looks_like_data, table_name};
pub use predictions::PredictionColumns;
pub use profile::{ColumnProfile, Profile};
pub use recipe::Recipe;
pub use sample::Bulk;
pub use select::Selection;
pub use split::PartsFacts;
pub use spread::Spread;
pub use table::{Preview, ReadOptions, Table};
pub use watch::{Step, Tick, Watch};
pub use writer::{Format, table_writer};
