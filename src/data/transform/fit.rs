//! Fits the transforms (target statistics, counts and text features) on a data set's training rows, and scans the data
//! set with their features appended.
//!
//! Every sum is an integer or is added in row order by one thread, so the result does not depend on the threads.

use std::cmp::Reverse;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::buckets::QuantisedFeature;
use super::ngrams::Ngrams;
use super::out_of_fold_sums::{HoldoutScheme, RowDependence};
use super::responses::{FixedPointTerms, Responses};
use super::statistics::{MAX_KEYS, TargetStatistics};
use super::training_columns::{self, TrainingColumn};
use super::word_score::WordScore;
use super::{Transform, Transforms, combinations, text};
use crate::config::{FeaturesConfig, Monotonicity, TreeParams};
use crate::data::{Batch, ColumnType, Dataset, Field, NonzeroVisitor, Nonzeros, RowUse, Values, position_of_name};
use crate::support::error::Result;

/// The budget of values (rows times columns) for each kind of column below. More rows leave room for fewer columns.
const TABLE_CELL_BUDGET: usize = 1 << 27;
// Each of these four is the `(minimum, maximum)` that `column_limit_for_rows` may return for one kind of column.
const INPUT_COLUMN_LIMITS: (usize, usize) = (16, 256);
const SINGLE_COLUMN_FEATURE_LIMITS: (usize, usize) = (32, 512);
const COMBINATION_FEATURE_LIMITS: (usize, usize) = (0, 128);
const NGRAM_FEATURE_LIMITS: (usize, usize) = (16, 1_024);
/// Trees split *directly* on a categorical column when they see its own levels (categories), and not only its fitted
/// features. By default they do so if it has at most `rows / ROWS_PER_DIRECT_LEVEL` levels. That limit is clamped to
/// the `(minimum, maximum)` in `DIRECT_LEVEL_LIMITS`.
const ROWS_PER_DIRECT_LEVEL: usize = 500;
const DIRECT_LEVEL_LIMITS: (usize, usize) = (100, 4_096);

/// The number of columns that fit in `TABLE_CELL_BUDGET` with this many rows, clamped to the given range.
fn column_limit_for_rows((min_limit, max_limit): (usize, usize), rows: usize) -> usize {
    (TABLE_CELL_BUDGET / rows.max(1)).clamp(min_limit, max_limit)
}

/// The maximum number of features that column combinations (feature crosses) add to a table with this many training
/// rows.
pub fn max_combination_features(rows: usize) -> usize {
    column_limit_for_rows(COMBINATION_FEATURE_LIMITS, rows)
}

/// The inputs that are shared by every transform's fit.
pub(super) struct FitContext<'a> {
    pub settings: &'a FeaturesConfig,
    /// The values that target statistics average. A *response* is the centred and scaled target, or for a multiclass
    /// target the centred and scaled indicator of one class.
    pub responses: Responses,
    /// Whether the training rows are independent, grouped or ordered in time.
    pub row_dependence: RowDependence,
    /// Decides which other rows each training row's target statistics are computed from.
    pub holdout: HoldoutScheme,
    /// Like `holdout`, for count features. Such a feature is the number of training rows that share a row's level.
    pub count_holdout: HoldoutScheme,
    /// What each row adds to a count: 1 if the row has any weight, and otherwise 0.
    pub count_terms: FixedPointTerms,
    /// For each row, the total row count divided by the number of rows that `count_holdout` lets it count. Multiplying
    /// by this puts a training row's counts on the same scale as a new row's.
    pub count_scales: Vec<f32>,
    /// Trees split directly on a categorical column with at most this many levels.
    pub max_direct_levels: usize,
    /// The interaction constraints, as groups of column positions.
    interaction_constraints: Vec<Vec<usize>>,
}

impl<'a> FitContext<'a> {
    pub fn new(data: &Dataset, params: &'a TreeParams) -> Result<Self> {
        let (rows, settings) = (data.train_targets.len(), &params.features);
        let mut row_dependence = data.source.row_dependence()?;
        if let Some(queries) = &data.queries {
            row_dependence = row_dependence.with_queries(&queries[..rows]);
        }
        let responses = Responses::new(data);
        // A row's terms are the fixed-point numbers that it adds to a sum. The first is its weight.
        let has_weight = |row: usize| responses.terms.row(row)[0] > 0;
        let count_terms =
            FixedPointTerms { terms_per_row: 1, values: (0..rows).map(|row| i32::from(has_weight(row))).collect() };
        let count_holdout =
            HoldoutScheme::leave_one_out_if_independent(&row_dependence, rows, settings.inner_folds as usize);
        let mut count_scales = vec![1.0; rows];
        if row_dependence != RowDependence::Independent {
            let total_rows: i64 = count_terms.values.iter().copied().map(i64::from).sum();
            // All the rows share one accumulator (cell), so the sum that a row is given is the number of rows that it
            // may count.
            let (cell_count, only_cell) = (1, [0]);
            count_holdout.visit_held_out_sums(
                &count_terms,
                cell_count,
                |_| &only_cell[..],
                |row, sums| {
                    let countable_rows = sums.cell(0)[0];
                    count_scales[row] = total_rows as f32 / countable_rows.max(1) as f32;
                },
            );
        }
        let default_max_direct_levels =
            (rows / ROWS_PER_DIRECT_LEVEL).clamp(DIRECT_LEVEL_LIMITS.0, DIRECT_LEVEL_LIMITS.1);
        Ok(Self {
            settings,
            responses,
            holdout: HoldoutScheme::new(&row_dependence, rows, settings.inner_folds as usize),
            row_dependence,
            count_holdout,
            count_terms,
            count_scales,
            max_direct_levels: settings.max_direct_levels.map_or(default_max_direct_levels, |levels| levels as usize),
            interaction_constraints: params
                .interactions
                .iter()
                .map(|group| field_positions(group, &data.features))
                .collect(),
        })
    }

    /// Whether the interaction constraints let these columns of the table be used together.
    pub fn may_interact(&self, columns: impl Iterator<Item = usize> + Clone) -> bool {
        let has_all = |group: &Vec<usize>| columns.clone().all(|column| group.contains(&column));
        self.interaction_constraints.is_empty() || self.interaction_constraints.iter().any(has_all)
    }

    fn rows(&self) -> usize {
        self.count_terms.rows()
    }

    /// The maximum number of features made from the statistics of one column or one combination of columns.
    fn max_features_per_lookup_table(&self) -> usize {
        // Each response gets a mean, and the `counts` setting adds a count feature.
        let response_count = self.responses.class_by_response.len();
        response_count + usize::from(self.settings.counts)
    }
}

/// Transforms together with their values for the rows that they were fitted on.
#[derive(Debug, Default, PartialEq)]
pub struct FittedTransforms {
    pub transforms: Transforms,
    /// The training rows' values of each fitted feature.
    training_values: Vec<QuantisedFeature>,
    /// The positions of the categorical columns that the trees see only through fitted features.
    hidden_columns: Vec<usize>,
}

impl FittedTransforms {
    /// Fits on the training rows alone. Every MPI rank must call it.
    pub fn new(data: &Dataset, params: &TreeParams, should_stop: &dyn Fn() -> bool) -> Result<Self> {
        let mut fitted = Self::default();
        let column_positions = columns_to_read(data, params);
        if column_positions.is_empty() {
            return Ok(fitted);
        }
        let mut columns =
            training_columns::read(data, &column_positions, params.features.max_integer_levels as usize, should_stop)?;
        let context = FitContext::new(data, params)?;
        let text_columns = text_columns(&columns, params, &data.features);
        fitted.add_text_features(&context, &text_columns);
        if params.features.statistics {
            // A text column with variant spellings of one value also gets a normalised copy, which merges them.
            let columns_with_variants = text_columns.iter().filter(|column| text::has_variant_spellings(column));
            let normalised_copies = Vec::from_iter(columns_with_variants.map(|column| column.normalised()));
            columns.extend(normalised_copies);
            fitted.add_statistics(&context, columns);
        }
        Ok(fitted)
    }

    /// Adds the transform, unless it makes no features.
    fn add(&mut self, transform: Transform, training_values: Vec<QuantisedFeature>) {
        if !training_values.is_empty() {
            self.transforms.steps.push(transform);
            self.training_values.extend(training_values);
        }
    }

    /// Keeps the trees from splitting directly on the column, if it has too many levels.
    fn hide_if_high_cardinality(&mut self, context: &FitContext, column: &TrainingColumn) {
        if column.level_count() > context.max_direct_levels && !self.is_hidden(column.vocabulary.column) {
            self.hidden_columns.push(column.vocabulary.column);
        }
    }

    fn add_text_features(&mut self, context: &FitContext, columns: &[&TrainingColumn]) {
        let ngrams_per_column =
            column_limit_for_rows(NGRAM_FEATURE_LIMITS, context.rows()).div_ceil(columns.len().max(1));
        let ngram_limit = ngrams_per_column.min(context.settings.max_ngrams as usize);
        let fit = |column: &&TrainingColumn| {
            let level_texts: Vec<String> =
                column.vocabulary.levels.par_iter().map(|level| text::normalise(level)).collect();
            rayon::join(
                || Ngrams::fit(context, column, &level_texts, ngram_limit),
                || {
                    (context.settings.word_score && text::has_phrases(column))
                        .then(|| WordScore::fit(context, column, &level_texts))
                },
            )
        };
        let fits: Vec<_> = columns.par_iter().map(fit).collect();
        for (column, ((ngrams, training_values), word_score)) in columns.iter().zip(fits) {
            self.add(Transform::Ngrams(ngrams), training_values);
            if let Some((word_score, training_values)) = word_score {
                self.add(Transform::WordScore(word_score), training_values);
            }
            if is_id_like(column) {
                self.hide_if_high_cardinality(context, column);
            }
        }
    }

    fn add_statistics(&mut self, context: &FitContext, mut columns: Vec<TrainingColumn>) {
        // A column whose values rarely repeat is an ID. It gets no statistics, and direct splits on it could only
        // memorise the training rows.
        for id_column in Vec::from_iter(columns.extract_if(.., |column| is_id_like(column))) {
            self.hide_if_high_cardinality(context, &id_column);
        }
        let is_constant = |column: &TrainingColumn| column.codes.iter().all(|code| *code == column.codes[0]);
        columns.retain(|column| !is_constant(column));
        // The statistics are stored in a lookup table of at most `MAX_KEYS` entries. It needs one for each level that
        // is kept, one for missing values, and one for all the other levels.
        columns.par_iter_mut().for_each(|column| column.limit_levels(MAX_KEYS - 2));

        let single_columns = select_single_columns(context, &columns);
        single_columns.iter().for_each(|&index| self.hide_if_high_cardinality(context, &columns[index]));
        // Each set of positions in `columns` gets one lookup table.
        let mut column_sets = Vec::from_iter(single_columns.into_iter().map(|index| vec![index]));
        column_sets.extend(select_combinations(context, &columns));

        let mut fits: Vec<_> =
            column_sets.par_iter().map(|column_set| TargetStatistics::fit(context, &columns, column_set)).collect();
        fits.retain(|(_, training_values)| !training_values.is_empty());
        let mut used_column_indices = indexmap::IndexSet::new();
        for (mut statistics, training_values) in fits {
            // Only the vocabularies (lists of levels) of the used columns are saved. `statistics.vocabularies` holds
            // positions in `columns`, which become positions among the saved vocabularies.
            for position in &mut statistics.vocabulary_positions {
                (*position, _) = used_column_indices.insert_full(*position);
            }
            self.add(Transform::Statistics(statistics), training_values);
        }
        self.transforms.vocabularies =
            used_column_indices.into_iter().map(|index| columns[index].vocabulary.clone()).collect();
    }

    /// Whether scans hide this column of the table, by making all its values missing.
    pub fn is_hidden(&self, column: usize) -> bool {
        self.hidden_columns.contains(&column)
    }

    /// Scans `data`, the data set that the transforms were fitted on. `visit_original` first sees each batch unchanged,
    /// and `visit_transformed` then sees it with the fitted features appended. Both also get the batch's sparse columns
    /// (its `Nonzeros`). Returns each hidden column's position, with the number of validation rows whose level in that
    /// column was not seen in training.
    pub fn scan(
        &self,
        data: &Dataset,
        visit_original: &mut dyn FnMut(&Batch, &Nonzeros, &[RowUse]),
        visit_transformed: &mut NonzeroVisitor,
    ) -> Result<Vec<(usize, i64)>> {
        let mut unseen_rows_by_column = Vec::from_iter(self.hidden_columns.iter().map(|&column| (column, 0_i64)));
        if self.training_values.is_empty() && self.hidden_columns.is_empty() {
            data.source.scan_nonzeros(&mut |batch, nonzeros, row_uses| {
                visit_original(batch, nonzeros, row_uses);
                visit_transformed(batch, nonzeros, row_uses)
            })?;
            return Ok(unseen_rows_by_column);
        }
        // The position among all the training rows of the next one that this MPI rank will scan.
        let mut next_training_row = data.rank_rows().train.start;
        let all_feature_positions = Vec::from_iter(0..self.training_values.len());
        let source_columns: indexmap::IndexSet<usize> = self.transforms.source_columns().concat().into_iter().collect();
        data.source.scan_nonzeros(&mut |batch, nonzeros, row_uses| {
            visit_original(batch, nonzeros, row_uses);
            let rows_used_for = |row_use| Vec::from_iter((0..batch.rows).filter(|&row| row_uses[row] == row_use));
            let (train_rows, valid_rows) = (rows_used_for(RowUse::Train), rows_used_for(RowUse::Valid));

            // The validation rows' features are computed as for new data. Those of the training rows are stored.
            let gather_valid_rows = |&column: &usize| (column, nonzeros.to_dense(batch, column).gather(&valid_rows));
            let valid_inputs: FxHashMap<usize, Values> = source_columns.iter().map(gather_valid_rows).collect();
            let valid_output = self.transforms.apply(&all_feature_positions, &|column| &valid_inputs[&column]);
            for (column, total_rows) in &mut unseen_rows_by_column {
                *total_rows += valid_output
                    .rows_with_unseen_level
                    .iter()
                    .find(|(source_column, _)| *source_column == *column)
                    .map_or(0, |(_, rows)| *rows as i64);
            }

            let input_column = |(column, values): (usize, &Values)| match self.is_hidden(column) {
                true => Values::Text { codes: vec![Values::MISSING_CODE; batch.rows], levels: Vec::new() },
                false => values.clone(),
            };
            let feature_column = |(training_values, valid_values): (&QuantisedFeature, &Values)| {
                let mut values = vec![f32::NAN; batch.rows];
                let train_buckets = training_values.row_buckets.iter().skip(next_training_row);
                for (&row, &bucket) in train_rows.iter().zip(train_buckets) {
                    values[row] = training_values.bucket_values[usize::from(bucket)];
                }
                valid_rows.iter().zip(valid_values.floats()).for_each(|(&row, value)| values[row] = value as f32);
                Values::F32(values)
            };
            let mut columns: Vec<Values> = batch.columns.par_iter().enumerate().map(input_column).collect();
            columns.par_extend(self.training_values.par_iter().zip(&valid_output.features).map(feature_column));
            next_training_row += train_rows.len();
            visit_transformed(&Batch { columns, ..*batch }, nonzeros, row_uses)
        })?;
        Ok(unseen_rows_by_column)
    }
}

/// The positions in `columns` of the categorical columns that get target statistics of their own. Those with the most
/// levels come first.
fn select_single_columns(context: &FitContext, columns: &[TrainingColumn]) -> Vec<usize> {
    // A column with too many levels for direct splits qualifies even if it has fewer than the `min_levels` setting.
    let min_levels = (context.settings.min_levels as usize).min(context.max_direct_levels + 1);
    let mut indices = Vec::from_iter(0..columns.len());
    indices.retain(|&index| columns[index].is_categorical() && columns[index].level_count() >= min_levels);
    indices.sort_by_key(|&index| Reverse(columns[index].level_count()));
    let max_features = column_limit_for_rows(SINGLE_COLUMN_FEATURE_LIMITS, context.rows());
    indices.truncate(max_features / context.max_features_per_lookup_table());
    indices
}

/// The combinations that get target statistics, each as positions in `columns`.
fn select_combinations(context: &FitContext, columns: &[TrainingColumn]) -> Vec<Vec<usize>> {
    // If a text column has a normalised copy, only the copy takes part in combinations. Both have the same position in
    // the table, and the copy comes later in `columns`, so it replaces the original in this map.
    let index_by_table_position: FxHashMap<usize, usize> =
        columns.iter().map(|column| column.vocabulary.column).zip(0..).collect();
    let mut eligible_columns = Vec::from_iter(index_by_table_position.into_values());
    eligible_columns.sort_unstable();
    let max_combinations = (max_combination_features(context.rows()) / context.max_features_per_lookup_table())
        .min(context.settings.max_combinations as usize);
    combinations::select(context, columns, &eligible_columns, max_combinations)
}

/// The positions of the fields with these names. A name that is not a feature's is skipped.
fn field_positions<'a>(names: impl IntoIterator<Item = &'a String>, fields: &[Field]) -> Vec<usize> {
    let known = Vec::from_iter(fields.iter().map(|field| field.name.as_str()));
    names.into_iter().filter_map(|name| position_of_name(name, &known).ok()).collect()
}

/// The positions of the categorical columns, and then of the numeric columns that might take part in combinations.
/// Empty if there is no categorical column.
fn columns_to_read(data: &Dataset, params: &TreeParams) -> Vec<usize> {
    let of_kind = |kind| (0..data.features.len()).filter(move |&column| data.features[column].kind == kind);
    let settings = &params.features;
    let mut columns = Vec::from_iter(of_kind(ColumnType::Category));
    if !settings.statistics && !settings.makes_text_features(params.text_columns.as_deref()) {
        return Vec::new();
    }
    let named_text_columns = field_positions(params.text_columns.as_deref().unwrap_or_default(), &data.features);
    // The columns that the user named as text go first, so that they are the last to be cut by the limit below.
    columns.sort_by_key(|column| !named_text_columns.contains(column));
    // `max_order` is the maximum number of columns in a combination.
    let makes_combinations = settings.statistics && settings.max_order > 1;
    let combines_integer_columns = makes_combinations && settings.max_integer_levels > 0;
    if combines_integer_columns && !columns.is_empty() {
        // A feature made from a column with a monotone constraint could break the constraint.
        let constrained = params.monotone.iter().filter(|(_, direction)| *direction != Monotonicity::Unconstrained);
        let monotone = field_positions(constrained.map(|(name, _)| name), &data.features);
        let numbers = of_kind(ColumnType::Boolean).chain(of_kind(ColumnType::Number));
        columns.extend(numbers.filter(|column| !monotone.contains(column)));
    }
    columns.truncate(column_limit_for_rows(INPUT_COLUMN_LIMITS, data.train_targets.len()));
    columns
}

/// The columns of free text: those that the user named, or else those whose values look like text.
fn text_columns<'a>(columns: &'a [TrainingColumn], params: &TreeParams, fields: &[Field]) -> Vec<&'a TrainingColumn> {
    if !params.features.makes_text_features(params.text_columns.as_deref()) {
        return Vec::new();
    }
    let named_columns = params.text_columns.as_ref().map(|names| field_positions(names, fields));
    let is_text = |column: &&TrainingColumn| match &named_columns {
        Some(named_columns) => named_columns.contains(&column.vocabulary.column),
        None => text::has_phrases(column) || text::has_variant_spellings(column),
    };
    columns.iter().filter(|column| column.is_categorical()).filter(is_text).collect()
}

/// Whether fewer than 5% of the column's non-missing values repeat an earlier value.
fn is_id_like(column: &TrainingColumn) -> bool {
    // Code 0 is a missing value.
    let present_count = column.codes.len() - column.rows_per_code()[0] as usize;
    let repeat_count = present_count - column.level_count();
    20 * repeat_count < present_count
}
