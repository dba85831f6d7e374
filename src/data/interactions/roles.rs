//! Finds an interaction log's columns in a table, and says how each is read.

use std::mem::discriminant;

use crate::config::Config;
use crate::data::io::source::{Column, ColumnReadSpec, ParseAs};
use crate::data::{ColumnType, Table};
use crate::support::error::{Error, Result};
use crate::support::text::quote;
use crate::support::warning::{Warning, WarningKind};

/// The column that plays each role in one file of an interaction log, and the warnings about that file.
pub struct InteractionColumns {
    pub user: Column,
    pub item: Column,
    pub value: Option<Column>,
    /// Set only if the column holds dates or numbers.
    pub time: Option<Column>,
    /// The column of the items' display names (`data.label`), which is not trained on.
    pub item_name: Option<Column>,
    pub warnings: Vec<Warning>,
}

impl InteractionColumns {
    pub fn for_training(table: &Table, config: &Config, splits_by_time: bool) -> Result<Self> {
        let find = |name: &Option<String>, role| name.as_ref().map(|name| table.column(name, role)).transpose();
        let (time, item_name) = (find(&config.data.time, "the time")?, find(&config.data.label, "the label")?);
        let mut columns = Self::new(table, config, find(&config.data.value, "the value")?)?;
        columns.item_name = item_name.map(Column::as_category);
        let times_needed_by = if splits_by_time {
            Some("a split by time")
        } else if config.data.half_life.is_fixed_duration() {
            Some("data.half_life")
        } else {
            config.needs_interaction_times().then_some("recent popularity")
        };
        if let Some(times_needed_by) = times_needed_by {
            let time = time.ok_or_else(|| {
                Error::input(format!(
                    "{times_needed_by} needs to know when each row happened. Name that column with data.time"
                ))
            })?;
            columns.time =
                Some(columns.require_numeric_or_type(table, time, ColumnType::Time, "the time", "dates or numbers")?);
        } else if config.migrated_from.is_none() {
            // Nothing needs the times, but they are read if they are usable. The exception is a config that was
            // migrated from an older file format, which keeps that format's behaviour.
            columns.time = time.filter(|time| holds_times(time)).cloned();
        }
        Ok(columns)
    }

    /// The columns of a validation file, or of a file to score. Unless the model predicts ratings, the value column
    /// may be absent, since held-out pairs often have no values.
    pub fn for_validation(table: &Table, config: &Config) -> Result<Self> {
        let value = config.data.value.as_ref().map(|name| (name, table.column(name, "the value")));
        // Looking a column up also fails if it is present but has an unusable type, which must remain an error.
        let is_absent = |name: &str| table.resolve_column_name(name, "").is_err();
        match value {
            Some((name, Err(_))) if !config.predicts_ratings() && is_absent(name) => {
                let mut columns = Self::new(table, config, None)?;
                columns.warnings.push(Warning::new(
                    WarningKind::MissingColumn,
                    format!("there is no column {}, so each row counts 1", quote(name)),
                ));
                Ok(columns)
            }
            value => Self::new(table, config, value.map(|(_, column)| column).transpose()?),
        }
    }

    /// Adds a validation file's time column, if it has the same type as the training file's.
    pub fn with_times_like(mut self, table: &Table, train_time: Option<&Column>) -> Self {
        self.time = train_time.and_then(|train_time| {
            let valid_time =
                table.column(&train_time.name, "the time").ok().filter(|valid_time| holds_times(valid_time))?;
            (discriminant(&valid_time.read_spec.parse_as) == discriminant(&train_time.read_spec.parse_as))
                .then(|| valid_time.clone())
        });
        self
    }

    fn new(table: &Table, config: &Config, value: Option<&Column>) -> Result<Self> {
        let find = |name: &Option<String>, role: &str| match name {
            Some(name) => table.column(name, &format!("the {role}")),
            None => Err(Error::input(format!(
                "{} trains on a log, and no {role} is set. Name that column with --{role} or data.{role}",
                config.model.kind.name()
            ))),
        };
        let (user, item) = (find(&config.data.user, "user")?, find(&config.data.item, "item")?);
        let role_pairs =
            [(user, "user", Some(item), "item"), (user, "user", value, "value"), (item, "item", value, "value")];
        for (column, role, other_column, other_role) in role_pairs {
            if other_column.is_some_and(|other_column| other_column.name == column.name) {
                let name = quote(&column.name);
                return Err(Error::input(format!(
                    "{name} is both the {role} and the {other_role}. Give each its own column"
                )));
            }
        }
        if value.is_none() && config.predicts_ratings() {
            return Err(Error::input("explicit feedback needs ratings. Name their column with --value or data.value"));
        }
        let warnings = table.file_warnings();
        let mut columns = Self {
            user: as_id_column(user),
            item: as_id_column(item),
            value: None,
            time: None,
            item_name: None,
            warnings,
        };
        columns.value = value
            .map(|value| columns.require_numeric_or_type(table, value, ColumnType::Boolean, "the value", "numbers"))
            .transpose()?;
        Ok(columns)
    }

    /// Returns the column, and fails unless it holds numbers or has the type `other_type`.
    fn require_numeric_or_type(
        &mut self,
        table: &Table,
        column: &Column,
        other_type: ColumnType,
        role: &str,
        allowed_types_text: &str,
    ) -> Result<Column> {
        table.require_numeric_or_type(column, other_type, role, allowed_types_text)?;
        self.warnings.extend(column.value_warnings());
        Ok(column.clone())
    }

    /// The columns to read, in the order of the struct's fields.
    pub fn read_specs(&self) -> Vec<ColumnReadSpec> {
        let optional = [&self.value, &self.time, &self.item_name].into_iter().flatten();
        [&self.user, &self.item].into_iter().chain(optional).map(|column| column.read_spec.clone()).collect()
    }
}

/// Whether the column holds numbers, or dates whose order of day and month is known.
fn holds_times(column: &Column) -> bool {
    matches!(column.kind(), ColumnType::Time | ColumnType::Number) && column.undecided_date_order_message().is_none()
}

/// Reads an id column as numbers if that preserves exactly how the ids are written, and otherwise as text.
fn as_id_column(column: &Column) -> Column {
    let keeps_spelling = match (&column.read_spec.parse_as, &column.type_stats) {
        (ParseAs::Integer(_), Some(type_stats)) => type_stats.has_only_canonical_integers(),
        (parse_as, _) => parse_as.kind() == ColumnType::Number && !column.is_type_inferred(),
    };
    if keeps_spelling && column.parses_losslessly { column.clone() } else { column.as_category() }
}
