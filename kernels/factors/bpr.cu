// One wave (a mini-batch in which the items are fixed) of Bayesian personalised ranking. src/engine/recommenders/bpr.rs
// describes the method.
//
// A triple is a user, a positive item and a negative item, and a visit is one user's triples in the wave. A warp takes
// a visit and keeps the user's vector in registers. Its lanes draw and check 32 triples at once. The warp then takes an
// SGD step for each in turn, with several items' loads in flight.
//
// An item's gradient is a sum of multiples of user vectors. Adding each term to the item's row would take an atomic per
// factor, mostly missing the cache. So each visit's user vector is stored once, and each triple records only an 8-byte
// `GradientTerm` (the visit and the multiplier) for each of its two items. An item's terms go in its bucket, which is a
// list of fixed capacity. A second kernel gathers the user vectors item by item. It adds them in fixed point, so the
// result depends neither on the order of the terms nor on whether a bucket overflowed.
//
// `bpr.users` and `bpr.items` are the factor matrices, with `bpr.width` floats in a row. A `WarpVector<SIZE>` is one
// such row in a warp's registers, with `SIZE` float2s in each lane.
#include "random.cuh"
#include "vector.cuh"

// An item's entry in `item_totals` packs two sums, so that one atomic adds to both: the number of the item's triples is
// in the bits from `TRIPLE_COUNT_SHIFT` up. The lower bits hold the sum of those triples' curvatures (second
// derivatives of the loss), in units of 1/256.
constexpr u32 TRIPLE_COUNT_SHIFT = 40;
constexpr float CURVATURE_UNITS = 256.0f;

// An item's gradient in fixed point, spread over a warp in the same way as a `WarpVector`.
template <u32 SIZE> struct ItemGradient {
    int2 sums[SIZE];

    INLINE void add_scaled(float scale, const WarpVector<SIZE>& user_vector) {
#pragma unroll
        for (u32 index = 0; index < SIZE; index++) {
            sums[index].x += __float2int_rn(scale * user_vector.float2s[index].x), sums[index].y += __float2int_rn(scale * user_vector.float2s[index].y);
        }
    }

    // Adds this gradient to the item's sum in global memory, with two 32-bit values in each 64-bit atomic. A negative
    // low half borrows 1 from the high half, which `take_from_global` adds back.
    INLINE void add_to_global(const BprWave& bpr, u32 item) const {
        u64* gradient_sums = bpr.gradient_sums + (u64)item * (bpr.width / 2) + lane();
#pragma unroll
        for (u32 index = 0; index < SIZE; index++) {
            if (WarpVector<SIZE>::column(index) < bpr.width) atomicAdd(gradient_sums + 32 * index, ((u64)sums[index].y << 32) + (i64)sums[index].x);
        }
    }

    // Adds the item's sum in global memory to this gradient, and zeroes that sum.
    INLINE void take_from_global(const BprWave& bpr, u32 item) {
        u64* gradient_sums = bpr.gradient_sums + (u64)item * (bpr.width / 2) + lane();
#pragma unroll
        for (u32 index = 0; index < SIZE; index++) {
            u64 packed = WarpVector<SIZE>::column(index) < bpr.width ? atomicExch(gradient_sums + 32 * index, 0) : 0;
            sums[index].x += (int)packed, sums[index].y += (int)(packed >> 32) + ((int)packed < 0);
        }
    }
};

// Each lane for which `has_term` is true appends `term` to the bucket of its `item`, and adds `packed_totals` to the
// item's totals. The item's previous count of triples is the term's position in the bucket. `bpr.buckets` has the
// offset of each bucket in `bpr.terms`, and `bpr.scales` has each item's fixed-point scale. For each term that found
// its bucket full, the whole warp then adds the term to the item's sum in global memory.
template <u32 SIZE> INLINE void append_terms(const BprWave& bpr, bool has_term, u32 item, GradientTerm term, u64 packed_totals, const WarpVector<SIZE>& user_vector) {
    if (has_term) {
        u64 term_position = __ldg(bpr.buckets + item) + (atomicAdd(bpr.item_totals + item, packed_totals) >> TRIPLE_COUNT_SHIFT);
        // From here on, `has_term` means that the term did not fit in its bucket.
        has_term = term_position >= __ldg(bpr.buckets + item + 1ull);
        if (!has_term) bpr.terms[term_position] = term;
    }
    for (u32 overflowed_lanes = __ballot_sync(FULL_WARP_MASK, has_term); overflowed_lanes != 0; overflowed_lanes &= overflowed_lanes - 1) {
        u32 overflowed_item = __shfl_sync(FULL_WARP_MASK, item, __ffs(overflowed_lanes) - 1);
        ItemGradient<SIZE> gradient = {};
        gradient.add_scaled(__shfl_sync(FULL_WARP_MASK, term.multiplier, __ffs(overflowed_lanes) - 1) * bpr.scales[overflowed_item], user_vector);
        gradient.add_to_global(bpr, overflowed_item);
    }
}

// Takes the SGD steps of each visit, and appends its triples' terms to their items' buckets.
template <u32 SIZE, u32 LOADS_IN_FLIGHT> INLINE void update_users(const BprWave& bpr, const Visit* visits, u32 visit_count, u64 random_key) {
    begin_timed_phase(bpr.clock, USERS);
    u64 loss = 0, used_triple_count = 0;
    for (u32 visit_index = grid_thread() / 32; visit_index < visit_count; visit_index += grid_threads() / 32) {
        // `first` is the index of the visit's first triple among all the user's triples in the epoch.
        u32 user = visits[visit_index].user, first_triple = visits[visit_index].first, visit_triple_count = visits[visit_index].triple_count;
        // `bpr.starts` and `bpr.indices` list each user's items, in CSR form.
        const u32* user_items = bpr.indices + bpr.starts[user];
        u32 user_item_count = bpr.starts[user + 1ull] - bpr.starts[user];
        const auto initial_user_vector = WarpVector<SIZE>::load(bpr.users, user, bpr.width);
        auto user_vector = initial_user_vector;
        // Each lane draws one triple of a batch of 32.
        for (u32 batch_start = 0; batch_start < visit_triple_count; batch_start += 32) {
            u32 positive_item = 0, negative_item = 0;
            bool has_triple = batch_start + lane() < visit_triple_count;
            if (has_triple) {
                u32 triple_index = first_triple + batch_start + lane();
                // The positive item steps through the user's items by `POSITIVE_ITEM_STRIDE`, a large prime, from a
                // random offset. To draw negatives by popularity, the host sets `bpr.popularity_pair_count` to the
                // number of user-item pairs, and the negative is the item of a random pair. If that count is 0, the
                // negative is drawn uniformly from all the items. The high half of `random_bits` × n is uniform in [0,
                // n). The triple is dropped if the user has the negative item too.
                u64 random_bits = draw(random_key, (u64)user << 32 | triple_index), positive_offset = draw(random_key, (u64)user << 32 | 0xffffffff) >> 32;
                positive_item = user_items[(triple_index * POSITIVE_ITEM_STRIDE + positive_offset) % user_item_count];
                negative_item = bpr.popularity_pair_count ? bpr.indices[__umul64hi(random_bits, bpr.popularity_pair_count)] : __umul64hi(random_bits, bpr.item_count);
                u32 negative_position = count_below(user_items, user_item_count, negative_item);
                has_triple = negative_position == user_item_count || user_items[negative_position] != negative_item;
            }
            float lane_margin = 0.0f, lane_multiplier = 0.0f;

            for (u32 pending_lanes = __ballot_sync(FULL_WARP_MASK, has_triple); pending_lanes != 0;) {
                // Each of `differences` is loaded as the positive item's vector, and then has the negative item's
                // subtracted.
                WarpVector<SIZE> differences[LOADS_IN_FLIGHT], negative_vectors[LOADS_IN_FLIGHT];
                u32 unloaded_lanes = pending_lanes;
#pragma unroll
                for (u32 load = 0; load < LOADS_IN_FLIGHT; load++, unloaded_lanes &= unloaded_lanes - 1) {
                    differences[load] = WarpVector<SIZE>::load(bpr.items, __shfl_sync(FULL_WARP_MASK, positive_item, __ffs(unloaded_lanes) - 1), bpr.width, unloaded_lanes != 0);
                    negative_vectors[load] = WarpVector<SIZE>::load(bpr.items, __shfl_sync(FULL_WARP_MASK, negative_item, __ffs(unloaded_lanes) - 1), bpr.width, unloaded_lanes != 0);
                }
#pragma unroll
                for (u32 load = 0; load < LOADS_IN_FLIGHT; load++, pending_lanes &= pending_lanes - 1) {
                    if (pending_lanes == 0) break;
                    differences[load].add_scaled(-1.0f, negative_vectors[load]);
                    // The margin is the positive item's score minus the negative item's. The multiplier is
                    // sigmoid(−margin), which scales the gradient of the triple.
                    float margin = user_vector.dot(differences[load]), multiplier = __fdividef(1.0f, 1.0f + __expf(fminf(margin, 80.0f)));
                    if (lane() == __ffs(pending_lanes) - 1) lane_margin = margin, lane_multiplier = multiplier;
                    user_vector = user_vector.times(1.0f - bpr.learning_rate * bpr.l2);
                    user_vector.add_scaled(bpr.learning_rate * multiplier, differences[load]);
                    // A user's constant column stays 1, because it multiplies the item's bias.
                    user_vector.set_column(bpr.ones_column, 1.0f);
                }
            }

            // The curvature is p(1 − p), where p is sigmoid(margin), times the user vector's squared norm without its
            // constant 1. `odds` is the odds of the less likely order of the two items. `fminf` caps both the curvature
            // and the loss below, and also turns NaN into the cap. A loss as large as its cap stops the run.
            float squared_norm = initial_user_vector.dot(initial_user_vector), odds = __expf(-fabsf(lane_margin));
            float curvature = fminf(odds / ((1.0f + odds) * (1.0f + odds)) * (squared_norm - 1.0f), 1e3f);
            u64 packed_totals = 1ull << TRIPLE_COUNT_SHIFT | __float2uint_rn(curvature * CURVATURE_UNITS);
            append_terms(bpr, has_triple, positive_item, {visit_index, lane_multiplier}, packed_totals, initial_user_vector);
            append_terms(bpr, has_triple, negative_item, {visit_index, -lane_multiplier}, packed_totals, initial_user_vector);
            if (!has_triple) continue;
            // The loss is ln(1 + e^−margin), in a form that cannot overflow. It is summed in fixed point, in which 1.0
            // is `LOSS_UNITS`.
            loss += __float2uint_rn(fminf(__logf(1.0f + odds) + (fabsf(lane_margin) - lane_margin) / 2.0f, 1e4f) * LOSS_UNITS);
            used_triple_count++;
        }
        initial_user_vector.store(bpr.visit_vectors, visit_index, bpr.width);
        user_vector.store(bpr.users, user, bpr.width);
    }
    loss = warp_sum(loss), used_triple_count = warp_sum(used_triple_count);
    // Lane 0 adds to the total loss, and lane 1 to the total number of triples.
    if (lane() < 2 && used_triple_count > 0) atomicAdd(bpr.totals + lane(), lane() ? used_triple_count : loss);
}

// Sums `term_count` gradient terms, and loads `LOADS_IN_FLIGHT` user vectors before it uses the first.
template <u32 SIZE, u32 LOADS_IN_FLIGHT> INLINE ItemGradient<SIZE> sum_terms(const BprWave& bpr, const GradientTerm* terms, u32 term_count, float fixed_point_scale) {
    ItemGradient<SIZE> gradient = {};
    for (u32 batch_start = 0; batch_start < term_count; batch_start += 32) {
        GradientTerm lane_term = batch_start + lane() < term_count ? terms[batch_start + lane()] : GradientTerm{};
#pragma unroll 1
        for (u32 first_load = 0; first_load < 32 && batch_start + first_load < term_count; first_load += LOADS_IN_FLIGHT) {
            WarpVector<SIZE> visit_vectors[LOADS_IN_FLIGHT];
#pragma unroll
            for (u32 load = 0; load < LOADS_IN_FLIGHT; load++) {
                visit_vectors[load] = WarpVector<SIZE>::load(bpr.visit_vectors, __shfl_sync(FULL_WARP_MASK, lane_term.visit, first_load + load), bpr.width, batch_start + first_load + load < term_count);
            }
#pragma unroll
            for (u32 load = 0; load < LOADS_IN_FLIGHT; load++) gradient.add_scaled(__shfl_sync(FULL_WARP_MASK, lane_term.multiplier, first_load + load) * fixed_point_scale, visit_vectors[load]);
        }
    }
    return gradient;
}

// Applies the wave's gradient and L2 penalty to an item's vector. `Bpr::item_learning_rates` in
// src/engine/recommenders/bpr.rs explains the damped learning rates and their constants.
template <u32 SIZE> INLINE void apply_gradient(const BprWave& bpr, WarpVector<SIZE>& item_vector, const ItemGradient<SIZE>& gradient, u64 packed_totals, float fixed_point_scale) {
    float triple_count = packed_totals >> TRIPLE_COUNT_SHIFT, curvature = (packed_totals & ((1ull << TRIPLE_COUNT_SHIFT) - 1)) / CURVATURE_UNITS;
    float scaled_curvature = bpr.learning_rate * curvature, l2_weight = bpr.l2 * triple_count, inverse_scale = 1.0f / fixed_point_scale;
    // `steepest_fraction` estimates the fraction of the total curvature that lies in the steepest direction.
    // An item's bias is in `bpr.ones_column`, where users have a 1. That index is also the number of factors.
    float steepest_fraction = fmaxf(0.03f + 0.25f * scaled_curvature / (scaled_curvature + 200.0f), 0.75f / bpr.ones_column);
    float factor_rate = bpr.learning_rate / fmaxf(scaled_curvature * steepest_fraction + bpr.learning_rate * l2_weight, 1.0f);
    float bias_rate = bpr.learning_rate / fmaxf(bpr.learning_rate * (0.15f * triple_count + l2_weight), 1.0f);
    auto updated_value = [&](u32 column, float value, int gradient_sum) {
        return fmaf(column == bpr.ones_column ? bias_rate : factor_rate, fmaf(inverse_scale, gradient_sum, -l2_weight * value), value);
    };
#pragma unroll
    for (u32 index = 0; index < SIZE; index++) {
        u32 column = item_vector.column(index);
        item_vector.float2s[index] = make_float2(updated_value(column, item_vector.float2s[index].x, gradient.sums[index].x), updated_value(column + 1, item_vector.float2s[index].y, gradient.sums[index].y));
    }
}

// Updates the items, with one warp per piece of a bucket (up to `PIECE_TERMS` terms). `later_pieces` lists every piece
// that is not the first of its bucket, as an item (x) and the index of the piece's first term (y). The first warps of
// the grid take those pieces. The other warps take each item's first piece. If an item has several warps, the last to
// finish applies the gradient.
template <u32 SIZE, u32 LOADS_IN_FLIGHT> INLINE void update_items(const BprWave& bpr, const uint2* later_pieces, u32 later_piece_count) {
    begin_timed_phase(bpr.clock, ITEMS);
    u64 warp_index = (u64)blockIdx.x * WARPS_PER_BLOCK + warp();
    if (warp_index >= (u64)later_piece_count + bpr.item_count) return;
    uint2 piece = warp_index < later_piece_count ? later_pieces[warp_index] : make_uint2(warp_index - later_piece_count, 0);
    u32 item = piece.x, first_term = piece.y;
    u64 packed_totals = __shfl_sync(FULL_WARP_MASK, bpr.item_totals[item], 0), bucket_start = bpr.buckets[item];
    u32 triple_count = packed_totals >> TRIPLE_COUNT_SHIFT, stored_term_count = min((u64)triple_count, bpr.buckets[item + 1ull] - bucket_start);
    float fixed_point_scale = bpr.scales[item];
    if (first_term >= stored_term_count) return;
    auto item_vector = WarpVector<SIZE>::load(bpr.items, item, bpr.width);
    auto gradient = sum_terms<SIZE, LOADS_IN_FLIGHT>(bpr, bpr.terms + bucket_start + first_term, min(stored_term_count - first_term, PIECE_TERMS), fixed_point_scale);
    if (stored_term_count > PIECE_TERMS) {
        gradient.add_to_global(bpr, item);
        __threadfence();
        __syncwarp();
        // `bpr.finished_pieces` counts each item's finished pieces. The count wraps to 0 at the last piece, ready for
        // the next wave, and only that piece's warp goes on.
        u32 last_piece = (stored_term_count - 1) / PIECE_TERMS;
        if (!__any_sync(FULL_WARP_MASK, lane() == 0 && atomicInc(bpr.finished_pieces + item, last_piece) == last_piece)) return;
        __threadfence();
        gradient = {};
    }
    // The item has a sum in global memory if its bucket has several pieces, or if the bucket overflowed.
    if (stored_term_count > PIECE_TERMS || stored_term_count < triple_count) gradient.take_from_global(bpr, item);
    apply_gradient(bpr, item_vector, gradient, packed_totals, fixed_point_scale);
    item_vector.store(bpr.items, item, bpr.width);
    if (lane() == 0) bpr.item_totals[item] = 0;
}

// The kernels are compiled once for each `SIZE`, for rows of up to 64 × `SIZE` floats.
#define BPR_KERNELS(SIZE, TRIPLES_IN_FLIGHT, TERMS_IN_FLIGHT) \
    KERNEL __launch_bounds__(32 * WARPS_PER_BLOCK) update_users_##SIZE(const __grid_constant__ BprWave bpr, const Visit* visits, u32 count, u64 random_key) { \
        update_users<SIZE, TRIPLES_IN_FLIGHT>(bpr, visits, count, random_key); \
    } \
    KERNEL __launch_bounds__(32 * WARPS_PER_BLOCK) update_items_##SIZE(const __grid_constant__ BprWave bpr, const uint2* later_pieces, u32 later_piece_count) { \
        update_items<SIZE, TERMS_IN_FLIGHT>(bpr, later_pieces, later_piece_count); \
    }

BPR_KERNELS(1, 4, 8)
BPR_KERNELS(2, 4, 4)
BPR_KERNELS(4, 2, 4)
BPR_KERNELS(8, 1, 2)
BPR_KERNELS(17, 1, 1)

// Ends the epoch's last timed phase. The time from here on counts as waiting.
KERNEL stop_clock(DeviceClock* clock) { begin_timed_phase(clock, WAIT); }
