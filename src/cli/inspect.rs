//! `hothouse inspect`

use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::progress_bar::Bar;
use super::{Context, output};
use crate::data::{self, Cell, ColumnProfile, Profile, ReadOptions, Table, Tick};
use crate::error::Result;
use crate::run::Watcher;
use crate::{files, units};

const EXAMPLES: &str = "\
Examples:
  hothouse inspect sales.csv
  hothouse inspect demo:flights --head 20 --json";

/// On a terminal, longer text is cut short.
const SHOWN_CHARACTERS: usize = 40;

/// Show a table's rows, columns, types, statistics and warnings
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A CSV or Parquet file, or a demo such as demo:penguins
    data: PathBuf,
    /// How many of the first rows to show
    #[arg(long, value_name = "N", default_value_t = 5)]
    head: usize,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let mut watch = watch_on_bar();
    let table = Table::open(&files::expand_home(&args.data), &ReadOptions::default(), &mut watch)?;
    let profile = table.profile(&mut watch)?;
    let head = table.head(args.head)?;
    drop(watch);
    if !context.json {
        return output::print(&report(&profile, &head));
    }
    let object = |row: &Vec<Cell>| -> Map<String, Value> {
        profile.columns.iter().zip(row).map(|(column, cell)| (column.name.clone(), json!(cell))).collect()
    };
    let mut document = json!(profile);
    document["head"] = head.iter().map(object).collect();
    output::print_json(&document)
}

/// Shows reading on a progress bar, until it is dropped.
pub fn watch_on_bar() -> impl FnMut(Tick) -> Result<()> {
    let mut bar = Bar::new();
    move |tick| {
        bar.reading(tick);
        Ok(())
    }
}

fn report(profile: &Profile, head: &[Vec<Cell>]) -> String {
    let columns = &profile.columns;
    let size = format!("{}, {}\n", data::counted(profile.rows, "row"), data::counted(columns.len() as u64, "column"));
    let titles = ["column", "type", "missing", "distinct", "min", "max", "mean"].map(String::from).to_vec();
    let statistics: Vec<_> = std::iter::once(titles).chain(columns.iter().map(statistics)).collect();
    let mut sections = vec![size, output::columns(&statistics, &[2, 3, 4, 5, 6])];
    if !head.is_empty() {
        let names = columns.iter().map(|column| shorten(&column.name)).collect();
        let rows = head.iter().map(|row| row.iter().map(|cell| shorten(&cell.to_string())).collect());
        sections.push(output::columns(&std::iter::once(names).chain(rows).collect::<Vec<_>>(), &[]));
    }
    sections.push(profile.warnings.iter().map(|warning| format!("warning: {warning}\n")).collect());
    sections.join("\n")
}

fn statistics(column: &ColumnProfile) -> Vec<String> {
    let bound = |cell: &Cell| match cell {
        Cell::Number(number) if cell.to_string().len() > 10 => units::score(*number),
        _ => cell.to_string(),
    };
    vec![
        shorten(&column.name),
        column.kind.name().to_owned(),
        units::count(column.missing),
        format!("{}{}", if column.distinct_exact { "" } else { "~" }, units::count(column.distinct)),
        bound(&column.min),
        bound(&column.max),
        column.mean.map(units::score).unwrap_or_default(),
    ]
}

fn shorten(text: &str) -> String {
    data::shorten(text, SHOWN_CHARACTERS)
}
