//! Assigns rows to the training, validation and test sets, for a single split or for each cross-validation fold.

mod drawn;
mod facts;
pub(in crate::data) mod latest;
mod method;
mod ordered;
mod time_blocks;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use drawn::Draws;
pub use facts::{SetSummary, SplitSummary};
use ordered::Ordered;
pub(in crate::data) use time_blocks::time_blocks;

use super::groups::{Groups, NO_GROUP};
use super::outcomes::{Outcomes, of_side};
use super::roles::Roles;
use super::time_keys;
use crate::config::{Config, SplitConfig, SplitMethod};
use crate::data::io::source::Column;
use crate::data::names::list;
use crate::data::transform::RowOrder;
use crate::data::{ColumnType, RowUse, Step, Table, Target, Values, Watch};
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
    /// Excluded by `split.gap` for being too close to a cut-off time.
    Gap,
    Skipped,
}

impl SplitSet {
    pub fn part(self) -> RowUse {
        match self {
            Self::Train => RowUse::Train,
            Self::Valid => RowUse::Valid,
            Self::Test | Self::Gap | Self::Skipped => RowUse::Skipped,
        }
    }

    /// Assigns every row that has a target to this set, and skips the rest.
    pub fn for_all(self, targets: &[f64]) -> Vec<Self> {
        targets.par_iter().map(|target| if target.is_nan() { Self::Skipped } else { self }).collect()
    }
}

/// The fractions of the rows to hold out for validation and for testing.
#[derive(Clone, Copy)]
struct Shares {
    valid: f64,
    test: f64,
    /// The number of cross-validation folds, or 0 for a single split.
    folds: usize,
}

impl Shares {
    fn of(config: &SplitConfig) -> Self {
        let test = if config.has_test_cutoff() { 0.0 } else { config.test };
        Self { valid: config.valid, test, folds: config.folds as usize }
    }
}

/// Assigns a table's rows to sets, for each fold.
pub struct Splitter {
    pub method: SplitMethod,
    config: SplitConfig,
    stream: Stream,
    classes: Vec<String>,
    /// The cut points and the split column, in a split by time or by group.
    ordered: Option<(Ordered, Column)>,
    /// Every row's group, in a split by group.
    pub groups: Option<Vec<u32>>,
    /// How `split.column` relates the rows of the file when none is held out, as in a refit.
    unsplit_order: Option<RowOrder>,
}

impl Splitter {
    /// Reads the column to split by, if there is one, and skips the rows that have nothing in it.
    pub fn new(
        table: &Table,
        roles: &Roles,
        (target, outcomes): (&Target, &mut Outcomes),
        config: &Config,
        warnings: &mut Vec<Warning>,
        watch: Watch,
    ) -> Result<Self> {
        let (split, stream) = (&config.split, Stream::new(config.seed, Purpose::Split));
        let (method, shares) = (method::choose(table, roles, target, config, watch)?, Shares::of(split));
        let is_by_share = shares.folds == 0 && !(method == SplitMethod::Time && split.valid_from.is_some());
        if method != SplitMethod::None && is_by_share && shares.valid + shares.test >= 1.0 {
            return Err(Error::input(
                "split.valid and split.test leave no rows to train on. Make their sum less than 1",
            ));
        }
        let (mut split, mut groups_of_rows) = (split.clone(), None);
        let ordered = match (method, roles.split.as_ref(), roles.auxiliary.query.as_ref()) {
            (SplitMethod::Time, Some(column), _) => {
                method::check_holds_times(column)?;
                let keys = times(table, column, watch)?;
                warnings.extend(column.value_warnings());
                warnings.extend(outcomes.skip(table, column, |row| keys[row] == Values::MISSING_INTEGER)?);
                Some((Ordered::by_time(keys, &outcomes.targets, &split, column)?, column.clone()))
            }
            (SplitMethod::Group, Some(column), _) | (SplitMethod::Group | SplitMethod::Random, _, Some(column)) => {
                let groups = Groups::read(table, column, watch)?.of_rows;
                warnings.extend(outcomes.skip(table, column, |row| groups[row] == NO_GROUP)?);
                let keys = groups.par_iter().map(|&group| stream.draw(group.into()) as i64).collect();
                split.folds = choose_folds(config, method, outcomes, Some(&groups));
                groups_of_rows = Some(groups);
                Some((Ordered::by_group(keys, &outcomes.targets, Shares::of(&split), column)?, column.clone()))
            }
            (SplitMethod::Time | SplitMethod::Group, ..) => {
                let key_name = if method == SplitMethod::Time { "time" } else { "group" };
                return Err(Error::input(format!(
                    "a split by {key_name} needs to know each row's {key_name}. Name that column with split.column"
                )));
            }
            _ => {
                split.folds = choose_folds(config, method, outcomes, None);
                None
            }
        };
        let unsplit_order = match (method, roles.split.as_ref()) {
            (SplitMethod::None, Some(column)) => Some(order_by_column(table, column, watch)?),
            _ => None,
        };
        let classes = target.classes.clone();
        Ok(Self { method, config: split, stream, classes, ordered, groups: groups_of_rows, unsplit_order })
    }

    /// The number of folds, which is 1 with no cross-validation.
    pub fn folds(&self) -> usize {
        if self.method == SplitMethod::None { 1 } else { self.config.folds.max(1) as usize }
    }

    /// The key of every row, in a split by time.
    pub fn times(&self) -> Option<(&[i64], &Column)> {
        let ordered = self.ordered.as_ref().filter(|_| self.method == SplitMethod::Time);
        ordered.map(|(ordered, column)| (&ordered.keys[..], column))
    }

    /// The groups or times that relate the training rows among `sides`. `times` orders them even if the split is not by
    /// time.
    pub fn row_order(&self, sides: &[SplitSet], times: Option<(&[i64], &Column)>) -> RowOrder {
        let ordered = self.ordered.as_ref().map(|(ordered, _)| ordered);
        match (times.or(self.times()), ordered) {
            (Some((times, _)), _) => {
                let (times, gap) = (of_side(times, sides, SplitSet::Train), ordered.and_then(|ordered| ordered.gap));
                let cutoffs = times.iter().map(|&time| gap.map_or(time, |gap| gap.before(time))).collect();
                RowOrder::Times { times, cutoffs }
            }
            (None, Some(groups)) => RowOrder::Groups(of_side(&groups.keys, sides, SplitSet::Train)),
            (None, None) => match &self.unsplit_order {
                Some(RowOrder::Groups(groups)) => RowOrder::Groups(of_side(groups, sides, SplitSet::Train)),
                Some(RowOrder::Times { times, cutoffs }) => RowOrder::Times {
                    times: of_side(times, sides, SplitSet::Train),
                    cutoffs: of_side(cutoffs, sides, SplitSet::Train),
                },
                Some(RowOrder::Independent) | None => RowOrder::Independent,
            },
        }
    }

    /// The split assignment of every row of the file.
    pub fn sides(&self, outcomes: &Outcomes, fold: usize, warnings: &mut Vec<Warning>) -> Result<Vec<SplitSet>> {
        let targets = &outcomes.targets;
        let mut sides = match (&self.ordered, self.method) {
            (Some((ordered, _)), _) => ordered.sides(targets, fold),
            (None, SplitMethod::None) => return Ok(SplitSet::Train.for_all(targets)),
            (None, method) => {
                let strata = if method == SplitMethod::Stratified { self.classes.len() } else { 1 };
                Draws { targets, strata, stream: self.stream }.sides(Shares::of(&self.config), fold)
            }
        };
        warnings.extend(outcomes.queries.as_ref().and_then(|queries| keep_queries_whole(&mut sides, queries)));
        warnings.extend(self.check_sizes(&sides, fold)?);
        warnings.extend(self.check_classes(targets, &sides)?);
        Ok(sides)
    }

    /// The split assignment of every row in the final fit, which trains on all but the test set and the gap before it.
    pub fn final_sides(&self, outcomes: &Outcomes) -> Result<Vec<SplitSet>> {
        let mut sides = self.sides(outcomes, self.folds() - 1, &mut Vec::new())?;
        let is_before_test = |row| self.ordered.as_ref().is_some_and(|(ordered, _)| ordered.is_in_gap_before_test(row));
        sides.par_iter_mut().enumerate().for_each(|(row, side)| {
            if matches!(side, SplitSet::Valid | SplitSet::Gap) && !is_before_test(row) {
                *side = SplitSet::Train;
            }
        });
        if let Some(queries) = &outcomes.queries {
            keep_queries_whole(&mut sides, queries);
        }
        Ok(sides)
    }

    fn check_sizes(&self, sides: &[SplitSet], fold: usize) -> Result<Vec<Warning>> {
        let lacks = |side| !sides.par_iter().any(|other| *other == side);
        let is_strict = self.ordered.is_some() || self.folds() > 1;
        if lacks(SplitSet::Train) || (lacks(SplitSet::Valid) && is_strict) {
            let subject = if self.folds() > 1 { format!("fold {}", fold + 1) } else { "the split".to_owned() };
            let verb = if lacks(SplitSet::Train) { "train" } else { "validate" };
            let fix = match (lacks(SplitSet::Gap), self.folds()) {
                (false, _) => "Shorten split.gap",
                (true, 1) => "Change the split",
                (true, _) => "Lower split.folds",
            };
            return Err(Error::input(format!("{subject} leaves no row to {verb} on. {fix}")));
        }
        let shortages = [
            (
                lacks(SplitSet::Valid),
                "split.valid leaves no row to validate on, so all scores are on the training rows",
            ),
            (self.config.has_test() && lacks(SplitSet::Test), "split.test leaves no row to test on"),
        ];
        Ok(shortages
            .into_iter()
            .filter(|(is_short, _)| *is_short)
            .map(|(_, warning)| Warning::new(WarningKind::Split, warning))
            .collect())
    }

    fn check_classes(&self, targets: &[f64], sides: &[SplitSet]) -> Result<Option<Warning>> {
        let mut unseen: Vec<_> = self.classes.iter().map(Some).collect();
        let mut unseen_count = unseen.len();
        for (&class, _) in targets.iter().zip(sides).filter(|(_, side)| **side == SplitSet::Train) {
            if unseen_count == 0 {
                break;
            }
            unseen_count -= usize::from(unseen[class as usize].take().is_some());
        }
        let (name, fix) = match (self.method, &self.ordered) {
            (SplitMethod::Random, None) => ("random split", "Set split.method = \"stratified\""),
            _ => ("split", "Change the split, or leave such rows out with data.filter"),
        };
        let unseen: Vec<_> = unseen.into_iter().flatten().collect();
        let message = format!("the {name} left no training row of {}. {fix}", list(&unseen));
        match self.classes.len() - unseen_count {
            _ if unseen_count == 0 => Ok(None),
            1 => Err(Error::input(message)),
            _ => Ok(Some(Warning::new(WarningKind::Split, message))),
        }
    }
}

/// `split.folds` for these rows. `groups` has every row's group, in a split by group.
fn choose_folds(config: &Config, method: SplitMethod, outcomes: &Outcomes, groups: Option<&[u32]>) -> u32 {
    let has_weight = |row: usize| outcomes.weights.as_ref().is_none_or(|weights| weights[row] > 0.0);
    let labelled = (0..outcomes.targets.len()).filter(|&row| !outcomes.targets[row].is_nan());
    config.folds_for(method, labelled.clone().count(), || {
        let counted = labelled.filter(|&row| has_weight(row));
        match groups {
            Some(groups) => counted.map(|row| groups[row]).collect::<FxHashSet<_>>().len(),
            None if method == SplitMethod::Stratified => {
                let mut class_rows = FxHashMap::<u64, usize>::default();
                counted.for_each(|row| *class_rows.entry(outcomes.targets[row] as u64).or_default() += 1);
                class_rows.into_values().max().unwrap_or(0)
            }
            None => counted.count(),
        }
    })
}

/// Numbers may be times or groups. Taking them as times is safe for both, since a row then learns neither from later rows
/// nor from those with its own value.
fn order_by_column(table: &Table, column: &Column, watch: Watch) -> Result<RowOrder> {
    if matches!(column.kind(), ColumnType::Time | ColumnType::Number) {
        let keys = times(table, column, watch)?;
        return Ok(RowOrder::Times { cutoffs: keys.clone(), times: keys });
    }
    let groups = Groups::read(table, column, watch)?.of_rows;
    Ok(RowOrder::Groups(groups.into_iter().map(i64::from).collect()))
}

pub(in crate::data) fn times(table: &Table, column: &Column, watch: Watch) -> Result<Vec<i64>> {
    let mut keys = Vec::with_capacity(table.rows() as usize);
    table.scan_requests(std::slice::from_ref(&column.request), &mut |batch| {
        keys.extend(batch.columns.into_iter().flat_map(time_keys::keys));
        watch(Step::Grouping.at(keys.len() as u64, table.rows()))
    })?;
    Ok(keys)
}

/// Skips each query whose rows fall in more than one set, since moving some of them would violate the split.
fn keep_queries_whole(sides: &mut [SplitSet], queries: &[u32]) -> Option<Warning> {
    let is_used = |side: &SplitSet| matches!(side, SplitSet::Train | SplitSet::Valid | SplitSet::Test);
    let mut set_masks = vec![0_u8; queries.len()];
    for (side, &query) in sides.iter().zip(queries).filter(|(side, _)| is_used(side)) {
        set_masks[query as usize] |= 1 << *side as u8;
    }
    let straddling = sides
        .iter_mut()
        .zip(queries)
        .filter(|(side, query)| is_used(side) && set_masks[**query as usize].count_ones() > 1);
    let rows = straddling.fold(0, |rows, (side, _)| {
        *side = SplitSet::Skipped;
        rows + 1
    });
    (rows > 0).then(|| {
        Warning::new(
            WarningKind::SkippedRows,
            format!("left out {} whose query has rows on both sides of a cut", counted(rows, "row")),
        )
    })
}
