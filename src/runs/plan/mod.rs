//! The memory plan: predicts before training how much memory a run needs, and compares that with what its device has.

mod advice;
mod estimate;
mod host;
mod largest_outline;
mod outline;
mod refusal;
mod stages;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use host::{FitHostBytes, HostMemoryBound};
use outline::LargeFiles;
use serde::Serialize;

use crate::config::Config;
use crate::data::ProgressFn;
use crate::engine::backend::{DeviceCapacity, planned_rank_count};
use crate::engine::memory::{MemoryTradeoff, Purpose, StreamingStats};
use crate::monitor::Monitor;
use crate::support::error::Result;
use crate::support::units;

pub use advice::Advice;
pub use outline::DataOutline;
pub(super) use refusal::{add_memory_advice, refuse_early_if_too_large};

/// What `plan --json` prints. Only `context_bytes` includes the CUDA context. With several MPI ranks, the host figures
/// are totals and the other figures are per rank.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Plan {
    pub fits: bool,
    pub device: String,
    pub device_name: String,
    /// The predicted peak of the memory that the run reserves on its device. For a run that does not fit, the minimum
    /// that it needs.
    pub predicted_bytes: u64,
    /// What the device has free after the CUDA context, or `memory.budget` if that is less.
    pub available_bytes: u64,
    /// `predicted_bytes` by purpose.
    pub parts: BTreeMap<Purpose, u64>,
    /// The lower and upper bounds of `predicted_bytes`, if only a sample of the data was read.
    pub range: Option<[u64; 2]>,
    /// The least memory that the run can use, by giving up speed in every way that saves memory.
    pub needed_bytes: u64,
    /// The memory that the run uses if the device has plenty free, so that only `memory.budget` forces any trade-offs.
    pub wanted_bytes: u64,
    /// The GPU memory that the CUDA context takes.
    pub context_bytes: u64,
    /// An upper bound on the worker's resident memory, which on the CPU includes `predicted_bytes`.
    pub host_bytes: u64,
    /// If only early stopping ends the run, the number of rounds that `host_bytes` allows for.
    pub host_rounds: Option<u32>,
    /// What each round beyond `host_rounds` may add.
    pub host_bytes_per_round: Option<u64>,
    pub host_available_bytes: Option<u64>,
    /// The trade-offs of speed for memory that will be applied to make the run fit.
    pub concessions: Vec<String>,
    /// How the data is streamed from the host, if the run fits only by streaming.
    pub streaming: Option<StreamingStats>,
    /// For a run that does not fit, changes to its settings. Any one of them would make it fit.
    pub advice: Vec<Advice>,
    /// Whether the sample is too imprecise to tell if the run fits.
    #[serde(skip)]
    pub is_inconclusive: bool,
    /// Whether `available_bytes` is `memory.budget`, rather than what the device has free.
    #[serde(skip)]
    pub is_budget_the_limit: bool,
    #[serde(skip)]
    has_several_mpi_ranks: bool,
    /// For a run that does not fit, a remark about streaming to append to the error message.
    #[serde(skip)]
    streaming_remark: String,
}

impl Plan {
    /// Plans for the device that the run would get now. A large file is read in full only if its sample is
    /// inconclusive.
    pub fn of(config: &Config, on_progress: ProgressFn) -> Result<Self> {
        let capacity = &DeviceCapacity::find(config.device, &Monitor::open().sample())?;
        config.check_data_paths()?;
        match Self::from_sample(config, LargeFiles::of(config)?, capacity, on_progress)?
            .filter(|plan| !plan.is_inconclusive)
        {
            Some(plan) => Ok(plan),
            None => Ok(Self::new(config, &DataOutline::read_whole(config, on_progress)?, capacity)),
        }
    }

    /// Plans from a sample, or returns `None` if there is no sample. If the result is inconclusive, the range is
    /// narrowed by counting the rows that pass the filter and an interaction log's distinct ids.
    fn from_sample(
        config: &Config,
        mut large_files: LargeFiles,
        capacity: &DeviceCapacity,
        on_progress: ProgressFn,
    ) -> Result<Option<Self>> {
        let plan_of = |outline: &DataOutline| Self::new(config, outline, capacity);
        let is_inconclusive = |outline: &DataOutline| plan_of(outline).is_inconclusive;
        let mut outline = DataOutline::from_sample(config, &large_files, on_progress)?;
        if outline.as_ref().is_some_and(is_inconclusive)
            && large_files.count_rows_passing_filter(config, on_progress)?
        {
            outline = DataOutline::from_sample(config, &large_files, on_progress)?;
        }
        if let Some(outline) = outline.as_mut().filter(|outline| is_inconclusive(outline)) {
            outline.narrow_by_counting_ids(config, &large_files, on_progress)?;
        }
        Ok(outline.as_ref().map(plan_of))
    }

    /// Plans from an outline, which has the dimensions of the data or bounds on them. This is fast and reads no data.
    pub fn new(config: &Config, outline: &DataOutline, capacity: &DeviceCapacity) -> Self {
        let smallest_config = outline.config_for_smallest_table(config);
        // From here on, `config` and `outline` describe only the stage of the run that needs the most memory.
        let (run_config, run_outline) = (config, outline);
        let (config, outline) = &outline.largest_stage(config, capacity);
        let params = config.memory_plan_params();
        let smallest_params = smallest_config.as_ref().unwrap_or(config).memory_plan_params();
        let available_bytes = capacity.available_bytes(&params);
        // The two are the same unless the data was only sampled.
        let [smallest_data, largest_data] = outline.bounds();
        let footprints_within = |bytes| {
            [
                capacity.footprint(smallest_data, &smallest_params, bytes),
                capacity.footprint(largest_data, &params, bytes),
            ]
        };
        // With a limit of 0 bytes, the planner uses as little memory as it can.
        let [needed_bytes_if_smallest, needed_bytes] = footprints_within(0).map(|footprint| footprint.bytes());
        let fits = needed_bytes <= available_bytes;
        let [smallest_footprint, largest_footprint] = footprints_within(if fits { available_bytes } else { 0 });
        let unconstrained_bytes = capacity.footprint(largest_data, &params, u64::MAX).bytes();
        // Bounds the peak memory over every size that the data may have, given the peak for its largest size. When
        // memory is tight, smaller data may use more memory, up to the limit, because it gives up less speed to fit.
        let max_peak_bytes = |peak_bytes_if_largest: u64, limit_bytes: u64| {
            if outline.is_sampled() {
                unconstrained_bytes.min(limit_bytes).max(peak_bytes_if_largest)
            } else {
                peak_bytes_if_largest
            }
        };
        let predicted_bytes =
            if fits { max_peak_bytes(largest_footprint.bytes(), available_bytes) } else { needed_bytes };
        tracing::debug!(predicted_bytes, available_bytes, fits, "made a memory plan");
        let budget = config.memory.budget.unwrap_or(u64::MAX);
        let concessions =
            if fits { largest_footprint.tradeoffs.iter().map(MemoryTradeoff::to_string).collect() } else { Vec::new() };
        let streaming = largest_footprint.streaming().filter(|_| fits);
        let streaming_remark = match largest_footprint.streaming() {
            _ if fits => String::new(),
            Some(_) => ". That is with its data streamed from the host".to_owned(),
            None => capacity.why_not_streamed(largest_data, &params).map(|why| format!(". {why}")).unwrap_or_default(),
        };
        let pinned_bytes = streaming.map_or(0, |streaming| streaming.pinned_bytes);
        let fit_bytes = FitHostBytes {
            first_fit: capacity.host_bytes(largest_data, &params, predicted_bytes, pinned_bytes),
            concurrent_fit: capacity.concurrent_fit_host_bytes(largest_data, &params, predicted_bytes),
        };
        let host_bound = HostMemoryBound::new(run_config, run_outline, capacity, fit_bytes);
        Self {
            fits,
            device: capacity.id.clone(),
            device_name: capacity.name.clone(),
            predicted_bytes,
            available_bytes,
            range: outline.is_sampled().then(|| [smallest_footprint.bytes().min(predicted_bytes), predicted_bytes]),
            needed_bytes,
            wanted_bytes: max_peak_bytes(capacity.footprint(largest_data, &params, budget).bytes(), budget),
            context_bytes: capacity.context_bytes,
            host_bytes: host_bound.bytes,
            host_rounds: host_bound.assumed_rounds,
            host_bytes_per_round: host_bound.bytes_per_round,
            host_available_bytes: capacity.host_free_bytes,
            parts: largest_footprint.bytes_by_purpose,
            concessions,
            streaming,
            streaming_remark,
            advice: if fits { Vec::new() } else { advice::changes_that_fit(config, largest_data, capacity) },
            is_inconclusive: !fits && needed_bytes_if_smallest <= available_bytes,
            is_budget_the_limit: budget == available_bytes,
            has_several_mpi_ranks: planned_rank_count(&params) > 1,
        }
    }

    /// The predicted peak as text, such as `1.20 GiB`, or `900 MiB to 1.20 GiB`.
    pub fn predicted_memory_text(&self) -> String {
        let [low, high] = self.range.unwrap_or([self.predicted_bytes; 2]).map(units::bytes);
        if low == high { high } else { format!("{low} to {high}") }
    }

    /// The available memory as text, such as `memory.budget allows 1.00 GiB`.
    pub fn available_memory_text(&self) -> String {
        let per_rank_text = if self.has_several_mpi_ranks { " for each rank" } else { "" };
        match units::bytes(self.available_bytes) {
            available_text if self.is_budget_the_limit => {
                format!("memory.budget allows {available_text}{per_rank_text}")
            }
            available_text if self.device != "cpu" => {
                format!("{} has {available_text} free{per_rank_text} after the context", self.device)
            }
            available_text => format!("the host has {available_text} free{per_rank_text}"),
        }
    }

    pub fn may_exceed_host_memory(&self) -> bool {
        self.host_available_bytes.is_some_and(|free| free < self.host_bytes)
    }
}
