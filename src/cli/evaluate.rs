//! `hothouse evaluate`: scores a model on held-out or new rows, and prints the report.

use std::path::PathBuf;

use super::console::Console;
use super::import::prepend_target_setting;
use super::{Context, RUN_OR_MODEL_HELP, output};
use crate::config::Metric;
use crate::data::{Binning, QueryCounts};
use crate::engine::trees::explain::formatting::format_number;
use crate::engine::trees::explain::parse_fraction;
use crate::runs::{Record, TextTable, TreeEvaluation, summary};
use crate::service::evaluate::{EvaluateRequest, EvaluateResult, evaluate};
use crate::support::error::Result;
use crate::support::units;

const EXAMPLES: &str = "\
Examples:
  hothouse evaluate last
  hothouse evaluate last --by age --against 0003
  hothouse evaluate last july.csv --by region
  hothouse evaluate model.json july.parquet --metrics auc,f1 --json";

/// Score a model on its held-out rows or on new ones, and show where it is wrong
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[arg(help = RUN_OR_MODEL_HELP)]
    run: String,
    /// A table with the target and the columns that the run trained on, a later interaction log, or - for standard input [default: the run's validation rows]
    data: Option<PathBuf>,
    /// In place of DATA, use the run's test rows
    #[arg(long, conflicts_with = "data")]
    test: bool,
    /// Also score the rows of each value of this column. Numbers and dates with many values are binned
    #[arg(long, value_name = "COL")]
    by: Option<String>,
    /// Number of equal-sized bins for the --by column. 0 is no binning
    #[arg(long, value_name = "N", requires = "by")]
    bins: Option<usize>,
    /// Also score this run or model file on the same rows, and show where RUN is better
    #[arg(long, value_name = "RUN")]
    against: Option<String>,
    /// For a recommender: compare with another system's recommendations, in a file with user, item and rank columns
    #[arg(long, value_name = "FILE", conflicts_with = "against")]
    lists: Option<PathBuf>,
    /// The scores to compute, with commas between them: any of eval.metrics, f1, mape or gini [default: the run's]
    #[arg(long, value_name = "NAMES")]
    metrics: Option<String>,
    /// The target column, for a model from XGBoost or LightGBM
    #[arg(long, value_name = "COL", requires = "data")]
    target: Option<String>,
    /// For regression, check prediction intervals of this level [default: 0.8]
    #[arg(long, value_name = "LEVEL", value_parser = parse_fraction)]
    interval: Option<f64>,
    /// Override what is detected in the table, as in data.date_order=day_first
    #[arg(long, value_name = "KEY=VALUE", requires = "data")]
    set: Vec<String>,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let request = EvaluateRequest {
        run: args.run,
        data: args.data,
        use_test_set: args.test,
        segment_column: args.by,
        binning: match args.bins {
            None => Binning::Automatic,
            Some(0) => Binning::EachValue,
            Some(bins) => Binning::Quantiles(bins),
        },
        other_model: args.against,
        recommendations_file: args.lists,
        metrics: args.metrics,
        interval_coverage: args.interval,
        read_overrides: prepend_target_setting(args.target, args.set),
    };
    if context.store()?.is_recommender_model(&request.run) {
        return super::evaluate_recommender::run(&request, context);
    }
    let EvaluateResult { evaluation, record } = evaluate(&context.store()?, &request, &Console)?;
    if context.json { output::print_json(&evaluation) } else { output::print(&report(&evaluation, record.as_ref())) }
}

/// `record` is the evaluated run's record. A model file has none.
fn report(evaluation: &TreeEvaluation, record: Option<&Record>) -> String {
    let TreeEvaluation { rows: row_counts, overall, .. } = evaluation;
    let [read, scored] = [row_counts.read, row_counts.scored].map(units::count);
    let rows_text = match evaluation.row_source {
        "valid" => format!("{scored} held out for validation"),
        "test" => format!("{scored} held out for the test"),
        _ => format!(
            "{read} read, {}, {scored} scored",
            summary::skipped_rows_text(row_counts.skipped, row_counts.filtered)
        ),
    };
    let threshold_text = |threshold| {
        let affected_metrics = overall.metrics.0.iter().filter(|(metric, _)| metric.uses_threshold());
        let names = Vec::from_iter(affected_metrics.map(|(metric, _)| metric.name()));
        let verb = if names.len() == 1 { "is" } else { "are" };
        format!("{} ({} {verb} at this threshold)", format_number(threshold), names.join(" and "))
    };
    // `against` has the scores of the `--against` model.
    let other_model_text = overall.against.as_ref().and_then(|other| {
        let verdict = other.difference.map(|difference| format!(". This model is {}", difference.to_text()));
        Some(format!("{} has {}{}", other.run, summary::scores_text(&other.metrics)?, verdict.unwrap_or_default()))
    });
    // The validation scores that training recorded are shown for comparison, unless the same rows were just scored.
    let record = record.filter(|_| evaluation.row_source != "valid");
    let fields = [
        ("rows", Some(rows_text)),
        ("trained on", row_counts.trained.map(|row_count| format!("{} of the scored rows", units::count(row_count)))),
        ("positives", overall.positives.map(units::count)),
        ("queries", overall.queries.map(QueryCounts::to_text)),
        ("scores", summary::scores_text(&overall.metrics)),
        ("threshold", evaluation.threshold.map(threshold_text)),
        ("baseline", summary::scores_text(&overall.baseline)),
        ("against", other_model_text),
        ("mean", overall.means.map(|means| means.to_text())),
        ("intervals", overall.interval.map(|interval| interval.to_text())),
        ("gini", evaluation.lift.as_ref().and_then(|lift| lift.gini).map(units::significant_digits)),
        ("at validation", record.and_then(validation_scores_text)),
        ("latest rows", record.and_then(|record| summary::scores_text(&record.metrics.out_of_time))),
    ];
    let warnings = evaluation.warnings.iter().map(|warning| ("warning", Some(warning.to_string())));
    let drift = evaluation.drift.iter().map(|drift| ("drift", Some(format!("{}: {}", drift.column, drift.message))));
    let mut sections = vec![output::labelled_values(fields.into_iter().chain(drift).chain(warnings))];
    // A segment is a group of rows. With `--by`, every segment is listed. Otherwise only the worst ones are.
    match evaluation.segment_table() {
        Some(segments) => sections.push(format_table(segments)),
        None => {
            sections.extend(evaluation.worst_segment_table().map(format_table));
            sections.extend(evaluation.segment_search_note().map(|remark| format!("{remark}.\n")));
            sections.extend(evaluation.lift_text_table().map(format_table));
        }
    }
    sections.join("\n")
}

/// Formats a table with every column but the first aligned to the right.
fn format_table(TextTable { headers, rows }: TextTable) -> String {
    output::table(&headers, rows, &Vec::from_iter(1..headers.len()))
}

/// The scores that the run got on its validation rows during training, with remarks on how they were measured.
fn validation_scores_text(record: &Record) -> Option<String> {
    let mut text = summary::held_out_scores_text(record, record.held_out_scores())?;
    let is_mean_of_folds = record.cross_validation.is_some();
    if is_mean_of_folds {
        text += &format!(" (mean of {} folds)", record.folds.len());
    } else if record.planned_folds.is_some() {
        // Cross-validation was requested, but its folds have not all been trained.
        text += " (one fold only)";
    }
    // A decision threshold is chosen after training. The run's accuracy may then have been measured again at that
    // threshold, but a mean over the folds never is.
    let is_accuracy_at_threshold = record.threshold_used_for_accuracy().is_some() && !is_mean_of_folds;
    if record.threshold.is_some() && record.held_out_scores().has(Metric::Accuracy) && !is_accuracy_at_threshold {
        text += " (accuracy without the threshold)";
    }
    Some(text)
}
