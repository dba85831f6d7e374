//! Patches the cases in which polars' arithmetic would silently give a wrong value.
//!
//! - polars divides by a constant by multiplying by its reciprocal, except in a batch of one row, so a result could
//!   depend on the batch size.
//! - It returns a time's hour as an 8-bit integer, which overflows easily.
//! - It orders NaN above every number.
//! - It treats a time or a duration as microseconds when comparing it with a number.

use std::sync::Arc;

use polars::chunked_array::ops::arity::broadcast_binary_elementwise;
use polars::prelude::{
    Column, DataType, Float64Chunked, IntoColumn, PolarsResult, Scalar, Schema, TimeUnit, polars_err,
};
use polars_lazy::prelude::{Expr, FunctionExpr, Operator, PowFunction, binary_expr, lit};

use crate::data::schema::text::parse_unambiguous_time;

const MICROS_PER_SECOND: f64 = 1e6;

pub fn fix_arithmetic(expression: Expr, schema: &Schema) -> PolarsResult<Expr> {
    let rewriter = TypedRewriter { schema };
    expression.try_map_expr(|node| {
        Ok(match node {
            Expr::Column(_) => node,
            Expr::BinaryExpr { left, op, right } => {
                rewriter.rewrite_operation(Arc::unwrap_or_clone(left), op, Arc::unwrap_or_clone(right))?
            }
            Expr::Function { input, function } => rewriter.rewrite_call(function, input),
            other => rewriter.normalise_result(other),
        })
    })
}

/// Rewrites the nodes of an expression according to their types, which it infers from the input columns' schema.
struct TypedRewriter<'a> {
    schema: &'a Schema,
}

impl TypedRewriter<'_> {
    /// The expression's type, or `Null` if the expression is invalid. polars then reports the error on evaluation.
    fn type_of(&self, node: &Expr) -> DataType {
        node.to_field(self.schema).map_or(DataType::Null, |field| field.dtype)
    }

    fn is_time(&self, node: &Expr) -> bool {
        matches!(self.type_of(node), DataType::Date | DataType::Datetime(..) | DataType::Time)
    }

    fn is_number(&self, node: &Expr) -> bool {
        self.type_of(node).is_primitive_numeric()
    }

    fn rewrite_operation(&self, left: Expr, op: Operator, right: Expr) -> PolarsResult<Expr> {
        if self.is_time(&left) || self.is_time(&right) {
            return self.rewrite_time_operation(parse_time_literal(left), op, parse_time_literal(right));
        }
        let are_numbers = self.is_number(&left) && self.is_number(&right);
        let has_float = are_numbers && (self.type_of(&left).is_float() || self.type_of(&right).is_float());
        Ok(match op {
            Operator::TrueDivide if are_numbers => map_f64(left, right, divide),
            Operator::FloorDivide if has_float => map_f64(left, right, |one, other| (one / other).floor()),
            Operator::Modulus if has_float => map_f64(left, right, |one, other| one - other * (one / other).floor()),
            _ => self.normalise_result(binary_expr(left, op, right)),
        })
    }

    fn rewrite_time_operation(&self, left: Expr, op: Operator, mut right: Expr) -> PolarsResult<Expr> {
        let contains_duration = |operand: &Expr| {
            operand.into_iter().any(|subexpression| matches!(self.type_of(subexpression), DataType::Duration(_)))
        };
        // The operands were rewritten first, so any duration in them has been wrapped in a conversion to seconds. Turn
        // the seconds back into a duration when they are added to or subtracted from a time.
        if matches!(op, Operator::Plus | Operator::Minus) && self.is_number(&right) && contains_duration(&right) {
            let micros = map_f64(right, lit(MICROS_PER_SECOND), |seconds, scale| (seconds * scale).round());
            right = micros.cast(DataType::Int64).cast(DataType::Duration(TimeUnit::Microseconds));
        }
        if self.is_number(&left) || self.is_number(&right) {
            return Err(polars_err!(SQLSyntax:
                "it sets a time against a number. Write a time as '2024-01-31', and a span as INTERVAL '1 day'"));
        }
        Ok(self.normalise_result(binary_expr(left, op, right)))
    }

    fn rewrite_call(&self, function: FunctionExpr, mut input: Vec<Expr>) -> Expr {
        if input.iter().any(|argument| self.is_time(argument)) {
            input = input.into_iter().map(parse_time_literal).collect();
        }
        let function_f64: Option<fn(f64, f64) -> f64> = match function {
            FunctionExpr::Pow(PowFunction::Generic) => Some(f64::powf),
            FunctionExpr::Log => Some(logarithm),
            _ => None,
        };
        match (function_f64, &input[..]) {
            (Some(function_f64), [one, other]) if self.is_number(one) && self.is_number(other) => {
                map_f64(one.clone(), other.clone(), function_f64)
            }
            _ => self.normalise_result(Expr::Function { input, function }),
        }
    }

    /// Normalises a result to Hothouse's column types: durations become seconds, integers become 64-bit, and NaN
    /// becomes missing.
    fn normalise_result(&self, node: Expr) -> Expr {
        let reads_a_column = node.into_iter().any(|subexpression| matches!(subexpression, Expr::Column(_)));
        match self.type_of(&node) {
            DataType::Duration(_) => {
                let micros = node.cast(DataType::Duration(TimeUnit::Microseconds)).cast(DataType::Int64);
                map_f64(micros, lit(MICROS_PER_SECOND), divide)
            }
            // A constant is left alone, so that it adopts the type of the other operand.
            _ if !reads_a_column => node,
            DataType::Int64 => node,
            DataType::Float32 => nan_to_missing(node).cast(DataType::Float32),
            dtype if dtype.is_float() => nan_to_missing(node),
            dtype if dtype.is_integer() => node.cast(DataType::Int64),
            _ => node,
        }
    }
}

/// Converts a string literal that holds a time into a time literal. Other expressions are unchanged.
fn parse_time_literal(node: Expr) -> Expr {
    let micros =
        if let Expr::Literal(value) = &node { value.extract_str().and_then(parse_unambiguous_time) } else { None };
    micros.map_or(node, |micros| lit(Scalar::new_datetime(micros, TimeUnit::Microseconds, None)))
}

/// Casts both operands to `f64`, and applies `function_f64` to each row's two values. A NaN result becomes missing.
fn map_f64(left: Expr, right: Expr, function_f64: fn(f64, f64) -> f64) -> Expr {
    let apply_to_columns = move |columns: &mut [Column]| -> PolarsResult<Column> {
        let apply_to_pair =
            |one: Option<f64>, other: Option<f64>| Some(function_f64(one?, other?)).filter(|result| !result.is_nan());
        let results: Float64Chunked = broadcast_binary_elementwise(columns[0].f64()?, columns[1].f64()?, apply_to_pair);
        Ok(results.into_column())
    };
    left.cast(DataType::Float64)
        .map_many(apply_to_columns, &[right.cast(DataType::Float64)], |_, fields| Ok(fields[0].clone()))
}

/// Dividing by 1 changes no number, but makes `map_f64` turn NaN into missing.
fn nan_to_missing(node: Expr) -> Expr {
    map_f64(node, lit(1.0), divide)
}

fn divide(one: f64, other: f64) -> f64 {
    one / other
}

/// Computes a logarithm. In base 2 or 10, a power of the base gives exactly its exponent.
fn logarithm(number: f64, base: f64) -> f64 {
    match base {
        2.0 => number.log2(),
        10.0 => number.log10(),
        _ => number.log(base),
    }
}
