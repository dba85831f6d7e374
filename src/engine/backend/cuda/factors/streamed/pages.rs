//! For streamed ALS, cuts the rows of the larger side (the users or the items, whichever are more numerous) into pages,
//! and packs each page's arrays. A page is a range of rows that is copied to the GPU as a unit. This needs no GPU.
//!
//! A page stores its user-item pairs twice: once grouped by its own rows, to solve those rows, and once grouped by the
//! smaller side's rows, to add the page's terms to their matrix-vector products.

use std::cmp::Reverse;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::sizes::Paging;
use crate::data::SparseRows;
use crate::engine::backend::cuda::driver::Ptr;
use crate::engine::backend::cuda::factors::row_groups::{RowGroups, RowLengthLimits, piece_count};
use crate::engine::backend::cuda::factors::solver::{DeviceSlice, LongRow, RowsView};
use crate::engine::memory::streaming::largest_that_fits;
use crate::engine::recommenders::als::AlsSide;
use crate::engine::recommenders::transpose::transpose;

/// The alignment in bytes of a page on the device, and of each of its arrays.
pub const ALIGNMENT: usize = 128;

/// For a row of the smaller side: some or all of its pairs in one page. `begin` and `length` are their range in the
/// arrays of a [`SegmentsView`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RowSegment {
    begin: u32,
    length: u32,
    row: u32,
    /// The index of the partial sum that the segment writes. Each row has its own partial sum, at index `row`, which a
    /// row's only segment in this page uses. If the row has several, each uses a spare sum, after those of all rows.
    output: u32,
}

/// A page's pairs, grouped by the smaller side's rows and cut into segments. `split_rows` lists the rows that have more
/// than one segment. In those `LongRow`s, a piece is a segment.
#[derive(Clone, Copy)]
pub struct SegmentsView {
    pub indices: Ptr<u32>,
    pub values: Ptr<f32>,
    pub segments: DeviceSlice<RowSegment>,
    pub split_rows: DeviceSlice<LongRow>,
}

/// The layout of one page. Its factors come first, and the addresses in its views are relative to its start.
pub struct Page {
    pub rows: Range<usize>,
    pub pairs_by_small_side: SegmentsView,
    pub pairs_by_large_side: RowsView,
    /// The byte offset of `pairs_by_small_side`'s arrays, which follow the factors.
    pub by_small_side_offset: usize,
    /// The byte offset of `pairs_by_large_side`'s arrays.
    pub by_large_side_offset: usize,
    pub total_bytes: usize,
}

impl Page {
    /// The size of the factors that begin the page, including their padding.
    pub fn factor_bytes(&self) -> usize {
        self.by_small_side_offset
    }
}

/// The range of rows in each page. A page ends with the row that brings it to at least `paging.target_page_bytes`.
pub fn page_row_ranges(paging: &Paging, pairs: &SparseRows) -> Vec<Range<usize>> {
    let next_page = |previous_page: &Range<usize>| {
        let (first_row, remaining_rows) = (previous_page.end, pairs.rows() - previous_page.end);
        let bytes_of_next_rows = |rows: usize| {
            paging.row_and_pair_bytes(rows, (pairs.starts[first_row + rows] - pairs.starts[first_row]) as usize)
        };
        (remaining_rows > 0).then(|| {
            let rows_below_target =
                largest_that_fits(remaining_rows, |rows| bytes_of_next_rows(rows) < paging.target_page_bytes);
            first_row..first_row + remaining_rows.min(rows_below_target + 1)
        })
    };
    std::iter::successors(next_page(&(0..0)), next_page).collect()
}

/// Lays out the page for `rows`, and returns the layout with the bytes of the page's arrays. Those bytes exclude the
/// factors, which come first in the page.
pub fn pack_page(paging: &Paging, side: &AlsSide, rows: Range<usize>) -> (Page, Vec<u8>) {
    let (all_pairs, first_pair) = (&side.pairs, side.pairs.starts[rows.start]);
    let pair_range = first_pair as usize..all_pairs.starts[rows.end] as usize;
    let page_pairs = SparseRows {
        columns: all_pairs.columns,
        starts: all_pairs.starts[rows.start..=rows.end].iter().map(|start| start - first_pair).collect(),
        indices: all_pairs.indices[pair_range.clone()].to_vec(),
        values: all_pairs.values[pair_range].to_vec(),
    };
    let transposed = transpose(&page_pairs);
    let RowGroups { short_rows, long_rows, pieces, .. } =
        RowGroups::new(&page_pairs, RowLengthLimits::WITHOUT_TENSOR_CORES);
    let (segments, split_rows) = cut_into_segments(&transposed);

    let factor_bytes = (size_of::<f32>() * paging.width * rows.len()).next_multiple_of(ALIGNMENT);
    let mut writer =
        PageWriter { first_byte: factor_bytes, bytes: Vec::with_capacity(paging.ring_buffer_bytes() - factor_bytes) };
    let pairs_by_small_side = SegmentsView {
        indices: writer.add(&transposed.indices).address,
        values: writer.add(&transposed.values).address,
        segments: writer.add(&segments),
        split_rows: writer.add(&split_rows),
    };
    let by_large_side_offset = writer.end_offset();
    let pairs_by_large_side = RowsView {
        starts: writer.add(&page_pairs.starts).address,
        indices: writer.add(&page_pairs.indices).address,
        values: writer.add(&page_pairs.values).address,
        penalties: writer.add(&side.penalties[rows.clone()]).address,
        short_rows: writer.add(&short_rows),
        long_rows: writer.add(&long_rows),
        pieces: writer.add(&pieces),
    };
    (
        Page {
            rows,
            pairs_by_small_side,
            pairs_by_large_side,
            by_small_side_offset: factor_bytes,
            by_large_side_offset,
            total_bytes: writer.end_offset(),
        },
        writer.bytes,
    )
}

/// Cuts each row's pairs into segments (ranges that a few lanes of a warp sum), and lists the rows that have several.
/// The segments are sorted longest first, so that the segments in one warp take about the same time.
fn cut_into_segments(pairs: &SparseRows) -> (Vec<RowSegment>, Vec<LongRow>) {
    let (mut segments, mut split_rows, mut next_spare_sum) = (Vec::new(), Vec::new(), pairs.rows() as u32);
    for (row, range) in
        (0..pairs.rows()).map(|row| (row as u32, pairs.entry_range(row))).filter(|(_, range)| !range.is_empty())
    {
        let segment_count = piece_count(range.len());
        // Each row has its own partial sum. A row with several segments instead takes a spare sum for each of them, and
        // the spare sums come after those of all the rows.
        let first_sum = if segment_count == 1 { row } else { next_spare_sum };
        if segment_count > 1 {
            split_rows.push(LongRow { row, first_piece: first_sum, piece_count: segment_count as u32 });
            next_spare_sum += segment_count as u32;
        }
        for segment in 0..segment_count {
            let [begin, end] =
                [segment, segment + 1].map(|boundary| (range.start + range.len() * boundary / segment_count) as u32);
            segments.push(RowSegment { begin, length: end - begin, row, output: first_sum + segment as u32 });
        }
    }
    segments.sort_by_key(|segment| Reverse(segment.length));
    (segments, split_rows)
}

/// Appends arrays to a page. `bytes` holds the page's contents from the offset `first_byte` on.
struct PageWriter {
    first_byte: usize,
    bytes: Vec<u8>,
}

impl PageWriter {
    fn end_offset(&self) -> usize {
        self.first_byte + self.bytes.len()
    }

    /// Appends `values`. The address in the result is relative to the page's start.
    fn add<T: Pod>(&mut self, values: &[T]) -> DeviceSlice<T> {
        let address = Ptr::relative(self.end_offset());
        self.bytes.extend_from_slice(bytemuck::cast_slice(values));
        self.bytes.resize(self.bytes.len().next_multiple_of(ALIGNMENT), 0);
        DeviceSlice { address, len: values.len() }
    }
}

/// Chooses the pages that stay on the GPU within `available_bytes` bytes, and returns each page's byte offset there, or
/// `None` if it is streamed. The resident pages are spread evenly among the streamed pages, so that PCIe copies
/// continue while the GPU works on a resident page.
pub fn resident_offsets(page_bytes: &[usize], available_bytes: usize) -> Vec<Option<usize>> {
    let (total_bytes, mut seen_bytes, mut used_bytes) = (page_bytes.iter().sum::<usize>() as u128, 0, 0);
    let offset_of = |&bytes: &usize| {
        seen_bytes += bytes as u128;
        // A page is resident if (used_bytes + bytes) / available_bytes ≤ seen_bytes / total_bytes.
        let is_resident = (used_bytes + bytes) as u128 * total_bytes <= available_bytes as u128 * seen_bytes;
        used_bytes += if is_resident { bytes } else { 0 };
        is_resident.then(|| used_bytes - bytes)
    };
    page_bytes.iter().map(offset_of).collect()
}

#[cfg(test)]
mod tests {
    use std::borrow::Cow;

    use super::*;
    use crate::engine::recommenders::StoredModelKind;
    use crate::support::random::mix;

    /// Reads one of the page's arrays from the `bytes` that `pack_page` returned.
    fn read<T: Pod>(page: &Page, bytes: &[u8], DeviceSlice { address, len }: DeviceSlice<T>) -> Vec<T> {
        bytemuck::pod_collect_to_vec(
            &bytes[address.offset_bytes() as usize - page.factor_bytes()..][..len * size_of::<T>()],
        )
    }

    #[test]
    fn pages_fit_their_buffers_and_hold_every_pair_once() {
        for (rows, columns, width, density_percent) in
            [(20_000, 3, 4, 90), (12_000, 700, 8, 1), (400, 400, 128, 100), (1, 1, 4, 100)]
        {
            // The first column is in every row, and some rows have every column.
            let has_pair = |row: u64, column: u64| {
                column == 0 || row % 1000 < 3 || mix(row << 16 | column) % 100 < density_percent
            };
            let pairs_of_row = |row| {
                (0..columns).filter(move |&column| has_pair(row, column)).map(move |column| (column as u32, row as f32))
            };
            let pairs = SparseRows::from_rows(columns as usize, (0..rows).map(pairs_of_row));
            let paging =
                Paging::new([pairs.rows(), pairs.columns], pairs.nonzeros(), StoredModelKind::ImplicitAls, width);
            let side = AlsSide { pairs: Cow::Borrowed(&pairs), penalties: vec![1.0; pairs.rows()] };
            let (mut pairs_by_column, page_state_sizes) = (vec![Vec::new(); pairs.columns], paging.page_state_sizes());
            for rows in page_row_ranges(&paging, &pairs) {
                let (page, bytes) = pack_page(&paging, &side, rows.clone());
                assert!(page.total_bytes <= paging.ring_buffer_bytes() && rows.len() <= paging.max_page_rows());
                // The state has a norm and a loss for each long row, and one partial loss for each piece.
                assert!(page.pairs_by_large_side.long_rows.len <= page_state_sizes.norms_and_losses.len / 2);
                assert!(page.pairs_by_large_side.pieces.len <= page_state_sizes.partial_losses.len);
                let split_rows: Vec<LongRow> = read(&page, &bytes, page.pairs_by_small_side.split_rows);
                for segment in read::<RowSegment>(&page, &bytes, page.pairs_by_small_side.segments) {
                    let owns_partial_sum = |split_row: &LongRow| {
                        split_row.row == segment.row
                            && (split_row.first_piece..split_row.first_piece + split_row.piece_count)
                                .contains(&segment.output)
                    };
                    // A segment writes either its row's own partial sum, or one of a split row's spare sums.
                    assert!((segment.output == segment.row) != split_rows.iter().any(owns_partial_sum));
                    assert!((segment.output as usize) < paging.small_side_state_sizes().partial_losses.len);
                    let (begin, len) = (segment.begin as usize, segment.length as usize);
                    let indices =
                        read(&page, &bytes, DeviceSlice { address: page.pairs_by_small_side.indices.add(begin), len });
                    let values =
                        read(&page, &bytes, DeviceSlice { address: page.pairs_by_small_side.values.add(begin), len });
                    let indices = indices.into_iter().map(|index| index + rows.start as u32);
                    pairs_by_column[segment.row as usize].extend(indices.zip(values));
                }
            }
            pairs_by_column.iter_mut().for_each(|pairs| pairs.sort_by_key(|pair| pair.0));
            assert_eq!(SparseRows::from_rows(pairs.rows(), pairs_by_column), transpose(&pairs));
        }
    }

    #[test]
    fn resident_pages_are_evenly_spread_and_fit_the_available_bytes() {
        assert_eq!(resident_offsets(&[10; 6], 25), [None, None, Some(0), None, Some(10), None]);
        assert_eq!(resident_offsets(&[30, 5, 5], 9), [None, Some(0), None]);
        assert_eq!(resident_offsets(&[3, 4], 7), [Some(0), Some(3)]);
    }
}
