//! Runs training on several MPI ranks. Rank 0 is the run's worker, and the only rank that accesses the store. It
//! broadcasts the config to the others, then the checkpoint to start from, and then each additional model to train.

mod spawn;

use serde::{Deserialize, Serialize};

pub use self::spawn::run_ranks;
use super::out_of_time::PastRowsModel;
use super::stopping::StopRequests;
use crate::cluster::Communicator;
use crate::config::{Config, DeviceChoice};
use crate::data::UnsplitRows;
use crate::engine::backend::{RankDevice, Session, local_rank_count};
use crate::engine::progress::{Observer, Progress, RankLoad};
use crate::engine::rounds::{Checkpoint, Checkpointing, TrainingPosition};
use crate::engine::trees::GrownTrees;
use crate::runs::stages::{Folds, TrainedFold, fit_final, predict_last_fold};
use crate::runs::store::checkpoint::StoredCheckpoint;
use crate::runs::{Record, resolve_tree_defaults};
use crate::support::error::{Error, Result};
use crate::support::warning::{Warning, WarningKind};
use crate::support::{files, units};

pub use spawn::{RANK_COMMAND, save_rank_failure};

/// One rank's device and workload. It is part of the run's record, and therefore a stored format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RankRecord {
    #[serde(flatten)]
    pub rank_device: RankDevice,
    #[serde(flatten)]
    pub load: RankLoad,
}

impl RankRecord {
    /// Such as `cuda:1 on node7: 1,000 rows, 1.20 GiB at the peak, waited 0.4 s, exchanged 3.1 GiB in 1.2 s`.
    pub fn to_text(&self) -> String {
        let (RankDevice { device, host, .. }, load) = (&self.rank_device, self.load);
        let (peak_size, exchanged_size) = (units::bytes(load.peak_bytes), units::bytes(load.exchanged_bytes));
        let (wait_time, exchange_time) = (units::seconds(load.wait_seconds), units::seconds(load.exchange_seconds));
        let rows = units::counted(load.rows, "row");
        format!(
            "{device} on {host}: {rows}, {peak_size} at the peak, waited {wait_time}, \
             exchanged {exchanged_size} in {exchange_time}"
        )
    }
}

impl Record {
    pub(super) fn record_rank_loads(&mut self, loads: &[RankLoad]) {
        self.per_rank.iter_mut().zip(loads).for_each(|(rank, load)| rank.load = *load);
    }
}

/// The message with which rank 0 tells the other ranks what to train next, after the run's first model.
#[derive(Serialize, Deserialize)]
pub enum FitRequest {
    /// Cross-validation. Holds the last fold's result if that fold need not be trained again.
    Folds(Option<Box<TrainedFold>>),
    /// The model for the out-of-time score.
    OutOfTime,
    /// The final fit, which trains again with the validation rows included.
    Final { rounds: u32 },
}

/// The number of ranks that a worker must start if no MPI launcher did. `None` if the config asks for only one.
pub fn rank_count_to_start(config: &Config) -> Result<Option<usize>> {
    let rank_count = local_rank_count(&config.memory_plan_params())?;
    if rank_count <= 1 {
        return Ok(None);
    }
    check_supports_ranks(config)?;
    Ok(Some(rank_count))
}

/// The config with which a run that trains in a single process requests its device and plans its memory. If an MPI
/// launcher started only one rank, the config's `ranks` is ignored, and that rank uses the first of the config's GPUs.
pub fn single_process_config(config: &Config, has_mpi_launcher: bool) -> Config {
    let device = match config.device {
        DeviceChoice::SeveralGpus(gpus) if has_mpi_launcher => DeviceChoice::Cuda(gpus.first()),
        device => device,
    };
    let mut single_process = config.clone();
    (single_process.device, single_process.ranks) = (device, config.ranks.filter(|_| !has_mpi_launcher));
    single_process
}

/// A warning if an MPI launcher started one rank, and the config asks for more.
pub fn ignored_ranks_warning(config: &Config, communicator: Option<&Communicator>) -> Option<Warning> {
    let requested_ranks = communicator
        .filter(|communicator| communicator.is_single_rank())
        .and_then(|_| local_rank_count(&config.memory_plan_params()).ok())
        .filter(|&ranks| ranks > 1)?;
    let text = format!(
        "the config asks for {requested_ranks} ranks, but the launcher started 1, so the run uses one device. \
         Give the launcher -n {requested_ranks}, or run without it"
    );
    Some(Warning::new(WarningKind::Setting, text))
}

/// Refuses a config that asks for several ranks. `work_name` names the work that cannot be distributed.
pub fn require_single_rank(config: &Config, work_name: &str) -> Result<()> {
    if local_rank_count(&config.memory_plan_params())? == 1 { Ok(()) } else { Err(single_rank_error(work_name)) }
}

fn single_rank_error(work_name: &str) -> Error {
    Error::input(format!("{work_name} cannot be spread over several ranks yet. Give it one device, and unset ranks"))
}

fn check_supports_ranks(config: &Config) -> Result<()> {
    if config.is_ensemble() {
        return Err(single_rank_error("an ensemble"));
    }
    if !config.model.kind.descriptor().supports_mpi {
        let kind = config.model.kind.name();
        return Err(Error::input(format!("{kind} cannot train on several ranks yet: only trees can. Use one device")));
    }
    let piped_path =
        [&config.data.path].into_iter().chain(&config.data.valid).find(|path| files::is_pipe_or_stdin(path));
    piped_path.map_or(Ok(()), |path| {
        Err(Error::input(format!("{} can be read by only one rank. Save it to a file", path.display())))
    })
}

/// Opens rank 0's device and tells the other ranks to open theirs. The launcher has allocated the devices, so no rank
/// waits in the store's queue for one.
pub fn open_as_rank_zero(communicator: &Communicator, config: &Config, record: &mut Record) -> Result<Session> {
    check_supports_ranks(config)?;
    if record.tune.is_some() {
        return Err(single_rank_error("tune"));
    }
    communicator.broadcast(&config.to_toml())?;
    let (session, rank_devices) = Session::open_distributed(config.device, communicator)?;
    record.set_device(session.info().clone());
    record.per_rank =
        rank_devices.into_iter().map(|rank_device| RankRecord { rank_device, ..RankRecord::default() }).collect();
    Ok(session)
}

/// Sends the other ranks the checkpoint to resume from, or `None` for a new run.
pub fn broadcast_checkpoint(communicator: &Communicator, checkpoint: Option<&StoredCheckpoint>) -> Result<()> {
    communicator.broadcast(&checkpoint.map(|checkpoint| (&checkpoint.position, &checkpoint.trees)))
}

/// The main loop of every rank except 0. It returns only when a rank leaves the job, with the reason as its error.
pub fn run_as_follower_rank(communicator: &Communicator) -> Result<std::convert::Infallible> {
    // Only rank 0 watches the run's stop file. This rank listens only for signals.
    let no_stop_file = std::path::PathBuf::new();
    let stop = StopRequests::install_signal_handlers(no_stop_file)?;
    let mut config = Config::from_toml(&communicator.receive_broadcast::<String>()?)?;
    let (session, _) = Session::open_distributed(config.device, communicator)?;
    let observer = &mut SignalObserver(&stop);
    let rows = UnsplitRows::read_distributed(&config, communicator, &mut |_| {
        if stop.is_requested() { Err(Error::Interrupted) } else { Ok(()) }
    })?;
    // Train the run's first model, which is its last cross-validation fold. The block frees that fold's data.
    {
        let loaded = rows.build_fold(rows.fold_count() - 1)?;
        resolve_tree_defaults(&loaded, &mut config);
        let checkpoint = communicator
            .receive_broadcast::<Option<(TrainingPosition, GrownTrees)>>()?
            .map(|(position, state)| Checkpoint { position, state });
        let (data, params) = (&loaded.dataset, config.tree_params());
        let binned = session.bin(data, &params, observer)?;
        let (model, outcome) = session.boost(
            &binned,
            data,
            &params,
            Checkpointing { resume_from: checkpoint, save_to: None },
            observer,
        )?;
        // Only rank 0 keeps the validation predictions, but every rank must take part in computing them.
        predict_last_fold(&session, &loaded, &binned, &params, &model, &outcome).transpose()?;
    }
    loop {
        match communicator.receive_broadcast()? {
            FitRequest::Folds(last_fold) => {
                Folds::new(&rows, &session).validate(&config, last_fold.map(|fold| *fold), &mut |_| {}, observer)?;
            }
            FitRequest::Final { rounds } => {
                drop(fit_final(&mut Folds::new(&rows, &session), &config.for_final_fit(rounds), observer)?)
            }
            // A failure is ignored here: rank 0 sees it too, and continues without the score.
            FitRequest::OutOfTime => drop(PastRowsModel::train(&rows, &config, &session, observer, &mut |_| Ok(()))),
        }
    }
}

/// Ignores progress, and stops training when this rank is signalled.
struct SignalObserver<'a>(&'a StopRequests);

impl Observer for SignalObserver<'_> {
    fn report(&mut self, _: Progress) {}

    fn should_stop(&self) -> bool {
        self.0.is_requested()
    }
}
