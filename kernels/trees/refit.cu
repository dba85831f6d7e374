// Gives each leaf the weighted quantile of its residuals: the values of src/trees/refit.rs.
//
// Rows are neither moved nor sorted. The leaves are given tags for values, so that adding the tree
// to zeros tells each row's leaf. Each pass then sums whole weights by the next four bits of the
// residuals, among the rows that match their leaf's bits so far, and so settles four more.
#include "math.cuh"
#include "random.cuh"
#include "tables.cuh"

constexpr u32 DIGIT_BITS = 4, DIGITS = 1 << DIGIT_BITS;
// Leaves whose sums a block gathers in shared memory. With more, each global sum is less contended.
constexpr u32 SHARED_LEAVES = 256;
constexpr u32 FIRST_NORMAL = 1 << 23, NONE = ~0u, KEY_OF_ZERO = 1u << 31;

struct Leaf {
    u64 sums[DIGITS];
    // The running weight to reach among the rows that match `key` so far, and the weight of all.
    u64 wanted, total;
    i64 pull;
    u32 key, unused;

    INLINE float quantile() const { return __uint_as_float(key >> 31 ? key ^ KEY_OF_ZERO : ~key); }
};

struct Twig {
    u32 record, holder, side, depth;
    // One of these is NONE.
    u32 left, leaf;
    float weight, value;
    Bounds<float> bounds;

    INLINE void write(Node* nodes) const {
        if (record != NONE) nodes[record].value = value;
        if (holder != NONE) nodes[holder].child_values[side] = value;
    }
};

struct Counts {
    u32 twigs, leaves, depths;
};

struct Room {
    Leaf* leaves;
    Twig* twigs;
    Counts* counts;
};
static_assert(sizeof(Leaf) == 160 && sizeof(Twig) == 40, "");

// One block walks the tree a level at a time. How it numbers twigs and leaves changes no value.
KERNEL __launch_bounds__(THREADS) tag_leaves(Tables tables, Room room) {
    tick(tables.clock, UPDATE);
    __shared__ u32 twigs, leaves;
    const Bounds<float> OPEN = {__uint_as_float(0xff800000), __uint_as_float(0x7f800000)};
    if (threadIdx.x == 0) twigs = 1, leaves = 0, room.twigs[0] = {0, NONE, 0, 0, NONE, NONE, tables.nodes[0].weight, 0.0f, OPEN};
    __syncthreads();
    u32 depth = 0;
    for (u32 first = 0, end = 1; first < end; depth++) {
        for (u32 at = first + threadIdx.x; at < end; at += THREADS) {
            Twig& twig = room.twigs[at];
            if (twig.record != NONE && tables.nodes[twig.record].rule & SPLITS) {
                const Node& node = tables.nodes[twig.record];
                u32 left = twig.left = atomicAdd(&twigs, 2);
                for (u32 side = 0; side < 2; side++) {
                    u32 record = node.children != 0 ? node.children + side : NONE;
                    room.twigs[left + side] = {record, twig.record, side, depth + 1, NONE, NONE, node.child_weights[side], 0.0f, OPEN};
                }
            } else {
                twig.leaf = atomicAdd(&leaves, 1);
                room.leaves[twig.leaf] = {};
                twig.value = __uint_as_float(FIRST_NORMAL + twig.leaf);
                twig.write(tables.nodes);
            }
        }
        __syncthreads();
        first = end, end = twigs;
        __syncthreads();
    }
    if (threadIdx.x == 0) *room.counts = {twigs, leaves, depth};
}

// Visits each row with its leaf and its residual. The tags lie where the gradients were.
template <class Visit> INLINE void for_each_residual(const Page& page, Visit visit) {
    const u32* tags = (const u32*)page.gradients;
    for (u32 row = grid_thread(); row < page.rows; row += grid_threads()) {
        visit(row, tags[row] - FIRST_NORMAL, page.truth.labels[row] - page.margins[row]);
    }
}

// 0 for a row outside the round's sample.
INLINE u64 sampled_weight(const Tables& tables, const Page& page, u32 row) {
    return !page.sample || draw(tables.round->row_sample, page.first + row) < tables.sample_below ? page.truth.whole_weight(row) : 0;
}

KERNEL __launch_bounds__(THREADS) count_digits(Tables tables, Page page, Room room, u32 shift) {
    __shared__ u64 sums[SHARED_LEAVES * DIGITS];
    u32 held = min(room.counts->leaves, SHARED_LEAVES) * DIGITS, settled = (u32)(~0ull << (shift + DIGIT_BITS));
    for (u32 at = threadIdx.x; at < held; at += THREADS) sums[at] = 0;
    __syncthreads();
    for_each_residual(page, [&](u32 row, u32 leaf, float residual) {
        u32 key = rank_key(residual), digit = key >> shift & (DIGITS - 1);
        if ((key ^ room.leaves[leaf].key) & settled) return;
        u64 weight = sampled_weight(tables, page, row);
        if (leaf < SHARED_LEAVES) atomicAdd(sums + leaf * DIGITS + digit, weight);
        else atomicAdd(room.leaves[leaf].sums + digit, weight);
    });
    __syncthreads();
    for (u32 at = threadIdx.x; at < held; at += THREADS) {
        if (sums[at] != 0) atomicAdd(room.leaves[at / DIGITS].sums + at % DIGITS, sums[at]);
    }
}

// The first digit holds the sign, so the first sums tell which quantile is the nearest to 0.
INLINE void aim(const Tables& tables, Leaf& leaf) {
    u64 under_zero = 0, total = 0;
    for (u32 digit = 0; digit < DIGITS; digit++) {
        if (digit == DIGITS / 2) under_zero = total;
        total += leaf.sums[digit];
    }
    double goal = (tables.objective == QUANTILE ? (double)tables.parameter : 0.5) * (double)total;
    u64 lower = min(max((u64)ceil(goal), 1ull), total), upper = min((u64)goal + 1, total);
    bool is_zero = total == 0 || (under_zero >= lower && under_zero < upper);
    leaf.total = total;
    leaf.wanted = is_zero ? 0 : under_zero >= upper ? upper : lower;
    // Wanting no weight, it takes 0 for every digit.
    if (is_zero) leaf.key = KEY_OF_ZERO;
}

// A thread to a leaf.
KERNEL __launch_bounds__(THREADS) choose_digits(Tables tables, Room room, u32 shift) {
    for (u32 at = grid_thread(); at < room.counts->leaves; at += grid_threads()) {
        Leaf& leaf = room.leaves[at];
        if (shift == 32 - DIGIT_BITS) aim(tables, leaf);
        u32 chosen = 0;
        u64 wanted = leaf.wanted;
        for (; chosen < DIGITS - 1 && leaf.sums[chosen] < wanted; chosen++) wanted -= leaf.sums[chosen];
        leaf.wanted = wanted;
        leaf.key |= chosen << shift;
        for (u32 digit = 0; digit < DIGITS; digit++) leaf.sums[digit] = 0;
    }
}

// For Huber's loss: the clipped distances from each leaf's median, in fractions of delta.
KERNEL __launch_bounds__(THREADS) sum_pulls(Tables tables, Page page, Room room) {
    __shared__ i64 pulls[SHARED_LEAVES];
    static_assert(SHARED_LEAVES == THREADS, "");
    pulls[threadIdx.x] = 0;
    __syncthreads();
    float delta = tables.parameter;
    for_each_residual(page, [&](u32 row, u32 leaf, float residual) {
        float share = within(residual - room.leaves[leaf].quantile(), -delta, delta) / delta;
        i64 pull = (i64)((double)sampled_weight(tables, page, row) * (double)share);
        if (leaf < SHARED_LEAVES) atomic_add(pulls + leaf, pull);
        else atomic_add(&room.leaves[leaf].pull, pull);
    });
    __syncthreads();
    if (pulls[threadIdx.x] != 0) atomic_add(&room.leaves[threadIdx.x].pull, pulls[threadIdx.x]);
}

INLINE double leaf_value(const Tables& tables, const Leaf& leaf, double weight) {
    if (weight == 0.0 || leaf.total == 0) return 0.0;
    double step = leaf.quantile();
    if (tables.objective == HUBER) step += (double)tables.parameter * ((double)leaf.pull / (double)leaf.total);
    return step * (weight / (weight + tables.rules.l2)) * tables.rules.learning_rate;
}

// A level's twigs lie together, so a search by depth finds where it begins.
INLINE u32 first_at(const Room& room, u32 depth) {
    u32 low = 0, high = room.counts->twigs;
    while (low < high) {
        u32 middle = (low + high) / 2;
        if (room.twigs[middle].depth < depth) low = middle + 1;
        else high = middle;
    }
    return low;
}

// One block goes up the tree for the means, and down it for the bounds.
KERNEL __launch_bounds__(THREADS) settle_leaves(Tables tables, Room room) {
    u32 depths = room.counts->depths;
    for (u32 depth = depths, end = room.counts->twigs; depth-- > 0;) {
        u32 first = first_at(room, depth);
        for (u32 at = first + threadIdx.x; at < end; at += THREADS) {
            Twig& twig = room.twigs[at];
            if (twig.left == NONE) {
                twig.value = leaf_value(tables, room.leaves[twig.leaf], twig.weight);
            } else {
                const Twig &left = room.twigs[twig.left], &right = room.twigs[twig.left + 1];
                double moment = (double)left.weight * (double)left.value + (double)right.weight * (double)right.value;
                twig.value = moment / ((double)left.weight + (double)right.weight);
            }
        }
        end = first;
        __syncthreads();
    }
    for (u32 depth = 0, first = 0; depth < depths; depth++) {
        u32 end = first_at(room, depth + 1);
        for (u32 at = first + threadIdx.x; at < end; at += THREADS) {
            Twig& twig = room.twigs[at];
            Bounds<float> bounds = twig.bounds;
            auto bounded = [=](const Twig& own) { return within(own.value, bounds.low, bounds.high); };
            twig.value = bounded(twig) == 0.0f ? 0.0f : bounded(twig);
            twig.write(tables.nodes);
            if (twig.left == NONE) continue;
            float middle = (bounded(room.twigs[twig.left]) + bounded(room.twigs[twig.left + 1])) * 0.5f;
            int slope = tables.constraints.slope(tables.nodes[twig.record].feature);
            for (u32 side = 0; side < 2; side++) room.twigs[twig.left + side].bounds = bounds.narrow(middle, slope, side);
        }
        first = end;
        __syncthreads();
    }
}
