//! `hothouse explain`: reports feature importance, feature effects and prediction errors for a tree model.

mod json;
mod row;
mod text;

use std::path::PathBuf;

pub use self::json::{report as explanation_json, threshold_json};
pub use self::text::threshold_text;
use super::console::Console;
use super::{Context, RUN_OR_MODEL_HELP, output};
use crate::service::explain::{EvaluationRows, ExplainRequest, explain};
use crate::service::explain_row::{ExplainRowRequest, explain_row};
use crate::support::error::Result;

// Without `--feature`, the JSON report and the text report show the effects of this many features.
const DEFAULT_JSON_FEATURE_COUNT: usize = 20;
const DEFAULT_TEXT_FEATURE_COUNT: usize = 1;

const EXAMPLES: &str = "\
It reads the run's data again, and works on a sample of the validation rows.

Examples:
  hothouse explain last
  hothouse explain last --feature distance --feature carrier
  hothouse explain last --row 1207
  hothouse explain last --json | jq '.importance[:5]'";

/// Show which features a run's trees rely on, and where the model is wrong
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[arg(help = RUN_OR_MODEL_HELP)]
    run: String,
    /// Show this feature's effect and partial dependence; repeat it for more [default: the first by gain, or with --json the first 20]
    #[arg(long, value_name = "COL")]
    feature: Vec<String>,
    /// Explain only this row's prediction. Rows count from 1 in the run's data, or in --data, which then needs no target
    #[arg(long, value_name = "N", conflicts_with = "feature")]
    row: Option<u64>,
    /// With more than two classes, the class whose score is explained [default: the first, or the row's predicted class]
    #[arg(long, value_name = "CLASS", allow_negative_numbers = true)]
    class: Option<String>,
    #[command(flatten)]
    evaluation_rows: EvaluationRowsArgs,
}

// The flags that choose which rows a model is evaluated on.
#[derive(clap::Args)]
pub struct EvaluationRowsArgs {
    /// Evaluate on this labelled file, skipping any rows that the model was trained on [default: the run's validation rows]
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    /// The target column, for a model from XGBoost or LightGBM
    #[arg(long, value_name = "COL", requires = "data")]
    target: Option<String>,
    /// Override what is detected in that file, as in data.date_order=day_first
    #[arg(long, value_name = "KEY=VALUE", requires = "data")]
    set: Vec<String>,
}

impl From<EvaluationRowsArgs> for EvaluationRows {
    fn from(args: EvaluationRowsArgs) -> Self {
        Self { data: args.data, read_overrides: super::import::prepend_target_setting(args.target, args.set) }
    }
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    if let Some(row) = args.row {
        let request = ExplainRowRequest { run: args.run, row, class: args.class, rows: args.evaluation_rows.into() };
        let explanation = explain_row(&context.store()?, &request, &Console)?;
        return if context.json { output::print_json(&explanation) } else { output::print(&row::report(&explanation)) };
    }
    let request = ExplainRequest {
        run: args.run,
        features: args.feature,
        default_feature_count: if context.json { DEFAULT_JSON_FEATURE_COUNT } else { DEFAULT_TEXT_FEATURE_COUNT },
        class: args.class,
        rows: args.evaluation_rows.into(),
    };
    let explanation = explain(&context.store()?, &request, &Console)?;
    if context.json {
        output::print_json(&json::report(&explanation))
    } else {
        output::print(&text::report(&explanation))
    }
}
