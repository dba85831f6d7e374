// Sums gradients by bin, for all of a step's nodes and feature groups in one launch.
//
// The rows of every node in every group are laid end to end, and each block takes an equal share.
// It sums in shared memory and adds the result to the node's slot when it leaves the node.
//
// Shared memory has only 32-bit atomic adds. A partial sum is allowed to wrap, and the thread that
// wraps it carries 2^32 to the 64-bit total in global memory. That is exact, and rare.
#include "context.cuh"

// Two blocks share a multiprocessor, and each thread keeps eight rows' loads in flight.
constexpr u32 BLOCK = 512, RESIDENT = 2, UNROLL = 8;
// The least work that is worth a block.
constexpr u32 LEAST_SHARE = 1536;

extern __shared__ int partial[];

// A thread to a task: lists the children to build from rows, leaving out those that have none.
KERNEL schedule_histograms(TreeContext context, PageView page, const DeviceTask* tasks, u32 count) {
    tick(context.clock, HISTOGRAM);
    HistogramJob spans[2] = {};
    if (threadIdx.x < count && is_live(context, tasks[threadIdx.x])) {
        DeviceTask task = tasks[threadIdx.x];
        const u32* ids = row_ids(page, context, task.tree, task.depth);
        auto span = [&](u32 side, i64* slot) {
            uint2 range = page.ranges[task.children + side];
            return HistogramJob{ids + range.x, slot, range.y - range.x, task.tree};
        };
        if (task.flags & SUBTRACTS) {
            spans[1] = span(lighter_side(context.nodes[task.parent]), task.slots[1]);
        } else {
            spans[0] = span(0, task.slots[0]);
            if (task.depth > 0) spans[1] = span(1, task.slots[1]);
        }
    }
    // One scan does both: the number of spans in the high half, and their cost in the low.
    auto weigh = [](const HistogramJob& span) { return span.rows > 0 ? (1ull << 32) + span.rows + FLUSH_ROWS : 0; };
    u64 own = weigh(spans[0]) + weigh(spans[1]), total;
    u64 before = block_scan(own, total) - own;
    Schedule* schedule = context.schedule;
#pragma unroll
    for (u32 side = 0; side < 2; side++) {
        if (spans[side].rows == 0) continue;
        schedule->histograms[before >> 32] = spans[side];
        schedule->starts[before >> 32] = (u32)before;
        before += weigh(spans[side]);
    }
    if (threadIdx.x == 0) {
        schedule->histogram_count = total >> 32;
        schedule->starts[total >> 32] = (u32)total;
    }
}

// Some of one node's rows in one group. When `counting`, each row adds 1 to the slot's counts.
struct HistogramPiece {
    Group group;
    HistogramJob span;
    u32 begin, end;
    const u8* bins;
    const int2* gradients;
    i64* totals;
    bool counting;

    INLINE u32 row(u32 at) const { return span.ids ? __ldg(span.ids + at) : at; }
    INLINE int2 pair(u32 row) const { return counting ? make_int2(1, 0) : __ldg(gradients + row); }
    INLINE i64* total(u32 bin, u32 channel) const { return totals + (counting ? bin : 2 * bin + channel); }
};

template <class Add> INLINE void for_each_piece(const TreeContext& context, const PageView& page, u32 first_group, u32 groups, bool counting, Add add) {
    const Schedule* schedule = context.schedule;
    u32 count = schedule->histogram_count, cost = schedule->starts[count];
    u64 all = (u64)cost * groups, share = max((all + gridDim.x - 1) / gridDim.x, (u64)LEAST_SHARE);
    if (blockIdx.x * share >= all) return;
    u64 left = min(share, all - blockIdx.x * share);
    u32 group = first_group + blockIdx.x * share / cost, at = blockIdx.x * share % cost;
    u32 index = find_start(schedule->starts, count, at);
    u32 skip = at - schedule->starts[index];

    for (u32 word = threadIdx.x; word < SHARED_BINS / 2; word += BLOCK) ((int4*)partial)[word] = make_int4(0, 0, 0, 0);
    while (left > 0) {
        HistogramPiece piece = {context.groups[group], schedule->histograms[index]};
        u32 taken = min(left, (u64)(piece.span.rows + FLUSH_ROWS - skip));
        piece.begin = max(skip, FLUSH_ROWS) - FLUSH_ROWS;
        piece.end = max(skip + taken, FLUSH_ROWS) - FLUSH_ROWS;
        piece.bins = group_bins(page, piece.group);
        piece.gradients = page.gradients + (u64)piece.span.tree * page.rows;
        piece.totals = piece.span.slot + (counting ? 2ull * context.bins : 0);
        piece.counting = counting;
        // A bundle lies past the last feature, and is always summed.
        u32 position = piece.group.first_feature + lane();
        bool is_used = lane() < piece.group.features && (position >= context.feature_count || may_use(context, piece.span.tree, position));
        u32 used = __ballot_sync(WARP, is_used);
        if (piece.begin < piece.end && used != 0) {
            __syncthreads();
            add(piece, used);
        }
        left -= taken;
        skip = 0;
        if (++index == count) index = 0, group++;
    }
}

// Negative if adding `value` to `old` wrapped.
INLINE int wrap_sign(int old, int value) {
    int sum = (int)((u32)old + (u32)value);
    return (old ^ sum) & (value ^ sum);
}

INLINE void carry(i64* total, int old, int value) {
    if (wrap_sign(old, value) < 0) atomic_add(total, value < 0 ? -(1ll << 32) : 1ll << 32);
}

// One-byte bins. Shared memory is [bin][gradient or hessian][32 columns], so a column is a bank.
// Eight lanes share a row of 32 features, a word each, and the warp's four rows start at different
// bytes of their words: the 32 lanes always meet 32 banks, whatever the bins. A narrower group
// puts more rows in a warp and repeats its features across the columns.
INLINE void add_narrow(const TreeContext& context, const HistogramPiece& piece, u32 used) {
    u32 stride = piece.group.stride, word_shift = 29 - __clz(stride), turn = lane() / 8;
    u32 first_column = lane() % 8 * 4;
    const u8* words = piece.bins + first_column % stride;
    // Byte `step` is where, within a bin, the lane's column for that step is.
    u32 columns = __funnelshift_r(0x0c080400, 0x0c080400, 8 * turn) + first_column * 0x04040404;
    const Feature* features = context.features + piece.group.first_feature;

    u32 pass_rows = BLOCK >> word_shift;
    for (u32 first = piece.begin + (threadIdx.x >> word_shift); first < piece.end; first += UNROLL * pass_rows) {
        u32 loaded[UNROLL];
        int2 pairs[UNROLL];
#pragma unroll
        for (u32 at = 0; at < UNROLL; at++) loaded[at] = piece.row(min(first + at * pass_rows, piece.end - 1));
#pragma unroll
        for (u32 at = 0; at < UNROLL; at++) {
            pairs[at] = piece.pair(loaded[at]);
            loaded[at] = __ldg((const u32*)(words + (u64)loaded[at] * stride));
        }
#pragma unroll
        for (u32 at = 0; at < UNROLL; at++) {
            if (first + at * pass_rows >= piece.end) break;
            u32 bins = __funnelshift_r(loaded[at], loaded[at], 8 * turn);
            int2 pair = pairs[at], old[4];
            int wrapped = 0;
#pragma unroll
            for (u32 step = 0; step < 4; step++) {
                int* cell = (int*)((u8*)partial + (__byte_perm(columns, bins, 0x40 + 0x11 * step) & 0xffff));
                old[step] = make_int2(atomicAdd(cell, pair.x), atomicAdd(cell + 32, pair.y));
                wrapped |= wrap_sign(old[step].x, pair.x) | wrap_sign(old[step].y, pair.y);
            }
            if (wrapped >= 0) continue;
#pragma unroll
            for (u32 step = 0; step < 4; step++) {
                u32 position = (first_column + (step + turn) % 4) & (stride - 1);
                if ((wrap_sign(old[step].x, pair.x) | wrap_sign(old[step].y, pair.y)) >= 0 || !(used >> position & 1)) continue;
                u32 bin = features[position].first_bin + (bins >> 8 * step & 255);
                carry(piece.total(bin, 0), old[step].x, pair.x);
                carry(piece.total(bin, 1), old[step].y, pair.y);
            }
        }
    }

    // Four lanes add two neighbouring bins of a feature, which is one sector of the slot.
    u32 channel = threadIdx.x % 2, position = threadIdx.x / 4 & (stride - 1);
    bool is_used = used >> position & 1;
    u32 first_bin = is_used ? features[position].first_bin : 0;
    __syncthreads();
    for (u32 bin = (threadIdx.x >> (word_shift + 4)) * 2 + threadIdx.x / 2 % 2; bin < 256; bin += BLOCK >> (word_shift + 3)) {
        i64 sum = 0;
        for (u32 column = position; column < 32; column += stride) {
            int& cell = partial[bin * 64 + channel * 32 + column];
            sum += cell;
            cell = 0;
        }
        if (sum != 0 && is_used) atomic_add(piece.total(first_bin + bin, channel), sum);
    }
}

// Two-byte bins, a thread to a row. They are spread thinly enough that banks need no care. A
// feature with more bins than shared memory holds goes straight to its slot.
INLINE void add_wide(const TreeContext& context, const HistogramPiece& piece, u32 used) {
    const u32 ROWS = 4;
    bool is_shared = piece.group.bins <= SHARED_BINS;
    for (u32 first = piece.begin + threadIdx.x; first < piece.end; first += ROWS * BLOCK) {
        u32 rows[ROWS];
        int2 pairs[ROWS];
#pragma unroll
        for (u32 at = 0; at < ROWS; at++) rows[at] = piece.row(min(first + at * BLOCK, piece.end - 1));
#pragma unroll
        for (u32 at = 0; at < ROWS; at++) pairs[at] = piece.pair(rows[at]);
        for (u32 waiting = used; waiting != 0; waiting &= waiting - 1) {
            u32 position = __ffs(waiting) - 1, bins[ROWS];
            u32 first_bin = context.features[piece.group.first_feature + position].first_bin;
#pragma unroll
            for (u32 at = 0; at < ROWS; at++) {
                bins[at] = first_bin + __ldg((const u16*)(piece.bins + (u64)rows[at] * piece.group.stride) + position);
            }
#pragma unroll
            for (u32 at = 0; at < 2 * ROWS; at++) {
                if (first + at / 2 * BLOCK >= piece.end) break;
                u32 bin = bins[at / 2], channel = at % 2;
                int value = channel ? pairs[at / 2].y : pairs[at / 2].x;
                int* cell = partial + channel * SHARED_BINS + (bin - piece.group.first_bin);
                if (is_shared) carry(piece.total(bin, channel), atomicAdd(cell, value), value);
                else if (value != 0) atomic_add(piece.total(bin, channel), value);
            }
        }
    }

    __syncthreads();
    for (u32 at = threadIdx.x; is_shared && at < 2 * piece.group.bins; at += BLOCK) {
        int& cell = partial[at % 2 * SHARED_BINS + at / 2];
        if (cell != 0) atomic_add(piece.total(piece.group.first_bin + at / 2, at % 2), cell);
        cell = 0;
    }
}

#define HISTOGRAM_KERNEL(name, add, counting) \
    KERNEL __launch_bounds__(BLOCK, RESIDENT) name(TreeContext context, PageView page, u32 first_group, u32 groups) { \
        for_each_piece(context, page, first_group, groups, counting, [&](const HistogramPiece& piece, u32 used) { add(context, piece, used); }); \
    }

HISTOGRAM_KERNEL(sum_narrow, add_narrow, false)
HISTOGRAM_KERNEL(sum_wide, add_wide, false)
HISTOGRAM_KERNEL(count_narrow, add_narrow, true)
HISTOGRAM_KERNEL(count_wide, add_wide, true)
