//! Chooses the objective from the config, and checks target values against it.

use crate::config::{Config, Objective};
use crate::support::error::{Error, Result};
use crate::support::warning::{Warning, WarningKind};

/// The largest target allowed. In a sum of squared errors, a larger one would make the other rows' errors vanish in
/// the rounding.
const MAX_TARGET: f64 = 1e15;

/// Returns `model.objective` if it is set, or else the one that `data.query` (lambdarank) or `data.exposure` (poisson)
/// implies.
pub fn requested_objective(config: &Config, warnings: &mut Vec<Warning>) -> Result<Option<Objective>> {
    let (has_query, has_exposure) = (config.data.query.is_some(), config.data.exposure.is_some());
    let implied_objective = has_query.then_some(Objective::Lambdarank).or(has_exposure.then_some(Objective::Poisson));
    let Some(objective) = config.model.objective.or(implied_objective) else { return Ok(None) };
    let name = objective.name();
    if has_exposure && !objective.has_log_link() {
        return Err(Error::input(format!(
            "data.exposure would be ignored, since the objective is {name}. Set model.objective to poisson, gamma or \
             tweedie, or use the column as data.weight"
        )));
    }
    match (objective.is_ranking(), has_query) {
        (true, false) => {
            return Err(Error::input("lambdarank ranks the rows of each query. Name their column with data.query"));
        }
        (false, true) => warnings.push(Warning::new(WarningKind::Setting, format!(
            "with {name}, the queries only keep their rows on one side of the split. To learn each query's order, set \
             model.objective = \"lambdarank\""
        ))),
        _ => {}
    }
    Ok(Some(objective))
}

/// Returns the rule that this target value breaks, if any, as the end of an error message: "the target is … in row …,
/// and {rule}". NaN is a missing value, which breaks no rule.
#[inline]
pub fn target_violation(objective: Objective, value: f64) -> Option<&'static str> {
    if value.is_nan() {
        None
    } else if value.abs() > MAX_TARGET {
        Some("must lie within ±1e15. Fix or empty that cell, or scale the column down")
    } else {
        (objective.definition().invalid_target_message)(value)
    }
}
