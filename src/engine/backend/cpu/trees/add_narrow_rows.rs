//! The inner loop of histogram building for a narrow table. Here that means a table with one small group of features
//! whose bin indices take one byte, one small group whose indices take two, and a histogram that fits in the L1 cache.
//!
//! With few features, fetching a row costs more than adding it. So each row's gradient is fetched once for both groups,
//! and the row is added from where it lies, without being gathered into a buffer first.

use std::cell::Cell;

use multiversion::multiversion;

use super::add_rows::{BinSums, FeatureOffsets, GroupSource};
use super::binning::decode_bin;
use super::prefetch;

/// A histogram with this many bins takes 32 KiB.
const MAX_BINS: usize = 2048;
/// The maximum number of features in each of the two groups.
const MAX_ONE_BYTE_FEATURES: usize = 16;
const MAX_TWO_BYTE_FEATURES: usize = 4;
/// A row is prefetched this many rows before it is added.
const PREFETCH_DISTANCE_ROWS: usize = 48;

/// The input to the loop: both feature groups of one page (a block of binned rows), with one class's gradients.
pub struct NarrowSource<'a> {
    one_byte_group: GroupSource<'a>,
    two_byte_group: GroupSource<'a>,
}

impl<'a> NarrowSource<'a> {
    /// Combines all of a page's feature groups, or returns `None` if the table is not narrow.
    pub fn new(sources: &[GroupSource<'a>]) -> Option<Self> {
        let fits = |source: &GroupSource, bytes_per_bin_index: u32, max_features: usize| {
            let feature_count = source.group.feature_count as usize;
            source.group.bin_index_bytes == bytes_per_bin_index && feature_count <= max_features
        };
        let [one_byte_group, two_byte_group] = sources else { return None };
        let source = Self { one_byte_group: one_byte_group.clone(), two_byte_group: two_byte_group.clone() };
        let is_narrow = fits(one_byte_group, 1, MAX_ONE_BYTE_FEATURES)
            && fits(two_byte_group, 2, MAX_TWO_BYTE_FEATURES)
            && source.bin_count() <= MAX_BINS;
        is_narrow.then_some(source)
    }

    pub fn bin_count(&self) -> usize {
        (self.one_byte_group.group.bin_count + self.two_byte_group.group.bin_count) as usize
    }

    /// The number of features that column sampling lets the tree use.
    pub fn usable_feature_count(&self) -> usize {
        self.one_byte_group.usable_feature_offsets.len() + self.two_byte_group.usable_feature_offsets.len()
    }
}

/// Adds the rows `ids` to the histogram, and to its bins' row `counts` unless that is empty. The first few rows of
/// `next_ids` are prefetched while the last rows are added.
pub fn add_narrow_rows(
    source: &NarrowSource,
    ids: &[u32],
    next_ids: &[u32],
    histogram: &mut [[i64; 2]],
    counts: &mut [i64],
) {
    let (one_byte_column_count, two_byte_column_count) =
        (source.one_byte_group.group.bytes_per_row, source.two_byte_group.group.bytes_per_row / 2);
    let add = match (one_byte_column_count, two_byte_column_count) {
        (4, 2) => add_to_columns::<4, 2>,
        (4, _) => add_to_columns::<4, 4>,
        (8, 2) => add_to_columns::<8, 2>,
        (8, _) => add_to_columns::<8, 4>,
        (_, 2) => add_to_columns::<16, 2>,
        _ => add_to_columns::<16, 4>,
    };
    let (histogram, counts) =
        (Cell::from_mut(histogram).as_slice_of_cells(), Cell::from_mut(counts).as_slice_of_cells());
    add(source, ids, next_ids, histogram, counts);
}

/// [`add_narrow_rows`] for fixed numbers of columns. A group has one column for each feature, and then any padding.
#[multiversion(targets("x86_64+avx2"))]
fn add_to_columns<const ONE_BYTE_COLUMNS: usize, const TWO_BYTE_COLUMNS: usize>(
    source: &NarrowSource,
    ids: &[u32],
    next_ids: &[u32],
    histogram: &[BinSums],
    counts: &[Cell<i64>],
) {
    let one_byte_columns = NarrowGroup::<1, ONE_BYTE_COLUMNS>::new(&source.one_byte_group, histogram, counts);
    let two_byte_columns = NarrowGroup::<2, TWO_BYTE_COLUMNS>::new(&source.two_byte_group, histogram, counts);
    let (gradients, should_count_rows) = (source.one_byte_group.gradients, !counts.is_empty());
    // The ids to prefetch come from further on in `ids` for as long as it lasts, and then from `next_ids`.
    let later_ids = ids.get(PREFETCH_DISTANCE_ROWS..).unwrap_or_default();
    let (first_ids, last_ids) = ids.split_at(later_ids.len());
    for (ids, prefetched_ids) in [(first_ids, later_ids), (last_ids, next_ids)] {
        for (index, &id) in ids.iter().enumerate() {
            if let Some(&prefetched_id) = prefetched_ids.get(index) {
                prefetch::element_to_l1(gradients, prefetched_id as usize);
                one_byte_columns.prefetch_row(prefetched_id as usize);
                two_byte_columns.prefetch_row(prefetched_id as usize);
            }
            let [gradient, hessian] = gradients[id as usize];
            let pair = [gradient.into(), hessian.into()];
            one_byte_columns.add_row(id as usize, pair);
            two_byte_columns.add_row(id as usize, pair);
            if should_count_rows {
                one_byte_columns.count_row(id as usize);
                two_byte_columns.count_row(id as usize);
            }
        }
    }
}

/// The `N` columns of one group's rows, each with a bin index of `WIDTH` bytes.
struct NarrowGroup<'a, const WIDTH: usize, const N: usize> {
    bin_indices: &'a [[u8; WIDTH]],
    /// For each column, the histogram's sums and row counts from the column's first bin on. The slices are empty for
    /// padding and for a feature that the tree may not use, so the bounds check on a bin index skips those columns.
    sums: [&'a [BinSums]; N],
    counts: [&'a [Cell<i64>]; N],
}

impl<'a, const WIDTH: usize, const N: usize> NarrowGroup<'a, WIDTH, N> {
    #[inline(always)]
    fn new(source: &GroupSource<'a>, histogram: &'a [BinSums], counts: &'a [Cell<i64>]) -> Self {
        let mut columns = Self { bin_indices: source.bin_indices.as_chunks().0, sums: [&[]; N], counts: [&[]; N] };
        for &FeatureOffsets { byte_in_row, first_bin: first_bin_in_group } in &source.usable_feature_offsets {
            let first_bin = source.group.first_bin as usize + first_bin_in_group;
            columns.sums[byte_in_row / WIDTH] = &histogram[first_bin..];
            columns.counts[byte_in_row / WIDTH] = counts.get(first_bin..).unwrap_or_default();
        }
        columns
    }

    #[inline(always)]
    fn prefetch_row(&self, row: usize) {
        prefetch::element_to_l1(self.bin_indices, row * N);
    }

    #[inline(always)]
    fn add_row(&self, row: usize, [gradient, hessian]: [i64; 2]) {
        for (column_sums, &bin) in self.sums.iter().zip(&self.bin_indices[row * N..row * N + N]) {
            if let Some(sums) = column_sums.get(usize::from(decode_bin(bin))) {
                sums.update(|sum| [sum[0].wrapping_add(gradient), sum[1].wrapping_add(hessian)]);
            }
        }
    }

    #[inline(always)]
    fn count_row(&self, row: usize) {
        for (column_counts, &bin) in self.counts.iter().zip(&self.bin_indices[row * N..row * N + N]) {
            if let Some(count) = column_counts.get(usize::from(decode_bin(bin))) {
                count.update(|count| count + 1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::trees::binning::{Bins, Layout, Packing, Page};
    use crate::support::random::{Purpose, Stream};

    #[test]
    fn usable_features_get_their_rows_sums_and_counts() {
        let (random_stream, page) =
            (Stream::new(1, Purpose::SyntheticData), Page { first_row: 0, rows: 500, is_train: true });
        let bin_of = |position: usize, row: usize, bins: u32| {
            random_stream.fork(position as u64).draw(row as u64) % u64::from(bins)
        };
        let is_usable = |position: usize| position % 5 != 1;
        let gradients = Vec::from_iter((0..page.rows as u64).map(|row| [random_stream.draw(row) as i32, row as i32]));
        let ids = Vec::from_iter((0..page.rows as u32).step_by(3));
        for (one_byte_count, two_byte_count) in [(1, 1), (4, 4), (6, 2), (8, 3), (9, 1), (16, 4)] {
            let levels = |count: usize| Bins::Levels(vec![String::new(); count]);
            let columns = [vec![levels(30); one_byte_count], vec![levels(300); two_byte_count]].concat();
            let layout = Layout::packed(&columns, &Packing::default());

            let mut dense = vec![0; layout.row_bytes * page.padded_rows()];
            let (mut expected_sums, mut expected_counts) = (vec![[0; 2]; layout.bin_count], vec![0; layout.bin_count]);
            for (position, feature) in layout.features.iter().enumerate() {
                let ((first_byte, stride_log2), width) =
                    (page.offset_and_stride_log2(feature.packed_bin_address), feature.bin_index_bytes as usize);
                for row in ids.iter().map(|&id| id as usize) {
                    let bin = bin_of(position, row, feature.bin_count);
                    dense[first_byte + (row << stride_log2)..][..width].copy_from_slice(&bin.to_le_bytes()[..width]);
                    if is_usable(position) {
                        let histogram_bin = feature.first_bin as usize + bin as usize;
                        expected_sums[histogram_bin][0] += i64::from(gradients[row][0]);
                        expected_sums[histogram_bin][1] += i64::from(gradients[row][1]);
                        expected_counts[histogram_bin] += 1;
                    }
                }
            }

            let groups = Vec::from_iter(layout.groups.iter().map(|group| {
                let usable_features = group.feature_range().enumerate().filter(|&(_, position)| is_usable(position));
                let offsets = usable_features.map(|(index, position)| FeatureOffsets {
                    byte_in_row: index * group.bin_index_bytes as usize,
                    first_bin: (layout.features[position].first_bin - group.first_bin) as usize,
                });
                let bin_indices = &dense[group.preceding_bytes_per_row as usize * page.padded_rows()..];
                GroupSource { group, bin_indices, gradients: &gradients, usable_feature_offsets: offsets.collect() }
            }));
            let (mut sums, mut counts) = (vec![[0; 2]; layout.bin_count], vec![0; layout.bin_count]);
            add_narrow_rows(&NarrowSource::new(&groups).unwrap(), &ids, &[7, 8], &mut sums, &mut counts);
            assert_eq!(
                (sums, counts),
                (expected_sums, expected_counts),
                "{one_byte_count} + {two_byte_count} features"
            );
        }
    }
}
