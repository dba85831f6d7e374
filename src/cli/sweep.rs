//! `hothouse sweep` and `hothouse sweeps`: run and list hyperparameter sweeps, in which each trial is a training run.
//! Other commands also use this file to print a sweep.

use chrono::Local;
use serde::Serialize;

use super::config_args::ConfigArgs;
use super::progress_bar::TerminalProgressBar;
use super::{Context, output, show};
use crate::runs::{
    NewSweep, Record, RunDifference, RunJson, SearchReport, Sweep, count_runs_not_worse, differences_from_first,
    summary, winner_verdict_text,
};
use crate::service::sweep::{SweepRequest, create as create_sweep};
use crate::support::error::{Error, Result};
use crate::support::units;

const EXAMPLES: &str = "\
Examples:
  hothouse sweep flights.toml
  hothouse sweep sales.csv --target revenue --over model.max_depth=4,6,8 --over model.l2=1,10
  hothouse sweep sales.toml --over 'model.learning_rate=log 0.01..0.3' --set sweep.trials=50
  hothouse predict last/best new.csv";

/// Train the trials of a config's sweep section, and rank them. Ctrl-C stops it, and the same command resumes it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    config_args: ConfigArgs,
    /// Sweep a setting over a list (4,6,8), a range (0.5..1) or a log range (log 0.01..0.3)
    #[arg(long, value_name = "KEY=VALUES")]
    over: Vec<String>,
    /// Start a new sweep, even if an interrupted sweep has this config
    #[arg(long)]
    fresh: bool,
    /// Run in the background, and return when the data has been read
    #[arg(long)]
    detach: bool,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (store, mut config) = (context.store()?, args.config_args.config()?);
    args.over.iter().try_for_each(|assignment| config.add_sweep_axis(assignment))?;
    let request = if args.fresh { SweepRequest::New(&config) } else { SweepRequest::ResumeOrNew(&config) };
    let sweep = create_sweep(&store, request)?;
    if let Some(id) = sweep.resumed_id() {
        output::note(&format!("Resuming sweep {id}, which has this config. --fresh starts a new one"));
    }
    start(sweep, args.detach, context)
}

pub fn start(sweep: NewSweep, detach: bool, context: &Context) -> Result<()> {
    if detach {
        let sweep = sweep.detach_when_started()?;
        return print(&sweep, context).map(|()| output::note(&show::background_run_hint(&sweep.id)));
    }
    let (sweep, interrupted) = sweep.run_in_foreground(&mut TerminalProgressBar::new())?;
    if context.json {
        output::print_json(&RunJson::list(&context.store()?.trials(&sweep.id)?))?;
    } else {
        print(&sweep, context)?;
    }
    if interrupted { Err(Error::Interrupted) } else { Ok(()) }
}

/// Prints the sweep's summary and its leaderboard.
pub fn print(sweep: &Sweep, context: &Context) -> Result<()> {
    #[derive(Serialize)]
    struct SweepWithRunsJson<'a> {
        #[serde(flatten)]
        sweep: &'a Sweep,
        runs: Vec<RunJson<'a>>,
        /// How the trials compare with the default settings, and which settings matter most.
        search: Option<SearchReport>,
        /// How each trial's score differs from the best trial's.
        differences: &'a [RunDifference],
        /// The best trial, if it is clearly better than each other ranked trial.
        winner: Option<&'a str>,
    }
    // The trials are in leaderboard order, best first.
    let runs = context.store()?.trials(&sweep.id)?;
    let differences = differences_from_first(&context.store()?, &runs);
    let search = SearchReport::of_sweep(sweep, &runs);
    // A trial is within noise of the best trial if it is not significantly worse.
    let within_noise_count = count_runs_not_worse(&differences);
    if context.json {
        let has_clear_winner = within_noise_count == Some(0);
        let winner = runs.first().filter(|_| has_clear_winner).map(|run| run.id.as_str());
        return output::print_json(&SweepWithRunsJson {
            sweep,
            runs: RunJson::list(&runs),
            search,
            differences: &differences,
            winner,
        });
    }
    let summary_text = summary_text(sweep, &runs, search.as_ref(), within_noise_count);
    let leaderboard = if runs.is_empty() { String::new() } else { leaderboard_table(sweep, &runs, &differences) };
    output::print(&format!("{summary_text}\n{leaderboard}"))
}

/// The labelled lines above the leaderboard. `runs` are the sweep's trials.
fn summary_text(
    sweep: &Sweep,
    runs: &[Record],
    report: Option<&SearchReport>,
    within_noise_count: Option<u32>,
) -> String {
    let Sweep { id, name, best: best_run_id, trials: planned_trial_count, waiting: waiting_reason, .. } = sweep;
    let (status, method) = (summary::status_text(sweep.status, waiting_reason.as_deref()), sweep.method.name());
    let best_run = runs.iter().find(|run| Some(&run.id) == best_run_id.as_ref());
    let best_run_note =
        if best_run.is_some() { format!("also called {id}/best") } else { "which has been deleted".to_owned() };
    output::labelled_values([
        ("sweep", Some(format!("{id} {name}"))),
        ("status", Some(format!("{status}, {} of {planned_trial_count} trials, {method}", runs.len()))),
        ("error", sweep.error.as_ref().map(|failure| failure.message.clone())),
        ("failed", runs.iter().find_map(|run| Some(format!("run {}: {}", run.id, run.error.as_ref()?.message)))),
        ("best", best_run_id.as_ref().map(|run_id| format!("run {run_id}, {best_run_note}"))),
        ("noise", within_noise_count.map(winner_verdict_text)),
        ("test", best_run.and_then(|run| summary::held_out_scores_text(run, &run.metrics.test))),
        ("latest", best_run.and_then(summary::out_of_time_scores_text)),
        ("defaults", report.and_then(SearchReport::defaults_comparison_text)),
        ("key settings", report.and_then(SearchReport::importance_text)),
        ("next", sweep.can_resume().then(|| format!("hothouse resume {id}"))),
    ])
}

/// A table with a row for each of `runs`, which are the sweep's trials, best first. `differences` says how each trial's
/// score differs from the best trial's.
fn leaderboard_table(sweep: &Sweep, runs: &[Record], differences: &[RunDifference]) -> String {
    // `valid` is the difference in validation score. It is `None` if the two trials cannot be compared.
    let has_difference_column = differences.iter().any(|difference| difference.valid.is_some());
    let swept_keys = || sweep.axes.iter().map(|axis| axis.key.as_str());
    let mut header = vec!["rank", "id", "status", "rounds", "score", "time"];
    header.extend(swept_keys());
    header.extend(has_difference_column.then_some("against the best (95 %)"));
    let row = |(rank, run): (u32, &Record)| {
        let best_run = &runs[0];
        let (score, time) = (summary::primary_score_text(run).unwrap_or_default(), units::seconds(run.seconds.train));
        let rank = if run.has_score_comparable_to(best_run) { rank.to_string() } else { String::new() };
        let mut cells = vec![rank, run.id.to_string(), run.status.name().into(), run.rounds.to_string(), score, time];
        cells.extend(swept_keys().map(|key| run.swept_value_text(key)));
        if has_difference_column {
            cells.extend(differences.iter().find(|difference| difference.run == *run.id).map(RunDifference::to_text));
        }
        cells
    };
    let right_aligned_columns = [0, 3, 5];
    output::table(&header, (1..).zip(runs).map(row), &right_aligned_columns)
}

pub fn list(context: &Context) -> Result<()> {
    let listing = super::runs::list_and_warn_of_unreadable(context)?;
    if context.json {
        return output::print_json(&listing.sweeps);
    }
    if listing.sweeps.is_empty() {
        return output::print("No sweeps yet. `hothouse sweep` starts one");
    }
    let row = |sweep: &Sweep| {
        let (ranked_trials, planned_trial_count) = (sweep.leaderboard(&listing.runs), sweep.trials);
        vec![
            sweep.id.to_string(),
            sweep.name.clone(),
            sweep.method.name().to_owned(),
            sweep.status.name().to_owned(),
            format!("{}/{planned_trial_count}", ranked_trials.len()),
            ranked_trials.first().and_then(|best| summary::primary_score_text(best)).unwrap_or_default(),
            sweep.created.with_timezone(&Local).format("%Y-%m-%d %H:%M").to_string(),
        ]
    };
    let header = ["id", "name", "method", "status", "trials", "best", "created"];
    let right_aligned_columns = [4];
    output::print(&output::table(&header, listing.sweeps.iter().map(row), &right_aligned_columns))
}
