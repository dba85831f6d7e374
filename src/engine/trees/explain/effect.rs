//! Each feature's effect: its mean SHAP contribution among rows with similar values.

use std::cmp::Reverse;

use serde::Serialize;

use super::formatting::{format_cell, format_time};
use super::{Explainer, ModelAnalysis};
use crate::data::{Cell, ColumnType, Values};
use crate::engine::trees::sort_keys::{MISSING_KEY, sort_key_at};
use crate::support::slices::similar_sized_groups;

/// The maximum number of groups per feature, not counting the groups for missing values and for rare levels.
const MAX_GROUPS: usize = 14;
/// The maximum number of tree nodes to visit over all rows, about a second's work.
const NODE_VISIT_BUDGET: usize = 200_000_000;
const MONTH_MICROS: u64 = 31 * 86_400_000_000;
/// The bounds on the number of rows that are explained.
const MIN_ROWS: usize = 500;
const MAX_ROWS: usize = 5_000;

#[derive(Debug, Clone, PartialEq)]
pub struct Effects {
    /// The model output whose margin is explained: the class, in a multiclass model.
    pub output_index: usize,
    /// The number of rows that were explained.
    pub rows: usize,
    /// One effect for each table column that the trees use.
    pub columns: Vec<Effect>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Effect {
    /// The mean absolute SHAP contribution.
    pub mean_abs_contribution: f64,
    pub groups: Vec<EffectGroup>,
}

/// Rows with similar values of a feature, and their mean contribution.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct EffectGroup {
    /// The text to display, such as `3 to 7` or `(missing)`.
    pub label: String,
    /// The group's minimum and maximum value. They are equal for a category level.
    pub from: Cell,
    pub to: Cell,
    /// The number of rows in the group.
    pub rows: usize,
    pub contribution: f64,
}

/// A point of a feature's SHAP dependence plot: the feature's value and contribution in one row.
struct ContributionPoint {
    /// An integer that sorts as the feature's value does.
    sort_key: u64,
    /// The row's index in the sample.
    row: usize,
    weight: f64,
    contribution: f64,
}

impl ModelAnalysis {
    /// `output` is the class to explain in a multiclass model, and otherwise 0.
    pub fn effects(&self, output: usize) -> Effects {
        let (forest, sample) = (&self.forest, &self.sample);
        let nodes_per_output = forest.nodes.len() / forest.output_count();
        let rows_in_budget = NODE_VISIT_BUDGET / nodes_per_output.max(1);
        let rows = sample.subsample(rows_in_budget.clamp(MIN_ROWS, MAX_ROWS));
        let explainer = Explainer::new(&self.model, forest);
        let contributions = explainer.contributions(&self.encoded_rows.gather(&rows), &vec![output; rows.len()]);
        let contributions = forest.inputs.contributions_by_input(contributions);
        let effect = |(column, values): (usize, &Values)| {
            let point = |(&row, row_contributions): (&usize, &[f64])| ContributionPoint {
                sort_key: sort_key_at(values, row),
                row,
                weight: sample.labels.weight(row),
                contribution: row_contributions[column],
            };
            // Each row has a contribution for each of the sample's columns, and then SHAP's base value.
            let points = rows.iter().zip(contributions.chunks(sample.columns.len() + 1)).map(point);
            let column_type = self.model.field(forest.input_columns()[column]).kind;
            Effect::new(points.filter(|point| point.weight > 0.0).collect(), values, column_type)
        };
        Effects {
            output_index: output,
            rows: rows.len(),
            columns: sample.columns.iter().enumerate().map(effect).collect(),
        }
    }
}

/// The weighted mean of the contributions, after applying `transform` to each.
fn mean_contribution<'a>(points: impl IntoIterator<Item = &'a ContributionPoint>, transform: fn(f64) -> f64) -> f64 {
    let add = |(total, weight), point: &ContributionPoint| {
        (total + point.weight * transform(point.contribution), weight + point.weight)
    };
    let (total, weight): (f64, f64) = points.into_iter().fold((0.0, 0.0), add);
    total / weight.max(f64::MIN_POSITIVE)
}

impl Effect {
    /// `values` is the feature's column in the sample.
    fn new(mut points: Vec<ContributionPoint>, values: &Values, column_type: ColumnType) -> Self {
        points.sort_by_key(|point| point.sort_key);
        let (missing, present) = points.split_at(points.partition_point(|point| point.sort_key == MISSING_KEY));
        // A group that has no range of values. `None` if it would be empty.
        let group_with_label = |label: &str, points: Vec<&ContributionPoint>| {
            let (from, to, rows) = (Cell::Missing, Cell::Missing, points.len());
            (rows > 0).then(|| EffectGroup {
                label: label.to_owned(),
                from,
                to,
                rows,
                contribution: mean_contribution(points, std::convert::identity),
            })
        };
        // For a time column, a difference of keys is a number of microseconds.
        let key_span = present.first().zip(present.last()).map_or(0, |(first, last)| last.sort_key - first.sort_key);
        let spans_under_a_month = key_span < MONTH_MICROS;
        // A group of points that are adjacent in the sorted order, labelled with their values.
        let group_of_range = |points: &[ContributionPoint]| {
            let [from, to] = [0, points.len() - 1].map(|index| Cell::of(values, points[index].row, column_type));
            let label = match (&from, format_cell(&from), format_cell(&to)) {
                // Over so short a span, a label needs the hour and minute.
                (&Cell::Time(start), ..) if spans_under_a_month => format_time(start, "from %m-%d %R"),
                (_, from, to) if from == to => from,
                (Cell::Time(_), from, _) => format!("from {from}"),
                (_, from, to) => format!("{from} to {to}"),
            };
            EffectGroup {
                label,
                from,
                to,
                rows: points.len(),
                contribution: mean_contribution(points, std::convert::identity),
            }
        };
        let mut groups: Vec<_>;
        if column_type == ColumnType::Category {
            let mut points_by_level: Vec<_> = present.chunk_by(|one, other| one.sort_key == other.sort_key).collect();
            points_by_level.sort_by_key(|points| Reverse(points.len()));
            let points_by_rare_level = points_by_level.split_off(points_by_level.len().min(MAX_GROUPS));
            groups = points_by_level.into_iter().map(group_of_range).collect();
            groups.sort_by(|one, other| other.contribution.total_cmp(&one.contribution));
            groups.extend(group_with_label("(other)", points_by_rare_level.into_iter().flatten().collect()));
        } else {
            groups = similar_sized_groups(present, MAX_GROUPS, |one, other| one.sort_key == other.sort_key)
                .into_iter()
                .map(group_of_range)
                .collect();
        }
        groups.extend(group_with_label("(missing)", missing.iter().collect()));
        Self { mean_abs_contribution: mean_contribution(&points, f64::abs), groups }
    }
}
