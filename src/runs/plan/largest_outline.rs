//! Finds an outline (a table's dimensions, for planning memory) that is large enough for every model that a run fits:
//! one for each fold, one on the earlier rows for an out-of-time score, and the final fit on all the rows.
//!
//! Each fit finds its bins and its fitted features (such as target statistics) from its own training rows, so any fit
//! may have the most features or bins.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::config::Config;
use crate::data::{self, ProgressFn, RowCounts, UnsplitRows};
use crate::engine::backend::outline_table;
use crate::engine::trees::{ColumnOutline, TableOutline};
use crate::support::error::{Error, Result};

/// Returns an outline that is large enough for every fit, and the row counts of the last fold. If `config` reads only a
/// sample, just the last fold is measured, since a sample's outline is extrapolated with wide tolerances anyway.
pub(super) fn outline_every_fit(config: &Config, on_progress: ProgressFn) -> Result<(TableOutline, RowCounts)> {
    let params = config.tree_params();
    if config.data.file_sampling.is_some() {
        let sample = data::load(config, on_progress)?;
        return Ok((outline_table(&sample.dataset, &params, on_progress)?, sample.row_counts));
    }
    let unsplit_rows = UnsplitRows::read(config, on_progress)?;
    let last_fold = unsplit_rows.build_last_fold()?;
    let (mut outline, row_counts) = (outline_table(&last_fold.dataset, &params, on_progress)?, last_fold.row_counts);
    drop(last_fold);
    for fold in 0..unsplit_rows.fold_count() - 1 {
        let fold_outline = outline_table(&unsplit_rows.build_fold(fold)?.dataset, &params, on_progress)?;
        widen_row_counts(&mut outline, &fold_outline);
        widen_features(&mut outline, fold_outline);
    }
    match unsplit_rows.out_of_time_split(on_progress) {
        Ok(Some((earlier_rows, _))) => {
            widen_features(&mut outline, outline_table(&earlier_rows.dataset, &params, on_progress)?);
        }
        // A run whose rows cannot be split by time has no out-of-time fit.
        Ok(None) | Err(Error::Input(_)) => {}
        Err(error) => return Err(error),
    }
    // Only the final fit's features are taken here. `DataOutline::largest_stage` allows for its extra training rows.
    if config.has_final_fit() && config.splits_training_file() {
        widen_features(&mut outline, outline_table(&unsplit_rows.for_final_fit()?.dataset, &params, on_progress)?);
    }
    Ok((outline, row_counts))
}

/// Raises the counts of the training and validation rows to at least those of another fold.
fn widen_row_counts(outline: &mut TableOutline, fold: &TableOutline) {
    for (row_set, other) in outline.rows.train_and_valid.iter_mut().zip(fold.rows.train_and_valid) {
        row_set.rows = row_set.rows.max(other.rows);
        row_set.minority_rows = row_set.minority_rows.max(other.minority_rows);
        row_set.query_count = row_set.query_count.max(other.query_count);
        row_set.max_query_rows = row_set.max_query_rows.max(other.max_query_rows);
    }
    for (entries, other) in outline.sparse.train_and_valid_entries.iter_mut().zip(fold.sparse.train_and_valid_entries) {
        *entries = other.max(*entries);
    }
}

/// Widens `outline` until it has at least the features and bins of another fit.
fn widen_features(outline: &mut TableOutline, other_fit: TableOutline) {
    let (fitted_features, table_columns): (Vec<_>, Vec<_>) =
        other_fit.columns.into_iter().partition(|column| column.is_fitted);
    widen_table_columns(outline, table_columns);
    widen_fitted_features(&mut outline.columns, fitted_features);

    let sparse = &mut outline.sparse;
    sparse.feature_count = sparse.feature_count.max(other_fit.sparse.feature_count);
    sparse.unbundled_bins = sparse.unbundled_bins.max(other_fit.sparse.unbundled_bins);
    sparse.bundle_bin_counts.resize(sparse.bundle_bin_counts.len().max(other_fit.sparse.bundle_bin_counts.len()), 0);
    for (bins, other) in sparse.bundle_bin_counts.iter_mut().zip(other_fit.sparse.bundle_bin_counts) {
        *bins = other.max(*bins);
    }
    // Make room for all of the other fit's sparse entries, by adding any shortfall to the training entries.
    let other_total_entries: usize = other_fit.sparse.train_and_valid_entries.iter().sum();
    let [train_entries, valid_entries] = &mut sparse.train_and_valid_entries;
    *train_entries = other_total_entries.saturating_sub(*valid_entries).max(*train_entries);
}

/// Widens the columns that are not fitted features, matching them with `others` by name.
fn widen_table_columns(outline: &mut TableOutline, others: Vec<ColumnOutline>) {
    let table_columns = outline.columns.iter().enumerate().filter(|(_, column)| !column.is_fitted);
    let positions: FxHashMap<String, usize> =
        table_columns.map(|(position, column)| (column.name.clone(), position)).collect();
    for other in others {
        if let Some(&position) = positions.get(&other.name) {
            widen_column(&mut outline.columns[position], &other);
        } else {
            // Until now this column was sparse in every fit, so it was only counted, and not listed in `columns`.
            outline.columns.push(other);
            outline.sparse_only_column_count = outline.sparse_only_column_count.saturating_sub(1);
        }
    }
}

/// Widens the fitted features. Two fits may create different features, so the features are paired in order of their bin
/// counts rather than by name.
fn widen_fitted_features(columns: &mut Vec<ColumnOutline>, mut others: Vec<ColumnOutline>) {
    let mut positions = Vec::from_iter((0..columns.len()).filter(|&position| columns[position].is_fitted));
    positions.sort_by_key(|&position| Reverse(columns[position].bin_count));
    others.sort_by_key(|column| Reverse(column.bin_count));
    for (size_rank, other) in others.into_iter().enumerate() {
        match positions.get(size_rank) {
            Some(&position) => widen_column(&mut columns[position], &other),
            None => columns.push(other),
        }
    }
}

fn widen_column(column: &mut ColumnOutline, other: &ColumnOutline) {
    column.bin_count = column.bin_count.max(other.bin_count);
    column.in_batch.value_bytes = column.in_batch.value_bytes.max(other.in_batch.value_bytes);
    column.in_batch.max_level_count = column.in_batch.max_level_count.max(other.in_batch.max_level_count);
}
