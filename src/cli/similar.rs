//! `hothouse similar`: lists the items that a recommender finds most similar to an item.

use std::path::PathBuf;

use serde_json::json;

use super::console::{Console, file_or_stdout, report_written_table};
use super::recommend::parse_list_length;
use super::{Context, RUN_OR_MODEL_HELP};
use crate::service::similar::{SimilarRequest, similar};
use crate::support::error::Result;

/// List the items most similar to one item, or to every item
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hothouse similar last --item 85123A -k 5")]
pub struct Args {
    #[arg(help = RUN_OR_MODEL_HELP)]
    run: String,
    /// The item's id
    #[arg(long, value_name = "ID", allow_negative_numbers = true, required_unless_present = "all")]
    item: Option<String>,
    /// List similar items for every item. The first column, for_item, names the item that each list is for
    #[arg(long, conflicts_with = "item")]
    all: bool,
    /// Maximum number of items to list
    #[arg(short, value_name = "N", default_value = "10", value_parser = parse_list_length, allow_negative_numbers = true)]
    k: usize,
    /// A .csv, .parquet or .jsonl file to write [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let request =
        SimilarRequest { run: args.run, item: args.item, k: args.k, output: file_or_stdout(args.output, context) };
    let result = similar(&context.store()?, &request, &Console)?;
    report_written_table(&result.table, json!({ "warnings": result.warnings }), context)
}
