//! `hothouse predict`

mod contributions;

use std::io::{self, Write};
use std::path::PathBuf;

use serde_json::json;

use self::contributions::Contributions;
use super::destination::Destination;
use super::explain::output_of;
use super::progress_bar::watch_on_bar;
use super::threshold::refuse_unless_binary;
use super::{Context, MODEL_HELP, output};
use crate::config::DeviceChoice;
use crate::data::{self, Batch, Field, Format, PredictionColumns, ReadOptions, Selection, Step, Table, Watch};
use crate::engine::backend::Session;
use crate::engine::trees::explain::{Threshold, parse_share};
use crate::engine::trees::forest::Walker;
use crate::engine::trees::{Forest, Predictor};
use crate::support::error::{Error, Result};
use crate::support::{files, text, units};

const EXAMPLES: &str = "\
Examples:
  hothouse predict last new.csv --keep id -o scored.csv
  hothouse predict last new.csv --contributions -o reasons.parquet
  hothouse predict model.json new.parquet | head";

/// A batch holds about this many values, going in and coming out.
const BATCH_VALUES: usize = 8 << 20;
const MOST_BATCH_ROWS: usize = 1 << 18;
/// Contributions are slow, so smaller batches keep the bar moving and Ctrl-C quick.
const MOST_EXPLAINED_ROWS: usize = 1 << 14;

const CUDA_START_SECONDS: f64 = 0.4;
/// The time for one thread to move one row down one level of a tree.
const STEP_SECONDS: f64 = 4e-9;

/// Predict each row of a table, in order
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[arg(help = MODEL_HELP)]
    run: String,
    /// A table with the columns that the run trained on, in any order, or - for standard input
    data: PathBuf,
    /// Copy this column to the output. For more, repeat it or use commas
    #[arg(long, value_name = "COL")]
    keep: Vec<String>,
    /// Add each feature's exact SHAP value, which with contribution_base sum to the margin
    #[arg(long)]
    contributions: bool,
    /// With more than two classes, explain this one [default: each row's predicted class]
    #[arg(long, value_name = "CLASS", requires = "contributions", allow_negative_numbers = true)]
    class: Option<String>,
    /// Predict the positive class from this probability up [default: as set by `hothouse threshold`]
    #[arg(long, value_name = "P", value_parser = parse_share)]
    threshold: Option<f64>,
    /// auto, cpu, cuda or cuda:N. auto takes a GPU when that is faster; the results are the same
    #[arg(long, default_value = "auto")]
    device: DeviceChoice,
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
    let (id, mut model) = (store.find(&args.run).ok(), store.find_model(&args.run)?);
    let mut warnings = Vec::from_iter(id.as_ref().and_then(|id| store.stale_threshold_warning(id)));
    if let Some(threshold) = args.threshold {
        refuse_unless_binary(&model)?;
        (model.threshold, warnings) = (Some(Threshold::at(threshold)), Vec::new());
    }
    let settings = store.reading_for(id.as_deref(), &model, &input);
    let asked = (args.device != DeviceChoice::Auto).then(|| Session::open(args.device)).transpose()?;

    let predictor = Predictor::new(model);
    let options = ReadOptions {
        batch_rows: Some(batch_rows(&predictor, &args)),
        keep_empty_rows: true,
        settings: settings.with(&args.set)?,
        ..ReadOptions::default()
    };
    let table = Table::open(&input, &predictor.model.recipe.read_options(options), &mut watch_on_bar())?;
    destination.refuse_piped_input(&input, &table)?;
    let mut job = Job::prepare(&predictor, table, &args, format, warnings)?;
    job.warnings.iter().for_each(output::warn);
    let session = asked.map_or_else(|| Session::open(fastest_device(&predictor.forest, job.table.rows())), Ok)?;
    let mut walker = session.walker(&predictor.forest)?;
    // A bar would be drawn among the rows on stdout.
    let mut show = destination.path.is_some().then(watch_on_bar);
    destination.write(&mut |out| {
        job.write(out, format, walker.as_mut(), &mut |tick| show.as_mut().map_or(Ok(()), |show| show(tick)))
    })?;
    drop(show);
    job.report(&destination, &session.info().id, context)
}

fn batch_rows(Predictor { model, forest }: &Predictor, args: &Args) -> usize {
    let width = forest.features().len() + args.keep.len() + 2 * (1 + model.target().classes.len());
    let rows =
        if args.contributions { (BATCH_VALUES / (3 * width)).min(MOST_EXPLAINED_ROWS) } else { BATCH_VALUES / width };
    rows.clamp(1, MOST_BATCH_ROWS)
}

/// Chooses the faster device, taking a GPU's time to be just CUDA's start-up time.
fn fastest_device(forest: &Forest, rows: u64) -> DeviceChoice {
    let steps = rows as f64 * forest.steps_in(0..forest.trees()) as f64;
    let seconds = steps * STEP_SECONDS / rayon::current_num_threads() as f64;
    if seconds > CUDA_START_SECONDS { DeviceChoice::Auto } else { DeviceChoice::Cpu }
}

struct Job<'a> {
    predictor: &'a Predictor,
    table: Table,
    /// The predictor's `inputs` columns, and then the kept ones.
    selection: Selection,
    inputs: usize,
    predictions: PredictionColumns,
    contributions: Option<Contributions<'a>>,
    output_fields: Vec<Field>,
    warnings: Vec<String>,
    /// For each of the forest's columns, the rows so far with a category that training did not have.
    unseen: Vec<u64>,
    /// The rows so far whose exposure is missing or negative.
    unexposed: u64,
}

impl<'a> Job<'a> {
    fn prepare(
        predictor: &'a Predictor,
        mut table: Table,
        args: &Args,
        format: Format,
        mut warnings: Vec<String>,
    ) -> Result<Self> {
        let (model, used) = (&predictor.model, predictor.forest.features().len());
        let is_derived = |name: &str| model.recipe.derive.iter().any(|derivation| derivation.name == name);
        let keep = text::split_at_commas(&args.keep, |name| table.has_column(name) || is_derived(name));
        let mut selection = predictor.select(&mut table, &keep, &mut watch_on_bar())?;
        let inputs = selection.fields.len();
        keep.iter().try_for_each(|name| table.select_kept(&mut selection, name, format))?;
        warnings.append(&mut selection.warnings);
        warnings.extend(model.target().exposure.as_ref().filter(|_| inputs == used).map(|exposure| {
            format!("there is no column {}, so predictions are for one unit of exposure", text::quote(exposure))
        }));

        let output = args.class.as_ref().map(|class| output_of(model, class)).transpose()?;
        let contributions = args.contributions.then(|| Contributions::new(predictor, inputs > used, output));
        let predictions = PredictionColumns::new(model.target());
        let mut output_fields = [&selection.fields[inputs..], predictions.fields()].concat();
        if let Some(contributions) = &contributions {
            output_fields.extend_from_slice(&contributions.fields);
            warnings.extend_from_slice(&contributions.warnings);
        }
        let mut names = std::collections::HashSet::new();
        if let Some(repeated) = output_fields.iter().find(|field| !names.insert(&field.name)) {
            return Err(Error::input(format!(
                "the output would have two columns named {}. Keep a column once, and rename one that has the \
                 name of a result",
                text::quote(&repeated.name),
            )));
        }
        let (unseen, unexposed) = (vec![0; used], 0);
        Ok(Self {
            predictor,
            table,
            selection,
            inputs,
            predictions,
            contributions,
            output_fields,
            warnings,
            unseen,
            unexposed,
        })
    }

    /// An error that is not from the output is wrapped in an `io::Error`, which `unwrap_error` unwraps.
    fn write(&mut self, out: &mut dyn Write, format: Format, walker: &mut dyn Walker, watch: Watch) -> io::Result<()> {
        let mut writer = data::table_writer(out, format, &self.output_fields);
        let mut written = Ok(());
        let scanned = self.table.scan(&self.selection, &mut |mut batch| {
            let mut columns = batch.columns.split_off(self.inputs);
            let predicted = self.predictor.predict(&batch, walker)?;
            self.unseen.iter_mut().zip(&predicted.coded.unseen).for_each(|(total, rows)| *total += rows);
            self.unexposed += predicted.exposures.iter().flatten().filter(|exposure| exposure.is_nan()).count() as u64;
            let classes = self.predictor.model.choose_classes(&predicted.values);
            let contributions = self.contributions.as_ref().map(|wanted| wanted.columns(&predicted, &classes));
            columns.extend(self.predictions.columns(predicted.values, &classes));
            columns.extend(contributions.into_iter().flatten());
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

    fn report(mut self, destination: &Destination, device: &str, context: &Context) -> Result<()> {
        let unseen: Vec<_> = self.selection.fields.iter().zip(self.unseen).filter(|(_, rows)| *rows > 0).collect();
        unseen.iter().for_each(|(field, rows)| output::warn(field.unseen_warning(*rows)));
        if self.unexposed > 0 {
            let warning = format!(
                "the exposure is missing or negative in {}, so the prediction is missing there",
                units::counted(self.unexposed, "row")
            );
            output::warn(&warning);
            self.warnings.push(warning);
        }
        let unseen: serde_json::Map<_, _> =
            unseen.iter().map(|(field, rows)| (field.name.clone(), json!(rows))).collect();
        let threshold = self.predictor.model.threshold.map(|threshold| threshold.value);
        let more = json!({ "device": device, "threshold": threshold, "unseen": unseen, "warnings": self.warnings });
        destination.report_table(self.table.rows(), more, context)
    }
}
