// Decides which splits a leaf-wise (best-first) tree keeps. Mirrors `Frontier` in
// src/engine/trees/growth/best_first.rs: splits are accepted in descending order of gain, and a tie goes to the leaf
// that was created first.
#pragma once
#include "context.cuh"

// What best-first growth does with a node.
enum NodeFate : u8 {
    // The node has no split, or is below a split that is not accepted.
    UNREACHED,
    // The node is a leaf that has a split, but the tree ends before that split is accepted.
    QUEUED,
    ACCEPTED,
};

// The priority queue of leaves, in shared memory. All the nodes are first ranked by gain, in parallel. The queue is
// then a bitset over positions in that order, so one thread can push or pop in constant time. The arrays have room for
// every node that is evaluated, including speculative ones that the tree does not keep.
struct LeafQueue {
    // The bits of each node's gain, which sort like the gain. They are 0 if the node has no split.
    u64 gain_bits[MAX_SPECULATED_NODES];
    // A node's rank is the number of nodes with a higher gain. Nodes of equal gain take the positions from their rank
    // upwards, in the order in which they are pushed.
    u16 ranks[MAX_SPECULATED_NODES], next_position_of_rank[MAX_SPECULATED_NODES], node_at_position[MAX_SPECULATED_NODES];
    u32 queued_positions[MAX_SPECULATED_NODES / 32];
    NodeFate fates[MAX_SPECULATED_NODES];

    // Every thread of the block must call this, and thread `id` gives the gain of node `id`.
    INLINE void rank_nodes(u32 node_count, u64 node_gain_bits) {
        u32 id = threadIdx.x, rank = 0;
        gain_bits[id] = node_gain_bits, next_position_of_rank[id] = id, fates[id] = UNREACHED;
        if (id < MAX_SPECULATED_NODES / 32) queued_positions[id] = 0;
        __syncthreads();
#pragma unroll 8
        for (u32 other = 0; node_gain_bits != 0 && other < node_count; other++) rank += gain_bits[other] > node_gain_bits;
        ranks[id] = rank;
        __syncthreads();
    }

    // Queues a node if it has a split. `occupied_words` has a bit for each word of `queued_positions` that is not 0.
    INLINE void push(u32 id, u32& occupied_words) {
        u32 rank = ranks[id];
        if (gain_bits[id] == 0) return;
        u32 position = next_position_of_rank[rank]++;
        node_at_position[position] = id, fates[id] = QUEUED;
        queued_positions[position / 32] |= 1 << position % 32;
        occupied_words |= 1 << position / 32;
    }

    INLINE u32 pop(u32& occupied_words) {
        // `bits & (bits - 1)` clears the lowest set bit.
        u32 word = __ffs(occupied_words) - 1, positions = queued_positions[word], later_positions = positions & (positions - 1);
        queued_positions[word] = later_positions;
        if (later_positions == 0) occupied_words &= occupied_words - 1;
        return node_at_position[32 * word + __ffs(positions) - 1];
    }
};
static_assert(MAX_SPECULATED_NODES <= 32 * 32, "`occupied_words` must have a bit for each word");

// In place of a left child's id, this marks a node whose children could split but have not been evaluated.
constexpr u16 UNEXPANDED = 0xffff;

// Replays best-first growth in one thread, and records each node's fate in `queue`. Returns `NONE` once the tree is
// complete. If it first reaches a node whose children must be evaluated before the next split can be chosen, it returns
// that node's id. `left_children` has each node's left child's id, or `UNEXPANDED`, or 0 if its children are certain to
// be leaves.
INLINE u32 accept_splits(LeafQueue& queue, const u16* left_children, u32 max_leaves) {
    u32 occupied_words = 0;
    queue.push(0, occupied_words);
    for (u32 remaining_splits = max_leaves - 1; remaining_splits > 0 && occupied_words != 0; remaining_splits--) {
        u32 id = queue.pop(occupied_words), left_child = left_children[id];
        if (left_child == UNEXPANDED && remaining_splits > 1) return id;
        queue.fates[id] = ACCEPTED;
        if (left_child != 0 && left_child != UNEXPANDED) queue.push(left_child, occupied_words), queue.push(left_child + 1, occupied_words);
    }
    return NONE;
}
