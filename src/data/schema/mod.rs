//! Defines the schema, which says how each input column of a model is read. The schema is saved in the model's file, so
//! its serialised form must stay compatible.
//!
//! `infer` works out the schema from the training table, and `apply` reads another table by that schema. The value of a
//! cell then depends only on that cell and on the schema, never on the other rows of its file.

mod apply;
pub mod convert;
pub mod copied_columns;
pub mod date_columns;
mod infer;
pub mod level_rules;
mod levels;
pub mod recipe;
pub mod select;
mod spellings;
mod string_views;
pub mod text;
mod unparseable;

use serde::{Deserialize, Serialize};

pub use self::levels::{LevelOrigin, TrainedLevels};
use self::text::DateOrder;
use super::{ColumnType, PreprocessingRecipe, ReadOptions};

#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Schema {
    /// The file's columns that the model reads. Derived columns and calendar features (such as a date's weekday) are
    /// not among them.
    pub columns: Vec<ColumnSchema>,
    /// The names of all the training file's columns in order, if that file had no header. Otherwise empty.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<String>,
    /// Whether the last of `names` is the target, in which case a file to predict may leave that column out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub target_is_last: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ColumnSchema {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: ColumnType,
    /// The decimal mark (point or comma), for a numeric column.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decimal: Option<TrainedDecimalMark>,
    /// The order of day and month, for a time column whose order was detected or configured in training.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub date_order: Option<DateOrder>,
    /// The cell texts that training read as missing, because they do not parse as the column's type.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<String>,
    /// Whether any text that does not parse as the column's type is read as missing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub other_text_is_missing: bool,
    /// The kind of value that a categorical column's levels (categories) came from. It is also set when `kind` is not a
    /// category, if an expression reads the column as `kind` and the model uses the column as a categorical feature.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub levels: Option<LevelOrigin>,
    /// Missing-value markers that are real levels in this column, such as `NA` among country codes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_missing: Vec<String>,
}

/// The decimal mark that a column was found to use in training.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TrainedDecimalMark {
    Point,
    Comma,
    /// The column's own text did not show its mark. However, the file stored the column as floats, or the other columns
    /// had decimal points.
    LikelyPoint,
    /// Nothing showed the mark, or it differed between the table's files.
    Unknown,
}

impl ColumnSchema {
    pub(super) fn new(name: &str, kind: ColumnType) -> Self {
        Self {
            name: name.to_owned(),
            kind,
            decimal: None,
            date_order: None,
            missing: Vec::new(),
            other_text_is_missing: false,
            levels: None,
            not_missing: Vec::new(),
        }
    }
}

impl PreprocessingRecipe {
    /// The options with which to open a file for this recipe's model.
    pub fn read_options(&self, mut options: ReadOptions) -> ReadOptions {
        // A recipe has no schema if its model is in version 1 of the model format.
        options.settings.reads_as_format_1 |= self.schema.is_none();
        options.schema = self.schema.clone().filter(|_| !options.settings.reads_as_format_1);
        options
    }
}
