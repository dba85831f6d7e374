// Plans the next step of a leaf-wise (best-first) tree on the device, so that the GPU need not wait for the host between
// steps. A step expands a batch of nodes: it builds their children's histograms and finds the children's best splits.
//
// This is only speculation. src/engine/trees/growth/best_first.rs afterwards decides which splits the tree keeps, and
// expands any node that is still missing, so the choices made here cannot change the model.
//
// Best-first growth splits a node only after its ancestors. So a node's priority is the lowest gain on its path from
// the root, and every node of higher priority is split before it. Counting those nodes gives a lower bound on the
// node's *turn*, which is its position in the order of splits.
#include "context.cuh"

// One thread for each node.
constexpr u32 BLOCK = MAX_SPECULATED_NODES;

// Near the end of a tree the nodes are small, so expanding a few in vain costs less than another step.
constexpr u32 MIN_LOOKAHEAD_SPLITS = 12;

// The high 32 bits of the gain, which sort like the gain. It is 0 if the node has no split.
INLINE u32 gain_key(const Node& node) { return node.rule & SPLITS ? max(__double2hiint(node.gain), 1) : 0; }

// Copies the finished nodes to the host.
INLINE void report_nodes(const TreeContext& context, const SpeculationView& speculation, u32 node_count) {
    for (u32 index = threadIdx.x; index < node_count * (sizeof(Node) / sizeof(uint4)); index += BLOCK) {
        ((uint4*)speculation.host_nodes)[index] = ((const uint4*)context.nodes)[index];
    }
}

// Writes `speculation.task_count` tasks, of which those that are not needed are idle. Expansion number `e`, from 0, makes
// the nodes 2e + 1 and 2e + 2. The left child inherits its parent's histogram slot, and the right child takes slot e + 1.
KERNEL __launch_bounds__(BLOCK) plan_speculation(TreeContext context, SpeculationView speculation, u32 is_first_step) {
    __shared__ u32 gain_keys[BLOCK], parents[BLOCK];
    __shared__ alignas(16) u32 priorities[BLOCK];
    // The nodes that are worth expanding, each as its turn in the high 16 bits and its id in the low 16.
    __shared__ u32 candidates[BLOCK];
    __shared__ u32 candidate_count, first_turn;

    // The node is loaded before it is known to exist, so that its load overlaps that of `expansion_count`.
    u32 id = threadIdx.x, expansion_count = is_first_step ? 0 : *speculation.expansion_count;
    const Node& node = context.nodes[min(id, 2 * speculation.max_expansions)];
    u32 key = gain_key(node), children = node.children, depth = node.descent.depth, node_count = 1 + 2 * expansion_count;
    parents[id] = node.descent.parent;
    gain_keys[id] = key = id < node_count ? key : 0;
    if (id == 0) candidate_count = 0, first_turn = ~0u;
    __syncthreads();

    // `turn` starts as the number of ancestors that have the same priority as the node. `slot` is the node's histogram
    // slot: a right child (an even id) has id / 2, and a left child inherits its parent's.
    u32 priority = key, turn = 0, slot = id % 2 == 0 ? id / 2 : 0;
    for (u32 ancestor = id, distance = 1; key != 0 && ancestor != 0; distance++) {
        ancestor = parents[ancestor];
        if (gain_keys[ancestor] <= priority) priority = gain_keys[ancestor], turn = distance;
        if (slot == 0 && ancestor % 2 == 0) slot = ancestor / 2;
    }
    priorities[id] = priority;
    __syncthreads();

    auto may_expand = [&](u32 node_depth) { return speculation.max_depth == 0 || node_depth + 1 < speculation.max_depth; };
    bool is_candidate = key != 0 && children == 0 && may_expand(depth);
    if (is_candidate) {
#pragma unroll 4
        for (u32 first = 0; first < node_count; first += 4) {
            uint4 others = *(const uint4*)(priorities + first);
            turn += (others.x > priority) + (others.y > priority) + (others.z > priority) + (others.w > priority);
        }
        // The children of the tree's last split stay leaves, so that split needs no expansion.
        is_candidate = turn + 2 < speculation.max_leaves;
    }
    if (is_candidate) candidates[atomicAdd(&candidate_count, 1)] = turn << 16 | id, atomicMin(&first_turn, turn);
    __syncthreads();

    // At least `first_turn` splits are certain. As on the host, the expansions may outnumber those splits by at most
    // `max_leaves`, which leaves room in the node table and the histogram pool for whatever the host has to add.
    u32 allowed_expansions = min(speculation.max_leaves + min(first_turn, BLOCK), speculation.max_expansions);
    u32 max_new_tasks = min(allowed_expansions - min(expansion_count, allowed_expansions), speculation.task_count);
    u32 turn_limit = first_turn + max((u32)ceilf((float)(speculation.max_leaves - 1 - first_turn) * speculation.lookahead), MIN_LOOKAHEAD_SPLITS);
    u32 task_index = 0;
    for (u32 index = 0; is_candidate && index < candidate_count; index++) task_index += candidates[index] < (turn << 16 | id);
    bool is_expanded = is_candidate && turn < turn_limit && task_index < max_new_tasks;
    if (is_expanded) {
        u32 expansion = expansion_count + task_index;
        auto slot_address = [&](u32 index) { return speculation.pool + (u64)index * context.slot_len; };
        u32 flags = SUBTRACTS | (may_expand(depth + 1) ? KEEPS : 0);
        speculation.tasks[task_index] = {{slot_address(slot), slot_address(expansion + 1)}, id, 2 * expansion + 1, 0, depth + 1, flags, 0};
    }
    u32 new_task_count = __syncthreads_count(is_expanded);
    if (id >= new_task_count && id < speculation.task_count) speculation.tasks[id] = {{}, 0, 0, 0, 1, IDLE, 0};
    if (id == 0) {
        *speculation.expansion_count = expansion_count + new_task_count;
        *speculation.host_node_count = new_task_count == 0 ? node_count : 0;
    }
    if (new_task_count == 0) report_nodes(context, speculation, node_count);
}
