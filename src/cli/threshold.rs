//! `hothouse threshold`: shows or sets a binary classifier's decision threshold.

use clap::ArgGroup;
use serde_json::json;

use super::console::Console;
use super::explain::{EvaluationRowsArgs, threshold_json, threshold_text};
use super::{Context, EXACT_RUN_HELP, output};
use crate::engine::trees::explain::{ThresholdGoal, parse_fraction};
use crate::service::threshold::{ThresholdRequest, ThresholdResult, apply_threshold_request};
use crate::support::error::Result;

const EXAMPLES: &str = "\
With no option, it shows the threshold and what it does. A FRACTION is 0 to 1, or a percentage.

Examples:
  hothouse threshold last --precision 90%
  hothouse threshold last --cost 1,20
  hothouse threshold last --alerts 0.02 && hothouse predict last new.csv";

/// Choose the decision threshold: the probability from which a run predicts its positive class
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = ArgGroup::new("choice"))]
pub struct Args {
    #[arg(help = EXACT_RUN_HELP)]
    run: String,
    /// Maximise recall, with at least this precision
    #[arg(long, group = "choice", value_name = "FRACTION", value_parser = parse_fraction)]
    precision: Option<f64>,
    /// Predict as few positives as possible, with at least this recall
    #[arg(long, group = "choice", value_name = "FRACTION", value_parser = parse_fraction)]
    recall: Option<f64>,
    /// Predict positive for at most this fraction of the rows
    #[arg(long, group = "choice", value_name = "FRACTION", value_parser = parse_fraction)]
    alerts: Option<f64>,
    /// Minimise the total cost of errors, given the costs of a false positive and of a false negative
    #[arg(long, group = "choice", value_name = "FP,FN", value_parser = ThresholdGoal::parse_costs)]
    cost: Option<ThresholdGoal>,
    /// Get the highest F1
    #[arg(long, group = "choice")]
    f1: bool,
    /// Use this probability, which needs no data
    #[arg(long, group = "choice", value_name = "FRACTION", value_parser = parse_fraction)]
    value: Option<f64>,
    /// Go back to predicting the likelier class
    #[arg(long, group = "choice")]
    clear: bool,
    #[command(flatten)]
    rows: EvaluationRowsArgs,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let goal = args
        .precision
        .map(ThresholdGoal::Precision)
        .or(args.recall.map(ThresholdGoal::Recall))
        .or(args.alerts.map(ThresholdGoal::Alerts));
    let goal = goal.or(args.cost).or(args.f1.then_some(ThresholdGoal::F1));
    // `value` is a threshold that the user gave directly, instead of a goal.
    let request =
        ThresholdRequest { run: args.run, goal, value: args.value, clear: args.clear, rows: args.rows.into() };
    let ThresholdResult { id: run_id, model, threshold, threshold_curve, sample_summary, warnings } =
        apply_threshold_request(&context.store()?, &request, &Console)?;
    if context.json {
        let threshold_report = threshold_json(&model, threshold, threshold_curve.as_ref());
        return output::print_json(
            &json!({ "id": run_id, "sample": sample_summary, "threshold": threshold_report, "warnings": warnings }),
        );
    }
    let sample_note =
        sample_summary.map(|sample_summary| format!("\nOn {}.", sample_summary.describe())).unwrap_or_default();
    output::print(&(threshold_text(&model, threshold, threshold_curve.as_ref()) + &sample_note))
}
