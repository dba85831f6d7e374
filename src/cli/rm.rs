//! `hothouse rm`: deletes training runs and hyperparameter sweeps from the store.

use super::{Context, RUN_OR_SWEEP_HELP, output};
use crate::runs::run_or_sweep_noun;
use crate::support::error::Result;

/// Delete runs that have ended, with their models, or sweeps with their trials
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hothouse rm 0003 0004")]
pub struct Args {
    #[arg(help = RUN_OR_SWEEP_HELP, value_name = "RUN", required = true)]
    runs: Vec<String>,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let store = context.store()?;
    // Look every run up first, so that a typo deletes nothing and `last` means the same run throughout.
    let ids = args.runs.iter().map(|run| store.find_unique_run_or_sweep(run)).collect::<Result<Vec<_>>>()?;
    let mut deleted = Vec::new();
    store.remove(&ids, &mut |id| {
        output::note(&format!("Deleted {} {id}", run_or_sweep_noun(id)));
        deleted.push(id.to_owned());
    })?;
    if context.json { output::print_json(&serde_json::json!({ "deleted": deleted })) } else { Ok(()) }
}
