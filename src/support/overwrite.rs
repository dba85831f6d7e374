//! Decides whether an output may overwrite an existing file. A file may be replaced only by one of the same kind.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use toml_edit::DocumentMut;

use crate::support::error::{Error, Result};

/// The bytes read to identify a file. They cover the header of any file that we write, and all of a config.
const INSPECTED_BYTES: u64 = 1 << 20;
const CONFIG_SECTIONS: [&str; 6] = ["data", "split", "model", "eval", "memory", "sweep"];
const TABLE_EXTENSIONS: [&str; 3] = ["csv", "parquet", "jsonl"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    Table,
    Config,
    TreeModel,
    RecommenderModel,
    XgboostModel,
    XgboostSchema,
    /// An exported Python script that scores raw rows.
    ScoringScript,
    OnnxModel,
    HtmlReport,
    ManPage,
}

impl FileKind {
    /// Refuses a path that holds a file of another kind. Empty files, pipes and devices are always accepted.
    pub fn check_replaceable(self, path: &Path) -> Result<()> {
        if !path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0) {
            return Ok(());
        }
        let mut file_start = Vec::new();
        let read_result = File::open(path).and_then(|file| file.take(INSPECTED_BYTES).read_to_end(&mut file_start));
        read_result.map_err(|error| Error::input(format!("cannot check what {} holds: {error}", path.display())))?;
        let file_start = encoding_rs::UTF_8.decode(&file_start).0;
        let existing_kind =
            Self::detect_from_content(&file_start).or_else(|| Self::detect_from_name(path, &file_start));
        if existing_kind == Some(self) {
            return Ok(());
        }
        Err(Error::input(format!(
            "{} is in the way: it is {}, and this would replace it with {}. Write to another file, or delete it first",
            path.display(),
            existing_kind.map_or("a file of another kind", Self::description),
            self.description(),
        )))
    }

    fn detect_from_content(file_start: &str) -> Option<Self> {
        // A JSON file may have been indented since it was written.
        let compact_start: String =
            file_start.chars().filter(|character| !character.is_whitespace()).take(4096).collect();
        let has_format = |format: &str| compact_start.contains(&format!("\"format\":\"hothouse-{format}\""));
        let is_json = compact_start.starts_with('{');
        if is_json && has_format("trees") {
            Some(Self::TreeModel)
        } else if is_json && has_format("xgboost-schema") {
            Some(Self::XgboostSchema)
        } else if compact_start.starts_with("{\"learner\":{") {
            Some(Self::XgboostModel)
        } else if compact_start.contains("{\"__metadata__\":{") && has_format("factors") {
            Some(Self::RecommenderModel)
        } else if file_start.starts_with("\"\"\"Scores raw rows with a model that Hothouse exported") {
            Some(Self::ScoringScript)
        } else if file_start.starts_with("\x08\x0a\x12\x08hothouse") {
            // The first two fields of the protocol buffer: the version of the format, and the producer.
            Some(Self::OnnxModel)
        } else if file_start.starts_with("<!doctype html><html lang=\"en\">")
            && file_start.contains("Content-Security-Policy")
        {
            Some(Self::HtmlReport)
        } else if file_start.starts_with('.') && file_start.contains("\n.TH hothouse") {
            Some(Self::ManPage)
        } else if file_start
            .parse()
            .is_ok_and(|toml: DocumentMut| CONFIG_SECTIONS.iter().any(|key| toml.contains_key(key)))
        {
            Some(Self::Config)
        } else {
            None
        }
    }

    fn detect_from_name(path: &Path, file_start: &str) -> Option<Self> {
        let extension = path.extension()?.to_str()?.to_lowercase();
        if TABLE_EXTENSIONS.contains(&extension.as_str()) {
            return Some(Self::Table);
        }
        // A `.toml` file that has no sections or does not parse may be an unfinished config. If it does have sections,
        // it belongs to another program, since `detect_from_content` found none of Hothouse's among them.
        let is_other_programs_toml =
            file_start.parse().is_ok_and(|toml: DocumentMut| toml.iter().any(|(_, item)| item.is_table()));
        (extension == "toml" && !is_other_programs_toml).then_some(Self::Config)
    }

    fn description(self) -> &'static str {
        match self {
            Self::Table => "a table",
            Self::Config => "a Hothouse config",
            Self::TreeModel => "a model of boosted trees",
            Self::RecommenderModel => "a recommender's model",
            Self::XgboostModel => "a model for XGBoost",
            Self::XgboostSchema => "the schema of an XGBoost export",
            Self::ScoringScript => "an exported scorer",
            Self::OnnxModel => "an ONNX model from Hothouse",
            Self::HtmlReport => "a report",
            Self::ManPage => "a manual page",
        }
    }
}
