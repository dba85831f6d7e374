//! Reads data files into typed columns, assigns the columns' roles, and splits the rows. Only this module uses polars.
//!
//! A [`Table`] is an open file with typed columns. [`load`] assigns its columns to roles and its rows to training,
//! validation or test, and [`table_writer`] writes results back out.

mod batch;
mod cell;
mod dataset;
mod derive;
pub mod imported_model_input;
mod interactions;
mod interner;
mod io;
mod names;
pub mod offsets;
mod profile;
mod progress;
mod schema;
mod segments;
mod table;
mod target_means;
#[cfg(test)]
mod tests;
pub mod transform;

pub use batch::{Batch, ColumnType, Field, Values};
pub use cell::Cell;
pub use dataset::audit::{KnownRows, Overlap, QueryCounts};
pub use dataset::excluded_columns::ColumnExclusionStats;
pub use dataset::guess;
pub use dataset::labelled::LabelledRows;
pub use dataset::load::{LoadedDataset, RowCounts, RowIds, UnsplitRows, load};
pub use dataset::local_rows::MpiRankRows;
pub use dataset::objective::requested_objective;
pub use dataset::row_labels::RowLabels;
pub use dataset::split::{SplitSet, SplitSummary};
pub use dataset::{BatchSource, Dataset, NonzeroVisitor, RowUse, TargetSpec};
#[cfg(test)]
pub use interactions::TrainPairAges;
pub use interactions::{
    FinalFitInteractions, ID_COUNT_ERROR_FACTOR, Ids, InteractionCounts, InteractionRows, Interactions,
    LoadedInteractions, NonTrainingPairs, SparseRows, estimate_id_counts, interaction_split_method, load_interactions,
};
pub use io::arrow_table::{ArrowStream, ArrowTable};
pub use io::demo::{DEMOS, Demo};
pub use io::detected::DetectedProperty;
pub use io::multi_file::{looks_like_data, table_includes_file, table_name};
pub use io::nonzeros::Nonzeros;
pub use io::predictions::PredictionColumns;
pub use io::same_data::{hash_of_files, list_files_with_sizes, loading_settings};
pub use io::sample::LargeFile;
pub use io::scan::{max_batch_rows, max_slice_rows};
pub use io::writer::{OutputFormat, table_writer};
pub use names::{normalise_name, position_of_name, quoted_list};
pub use profile::distribution::Distribution;
pub use profile::{ColumnProfile, Profile};
pub use progress::{DataStep, ProgressFn, StepProgress};
pub use schema::recipe::PreprocessingRecipe;
pub use schema::select::ColumnSelection;
pub use segments::{Binning, Segment, segments};
pub use table::{Preview, ReadOptions, Table};
pub use target_means::{GroupMean, TargetMeans};
