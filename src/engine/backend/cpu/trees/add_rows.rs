//! The inner loop of histogram building: adds rows' gradients to the histogram of one feature group, which is
//! up to 32 features whose bin indices are stored together, row by row.
//!
//! A block of rows is first gathered into a small buffer, and then added a few features at a time, so that those
//! features' histograms stay in the L1 cache. Meanwhile the next block is prefetched, a few rows at a time. A
//! gradient and its hessian are added with one vector instruction.

use std::cell::Cell;

use multiversion::multiversion;

use super::prefetch;
use super::trainer::{PageState, SharedState};
use crate::engine::trees::binning::Group;

const BLOCK_ROWS: usize = 512;
/// The number of bins that a byte can index.
const BYTE_BINS: usize = 256;
/// A *full* feature has exactly `BYTE_BINS` bins. The histograms of adjacent full features are at fixed offsets from
/// one pointer, so one pass over the rows can add this many features without running out of registers.
const FULL_FEATURES_PER_PASS: usize = 7;
/// Any other feature needs registers of its own for its offsets, so a pass can add fewer of them.
const OTHER_FEATURES_PER_PASS: usize = 4;
/// The number of rows added between one batch of prefetches and the next.
const PREFETCH_INTERVAL_ROWS: usize = 16;
/// Rows are prefetched only if they are on average more bytes apart than this.
const MIN_PREFETCHED_GAP_BYTES: usize = 24;

/// The input to the loop: one feature group of one page (a block of binned rows), with one class's gradients.
#[derive(Clone)]
pub struct GroupSource<'a> {
    pub group: &'a Group,
    pub bin_indices: &'a [u8],
    pub gradients: &'a [[i32; 2]],
    /// One for each feature that column sampling lets the tree use.
    pub usable_feature_offsets: Vec<FeatureOffsets>,
}

/// Where one feature lies within its group.
#[derive(Clone, Copy, PartialEq)]
pub struct FeatureOffsets {
    pub byte_in_row: usize,
    /// The position of the feature's first bin in the group's histogram.
    pub first_bin: usize,
}

impl<'a> GroupSource<'a> {
    pub fn new(shared: &SharedState, state: &'a PageState, class: u32, group: &'a Group) -> Self {
        // A group may hold bundles of sparse features. They are numbered past the end of the feature mask, and are
        // always summed.
        let feature_mask = shared.feature_mask(class);
        let usable_features =
            group.feature_range().enumerate().filter(|&(_, feature)| feature_mask.get(feature) != Some(&0));
        let bytes_per_bin_index = group.bin_index_bytes as usize;
        let offsets_of = |(index_in_group, feature): (usize, usize)| FeatureOffsets {
            byte_in_row: index_in_group * bytes_per_bin_index,
            first_bin: (shared.layout.feature_or_bundle(feature).first_bin - group.first_bin) as usize,
        };
        let earlier_groups_row_bytes = group.preceding_bytes_per_row as usize;
        Self {
            group,
            bin_indices: &state.bins.dense[earlier_groups_row_bytes * state.page.padded_rows()..],
            gradients: &state.gradients[class as usize * state.page.rows..],
            usable_feature_offsets: usable_features.map(offsets_of).collect(),
        }
    }

    /// The first block of `ids`, or no rows if they are so close together that the hardware prefetcher is enough.
    pub fn rows_to_prefetch(&self, ids: &'a [u32]) -> UpcomingRows<'a> {
        let (ids, stride) = (&ids[..ids.len().min(BLOCK_ROWS)], self.group.bytes_per_row as usize);
        let row_span = ids.last().zip(ids.first()).map_or(0, |(last, first)| (last - first) as usize);
        // A row is read from two arrays, the bin indices and the gradients. The gap is measured in the wider one.
        let row_bytes = stride.max(size_of::<[i32; 2]>());
        let is_scattered = row_span * row_bytes > MIN_PREFETCHED_GAP_BYTES * ids.len();
        UpcomingRows {
            ids: if is_scattered { ids } else { &[] },
            bin_indices: self.bin_indices,
            stride,
            gradients: self.gradients,
        }
    }
}

/// The rows that will be added next, which may belong to another node or feature group.
#[derive(Clone, Copy, Default)]
pub struct UpcomingRows<'a> {
    ids: &'a [u32],
    bin_indices: &'a [u8],
    /// The bytes per row in `bin_indices`.
    stride: usize,
    gradients: &'a [[i32; 2]],
}

impl UpcomingRows<'_> {
    /// Prefetches the bin indices and gradients of the first `count` rows, and removes those rows.
    #[inline(always)]
    fn prefetch(&mut self, count: usize) {
        for &id in self.ids.split_off(..count.min(self.ids.len())).unwrap_or_default() {
            prefetch::element(self.bin_indices, id as usize * self.stride);
            prefetch::element(self.gradients, id as usize);
        }
    }
}

/// Adds the rows `ids`, which must be ascending, to the group's histogram, and to its bins' row `counts` unless that is
/// empty. `next_rows` are prefetched while the last block is added.
#[multiversion(targets("x86_64+avx2"))]
pub fn add_rows(
    source: &GroupSource,
    ids: &[u32],
    next_rows: UpcomingRows,
    histogram: &mut [[i64; 2]],
    counts: &mut [i64],
) {
    let histogram = Cell::from_mut(histogram).as_slice_of_cells();
    let bytes_per_bin_index = source.group.bin_index_bytes;
    match (source.group.bytes_per_row, bytes_per_bin_index) {
        _ if source.usable_feature_offsets.is_empty() => {}
        (4, 1) => add_blocks::<4, false>(source, ids, next_rows, histogram, counts),
        (8, 1) => add_blocks::<8, false>(source, ids, next_rows, histogram, counts),
        (16, 1) => add_blocks::<16, false>(source, ids, next_rows, histogram, counts),
        (_, 1) => add_blocks::<32, false>(source, ids, next_rows, histogram, counts),
        (4, _) => add_blocks::<4, true>(source, ids, next_rows, histogram, counts),
        (8, _) => add_blocks::<8, true>(source, ids, next_rows, histogram, counts),
        (16, _) => add_blocks::<16, true>(source, ids, next_rows, histogram, counts),
        _ => add_blocks::<32, true>(source, ids, next_rows, histogram, counts),
    }
}

/// A bin's gradient sum and hessian sum. Using `Cell` lets several features' slices of one histogram overlap.
pub type BinSums = Cell<[i64; 2]>;

/// `STRIDE` is the bytes per row of the group, and `HAS_TWO_BYTE_BINS` is whether a bin index takes two bytes.
#[inline(always)]
fn add_blocks<const STRIDE: usize, const HAS_TWO_BYTE_BINS: bool>(
    source: &GroupSource,
    ids: &[u32],
    next_rows: UpcomingRows,
    histogram: &[BinSums],
    counts: &mut [i64],
) {
    let (all_rows, _) = source.bin_indices.as_chunks::<STRIDE>();
    let all_gradients = source.gradients;
    let mut gathered_rows = [[0; STRIDE]; BLOCK_ROWS];
    let mut gradients = [[0i64; 2]; BLOCK_ROWS];
    // A feature counts as full if it lies where it would in a group of full features, and 256 bins fit from there on.
    let leading_full_features = source.usable_feature_offsets.iter().enumerate().take_while(|&(index, &offsets)| {
        offsets == FeatureOffsets { byte_in_row: index, first_bin: index * BYTE_BINS }
            && (index + 1) * BYTE_BINS <= histogram.len()
    });
    let full_feature_passes = leading_full_features.count() / FULL_FEATURES_PER_PASS;
    let histograms_by_pass =
        &histogram.as_chunks::<BYTE_BINS>().0.as_chunks::<FULL_FEATURES_PER_PASS>().0[..full_feature_passes];
    let other_features = &source.usable_feature_offsets[full_feature_passes * FULL_FEATURES_PER_PASS..];
    let pass_count = full_feature_passes + other_features.len().div_ceil(OTHER_FEATURES_PER_PASS);
    for (block, block_ids) in ids.chunks(BLOCK_ROWS).enumerate() {
        let id_range = block_ids[0] as usize..block_ids[block_ids.len() - 1] as usize + 1;
        // Consecutive rows, such as a root's, need no gathering.
        let rows = if id_range.len() == block_ids.len() {
            for (gradient, pair) in gradients.iter_mut().zip(&all_gradients[id_range.clone()]) {
                *gradient = [pair[0].into(), pair[1].into()];
            }
            &all_rows[id_range]
        } else {
            for ((&id, row), gradient) in block_ids.iter().zip(&mut gathered_rows).zip(&mut gradients) {
                let pair = all_gradients[id as usize];
                *row = all_rows[id as usize];
                *gradient = [pair[0].into(), pair[1].into()];
            }
            &gathered_rows[..block_ids.len()]
        };
        let later_ids = &ids[block * BLOCK_ROWS + block_ids.len()..];
        let mut upcoming = if later_ids.is_empty() { next_rows } else { source.rows_to_prefetch(later_ids) };
        // The block is traversed in several passes, and the prefetches are spread over them all.
        let rows_per_prefetch =
            upcoming.ids.len().div_ceil(pass_count * block_ids.len().div_ceil(PREFETCH_INTERVAL_ROWS));
        for (pass, feature_histograms) in histograms_by_pass.iter().enumerate() {
            // A pass over full features prefetches half as often as the other passes, and twice as many rows at a time.
            let interval_rows = 2 * PREFETCH_INTERVAL_ROWS;
            for (rows, gradients) in rows.chunks(interval_rows).zip(gradients.chunks(interval_rows)) {
                upcoming.prefetch(2 * rows_per_prefetch);
                add_full_features(rows, gradients, pass * FULL_FEATURES_PER_PASS, feature_histograms);
            }
        }
        let mut prefetch_next = || upcoming.prefetch(rows_per_prefetch);
        for features in other_features.chunks(OTHER_FEATURES_PER_PASS) {
            match *features {
                [a] => {
                    add_features::<STRIDE, HAS_TWO_BYTE_BINS, 1>(rows, &gradients, [a], histogram, &mut prefetch_next)
                }
                [a, b] => add_features::<STRIDE, HAS_TWO_BYTE_BINS, 2>(
                    rows,
                    &gradients,
                    [a, b],
                    histogram,
                    &mut prefetch_next,
                ),
                [a, b, c] => add_features::<STRIDE, HAS_TWO_BYTE_BINS, 3>(
                    rows,
                    &gradients,
                    [a, b, c],
                    histogram,
                    &mut prefetch_next,
                ),
                [a, b, c, d] => add_features::<STRIDE, HAS_TWO_BYTE_BINS, 4>(
                    rows,
                    &gradients,
                    [a, b, c, d],
                    histogram,
                    &mut prefetch_next,
                ),
                _ => {}
            }
        }
        if !counts.is_empty() {
            for &FeatureOffsets { byte_in_row, first_bin } in &source.usable_feature_offsets {
                rows.iter()
                    .for_each(|row| counts[first_bin + read_bin::<STRIDE, HAS_TWO_BYTE_BINS>(row, byte_in_row)] += 1);
            }
        }
    }
}

/// Adds the rows to the adjacent features whose bin indices start at `first_byte` of each row. It is a function of its
/// own, so that all its variables stay in registers.
#[inline(never)]
fn add_full_features<const STRIDE: usize>(
    rows: &[[u8; STRIDE]],
    gradients: &[[i64; 2]],
    first_byte: usize,
    feature_histograms: &[[BinSums; BYTE_BINS]; FULL_FEATURES_PER_PASS],
) {
    // This changes nothing, but lets the compiler drop the bounds checks.
    let first_byte = first_byte.min(STRIDE.saturating_sub(FULL_FEATURES_PER_PASS));
    for (row, &[gradient, hessian]) in rows.iter().zip(gradients) {
        let bin_indices = &row[first_byte..first_byte + FULL_FEATURES_PER_PASS];
        for feature in 0..FULL_FEATURES_PER_PASS {
            let sums = &feature_histograms[feature][usize::from(bin_indices[feature])];
            sums.update(|sum| [sum[0].wrapping_add(gradient), sum[1].wrapping_add(hessian)]);
        }
    }
}

#[inline(always)]
fn add_features<const STRIDE: usize, const HAS_TWO_BYTE_BINS: bool, const N: usize>(
    rows: &[[u8; STRIDE]],
    gradients: &[[i64; 2]],
    features: [FeatureOffsets; N],
    histogram: &[BinSums],
    prefetch_next: &mut impl FnMut(),
) {
    let byte_offsets = features.map(|offsets| offsets.byte_in_row);
    let feature_histograms = features.map(|offsets| &histogram[offsets.first_bin..]);
    if !HAS_TWO_BYTE_BINS && feature_histograms.iter().all(|bins| bins.len() >= BYTE_BINS) {
        // Slicing to exactly 256 bins lets the compiler prove that a `u8` index is in bounds.
        add_to_bins::<STRIDE, HAS_TWO_BYTE_BINS, N>(
            rows,
            gradients,
            byte_offsets,
            feature_histograms.map(|bins| &bins[..BYTE_BINS]),
            prefetch_next,
        );
    } else {
        add_to_bins::<STRIDE, HAS_TWO_BYTE_BINS, N>(rows, gradients, byte_offsets, feature_histograms, prefetch_next);
    }
}

#[inline(always)]
fn add_to_bins<const STRIDE: usize, const HAS_TWO_BYTE_BINS: bool, const N: usize>(
    rows: &[[u8; STRIDE]],
    gradients: &[[i64; 2]],
    byte_offsets: [usize; N],
    feature_histograms: [&[BinSums]; N],
    prefetch_next: &mut impl FnMut(),
) {
    for (rows, gradients) in rows.chunks(PREFETCH_INTERVAL_ROWS).zip(gradients.chunks(PREFETCH_INTERVAL_ROWS)) {
        prefetch_next();
        for (row, &[gradient, hessian]) in rows.iter().zip(gradients) {
            for feature in 0..N {
                let sums =
                    &feature_histograms[feature][read_bin::<STRIDE, HAS_TWO_BYTE_BINS>(row, byte_offsets[feature])];
                sums.update(|sum| [sum[0].wrapping_add(gradient), sum[1].wrapping_add(hessian)]);
            }
        }
    }
}

/// Reads a bin index of one or two bytes. `% STRIDE` changes no index, but lets the compiler drop the bounds checks.
#[inline(always)]
fn read_bin<const STRIDE: usize, const HAS_TWO_BYTE_BINS: bool>(row: &[u8; STRIDE], byte: usize) -> usize {
    let high_byte = if HAS_TWO_BYTE_BINS { row[(byte + 1) % STRIDE] } else { 0 };
    u16::from_le_bytes([row[byte % STRIDE], high_byte]).into()
}
