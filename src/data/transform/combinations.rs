//! Chooses the combinations of columns (feature crosses) that get target statistics (target encoding). It uses forward
//! selection on a sample of the training rows.
//!
//! Each single column's effect is first subtracted from the responses (the centred targets), which leaves residuals. A
//! combination is then chosen if its held-out means predict the residuals significantly better than chance, and its own
//! effect is subtracted in turn. A combination's *order* is its number of columns. The candidates of order k extend the
//! best candidates of order k - 1.

use indexmap::IndexSet;
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::fit::FitContext;
use super::out_of_fold_sums::HoldoutScheme;
use super::responses::{FIXED_POINT_ONE, FixedPointTerms};
use super::statistics::{index_distinct_keys, mixed_radix_keys, possible_key_count};
use super::training_columns::TrainingColumn;
use crate::support::random::{Purpose, Stream};
use crate::support::slices::gather;

const SAMPLE_ROWS: usize = 32_768;
/// Limits the time spent on each order. It bounds the number of candidates, times the sampled rows, times the terms
/// (weight and responses) in each row.
const WORK_PER_ORDER: usize = 12 << 20;
/// The range to which the limit on the number of candidates of one order is clamped.
const CANDIDATES_PER_ORDER: (usize, usize) = (64, 600);
/// A *cell* is one combination of the columns' levels. These are the prior weights, in rows, that shrink a cell's mean
/// towards zero. A candidate is scored with each: the first suits nearly deterministic cells, and the second noisy
/// ones.
const PRIORS: [f64; 2] = [1.0, 16.0];
/// Only this fraction of a chosen combination's effect is subtracted. Other combinations that capture the same effect
/// can then be chosen too, which helps the trees.
const SUBTRACTED_FRACTION: f64 = 0.5;
/// The minimum fraction of the responses' variance that a combination must explain.
const MIN_EXPLAINED_FRACTION: f64 = 2e-4;
/// To choose n combinations of one order, at most n times this many of the best candidates are tried.
const TRIES_PER_CHOICE: usize = 4;

/// A combination of columns, as ascending positions among the training columns.
type Combination = Vec<usize>;

/// How well a candidate's held-out means predict the residuals. A row's held-out mean is the mean residual of other
/// rows in its cell.
#[derive(Clone, Copy, Default)]
struct Score {
    /// The fraction of the responses' variance that the means explain, once multiplied by `slope`.
    explained_fraction: f64,
    /// The means' covariance with the residuals, in standard errors.
    significance: f64,
    /// The prior weight, from `PRIORS`, that explained the most variance.
    prior: f64,
    /// The least-squares slope of the residuals on the means.
    slope: f64,
}

struct CombinationSearch<'a> {
    columns: &'a [TrainingColumn],
    /// For each column, the level code of each sampled row.
    codes: Vec<Vec<u32>>,
    /// Decides which other rows each sampled row's held-out mean is computed from.
    holdout: HoldoutScheme,
    /// Each sampled row's *terms*, in fixed point: its weight, and then its weighted residual for each response.
    residuals: FixedPointTerms,
    /// The minimum significance of a chosen combination.
    min_significance: f64,
    /// For each single column and each chosen combination, a hash of how it partitions the rows.
    partition_hashes: FxHashSet<blake3::Hash>,
    chosen: Vec<Combination>,
}

/// Chooses at most `max_combinations` combinations. `eligible_columns` are the positions in `columns` that they may
/// use.
pub fn select(
    context: &FitContext,
    columns: &[TrainingColumn],
    eligible_columns: &[usize],
    max_combinations: usize,
) -> Vec<Combination> {
    let max_order = (context.settings.max_order as usize).min(eligible_columns.len());
    if max_order < 2 || max_combinations == 0 {
        return Vec::new();
    }
    let mut search = CombinationSearch::new(context, columns);
    // No effect has been subtracted yet, so the residuals are still the responses.
    let responses = search.residuals.clone();
    let max_candidates =
        (WORK_PER_ORDER / responses.values.len()).clamp(CANDIDATES_PER_ORDER.0, CANDIDATES_PER_ORDER.1);
    let ranked_columns = search.subtract_single_column_effects(eligible_columns);

    let is_allowed = |combination: &Combination| {
        // A key packs a row's level codes in the combination's columns into one number.
        let code_counts = combination.iter().map(|&column| columns[column].vocabulary.code_count());
        let keys_fit_in_64_bits = possible_key_count(code_counts).is_some();
        let positions_in_table = combination.iter().map(|&column| columns[column].vocabulary.column);
        keys_fit_in_64_bits && context.may_interact(positions_in_table)
    };
    let (mut previous_order_candidates, mut scored_candidates) = (Vec::<Combination>::new(), Vec::new());
    for order in 2..=max_order {
        let candidates: Vec<Combination> = if order == 2 {
            // Each column in turn is paired with every better column, so the pairs of the best columns come first.
            let pairs_with_better_columns = |rank: usize| extensions(&[ranked_columns[rank]], &ranked_columns[..rank]);
            (1..ranked_columns.len()).flat_map(pairs_with_better_columns).collect()
        } else {
            previous_order_candidates
                .iter()
                .take(max_candidates)
                .flat_map(|parent| extensions(parent, &ranked_columns))
                .collect()
        };
        let distinct: IndexSet<Combination> = candidates.into_iter().filter(is_allowed).collect();
        let ranked_candidates = search.rank_candidates(distinct.into_iter().take(max_candidates).collect());
        // The combinations still to be chosen are shared equally among the remaining orders.
        let remaining_orders = max_order + 1 - order;
        let quota = (max_combinations - search.chosen.len()).div_ceil(remaining_orders);
        search.choose_greedily(&ranked_candidates, quota);
        previous_order_candidates = ranked_candidates.into_iter().map(|(combination, _)| combination).collect();
        scored_candidates.extend_from_slice(&previous_order_candidates);
    }
    search.add_high_cardinality_extras(context, scored_candidates, &responses, max_combinations);
    search.chosen
}

/// The combinations that are made by adding one of `columns` to `parent`.
fn extensions(parent: &[usize], columns: &[usize]) -> Vec<Combination> {
    let extend = |&column: &usize| {
        let mut combination = [parent, &[column]].concat();
        combination.sort_unstable();
        combination
    };
    columns.iter().filter(|column| !parent.contains(column)).map(extend).collect()
}

impl<'a> CombinationSearch<'a> {
    fn new(context: &FitContext, columns: &'a [TrainingColumn]) -> Self {
        let fixed_seed = 0;
        let random_stream = Stream::new(fixed_seed, Purpose::CombinationSample);
        let total_rows = context.responses.terms.rows();
        // Each row is sampled with probability `SAMPLE_ROWS / total_rows`.
        let is_sampled = |&row: &usize| random_stream.draw(row as u64) % (total_rows as u64) < SAMPLE_ROWS as u64;
        let rows = Vec::from_iter((0..total_rows).filter(is_sampled));
        Self {
            columns,
            codes: columns.par_iter().map(|column| gather(&column.codes, &rows)).collect(),
            holdout: HoldoutScheme::leave_one_out_if_independent(
                &context.row_dependence.gather(&rows),
                rows.len(),
                context.settings.inner_folds as usize,
            ),
            residuals: context.responses.terms.gather(&rows),
            min_significance: context.settings.combination_threshold,
            partition_hashes: FxHashSet::default(),
            chosen: Vec::new(),
        }
    }

    /// Subtracts each of these columns' own effects from the residuals, and records how each partitions the rows.
    /// Returns the columns, with the most predictive first.
    fn subtract_single_column_effects(&mut self, columns: &[usize]) -> Vec<usize> {
        let single_columns = self.rank_candidates(columns.iter().map(|&column| vec![column]).collect());
        // There are two passes. With correlated columns, one pass would leave some of their effects in the residuals.
        for (single_column, _) in single_columns.iter().chain(&single_columns) {
            self.subtract_effect(single_column, self.score(single_column, &self.residuals), /* fraction */ 1.0);
        }
        let partition_hashes: Vec<_> =
            single_columns.par_iter().map(|(single_column, _)| self.partition_hash(single_column)).collect();
        self.partition_hashes.extend(partition_hashes);
        single_columns.iter().map(|(single_column, _)| single_column[0]).collect()
    }

    /// Chooses more of the `candidates` that include a high-cardinality column, if forward selection showed that such
    /// columns interact. A column is high-cardinality if it has more than `max_direct_levels` levels.
    ///
    /// Trees see only such a column's statistics, so they cannot learn its interactions by themselves. Overlapping
    /// combinations then help, since each is the best fallback for some rows. So the candidates are scored against the
    /// `responses`, not the residuals.
    fn add_high_cardinality_extras(
        &mut self,
        context: &FitContext,
        mut candidates: Vec<Combination>,
        responses: &FixedPointTerms,
        max_combinations: usize,
    ) {
        let columns = self.columns;
        candidates.retain(|combination| combination.iter().all(|&column| columns[column].is_categorical()));
        let all_categorical_candidates_fit = candidates.len() <= max_combinations;
        let is_high_cardinality = |&column: &usize| columns[column].level_count() > context.max_direct_levels;
        candidates.retain(|combination| combination.iter().any(is_high_cardinality));

        // Forward selection must already have chosen `fill_after` of these candidates. If there is room for all the
        // categorical candidates, one is enough.
        let already_chosen_count = self.chosen.iter().filter(|combination| candidates.contains(combination)).count();
        let should_add_extras = already_chosen_count >= context.settings.fill_after as usize
            || (all_categorical_candidates_fit && already_chosen_count > 0);
        if !should_add_extras {
            return;
        }
        for combination in &candidates {
            if self.chosen.len() < max_combinations && self.is_useful(self.score(combination, responses)) {
                self.choose(combination);
            }
        }
    }

    /// Each sampled row's level codes in the combination's columns, packed into one number.
    fn keys(&self, combination: &[usize]) -> Vec<u64> {
        mixed_radix_keys(
            combination.iter().map(|&column| (&self.codes[column][..], self.columns[column].vocabulary.code_count())),
        )
    }

    /// Returns the number of cells, and the index of each sampled row's cell.
    fn cells(&self, combination: &[usize]) -> (usize, Vec<u32>) {
        let keys = self.keys(combination);
        match possible_key_count(combination.iter().map(|&column| self.columns[column].vocabulary.code_count())) {
            // With few possible keys, each key serves as its own cell index, which saves a hash table.
            Some(count) if count <= 2 * keys.len() as u64 => {
                (count as usize, keys.into_iter().map(|key| key as u32).collect())
            }
            _ => {
                let (distinct, row_cells) = index_distinct_keys(&keys);
                (distinct.len(), row_cells)
            }
        }
    }

    /// Returns a hash that is equal for two combinations that partition the rows in the same way. For example,
    /// `product_id` alone has the same hash as `product_id` with `product_name`.
    fn partition_hash(&self, combination: &[usize]) -> blake3::Hash {
        let (_, row_cells) = index_distinct_keys(&self.keys(combination));
        blake3::hash(bytemuck::cast_slice(&row_cells))
    }

    /// Scores how well the combination predicts `terms`, which are either the residuals or the original responses.
    fn score(&self, combination: &[usize], terms: &FixedPointTerms) -> Score {
        /// Sums over the rows.
        #[derive(Clone, Copy, Default)]
        struct Moments {
            /// The sum of each row's *product*, which is its held-out mean times its weighted residual.
            products: f64,
            squared_products: f64,
            /// The sum of each row's weight times its squared held-out mean.
            squared_means: f64,
        }
        let (cell_count, row_cells) = self.cells(combination);
        let mut moments = [Moments::default(); PRIORS.len()];
        self.holdout.visit_held_out_cell_sums(terms, cell_count, &row_cells, |row, sums| {
            // `sums` adds up the terms of other rows in this row's cell. In both it and `row_terms`, element 0 is the
            // weight, and the rest are weighted residuals.
            let row_terms = terms.row(row);
            let (mut sum_times_residual, mut squared_sum) = (0.0, 0.0);
            for (&sum, &term) in sums[1..].iter().zip(&row_terms[1..]) {
                sum_times_residual += sum as f64 * f64::from(term);
                squared_sum += sum as f64 * sum as f64;
            }
            for (moments, prior) in moments.iter_mut().zip(PRIORS) {
                // Multiplying by this turns a cell's sum into its mean, shrunk by the prior.
                let sum_to_mean = 1.0 / (sums[0] as f64 + prior * FIXED_POINT_ONE);
                moments.products += sum_times_residual * sum_to_mean;
                moments.squared_products += (sum_times_residual * sum_to_mean) * (sum_times_residual * sum_to_mean);
                moments.squared_means += f64::from(row_terms[0]) * squared_sum * sum_to_mean * sum_to_mean;
            }
        });
        // The responses were scaled to a mean variance of 1.
        let response_count = terms.terms_per_row - 1;
        let total_sum_of_squares = FIXED_POINT_ONE * (terms.rows() * response_count) as f64;
        let mut best = Score::default();
        for (moments, prior) in moments.into_iter().zip(PRIORS) {
            let slope = moments.products / moments.squared_means;
            let explained_fraction = slope * moments.products / total_sum_of_squares;
            if slope > 0.0 && explained_fraction > best.explained_fraction {
                // Each pair of rows in a cell is counted from both sides, which doubles the variance.
                let significance = moments.products / (2.0 * moments.squared_products).sqrt();
                best = Score { explained_fraction, significance, prior, slope };
            }
        }
        best
    }

    /// The candidates with their scores, best first.
    fn rank_candidates(&self, candidates: Vec<Combination>) -> Vec<(Combination, Score)> {
        let scores: Vec<_> =
            candidates.par_iter().map(|combination| self.score(combination, &self.residuals)).collect();
        let mut ranked_candidates = Vec::from_iter(candidates.into_iter().zip(scores));
        ranked_candidates.sort_by(|(_, one), (_, other)| other.explained_fraction.total_cmp(&one.explained_fraction));
        ranked_candidates
    }

    fn is_useful(&self, score: Score) -> bool {
        score.significance >= self.min_significance && score.explained_fraction >= MIN_EXPLAINED_FRACTION
    }

    /// Chooses up to `quota` combinations from the best of the useful candidates. Each is scored again first, since an
    /// earlier choice may already explain its effect.
    fn choose_greedily(&mut self, ranked_candidates: &[(Combination, Score)], quota: usize) {
        let useful_candidates = Vec::from_iter(
            ranked_candidates.iter().filter(|(_, score)| self.is_useful(*score)).take(TRIES_PER_CHOICE * quota),
        );
        let max_chosen_count = self.chosen.len() + quota;
        for (combination, _) in useful_candidates {
            if self.chosen.len() == max_chosen_count {
                break;
            }
            let score = self.score(combination, &self.residuals);
            if self.is_useful(score) && self.choose(combination) {
                self.subtract_effect(combination, score, SUBTRACTED_FRACTION);
            }
        }
    }

    /// Adds a combination unless it partitions the rows just as a single column or a chosen combination does. Returns
    /// whether it was added.
    fn choose(&mut self, combination: &Combination) -> bool {
        let is_new = self.partition_hashes.insert(self.partition_hash(combination));
        if is_new {
            self.chosen.push(combination.clone());
        }
        is_new
    }

    /// Subtracts `fraction` of a candidate's held-out predictions from the residuals.
    fn subtract_effect(&mut self, combination: &[usize], score: Score, fraction: f64) {
        if score.explained_fraction == 0.0 {
            return;
        }
        let (cell_count, row_cells) = self.cells(combination);
        let (terms_per_row, mut values) = (self.residuals.terms_per_row, self.residuals.values.clone());
        self.holdout.visit_held_out_cell_sums(&self.residuals, cell_count, &row_cells, |row, sums| {
            // In both `row_terms` and `sums`, element 0 is the weight.
            let row_terms = &mut values[row * terms_per_row..][..terms_per_row];
            let prediction_per_sum =
                fraction * score.slope * f64::from(row_terms[0]) / (sums[0] as f64 + score.prior * FIXED_POINT_ONE);
            for (term, &sum) in row_terms[1..].iter_mut().zip(&sums[1..]) {
                *term = term.saturating_sub((prediction_per_sum * sum as f64) as i32);
            }
        });
        self.residuals.values = values;
    }
}
