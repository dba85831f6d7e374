// Refits each leaf's value to the weighted quantile of its residuals, for absolute error, quantile and Huber losses.
// The values equal those of src/engine/trees/refit.rs.
//
// The quantiles are found by radix select, so rows are neither moved nor sorted. It works on sort keys, which are
// integers in the same order as the residuals (`rank_key`). First each leaf's value is replaced by a tag that encodes
// the leaf's index, so that predicting with the tree gives each row's leaf. Each pass then takes the rows whose keys
// match the known leading bits of their leaf's quantile, and sums their fixed-point weights by the next digit
// (`DIGIT_BITS` bits). That determines one more digit of the quantile.
//
// `context.nodes` is the node table, which holds the tree as it was grown. Some leaves have no entry there, and exist
// only in their parent's `child_values`. `refit.nodes` lists every node. A page is a range of training rows.
#include "math.cuh"
#include "random.cuh"
#include "context.cuh"

// A block keeps the sums of this many leaves in shared memory. Any other leaves use global atomics, which are less
// contended when there are so many leaves.
constexpr u32 SHARED_LEAVES = 256;
// A tag is the float whose bits are `MIN_NORMAL_BITS` plus the leaf's index, so it is never subnormal. `KEY_OF_ZERO` is
// `rank_key(0)`, and is also a float's sign bit.
constexpr u32 MIN_NORMAL_BITS = 1 << 23, KEY_OF_ZERO = 1u << 31;

// Turns the sort key back into its float: the inverse of `rank_key`.
INLINE float quantile_of(const RefitLeaf& leaf) { return __uint_as_float(leaf.quantile_key >> 31 ? leaf.quantile_key ^ KEY_OF_ZERO : ~leaf.quantile_key); }

// Copies a node's value to its own entry in the node table, and to its parent's, where those exist.
INLINE void write_value(const RefitNode& node, Node* node_table) {
    if (node.table_index != NONE) node_table[node.table_index].value = node.value;
    if (node.parent_table_index != NONE) node_table[node.parent_table_index].child_values[node.side] = node.value;
}

// A node with no children, value or bounds yet. `side` is 1 for a right child, and `weight` is the sum of hessians.
INLINE RefitNode new_node(u32 table_index, u32 parent_table_index, u32 side, u32 depth, float weight) {
    const float INFINITE = __uint_as_float(0x7f800000);
    return {table_index, parent_table_index, side, depth, /* left_child_index */ NONE, /* leaf_index */ NONE, weight, /* value */ 0.0f, {-INFINITE, INFINITE}};
}

// One block walks the tree breadth first, listing its nodes and tagging its leaves. Their numbering depends on the
// order of the atomics, but the leaf values do not.
KERNEL __launch_bounds__(THREADS) tag_leaves(TreeContext context, RefitView refit) {
    begin_timed_phase(context.clock, UPDATE);
    __shared__ u32 node_count, leaf_count;
    if (threadIdx.x == 0) {
        node_count = 1, leaf_count = 0;
        refit.nodes[0] = new_node(/* table_index */ 0, /* parent_table_index */ NONE, /* side */ 0, /* depth */ 0, context.nodes[0].weight);
    }
    __syncthreads();
    u32 depth = 0;
    for (u32 first = 0, end = 1; first < end; depth++) {
        for (u32 index = first + threadIdx.x; index < end; index += THREADS) {
            RefitNode& node = refit.nodes[index];
            if (node.table_index != NONE && context.nodes[node.table_index].bin_and_flags & HAS_SPLIT) {
                const Node& split_node = context.nodes[node.table_index];
                u32 left_index = node.left_child_index = atomicAdd(&node_count, 2);
                for (u32 side = 0; side < 2; side++) {
                    // A `first_child_id` of 0 means that the children have no entries in the node table.
                    u32 table_index = split_node.first_child_id != 0 ? split_node.first_child_id + side : NONE;
                    refit.nodes[left_index + side] = new_node(table_index, node.table_index, side, depth + 1, split_node.child_weights[side]);
                }
            } else {
                node.leaf_index = atomicAdd(&leaf_count, 1);
                refit.leaves[node.leaf_index] = {};
                node.value = __uint_as_float(MIN_NORMAL_BITS + node.leaf_index);
                write_value(node, context.nodes);
            }
        }
        __syncthreads();
        first = end, end = node_count;
        __syncthreads();
    }
    if (threadIdx.x == 0) *refit.counts = {node_count, leaf_count, depth};
}

// Calls `visit(row, leaf_index, residual)` for each row. The rows' tags have been written to `page.gradients`, which is
// free once the tree is grown.
template <class Visit> INLINE void for_each_residual(const PageView& page, Visit visit) {
    const u32* tags = (const u32*)page.gradients;
    for (u32 row = grid_thread(); row < page.row_count; row += grid_threads()) {
        visit(row, tags[row] - MIN_NORMAL_BITS, page.labels.values[row] - page.margins[row]);
    }
}

// The row's fixed-point weight, or 0 if the row is not in the round's sample. `sampled_rows` is null if rows are not
// sampled.
INLINE u64 sampled_weight(const TreeContext& context, const PageView& page, u32 row) {
    return !page.sampled_rows || draw(context.round_seeds->row_sample_rng, page.first_row + row) < context.subsample_threshold ? integer_weight(page.labels, row) : 0;
}

// Sums each leaf's weights by the digit at bit `shift` of each residual's sort key. It takes only the rows whose higher
// bits match those of the leaf's `quantile_key`.
KERNEL __launch_bounds__(THREADS) sum_digit_weights(TreeContext context, PageView page, RefitView refit, u32 shift) {
    __shared__ u64 sums[SHARED_LEAVES * DIGITS];
    u32 shared_sum_count = min(refit.counts->leaf_count, SHARED_LEAVES) * DIGITS, known_bits_mask = (u32)(~0ull << (shift + DIGIT_BITS));
    for (u32 index = threadIdx.x; index < shared_sum_count; index += THREADS) sums[index] = 0;
    __syncthreads();
    for_each_residual(page, [&](u32 row, u32 leaf_index, float residual) {
        u32 key = rank_key(residual), digit = key >> shift & (DIGITS - 1);
        if ((key ^ refit.leaves[leaf_index].quantile_key) & known_bits_mask) return;
        u64 weight = sampled_weight(context, page, row);
        if (leaf_index < SHARED_LEAVES) atomicAdd(sums + leaf_index * DIGITS + digit, weight);
        else atomicAdd(refit.leaves[leaf_index].digit_weights + digit, weight);
    });
    __syncthreads();
    for (u32 index = threadIdx.x; index < shared_sum_count; index += THREADS) {
        if (sums[index] != 0) atomicAdd(refit.leaves[index / DIGITS].digit_weights + index % DIGITS, sums[index]);
    }
}

// Sets the cumulative weight at which the leaf's quantile lies. If a whole interval of values are quantiles, the one
// nearest to 0 is chosen. The first digit includes the sign bit, so the first pass's sums give the weight below 0.
INLINE void set_target_weight(const RefitView& refit, RefitLeaf& leaf) {
    u64 weight_below_zero = 0, total = 0;
    for (u32 digit = 0; digit < DIGITS; digit++) {
        if (digit == DIGITS / 2) weight_below_zero = total;
        total += leaf.digit_weights[digit];
    }
    double unrounded_target = (double)refit.quantile * (double)total;
    // The interval of quantiles runs from the residual at the cumulative weight `lower` to the one at `upper`.
    u64 lower = min(max((u64)ceil(unrounded_target), 1ull), total), upper = min((u64)unrounded_target + 1, total);
    bool is_quantile_zero = total == 0 || (weight_below_zero >= lower && weight_below_zero < upper);
    leaf.total_weight = total;
    leaf.target_weight = is_quantile_zero ? 0 : weight_below_zero >= upper ? upper : lower;
    // With `target_weight` at 0, every digit is chosen as 0, so the key stays that of zero.
    if (is_quantile_zero) leaf.quantile_key = KEY_OF_ZERO;
}

// One thread per leaf. Chooses the digit at which the cumulative weight reaches `target_weight`, and clears the sums
// for the next pass.
KERNEL __launch_bounds__(THREADS) choose_digits(TreeContext context, RefitView refit, u32 shift) {
    for (u32 index = grid_thread(); index < refit.counts->leaf_count; index += grid_threads()) {
        RefitLeaf& leaf = refit.leaves[index];
        if (shift == 32 - DIGIT_BITS) set_target_weight(refit, leaf);
        u32 chosen_digit = 0;
        u64 remaining_weight = leaf.target_weight;
        for (; chosen_digit < DIGITS - 1 && leaf.digit_weights[chosen_digit] < remaining_weight; chosen_digit++) remaining_weight -= leaf.digit_weights[chosen_digit];
        leaf.target_weight = remaining_weight;
        leaf.quantile_key |= chosen_digit << shift;
        for (u32 digit = 0; digit < DIGITS; digit++) leaf.digit_weights[digit] = 0;
    }
}

// For Huber loss: sums each leaf's weighted distances from its median, clipped to ±delta and divided by delta.
KERNEL __launch_bounds__(THREADS) sum_clipped_distances(TreeContext context, PageView page, RefitView refit) {
    __shared__ i64 distances[SHARED_LEAVES];
    static_assert(SHARED_LEAVES == THREADS, "each thread clears and flushes one leaf");
    distances[threadIdx.x] = 0;
    __syncthreads();
    float delta = context.objective_parameter;
    for_each_residual(page, [&](u32 row, u32 leaf_index, float residual) {
        float fraction = clamp_to(residual - quantile_of(refit.leaves[leaf_index]), -delta, delta) / delta;
        i64 weighted_distance = (i64)((double)sampled_weight(context, page, row) * (double)fraction);
        if (leaf_index < SHARED_LEAVES) atomic_add(distances + leaf_index, weighted_distance);
        else atomic_add(&refit.leaves[leaf_index].clipped_sum, weighted_distance);
    });
    __syncthreads();
    if (distances[threadIdx.x] != 0) atomic_add(&refit.leaves[threadIdx.x].clipped_sum, distances[threadIdx.x]);
}

// The quantile, shrunk by the L2 penalty and the learning rate. For Huber loss, the quantile is the median, and the
// mean clipped distance from it is added first. `weight` is the leaf's sum of hessians, and `objective_parameter` is
// Huber's delta.
INLINE double leaf_value(const TreeContext& context, const RefitView& refit, const RefitLeaf& leaf, double weight) {
    double step = quantile_of(leaf);
    if (refit.is_huber) step += (double)context.objective_parameter * ((double)leaf.clipped_sum / (double)leaf.total_weight);
    double value = step * (weight / (weight + context.rules.l2)) * context.rules.learning_rate;
    // With an early return instead, NVRTC's output varies from run to run, and `build.py --check` fails at random.
    return weight == 0.0 || leaf.total_weight == 0 ? 0.0 : value;
}

// The index of the first node at `depth`, by binary search. Nodes are stored in order of depth.
INLINE u32 first_node_at_depth(const RefitView& refit, u32 depth) {
    u32 low = 0, high = refit.counts->node_count;
    while (low < high) {
        u32 middle = (low + high) / 2;
        if (refit.nodes[middle].depth < depth) low = middle + 1;
        else high = middle;
    }
    return low;
}

// Writes the final values, with one block. Going up the tree, each split node gets the weighted mean of its children.
// Going down, the values are clamped to the bounds from monotone constraints.
KERNEL __launch_bounds__(THREADS) write_leaf_values(TreeContext context, RefitView refit) {
    // A level is all the nodes at one depth.
    u32 level_count = refit.counts->level_count;
    for (u32 depth = level_count, end = refit.counts->node_count; depth-- > 0;) {
        u32 first = first_node_at_depth(refit, depth);
        for (u32 index = first + threadIdx.x; index < end; index += THREADS) {
            RefitNode& node = refit.nodes[index];
            if (node.left_child_index == NONE) {
                node.value = leaf_value(context, refit, refit.leaves[node.leaf_index], node.weight);
            } else {
                const RefitNode &left = refit.nodes[node.left_child_index], &right = refit.nodes[node.left_child_index + 1];
                double weighted_sum = (double)left.weight * (double)left.value + (double)right.weight * (double)right.value;
                node.value = weighted_sum / ((double)left.weight + (double)right.weight);
            }
        }
        end = first;
        __syncthreads();
    }
    for (u32 depth = 0, first = 0; depth < level_count; depth++) {
        u32 end = first_node_at_depth(refit, depth + 1);
        for (u32 index = first + threadIdx.x; index < end; index += THREADS) {
            RefitNode& node = refit.nodes[index];
            Bounds<float> bounds = Bounds<float>::from_limits(node.bounds);
            auto clamped_value = [=](const RefitNode& tree_node) { return clamp_to(tree_node.value, bounds.low, bounds.high); };
            // The comparison turns −0 into +0.
            node.value = clamped_value(node) == 0.0f ? 0.0f : clamped_value(node);
            write_value(node, context.nodes);
            if (node.left_child_index == NONE) continue;
            float middle = (clamped_value(refit.nodes[node.left_child_index]) + clamped_value(refit.nodes[node.left_child_index + 1])) * 0.5f;
            int monotone_direction = monotone_direction_of(context, context.nodes[node.table_index].feature);
            for (u32 side = 0; side < 2; side++) {
                Bounds<float> child_bounds = bounds.narrow(middle, monotone_direction, side);
                refit.nodes[node.left_child_index + side].bounds[0] = child_bounds.low;
                refit.nodes[node.left_child_index + side].bounds[1] = child_bounds.high;
            }
        }
        first = end;
        __syncthreads();
    }
}
