//! The histograms of sparse features: their nonzeros are summed, and their zeros are what is left.

use rayon::prelude::*;

use super::histogram::Build;
use super::trainer::{Rows, Tables};
use crate::trees::binning::{Feature, SparseBins};
use crate::trees::node::Sum;

/// A node is shared between threads in runs at least this long, each with its own histogram.
const LEAST_SHARED_ROWS: usize = 8192;
/// Words that one thread merges at a time.
const MERGED_WORDS: usize = 1 << 14;

/// The most histograms that a step of this many rows takes, beside its nodes' own.
pub fn spare_histograms(rows: usize) -> usize {
    (rows / LEAST_SHARED_ROWS).clamp(1, rayon::current_num_threads()) - 1
}

/// Adds the nonzeros that are in no bundle's byte. The groups' bins have been emptied, but not the rest.
pub fn add_entries(tables: &Tables, rows: &Rows, builds: Vec<Build>, is_first_page: bool, mut spare: &mut [i64]) {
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
    let words = (2 + counted) * layout.bins;
    let room = |build: &Build| {
        let cuts = (build.ids.len() / run_rows).saturating_sub(1).min(spare.len() / words);
        spare.split_off_mut(..cuts * words).unwrap_or_default()
    };
    let rooms = Vec::from_iter(builds.iter().map(room));
    (builds, rooms).into_par_iter().with_max_len(1).for_each(|(Build { class, ids, slot }, room)| {
        let (slot, gradients) = (&mut slot[..words], &rows.gradients[class as usize * rows.page.rows..]);
        if is_first_page {
            slot[2 * grouped..2 * layout.bins].fill(0);
            slot[2 * layout.bins + counted * grouped..].fill(0);
        }
        let runs = ids.par_chunks(ids.len().div_ceil(1 + room.len() / words).max(1));
        let sums = rayon::iter::once(&mut *slot).chain(room.par_chunks_mut(words));
        runs.zip(sums).enumerate().with_max_len(1).for_each(|(run, (ids, sums))| {
            if run > 0 {
                sums.fill(0);
            }
            let (pairs, counts) = sums.split_at_mut(2 * layout.bins);
            add(bins, gradients, ids, pairs.as_chunks_mut().0, counts);
        });
        if !room.is_empty() {
            slot.par_chunks_mut(MERGED_WORDS).enumerate().for_each(|(at, totals)| {
                for more in room.chunks(words) {
                    totals.iter_mut().zip(&more[at * MERGED_WORDS..]).for_each(|(total, more)| *total += more);
                }
            });
        }
    });
}

fn add(bins: &SparseBins, gradients: &[[i32; 2]], ids: &[u32], pairs: &mut [[i64; 2]], counts: &mut [i64]) {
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
