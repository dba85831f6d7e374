//! The `[data]` settings that say how a file is read. A setting that is `None` is detected from the file.

use std::path::Path;

use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};
use toml_edit::Value;

use super::keywords::Keywords;
use super::value_types::{InvalidValue, ValueType, scalar_text};
use super::{Config, Setting, key_errors};
use crate::support::error::{Error, Result};
use crate::support::files;

#[derive(Debug, Clone, PartialEq, Default)]
pub struct ReadSettings {
    pub format: Option<FileFormat>,
    pub sheet: Option<String>,
    pub encoding: Option<&'static Encoding>,
    pub separator: Option<Separator>,
    pub escape: QuoteEscape,
    /// The number of lines to skip before the table.
    pub skip_lines: Option<u32>,
    pub header: Option<bool>,
    /// Column names, for a file with no header.
    pub names: Vec<String>,
    pub decimal: Option<DecimalMark>,
    pub date_order: Option<DateOrder>,
    /// Further markers that mean a missing value, such as `-999`.
    pub missing: Vec<String>,
    /// Built-in missing-value markers, such as `NA`, to read as ordinary values.
    pub not_missing: Vec<String>,
    /// The columns to read as numbers, whatever type would be inferred.
    pub numeric: Vec<String>,
    /// Not a setting: the columns that `data.numeric` listed when the model was trained. The file being read may lack
    /// some of them.
    pub forced_numeric_in_training: Vec<String>,
    pub bad_rows: BadRowPolicy,
    /// Not a setting: whether to read the file as Hothouse 0.1.0 did, for a model or a config in that version's format
    /// (format 1).
    pub reads_as_format_1: bool,
}

/// The fields of [`ReadSettings`] that apply both to the training file and to any file that its model later reads.
/// Model files store them, so their serialised form must not change.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ValueParsingRules {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    not_missing: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    numeric: Vec<String>,
}

impl From<ValueParsingRules> for ReadSettings {
    fn from(ValueParsingRules { missing, not_missing, numeric }: ValueParsingRules) -> Self {
        Self { missing, not_missing, forced_numeric_in_training: numeric, ..Self::default() }
    }
}

impl ReadSettings {
    /// The settings that also apply to files other than the training file. The rest are detected for each file, since
    /// it may have been saved differently.
    pub fn value_parsing_rules(&self) -> ValueParsingRules {
        ValueParsingRules {
            missing: self.missing.clone(),
            not_missing: self.not_missing.clone(),
            numeric: self.numeric.clone(),
        }
    }

    /// Applies each `KEY=VALUE` of `--set` on top of `self`, which may hold a trained model's settings. Refuses any
    /// setting that is not about reading a file.
    pub fn with_assignments(self, assignments: &[String]) -> Result<Self> {
        let model_missing_markers = self.missing.clone();
        // Assignments can be applied only to a whole config, so the read settings are put in a default one.
        let mut config = Config::default();
        config.data.read_settings = self;
        for assignment in assignments {
            let (key, _) = key_errors::split_assignment(assignment)?;
            // `config` is for trees, the default kind, so a setting that does not apply to it is a recommender's.
            let is_only_for_recommenders = Setting::find(key).is_some_and(|setting| !setting.applies(&config));
            if !is_only_for_recommenders {
                config = config.with_assignments(std::slice::from_ref(assignment))?;
            }
            let mut without_read_settings = config.clone();
            without_read_settings.data.read_settings = Self::default();
            let changed_another_setting = without_read_settings != Config::default();
            if is_only_for_recommenders || changed_another_setting {
                return Err(Error::input(format!(
                    "--set: {key} does not say how to read a file, so it has no effect here. Remove it"
                )));
            }
        }
        // Markers of missing values given with `--set` are added to the model's own, rather than replacing them.
        let mut settings = config.data.read_settings;
        let added_markers =
            Vec::from_iter(settings.missing.drain(..).filter(|marker| !model_missing_markers.contains(marker)));
        settings.missing = [model_missing_markers, added_markers].concat();
        Ok(settings)
    }
}

impl Config {
    /// How to read the file at `path` for this config's model. The config's own training and validation files get all
    /// of its read settings. Any other file gets only the [`ValueParsingRules`].
    pub fn read_settings_for(self, path: &Path) -> ReadSettings {
        let own_settings = self.data.read_settings.clone();
        if self.data_paths().any(|data_path| files::is_same_file(data_path, path)) {
            return own_settings;
        }
        own_settings.value_parsing_rules().into()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileFormat {
    Csv,
    Parquet,
    Arrow,
    Json,
    Xlsx,
    Libsvm,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Separator {
    Comma,
    Semicolon,
    Tab,
    Bar,
    /// `::`, as in MovieLens.
    Colons,
    /// Any sequence of spaces or tabs.
    Space,
}

/// How a quote is written inside a quoted cell.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum QuoteEscape {
    /// `""`
    #[default]
    Quote,
    /// `\"`
    Backslash,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DecimalMark {
    /// `1,234.5`
    Point,
    /// `1.234,5`
    Comma,
}

/// Whether a date such as 01/02/2024 has the day or the month first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// What to do with a malformed row: refuse the file, or skip the row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum BadRowPolicy {
    #[default]
    Error,
    Skip,
}

pub const FILE_FORMATS: Keywords<FileFormat> = Keywords::of(&[
    (FileFormat::Csv, &["csv", "tsv", "text"]),
    (FileFormat::Parquet, &["parquet"]),
    (FileFormat::Arrow, &["arrow", "ipc", "feather"]),
    (FileFormat::Json, &["json", "jsonl", "ndjson"]),
    (FileFormat::Xlsx, &["xlsx", "excel"]),
    (FileFormat::Libsvm, &["libsvm", "svmlight"]),
]);

pub const SEPARATORS: Keywords<Separator> = Keywords::of(&[
    (Separator::Comma, &["comma", ","]),
    (Separator::Semicolon, &["semicolon", ";"]),
    (Separator::Tab, &["tab", "\\t"]),
    (Separator::Bar, &["bar", "|", "pipe"]),
    (Separator::Colons, &["::"]),
    (Separator::Space, &["space", "whitespace"]),
]);

pub const ESCAPES: Keywords<QuoteEscape> =
    Keywords::of(&[(QuoteEscape::Quote, &["quote"]), (QuoteEscape::Backslash, &["backslash", "\\"])]);

pub const DECIMAL_MARKS: Keywords<DecimalMark> =
    Keywords::of(&[(DecimalMark::Point, &["point", ".", "dot"]), (DecimalMark::Comma, &["comma", ","])]);

pub const DATE_ORDERS: Keywords<DateOrder> =
    Keywords::of(&[(DateOrder::DayFirst, &["day_first", "dmy"]), (DateOrder::MonthFirst, &["month_first", "mdy"])]);

pub const HEADER_CHOICES: Keywords<bool> = Keywords::of(&[(true, &["yes", "true"]), (false, &["no", "false"])]);

pub const BAD_ROW_POLICIES: Keywords<BadRowPolicy> =
    Keywords::of(&[(BadRowPolicy::Error, &["error"]), (BadRowPolicy::Skip, &["skip"])]);

/// The value type of `data.separator`: a keyword in [`SEPARATORS`], or the character itself.
pub struct SeparatorName;

impl ValueType for SeparatorName {
    type Parsed = Separator;

    fn read(&self, value: &Value) -> Result<Separator, InvalidValue> {
        match value.as_str() {
            Some("\t") => Ok(Separator::Tab),
            Some(" ") => Ok(Separator::Space),
            _ => SEPARATORS.read(value),
        }
    }

    fn write(&self, parsed: &Separator) -> Option<Value> {
        SEPARATORS.write(parsed)
    }

    fn valid_values_text(&self) -> String {
        SEPARATORS.valid_values_text()
    }

    fn choices(&self) -> Vec<&'static str> {
        SEPARATORS.choices()
    }
}

/// The value type of `data.encoding`: any name that the WHATWG Encoding Standard gives an encoding.
pub struct EncodingName;

impl ValueType for EncodingName {
    type Parsed = &'static Encoding;

    fn read(&self, value: &Value) -> Result<Self::Parsed, InvalidValue> {
        let name = scalar_text(value)?.to_lowercase();
        // Python's names, such as `utf_8` and `latin-1`, differ from the standard's in their dashes and underscores.
        let name_variants = [name.replace('_', "-"), name.replace(['-', '_'], ""), name];
        name_variants
            .iter()
            .find_map(|name| Encoding::for_label_no_replacement(name.as_bytes()))
            .ok_or(InvalidValue::NotAllowed)
    }

    fn write(&self, parsed: &Self::Parsed) -> Option<Value> {
        Some(parsed.name().to_lowercase().into())
    }

    fn valid_values_text(&self) -> String {
        "an encoding such as utf-8, utf-16le, windows-1252 or shift_jis".to_owned()
    }
}
