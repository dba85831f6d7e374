//! How a run's validation rows were chosen. The method's name is shown beside every score.

use serde::{Deserialize, Serialize};

use crate::config::{Config, SplitMethod};
use crate::runs::Record;

/// How the validation rows were chosen. It is part of the run's record, and therefore a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ValidationSplit {
    pub method: HoldoutMethod,
    /// The column of times or of groups.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub column: Option<String>,
}

/// The setting `split.method`, or `File` if `data.valid` names a validation file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HoldoutMethod {
    Random,
    Stratified,
    Time,
    Group,
    /// Each user's most recent interactions are held out.
    Latest,
    File,
    None,
}

impl ValidationSplit {
    /// `None` if the method has yet to be chosen from the data.
    pub(crate) fn from_config(config: &Config) -> Option<Self> {
        let data = &config.data;
        if data.valid.is_some() {
            return Some(Self {
                method: if data.train_on_valid { HoldoutMethod::None } else { HoldoutMethod::File },
                column: None,
            });
        }
        let time_column = if config.model.kind.uses_interactions() { &data.time } else { &config.split.column };
        let (method, column) = match config.split.method? {
            SplitMethod::Random => (HoldoutMethod::Random, None),
            SplitMethod::Stratified => (HoldoutMethod::Stratified, None),
            SplitMethod::Time => (HoldoutMethod::Time, time_column.clone()),
            SplitMethod::Latest => (HoldoutMethod::Latest, time_column.clone()),
            SplitMethod::Group => (HoldoutMethod::Group, config.split.column.clone().or_else(|| data.query.clone())),
            SplitMethod::None => (HoldoutMethod::None, None),
        };
        Some(Self { method, column })
    }

    /// The method in one or two words, for a table column whose heading is `split`.
    pub fn short_name(&self) -> &'static str {
        match self.method {
            HoldoutMethod::Random => "random",
            HoldoutMethod::Stratified => "stratified",
            HoldoutMethod::Time => "time",
            HoldoutMethod::Group => "group",
            HoldoutMethod::Latest => "user time",
            HoldoutMethod::File => "file",
            HoldoutMethod::None => "none",
        }
    }

    /// Such as `time split`.
    pub fn name(&self) -> &'static str {
        match self.method {
            HoldoutMethod::Random => "random split",
            HoldoutMethod::Stratified => "stratified split",
            HoldoutMethod::Time => "time split",
            HoldoutMethod::Group => "group split",
            HoldoutMethod::Latest => "per-user time split",
            HoldoutMethod::File => "validation file",
            HoldoutMethod::None => "no split",
        }
    }

    /// The method and its column, such as `time split by ordered_at`.
    pub fn to_text(&self) -> String {
        match &self.column {
            Some(column) => format!("{} by {column}", self.name()),
            None => self.name().to_owned(),
        }
    }
}

impl Record {
    /// See [`ValidationSplit::name`].
    pub fn split_name(&self) -> Option<&'static str> {
        self.split.as_ref().map(ValidationSplit::name)
    }

    /// See [`ValidationSplit::to_text`].
    pub fn split_text(&self) -> Option<String> {
        self.split.as_ref().map(ValidationSplit::to_text)
    }

    /// How the out-of-time score (from training on earlier rows and scoring later ones) was measured, if it was.
    pub fn out_of_time_text(&self) -> Option<String> {
        let untuned_note = if self.has_untuned_curves() { " with the untuned settings" } else { "" };
        Some(self.out_of_time.as_ref()?.to_text() + untuned_note)
    }

    /// The first metric's out-of-time score, if it was measured. The inner `None` is an undefined score.
    pub fn primary_out_of_time_score(&self) -> Option<Option<f64>> {
        self.metrics.out_of_time.first().map(|(_, score)| score)
    }
}
