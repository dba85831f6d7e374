//! Selects a table's columns by name, and reads them with the types of another table or of a model.

use rustc_hash::{FxHashMap, FxHashSet};

use super::level_rules::LevelRule;
use crate::data::io::source::{Column, ColumnReadSpec, ParseAs};
use crate::data::names;
use crate::data::{Batch, ColumnType, DataStep, Field, ProgressFn, Table, Values};
use crate::support::error::{Error, Result};
use crate::support::text::quote;
use crate::support::warning::{Warning, WarningKind};

/// Columns of one table, each with the way to read it.
#[derive(Debug, Clone, Default)]
pub struct ColumnSelection {
    /// How to read each of `fields`.
    pub(in crate::data) read_specs: Vec<ColumnReadSpec>,
    /// The columns of a scan's batches, in order, named as in the table.
    pub fields: Vec<Field>,
    pub warnings: Vec<Warning>,
}

impl ColumnSelection {
    pub fn keep_only(self, positions: impl Iterator<Item = usize>) -> Self {
        let (requests, fields) =
            positions.map(|position| (self.read_specs[position].clone(), self.fields[position].clone())).unzip();
        Self { read_specs: requests, fields, ..self }
    }

    /// Appends another selection from the same table, without repeating the warnings that both have.
    pub fn append(&mut self, mut other: Self) {
        other.warnings.retain(|warning| !self.warnings.contains(warning));
        self.read_specs.extend(other.read_specs);
        self.fields.extend(other.fields);
        self.warnings.extend(other.warnings);
    }

    fn push(&mut self, column: &Column, parse_as: ParseAs) {
        self.fields.push(Field { name: column.name.clone(), kind: parse_as.kind() });
        self.read_specs.push(column.read_spec_as(parse_as));
    }
}

impl Column {
    /// The same column read as a category, as `data.categorical` requests.
    pub(in crate::data) fn as_category(&self) -> Self {
        let rule = match (&self.read_spec.parse_as, &self.type_stats) {
            (ParseAs::Text(rule), _) => rule.clone(),
            (_, Some(type_stats)) => type_stats.level_rule(self.kind()),
            (_, None) => LevelRule::NfcOnly,
        };
        Self { read_spec: self.read_spec_as(ParseAs::Text(rule)), warnings: Vec::new(), ..self.clone() }
    }

    /// The reader's warnings about this column's cells.
    pub(in crate::data) fn value_warnings(&self) -> Vec<Warning> {
        Warning::from_texts(WarningKind::ColumnValues, &self.warnings)
    }
}

impl Table {
    /// Finds a model's fields by name. They will be read with the model's types, not those inferred for this table.
    /// `levels_of` returns the model's levels (categories) for the field at a given index.
    pub fn select_model_fields(
        &self,
        fields: &[Field],
        levels_of: &dyn Fn(usize) -> Vec<String>,
        on_progress: ProgressFn,
    ) -> Result<ColumnSelection> {
        let rule_of =
            |index: usize| self.level_matching_rule(&fields[index].name, levels_of(index).into_iter().collect());
        self.select_with_level_rules(fields, &rule_of, /* purpose */ "which the model needs", on_progress)
    }

    /// Finds columns by name, to be read with the types of `fields`. `purpose` is a phrase for error messages that
    /// says why the columns are needed.
    pub fn select_fields(&self, fields: &[Field], purpose: &str, on_progress: ProgressFn) -> Result<ColumnSelection> {
        self.select_with_level_rules(fields, &|_| LevelRule::NfcOnly, purpose, on_progress)
    }

    /// Finds the training table's `columns` in this table, to be read in the same way.
    pub(in crate::data) fn select_like_training_columns(
        &self,
        columns: &[Column],
        on_progress: ProgressFn,
    ) -> Result<ColumnSelection> {
        let fields: Vec<_> = columns.iter().map(Column::field).collect();
        let rule_of = |index: usize| match &columns[index].read_spec.parse_as {
            ParseAs::Text(rule) => rule.clone(),
            _ => LevelRule::NfcOnly,
        };
        self.select_with_level_rules(&fields, &rule_of, /* purpose */ "which the training file has", on_progress)
    }

    /// Returns a copy of this table's `columns`, with which to read `other` (such as a validation file). Each
    /// categorical column gets a rule that matches `other`'s cells to the levels (categories) that the column has in
    /// this table. No matching is needed if both files store their columns' types, as Parquet does.
    pub(in crate::data) fn columns_with_level_rules_for(
        &self,
        other: &Self,
        columns: &[Column],
        on_progress: ProgressFn,
    ) -> Result<Vec<Column>> {
        let mut columns = columns.to_vec();
        let needs_matching = |column: &&mut Column| match &column.read_spec.parse_as {
            // `NfcOnly` is the rule of a column whose file stores its type.
            ParseAs::Text(LevelRule::NfcOnly) => {
                other.column(&column.name, /* purpose */ "").is_ok_and(|other_column| other_column.is_type_inferred())
            }
            ParseAs::Text(_) => other.has_model_level_rule(&column.name),
            _ => false,
        };
        let columns_to_match = Vec::from_iter(columns.iter_mut().filter(needs_matching));
        let read_specs = Vec::from_iter(columns_to_match.iter().map(|column| column.read_spec.clone()));
        let mut levels_by_column = vec![FxHashSet::default(); read_specs.len()];
        if !read_specs.is_empty() {
            self.scan_read_specs(&read_specs, &mut |batch| {
                for (known_levels, values) in levels_by_column.iter_mut().zip(batch.columns) {
                    if let Values::Text { levels, .. } = values {
                        known_levels.extend(levels);
                    }
                }
                on_progress(DataStep::CheckingRows.progress(batch.first_row, self.rows()))
            })?;
        }
        for (column, known_levels) in columns_to_match.into_iter().zip(levels_by_column) {
            column.read_spec.parse_as = ParseAs::Text(other.level_matching_rule(&column.name, known_levels));
        }
        Ok(columns)
    }

    /// Adds a column that will be copied to the output. It is read as its inferred type, or as text if parsing would
    /// alter its values.
    pub fn select_for_copying(&self, selection: &mut ColumnSelection, name: &str) -> Result<()> {
        let column = self.column(name, /* purpose */ "to keep")?;
        let copies_as_text = !column.parses_losslessly || column.kind() == ColumnType::Category;
        let rule = if column.is_type_inferred() { LevelRule::Trimmed } else { LevelRule::Verbatim };
        selection.push(column, if copies_as_text { ParseAs::Text(rule) } else { column.read_spec.parse_as.clone() });
        Ok(())
    }

    /// Visits every row of the selection in order. An error from `visit` ends the scan.
    pub fn scan(&self, selection: &ColumnSelection, visit: &mut dyn FnMut(Batch) -> Result<()>) -> Result<()> {
        self.scan_read_specs(&selection.read_specs, visit)
    }

    /// Finds each field's column. `rule_of` returns the level rule (how a cell's text becomes a category) for the
    /// categorical field at a given index.
    fn select_with_level_rules(
        &self,
        fields: &[Field],
        rule_of: &dyn Fn(usize) -> LevelRule,
        purpose: &str,
        on_progress: ProgressFn,
    ) -> Result<ColumnSelection> {
        let by_name: FxHashMap<_, _> = self.file.columns.iter().map(|column| (column.name.as_str(), column)).collect();
        let mut selected_positions = FxHashSet::default();
        let mut selection = ColumnSelection { warnings: self.file_warnings(), ..ColumnSelection::default() };
        for (index, field) in fields.iter().enumerate() {
            // In a sparse file, a feature that never appears is a column of zeros.
            let zero_column = self.file.make_absent_column.and_then(|make_column| make_column(&field.name));
            let column = by_name.get(field.name.as_str()).copied().or(zero_column.as_ref());
            let column = column.map_or_else(|| self.column(&field.name, purpose), Ok)?;
            let is_already_selected = !selected_positions.insert(column.read_spec.position);
            if is_already_selected {
                let (file, name) = (self.name(), quote(&column.name));
                return Err(Error::input(format!(
                    "{file} has one column {name} where training had two that differ only in case or spaces. \
                     Give it both, spelled as in training"
                )));
            }
            let parse_as = match field.kind {
                ColumnType::Category => ParseAs::Text(rule_of(index)),
                kind => self.choose_parse_as(column, kind, &mut selection.warnings, on_progress)?,
            };
            selection.push(column, parse_as);
        }
        Ok(selection)
    }

    /// Decides how to parse `column` as the type `kind`, which may differ from the type that was inferred for it.
    fn choose_parse_as(
        &self,
        column: &Column,
        kind: ColumnType,
        warnings: &mut Vec<Warning>,
        on_progress: ProgressFn,
    ) -> Result<ParseAs> {
        let file_kind = column.kind();
        if file_kind == kind || (file_kind, kind) == (ColumnType::Boolean, ColumnType::Number) {
            warnings.extend(column.value_warnings());
            return Ok(column.read_spec.parse_as.clone());
        }
        let type_stats = self.file.type_stats_of(column, &self.settings, on_progress)?;
        let is_this_column = |name: &String| names::normalise_name(name) == names::normalise_name(&column.name);
        let was_forced_numeric =
            kind == ColumnType::Number && self.settings.forced_numeric_in_training.iter().any(is_this_column);
        let (parse_as, warning_texts) = if was_forced_numeric {
            type_stats.as_numbers()
        } else {
            type_stats.read_as_trained_type(kind).map_err(|reason| self.column_error(column, &reason))?
        };
        warnings.extend(warning_texts.iter().map(|warning_text| {
            Warning::new(WarningKind::ColumnValues, format!("column {} {warning_text}", quote(&column.name)))
        }));
        Ok(parse_as)
    }

    /// Reads these columns as `data.categorical` does in training.
    pub fn read_as_categories(&mut self, names: &[String]) -> Result<()> {
        for name in names {
            // A calendar feature, such as `sold_weekday`, may not have been added to the table yet.
            if self.is_pending_calendar_part(name) {
                continue;
            }
            let column = self.column(name, /* purpose */ "in data.categorical")?.as_category();
            self.replace_column(column);
        }
        Ok(())
    }

    /// Reads these columns as numbers, as `data.numeric` requests.
    pub(in crate::data) fn read_as_numbers(&mut self, names: &[String], on_progress: ProgressFn) -> Result<()> {
        for name in names {
            let column = self.column(name, /* purpose */ "in data.numeric")?;
            if column.kind() != ColumnType::Number {
                let type_stats = self.file.type_stats_of(column, &self.settings, on_progress)?;
                let inferred_type = type_stats.force_numbers().map_err(|reason| self.column_error(column, &reason))?;
                self.replace_column(Column::of_inferred_type(
                    column.name.clone(),
                    column.read_spec.position,
                    type_stats,
                    inferred_type,
                ));
            }
        }
        Ok(())
    }

    fn replace_column(&mut self, column: Column) {
        if let Some(existing) =
            self.file.columns.iter_mut().find(|existing| existing.read_spec.position == column.read_spec.position)
        {
            *existing = column;
        }
    }

    /// Builds an input error about a column. `reason` follows the column's name.
    pub(in crate::data) fn column_error(&self, column: &Column, reason: &str) -> Error {
        Error::input(format!("{}: column {} {reason}", self.name(), quote(&column.name)))
    }

    /// Finds a column by name. `purpose` says in error messages why it is needed, such as `the target`.
    pub(in crate::data) fn column(&self, name: &str, purpose: &str) -> Result<&Column> {
        let name = self.resolve_column_name(name, purpose)?;
        self.file.columns.iter().find(|column| column.name == name).ok_or_else(|| {
            // The name belongs to a column whose type cannot be used, such as lists.
            let description = self
                .file
                .unusable_columns
                .iter()
                .find(|(unusable_name, _)| unusable_name == name)
                .map_or("", |(_, description)| description);
            Error::input(format!(
                "{}: column {} ({purpose}) holds {description}. Save it as numbers, text, times or booleans",
                self.name(),
                quote(name),
            ))
        })
    }

    /// A column's name exactly as the table has it, which may differ from `name` in case or spaces. Columns of unusable
    /// types are searched too.
    pub(in crate::data) fn resolve_column_name(&self, name: &str, purpose: &str) -> Result<&str> {
        let usable_names = self.file.columns.iter().map(|column| column.name.as_str());
        let all_names: Vec<_> =
            usable_names.chain(self.file.unusable_columns.iter().map(|(name, _)| name.as_str())).collect();
        names::find_name(name, &all_names)
            .map_err(|hint| Error::input(format!("{} has no column {} ({purpose}). {hint}", self.name(), quote(name))))
    }
}
