//! Adds derived columns (`data.derive`), calendar columns and the row filter (`data.filter`) to a table. A [`Recipe`]
//! records them in training, so that they can be applied to another file.

mod arithmetic;
mod calendar;
mod expression;
mod filter;
mod rewrite;
mod steps;
mod syntax;

use std::path::Path;

use expression::Expression;
pub use steps::Derived;
use steps::Rule;

use super::io::source::{Column, ColumnRequest};
use super::schema::convert::floats;
use super::schema::recipe::{Input, SqlType};
use super::{ColumnType, Field, Preview, ReadOptions, Recipe, Table, Watch, names};
use crate::config::{DataConfig, Derivation};
use crate::support::error::{Error, Result};
use crate::support::text::quote;

/// Where an expression's columns get their types.
enum Operands<'a> {
    /// From this table. The inputs that are columns of the file are recorded in the vector.
    ThisTable(&'a mut Vec<Input>),
    /// From the table that was trained on.
    Trained(&'a Recipe),
}

impl Table {
    /// Adds the config's derived columns and its filter.
    pub fn apply(&mut self, data: &DataConfig, watch: Watch) -> Result<Recipe> {
        let mut inputs = Vec::new();
        let operands = &mut Operands::ThisTable(&mut inputs);
        for derivation in &data.derive {
            let Derivation { name, expression } = derivation;
            if self.resolve_column_name(name, "").is_ok_and(|known| known == name) {
                return Err(Error::input(format!(
                    "{}: {} already has a column {}. Give the new one another name, and list the old in data.drop",
                    label(&setting_key(name), expression),
                    self.name(),
                    quote(name),
                )));
            }
            self.derive(derivation, operands, watch)?;
        }
        data.filter.iter().try_for_each(|filter| self.filter(filter, operands, watch))?;
        let (filter, derive, absent_is_zero) = (data.filter.clone(), data.derive.clone(), self.has_absent_zeros());
        Ok(Recipe { filter, derive, inputs, absent_is_zero, ..Recipe::default() })
    }

    /// Applies a model's schema, and adds the derived and calendar columns that `names` need. No row is filtered out.
    pub fn derive_for(&mut self, recipe: &Recipe, names: &[&str], watch: Watch) -> Result<()> {
        let needed = recipe.lineage(names);
        self.apply_schema(recipe, &needed, watch)?;
        let operands = &mut Operands::Trained(recipe);
        for derivation in recipe.derive.iter().filter(|derivation| needed.contains(&derivation.name.as_str())) {
            self.derive(derivation, operands, watch)?;
        }
        for calendar in recipe.calendar.iter().filter(|calendar| names.contains(&calendar.name.as_str())) {
            let time = self.request_as(&calendar.column, ColumnType::Time, watch)?;
            self.add_column(&calendar.name, Rule::Calendar(calendar.part), vec![time]);
        }
        Ok(())
    }

    /// As [`Table::derive_for`], and then the model's filter.
    pub(super) fn follow(&mut self, recipe: &Recipe, names: &[&str], watch: Watch) -> Result<()> {
        let filtering = recipe.filter.iter().flat_map(|filter| recipe.columns_read_by(filter));
        self.derive_for(recipe, &names.iter().copied().chain(filtering).collect::<Vec<_>>(), watch)?;
        recipe.filter.iter().try_for_each(|filter| self.filter(filter, &mut Operands::Trained(recipe), watch))
    }

    /// Previews the first rows of the columns that `expression` reads, followed by its result. The expression may use
    /// the `earlier` derived columns.
    pub fn preview_expression(
        path: &Path,
        options: &ReadOptions,
        earlier: &[Derivation],
        expression: &str,
        rows: usize,
    ) -> Result<Preview> {
        let (mut table, watch): (_, Watch) = (Self::open_start(path, options)?, &mut |_| Ok(()));
        table.apply(&DataConfig { derive: earlier.to_vec(), ..DataConfig::default() }, watch)?;
        let operands = &mut Operands::ThisTable(&mut Vec::new());
        let (compiled, inputs) = table.compile(quote(expression), expression, operands, watch)?;
        table.file.columns.retain(|column| inputs.iter().any(|input| input.position == column.request.position));
        table.add_column("→", Rule::Sql(Box::new(compiled)), inputs);
        Ok(Preview { fields: table.fields(), head: table.head(rows)? })
    }

    fn derive(&mut self, derivation: &Derivation, operands: &mut Operands, watch: Watch) -> Result<()> {
        let Derivation { name, expression } = derivation;
        let (expression, inputs) = self.compile(label(&setting_key(name), expression), expression, operands, watch)?;
        self.add_column(name, Rule::Sql(Box::new(expression)), inputs);
        Ok(())
    }

    fn compile(
        &self,
        label: String,
        text: &str,
        operands: &mut Operands,
        watch: Watch,
    ) -> Result<(Expression, Vec<ColumnRequest>)> {
        let refuse = |why: String| Error::input(format!("{label}: {why}"));
        let parsed = syntax::parse(text).map_err(refuse)?;
        let (mut types, mut requests) = (Vec::new(), Vec::new());
        for typed in parsed.columns {
            let (request, kind) = self.operand(&typed, operands, watch).map_err(|error| match error {
                Error::Input(why)
                    if text.contains(&format!("\"{typed}\"")) && matches!(operands, Operands::ThisTable(_)) =>
                {
                    refuse(format!("{why} (double quotes name a column, and text goes in single quotes)"))
                }
                Error::Input(why) => refuse(why),
                other => other,
            })?;
            types.push((typed, kind));
            requests.push(request);
        }
        Ok((Expression::new(label, &parsed.sql, types)?, requests))
    }

    fn operand(&self, typed: &str, operands: &mut Operands, watch: Watch) -> Result<(ColumnRequest, SqlType)> {
        if let Operands::Trained(recipe) = operands
            && let Some(input) = recipe.inputs.iter().find(|input| Some(input.name.as_str()) == recipe.find(typed))
        {
            return self.operand_like(input, recipe, watch);
        }
        let absent = self.file.absent_column.and_then(|absent| absent(typed));
        let column: &Column = self.column(typed, "in the expression").or_else(|error| absent.as_ref().ok_or(error))?;
        let input = Input { name: column.name.clone(), kind: SqlType::of(&column.request.parse_as) };
        let found = (column.request.clone(), input.kind);
        if let Operands::ThisTable(inputs) = operands
            && column.request.derived().is_none()
            && !inputs.contains(&input)
        {
            inputs.push(input);
        }
        Ok(found)
    }

    fn operand_like(&self, input: &Input, recipe: &Recipe, watch: Watch) -> Result<(ColumnRequest, SqlType)> {
        let request = match input.kind {
            SqlType::Text => self.request_as_trained_text(&input.name)?,
            SqlType::Boolean => self.request_as(&input.name, ColumnType::Boolean, watch)?,
            SqlType::Time => self.request_as(&input.name, ColumnType::Time, watch)?,
            _ => self.request_as(&input.name, ColumnType::Number, watch)?,
        };
        // Whole numbers are often saved as 3.0, but a real fraction must not be cut off.
        let mut has_fractions = false;
        if input.kind == SqlType::Integer && SqlType::of(&request.parse_as) != SqlType::Integer {
            self.scan_requests(std::slice::from_ref(&request), &mut |batch| {
                has_fractions |= floats(&batch.columns[0]).any(|value| value.fract().abs() > 0.0 || value.abs() > 9e18);
                Ok(())
            })?;
        }
        if has_fractions && self.trained_columns.is_some() && recipe.turns_into_text(&input.name) {
            // As doubles, the other rows' whole numbers would be spelled 3.0, where training had 3.
            return Err(Error::input(format!(
                "{}: column {} held whole numbers in training, which data.derive turns into text, but here it has \
                 fractions. Round them, or train on data that has fractions",
                self.name(),
                quote(&input.name),
            )));
        }
        Ok((request, if has_fractions { SqlType::Float64 } else { input.kind }))
    }

    fn request_as(&self, name: &str, kind: ColumnType, watch: Watch) -> Result<ColumnRequest> {
        Ok(self.select(&[Field { name: name.to_owned(), kind }], &|_| Vec::new(), watch)?.requests.remove(0))
    }
}

impl Recipe {
    /// `names`, and every column that they are made from, derived or not.
    pub(super) fn lineage<'a>(&'a self, names: &[&'a str]) -> Vec<&'a str> {
        let times = self.calendar.iter().filter(|calendar| names.contains(&calendar.name.as_str()));
        let mut lineage: Vec<_> = names.iter().copied().chain(times.map(|calendar| calendar.column.as_str())).collect();
        for Derivation { name, expression } in self.derive.iter().rev() {
            if lineage.contains(&name.as_str()) {
                lineage.extend(self.columns_read_by(expression));
            }
        }
        lineage
    }

    /// Whether an expression that depends on the file's column `input` casts to text or joins text.
    fn turns_into_text(&self, input: &str) -> bool {
        let makes_text = |expression: &str| {
            let keywords = ["VARCHAR", "CHAR", "TEXT", "STRING", "CONCAT", "CONCAT_WS"];
            let mut tokens = expression.split(|character: char| !character.is_alphanumeric() && character != '_');
            expression.contains("||")
                || tokens.any(|token| keywords.iter().any(|known| token.eq_ignore_ascii_case(known)))
        };
        self.derive
            .iter()
            .any(|derived| makes_text(&derived.expression) && self.lineage(&[&derived.name]).contains(&input))
    }

    fn columns_read_by(&self, expression: &str) -> Vec<&str> {
        let typed = syntax::parse(expression).map(|parsed| parsed.columns).unwrap_or_default();
        typed.iter().filter_map(|typed| self.find(typed)).collect()
    }

    /// Resolves a name typed in an expression to the column that it referred to in training.
    fn find(&self, typed: &str) -> Option<&str> {
        let known = self.inputs.iter().map(|input| &input.name).chain(self.derive.iter().map(|derived| &derived.name));
        names::find(typed, &known.map(String::as_str).collect::<Vec<_>>()).ok()
    }
}

fn setting_key(name: &str) -> String {
    format!("data.derive.{}", crate::support::text::shorten(name, 60))
}

fn label(key: &str, expression: &str) -> String {
    format!("{key} = {}", quote(expression))
}
