//! Works out which features LightGBM's `pandas_categorical` lists belong to.
//!
//! LightGBM's model file has a list of categories for each categorical column of the training frame, in order, but does
//! not say which columns those were. They are usually the categorical features. However, LightGBM treats an ordered
//! category as a number, and a column of integers may be declared categorical although it has no list.

use std::cmp::Ordering;

use serde_json::Value;

use super::{damaged_file_error, unsupported_model_error};
use crate::data::Cell;
use crate::data::imported_model_input::Library;
use crate::support::error::Result;

/// The values that a feature had in training: one entry of the file's `feature_infos`.
pub enum FeatureInfo {
    /// LightGBM stored no values, as it does for a constant feature.
    Unknown,
    /// The minimum and the maximum of a numeric feature.
    Range(f64, f64),
    /// The category codes of a categorical feature.
    Codes(Vec<u32>),
}

impl FeatureInfo {
    pub fn parse(text: &str) -> Self {
        if text == "none" {
            return Self::Unknown;
        }
        match text.strip_prefix('[').and_then(|range| range.strip_suffix(']')?.split_once(':')) {
            Some((low, high)) => Self::Range(low.parse().unwrap_or(f64::NAN), high.parse().unwrap_or(f64::NAN)),
            None => Self::Codes(text.split(':').filter_map(|code| code.parse().ok()).collect()),
        }
    }

    /// A score for how strongly these values suggest that they are the codes of `category_count` categories. `None` if
    /// they cannot be such codes. `is_declared` is whether the parameter `categorical_feature` lists the feature.
    ///
    /// A categorical feature scores 4, and a numeric one whose bounds are possible codes scores 1. Each scores one more
    /// if its values reach the last code (and, if numeric, also start at 0). A feature with no stored values scores 4
    /// if it is declared categorical, and otherwise 0.
    fn category_evidence(&self, category_count: usize, is_declared: bool) -> Option<u32> {
        let last_code = category_count as f64 - 1.0;
        match self {
            Self::Codes(codes) => {
                let max_code = codes.iter().max().map_or(-1.0, |&code| f64::from(code));
                (max_code <= last_code).then_some(if max_code == last_code { 5 } else { 4 })
            }
            Self::Unknown => Some(if is_declared { 4 } else { 0 }),
            Self::Range(low, high) if *low == 0.0 && *high == last_code => Some(2),
            Self::Range(low, high) => {
                let are_bounds_codes = *low >= 0.0 && *high <= last_code && low.fract() == 0.0 && high.fract() == 0.0;
                are_bounds_codes.then_some(1)
            }
        }
    }
}

/// An assignment of the first few category lists to features. A later list is always assigned to a later feature.
#[derive(Clone, Default)]
struct Assignment {
    /// The sum of [`FeatureInfo::category_evidence`] over the assigned features.
    evidence: u32,
    /// The feature that each list is assigned to.
    features: Vec<usize>,
    /// Whether another assignment has as much evidence.
    is_tied: bool,
}

/// Returns each feature's categories, or `None` for a feature that has no list. `json` is the value of
/// `pandas_categorical`, and `declared_categoricals` has the indices of the features that the parameter
/// `categorical_feature` lists.
pub fn categories_by_feature(
    json: &str,
    feature_infos: &[FeatureInfo],
    declared_categoricals: &[usize],
) -> Result<Vec<Option<Vec<Cell>>>> {
    let lists: Option<Vec<Vec<Value>>> = serde_json::from_str(json)
        .map_err(|_| damaged_file_error(Library::Lightgbm, "its pandas_categorical is not valid"))?;
    let lists = lists.unwrap_or_default();
    // Dynamic programming: `best_assignments[n]` is the best assignment of the first `n` lists to the features seen so
    // far. The lists are visited in reverse, so that a feature takes at most one list.
    let mut best_assignments = vec![None; lists.len() + 1];
    best_assignments[0] = Some(Assignment::default());
    for (feature, feature_info) in feature_infos.iter().enumerate() {
        for (list_index, categories) in lists.iter().enumerate().rev() {
            let Some(evidence) =
                feature_info.category_evidence(categories.len(), declared_categoricals.contains(&feature))
            else {
                continue;
            };
            let Some(mut extended_assignment) = best_assignments[list_index].clone() else { continue };
            extended_assignment.evidence += evidence;
            extended_assignment.features.push(feature);
            match &mut best_assignments[list_index + 1] {
                Some(current_best) => match extended_assignment.evidence.cmp(&current_best.evidence) {
                    Ordering::Less => {}
                    Ordering::Greater => *current_best = extended_assignment,
                    Ordering::Equal => current_best.is_tied = true,
                },
                empty_slot => *empty_slot = Some(extended_assignment),
            }
        }
    }
    let Some(assignment) = best_assignments.pop().flatten().filter(|assignment| !assignment.is_tied) else {
        return Err(unsupported_model_error(
            Library::Lightgbm,
            "ordered pandas categories whose columns cannot be identified (to give codes instead of names, delete \
             the file's pandas_categorical line)",
        ));
    };
    let mut categories_by_feature = vec![None; feature_infos.len()];
    for (feature, list) in assignment.features.into_iter().zip(lists) {
        categories_by_feature[feature] = Some(list.into_iter().map(category_to_cell).collect());
    }
    Ok(categories_by_feature)
}

fn category_to_cell(category: Value) -> Cell {
    match category {
        Value::String(text) => Cell::Text(text),
        Value::Bool(flag) => Cell::Boolean(flag),
        Value::Number(number) => match number.as_i64() {
            Some(integer) => Cell::Integer(integer),
            None => number.as_f64().map_or(Cell::Missing, Cell::Number),
        },
        other => Cell::Text(other.to_string()),
    }
}
