//! `hothouse train`

use std::path::PathBuf;

use super::progress_bar::Bar;
use super::{Context, output, show};
use crate::config::Draft;
use crate::error::{Error, Result};
use crate::run::{NewRun, Record};

const EXAMPLES: &str = "\
Examples:
  hothouse train demo:flights --target arr_delay
  hothouse train sales.csv --target revenue --set model.max_depth=8 --set data.drop=id,notes
  hothouse train orders.csv --user customer --item product --value quantity
  hothouse train sales.toml --device cuda --detach";

/// Train a model. Ctrl-C stops it and keeps the model so far
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A config (.toml) or a data file
    source: PathBuf,
    /// The column to predict
    #[arg(long, value_name = "COL")]
    target: Option<String>,
    /// For a log: the column that says who
    #[arg(long, value_name = "COL")]
    user: Option<String>,
    /// For a log: the column that says what they used
    #[arg(long, value_name = "COL")]
    item: Option<String>,
    /// For a log: a column of quantities or ratings
    #[arg(long, value_name = "COL")]
    value: Option<String>,
    /// auto, cpu, cuda or cuda:N
    #[arg(long)]
    device: Option<String>,
    /// Override a setting. VALUE is TOML, and a bare word is a string
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Train in the background, and return when the first round begins
    #[arg(long)]
    detach: bool,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let mut draft = Draft::from_source(&args.source)?;
    args.set.iter().try_for_each(|assignment| draft.set(assignment))?;
    for (flag, key, text) in [
        ("--target", "data.target", &args.target),
        ("--device", "device", &args.device),
        ("--user", "data.user", &args.user),
        ("--item", "data.item", &args.item),
        ("--value", "data.value", &args.value),
    ] {
        text.iter().try_for_each(|text| draft.set_flag(flag, key, text))?;
    }
    let run = context.store()?.create(&draft.finish()?)?;
    if !args.detach {
        return in_foreground(run, context).map(drop);
    }
    let record = run.detach_when_started()?;
    show::print(&record, context)?;
    output::note(&format!(
        "Follow it with `hothouse` or `hothouse show {0}`; end it with `hothouse stop {0}`",
        record.id
    ));
    Ok(())
}

/// Trains with a progress bar, and prints the run even if it was interrupted.
pub fn in_foreground(run: NewRun, context: &Context) -> Result<Record> {
    let trained = run.train_here(&mut Bar::new())?;
    show::print(&trained.record, context)?;
    if trained.interrupted { Err(Error::Interrupted) } else { Ok(trained.record) }
}
