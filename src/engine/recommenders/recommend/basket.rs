//! Fold-in: computes a vector for a user from their items (their *basket*), with the item vectors held fixed.

use std::sync::OnceLock;

use faer::linalg::matmul::matmul;
use faer::linalg::solvers::Solve;
use faer::{Accum, Mat, MatRef, Par, Side};
use rayon::prelude::*;

use super::get_or_compute;
use crate::engine::recommenders::item_weights::{UserItemValues, positive_items};
use crate::engine::recommenders::stored::ModelScalars;
use crate::engine::recommenders::{Factors, StoredModelKind};
use crate::support::error::{Error, Result};

/// The number of items whose outer products are summed in f32 before being added to the f64 total.
const GRAM_BLOCK_ROWS: usize = 4096;
/// The maximum number of partial Gram matrices. It is fixed, so that the total does not depend on the thread count.
const MAX_PARTIAL_GRAMS: usize = 32;
/// The maximum number of basket items that BPR's fold-in uses, and also the maximum number of negative items.
const MAX_BPR_ITEMS: usize = 2048;
const NEWTON_STEPS: usize = 20;
const LINE_SEARCH_STEPS: i32 = 20;
/// BPR: the minimum L2 penalty. With none, the loss has no minimum for a basket that can be ranked perfectly.
const MIN_BPR_L2: f64 = 1e-4;

/// Computes the vector of a user whose basket and its values are in `history`, which must not be empty. `gram_cache`
/// keeps the Gram matrix of `items` from one basket to the next.
pub fn fold_in(
    scalars: &ModelScalars,
    items: &Factors,
    gram_cache: &OnceLock<Mat<f64>>,
    history: UserItemValues,
) -> Result<Vec<f32>> {
    let (basket, values) = history;
    let solution = match scalars.model_kind {
        StoredModelKind::ImplicitAls => {
            let gram = get_or_compute(gram_cache, || gram_matrix(items, scalars.factor_count));
            solve_implicit_als(scalars, items, gram, history)?
        }
        StoredModelKind::ExplicitAls => solve_explicit_als(scalars, items, history)?,
        StoredModelKind::Svd
        | StoredModelKind::Neighbors
        | StoredModelKind::Graph
        | StoredModelKind::Popularity
        | StoredModelKind::BuyAgain => {
            return Ok(items.weighted_sum(basket.iter().copied().zip(values.iter().copied())));
        }
        StoredModelKind::Bpr => {
            solve_bpr(scalars, items, &Vec::from_iter(positive_items(history).map(|(item, _)| item)))?
        }
    };
    let learned_values = solution.col(0).iter().map(|&value| value as f32);
    // If items have biases, the user's learned values are followed by a constant 1, which multiplies the item's bias.
    let has_item_biases = matches!(scalars.model_kind, StoredModelKind::ExplicitAls | StoredModelKind::Bpr);
    let mut vector: Vec<_> = learned_values.chain(has_item_biases.then_some(1.0)).collect();
    vector.resize(items.width, 0.0);
    Ok(vector)
}

/// Solves (YᵀY + Bᵀ(C − I)B + l2·I) x = BᵀCp. Y has the item vectors, B is the basket's rows of Y, and C has their
/// confidences. p is 1, or 0 for an item with negative feedback, such as a return.
fn solve_implicit_als(
    scalars: &ModelScalars,
    items: &Factors,
    gram: &Mat<f64>,
    (basket, values): UserItemValues,
) -> Result<Mat<f64>> {
    let basket_vectors = item_vectors(items, basket, scalars.factor_count);
    let confidence = |row: usize| scalars.alpha * f64::from(values[row].abs());
    let weighted_vectors = Mat::from_fn(basket_vectors.nrows(), basket_vectors.ncols(), |row, column| {
        (confidence(row) - 1.0) * basket_vectors[(row, column)]
    });
    let targets = Mat::from_fn(basket.len(), 1, |row, _| if values[row] > 0.0 { confidence(row) } else { 0.0 });
    solve(
        gram + transposed_product(&basket_vectors, &weighted_vectors),
        scalars.l2,
        &transposed_product(&basket_vectors, &targets),
    )
}

/// Ridge regression on the rating minus the mean rating and the item's bias. The user's bias is fitted along with the
/// factors, as the coefficient of the items' column of ones.
fn solve_explicit_als(scalars: &ModelScalars, items: &Factors, (basket, ratings): UserItemValues) -> Result<Mat<f64>> {
    // `l2` applies on the scale of training, where the ratings were divided by `rating_divisor` and so the factors by
    // its square root. The items' factors are therefore divided by that root before solving. The residuals stay in
    // rating units, which makes the solution `rating_divisor` times that of training. That is right for the user's
    // bias, but the user's factors need only the root, so they are divided by it afterwards.
    let column_scale = |column| if column < scalars.factor_count { scalars.rating_divisor.sqrt() } else { 1.0 };
    // An item's vector has its factors, then a constant 1, and then its bias.
    let stored_vectors = item_vectors(items, basket, scalars.factor_count + 1);
    let basket_vectors = Mat::from_fn(stored_vectors.nrows(), stored_vectors.ncols(), |row, column| {
        stored_vectors[(row, column)] / column_scale(column)
    });
    let mean_rating = scalars.score_offset;
    let item_bias = |row: usize| f64::from(items.row(basket[row] as usize)[scalars.factor_count + 1]);
    let residuals = Mat::from_fn(basket.len(), 1, |row, _| f64::from(ratings[row]) - mean_rating - item_bias(row));
    let solution = solve(
        transposed_product(&basket_vectors, &basket_vectors),
        scalars.l2,
        &transposed_product(&basket_vectors, &residuals),
    )?;
    Ok(Mat::from_fn(solution.nrows(), 1, |column, _| solution[(column, 0)] / column_scale(column)))
}

/// Minimises the mean of BPR's loss, −ln σ(positive score − negative score), plus l2·|x|²/2, by Newton's method. The
/// negatives are evenly spaced over the catalogue, and each is paired with every basket item.
fn solve_bpr(scalars: &ModelScalars, items: &Factors, basket: &[u32]) -> Result<Mat<f64>> {
    let (factor_count, l2) = (scalars.factor_count, scalars.l2.max(MIN_BPR_L2));
    let negatives: Vec<_> = (0..items.rows() as u32).filter(|item| basket.binary_search(item).is_err()).collect();
    let (sampled_basket, sampled_negatives) = (evenly_spaced(basket), evenly_spaced(&negatives));
    let mut vector = Mat::zeros(factor_count, 1);
    if negatives.is_empty() {
        return Ok(vector);
    }
    let [basket_vectors, negative_vectors] =
        [&sampled_basket, &sampled_negatives].map(|rows| item_vectors(items, rows, factor_count));
    // The loss is a mean over every pair of a basket item and a negative item.
    let pair_weight = 1.0 / (basket_vectors.nrows() * negative_vectors.nrows()) as f64;
    // The score of each basket item (a row) minus the score of each negative item (a column).
    let margins = |vector: &Mat<f64>| {
        let item_bias = |item: u32| f64::from(items.row(item as usize)[factor_count]);
        let (basket_scores, negative_scores) = (&basket_vectors * vector, &negative_vectors * vector);
        Mat::from_fn(basket_vectors.nrows(), negative_vectors.nrows(), |i, j| {
            basket_scores[(i, 0)] + item_bias(sampled_basket[i])
                - negative_scores[(j, 0)]
                - item_bias(sampled_negatives[j])
        })
    };
    let loss = |vector: &Mat<f64>| {
        // −ln σ(margin), in a form that cannot overflow.
        pair_weight * map_entries(&margins(vector), |margin| (-margin).max(0.0) + (-margin.abs()).exp().ln_1p()).sum()
            + l2 / 2.0 * vector.squared_norm_l2()
    };
    let row_sums = |matrix: MatRef<f64>| Mat::from_fn(matrix.nrows(), 1, |row, _| matrix.row(row).sum());
    let weighted_gram = |rows: &Mat<f64>, weights: Mat<f64>| {
        transposed_product(
            rows,
            &Mat::from_fn(rows.nrows(), factor_count, |row, column| weights[(row, 0)] * rows[(row, column)]),
        )
    };

    for _ in 0..NEWTON_STEPS {
        let wrong_order_probability = map_entries(&margins(&vector), |margin| 1.0 / (1.0 + margin.exp()));
        let (gradient_weights, hessian_weights) = (
            map_entries(&wrong_order_probability, |probability| pair_weight * probability),
            map_entries(&wrong_order_probability, |probability| pair_weight * probability * (1.0 - probability)),
        );
        let minus_gradient = transposed_product(&basket_vectors, &row_sums(gradient_weights.as_ref()))
            - transposed_product(&negative_vectors, &row_sums(gradient_weights.transpose()))
            - &vector * faer::Scale(l2);
        let basket_negative_term = transposed_product(&basket_vectors, &(&hessian_weights * &negative_vectors));
        let hessian = weighted_gram(&basket_vectors, row_sums(hessian_weights.as_ref()))
            + weighted_gram(&negative_vectors, row_sums(hessian_weights.transpose()))
            - &basket_negative_term
            - basket_negative_term.transpose();
        let (step, current_loss) = (solve(hessian, l2, &minus_gradient)?, loss(&vector));
        // Backtracking line search, because a full Newton step can overshoot where the loss is nearly linear.
        let mut candidates =
            (0..LINE_SEARCH_STEPS).map(|halvings| &vector + &step * faer::Scale(0.5_f64.powi(halvings)));
        match candidates.find(|next| loss(next) < current_loss - 1e-12) {
            Some(next) => vector = next,
            None => break,
        }
    }
    Ok(vector)
}

/// At most [`MAX_BPR_ITEMS`] of `items`, taken at equal intervals.
fn evenly_spaced(items: &[u32]) -> Vec<u32> {
    let count = items.len().min(MAX_BPR_ITEMS);
    (0..count).map(|step| items[step * items.len() / count]).collect()
}

fn map_entries(matrix: &Mat<f64>, change: impl Fn(f64) -> f64) -> Mat<f64> {
    Mat::from_fn(matrix.nrows(), matrix.ncols(), |row, column| change(matrix[(row, column)]))
}

/// The first `columns` values of the vectors of the items at `rows`.
fn item_vectors(items: &Factors, rows: &[u32], columns: usize) -> Mat<f64> {
    Mat::from_fn(rows.len(), columns, |row, column| items.row(rows[row] as usize)[column].into())
}

/// `left`ᵀ · `right`.
fn transposed_product(left: &Mat<f64>, right: &Mat<f64>) -> Mat<f64> {
    left.transpose() * right
}

/// YᵀY over the first `factor_count` columns.
fn gram_matrix(items: &Factors, factor_count: usize) -> Mat<f64> {
    let chunk_length = items.rows().div_ceil(MAX_PARTIAL_GRAMS).max(GRAM_BLOCK_ROWS) * items.width;
    let partial_grams = items.values.par_chunks(chunk_length).map(|chunk| {
        let (mut total, mut block) =
            (Mat::<f64>::zeros(factor_count, factor_count), Mat::<f32>::zeros(factor_count, factor_count));
        for rows in chunk.chunks(GRAM_BLOCK_ROWS * items.width) {
            let rows =
                MatRef::from_row_major_slice(rows, rows.len() / items.width, items.width).subcols(0, factor_count);
            matmul(&mut block, Accum::Replace, rows.transpose(), rows, 1.0, Par::Seq);
            total += Mat::from_fn(factor_count, factor_count, |row, column| f64::from(block[(row, column)]));
        }
        total
    });
    partial_grams
        .collect::<Vec<_>>()
        .into_iter()
        .fold(Mat::zeros(factor_count, factor_count), |total, partial| total + partial)
}

/// Solves (`system` + l2·I) x = `right_hand_side` by Cholesky factorization. With little or no `l2` the system can
/// be singular, as when there are more factors than items, so the penalty is raised to just above the system's rounding
/// error. Each attempt raises it to a larger fraction of the largest diagonal entry, until the factorization succeeds.
fn solve(system: Mat<f64>, l2: f64, right_hand_side: &Mat<f64>) -> Result<Mat<f64>> {
    let max_diagonal =
        system.diagonal().column_vector().iter().fold(1e-30, |max_diagonal, &value| value.max(max_diagonal));
    let solution = [1e-6, 1e-4, 1e-2].into_iter().find_map(|relative_penalty| {
        let ridge =
            Mat::<f64>::identity(system.nrows(), system.ncols()) * faer::Scale(l2.max(relative_penalty * max_diagonal));
        Some((&system + ridge).llt(Side::Lower).ok()?.solve(right_hand_side))
    });
    solution.ok_or_else(|| Error::input("the model's factors are too large to fit a basket to. Train with a higher l2"))
}
