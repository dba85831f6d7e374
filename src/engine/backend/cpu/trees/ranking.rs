//! Computes LambdaRank's gradients, by sorting each query's rows by margin. Each row's gradient pair is written to
//! `PageState::precomputed`, from where `gradients.rs` takes it to be weighted and quantised.

use rayon::prelude::*;

use super::trainer::{PageState, SharedState};
use crate::engine::metrics::{GroundTruth, concatenate_pages};
use crate::engine::trees::lambdarank;

/// `pages` are the blocks of training rows. `sort_keys` and `sorted_gradients` are scratch buffers with an element for
/// each row.
pub fn compute_lambda_gradients(
    shared: &SharedState,
    pages: &mut [PageState],
    sort_keys: &mut [u64],
    sorted_gradients: &mut [[f32; 2]],
) {
    let GroundTruth { queries, labels, .. } = &shared.labels.train;
    let margins = concatenate_pages(&Vec::from_iter(pages.iter().map(|state| &state.margins[..])));
    let query_buffers =
        queries.split_by_query(sort_keys).into_par_iter().zip(queries.split_by_query(sorted_gradients)).enumerate();
    query_buffers.for_each(|(query, (sort_keys, gradients))| {
        queries.sort_by_margin(query, &margins, sort_keys);
        let margins_and_labels = sort_keys.iter().map(|&key| row_of_key(key)).map(|row| [margins[row], labels[row]]);
        lambdarank::compute_query_gradients(
            &Vec::from_iter(margins_and_labels),
            &queries.discounts,
            shared.labels.ideal_dcgs[query],
            gradients,
        );
    });
    // `sorted_gradients` is in the order of `sort_keys`. Scatter it back to row order.
    let page_rows = pages[0].page.rows;
    for (row, &gradient) in sort_keys.iter().map(|&key| row_of_key(key)).zip(&*sorted_gradients) {
        pages[row / page_rows].precomputed[row % page_rows] = gradient;
    }
}

/// The low 32 bits of a sort key are the row's index among the training rows.
fn row_of_key(key: u64) -> usize {
    key as u32 as usize
}
