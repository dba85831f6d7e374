//! Parses an SQL expression, and accepts it only if it can be evaluated from a single row.

use std::ops::ControlFlow;

use sqlparser::ast::{BinaryOperator, Expr, Function, FunctionArguments, Ident, Query, VisitMut, VisitorMut};
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::rewrite::{is_comparison, rewrite_node};
use crate::support::text::{most_similar_word, quote};

/// The limit on nesting depth, since polars recurses once per level.
const MAX_DEPTH: usize = 100;

/// The allowed functions, separated by spaces. Each depends only on the current row.
const ROW_FUNCTIONS: &str = "\
    abs cbrt ceil ceiling div exp floor ln log log10 log1p log2 mod pi pow power round trunc truncate sign sqrt \
    cos cot sin tan cosd cotd sind tand acos asin atan atan2 acosd asind atand atan2d degrees radians \
    bit_and bitand bit_not bitnot bit_or bitor bit_xor bitxor xor \
    coalesce greatest if ifnull least nullif date date_part strftime strptime time timestamp datetime \
    bit_length char_length character_length concat concat_ws ends_with left length lower lpad ltrim normalize \
    octet_length regexp_like replace reverse right rpad rtrim split_part starts_with string_to_array strpos substr \
    upper array_contains array_get array_length array_lower array_mean array_reverse array_sum array_to_string \
    array_unique array_upper";

const CROSS_ROW_MESSAGE: &str = "depends on other rows, so its result would change with the batch and could not be \
                          repeated for new rows. Compute it beforehand, as a column or a constant";

/// SQL functions that are not allowed. Each entry has some names, separated by spaces, and the reason to show the user.
const REFUSED_FUNCTIONS: [(&str, &str); 5] = [
    ("min max", "is an aggregate, which depends on other rows. Within a row, use LEAST or GREATEST"),
    (
        "avg mean corr count covar covar_pop covar_samp first last median quantile_cont quantile_disc stdev stddev \
         stdev_samp stddev_samp string_agg listagg group_concat sum total var variance var_samp array_agg unnest \
         dense_rank first_value last_value lag lead rank row_number ntile",
        CROSS_ROW_MESSAGE,
    ),
    ("random rand uuid", "is random, so the run could not be repeated. To take a sample, use a column: id % 10 = 0"),
    (
        "now today current_date current_time current_timestamp localtime localtimestamp",
        "changes with the clock, so the run could not be repeated. Write the date out: DATE '2024-01-31'",
    ),
    ("read_csv read_parquet read_ipc read_json", "reads a file, and an expression sees only its own row"),
];

pub struct ParsedExpression {
    /// The expression, rewritten for polars and without any SQL comments.
    pub sql: String,
    /// The distinct column names that the expression uses, as the user wrote them.
    pub column_names: Vec<String>,
}

/// Parses and checks an expression. The error is a clause that says what is wrong, and how to fix it.
pub fn parse(text: &str) -> Result<ParsedExpression, String> {
    let parse_error_text = |error| match error {
        ParserError::TokenizerError(reason) | ParserError::ParserError(reason) => format!("this is not SQL: {reason}"),
        ParserError::RecursionLimitExceeded => too_deep_message(),
    };
    let mut parser = Parser::new(&GenericDialect).try_with_sql(text).map_err(parse_error_text)?;
    let mut expression = parser.parse_expr().map_err(parse_error_text)?;
    let mut checker = SingleRowChecker::default();
    if let ControlFlow::Break(reason) = expression.visit(&mut checker) {
        return Err(reason);
    }
    match parser.peek_token().token {
        Token::EOF => Ok(ParsedExpression { sql: expression.to_string(), column_names: checker.column_names }),
        extra_token => Err(format!(
            "it must be one expression, and {} follows its end. A column's name that has spaces goes in double quotes",
            quote(&extra_token.to_string())
        )),
    }
}

fn too_deep_message() -> String {
    "it is nested too deeply. Derive a part of it first, or use IN (…) instead of many ORs".to_owned()
}

/// Visits each node of an expression. It refuses anything that needs more than the current row, collects the column
/// names, and rewrites the node for polars.
#[derive(Default)]
struct SingleRowChecker {
    column_names: Vec<String>,
    depth: usize,
}

impl VisitorMut for SingleRowChecker {
    type Break = String;

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<String> {
        ControlFlow::Break(format!("a subquery {CROSS_ROW_MESSAGE}"))
    }

    fn pre_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<String> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return ControlFlow::Break(too_deep_message());
        }
        if let Some(name) = named_column(expression) {
            *expression = Expr::Identifier(Ident::with_quote('"', &name));
            if !self.column_names.contains(&name) {
                self.column_names.push(name);
            }
        }
        rewrite_node(expression);
        let node_is_comparison = is_comparison(expression);
        let refusal = match expression {
            Expr::BinaryOp { left, .. } if node_is_comparison && is_comparison(left) => {
                Some("it compares the result of a comparison. Join two with AND or OR: 0 < a AND a < 5".to_owned())
            }
            // In SQL, `a ^ 2` is a bitwise XOR, but the user almost certainly means a power.
            Expr::BinaryOp { op: BinaryOperator::BitwiseXor, .. } => Some("for a power, write POW(a, 2)".to_owned()),
            Expr::AtTimeZone { .. } => Some("times are in UTC. To shift one, write + INTERVAL '1 hour'".to_owned()),
            Expr::Function(function) => function_refusal(function),
            Expr::AnyOp { .. } | Expr::AllOp { .. } => {
                Some(format!("a comparison with ANY or ALL {CROSS_ROW_MESSAGE}"))
            }
            _ => None,
        };
        refusal.map_or(ControlFlow::Continue(()), ControlFlow::Break)
    }

    fn post_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<String> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }
}

/// The column that an expression names, if any. SQL would read `Sepal.Length` as a table's column and `user` as a
/// function, but here both can only be column names.
fn named_column(expression: &Expr) -> Option<String> {
    match expression {
        Expr::Identifier(name) => Some(name.value.clone()),
        Expr::CompoundIdentifier(names) => {
            Some(names.iter().map(|name| name.value.as_str()).collect::<Vec<_>>().join("."))
        }
        Expr::Function(Function { name, args: FunctionArguments::None, .. }) => {
            // This covers `user`, `current_user` and `session_user`.
            Some(name.to_string()).filter(|name| name.to_lowercase().ends_with("user"))
        }
        _ => None,
    }
}

/// Returns why the function is not allowed, or `None` if it is allowed.
fn function_refusal(function: &Function) -> Option<String> {
    let name = function.name.to_string().to_lowercase();
    let (is_listed_in, upper_name) = (|names: &str| names.split(' ').any(|known| known == name), name.to_uppercase());
    if function.over.is_some() {
        Some(format!("a window (OVER) {CROSS_ROW_MESSAGE}"))
    } else if let Some((_, reason)) = REFUSED_FUNCTIONS.iter().find(|(names, _)| is_listed_in(names)) {
        Some(format!("{upper_name} {reason}"))
    } else if is_listed_in(ROW_FUNCTIONS) {
        None
    } else if is_listed_in("year quarter month week day hour minute second") {
        Some(format!("there is no function {upper_name}. Write EXTRACT({upper_name} FROM column)"))
    } else {
        let suggestion = most_similar_word(&name, ROW_FUNCTIONS.split(' '))
            .map(|suggestion| format!(". Did you mean {}?", suggestion.to_uppercase()));
        Some(format!("there is no function {}{}", quote(&upper_name), suggestion.unwrap_or_default()))
    }
}
