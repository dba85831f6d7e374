//! `hothouse threshold`

use std::sync::Arc;

use clap::ArgGroup;
use serde_json::json;

use super::explain::{Rows, threshold_json, threshold_text};
use super::{Context, EXACT_RUN_HELP, output};
use crate::engine::trees::Model;
use crate::engine::trees::explain::{Errors, Goal, Task, Threshold, parse_share};
use crate::support::error::{Error, Result};

const EXAMPLES: &str = "\
With no option, it shows the threshold and what it does. A SHARE is 0 to 1, or a percentage.

Examples:
  hothouse threshold last --precision 90%
  hothouse threshold last --alerts 0.02 && hothouse predict last new.csv";

/// Choose the probability from which a run predicts its positive class
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = ArgGroup::new("choice"))]
pub struct Args {
    #[arg(help = EXACT_RUN_HELP)]
    run: String,
    /// Find the most positives with at least this precision
    #[arg(long, group = "choice", value_name = "SHARE", value_parser = parse_share)]
    precision: Option<f64>,
    /// Raise the fewest alerts with at least this recall
    #[arg(long, group = "choice", value_name = "SHARE", value_parser = parse_share)]
    recall: Option<f64>,
    /// Call at most this share of the rows positive
    #[arg(long, group = "choice", value_name = "SHARE", value_parser = parse_share)]
    alerts: Option<f64>,
    /// Use this probability, which needs no data
    #[arg(long, group = "choice", value_name = "SHARE", value_parser = parse_share)]
    value: Option<f64>,
    /// Go back to predicting the likelier class
    #[arg(long, group = "choice")]
    clear: bool,
    #[command(flatten)]
    rows: Rows,
}

pub fn refuse_unless_binary(model: &Model) -> Result<()> {
    if model.task() == Task::Binary {
        return Ok(());
    }
    let objective = model.target().objective.name();
    Err(Error::input(format!(
        "a threshold is for two classes with the logistic objective, and this model's is {objective}"
    )))
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let store = context.store()?;
    let id = store.find_exact(&args.run)?;
    if args.clear {
        store.set_threshold(&id, None)?;
    }
    let model = Arc::new(store.model(&id)?);
    refuse_unless_binary(&model)?;
    let goal = args.precision.map(Goal::Precision).or(args.recall.map(Goal::Recall)).or(args.alerts.map(Goal::Alerts));
    let (study, mut warnings) = args.rows.study(&store, Some(&id), &model)?;
    let ranking = study.as_ref().and_then(|study| match study.diagnostics().errors {
        Errors::Binary(ranking) => Some(ranking),
        _ => None,
    });
    if let Some(study) = study.as_ref().filter(|_| goal.is_some()) {
        study.facts().check_can_choose_threshold()?;
    }
    let chosen = match (goal, &ranking) {
        (Some(goal), Some(ranking)) => Some(ranking.choose(goal)?),
        (Some(_), None) => {
            return Err(Error::input(format!("{}. Put it back, or give --data or --value", warnings.join(". "))));
        }
        (None, _) => args.value.map(Threshold::at),
    };
    if chosen.is_some() {
        store.set_threshold(&id, chosen)?;
    }
    warnings.extend(store.stale_threshold_warning(&id));
    warnings.iter().for_each(output::warn);
    let (threshold, facts) = (chosen.or(model.threshold), study.map(|study| study.facts()));
    if context.json {
        let threshold = threshold_json(&model, threshold, ranking.as_ref());
        return output::print_json(&json!({ "id": id, "sample": facts, "threshold": threshold, "warnings": warnings }));
    }
    let judged = facts.map(|facts| format!("\nOn {}.", facts.describe())).unwrap_or_default();
    output::print(&(threshold_text(&model, threshold, ranking.as_ref()) + &judged))
}
