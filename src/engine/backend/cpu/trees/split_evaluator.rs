//! Decides, for a block of rows, whether each row goes left or right at a split.

use super::binning::PageBins;
use super::prefetch;
use super::trainer::SharedState;
use crate::engine::trees::binning::{Page, SPARSE_LOCATION};
use crate::engine::trees::node::{Node, NodeId};

/// The number of rows whose bins are all read before any is used, so that their cache misses overlap.
pub const BLOCK_ROWS: usize = 2048;
/// A row's bin is prefetched this many rows before it is read.
const PREFETCH_DISTANCE_ROWS: usize = 64;
/// The hardware prefetcher is enough where the rows' bins are on average fewer bytes apart than this.
const MIN_PREFETCHED_GAP_BYTES: usize = 24;

/// A page's bins, with the trainer's state that is needed to evaluate a split on them.
#[derive(Clone, Copy)]
pub struct SplitEvaluator<'a> {
    pub shared: &'a SharedState,
    pub page: &'a Page,
    pub bins: &'a PageBins,
    /// The column-major copy of the dense bins. Empty if there is none.
    pub columns: &'a [u8],
}

impl SplitEvaluator<'_> {
    /// Sets `goes_left[i]` to whether `rows[i]` goes left at the node `id`. `rows` must be ascending.
    pub fn evaluate(&self, id: NodeId, rows: &[u32], goes_left: &mut [bool]) {
        let Self { shared, page, bins, columns } = *self;
        let (node, category_set, dense) = (&shared.nodes[id as usize], shared.category_set(id), &bins.dense[..]);
        let feature = &shared.layout.features[node.feature as usize];
        if feature.location == SPARSE_LOCATION {
            let bin_of = |row| bins.sparse.bin(&shared.layout, feature, page, dense, row);
            return apply_split(node, category_set, rows, goes_left, bin_of, None::<fn(usize)>);
        }
        // A row's bin index is at byte `row << shift` of `bytes`. In the column-major copy an index takes 1 or 2 bytes,
        // so the shift is one less than that.
        let (bytes, shift) = if columns.is_empty() {
            let (first_byte, shift) = page.locate(feature.location);
            (&dense[first_byte..], shift)
        } else {
            (&columns[feature.column_start as usize * page.padded_rows()..], feature.width - 1)
        };
        let row_span = rows.last().zip(rows.first()).map_or(0, |(last, first)| (last - first) as usize);
        let is_scattered = (row_span << shift) > MIN_PREFETCHED_GAP_BYTES * rows.len();
        let row_bytes = 1_usize << shift;
        let prefetch_bin = is_scattered.then_some(move |row: usize| prefetch::element(bytes, row * row_bytes));
        if node.has(Node::WIDE) {
            let (two_byte_bins, row_stride) = (bytes.as_chunks().0, row_bytes / 2);
            let bin_of = move |row: usize| u32::from(u16::from_le_bytes(two_byte_bins[row * row_stride]));
            apply_split(node, category_set, rows, goes_left, bin_of, prefetch_bin);
        } else {
            apply_split(node, category_set, rows, goes_left, move |row| bytes[row * row_bytes].into(), prefetch_bin);
        }
    }
}

/// Returns `[first_left_bin, span]`: at a numeric split, a row goes left if `bin.wrapping_sub(first_left_bin) <= span`.
/// Missing values are bin 0, so when they go right `first_left_bin` is 1 and their subtraction wraps to `u32::MAX`.
pub fn left_bins(node: &Node) -> [u32; 2] {
    let first_left_bin = u32::from(!node.has(Node::MISSING_LEFT));
    [first_left_bin, node.last_left_bin().wrapping_sub(first_left_bin)]
}

/// `category_set` has a bit for each bin that goes left at a categorical split.
#[inline(always)]
fn apply_split(
    node: &Node,
    category_set: &[u32],
    rows: &[u32],
    goes_left: &mut [bool],
    bin_of: impl Fn(usize) -> u32,
    prefetch_bin: Option<impl Fn(usize)>,
) {
    if node.has(Node::BY_CATEGORY) {
        let is_in_set = |bin: u32| category_set[bin as usize / 32] >> (bin % 32) & 1 == 1;
        test_rows(rows, goes_left, move |row| is_in_set(bin_of(row)), prefetch_bin);
    } else {
        let [first_left_bin, span] = left_bins(node);
        test_rows(rows, goes_left, move |row| bin_of(row).wrapping_sub(first_left_bin) <= span, prefetch_bin);
    }
}

/// Each variant of the loop is a function of its own, so that all its variables stay in registers.
#[inline(never)]
fn test_rows(rows: &[u32], results: &mut [bool], test: impl Fn(usize) -> bool, prefetch_bin: Option<impl Fn(usize)>) {
    let mut tested_count = 0;
    if let Some(prefetch_bin) = prefetch_bin {
        let (first_rows, later_rows) = rows.split_at(rows.len().min(PREFETCH_DISTANCE_ROWS));
        first_rows.iter().for_each(|&row| prefetch_bin(row as usize));
        for ((result, &row), &later_row) in results.iter_mut().zip(rows).zip(later_rows) {
            prefetch_bin(later_row as usize);
            *result = test(row as usize);
        }
        tested_count = later_rows.len();
    }
    for (result, &row) in results[tested_count..].iter_mut().zip(&rows[tested_count..]) {
        *result = test(row as usize);
    }
}
