//! Assigns a device to each MPI rank, and divides memory and rows among the ranks for planning.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::capacity::usable_gpus;
use super::session::no_gpu_error;
use super::{DeviceCapacity, Session};
use crate::cluster::{Communicator, host_name};
use crate::config::{DeviceChoice, MemoryPlanParams};
use crate::engine::trees::TableOutline;
use crate::support::error::{Error, Result};

/// Where a rank trains. It is saved in a run's record, so its format must stay compatible.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RankDevice {
    pub host: String,
    pub pid: u32,
    /// The device's id, such as `cuda:0`.
    pub device: String,
    pub device_name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device_uuid: Option<String>,
}

/// The number of ranks that a config asks for on this machine.
pub fn local_rank_count(params: &MemoryPlanParams) -> Result<usize> {
    let gpu_count = if matches!(params.device, DeviceChoice::SeveralGpus(_)) {
        gpu_ordinals_for_ranks(params.device)?.len()
    } else {
        1
    };
    Ok(params.rank_count.map_or(gpu_count, |ranks| ranks as usize))
}

/// The number of ranks that the memory plan assumes. If the requested GPUs are unavailable it is 1, and the run itself
/// reports the error.
pub fn planned_rank_count(params: &MemoryPlanParams) -> usize {
    if params.supports_mpi { local_rank_count(params).unwrap_or(1).max(1) } else { 1 }
}

/// The largest number of planned ranks that share one GPU.
pub(super) fn max_ranks_per_gpu(params: &MemoryPlanParams) -> usize {
    match planned_rank_count(params) {
        1 => 1,
        ranks => ranks.div_ceil(gpu_ordinals_for_ranks(params.device).map_or(1, |gpus| gpus.len().max(1))),
    }
}

/// The table's dimensions as one rank sees them, with the rows divided evenly among the planned ranks.
pub(super) fn table_on_each_rank<'a>(table: &'a TableOutline, params: &MemoryPlanParams) -> Cow<'a, TableOutline> {
    let ranks = planned_rank_count(params);
    if ranks == 1 {
        return Cow::Borrowed(table);
    }
    let mut rank_table = table.clone();
    let counts = rank_table
        .rows
        .train_and_valid
        .iter_mut()
        .flat_map(|row_set| [&mut row_set.rows, &mut row_set.minority_rows, &mut row_set.query_count]);
    counts.chain(&mut rank_table.sparse.train_and_valid_entries).for_each(|count| *count = count.div_ceil(ranks));
    Cow::Owned(rank_table)
}

/// The ordinals of the GPUs that are assigned to a machine's ranks, round-robin. If the list is empty, each rank passes
/// `choice` unchanged to [`Session::open`], which reports any error.
fn gpu_ordinals_for_ranks(choice: DeviceChoice) -> Result<Vec<usize>> {
    match choice {
        DeviceChoice::Cpu | DeviceChoice::Cuda(Some(_)) => Ok(Vec::new()),
        DeviceChoice::Auto | DeviceChoice::Cuda(None) => Ok(usable_gpus().unwrap_or_default()),
        DeviceChoice::SeveralGpus(gpus) => {
            let usable = usable_gpus().map_err(no_gpu_error)?;
            // A choice that lists no ordinals asks for all of the GPUs.
            let Some(requested_gpus) = gpus.ordinals() else { return Ok(usable) };
            match requested_gpus.iter().find(|gpu| !usable.contains(gpu)) {
                Some(gpu) => Err(no_gpu_error(format!("this machine has no usable cuda:{gpu}"))),
                None => Ok(requested_gpus),
            }
        }
    }
}

impl Session {
    /// Opens this rank's device, and returns every rank's device too. Ranks that share a device divide its free memory.
    pub fn open_distributed(choice: DeviceChoice, communicator: &Communicator) -> Result<(Self, Vec<RankDevice>)> {
        let host = host_name();
        let host_of_each_rank = communicator.gather_json(&host)?;
        // This rank's position among the ranks on the same host.
        let local_rank = host_of_each_rank[..communicator.rank()].iter().filter(|other| **other == host).count();
        let gpu = gpu_ordinals_for_ranks(choice)?.into_iter().cycle().nth(local_rank);
        let mut session = Self::open(gpu.map_or(choice, |gpu| DeviceChoice::Cuda(Some(gpu))))?;
        if gpu.is_some() {
            session.info.reason = "each rank takes the next GPU of its machine".into();
        }
        let info = session.info().clone();
        let this_rank = RankDevice {
            host,
            pid: std::process::id(),
            device: info.id,
            device_name: info.name,
            device_uuid: info.uuid,
        };
        let rank_devices = communicator.gather_json(&this_rank)?;
        let has_gpu = |rank_device: &RankDevice| rank_device.device_uuid.is_some();
        if let Some(rank) = rank_devices.iter().position(|other| has_gpu(other) != has_gpu(&rank_devices[0])) {
            return Err(Error::device(format!(
                "ranks must all have GPUs or all use CPUs, but rank 0 has {} and rank {rank}, on {}, has {}. \
                 --device cuda says what is missing",
                rank_devices[0].device, rank_devices[rank].host, rank_devices[rank].device
            )));
        }
        // At this point every rank has created its CUDA context, and none has allocated anything.
        let ranks_on_this_device = rank_devices
            .iter()
            .filter(|other| (&other.host, &other.device_uuid) == (&this_rank.host, &this_rank.device_uuid));
        let capacity = session.capacity()?;
        // `capacity.free_bytes` includes the memory of this rank's own context. Only the rest is divided among ranks.
        let free_bytes = (capacity.free_bytes - capacity.context_bytes) / ranks_on_this_device.count() as u64
            + capacity.context_bytes;
        session.communicator = communicator.clone();
        session.max_bytes = DeviceCapacity { free_bytes, ..capacity }.usable_bytes(/* budget */ None);
        Ok((session, rank_devices))
    }
}
