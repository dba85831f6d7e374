//! `hothouse train`: trains one run, in the foreground or in the background.

use super::config_args::ConfigArgs;
use super::progress_bar::TerminalProgressBar;
use super::{Context, output, show};
use crate::runs::Record;
use crate::service::train::{TrainRequest, create_run};
use crate::support::error::{Error, Result};

const EXAMPLES: &str = "\
Examples:
  hothouse train demo:flights --target arr_delay
  hothouse train sales.csv --target revenue --set model.max_depth=8 --set data.drop=id,notes
  hothouse train sales.csv --target revenue --set split.method=time --set split.column=day
  hothouse train policies.csv --target claims --set data.exposure=years
  hothouse train orders.csv --user customer --item product --value quantity
  hothouse train sales.toml --device cuda --detach";

/// Train a model. Ctrl-C stops it and keeps the model so far
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    config_args: ConfigArgs,
    /// Train in the background, and return when the first round begins or the run is queued
    #[arg(long)]
    detach: bool,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let config = args.config_args.config()?;
    if config.is_sweep() {
        output::note("This trains one run and ignores [sweep]. `hothouse sweep` runs the sweep");
    }
    start(TrainRequest::New(&config), args.detach, context)
}

/// Trains a run in the foreground or, with `detach`, hands it to a background worker.
pub fn start(request: TrainRequest, detach: bool, context: &Context) -> Result<()> {
    if !detach {
        return train_in_foreground(request, context).map(drop);
    }
    let run = create_run(&context.store()?, request)?;
    if let Err(error) = context.require_single_rank("--detach") {
        // `create_run` has already stored the run, so that must be undone.
        return Err(run.undo_launch(error));
    }
    let record = run.detach_when_started()?;
    show::print(&record, context)?;
    if record.status.is_queued_or_running() {
        output::note(&show::background_run_hint(&record.id));
    }
    Ok(())
}

/// Trains with a progress bar, and prints the run even if it was interrupted.
pub fn train_in_foreground(request: TrainRequest, context: &Context) -> Result<Record> {
    let run = create_run(&context.store()?, request)?;
    let result = run.train_in_foreground(context.mpi_communicator.as_ref(), &mut TerminalProgressBar::new())?;
    show::print(&result.record, context)?;
    if result.interrupted { Err(Error::Interrupted) } else { Ok(result.record) }
}
