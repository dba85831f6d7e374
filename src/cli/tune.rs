//! `hothouse tune`: searches for the best hyperparameters. Other commands also use this file to print the leaderboard
//! of a search.

use super::config_args::ConfigArgs;
use super::{Context, output, train};
use crate::runs::{DEFAULTS_TRIAL_NUMBER, PairedDifference, RankedTrial, SearchReport};
use crate::service::train::TrainRequest;
use crate::service::tune::with_tuning_budget;
use crate::support::error::Result;
use crate::support::units;

const EXAMPLES: &str = "\
Examples:
  hothouse tune sales.csv --target revenue --time 60s
  hothouse tune sales.toml --trials 100 --set model.max_depth=4
  hothouse tune orders.csv --user customer --item product
  hothouse show last
  hothouse predict last new.csv";

/// The leaderboard shows this many top trials. Of the other trials, it shows only the one with the default settings
/// and those that have a weight in the final ensemble.
const TOP_TRIALS_SHOWN: usize = 8;

/// Search for the best model within a time or a number of trials
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    config_args: ConfigArgs,
    /// How long the whole command may take, such as 60s, 10m or 2h [default: 60s]
    #[arg(long, conflicts_with = "trials")]
    time: Option<String>,
    /// Run this many trials instead, which gives the same model every time
    #[arg(long, value_name = "N")]
    trials: Option<u32>,
    /// Search in the background, and return when the first round begins or the run is queued
    #[arg(long)]
    detach: bool,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let config = with_tuning_budget(args.config_args.config()?, args.time.as_deref(), args.trials)?;
    if config.is_sweep() {
        output::note("tune uses its built-in search space and ignores [sweep]. `hothouse sweep` runs the sweep");
    }
    train::start(TrainRequest::Tune(&config), args.detach, context)
}

/// Formats the best trials of a tuned run, and the settings with the most effect on the score.
pub fn leaderboard(report: &SearchReport) -> String {
    let is_shown = |(rank, trial): &(usize, &RankedTrial)| {
        *rank <= TOP_TRIALS_SHOWN || trial.weight > 0.0 || trial.result.number == DEFAULTS_TRIAL_NUMBER
    };
    // `weight` is the trial's weight in the final ensemble. `changes` names its settings that differ from the defaults.
    let row = |(rank, RankedTrial { result, weight, changes }): (usize, &RankedTrial)| {
        vec![
            rank.to_string(),
            result.number.to_string(),
            result.name.clone(),
            result.score.map_or_else(|| <&str>::from(result.outcome).to_owned(), units::significant_digits),
            if *weight > 0.0 { format!("{weight:.2}") } else { String::new() },
            result.rounds.to_string(),
            result.against_defaults.map(PairedDifference::to_text).unwrap_or_default(),
            changes.clone(),
        ]
    };
    let metric = report.metric.name();
    let header = ["rank", "trial", "name", &metric, "weight", "rounds", "against the defaults (95 %)", "changes"];
    let right_aligned_columns = [0, 1, 3, 4, 5];
    let table = output::table(&header, (1..).zip(&report.trials).filter(is_shown).map(row), &right_aligned_columns);
    let importance = report.importance_text().map(|importance_text| format!("\n\nKey settings: {importance_text}"));
    table.trim_end().to_owned() + &importance.unwrap_or_default()
}
