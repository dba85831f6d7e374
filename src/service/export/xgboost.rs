//! Writes a model in XGBoost's JSON format. Two companion files go beside it: the schema of the model's input, and a
//! Python script that predicts from raw rows.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::engine::trees::Model;
use crate::engine::trees::xgboost_export::SCORER_SCRIPT;
use crate::support::error::{Error, Result};
use crate::support::files;
use crate::support::overwrite::FileKind;
use crate::support::warning::Warning;

/// The paths of the three files.
#[derive(Serialize, Deserialize)]
pub struct XgboostFiles {
    pub model: String,
    pub schema: String,
    /// The Python script.
    pub scorer: String,
}

impl XgboostFiles {
    /// Names the files, and says how to use them.
    pub fn describe(&self) -> String {
        let Self { model, schema, scorer } = self;
        format!("Wrote {model}, {schema} and {scorer}. To score rows: python {scorer} rows.csv")
    }
}

/// Writes the files, and also returns the conversion's warnings.
pub fn write(model: &Model, path: Option<&Path>) -> Result<(XgboostFiles, Vec<Warning>)> {
    // The two companion files cannot be written beside a device such as /dev/null.
    let is_regular_or_new = |path: &&Path| path.is_file() || !path.exists();
    let path = path.filter(is_regular_or_new);
    let Some((path, file_name)) = path.and_then(|path| Some((path, path.file_name()?.to_str()?))) else {
        return Err(Error::input("an export for XGBoost is three files, so it needs a name: add -o NAME.json"));
    };
    if path.extension().is_some_and(|extension| extension == "ubj") {
        return Err(Error::input(
            "the model is JSON, which XGBoost would not read from a .ubj file. End its name in .json",
        ));
    }
    let export = model.to_xgboost(file_name)?;
    let (schema, scorer) = (companion_path(path, "_schema.json")?, companion_path(path, "_scorer.py")?);
    let outputs = [
        (path, FileKind::XgboostModel, &export.model[..]),
        (&schema, FileKind::XgboostSchema, &export.schema),
        (&scorer, FileKind::ScoringScript, SCORER_SCRIPT.as_bytes()),
    ];
    // All three paths are checked before any file is written. Otherwise, a refusal to overwrite the schema could leave
    // the new model beside an old model's schema.
    for (path, kind, _) in outputs {
        kind.check_replaceable(path)?;
    }
    for (path, kind, bytes) in outputs {
        files::write_output(path, kind, bytes)?;
    }
    let [model, schema, scorer] = [path, &schema, &scorer].map(|path| path.to_string_lossy().into_owned());
    Ok((XgboostFiles { model, schema, scorer }, export.warnings))
}

/// The path of a companion file. The user did not choose this path, so it is an error if a folder, a pipe or a device
/// is already there.
fn companion_path(model_path: &Path, suffix: &str) -> Result<PathBuf> {
    let path = model_path.with_file_name(format!("{}{suffix}", model_path.file_stem().unwrap_or_default().display()));
    if path.exists() && !path.is_file() {
        return Err(Error::input(format!("{} is in the way. Move it, or give -o another name", path.display())));
    }
    Ok(path)
}
