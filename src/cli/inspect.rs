//! `hothouse inspect`: reads a table and prints its columns' types, statistics and warnings.

use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::progress_bar::reading_progress_bar;
use super::{Context, output};
use crate::config::{ConfigDraft, is_config_file};
use crate::data::{Cell, ColumnProfile, DetectedProperty, Profile, ReadOptions, Table};
use crate::support::error::Result;
use crate::support::{files, text, units};

const EXAMPLES: &str = "\
Examples:
  hothouse inspect sales.csv
  hothouse inspect book.xlsx --set data.sheet=Sales
  hothouse inspect demo:flights --head 20 --json";

/// The text report shortens names and values to this many characters.
const MAX_CELL_CHARACTERS: usize = 40;
/// The text report lists at most this many columns, and at most this many warnings. `--json` has them all.
const MAX_LISTED: usize = 1_000;
/// A minimum or maximum that is longer than this is rounded.
const MAX_EXACT_NUMBER_CHARACTERS: usize = 10;

/// Show a table's rows, columns, types, statistics and warnings
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A file, a folder or glob of files, - for standard input, a config, or a demo such as demo:penguins
    data: PathBuf,
    /// Override what is detected, as in data.separator=tab
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// How many of the first rows to show
    #[arg(long, value_name = "N", default_value_t = 5)]
    head: usize,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let mut draft = ConfigDraft::from_source(&args.data)?;
    args.set.iter().try_for_each(|assignment| draft.set(assignment))?;
    let config = draft.finish()?;
    // For a data file, use the path from the command line, so that messages show it as the user typed it.
    let path = if is_config_file(&args.data) {
        config.check_data_paths().map(|()| config.data.path.clone())?
    } else {
        files::expand_home(&args.data)
    };
    let mut on_progress = reading_progress_bar();
    // The columns in `data.drop` are shown too, but it is not an error if one of them cannot be decoded.
    let options = ReadOptions { columns_to_skip_if_unreadable: config.data.drop.clone(), ..ReadOptions::of(&config) };
    let mut table = Table::open(&path, &options, &mut on_progress)?;
    // Add the derived columns, and apply the row filter.
    table.derive_and_filter(&config.data, &mut on_progress)?;
    table.read_as_categories(&config.data.categorical)?;
    let profile = table.profile(&mut on_progress)?;
    let head = table.head(args.head)?;
    // This clears the progress bar before the report is printed.
    drop(on_progress);
    if !context.json {
        return output::print(&report(&profile, &head));
    }
    let row_as_object = |row: &Vec<Cell>| -> Map<String, Value> {
        profile.columns.iter().zip(row).map(|(column, cell)| (column.name.clone(), json!(cell))).collect()
    };
    let mut document = json!(profile);
    document["head"] = head.iter().map(row_as_object).collect();
    output::print_json(&document)
}

fn report(profile: &Profile, head: &[Vec<Cell>]) -> String {
    let columns = &profile.columns[..profile.columns.len().min(MAX_LISTED)];
    let shape_line = format!(
        "{}, {}\n",
        units::counted(profile.rows, "row"),
        units::counted(profile.columns.len() as u64, "column")
    );
    let headers = ["column", "type", "missing", "distinct", "min", "max", "mean"];
    let statistics_columns = [2, 3, 4, 5, 6];
    let mut sections =
        vec![shape_line, output::table(&headers, columns.iter().map(statistics_row), &statistics_columns)];
    sections.extend(omitted_note(profile.columns.len(), "more column"));
    if !head.is_empty() {
        let names = Vec::from_iter(columns.iter().map(|column| shorten(&column.name)));
        let rows = head.iter().map(|row| row.iter().take(MAX_LISTED).map(|cell| shorten(&cell.to_string())).collect());
        sections.push(output::table(&names, rows, &[]));
    }
    // Each detected parsing option has a name (`what`), a value, and the setting that overrides it.
    let detected_row = |detected: &DetectedProperty| {
        vec![detected.what.clone(), shorten(&detected.value), detected.setting.clone().unwrap_or_default()]
    };
    sections.push(output::table(&["detected", "as", "setting"], profile.detected.iter().map(detected_row), &[]));
    sections.push(profile.warnings.iter().take(MAX_LISTED).map(|warning| format!("warning: {warning}\n")).collect());
    sections.extend(omitted_note(profile.warnings.len(), "more warning"));
    sections.join("\n")
}

/// A line that says how many of `total` columns or warnings were not listed, if any.
fn omitted_note(total: usize, noun: &str) -> Option<String> {
    let omitted = total.saturating_sub(MAX_LISTED) as u64;
    (omitted > 0).then(|| format!("and {}. --json lists them all\n", units::counted(omitted, noun)))
}

fn statistics_row(column: &ColumnProfile) -> Vec<String> {
    let min_or_max_text = |cell: &Cell| match cell {
        Cell::Number(number) if cell.to_string().len() > MAX_EXACT_NUMBER_CHARACTERS => {
            units::significant_digits(*number)
        }
        _ => cell.to_string(),
    };
    // If there are too many distinct values to count, their number is an estimate.
    let approximation_sign = if column.distinct_exact { "" } else { "~" };
    vec![
        shorten(&column.name),
        column.kind.name().to_owned(),
        units::count(column.missing),
        format!("{approximation_sign}{}", units::count(column.distinct)),
        min_or_max_text(&column.min),
        min_or_max_text(&column.max),
        column.mean.map(units::significant_digits).unwrap_or_default(),
    ]
}

fn shorten(text: &str) -> String {
    text::shorten(text, MAX_CELL_CHARACTERS)
}
