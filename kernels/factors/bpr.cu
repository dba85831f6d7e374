// One wave of BPR; src/factors/bpr.rs has the method.
//
// A warp takes a visit and keeps the user's vector in registers. Its lanes draw and check 32
// triples at once; the warp then takes them in turn, with several items' loads in flight. What the
// items are owed is added up as integers, two to an atomic, so the order of the warps cannot matter.
#include "random.cuh"
#include "vector.cuh"

constexpr u32 WARPS = 4;
// An item's tally has its touches above this bit, and its curvature in 256ths below.
constexpr u32 TOUCH_SHIFT = 40;
constexpr float CURVATURE_UNITS = 256.0f, LOSS_UNITS = 65536.0f;

struct Bpr {
    const u64* starts;
    const u32* indices;
    float *users, *items;
    u64 *owed, *tallies;
    // Per item, the integer units in 1: fewer for an item that is touched more.
    const float* scales;
    // The loss in its units, and the triples.
    u64* totals;
    Clock* clock;
    // 0 when negatives are drawn uniformly.
    u64 popular_pairs;
    float learning_rate, l2;
    u32 item_count, width, constant, unused;
};
static_assert(sizeof(Bpr) == 104, "");

// A negative low half borrows from the high one, and `move_items` gives it back.
template <u32 PAIRS> INLINE void owe(const Bpr& bpr, u32 item, float scale, const Vector<PAIRS>& user) {
    u64* owed = bpr.owed + (u64)item * (bpr.width / 2) + lane();
#pragma unroll
    for (u32 pair = 0; pair < PAIRS; pair++) {
        i64 low = __float2int_rn(scale * user.at[pair].x), high = __float2int_rn(scale * user.at[pair].y);
        if (user.column(pair) < bpr.width) atomicAdd(owed + 32 * pair, ((u64)high << 32) + low);
    }
}

template <u32 PAIRS, u32 GROUP> INLINE void visit_users(const Bpr& bpr, const uint2* visits, u32 count, u64 stream) {
    tick(bpr.clock, USERS);
    u64 loss = 0, triples = 0;
    for (u32 position = grid_thread() / 32; position < count; position += grid_threads() / 32) {
        u32 user = visits[position].x, wanted = visits[position].y;
        const u32* own = bpr.indices + bpr.starts[user];
        u32 length = bpr.starts[user + 1ull] - bpr.starts[user];
        const auto before = Vector<PAIRS>::load(bpr.users, user, bpr.width);
        auto vector = before;
        for (u32 first = 0; first < wanted; first += 32) {
            u32 lifted = 0, lowered = 0;
            bool is_drawn = first + lane() < wanted;
            if (is_drawn) {
                u64 bits = draw(stream, (u64)user << 32 | (first + lane()));
                lifted = own[__umul64hi(bits, length)];
                lowered = bpr.popular_pairs ? bpr.indices[__umul64hi(mix(bits), bpr.popular_pairs)] : __umul64hi(mix(bits), bpr.item_count);
                u32 below = count_below(own, length, lowered);
                is_drawn = below == length || own[below] != lowered;
            }
            float lifted_scale = is_drawn ? __ldg(bpr.scales + lifted) : 0.0f, lowered_scale = is_drawn ? __ldg(bpr.scales + lowered) : 0.0f;
            float own_margin = 0.0f;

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
                    u32 source = __ffs(waiting) - 1;
                    gaps[at].add(-1.0f, others[at]);
                    float margin = vector.dot(gaps[at]), pull = __fdividef(1.0f, 1.0f + __expf(fminf(margin, 80.0f)));
                    if (lane() == source) own_margin = margin;
                    vector = vector.times(1.0f - bpr.learning_rate * bpr.l2);
                    vector.add(bpr.learning_rate * pull, gaps[at]);
                    vector.set(bpr.constant, 1.0f);
                    owe(bpr, __shfl_sync(WARP, lifted, source), pull * __shfl_sync(WARP, lifted_scale, source), before);
                    owe(bpr, __shfl_sync(WARP, lowered, source), -pull * __shfl_sync(WARP, lowered_scale, source), before);
                }
            }

            float square = before.dot(before), odds = __expf(-fabsf(own_margin));
            if (!is_drawn) continue;
            // As `curvature` on the host. The caps also turn NaN into a number, and a loss that large stops the run.
            float curvature = fminf(odds / ((1.0f + odds) * (1.0f + odds)) * (square - 1.0f), 1e3f);
            u64 tally = 1ull << TOUCH_SHIFT | __float2uint_rn(curvature * CURVATURE_UNITS);
            atomicAdd(bpr.tallies + lifted, tally);
            atomicAdd(bpr.tallies + lowered, tally);
            loss += __float2uint_rn(fminf(__logf(1.0f + odds) + (fabsf(own_margin) - own_margin) / 2.0f, 1e4f) * LOSS_UNITS);
            triples++;
        }
        vector.store(bpr.users, user, bpr.width);
    }
    loss = warp_sum(loss), triples = warp_sum(triples);
    if (lane() < 2 && triples > 0) atomicAdd(bpr.totals + lane(), lane() ? triples : loss);
}

#define BPR_KERNEL(PAIRS, GROUP) \
    KERNEL __launch_bounds__(32 * WARPS) visit_users_##PAIRS(const __grid_constant__ Bpr bpr, const uint2* visits, u32 count, u64 stream) { \
        visit_users<PAIRS, GROUP>(bpr, visits, count, stream); \
    }

BPR_KERNEL(1, 4)
BPR_KERNEL(2, 4)
BPR_KERNEL(4, 2)
BPR_KERNEL(8, 1)
BPR_KERNEL(17, 1)

// A warp to an item, four values to a lane. The rates are those of `Bpr::item_rates`.
KERNEL __launch_bounds__(THREADS) move_items(Bpr bpr) {
    tick(bpr.clock, ITEMS);
    u64 item = (u64)blockIdx.x * (THREADS / 32) + warp();
    if (item >= bpr.item_count) return;
    u64 tally = bpr.tallies[item];
    if (tally == 0) return;
    float touches = tally >> TOUCH_SHIFT, curvature = (tally & ((1ull << TOUCH_SHIFT) - 1)) / CURVATURE_UNITS;
    float whole = bpr.learning_rate * curvature, shrink = bpr.l2 * touches, unit = 1.0f / bpr.scales[item];
    float share = fmaxf(0.03f + 0.25f * whole / (whole + 200.0f), 0.75f / bpr.constant);
    float rate = bpr.learning_rate / fmaxf(whole * share + bpr.learning_rate * shrink, 1.0f);
    float bias_rate = bpr.learning_rate / fmaxf(bpr.learning_rate * (0.15f * touches + shrink), 1.0f);
    auto moved = [&](u32 column, float value, int sum) {
        return fmaf(column == bpr.constant ? bias_rate : rate, fmaf(unit, sum, -shrink * value), value);
    };
    for (u32 column = 4 * lane(); column < bpr.width; column += 128) {
        int4* owed = (int4*)bpr.owed + (item * bpr.width + column) / 4;
        float4* values = (float4*)(bpr.items + item * bpr.width + column);
        int4 sum = *owed;
        float4 value = *values;
        *owed = make_int4(0, 0, 0, 0);
        *values = make_float4(moved(column, value.x, sum.x), moved(column + 1, value.y, sum.y + (sum.x < 0)),
                              moved(column + 2, value.z, sum.z), moved(column + 3, value.w, sum.w + (sum.z < 0)));
    }
    __syncwarp();
    if (lane() == 0) bpr.tallies[item] = 0;
}

KERNEL stop_clock(Clock* clock) { tick(clock, WAIT); }
