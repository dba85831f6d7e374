//! Evaluates derived columns (SQL expressions and calendar parts) as a file is read. A [`ColumnReadSpec`]
//! identifies a column by its position. Derived columns have made-up positions, from `FIRST_DERIVED_POSITION` on, which
//! no column of a file can have.

use std::borrow::Cow;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::calendar;
use super::expression::Expression;
use crate::config::CalendarPart;
use crate::data::io::source::{Column, ColumnReadSpec, OpenedFile, ParseAs};
use crate::data::schema::convert::convert_column_type;
use crate::data::schema::text::DecimalMark;
use crate::data::{Table, Values};
use crate::support::error::Result;

const FIRST_DERIVED_POSITION: usize = usize::MAX / 2;

/// How a derived column is computed.
pub enum DerivationRule {
    Sql(Box<Expression>),
    Calendar(CalendarPart),
}

pub struct DerivedColumnDefinition {
    rule: DerivationRule,
    /// The input columns, which are the file's columns or earlier derived columns.
    inputs: Vec<ColumnReadSpec>,
}

impl DerivationRule {
    fn parse_as(&self) -> ParseAs {
        match self {
            Self::Sql(expression) => expression.parse_as.clone(),
            Self::Calendar(_) => ParseAs::Integer(DecimalMark::Point),
        }
    }
}

impl ColumnReadSpec {
    /// The column's index among the derived columns, or `None` if it is not derived.
    pub fn derived_index(&self) -> Option<usize> {
        self.position.checked_sub(FIRST_DERIVED_POSITION)
    }
}

impl Table {
    /// Adds an unnamed derived column, which can be read but is not listed among the table's columns.
    pub(super) fn add_unnamed_column(&mut self, rule: DerivationRule, inputs: Vec<ColumnReadSpec>) -> ColumnReadSpec {
        let read_spec = ColumnReadSpec {
            position: FIRST_DERIVED_POSITION + self.file.derived_columns.len(),
            parse_as: rule.parse_as(),
        };
        self.file.derived_columns.push(DerivedColumnDefinition { rule, inputs });
        read_spec
    }

    /// Adds a named derived column, replacing any column of the same name.
    pub(super) fn add_or_replace_column(
        &mut self,
        name: &str,
        rule: DerivationRule,
        inputs: Vec<ColumnReadSpec>,
    ) -> Column {
        self.file.columns.retain(|column| column.name != name);
        self.push_column(name, rule, inputs)
    }

    /// Adds a named derived column. The caller must ensure that no other column has the name.
    pub(super) fn push_column(&mut self, name: &str, rule: DerivationRule, inputs: Vec<ColumnReadSpec>) -> Column {
        let read_spec = self.add_unnamed_column(rule, inputs);
        let column = Column {
            name: name.to_owned(),
            read_spec,
            type_stats: None,
            parses_losslessly: true,
            warnings: Vec::new(),
        };
        self.file.columns.push(column.clone());
        column
    }
}

/// The columns to read from the file itself, as opposed to the derived columns.
#[derive(Default)]
struct FileColumnsToRead {
    read_specs: Vec<ColumnReadSpec>,
    /// Maps a column's position in the file to its indices in `read_specs`. A column has several read specs if it is
    /// parsed in several ways.
    indices_by_position: FxHashMap<usize, Vec<usize>>,
}

impl FileColumnsToRead {
    fn push(&mut self, read_spec: &ColumnReadSpec) {
        self.indices_by_position.entry(read_spec.position).or_default().push(self.read_specs.len());
        self.read_specs.push(read_spec.clone());
    }

    fn index_of(&self, read_spec: &ColumnReadSpec) -> Option<usize> {
        let indices = self.indices_by_position.get(&read_spec.position)?;
        indices.iter().copied().find(|&index| self.read_specs[index].parse_as == read_spec.parse_as)
    }
}

impl OpenedFile {
    /// Reads `rows` of one chunk of the file, and returns one column for each of `read_specs`, which may include
    /// derived columns. Nothing is read or computed twice.
    pub fn read(
        &self,
        chunk: usize,
        rows: Range<usize>,
        read_specs: &[ColumnReadSpec],
    ) -> Result<Vec<Cow<'_, Values>>> {
        let mut is_derived_needed = vec![false; self.derived_columns.len()];
        read_specs.iter().filter_map(ColumnReadSpec::derived_index).for_each(|index| is_derived_needed[index] = true);
        if !is_derived_needed.contains(&true) {
            return self.source.read(chunk, rows, read_specs);
        }
        let mut file_columns = FileColumnsToRead::default();
        for read_spec in read_specs.iter().filter(|read_spec| read_spec.derived_index().is_none()) {
            file_columns.push(read_spec);
        }
        self.add_needed_inputs(&mut is_derived_needed, &mut file_columns);
        let file_values = if file_columns.read_specs.is_empty() {
            Vec::new()
        } else {
            self.source.read(chunk, rows.clone(), &file_columns.read_specs)?
        };

        let mut derived_values: Vec<Option<Values>> = Vec::new();
        for (column, is_needed) in self.derived_columns.iter().zip(is_derived_needed) {
            let values_of_input = |input: &ColumnReadSpec| match input.derived_index() {
                Some(derived_index) => derived_values[derived_index].as_ref(),
                None => file_columns.index_of(input).map(|index| &*file_values[index]),
            };
            let values = is_needed.then(|| {
                let inputs: Vec<_> = column.inputs.iter().filter_map(values_of_input).collect();
                match &column.rule {
                    DerivationRule::Sql(expression) => expression.evaluate(&inputs, rows.len()),
                    DerivationRule::Calendar(part) => Ok(calendar::evaluate(*part, inputs[0])),
                }
            });
            derived_values.push(values.transpose()?);
        }

        // The columns that the caller asked for come first in `file_values`, in order, so they can be taken in turn.
        let mut file_values = file_values.into_iter();
        let values_of = |read_spec: &ColumnReadSpec| match read_spec.derived_index() {
            None => file_values.next(),
            Some(index) => {
                let computed_type = self.derived_columns[index].rule.parse_as().kind();
                derived_values[index]
                    .clone()
                    .map(|values| Cow::Owned(convert_column_type(values, computed_type, &read_spec.parse_as)))
            }
        };
        Ok(read_specs.iter().filter_map(values_of).collect())
    }

    /// Finds every direct or indirect input of the derived columns that `is_derived_needed` marks. An input that is
    /// derived is marked too, and an input from the file is added to `file_columns`.
    fn add_needed_inputs(&self, is_derived_needed: &mut [bool], file_columns: &mut FileColumnsToRead) {
        // A derived column's inputs come before it, so one backward pass finds every column that is needed.
        for (index, column) in self.derived_columns.iter().enumerate().rev() {
            if !is_derived_needed[index] {
                continue;
            }
            for input in &column.inputs {
                match input.derived_index() {
                    Some(derived_index) => is_derived_needed[derived_index] = true,
                    None if file_columns.index_of(input).is_none() => file_columns.push(input),
                    None => {}
                }
            }
        }
    }
}
