//! `hothouse predict`: writes a model's predictions for a table.

use std::path::PathBuf;

use serde_json::json;

use super::console::{Console, file_or_stdout, report_written_table};
use super::{Context, RUN_OR_MODEL_HELP};
use crate::config::DeviceChoice;
use crate::engine::trees::explain::parse_fraction;
use crate::service::predict::{HeldOutRequest, PredictRequest, predict, predict_held_out};
use crate::support::error::Result;
use crate::support::warning::WarningKind;

const EXAMPLES: &str = "\
Examples:
  hothouse predict last new.csv --keep id -o scored.csv
  hothouse predict last new.csv --contributions -o reasons.parquet
  hothouse predict last new.csv --interval 0.8
  hothouse predict last --held-out --keep id -o held-out.csv
  hothouse predict model.json new.parquet | head";

/// Predict each row of a table, in order
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[arg(help = RUN_OR_MODEL_HELP)]
    run: String,
    /// A table with the columns that the run trained on, in any order (for a recommender, users and items), or - for standard input
    #[arg(required_unless_present = "held_out")]
    data: Option<PathBuf>,
    /// In place of DATA, write the run's own validation, out-of-fold and test predictions
    #[arg(long, conflicts_with_all = ["data", "contributions", "set"])]
    held_out: bool,
    /// Copy this column to the output. For more, repeat it or use commas
    #[arg(long, value_name = "COL")]
    keep: Vec<String>,
    /// Add each feature's exact SHAP value. These values and contribution_base sum to the margin
    #[arg(long)]
    contributions: bool,
    /// With more than two classes, explain this one [default: each row's predicted class]
    #[arg(long, value_name = "CLASS", requires = "contributions", allow_negative_numbers = true)]
    class: Option<String>,
    /// Predict the positive class at or above this probability [default: as set by `hothouse threshold`]
    #[arg(long, value_name = "P", value_parser = parse_fraction)]
    threshold: Option<f64>,
    /// For regression, add a prediction interval (columns lower and upper) that should cover this fraction of the actual values
    #[arg(long, value_name = "LEVEL", value_parser = parse_fraction)]
    interval: Option<f64>,
    /// auto, cpu, cuda or cuda:N. auto takes a GPU when that is faster; the results are the same
    #[arg(long, default_value = "auto")]
    device: DeviceChoice,
    /// Override what is detected in the table, as in data.date_order=day_first
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// A .csv, .parquet or .jsonl file to write [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let Some(data) = args.data else {
        // DATA may be left out only with `--held-out`.
        let output = file_or_stdout(args.output, context);
        let request = HeldOutRequest {
            run: args.run,
            columns_to_keep: args.keep,
            threshold: args.threshold,
            interval_coverage: args.interval,
            output,
        };
        return report_written_table(
            &predict_held_out(&context.store()?, &request, &Console)?,
            /* extra_fields */ json!({}),
            context,
        );
    };
    let request = PredictRequest {
        run: args.run,
        data,
        columns_to_keep: args.keep,
        with_contributions: args.contributions,
        class: args.class,
        threshold: args.threshold,
        interval_coverage: args.interval,
        device: args.device,
        read_overrides: args.set,
        output: file_or_stdout(args.output, context),
    };
    let predicted = predict(&context.store()?, &request, &Console)?;
    let unseen_category_counts = serde_json::Map::from_iter(
        predicted.unseen_category_counts.into_iter().map(|(column, rows)| (column, json!(rows))),
    );
    // Unseen categories and drift have their own fields in the JSON, so leave them out of `warnings`.
    let mut warnings = predicted.warnings;
    warnings.retain(|warning| !matches!(warning.kind, WarningKind::UnseenCategories | WarningKind::Drift));
    let extra_fields = json!({
        "device": predicted.device,
        "threshold": predicted.threshold,
        "unseen": unseen_category_counts,
        "drift": predicted.drift,
        "warnings": warnings,
    });
    report_written_table(&predicted.table, extra_fields, context)
}
