//! `hothouse export`

mod factors;
mod runs;
mod xgboost;

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use clap::ValueEnum;
use serde_json::json;

use super::destination::Destination;
use super::{Context, MODEL_HELP, output};
use crate::support::error::{Error, Result};
use crate::support::files;
use crate::support::overwrite::FileKind;

const EXAMPLES: &str = "\
Examples:
  hothouse export last --format config -o sales.toml
  hothouse export last --format model -o sales.json && hothouse predict sales.json new.csv
  hothouse export last --format model -o shop.safetensors && hothouse recommend shop.safetensors --all
  hothouse export last --format xgboost -o sales.json && python sales_scorer.py new.csv
  hothouse export last --format factors -o factors.parquet
  hothouse export last --format curves -o curves.csv
  hothouse export 0003 0007 --format report -o comparison.html";

/// Write a run's config, model, factors, curves or report to a file
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[arg(help = format!("{MODEL_HELP}. Curves and reports also take several runs, or a sweep"))]
    #[arg(value_name = "RUN", required = true)]
    runs: Vec<String>,
    /// What to write
    #[arg(long, ignore_case = true)]
    format: Format,
    /// The file to write [default: stdout]
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// Every setting, as TOML that trains the same model again
    Config,
    /// One file that stands in for the run: JSON for trees, safetensors for a factorization
    Model,
    /// Users and items with their ids, biases and vectors, as .parquet, .csv or .jsonl
    Factors,
    /// Trees as XGBoost's JSON, with a schema and a Python scorer for raw rows beside it
    Xgboost,
    /// The scores of every round, as .csv, .parquet or .jsonl
    Curves,
    /// One HTML page with plots, scores and configs
    Report,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (store, run) = (context.store()?, args.runs[0].as_str());
    let destination = Destination::new(args.output.as_deref(), run, &[], context)?;
    let id = store.find(run).or_else(|_| store.find_any(run));
    match (args.format, &destination.path) {
        (Format::Curves, _) => return runs::curves(&args.runs, &destination, context),
        (Format::Report, _) => return runs::report(&args.runs, &destination, context),
        _ if args.runs.len() > 1 => return Err(Error::input("only curves and report take several runs. Name one")),
        (Format::Config, None) if context.json => {
            return Err(Error::input("a config is TOML, so with --json it needs a file: add -o PATH"));
        }
        (Format::Config, None) => output::print_document(&store.config_to_repeat(&id.clone()?)?.to_toml())?,
        (Format::Config, Some(path)) => store.config_to_repeat(&id.clone()?)?.save(path)?,
        (Format::Xgboost, _) => return xgboost::write(run, &destination, context),
        (Format::Factors, _) => {
            let (format, model) = (destination.table_format(context)?, store.find_factors(run)?);
            let rows = destination.write_table(format, &factors::columns(&model), factors::batches(&model))?;
            return destination.report_table(rows, json!({ "id": id.ok() }), context);
        }
        (Format::Model, path) if store.is_factorization(run) => {
            if path.is_none() && (context.json || io::stdout().is_terminal()) {
                return Err(Error::input("a factorization's model is binary, so it needs a file: add -o PATH"));
            }
            let model = store.find_factors(run)?;
            destination.write_as(FileKind::RecommenderModel, &mut |out| model.copy_to(out))?;
        }
        (Format::Model, None) => output::print_document(&String::from_utf8_lossy(&store.find_model(run)?.to_json()?))?,
        (Format::Model, Some(path)) => {
            files::write_output(path, FileKind::TreeModel, &store.find_model(run)?.to_json()?)?
        }
    }
    destination.report_file(json!({ "id": id.ok() }), context)
}
