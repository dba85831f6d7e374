//! `hothouse stop`: stops a run or a sweep, and waits for it to end.

use super::{Context, RUN_OR_SWEEP_HELP, output, show, sweep};
use crate::runs::is_sweep_id;
use crate::support::error::Result;

/// Stop a run or a sweep, and wait until its model is saved. If it is queued, it is removed from the queue
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hothouse stop last")]
pub struct Args {
    #[arg(help = RUN_OR_SWEEP_HELP)]
    run: String,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let store = context.store()?;
    // An id must be given in full. The name `last` may mean a sweep, but only one that is queued or running.
    let id = store.find_run_or_sweep_without_prefix(&args.run, |sweep| sweep.status.is_queued_or_running())?;
    if !store.status(&id)?.is_queued_or_running() {
        output::note(&format!("{} {id} had already ended", if is_sweep_id(&id) { "Sweep" } else { "Run" }));
    }
    store.request_stop(&id)?;
    // Both waits last until the run or the sweep has ended.
    if is_sweep_id(&id) {
        return sweep::print(&store.wait_for_sweep(&id, /* stop_waiting_early */ |_| false)?, context);
    }
    show::print(&store.wait(&id, /* stop_waiting_early */ |_| false)?, context)
}
