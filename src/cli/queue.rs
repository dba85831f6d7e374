//! `hothouse queue`: lists and reorders the runs and sweeps that are waiting for a device.

use clap::Subcommand;

use super::{Context, RUN_OR_SWEEP_HELP, output};
use crate::runs::{Queue, QueueMove, WaitingEntry, is_sweep_id};
use crate::support::error::Result;
use crate::support::units;

/// List the runs and sweeps that are waiting for a device, or reorder them. To cancel one, use `hothouse stop`
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hothouse queue\n  hothouse queue first 0012")]
pub struct Args {
    #[command(subcommand)]
    change: Option<Change>,
}

#[derive(Subcommand)]
enum Change {
    /// Move it to the front
    First(MoveArgs),
    /// Move it one place forward
    Up(MoveArgs),
    /// Move it one place back
    Down(MoveArgs),
    /// Move it to the back
    Last(MoveArgs),
}

#[derive(clap::Args)]
struct MoveArgs {
    #[arg(help = RUN_OR_SWEEP_HELP)]
    run: String,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let store = context.store()?;
    if let Some(change) = args.change {
        let (direction, MoveArgs { run }) = match change {
            Change::First(move_args) => (QueueMove::First, move_args),
            Change::Up(move_args) => (QueueMove::Up, move_args),
            Change::Down(move_args) => (QueueMove::Down, move_args),
            Change::Last(move_args) => (QueueMove::Last, move_args),
        };
        // This finds a run or a sweep, by its full id or its name. If the user typed `last` in place of an id, that can
        // mean a sweep only if the sweep is queued or running.
        let id = store.find_run_or_sweep_without_prefix(&run, |sweep| sweep.status.is_queued_or_running())?;
        Queue::of(&store).reorder(&id, direction)?;
    }
    let queue = Queue::of(&store).waiting();
    if context.json {
        return output::print_json(&queue);
    }
    if queue.is_empty() {
        return output::print("Nothing is waiting");
    }
    let row = |WaitingEntry { id, needed_bytes, reason }| {
        let name = if is_sweep_id(&id) {
            store.sweep(&id).map(|sweep| sweep.name)
        } else {
            store.record(&id).map(|record| record.name)
        };
        vec![
            id,
            name.unwrap_or_default(),
            needed_bytes.map(units::bytes).unwrap_or_default(),
            reason.unwrap_or_default(),
        ]
    };
    output::print(&output::table(
        &["id", "name", "needs", "waits because"],
        queue.into_iter().map(row),
        /* right_aligned */ &[2],
    ))
}
