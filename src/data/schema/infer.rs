//! Infers the schema, which records how each column of the training table was parsed. Rejects a column whose decimal
//! mark or date order is ambiguous.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;

use super::level_rules::LevelRule;
use super::text::{self, TypeStats};
use super::{ColumnSchema, LevelOrigin, Schema, TrainedDecimalMark};
use crate::data::dataset::roles::Roles;
use crate::data::io::source::{Column, ParseAs};
use crate::data::{ColumnType, DataStep, PreprocessingRecipe, ProgressFn, Table, Values, normalise_name};
use crate::support::error::{Error, Result};
use crate::support::text::quote;

/// If a column has more distinct unparseable texts than this, the schema does not list them all, and any unparseable
/// text in new data is read as missing.
const MAX_UNPARSEABLE_TEXTS: usize = 100;

impl Column {
    /// Whether the column is read from the file, rather than derived from other columns.
    fn is_read_from_file(&self) -> bool {
        self.read_spec.derived_index().is_none()
    }

    /// A message that asks the user to set `data.date_order`, if the column is a category only because its dates are
    /// ambiguous without that setting.
    pub(in crate::data) fn undecided_date_order_message(&self) -> Option<String> {
        // Ambiguous dates give a column a warning. A column that is listed in `data.categorical` has no warnings, so it
        // gets no message.
        let is_category_with_warnings = self.kind() == ColumnType::Category && !self.warnings.is_empty();
        self.type_stats.as_ref().filter(|_| is_category_with_warnings)?.undecided_date_order_message()
    }
}

impl Table {
    /// Records how each column that training uses was parsed, so that new data can be parsed in the same way. Returns
    /// `None` for a config from Hothouse 0.1.0 (format 1) if no schema can reproduce how that version read this table.
    pub(in crate::data) fn infer_schema(
        &self,
        recipe: &PreprocessingRecipe,
        roles: &Roles,
        on_progress: ProgressFn,
    ) -> Result<Option<Schema>> {
        // A typed column is one whose type the file declares, as Parquet does.
        let has_typed_columns = self
            .file
            .columns
            .iter()
            .any(|file_column| !file_column.is_type_inferred() && file_column.is_read_from_file());
        if self.settings.reads_as_format_1 && has_typed_columns && !self.settings.missing.is_empty() {
            // Format 1 ignores `data.missing` in typed columns, whereas reading with a schema would apply it.
            return Ok(None);
        }
        let file_column_by_name: FxHashMap<_, _> =
            self.file.columns.iter().map(|file_column| (file_column.name.as_str(), file_column)).collect();
        // Training uses the columns that expressions read, the dates from which calendar features (such as the weekday)
        // are taken, the features, and the columns with other roles.
        let input_names = recipe.inputs.iter().map(|input| &input.name);
        let date_names = recipe.calendar.iter().map(|calendar_feature| &calendar_feature.column);
        let expression_and_date_columns =
            input_names.chain(date_names).filter_map(|name| file_column_by_name.get(name.as_str()).copied());
        let query = roles.auxiliary.query.as_ref().map(Column::as_category);
        let role_columns = [Some(&roles.target), roles.auxiliary.weight.as_ref(), roles.auxiliary.exposure.as_ref()];
        let used_columns =
            expression_and_date_columns.chain(&roles.features).chain(role_columns.into_iter().flatten()).chain(&query);
        let used_columns = used_columns.chain(&roles.auxiliary.offsets);

        let mut entries = IndexMap::<&str, ColumnSchema>::new();
        for column in used_columns.filter(|column| column.is_read_from_file()) {
            // A LibSVM file may have millions of features. They are all simple numbers, so they need no schema entry.
            if self.absent_features_are_zero() && column.kind() == ColumnType::Number {
                continue;
            }
            // An expression may treat date-like text as a plain string. So a categorical column that an expression
            // reads is not refused for having ambiguous dates.
            let is_expression_input = recipe.inputs.iter().any(|input| input.name == column.name);
            if !is_expression_input || column.kind() != ColumnType::Category {
                self.refuse_if_ambiguous(column)?;
            }
            let earlier_entry = entries.get_mut(column.name.as_str());
            if earlier_entry.as_ref().is_some_and(|entry| entry.kind == column.kind()) {
                continue;
            }
            let original_type =
                file_column_by_name.get(column.name.as_str()).map_or(column.kind(), |file_column| file_column.kind());
            let mut column_schema = self.infer_column_schema(column, original_type, on_progress)?;
            // `LevelOrigin::String` means a Parquet or Arrow string column, in which text such as `NA` is not missing.
            if column_schema.levels == Some(LevelOrigin::String) && is_expression_input {
                column_schema.not_missing = self.find_missing_marker_strings(column, on_progress)?;
            }
            // A column may be used as two types, such as a number in an expression and a category as a feature. Its
            // entry keeps the first type, and gains the fields that say how to match its categories.
            match earlier_entry {
                Some(earlier_entry) if column_schema.levels.is_some() => {
                    earlier_entry.levels = column_schema.levels;
                    earlier_entry.not_missing = column_schema.not_missing;
                }
                Some(_) => {}
                None => {
                    entries.insert(&column.name, column_schema);
                }
            }
        }
        let names = self.column_names_if_headerless();
        let target_is_last = names.last() == Some(&roles.target.name);
        Ok(Some(Schema { columns: entries.into_values().collect(), names, target_is_last }))
    }

    /// Refuses a column whose decimal mark, or order of day and month, would be a guess.
    pub(in crate::data) fn refuse_if_ambiguous(&self, column: &Column) -> Result<()> {
        let Some(type_stats) = &column.type_stats else { return Ok(()) };
        let message = match column.kind() {
            ColumnType::Number if self.settings.reads_as_format_1 => type_stats.format_1_misreading_message(),
            _ if self.settings.reads_as_format_1 => None,
            ColumnType::Number => type_stats.undecided_decimal_mark_message(),
            _ => column.undecided_date_order_message(),
        };
        message.map_or(Ok(()), |message| Err(self.column_error(column, &message)))
    }

    /// `original_type` is the column's type before `data.categorical` was applied.
    fn infer_column_schema(
        &self,
        column: &Column,
        original_type: ColumnType,
        on_progress: ProgressFn,
    ) -> Result<ColumnSchema> {
        // In the schema, `levels` is the kind of value that the categories came from. `not_missing` lists the markers,
        // such as `NA`, that are real categories. `missing` lists the unparseable texts that are read as missing.
        let mut schema = ColumnSchema::new(&column.name, column.kind());
        let type_stats = column.type_stats.as_ref();
        match &column.read_spec.parse_as {
            ParseAs::Text(rule) => {
                schema.levels = Some(level_origin_of(rule, original_type));
                if let LevelRule::Normalised { kept_markers, .. } = rule {
                    schema.not_missing.clone_from(kept_markers);
                }
                return Ok(schema);
            }
            ParseAs::Time(_) => {
                schema.date_order = self.settings.date_order.or(type_stats.and_then(TypeStats::observed_date_order))
            }
            ParseAs::Boolean => {}
            parse_as => {
                let default_mark = if matches!(parse_as, ParseAs::Integer(_)) {
                    TrainedDecimalMark::Unknown
                } else {
                    TrainedDecimalMark::LikelyPoint
                };
                let observed_mark = type_stats.map_or(default_mark, TypeStats::observed_decimal_mark);
                schema.decimal = Some(self.settings.decimal.map_or(observed_mark, TrainedDecimalMark::from));
            }
        }
        let is_forced_numeric =
            self.settings.numeric.iter().any(|name| normalise_name(name) == normalise_name(&column.name));
        schema.other_text_is_missing = is_forced_numeric || type_stats.is_some_and(TypeStats::has_only_missing_markers);
        if let Some(type_stats) = type_stats {
            let texts = self.unparseable_texts(column, type_stats, on_progress)?;
            if texts.len() > MAX_UNPARSEABLE_TEXTS {
                schema.other_text_is_missing = true;
            }
            schema.missing = texts.into_iter().take(MAX_UNPARSEABLE_TEXTS).collect();
        }
        Ok(schema)
    }

    /// The column's distinct unparseable cells, up to one more than [`MAX_UNPARSEABLE_TEXTS`]. Fails if the column
    /// mixes decimal marks or date orders, and no setting says which to use.
    fn unparseable_texts(
        &self,
        column: &Column,
        type_stats: &TypeStats,
        on_progress: ProgressFn,
    ) -> Result<IndexSet<String>> {
        let (mixed_formats, setting, is_format_configured) = match column.kind() {
            ColumnType::Time => {
                ("day-first and month-first dates", "data.date_order", self.settings.date_order.is_some())
            }
            _ => ("decimal points and decimal commas", "data.decimal", self.settings.decimal.is_some()),
        };
        let mut texts = IndexSet::new();
        self.visit_unparseable_cells(column, (type_stats, &column.read_spec.parse_as), on_progress, &mut |bad_cell| {
            if bad_cell.parses_in_other_format && !is_format_configured && !self.settings.reads_as_format_1 {
                return Err(Error::input(format!(
                    "{}: column {} mixes {mixed_formats} ({} in row {}). Write them all one way, or set {setting} to read \
                     the others as missing",
                    self.name(),
                    quote(&column.name),
                    quote(bad_cell.text),
                    bad_cell.row_number,
                )));
            }
            if texts.len() <= MAX_UNPARSEABLE_TEXTS {
                texts.insert(bad_cell.text.to_owned());
            }
            Ok(())
        })?;
        Ok(texts)
    }

    /// The strings of a Parquet or Arrow column, such as `NA`, that would be read as missing in a text file.
    fn find_missing_marker_strings(&self, column: &Column, on_progress: ProgressFn) -> Result<Vec<String>> {
        let mut markers = IndexSet::new();
        self.scan_unfiltered(std::slice::from_ref(&column.read_spec), &mut |batch| {
            if let [Values::Text { levels, .. }] = batch.columns.as_slice() {
                markers
                    .extend(levels.iter().filter(|level| !level.is_empty() && text::is_missing_marker(level)).cloned());
            }
            on_progress(DataStep::CheckingRows.progress(batch.first_row, self.rows()))
        })?;
        markers.sort();
        Ok(markers.into_iter().collect())
    }

    /// The column names in order if the file has no header, and otherwise nothing.
    fn column_names_if_headerless(&self) -> Vec<String> {
        let is_headerless =
            self.file.detected_properties.iter().any(|property| property.what == "header" && property.value == "no");
        if !is_headerless {
            return Vec::new();
        }
        if !self.settings.names.is_empty() {
            return self.settings.names.clone();
        }
        let file_columns = self.file.columns.iter().filter(|column| column.is_read_from_file());
        file_columns.map(|column| column.name.clone()).collect()
    }
}

fn level_origin_of(rule: &LevelRule, original_type: ColumnType) -> LevelOrigin {
    match (rule, original_type) {
        (LevelRule::Normalised { looks_like: ColumnType::Number, .. }, _) => LevelOrigin::NumberText,
        (_, ColumnType::Boolean) => LevelOrigin::Boolean,
        (LevelRule::Normalised { .. }, _) => LevelOrigin::Text,
        (_, ColumnType::Category) => LevelOrigin::String,
        _ => LevelOrigin::Value,
    }
}
