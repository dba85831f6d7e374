//! `hothouse runs`: lists the training runs in the store (the folder that keeps them).

use chrono::Local;

use super::{Context, output};
use crate::runs::{Listing, Record, RunJson, run_or_sweep_noun, summary};
use crate::support::error::Result;
use crate::support::units;

/// List the runs, oldest first
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hothouse runs\n  hothouse runs --tag baseline --json")]
pub struct Args {
    /// Only the runs with this tag. For several, repeat it or use commas
    #[arg(long, value_delimiter = ',')]
    tag: Vec<String>,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (store, mut listing) = (context.store()?, list_and_warn_of_unreadable(context)?);
    listing.runs.retain(|run| args.tag.iter().all(|tag| run.tags.iter().any(|run_tag| run_tag == tag.trim())));
    if context.json {
        return output::print_json(&RunJson::list(&listing.runs));
    }
    if listing.runs.is_empty() && !args.tag.is_empty() {
        return output::print(&format!("No run is tagged {}", args.tag.join(" and ")));
    } else if listing.runs.is_empty() {
        return output::print(&format!("No runs in {}. `hothouse train` starts one", store.root().display()));
    }
    let header = ["id", "name", "kind", "status", "device", "rounds", "score", "time", "created", "tags"];
    let right_aligned_columns = [5, 7];
    output::print(&output::table(&header, listing.runs.iter().map(table_row), &right_aligned_columns))
}

/// Lists the store's runs and sweeps, and warns on stderr of any that cannot be read.
pub fn list_and_warn_of_unreadable(context: &Context) -> Result<Listing> {
    let listing = context.store()?.list()?;
    for (id, error) in &listing.damaged {
        output::warn(format!("{} {id} is left out: {error}", run_or_sweep_noun(id)));
    }
    Ok(listing)
}

fn table_row(run: &Record) -> Vec<String> {
    vec![
        run.id.to_string(),
        run.name.clone(),
        run.kind.name().to_owned(),
        run.status.name().to_owned(),
        run.device.clone().unwrap_or_default(),
        run.rounds_and_limit_text("/"),
        summary::primary_score_text(run).unwrap_or_default(),
        units::seconds(run.seconds.train),
        run.created.with_timezone(&Local).format("%Y-%m-%d %H:%M").to_string(),
        run.tags.join(", "),
    ]
}
