//! `hothouse predict`

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde_json::json;

use super::destination::Destination;
use super::inspect::watch_on_bar;
use super::{Context, output};
use crate::config::ReadSettings;
use crate::data::{self, Batch, Field, Format, PredictionColumns, ReadOptions, Selection, Step, Table, Watch};
use crate::error::{Error, Result};
use crate::trees::Model;
use crate::{files, text, units};

const EXAMPLES: &str = "\
Examples:
  hothouse predict last new.csv --keep id -o scored.csv
  hothouse predict model.json new.parquet | head";

/// A batch holds about this many values, going in and coming out.
const BATCH_VALUES: usize = 8 << 20;
const MOST_BATCH_ROWS: usize = 1 << 18;

/// Predict each row of a table, in order
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A run's id, a unique prefix of it, its name, `last`, or an exported model file
    run: String,
    /// A table with the columns that the run trained on, in any order, or - for standard input
    data: PathBuf,
    /// Copy this column to the output; repeat it for more
    #[arg(long, value_name = "COL")]
    keep: Vec<String>,
    /// Override what is detected in the table, as in data.date_order=day_first
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// A .csv, .parquet or .jsonl file to write [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let input = files::expand_home(&args.data);
    let destination = Destination::new(args.output.as_deref(), &args.run, &[&input], context)?;
    let format = destination.table_format(context)?;
    let store = context.store()?;
    let model = store.find_model(&args.run)?;
    let trained = store.find(&args.run).and_then(|id| store.config(&id));
    let settings = trained.map_or_else(|_| model.spellings.clone().into(), |config| config.reading_for(&input));
    let settings = settings.with(&args.set)?;

    let mut job = Job::prepare(model, &input, settings, &args.keep)?;
    job.selection.warnings.iter().for_each(|warning| output::note(&format!("warning: {warning}")));
    // A bar would be drawn among the rows on stdout.
    let mut show = destination.path.is_some().then(watch_on_bar);
    destination
        .write(&mut |out| job.write(out, format, &mut |tick| show.as_mut().map_or(Ok(()), |show| show(tick))))?;
    drop(show);
    job.report(&destination, context)
}

struct Job {
    model: Model,
    table: Table,
    /// The model's features, and then the kept columns.
    selection: Selection,
    predictions: PredictionColumns,
    output_fields: Vec<Field>,
    /// For each feature, the rows so far with a category that training did not have.
    unseen: Vec<u64>,
}

impl Job {
    fn prepare(model: Model, input: &Path, settings: ReadSettings, keep: &[String]) -> Result<Self> {
        let (features, predictions) = (model.fields(), PredictionColumns::new(model.target()));
        let width = features.len() + keep.len() + 2 * predictions.fields().len();
        let options = ReadOptions {
            batch_rows: Some((BATCH_VALUES / width).min(MOST_BATCH_ROWS)),
            keep_empty_rows: true,
            settings,
            ..ReadOptions::default()
        };
        let mut watch = watch_on_bar();
        let mut table = Table::open(input, &options, &mut watch)?;
        let names = features.iter().map(|field| &field.name).chain(keep).map(String::as_str);
        table.derive_for(&model.recipe, &names.collect::<Vec<_>>(), &mut watch)?;
        let mut selection = table.select(&features, &|feature| model.levels(feature).to_vec(), &mut watch)?;
        keep.iter().try_for_each(|name| table.select_copy(&mut selection, name))?;

        let output_fields = [&selection.fields[features.len()..], predictions.fields()].concat();
        let mut names = std::collections::HashSet::new();
        if let Some(repeated) = output_fields.iter().find(|field| !names.insert(&field.name)) {
            return Err(Error::input(format!(
                "the output would have two columns named {}. Keep a column once, and rename one that has the \
                 name of a result",
                text::quote(&repeated.name),
            )));
        }
        Ok(Self { unseen: vec![0; features.len()], model, table, selection, predictions, output_fields })
    }

    /// An error that is not the output's own comes wrapped, for `unwrap_error` to take out.
    fn write(&mut self, out: &mut dyn Write, format: Format, watch: Watch) -> io::Result<()> {
        let mut writer = data::table_writer(out, format, &self.output_fields);
        let mut written = Ok(());
        let scanned = self.table.scan(&self.selection, &mut |mut batch| {
            let mut columns = batch.columns.split_off(self.unseen.len());
            let predicted = self.model.predict(&batch)?;
            self.unseen.iter_mut().zip(predicted.unseen).for_each(|(total, rows)| *total += rows);
            columns.extend(self.predictions.columns(predicted.values));
            written = writer.write(&Batch { columns, ..batch });
            if written.is_ok() {
                watch(Step::Predicting.at(batch.first_row + batch.rows as u64, self.table.rows()))
            } else {
                Err(Error::Interrupted)
            }
        });
        written.and(scanned.map_err(io::Error::other))?;
        writer.finish()
    }

    fn report(self, destination: &Destination, context: &Context) -> Result<()> {
        let unseen: Vec<_> = self.selection.fields.iter().zip(self.unseen).filter(|(_, rows)| *rows > 0).collect();
        for (field, rows) in &unseen {
            let rows = units::counted(*rows, "row");
            output::note(&format!(
                "warning: column {} has a category unseen in training in {rows}, read as missing",
                text::quote(&field.name)
            ));
        }
        let unseen: serde_json::Map<_, _> =
            unseen.iter().map(|(field, rows)| (field.name.clone(), json!(rows))).collect();
        let more = json!({ "unseen": unseen, "warnings": self.selection.warnings });
        destination.report_table(self.table.rows(), more, context)
    }
}
