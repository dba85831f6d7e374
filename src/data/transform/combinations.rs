//! Chooses the combinations of columns that get statistics, by forward selection on a sample of the training rows.
//!
//! The columns' own effects are first subtracted from the responses. A combination is then chosen if its held-out means
//! predict what is left by more than chance would, and its own effect is subtracted in turn. The candidates with k
//! columns (order k) extend the best candidates with k - 1 columns.

use indexmap::IndexSet;
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::fit::Context;
use super::held_out::Schedule;
use super::responses::{Terms, UNIT};
use super::statistics::{key_count, keys_of, number_keys};
use super::training_columns::TrainingColumn;
use crate::support::random::{Purpose, Stream};
use crate::support::slices::gather;

const SAMPLE_ROWS: usize = 32_768;
/// The limit on the product of one order's candidates, the sample's rows and the terms per row.
const WORK_PER_ORDER: usize = 12 << 20;
const CANDIDATES_PER_ORDER: (usize, usize) = (64, 600);
/// The priors that a candidate is scored with: one for nearly deterministic cells, and one for noisy cells.
const PRIORS: [f64; 2] = [1.0, 16.0];
/// Only this share of a chosen combination's effect is subtracted, since trees gain from several views of one effect.
const SHRINKAGE: f64 = 0.5;
/// The minimum share of the responses' variance that a combination must explain.
const MIN_GAIN: f64 = 2e-4;

/// Ascending positions among the training columns.
type Members = Vec<usize>;

/// How well a candidate's held-out means predict the residuals.
#[derive(Clone, Copy, Default)]
struct Score {
    /// The share of the responses' variance that they explain, once multiplied by `slope`.
    gain: f64,
    /// Their covariance with the residuals, in standard errors.
    significance: f64,
    prior: f64,
    slope: f64,
}

struct Search<'a> {
    columns: &'a [TrainingColumn],
    /// The sampled rows of each column.
    codes: Vec<Vec<u32>>,
    schedule: Schedule,
    residuals: Terms,
    threshold: f64,
    /// The signatures of the ways in which the single columns and the chosen combinations divide the rows.
    partitions: FxHashSet<blake3::Hash>,
    chosen: Vec<Members>,
}

/// Chooses at most `max_combinations` combinations of the `eligible` columns.
pub fn select(
    context: &Context,
    columns: &[TrainingColumn],
    eligible: &[usize],
    max_combinations: usize,
) -> Vec<Members> {
    let max_order = (context.settings.max_order as usize).min(eligible.len());
    if max_order < 2 || max_combinations == 0 {
        return Vec::new();
    }
    let mut search = Search::new(context, columns);
    let responses = search.residuals.clone();
    let budget = (WORK_PER_ORDER / responses.values.len()).clamp(CANDIDATES_PER_ORDER.0, CANDIDATES_PER_ORDER.1);
    let singles = search.ranked(eligible.iter().map(|&column| vec![column]).collect());
    // A second pass removes what the first left of correlated columns' effects.
    for (single, _) in singles.iter().chain(&singles) {
        search.subtract(single, search.score(single, &search.residuals), 1.0);
    }
    let signatures: Vec<_> = singles.par_iter().map(|(single, _)| search.signature(single)).collect();
    search.partitions.extend(signatures);

    let ranked_columns = Vec::from_iter(singles.iter().map(|(single, _)| single[0]));
    let is_allowed = |members: &Members| {
        key_count(members.iter().map(|&member| columns[member].vocabulary.radix())).is_some()
            && context.may_interact(members.iter().map(|&member| columns[member].vocabulary.column))
    };
    let (mut parents, mut tried) = (Vec::<Members>::new(), Vec::new());
    for order in 2..=max_order {
        let extended: Vec<Members> = if order == 2 {
            // Every pair of the best columns comes before any pair with a worse one.
            let pairs_with = |last: usize| extensions(&ranked_columns[last..=last], &ranked_columns[..last]);
            (1..ranked_columns.len()).flat_map(pairs_with).collect()
        } else {
            parents.iter().take(budget).flat_map(|parent| extensions(parent, &ranked_columns)).collect()
        };
        let distinct: IndexSet<Members> = extended.into_iter().filter(is_allowed).collect();
        let ranked = search.ranked(distinct.into_iter().take(budget).collect());
        let quota = (max_combinations - search.chosen.len()).div_ceil(max_order + 1 - order);
        search.choose_greedily(&ranked, quota);
        parents = ranked.into_iter().map(|(members, _)| members).collect();
        tried.extend_from_slice(&parents);
    }

    // Trees cannot combine a category that they do not split on directly. If such categories do interact, it helps to
    // keep more of their combinations than an additive model would, since each is the best fallback for some rows.
    tried.retain(|members| members.iter().all(|&member| columns[member].is_category()));
    let all_fit = tried.len() <= max_combinations;
    tried.retain(|members| members.iter().any(|&member| columns[member].levels() > context.max_direct_levels));
    let taken = search.chosen.iter().filter(|members| tried.contains(members)).count();
    if (all_fit && taken > 0) || taken >= context.settings.fill_after as usize {
        for members in &tried {
            if search.chosen.len() < max_combinations && search.is_useful(search.score(members, &responses)) {
                search.choose(members);
            }
        }
    }
    search.chosen
}

/// `parent` with each one of `columns` that it lacks.
fn extensions(parent: &[usize], columns: &[usize]) -> Vec<Members> {
    let extend = |&column: &usize| {
        let mut members = [parent, &[column]].concat();
        members.sort_unstable();
        members
    };
    columns.iter().filter(|column| !parent.contains(column)).map(extend).collect()
}

impl<'a> Search<'a> {
    fn new(context: &Context, columns: &'a [TrainingColumn]) -> Self {
        let (total_rows, stream) = (context.responses.terms.rows(), Stream::new(0, Purpose::CombinationSample));
        let rows = Vec::from_iter(
            (0..total_rows).filter(|&row| stream.draw(row as u64) % (total_rows as u64) < SAMPLE_ROWS as u64),
        );
        Self {
            columns,
            codes: columns.par_iter().map(|column| gather(&column.codes, &rows)).collect(),
            schedule: Schedule::finest(&context.order.gather(&rows), rows.len(), context.settings.inner_folds as usize),
            residuals: context.responses.terms.gather(&rows),
            threshold: context.settings.combination_threshold,
            partitions: FxHashSet::default(),
            chosen: Vec::new(),
        }
    }

    fn keys(&self, members: &[usize]) -> Vec<u64> {
        keys_of(members.iter().map(|&member| (&self.codes[member][..], self.columns[member].vocabulary.radix())))
    }

    /// The number of cells, and each sampled row's cell.
    fn cells(&self, members: &[usize]) -> (usize, Vec<u32>) {
        let keys = self.keys(members);
        match key_count(members.iter().map(|&member| self.columns[member].vocabulary.radix())) {
            Some(count) if count <= 2 * keys.len() as u64 => {
                (count as usize, keys.into_iter().map(|key| key as u32).collect())
            }
            _ => {
                let (distinct, cells) = number_keys(&keys);
                (distinct.len(), cells)
            }
        }
    }

    /// Equal for two combinations that divide the rows in the same way, such as a code column alone and the same column
    /// with its name column.
    fn signature(&self, members: &[usize]) -> blake3::Hash {
        blake3::hash(bytemuck::cast_slice(&number_keys(&self.keys(members)).1))
    }

    fn score(&self, members: &[usize], terms: &Terms) -> Score {
        #[derive(Clone, Copy, Default)]
        struct Moments {
            products: f64,
            squared_products: f64,
            squared_means: f64,
        }
        let (cell_count, cells) = self.cells(members);
        let mut moments = [Moments::default(); PRIORS.len()];
        self.schedule.visit_cells(terms, cell_count, &cells, |row, sums| {
            let row_terms = terms.row(row);
            let (mut product, mut square) = (0.0, 0.0);
            for (&sum, &term) in sums[1..].iter().zip(&row_terms[1..]) {
                product += sum as f64 * f64::from(term);
                square += sum as f64 * sum as f64;
            }
            for (moments, prior) in moments.iter_mut().zip(PRIORS) {
                let shrink = 1.0 / (sums[0] as f64 + prior * UNIT);
                moments.products += product * shrink;
                moments.squared_products += (product * shrink) * (product * shrink);
                moments.squared_means += f64::from(row_terms[0]) * square * shrink * shrink;
            }
        });
        let total_variance = UNIT * (terms.rows() * (terms.width - 1)) as f64;
        let mut best = Score::default();
        for (moments, prior) in moments.into_iter().zip(PRIORS) {
            let slope = moments.products / moments.squared_means;
            let gain = slope * moments.products / total_variance;
            if slope > 0.0 && gain > best.gain {
                // Each pair of rows in a cell is counted from both sides, which doubles the variance.
                let significance = moments.products / (2.0 * moments.squared_products).sqrt();
                best = Score { gain, significance, prior, slope };
            }
        }
        best
    }

    /// The candidates with their scores, best first.
    fn ranked(&self, candidates: Vec<Members>) -> Vec<(Members, Score)> {
        let scores: Vec<_> = candidates.par_iter().map(|members| self.score(members, &self.residuals)).collect();
        let mut ranked = Vec::from_iter(candidates.into_iter().zip(scores));
        ranked.sort_by(|one, other| other.1.gain.total_cmp(&one.1.gain));
        ranked
    }

    fn is_useful(&self, score: Score) -> bool {
        score.significance >= self.threshold && score.gain >= MIN_GAIN
    }

    /// Takes up to `quota` of the candidates. Each is scored again first, since an earlier choice may already explain
    /// its effect.
    fn choose_greedily(&mut self, ranked: &[(Members, Score)], quota: usize) {
        let useful = Vec::from_iter(ranked.iter().filter(|(_, score)| self.is_useful(*score)).take(4 * quota));
        let end = self.chosen.len() + quota;
        for (members, _) in useful {
            if self.chosen.len() == end {
                break;
            }
            let score = self.score(members, &self.residuals);
            if self.is_useful(score) && self.choose(members) {
                self.subtract(members, score, SHRINKAGE);
            }
        }
    }

    /// Adds a combination unless it repeats one that is already there. Returns whether it did.
    fn choose(&mut self, members: &Members) -> bool {
        let is_new = self.partitions.insert(self.signature(members));
        if is_new {
            self.chosen.push(members.clone());
        }
        is_new
    }

    /// Subtracts `share` of a candidate's held-out predictions from the residuals.
    fn subtract(&mut self, members: &[usize], score: Score, share: f64) {
        if score.gain == 0.0 {
            return;
        }
        let (cell_count, cells) = self.cells(members);
        let (width, mut values) = (self.residuals.width, self.residuals.values.clone());
        self.schedule.visit_cells(&self.residuals, cell_count, &cells, |row, sums| {
            let row_terms = &mut values[row * width..][..width];
            let factor = share * score.slope * f64::from(row_terms[0]) / (sums[0] as f64 + score.prior * UNIT);
            for (term, &sum) in row_terms[1..].iter_mut().zip(&sums[1..]) {
                *term = term.saturating_sub((factor * sum as f64) as i32);
            }
        });
        self.residuals.values = values;
    }
}
