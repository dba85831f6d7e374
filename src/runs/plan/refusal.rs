//! Rejects a run that cannot fit in memory as early as possible, with advice on how to make it fit.

use super::outline::LargeFiles;
use super::{DataOutline, Plan};
use crate::config::Config;
use crate::data::{LargeFile, ProgressFn};
use crate::engine::backend::DeviceCapacity;
use crate::support::error::{Error, Result};

impl Plan {
    /// The error that says why the run does not fit, and what would fix that.
    pub fn does_not_fit_error(&self) -> Error {
        let advice: String = self.advice.iter().map(|advice| format!("\n  {}", advice.text)).collect();
        let is_from_sample = self.range.is_some();
        let remedy = match self.advice.len() {
            0 if is_from_sample => {
                "That estimate is from a sample, and no single setting is sure to be enough. `hothouse plan --exact` \
                 reads all the data, and may find one"
            }
            0 => "No one setting makes it fit. Train on fewer rows, with data.filter, or on a larger device",
            1 => "This makes it fit:",
            _ => "Any one of these makes it fit:",
        };
        let (needed_text, limit_text, remark) =
            (self.predicted_memory_text(), self.available_memory_text(), &self.streaming_remark);
        Error::device(format!(
            "the run does not fit: it needs {needed_text}, and {limit_text}{remark}. {remedy}{advice}"
        ))
    }
}

/// Samples a large file before it is read in full, and refuses the run if the sample shows that the run cannot fit. A
/// small file needs no such check: it loads quickly, and the run then fails when it reserves more than its budget.
pub fn refuse_early_if_too_large(config: &Config, capacity: &DeviceCapacity, on_progress: ProgressFn) -> Result<()> {
    // Errors in the file are reported later, when it is loaded.
    let Ok(large_files) = LargeFiles::of(config) else { return Ok(()) };
    let upper_bound_bytes: u64 = large_files
        .train_and_valid
        .iter()
        .flatten()
        .map(|large_file| loose_upper_bound_bytes(large_file, config))
        .sum();
    if upper_bound_bytes <= capacity.available_bytes(&config.memory_plan_params()) {
        return Ok(());
    }
    match Plan::from_sample(config, large_files, capacity, on_progress)? {
        Some(plan) if !plan.fits && !plan.is_inconclusive => Err(plan.does_not_fit_error()),
        _ => Ok(()),
    }
}

/// A loose upper estimate of the memory that a run on this file needs. If this much is free, sampling is skipped.
fn loose_upper_bound_bytes(large_file: &LargeFile, config: &Config) -> u64 {
    let (rows, cells) = match large_file {
        LargeFile::ParquetOrArrow { chunk_row_counts, fields } => {
            let rows = chunk_row_counts.iter().sum::<usize>() as u64;
            (rows, rows * fields.len() as u64)
        }
        // Assume that a line takes at least 8 bytes, and a cell at least 2.
        LargeFile::Text { bytes } => (bytes / 8, bytes / 2),
    };
    let factor_count = if config.model.kind.is_recommender() { config.model.factors.into() } else { 0 };
    // A cell takes up to two bytes for its bin index. A row is allowed 64 bytes for its gradients and margins, and 4
    // for each of a recommender's factors.
    2 * cells + rows * (64 + 4 * factor_count)
}

/// Adds advice to the out-of-memory error of a run that has not started. Other errors are left as they are.
/// `loaded_outline` is the data's dimensions, if the data has been loaded.
pub fn add_memory_advice(
    error: Error,
    config: &Config,
    loaded_outline: Option<DataOutline>,
    capacity: &DeviceCapacity,
    on_progress: ProgressFn,
) -> Error {
    if !matches!(error, Error::Device(_)) {
        return error;
    }
    // The run is known not to fit, so do not read a large file again even if its sample is inconclusive.
    let plan = loaded_outline
        .map_or_else(|| DataOutline::read(config, on_progress), Ok)
        .map(|outline| Plan::new(config, &outline, capacity));
    plan.ok().filter(|plan| !plan.fits).map_or(error, |plan| plan.does_not_fit_error())
}
