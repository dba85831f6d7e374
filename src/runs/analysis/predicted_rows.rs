//! Labelled rows with a model's predictions for them: those of a file, or those that a run held out.

use std::path::Path;

use super::evaluation::EvaluatedRowCounts;
use super::training_overlap::find_trained_rows;
use crate::config::Metric;
use crate::data::offsets::add_offsets;
use crate::data::{LabelledRows, Overlap, ProgressFn, ReadOptions};
use crate::engine::metrics::{self, Loss};
use crate::engine::trees::drift::{Drift, DriftMonitor};
use crate::engine::trees::intervals::IntervalBounds;
use crate::engine::trees::{Forest, Model};
use crate::runs::{HeldOut, Store, interval_calibration_of};
use crate::support::error::{Error, Result};
use crate::support::units;
use crate::support::warning::{Warning, WarningKind};

pub struct PredictedRows<'a> {
    pub(super) model: &'a Model,
    /// Where the rows come from: `valid`, `test` or `file`.
    pub(super) row_source: &'static str,
    /// The rows' margins and labels. Despite the type's name, a file's rows may not have been held out.
    pub(in crate::runs) rows: HeldOut,
    pub(super) counts: EvaluatedRowCounts,
    pub(super) drift: Vec<Drift>,
    pub(super) warnings: Vec<Warning>,
    /// The prediction intervals, if they were requested.
    pub(super) interval_bounds: Option<IntervalBounds>,
    /// The table that has the rows' other columns, or why it cannot be read.
    source: Result<LabelledRows>,
}

impl<'a> PredictedRows<'a> {
    /// Predicts a labelled file. If `segment_column` names a column to group the rows by, the file must have it. If the
    /// model's `run` is given, this also counts the file's rows that the run trained on.
    pub fn of_file(
        model: &'a Model,
        run: Option<(&Store, &str)>,
        (path, options): (&Path, &ReadOptions),
        segment_column: Option<&str>,
        on_progress: ProgressFn,
    ) -> Result<Self> {
        let fields = model.fields();
        let column_names: Vec<_> = fields.iter().map(|field| field.name.as_str()).chain(segment_column).collect();
        let mut labelled =
            LabelledRows::open(path, options, (model.target(), &model.recipe), &column_names, on_progress)?;
        let overlap =
            run.map(|(store, id)| find_trained_rows(store, id, model, &mut labelled, on_progress)).transpose()?;
        let overlap = overlap.unwrap_or_default();
        let mut predicted = Self::of_labelled_rows(model, labelled, on_progress)?;
        let training_row_copies = overlap.copied_rows.len() as u64;
        predicted.counts.trained = (training_row_copies > 0).then_some(training_row_copies);
        predicted.warnings.extend(overlap_warning(&overlap));
        Ok(predicted)
    }

    pub(in crate::runs) fn of_labelled_rows(
        model: &'a Model,
        mut labelled: LabelledRows,
        on_progress: ProgressFn,
    ) -> Result<Self> {
        let (forest, mut margins) = (Forest::new(model), Vec::new());
        // For each input column, this counts the rows whose category was not seen in training.
        let mut unseen_counts = vec![0; forest.input_columns().len()];
        let mut drift_monitor = DriftMonitor::new(model, forest.input_columns(), labelled.labels.targets.len() as u64);
        let category_levels = |feature| model.levels(feature).to_vec();
        labelled.scan(
            (&model.fields(), forest.input_columns()),
            &category_levels,
            on_progress,
            &mut |columns, row_count| {
                drift_monitor.add(columns, row_count);
                let encoded_rows = forest.encode(columns, row_count)?;
                unseen_counts
                    .iter_mut()
                    .zip(&encoded_rows.unseen_category_counts)
                    .for_each(|(total, count)| *total += count);
                margins.extend(forest.margins(&encoded_rows));
                Ok(())
            },
        )?;
        add_offsets(&mut margins, labelled.labels.offsets.as_deref());

        let mut warnings = std::mem::take(&mut labelled.warnings);
        let unseen_counts = forest.input_columns().iter().zip(unseen_counts).filter(|(_, count)| *count > 0);
        warnings.extend(unseen_counts.map(|(&feature, count)| model.field(feature).unseen_category_warning(count)));
        let (table, row_numbers) = (&labelled.table, labelled.row_numbers());
        let (read, scored) = (table.rows() + table.bad_row_count(), row_numbers.len() as u64);
        let counts = EvaluatedRowCounts {
            read,
            skipped: read - scored,
            filtered: table.filtered_out_row_count(),
            scored,
            trained: None,
        };
        // The rows of a file belong to no fold, so they are marked as test rows.
        let rows = HeldOut {
            target: model.target().clone(),
            folds: vec![HeldOut::TEST_FOLD; row_numbers.len()],
            row_numbers,
            margins,
            labels: std::mem::take(&mut labelled.labels),
        };
        Ok(Self {
            model,
            row_source: "file",
            rows,
            counts,
            drift: drift_monitor.finish(),
            warnings,
            interval_bounds: None,
            source: Ok(labelled),
        })
    }

    /// Loads the stored predictions of run `id`, whose model is `model`. It uses the validation or out-of-fold rows,
    /// unless `wants_test` is true or the run held out only test rows. The run's data is read again for the rows' other
    /// columns. If that fails, the rows can still be scored.
    pub fn of_held_out(
        model: &'a Model,
        (store, id): (&Store, &str),
        wants_test: bool,
        on_progress: ProgressFn,
    ) -> Result<Self> {
        let held_out = store.held_out_predictions(id)?;
        let uses_test = wants_test || held_out.folds.iter().all(|fold| *fold == HeldOut::TEST_FOLD);
        let (row_source, rows) =
            if uses_test { ("test", held_out.test_rows()) } else { ("valid", held_out.validation_rows()) };
        if rows.row_count() == 0 {
            return Err(Error::input(format!("run {id} has scored no test rows. Train with split.test to keep some")));
        }
        let source = match rows.reread_source_rows(store, id, on_progress) {
            Err(Error::Input(why)) => Err(Error::input(format!("run {id}'s data cannot be used: {why}"))),
            result => Ok(result?),
        };
        let scored = rows.row_count() as u64;
        let counts = EvaluatedRowCounts { read: scored, scored, ..EvaluatedRowCounts::default() };
        Ok(Self {
            model,
            row_source,
            rows,
            counts,
            drift: Vec::new(),
            warnings: Vec::new(),
            interval_bounds: None,
            source,
        })
    }

    /// Gives the rows prediction intervals, so that an evaluation reports their coverage. `level` is the nominal
    /// coverage, such as 0.8. The model's intervals must have been calibrated.
    pub fn add_intervals(&mut self, level: f64, on_progress: ProgressFn) -> Result<()> {
        let intervals = interval_calibration_of(self.model)?.at_coverage_level(level)?;
        self.interval_bounds =
            Some(self.rows.interval_bounds(self.model, &intervals, &mut self.source, on_progress)?);
        Ok(())
    }

    /// The same rows in their data file, from which their other columns can be read.
    pub(in crate::runs) fn source_rows(&self) -> Result<&LabelledRows> {
        self.source.as_ref().map_err(Error::clone)
    }

    /// Fails unless `other` covers the same rows as `self`, and `metrics` mean the same for both models. `name` is the
    /// other model's name, for error messages.
    pub(super) fn check_comparable(&self, name: &str, other: &PredictedRows, metrics: &[Metric]) -> Result<()> {
        let (rows, other_rows) = (&self.rows, &other.rows);
        if rows.target.classes != other_rows.target.classes
            || rows.target.objective.task() != other_rows.target.objective.task()
        {
            return Err(Error::input(format!("{name} predicts something else, so the two cannot be compared")));
        }
        let has_same_rows = rows.row_numbers == other_rows.row_numbers
            && rows.labels.targets == other_rows.labels.targets
            && rows.labels.weights == other_rows.labels.weights;
        if !has_same_rows {
            return Err(Error::input(format!(
                "{name} is scored on other rows, targets or weights, so the two cannot be compared. Train both \
                 with the same data, split and seed, or evaluate both on a file"
            )));
        }
        metrics::resolve_for_evaluation(metrics, other_rows.target.objective)
            .map_err(|error| Error::input(format!("{name}: {error}, with --metrics")))?;
        let depends_on_loss_parameter = |metric: &&Metric| matches!(metric, Metric::Pinball | Metric::Deviance);
        match metrics.iter().find(depends_on_loss_parameter) {
            Some(metric) if Loss::of(&rows.target).parameter != Loss::of(&other_rows.target).parameter => {
                Err(Error::input(format!(
                    "{name} measures {metric} with another quantile or power. Choose other scores with --metrics"
                )))
            }
            _ => Ok(()),
        }
    }
}

/// Warns if the scored rows overlap the model's training rows.
fn overlap_warning(overlap: &Overlap) -> Option<Warning> {
    let rows_text = if overlap.is_whole_copy {
        "this file".to_owned()
    } else if overlap.has_unidentifiable_copies {
        // Some rows are copies of training rows, but they cannot be told apart from rows that match by chance.
        "many of these rows".to_owned()
    } else if overlap.copied_rows.is_empty() {
        return None;
    } else {
        format!("{} of these rows", units::count(overlap.copied_rows.len() as u64))
    };
    Some(Warning::new(
        WarningKind::TrainedRowsScored,
        format!("the model was trained on {rows_text}, so these scores are too good"),
    ))
}
