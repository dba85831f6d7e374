//! Sums gradients by bin.
//!
//! A block of a node's rows is first gathered into a small buffer: those loads do not depend on
//! each other, so their cache misses overlap. Then four features at a time are added from it, so
//! that their bins stay in the first-level cache. A gradient and its hessian take one vector add.

use multiversion::multiversion;
use rayon::prelude::*;

use super::trainer::{Rows, Tables, TaskSlots};
use super::{carve, sparse};
use crate::trees::binning::Group;
use crate::trees::node::Task;

const BLOCK_ROWS: usize = 512;
/// A node is shared between threads in runs at least this long, each with its own histogram.
const LEAST_SHARED_ROWS: usize = 8192;

/// Adds a page's rows to the tasks' slots, emptying them first for the first page.
pub fn build(tables: &Tables, rows: &Rows, tasks: &[Task], slots: Vec<TaskSlots>, is_first_page: bool) {
    let mut builds = Vec::new();
    for (task, slots) in tasks.iter().zip(slots) {
        let sides = task.built_sides(&tables.nodes[task.parent as usize]);
        let lane = &rows.order[task.class as usize % tables.spec.lanes * rows.page.rows..];
        for (side, slot) in sides.into_iter().zip(slots).filter_map(|(side, slot)| side.zip(slot)) {
            let [begin, end] = rows.ranges[task.children as usize + side];
            builds.push((task.class, &lane[begin as usize..end as usize], slot));
        }
    }
    let layout = &tables.layout;
    let (built_rows, threads) =
        (builds.iter().map(|(_, ids, _)| ids.len()).sum::<usize>(), rayon::current_num_threads());
    let run_rows = (layout.groups.len() * built_rows / (3 * threads)).max(LEAST_SHARED_ROWS);

    builds.into_par_iter().with_max_len(1).for_each(|(class, ids, slot)| {
        if is_first_page {
            slot.fill(0);
        }
        let (all_pairs, all_counts) = slot.split_at_mut(2 * layout.bins);
        let counted = usize::from(tables.spec.rules.counts_rows());
        let pairs = carve(all_pairs.as_chunks_mut().0, layout.groups.iter().map(|group| group.bins as usize));
        let counts = carve(all_counts, layout.groups.iter().map(|group| counted * group.bins as usize));
        pairs.into_par_iter().zip(counts).zip(&layout.groups).for_each(|((pairs, counts), group)| {
            let source = Source::new(tables, rows, class, group);
            if !source.features.is_empty() {
                let add = |ids: &[u32], pairs: &mut [[i64; 2]], counts: &mut [i64]| add(&source, ids, pairs, counts);
                add_in_parallel(&add, ids, run_rows.max(group.bins as usize), pairs, counts);
            }
        });
        let (bins, gradients) = (&rows.bins.sparse, &rows.gradients[class as usize * rows.page.rows..]);
        if !bins.entries.is_empty() {
            let add = |ids: &[u32], pairs: &mut [[i64; 2]], counts: &mut [i64]| {
                sparse::add(bins, gradients, ids, pairs, counts)
            };
            // A run must have more to add than its own histogram takes to empty and to merge.
            let run_rows = (4 * layout.bins * rows.page.rows / bins.entries.len())
                .max(built_rows / threads)
                .max(LEAST_SHARED_ROWS);
            add_in_parallel(&add, ids, run_rows, all_pairs.as_chunks_mut().0, &mut all_counts[..counted * layout.bins]);
        }
    });
}

/// One group of one page, with one class's gradients.
struct Source<'a> {
    group: &'a Group,
    bins: &'a [u8],
    gradients: &'a [[i32; 2]],
    /// The features that the tree may use: each one's byte in a row and first bin in the group.
    features: Vec<(usize, usize)>,
}

impl<'a> Source<'a> {
    fn new(tables: &Tables, rows: &'a Rows, class: u32, group: &'a Group) -> Self {
        // A bundle lies past the end of the mask.
        let usable = group.feature_range().enumerate().filter(|&(_, at)| tables.mask(class).get(at) != Some(&0));
        let place = |(position, feature): (usize, usize)| {
            (position * group.width as usize, (tables.layout.stored(feature).first_bin - group.first_bin) as usize)
        };
        Self {
            group,
            bins: &rows.bins.dense[group.start as usize * rows.page.padded_rows()..],
            gradients: &rows.gradients[class as usize * rows.page.rows..],
            features: usable.map(place).collect(),
        }
    }
}

fn add_in_parallel(
    add: &(impl Fn(&[u32], &mut [[i64; 2]], &mut [i64]) + Sync),
    ids: &[u32],
    run_rows: usize,
    pairs: &mut [[i64; 2]],
    counts: &mut [i64],
) {
    if ids.len() < 2 * run_rows {
        return add(ids, pairs, counts);
    }
    let (first, second) = ids.split_at(ids.len() / 2);
    let (mut more_pairs, mut more_counts) = (vec![[0; 2]; pairs.len()], vec![0; counts.len()]);
    rayon::join(
        || add_in_parallel(add, first, run_rows, pairs, counts),
        || add_in_parallel(add, second, run_rows, &mut more_pairs, &mut more_counts),
    );
    pairs.as_flattened_mut().iter_mut().zip(more_pairs.as_flattened()).for_each(|(total, more)| *total += more);
    counts.iter_mut().zip(more_counts).for_each(|(total, more)| *total += more);
}

#[multiversion(targets("x86_64+avx2"))]
fn add(source: &Source, ids: &[u32], pairs: &mut [[i64; 2]], counts: &mut [i64]) {
    match (source.group.stride, source.group.width) {
        (4, 1) => add_blocks::<4, false>(source, ids, pairs, counts),
        (8, 1) => add_blocks::<8, false>(source, ids, pairs, counts),
        (16, 1) => add_blocks::<16, false>(source, ids, pairs, counts),
        (_, 1) => add_blocks::<32, false>(source, ids, pairs, counts),
        (4, _) => add_blocks::<4, true>(source, ids, pairs, counts),
        (8, _) => add_blocks::<8, true>(source, ids, pairs, counts),
        (16, _) => add_blocks::<16, true>(source, ids, pairs, counts),
        _ => add_blocks::<32, true>(source, ids, pairs, counts),
    }
}

#[inline(always)]
fn add_blocks<const STRIDE: usize, const WIDE: bool>(
    source: &Source,
    ids: &[u32],
    pairs: &mut [[i64; 2]],
    counts: &mut [i64],
) {
    let all_rows: &[[u8; STRIDE]] = source.bins.as_chunks().0;
    let mut rows = [[0; STRIDE]; BLOCK_ROWS];
    let mut gradients = [[0i64; 2]; BLOCK_ROWS];
    for ids in ids.chunks(BLOCK_ROWS) {
        for ((&id, row), gradient) in ids.iter().zip(&mut rows).zip(&mut gradients) {
            *row = all_rows[id as usize];
            let pair = source.gradients[id as usize];
            *gradient = [pair[0].into(), pair[1].into()];
        }
        let rows = &rows[..ids.len()];
        let (fours, others) = source.features.as_chunks::<4>();
        for four in fours {
            add_features::<STRIDE, WIDE, 4>(rows, &gradients, *four, pairs);
        }
        for &one in others {
            add_features::<STRIDE, WIDE, 1>(rows, &gradients, [one], pairs);
        }
        if !counts.is_empty() {
            for row in rows {
                for &(byte, first_bin) in &source.features {
                    counts[first_bin + bin::<STRIDE, WIDE>(row, byte)] += 1;
                }
            }
        }
    }
}

#[inline(always)]
fn add_features<const STRIDE: usize, const WIDE: bool, const N: usize>(
    rows: &[[u8; STRIDE]],
    gradients: &[[i64; 2]],
    features: [(usize, usize); N],
    pairs: &mut [[i64; 2]],
) {
    for (row, &[gradient, hessian]) in rows.iter().zip(gradients) {
        for (byte, first_bin) in features {
            let pair = &mut pairs[first_bin + bin::<STRIDE, WIDE>(row, byte)];
            *pair = [pair[0].wrapping_add(gradient), pair[1].wrapping_add(hessian)];
        }
    }
}

/// The remainders change nothing, but tell the compiler that no bounds check is needed.
#[inline(always)]
fn bin<const STRIDE: usize, const WIDE: bool>(row: &[u8; STRIDE], byte: usize) -> usize {
    let high = if WIDE { row[(byte + 1) % STRIDE] } else { 0 };
    u16::from_le_bytes([row[byte % STRIDE], high]).into()
}
