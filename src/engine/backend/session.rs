//! Chooses and opens a device, records the reason for the choice, and trains on the device.

use std::sync::{Mutex, Once, PoisonError};

use serde::{Deserialize, Serialize};

use super::cpu::Cpu;
use super::cuda::{self, Cuda, GpuInfo, SharedCuda};
use super::{Device, DeviceCapacity};
use crate::cluster::Communicator;
use crate::config::{DeviceChoice, ModelKind, RecommenderParams, TreeParams};
use crate::data::{Dataset, Interactions};
use crate::engine::matrix::Engine;
use crate::engine::memory::Ledger;
use crate::engine::progress::{Observer, TrainingOutcome};
use crate::engine::recommenders::device::{Ranker, RankingDevice};
use crate::engine::recommenders::{self, FactorSnapshots, Factors};
use crate::engine::rounds::Checkpointing;
use crate::engine::trees::explain::{Explainer, ShapDevice};
use crate::engine::trees::{self, BinnedTable, GrownTrees, Model};
use crate::monitor::{MemoryMeter, Monitor};
use crate::support::binary_io::BinaryRead;
use crate::support::error::{Error, Result};
use crate::support::host_memory::host_memory;
use crate::support::threads::JoinOnDrop;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceInfo {
    /// `cpu` or `cuda:N`.
    pub id: String,
    /// Such as `NVIDIA H100 80GB HBM3` or `16 threads`.
    pub name: String,
    /// Why this device was chosen, as a clause such as `no NVIDIA driver is installed`.
    pub reason: String,
    /// The GPU's UUID as NVML spells it: `GPU-…` or `MIG-…`. `None` for the CPU.
    pub uuid: Option<String>,
    /// The device's memory, or the host's for the CPU.
    pub total_bytes: u64,
    /// The memory taken by the CUDA context, as measured by NVML.
    pub context_bytes: Option<u64>,
}

/// An open device, which can train one run after another.
pub struct Session {
    pub(super) info: DeviceInfo,
    /// Connects the MPI ranks. By default there is a single rank.
    pub communicator: Communicator,
    /// The most device memory that this session may use, when several MPI ranks or threads share the device.
    pub(super) max_bytes: u64,
    gpu: Option<Cuda>,
    /// The most recently used memory ledger (a record of reserved memory). It is kept so that its peak can be read.
    last_ledger: Mutex<Option<Ledger>>,
}

/// Lets other threads each open a session on the same device, with `bytes_per_session` of its memory.
pub struct SharedDevice {
    info: DeviceInfo,
    gpu: Option<SharedCuda>,
    bytes_per_session: u64,
    session_count: usize,
}

impl SharedDevice {
    pub fn open(&self) -> Result<Session> {
        let reuses_freed_allocations = self.session_count > 1;
        let gpu = self.gpu.as_ref().map(|gpu| gpu.open(reuses_freed_allocations)).transpose()?;
        Ok(Session { max_bytes: self.bytes_per_session, ..Session::new(self.info.clone(), gpu) })
    }
}

impl DeviceInfo {
    fn log(&self) {
        tracing::info!(
            device = self.id,
            name = self.name,
            reason = self.reason,
            bytes = self.total_bytes,
            "chose a device"
        );
    }
}

impl Session {
    fn new(info: DeviceInfo, gpu: Option<Cuda>) -> Self {
        Self { info, gpu, last_ledger: Mutex::default(), communicator: Communicator::default(), max_bytes: u64::MAX }
    }

    pub fn open(choice: DeviceChoice) -> Result<Self> {
        match choice {
            DeviceChoice::Cpu => Self::on_cpu("the CPU was asked for".into()),
            // If no GPU opens, the text of that error becomes the reason for choosing the CPU.
            DeviceChoice::Auto => Self::on_gpu(/* ordinal */ None).or_else(Self::on_cpu),
            DeviceChoice::Cuda(ordinal) => Self::on_gpu(ordinal).map_err(no_gpu_error),
            DeviceChoice::SeveralGpus(_) => Err(several_devices_error(choice)),
        }
    }

    fn on_cpu(reason: String) -> Result<Self> {
        let name = cpu_name();
        let total_bytes = host_memory()?.total;
        let info = DeviceInfo { id: "cpu".into(), name, reason, uuid: None, total_bytes, context_bytes: None };
        info.log();
        Ok(Self::new(info, /* gpu */ None))
    }

    /// Opens the GPU with this ordinal or, if none is given, the one with the most free memory. The error says why no
    /// GPU could be opened, as a clause to insert in a sentence.
    fn on_gpu(ordinal: Option<usize>) -> Result<Self, String> {
        // CUDA and NVML are both slow to initialise, so start them in parallel. Opening a `Monitor` starts NVML. The
        // thread pool is not used, since it may be busy reading the data.
        let _nvml_start_thread =
            cuda::has_gpu_driver().then(|| JoinOnDrop::spawn(std::thread::Builder::new(), Monitor::open));
        let (_cuda_version, cards) = cuda::list_gpus()?;
        let mut monitor = Monitor::open();
        let must_compare_cards = ordinal.is_none() && cards.len() > 1;
        let current_usage = if must_compare_cards { monitor.sample() } else { Default::default() };
        let free_bytes_of = |card: &GpuInfo| Some(current_usage.gpu(&card.uuid)?.memory?.free_bytes);
        let (card, reason) = choose_gpu(&cards, ordinal, free_bytes_of)?;
        let id = format!("cuda:{}", card.ordinal);
        let (gpu, context_bytes) = MemoryMeter::new(Some(&card.uuid)).measure_opening_gpu(|| Cuda::open(card));
        let gpu = gpu.map_err(|error| {
            let exclusive_mode_note =
                if card.is_exclusive { ", which is in exclusive compute mode and may be in use," } else { "" };
            format!("{id}{exclusive_mode_note} did not open: {error}")
        })?;
        if cuda::keeps_gpus_open() {
            // This process keeps its CUDA contexts until it exits, so keep NVML open too. NVML would shut down when its
            // last handle is dropped.
            static KEEP_NVML: Once = Once::new();
            KEEP_NVML.call_once(|| std::mem::forget(monitor));
        }
        let GpuInfo { name, uuid, total_bytes, .. } = card.clone();
        let info = DeviceInfo { id, name, reason: reason.into(), uuid: Some(uuid), total_bytes, context_bytes };
        info.log();
        Ok(Self::new(info, Some(gpu)))
    }

    /// Starts loading, in the background, the kernels that this kind of model trains with.
    pub fn preload_kernels(&self, kind: ModelKind) -> Result<()> {
        self.gpu.as_ref().map_or(Ok(()), |gpu| gpu.preload(kind))
    }

    /// Closes the device. Destroying a CUDA context takes about a tenth of a second, so a thread does that.
    /// Dropping the result waits for that thread.
    pub fn close_in_background(self) -> Option<JoinOnDrop<()>> {
        // This extra handle keeps the context alive while the session is dropped.
        let context = self.gpu.as_ref()?.share();
        drop(self);
        JoinOnDrop::spawn(std::thread::Builder::new(), move || drop(context)).ok()
    }

    pub fn info(&self) -> &DeviceInfo {
        &self.info
    }

    pub fn is_gpu(&self) -> bool {
        self.gpu.is_some()
    }

    /// The memory that training may use now, within `budget`.
    pub fn available_bytes(&self, budget: Option<u64>) -> Result<u64> {
        Ok(self.capacity()?.usable_bytes(budget).min(self.max_bytes))
    }

    /// Lets `session_count` other threads each open a session on this device and allocate up to `bytes_per_session`.
    pub fn share_among_threads(&self, bytes_per_session: u64, session_count: usize) -> SharedDevice {
        SharedDevice {
            info: self.info.clone(),
            gpu: self.gpu.as_ref().map(Cuda::share),
            bytes_per_session,
            session_count,
        }
    }

    /// When several sessions share a device, the memory that each may hold beyond what its memory ledger counts. This
    /// covers allocations that were freed but kept for reuse, and the binned data of other cross-validation folds.
    pub fn concurrent_overhead_bytes(&self) -> u64 {
        const FIXED_ALLOWANCE_BYTES: u64 = 128 << 20;
        let kept_for_reuse_bytes = if self.is_gpu() { cuda::MAX_SPARE_BYTES as u64 } else { 0 };
        FIXED_ALLOWANCE_BYTES + kept_for_reuse_bytes
    }

    /// Bins the data and trains boosted trees. Gives [`Error::Interrupted`] when stopped before the first round.
    pub fn train(
        &self,
        data: &Dataset,
        params: &TreeParams,
        observer: &mut dyn Observer,
    ) -> Result<(Model, TrainingOutcome)> {
        let _span = tracing::info_span!("boost").entered();
        trees::train(self.device(), &self.new_ledger(params.memory_budget)?, data, params, observer)
    }

    /// Bins the data. This is the first half of [`Session::train`], and any number of runs can share the result.
    pub fn bin(&self, data: &Dataset, params: &TreeParams, observer: &mut dyn Observer) -> Result<BinnedTable> {
        let _span = tracing::info_span!("prepare").entered();
        trees::bin_dataset(self.device(), &self.new_ledger(params.memory_budget)?, data, params, observer)
    }

    /// As [`Session::bin`], but reads the binned data that [`BinnedTable::write_to`] wrote.
    pub fn restore_bins(
        &self,
        data: &Dataset,
        params: &TreeParams,
        reader: &mut dyn BinaryRead,
    ) -> Result<BinnedTable> {
        let _span = tracing::info_span!("restore_bins").entered();
        BinnedTable::restore(self.device(), &self.new_ledger(params.memory_budget)?, data, reader)
    }

    /// Trains on binned data: the second half of [`Session::train`]. `data` must be the data set that was binned.
    pub fn boost(
        &self,
        binned: &BinnedTable,
        data: &Dataset,
        params: &TreeParams,
        checkpointing: Checkpointing<GrownTrees>,
        observer: &mut dyn Observer,
    ) -> Result<(Model, TrainingOutcome)> {
        let _span = tracing::info_span!("boost").entered();
        self.remember_ledger(binned.ledger());
        trees::boost(binned, data, params, checkpointing, observer)
    }

    /// Returns the metrics of already grown `trees`, and the validation rows' margins. See [`trees::score_trees`].
    pub fn score_trees(
        &self,
        binned: &BinnedTable,
        data: &Dataset,
        params: &TreeParams,
        trees: &[trees::Tree],
    ) -> Result<(trees::TreeScores, Vec<f64>)> {
        self.remember_ledger(binned.ledger());
        trees::score_trees(binned, data, params, trees)
    }

    /// As [`Session::train`], for an interaction log, and with checkpoints.
    pub fn train_recommender(
        &self,
        interactions: &Interactions,
        params: &RecommenderParams,
        checkpointing: Checkpointing<FactorSnapshots>,
        observer: &mut dyn Observer,
    ) -> Result<(recommenders::Model, TrainingOutcome)> {
        let _span = tracing::info_span!("factorize").entered();
        recommenders::train_with_checkpoints(
            self.device(),
            &self.new_ledger(params.memory_budget)?,
            interactions,
            params,
            checkpointing,
            observer,
        )
    }

    pub fn margin_predictor<'a>(
        &self,
        forest: &'a trees::Forest,
    ) -> Result<Box<dyn trees::forest::MarginPredictor + 'a>> {
        Ok(match &self.gpu {
            Some(gpu) => Box::new(gpu.margin_predictor(&self.new_ledger(/* budget */ None)?, forest)?),
            None => Box::new(forest),
        })
    }

    /// Copies `explainer` to the GPU, to compute SHAP values there. Returns `None` if this session is on the CPU, or if
    /// the GPU has no room for the copy.
    pub fn shap_device(&self, explainer: &Explainer) -> Result<Option<Box<dyn ShapDevice>>> {
        let Some(gpu) = &self.gpu else { return Ok(None) };
        match gpu.explainer(&self.new_ledger(/* budget */ None)?, explainer) {
            Ok(copy) => Ok(Some(Box::new(copy))),
            Err(Error::Device(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The transfer rate from pinned host memory to the GPU, in bytes per second. `None` for the CPU.
    pub fn upload_rate(&self) -> Result<Option<u64>> {
        self.gpu.as_ref().map(Cuda::upload_rate).transpose()
    }

    /// The device's free memory now. The CUDA context's memory counts as free, as it was before the device was opened.
    pub fn capacity(&self) -> Result<DeviceCapacity> {
        let DeviceInfo { id, name, uuid, context_bytes, .. } = self.info.clone();
        let (context_bytes, host) = (context_bytes.unwrap_or(0), host_memory());
        let host_free_bytes = host.as_ref().ok().map(|host| host.free);
        let free_bytes = match &self.gpu {
            Some(gpu) => gpu.free_bytes()? + context_bytes,
            None => host.map(|host| host.free - host.headroom_bytes())?,
        };
        Ok(DeviceCapacity { id, name, uuid, free_bytes, context_bytes, host_free_bytes })
    }

    fn new_ledger(&self, budget: Option<u64>) -> Result<Ledger> {
        let ledger = Ledger::new(self.available_bytes(budget)?);
        self.remember_ledger(&ledger);
        Ok(ledger)
    }

    fn remember_ledger(&self, ledger: &Ledger) {
        *self.last_ledger.lock().unwrap_or_else(PoisonError::into_inner) = Some(ledger.clone());
    }

    /// Returns the peak memory of the most recent training, even if it failed or was stopped. Resets the peak, so that
    /// runs which share binned data each report their own peak.
    pub fn take_peak_bytes(&self) -> u64 {
        self.last_ledger
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take()
            .map_or(0, |ledger| ledger.take_peak_bytes())
    }

    pub(super) fn device(&self) -> &dyn Device {
        self.gpu.as_ref().map_or(&Cpu, |gpu| gpu)
    }
}

impl RankingDevice for Session {
    fn ranker<'a>(&self, items: &'a Factors, is_item_allowed: Option<&'a [bool]>) -> Result<Box<dyn Ranker + 'a>> {
        self.device().ranker(&self.new_ledger(/* budget */ None)?, items, is_item_allowed)
    }

    fn matrix_engine(&self) -> Result<Engine> {
        Engine::new(self.device(), &self.new_ledger(/* budget */ None)?, Engine::WORK_SPACE_BYTES)
    }
}

/// The CPU's name in [`DeviceInfo`], such as `16 threads`.
pub(super) fn cpu_name() -> String {
    crate::support::units::counted(rayon::current_num_threads() as u64, "thread")
}

/// The error for a choice of several GPUs where only one device can be used.
pub fn several_devices_error(choice: DeviceChoice) -> Error {
    Error::input(format!(
        "{choice} is for training trees with the hothouse command. This takes one device, such as cuda or cuda:0"
    ))
}

/// The error for an unavailable GPU. `reason` is a clause to insert in a sentence.
pub(super) fn no_gpu_error(reason: String) -> Error {
    Error::device(format!("cannot train on a GPU: {reason}. Set device to cpu (--device cpu) to train without one"))
}

impl Engine {
    /// Opens `device`, which is `auto`, `cpu`, `cuda` or `cuda:N`. The engine never holds more than `budget_bytes`
    /// there, or, if that is `None`, more than the device has free now.
    pub fn open(device: &str, budget_bytes: Option<u64>) -> Result<Self> {
        let session = Session::open(device.parse().map_err(Error::input)?)?;
        Self::new(session.device(), &session.new_ledger(budget_bytes)?, Self::WORK_SPACE_BYTES)
    }
}

/// Returns the GPU to use and the reason for choosing it. The error says why no GPU is usable. With no `ordinal`, it
/// chooses the usable GPU with the most free memory.
pub(super) fn choose_gpu(
    cards: &[GpuInfo],
    ordinal: Option<usize>,
    free_bytes: impl Fn(&GpuInfo) -> Option<u64>,
) -> Result<(&GpuInfo, &'static str), String> {
    let requested: Vec<_> = cards.iter().filter(|card| ordinal.is_none_or(|ordinal| ordinal == card.ordinal)).collect();
    let usable: Vec<_> = requested.iter().copied().filter(|card| card.is_supported()).collect();
    // `max_by_key` returns the last of equal values, so reverse to get the first.
    let card_with_most_free_memory = usable.iter().copied().rev().max_by_key(|card| free_bytes(card));
    match (card_with_most_free_memory, requested.first()) {
        (Some(card), _) if ordinal.is_some() => Ok((card, "it was asked for")),
        (Some(card), _) if usable.len() == 1 => Ok((card, "it is the only usable GPU")),
        (Some(card), _) if free_bytes(card).is_some() => Ok((card, "it has the most free memory")),
        (Some(card), _) => Ok((card, "it is the first usable GPU")),
        (None, Some(GpuInfo { name, compute_capability: (major, minor), .. })) => {
            Err(format!("the {name} has compute capability {major}.{minor}, and 7.5 is needed"))
        }
        (None, None) => Err(match cards.len() {
            0 => "the NVIDIA driver finds no GPU".into(),
            1 => "the NVIDIA driver lists only cuda:0".into(),
            count => format!("the NVIDIA driver lists only cuda:0 to cuda:{}", count - 1),
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_emptiest_usable_card_is_chosen_and_each_refusal_has_its_cause() {
        let card = |(ordinal, capability)| GpuInfo {
            ordinal,
            name: "card".into(),
            uuid: String::new(),
            compute_capability: capability,
            multiprocessors: 1,
            total_bytes: 0,
            is_exclusive: false,
            is_integrated: false,
        };
        // Each card is an ordinal and a compute capability.
        let cards = [(0, (7, 0)), (1, (7, 5)), (2, (9, 0))].map(card);
        let chosen = |ordinal, free_bytes: [Option<u64>; 3]| {
            choose_gpu(&cards, ordinal, |card| free_bytes[card.ordinal]).map(|(card, reason)| (card.ordinal, reason))
        };
        assert_eq!(chosen(None, [9, 1, 2].map(Some)), Ok((2, "it has the most free memory")));
        assert_eq!(chosen(None, [None; 3]), Ok((1, "it is the first usable GPU")));
        assert_eq!(chosen(Some(1), [9, 1, 2].map(Some)), Ok((1, "it was asked for")));
        assert_eq!(chosen(Some(0), [None; 3]).unwrap_err(), "the card has compute capability 7.0, and 7.5 is needed");
        assert_eq!(chosen(Some(3), [None; 3]).unwrap_err(), "the NVIDIA driver lists only cuda:0 to cuda:2");
    }
}
