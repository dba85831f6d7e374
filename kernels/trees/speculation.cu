// Plans the next step of a leaf-wise (best-first) tree on the device, so that the GPU need not wait for the host
// between steps. A step is a batch of tasks, and each task expands one node: it builds the children's histograms and
// finds the children's best splits. Each histogram is kept in a slot of a pool.
//
// The choice of nodes is only speculation, and cannot change the model. When no node seems worth expanding,
// best_first.cuh decides which splits the tree keeps, or names a node that must still be expanded before it can decide.
//
// Best-first growth splits a node only after its ancestors. So a node's priority is the lowest gain on its path from
// the root, its own included, and every node of higher priority is split before it. The node with that lowest gain is
// its *bottleneck*. Nodes with the same bottleneck are ordered in the same way by the part of the path below the
// bottleneck, and so on. Counting the nodes that come first by these rules gives a lower bound on a node's *turn*,
// which is its position, from 0, in the order of splits.
#include "best_first.cuh"
#include "split_choice.cuh"

// One thread for each node.
constexpr u32 BLOCK_THREADS = MAX_SPECULATED_NODES, BLOCK_WARPS = BLOCK_THREADS / 32;

// Speculation looks at least this many turns ahead. Near the end of a tree the nodes are small, so expanding a few in
// vain costs less than another step.
constexpr u32 MIN_LOOKAHEAD_SPLITS = 16;

// A gain's key is its leading bits, which sort like the gain. It leaves room in a word for a node's id.
constexpr u32 KEY_BITS = 22, MAX_KEY = (1 << KEY_BITS) - 1;
static_assert(BLOCK_THREADS <= 1 << (32 - KEY_BITS), "a node's id must fit above a key");

// A node without a split has a gain of 0, and only then is its key 0. The gain's sign bit is left out.
INLINE u32 key_of_gain(double gain) { return gain > 0.0 ? max(__double2hiint(gain) >> (31 - KEY_BITS), 1) : 0; }

// The number of successive bottlenecks that a `Priority` records.
constexpr u32 PRIORITY_TIERS = 4;

// What is known about when a node is split. It is all zeros if the node has no split.
struct alignas(16) Priority {
    // Tier 0 is the gain key of the node's bottleneck. Each later tier has the id of the previous tier's bottleneck in
    // its high bits. Its low `KEY_BITS` are the lowest key on the path below that bottleneck, or `MAX_KEY` if the
    // bottleneck is the node itself.
    u32 tiers[PRIORITY_TIERS];

    INLINE bool is_certainly_before(const Priority& other) const {
        bool is_before = false;
#pragma unroll
        for (u32 tier = 0; tier < PRIORITY_TIERS; tier++) {
            bool has_same_bottleneck = (tiers[tier] ^ other.tiers[tier]) <= MAX_KEY;
            is_before |= has_same_bottleneck & (tiers[tier] > other.tiers[tier]);
        }
        return is_before;
    }
};

// The fields of a node that planning needs, for shared memory.
struct alignas(8) CompactNode {
    u32 gain_key;
    u16 parent, depth;
};

// What a node's path from the root says about it.
struct PathSummary {
    Priority priority;
    // The node's histogram slot: a right child (an even id) has id / 2, and a left child inherits its parent's.
    u32 slot;
};

// Walks up from a node that has a split.
INLINE PathSummary summarise_path(const CompactNode* compact_nodes, u32 id) {
    PathSummary path = {{{MAX_KEY}}, 0};
    u32(&tiers)[PRIORITY_TIERS] = path.priority.tiers;
    for (;;) {
        CompactNode compact_node = compact_nodes[id];
        if (compact_node.gain_key <= tiers[0]) {
#pragma unroll
            for (u32 tier = PRIORITY_TIERS - 1; tier > 1; tier--) tiers[tier] = tiers[tier - 1];
            tiers[1] = id << KEY_BITS | tiers[0];
            tiers[0] = compact_node.gain_key;
        }
        if (path.slot == 0 && id % 2 == 0) path.slot = id / 2;
        if (id == 0) return path;
        id = compact_node.parent;
    }
}

// An entry of a `TurnList` has a node's turn in its high 16 bits, and its id in the low 16. So entries sort by turn.
INLINE u32 turn_of(u32 entry) { return entry >> 16; }
INLINE u32 id_of(u32 entry) { return entry & 0xffff; }

// A list of nodes, each with a lower bound on its turn, in shared memory.
struct TurnList {
    u32 entries[BLOCK_THREADS];
    u32 count, earliest_turn;

    INLINE void clear() { count = 0, earliest_turn = BLOCK_THREADS; }

    // Fills the cleared list. Every thread of the block must call it, for its own node. Returns that node's entry, if
    // `is_listed`.
    INLINE u32 fill(bool is_listed, const Priority* priorities, u32 node_count) {
        u32 index = is_listed ? atomicAdd(&count, 1) : 0;
        if (is_listed) entries[index] = threadIdx.x;
        __syncthreads();
        count_earlier_nodes(priorities, node_count);
        __syncthreads();
        return entries[index];
    }

    // Sets each node's turn to the number of nodes that are certainly split before it. A warp takes one node at a time.
    INLINE void count_earlier_nodes(const Priority* priorities, u32 node_count) {
        for (u32 index = warp(); index < count; index += BLOCK_WARPS) {
            u32 entry = entries[index];
            Priority priority = priorities[id_of(entry)];
            for (u32 first = 0; first < node_count; first += 32) {
                Priority lane_priority = priorities[first + lane()];
                entry += __popc(__ballot_sync(FULL_WARP_MASK, lane_priority.is_certainly_before(priority))) << 16;
            }
            __syncwarp();
            if (lane() == 0) entries[index] = entry, atomicMin(&earliest_turn, turn_of(entry));
        }
    }

    // An entry's position in the order of turns.
    INLINE u32 rank_of(u32 entry) const {
        u32 rank = 0;
#pragma unroll 8
        for (u32 index = 0; index < count; index++) rank += entries[index] < entry;
        return rank;
    }
};

// To save time, a tree may be grown without counting rows, and so without enforcing `min_child_rows`. It is then grown
// again if the counts might have changed it (see src/engine/backend/cuda/trees/row_counting.rs). This tells whether the
// hessian sums alone prove that both children of a split have `min_rows` rows.
INLINE bool has_enough_rows(const TreeContext& context, const Node& node, u32 min_rows) {
    const GradientScale& gradient_scale = context.gradient_scales[0];
    // Channel 1 is the hessian.
    i64 max_row_hessian = ceil((double)__uint_as_float(gradient_scale.max_magnitude_bits[1]) * power_of_two(fixed_point_shift(gradient_scale, 1)));
    return min(node.left_sum.hessian, node.sum.hessian - node.left_sum.hessian) > (min_rows - 1) * max_row_hessian;
}

// Turns the nodes whose splits were not accepted into leaves, and reports to the host. Every thread of the block must
// call it, with the fate of its own node. `might_need_row_counts` is whether that node's split might leave a child with
// fewer than `min_child_rows` rows.
INLINE void finish_tree(const TreeContext& context, const SpeculationView& speculation, u32 expansion_count, NodeFate fate, bool might_need_row_counts) {
    if (fate == QUEUED) atomicAnd(&context.nodes[threadIdx.x].bin_and_flags, ~HAS_SPLIT);
    bool needs_row_counts = __syncthreads_or(fate == ACCEPTED && might_need_row_counts);
    if (threadIdx.x != 0) return;
    // Without counts, a bin that has only rows with a hessian of 0 is taken for an empty one. That can change any
    // split, and whether the root has one at all.
    needs_row_counts |= speculation.unenforced_min_rows > 0 && *context.has_zero_hessian != 0;
    // This tells later launches that the tree is finished.
    *speculation.expansion_count = NONE;
    speculation.report->is_finished = 1;
    speculation.report->needs_row_counts = needs_row_counts;
    speculation.report->expansion_count = expansion_count;
}

// Fills the rest of the next step with tasks that do nothing.
INLINE void write_idle_tasks(const SpeculationView& speculation, u32 first_index) {
    // The depth is not 0, since that would mean a task that starts a root.
    DeviceTask idle_task = {/* slots */ {}, /* parent */ 0, /* first_child_id */ 0, /* tree */ 0, /* depth */ 1, IDLE, /* padding */ 0};
    if (threadIdx.x >= first_index && threadIdx.x < speculation.task_count) speculation.tasks[threadIdx.x] = idle_task;
}

// Whether the task at `index` exists and creates a node on this side (0 for left, 1 for right). Idle tasks are last.
INLINE bool has_node_to_write(const DeviceTask* tasks, u32 task_count, u32 index, u32 side) { return index < task_count && creates_node(tasks[index], side); }

// Picks a new node's best split and writes the node, in one warp, as `choose_splits` in split.cu does. Also updates the
// block's copies of the nodes' fields. The split must not be on a category.
INLINE void write_new_node(const TreeContext& context, const DeviceTask& task, u32 task_index, u32 side, CompactNode* compact_nodes, u16* left_children) {
    SplitChoice choice(context, task, task_index, side);
    double gain = choice.write_node(choice.best_of_candidates(lane(), 32).best_in_warp());
    if (lane() != 0) return;
    compact_nodes[task.first_child_id + side] = {key_of_gain(gain), (u16)task.parent, (u16)task.depth};
    left_children[task.first_child_id + side] = 0;
    if (task.depth > 0 && side == 0) left_children[task.parent] = task.first_child_id;
}

// Plans one step. It writes `speculation.task_count` tasks, of which those that are not needed are idle.
//
// `pending_tasks` are the previous step's tasks, if that step left its new nodes for this kernel to write, which saves
// a launch. Expansion number `e`, from 0, makes the nodes 2e + 1 and 2e + 2. The left child inherits its parent's
// histogram slot, and the right child takes slot e + 1.
KERNEL __launch_bounds__(BLOCK_THREADS) plan_speculation(const __grid_constant__ TreeContext context, const __grid_constant__ SpeculationView speculation,
                                                 const DeviceTask* pending_tasks, u32 pending_task_count, u32 is_first_step) {
    __shared__ CompactNode compact_nodes[BLOCK_THREADS];
    // The priorities are not needed once the queue is in use, so they share memory.
    __shared__ union {
        Priority priorities[BLOCK_THREADS];
        LeafQueue queue;
    } ordering;
    Priority* priorities = ordering.priorities;
    LeafQueue& queue = ordering.queue;
    __shared__ TurnList expandable_nodes, nodes_with_split;
    // Each node's left child's id, or 0 if it has not been expanded.
    __shared__ u16 left_children[BLOCK_THREADS];
    __shared__ u32 shared_required_node;

    u32 id = threadIdx.x, expansion_count = is_first_step ? 0 : *speculation.expansion_count;
    // A pending task takes a pair of warps, one for each child.
    constexpr u32 WARP_PAIRS = BLOCK_WARPS / 2;
    u32 pending_index = warp() / 2, side = warp() % 2;
    bool is_pending = has_node_to_write(pending_tasks, pending_task_count, pending_index, side);
    // A node is loaded before it is known to exist, so that its load overlaps those above.
    const Node& node = context.nodes[min(id, 2 * speculation.max_expansions)];
    compact_nodes[id] = {key_of_gain(node.gain), (u16)node.inherited.parent, (u16)node.inherited.depth};
    left_children[id] = node.first_child_id;
    if (id == 0) expandable_nodes.clear(), nodes_with_split.clear();
    __syncthreads();
    // An earlier launch has finished the tree.
    if (expansion_count == NONE) return write_idle_tasks(speculation, 0);

    for (; is_pending; pending_index += WARP_PAIRS) {
        DeviceTask task = pending_tasks[pending_index];
        is_pending = has_node_to_write(pending_tasks, pending_task_count, pending_index + WARP_PAIRS, side);
        write_new_node(context, task, pending_index, side, compact_nodes, left_children);
    }
    __syncthreads();

    // Find the nodes that could be expanded, and a lower bound on the turn of each. `key` is 0 if this thread has no
    // node, or its node has no split.
    CompactNode compact_node = compact_nodes[id];
    u32 node_count = 1 + 2 * expansion_count, key = id < node_count ? compact_node.gain_key : 0, depth = compact_node.depth;
    // A `max_depth` of 0 means no limit.
    auto may_expand = [&](u32 node_depth) { return speculation.max_depth == 0 || node_depth + 1 < speculation.max_depth; };
    PathSummary path = key != 0 ? summarise_path(compact_nodes, id) : PathSummary{};
    priorities[id] = path.priority;
    bool is_expandable = key != 0 && left_children[id] == 0 && may_expand(depth);
    u32 entry = expandable_nodes.fill(is_expandable, priorities, node_count), earliest_turn = expandable_nodes.earliest_turn;
    // The turn of the tree's last split. Its children stay leaves, so that split needs no expansion.
    u32 last_turn = speculation.max_leaves - 2;

    // Choose the nodes whose turns are soonest.
    bool is_chosen = false;
    u32 task_index = 0;
    if (is_expandable) {
        // At least `earliest_turn` splits are certain to be accepted. As in `Grower::grow_leaf_wise` on the host, the
        // expansions may outnumber those splits by at most `max_leaves`. That leaves room in the node table and the
        // histogram pool for every expansion that is still needed.
        u32 allowed_expansions = min(speculation.max_leaves + earliest_turn, speculation.max_expansions);
        u32 max_new_tasks = min(allowed_expansions - min(expansion_count, allowed_expansions), speculation.task_count);
        u32 lookahead_splits = ceilf((float)(last_turn + 1 - min(earliest_turn, last_turn)) * speculation.lookahead_fraction);
        u32 turn_limit = min(earliest_turn + max(lookahead_splits, MIN_LOOKAHEAD_SPLITS), last_turn);
        task_index = expandable_nodes.rank_of(entry);
        is_chosen = turn_of(entry) < turn_limit && task_index < max_new_tasks;
    }
    u32 new_task_count = __syncthreads_count(is_chosen);

    // With nothing to speculate on, either finish the tree or expand the one node that is required.
    if (new_task_count == 0) {
        // `unenforced_min_rows` is `min_child_rows` if rows are not being counted, and otherwise 0.
        bool might_need_row_counts = key != 0 && speculation.unenforced_min_rows > 0 && !has_enough_rows(context, node, speculation.unenforced_min_rows);
        // Each left child (an odd id) reports its parent as the node of expansion `id / 2`.
        if (id % 2 == 1 && id < node_count) speculation.report->expanded_nodes[id / 2] = compact_node.parent;

        // The lower bounds on the turns are enough to decide the tree if they admit at most `max_leaves - 1` splits,
        // and if every expandable node's turn is at least `last_turn`. Otherwise best-first growth is replayed exactly.
        u32 turn = turn_of(nodes_with_split.fill(key != 0, priorities, node_count)), required_node = NONE;
        // A `QUEUED` node has a split, but the tree ends before that split's turn.
        NodeFate fate = key == 0 ? UNREACHED : turn <= last_turn ? ACCEPTED : QUEUED;
        if (__syncthreads_count(fate == ACCEPTED) >= speculation.max_leaves || earliest_turn < last_turn) {
            if (is_expandable) left_children[id] = UNEXPANDED;
            queue.rank_nodes(node_count, key != 0 ? __double_as_longlong(node.gain) : 0);
            if (id == 0) shared_required_node = accept_splits(queue, left_children, speculation.max_leaves);
            __syncthreads();
            required_node = shared_required_node, fate = queue.fates[id];
        }
        if (required_node == NONE) finish_tree(context, speculation, expansion_count, fate, might_need_row_counts);
        is_chosen = id == required_node, task_index = 0, new_task_count = required_node != NONE;
    }

    if (is_chosen) {
        u32 expansion = expansion_count + task_index;
        auto slot_address = [&](u32 index) { return speculation.histogram_pool + (u64)index * context.histogram_words; };
        u32 flags = USES_SUBTRACTION | (may_expand(depth + 1) ? KEEPS_HISTOGRAMS : 0);
        speculation.tasks[task_index] = {{slot_address(path.slot), slot_address(expansion + 1)}, /* parent */ id, /* first_child_id */ 2 * expansion + 1,
                                         /* tree */ 0, depth + 1, flags, /* padding */ 0};
    }
    write_idle_tasks(speculation, new_task_count);
    if (id == 0 && new_task_count > 0) *speculation.expansion_count = expansion_count + new_task_count;
}
