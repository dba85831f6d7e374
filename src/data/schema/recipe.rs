//! A recipe says how a model's input columns are made from a file's columns. It is saved in the model's file, so its
//! serialised form must stay compatible.

use serde::{Deserialize, Serialize};

use super::Schema;
use crate::config::{CalendarPart, Derivation};
use crate::data::imported_model_input::ImportOrigin;

#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PreprocessingRecipe {
    /// An SQL condition that selects the rows to train on, and those that `evaluate` scores. `predict` ignores it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    /// The derived columns, in order. Each may use the ones before it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub derive: Vec<Derivation>,
    /// The file's columns that the expressions in `filter` and `derive` read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<ExpressionInput>,
    /// The features that are taken from time columns, such as a date's month or weekday.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calendar: Vec<CalendarColumn>,
    /// Whether a feature that a row leaves out is zero, which is so if the training file was LibSVM. An exported model
    /// must then treat an absent value as zero too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub absent_is_zero: bool,
    /// How the file's columns are read. `None` for a model in version 1 of the model format.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<Schema>,
    /// Where the model came from, if it was imported from another library.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<ImportOrigin>,
}

impl PreprocessingRecipe {
    /// Whether the training data was LibSVM, the only format in which an absent feature is zero.
    pub fn is_libsvm(&self) -> bool {
        self.absent_is_zero
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// A feature that is one component of a time column, in UTC.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CalendarColumn {
    pub name: String,
    /// The time column that it is taken from.
    pub column: String,
    pub part: CalendarPart,
}

/// A file's column that an expression reads.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExpressionInput {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: SqlType,
}

/// A column's type in SQL expressions. An expression's result depends on its inputs' types, so any later file's column
/// is read with the type that it had in training.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SqlType {
    Integer,
    Float32,
    Float64,
    Boolean,
    Time,
    Text,
}
