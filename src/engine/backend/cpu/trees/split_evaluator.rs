//! Decides, for a block of rows, whether each row goes left or right at a split.

use super::binning::{PageBins, decode_bin};
use super::prefetch;
use super::trainer::SharedState;
use crate::engine::trees::binning::{Page, SPARSE_BIN_ADDRESS};
use crate::engine::trees::node::{Node, NodeId};

/// The number of rows whose bins are all read before any is used, so that their cache misses overlap.
pub const BLOCK_ROWS: usize = 2048;
/// The number of rows whose bins are compared with a threshold by one vector instruction.
const VECTOR_ROWS: usize = 8;
/// A row's bin is prefetched this many times `VECTOR_ROWS` rows before it is read.
const PREFETCH_DISTANCE_VECTORS: usize = 16;
/// A row's id is prefetched this many rows before it is read, since the hardware prefetcher stops at 4 KiB boundaries.
const ID_PREFETCH_DISTANCE: usize = 512;
/// The hardware prefetcher is enough where the rows' bins are on average fewer bytes apart than this.
const MIN_PREFETCHED_GAP_BYTES: usize = 24;

/// The bin indices of one page (a range of rows), with the trainer's state that is needed to evaluate a split on them.
#[derive(Clone, Copy)]
pub struct SplitEvaluator<'a> {
    pub shared: &'a SharedState,
    pub page: &'a Page,
    pub bins: &'a PageBins,
    /// The column-major copy of the dense bins. Empty if there is none.
    pub column_major_bins: &'a [u8],
}

impl SplitEvaluator<'_> {
    /// Sets `goes_left[i]` to whether `rows[i]` goes left at the node `id`. `rows` must be ascending.
    pub fn evaluate(&self, id: NodeId, rows: &[u32], goes_left: &mut [bool]) {
        let Self { shared, page, bins, column_major_bins } = *self;
        let (node, dense) = (&shared.nodes[id as usize], &bins.dense[..]);
        let split = RowSplit { node, category_set: shared.category_set(id), rows, goes_left };
        let feature = &shared.layout.features[node.feature as usize];
        if feature.packed_bin_address == SPARSE_BIN_ADDRESS {
            let bin_of = |row| bins.sparse.bin(&shared.layout, feature, page, dense, row) as u16;
            return split.apply(bin_of, /* prefetch_bin */ None::<fn(usize)>);
        }
        // A row's bin index is at byte `row << stride_log2` of `bytes`. In the column-major copy the stride is the
        // index's own size, 1 or 2 bytes, so its log2 is `bin_index_bytes - 1`.
        let (bytes, stride_log2) = if column_major_bins.is_empty() {
            let (first_byte, stride_log2) = page.offset_and_stride_log2(feature.packed_bin_address);
            (&dense[first_byte..], stride_log2)
        } else {
            let earlier_features_row_bytes = feature.preceding_bytes_per_row as usize;
            (&column_major_bins[earlier_features_row_bytes * page.padded_rows()..], feature.bin_index_bytes - 1)
        };
        let row_span = rows.last().zip(rows.first()).map_or(0, |(last, first)| (last - first) as usize);
        let is_scattered = (row_span << stride_log2) > MIN_PREFETCHED_GAP_BYTES * rows.len();
        let has_two_byte_bins = node.has(Node::TWO_BYTE_BINS);
        // The stride, counted in bin indices, is passed as a closure. Where that is the constant 1, as in the
        // column-major copy, the loop is compiled with no multiplication.
        match (has_two_byte_bins, stride_log2) {
            (false, 0) => split.apply_to_bins::<1>(bytes, || 1, is_scattered),
            (true, 1) => split.apply_to_bins::<2>(bytes, || 1, is_scattered),
            (false, _) => split.apply_to_bins::<1>(bytes, move || 1 << stride_log2, is_scattered),
            (true, _) => split.apply_to_bins::<2>(bytes, move || 1 << (stride_log2 - 1), is_scattered),
        }
    }
}

/// Returns `[first_left_bin, span]`: at a numeric split, a row goes left if `bin.wrapping_sub(first_left_bin) <= span`.
/// Missing values are bin 0, so when they go right `first_left_bin` is 1 and their subtraction wraps to `u32::MAX`.
pub fn left_bin_range(node: &Node) -> [u32; 2] {
    let first_left_bin = u32::from(!node.has(Node::MISSING_LEFT));
    [first_left_bin, node.last_left_bin().wrapping_sub(first_left_bin)]
}

/// A node's split, with the rows that it is evaluated on and the buffer for the results.
struct RowSplit<'a> {
    node: &'a Node,
    /// A bit for each bin that goes left at a categorical split.
    category_set: &'a [u32],
    rows: &'a [u32],
    goes_left: &'a mut [bool],
}

impl RowSplit<'_> {
    /// Evaluates the split on `bytes`, an array of `WIDTH`-byte bin indices. A row's bin is at `row * row_stride()` in
    /// that array.
    #[inline(always)]
    fn apply_to_bins<const WIDTH: usize>(
        self,
        bytes: &[u8],
        row_stride: impl Fn() -> usize + Copy,
        is_scattered: bool,
    ) {
        let bins = bytes.as_chunks::<WIDTH>().0;
        let bin_of = move |row: usize| decode_bin(bins[row * row_stride()]);
        self.apply(bin_of, is_scattered.then_some(move |row: usize| prefetch::element(bins, row * row_stride())));
    }

    #[inline(always)]
    fn apply(self, bin_of: impl Fn(usize) -> u16, prefetch_bin: Option<impl Fn(usize)>) {
        let Self { node, category_set, rows, goes_left } = self;
        if node.has(Node::BY_CATEGORY) {
            let is_in_set = move |bin: u16| category_set[usize::from(bin) / 32] >> (bin % 32) & 1 == 1;
            evaluate_rows(rows, goes_left, bin_of, is_in_set, prefetch_bin);
        } else {
            // The test also works in 16 bits. When missing values go right, their subtraction wraps to `u16::MAX`, and
            // `span` is less than that.
            let [first_left_bin, span] = left_bin_range(node).map(|value| value as u16);
            evaluate_rows(rows, goes_left, bin_of, move |bin| bin.wrapping_sub(first_left_bin) <= span, prefetch_bin);
        }
    }
}

/// Writes whether each row goes left. Each instantiation is a function of its own, so that all its variables stay in
/// registers.
#[inline(never)]
fn evaluate_rows(
    rows: &[u32],
    goes_left: &mut [bool],
    bin_of: impl Fn(usize) -> u16,
    is_left_bin: impl Fn(u16) -> bool,
    prefetch_bin: Option<impl Fn(usize)>,
) {
    let (row_vectors, last_rows) = rows.as_chunks::<VECTOR_ROWS>();
    let (goes_left_vectors, last_goes_left) = goes_left[..rows.len()].as_chunks_mut::<VECTOR_ROWS>();
    let prefetch_rows = |rows: &[u32]| {
        if let Some(prefetch_bin) = &prefetch_bin {
            rows.iter().for_each(|&row| prefetch_bin(row as usize));
        }
    };
    prefetch_rows(&rows[..rows.len().min(PREFETCH_DISTANCE_VECTORS * VECTOR_ROWS)]);
    for (index, (goes_left, rows)) in goes_left_vectors.iter_mut().zip(row_vectors).enumerate() {
        if let Some(later_rows) = row_vectors.get(index + PREFETCH_DISTANCE_VECTORS) {
            prefetch_rows(later_rows);
        }
        prefetch::element(rows, ID_PREFETCH_DISTANCE);
        let mut bins = [0; VECTOR_ROWS];
        bins.iter_mut().zip(rows).for_each(|(bin, &row)| *bin = bin_of(row as usize));
        goes_left.iter_mut().zip(bins).for_each(|(goes_left, bin)| *goes_left = is_left_bin(bin));
    }
    for (goes_left, &row) in last_goes_left.iter_mut().zip(last_rows) {
        *goes_left = is_left_bin(bin_of(row as usize));
    }
}
