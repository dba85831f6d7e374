//! The `[split]` section: how rows are divided into training, validation and test sets.

use serde::{Deserialize, Serialize};
use toml_edit::Value;

use super::Config;
use super::value_types::{COLUMN_NAME, InvalidValue, ValueType};

#[derive(Debug, Clone, PartialEq)]
pub struct SplitConfig {
    /// `None` chooses the method from the data: from the target of a table, or from whether an interaction log has
    /// timestamps.
    pub method: Option<SplitMethod>,
    /// The fraction of the rows to hold out for validation. `test` is the same for the test set.
    pub valid: f64,
    /// The start of the validation period, kept as text because parsing it depends on the column's type.
    pub valid_from: Option<String>,
    pub test: f64,
    pub test_from: Option<String>,
    /// The span of time to leave out before the validation and test periods. Kept as text, like `valid_from`.
    pub gap: Option<String>,
    /// The number of cross-validation folds. 0 is a single split.
    pub folds: u32,
    /// The time column for a split by time, or the group column for a split by group.
    pub column: Option<String>,
    /// Whether `column` is also a feature.
    pub use_column: SplitColumnUse,
}

impl SplitConfig {
    /// Whether `test_from` defines the test set, instead of the fraction `test`.
    pub fn has_test_cutoff(&self) -> bool {
        self.test_from.is_some() && matches!(self.method, None | Some(SplitMethod::Time))
    }

    /// Whether any setting that is specific to a split by time is set.
    pub fn has_time_settings(&self) -> bool {
        self.valid_from.is_some() || self.test_from.is_some() || self.gap.is_some()
    }

    pub fn defines_test_set(&self) -> bool {
        self.has_test_cutoff() || (self.test > 0.0 && self.method != Some(SplitMethod::None))
    }
}

impl Config {
    /// `split.column`, or `None` if the split does not use that column, which is then an ordinary feature.
    pub fn split_column(&self) -> Option<&String> {
        let is_random = matches!(self.split.method, Some(SplitMethod::Random | SplitMethod::Stratified));
        self.split.column.as_ref().filter(|_| !is_random && self.data.valid.is_none())
    }

    /// Whether the user left the choice of split to Hothouse, by setting no method, split column or validation file.
    pub fn has_default_split(&self) -> bool {
        self.split.method.is_none() && self.split.column.is_none() && self.data.valid.is_none()
    }

    /// Whether the validation rows or groups are chosen at random, judging from the settings alone.
    pub fn has_random_validation_split(&self) -> bool {
        let is_random = match self.split.method {
            Some(method) => matches!(method, SplitMethod::Random | SplitMethod::Stratified | SplitMethod::Group),
            None => !self.split.has_time_settings(),
        };
        is_random && self.data.valid.is_none()
    }
}

/// `eval.latest`: whether the run also measures an out-of-time score, by training on the earlier rows and scoring the
/// most recent ones.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum OutOfTimeScore {
    /// The score is measured if the table has a date column and the user did not choose a split.
    Auto,
    Off,
    /// The score is measured with the rows ordered by this column.
    ByColumn(String),
}

/// The value type of `eval.latest`.
pub(super) struct OutOfTimeScoreType;

impl ValueType for OutOfTimeScoreType {
    type Parsed = OutOfTimeScore;

    fn read(&self, value: &Value) -> Result<OutOfTimeScore, InvalidValue> {
        let text = COLUMN_NAME.read(value)?;
        match text.as_str() {
            "auto" => Ok(OutOfTimeScore::Auto),
            "off" | "false" => Ok(OutOfTimeScore::Off),
            "true" => Err(InvalidValue::NotAllowed),
            _ => Ok(OutOfTimeScore::ByColumn(text)),
        }
    }

    fn write(&self, parsed: &OutOfTimeScore) -> Option<Value> {
        Some(match parsed {
            OutOfTimeScore::Auto => "auto".into(),
            OutOfTimeScore::Off => "off".into(),
            OutOfTimeScore::ByColumn(column) => column.into(),
        })
    }

    fn valid_values_text(&self) -> String {
        "auto, off or a column name".to_owned()
    }

    fn text_to_toml(&self, text: &str) -> Value {
        COLUMN_NAME.text_to_toml(text)
    }
}

/// Whether `split.column`, the time or group column that splits the rows, is also used as a feature.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SplitColumnUse {
    No,
    /// Only a time's calendar parts, such as its weekday, are features. The time itself is not.
    Calendar,
    Yes,
}

impl Default for SplitConfig {
    fn default() -> Self {
        Self {
            method: None,
            valid: 0.2,
            valid_from: None,
            test: 0.0,
            test_from: None,
            gap: None,
            folds: 0,
            column: None,
            use_column: SplitColumnUse::Calendar,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SplitMethod {
    Random,
    Stratified,
    /// Each user's most recent rows are held out.
    Latest,
    /// One cutoff time for all rows.
    Time,
    /// Rows with the same value in the group column go to the same set.
    Group,
    /// No rows are held out.
    None,
}

impl SplitMethod {
    pub fn needs_times(self) -> bool {
        matches!(self, Self::Latest | Self::Time)
    }
}
