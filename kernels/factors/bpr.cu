// One wave of BPR; src/factors/bpr.rs has the method.
//
// A warp takes a visit and keeps the user's vector in registers. Its lanes draw and check 32
// triples at once; the warp then takes them in turn, with several items' loads in flight.
//
// An item is owed a multiple of each visitor's vector. Adding that to the item's row would be a row
// of atomics, mostly outside the cache. So the vector is stored once, each triple leaves an 8-byte
// note in its two items' inboxes, and a second kernel gathers the vectors item by item. It adds
// them as integers, so the order of the notes cannot matter, nor whether an inbox ran over.
#include "random.cuh"
#include "vector.cuh"

// An item's tally has its touches above this bit, and its curvature in 256ths below.
constexpr u32 TOUCH_SHIFT = 40;
constexpr float CURVATURE_UNITS = 256.0f;

// A row of integers, spread over a warp as a `Vector` is.
template <u32 PAIRS> struct Debt {
    int2 at[PAIRS];

    INLINE void add(float scale, const Vector<PAIRS>& visitor) {
#pragma unroll
        for (u32 pair = 0; pair < PAIRS; pair++) {
            at[pair].x += __float2int_rn(scale * visitor.at[pair].x), at[pair].y += __float2int_rn(scale * visitor.at[pair].y);
        }
    }

    // Two to an atomic. A negative low half borrows from the high one, and `collect` gives it back.
    INLINE void deposit(const BprWave& bpr, u32 item) const {
        u64* owed = bpr.owed + (u64)item * (bpr.width / 2) + lane();
#pragma unroll
        for (u32 pair = 0; pair < PAIRS; pair++) {
            if (Vector<PAIRS>::column(pair) < bpr.width) atomicAdd(owed + 32 * pair, ((u64)at[pair].y << 32) + (i64)at[pair].x);
        }
    }

    INLINE void collect(const BprWave& bpr, u32 item) {
        u64* owed = bpr.owed + (u64)item * (bpr.width / 2) + lane();
#pragma unroll
        for (u32 pair = 0; pair < PAIRS; pair++) {
            u64 both = Vector<PAIRS>::column(pair) < bpr.width ? atomicExch(owed + 32 * pair, 0) : 0;
            at[pair].x += (int)both, at[pair].y += (int)(both >> 32) + ((int)both < 0);
        }
    }
};

// Each lane that `has_note` posts it to its own item. The whole warp then deposits any that found no room.
template <u32 PAIRS> INLINE void post(const BprWave& bpr, bool has_note, u32 item, Note note, u64 tally, const Vector<PAIRS>& visitor) {
    if (has_note) {
        u64 place = __ldg(bpr.inboxes + item) + (atomicAdd(bpr.tallies + item, tally) >> TOUCH_SHIFT);
        has_note = place >= __ldg(bpr.inboxes + item + 1ull);
        if (!has_note) bpr.notes[place] = note;
    }
    for (u32 left = __ballot_sync(WARP, has_note); left != 0; left &= left - 1) {
        u32 full = __shfl_sync(WARP, item, __ffs(left) - 1);
        Debt<PAIRS> debt = {};
        debt.add(__shfl_sync(WARP, note.pull, __ffs(left) - 1) * bpr.scales[full], visitor);
        debt.deposit(bpr, full);
    }
}

template <u32 PAIRS, u32 GROUP> INLINE void visit_users(const BprWave& bpr, const Visit* visits, u32 count, u64 stream) {
    tick(bpr.clock, USERS);
    u64 loss = 0, triples = 0;
    for (u32 position = grid_thread() / 32; position < count; position += grid_threads() / 32) {
        u32 user = visits[position].user, earlier = visits[position].first, wanted = visits[position].triples;
        const u32* own = bpr.indices + bpr.starts[user];
        u32 length = bpr.starts[user + 1ull] - bpr.starts[user];
        const auto before = Vector<PAIRS>::load(bpr.users, user, bpr.width);
        auto vector = before;
        for (u32 first = 0; first < wanted; first += 32) {
            u32 lifted = 0, lowered = 0;
            bool is_drawn = first + lane() < wanted;
            if (is_drawn) {
                u32 triple = earlier + first + lane();
                u64 bits = draw(stream, (u64)user << 32 | triple), shift = draw(stream, (u64)user << 32 | 0xffffffff) >> 32;
                lifted = own[(triple * VISIT_STRIDE + shift) % length];
                lowered = bpr.popular_pairs ? bpr.indices[__umul64hi(bits, bpr.popular_pairs)] : __umul64hi(bits, bpr.item_count);
                u32 below = count_below(own, length, lowered);
                is_drawn = below == length || own[below] != lowered;
            }
            float own_margin = 0.0f, own_pull = 0.0f;

            for (u32 waiting = __ballot_sync(WARP, is_drawn); waiting != 0;) {
                Vector<PAIRS> gaps[GROUP], others[GROUP];
                u32 rest = waiting;
#pragma unroll
                for (u32 at = 0; at < GROUP; at++, rest &= rest - 1) {
                    gaps[at] = Vector<PAIRS>::load(bpr.items, __shfl_sync(WARP, lifted, __ffs(rest) - 1), bpr.width, rest != 0);
                    others[at] = Vector<PAIRS>::load(bpr.items, __shfl_sync(WARP, lowered, __ffs(rest) - 1), bpr.width, rest != 0);
                }
#pragma unroll
                for (u32 at = 0; at < GROUP; at++, waiting &= waiting - 1) {
                    if (waiting == 0) break;
                    gaps[at].add(-1.0f, others[at]);
                    float margin = vector.dot(gaps[at]), pull = __fdividef(1.0f, 1.0f + __expf(fminf(margin, 80.0f)));
                    if (lane() == __ffs(waiting) - 1) own_margin = margin, own_pull = pull;
                    vector = vector.times(1.0f - bpr.learning_rate * bpr.l2);
                    vector.add(bpr.learning_rate * pull, gaps[at]);
                    vector.set(bpr.constant, 1.0f);
                }
            }

            // As `curvature` on the host. The caps also turn NaN into a number, and a loss that large stops the run.
            float square = before.dot(before), odds = __expf(-fabsf(own_margin));
            float curvature = fminf(odds / ((1.0f + odds) * (1.0f + odds)) * (square - 1.0f), 1e3f);
            u64 tally = 1ull << TOUCH_SHIFT | __float2uint_rn(curvature * CURVATURE_UNITS);
            post(bpr, is_drawn, lifted, {position, own_pull}, tally, before);
            post(bpr, is_drawn, lowered, {position, -own_pull}, tally, before);
            if (!is_drawn) continue;
            loss += __float2uint_rn(fminf(__logf(1.0f + odds) + (fabsf(own_margin) - own_margin) / 2.0f, 1e4f) * LOSS_UNITS);
            triples++;
        }
        before.store(bpr.visitors, position, bpr.width);
        vector.store(bpr.users, user, bpr.width);
    }
    loss = warp_sum(loss), triples = warp_sum(triples);
    if (lane() < 2 && triples > 0) atomicAdd(bpr.totals + lane(), lane() ? triples : loss);
}

template <u32 PAIRS, u32 GROUP> INLINE Debt<PAIRS> read_notes(const BprWave& bpr, const Note* notes, u32 count, float scale) {
    Debt<PAIRS> debt = {};
    for (u32 first = 0; first < count; first += 32) {
        Note own = first + lane() < count ? notes[first + lane()] : Note{};
#pragma unroll 1
        for (u32 group = 0; group < 32 && first + group < count; group += GROUP) {
            Vector<PAIRS> visitors[GROUP];
#pragma unroll
            for (u32 at = 0; at < GROUP; at++) {
                visitors[at] = Vector<PAIRS>::load(bpr.visitors, __shfl_sync(WARP, own.visit, group + at), bpr.width, first + group + at < count);
            }
#pragma unroll
            for (u32 at = 0; at < GROUP; at++) debt.add(__shfl_sync(WARP, own.pull, group + at) * scale, visitors[at]);
        }
    }
    return debt;
}

// The rates are those of `Bpr::item_rates`.
template <u32 PAIRS> INLINE void pay(const BprWave& bpr, Vector<PAIRS>& vector, const Debt<PAIRS>& debt, u64 tally, float scale) {
    float touches = tally >> TOUCH_SHIFT, curvature = (tally & ((1ull << TOUCH_SHIFT) - 1)) / CURVATURE_UNITS;
    float whole = bpr.learning_rate * curvature, shrink = bpr.l2 * touches, unit = 1.0f / scale;
    float share = fmaxf(0.03f + 0.25f * whole / (whole + 200.0f), 0.75f / bpr.constant);
    float rate = bpr.learning_rate / fmaxf(whole * share + bpr.learning_rate * shrink, 1.0f);
    float bias_rate = bpr.learning_rate / fmaxf(bpr.learning_rate * (0.15f * touches + shrink), 1.0f);
    auto moved = [&](u32 column, float value, int sum) {
        return fmaf(column == bpr.constant ? bias_rate : rate, fmaf(unit, sum, -shrink * value), value);
    };
#pragma unroll
    for (u32 pair = 0; pair < PAIRS; pair++) {
        u32 column = vector.column(pair);
        vector.at[pair] = make_float2(moved(column, vector.at[pair].x, debt.at[pair].x), moved(column + 1, vector.at[pair].y, debt.at[pair].y));
    }
}

// A warp to a piece of an inbox: first the `later` pieces, each an item and a first note, and then
// every item's first. Of an item's warps, the last to finish pays it.
template <u32 PAIRS, u32 GROUP> INLINE void move_items(const BprWave& bpr, const uint2* later, u32 later_count) {
    tick(bpr.clock, ITEMS);
    u64 position = (u64)blockIdx.x * ROW_WARPS + warp();
    if (position >= (u64)later_count + bpr.item_count) return;
    uint2 piece = position < later_count ? later[position] : make_uint2(position - later_count, 0);
    u32 item = piece.x, first = piece.y;
    u64 tally = __shfl_sync(WARP, bpr.tallies[item], 0), inbox = bpr.inboxes[item];
    u32 touches = tally >> TOUCH_SHIFT, posted = min((u64)touches, bpr.inboxes[item + 1ull] - inbox);
    float scale = bpr.scales[item];
    if (first >= posted) return;
    auto vector = Vector<PAIRS>::load(bpr.items, item, bpr.width);
    auto debt = read_notes<PAIRS, GROUP>(bpr, bpr.notes + inbox + first, min(posted - first, PIECE_NOTES), scale);
    if (posted > PIECE_NOTES) {
        debt.deposit(bpr, item);
        __threadfence();
        __syncwarp();
        // The count wraps to 0 at the last piece, ready for the next wave.
        u32 last = (posted - 1) / PIECE_NOTES;
        if (!__any_sync(WARP, lane() == 0 && atomicInc(bpr.arrivals + item, last) == last)) return;
        __threadfence();
        debt = {};
    }
    if (posted > PIECE_NOTES || posted < touches) debt.collect(bpr, item);
    pay(bpr, vector, debt, tally, scale);
    vector.store(bpr.items, item, bpr.width);
    if (lane() == 0) bpr.tallies[item] = 0;
}

#define BPR_KERNELS(PAIRS, TRIPLES, NOTES) \
    KERNEL __launch_bounds__(32 * ROW_WARPS) visit_users_##PAIRS(const __grid_constant__ BprWave bpr, const Visit* visits, u32 count, u64 stream) { \
        visit_users<PAIRS, TRIPLES>(bpr, visits, count, stream); \
    } \
    KERNEL __launch_bounds__(32 * ROW_WARPS) move_items_##PAIRS(const __grid_constant__ BprWave bpr, const uint2* later, u32 later_count) { \
        move_items<PAIRS, NOTES>(bpr, later, later_count); \
    }

BPR_KERNELS(1, 4, 8)
BPR_KERNELS(2, 4, 4)
BPR_KERNELS(4, 2, 4)
BPR_KERNELS(8, 1, 2)
BPR_KERNELS(17, 1, 1)

KERNEL stop_clock(DeviceClock* clock) { tick(clock, WAIT); }
