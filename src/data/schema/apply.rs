//! Reads a table's columns as a model's schema prescribes, and refuses a column that cannot be read that way. The
//! schema records how each column was parsed in training. A *level* is one value of a categorical column.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::level_rules::LevelRule;
use super::text::{DateOrder, DecimalMark};
use super::unparseable::UnparseableCell;
use super::{ColumnSchema, LevelOrigin, TrainedDecimalMark, TrainedLevels};
use crate::data::io::libsvm;
use crate::data::io::source::{Column, ColumnReadSpec, ParseAs};
use crate::data::{ColumnType, PreprocessingRecipe, ProgressFn, Table, normalise_name};
use crate::support::error::Result;
use crate::support::text::quote;

impl Table {
    /// Gives the columns in `names` the types and parsing options that they had in training. A name that the table
    /// lacks is left for the caller to report.
    pub(in crate::data) fn apply_schema(
        &mut self,
        recipe: &PreprocessingRecipe,
        names: &[&str],
        on_progress: ProgressFn,
    ) -> Result<()> {
        // Version 1 of the config format had no schema.
        let Some(schema) = recipe.schema.as_ref().filter(|_| !self.settings.reads_as_format_1) else { return Ok(()) };
        if let Some(import_origin) = &recipe.origin {
            // The model was imported from another library.
            self.match_imported_columns(import_origin, schema)?;
        }
        let schema_by_name: FxHashMap<_, _> =
            schema.columns.iter().map(|column| (column.name.clone(), column.clone())).collect();
        let position_by_name: FxHashMap<_, _> =
            self.file.columns.iter().map(|column| column.name.clone()).zip(0..).collect();
        // A model that was trained on LibSVM has no schema entries for its features `f0`, `f1` and so on. If this table
        // is not sparse, those columns are read as numbers.
        let is_dense_table_for_libsvm_model = recipe.is_libsvm() && !self.absent_features_are_zero();
        let is_libsvm_feature_name = |name: &str| libsvm::zero_feature_column(name).is_some();
        let mut seen_names = FxHashSet::default();
        for &name in names.iter().filter(|name| seen_names.insert(**name)) {
            let libsvm_feature_schema = (is_dense_table_for_libsvm_model && is_libsvm_feature_name(name))
                .then(|| ColumnSchema::new(name, ColumnType::Number));
            let Some(column_schema) = schema_by_name.get(name).or(libsvm_feature_schema.as_ref()) else { continue };
            // The table's name for the column may differ in case or spaces.
            let position = position_by_name
                .get(name)
                .or_else(|| position_by_name.get(self.resolve_column_name(name, /* purpose */ "").ok()?));
            if let Some(&position) = position {
                self.file.columns[position] =
                    self.apply_column_schema(&self.file.columns[position], column_schema, on_progress)?;
            }
        }
        self.trained_column_schemas = Some(schema_by_name);
        Ok(())
    }

    /// Returns a rule that maps the cells of the model's column `name` to `known_levels`, the levels that the column
    /// had in training.
    pub(in crate::data) fn level_matching_rule(&self, name: &str, known_levels: FxHashSet<String>) -> LevelRule {
        let Some(schema_by_name) = &self.trained_column_schemas else {
            return LevelRule::MatchKnownLevels(Arc::new(known_levels));
        };
        match schema_by_name.get(name).and_then(|schema| TrainedLevels::new(schema, known_levels)) {
            Some(levels) => LevelRule::MatchTrainedLevels(Arc::new(levels)),
            // A derived column has no schema entry. Its text comes from its expression, so it needs no matching.
            None => LevelRule::NfcOnly,
        }
    }

    /// Whether the schema says how to match cells to the levels of the model's column `name`.
    pub(in crate::data) fn has_model_level_rule(&self, name: &str) -> bool {
        self.trained_column_schema(name).is_some_and(|schema| schema.levels.is_some())
    }

    /// Returns how to read the model's column `name` as text, for a derived column's expression. The text is normalised
    /// as it was in training.
    pub(in crate::data) fn trained_text_read_spec(&self, name: &str) -> Result<ColumnReadSpec> {
        let column = self.column(name, "which the model needs")?;
        let rule = self.trained_column_schema(name).and_then(|schema| trained_text_rule(column, schema));
        Ok(rule.map_or_else(|| column.as_category().read_spec, |rule| column.read_spec_as(ParseAs::Text(rule))))
    }

    fn trained_column_schema(&self, name: &str) -> Option<&ColumnSchema> {
        self.trained_column_schemas.as_ref()?.get(name)
    }

    /// Returns a copy of `column` that is read as `schema` prescribes.
    fn apply_column_schema(&self, column: &Column, schema: &ColumnSchema, on_progress: ProgressFn) -> Result<Column> {
        let (file_kind, trained_kind) = (column.kind(), schema.kind);
        if trained_kind == ColumnType::Category {
            // Parsing would turn the code `007` into the number 7, for example.
            let parsing_loses_text = column.is_type_inferred() && !column.parses_losslessly;
            let must_read_as_text = file_kind == ColumnType::Category || parsing_loses_text;
            let rule = trained_text_rule(column, schema).filter(|_| must_read_as_text);
            let read_spec =
                rule.map_or_else(|| column.read_spec.clone(), |rule| column.read_spec_as(ParseAs::Text(rule)));
            return Ok(Column { read_spec, warnings: Vec::new(), ..column.clone() });
        }
        let file_stores_trained_type = file_kind == trained_kind && !column.is_type_inferred();
        if file_stores_trained_type || (file_kind, trained_kind) == (ColumnType::Boolean, ColumnType::Number) {
            return Ok(column.clone());
        }
        let mut type_stats = self.file.type_stats_of(column, &self.settings, on_progress)?;
        let parse_as = match trained_kind {
            ColumnType::Time => type_stats.choose_time_format(schema.date_order),
            ColumnType::Boolean => Ok(ParseAs::Boolean),
            _ => type_stats.choose_number_format(schema.decimal.unwrap_or(TrainedDecimalMark::LikelyPoint)),
        };
        let parse_as = parse_as.map_err(|reason| self.column_error(column, &reason))?;

        let is_forced_numeric =
            self.settings.numeric.iter().any(|name| normalise_name(name) == normalise_name(&column.name));
        let allows_unparseable_text = schema.other_text_is_missing || is_forced_numeric;
        // A column's format is its order of day and month, or its decimal mark.
        let is_format_configured = if trained_kind == ColumnType::Time {
            self.settings.date_order.is_some()
        } else {
            self.settings.decimal.is_some()
        };
        let mut warning = None;
        self.visit_unparseable_cells(column, (&type_stats, &parse_as), on_progress, &mut |bad_cell| {
            // `schema.missing` lists the unparseable texts that training read as missing.
            if schema.missing.iter().any(|marker| marker == bad_cell.text) {
                return Ok(());
            }
            let format_may_be_wrong = bad_cell.parses_in_other_format && !is_format_configured;
            if !allows_unparseable_text || format_may_be_wrong {
                return Err(self.column_error(column, &refusal_reason(&bad_cell, &parse_as)));
            }
            warning.get_or_insert_with(|| {
                format!(
                    "has text that is read as missing, such as {} in row {}",
                    quote(bad_cell.text),
                    bad_cell.row_number
                )
            });
            Ok(())
        })?;
        Ok(Column::of_inferred_type(
            column.name.clone(),
            column.read_spec.position,
            type_stats,
            (parse_as, Vec::from_iter(warning)),
        ))
    }
}

/// Returns the rule that normalises the column's text in the same way as in training.
fn trained_text_rule(column: &Column, schema: &ColumnSchema) -> Option<LevelRule> {
    // `LevelOrigin::String` means that the training column was a Parquet or Arrow string column.
    if schema.levels == Some(LevelOrigin::String) && !column.is_type_inferred() {
        return Some(LevelRule::NfcOnly);
    }
    schema.text_level_rule()
}

/// Explains why a cell cannot be read. The text completes "column X …".
fn refusal_reason(bad_cell: &UnparseableCell, parse_as: &ParseAs) -> String {
    let cell_and_row = format!("{} in row {}", quote(bad_cell.text), bad_cell.row_number);
    if !bad_cell.parses_in_other_format {
        let type_text = match parse_as.kind() {
            ColumnType::Time => "dates",
            ColumnType::Boolean => "true or false",
            _ => "numbers",
        };
        return format!(
            "held {type_text} in training, but here has {cell_and_row}. Correct or empty such cells, or list \
             their text in data.missing"
        );
    }
    let (format_text, suggested_setting) = match parse_as {
        ParseAs::Time(DateOrder::DayFirst) => ("with the day first", "data.date_order=month_first"),
        ParseAs::Time(DateOrder::MonthFirst) => ("with the month first", "data.date_order=day_first"),
        ParseAs::Integer(DecimalMark::Comma) | ParseAs::F64(DecimalMark::Comma) => {
            ("with decimal commas", "data.decimal=point")
        }
        _ => ("with decimal points", "data.decimal=comma"),
    };
    format!(
        "is read {format_text}, but has {cell_and_row}. If the whole file is written that way, set {suggested_setting}"
    )
}
