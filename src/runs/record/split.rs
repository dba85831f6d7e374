//! How a run's validation rows were chosen, and the label for that method that is shown beside every score.

use serde::{Deserialize, Serialize};

use crate::config::{Config, SplitMethod};
use crate::runs::Record;

/// How the validation rows were chosen. It is part of the run's record, and therefore a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Split {
    pub method: Holdout,
    /// The column of times or of groups.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub column: Option<String>,
}

/// `split.method`, or `data.valid` in its place.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Holdout {
    Random,
    Stratified,
    Time,
    Group,
    /// Each user's latest rows.
    Latest,
    File,
    None,
}

impl Split {
    /// `None` if the config still leaves the method to the data.
    pub(crate) fn of(config: &Config) -> Option<Self> {
        let data = &config.data;
        if data.valid.is_some() {
            return Some(Self {
                method: if data.train_on_valid { Holdout::None } else { Holdout::File },
                column: None,
            });
        }
        let times = if config.model.kind.uses_interactions() { &data.time } else { &config.split.column };
        let (method, column) = match config.split.method? {
            SplitMethod::Random => (Holdout::Random, None),
            SplitMethod::Stratified => (Holdout::Stratified, None),
            SplitMethod::Time => (Holdout::Time, times.clone()),
            SplitMethod::Latest => (Holdout::Latest, times.clone()),
            SplitMethod::Group => (Holdout::Group, config.split.column.clone().or_else(|| data.query.clone())),
            SplitMethod::None => (Holdout::None, None),
        };
        Some(Self { method, column })
    }

    /// For a column whose heading is `split`.
    pub fn short_name(&self) -> &'static str {
        match self.method {
            Holdout::Random => "random",
            Holdout::Stratified => "stratified",
            Holdout::Time => "time",
            Holdout::Group => "group",
            Holdout::Latest => "user time",
            Holdout::File => "file",
            Holdout::None => "none",
        }
    }

    /// Such as `time split`.
    pub fn name(&self) -> &'static str {
        match self.method {
            Holdout::Random => "random split",
            Holdout::Stratified => "stratified split",
            Holdout::Time => "time split",
            Holdout::Group => "group split",
            Holdout::Latest => "per-user time split",
            Holdout::File => "validation file",
            Holdout::None => "no split",
        }
    }

    /// With its column, such as `time split by ordered_at`.
    pub fn to_text(&self) -> String {
        match &self.column {
            Some(column) => format!("{} by {column}", self.name()),
            None => self.name().to_owned(),
        }
    }
}

impl Record {
    pub fn split_name(&self) -> Option<&'static str> {
        self.split.as_ref().map(Split::name)
    }

    pub fn split_text(&self) -> Option<String> {
        self.split.as_ref().map(Split::to_text)
    }

    /// How the out-of-time score was measured, if it was.
    pub fn out_of_time_text(&self) -> Option<String> {
        let settings = if self.has_untuned_curves() { " with the untuned settings" } else { "" };
        Some(self.latest.as_ref()?.to_text() + settings)
    }

    /// The first metric's out-of-time score, if it was measured. The inner `None` is an undefined score.
    pub fn latest_headline(&self) -> Option<Option<f64>> {
        self.metrics.latest.0.first().map(|(_, score)| *score)
    }
}
