//! Defines where each feature's bin index is stored in a page of rows, and where its bins are in a histogram. Every
//! device uses this layout.
//!
//! Features are packed into *groups* of at most 32 bytes a row, which is one memory sector on a GPU. A page stores one
//! group after another, and each group is stored row by row. A device may also keep a *column-major copy* of the dense
//! features, which stores one feature after another. In a histogram, each feature takes only as many bins as it has.
//!
//! A *bundle* is a set of sparse features that share one byte per row. Bundles are stored in groups, as dense features
//! are. Nonzeros that are not in a bundle's byte are stored apart, in [`super::SparseBins`].

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::cuts::zero_bin;
use super::{Bins, Packing};

const GROUP_BYTES: usize = 32;
/// The number of histogram bins that fit in 64 KiB of a GPU's shared memory. A larger group is summed in global memory.
pub const SHARED_BINS: u32 = 8192;
/// The [`Feature::packed_bin_address`] of every sparse feature. It cannot be mistaken for a dense feature's address,
/// since it would decode to a stride of 2^7 bytes, which no group has.
pub const SPARSE_BIN_ADDRESS: u32 = 7;
pub const NO_BUNDLE: u32 = u32::MAX;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Feature {
    /// Its position among the data set's columns.
    pub column: u32,
    /// Its number of bins, and the position of its first bin in a histogram.
    pub bin_count: u32,
    pub first_bin: u32,
    /// Its group's `preceding_bytes_per_row` × 256, plus its byte in the row × 8, plus log2 of the group's
    /// `bytes_per_row`.
    pub packed_bin_address: u32,
    /// The bytes per row of all earlier features, which locates this one in the column-major copy.
    pub preceding_bytes_per_row: u32,
    /// Bytes per bin index: 1 or 2, or 0 for a sparse feature.
    pub bin_index_bytes: u32,
    pub is_category: u32,
    /// For a sparse feature: the bin that holds the value 0, and the index of its bundle for
    /// [`Layout::feature_or_bundle`], or [`NO_BUNDLE`].
    pub zero_bin: u32,
    pub bundle: u32,
}

/// Features whose bin indices are stored together, row by row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Group {
    pub first_feature: u32,
    pub feature_count: u32,
    /// The group's range of bins in a histogram: its start and its length.
    pub first_bin: u32,
    pub bin_count: u32,
    /// The bytes per row of all earlier groups.
    pub preceding_bytes_per_row: u32,
    /// Bytes per row: 4, 8, 16 or 32.
    pub bytes_per_row: u32,
    /// Bytes per bin index: 1 or 2.
    pub bin_index_bytes: u32,
}

impl Feature {
    pub fn is_sparse(&self) -> bool {
        self.bin_index_bytes == 0
    }

    pub fn bin_range(&self) -> Range<usize> {
        self.first_bin as usize..(self.first_bin + self.bin_count) as usize
    }
}

impl Group {
    pub fn feature_range(&self) -> Range<usize> {
        self.first_feature as usize..(self.first_feature + self.feature_count) as usize
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Layout {
    /// The features with one-byte bin indices, those with two-byte ones, and then the sparse ones. Of two equally good
    /// splits, the earlier feature's is taken.
    pub features: Vec<Feature>,
    /// Each bundle is described as if it were one feature. Its first bin is for rows in which all its members are zero.
    /// The members' bins follow.
    pub bundles: Vec<Feature>,
    /// The groups of dense features, and then the groups of bundles.
    pub groups: Vec<Group>,
    /// The total number of bins in one histogram.
    pub bin_count: usize,
    /// Bytes per row in the grouped layout, and in the column-major copy.
    pub row_bytes: usize,
    pub column_major_row_bytes: usize,
}

impl Layout {
    /// Lays out the columns, storing sparsely or bundling those that `packing` lists.
    pub fn packed(columns: &[Bins], packing: &Packing) -> Self {
        let mut layout = Self::default();
        let feature = |column: usize| Feature {
            column: column as u32,
            bin_count: columns[column].count() as u32,
            is_category: matches!(columns[column], Bins::Levels(_)).into(),
            bundle: NO_BUNDLE,
            ..Feature::zeroed()
        };
        let is_dense = |column: &usize| packing.sparse.binary_search(column).is_err();
        layout.add_dense((0..columns.len()).filter(is_dense).map(feature));

        let first_bundle_index = layout.features.len() + packing.sparse.len();
        let bundle_bin_count =
            |members: &Vec<usize>| 1 + members.iter().map(|&column| columns[column].count() as u32).sum::<u32>();
        let bundles =
            packing.bundles.iter().map(|members| Feature { bin_count: bundle_bin_count(members), ..Feature::zeroed() });
        layout.bundles = layout.add_groups(bundles, /* width */ 1, first_bundle_index);
        let mut bundle_and_first_bin_by_column = vec![None; columns.len()];
        for (bundle_index, (bundle, members)) in
            (first_bundle_index as u32..).zip(layout.bundles.iter().zip(&packing.bundles))
        {
            let mut first_bin = bundle.first_bin + 1;
            for &column in members {
                bundle_and_first_bin_by_column[column] = Some((bundle_index, first_bin));
                first_bin += columns[column].count() as u32;
            }
        }
        for &column in &packing.sparse {
            // The bins of a feature that is in no bundle go at the end of the histogram.
            let (bundle, first_bin) =
                bundle_and_first_bin_by_column[column].unwrap_or((NO_BUNDLE, layout.bin_count as u32));
            layout.bin_count += if bundle == NO_BUNDLE { columns[column].count() } else { 0 };
            let zero_bin = if let Bins::Cuts(cuts) = &columns[column] { zero_bin(cuts) as u32 } else { 0 };
            layout.features.push(Feature {
                first_bin,
                packed_bin_address: SPARSE_BIN_ADDRESS,
                zero_bin,
                bundle,
                ..feature(column)
            });
        }
        layout
    }

    /// Adds the dense features, one-byte ones first. Those with no bins are left out.
    fn add_dense(&mut self, members: impl Iterator<Item = Feature> + Clone) {
        for (width, bin_counts) in [(1, 1..257), (2, 257..u32::MAX)] {
            let same_width = members.clone().filter(|member| bin_counts.contains(&member.bin_count));
            for mut member in self.add_groups(same_width, width, self.features.len()) {
                member.preceding_bytes_per_row = self.column_major_row_bytes as u32;
                self.column_major_row_bytes += width;
                self.features.push(member);
            }
        }
    }

    /// Packs the members (features or bundles) into groups, and assigns their offsets in rows and histograms. `width`
    /// is their bytes per bin index, and `first_index` is the first member's index for [`Layout::feature_or_bundle`].
    fn add_groups(&mut self, members: impl Iterator<Item = Feature>, width: usize, first_index: usize) -> Vec<Feature> {
        let mut members = Vec::from_iter(members);
        let mut grouped_count = 0;
        while grouped_count < members.len() {
            let cumulative_bins = members[grouped_count..].iter().take(GROUP_BYTES / width).scan(0, |total, member| {
                *total += member.bin_count;
                Some(*total)
            });
            let group_len = cumulative_bins.take_while(|&total| total <= SHARED_BINS).count().max(1);
            let (stride, first_bin) = ((group_len * width).next_power_of_two().max(4), self.bin_count);
            for (position, member) in members[grouped_count..][..group_len].iter_mut().enumerate() {
                member.first_bin = self.bin_count as u32;
                member.bin_index_bytes = width as u32;
                let (group_start, byte_in_group) = (self.row_bytes, position * width);
                member.packed_bin_address = (group_start << 8 | byte_in_group << 3) as u32 | stride.ilog2();
                self.bin_count += member.bin_count as usize;
            }
            self.groups.push(Group {
                first_feature: (first_index + grouped_count) as u32,
                feature_count: group_len as u32,
                first_bin: first_bin as u32,
                bin_count: (self.bin_count - first_bin) as u32,
                preceding_bytes_per_row: self.row_bytes as u32,
                bytes_per_row: stride as u32,
                bin_index_bytes: width as u32,
            });
            self.row_bytes += stride;
            grouped_count += group_len;
        }
        members
    }

    pub fn dense_features(&self) -> &[Feature] {
        &self.features[..self.features.partition_point(|feature| !feature.is_sparse())]
    }

    pub fn sparse_features(&self) -> &[Feature] {
        &self.features[self.dense_features().len()..]
    }

    /// A feature or a bundle, by index. Bundles are numbered after the last feature.
    pub fn feature_or_bundle(&self, index: usize) -> &Feature {
        self.features.get(index).unwrap_or_else(|| &self.bundles[index - self.features.len()])
    }

    /// The number of groups that hold features rather than bundles.
    pub fn dense_group_count(&self) -> usize {
        self.groups.partition_point(|group| (group.first_feature as usize) < self.features.len())
    }

    /// The number of 32-bit words in a categorical split's bitset, which has a bit for each bin.
    pub fn category_set_words(&self) -> usize {
        let categories = self.dense_features().iter().filter(|feature| feature.is_category != 0);
        categories.map(|feature| feature.bin_count.div_ceil(32) as usize).max().unwrap_or(0)
    }
}

/// The dimensions of a [`Layout`] that determine buffer sizes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LayoutDimensions {
    pub feature_count: usize,
    pub sparse_feature_count: usize,
    pub categorical_feature_count: usize,
    pub bundle_count: usize,
    pub group_count: usize,
    pub bin_count: usize,
    pub row_bytes: usize,
    pub column_major_row_bytes: usize,
    pub category_set_words: usize,
}

impl LayoutDimensions {
    pub fn of(layout: &Layout) -> Self {
        Self {
            feature_count: layout.features.len(),
            sparse_feature_count: layout.sparse_features().len(),
            categorical_feature_count: layout.features.iter().filter(|feature| feature.is_category != 0).count(),
            bundle_count: layout.bundles.len(),
            group_count: layout.groups.len(),
            bin_count: layout.bin_count,
            row_bytes: layout.row_bytes,
            column_major_row_bytes: layout.column_major_row_bytes,
            category_set_words: layout.category_set_words(),
        }
    }

    /// Predicts the dimensions from each dense column's `(bins, is_category)`, each bundle's bin count, the number
    /// of sparse features, and the total bins of the unbundled sparse features.
    pub fn predict(
        dense: impl Iterator<Item = (usize, bool)> + Clone,
        bundle_bin_counts: &[usize],
        [sparse_feature_count, unbundled_bins]: [usize; 2],
    ) -> Self {
        let member = |(bins, is_category): (usize, bool)| Feature {
            bin_count: bins as u32,
            is_category: is_category.into(),
            ..Feature::zeroed()
        };
        let mut layout = Layout::default();
        layout.add_dense(dense.map(member));
        layout.bundles = layout.add_groups(
            bundle_bin_counts.iter().map(|&bins| member((bins, false))),
            /* width */ 1,
            /* first_index */ 0,
        );
        let dimensions = Self::of(&layout);
        Self {
            feature_count: dimensions.feature_count + sparse_feature_count,
            sparse_feature_count,
            bin_count: dimensions.bin_count + unbundled_bins,
            ..dimensions
        }
    }
}

/// A range of rows that are stored and processed together. Rows are indexed in data set order: the training rows come
/// first, in file order, and then the validation rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Page {
    pub first_row: usize,
    pub rows: usize,
    pub is_train: bool,
}

impl Page {
    /// Divides the training rows, and then the validation rows, into pages of at most `page_rows`.
    pub fn divide(train_rows: usize, valid_rows: usize, page_rows: usize) -> Vec<Self> {
        let pages_of = |row_range: Range<usize>, is_train| {
            let end = row_range.end;
            row_range.step_by(page_rows).map(move |first| Self {
                first_row: first,
                rows: page_rows.min(end - first),
                is_train,
            })
        };
        pages_of(0..train_rows, true).chain(pages_of(train_rows..train_rows + valid_rows, false)).collect()
    }

    pub fn row_range(&self) -> Range<usize> {
        self.first_row..self.first_row + self.rows
    }

    /// The number of rows, rounded up so that every group and column starts on a 32-byte memory sector.
    pub fn padded_rows(&self) -> usize {
        self.rows.next_multiple_of(32)
    }

    /// Decodes a [`Feature::packed_bin_address`] into the feature's first byte in this page, and log2 of the bytes from
    /// one row to the next.
    pub fn offset_and_stride_log2(&self, location: u32) -> (usize, u32) {
        let (group_start, byte_in_group, stride_log2) = (location >> 8, location >> 3 & 31, location & 7);
        (group_start as usize * self.padded_rows() + byte_in_group as usize, stride_log2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_have_one_bin_width_and_fit_shared_memory() {
        let levels = |count: usize| Bins::Levels(vec![String::new(); count]);
        let mut columns = vec![levels(256), Bins::Constant, levels(9000), levels(300)];
        columns.extend(vec![levels(255); 37]);
        let layout = Layout::packed(&columns, &Packing::default());
        let groups: Vec<_> = layout
            .groups
            .iter()
            .map(|group| {
                (
                    group.feature_count,
                    group.bin_index_bytes,
                    group.preceding_bytes_per_row,
                    group.bytes_per_row,
                    group.bin_count,
                )
            })
            .collect();
        assert_eq!(
            groups,
            [(32, 1, 0, 32, 8192), (5, 1, 32, 8, 1280), (1, 2, 40, 4, 257), (1, 2, 44, 4, 9001), (1, 2, 48, 4, 301)]
        );
        let page = Page { first_row: 0, rows: 1 << 30, is_train: true };
        // Feature 34 is the third byte of the second group, whose start is 32 and whose stride is 2^3.
        assert_eq!(page.offset_and_stride_log2(layout.features[34].packed_bin_address), ((32 << 30) + 2, 3));
    }
}
