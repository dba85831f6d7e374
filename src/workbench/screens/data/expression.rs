//! The editor for `data.filter` or a derived column. As the user types the SQL expression, it is evaluated on the
//! table's first rows.

use crate::config::{Config, DataConfig, Derivation, Setting};
use crate::data::{ColumnType, Field, Preview};
use crate::support::error::{Error, Result};
use crate::workbench::screens::setup::roles::Role;
use crate::workbench::shell::app::{Effect, MenuChoice, Notice, State};
use crate::workbench::widgets::line_input::LineInput;

#[derive(Debug)]
pub struct ExpressionEditor {
    /// The edited column's position among the derived columns, or `None` when editing the filter.
    pub derived_column_index: Option<usize>,
    /// The text being edited. For a derived column it has the form `name = expression`.
    pub input: LineInput,
    /// The last expression that was evaluated, and its preview. The preview has the columns that the expression reads,
    /// and then a column with its result.
    pub last_evaluated: Option<(String, Result<Preview>)>,
}

impl ExpressionEditor {
    /// The column's name and its expression. The filter's name is empty. `None` if a derived column's text lacks
    /// `name =`.
    pub fn name_and_expression(&self) -> Option<(&str, &str)> {
        let text = self.input.text().trim();
        if self.derived_column_index.is_none() {
            return Some(("", text));
        }
        // The `=` of `<=`, `>=` or `!=` is a comparison, and does not end a name.
        let (name, expression) = text.split_once('=').filter(|(name, _)| !name.ends_with(['<', '>', '!']))?;
        Some((name.trim().trim_matches('"'), expression.trim())).filter(|(name, _)| !name.is_empty())
    }

    /// The result of evaluating the current text, if it has arrived.
    pub fn current_outcome(&self) -> Option<&Result<Preview>> {
        self.last_evaluated
            .as_ref()
            .filter(|(evaluated_sql, _)| self.name_and_expression().is_some_and(|(_, sql)| sql == evaluated_sql))
            .map(|(_, outcome)| outcome)
    }

    /// The column names that start with the word before the cursor.
    pub fn completions<'a>(&self, fields: &'a [Field]) -> impl Iterator<Item = &'a str> {
        let word = self.word_before_cursor().trim_start_matches('"').to_lowercase();
        fields.iter().map(|field| field.name.as_str()).filter(move |name| name.to_lowercase().starts_with(&word))
    }

    pub(super) fn complete_column_name(&mut self, fields: &[Field]) {
        let Some(name) = self.completions(fields).next() else { return };
        let needs_no_quotes = name.starts_with(char::is_alphabetic) && name.chars().all(is_identifier_char);
        let identifier = if needs_no_quotes { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) };
        self.input.replace_before_cursor(self.word_before_cursor().len(), &identifier);
    }

    /// A request to evaluate the current expression. `None` if it is empty or has been evaluated already.
    pub(super) fn evaluation_request(&self, data: &DataConfig) -> Option<Effect> {
        let expression = self
            .name_and_expression()
            .map(|(_, sql)| sql)
            .filter(|text| !text.is_empty() && self.current_outcome().is_none())?;
        let mut data = data.clone();
        // A derived column can use only those before it, while the filter can use them all.
        data.derive.truncate(self.derived_column_index.unwrap_or(usize::MAX));
        Some(Effect::PreviewExpression(Box::new(data), expression.to_owned()))
    }

    /// Stores the outcome of evaluating `expression`.
    pub(super) fn receive(&mut self, expression: &str, outcome: &Result<Preview>) {
        let has_boolean_result =
            |preview: &Preview| preview.fields.last().is_some_and(|field| field.kind == ColumnType::Boolean);
        let outcome = match outcome {
            Ok(preview) if self.derived_column_index.is_none() && !has_boolean_result(preview) => {
                Err(Error::input("a filter must be true or false for each row, such as distance > 100"))
            }
            outcome => outcome.clone(),
        };
        self.last_evaluated = Some((expression.to_owned(), outcome));
    }

    /// The partly typed column name before the cursor. If its quotes are still open, it starts at the opening quote.
    fn word_before_cursor(&self) -> &str {
        let before = self.input.before_cursor();
        let open_quote = before.rfind('"').filter(|_| before.matches('"').count() % 2 == 1);
        &before[open_quote.unwrap_or(before.trim_end_matches(is_identifier_char).len())..]
    }

    /// Writes the expression into `config`. Empty text removes the filter or the column.
    fn apply(&self, config: &mut Config, fields: &[Field]) -> Result<()> {
        let Some(column_index) = self.derived_column_index else {
            return Setting::find("data.filter")
                .map_or(Ok(()), |setting| setting.set_text(config, &quote_for_toml(self.input.text())));
        };
        let old_name = config.data.derive.get(column_index).map(|derived| derived.name.clone());
        let new_column = match self.name_and_expression().filter(|(_, sql)| !sql.is_empty()) {
            Some((name, _)) if old_name.as_deref() != Some(name) && fields.iter().any(|field| field.name == name) => {
                return Err(Error::input(format!("There is a column {name} already. Choose another name")));
            }
            Some((name, expression)) => Some(Derivation { name: name.to_owned(), expression: expression.to_owned() }),
            None if self.input.text().trim().is_empty() => None,
            None => return Err(Error::input("Type name = expression, such as evening = hour >= 18")),
        };
        if let Some(old_name) = &old_name {
            // The column keeps its role, such as target, under its new name. A deleted column loses its role.
            Role::rename_column(config, old_name, new_column.as_ref().map(|new_column| new_column.name.as_str()));
        }
        let replaced_count = usize::from(old_name.is_some());
        config.data.derive.splice(column_index..column_index + replaced_count, new_column);
        Ok(())
    }
}

fn is_identifier_char(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Writes the text as a quoted TOML string, so that parsing the setting does not strip quotes that are part of the
/// expression.
fn quote_for_toml(text: &str) -> String {
    Some(text.trim())
        .filter(|text| !text.is_empty())
        .map(|text| serde_json::Value::from(text).to_string())
        .unwrap_or_default()
}

impl State {
    pub(super) fn edit_filter(&mut self) -> Result<Option<Effect>> {
        self.edit_expression(/* derived_column_index */ None)
    }

    /// The index just past the last derived column adds a new one.
    fn edit_derived_column(&mut self, index: usize) -> Result<Option<Effect>> {
        self.edit_expression(Some(index))
    }

    /// Opens the editor for a derived column, or for the filter if `derived_column_index` is `None`.
    fn edit_expression(&mut self, derived_column_index: Option<usize>) -> Result<Option<Effect>> {
        let data = &self.setup.config.data;
        let derivation_text =
            |index: usize| data.derive.get(index).map(|column| format!("{} = {}", column.name, column.expression));
        let mut input = LineInput::default();
        input.insert(&derived_column_index.map_or(data.filter.clone(), derivation_text).unwrap_or_default());
        Ok(self
            .table
            .expression_editor
            .insert(ExpressionEditor { derived_column_index, input, last_evaluated: None })
            .evaluation_request(data))
    }

    pub(super) fn open_derived_menu(&mut self) -> Result<Option<Effect>> {
        let derived = &self.setup.config.data.derive;
        if derived.is_empty() {
            return self.edit_derived_column(0);
        }
        let entries = derived
            .iter()
            .map(|column| (column.name.as_str(), column.expression.as_str()))
            .chain([("a new column", "")]);
        let choices = entries
            .enumerate()
            .map(|(index, (name, text))| MenuChoice::new(name, text, move |state| state.edit_derived_column(index)));
        let current_index = derived
            .iter()
            .position(|column| self.table.field_at_cursor().is_some_and(|field| field.name == column.name));
        let (choices, cursor) = (choices.collect(), current_index.unwrap_or(derived.len()));
        self.open_menu("Derived columns", choices);
        self.move_cursor(crate::workbench::widgets::cursor::Move::To(cursor));
        Ok(None)
    }

    /// Applies the expression and closes the editor, unless evaluating it has failed. An expression that has not been
    /// evaluated yet is accepted too, since reloading the table evaluates it.
    pub(super) fn accept_expression(&mut self) -> Result<Option<Effect>> {
        let Some(editor) = &self.table.expression_editor else { return Ok(None) };
        if let Some(Err(_)) = editor.current_outcome() {
            self.notice = Some(Notice::Problem("Fix the expression, or press Esc to leave it as it was".to_owned()));
            return Ok(None);
        }
        editor.apply(&mut self.setup.config, self.table.fields())?;
        let name = editor.name_and_expression().map(|(name, _)| name.to_owned()).filter(|name| !name.is_empty());
        let will_reload = !self.table.matches_config(&self.setup.config);
        (self.table.expression_editor, self.table.column_to_select) = (None, name.filter(|_| will_reload));
        Ok(None)
    }
}
