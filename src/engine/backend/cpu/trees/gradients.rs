//! Computes gradients and hessians in two passes. The first computes them as floats and measures their range, and
//! the second quantises them to fixed-point integers and sums them. A [`GradientScale`] holds these statistics for one
//! class, and the factors that convert to fixed point are derived from it.

use multiversion::multiversion;

use super::trainer::{PageState, SharedState};
use super::{CHUNK_ROWS, thread_pool};
use crate::engine::trees::distributed::merge_gradient_scales;
use crate::engine::trees::fixed_point::{self, GradientScale};
use crate::engine::trees::node::Sum;
use crate::objective;
use crate::support::error::Result;
use crate::support::math;

/// Writes every training row's quantised gradient and hessian, and returns each class's statistics. The results of each
/// pass are merged over all MPI ranks. `pages` are the blocks into which the rows are divided.
pub fn compute(shared: &SharedState, pages: &mut [PageState]) -> Result<Vec<GradientScale>> {
    let mut class_statistics = vec![GradientScale::default(); shared.spec.trees_per_round()];
    for PageState { page, margins, gradients, precomputed, .. } in pages.iter_mut().filter(|state| state.page.is_train)
    {
        if shared.spec.loss.objective.is_multiclass() {
            let chunk_rows = thread_pool::chunk_length(page.rows, CHUNK_ROWS);
            let chunks = precomputed.chunks_mut(chunk_rows).enumerate().collect();
            thread_pool::map(chunks, |(index, precomputed)| {
                compute_softmax_terms(margins, page.rows, index * chunk_rows, precomputed)
            });
        }
        run_pass(&mut class_statistics, gradients, |class, first_row_in_page, gradient_pairs| {
            let (margins, precomputed) = (
                &margins[class * page.rows + first_row_in_page..],
                precomputed.get(first_row_in_page..).unwrap_or_default(),
            );
            // The floats are kept until the second pass in the buffer that their integers will overwrite.
            compute_float_gradients(
                shared,
                class,
                page.first_row + first_row_in_page,
                margins,
                precomputed,
                bytemuck::cast_slice_mut(gradient_pairs),
            )
        });
    }
    merge_gradient_scales(&shared.spec.communicator, &mut class_statistics)?;
    let scales: Vec<_> = class_statistics.iter().map(GradientScale::scales).collect();
    for PageState { page, gradients, .. } in pages.iter_mut().filter(|state| state.page.is_train) {
        run_pass(&mut class_statistics, gradients, |class, first_row_in_page, gradient_pairs| {
            quantise_gradients(shared, class, page.first_row + first_row_in_page, scales[class], gradient_pairs)
        });
    }
    merge_gradient_scales(&shared.spec.communicator, &mut class_statistics).map(|()| class_statistics)
}

/// Runs `pass` in parallel on chunks of a page's rows, and merges its results into `class_statistics`. `pass` receives
/// the class, the position in the page of the chunk's first row, and the chunk's gradients.
fn run_pass(
    class_statistics: &mut [GradientScale],
    gradients: &mut [[i32; 2]],
    pass: impl Fn(usize, usize, &mut [[i32; 2]]) -> GradientScale + Sync,
) {
    // `gradients` has all of the page's rows for the first class, then all for the second, and so on.
    let (page_rows, chunk_rows) =
        (gradients.len() / class_statistics.len(), thread_pool::chunk_length(gradients.len(), CHUNK_ROWS));
    let mut chunks = Vec::new();
    for (class, gradient_pairs) in gradients.chunks_mut(page_rows).enumerate() {
        chunks.extend(
            gradient_pairs
                .chunks_mut(chunk_rows)
                .enumerate()
                .map(|(index, gradient_pairs)| (class, index * chunk_rows, gradient_pairs)),
        );
    }
    for (class, chunk_statistics) in
        thread_pool::map(chunks, |(class, first_row, gradient_pairs)| (class, pass(class, first_row, gradient_pairs)))
    {
        class_statistics[class] = class_statistics[class].merge(chunk_statistics);
    }
}

/// For softmax, writes each row's largest margin and its sum of `exp(margin - largest)` over the classes.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl+avx512bw", "x86_64+avx2"))]
fn compute_softmax_terms(margins: &[f32], page_rows: usize, first_row: usize, precomputed: &mut [[f32; 2]]) {
    precomputed.fill([f32::MIN, 0.0]);
    for class_margins in margins.chunks(page_rows) {
        for (terms, &margin) in precomputed.iter_mut().zip(&class_margins[first_row..]) {
            let [max_margin, _] = *terms;
            *terms = [if margin > max_margin { margin } else { max_margin }, 0.0];
        }
    }
    for class_margins in margins.chunks(page_rows) {
        for (terms, &margin) in precomputed.iter_mut().zip(&class_margins[first_row..]) {
            let [max_margin, exp_sum] = *terms;
            *terms = [max_margin, exp_sum + math::exp(margin - max_margin)];
        }
    }
}

/// Computes the weighted float gradients of the training rows from `first_row` on, and measures their range.
/// `precomputed` has each row's softmax terms or its LambdaRank gradient pair. Other objectives do not use it.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl+avx512bw", "x86_64+avx2"))]
fn compute_float_gradients(
    shared: &SharedState,
    class: usize,
    first_row: usize,
    margins: &[f32],
    precomputed: &[[f32; 2]],
    gradient_pairs: &mut [[f32; 2]],
) -> GradientScale {
    let labels = &shared.labels;
    let (loss, batch) = (
        shared.spec.loss,
        objective::GradientInputBatch { margins, labels: &labels.train.labels[first_row..], class, precomputed },
    );
    loss.objective.compute_gradients(loss.parameter, batch, gradient_pairs);
    if labels.is_weighted() {
        (first_row..)
            .zip(gradient_pairs.iter_mut())
            .for_each(|(row, pair)| *pair = pair.map(|value| value * labels.gradient_weight(row)));
    }
    // The size of a typical gradient is estimated as the largest in a small sample, which seldom has an outlier. The
    // sample is the rows with `row & row_mask == row_bits`, where `row_mask + 1` is a power of two.
    let (row_mask, row_bits) = shared.round_input.gradient_scale_sample;
    let is_sample_empty = row_bits > row_mask;
    let typical = if is_sample_empty {
        [0; 2]
    } else {
        let first_sampled_index = (row_bits.wrapping_sub(first_row as u32) & row_mask) as usize;
        largest_magnitudes(gradient_pairs.iter().skip(first_sampled_index).step_by(row_mask as usize + 1))
    };
    GradientScale {
        max_magnitude_bits: largest_magnitudes(gradient_pairs.iter()),
        typical_magnitude_bits: typical,
        ..GradientScale::default()
    }
}

/// The bits of the largest absolute gradient and hessian. Non-negative floats have the same order as their bits.
#[inline(always)]
fn largest_magnitudes<'a>(gradient_pairs: impl Iterator<Item = &'a [f32; 2]>) -> [u32; 2] {
    let mut maxima = [0; 2];
    for pair in gradient_pairs {
        maxima = [maxima[0].max(pair[0].abs().to_bits()), maxima[1].max(pair[1].abs().to_bits())];
    }
    maxima
}

/// Quantises the floats in place with stochastic rounding, and sums the gradients of the rows in the round's subsample.
/// On entry, `gradient_pairs` holds the bits of `f32`s.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl+avx512bw", "x86_64+avx2"))]
fn quantise_gradients(
    shared: &SharedState,
    class: usize,
    first_row: usize,
    scales: [f32; 2],
    gradient_pairs: &mut [[i32; 2]],
) -> GradientScale {
    let SharedState { labels, round_input, spec, .. } = shared;
    let stochastic_rounding_rng = round_input.stochastic_rounding_rng_of(class);
    for (row, pair) in gradient_pairs.iter_mut().enumerate() {
        *pair = fixed_point::quantise(
            bytemuck::cast(*pair),
            scales,
            stochastic_rounding_rng.draw((first_row + row) as u64),
        );
    }
    let is_sampled = |row: usize| {
        spec.subsample_threshold
            .is_none_or(|threshold| round_input.row_sample_rng.draw((first_row + row) as u64) < threshold)
    };
    // With no weights and no sampling, the loop needs no division or random draw, and is a few vector instructions.
    let (has_weights, is_subsampled) = (!labels.train.weights.is_empty(), spec.subsample_threshold.is_some());
    match (has_weights, is_subsampled) {
        (false, false) => sum_sampled_rows(gradient_pairs, |_| true, |_| 1),
        (false, true) => sum_sampled_rows(gradient_pairs, is_sampled, |_| 1),
        (true, _) => sum_sampled_rows(gradient_pairs, is_sampled, |row| labels.observation_count(first_row + row)),
    }
}

/// Sums the gradients, hessians and squared gradients of the sampled rows. `observation_count` gives the number of
/// observations that a row stands for, which is above 1 if its weight is a frequency.
#[inline(always)]
fn sum_sampled_rows(
    gradient_pairs: &[[i32; 2]],
    is_sampled: impl Fn(usize) -> bool,
    observation_count: impl Fn(usize) -> u64,
) -> GradientScale {
    let mut statistics = GradientScale::default();
    for (row, &[gradient, hessian]) in gradient_pairs.iter().enumerate() {
        let one_if_sampled = i32::from(is_sampled(row));
        let (gradient, hessian) = (gradient * one_if_sampled, hessian * one_if_sampled);
        statistics.root_sum = statistics.root_sum
            + Sum { gradient: gradient.into(), hessian: hessian.into(), row_count: one_if_sampled.into() };
        // The gradient's low bits are dropped before it is squared, so that the sum of squares cannot overflow.
        let (square, observations) = (fixed_point::shifted_square(gradient), observation_count(row));
        statistics.squared_gradient_sum += if observations > 1 { square / observations } else { square };
        statistics.observation_count += observations * one_if_sampled as u64;
    }
    statistics
}
