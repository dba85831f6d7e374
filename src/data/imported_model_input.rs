//! Reads a table for a model that another library trained. Such a model file says little about the training columns. It
//! may lack their names or their categories, and it never names the target or its classes.

use serde::{Deserialize, Serialize};

use super::dataset::groups::Groups;
use super::dataset::target::natural_order;
use super::io::source::Column;
use super::schema::level_rules::to_nfc;
use super::schema::{ColumnSchema, LevelOrigin, Schema};
use super::{Cell, ColumnType, Field, ProgressFn, Table, TargetSpec, normalise_name, position_of_name, quoted_list};
use crate::objective::Task;
use crate::support::error::{Error, Result};
use crate::support::text::quote;
use crate::support::units;
use crate::support::warning::{Warning, WarningKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Library {
    Xgboost,
    Lightgbm,
}

impl Library {
    pub fn name(self) -> &'static str {
        match self {
            Self::Xgboost => "XGBoost",
            Self::Lightgbm => "LightGBM",
        }
    }
}

/// Where an imported model came from. This is serialised in the model file, so its format must stay compatible.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ImportOrigin {
    pub library: Library,
    /// Whether the model's file names its features. If not, they are called `f0`, `f1` and so on.
    pub has_names: bool,
    /// The table's columns that the user has said are not features.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_columns: Vec<String>,
    /// The positive class: the target value that class 1 stands for, if the user has given it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub positive: Option<String>,
}

/// A feature's type, and any categories, according to an imported model's file.
#[derive(Debug, Clone, PartialEq)]
pub enum ImportedFeatureType {
    Numbers,
    /// Categories for which the file has only these integer codes, and no names.
    CategoryCodes(Vec<u32>),
    /// The name of each category, indexed by its code.
    CategoryNames(Vec<Cell>),
}

impl ImportedFeatureType {
    pub fn field(&self, name: String) -> Field {
        Field { name, kind: if *self == Self::Numbers { ColumnType::Number } else { ColumnType::Category } }
    }

    /// The categories as text. Empty for a numeric feature.
    pub fn levels(&self) -> Vec<String> {
        match self {
            Self::Numbers => Vec::new(),
            Self::CategoryCodes(codes) => codes.iter().map(u32::to_string).collect(),
            Self::CategoryNames(names) => names.iter().map(|name| to_nfc(&name.to_string()).into_owned()).collect(),
        }
    }

    /// Adds to `schema` how the feature's column `name` is read.
    pub fn add_to_schema(&self, name: &str, schema: &mut Schema) {
        // A `LevelOrigin` says whether the categories were numbers (`Value`), booleans or strings in training.
        let (kind, level_origin) = match self {
            Self::Numbers => (ColumnType::Number, None),
            Self::CategoryCodes(_) => (ColumnType::Number, Some(LevelOrigin::Value)),
            Self::CategoryNames(names) => match names.first() {
                Some(Cell::Boolean(_)) => (ColumnType::Category, Some(LevelOrigin::Boolean)),
                Some(Cell::Text(_)) => (ColumnType::Category, Some(LevelOrigin::String)),
                _ => (ColumnType::Category, Some(LevelOrigin::Value)),
            },
        };
        schema.columns.push(ColumnSchema { levels: level_origin, ..ColumnSchema::new(name, kind) });
    }
}

impl Table {
    /// Finds the column of each of an imported model's features, and makes it available under the feature's name.
    pub(super) fn match_imported_columns(&mut self, origin: &ImportOrigin, schema: &Schema) -> Result<()> {
        let is_libsvm = self.absent_features_are_zero();
        if is_libsvm {
            return match origin.library {
                Library::Lightgbm => Ok(()),
                Library::Xgboost => Err(Error::input(format!(
                    "{} is LibSVM, whose absent values are zero in Hothouse but missing in XGBoost. Save it as CSV \
                     or Parquet, with those cells empty",
                    self.name()
                ))),
            };
        }
        let unmatched_features =
            Vec::from_iter(schema.columns.iter().filter(|feature| !self.has_column(&feature.name)));
        let mut matched_columns = Vec::new();
        let is_every_feature_unmatched = unmatched_features.len() == schema.columns.len();
        if !origin.has_names && is_every_feature_unmatched {
            let columns = self.match_columns_by_position(origin, unmatched_features.len())?;
            matched_columns.extend(unmatched_features.into_iter().zip(columns));
        } else if origin.library == Library::Lightgbm {
            // LightGBM replaces the spaces in a name with underscores.
            let column_of = |feature: &ColumnSchema| {
                self.file
                    .columns
                    .iter()
                    .find(|column| normalise_name(&column.name.replace(' ', "_")) == normalise_name(&feature.name))
            };
            matched_columns.extend(
                unmatched_features.into_iter().filter_map(|feature| Some((feature, column_of(feature)?.clone()))),
            );
        }
        for (feature, column) in matched_columns {
            self.file.columns.push(Column { name: feature.name.clone(), ..column });
        }
        self.reject_text_for_category_codes(origin, schema)
    }

    /// Matches the columns by position, for a model that has no feature names.
    fn match_columns_by_position(&self, origin: &ImportOrigin, feature_count: usize) -> Result<Vec<Column>> {
        // `other_columns` lists the columns that the user has said are not features.
        let is_feature = |column: &&Column| {
            origin.other_columns.iter().all(|other| normalise_name(other) != normalise_name(&column.name))
        };
        let columns = Vec::from_iter(self.file.columns.iter().filter(is_feature).cloned());
        if columns.len() == feature_count && self.file.unusable_columns.is_empty() {
            return Ok(columns);
        }
        Err(Error::input(format!(
            "the model does not name its {}, so it takes the columns of {} in order, but there are {}. Name the \
             others with --set data.target=COLUMN and --set data.drop=COLUMNS, or call the features f0, f1 and so on",
            units::counted(feature_count as u64, "feature"),
            self.name(),
            units::count((columns.len() + self.file.unusable_columns.len()) as u64),
        )))
    }

    /// Fails if the table has text for a feature whose categories the model knows only by their integer codes.
    fn reject_text_for_category_codes(&self, origin: &ImportOrigin, schema: &Schema) -> Result<()> {
        // In the schema, a feature with only integer codes is a numeric column whose `levels` field is set.
        let has_only_codes = |feature: &&ColumnSchema| feature.kind == ColumnType::Number && feature.levels.is_some();
        for feature in schema.columns.iter().filter(has_only_codes) {
            let Ok(column) = self.column(&feature.name, "") else { continue };
            if column.kind() != ColumnType::Category {
                continue;
            }
            let reason = match origin.library {
                Library::Xgboost => "XGBoost stores none before 3.1, and garbles those that are not ASCII",
                Library::Lightgbm => "LightGBM stores them only for a data frame's categories",
            };
            return Err(self.column_error(
                column,
                &format!(
                    "holds text, but the model has no names for its categories ({reason}). Give the codes that it was \
                     trained on, as pandas' .cat.codes does"
                ),
            ));
        }
        Ok(())
    }
}

/// Sorts classes into the order in which scikit-learn numbers them: numbers by value, and text by code point.
pub fn sort_classes(classes: &mut [&str]) {
    if classes.iter().all(|class| class.parse::<f64>().is_ok()) {
        classes.sort_by(|one, other| natural_order(one, other));
    } else {
        classes.sort_unstable();
    }
}

impl ImportOrigin {
    pub(super) fn require_target_and_query(&self, target: &TargetSpec) -> Result<()> {
        let library = self.library.name();
        if target.name.is_empty() {
            return Err(Error::input(format!("a model from {library} does not name its target. Add --target COLUMN")));
        }
        if target.objective.task() == Task::Ranking && target.query.is_none() {
            return Err(Error::input(format!(
                "a ranking model from {library} does not name its queries' column. Add --set data.query=COLUMN"
            )));
        }
        Ok(())
    }

    /// An imported model knows its classes only as 0, 1 and so on. If the target column holds something else, such as
    /// class names, this returns each row's class number. The column's distinct values are numbered in sorted order, as
    /// scikit-learn does. `None` if no mapping is needed: the column already holds the class numbers, the model's
    /// classes have names, or the model is not a classifier.
    pub(super) fn read_class_indices(
        &self,
        table: &Table,
        target: &TargetSpec,
        warnings: &mut Vec<Warning>,
        on_progress: ProgressFn,
    ) -> Result<Option<Vec<f64>>> {
        let are_classes_unnamed = target.classes.iter().enumerate().all(|(number, class)| *class == number.to_string());
        if target.classes.is_empty() || !are_classes_unnamed {
            return Ok(None);
        }
        let column = table.column(&target.name, "the target")?;
        // There is one group for each distinct value of the target.
        let groups = Groups::read(table, column, on_progress)?;
        let class_names = Vec::from_iter(groups.values.iter().map(Cell::to_string));
        let holds_class_numbers = class_names.iter().all(|name| target.classes.contains(name));
        if self.positive.is_none() && holds_class_numbers {
            return Ok(None);
        }
        if class_names.len() != target.classes.len() {
            return Err(table.column_error(
                column,
                &format!(
                    "has {}, but the model has {} classes. Give each row's class as its number, from 0",
                    quoted_list(&class_names),
                    target.classes.len()
                ),
            ));
        }
        let mut sorted_classes = Vec::from_iter(class_names.iter().map(String::as_str));
        sort_classes(&mut sorted_classes);
        if let Some(positive_class) = &self.positive {
            let position = position_of_name(positive_class, &sorted_classes).map_err(|hint| {
                table.column_error(column, &format!("has no class {}. {hint}", quote(positive_class)))
            })?;
            // The positive class is class 1.
            sorted_classes.swap(position, 1);
        } else if column.kind() != ColumnType::Boolean {
            // The sorted order is a guess, except that false and true are certainly classes 0 and 1.
            let advice =
                if sorted_classes.len() == 2 { "add --set data.positive=CLASS" } else { "give the classes as numbers" };
            let order = quoted_list(&sorted_classes);
            warnings.push(Warning::new(
                WarningKind::ColumnValues,
                format!("the model numbers its classes from 0, and they are taken to be {order}. If not, {advice}"),
            ));
        }
        let class_index_of =
            |value: &String| sorted_classes.iter().take_while(|other| **other != value.as_str()).count() as f64;
        let class_index_by_group = Vec::from_iter(class_names.iter().map(class_index_of));
        let class_index_of_group = |&group: &u32| class_index_by_group.get(group as usize).copied().unwrap_or(f64::NAN);
        Ok(Some(groups.group_by_row.iter().map(class_index_of_group).collect()))
    }
}
