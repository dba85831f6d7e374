//! Dispatches a command that `mpirun` or `srun` may have started as several MPI ranks. Rank 0 runs the command, and the
//! other ranks only take part in training.

use std::process::ExitCode;

use super::{Cli, Command, Context, report_error};
use crate::cluster::{Communicator, MPI_LIBRARY_VARIABLE, MpiJob, MpiLaunch};
use crate::runs;
use crate::support::error::{Error, Result};

pub fn join_mpi_and_dispatch(mut cli: Cli) -> Result<ExitCode> {
    let launch = MpiLaunch::detect();
    let Some(launch) = launch.as_ref().filter(|launch| launch.rank_count != Some(1)) else {
        // Either no launcher (`mpirun` or `srun`) was used, or it started only this process. In the second case, the
        // command gets the default communicator, which has a single rank.
        cli.context.mpi_communicator = launch.is_some().then(Communicator::default);
        return super::dispatch(cli);
    };
    // If a run's background worker started this rank, the worker expects to find the rank's error in the store.
    let worker_store_and_run_id = match &cli.command {
        Some(Command::MpiRank { id }) => Some((cli.context.store()?, id.clone())),
        _ => None,
    };
    // The closure is called if the other ranks do not join in time, and ends this process.
    let job = MpiJob::join(launch, move |error| {
        if let Some((store, id)) = worker_store_and_run_id {
            runs::save_rank_failure(&store, &id, &error);
        }
        report_error(error.clone());
        // MPI's exit handlers could wait for the missing ranks, so skip them.
        signal_hook::low_level::exit(error.exit_code().into())
    })?;
    let _span = tracing::info_span!("rank", number = job.communicator.rank()).entered();
    if job.communicator.rank() > 0 {
        // A follower (any rank but 0) loops until some rank leaves the job, and always returns the reason as an `Err`.
        // It then exits with success, since rank 0 reports any error, and rank 0's exit code is the job's.
        let Err(stop_reason) = runs::run_as_follower_rank(&job.communicator);
        return job.leave(Some(&stop_reason)).map(|()| ExitCode::SUCCESS);
    }
    cli.context.mpi_communicator = Some(job.communicator.clone());
    let is_training_command = matches!(
        cli.command,
        Some(Command::Train(_) | Command::Resume(_) | Command::Replay(_) | Command::Refit(_) | Command::MpiRank { .. })
    );
    let rank_count_check = if is_training_command { Ok(()) } else { cli.context.require_single_rank("this command") };
    let result = rank_count_check.and_then(|()| super::dispatch(cli));
    // Report the error before leaving the job, since a launcher may kill this rank as soon as another exits.
    let exit_code = result.clone().unwrap_or_else(report_error);
    // Leaving tells the other ranks how this one ended. It fails only if one of them has stopped responding.
    match (job.leave(result.as_ref().err()), result) {
        (Err(lost_rank_error), Ok(_)) => Err(lost_rank_error),
        _ => Ok(exit_code),
    }
}

impl Context {
    /// Fails if a launcher has started several ranks. `operation` names what cannot be distributed, for the message.
    pub fn require_single_rank(&self, operation: &str) -> Result<()> {
        if self.mpi_communicator.as_ref().is_none_or(Communicator::is_single_rank) {
            return Ok(());
        }
        Err(Error::input(format!(
            "{operation} cannot be spread over several ranks: only train, resume, replay and refit can, for one run in \
             the foreground. Run it without the launcher, or once in each task with {MPI_LIBRARY_VARIABLE}=off"
        )))
    }
}
