//! `hothouse compare`: prints runs side by side, and tests whether their scores differ.

use std::path::PathBuf;

use serde::Serialize;

use super::console::Console;
use super::{Context, RUN_OR_MODEL_HELP, output};
use crate::config::SettingDifference;
use crate::runs::{Comparison, ExternalPredictions, RunDifference, RunId, RunJson, ScoreRow};
use crate::service::compare::{CompareRequest, compare};
use crate::support::error::Result;
use crate::support::warning::Warning;

const EXAMPLES: &str = "\
Each run is measured against the first, on the rows that both held out.

Examples:
  hothouse compare 0003 0007 s001/best
  hothouse compare 0003 0007 --metric auc
  hothouse compare last booster.json
  hothouse compare last --column old_score --predictions old.csv";

/// Show runs side by side: which is better, their scores, time and memory, and the settings that differ
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[arg(help = RUN_OR_MODEL_HELP, value_name = "RUN", required = true)]
    runs: Vec<String>,
    /// The metric to test for a difference [default: the first run's primary metric]
    #[arg(long, value_name = "NAME")]
    metric: Option<String>,
    /// Also compare this column of predictions from another system. For two classes, it holds the positive class's probability
    #[arg(long, value_name = "COL")]
    column: Option<String>,
    /// The table with that column. It must be in the data's row order, or have a `row` column [default: the first run's data]
    #[arg(long, value_name = "FILE", requires = "column")]
    predictions: Option<PathBuf>,
    /// Name a column that a model file from XGBoost or LightGBM needs, such as data.offset=log_years
    #[arg(long = "set", value_name = "KEY=VALUE")]
    roles: Vec<String>,
}

#[derive(Serialize)]
struct ComparisonJson<'a> {
    runs: Vec<RunJson<'a>>,
    /// The settings that differ between the runs.
    settings: &'a [SettingDifference],
    warnings: &'a [Warning],
    scores: Vec<ScoreRow>,
    /// How each later run's score differs from the first run's.
    differences: &'a [RunDifference],
    /// The run that is clearly better than each of the others, if there is one.
    winner: Option<&'a RunId>,
}

pub fn comparison_json(comparison: &Comparison) -> impl Serialize {
    let Comparison { runs, differing_settings, warnings, score_differences, .. } = comparison;
    let winner = comparison.winner.map(|position| &runs[position].id);
    let (runs, scores) = (RunJson::list(runs), comparison.score_rows());
    ComparisonJson { runs, settings: differing_settings, warnings, scores, differences: score_differences, winner }
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let external_predictions = args.column.map(|column| ExternalPredictions { column, file: args.predictions });
    let request =
        CompareRequest { runs: args.runs, metric: args.metric, external_predictions, column_roles: args.roles };
    let comparison = compare(&context.store()?, &request, &Console)?;
    if context.json {
        return output::print_json(&comparison_json(&comparison));
    }
    output::print(&report(&comparison))
}

/// A table with a column for each run, followed by the verdicts on which run is better, and the warnings.
fn report(comparison: &Comparison) -> String {
    let id_row = ("run".to_owned(), Vec::from_iter(comparison.runs.iter().map(|run| run.id.to_string())));
    let result_rows = comparison.result_rows().into_iter().map(|row| (row.label, row.cells));
    let setting_rows =
        comparison.differing_settings.iter().map(|setting| (setting.key.to_owned(), setting.values.clone()));
    let labelled_rows = std::iter::once(id_row).chain(result_rows).chain(setting_rows);
    let rows = Vec::from_iter(labelled_rows.map(|(label, cells)| [vec![label], cells].concat()));
    let table = output::align_columns(&rows, /* right_aligned */ &[]);
    let verdicts = String::from_iter(comparison.verdicts().iter().map(|verdict| format!("{verdict}.\n")));
    let warnings = String::from_iter(comparison.warnings.iter().map(|warning| format!("warning: {warning}\n")));
    format!("{table}\n{verdicts}{warnings}")
}
