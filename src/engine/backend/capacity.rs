//! Finds a device's available memory, and predicts how much of it a run would use. Nothing here creates a CUDA context.
//!
//! A run that does not fit on a GPU may *stream*: it keeps some data in pinned host memory, and copies that data to the
//! GPU whenever it is needed.

use std::sync::OnceLock;

use super::cuda::{self, GpuInfo};
use super::rank_devices::{max_ranks_per_gpu, planned_rank_count, table_on_each_rank};
use super::session::{choose_gpu, cpu_name, no_gpu_error};
use super::{cpu, host_memory_bound};
use crate::config::{DeviceChoice, MemoryPlanParams, StreamingSupport, TreeParams};
use crate::data::{Dataset, ProgressFn};
use crate::engine::memory::{Footprint, StreamingPolicy};
use crate::engine::recommenders::device::DeviceMemoryModel;
use crate::engine::recommenders::{self, DeviceBudget, InteractionsOutline};
use crate::engine::trees::TableOutline;
use crate::monitor::MachineSnapshot;
use crate::support::error::{Error, Result};
use crate::support::host_memory::host_memory;
use crate::support::units;

/// The extra bytes that an MPI rank may hold per row of the whole table, compared with a single-process run. Most of
/// them hold values that are gathered from all ranks to compute the AUC.
const GATHERED_BYTES_PER_ROW: u64 = 11;

/// The dimensions of the data, which together with the config determine the sizes of a run's buffers.
#[derive(Debug, Clone, PartialEq)]
pub enum DataDimensions {
    Table(TableOutline),
    /// An interaction log, for a recommender.
    Interactions(InteractionsOutline),
}

/// Finds the table's dimensions and bin counts. It runs on the CPU, since every device finds the same bins.
pub fn outline_table(data: &Dataset, params: &TreeParams, on_progress: ProgressFn) -> Result<TableOutline> {
    TableOutline::of(&cpu::Cpu, data, params, on_progress)
}

/// A device, and the memory that is free on it and on the host.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeviceCapacity {
    /// `cpu` or `cuda:N`.
    pub id: String,
    pub name: String,
    /// The GPU's UUID. `None` for the CPU.
    pub uuid: Option<String>,
    /// The device's free memory, before the run has created its CUDA context.
    pub free_bytes: u64,
    /// The memory that a CUDA context takes. 0 for the CPU.
    pub context_bytes: u64,
    pub host_free_bytes: Option<u64>,
}

impl DeviceCapacity {
    /// Describes the device that `Session::open(choice)` would open now. `machine` has the current memory usage.
    pub fn find(choice: DeviceChoice, machine: &MachineSnapshot) -> Result<Self> {
        let gpu_capacity = |ordinal| {
            let free_bytes = |card: &GpuInfo| Some(machine.gpu(&card.uuid)?.memory?.free_bytes);
            choose_gpu(cached_gpu_list()?, ordinal, free_bytes).map(|(card, _)| Self::of_gpu(card, machine))
        };
        let cpu_capacity = || {
            let mut host =
                Self::of_host(host_free_bytes(machine)).ok_or_else(|| Error::other("cannot read the host's memory"))?;
            host.free_bytes = host.free_bytes.saturating_sub(host_memory()?.headroom_bytes());
            Ok(host)
        };
        match choice {
            DeviceChoice::Cpu => cpu_capacity(),
            DeviceChoice::Auto => gpu_capacity(/* ordinal */ None).or_else(|_| cpu_capacity()),
            DeviceChoice::Cuda(ordinal) => gpu_capacity(ordinal).map_err(no_gpu_error),
            DeviceChoice::SeveralGpus(gpus) => gpu_capacity(gpus.first()).map_err(no_gpu_error),
        }
    }

    /// If NVML cannot report the free memory, all of the card's memory is assumed to be free.
    fn of_gpu(card: &GpuInfo, machine: &MachineSnapshot) -> Self {
        let idle_card = Self {
            id: format!("cuda:{}", card.ordinal),
            name: card.name.clone(),
            uuid: Some(card.uuid.clone()),
            free_bytes: card.total_bytes,
            context_bytes: cuda::context_bytes(card),
            host_free_bytes: None,
        };
        let mut current = idle_card.updated_from(machine);
        // An integrated GPU shares the host's memory.
        if card.is_integrated {
            current.free_bytes = current.host_free_bytes.unwrap_or(current.free_bytes);
        }
        current
    }

    /// The same device, with its free memory updated from a later snapshot.
    pub fn updated_from(&self, machine: &MachineSnapshot) -> Self {
        let host_free_bytes = host_free_bytes(machine);
        let gpu_free_bytes = |uuid| Some(machine.gpu(uuid)?.memory?.free_bytes);
        let free_bytes = self.uuid.as_deref().map_or(host_free_bytes, gpu_free_bytes).unwrap_or(self.free_bytes);
        Self { free_bytes, host_free_bytes, ..self.clone() }
    }

    fn of_host(host_free_bytes: Option<u64>) -> Option<Self> {
        let free_bytes = host_free_bytes?;
        Some(Self { id: "cpu".into(), name: cpu_name(), uuid: None, free_bytes, context_bytes: 0, host_free_bytes })
    }

    /// The host CPU as an alternative to this GPU. `None` if this is already the CPU, or its memory is unknown.
    pub fn cpu_alternative(&self) -> Option<Self> {
        Self::of_host(self.host_free_bytes.filter(|_| self.is_gpu()))
    }

    pub fn is_gpu(&self) -> bool {
        self.uuid.is_some()
    }

    /// The bytes that a run, or each of its ranks, may allocate on this device. Ranks that share a GPU each have a CUDA
    /// context on it.
    pub fn available_bytes(&self, params: &MemoryPlanParams) -> u64 {
        let ranks_per_device = if self.is_gpu() { max_ranks_per_gpu(params) } else { planned_rank_count(params) };
        Self { free_bytes: self.free_bytes / ranks_per_device as u64, ..self.clone() }
            .usable_bytes(params.memory_budget)
    }

    /// The free memory, less a GPU's CUDA context and safety margin, and capped at `budget`.
    pub(super) fn usable_bytes(&self, budget: Option<u64>) -> u64 {
        let reserved_bytes = if self.is_gpu() { self.context_bytes + cuda::HEADROOM_BYTES } else { 0 };
        self.free_bytes.saturating_sub(reserved_bytes).min(budget.unwrap_or(u64::MAX))
    }

    /// The peak memory of a run, or of each MPI rank, when it is planned to fit in `available_bytes`. It exceeds
    /// `available_bytes` only if the run cannot fit.
    pub fn footprint(&self, data: &DataDimensions, params: &MemoryPlanParams, available_bytes: u64) -> Footprint {
        let footprint = self.footprint_with_policy(StreamingPolicy::IfOutOfMemory, data, params, available_bytes);
        // If the host cannot pin enough memory, plan again without streaming.
        let pinned_bytes = footprint.streaming().map(|streaming| total_over_ranks(streaming.pinned_bytes, params));
        if pinned_bytes.is_none_or(|bytes| self.can_pin(bytes)) {
            footprint
        } else {
            self.footprint_with_policy(StreamingPolicy::Never, data, params, available_bytes)
        }
    }

    fn can_pin(&self, bytes: u64) -> bool {
        self.host_free_bytes.is_none_or(|free| bytes <= free)
    }

    /// For a run that does not fit on this GPU, a sentence that explains why it cannot stream. `None` if nothing
    /// prevents streaming.
    pub fn why_not_streamed(&self, data: &DataDimensions, params: &MemoryPlanParams) -> Option<String> {
        // Pass 0 as the available bytes, so that the plan streams if it can.
        let streaming = self.footprint_with_policy(StreamingPolicy::IfOutOfMemory, data, params, 0).streaming();
        let pinned_bytes = streaming.map(|streaming| total_over_ranks(streaming.pinned_bytes, params));
        match params.streaming {
            _ if !self.is_gpu() => None,
            StreamingSupport::Unsupported(reason) => Some(reason.to_owned()),
            StreamingSupport::Supported => pinned_bytes.filter(|&bytes| !self.can_pin(bytes)).map(|bytes| {
                let [pinned, free] = [bytes, self.host_free_bytes.unwrap_or(0)].map(units::bytes);
                format!("Streaming would pin {pinned} of host memory, and the host has {free} free")
            }),
        }
    }

    fn footprint_with_policy(
        &self,
        streaming_policy: StreamingPolicy,
        data: &DataDimensions,
        params: &MemoryPlanParams,
        available_bytes: u64,
    ) -> Footprint {
        match data {
            DataDimensions::Table(table) if self.is_gpu() => table_on_each_rank(table, params).footprint_with_policy(
                streaming_policy,
                &cuda::trees::sizes::CudaSizes,
                &params.trees,
                available_bytes,
            ),
            DataDimensions::Table(table) => table_on_each_rank(table, params).footprint(
                &cpu::trees::sizes::CpuSizes,
                &params.trees,
                available_bytes,
            ),
            DataDimensions::Interactions(interactions) => {
                let memory_model: &dyn DeviceMemoryModel = if self.is_gpu() {
                    &cuda::factors::sizes::CudaFactorSizes
                } else {
                    &cpu::factors::sizes::CpuFactorSizes
                };
                recommenders::footprint(
                    interactions,
                    &params.recommender,
                    DeviceBudget { memory_model, streaming_policy, free_bytes: available_bytes },
                )
            }
        }
    }

    /// The host memory that each further concurrent fit adds to [`Self::host_bytes`].
    pub fn concurrent_fit_host_bytes(
        &self,
        data: &DataDimensions,
        params: &MemoryPlanParams,
        peak_device_bytes: u64,
    ) -> u64 {
        host_memory_bound::bytes_per_fit(data, params, self.is_gpu(), peak_device_bytes)
    }

    /// An upper bound on the resident host memory of the training process, or of all MPI ranks together, while one
    /// model is fitted. Finished trees are not counted. `peak_device_bytes` and `pinned_bytes` (host memory that is
    /// pinned for streaming) are per rank.
    pub fn host_bytes(
        &self,
        data: &DataDimensions,
        params: &MemoryPlanParams,
        peak_device_bytes: u64,
        pinned_bytes: u64,
    ) -> u64 {
        let gathered_bytes = match data {
            DataDimensions::Table(table) if planned_rank_count(params) > 1 => {
                GATHERED_BYTES_PER_ROW * table.rows.total_count() as u64
            }
            _ => 0,
        };
        let parsed_file_bytes = host_memory_bound::parsed_text_bytes(data, params, self.host_free_bytes);
        let process_overhead_bytes = host_memory_bound::program_bytes(self.is_gpu());
        let fit_bytes = host_memory_bound::bytes_per_fit(data, params, self.is_gpu(), peak_device_bytes);
        let bytes_per_rank =
            fit_bytes.saturating_add(process_overhead_bytes + gathered_bytes + parsed_file_bytes + pinned_bytes);
        total_over_ranks(bytes_per_rank, params)
    }
}

fn total_over_ranks(bytes: u64, params: &MemoryPlanParams) -> u64 {
    bytes.saturating_mul(planned_rank_count(params) as u64)
}

/// The GPUs. The driver is queried only once, since the terminal UI recomputes the memory plan on every keystroke.
fn cached_gpu_list() -> Result<&'static [GpuInfo], String> {
    static CARDS: OnceLock<Result<Vec<GpuInfo>, String>> = OnceLock::new();
    CARDS.get_or_init(|| cuda::list_gpus().map(|(_, cards)| cards)).as_deref().map_err(String::clone)
}

/// The ordinals of the usable GPUs, or the reason why there are none.
pub(super) fn usable_gpus() -> Result<Vec<usize>, String> {
    let cards = cached_gpu_list()?;
    // Called only for its error, which says why no GPU is usable.
    choose_gpu(cards, /* ordinal */ None, /* free_bytes */ |_| None)?;
    Ok(cards.iter().filter(|card| card.is_supported()).map(|card| card.ordinal).collect())
}

fn host_free_bytes(machine: &MachineSnapshot) -> Option<u64> {
    machine.host.memory.map(|memory| memory.total_bytes.saturating_sub(memory.used_bytes))
}
