// The records that kernels share with the host. Each is documented at its Rust twin, in
// src/trees/ or src/backend/cuda/trees/tables.rs; both sides assert the same sizes.
#pragma once
#include "clock.cuh"

enum Objective : u32 { SQUARED_ERROR, LOGISTIC, SOFTMAX, ABSOLUTE_ERROR, HUBER, QUANTILE, POISSON, GAMMA, TWEEDIE, LAMBDARANK };

struct Feature {
    u32 column, bins, first_bin, location, column_start, width, is_category, zero_bin, bundle;
};

struct Group {
    u32 first_feature, features, first_bin, bins, start, stride, width;
};

struct Sum {
    i64 gradient, hessian, rows;

    INLINE bool is_zero() const { return (gradient | hessian | rows) == 0; }
};
INLINE Sum operator+(Sum a, Sum b) { return {a.gradient + b.gradient, a.hessian + b.hessian, a.rows + b.rows}; }
INLINE Sum operator-(Sum a, Sum b) { return {a.gradient - b.gradient, a.hessian - b.hessian, a.rows - b.rows}; }

constexpr u32 SQUARE_SHIFT = 14;

struct Gauge {
    u32 largest[2], typical[2];
    Sum total;
    u64 squares, observations;

    INLINE int shift(int at) const {
        int by_largest = 29 - ((int)(largest[at] >> 23) - 127), by_typical = 22 - ((int)(typical[at] >> 23) - 127);
        return min(min(by_largest, by_typical), 120);
    }
};

constexpr u32 SPLITS = 1 << 16, MISSING_LEFT = 1 << 17, BY_CATEGORY = 1 << 18, WIDE = 1 << 19;
constexpr u32 BUILT = 1 << 20, SUBTRACTED = 1 << 21;

template <class T> struct Bounds {
    T low, high;

    // Of one side of a split. Under a monotone one, neither side may cross `middle`.
    INLINE Bounds narrow(T middle, int slope, u32 side) const {
        if (slope == 0) return *this;
        return (slope > 0) == (side == 0) ? Bounds{low, middle} : Bounds{middle, high};
    }
};

struct Descent {
    u64 path;
    u32 parent, depth;
    Bounds<double> bounds;
};

struct alignas(16) Node {
    u32 location, rule, children;
    float value;
    float child_values[2], child_weights[2];
    u32 feature;
    float weight;
    double gain;
    Sum sum, left;
    Descent descent;

    INLINE u32 lighter_side() const { return sum.hessian - left.hessian <= left.hessian; }
};

INLINE bool goes_left(u32 rule, const u32* set, u32 bin) {
    if (rule & BY_CATEGORY) return set[bin / 32] >> bin % 32 & 1;
    return bin == 0 ? rule & MISSING_LEFT : bin <= (rule & 0xffff);
}

INLINE u32 read_bin(u32 rule, const u8* bin) { return rule & WIDE ? __ldg((const u16*)bin) : __ldg(bin); }

constexpr u32 SUBTRACTS = 1, KEEPS = 2;

struct Task {
    i64* slots[2];
    u32 parent, children, tree, depth, flags, unused;
};

struct Rules {
    double learning_rate, l1, l2, min_gain, min_child_weight, category_smoothing, min_category_rows, credible_rows;
    u64 tests_small_levels;
    i64 min_child_rows;
    u32 max_one_hot, max_category_set;
};

struct Constraints {
    const signed char* slopes;
    const u64* groups;
    double longest_step;
    u64 highest_draw;
    u32 group_words, is_bounded;

    INLINE int slope(u32 feature) const { return slopes ? slopes[feature] : 0; }
};

struct Round {
    u64 row_sample, rounding, node_sample;
    u32 probe_mask, probe_phase;
    u64 first_place;
};

// A feature's best split of one node. A category's set is every ranked level from the lowest, or
// the highest, through `last_key`; for one level against the rest, `last_key` is its bin.
struct Candidate {
    double gain;
    Sum left;
    u64 last_key;
    u32 rule, from_highest;
};

// A parent's rows, ready to be partitioned.
struct Division {
    const u32* from;
    u32* to;
    const u8* bins;
    u32 row_shift, rule, parent, children, begin, end;
};

// What a span costs beyond its rows, for leaving its node. It lies before them in the schedule.
constexpr u32 FLUSH_ROWS = 1024;

// A run of rows to add to a histogram. With no `ids`, the rows are 0, 1, 2 and so on.
struct Span {
    const u32* ids;
    i64* slot;
    u32 rows, tree;
};

// One step's work in one page. `starts` are running totals, by which a block finds its share.
struct Schedule {
    Division divisions[512];
    Span spans[1024];
    u32 starts[1025];
    u32 span_count;
};

struct Tables {
    const Feature* features;
    const Group* groups;
    const u32* categories;
    const Round* round;
    const u8* mask;
    Gauge* gauges;
    Node* nodes;
    u32* sets;
    Candidate* candidates;
    Schedule* schedule;
    Clock* clock;
    const float* class_weights;
    Rules rules;
    Constraints constraints;
    u64 sample_below;
    u32 feature_count, bins, slot_len, set_words, trees, lanes, objective, weights_are_counts;
    float parameter, unused;

    INLINE bool may_use(u32 tree, u32 feature) const { return mask[(u64)tree * feature_count + feature]; }
    INLINE bool has_log_link() const { return objective >= POISSON && objective <= TWEEDIE; }
    INLINE u32* set(u32 node) const { return sets + (u64)node * set_words; }
    INLINE bool is_live(const Task& task) const { return task.depth == 0 || nodes[task.parent].rule & SPLITS; }
    INLINE Candidate& candidate(u32 task, u32 side, u32 feature) const {
        return candidates[(u64)(2 * task + side) * feature_count + feature];
    }
};

// The labels of a page, or of a whole part. `weights` is null when every row counts 1.
struct Truth {
    const float* labels;
    const float* weights;
    float weight_scale, unused;

    INLINE float weight(u32 row) const { return weights ? weights[row] * weight_scale : 1.0f; }
    INLINE u64 whole_weight(u32 row) const { return weights ? (u64)(weight(row) * 1099511627776.0f) : 1 << 28; }
};

struct Page {
    u8* bins;
    const u64* starts;
    const u32* entries;
    u8* columns;
    Truth truth;
    float* margins;
    int2* gradients;
    float2* norms;
    u32* order;
    u32* sample;
    u32* sample_size;
    uint2* ranges;
    u32 first, rows, padded_rows, unused;

    INLINE u8* group(const Group& group) const { return bins + (u64)group.start * padded_rows; }
    INLINE u8* locate(u32 location) const { return bins + (u64)(location >> 8) * padded_rows + (location >> 3 & 31); }

    // Row ids move between two buffers from one depth to the next. A root reads the sample.
    INLINE u32* ids(const Tables& tables, u32 tree, u32 depth) const {
        return depth == 0 ? sample : order + (u64)(depth % 2 * tables.lanes + tree % tables.lanes) * rows;
    }
};

static_assert(sizeof(Feature) == 36 && sizeof(Group) == 28 && sizeof(Gauge) == 56 && sizeof(Node) == 128, "");
static_assert(sizeof(Task) == 40 && sizeof(Round) == 40 && sizeof(Candidate) == 48 && sizeof(Clock) == 96, "");
static_assert(sizeof(Schedule) == 53256 && sizeof(Tables) == 272 && sizeof(Page) == 128, "");
