//! Assigns rows to the training, validation and test sets, for a single split or for each cross-validation fold.

mod method;
mod ordered;
pub(in crate::data) mod out_of_time;
mod random;
mod summary;
mod time_blocks;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use ordered::OrderedSplit;
use random::RandomSplit;
pub use summary::{SetSummary, SplitSummary};
pub(in crate::data) use time_blocks::time_blocks;

use super::groups::{Groups, NO_GROUP};
use super::roles::Roles;
use super::row_labels::{RowLabels, gather_split_set};
use super::time_keys;
use crate::config::{Config, SplitConfig, SplitMethod};
use crate::data::io::source::Column;
use crate::data::names::quoted_list;
use crate::data::transform::RowDependence;
use crate::data::{ColumnType, DataStep, ProgressFn, RowUse, Table, TargetSpec, Values};
use crate::support::error::{Error, Result};
use crate::support::random::{Purpose, Stream};
use crate::support::units::counted;
use crate::support::warning::{Warning, WarningKind};

/// The set that a split assigns a row to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SplitSet {
    Train,
    Valid,
    Test,
    /// Excluded by `split.gap`, because its time is just before the start of the validation or test period.
    Gap,
    Skipped,
}

impl SplitSet {
    pub fn row_use(self) -> RowUse {
        match self {
            Self::Train => RowUse::Train,
            Self::Valid => RowUse::Valid,
            Self::Test | Self::Gap | Self::Skipped => RowUse::Skipped,
        }
    }

    /// Assigns every row that has a target to this set, and skips the rest.
    pub fn assign_rows_with_targets(self, targets: &[f64]) -> Vec<Self> {
        targets.par_iter().map(|target| if target.is_nan() { Self::Skipped } else { self }).collect()
    }
}

/// The fractions of the rows to hold out for validation and for testing, and the number of folds.
#[derive(Clone, Copy)]
struct SplitFractions {
    valid: f64,
    test: f64,
    /// The number of cross-validation folds, or 0 for a single split.
    fold_count: usize,
}

impl SplitFractions {
    fn of(config: &SplitConfig) -> Self {
        // If `split.test_from` sets the time at which the test set starts, the fraction does not apply.
        let test = if config.has_test_cutoff() { 0.0 } else { config.test };
        Self { valid: config.valid, test, fold_count: config.folds as usize }
    }
}

/// Assigns a table's rows to sets, for each fold.
pub struct Splitter {
    pub method: SplitMethod,
    config: SplitConfig,
    random_stream: Stream,
    classes: Vec<String>,
    /// In a split by time or by group, the boundaries between the sets, and the column that the rows are split by.
    ordered_split: Option<(OrderedSplit, Column)>,
    /// Every row's group, in a split by group.
    pub groups: Option<Vec<u32>>,
    /// The rows' times or groups from `split.column`, if the split method is `none`, as in a refit on all the rows.
    /// Target encoding still needs them, to know which rows' targets each row may learn from.
    row_dependence_without_split: Option<RowDependence>,
}

impl Splitter {
    /// Reads the column to split by, if there is one, and skips the rows that have nothing in it.
    pub fn new(
        table: &Table,
        roles: &Roles,
        (target, labels): (&TargetSpec, &mut RowLabels),
        config: &Config,
        warnings: &mut Vec<Warning>,
        on_progress: ProgressFn,
    ) -> Result<Self> {
        let random_stream = Stream::new(config.seed, Purpose::DataSplit);
        let method = method::choose(table, roles, target, config, on_progress)?;
        let fractions = SplitFractions::of(&config.split);
        let validation_starts_at_set_time = method == SplitMethod::Time && config.split.valid_from.is_some();
        let uses_valid_fraction = fractions.fold_count == 0 && !validation_starts_at_set_time;
        if method != SplitMethod::None && uses_valid_fraction && fractions.valid + fractions.test >= 1.0 {
            return Err(Error::input(
                "split.valid and split.test leave no rows to train on. Make their sum less than 1",
            ));
        }
        let (mut split_config, mut group_by_row) = (config.split.clone(), None);
        let ordered_split = match (method, roles.split_column.as_ref(), roles.auxiliary.query.as_ref()) {
            (SplitMethod::Time, Some(column), _) => {
                method::check_holds_times(column)?;
                let keys = read_time_keys(table, column, on_progress)?;
                warnings.extend(column.value_warnings());
                warnings
                    .extend(labels.skip_rows_missing_in(table, column, |row| keys[row] == Values::MISSING_INTEGER)?);
                Some((OrderedSplit::by_time(keys, &labels.targets, &split_config, column)?, column.clone()))
            }
            // With queries, a random split is a split by group too, so that each query's rows stay together.
            (SplitMethod::Group, Some(column), _) | (SplitMethod::Group | SplitMethod::Random, _, Some(column)) => {
                let groups = Groups::read(table, column, on_progress)?.group_by_row;
                warnings.extend(labels.skip_rows_missing_in(table, column, |row| groups[row] == NO_GROUP)?);
                // Each group gets a random key, so sorting by key shuffles the groups.
                let keys = groups.par_iter().map(|&group| random_stream.draw(group.into()) as i64).collect();
                split_config.folds = choose_fold_count(config, method, labels, Some(&groups));
                group_by_row = Some(groups);
                Some((
                    OrderedSplit::by_group(keys, &labels.targets, SplitFractions::of(&split_config), column)?,
                    column.clone(),
                ))
            }
            (SplitMethod::Time | SplitMethod::Group, ..) => {
                let role = if method == SplitMethod::Time { "time" } else { "group" };
                return Err(Error::input(format!(
                    "a split by {role} needs to know each row's {role}. Name that column with split.column"
                )));
            }
            _ => {
                split_config.folds = choose_fold_count(config, method, labels, /* groups */ None);
                None
            }
        };
        let unsplit_dependence = match (method, roles.split_column.as_ref()) {
            (SplitMethod::None, Some(column)) => Some(read_row_dependence(table, column, on_progress)?),
            _ => None,
        };
        let classes = target.classes.clone();
        Ok(Self {
            method,
            config: split_config,
            random_stream,
            classes,
            ordered_split,
            groups: group_by_row,
            row_dependence_without_split: unsplit_dependence,
        })
    }

    /// The number of folds, which is 1 with no cross-validation.
    pub fn fold_count(&self) -> usize {
        if self.method == SplitMethod::None { 1 } else { self.config.folds.max(1) as usize }
    }

    /// In a split by time, returns every row's time as a sortable key, and the time column.
    pub fn times(&self) -> Option<(&[i64], &Column)> {
        let ordered = self.ordered_split.as_ref().filter(|_| self.method == SplitMethod::Time);
        ordered.map(|(ordered, column)| (&ordered.keys[..], column))
    }

    /// The group or time of each row that `assignments` puts in the training set. If `times` is given, it is used even
    /// when the split is not by time.
    pub fn row_dependence(&self, assignments: &[SplitSet], times: Option<(&[i64], &Column)>) -> RowDependence {
        let ordered = self.ordered_split.as_ref().map(|(ordered, _)| ordered);
        match (times.or(self.times()), ordered) {
            (Some((times, _)), _) => {
                let (times, gap) =
                    (gather_split_set(times, assignments, SplitSet::Train), ordered.and_then(|ordered| ordered.gap));
                // A row's target encoding may use only the rows before its cutoff: its own time minus `split.gap`.
                let cutoffs = times.iter().map(|&time| gap.map_or(time, |gap| gap.start_before(time))).collect();
                RowDependence::Times { times, cutoffs }
            }
            (None, Some(group_split)) => {
                RowDependence::Groups(gather_split_set(&group_split.keys, assignments, SplitSet::Train))
            }
            (None, None) => match &self.row_dependence_without_split {
                Some(RowDependence::Groups(groups)) => {
                    RowDependence::Groups(gather_split_set(groups, assignments, SplitSet::Train))
                }
                Some(RowDependence::Times { times, cutoffs }) => RowDependence::Times {
                    times: gather_split_set(times, assignments, SplitSet::Train),
                    cutoffs: gather_split_set(cutoffs, assignments, SplitSet::Train),
                },
                Some(RowDependence::Independent) | None => RowDependence::Independent,
            },
        }
    }

    /// The split assignment of every row of the file.
    pub fn assignments(&self, labels: &RowLabels, fold: usize, warnings: &mut Vec<Warning>) -> Result<Vec<SplitSet>> {
        let targets = &labels.targets;
        let mut assignments = match (&self.ordered_split, self.method) {
            (Some((ordered, _)), _) => ordered.assignments(targets, fold),
            (None, SplitMethod::None) => return Ok(SplitSet::Train.assign_rows_with_targets(targets)),
            (None, method) => {
                let stratum_count = if method == SplitMethod::Stratified { self.classes.len() } else { 1 };
                RandomSplit { targets, stratum_count, random_stream: self.random_stream }
                    .assignments(SplitFractions::of(&self.config), fold)
            }
        };
        warnings.extend(labels.queries.as_ref().and_then(|queries| skip_straddling_queries(&mut assignments, queries)));
        warnings.extend(self.check_set_sizes(&assignments, fold)?);
        warnings.extend(self.check_classes_in_training(targets, &assignments)?);
        Ok(assignments)
    }

    /// The split assignment of every row in the final fit. That fit retrains the model after validation, on all the
    /// rows but the test set and the gap before it.
    pub fn final_fit_assignments(&self, labels: &RowLabels) -> Result<Vec<SplitSet>> {
        let mut assignments = self.assignments(labels, self.fold_count() - 1, &mut Vec::new())?;
        let is_in_test_gap =
            |row| self.ordered_split.as_ref().is_some_and(|(ordered, _)| ordered.is_in_gap_before_test(row));
        assignments.par_iter_mut().enumerate().for_each(|(row, split_set)| {
            if matches!(split_set, SplitSet::Valid | SplitSet::Gap) && !is_in_test_gap(row) {
                *split_set = SplitSet::Train;
            }
        });
        if let Some(queries) = &labels.queries {
            skip_straddling_queries(&mut assignments, queries);
        }
        Ok(assignments)
    }

    fn check_set_sizes(&self, assignments: &[SplitSet], fold: usize) -> Result<Vec<Warning>> {
        let is_set_empty = |split_set| !assignments.par_iter().any(|other| *other == split_set);
        let requires_validation_rows = self.ordered_split.is_some() || self.fold_count() > 1;
        if is_set_empty(SplitSet::Train) || (is_set_empty(SplitSet::Valid) && requires_validation_rows) {
            let subject = if self.fold_count() > 1 { format!("fold {}", fold + 1) } else { "the split".to_owned() };
            let verb = if is_set_empty(SplitSet::Train) { "train" } else { "validate" };
            let advice = match (is_set_empty(SplitSet::Gap), self.fold_count()) {
                (false, _) => "Shorten split.gap",
                (true, 1) => "Change the split",
                (true, _) => "Lower split.folds",
            };
            return Err(Error::input(format!("{subject} leaves no row to {verb} on. {advice}")));
        }
        let empty_set_checks = [
            (
                is_set_empty(SplitSet::Valid),
                "split.valid leaves no row to validate on, so all scores are on the training rows",
            ),
            (self.config.defines_test_set() && is_set_empty(SplitSet::Test), "split.test leaves no row to test on"),
        ];
        Ok(empty_set_checks
            .into_iter()
            .filter(|(is_empty, _)| *is_empty)
            .map(|(_, warning)| Warning::new(WarningKind::Split, warning))
            .collect())
    }

    /// Warns if some class has no training row, and fails if the training rows have only one class.
    fn check_classes_in_training(&self, targets: &[f64], assignments: &[SplitSet]) -> Result<Option<Warning>> {
        // A class's name is replaced by `None` once a training row of that class has been seen.
        let mut name_if_unseen: Vec<_> = self.classes.iter().map(Some).collect();
        let mut unseen_count = name_if_unseen.len();
        for (&class, _) in targets.iter().zip(assignments).filter(|(_, split_set)| **split_set == SplitSet::Train) {
            if unseen_count == 0 {
                break;
            }
            unseen_count -= usize::from(name_if_unseen[class as usize].take().is_some());
        }
        let (split_name, advice) = match (self.method, &self.ordered_split) {
            (SplitMethod::Random, None) => ("random split", "Set split.method = \"stratified\""),
            _ => ("split", "Change the split, or leave such rows out with data.filter"),
        };
        let unseen_classes: Vec<_> = name_if_unseen.into_iter().flatten().collect();
        let message = format!("the {split_name} left no training row of {}. {advice}", quoted_list(&unseen_classes));
        let trained_class_count = self.classes.len() - unseen_count;
        match trained_class_count {
            _ if unseen_count == 0 => Ok(None),
            1 => Err(Error::input(message)),
            _ => Ok(Some(Warning::new(WarningKind::Split, message))),
        }
    }
}

/// Returns `split.folds`, choosing it from the rows if it is automatic. `groups` has every row's group, in a split by
/// group.
fn choose_fold_count(config: &Config, method: SplitMethod, labels: &RowLabels, groups: Option<&[u32]>) -> u32 {
    let has_weight = |row: usize| labels.weights.as_ref().is_none_or(|weights| weights[row] > 0.0);
    let labelled_rows = (0..labels.targets.len()).filter(|&row| !labels.targets[row].is_nan());
    let labelled_row_count = labelled_rows.clone().count();
    // Counts the units that can be divided among folds: the groups, the rows of the largest class, or all the rows.
    // Rows of zero weight do not count.
    let count_splittable_units = || {
        let weighted_rows = labelled_rows.filter(|&row| has_weight(row));
        match groups {
            Some(groups) => weighted_rows.map(|row| groups[row]).collect::<FxHashSet<_>>().len(),
            None if method == SplitMethod::Stratified => {
                let mut row_count_by_class = FxHashMap::<u64, usize>::default();
                weighted_rows.for_each(|row| *row_count_by_class.entry(labels.targets[row] as u64).or_default() += 1);
                row_count_by_class.into_values().max().unwrap_or(0)
            }
            None => weighted_rows.count(),
        }
    };
    config.fold_count_for(method, labelled_row_count, count_splittable_units)
}

/// Reads the times or groups in `column`. A numeric column could hold either. Treating it as times is safe in both
/// cases, since a row's target encoding then uses neither later rows nor rows with the same value.
fn read_row_dependence(table: &Table, column: &Column, on_progress: ProgressFn) -> Result<RowDependence> {
    if matches!(column.kind(), ColumnType::Time | ColumnType::Number) {
        let keys = read_time_keys(table, column, on_progress)?;
        return Ok(RowDependence::Times { cutoffs: keys.clone(), times: keys });
    }
    let groups = Groups::read(table, column, on_progress)?.group_by_row;
    Ok(RowDependence::Groups(groups.into_iter().map(i64::from).collect()))
}

/// Reads each row's time in `column`, as a sortable key.
pub(in crate::data) fn read_time_keys(table: &Table, column: &Column, on_progress: ProgressFn) -> Result<Vec<i64>> {
    let mut keys = Vec::with_capacity(table.rows() as usize);
    table.scan_read_specs(std::slice::from_ref(&column.read_spec), &mut |batch| {
        keys.extend(batch.columns.into_iter().flat_map(time_keys::to_sortable_keys));
        on_progress(DataStep::GroupingRows.progress(keys.len() as u64, table.rows()))
    })?;
    Ok(keys)
}

/// Skips each query whose rows fall in more than one set, since moving its rows into one set would break the split by
/// time or by group.
fn skip_straddling_queries(assignments: &mut [SplitSet], queries: &[u32]) -> Option<Warning> {
    let is_used = |split_set: &SplitSet| matches!(split_set, SplitSet::Train | SplitSet::Valid | SplitSet::Test);
    // For each query, a bit mask of the sets that its rows are in.
    let mut sets_by_query = vec![0_u8; queries.len()];
    for (split_set, &query) in assignments.iter().zip(queries).filter(|(split_set, _)| is_used(split_set)) {
        sets_by_query[query as usize] |= 1 << *split_set as u8;
    }
    let straddling_rows = assignments
        .iter_mut()
        .zip(queries)
        .filter(|(split_set, query)| is_used(split_set) && sets_by_query[**query as usize].count_ones() > 1);
    let mut skipped_count = 0;
    for (split_set, _) in straddling_rows {
        *split_set = SplitSet::Skipped;
        skipped_count += 1;
    }
    (skipped_count > 0).then(|| {
        Warning::new(
            WarningKind::SkippedRows,
            format!("left out {} whose query has rows on both sides of a cut", counted(skipped_count, "row")),
        )
    })
}
