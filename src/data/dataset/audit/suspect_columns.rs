//! Detects ID columns and target leakage in a sample of about two thousand training rows.

use rayon::prelude::*;

use super::{may_be_id, number_at};
use crate::cluster::Communicator;
use crate::data::dataset::split::SplitSet;
use crate::data::names::quoted_list;
use crate::data::{Batch, ColumnType, Field, Nonzeros, TargetSpec};
use crate::support::error::Result;
use crate::support::random::mix;
use crate::support::text::quote;

const SAMPLE_ROWS: usize = 2_000;
/// With two classes, up to this many extra positive rows are sampled, since they may be rare.
const MAX_EXTRA_POSITIVES: usize = 200;
/// With fewer sampled rows than this, a column could look like an ID or a leak by chance.
const MIN_ROWS: usize = 50;
/// The difference of two columns can leak the target too. At most this many numeric or time columns, taken from the
/// start of the table, are tested for that in pairs.
const MAX_PAIRED_COLUMNS: usize = 32;
/// The `target_dependence` score, from 0 to 1, at which a feature is reported as a leak.
const LEAK_THRESHOLD: f64 = 0.85;
/// With two classes, the target of a positive row.
const POSITIVE_CLASS: f64 = 1.0;

pub struct LeakageSample {
    fields: Vec<Field>,
    target_name: String,
    has_classes: bool,
    /// The sampled rows' positions among the training rows, ascending.
    train_positions: Vec<usize>,
    /// Each sampled row's class. A numeric target is stored as its rank among the sample's targets instead.
    targets: Vec<f64>,
    /// The sample's row indices in a pseudo-random order.
    shuffled_rows: Vec<usize>,
    /// The sampled values of each column. Text is hashed to a number.
    columns: Vec<Vec<f64>>,
    /// The number of training rows that come before the next batch, including those of earlier MPI ranks.
    pub train_rows_seen: usize,
    /// The number of rows in the data file, including those that are not trained on.
    file_row_count: u64,
}

impl LeakageSample {
    pub fn new(fields: &[Field], target: &TargetSpec, train_targets: &[f64], file_row_count: u64) -> Self {
        let train_row_count = train_targets.len();
        let mut train_positions: Vec<_> = match train_row_count {
            ..=SAMPLE_ROWS => (0..train_row_count).collect(),
            // `mix` is a hash function, so these are pseudo-random positions.
            _ => (1..=SAMPLE_ROWS as u64).map(|counter| (mix(counter) % train_row_count as u64) as usize).collect(),
        };
        let is_positive = |train_position: &usize| train_targets[*train_position] == POSITIVE_CLASS;
        let positive_count = train_positions.iter().copied().filter(is_positive).count();
        if target.classes.len() == 2 && positive_count < MAX_EXTRA_POSITIVES {
            let positive_rows: Vec<_> = (0..train_row_count).into_par_iter().filter(is_positive).collect();
            train_positions
                .extend(positive_rows.iter().step_by(positive_rows.len().div_ceil(MAX_EXTRA_POSITIVES).max(1)));
        }
        train_positions.sort_unstable();
        train_positions.dedup();

        let has_classes = !target.classes.is_empty();
        let mut targets: Vec<_> = train_positions.iter().map(|&train_position| train_targets[train_position]).collect();
        if !has_classes {
            let sorted = sorted(&targets);
            targets.iter_mut().for_each(|target| *target = sorted.partition_point(|other| other < target) as f64);
        }
        let mut shuffled_rows: Vec<_> = (0..train_positions.len()).collect();
        shuffled_rows.sort_unstable_by_key(|&row| mix(row as u64));
        let (fields, target_name, columns) = (fields.to_vec(), target.name.clone(), vec![Vec::new(); fields.len()]);
        Self {
            fields,
            target_name,
            has_classes,
            train_positions,
            targets,
            shuffled_rows,
            columns,
            train_rows_seen: 0,
            file_row_count,
        }
    }

    /// Copies the values of this batch's sampled rows. `assignments` has the set that each of its rows is in.
    pub fn add_batch(&mut self, batch: &Batch, nonzeros: &Nonzeros, assignments: &[SplitSet]) {
        let already_copied_count = self.train_positions.partition_point(|position| *position < self.train_rows_seen);
        let mut pending_positions = self.train_positions[already_copied_count..].iter().peekable();
        let mut sampled_rows = Vec::new();
        for (row, split_set) in assignments.iter().enumerate() {
            let is_train = *split_set == SplitSet::Train;
            if pending_positions.peek() == Some(&&self.train_rows_seen) && is_train {
                pending_positions.next();
                sampled_rows.push(row);
            }
            self.train_rows_seen += usize::from(is_train);
        }
        for (column_index, (column, values)) in self.columns.iter_mut().zip(&batch.columns).enumerate() {
            // `nonzeros` holds the sparse columns, and returns `None` for a dense one.
            let value_at = |&row: &usize| nonzeros.value(column_index, row).unwrap_or_else(|| number_at(values, row));
            column.extend(sampled_rows.iter().map(value_at));
        }
    }

    /// Merges in the other MPI ranks' sampled values.
    pub fn gather_from_ranks(&mut self, communicator: &Communicator) -> Result<()> {
        let cells_by_rank = communicator.gather(&self.columns.concat())?;
        self.columns.iter_mut().for_each(Vec::clear);
        for cells in cells_by_rank.iter().filter(|cells| !cells.is_empty()) {
            let rank_columns = cells.chunks(cells.len() / self.columns.len());
            self.columns.iter_mut().zip(rank_columns).for_each(|(column, rank_values)| column.extend(rank_values));
        }
        Ok(())
    }

    /// Warns of integer columns in which no value repeats. Text columns in which no value repeats are detected later,
    /// during binning.
    pub fn id_warnings(&self) -> Vec<String> {
        let is_id = |(field, column): &(&Field, &Vec<f64>)| {
            if field.kind != ColumnType::Number || column.iter().any(|value| value.fract() != 0.0) {
                return false;
            }
            let sorted = sorted(column);
            let (Some(min), Some(max)) = (sorted.first(), sorted.last()) else { return false };
            let are_all_distinct = sorted.is_sorted_by(|one, next| one < next);
            are_all_distinct && (column.is_sorted() || may_be_id(&field.name, max - min, self.file_row_count))
        };
        let id_names: Vec<_> = self.checkable_columns().filter(is_id).map(|(field, _)| &field.name).collect();
        let (looks, pronoun) = if id_names.len() == 1 { ("looks", "it") } else { ("each look", "them") };
        let warning = format!(
            "{} {looks} like an id: a different whole number in every row. What the model learns from an id will not \
             hold for new rows. To leave {pronoun} out, add {pronoun} to data.drop",
            quoted_list(&id_names)
        );
        Vec::from_iter((!id_names.is_empty()).then_some(warning))
    }

    pub fn leak_warnings(&self) -> Vec<String> {
        let (columns, target_name): (Vec<_>, _) = (self.checkable_columns().collect(), quote(&self.target_name));
        let leaking_columns =
            columns.par_iter().filter(|(_, column)| self.target_dependence(|row| column[row]) >= LEAK_THRESHOLD);
        let leaking_columns: Vec<_> = leaking_columns.map(|(field, _)| &field.name).collect();
        let (subject, pronoun) = match leaking_columns.len() {
            0 => match self.find_leaking_pair(&columns) {
                Some([one, other]) => (format!("the difference of {} and {}", quote(one), quote(other)), "one of them"),
                None => return Vec::new(),
            },
            1 => (quoted_list(&leaking_columns), "it"),
            _ => (format!("each of {}", quoted_list(&leaking_columns)), "it"),
        };
        vec![format!(
            "{subject} nearly gives away the target {target_name}. If {pronoun} is not known at the time of a prediction, the scores \
             are too good: list it in data.drop"
        )]
    }

    /// Finds two columns whose difference leaks the target, as actual and planned times reveal a delay.
    fn find_leaking_pair<'a>(&self, columns: &[(&'a Field, &Vec<f64>)]) -> Option<[&'a str; 2]> {
        let is_numeric = |(field, _): &&(&Field, _)| matches!(field.kind, ColumnType::Number | ColumnType::Time);
        let numeric_columns: Vec<_> = columns.iter().filter(is_numeric).take(MAX_PAIRED_COLUMNS).collect();
        let pairs: Vec<_> =
            (0..numeric_columns.len()).flat_map(|second| (0..second).map(move |first| (first, second))).collect();
        pairs.into_par_iter().find_map_first(|(first, second)| {
            let ((one, minuends), (other, subtrahends)) = (numeric_columns[first], numeric_columns[second]);
            let is_leak = one.kind == other.kind
                && self.target_dependence(|row| minuends[row] - subtrahends[row]) >= LEAK_THRESHOLD;
            is_leak.then_some([one.name.as_str(), other.name.as_str()])
        })
    }

    /// Measures how strongly the target depends on `value`, which gives a number for each sampled row. The result is
    /// near 1 if the target is any function of `value`, and near 0 if they are independent.
    ///
    /// It compares the distances between neighbouring rows' targets in two orders: sorted by `value`, and shuffled. For
    /// a numeric target this is Chatterjee's correlation (Chatterjee, 2021, "A New Coefficient of Correlation").
    fn target_dependence(&self, value: impl Fn(usize) -> f64) -> f64 {
        let distance = |pair: &[usize]| {
            let distance = (self.targets[pair[0]] - self.targets[pair[1]]).abs();
            // Classes have no order, so any two different classes are at distance 1.
            if self.has_classes { distance.min(1.0) } else { distance }
        };
        let total_distance = |order: &[usize]| order.windows(2).map(distance).sum::<f64>();
        // The sort is stable, so starting from shuffled rows breaks ties at random.
        let mut keyed_rows: Vec<_> = self.shuffled_rows.iter().map(|&row| (value(row), row)).collect();
        keyed_rows.sort_by(|(one, _), (other, _)| one.total_cmp(other));
        let sorted_rows: Vec<_> = keyed_rows.into_iter().map(|(_, row)| row).collect();
        1.0 - total_distance(&sorted_rows) / total_distance(&self.shuffled_rows)
    }

    /// The probability that two rows are equal in every column, assuming independent columns.
    pub fn duplicate_probability(&self) -> f64 {
        let ordered_pair_count = |count: usize| (count * count.saturating_sub(1)) as f64;
        let match_probability = |column: &Vec<f64>| {
            let sorted = sorted(column);
            let equal_pairs = sorted
                .chunk_by(|one, other| one.total_cmp(other).is_eq())
                .map(|equal_values| ordered_pair_count(equal_values.len()));
            equal_pairs.sum::<f64>() / ordered_pair_count(column.len()).max(1.0)
        };
        self.columns.iter().map(match_probability).product()
    }

    /// The columns that have at least `MIN_ROWS` sampled values.
    fn checkable_columns(&self) -> impl Iterator<Item = (&Field, &Vec<f64>)> {
        self.fields.iter().zip(&self.columns).filter(|(_, column)| column.len() >= MIN_ROWS)
    }
}

fn sorted(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_unstable_by(f64::total_cmp);
    sorted
}
