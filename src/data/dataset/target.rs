//! Reads the target column, and determines its objective, its classes and each row's value.

use std::cmp::Ordering;
use std::sync::Arc;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::objective::{requested_objective, target_violation};
use crate::config::{Config, Objective};
use crate::data::io::source::{Column, ColumnReadSpec, ParseAs};
use crate::data::names::{self, quoted_list};
use crate::data::schema::convert::to_floats;
use crate::data::schema::level_rules::{LevelRule, to_text_values};
use crate::data::schema::text::{self, DecimalMark, Number, TypeStats};
use crate::data::{Cell, ColumnType, DataStep, ProgressFn, Table, TargetSpec, Values};
use crate::support::error::{Error, Result};
use crate::support::text::quote;
use crate::support::units;
use crate::support::warning::{Warning, WarningKind};

const MAX_CLASSES: usize = 1_000;
/// A regression target with at most this many distinct integer values may really be class codes. Conversely, a text
/// target with more classes than this may really be numbers.
const MAX_LIKELY_CLASSES: usize = 10;
const EMPTY_TARGET_MESSAGE: &str = "has no value in any row. Choose another column";

pub struct TargetColumn {
    pub spec: TargetSpec,
    /// Each row's value or class index. It is NaN if the row has no target.
    pub row_targets: Vec<f64>,
}

/// Reads the training file's target. `is_categorical` says whether the config lists the column in `data.categorical`.
pub fn read(
    table: &Table,
    column: &Column,
    is_categorical: bool,
    config: &Config,
    warnings: &mut Vec<Warning>,
    on_progress: ProgressFn,
) -> Result<TargetColumn> {
    let _span = tracing::info_span!("read_target").entered();
    let (column_type, configured_objective) = (column.kind(), requested_objective(config, warnings)?);
    let numeric_objective = configured_objective.filter(|objective| !objective.has_classes());
    let reader = TargetReader { table, name: &column.name };
    if column_type == ColumnType::Time {
        return Err(reader.error("holds times. Choose a column of numbers or classes, or list it in data.categorical"));
    }
    if let Some(numeric_objective) = numeric_objective
        && (column_type == ColumnType::Category || is_categorical)
    {
        let (objective, notes) = (numeric_objective.name(), warnings_as_notes(column));
        let advice = if config.model.objective.is_some() {
            "Leave model.objective unset"
        } else {
            "Remove data.query and data.exposure"
        };
        return Err(reader
            .error(&format!("is a category, and {objective} needs numbers. {advice} to predict its classes{notes}")));
    }
    if column_type == ColumnType::Number {
        reader.reject_non_numeric_cells(column)?;
    }
    warnings.extend(column.value_warnings());

    let batches = reader.read_batches(&column.read_spec, on_progress)?;
    // Unless the config decides, a numeric target with more than two distinct values is a regression target.
    let is_task_guessed = configured_objective.is_none() && !is_categorical;
    let distinct_values =
        (is_task_guessed && column_type == ColumnType::Number).then(|| capped_distinct_values(&batches));
    let is_guessed_regression = distinct_values.as_ref().is_some_and(|values| values.len() > 2);
    let mut target_column = if numeric_objective.is_some() || is_guessed_regression {
        warnings.extend(distinct_values.and_then(|values| possible_class_codes_warning(&column.name, &values)));
        let target = TargetSpec {
            name: column.name.clone(),
            objective: configured_objective.unwrap_or_default(),
            ..TargetSpec::default()
        };
        TargetColumn { row_targets: reader.to_numeric_targets(&batches, target.objective)?, spec: target }
    } else {
        reader.read_classes(&batches, column, config)?
    };
    let has_many_classes = target_column.spec.classes.len() > MAX_LIKELY_CLASSES;
    let is_mostly_numbers = || column.type_stats.as_ref().is_some_and(TypeStats::has_numeric_majority);
    if is_task_guessed && column_type == ColumnType::Category && has_many_classes && is_mostly_numbers() {
        // Without this check, a few cells with a currency sign, say, would turn a column of prices into hundreds of
        // classes.
        reader.reject_non_numeric_cells(column)?;
    }
    if config.data.positive.is_some() && !target_column.spec.objective.is_binary() {
        return Err(reader.error("is not trained as two classes, so data.positive has no meaning. Remove that setting"));
    }
    let (target, data) = (&mut target_column.spec, &config.data);
    target.weight = data.weight.clone();
    target.exposure = data.exposure.clone();
    target.query = data.query.clone();
    target.offset = data.offset.clone();
    target.check_offset_columns()?;
    Ok(target_column)
}

/// Returns a warning if a regression target has only a few distinct values, all of which are integers.
fn possible_class_codes_warning(column_name: &str, distinct_values: &[f64]) -> Option<Warning> {
    let are_integers = distinct_values.iter().all(|value| value.fract() == 0.0);
    (are_integers && distinct_values.len() <= MAX_LIKELY_CLASSES).then(|| {
        Warning::new(
            WarningKind::Setting,
            format!(
                "{} has only {} distinct integer values and is predicted as a number. If they are classes, set \
                 model.objective = \"softmax\"",
                quote(column_name),
                distinct_values.len(),
            ),
        )
    })
}

/// Reads a validation file's target in the same way as the training file's.
pub fn read_validation_target(
    table: &Table,
    train_column: &Column,
    target: &TargetSpec,
    on_progress: ProgressFn,
) -> Result<Vec<f64>> {
    let reader = TargetReader { table, name: &target.name };
    let column = table.column(&target.name, "the target")?;
    let is_regression = target.classes.is_empty();
    if is_regression {
        if column.kind() == ColumnType::Number {
            reader.reject_non_numeric_cells(column)?;
        }
        let selection = table.select_like_training_columns(std::slice::from_ref(train_column), on_progress)?;
        let read_spec = &selection.read_specs[0];
        return reader.to_numeric_targets(&reader.read_batches(read_spec, on_progress)?, target.objective);
    }
    // Numbers and booleans are matched by value, since each file may spell them its own way.
    let is_boolean = train_column.kind() == ColumnType::Boolean;
    let canonical_class = |class: &str| {
        text::parse_lenient_boolean(class)
            .filter(|_| is_boolean)
            .map_or_else(|| class.to_owned(), |flag| flag.to_string())
    };
    let classes: Vec<_> = target.classes.iter().map(|class| canonical_class(class)).collect();
    let read_spec = match train_column.kind() {
        ColumnType::Number if column.kind() == ColumnType::Number && column.parses_losslessly => {
            column.read_spec.clone()
        }
        // The model's schema says how this column's cells were turned into class names in training.
        _ if table.has_model_level_rule(&target.name) => column
            .read_spec_as(ParseAs::Text(table.level_matching_rule(&target.name, classes.iter().cloned().collect()))),
        // Each cell is tried as text, a number, a boolean and a time, until it matches a training class.
        _ => {
            column.read_spec_as(ParseAs::Text(LevelRule::MatchKnownLevels(Arc::new(classes.iter().cloned().collect()))))
        }
    };
    let mut batches = to_coded_batches(&reader.read_batches(&read_spec, on_progress)?, read_spec.parse_as.kind());
    batches.iter_mut().flat_map(|(_, levels)| levels).for_each(|level| *level = canonical_class(level));
    if let Some(unseen_class) = batches.iter().flat_map(|(_, levels)| levels).find(|level| !classes.contains(level)) {
        return Err(reader.error(&format!(
            "has the class {}, which training does not: it has {}. Spell it as in training, or remove those rows",
            quote(unseen_class),
            quoted_list(&target.classes),
        )));
    }
    reader.require_not_all_missing(class_indices(&batches, &classes))
}

struct TargetReader<'a> {
    table: &'a Table,
    name: &'a str,
}

impl TargetReader<'_> {
    fn error(&self, reason: &str) -> Error {
        Error::input(format!("{}: the target {} {reason}", self.table.name(), quote(self.name)))
    }

    /// Fails if a column that holds mostly numbers also has non-numeric cells. In a feature, such cells are missing
    /// values, but in the target they might be classes.
    fn reject_non_numeric_cells(&self, column: &Column) -> Result<()> {
        column.type_stats.as_ref().and_then(TypeStats::non_numeric_examples).map_or(Ok(()), |examples| {
            Err(self.error(&format!(
                "holds numbers, but also {examples}. Fix such cells or list their text in data.missing, or list the column \
                 in data.categorical if they are all classes"
            )))
        })
    }

    fn read_batches(&self, read_spec: &ColumnReadSpec, on_progress: ProgressFn) -> Result<Vec<Values>> {
        let mut batches = Vec::new();
        self.table.scan_uneven_batches(std::slice::from_ref(read_spec), &mut |batch| {
            batches.extend(batch.columns);
            on_progress(DataStep::ReadingTarget.progress(batch.first_row + batch.rows as u64, self.table.rows()))
        })?;
        Ok(batches)
    }

    fn require_not_all_missing(&self, values: Vec<f64>) -> Result<Vec<f64>> {
        if values.iter().all(|value| value.is_nan()) {
            return Err(self.error(EMPTY_TARGET_MESSAGE));
        }
        Ok(values)
    }

    fn to_numeric_targets(&self, batches: &[Values], objective: Objective) -> Result<Vec<f64>> {
        let mut values = Vec::with_capacity(self.table.rows() as usize);
        batches.iter().for_each(|batch| values.extend(to_floats(batch)));
        if let Some((row, broken_rule)) =
            values.iter().enumerate().find_map(|(row, &value)| Some((row, target_violation(objective, value)?)))
        {
            let (value, row) = (Cell::Number(values[row]), units::count(row as u64 + 1));
            return Err(self.error(&format!("is {value} in row {row}, and {broken_rule}")));
        }
        self.require_not_all_missing(values)
    }

    fn read_classes(&self, batches: &[Values], column: &Column, config: &Config) -> Result<TargetColumn> {
        let batches = to_coded_batches(batches, column.kind());
        let row_counts_by_class = count_classes(&batches).ok_or_else(|| {
            let notes = warnings_as_notes(column);
            self.error(&format!(
                "has more than {} classes, which is the limit. Choose another column, or group the rare ones{notes}",
                units::count(MAX_CLASSES as u64),
            ))
        })?;
        let mut classes: Vec<_> = row_counts_by_class.keys().map(|&class| class.to_owned()).collect();
        classes.sort_by(|one, other| natural_order(one, other));
        let is_infinity = |class: &String| class.ends_with("inf");
        if column.kind() == ColumnType::Number && classes.iter().any(is_infinity) {
            return Err(self.error("has infinite values. Fix or empty those cells"));
        }
        let objective = match (classes.as_slice(), config.model.objective) {
            ([], _) => return Err(self.error(EMPTY_TARGET_MESSAGE)),
            ([only_class], _) => {
                return Err(self.error(&format!("is {} in every row, so there is nothing to learn", quote(only_class))));
            }
            ([_, _], None | Some(Objective::Logistic)) => Objective::Logistic,
            (_, Some(Objective::Logistic)) => {
                return Err(self.error(&format!(
                    "has {} classes ({}), and logistic needs two. Set model.objective = \"softmax\", or leave it unset",
                    classes.len(),
                    quoted_list(&classes),
                )));
            }
            _ => Objective::Softmax,
        };
        if objective.is_binary() {
            let positive_index =
                self.positive_class_index(&classes, &row_counts_by_class, config.data.positive.as_deref())?;
            // The positive class is class 1.
            classes.swap(positive_index, 1);
        }
        let row_targets = class_indices(&batches, &classes);
        // Booleans were read as `true` and `false`. Name the classes as the file spells them.
        if let Some(type_stats) = column.type_stats.as_ref().filter(|_| column.kind() == ColumnType::Boolean) {
            for class in &mut classes {
                *class = type_stats.boolean_spelling(class == "true").unwrap_or(class).to_owned();
            }
        }
        Ok(TargetColumn {
            spec: TargetSpec { name: self.name.to_owned(), objective, classes, ..TargetSpec::default() },
            row_targets,
        })
    }

    /// Returns which of the two classes is positive. In order of preference, it is the requested class, the class `1`
    /// or `true`, the rarer class, or in a tie the second class.
    fn positive_class_index(
        &self,
        classes: &[String],
        row_counts_by_class: &FxHashMap<&str, u64>,
        requested_class: Option<&str>,
    ) -> Result<usize> {
        let as_number = |class: &str| text::parse_number(class, DecimalMark::Point).map(Number::as_f64);
        let Some(requested_class) = requested_class else {
            let is_one = |class: &String| as_number(class) == Some(1.0) || text::parse_boolean(class) == Some(true);
            let rarer_index = usize::from(
                row_counts_by_class.get(classes[1].as_str()) <= row_counts_by_class.get(classes[0].as_str()),
            );
            return Ok(classes.iter().position(is_one).unwrap_or(rarer_index));
        };
        let name_match = names::find_name(requested_class, &[&classes[0], &classes[1]]).ok().map(str::to_owned);
        let class_booleans = [0, 1].map(|index| text::parse_lenient_boolean(&classes[index]));
        // A requested class such as "yes" matches the class "true" only if the other class has the opposite meaning.
        let requested_boolean =
            text::parse_lenient_boolean(requested_class).filter(|flag| class_booleans.contains(&Some(!flag)));
        let has_same_name = |class: &String| Some(class) == name_match.as_ref();
        let is_same_number =
            |class: &String| as_number(class).is_some_and(|number| Some(number) == as_number(requested_class));
        let is_same_boolean =
            |class: &String| requested_boolean.is_some() && text::parse_lenient_boolean(class) == requested_boolean;
        classes
            .iter()
            .position(has_same_name)
            .or_else(|| classes.iter().position(is_same_number))
            .or_else(|| classes.iter().position(is_same_boolean))
            .ok_or_else(|| {
                self.error(&format!(
                    "has no class {}. Set data.positive to one of {}",
                    quote(requested_class),
                    quoted_list(classes)
                ))
            })
    }
}

/// Formats a column's warnings as sentences to append to an error, since a warning may explain the error.
fn warnings_as_notes(column: &Column) -> String {
    column.warnings.iter().map(|warning| format!(". Note that {warning}")).collect()
}

/// The distinct values, stopping once there are more than `MAX_LIKELY_CLASSES`.
fn capped_distinct_values(batches: &[Values]) -> Vec<f64> {
    let find_distinct = |values: &mut dyn Iterator<Item = f64>| {
        let mut distinct_values = Vec::new();
        for value in values {
            // NaN counts as already seen, so it is never added.
            // This uses `Iterator::fold` rather than `any`, because an early exit would be an unpredictable branch.
            if !distinct_values.iter().fold(value.is_nan(), |is_seen, &other| is_seen | (other == value)) {
                distinct_values.push(value);
                if distinct_values.len() > MAX_LIKELY_CLASSES {
                    break;
                }
            }
        }
        distinct_values
    };
    let per_batch: Vec<_> = batches.par_iter().flat_map_iter(|batch| find_distinct(&mut to_floats(batch))).collect();
    find_distinct(&mut per_batch.into_iter())
}

/// One dictionary-encoded batch: each row's code, and the levels (distinct texts) that the codes index.
type CodedBatch = (Vec<u32>, Vec<String>);

fn to_coded_batches(batches: &[Values], kind: ColumnType) -> Vec<CodedBatch> {
    let encode = |batch| match to_text_values(batch, kind) {
        Values::Text { codes, levels } => (codes, levels),
        _ => CodedBatch::default(),
    };
    batches.par_iter().map(encode).collect()
}

/// Counts the rows of each class. `None` if there are more than `MAX_CLASSES` classes.
fn count_classes(batches: &[CodedBatch]) -> Option<FxHashMap<&str, u64>> {
    let mut counts = FxHashMap::default();
    let count_levels = |(codes, levels): &CodedBatch| {
        // The extra, last count is for missing values.
        let mut level_counts = vec![0_u64; levels.len() + 1];
        codes.iter().for_each(|&code| level_counts[levels.len().min(code as usize)] += 1);
        level_counts
    };
    let batch_counts: Vec<_> = batches.par_iter().map(count_levels).collect();
    for ((_, levels), level_counts) in batches.iter().zip(batch_counts) {
        for (level, rows) in levels.iter().zip(level_counts) {
            *counts.entry(level.as_str()).or_default() += rows;
            if counts.len() > MAX_CLASSES {
                return None;
            }
        }
    }
    Some(counts)
}

/// Returns each row's index in `classes`, or NaN if the row has no class.
fn class_indices(batches: &[CodedBatch], classes: &[String]) -> Vec<f64> {
    let index_by_name: FxHashMap<_, _> = classes.iter().zip(0..).collect::<FxHashMap<_, u32>>();
    let mut index_by_row = Vec::with_capacity(batches.iter().map(|(codes, _)| codes.len()).sum());
    for (codes, levels) in batches {
        let index_of_level = |level| index_by_name.get(level).map_or(f64::NAN, |&index| f64::from(index));
        let index_by_code: Vec<_> = levels.iter().map(index_of_level).collect();
        index_by_row
            .par_extend(codes.par_iter().map(|&code| index_by_code.get(code as usize).copied().unwrap_or(f64::NAN)));
    }
    index_by_row
}

/// Sorts numbers by value, followed by other text in lexicographic order.
pub fn natural_order(one: &str, other: &str) -> Ordering {
    let value = |class: &str| class.parse::<f64>().ok().filter(|value| value.is_finite()).unwrap_or(f64::INFINITY);
    value(one).total_cmp(&value(other)).then_with(|| one.cmp(other))
}
