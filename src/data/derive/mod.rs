//! Adds derived columns (`data.derive`), calendar columns and the row filter (`data.filter`) to a table. A derived
//! column is computed by an SQL expression, and a calendar column is a part of a time, such as its weekday. A
//! [`PreprocessingRecipe`] records them in training, so that they can be applied to another file.

mod arithmetic;
mod calendar;
mod columns;
mod expression;
mod filter;
mod rewrite;
mod syntax;

use std::path::Path;

use columns::DerivationRule;
pub use columns::DerivedColumnDefinition;
use expression::Expression;

use super::io::source::{Column, ColumnReadSpec};
use super::schema::convert::to_floats;
use super::schema::recipe::{ExpressionInput, SqlType};
use super::{ColumnType, Field, PreprocessingRecipe, Preview, ProgressFn, ReadOptions, Table, names};
use crate::config::{DataConfig, Derivation};
use crate::support::error::{Error, Result};
use crate::support::text::quote;

/// Says where the types of an expression's operands come from. The operands are the columns that the expression reads.
enum OperandTypeSource<'a> {
    /// The operands have the types of this table's columns, as when training. Each operand that is a column of the file
    /// is added to the vector with its type, for the recipe to record.
    FromThisTable(&'a mut Vec<ExpressionInput>),
    /// The operands have the types that they had in training, which the model's recipe records.
    FromTraining(&'a PreprocessingRecipe),
}

impl Table {
    /// Adds the config's derived columns and its filter, and returns the recipe that records them.
    pub fn derive_and_filter(&mut self, data: &DataConfig, on_progress: ProgressFn) -> Result<PreprocessingRecipe> {
        let mut inputs = Vec::new();
        let type_source = &mut OperandTypeSource::FromThisTable(&mut inputs);
        for derivation in &data.derive {
            let Derivation { name, expression } = derivation;
            let is_name_taken = self.resolve_column_name(name, "").is_ok_and(|existing_name| existing_name == name);
            if is_name_taken {
                return Err(Error::input(format!(
                    "{}: {} already has a column {}. Give the new one another name, and list the old in data.drop",
                    error_prefix(&setting_key(name), expression),
                    self.name(),
                    quote(name),
                )));
            }
            self.add_derived_column(derivation, type_source, on_progress)?;
        }
        data.filter.iter().try_for_each(|filter| self.apply_filter(filter, type_source, on_progress))?;
        let (filter, derive, absent_is_zero) =
            (data.filter.clone(), data.derive.clone(), self.absent_features_are_zero());
        Ok(PreprocessingRecipe { filter, derive, inputs, absent_is_zero, ..PreprocessingRecipe::default() })
    }

    /// Applies a model's schema, and adds the derived and calendar columns that are in `names` or that those columns
    /// are computed from. No row is filtered out.
    pub fn add_columns_needed_by(
        &mut self,
        recipe: &PreprocessingRecipe,
        names: &[&str],
        on_progress: ProgressFn,
    ) -> Result<()> {
        let needed_columns = recipe.names_and_their_sources(names);
        self.apply_schema(recipe, &needed_columns, on_progress)?;
        let type_source = &mut OperandTypeSource::FromTraining(recipe);
        for derivation in recipe.derive.iter().filter(|derivation| needed_columns.contains(&derivation.name.as_str())) {
            self.add_derived_column(derivation, type_source, on_progress)?;
        }
        for calendar_column in
            recipe.calendar.iter().filter(|calendar_column| names.contains(&calendar_column.name.as_str()))
        {
            let time_read_spec = self.read_spec_as(&calendar_column.column, ColumnType::Time, on_progress)?;
            self.add_or_replace_column(
                &calendar_column.name,
                DerivationRule::Calendar(calendar_column.part),
                vec![time_read_spec],
            );
        }
        Ok(())
    }

    /// Calls [`Table::add_columns_needed_by`], and then applies the model's filter.
    pub(super) fn apply_recipe(
        &mut self,
        recipe: &PreprocessingRecipe,
        names: &[&str],
        on_progress: ProgressFn,
    ) -> Result<()> {
        let filter_columns = recipe.filter.iter().flat_map(|filter| recipe.columns_read_by(filter));
        self.add_columns_needed_by(
            recipe,
            &names.iter().copied().chain(filter_columns).collect::<Vec<_>>(),
            on_progress,
        )?;
        recipe
            .filter
            .iter()
            .try_for_each(|filter| self.apply_filter(filter, &mut OperandTypeSource::FromTraining(recipe), on_progress))
    }

    /// Previews the first rows of the columns that `expression` reads, followed by its result. The expression may use
    /// the columns that `earlier_derivations` define.
    pub fn preview_expression(
        path: &Path,
        options: &ReadOptions,
        earlier_derivations: &[Derivation],
        expression: &str,
        rows: usize,
    ) -> Result<Preview> {
        let (mut table, on_progress): (_, ProgressFn) = (Self::open_first_rows(path, options)?, &mut |_| Ok(()));
        table.derive_and_filter(
            &DataConfig { derive: earlier_derivations.to_vec(), ..DataConfig::default() },
            on_progress,
        )?;
        let type_source = &mut OperandTypeSource::FromThisTable(&mut Vec::new());
        let (compiled_expression, inputs) =
            table.compile_expression(quote(expression), expression, type_source, on_progress)?;
        table.file.columns.retain(|column| inputs.iter().any(|input| input.position == column.read_spec.position));
        let result_heading = "→";
        table.add_or_replace_column(result_heading, DerivationRule::Sql(Box::new(compiled_expression)), inputs);
        table.to_preview(rows)
    }

    fn add_derived_column(
        &mut self,
        derivation: &Derivation,
        type_source: &mut OperandTypeSource,
        on_progress: ProgressFn,
    ) -> Result<()> {
        let Derivation { name, expression } = derivation;
        let (expression, inputs) = self.compile_expression(
            error_prefix(&setting_key(name), expression),
            expression,
            type_source,
            on_progress,
        )?;
        self.add_or_replace_column(name, DerivationRule::Sql(Box::new(expression)), inputs);
        Ok(())
    }

    /// Compiles the SQL `text`. Also returns the read specs of its input columns.
    fn compile_expression(
        &self,
        error_prefix: String,
        text: &str,
        type_source: &mut OperandTypeSource,
        on_progress: ProgressFn,
    ) -> Result<(Expression, Vec<ColumnReadSpec>)> {
        let input_error = |reason: String| Error::input(format!("{error_prefix}: {reason}"));
        let parsed = syntax::parse(text).map_err(input_error)?;
        let (mut operands, mut read_specs) = (Vec::new(), Vec::new());
        let is_training = matches!(type_source, OperandTypeSource::FromThisTable(_));
        for written_name in parsed.column_names {
            // The user may have meant a name in double quotes as a string.
            let is_double_quoted = || text.contains(&format!("\"{written_name}\""));
            let (read_spec, sql_type) =
                self.find_operand(&written_name, type_source, on_progress).map_err(|error| match error {
                    Error::Input(reason) if is_training && is_double_quoted() => {
                        input_error(format!("{reason} (double quotes name a column, and text goes in single quotes)"))
                    }
                    Error::Input(reason) => input_error(reason),
                    other => other,
                })?;
            operands.push((written_name, sql_type));
            read_specs.push(read_spec);
        }
        Ok((Expression::new(error_prefix, &parsed.sql, operands)?, read_specs))
    }

    /// Finds a column that an expression names. Returns its read spec, and its SQL type.
    fn find_operand(
        &self,
        written_name: &str,
        type_source: &mut OperandTypeSource,
        on_progress: ProgressFn,
    ) -> Result<(ColumnReadSpec, SqlType)> {
        if let OperandTypeSource::FromTraining(recipe) = type_source
            && let Some(input) =
                recipe.inputs.iter().find(|input| Some(input.name.as_str()) == recipe.resolve_name(written_name))
        {
            return self.find_operand_as_trained(input, recipe, on_progress);
        }
        // A sparse file need not list a feature that is always zero, so an expression may still name it.
        let zero_column = self.file.make_absent_column.and_then(|make_zero_column| make_zero_column(written_name));
        let column: &Column =
            self.column(written_name, "in the expression").or_else(|error| zero_column.as_ref().ok_or(error))?;
        let input = ExpressionInput { name: column.name.clone(), kind: SqlType::of(&column.read_spec.parse_as) };
        let operand = (column.read_spec.clone(), input.kind);
        if let OperandTypeSource::FromThisTable(inputs) = type_source
            && column.read_spec.derived_index().is_none()
            && !inputs.contains(&input)
        {
            inputs.push(input);
        }
        Ok(operand)
    }

    /// Like [`Table::find_operand`], but with the type that the column had in training.
    fn find_operand_as_trained(
        &self,
        input: &ExpressionInput,
        recipe: &PreprocessingRecipe,
        on_progress: ProgressFn,
    ) -> Result<(ColumnReadSpec, SqlType)> {
        let read_spec = match input.kind {
            SqlType::Text => self.trained_text_read_spec(&input.name)?,
            SqlType::Boolean => self.read_spec_as(&input.name, ColumnType::Boolean, on_progress)?,
            SqlType::Time => self.read_spec_as(&input.name, ColumnType::Time, on_progress)?,
            _ => self.read_spec_as(&input.name, ColumnType::Number, on_progress)?,
        };
        // Integers are often saved as floats, such as 3.0. They are read as integers unless some value has a fraction,
        // or is too large for an i64 (about 9e18).
        let mut needs_floats = false;
        if input.kind == SqlType::Integer && SqlType::of(&read_spec.parse_as) != SqlType::Integer {
            self.scan_read_specs(std::slice::from_ref(&read_spec), &mut |batch| {
                needs_floats |=
                    to_floats(&batch.columns[0]).any(|value| value.fract().abs() > 0.0 || value.abs() > 9e18);
                Ok(())
            })?;
        }
        let has_model_schema = self.trained_column_schemas.is_some();
        if needs_floats && has_model_schema && recipe.converts_column_to_text(&input.name) {
            // Read as a float, the value 3 would become the text `3.0`, whereas in training it became `3`.
            return Err(Error::input(format!(
                "{}: column {} held whole numbers in training, which data.derive turns into text, but here it has \
                 fractions. Round them, or train on data that has fractions",
                self.name(),
                quote(&input.name),
            )));
        }
        Ok((read_spec, if needs_floats { SqlType::Float64 } else { input.kind }))
    }

    /// Returns a read spec that parses the column `name` as `kind`.
    fn read_spec_as(&self, name: &str, kind: ColumnType, on_progress: ProgressFn) -> Result<ColumnReadSpec> {
        let no_known_levels = |_| Vec::new();
        Ok(self
            .select_model_fields(&[Field { name: name.to_owned(), kind }], &no_known_levels, on_progress)?
            .read_specs
            .remove(0))
    }
}

impl PreprocessingRecipe {
    /// Returns `names`, followed by every column that they are computed from, directly or through other derived
    /// columns.
    pub(super) fn names_and_their_sources<'a>(&'a self, names: &[&'a str]) -> Vec<&'a str> {
        let calendar_columns =
            self.calendar.iter().filter(|calendar_column| names.contains(&calendar_column.name.as_str()));
        let mut needed_names: Vec<_> = names
            .iter()
            .copied()
            .chain(calendar_columns.map(|calendar_column| calendar_column.column.as_str()))
            .collect();
        for Derivation { name, expression } in self.derive.iter().rev() {
            if needed_names.contains(&name.as_str()) {
                needed_names.extend(self.columns_read_by(expression));
            }
        }
        needed_names
    }

    /// Whether an expression that depends on the file's column `column_name` casts to text or concatenates text.
    fn converts_column_to_text(&self, column_name: &str) -> bool {
        let makes_text = |expression: &str| {
            let keywords = ["VARCHAR", "CHAR", "TEXT", "STRING", "CONCAT", "CONCAT_WS"];
            let mut tokens = expression.split(|character: char| !character.is_alphanumeric() && character != '_');
            expression.contains("||")
                || tokens.any(|token| keywords.iter().any(|keyword| token.eq_ignore_ascii_case(keyword)))
        };
        self.derive.iter().any(|derived| {
            makes_text(&derived.expression) && self.names_and_their_sources(&[&derived.name]).contains(&column_name)
        })
    }

    fn columns_read_by(&self, expression: &str) -> Vec<&str> {
        let written_names = syntax::parse(expression).map(|parsed| parsed.column_names).unwrap_or_default();
        written_names.iter().filter_map(|written_name| self.resolve_name(written_name)).collect()
    }

    /// Resolves a name written in an expression to the column that it referred to in training.
    fn resolve_name(&self, written_name: &str) -> Option<&str> {
        let known_names =
            self.inputs.iter().map(|input| &input.name).chain(self.derive.iter().map(|derived| &derived.name));
        names::find_name(written_name, &known_names.map(String::as_str).collect::<Vec<_>>()).ok()
    }
}

fn setting_key(name: &str) -> String {
    format!("data.derive.{}", crate::support::text::shorten(name, 60))
}

fn error_prefix(key: &str, expression: &str) -> String {
    format!("{key} = {}", quote(expression))
}
