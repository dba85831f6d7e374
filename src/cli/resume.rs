//! `hothouse resume`: continues a training run or a hyperparameter sweep from where it stopped.

use super::{Context, RUN_OR_SWEEP_HELP, sweep, train};
use crate::config::DeviceChoice;
use crate::runs::{EntryId, Sweep};
use crate::service::sweep::{SweepRequest, create as create_sweep};
use crate::service::train::TrainRequest;
use crate::support::error::Result;

const EXAMPLES: &str = "\
Examples:
  hothouse resume last
  hothouse resume 0007 --set model.rounds=2000
  hothouse resume s001 --detach";

/// Continue a run or a sweep that was stopped or killed, or extend a finished run
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[arg(help = RUN_OR_SWEEP_HELP)]
    run: String,
    /// Change model.rounds, eval.early_stopping, a setting of the memory section, or the path of data that has moved
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// auto, cpu, cuda, cuda:N, or for trees cuda:0,1 or cuda:all. It also clears the ranks setting, which is the number of MPI processes [default: the config's]
    #[arg(long)]
    device: Option<DeviceChoice>,
    /// Train in the background, and return when the next round begins
    #[arg(long)]
    detach: bool,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let store = context.store()?;
    let (device, changes) = (args.device, args.set.as_slice());
    // An id must be given in full. The name `last` may mean a sweep, provided that the sweep can be resumed.
    match store.find_run_or_sweep_without_prefix(&args.run, Sweep::can_resume)? {
        EntryId::Run(id) => train::start(TrainRequest::Resume { id: &id, device, changes }, args.detach, context),
        EntryId::Sweep(id) => {
            // A sweep cannot be distributed over several MPI ranks.
            context.require_single_rank("a sweep")?;
            sweep::start(create_sweep(&store, SweepRequest::Resume { id: &id, device, changes })?, args.detach, context)
        }
    }
}
