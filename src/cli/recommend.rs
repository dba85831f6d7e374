//! `hothouse recommend`: lists a recommender's top items for known users, or for a basket (a list of items
//! that serves as a new user's history).

use std::path::PathBuf;

use clap::ArgGroup;
use serde_json::json;

use super::console::{Console, file_or_stdout, report_written_table};
use super::{Context, RUN_OR_MODEL_HELP};
use crate::config::DeviceChoice;
use crate::service::recommend::{DEFAULT_LIST_LENGTH, Recipients, RecommendRequest, recommend};
use crate::support::error::{Error, Result};

const EXAMPLES: &str = "\
Examples:
  hothouse recommend last --user 17850 13047 -k 5
  hothouse recommend last --items 85123A,22423 --only in-stock.txt
  hothouse recommend last --user 17850 --items 22423
  hothouse recommend shop.safetensors --all -o lists.parquet";

/// List the best items for known users, for a new basket or for everyone
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = ArgGroup::new("recipients").required(true).multiple(true))]
#[command(override_usage = "hothouse recommend <RUN> (--user <ID>... | --items <ID,ID> | --all) [OPTIONS]")]
pub struct Args {
    #[arg(help = RUN_OR_MODEL_HELP)]
    run: String,
    /// The users to recommend for. An unknown user gets the most popular items
    #[arg(long, group = "recipients", value_name = "ID", num_args = 1.., allow_negative_numbers = true)]
    user: Vec<String>,
    /// The items of a new user. With a single --user, these items are added to that user's history
    #[arg(long, group = "recipients", value_name = "ID,ID", num_args = 1.., allow_negative_numbers = true)]
    items: Vec<String>,
    /// Every user of the model
    #[arg(long, group = "recipients", conflicts_with_all = ["user", "items"])]
    all: bool,
    /// Maximum number of items in a list
    #[arg(short, value_name = "N", default_value_t = DEFAULT_LIST_LENGTH, value_parser = parse_list_length, allow_negative_numbers = true)]
    k: usize,
    /// Also list items that the user already has [default for a run with eval.include_seen]
    #[arg(long)]
    include_seen: bool,
    /// List only items that are new to the user, even for a run with eval.include_seen
    #[arg(long, conflicts_with = "include_seen")]
    exclude_seen: bool,
    /// List only the items in this file, one id a line
    #[arg(long, value_name = "FILE")]
    only: Option<PathBuf>,
    /// Never list the items in this file
    #[arg(long, value_name = "FILE")]
    exclude: Option<PathBuf>,
    /// auto, cpu, cuda or cuda:N [default: auto with --all, else cpu]
    #[arg(long)]
    device: Option<DeviceChoice>,
    /// A .csv, .parquet or .jsonl file to write [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn parse_list_length(text: &str) -> Result<usize, &'static str> {
    text.parse().ok().filter(|k| *k > 0).ok_or("give a whole number, 1 or more")
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let recipients = if args.all {
        Recipients::AllUsers
    } else if args.items.is_empty() {
        Recipients::Users(args.user)
    } else {
        match &args.user[..] {
            [] => Recipients::Basket(args.items),
            [user] => Recipients::UserWithBasket(user.clone(), args.items),
            _ => return Err(Error::input("--items adds a basket to one user. Give --user a single id")),
        }
    };
    let include_seen = match (args.include_seen, args.exclude_seen) {
        (true, _) => Some(true),
        (false, true) => Some(false),
        (false, false) => None,
    };
    let request = RecommendRequest {
        run: args.run,
        recipients,
        k: args.k,
        include_seen,
        allowed_items_file: args.only,
        excluded_items_file: args.exclude,
        device: args.device,
        output: file_or_stdout(args.output, context),
    };
    let recommended = recommend(&context.store()?, &request, &Console)?;
    report_written_table(&recommended.table, json!(recommended.diagnostics), context)
}
