//! Rewrites SQL that polars would misinterpret or needlessly reject into an equivalent form.

use chrono::DateTime;
use sqlparser::ast::{BinaryOperator, CastKind, DataType, Expr, UnaryOperator, Value};

use crate::data::schema::text::parse_unambiguous_time;

/// Rewrites only the root node of `expression`.
pub fn rewrite_node(expression: &mut Expr) {
    match expression {
        // When the expression is printed as SQL, two adjacent minus signs would start a comment, so add parentheses.
        Expr::UnaryOp { expr: operand, .. } if matches!(**operand, Expr::UnaryOp { .. }) => {
            **operand = Expr::Nested(operand.clone());
        }
        // Polars parses a number with no decimal point, such as `1e5`, as an integer, so write `1.0e5`.
        Expr::Value(literal) => {
            if let Value::Number(digits, _) = &mut literal.value
                && let Some(exponent_offset) = digits.find(['e', 'E']).filter(|_| !digits.contains('.'))
            {
                digits.insert_str(exponent_offset, ".0");
            }
        }
        // Polars casts text to a time only if the text has seconds, and a `T` between the date and the time. Hothouse
        // itself prints times with a space instead of the `T`.
        Expr::Cast { expr, data_type: DataType::Timestamp(..) | DataType::Datetime(_), .. } => {
            if let Expr::Value(literal) = &mut **expr
                && let Value::SingleQuotedString(text) = &mut literal.value
                && let Some(time) = parse_unambiguous_time(text).and_then(DateTime::from_timestamp_micros)
            {
                *text = time.format("%Y-%m-%dT%H:%M:%S%.f").to_string();
            }
        }
        // Polars applies AND, OR and XOR bitwise to integers, so 2 AND 1 would be 0. Cast the operands to booleans.
        Expr::BinaryOp { left, op: BinaryOperator::And | BinaryOperator::Or | BinaryOperator::Xor, right } => {
            for operand in [left, right].into_iter().filter(|operand| !is_condition(operand)) {
                let (expr, data_type) = (operand.clone(), DataType::Boolean);
                **operand = Expr::Cast { kind: CastKind::Cast, expr, data_type, array: false, format: None };
            }
        }
        // Expands `IN` into comparisons. That copies the operand for each item, so an operand that itself has an `IN`
        // is left alone. Otherwise the expression would grow with the product of the two lists' lengths.
        Expr::InList { expr, list, negated } if must_expand_in_list(list) && !contains_in_list(expr) => {
            let any_equal = equals_any(expr, list);
            let negate = |expr| Expr::Nested(Expr::UnaryOp { op: UnaryOperator::Not, expr }.into());
            *expression = if *negated { negate(any_equal) } else { *any_equal };
        }
        _ => {}
    }
}

pub fn is_comparison(expression: &Expr) -> bool {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    matches!(expression, Expr::BinaryOp { op: Eq | NotEq | Lt | LtEq | Gt | GtEq, .. })
}

fn is_condition(expression: &Expr) -> bool {
    match expression {
        Expr::Nested(inner) => is_condition(inner),
        Expr::BinaryOp { op: BinaryOperator::And | BinaryOperator::Or | BinaryOperator::Xor, .. } => true,
        other => is_comparison(other),
    }
}

fn contains_in_list(expression: &Expr) -> bool {
    expression.to_string().contains(" IN (")
}

/// Whether `IN` must be expanded into comparisons: polars' `IN` supports neither times nor a mix of integers and
/// floats.
fn must_expand_in_list(list: &[Expr]) -> bool {
    let items = Vec::from_iter(list.iter().map(Expr::to_string));
    let is_integer = |item: &String| item.parse::<i64>().is_ok();
    let is_float = |item: &String| !is_integer(item) && item.parse::<f64>().is_ok();
    let is_time = |item: &String| parse_unambiguous_time(item.trim_matches('\'')).is_some();
    items.iter().any(is_time) || (items.iter().any(is_integer) && items.iter().any(is_float))
}

/// Builds `operand = a OR operand = b …` as a balanced tree, so that a long list does not nest deeply. `list` must not
/// be empty.
fn equals_any(operand: &Expr, list: &[Expr]) -> Box<Expr> {
    let (left, op, right) = match list.split_at(list.len() / 2) {
        ([], [only]) => (Expr::Nested(operand.clone().into()).into(), BinaryOperator::Eq, only.clone().into()),
        (first, second) => (equals_any(operand, first), BinaryOperator::Or, equals_any(operand, second)),
    };
    Expr::Nested(Expr::BinaryOp { left, op, right }.into()).into()
}
