//! Loads a model from a run, or from an exported model file given in place of a run.
//!
//! A run may end with a *final fit*, which trains again on every row and replaces the run's model file. The model from
//! before the final fit is the *validation model*, and is kept in a file of its own.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::{RECOMMENDER_MODEL_FILE, TEST_MODEL_FILE, TREE_MODEL_FILE};
use crate::config::ReadSettings;
use crate::engine::recommenders::stored::{self, StoredModel};
use crate::engine::trees::Model;
use crate::runs::{Record, RunId, Store};
use crate::support::error::{Error, Result};
use crate::support::files;

/// The extensions of files that are surely meant as data. A model may be JSON or text, so those are not listed.
const TABLE_EXTENSIONS: [&str; 10] =
    ["csv", "tsv", "parquet", "pq", "arrow", "feather", "jsonl", "ndjson", "xlsx", "libsvm"];

enum ModelSource {
    Run(RunId),
    File(PathBuf),
}

impl Store {
    /// Loads the run's tree model.
    pub fn model(&self, id: &str) -> Result<Model> {
        let record = self.record(id)?;
        if !record.kind.has_trees() {
            return Err(not_trees_error(id, &format!("run {id}")));
        }
        let (hash, path) = self.saved_model_hash_and_path(&record, TREE_MODEL_FILE)?;
        let mut model = Model::read(&path)?;
        if model.hash() != hash {
            // The worker may have been killed after it wrote the final model but before it updated the record, whose
            // hash is then still the validation model's.
            let validation_model = Model::read(&self.validation_model_path(&record)?).ok();
            model =
                validation_model.filter(|model| model.hash() == hash).ok_or_else(|| damaged_model_error(&path, id))?;
        }
        self.with_saved_threshold(id, model)
    }

    /// Loads the validation model, which was not trained on the last fold's validation rows. If there was no final fit,
    /// this is the run's only model.
    pub(in crate::runs) fn validation_model(&self, record: &Record) -> Result<Model> {
        if record.final_fit.is_none() {
            return self.model(&record.id);
        }
        self.with_saved_threshold(&record.id, Model::read(&self.validation_model_path(record)?)?)
    }

    /// Opens the run's recommender model. Only its header is read.
    pub fn recommender(&self, id: &str) -> Result<StoredModel> {
        let record = self.record(id)?;
        if !record.kind.is_recommender() {
            return Err(not_recommender_error(id, &format!("run {id}")));
        }
        let (hash, path) = self.saved_model_hash_and_path(&record, RECOMMENDER_MODEL_FILE)?;
        let model = StoredModel::open(&path)?;
        if model.hash() == hash {
            return Ok(model);
        }
        // The final model is written before the record that holds its hash, and the worker may have been killed in
        // between.
        let validation_model = StoredModel::open(&self.validation_model_path(&record)?).ok();
        validation_model.filter(|model| model.hash() == hash).ok_or_else(|| damaged_model_error(&path, id))
    }

    /// Opens the recommender that was scored on the test set if `is_test`, or else the one scored on the validation
    /// set. Its file also contains that set's user-item pairs.
    pub fn held_out_recommender(&self, id: &str, is_test: bool) -> Result<StoredModel> {
        let record = self.record(id)?;
        if is_test && record.metrics.test.is_empty() {
            return Err(Error::input(format!(
                "run {id} has no test score. Train it with split.test or split.test_from"
            )));
        }
        let model = if is_test {
            StoredModel::open(&self.file_path(id, TEST_MODEL_FILE)?)?
        } else if record.final_fit.is_some() {
            StoredModel::open(&self.validation_model_path(&record)?)?
        } else {
            self.recommender(id)?
        };
        if !model.has_held_out() {
            return Err(Error::input(format!(
                "run {id} has no stored held-out pairs: it held none out, or Hothouse 0.1.0 trained it"
            )));
        }
        Ok(model)
    }

    /// The trees of the run that `reference` names, or else of the model file at that path.
    pub fn find_model(&self, reference: &str) -> Result<Model> {
        match self.resolve_model_source(reference)? {
            ModelSource::Run(id) => self.model(&id),
            ModelSource::File(path) if stored::is_recommender_file(&path) => Err(not_trees_error(reference, reference)),
            ModelSource::File(path) => Model::read(&path).map_err(|error| replace_error_if_table(&path, error)),
        }
    }

    /// As [`Store::find_model`], for a recommender.
    pub fn find_recommender(&self, reference: &str) -> Result<StoredModel> {
        match self.resolve_model_source(reference)? {
            ModelSource::Run(id) => self.recommender(&id),
            ModelSource::File(path) if !stored::is_recommender_file(&path) && Model::read(&path).is_ok() => {
                Err(not_recommender_error(reference, reference))
            }
            ModelSource::File(path) => StoredModel::open(&path).map_err(|error| replace_error_if_table(&path, error)),
        }
    }

    /// The settings for reading a table to score: those of the model's run, or else those stored in the model file.
    pub fn read_settings_for(&self, id: Option<&str>, model: &Model, table: &Path) -> ReadSettings {
        let config = id.and_then(|id| self.config(id).ok());
        config.map_or_else(|| model.parsing_rules.clone().into(), |config| config.read_settings_for(table))
    }

    /// Whether `reference` names a file rather than a run.
    pub fn is_model_file(&self, reference: &str) -> bool {
        matches!(self.resolve_model_source(reference), Ok(ModelSource::File(_)))
    }

    pub fn is_recommender_model(&self, reference: &str) -> bool {
        self.resolve_model_source(reference).is_ok_and(|source| match source {
            ModelSource::Run(id) => self.record(&id).is_ok_and(|record| record.kind.is_recommender()),
            ModelSource::File(path) => stored::is_recommender_file(&path),
        })
    }

    /// The hash and the path of the run's saved model.
    fn saved_model_hash_and_path<'a>(&self, record: &'a Record, file_name: &str) -> Result<(&'a str, PathBuf)> {
        let (id, path) = (&record.id, self.file_path(&record.id, file_name)?);
        let (recorded_hash, file_exists) = (record.saved_model_hash(), path.try_exists());
        match (recorded_hash, file_exists) {
            (Ok(_), Ok(false)) => Err(Error::other(format!(
                "{} is missing. `hothouse replay {id}` trains the model again",
                path.display()
            ))),
            // The record has no hash, but the file exists: the run ended and saved a model, and was then resumed.
            (Err(error), Ok(true)) => Err(Error::input(format!(
                "{error}\nThe last model that it saved works in place of the run: {}",
                path.display()
            ))),
            (hash, _) => Ok((hash?, path)),
        }
    }

    /// Resolves `reference`, which is what the user typed: a run's id or name, or else a file's path.
    fn resolve_model_source(&self, reference: &str) -> Result<ModelSource> {
        let file = files::expand_home(reference.as_ref());
        match self.find_run(reference) {
            Ok(id) => Ok(ModelSource::Run(id)),
            Err(_) if file.is_file() => Ok(ModelSource::File(file)),
            Err(_) if (file.extension().is_some() || reference.contains('/')) && self.matches_nothing(reference) => {
                Err(Error::input(format!("there is no model file {reference}, and no run of that name")))
            }
            Err(error) => Err(error),
        }
    }

    /// Where the validation model is kept once the final fit has replaced the model file. The run's
    /// checkpoint depends on this file.
    pub(in crate::runs) fn validation_model_path(&self, record: &Record) -> Result<PathBuf> {
        self.file_path(&record.id, &format!("validation-{}", model_file_name(record)))
    }

    /// Links or copies the model file to [`Store::validation_model_path`], before the final fit replaces it.
    pub(in crate::runs) fn back_up_validation_model(&self, record: &Record) -> Result<()> {
        let (model_path, copy_path) =
            (self.file_path(&record.id, model_file_name(record))?, self.validation_model_path(record)?);
        // If the copy exists, an earlier final fit was killed. The copy must be kept then, because that fit may already
        // have replaced the model file.
        if copy_path.exists() || fs::hard_link(&model_path, &copy_path).is_ok() {
            return Ok(());
        }
        files::write_private_with(&copy_path, &mut |out| std::io::copy(&mut File::open(&model_path)?, out).map(drop))
    }
}

/// The name of the model's file in the run's folder.
pub fn model_file_name(record: &Record) -> &'static str {
    if record.kind.is_recommender() { RECOMMENDER_MODEL_FILE } else { TREE_MODEL_FILE }
}

/// `error` came from reading `path` as a model. If `path` is a table, as when the user swaps a command's arguments,
/// this returns an error that says so instead.
fn replace_error_if_table(path: &Path, error: Error) -> Error {
    let extension = path.extension().unwrap_or_default();
    if !TABLE_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)) {
        return error;
    }
    Error::input(format!("{} is a table, not a model. Name the run or the model file first", path.display()))
}

/// `name` is the model's name in the message, such as `run 0007`. `reference` is the id or path to type in a command.
fn not_trees_error(reference: &str, name: &str) -> Error {
    Error::input(format!(
        "{name} is a recommender, which has no trees or features. Use: hothouse recommend \
         {reference} --user ID"
    ))
}

fn not_recommender_error(reference: &str, name: &str) -> Error {
    Error::input(format!(
        "{name} is boosted trees, which predict rows and have no users or items. Use: hothouse predict {reference} DATA"
    ))
}

fn damaged_model_error(path: &Path, id: &str) -> Error {
    Error::other(format!("{} is damaged. `hothouse replay {id}` trains the model again", path.display()))
}
