//! `hothouse show`: prints a run's summary. Other commands use it to print their run too.

use serde::Serialize;

use super::{Context, RUN_OR_SWEEP_HELP, output, sweep, tune};
use crate::runs::{EntryId, Record, RunJson, SearchReport, summary};
use crate::support::error::Result;

/// Show one run: its status, scores, times and memory. Or show a sweep's leaderboard
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hothouse show last --json")]
pub struct Args {
    #[arg(help = RUN_OR_SWEEP_HELP)]
    run: String,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let store = context.store()?;
    match store.find_run_or_sweep(&args.run)? {
        EntryId::Run(id) => print(&store.record(&id)?, context),
        EntryId::Sweep(id) => sweep::print(&store.sweep(&id)?, context),
    }
}

pub fn print(run: &Record, context: &Context) -> Result<()> {
    #[derive(Serialize)]
    struct RunWithSearchJson<'a> {
        #[serde(flatten)]
        run: RunJson<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        search: Option<SearchReport>,
    }
    // A run that `hothouse tune` made also has a report of its hyperparameter search.
    let search = SearchReport::of_tuned_run(&context.store()?, run)?.filter(|search| !search.trials.is_empty());
    if context.json {
        return output::print_json(&RunWithSearchJson { run: RunJson(run), search });
    }
    let fields = summary::full_fields(run, &context.store()?).into_iter();
    let warnings = run.warnings.iter().map(|warning| ("warning", warning.to_string()));
    let summary_text =
        output::labelled_values(fields.chain(warnings).map(|(label, field_text)| (label, Some(field_text))));
    match search {
        Some(search) => output::print(&format!("{summary_text}\n{}", tune::leaderboard(&search))),
        None => output::print(&summary_text),
    }
}

/// The hint that tells the user how to watch or stop a run in the background.
pub fn background_run_hint(id: &str) -> String {
    format!("Follow it with `hothouse` or `hothouse show {id}`; end it with `hothouse stop {id}`")
}
