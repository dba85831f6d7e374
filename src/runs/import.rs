//! Stores a model from another library as a run, scored on a labelled table. Every row of that table counts as a
//! validation row, so the run can be explained, given a threshold and shown like any other. It cannot be trained again.

use std::path::Path;

use super::record::now;
use super::record::scores::ScoresBySplit;
use super::store::TREE_MODEL_FILE;
use super::{EvaluationOptions, HeldOut, PredictedRows, Record, Status, Store, TreeEvaluation};
use crate::config::{Config, ReadSettings};
use crate::data::{LabelledRows, ProgressFn, ReadOptions, RowCounts};
use crate::engine::trees::Model;
use crate::support::error::{Error, Result};
use crate::support::files;

/// Reads the model at `model_path`, scores it on the table at `data_path`, and adds it to the store as a run.
/// `assignments` are `key=value` settings. Some name the target and other special columns, and the rest say how to read
/// the table.
pub fn import(
    store: &Store,
    model_path: &Path,
    data_path: &Path,
    assignments: &[String],
    on_progress: ProgressFn,
) -> Result<Record> {
    let mut model = Model::read(model_path)?.with_column_roles(assignments)?;
    // `origin` records the library that made the model. It is `None` if Hothouse made it.
    let Some(library) = model.recipe.origin.as_ref().map(|origin| origin.library.name()) else {
        return Err(Error::input(format!(
            "{0} is Hothouse's own model, which needs no import. Use: hothouse evaluate {0} DATA",
            model_path.display()
        )));
    };
    if data_path == Path::new("-") {
        return Err(Error::input("the run reads its table again later, so it cannot be standard input. Name a file"));
    }
    let read_assignments = model.non_role_settings(assignments);
    let settings = ReadSettings::from(model.parsing_rules.clone()).with_assignments(&read_assignments)?;
    model.parsing_rules = settings.value_parsing_rules();
    let options = ReadOptions { settings, ..ReadOptions::default() };
    let predicted = PredictedRows::of_file(
        &model,
        /* run */ None,
        (data_path, &options),
        /* segment_column */ None,
        on_progress,
    )?;
    let data_hash = predicted.source_rows()?.table.hash(on_progress)?;
    // Every row goes in fold 1, which stands for the validation rows of a single split.
    let held_out = HeldOut { folds: vec![1; predicted.rows.row_count()], ..predicted.rows.clone() };
    let TreeEvaluation { rows: row_counts, overall: scores, warnings, .. } =
        TreeEvaluation::new(predicted, EvaluationOptions::default(), on_progress)?;

    let mut config = Config::default();
    config.data.path = data_path.to_owned();
    config.data.target = Some(model.target().name.clone());
    config.model.objective = Some(model.target().objective);
    config.name = Some(super::store::labels::default_run_name(model_path));
    let config = config.with_assignments(assignments)?;
    let mut run = store.add_run(Record::new(&config), &config)?;
    files::write_private(&store.file_path(&run.record.id, TREE_MODEL_FILE)?, &model.to_json()?)?;
    store.save_held_out(&run.record.id, &held_out)?;
    run.record = Record {
        status: Status::Finished,
        imported_from: Some(format!("{library}'s {}", model_path.display())),
        objective: Some(model.target().objective),
        rows: Some(RowCounts {
            read: row_counts.read,
            skipped: row_counts.skipped,
            valid: row_counts.scored,
            ..RowCounts::default()
        }),
        rounds: model.rounds() as u32,
        max_rounds: model.rounds() as u32,
        best_round: Some(model.best_round()),
        model_hash: Some(model.hash()),
        metrics: ScoresBySplit { valid: scores.metrics, ..ScoresBySplit::default() },
        baseline: scores.baseline,
        planned_folds: None,
        explicit_settings: None,
        data_hash: Some(data_hash),
        ended: Some(now()),
        warnings,
        ..run.record
    };
    store.save_record(&run.record)?;
    Ok(run.record)
}

/// Opens an imported run's table again. Fails if it has changed.
pub(super) fn reopen_table(store: &Store, record: &Record, on_progress: ProgressFn) -> Result<LabelledRows> {
    let (model, config) = (store.model(&record.id)?, store.config(&record.id)?);
    let options = ReadOptions { settings: config.data.read_settings.clone(), ..ReadOptions::default() };
    let fields = model.fields();
    let column_names = Vec::from_iter(fields.iter().map(|field| field.name.as_str()));
    let rows =
        LabelledRows::open(&config.data.path, &options, (model.target(), &model.recipe), &column_names, on_progress)?;
    record.check_data_unchanged(&rows.table.hash(on_progress)?)?;
    Ok(rows)
}

impl Record {
    /// Refuses to train an imported run again, since its config does not describe its model.
    pub(super) fn refuse_if_imported(&self) -> Result<()> {
        let Some(source) = &self.imported_from else { return Ok(()) };
        Err(Error::input(format!(
            "run {} was imported from {source}, so it has no settings to train with. To train on its table, use \
             hothouse train",
            self.id
        )))
    }
}
