//! Every kernel's signature, and the loading of the embedded PTX and machine code that `kernels/build.py` makes.
//!
//! The signatures here, the `#[repr(C)]` structs that they refer to and the shared constants are written to
//! `kernels/shared.cuh`, which every kernel includes. So the host and the kernels have one definition of each, and
//! a kernel whose parameters differ from its signature here does not compile.

mod declare;
#[cfg(test)]
mod header;
#[cfg(test)]
mod tests;

use declare::kernels;
pub use declare::{KernelSet, Modules};

use super::DeviceClock;
use super::driver::{ConstPtr, Ptr};
use super::factors::ROW_THREADS;
#[cfg(test)]
use super::factors::VECTOR_SIZES;
use super::factors::bpr::BprWave;
use super::factors::solver::{HalfStep, LongRow, LongRowsView, Piece};
use super::factors::streamed::RowSegment;
use super::factors::tensor::{ArrangedGram, MediumRow};
use super::factors::top::TopSearch;
use super::forest::ForestView;
use super::matrix::CsrView;
use super::matrix::dense::DenseProduct;
use super::matrix::mixed::{MIXED_THREADS, MixedProduct};
use super::matrix::sparse::SparseProduct;
use super::matrix::transpose::TransposePass;
use super::shap::{ShapBatch, ShapView};
use super::sort::SortPass;
use super::transfer::UploadedColumn;
use super::trees::arguments::{DeviceTask, PageView, TreeContext};
use super::trees::metrics::DeviceTally;
use super::trees::ranking::SortedRowsView;
use super::trees::refit::RefitView;
use super::trees::report::WordCopy;
use super::trees::speculation::{MAX_SPECULATED_NODES, SpeculationView};
use super::trees::summary::DistinctCount;
use crate::engine::recommenders::bpr::Visit;
use crate::engine::trees::binning::{Feature, Group, LevelTally, SHARED_BINS, SampledRow};

/// The threads in a block, unless a kernel says otherwise.
pub const THREADS: u32 = 256;
/// The number of values that each thread holds while a block partitions a tile of `TILE` values.
pub const TILE_ITEMS: usize = 8;
pub const TILE: usize = THREADS as usize * TILE_ITEMS;

/// All the shared memory that a block can have on Turing. `kernels/build.py --check` verifies that the histogram
/// kernels declare no more.
const HISTOGRAM_BYTES: u32 = 8 * SHARED_BINS;
const _: () = assert!(HISTOGRAM_BYTES <= 64 << 10);
/// The shared memory for histograms that hold row counts as well as gradient pairs. Only cards with this much may load
/// the `CountingKernels`.
pub const COUNTED_HISTOGRAM_BYTES: u32 = 12 * SHARED_BINS;

// Each entry is `name[threads in a block, bytes of dynamic shared memory](parameters);`, under its file's name.
kernels! {
    pub struct SummaryKernels {
        in summary {
            // `sets` holds each column's hash set of distinct keys, which has `set_slots` entries.
            summarise_numeric_columns[THREADS](
                upload: ConstPtr<u8>, columns: ConstPtr<UploadedColumn>, dataset_rows: ConstPtr<u32>, rows: u32,
                rows_to_sample: ConstPtr<SampledRow>, rows_to_sample_count: u32, samples: Ptr<u64>, sample_rows: u32,
                distinct_counts: Ptr<DistinctCount>, sets: Ptr<u64>, set_slots: u32, max_distinct: u32,
            );
            count_levels[THREADS](
                upload: ConstPtr<u8>, columns: ConstPtr<UploadedColumn>, dataset_rows: ConstPtr<u32>, rows: u32,
                counts: Ptr<LevelTally>,
            );
        }
    }

    pub struct BinningKernels {
        in binning {
            bin_rows[THREADS](
                upload: ConstPtr<u8>, columns: ConstPtr<UploadedColumn>, dataset_rows: ConstPtr<u32>, rows: u32,
                groups: ConstPtr<Group>, page: PageView,
            );
            // Makes a column-major copy of the page's bins.
            copy_to_columns[THREADS](features: ConstPtr<Feature>, groups: ConstPtr<Group>, page: PageView);
        }
    }

    pub struct SortKernels {
        in sort {
            sort_count_32[THREADS](pass: SortPass, keys: ConstPtr<u32>);
            sort_count_64[THREADS](pass: SortPass, keys: ConstPtr<u64>);
            sort_scan[THREADS](pass: SortPass);
            sort_scatter_32[THREADS](pass: SortPass, keys: ConstPtr<u32>, sorted: Ptr<u32>);
            sort_scatter_64[THREADS](pass: SortPass, keys: ConstPtr<u64>, sorted: Ptr<u64>);
        }
    }

    pub struct TreeKernels {
        in gradients {
            compute_softmax_normalisers[THREADS](context: TreeContext, page: PageView);
            find_gradient_range_specialised[THREADS](context: TreeContext, page: PageView);
            quantise_gradients_specialised[THREADS](context: TreeContext, page: PageView);
            find_gradient_range[THREADS](context: TreeContext, page: PageView);
            quantise_gradients[THREADS](context: TreeContext, page: PageView);
        }
        // `order` holds the rows in sorted order. A tally is one metric's accumulator.
        in ranking {
            key_by_margin[THREADS](order: SortedRowsView, page: PageView, clock: Ptr<DeviceClock>, is_for_gradients: u32);
            key_by_query[THREADS](order: SortedRowsView);
            gather_ranked[THREADS](order: SortedRowsView);
            sum_lambdas[THREADS](order: SortedRowsView, ideal_dcgs: ConstPtr<f32>, lambdas: Ptr<[f32; 2]>, lambda_sums: Ptr<u64>);
            scatter_lambdas[THREADS](order: SortedRowsView, page: PageView, lambdas: ConstPtr<[f32; 2]>, lambda_sums: ConstPtr<u64>);
            score_queries[THREADS](
                order: SortedRowsView, ideal_scores: ConstPtr<f32>, queries: u32, is_ndcg: u32, k: u32, tally: Ptr<DeviceTally>,
            );
            sum_chunk_weights[THREADS](order: SortedRowsView, chunk_rows: u32, totals: Ptr<[u64; 2]>);
            accumulate_weights[THREADS](order: SortedRowsView, chunk_rows: u32, totals: ConstPtr<[u64; 2]>);
            sum_curve_area[THREADS](order: SortedRowsView, is_auc: u32, tally: Ptr<DeviceTally>);
        }
        // Refits each leaf's value to a quantile of its residuals. `shift` is the bit position of a radix digit.
        in refit {
            tag_leaves[THREADS](context: TreeContext, refit: RefitView);
            count_digits[THREADS](context: TreeContext, page: PageView, refit: RefitView, shift: u32);
            choose_digits[THREADS](context: TreeContext, refit: RefitView, shift: u32);
            sum_clipped[THREADS](context: TreeContext, page: PageView, refit: RefitView);
            write_leaf_values[THREADS](context: TreeContext, refit: RefitView);
        }
        in partition {
            sample_rows[THREADS](context: TreeContext, page: PageView);
            partition_rows[THREADS](
                context: TreeContext, page: PageView, tasks: ConstPtr<DeviceTask>, task_count: u32, chunks_per_task: u32,
            );
            partition_interleaved_rows[THREADS](
                context: TreeContext, page: PageView, tasks: ConstPtr<DeviceTask>, task_count: u32, chunks_per_task: u32,
            );
            partition_sparse_rows[THREADS](
                context: TreeContext, page: PageView, tasks: ConstPtr<DeviceTask>, task_count: u32, chunks_per_task: u32,
            );
        }
        in histogram {
            schedule_histograms[512](context: TreeContext, page: PageView, tasks: ConstPtr<DeviceTask>, count: u32);
            sum_histograms[1024, HISTOGRAM_BYTES](
                context: TreeContext, page: PageView, tasks: ConstPtr<DeviceTask>, task_count: u32, group_count: u32,
                row_bytes: u32,
            );
            sum_interleaved_histograms[1024, HISTOGRAM_BYTES](
                context: TreeContext, page: PageView, tasks: ConstPtr<DeviceTask>, task_count: u32, group_count: u32,
                row_bytes: u32,
            );
            count_histograms[1024, HISTOGRAM_BYTES](
                context: TreeContext, page: PageView, tasks: ConstPtr<DeviceTask>, task_count: u32, group_count: u32,
                row_bytes: u32,
            );
        }
        in sparse {
            sum_sparse[THREADS](context: TreeContext, page: PageView);
        }
        in sparse_split {
            split_sparse[THREADS](context: TreeContext, tasks: ConstPtr<DeviceTask>);
        }
        in split {
            split_numeric[64](context: TreeContext, tasks: ConstPtr<DeviceTask>);
            split_numeric_counted[64](context: TreeContext, tasks: ConstPtr<DeviceTask>);
            split_numeric_bounded[64](context: TreeContext, tasks: ConstPtr<DeviceTask>);
            split_numeric_bounded_counted[64](context: TreeContext, tasks: ConstPtr<DeviceTask>);
            split_numeric_at_random[128](context: TreeContext, tasks: ConstPtr<DeviceTask>);
            // Completes both children's histograms of a categorical feature.
            subtract_categories[THREADS](context: TreeContext, tasks: ConstPtr<DeviceTask>);
            split_categories[THREADS](context: TreeContext, tasks: ConstPtr<DeviceTask>);
            choose_splits[THREADS](context: TreeContext, tasks: ConstPtr<DeviceTask>);
            // Turns nodes into leaves, although a split was found for them.
            close_nodes[THREADS](context: TreeContext, ids: ConstPtr<u32>, count: u32);
        }
        in update {
            add_trees[THREADS](context: TreeContext, page: PageView);
            add_staged_trees[512, 64 << 10](context: TreeContext, page: PageView, node_count: u32, group_count: u32);
        }
        in speculation {
            // Plans the next step of a leaf-wise tree on the device, so that the GPU need not wait for the host.
            plan_speculation[MAX_SPECULATED_NODES](
                context: TreeContext, speculation: SpeculationView, pending_tasks: ConstPtr<DeviceTask>,
                pending_task_count: u32, is_first_step: u32,
            );
        }
        in metrics {
            // Resets the tallies. `pairs` is the index of the tally for AUC, if there is one.
            open_tallies[32](context: TreeContext, pairs: u32, tallies: Ptr<DeviceTally>, rows: u32);
            sum_plain_terms[THREADS](context: TreeContext, page: PageView, metrics: u32, tallies: Ptr<DeviceTally>);
            sum_terms[THREADS](context: TreeContext, page: PageView, metrics: u32, tallies: Ptr<DeviceTally>);
            // For AUC: partitions the margins' sort keys by label.
            divide_by_label[THREADS](page: PageView, first_label: u32, keys: Ptr<u32>, tally: Ptr<DeviceTally>);
            // For AUC: counts ordered pairs of a positive and a negative row. The first `sorted` keys are in order.
            count_pairs[THREADS](keys: ConstPtr<u32>, sorted: u32, rows: u32, tally: Ptr<DeviceTally>);
        }
        in report {
            // `sets` are the bitsets of the categorical splits.
            copy_report[THREADS](status: WordCopy, nodes: WordCopy, sets: WordCopy);
        }
    }

    // Builds histograms that hold row counts as well as gradient pairs.
    pub struct CountingKernels {
        in histogram {
            sum_and_count_histograms[1024, COUNTED_HISTOGRAM_BYTES](
                context: TreeContext, page: PageView, tasks: ConstPtr<DeviceTask>, task_count: u32, group_count: u32,
                row_bytes: u32,
            );
        }
    }

    pub struct ForestKernels {
        in forest {
            // `width` is the number of columns in `codes`.
            predict_margins[THREADS](forest: ForestView, codes: ConstPtr<u16>, rows: u32, width: u32, margins: Ptr<f64>);
        }
    }

    pub struct ShapKernels {
        in shap {
            explain_rows[THREADS](shap: ShapView, batch: ShapBatch);
        }
    }

    pub struct StartKernels {
        in start {
            begin_phase[32](clock: Ptr<DeviceClock>, phase: u32);
            // Writes random initial factors. `constant` is the column that gets 1, and `stream` is the random key.
            first_factors[THREADS](
                matrix: Ptr<f32>, rows: u32, width: u32, factors: u32, constant: u32, divisor: f32, stream: u64,
            );
        }
    }

    // In ALS, a row is a user or an item. It is short, medium or long by its number of user-item pairs.
    pub struct AlsKernels {
        in als {
            join_segments[128](state: LongRowsView, rows: ConstPtr<LongRow>, width: u32, pass: u32);
            add_values[THREADS](totals: Ptr<f32>, values: ConstPtr<f32>, count: u32);
            total_losses[THREADS](losses: ConstPtr<f32>, count: u64, totals: Ptr<f64>, clock: Ptr<DeviceClock>);
        }
    }

    pub struct SizedAlsKernels for VECTOR_SIZES {
        in als {
            solve_short[ROW_THREADS](step: HalfStep, rows: ConstPtr<u32>, count: u32);
            sum_pieces[ROW_THREADS](
                step: HalfStep, state: LongRowsView, rows: ConstPtr<LongRow>, pieces: ConstPtr<Piece>, count: u32, pass: u32,
            );
            sum_segments[ROW_THREADS](step: HalfStep, state: LongRowsView, segments: ConstPtr<RowSegment>, count: u32, pass: u32);
            advance_long[ROW_THREADS](step: HalfStep, state: LongRowsView, rows: ConstPtr<LongRow>, count: u32, pass: u32);
        }
    }

    pub struct TensorAlsKernels {
        in als_tensor {
            arrange_gram[THREADS](step: HalfStep, gram: ArrangedGram, padded_width: u32);
            solve_short_batch_64[128](step: HalfStep, gram: ArrangedGram, rows: ConstPtr<u32>, count: u32);
            solve_short_batch_128[128](step: HalfStep, gram: ArrangedGram, rows: ConstPtr<u32>, count: u32);
            solve_short_batch_256[256](step: HalfStep, gram: ArrangedGram, rows: ConstPtr<u32>, count: u32);
            solve_medium_64[64](step: HalfStep, gram: ArrangedGram, rows: ConstPtr<MediumRow>);
            solve_medium_128[128](step: HalfStep, gram: ArrangedGram, rows: ConstPtr<MediumRow>);
            solve_medium_256[256](step: HalfStep, gram: ArrangedGram, rows: ConstPtr<MediumRow>);
        }
    }

    pub struct BprKernels {
        in bpr {
            stop_clock[32](clock: Ptr<DeviceClock>);
        }
    }

    pub struct SizedBprKernels for VECTOR_SIZES {
        in bpr {
            // `stream` is the random key. A visit is one user's triples in one wave.
            update_users[ROW_THREADS](bpr: BprWave, visits: ConstPtr<Visit>, count: u32, stream: u64);
            // One warp sums each piece of an item's gradient terms. `later_pieces` lists all but each item's first.
            update_items[ROW_THREADS](bpr: BprWave, later_pieces: ConstPtr<[u32; 2]>, later_count: u32);
        }
    }

    pub struct TopKernels {
        in top {
            top_items[THREADS](search: TopSearch);
            score_pairs[THREADS](
                users: ConstPtr<f32>, items: ConstPtr<f32>, width: u32, pairs: ConstPtr<[u32; 2]>, count: u32, scores: Ptr<f32>,
            );
        }
    }

    pub struct DenseKernels {
        in dense {
            dense_large[THREADS](product: DenseProduct);
            dense_small[THREADS](product: DenseProduct);
            dense_thin[THREADS](product: DenseProduct);
            dense_vector[THREADS](product: DenseProduct);
            add_k_slices[THREADS](partials: ConstPtr<f32>, slice_count: u32, value_count: u32, result: Ptr<f32>);
        }
    }

    // Multiplies a sparse matrix by a dense one (SpMM). A kernel's suffix is its number of columns per lane.
    pub struct MixedKernels {
        in mixed {
            sum_chunks_1[MIXED_THREADS](product: MixedProduct);
            sum_chunks_4[MIXED_THREADS](product: MixedProduct);
            sum_rows_1[MIXED_THREADS](product: MixedProduct);
            sum_rows_4[MIXED_THREADS](product: MixedProduct);
            transpose_panel[THREADS](matrix: ConstPtr<f32>, rows: u32, columns: u32, panel: Ptr<f32>);
        }
    }

    pub struct SparseKernels {
        in sparse_product {
            mark_chunks[THREADS](product: SparseProduct);
            count_rows[THREADS](product: SparseProduct);
            list_rows[THREADS](product: SparseProduct);
            find_largest_terms[THREADS](product: SparseProduct);
            add_terms[THREADS](product: SparseProduct);
            round_sums[THREADS](product: SparseProduct, nonzeros: u64);
            mirror_values[THREADS](result: CsrView, values: Ptr<f32>);
        }
        in largest {
            keep_largest[THREADS](matrix: CsrView, count: u32, keys: Ptr<u64>);
            // `row_offsets[row]` is added to each value of that row before it is ranked.
            keep_largest_in_columns[THREADS](
                matrix: ConstPtr<f32>, row_offsets: ConstPtr<f32>, rows: u32, columns: u32, count: u32, keys: Ptr<u64>,
            );
        }
    }

    pub struct ElementwiseKernels {
        in elementwise {
            set_entries[THREADS](entries: ConstPtr<u32>, count: u32, columns: u32, matrix: Ptr<f32>);
            scale_and_add[THREADS](values: Ptr<f32>, scale: f32, addends: ConstPtr<f32>, count: u64);
        }
    }

    pub struct TransposeKernels {
        in transpose {
            count_columns[THREADS](pass: TransposePass);
            total_columns[THREADS](pass: TransposePass);
            lengths_to_starts[1024](starts: Ptr<u64>, count: u32);
            scatter_nonzeros[32](pass: TransposePass);
        }
    }
}
