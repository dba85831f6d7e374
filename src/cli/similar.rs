//! `hothouse similar`

use std::iter::once;
use std::path::PathBuf;

use serde_json::json;

use super::destination::Destination;
use super::recommend::list_length;
use super::recommend::table::{list_batch, list_fields};
use super::{Context, MODEL_HELP, output};
use crate::engine::recommenders::recommend::{Entry, List, Recommender};
use crate::support::error::{Error, Result};
use crate::support::text;

const OFFERED: usize = 3;

/// List the items nearest to one item
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hothouse similar last --item 85123A -k 5")]
pub struct Args {
    #[arg(help = MODEL_HELP)]
    run: String,
    /// The item's id
    #[arg(long, value_name = "ID", allow_negative_numbers = true)]
    item: String,
    /// The most items to list
    #[arg(short, value_name = "N", default_value = "10", value_parser = list_length, allow_negative_numbers = true)]
    k: usize,
    /// A .csv, .parquet or .jsonl file to write [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let destination = Destination::new(args.output.as_deref(), &args.run, &[], context)?;
    let format = destination.table_format(context)?;
    let recommender = Recommender::new(context.store()?.find_factors(&args.run)?)?;
    let catalogue = recommender.catalogue();
    let item = catalogue.find(&args.item).ok_or_else(|| unknown(&args.item, &recommender))?;

    let list = recommender.similar(item, args.k)?;
    let why = match catalogue.is_wanted(item) {
        true if recommender.has_neighbors() => "no user has both it and another item",
        true => "its vector is zero, or no other wanted item has one",
        false => "it has only returns in training, so the model cannot tell what it is like",
    };
    let warning = list.is_empty().then(|| format!("nothing is near {}: {why}", text::quote(&args.item)));
    warning.iter().for_each(output::warn);
    let batch = list_batch(catalogue, None, &[List { picks: list, is_fallback: false }]);
    let rows = destination.write_table(format, &list_fields(catalogue, false), once(Ok(batch)))?;
    destination.report_table(rows, json!({ "warnings": warning.as_slice() }), context)
}

fn unknown(typed: &str, recommender: &Recommender) -> Error {
    let (advice, items) = match recommender.search_items(typed, OFFERED) {
        alike if alike.is_empty() => {
            ("Give an id from the training rows, such as", recommender.search_items("", OFFERED))
        }
        alike => ("Items that mention it:", alike),
    };
    let show = |Entry { id, label, .. }: Entry| match label {
        Some(label) => format!("{} ({})", text::quote(&id), text::shorten(&label, 40)),
        None => text::quote(&id),
    };
    let items: Vec<_> = recommender.entries(&items).into_iter().map(show).collect();
    Error::input(format!("the model has no item {}. {advice} {}", text::quote(typed), items.join(", ")))
}
