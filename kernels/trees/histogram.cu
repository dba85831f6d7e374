// Builds gradient histograms, for all of a step's nodes and feature groups in one launch. A step is a batch of tasks,
// each of which expands one node or starts one root. A task has up to two jobs. A job sums one child's rows into that
// child's slot, which is its histogram in global memory. A group is a few features whose bin indices are stored
// together, in up to 32 bytes for each row. A page is a range of the table's rows.
//
// The work is ordered by group, then by job, then by row, and each block takes an equal slice of it. The part of a
// slice that lies within one job and one group is a piece. A block sums a piece into a partial histogram in shared
// memory, and then flushes (adds) that to the job's slot.
//
// Shared memory has only 32-bit atomic adds. A partial sum is allowed to wrap around, and the thread that wraps it
// carries 2^32 to the 64-bit total in global memory. That is exact, and rare.
#include "histogram_jobs.cuh"
#include "interleave.cuh"

// One large block per multiprocessor has fewer partial histograms to flush than several small ones would.
constexpr u32 BLOCK_THREADS = 1024, HALF_BLOCK_THREADS = BLOCK_THREADS / 2;
static_assert(HALF_BLOCK_THREADS >= MAX_TASKS, "a block must have a thread for each task");
// The smallest slice of the work, in rows, that is worth a block.
constexpr u32 MIN_SLICE_ROWS = 2048;
// When there are blocks to spare, up to this many take the same rows and divide a group's features between them. Each
// then has less to flush, which is most of the time that a small step takes.
constexpr u32 MAX_BLOCKS_PER_SLICE = 4;
// The time to sum one row of a group is proportional to the row's bytes plus this overhead, which stands for fetching
// its id and its gradient.
constexpr u32 ROW_OVERHEAD_BYTES = 24;
// Row ids are interleaved (see interleave.cuh) in chunks of this many, unless a job has under `MIN_INTERLEAVED_ROWS`.
constexpr u32 CHUNK_ROWS = 32, MIN_INTERLEAVED_ROWS = 4096;

// The block's partial histogram has up to three planes (arrays) of `SHARED_BINS` 32-bit cells: gradients, hessians and
// row counts. Before the first piece, this memory serves as scratch space for dividing the work.
extern __shared__ u32 partial_histogram[];

// What one launch accumulates: the sums of gradients and hessians, the row counts, or both. Both together need more
// shared memory than some cards have.
enum Planes { SUMS, COUNTS, SUMS_AND_COUNTS };

// How a kernel is adapted to the shape of the table.
enum HistogramKernelVariant {
    GENERAL,
    // For millions of rows. See interleave.cuh.
    INTERLEAVED,
    // For many groups, where a block goes through many small jobs. Two blocks of half the size share a multiprocessor,
    // so that one sums rows while the other waits between jobs.
    MANY_GROUPS,
};

template <Planes PLANES> constexpr u32 COUNT_PLANE_START = PLANES == COUNTS ? 0 : 2 * SHARED_BINS;

// Cells are unsigned. Gradients have either sign, so their cells start in the middle of the range, far from wrapping.
// Hessians are never negative, and their cells start at 0.
constexpr u32 GRADIENT_CELL_ZERO = 1u << 31;

// The sum in a cell. Channel 0 is the gradient and channel 1 the hessian.
INLINE i64 cell_sum(u32 cell, u32 channel) { return (i64)cell - (channel == 0 ? GRADIENT_CELL_ZERO : 0); }

// Whether adding a row's gradient, or its hessian, wrapped a cell that held `previous`. A negative gradient wraps a
// cell that is within |gradient| of 0, and a positive one wraps a cell that is within |gradient| of the maximum. In a
// pair, `x` is the gradient and `y` the hessian.
INLINE bool gradient_wraps(u32 previous, int gradient) { return previous + (u32)max(gradient, 0) < (u32)abs(gradient); }
INLINE bool hessian_wraps(u32 previous, int hessian) { return previous > ~(u32)hessian; }
INLINE bool either_wraps(uint2 previous, int2 gradient_pair) { return gradient_wraps(previous.x, gradient_pair.x) | hessian_wraps(previous.y, gradient_pair.y); }

// Adds to a bin's 64-bit totals in the slot whatever its two cells lost by wrapping.
INLINE void carry_to_slot(i64* totals, uint2 previous, int2 gradient_pair) {
    if (gradient_wraps(previous.x, gradient_pair.x)) add_to_slot(totals, gradient_pair.x < 0 ? -(1ll << 32) : 1ll << 32);
    if (hessian_wraps(previous.y, gradient_pair.y)) add_to_slot(totals + 1, 1ll << 32);
}

// Resets the first `cell_count` cells of each plane, and waits for the whole block.
template <Planes PLANES> INLINE void reset_cells(u32 cell_count) {
    for (u32 first = 4 * threadIdx.x; first < cell_count; first += 4 * blockDim.x) {
        auto fill = [&](u32 plane_start, u32 value) { *(uint4*)(partial_histogram + plane_start + first) = make_uint4(value, value, value, value); };
        if (PLANES != COUNTS) fill(0, GRADIENT_CELL_ZERO), fill(SHARED_BINS, 0);
        if (PLANES != SUMS) fill(COUNT_PLANE_START<PLANES>, 0);
    }
    __syncthreads();
}

// The part of one node's rows, in one feature group, that a block sums.
struct HistogramPiece {
    Group group;
    // The job's row ids, or null if they are 0, 1, 2 and so on. The piece has those from index `begin` up to `end`.
    const u32* row_ids;
    u32 begin, end;
    // Bit i is set if the tree may use the group's i-th feature.
    u32 feature_mask;
    // The bin indices of the page's first row, and the bytes from one row to the next. Unlike `group.bytes_per_row`,
    // `row_pitch` is not reduced by `keep_block_features`.
    const u8* bins;
    u32 row_pitch;
    const int2* gradients;
    // A slot has a gradient and a hessian for each bin, followed by the row counts.
    i64* slot;
    // If set, the slot has not been cleared, and the flush stores the sums in place of adding them.
    bool overwrites_slot;
    // Whether the L2 cache should evict the bin indices first. That leaves it to the gradients and the row ids, which are
    // smaller and are read again in the next step. With many groups, those are read often enough to stay there anyway.
    bool evicts_bins_first;
    // The order in which the job's row ids are visited. The ids after the last whole chunk keep their places.
    Interleaving interleaving;

    // The id of the job's `index`-th row to visit. Past the piece's end, this gives its last row again.
    INLINE u32 row_id_at(u32 index) const {
        index = min(index, end - 1);
        if (!row_ids) return index;
        u32 chunk = index / CHUNK_ROWS;
        if (chunk < interleaving.chunk_count) index = interleaving.permute(chunk) * CHUNK_ROWS + index % CHUNK_ROWS;
        return __ldg(row_ids + index);
    }
    // The address in the slot of a bin's gradient sum (channel 0) or hessian sum (channel 1).
    INLINE i64* total_address(u32 bin, u32 channel) const { return slot + 2 * bin + channel; }

    INLINE void flush_word(i64* word, i64 sum) const {
        if (overwrites_slot) *in_global_memory(word) = sum;
        else if (sum != 0) add_to_slot(word, sum);
    }

    // When 2^`log2_block_count` blocks share the piece's rows, this narrows `group` to the features of the block at
    // `index` among them. A block takes at least one 32-bit word of each row, so some blocks may be left with no
    // features. A group of two-byte bin indices goes whole to the first block.
    INLINE void keep_block_features(u32 index, u32 log2_block_count) {
        if (group.bin_index_bytes == 1) group.bytes_per_row = max(group.bytes_per_row >> log2_block_count, 4);
        u32 first_index_in_group = min(index * group.bytes_per_row, group.feature_count);
        bins += first_index_in_group;
        group.first_feature += first_index_in_group;
        group.feature_count = min(group.feature_count - first_index_in_group, group.bytes_per_row);
    }
};

// Byte `i` of `bytes` times byte `i` of `factors`, summed over the four bytes, plus `addend`. It is one instruction.
INLINE u32 dot_bytes(u32 bytes, u32 factors, u32 addend) {
    u32 result;
    asm("dp4a.u32.u32 %0, %1, %2, %3;" : "=r"(result) : "r"(bytes), "r"(factors), "r"(addend));
    return result;
}

// The bin indices that one lane loads from a row, four to a word, with the row's gradient and hessian.
template <u32 WORDS> struct RowFragment {
    u32 words[WORDS];
    int2 gradient_pair;

    INLINE void load_bins(const u8* address, bool is_evicted_first) {
        if constexpr (WORDS == 1) {
            words[0] = __ldg((const u32*)address);
        } else if constexpr (WORDS == 2) {
            uint2 loaded = __ldg((const uint2*)address);
            words[0] = loaded.x, words[1] = loaded.y;
        } else if (is_evicted_first) {
            // `cs` marks a streaming load.
            asm("ld.global.cs.nc.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "l"(address));
        } else {
            uint4 loaded = __ldg((const uint4*)address);
            words[0] = loaded.x, words[1] = loaded.y, words[2] = loaded.z, words[3] = loaded.w;
        }
    }

    // For every index, moves the byte at `index ^ mask` to `index`. Registers cannot be indexed at run time, so bit 3
    // of `mask` chooses between the two pairs of words, and `__byte_perm` then picks each word's bytes from its pair.
    INLINE void permute_bytes(u32 mask) {
        u32 selector = 0x3210 ^ 0x1111 * (mask % 8), swapped[WORDS];
#pragma unroll
        for (u32 word = 0; word < WORDS; word++) swapped[word] = mask & 8 ? words[(word ^ 2) % WORDS] : words[word];
#pragma unroll
        for (u32 word = 0; word < WORDS; word++) words[word] = __byte_perm(swapped[word], swapped[(word ^ 1) % WORDS], selector);
    }
};

// Sums the rows of a group with one-byte bin indices, `BYTES_PER_ROW` of them in a row, without bank conflicts. A plane
// is laid out as [bin][32 columns], so each column is one bank. With 32 features in the group, each column belongs to
// one feature. In a narrower group, each feature has several columns, which the flush adds up.
//
// A lane loads up to 16 bytes of a row, and adds the row's gradient pair to one bin after another. For its i-th byte it
// adds to column `first_column ^ i`. The 32 lanes have different first columns, so they use 32 different banks whatever
// the bins are. Returns whether this thread carried a wrapped sum to the slot.
template <Planes PLANES, u32 BYTES_PER_ROW> INLINE bool add_one_byte_rows(const TreeContext& context, const HistogramPiece& piece) {
    constexpr u32 LANE_BYTES = BYTES_PER_ROW < 16 ? BYTES_PER_ROW : 16, WORDS = LANE_BYTES / 4, LANES_PER_ROW = BYTES_PER_ROW / LANE_BYTES;
    // The number of rows whose loads a lane has in flight at once.
    constexpr u32 ROWS_PER_LANE = WORDS == 4 ? 1 : 2;
    u32 byte_offset = lane() % LANES_PER_ROW * LANE_BYTES, row_in_warp = lane() / LANES_PER_ROW;
    // Each of the warp's rows starts at a different byte. If there are more rows than bytes, the later rows use the
    // features' extra columns.
    u32 first_byte = row_in_warp % LANE_BYTES, first_column = row_in_warp / LANE_BYTES * BYTES_PER_ROW + byte_offset + first_byte;
    const u8* bins = piece.bins + byte_offset;

    // The cell for the lane's byte number 4 × `word` + `byte`. Its byte offset is bin × 128 + column × 4, and
    // `dot_bytes` both extracts the bin from the word and multiplies it.
    auto cell_of = [&](u32 word_bins, u32 word, u32 byte) {
        return (u32*)((u8*)partial_histogram + dot_bytes(word_bins, 128u << 8 * byte, 4 * first_column ^ 4 * (4 * word + byte)));
    };
    bool has_carried = false;
    auto add_word = [&](const RowFragment<WORDS>& fragment, u32 word) {
        uint2 previous[4];
        // `has_wrapped` is `either_wraps` for all four bytes. It takes fewer instructions to compare only the minimum
        // of `gradient_wraps`'s left-hand side, and the maximum hessian cell.
        u32 min_gradient_test_value = ~0u, max_hessian_cell = 0;
#pragma unroll
        for (u32 byte = 0; byte < 4; byte++) {
            u32* cell = cell_of(fragment.words[word], word, byte);
            if (PLANES != SUMS) atomicAdd(cell + COUNT_PLANE_START<PLANES>, 1);
            if (PLANES == COUNTS) continue;
            previous[byte] = make_uint2(atomicAdd(cell, fragment.gradient_pair.x), atomicAdd(cell + SHARED_BINS, fragment.gradient_pair.y));
            min_gradient_test_value = min(min_gradient_test_value, previous[byte].x + (u32)max(fragment.gradient_pair.x, 0));
            max_hessian_cell = max(max_hessian_cell, previous[byte].y);
        }
        bool has_wrapped = (min_gradient_test_value < (u32)abs(fragment.gradient_pair.x)) | hessian_wraps(max_hessian_cell, fragment.gradient_pair.y);
        if (!has_wrapped) return;
        // No atomic in this loop may return a value. The assembler would take it for a spin loop and never reconverge
        // the warp's lanes, which makes the kernel several times slower. This rare path is not unrolled, and registers
        // cannot be indexed at run time, so each iteration shifts `previous` down by one.
#pragma unroll 1
        for (u32 byte = 0; byte < 4; byte++, previous[0] = previous[1], previous[1] = previous[2], previous[2] = previous[3]) {
            u32 index_in_group = (first_column ^ (4 * word + byte)) % BYTES_PER_ROW, bin = fragment.words[word] >> 8 * byte & 255;
            if (!either_wraps(previous[0], fragment.gradient_pair) || !(piece.feature_mask >> index_in_group & 1)) continue;
            has_carried = true;
            carry_to_slot(piece.total_address(__ldg(&context.features[piece.group.first_feature + index_in_group].first_bin) + bin, 0), previous[0], fragment.gradient_pair);
        }
    };

    // The loop is a pipeline: while it adds one batch of rows, it loads the next batch, and the ids of the batch after.
    u32 rows_per_block = blockDim.x / LANES_PER_ROW, batch_rows = ROWS_PER_LANE * rows_per_block, first = piece.begin + threadIdx.x / LANES_PER_ROW;
    u32 next_row_ids[ROWS_PER_LANE];
    RowFragment<WORDS> next_fragments[ROWS_PER_LANE];
    auto load_row_ids = [&](u32 batch_first) {
#pragma unroll
        for (u32 lane_row = 0; lane_row < ROWS_PER_LANE; lane_row++) next_row_ids[lane_row] = piece.row_id_at(batch_first + lane_row * rows_per_block);
    };
    auto load_fragments = [&] {
#pragma unroll
        for (u32 lane_row = 0; lane_row < ROWS_PER_LANE; lane_row++) {
            next_fragments[lane_row].load_bins(bins + (u64)next_row_ids[lane_row] * piece.row_pitch, piece.evicts_bins_first);
            next_fragments[lane_row].gradient_pair = PLANES == COUNTS ? int2{} : __ldg(piece.gradients + next_row_ids[lane_row]);
        }
    };
    load_row_ids(first);
    load_fragments();
    load_row_ids(first + batch_rows);
    reset_cells<PLANES>(SHARED_BINS);
    for (; first < piece.end; first += batch_rows) {
        RowFragment<WORDS> fragments[ROWS_PER_LANE];
#pragma unroll
        for (u32 lane_row = 0; lane_row < ROWS_PER_LANE; lane_row++) fragments[lane_row] = next_fragments[lane_row];
        load_fragments();
        load_row_ids(first + 2 * batch_rows);
#pragma unroll
        for (u32 lane_row = 0; lane_row < ROWS_PER_LANE; lane_row++) {
            if (first + lane_row * rows_per_block >= piece.end) break;
            fragments[lane_row].permute_bytes(first_byte);
#pragma unroll
            for (u32 word = 0; word < WORDS; word++) add_word(fragments[lane_row], word);
        }
    }
    return has_carried;
}

// The 32 cells of one bin in one plane.
INLINE u32* bin_cells(u32 plane_start, u32 bin) { return partial_histogram + plane_start + 32 * bin; }

// Adds the partial histogram of a group with one-byte bin indices to its slot, summing each feature's columns.
//
// Global atomics are quickest when a warp adds to consecutive words of the slot. But those words are the bins of one
// feature, whose cells are all in one bank. To avoid that conflict, each cell first moves from its column to
// `column ^ reading_lane`, where `reading_lane` is the lane that will read it.
//
// Returns false, having written nothing, if the piece should overwrite its slot but some thread has already added a
// carry there.
template <Planes PLANES> INLINE bool flush_one_byte_group(const TreeContext& context, const HistogramPiece& piece, bool has_carried) {
    u32 warp_count = blockDim.x / 32;
    // Lane i holds the first bin (`x`) and the number of bins (`y`) of the group's i-th feature.
    uint2 lane_bin_range = {};
    if (piece.feature_mask >> lane() & 1) {
        const Feature& feature = context.features[piece.group.first_feature + lane()];
        lane_bin_range = make_uint2(__ldg(&feature.first_bin), __ldg(&feature.bin_count));
    }
    if (__syncthreads_or(has_carried && piece.overwrites_slot)) return false;
#pragma unroll 4
    for (u32 bin = warp(); bin < 256; bin += warp_count) {
        u32 *gradients = bin_cells(0, bin), *hessians = bin_cells(SHARED_BINS, bin), *counts = bin_cells(COUNT_PLANE_START<PLANES>, bin);
        u32 gradient = gradients[lane()], hessian = hessians[lane()], row_count = PLANES == SUMS ? 0 : counts[lane()];
        __syncwarp();
        if (PLANES != COUNTS) gradients[lane() ^ 2 * bin % 32] = gradient, hessians[lane() ^ (2 * bin + 1) % 32] = hessian;
        if (PLANES != SUMS) counts[lane() ^ bin % 32] = row_count;
    }
    __syncthreads();

    // Each byte of a row is one feature. If the block has more warps than that, several warps share a feature.
    u32 bytes_per_row = piece.group.bytes_per_row, log2_row_bytes = __ffs(bytes_per_row) - 1;
    u32 first_word = (warp() >> log2_row_bytes) * 32 + lane(), word_step = max(warp_count >> log2_row_bytes, 1) * 32;
    for (u32 index_in_group = warp() & (bytes_per_row - 1); index_in_group < bytes_per_row; index_in_group += warp_count) {
        u32 first_bin = __shfl_sync(FULL_WARP_MASK, lane_bin_range.x, index_in_group), bin_count = __shfl_sync(FULL_WARP_MASK, lane_bin_range.y, index_in_group);
#pragma unroll 4
        for (u32 word = first_word; PLANES != COUNTS && word < 2 * bin_count; word += word_step) {
            u32 channel = lane() % 2;
            const u32* cells = bin_cells(channel * SHARED_BINS, word / 2);
            i64 sum = cell_sum(cells[index_in_group ^ lane()], channel);
#pragma unroll 1
            for (u32 column = index_in_group + bytes_per_row; column < 32; column += bytes_per_row) sum += cell_sum(cells[column ^ lane()], channel);
            piece.flush_word(piece.total_address(first_bin, 0) + word, sum);
        }
#pragma unroll 4
        for (u32 bin = first_word; PLANES != SUMS && bin < bin_count; bin += word_step) {
            const u32* cells = bin_cells(COUNT_PLANE_START<PLANES>, bin);
            u32 row_count = cells[index_in_group ^ lane()];
#pragma unroll 1
            for (u32 column = index_in_group + bytes_per_row; column < 32; column += bytes_per_row) row_count += cells[column ^ lane()];
            piece.flush_word(piece.slot + 2ull * context.bin_count + first_bin + bin, row_count);
        }
    }
    return true;
}

// Sums and flushes a piece with one-byte bin indices. Returns false if it must be done again without `overwrites_slot`.
template <Planes PLANES> INLINE bool add_one_byte_group(const TreeContext& context, const HistogramPiece& piece) {
    bool has_carried;
    if (piece.group.bytes_per_row == 4) has_carried = add_one_byte_rows<PLANES, 4>(context, piece);
    else if (piece.group.bytes_per_row == 8) has_carried = add_one_byte_rows<PLANES, 8>(context, piece);
    else if (piece.group.bytes_per_row == 16) has_carried = add_one_byte_rows<PLANES, 16>(context, piece);
    else has_carried = add_one_byte_rows<PLANES, 32>(context, piece);
    return flush_one_byte_group<PLANES>(context, piece, has_carried);
}

// Sums a group with two-byte bin indices, one thread per row. A plane has the group's bins in order. Rows spread over
// so many bins that bank conflicts need no special layout. A feature with more bins than a plane holds is added
// directly to its slot.
template <Planes PLANES> INLINE void add_two_byte_group(const TreeContext& context, const HistogramPiece& piece) {
    constexpr u32 ROWS_PER_LANE = 4;
    const Group& group = piece.group;
    // A `cell_count` of 0 means that the group's bins do not fit in shared memory.
    u32 cell_count = group.bin_count <= SHARED_BINS ? group.bin_count : 0;
    i64* row_counts = piece.slot + 2ull * context.bin_count;
    auto add_to_bin = [&](u32 bin, int2 gradient_pair) {
        if (cell_count == 0) {
            if (PLANES != SUMS) add_to_slot(row_counts + bin, 1);
            if (PLANES != COUNTS) add_to_slot(piece.total_address(bin, 0), gradient_pair.x), add_to_slot(piece.total_address(bin, 1), gradient_pair.y);
            return;
        }
        u32* cell = partial_histogram + (bin - group.first_bin);
        if (PLANES != SUMS) atomicAdd(cell + COUNT_PLANE_START<PLANES>, 1);
        if (PLANES == COUNTS) return;
        uint2 previous = make_uint2(atomicAdd(cell, gradient_pair.x), atomicAdd(cell + SHARED_BINS, gradient_pair.y));
        if (either_wraps(previous, gradient_pair)) carry_to_slot(piece.total_address(bin, 0), previous, gradient_pair);
    };

    u32 next_row_ids[ROWS_PER_LANE];
#pragma unroll
    for (u32 lane_row = 0; lane_row < ROWS_PER_LANE; lane_row++) next_row_ids[lane_row] = piece.row_id_at(piece.begin + threadIdx.x + lane_row * blockDim.x);
    reset_cells<PLANES>(cell_count);
    for (u32 first = piece.begin + threadIdx.x; first < piece.end; first += ROWS_PER_LANE * blockDim.x) {
        const u16* row_bins[ROWS_PER_LANE];
        int2 gradient_pairs[ROWS_PER_LANE];
#pragma unroll
        for (u32 lane_row = 0; lane_row < ROWS_PER_LANE; lane_row++) {
            row_bins[lane_row] = (const u16*)(piece.bins + (u64)next_row_ids[lane_row] * group.bytes_per_row);
            gradient_pairs[lane_row] = PLANES == COUNTS ? int2{} : __ldg(piece.gradients + next_row_ids[lane_row]);
            next_row_ids[lane_row] = piece.row_id_at(first + (ROWS_PER_LANE + lane_row) * blockDim.x);
        }
        // Visits the mask's set bits, lowest first.
        for (u32 remaining_features = piece.feature_mask; remaining_features != 0; remaining_features &= remaining_features - 1) {
            u32 index_in_group = __ffs(remaining_features) - 1, bins[ROWS_PER_LANE];
            u32 first_bin = __ldg(&context.features[group.first_feature + index_in_group].first_bin);
#pragma unroll
            for (u32 lane_row = 0; lane_row < ROWS_PER_LANE; lane_row++) bins[lane_row] = __ldg(row_bins[lane_row] + index_in_group);
#pragma unroll
            for (u32 lane_row = 0; lane_row < ROWS_PER_LANE; lane_row++) {
                if (first + lane_row * blockDim.x < piece.end) add_to_bin(first_bin + bins[lane_row], gradient_pairs[lane_row]);
            }
        }
    }

    __syncthreads();
    for (u32 word = threadIdx.x; PLANES != COUNTS && word < 2 * cell_count; word += blockDim.x) {
        u32 channel = word % 2;
        i64 sum = cell_sum(partial_histogram[channel * SHARED_BINS + word / 2], channel);
        if (sum != 0) add_to_slot(piece.total_address(group.first_bin + word / 2, channel), sum);
    }
    for (u32 cell = threadIdx.x; PLANES != SUMS && cell < cell_count; cell += blockDim.x) {
        u32 row_count = partial_histogram[COUNT_PLANE_START<PLANES> + cell];
        if (row_count != 0) add_to_slot(row_counts + group.first_bin + cell, row_count);
    }
}

// Zeroes a group's part of a slot. The block is about to add to it, so the zeros stay in the cache and the data goes to
// device memory only once.
template <Planes PLANES> INLINE void clear_group(const TreeContext& context, const Group& group, i64* slot) {
    const Feature &first = context.features[group.first_feature], &last = context.features[group.first_feature + group.feature_count - 1];
    for (u32 bin = first.first_bin + threadIdx.x, end = last.first_bin + last.bin_count; bin < end; bin += blockDim.x) {
        if (PLANES != COUNTS) ((longlong2*)in_global_memory(slot))[bin] = make_longlong2(0, 0);
        if (PLANES != SUMS) in_global_memory(slot)[2ull * context.bin_count + bin] = 0;
    }
}

// A point in a step's work. `offset` is the cost, in rows, of the work that comes before it within the same group.
struct WorkPoint {
    u32 group_index, offset;
};

// The time, in arbitrary units, to sum one row in `group_count` groups that together have `group_bytes` bytes per row.
// `row_bytes` is a row's bytes in all groups. If that is at most 16, every group is given the same time. The groups
// then get equal parts of the work, so blocks in different groups read the same gradients at about the same time.
INLINE u32 row_time(u32 group_count, u32 group_bytes, u32 row_bytes) { return group_count * ROW_OVERHEAD_BYTES + (row_bytes > 16 ? group_bytes : 0); }

// Finds the start of one of `slice_count` equal slices of the work. Every block does this for itself, which is quicker
// than another launch, and every thread of the block must call it. `row_bytes` is a row's bytes in all groups, and
// `cost_per_group` is the total cost of the step's jobs, in rows.
INLINE WorkPoint slice_start(const TreeContext& context, u32 group_count, u32 row_bytes, u32 cost_per_group, u32 slice, u32 slice_count) {
    // With one group, every thread is spared a load and a 64-bit division. Rounding only makes the slices a little
    // uneven.
    if (group_count == 1) {
        if (slice == slice_count) return {1, 0};
        return {0, min((u32)(__fdividef(slice, slice_count) * (float)cost_per_group), cost_per_group - 1)};
    }
    // Start times are in the units of `row_time`, multiplied by `slice_count` to keep them whole. The slice starts in
    // the last group that starts no later than it does.
    auto group_start_time = [&](u32 group) { return (u64)row_time(group, __ldg(&context.groups[group].preceding_bytes_per_row), row_bytes) * slice_count; };
    u64 slice_start_time = (u64)row_time(group_count, row_bytes, row_bytes) * slice;
    u32 group = 0;
    for (u32 first = 1; first < group_count; first += blockDim.x) {
        group += __syncthreads_count(first + threadIdx.x < group_count && group_start_time(first + threadIdx.x) <= slice_start_time);
    }
    u32 group_duration = row_time(1, __ldg(&context.groups[group].bytes_per_row), row_bytes) * slice_count;
    return {group, (u32)((slice_start_time - group_start_time(group)) * cost_per_group / group_duration)};
}

// The order in which to visit a job's rows in one group. It is the same in every block that takes some of those rows.
// `rows_start` is the point in the work at which they start. The last four arguments are as for `slice_start`, whose
// division of the work this follows approximately.
INLINE Interleaving interleave_rows(const TreeContext& context, WorkPoint rows_start, u32 row_count, bool is_right_child,
                                    u32 group_count, u32 row_bytes, u32 cost_per_group, u32 slice_count) {
    const Group& group = context.groups[rows_start.group_index];
    float slices_per_time_unit = __fdividef(slice_count, row_time(group_count, row_bytes, row_bytes));
    float slices_before_group = slices_per_time_unit * row_time(rows_start.group_index, group.preceding_bytes_per_row, row_bytes);
    float slices_per_row = __fdividef(slices_per_time_unit * row_time(1, group.bytes_per_row, row_bytes), cost_per_group);
    float slices_before_rows = slices_before_group + slices_per_row * rows_start.offset;
    u32 slice_length = max(__float2uint_rn(__fdividef(1.0f, slices_per_row * CHUNK_ROWS)), 1);
    u32 offset_in_slice = (slices_before_rows - floorf(slices_before_rows)) * slice_length;
    return {row_count / CHUNK_ROWS, slice_length, min(offset_in_slice, slice_length), is_right_child};
}

// An exclusive prefix sum over the block. Unlike `block_scan`, it needs no static shared memory, for which there is no
// room.
INLINE u32 sum_earlier_threads(u32 value, u32& total) {
    u32 inclusive = warp_scan(value);
    if (lane() == 31) partial_histogram[warp()] = inclusive;
    __syncthreads();
    u32 warp_total = lane() < blockDim.x / 32 ? partial_histogram[lane()] : 0, warps_inclusive = warp_scan(warp_total);
    total = __shfl_sync(FULL_WARP_MASK, warps_inclusive, 31);
    return inclusive - value + __shfl_sync(FULL_WARP_MASK, warps_inclusive - warp_total, warp());
}

// Sums this block's slice of the step's work, piece by piece.
template <Planes PLANES, HistogramKernelVariant VARIANT>
INLINE void build_histograms(const TreeContext& context, const PageView& page, const DeviceTask* tasks, u32 task_count, u32 group_count, u32 row_bytes) {
    begin_timed_phase(context.clock, HISTOGRAM, /* timing_thread */ blockDim.x - 1);
    bool is_idle = is_idle_step(tasks);
    // Each thread computes the cost of one task, and keeps the offset at which that task's jobs start within a group's
    // work.
    u32 thread_task_cost = 0, cost_per_group;
    if (threadIdx.x < task_count) {
        DeviceTask task = tasks[threadIdx.x];
        thread_task_cost = job_cost(histogram_job(context, page, task, /* slot_index */ 0)) + job_cost(histogram_job(context, page, task, /* slot_index */ 1));
        if (blockIdx.x == gridDim.x - 1) record_child_ranges(context, page, task);
    }
    if (is_idle) return;
    u32 thread_task_offset = sum_earlier_threads(thread_task_cost, cost_per_group);
    u32 slice_count = min(((u64)cost_per_group * group_count + MIN_SLICE_ROWS - 1) / MIN_SLICE_ROWS, (u64)gridDim.x);
    // Puts spare blocks to use. They divide a slice's features if each block still gets a 4-byte word of an average
    // group. Otherwise the work is cut into more slices.
    u32 log2_blocks_per_slice = 0;
    for (u32 blocks = 2; blocks <= MAX_BLOCKS_PER_SLICE && 2 * (slice_count << log2_blocks_per_slice) <= gridDim.x; blocks *= 2) {
        if (4 * blocks * group_count <= row_bytes) log2_blocks_per_slice++;
        else slice_count *= 2;
    }
    u32 slice = blockIdx.x >> log2_blocks_per_slice;
    if (slice >= slice_count) return;
    WorkPoint point = slice_start(context, group_count, row_bytes, cost_per_group, slice, slice_count);
    WorkPoint end = slice_start(context, group_count, row_bytes, cost_per_group, slice + 1, slice_count);

    // The task at the current point is the last one that starts at or before it.
    auto find_task = [&] { return (u32)__syncthreads_count(thread_task_offset <= point.offset) - 1; };
    // `sum_earlier_threads` may still be reading the first 32 words.
    u32* task_offsets = partial_histogram + 32;
    task_offsets[threadIdx.x] = thread_task_offset;
    u32 task_index = find_task(), task_offset = task_offsets[task_index];
    __syncthreads();

    // Overwriting a slot is quicker than clearing it and adding, but the piece must be summed again if there is a
    // carry. So a block stops trying after its first carry.
    bool may_overwrite = true;
    while (point.group_index < end.group_index || (point.group_index == end.group_index && point.offset < end.offset)) {
        DeviceTask task = tasks[task_index];
        HistogramJob job = histogram_job(context, page, task, /* slot_index */ 0);
        u32 job_offset = task_offset;
        // If the point is past the task's first job, it is in the second.
        if (point.offset - job_offset >= job_cost(job)) job_offset += job_cost(job), job = histogram_job(context, page, task, /* slot_index */ 1);
        u32 piece_end = min(job_offset + job_cost(job), point.group_index == end.group_index ? end.offset : cost_per_group);

        HistogramPiece piece = {context.groups[point.group_index], job.row_ids};
        piece.bins = group_bins(page, piece.group);
        piece.row_pitch = piece.group.bytes_per_row;
        piece.keep_block_features(blockIdx.x & ((1 << log2_blocks_per_slice) - 1), log2_blocks_per_slice);
        // A job's cost is in rows. Its first `FLUSH_COST_ROWS` units stand for the flush, and are not real rows.
        piece.begin = max(point.offset - job_offset, FLUSH_COST_ROWS) - FLUSH_COST_ROWS;
        piece.end = max(piece_end - job_offset, FLUSH_COST_ROWS) - FLUSH_COST_ROWS;
        // A group may hold bundles, each of which is several sparse features that share one byte. Bundles are numbered
        // after the last feature, and column sampling does not apply to them.
        u32 feature_index = piece.group.first_feature + lane();
        piece.feature_mask = __ballot_sync(FULL_WARP_MASK, lane() < piece.group.feature_count && (feature_index >= context.feature_count || tree_may_use(context, job.tree, feature_index)));
        piece.gradients = page.gradients + (u64)job.tree * page.row_count;
        piece.slot = job.slot;
        piece.evicts_bins_first = VARIANT != MANY_GROUPS;
        if (VARIANT == INTERLEAVED && job.row_count >= MIN_INTERLEAVED_ROWS) {
            // A left child's row ids start where its parent's range does.
            bool is_right_child = job.row_ids != row_ids(page, context, task.tree, task.depth) + page.node_ranges[task.parent].x;
            piece.interleaving = interleave_rows(context, {point.group_index, job_offset + FLUSH_COST_ROWS}, job.row_count, is_right_child, group_count, row_bytes, cost_per_group, slice_count);
        }
        if (has_small_parent(page, task)) {
            // If the parent has few rows, the slots have not been cleared. The block whose slice contains the start of
            // the job takes the whole job, and must initialise the slot.
            bool takes_job = point.offset == job_offset && piece.group.feature_count > 0;
            piece.begin = 0, piece.end = takes_job ? job.row_count : 0;
            piece.overwrites_slot = may_overwrite && piece.end > 0 && piece.group.bin_index_bytes == 1 && __popc(piece.feature_mask) == piece.group.feature_count;
            if (takes_job && !piece.overwrites_slot) clear_group<PLANES>(context, piece.group, job.slot);
        }
        if (piece.begin < piece.end && piece.feature_mask != 0) {
            if (piece.group.bin_index_bytes == 2) {
                add_two_byte_group<PLANES>(context, piece);
            } else if (!add_one_byte_group<PLANES>(context, piece)) {
                // There was a carry, so the same piece is summed again.
                may_overwrite = false;
                continue;
            }
        }

        point = piece_end == cost_per_group ? WorkPoint{point.group_index + 1, 0} : WorkPoint{point.group_index, piece_end};
        // `find_task` is also the barrier between this piece's flush and the next piece.
        u32 next_task_index = find_task();
        // A new task, or a new group's first task, starts exactly at this point.
        if (next_task_index != task_index || point.offset == 0) task_offset = point.offset;
        task_index = next_task_index;
    }
}

#define HISTOGRAM_KERNEL(name, PLANES, VARIANT) \
    KERNEL __launch_bounds__(VARIANT == MANY_GROUPS ? HALF_BLOCK_THREADS : BLOCK_THREADS, VARIANT == MANY_GROUPS ? 2 : 1) \
        name(const __grid_constant__ TreeContext context, const __grid_constant__ PageView page, const DeviceTask* tasks, u32 task_count, u32 group_count, u32 row_bytes) { \
        build_histograms<PLANES, VARIANT>(context, page, tasks, task_count, group_count, row_bytes); \
    }

HISTOGRAM_KERNEL(sum_histograms, SUMS, GENERAL)
HISTOGRAM_KERNEL(sum_interleaved_histograms, SUMS, INTERLEAVED)
HISTOGRAM_KERNEL(sum_many_group_histograms, SUMS, MANY_GROUPS)
HISTOGRAM_KERNEL(count_histograms, COUNTS, GENERAL)
HISTOGRAM_KERNEL(sum_and_count_histograms, SUMS_AND_COUNTS, GENERAL)

// Lists a step's jobs in `context.sparse_schedule`, for the kernel that sums sparse features. It has one thread per
// task, and leaves out children with no rows in this page.
KERNEL schedule_histograms(TreeContext context, PageView page, const DeviceTask* tasks, u32 task_count) {
    begin_timed_phase(context.clock, HISTOGRAM);
    HistogramJob jobs[2] = {};
    if (threadIdx.x < task_count) {
        DeviceTask task = tasks[threadIdx.x];
        jobs[0] = histogram_job(context, page, task, /* slot_index */ 0), jobs[1] = histogram_job(context, page, task, /* slot_index */ 1);
        record_child_ranges(context, page, task);
    }
    // One prefix sum gives both the number of earlier jobs (in the high 32 bits) and their total cost (in the low 32).
    auto packed_count_and_cost = [](const HistogramJob& job) { return (u64)(job.row_count > 0) << 32 | job_cost(job); };
    u64 task_total = packed_count_and_cost(jobs[0]) + packed_count_and_cost(jobs[1]), total;
    u64 earlier_total = block_scan(task_total, total) - task_total;
    Schedule* schedule = context.sparse_schedule;
#pragma unroll
    for (u32 slot_index = 0; slot_index < 2; slot_index++) {
        if (jobs[slot_index].row_count == 0) continue;
        schedule->jobs[earlier_total >> 32] = jobs[slot_index];
        schedule->cost_offsets[earlier_total >> 32] = (u32)earlier_total;
        earlier_total += packed_count_and_cost(jobs[slot_index]);
    }
    if (threadIdx.x == 0) {
        schedule->job_count = total >> 32;
        schedule->cost_offsets[total >> 32] = (u32)total;
    }
}
