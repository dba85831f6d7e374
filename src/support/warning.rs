//! Warnings: things that the user should know about a result that is nevertheless usable.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A warning is serialised as its text alone. Use [`with_kinds`] to store the kinds of a list of warnings too.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Warning {
    pub kind: WarningKind,
    /// For people to read. Code should match on `kind`.
    pub text: String,
}

/// What a warning is about. The names are stored in runs' records, so never rename one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WarningKind {
    /// A file has lines or columns that could not be used, or a layout that had to be guessed.
    FileLayout,
    /// A column's cells may have been misread.
    ColumnValues,
    /// An optional column is absent, so a default takes its place.
    MissingColumn,
    /// Rows were left out of training or of scoring.
    SkippedRows,
    /// Rows were left out of scoring because the model was trained on them.
    TrainedRowsSkipped,
    /// A column was not used.
    UnusedColumn,
    /// A feature looks like an id.
    IdColumn,
    /// A feature may leak the target.
    TargetLeak,
    /// The scored rows include rows that the model was trained on, or may do so.
    TrainedRowsScored,
    /// The split into training, validation and test sets is not the one that was asked for, or a set is empty.
    Split,
    /// Rows have a category that training did not see.
    UnseenCategories,
    /// A column's values differ from those that the model was trained on.
    Drift,
    /// The target has extreme values.
    Outliers,
    /// A setting has no effect, or probably not the intended one.
    Setting,
    /// A metric has no value on the scored rows.
    UndefinedMetric,
    /// A score covers only some of the held-out rows, or could not be measured.
    PartialScore,
    /// The model has learned little or nothing.
    WeakModel,
    /// The model's validation score is no better than the score of a constant prediction.
    NoBetterThanBaseline,
    /// Training ended because its numbers were no longer finite.
    Diverged,
    /// Training ended because the device ran out of memory.
    OutOfMemory,
    /// Training is slower than it could be.
    Performance,
    /// The run has no final fit (a retraining that includes the validation rows). It keeps the model that was trained
    /// without them.
    NoFinalFit,
    /// The model has changed since its classification threshold was chosen.
    StaleThreshold,
    /// Some scores of the runs cannot be compared.
    NotComparable,
    /// There are no labelled rows to evaluate on.
    NoEvaluationRows,
    /// A user or an item is not in the model.
    UnknownId,
    /// A list of recommendations is empty, or falls back to the most popular items.
    FallbackList,
    /// Another program may not read an output table or model as intended.
    Output,
    /// One of a run's files could not be read or written.
    Storage,
    /// Part of the run was trained by another version of Hothouse.
    Version,
    /// The kind was not stored, or is from a newer version.
    #[serde(other)]
    Unknown,
}

impl WarningKind {
    /// Whether a warning of this kind means that the reported scores cannot be taken at face value.
    pub fn affects_scores(self) -> bool {
        match self {
            Self::TargetLeak
            | Self::TrainedRowsScored
            | Self::TrainedRowsSkipped
            | Self::SkippedRows
            | Self::Split
            | Self::Outliers
            | Self::UndefinedMetric
            | Self::PartialScore
            | Self::StaleThreshold
            | Self::NotComparable => true,
            Self::FileLayout
            | Self::ColumnValues
            | Self::MissingColumn
            | Self::UnusedColumn
            | Self::IdColumn
            | Self::UnseenCategories
            | Self::Drift
            | Self::Setting
            | Self::WeakModel
            | Self::NoBetterThanBaseline
            | Self::Diverged
            | Self::OutOfMemory
            | Self::Performance
            | Self::NoFinalFit
            | Self::NoEvaluationRows
            | Self::UnknownId
            | Self::FallbackList
            | Self::Output
            | Self::Storage
            | Self::Version
            | Self::Unknown => false,
        }
    }
}

impl Warning {
    pub fn new(kind: WarningKind, text: impl Into<String>) -> Self {
        Self { kind, text: text.into() }
    }

    /// One warning for each of `texts`, all of the same kind.
    pub fn from_texts(kind: WarningKind, texts: impl IntoIterator<Item = impl Into<String>>) -> Vec<Self> {
        texts.into_iter().map(|text| Self::new(kind, text)).collect()
    }

    /// The same warning, saying which file it is about.
    pub fn in_file(&self, file: &str) -> Self {
        Self::new(self.kind, format!("{file}: {self}"))
    }

    pub fn log(&self) {
        tracing::warn!(kind = ?self.kind, affects_scores = self.kind.affects_scores(), text = ?self.text);
    }
}

/// The texts of `warnings`, with `separator` between them.
pub fn join(warnings: &[Warning], separator: &str) -> String {
    Vec::from_iter(warnings.iter().map(|warning| warning.text.as_str())).join(separator)
}

impl fmt::Display for Warning {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}

impl Serialize for Warning {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

impl<'de> Deserialize<'de> for Warning {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(|text| Self::new(WarningKind::Unknown, text))
    }
}

/// For `#[serde(flatten, with = ...)]` on a list of warnings. It stores the texts as `warnings`, as version 0.1.0 did,
/// and their kinds beside them as `warning_kinds`.
pub mod with_kinds {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{Warning, WarningKind};

    #[derive(Serialize, Deserialize)]
    struct Stored {
        warnings: Vec<Warning>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        warning_kinds: Vec<WarningKind>,
    }

    pub fn serialize<S: Serializer>(warnings: &[Warning], serializer: S) -> Result<S::Ok, S::Error> {
        let warning_kinds = warnings.iter().map(|warning| warning.kind).collect();
        Stored { warnings: warnings.to_vec(), warning_kinds }.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Warning>, D::Error> {
        let Stored { mut warnings, warning_kinds } = Stored::deserialize(deserializer)?;
        for (warning, kind) in warnings.iter_mut().zip(warning_kinds) {
            warning.kind = kind;
        }
        Ok(warnings)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Lets a test compare a list of warnings with a list of texts.
    impl PartialEq<&str> for Warning {
        fn eq(&self, text: &&str) -> bool {
            self.text == *text
        }
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct WarningList {
        #[serde(flatten, with = "with_kinds")]
        warnings: Vec<Warning>,
    }

    #[test]
    fn kinds_are_stored_beside_the_texts() {
        let list = WarningList { warnings: vec![Warning::new(WarningKind::TargetLeak, "a leak")] };
        let stored = serde_json::to_value(&list).unwrap();
        assert_eq!(stored, json!({ "warnings": ["a leak"], "warning_kinds": ["target_leak"] }));
        assert_eq!(serde_json::from_value::<WarningList>(stored).unwrap(), list);
    }

    #[test]
    fn a_missing_or_newer_kind_is_unknown() {
        let stored = json!({ "warnings": ["newer", "older"], "warning_kinds": ["not_invented_yet"] });
        let list: WarningList = serde_json::from_value(stored).unwrap();
        assert_eq!(list.warnings, Warning::from_texts(WarningKind::Unknown, ["newer", "older"]));
    }
}
