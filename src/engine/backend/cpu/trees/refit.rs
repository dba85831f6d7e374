//! Refits leaf values: groups the round's sampled rows by leaf, and computes each leaf's value from its residuals.

use super::trainer::{PageState, SharedState};
use super::{split_by_lengths, update};
use crate::engine::trees::distributed::best_leaf_values;
use crate::engine::trees::refit::RefitTree;
use crate::support::error::Result;

/// `pages` are the blocks of training rows. `grouped_rows` is scratch space with an entry for each row: the bits of its
/// `f32` residual, then its index in the data set.
pub fn refit(shared: &mut SharedState, pages: &mut [PageState], grouped_rows: &mut [[u32; 2]]) -> Result<()> {
    let tree = RefitTree::tag_leaves(&mut shared.nodes);
    // Each leaf's value is now a tag that identifies the leaf. Adding the tree to zeros, with `leaf_tags` standing in
    // for the margins, therefore gives each row the tag of its leaf.
    let swap_tags_and_margins = |pages: &mut [PageState]| {
        pages.iter_mut().for_each(|state| std::mem::swap(&mut state.margins, &mut state.leaf_tags))
    };
    pages.iter_mut().for_each(|state| state.leaf_tags.fill(0.0));
    swap_tags_and_margins(pages);
    update::add_trees(shared, pages);
    swap_tags_and_margins(pages);

    let SharedState { spec, round_input, labels, nodes, .. } = shared;
    let is_sampled = |dataset_row: usize| {
        spec.subsample_threshold.is_none_or(|threshold| round_input.row_sample_rng.draw(dataset_row as u64) < threshold)
    };
    let sampled_rows = || {
        let rows =
            pages.iter().flat_map(|state| state.page.row_range().zip(state.leaf_tags.iter().zip(state.margins.iter())));
        rows.filter(|&(dataset_row, _)| is_sampled(dataset_row))
            .map(|(dataset_row, (&tag, &margin))| (dataset_row, RefitTree::leaf_of_tag(tag), margin))
    };
    let mut row_counts = vec![0; tree.node_count()];
    sampled_rows().for_each(|(_, leaf, _)| row_counts[leaf] += 1);
    let mut rows_by_leaf = split_by_lengths(grouped_rows, row_counts.iter().copied());
    // A counting sort: each leaf's slice is filled from its end.
    sampled_rows().for_each(|(dataset_row, leaf, margin)| {
        row_counts[leaf] -= 1;
        rows_by_leaf[leaf][row_counts[leaf]] =
            [(labels.train.labels[dataset_row] - margin).to_bits(), dataset_row as u32];
    });
    let optimal_leaf_values = best_leaf_values(
        spec,
        rows_by_leaf,
        |&[residual_bits, _]| f32::from_bits(residual_bits),
        |&[_, dataset_row]| labels.train.fixed_point_weight(dataset_row as usize),
    )?;
    tree.set_leaf_values(nodes, &optimal_leaf_values, spec);
    Ok(())
}
