//! Finds the rows of a validation file that are copies of training rows, and excludes them. Rows are compared by their
//! fingerprints, which are hashes of their cells. [`KnownRows`] holds the fingerprints of a run's own rows.

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::KnownRows;
use crate::data::dataset::features::FeatureFile;
use crate::data::dataset::split::SplitSet;
use crate::data::{ProgressFn, RowLabels};
use crate::support::error::Result;
use crate::support::warning::Warning;

/// This many columns are compared first, which is usually enough to show that two files have no row in common.
const SCREENED_COLUMNS: usize = 3;

impl KnownRows {
    /// Adds a file's rows, except those with no target. `assignments` says which set, such as training or validation,
    /// each row is in. `uses_weights` says whether a row's fingerprint includes its weight.
    pub(in crate::data) fn add_file(
        &mut self,
        (file, labels): (&FeatureFile, &RowLabels),
        assignments: &[SplitSet],
        uses_weights: bool,
        on_progress: ProgressFn,
    ) -> Result<()> {
        self.fingerprints.extend(labels.fingerprints(&file.row_hashes(on_progress)?, uses_weights));
        let labelled_rows = assignments.iter().zip(&labels.targets).filter(|(_, target)| !target.is_nan());
        self.is_train_row.extend(labelled_rows.map(|(split_set, _)| *split_set == SplitSet::Train));
        Ok(())
    }
}

/// Skips the rows of a validation file that the training file has too, by setting their targets to NaN. Returns a
/// warning with the number of skipped rows.
pub(in crate::data) fn skip_copies_of_train_rows(
    (train_file, train_labels): (&FeatureFile, &RowLabels),
    (valid_file, valid_labels): (&FeatureFile, &mut RowLabels),
    on_progress: ProgressFn,
) -> Result<Option<Warning>> {
    let _span = tracing::info_span!("find_trained_rows").entered();
    if !may_have_common_rows(train_file, valid_file, on_progress)? {
        return Ok(None);
    }
    let uses_weights = true;
    let known_rows =
        KnownRows::from_training_rows(train_labels.fingerprints(&train_file.row_hashes(on_progress)?, uses_weights));
    let fingerprints = valid_labels.fingerprints(&valid_file.row_hashes(on_progress)?, uses_weights);
    let overlap = known_rows.find_overlap(&fingerprints);
    let warning = overlap.check_validation_file(valid_file.table.name(), fingerprints.len())?;
    // Only the rows that have a target were fingerprinted, so `copied_rows` holds positions among those rows.
    let labelled_rows =
        Vec::from_iter((0..valid_labels.targets.len()).filter(|&row| !valid_labels.targets[row].is_nan()));
    for position in overlap.copied_rows {
        valid_labels.targets[labelled_rows[position]] = f64::NAN;
    }
    Ok(warning)
}

/// Compares the files on only `SCREENED_COLUMNS` columns. Returns false if no two rows match even in those columns, in
/// which case the other columns need not be read.
fn may_have_common_rows(train_file: &FeatureFile, valid_file: &FeatureFile, on_progress: ProgressFn) -> Result<bool> {
    // In a narrow table, comparing a few columns first would save little.
    if train_file.column_count() < 3 * SCREENED_COLUMNS {
        return Ok(true);
    }
    let valid_hashes = FxHashSet::from_iter(valid_file.row_hashes_of_some_columns(SCREENED_COLUMNS, on_progress)?);
    // If rows of the validation file already match each other in these columns, some training row is likely to match
    // too, so the comparison would prove nothing.
    let has_repeated_hashes = (valid_hashes.len() as u64) < valid_file.table.rows();
    if has_repeated_hashes {
        return Ok(true);
    }
    let train_hashes = train_file.row_hashes_of_some_columns(SCREENED_COLUMNS, on_progress)?;
    Ok(train_hashes.par_iter().any(|hash| valid_hashes.contains(hash)))
}
