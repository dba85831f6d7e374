//! An upper bound on the host memory that a training process needs to fit one model. It includes what the memory ledger
//! (the record of the buffers that training reserves) does not count.

use super::DataDimensions;
use crate::config::{AlgorithmParams, Feedback, MemoryPlanParams};
use crate::data::max_slice_rows;
use crate::engine::recommenders::{InteractionsOutline, algorithm_for};
use crate::engine::trees::TableOutline;

const PROGRAM_BYTES: u64 = 96 << 20;
const CUDA_DRIVER_BYTES: u64 = 256 << 20;
/// The number of batches of rows in memory at once. One batch is being processed. The next is decoded in pieces, and
/// concatenating those pieces makes a third.
const BATCHES_HELD: u64 = 3;
/// Bytes per row: its target before and after the train/validation split, its label as the trainer holds it, and
/// whether it is for training or validation.
const ROW_BYTES: u64 = 21;
/// Bytes per nonzero of a sparse file: as parsed, as gathered by column, and as binned.
const NONZERO_BYTES: u64 = 36;
/// Bytes per level of a category: its text and its entry in a hash table, in the summary, the bins and the model.
const LEVEL_BYTES: u64 = 256;
/// Bytes per column: its name, type and summary, in the reader, the data set and the bins.
const COLUMN_BYTES: u64 = 1536;
/// Bytes per text value of a batch while it is decoded, before it is replaced by its level's code.
const TEXT_VALUE_BYTES: u64 = 16;
/// Bytes per row of a fitted feature, which is one that is learned from the training rows, such as a target encoding.
/// This covers the row's value, and the row's part of the category codes and the sums that the feature is learned from.
const FITTED_FEATURE_ROW_BYTES: u64 = 8;
/// Bytes per thread: its stack, the piece of the file that it decodes, and what its allocator arena keeps.
const THREAD_BYTES: u64 = 12 << 20;
/// Bytes per user-item pair of an interaction log. This covers loading, in which ids are replaced by indices and the
/// pairs are grouped by user and split for validation, and then storing the pairs both by user and by item.
const PAIR_BYTES: u64 = 36;
/// Bytes per pair in each extra copy of the pairs. One copy is kept if the final model is refitted on all the pairs,
/// and another holds the rescaled values of explicit ratings.
const COPIED_PAIR_BYTES: u64 = 8;
/// Bytes per distinct user or item id.
const ID_BYTES: u64 = 48;
/// Bytes per row of an interaction log in a text file: the line, and its two ids in the dictionary of its batch.
const TEXT_ROW_BYTES: u64 = 160;

/// The host memory that the process needs regardless of its data.
pub fn program_bytes(is_gpu: bool) -> u64 {
    PROGRAM_BYTES + THREAD_BYTES * rayon::current_num_threads() as u64 + if is_gpu { CUDA_DRIVER_BYTES } else { 0 }
}

/// The host memory that one fit needs, beyond [`program_bytes`]. `peak_device_bytes` is the peak of the fit's memory
/// ledger. That memory is on the host unless the device is a GPU.
pub fn bytes_per_fit(data: &DataDimensions, params: &MemoryPlanParams, is_gpu: bool, peak_device_bytes: u64) -> u64 {
    let (data_bytes, downloaded_model_bytes) = match data {
        DataDimensions::Table(table) => (table_bytes(table, params), 0),
        DataDimensions::Interactions(interactions) => {
            (interaction_log_bytes(interactions, params), recommender_model_bytes(interactions, params))
        }
    };
    // A GPU run needs host memory for a copy of the model. On the CPU, the device's memory is host memory.
    data_bytes.saturating_add(if is_gpu { downloaded_model_bytes } else { peak_device_bytes })
}

fn table_bytes(table: &TableOutline, params: &MemoryPlanParams) -> u64 {
    let rows = table.rows.total_count() as u64;
    let nonzeros = table.sparse.train_and_valid_entries.iter().sum::<usize>() as u64;
    let category_columns = table.columns.iter().filter(|column| column.is_category);
    // A column's levels are held for its bins, and again for the batch that is being read.
    let level_count: usize = category_columns.map(|column| column.bin_count + column.in_batch.max_level_count).sum();
    let column_count = table.columns.len() + table.sparse_only_column_count;
    let fitted_feature_count = table.columns.iter().filter(|column| column.is_fitted).count();
    ROW_BYTES * rows
        + NONZERO_BYTES * nonzeros
        + decoded_batches_bytes(table, params)
        + LEVEL_BYTES * level_count as u64
        + COLUMN_BYTES * column_count as u64
        + FITTED_FEATURE_ROW_BYTES * rows * fitted_feature_count as u64
}

/// The memory for the rows that have been decoded from the file and are held at one time.
fn decoded_batches_bytes(table: &TableOutline, params: &MemoryPlanParams) -> u64 {
    let row_bytes: u64 = table.columns.iter().map(|column| column.in_batch.value_bytes as u64).sum();
    let category_column_count = table.columns.iter().filter(|column| column.is_category).count();
    let decoded_row_bytes = row_bytes + TEXT_VALUE_BYTES * category_column_count as u64;
    let rows_per_batch = table.batch_rows(&params.trees) as u64;
    // A large Parquet row group is decoded in slices. If slices are longer than batches, one batch may lie across two
    // slices, and both are held.
    let rows_per_slice = max_slice_rows(row_bytes as usize) as u64;
    let rows_held_in_slices = if rows_per_slice > rows_per_batch { 2 * rows_per_slice } else { 0 };
    // No row is held more than twice: once as it was decoded, and once in its batch.
    let max_rows_held = 2 * table.rows.total_count() as u64;
    (BATCHES_HELD * rows_per_batch + rows_held_in_slices).min(max_rows_held) * decoded_row_bytes
}

fn interaction_log_bytes(interactions: &InteractionsOutline, params: &MemoryPlanParams) -> u64 {
    let has_ratings =
        matches!(params.recommender.algorithm, AlgorithmParams::Als(als) if als.feedback == Feedback::Explicit);
    let extra_copies = u64::from(params.recommender.has_final_fit) + u64::from(has_ratings);
    let bytes_per_pair = PAIR_BYTES + extra_copies * COPIED_PAIR_BYTES;
    bytes_per_pair * pair_count(interactions) + ID_BYTES * user_and_item_count(interactions)
}

fn recommender_model_bytes(interactions: &InteractionsOutline, params: &MemoryPlanParams) -> u64 {
    let floats_per_user_or_item = algorithm_for(params.recommender.algorithm).words_per_user_or_item(interactions);
    size_of::<f32>() as u64 * user_and_item_count(interactions) * floats_per_user_or_item as u64
}

fn pair_count(interactions: &InteractionsOutline) -> u64 {
    let train_pairs = interactions.by_user.pair_count;
    (train_pairs + interactions.valid_pairs) as u64
}

fn user_and_item_count(interactions: &InteractionsOutline) -> u64 {
    let (user_count, item_count) = (interactions.by_user.row_count, interactions.by_item.row_count);
    (user_count + item_count) as u64
}

/// The memory for the parsed cells of a text file. A table's cells are cached between passes over the file, in up to a
/// quarter of the host's free memory.
pub fn parsed_text_bytes(data: &DataDimensions, params: &MemoryPlanParams, host_free_bytes: Option<u64>) -> u64 {
    match data {
        DataDimensions::Table(table) if params.may_be_text_file => {
            let cells = table.rows.total_count() as u64 * table.columns.len() as u64;
            (cells * size_of::<f64>() as u64).min(host_free_bytes.unwrap_or(u64::MAX) / 4)
        }
        DataDimensions::Interactions(interactions) if params.may_be_text_file => {
            TEXT_ROW_BYTES * pair_count(interactions)
        }
        _ => 0,
    }
}
