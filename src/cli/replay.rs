//! `hothouse replay`

use std::process::ExitCode;

use super::{Context, RUN_HELP, train};
use crate::config::DeviceChoice;
use crate::service::train::TrainRequest;
use crate::support::error::{Error, Result};

const DIFFERS: u8 = 4;

/// Train a run's config again, to the round that it reached, and compare the models
#[derive(clap::Args)]
#[command(
    after_help = "Exits 4 if the models differ. On another device, a factorization only has to be close.\n\nExample:\n  hothouse replay last --device cpu"
)]
pub struct Args {
    #[arg(help = RUN_HELP)]
    run: String,
    /// auto, cpu, cuda, cuda:N, or for trees cuda:0,1 or cuda:all. It also unsets ranks [default: the run's own, if this machine has it]
    #[arg(long)]
    device: Option<DeviceChoice>,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let id = context.store()?.find(&args.run)?;
    let replay = TrainRequest::Replay { id: &id, device: args.device };
    match train::in_foreground(replay, context)?.is_reproduced() {
        Some(true) => Ok(ExitCode::SUCCESS),
        Some(false) => Ok(ExitCode::from(DIFFERS)),
        // The replay was stopped by another process. Exit code 0 would claim that the models are identical.
        None => Err(Error::Interrupted),
    }
}
