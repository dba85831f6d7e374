//! Leaves out the rows of an interaction log's validation file that are copies of training rows.

use super::events::EventBatch;
use super::numbering::MISSING_ID;
use crate::config::Config;
use crate::data::dataset::audit::{Fingerprint, KnownRows, feature_hashes};
use crate::data::{ProgressFn, Table};
use crate::support::error::Result;
use crate::support::random::mix;
use crate::support::warning::Warning;

/// Removes the copies from `valid`, and returns a warning that counts them. `train` and `valid` must still
/// have every row of their tables.
pub fn skip_copies_of_training_rows(
    (train_table, train): (&Table, &[EventBatch]),
    (valid_table, valid): (&Table, &mut [EventBatch]),
    config: &Config,
    on_progress: ProgressFn,
) -> Result<Option<Warning>> {
    // Unless repeated interactions are scored, every user-item pair in validation that is also in training is dropped
    // anyway.
    let scores_repeats = config.predicts_ratings() || config.eval.include_seen;
    let reads_only_a_sample = config.data.file_sampling.is_some();
    if config.data.allow_overlap || reads_only_a_sample || !scores_repeats {
        return Ok(None);
    }
    let time_read_spec =
        |table: &Table| Some(table.column(config.data.time.as_ref()?, "the time").ok()?.read_spec.clone());
    let time_read_specs = time_read_spec(train_table).zip(time_read_spec(valid_table));
    // With the time as the only feature, `feature_hashes` gives a hash of each row's time.
    let (train_time_hashes, valid_time_hashes) = match &time_read_specs {
        Some((train_read_spec, valid_read_spec)) => (
            feature_hashes(train_table, std::slice::from_ref(train_read_spec), on_progress)?,
            feature_hashes(valid_table, std::slice::from_ref(valid_read_spec), on_progress)?,
        ),
        None => (Vec::new(), Vec::new()),
    };
    let training_rows = KnownRows::from_training_rows(
        fingerprints(train, &train_time_hashes, config).map(|(_, row_fingerprint)| row_fingerprint).collect(),
    );
    let (row_numbers, valid_fingerprints): (Vec<usize>, Vec<Fingerprint>) =
        fingerprints(valid, &valid_time_hashes, config).unzip();
    // With no time column, a repeat purchase is indistinguishable from a copy of the first purchase, so only rows
    // that were copied in bulk can be found.
    let are_rows_distinctive = time_read_specs.is_some() || config.predicts_ratings();
    let overlap = if are_rows_distinctive {
        training_rows.find_overlap(&valid_fingerprints)
    } else {
        training_rows.find_whole_or_sequence_copies(&valid_fingerprints)
    };
    let warning = overlap.check_validation_file(valid_table.name(), valid_fingerprints.len())?;

    let copied_row_numbers = Vec::from_iter(overlap.copied_rows.iter().map(|&position| row_numbers[position]));
    let mut first_row = 0;
    for batch in valid {
        let row_count = batch.len();
        *batch = batch.filtered(|row| copied_row_numbers.binary_search(&(first_row + row)).is_err());
        first_row += row_count;
    }
    Ok(warning)
}

/// The row number and fingerprint of each row that has a user and an item. `time_hashes` has a hash of each row's time,
/// or is empty.
fn fingerprints(
    batches: &[EventBatch],
    time_hashes: &[u64],
    config: &Config,
) -> impl Iterator<Item = (usize, Fingerprint)> {
    let rows = batches.iter().flat_map(|batch| (0..batch.len()).map(move |row| (batch, row)));
    rows.enumerate().filter_map(move |(row_number, (batch, row))| {
        let (user, item) = (batch.users[row], batch.items[row]);
        let pair_hash = mix(u64::from(user) << 32 | u64::from(item));
        let rating = config.predicts_ratings().then(|| f64::from(batch.value(row)));
        let fingerprint = Fingerprint::new(pair_hash ^ time_hashes.get(row_number).unwrap_or(&0), rating);
        (user != MISSING_ID && item != MISSING_ID).then_some((row_number, fingerprint))
    })
}
