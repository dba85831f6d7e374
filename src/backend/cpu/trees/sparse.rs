//! The histograms of sparse features: their nonzeros are summed, and their zeros are what is left.

use rayon::prelude::*;

use super::histogram::Build;
use super::trainer::{Rows, Tables};
use crate::trees::binning::{Feature, SparseBins};
use crate::trees::node::Sum;

/// A node is shared between threads in runs at least this long, each with its own histogram.
const LEAST_SHARED_ROWS: usize = 8192;

/// Adds the nonzeros that are in no bundle's byte. The groups' bins have been emptied, but not the rest.
pub fn add_entries(tables: &Tables, rows: &Rows, builds: Vec<Build>, is_first_page: bool) {
    let (layout, bins) = (&tables.layout, &rows.bins.sparse);
    if layout.sparse().is_empty() {
        return;
    }
    let grouped = layout.groups.iter().map(|group| group.bins as usize).sum::<usize>();
    let counted = usize::from(tables.spec.rules.counts_rows());
    // A run must have more to add than its own histogram takes to empty and to merge.
    let run_rows = (4 * layout.bins * rows.page.rows / bins.entries.len().max(1))
        .max(builds.iter().map(|build| build.ids.len()).sum::<usize>() / rayon::current_num_threads())
        .max(LEAST_SHARED_ROWS);
    builds.into_par_iter().with_max_len(1).for_each(|Build { class, ids, slot }| {
        let (pairs, counts) = slot.split_at_mut(2 * layout.bins);
        let (pairs, counts) = (pairs.as_chunks_mut().0, &mut counts[..counted * layout.bins]);
        if is_first_page {
            pairs[grouped..].fill([0; 2]);
            counts[counted * grouped..].fill(0);
        }
        add(bins, &rows.gradients[class as usize * rows.page.rows..], ids, run_rows, pairs, counts);
    });
}

fn add(
    bins: &SparseBins,
    gradients: &[[i32; 2]],
    ids: &[u32],
    run_rows: usize,
    pairs: &mut [[i64; 2]],
    counts: &mut [i64],
) {
    if ids.len() >= 2 * run_rows {
        let (first, second) = ids.split_at(ids.len() / 2);
        let (mut more_pairs, mut more_counts) = (vec![[0; 2]; pairs.len()], vec![0; counts.len()]);
        rayon::join(
            || add(bins, gradients, first, run_rows, pairs, counts),
            || add(bins, gradients, second, run_rows, &mut more_pairs, &mut more_counts),
        );
        pairs.as_flattened_mut().iter_mut().zip(more_pairs.as_flattened()).for_each(|(total, more)| *total += more);
        counts.iter_mut().zip(more_counts).for_each(|(total, more)| *total += more);
        return;
    }
    for &id in ids {
        let (entries, [gradient, hessian]) = (bins.row(id as usize), gradients[id as usize].map(i64::from));
        for &bin in entries {
            let pair = &mut pairs[bin as usize];
            *pair = [pair[0] + gradient, pair[1] + hessian];
        }
        if !counts.is_empty() {
            entries.iter().for_each(|&bin| counts[bin as usize] += 1);
        }
    }
}

/// For one feature's part of a histogram that was just built, once every row is in it.
#[inline(always)]
pub fn fill_zero(feature: &Feature, total: Sum, pairs: &mut [[i64; 2]], counts: &mut [i64]) {
    let less = |left: [i64; 2], pair: &[i64; 2]| [left[0] - pair[0], left[1] - pair[1]];
    pairs[feature.zero_bin as usize] = pairs.iter().fold([total.gradient, total.hessian], less);
    if !counts.is_empty() {
        counts[feature.zero_bin as usize] = total.rows - counts.iter().sum::<i64>();
    }
}
