//! Builds the histograms of sparse features. Only nonzeros are summed, and a feature's zero bin is the node's total
//! minus the feature's other bins.

use super::histogram::NodeRows;
use super::partial::{PartialHistogram, merge};
use super::thread_pool;
use super::trainer::{PageState, SharedState};
use crate::engine::trees::binning::{Feature, SparseBins};
use crate::engine::trees::node::Sum;

/// A node's rows are divided between threads in chunks at least this long. Each chunk has its own histogram.
const MIN_CHUNK_ROWS: usize = 8192;
/// A chunk must have this many nonzeros to add for each bin, to repay the cost of clearing and merging its histogram.
const MIN_CHUNK_NONZEROS_PER_BIN: usize = 4;

/// The maximum number of partial histograms that a step of tree growth over this many rows needs, besides the nodes'
/// histograms.
pub fn max_partial_histograms(rows: usize) -> usize {
    (rows / MIN_CHUNK_ROWS).clamp(1, rayon::current_num_threads()) - 1
}

/// Adds one page (a block of rows) of the sparse features' nonzeros to the nodes' histograms. The dense features' bins
/// come first in a histogram, and have already been summed. They include the bins of mutually exclusive sparse features
/// that are bundled into one dense byte. For the first page, the remaining bins are cleared here.
pub fn add_to_histograms<'a>(
    shared: &SharedState,
    state: &PageState,
    nodes_to_build: Vec<NodeRows<'a>>,
    is_first_page: bool,
    mut scratch: &'a mut [i64],
) {
    let (layout, bins) = (&shared.layout, &state.bins.sparse);
    if layout.sparse_features().is_empty() {
        return;
    }
    let dense_bin_count = layout.groups.iter().map(|group| group.bin_count as usize).sum::<usize>();
    let count_words_per_bin = usize::from(shared.spec.rules.counts_rows());
    let page_nonzero_count = bins.entries.len();
    let break_even_rows = MIN_CHUNK_NONZEROS_PER_BIN * layout.bin_count * state.page.rows / page_nonzero_count.max(1);
    let rows_per_thread =
        nodes_to_build.iter().map(|node| node.ids.len()).sum::<usize>() / rayon::current_num_threads();
    let chunk_rows = break_even_rows.max(rows_per_thread).max(MIN_CHUNK_ROWS);
    let mut chunks = Vec::new();
    for NodeRows { class, ids, slot } in nodes_to_build {
        // A slot is the node's histogram: each bin's gradient and hessian sums, then any row counts.
        let (sums, counts) = slot[..(2 + count_words_per_bin) * layout.bin_count].split_at_mut(2 * layout.bin_count);
        let slot_partial = PartialHistogram::in_slot(sums, counts);
        let scratch_partials =
            Vec::from_iter((1..ids.len() / chunk_rows).map_while(|_| slot_partial.another_in_scratch(&mut scratch)));
        let chunk_count = 1 + scratch_partials.len();
        let mut id_chunks = ids.chunks(ids.len().div_ceil(chunk_count).max(1));
        chunks.extend(
            std::iter::once(slot_partial)
                .chain(scratch_partials)
                .map(|partial| (class, id_chunks.next().unwrap_or_default(), partial)),
        );
    }
    merge(thread_pool::map(chunks, |(class, ids, mut partial)| {
        if partial.is_in_scratch {
            partial.clear_from(0);
        } else if is_first_page {
            partial.clear_from(dense_bin_count);
        }
        let (sums, counts) = partial.sums_and_counts();
        add_nonzeros(bins, &state.gradients[class as usize * state.page.rows..], ids, sums, counts);
        partial
    }));
}

fn add_nonzeros(bins: &SparseBins, gradients: &[[i32; 2]], ids: &[u32], sums: &mut [[i64; 2]], counts: &mut [i64]) {
    for &id in ids {
        let (nonzero_bins, [gradient, hessian]) = (bins.row(id as usize), gradients[id as usize].map(i64::from));
        for &bin in nonzero_bins {
            let pair = &mut sums[bin as usize];
            *pair = [pair[0] + gradient, pair[1] + hessian];
        }
        if !counts.is_empty() {
            nonzero_bins.iter().for_each(|&bin| counts[bin as usize] += 1);
        }
    }
}

/// Sets a sparse feature's zero bin to `total` minus its other bins. `sums` and `counts` are the feature's slice of
/// a histogram to which all the node's rows have just been added, so the zero bin is still empty.
#[inline(always)]
pub fn fill_zero_bin(feature: &Feature, total: Sum, sums: &mut [[i64; 2]], counts: &mut [i64]) {
    let subtract = |rest: [i64; 2], pair: &[i64; 2]| [rest[0] - pair[0], rest[1] - pair[1]];
    sums[feature.zero_bin as usize] = sums.iter().fold([total.gradient, total.hessian], subtract);
    if !counts.is_empty() {
        counts[feature.zero_bin as usize] = total.row_count - counts.iter().sum::<i64>();
    }
}
