//! `hothouse replay`: retrains a run and checks that the model is reproduced.

use std::path::Path;
use std::process::ExitCode;

use super::{Context, train};
use crate::config::{DeviceChoice, is_config_file};
use crate::service::train::TrainRequest;
use crate::support::error::{Error, Result};

const MODELS_DIFFER_EXIT_CODE: u8 = 4;

/// Train a run's config again, to the round that it reached, and compare the models
#[derive(clap::Args)]
#[command(
    after_help = "Exits 4 if the models differ. On another device, a recommender only has to match within a tolerance.\n\nExamples:\n  hothouse replay last --device cpu\n  hothouse replay sales.toml --set data.path=~/data/sales.csv"
)]
pub struct Args {
    /// A run's id or name, `last`, or a config (.toml) that `export` wrote in any store
    #[arg(value_name = "RUN|CONFIG")]
    run: String,
    /// Say where the data is now: data.path=PATH or data.valid=PATH
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// auto, cpu, cuda, cuda:N, or for trees cuda:0,1 or cuda:all. It also clears the ranks setting, which is the number of MPI processes [default: the run's own, if this machine has it]
    #[arg(long)]
    device: Option<DeviceChoice>,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let (path, device, path_overrides) = (Path::new(&args.run), args.device, &args.set[..]);
    let stored_run_id = if is_config_file(path) { None } else { Some(context.store()?.find_run(&args.run)?) };
    let request = match &stored_run_id {
        Some(id) => TrainRequest::Replay { id, device, path_overrides },
        None => TrainRequest::ReplayConfig { path, device, path_overrides },
    };
    match train::train_in_foreground(request, context)?.did_replay_reproduce_original() {
        Some(true) => Ok(ExitCode::SUCCESS),
        Some(false) => Ok(ExitCode::from(MODELS_DIFFER_EXIT_CODE)),
        // Another process stopped the replay, so there is no verdict. Exit code 0 would claim that the models match.
        None => Err(Error::Interrupted),
    }
}
