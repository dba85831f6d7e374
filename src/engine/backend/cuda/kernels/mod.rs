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

/// The shared memory for a histogram of gradient pairs, which is all that a block can have on Turing.
/// `kernels/build.py --check` verifies that the histogram kernels declare no more.
const HISTOGRAM_BYTES: u32 = 8 * SHARED_BINS;
const _: () = assert!(HISTOGRAM_BYTES <= 64 << 10);
/// The shared memory for histograms that hold row counts as well as gradient pairs. Only cards with this much may load
/// the `CountingKernels`.
pub const COUNTED_HISTOGRAM_BYTES: u32 = 12 * SHARED_BINS;

// Each entry is `name[threads in a block, bytes of dynamic shared memory](parameters);`, under the name of its `.cu`
// file, which describes it in full.
//
// For trees: a page is a range of the table's rows, a task expands one node or starts one root, and a group is a few
// features whose bin indices are stored together. A tally is an accumulator, such as that of one metric.
kernels! {
    pub struct SummaryKernels {
        in summary {
            // Collects a sample of each column's values, and its distinct values in a hash set of `set_capacity`
            // entries.
            summarise_numeric_columns[THREADS](
                upload: ConstPtr<u8>, columns: ConstPtr<UploadedColumn>, dataset_index_of_row: ConstPtr<u32>,
                row_count: u32, rows_to_sample: ConstPtr<SampledRow>, rows_to_sample_count: u32, samples: Ptr<u64>,
                sample_size: u32, distinct_counts: Ptr<DistinctCount>, hash_sets: Ptr<u64>, set_capacity: u32,
                max_distinct: u32,
            );
            // Counts the rows with each level of a categorical column.
            count_levels[THREADS](
                upload: ConstPtr<u8>, columns: ConstPtr<UploadedColumn>, dataset_index_of_row: ConstPtr<u32>,
                row_count: u32, tallies: Ptr<LevelTally>,
            );
        }
    }

    pub struct BinningKernels {
        in binning {
            bin_rows[THREADS](
                upload: ConstPtr<u8>, columns: ConstPtr<UploadedColumn>, dataset_index_of_row: ConstPtr<u32>,
                row_count: u32, groups: ConstPtr<Group>, page: PageView,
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
            sort_scatter_32[THREADS](pass: SortPass, keys: ConstPtr<u32>, sorted_keys: Ptr<u32>);
            sort_scatter_64[THREADS](pass: SortPass, keys: ConstPtr<u64>, sorted_keys: Ptr<u64>);
        }
    }

    pub struct TreeKernels {
        in gradients {
            compute_softmax_normalisers[THREADS](context: TreeContext, page: PageView);
            // The specialised kernels support only the commonest objectives, without weights.
            find_gradient_range_specialised[THREADS](context: TreeContext, page: PageView);
            quantise_gradients_specialised[THREADS](context: TreeContext, page: PageView);
            find_gradient_range[THREADS](context: TreeContext, page: PageView);
            quantise_gradients[THREADS](context: TreeContext, page: PageView);
        }
        // LambdaRank's gradients, and the metrics that need the rows sorted by margin. A `key_by` kernel writes the
        // keys for a sort.
        in ranking {
            key_by_margin[THREADS](
                sorted_rows: SortedRowsView, page: PageView, clock: Ptr<DeviceClock>, is_for_gradients: u32,
            );
            key_by_query[THREADS](sorted_rows: SortedRowsView);
            gather_ranked[THREADS](sorted_rows: SortedRowsView);
            compute_lambdas[THREADS](
                sorted_rows: SortedRowsView, ideal_dcgs: ConstPtr<f32>, lambdas: Ptr<[f32; 2]>, lambda_sums: Ptr<u64>,
            );
            scatter_lambdas[THREADS](
                sorted_rows: SortedRowsView, page: PageView, lambdas: ConstPtr<[f32; 2]>, lambda_sums: ConstPtr<u64>,
            );
            score_queries[THREADS](
                sorted_rows: SortedRowsView, ideal_scores: ConstPtr<f32>, query_count: u32, is_ndcg: u32, k: u32,
                tally: Ptr<DeviceTally>,
            );
            // These two kernels make a prefix sum of the sorted rows' weights. From that, `sum_curve_area` computes AUC
            // or average precision.
            sum_chunk_weights[THREADS](sorted_rows: SortedRowsView, chunk_rows: u32, chunk_totals: Ptr<[u64; 2]>);
            accumulate_weights[THREADS](sorted_rows: SortedRowsView, chunk_rows: u32, chunk_totals: ConstPtr<[u64; 2]>);
            sum_curve_area[THREADS](sorted_rows: SortedRowsView, is_auc: u32, tally: Ptr<DeviceTally>);
        }
        // Refits each leaf's value to a quantile of its residuals. `shift` is the bit position of a radix digit.
        in refit {
            // Replaces each leaf's value with a tag that identifies the leaf.
            tag_leaves[THREADS](context: TreeContext, refit: RefitView);
            sum_digit_weights[THREADS](context: TreeContext, page: PageView, refit: RefitView, shift: u32);
            choose_digits[THREADS](context: TreeContext, refit: RefitView, shift: u32);
            sum_clipped_distances[THREADS](context: TreeContext, page: PageView, refit: RefitView);
            write_leaf_values[THREADS](context: TreeContext, refit: RefitView);
        }
        in partition {
            sample_rows[THREADS](context: TreeContext, page: PageView);
            partition_rows[THREADS](
                context: TreeContext, page: PageView, tasks: ConstPtr<DeviceTask>, task_count: u32,
                chunks_per_task: u32,
            );
            // An interleaved kernel takes all the nodes through the table's rows together, so that they share cache
            // lines.
            partition_interleaved_rows[THREADS](
                context: TreeContext, page: PageView, tasks: ConstPtr<DeviceTask>, task_count: u32,
                chunks_per_task: u32,
            );
            partition_sparse_rows[THREADS](
                context: TreeContext, page: PageView, tasks: ConstPtr<DeviceTask>, task_count: u32,
                chunks_per_task: u32,
            );
        }
        in histogram {
            // Lists the histograms that `sum_sparse_histograms` is to build.
            schedule_histograms[512](
                context: TreeContext, page: PageView, tasks: ConstPtr<DeviceTask>, task_count: u32,
            );
            sum_histograms[1024, HISTOGRAM_BYTES](
                context: TreeContext, page: PageView, tasks: ConstPtr<DeviceTask>, task_count: u32, group_count: u32,
                row_bytes: u32,
            );
            sum_interleaved_histograms[1024, HISTOGRAM_BYTES](
                context: TreeContext, page: PageView, tasks: ConstPtr<DeviceTask>, task_count: u32, group_count: u32,
                row_bytes: u32,
            );
            sum_many_group_histograms[512, HISTOGRAM_BYTES](
                context: TreeContext, page: PageView, tasks: ConstPtr<DeviceTask>, task_count: u32, group_count: u32,
                row_bytes: u32,
            );
            // Counts the rows in each bin.
            count_histograms[1024, HISTOGRAM_BYTES](
                context: TreeContext, page: PageView, tasks: ConstPtr<DeviceTask>, task_count: u32, group_count: u32,
                row_bytes: u32,
            );
        }
        in sparse {
            sum_sparse_histograms[THREADS](context: TreeContext, page: PageView);
        }
        in sparse_split {
            split_sparse[THREADS](context: TreeContext, tasks: ConstPtr<DeviceTask>);
        }
        in split {
            // The `counted` kernels apply `min_child_rows`, and the `bounded` ones apply limits on the leaf values.
            split_numeric[64](context: TreeContext, tasks: ConstPtr<DeviceTask>);
            split_numeric_counted[64](context: TreeContext, tasks: ConstPtr<DeviceTask>);
            split_numeric_bounded[64](context: TreeContext, tasks: ConstPtr<DeviceTask>);
            split_numeric_bounded_counted[64](context: TreeContext, tasks: ConstPtr<DeviceTask>);
            split_numeric_at_random[128](context: TreeContext, tasks: ConstPtr<DeviceTask>);
            // Histogram subtraction for the categorical features.
            subtract_category_histograms[THREADS](context: TreeContext, tasks: ConstPtr<DeviceTask>);
            split_categories[THREADS](context: TreeContext, tasks: ConstPtr<DeviceTask>);
            choose_splits[THREADS](context: TreeContext, tasks: ConstPtr<DeviceTask>);
            // Turns nodes into leaves, although a split was found for them.
            make_leaves[THREADS](context: TreeContext, node_ids: ConstPtr<u32>, count: u32);
        }
        in update {
            add_trees[THREADS](context: TreeContext, page: PageView);
            // A quicker `add_trees`, which first copies (stages) small trees and short rows to shared memory.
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
            // `auc_index` is the index of the tally for AUC, if there is one.
            reset_tallies[32](context: TreeContext, auc_index: u32, tallies: Ptr<DeviceTally>, row_count: u32);
            // A term is what one row adds to a metric. `packed_metrics` has four bits for each metric.
            sum_metric_terms_specialised[THREADS](
                context: TreeContext, page: PageView, packed_metrics: u32, tallies: Ptr<DeviceTally>,
            );
            sum_metric_terms[THREADS](
                context: TreeContext, page: PageView, packed_metrics: u32, tallies: Ptr<DeviceTally>,
            );
            // For AUC: partitions the margins' sort keys by label.
            partition_by_label[THREADS](page: PageView, front_label: u32, keys: Ptr<u32>, tally: Ptr<DeviceTally>);
            // For AUC: counts the ordered pairs of a positive and a negative row. The first `sorted_count` keys are
            // sorted.
            count_auc_pairs[THREADS](keys: ConstPtr<u32>, sorted_count: u32, row_count: u32, tally: Ptr<DeviceTally>);
        }
        in report {
            // Copies a round's results to pinned host memory.
            copy_report[THREADS](clock_and_metrics: WordCopy, nodes: WordCopy, category_sets: WordCopy);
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
            // `codes` are the rows' values, each encoded in 16 bits.
            predict_margins[THREADS](
                forest: ForestView, codes: ConstPtr<u16>, row_count: u32, column_count: u32, margins: Ptr<f64>,
            );
        }
    }

    pub struct ShapKernels {
        in shap {
            explain_rows[THREADS](shap: ShapView, batch: ShapBatch);
        }
    }

    // The kernels that start the training of a recommender.
    pub struct StartKernels {
        in start {
            // Starts timing a phase of training.
            begin_phase[32](clock: Ptr<DeviceClock>, phase: u32);
            // Writes random factors in ±0.5 / `divisor`. Each row has `width` columns, and `ones_column` gets 1.
            initialise_factors[THREADS](
                matrix: Ptr<f32>, row_count: u32, width: u32, factor_count: u32, ones_column: u32, divisor: f32,
                random_key: u64,
            );
        }
    }

    // In ALS, a row is a user or an item. It is short, medium or long by its number of user-item pairs. A half-step
    // solves for all the users or all the items by conjugate gradient (CG). `pass` is 0 for the initial residual, and
    // then counts the CG steps. `width` is the number of floats in a row of factors.
    pub struct AlsKernels {
        in als {
            // If the pairs are streamed in pages, a segment is some or all of a row's pairs in one page. This adds up
            // the sums of the rows that have several segments in a page.
            join_segments[128](state: LongRowsView, segmented_rows: ConstPtr<LongRow>, width: u32, pass: u32);
            add_values[THREADS](totals: Ptr<f32>, values: ConstPtr<f32>, count: u32);
            // Sums the rows' losses into one total for each block.
            total_losses[THREADS](losses: ConstPtr<f32>, count: u64, totals: Ptr<f64>, clock: Ptr<DeviceClock>);
        }
    }

    pub struct SizedAlsKernels for VECTOR_SIZES {
        in als {
            solve_short[ROW_THREADS](half_step: HalfStep, rows: ConstPtr<u32>, count: u32);
            // A long row is cut into pieces, and one warp sums each.
            sum_pieces[ROW_THREADS](
                half_step: HalfStep, state: LongRowsView, long_rows: ConstPtr<LongRow>, pieces: ConstPtr<Piece>,
                count: u32, pass: u32,
            );
            sum_segments[ROW_THREADS](
                half_step: HalfStep, state: LongRowsView, segments: ConstPtr<RowSegment>, count: u32, pass: u32,
            );
            // Adds up each long row's pieces, and takes a CG step.
            advance_long[ROW_THREADS](
                half_step: HalfStep, state: LongRowsView, long_rows: ConstPtr<LongRow>, count: u32, pass: u32,
            );
        }
    }

    // ALS on tensor cores. A kernel's suffix is its padded number of factors.
    pub struct TensorAlsKernels {
        in als_tensor {
            // Copies the Gram matrix into the layouts that tensor cores read.
            arrange_gram[THREADS](half_step: HalfStep, gram: ArrangedGram, padded_width: u32);
            solve_short_batch_64[128](half_step: HalfStep, gram: ArrangedGram, rows: ConstPtr<u32>, row_count: u32);
            solve_short_batch_128[128](half_step: HalfStep, gram: ArrangedGram, rows: ConstPtr<u32>, row_count: u32);
            solve_short_batch_256[256](half_step: HalfStep, gram: ArrangedGram, rows: ConstPtr<u32>, row_count: u32);
            solve_medium_64[64](half_step: HalfStep, gram: ArrangedGram, rows: ConstPtr<MediumRow>);
            solve_medium_128[128](half_step: HalfStep, gram: ArrangedGram, rows: ConstPtr<MediumRow>);
            solve_medium_256[256](half_step: HalfStep, gram: ArrangedGram, rows: ConstPtr<MediumRow>);
        }
    }

    pub struct BprKernels {
        in bpr {
            stop_clock[32](clock: Ptr<DeviceClock>);
        }
    }

    pub struct SizedBprKernels for VECTOR_SIZES {
        in bpr {
            // A wave is a mini-batch of (user, positive item, negative item) triples, and a visit is one user's triples
            // in it.
            update_users[ROW_THREADS](bpr: BprWave, visits: ConstPtr<Visit>, count: u32, random_key: u64);
            // An item's gradient terms are cut into pieces, and one warp sums each. `later_pieces` lists every piece
            // except each item's first.
            update_items[ROW_THREADS](bpr: BprWave, later_pieces: ConstPtr<[u32; 2]>, later_piece_count: u32);
        }
    }

    pub struct TopKernels {
        in top {
            top_items[THREADS](search: TopSearch);
            score_pairs[THREADS](
                users: ConstPtr<f32>, items: ConstPtr<f32>, width: u32, pairs: ConstPtr<[u32; 2]>, pair_count: u32,
                scores: Ptr<f32>,
            );
        }
    }

    // Multiplies dense matrices. The kernels are named for the shape of a block's tile of the result.
    pub struct DenseKernels {
        in dense {
            dense_large[THREADS](product: DenseProduct);
            dense_small[THREADS](product: DenseProduct);
            dense_thin[THREADS](product: DenseProduct);
            dense_vector[THREADS](product: DenseProduct);
            // Adds up the partial results of a split-K product.
            add_k_slices[THREADS](partials: ConstPtr<f32>, slice_count: u32, value_count: u32, result: Ptr<f32>);
        }
    }

    // Multiplies a sparse matrix by a dense one (SpMM). A kernel's suffix is its number of columns per lane.
    pub struct MixedKernels {
        in mixed {
            // A long sparse row is cut into chunks, which are summed first.
            sum_chunks_1[MIXED_THREADS](product: MixedProduct);
            sum_chunks_4[MIXED_THREADS](product: MixedProduct);
            sum_rows_1[MIXED_THREADS](product: MixedProduct);
            sum_rows_4[MIXED_THREADS](product: MixedProduct);
            // Copies some columns of a column-major matrix into a row-major one, the panel.
            transpose_panel[THREADS](matrix: ConstPtr<f32>, row_count: u32, column_count: u32, panel: Ptr<f32>);
        }
    }

    pub struct SparseKernels {
        // Multiplies two sparse matrices (SpGEMM). The first three kernels find the result's sparsity pattern. The next
        // three sum each value's terms in fixed point, on a scale that its largest term sets.
        in sparse_product {
            mark_chunks[THREADS](product: SparseProduct);
            count_rows[THREADS](product: SparseProduct);
            list_rows[THREADS](product: SparseProduct);
            find_largest_terms[THREADS](product: SparseProduct);
            add_terms[THREADS](product: SparseProduct);
            round_sums[THREADS](product: SparseProduct, nonzeros: u64);
            // Fills in the lower triangle of a symmetric result.
            mirror_values[THREADS](result: CsrView, values: Ptr<f32>);
        }
        // Selects the `count` largest values of each row or column, as keys that pack a value with its index.
        in largest {
            keep_largest[THREADS](matrix: CsrView, count: u32, keys: Ptr<u64>);
            // `row_biases[row]` is added to each value of that row before it is ranked.
            keep_largest_in_columns[THREADS](
                matrix: ConstPtr<f32>, row_biases: ConstPtr<f32>, row_count: u32, column_count: u32, count: u32,
                keys: Ptr<u64>,
            );
        }
    }

    pub struct ElementwiseKernels {
        in elementwise {
            set_entries[THREADS](entries: ConstPtr<u32>, entry_count: u32, column_count: u32, matrix: Ptr<f32>);
            scale_and_add[THREADS](values: Ptr<f32>, scale: f32, addends: ConstPtr<f32>, count: u64);
        }
    }

    // Transposes a sparse matrix. It counts the nonzeros of each column in each segment of the matrix, totals those
    // counts, turns the totals into CSR offsets, and then moves the nonzeros.
    pub struct TransposeKernels {
        in transpose {
            count_columns[THREADS](pass: TransposePass);
            total_columns[THREADS](pass: TransposePass);
            lengths_to_starts[1024](starts: Ptr<u64>, count: u32);
            scatter_nonzeros[32](pass: TransposePass);
        }
    }
}
