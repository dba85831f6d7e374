// Decides which child a row goes to at a split of a finished model. Mirrors `Forest::branch_taken` in
// src/engine/trees/forest/mod.rs.
#pragma once
#include "common.cuh"

// Mirrors the Rust struct of this name. The right child follows the left one in the array of nodes. The split's
// condition starts at `conditions[condition_offset]`, and `choose_side` describes its two forms.
struct alignas(16) FlatNode {
    u32 column, left_child_index, condition_offset, list_length;
};

INLINE FlatNode load_node(const uint4* nodes, u32 index) {
    uint4 words = __ldg(nodes + index);
    return {words.x, words.y, words.z, words.w};
}

// As `choose_side`, for a node whose condition is a bitset.
INLINE u32 choose_side_by_bitset(FlatNode node, const u32* conditions, u32 code) {
    return __ldg(conditions + node.condition_offset + code / 32) >> (code % 32) & 1;
}

// Returns 0 for the left child and 1 for the right. `code` is the row's encoded value in the node's column. If
// `list_length` is 0, the condition is a bitset of the codes that go right. Otherwise it is a sorted list of the
// `list_length` codes that go left.
INLINE u32 choose_side(FlatNode node, const u32* conditions, u32 code) {
    if (node.list_length == 0) return choose_side_by_bitset(node, conditions, code);
    const u32* condition = conditions + node.condition_offset;
    u32 smaller_count = count_below(condition, node.list_length, code);
    return smaller_count == node.list_length || condition[smaller_count] != code;
}
