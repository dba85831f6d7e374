//! Compiles and evaluates an SQL expression over typed columns, using polars.

use polars::prelude::{
    CompatLevel, DataFrame, DataType, Field, IntoColumn, NamedFrom, PolarsResult, Schema, Series, TimeUnit, polars_err,
};
use polars_lazy::prelude::{Expr, IntoLazy};
use polars_sql::sql_expr;

use super::arithmetic::fix_arithmetic;
use crate::data::Values;
use crate::data::io::columnar::parse_as_for_arrow_type;
use crate::data::io::panics::catch_panics;
use crate::data::io::source::ParseAs;
use crate::data::schema::convert::convert_arrays;
use crate::data::schema::recipe::SqlType;
use crate::support::error::{Error, Result};

const STACK_BYTES: usize = 64 << 20;

pub struct Expression {
    /// The start of every error message: the setting and its value, such as `data.filter = "a > 1"`.
    setting_text: String,
    polars_expr: Expr,
    /// The input columns' names in the expression, and their types.
    operands: Vec<(String, SqlType)>,
    result_type: DataType,
    /// How the result is converted to `Values`.
    pub parse_as: ParseAs,
}

impl Expression {
    /// Compiles the expression, and finds its result type by evaluating it on zero rows.
    pub fn new(setting_text: String, sql: &str, operands: Vec<(String, SqlType)>) -> Result<Self> {
        // Silence polars' warnings, which would be printed over the terminal UI.
        polars::error::set_warning_function(|_, _| ());
        let schema: Schema =
            operands.iter().map(|(name, sql_type)| Field::new(name.into(), sql_type.dtype())).collect();
        let polars_expr = on_large_stack(|| fix_arithmetic(sql_expr(format!("({sql})"))?, &schema))
            .map_err(|reason| expression_error(&setting_text, &reason))?;
        // `result_type` and `parse_as` are placeholders until the evaluation below.
        let mut expression =
            Self { setting_text, polars_expr, operands, result_type: DataType::Null, parse_as: ParseAs::F32 };
        let empty_column = Values::I64(Vec::new());
        let empty_result =
            on_large_stack(|| expression.evaluate_to_series(&vec![&empty_column; expression.operands.len()], 0));
        expression.result_type = empty_result.map_err(|reason| expression.error_with_reason(&reason))?.dtype().clone();
        expression.parse_as = parse_as_for_arrow_type(&expression.result_type.to_arrow(CompatLevel::newest()))
            .map_err(|type_text| {
                expression
                    .error_with_reason(&format!("it gives {type_text}, and must give numbers, text, times or booleans"))
            })?;
        Ok(expression)
    }

    pub fn evaluate(&self, operand_values: &[&Values], rows: usize) -> Result<Values> {
        let values = on_large_stack(|| {
            let result = self.evaluate_to_series(operand_values, rows)?.cast(&self.result_type)?;
            // A constant may come back as one value.
            let result = if result.len() == rows { result.rechunk() } else { result.new_from_index(0, rows) };
            convert_arrays(vec![result.to_arrow(0, CompatLevel::newest())], &self.parse_as)
                .ok_or_else(|| polars_err!(ComputeError: "its result cannot be read"))
        });
        values.map_err(|reason| self.error_with_reason(&reason))
    }

    fn evaluate_to_series(&self, operand_values: &[&Values], rows: usize) -> PolarsResult<Series> {
        let to_column = |((name, sql_type), values): (&(String, SqlType), &&Values)| {
            to_series(name, values).cast(&sql_type.dtype()).map(IntoColumn::into_column)
        };
        let columns = self.operands.iter().zip(operand_values).map(to_column).collect::<PolarsResult<_>>()?;
        let result =
            DataFrame::new(rows, columns)?.lazy().select([self.polars_expr.clone().alias("result")]).collect()?;
        Ok(result.column("result")?.as_materialized_series().clone())
    }

    /// An error that quotes the expression's setting, and gives `reason` followed by advice if there is any.
    pub fn error_with_reason(&self, reason: &str) -> Error {
        expression_error(&self.setting_text, reason)
    }
}

fn expression_error(setting_text: &str, reason: &str) -> Error {
    let time_as_text_advice =
        ". The column holds times: use EXTRACT(year FROM a), or strftime(a, '%Y-%m') to make text of it";
    // Each pair is a fragment of a polars error message, and the advice to append to that message.
    let advice_by_fragment = [
        ("expected `String`, got `datetime", time_as_text_advice),
        ("expected String type, got: datetime", time_as_text_advice),
        ("conversion from", ". To make such values missing, use TRY_CAST"),
        ("compare string with numeric", ". Only text goes in single quotes, and CAST(a AS INT) makes a number of it"),
        ("to a string value", ". Write a time as '2024-01-31' or '2024-01-31 18:30:00'"),
    ];
    let advice =
        advice_by_fragment.iter().find(|(fragment, _)| reason.contains(fragment)).map_or("", |(_, advice)| advice);
    // For an unsupported expression, polars' message has the whole syntax tree.
    let is_unsupported = reason.starts_with("expression ") && reason.ends_with("is not currently supported");
    let reason = if is_unsupported { "polars' SQL has no such expression" } else { reason };
    Error::input(format!("{setting_text}: {}{advice}", crate::support::text::shorten(reason, 400)))
}

/// Runs `work` on a thread with a large stack, since polars' recursive planner overflows an ordinary one.
fn on_large_stack<T: Send>(work: impl FnOnce() -> PolarsResult<T> + Send) -> Result<T, String> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || catch_panics(work));
        thread.map_err(|error| error.to_string())?.join().map_err(|_| "it could not be evaluated".to_owned())?
    })
}

impl SqlType {
    pub(super) fn of(parse_as: &ParseAs) -> Self {
        match parse_as {
            ParseAs::Integer(_) | ParseAs::Hash => Self::Integer,
            ParseAs::F32 => Self::Float32,
            ParseAs::Time(_) => Self::Time,
            ParseAs::Boolean => Self::Boolean,
            ParseAs::Text(_) => Self::Text,
            ParseAs::F64(_) => Self::Float64,
        }
    }

    fn dtype(self) -> DataType {
        match self {
            Self::Integer => DataType::Int64,
            Self::Float32 => DataType::Float32,
            Self::Float64 => DataType::Float64,
            Self::Boolean => DataType::Boolean,
            Self::Time => DataType::Datetime(TimeUnit::Microseconds, None),
            Self::Text => DataType::String,
        }
    }
}

/// Converts a column to a polars series, with missing values as NULL.
fn to_series(name: &str, values: &Values) -> Series {
    fn to_options<T: Copy>(values: &[T], is_missing: impl Fn(T) -> bool) -> Vec<Option<T>> {
        values.iter().map(|&value| (!is_missing(value)).then_some(value)).collect()
    }
    match values {
        Values::F32(numbers) => Series::new(name.into(), to_options(numbers, f32::is_nan)),
        Values::F64(numbers) => Series::new(name.into(), to_options(numbers, f64::is_nan)),
        Values::I64(integers) => {
            Series::new(name.into(), to_options(integers, |integer| integer == Values::MISSING_INTEGER))
        }
        Values::Text { codes, levels } => {
            let texts: Vec<_> = codes.iter().map(|&code| levels.get(code as usize).map(String::as_str)).collect();
            Series::new(name.into(), texts)
        }
    }
}
