//! Runs training on several MPI ranks. Rank 0 is the run's worker, and the only rank that accesses the store. It
//! broadcasts the config to the others, then the checkpoint to start from, and then each additional model to train.

mod spawn;

use serde::{Deserialize, Serialize};

pub use self::spawn::run_ranks;
use super::latest::EarlierModel;
use super::stopping::StopRequests;
use crate::cluster::Communicator;
use crate::config::{Config, DeviceChoice};
use crate::data::UnsplitRows;
use crate::engine::backend::{RankDevice, Session, local_ranks};
use crate::engine::progress::{Observer, Progress, RankLoad};
use crate::engine::rounds::{Checkpoint, Checkpointing, Position};
use crate::engine::trees::GrownTrees;
use crate::runs::stages::{Folds, TrainedFold, fit_final, predict_last_fold};
use crate::runs::store::checkpoint::StoredCheckpoint;
use crate::runs::{Record, resolve_tree_defaults};
use crate::support::error::{Error, Result};
use crate::support::warning::{Warning, WarningKind};
use crate::support::{files, units};

pub use spawn::{RANK_COMMAND, save_rank_failure};

/// One rank's device and load. It is part of the run's record, and therefore a stored format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Rank {
    #[serde(flatten)]
    pub rank_device: RankDevice,
    #[serde(flatten)]
    pub load: RankLoad,
}

impl Rank {
    /// Such as `cuda:1 on node7: 1,000 rows, 1.20 GiB at the peak, waited 0.4 s, exchanged 3.1 GiB in 1.2 s`.
    pub fn to_text(&self) -> String {
        let (RankDevice { device, host, .. }, load) = (&self.rank_device, self.load);
        let ([peak, sent], [waited, sending]) = (
            [load.peak_bytes, load.exchanged_bytes].map(units::bytes),
            [load.wait_seconds, load.exchange_seconds].map(units::seconds),
        );
        let rows = units::counted(load.rows, "row");
        format!("{device} on {host}: {rows}, {peak} at the peak, waited {waited}, exchanged {sent} in {sending}")
    }
}

impl Record {
    pub(super) fn note_loads(&mut self, loads: &[RankLoad]) {
        self.per_rank.iter_mut().zip(loads).for_each(|(rank, load)| rank.load = *load);
    }
}

/// An additional model that rank 0 tells the other ranks to train after the run's own.
#[derive(Serialize, Deserialize)]
pub enum ExtraFit {
    /// Cross-validation, with the last fold if it need not be trained again.
    Folds(Option<Box<TrainedFold>>),
    Latest,
    Final {
        rounds: u32,
    },
}

/// The number of ranks that a standalone worker must start, if the config asks for more than one.
pub fn to_start(config: &Config) -> Result<Option<usize>> {
    Some(local_ranks(&config.plan_params())?)
        .filter(|&ranks| ranks > 1)
        .map(|ranks| check(config).map(|()| ranks))
        .transpose()
}

/// The config used to queue and plan a single process. An MPI launcher with one rank overrides the config's `ranks`,
/// and that rank uses the first of the config's GPUs.
pub fn alone(config: &Config, is_launched: bool) -> Config {
    let device = match config.device {
        DeviceChoice::Several(gpus) if is_launched => DeviceChoice::Cuda(gpus.first()),
        device => device,
    };
    let mut alone = config.clone();
    (alone.device, alone.ranks) = (device, config.ranks.filter(|_| !is_launched));
    alone
}

/// A warning if an MPI launcher started one rank, and the config asks for more.
pub fn overruled_warning(config: &Config, communicator: Option<&Communicator>) -> Option<Warning> {
    let requested_ranks = communicator
        .filter(|communicator| communicator.is_single_rank())
        .and_then(|_| local_ranks(&config.plan_params()).ok())
        .filter(|&ranks| ranks > 1)?;
    let text = format!(
        "the config asks for {requested_ranks} ranks, but the launcher started 1, so the run uses one device. \
         Give the launcher -n {requested_ranks}, or run without it"
    );
    Some(Warning::new(WarningKind::Setting, text))
}

/// Refuses a config that asks for several ranks. `what` names the work that cannot have them.
pub fn check_one_rank(config: &Config, what: &str) -> Result<()> {
    if local_ranks(&config.plan_params())? == 1 { Ok(()) } else { Err(needs_one_rank(what)) }
}

fn needs_one_rank(what: &str) -> Error {
    Error::input(format!("{what} cannot be spread over several ranks yet. Give it one device, and unset ranks"))
}

fn check(config: &Config) -> Result<()> {
    if config.is_ensemble() {
        return Err(needs_one_rank("an ensemble"));
    }
    if !config.model.kind.descriptor().supports_ranks {
        let kind = config.model.kind.name();
        return Err(Error::input(format!("{kind} cannot train on several ranks yet: only trees can. Use one device")));
    }
    let stream = [&config.data.path].into_iter().chain(&config.data.valid).find(|path| files::is_stream(path));
    stream.map_or(Ok(()), |path| {
        Err(Error::input(format!("{} can be read by only one rank. Save it to a file", path.display())))
    })
}

/// Opens rank 0's device and tells the other ranks to open theirs. The launcher has allocated the devices, so no rank
/// uses the queue.
pub fn lead(communicator: &Communicator, config: &Config, record: &mut Record) -> Result<Session> {
    check(config)?;
    if record.tune.is_some() {
        return Err(needs_one_rank("tune"));
    }
    communicator.broadcast(&config.to_toml())?;
    let (session, rank_devices) = Session::open_distributed(config.device, communicator)?;
    record.set_device(session.info().clone());
    record.per_rank = rank_devices.into_iter().map(|rank_device| Rank { rank_device, ..Rank::default() }).collect();
    Ok(session)
}

pub fn tell_start(communicator: &Communicator, from: Option<&StoredCheckpoint>) -> Result<()> {
    communicator.broadcast(&from.map(|from| (&from.position, &from.trees)))
}

/// The main loop of every rank except 0. It returns only when a rank leaves the job, with the reason as its error.
pub fn follow(communicator: &Communicator) -> Result<std::convert::Infallible> {
    let stop = StopRequests::listen(Default::default())?;
    let mut config = Config::from_toml(&communicator.receive_broadcast::<String>()?)?;
    let (session, _) = Session::open_distributed(config.device, communicator)?;
    let observer = &mut SignalObserver(&stop);
    let rows = UnsplitRows::read_distributed(&config, communicator, &mut |_| {
        if stop.is_requested() { Err(Error::Interrupted) } else { Ok(()) }
    })?;
    {
        let loaded = rows.fold(rows.folds() - 1)?;
        resolve_tree_defaults(&loaded, &mut config);
        let from = communicator
            .receive_broadcast::<Option<(Position, GrownTrees)>>()?
            .map(|(position, state)| Checkpoint { position, state });
        let (data, params) = (&loaded.dataset, config.tree_params());
        let binned = session.bin(data, &params, observer)?;
        let (model, outcome) = session.boost(&binned, data, &params, Checkpointing { from, sink: None }, observer)?;
        predict_last_fold(&session, &loaded, &binned, &params, &model, &outcome).transpose()?;
    }
    loop {
        match communicator.receive_broadcast()? {
            ExtraFit::Folds(last_fold) => {
                Folds::new(&rows, &session).validate(&config, last_fold.map(|grown| *grown), &mut |_| {}, observer)?;
            }
            ExtraFit::Final { rounds } => {
                drop(fit_final(&mut Folds::new(&rows, &session), &config.for_final_fit(rounds), observer)?)
            }
            // A failure is ignored here: rank 0 sees it too, and continues without the score.
            ExtraFit::Latest => drop(EarlierModel::train(&rows, &config, &session, observer, &mut |_| Ok(()))),
        }
    }
}

struct SignalObserver<'a>(&'a StopRequests);

impl Observer for SignalObserver<'_> {
    fn report(&mut self, _: Progress) {}

    fn should_stop(&self) -> bool {
        self.0.is_requested()
    }
}
