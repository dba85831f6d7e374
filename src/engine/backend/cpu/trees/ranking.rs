//! LambdaRank: sorts each query's rows by margin, and writes their gradients to their pages' `norms`.

use rayon::prelude::*;

use super::trainer::{PageState, Tables};
use crate::engine::metrics::{GroundTruth, concatenate_pages};
use crate::engine::trees::lambdas;

/// `pages` are the training pages. `keys` and `grouped` are scratch buffers with an element for each row.
pub fn lambdas(tables: &Tables, pages: &mut [PageState], keys: &mut [u64], grouped: &mut [[f32; 2]]) {
    let GroundTruth { queries, labels, .. } = &tables.labels.train;
    let margins = concatenate_pages(&Vec::from_iter(pages.iter().map(|rows| &rows.margins[..])));
    let query_buffers = queries.split_by_query(keys).into_par_iter().zip(queries.split_by_query(grouped)).enumerate();
    query_buffers.for_each(|(query, (keys, pairs))| {
        queries.rank(query, &margins, keys);
        // The low 32 bits of a sort key are the row's position.
        let ranked = keys.iter().map(|&key| key as u32 as usize).map(|row| [margins[row], labels[row]]);
        lambdas::of_query(&Vec::from_iter(ranked), &queries.discounts, tables.labels.ideals[query], pairs);
    });
    let page_rows = pages[0].page.rows;
    for (row, &pair) in keys.iter().map(|&key| key as u32 as usize).zip(&*grouped) {
        pages[row / page_rows].norms[row % page_rows] = pair;
    }
}
