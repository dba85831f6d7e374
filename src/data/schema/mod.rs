//! How each input column of a model is read. The schema is part of a model's file, so it is a stored format.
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

pub use self::levels::{LevelForm, TrainedLevels};
use self::text::DayOrder;
use super::{ColumnType, PreprocessingRecipe, ReadOptions};

#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Schema {
    /// The file's columns that the model reads. Derived columns and calendar parts are not among them.
    pub columns: Vec<ColumnSchema>,
    /// Every column of the training file in order, if that file had no header.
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
    /// The decimal mark, for a numeric column.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decimal: Option<TrainedMark>,
    /// The order of day and month, for a time column whose order was detected or configured in training.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub date_order: Option<DayOrder>,
    /// Text that training read as missing, because it is not of the column's type.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<String>,
    /// Whether any text that does not parse as the column's type is read as missing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub other_text_is_missing: bool,
    /// Where a categorical column's levels came from. A column of another type has this if it is both a categorical
    /// feature and an input of a derived column's expression.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub levels: Option<LevelForm>,
    /// Missing-value markers that are real levels in this column, such as `NA` among country codes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_missing: Vec<String>,
}

/// The decimal mark that a column was found to use in training.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TrainedMark {
    Point,
    Comma,
    /// The column's text showed no mark, but the file stored it as floats, or the other columns had decimal points.
    LikelyPoint,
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
        options.settings.is_version_1 |= self.schema.is_none();
        options.schema = self.schema.clone().filter(|_| !options.settings.is_version_1);
        options
    }
}
