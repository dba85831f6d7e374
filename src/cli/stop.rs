//! `hothouse stop`

use super::{Context, RUN_HELP, output, show};
use crate::error::Result;

/// Stop a run, and wait until its model is saved
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hothouse stop last")]
pub struct Args {
    #[arg(help = RUN_HELP)]
    run: String,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let store = context.store()?;
    let id = store.find(&args.run)?;
    if !store.record(&id)?.status.is_active() {
        output::note(&format!("Run {id} had already ended"));
    }
    store.request_stop(&id)?;
    show::print(&store.wait(&id, |_| false)?, context)
}
