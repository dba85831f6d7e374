//! Adds some rows' gradients to one group's bins.
//!
//! A block of rows is first gathered into a small buffer, and then added four features at a time,
//! so that those features' bins stay in the first-level cache. Meanwhile the next block is asked
//! for, a few rows at a time. A gradient and its hessian take one vector add.

use std::cell::Cell;

use multiversion::multiversion;

use super::prefetch;
use super::trainer::{Rows, Tables};
use crate::trees::binning::Group;

const BLOCK_ROWS: usize = 512;
/// Rows added between one request for memory and the next.
const STRETCH_ROWS: usize = 16;

/// One group of one page, with one class's gradients.
pub struct Source<'a> {
    pub group: &'a Group,
    bins: &'a [u8],
    gradients: &'a [[i32; 2]],
    /// The features that the tree may use: each one's byte in a row and first bin in the group.
    pub features: Vec<(usize, usize)>,
}

impl<'a> Source<'a> {
    pub fn new(tables: &Tables, rows: &'a Rows, class: u32, group: &'a Group) -> Self {
        // A bundle lies past the end of the mask.
        let mask = tables.mask(class);
        let usable = group.feature_range().enumerate().filter(|&(_, at)| mask.get(at) != Some(&0));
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

#[multiversion(targets("x86_64+avx2"))]
pub fn add(source: &Source, ids: &[u32], pairs: &mut [[i64; 2]], counts: &mut [i64]) {
    let pairs = Cell::from_mut(pairs).as_slice_of_cells();
    match (source.group.stride, source.group.width) {
        _ if source.features.is_empty() => {}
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

type Pair = Cell<[i64; 2]>;

#[inline(always)]
fn add_blocks<const STRIDE: usize, const WIDE: bool>(source: &Source, ids: &[u32], pairs: &[Pair], counts: &mut [i64]) {
    let (all_rows, all_gradients): (&[[u8; STRIDE]], _) = (source.bins.as_chunks().0, source.gradients);
    let mut rows = [[0; STRIDE]; BLOCK_ROWS];
    let mut gradients = [[0i64; 2]; BLOCK_ROWS];
    let asked_at_once = STRETCH_ROWS.div_ceil(source.features.len().div_ceil(4));
    for (block, own) in ids.chunks(BLOCK_ROWS).enumerate() {
        for ((&id, row), gradient) in own.iter().zip(&mut rows).zip(&mut gradients) {
            let pair = all_gradients[id as usize];
            (*row, *gradient) = (all_rows[id as usize], [pair[0].into(), pair[1].into()]);
        }
        // The processor reads ahead by itself where the rows are less than a cache line apart.
        let is_scattered = |ids: &&[u32]| (ids[ids.len() - 1] - ids[0]) as usize * STRIDE.max(8) > 48 * ids.len();
        let coming = ids.chunks(BLOCK_ROWS).nth(block + 1).filter(is_scattered);
        let mut coming = coming.unwrap_or_default().chunks(asked_at_once);
        let mut ask = || {
            for &id in coming.next().unwrap_or_default() {
                prefetch::one(all_rows, id as usize);
                prefetch::one(all_gradients, id as usize);
            }
        };
        let rows = &rows[..own.len()];
        for features in source.features.chunks(4) {
            match *features {
                [a] => add_features::<STRIDE, WIDE, 1>(rows, &gradients, [a], pairs, &mut ask),
                [a, b] => add_features::<STRIDE, WIDE, 2>(rows, &gradients, [a, b], pairs, &mut ask),
                [a, b, c] => add_features::<STRIDE, WIDE, 3>(rows, &gradients, [a, b, c], pairs, &mut ask),
                [a, b, c, d] => add_features::<STRIDE, WIDE, 4>(rows, &gradients, [a, b, c, d], pairs, &mut ask),
                _ => {}
            }
        }
        if !counts.is_empty() {
            for &(byte, first_bin) in &source.features {
                rows.iter().for_each(|row| counts[first_bin + bin::<STRIDE, WIDE>(row, byte)] += 1);
            }
        }
    }
}

#[inline(always)]
fn add_features<const STRIDE: usize, const WIDE: bool, const N: usize>(
    rows: &[[u8; STRIDE]],
    gradients: &[[i64; 2]],
    features: [(usize, usize); N],
    pairs: &[Pair],
    ask: &mut impl FnMut(),
) {
    let (bytes, bins) = (features.map(|(byte, _)| byte), features.map(|(_, first_bin)| &pairs[first_bin..]));
    if !WIDE && bins.iter().all(|bins| bins.len() >= 256) {
        // The same call, but here no byte can be out of bounds, so the compiler drops the checks.
        add_rows::<STRIDE, WIDE, N>(rows, gradients, bytes, bins.map(|bins| &bins[..256]), ask);
    } else {
        add_rows::<STRIDE, WIDE, N>(rows, gradients, bytes, bins, ask);
    }
}

#[inline(always)]
fn add_rows<const STRIDE: usize, const WIDE: bool, const N: usize>(
    rows: &[[u8; STRIDE]],
    gradients: &[[i64; 2]],
    bytes: [usize; N],
    bins: [&[Pair]; N],
    ask: &mut impl FnMut(),
) {
    for (rows, gradients) in rows.chunks(STRETCH_ROWS).zip(gradients.chunks(STRETCH_ROWS)) {
        ask();
        for (row, &[gradient, hessian]) in rows.iter().zip(gradients) {
            for at in 0..N {
                let pair = &bins[at][bin::<STRIDE, WIDE>(row, bytes[at])];
                pair.update(|sum| [sum[0].wrapping_add(gradient), sum[1].wrapping_add(hessian)]);
            }
        }
    }
}

/// The remainders change nothing, but tell the compiler that no bounds check is needed.
#[inline(always)]
fn bin<const STRIDE: usize, const WIDE: bool>(row: &[u8; STRIDE], byte: usize) -> usize {
    let high = if WIDE { row[(byte + 1) % STRIDE] } else { 0 };
    u16::from_le_bytes([row[byte % STRIDE], high]).into()
}
