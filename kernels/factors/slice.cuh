// A row of factors held in the registers of a team: a sub-warp of `LANES` lanes, each with `QUADS` float4s. A warp
// holds one row per team, so one instruction works on several rows, and a dot product needs only the shuffles within a
// team. Values past the row's width are zero.
#pragma once
#include "common.cuh"

INLINE void add_quad(float4& sum, float scale, float4 quad) {
    sum = make_float4(fmaf(scale, quad.x, sum.x), fmaf(scale, quad.y, sum.y), fmaf(scale, quad.z, sum.z), fmaf(scale, quad.w, sum.w));
}

template <u32 TEAM_LANES, u32 LANE_QUADS> struct RowFragment {
    static constexpr u32 LANES = TEAM_LANES, QUADS = LANE_QUADS, TEAMS = 32 / LANES, MAX_WIDTH = 4 * LANES * QUADS;
    float4 at[QUADS];

    INLINE static u32 team() { return lane() / LANES; }
    INLINE static u32 team_lane() { return lane() % LANES; }
    // The first column of this lane's `quad`-th float4. The team's lanes are interleaved, so their loads are coalesced.
    INLINE static u32 column(u32 quad) { return 4 * (LANES * quad + team_lane()); }

    INLINE static float team_sum(float value) {
#pragma unroll
        for (u32 step = LANES / 2; step > 0; step /= 2) value += __shfl_xor_sync(WARP, value, step);
        return value;
    }

    // Row offsets are 64-bit: one matrix can hold more than 2^32 values.
    INLINE static RowFragment load(const float* matrix, u64 row, u32 width) {
        RowFragment fragment = {};
#pragma unroll
        for (u32 quad = 0; quad < QUADS; quad++) {
            if (column(quad) < width) fragment.at[quad] = *(const float4*)(matrix + row * width + column(quad));
        }
        return fragment;
    }

    // A branch-free `load` for hot loops, from a matrix that the kernel does not write. Past the width, the last four
    // values repeat instead of being zero.
    INLINE static RowFragment gather(const float* matrix, u64 row, u32 width) {
        RowFragment fragment;
#pragma unroll
        for (u32 quad = 0; quad < QUADS; quad++) fragment.at[quad] = __ldg((const float4*)(matrix + row * width + min(column(quad), width - 4)));
        return fragment;
    }

    INLINE void store(float* matrix, u64 row, u32 width) const {
#pragma unroll
        for (u32 quad = 0; quad < QUADS; quad++) {
            if (column(quad) < width) *(float4*)(matrix + row * width + column(quad)) = at[quad];
        }
    }

    // This lane's share of the dot product.
    INLINE float lane_dot(const RowFragment& other) const {
        float even = 0.0f, odd = 0.0f;
#pragma unroll
        for (u32 quad = 0; quad < QUADS; quad++) {
            even = fmaf(at[quad].z, other.at[quad].z, fmaf(at[quad].x, other.at[quad].x, even));
            odd = fmaf(at[quad].w, other.at[quad].w, fmaf(at[quad].y, other.at[quad].y, odd));
        }
        return even + odd;
    }

    INLINE float dot(const RowFragment& other) const { return team_sum(lane_dot(other)); }

    INLINE float max_magnitude() const {
        float magnitude = 0.0f;
#pragma unroll
        for (float4 quad : at) magnitude = fmaxf(fmaxf(magnitude, fmaxf(fabsf(quad.x), fabsf(quad.y))), fmaxf(fabsf(quad.z), fabsf(quad.w)));
#pragma unroll
        for (u32 step = LANES / 2; step > 0; step /= 2) magnitude = fmaxf(magnitude, __shfl_xor_sync(WARP, magnitude, step));
        return magnitude;
    }

    INLINE void add(float scale, const RowFragment& other) {
#pragma unroll
        for (u32 quad = 0; quad < QUADS; quad++) add_quad(at[quad], scale, other.at[quad]);
    }

    INLINE RowFragment times(float scale) const {
        RowFragment product = {};
        product.add(scale, *this);
        return product;
    }

    // Every team gets the sum of all the teams' rows.
    INLINE void sum_teams() {
#pragma unroll
        for (u32 step = LANES; step < 32; step *= 2) {
            auto other_team = [=](float value) { return __shfl_xor_sync(WARP, value, step); };
#pragma unroll
            for (float4& quad : at) add_quad(quad, 1.0f, make_float4(other_team(quad.x), other_team(quad.y), other_team(quad.z), other_team(quad.w)));
        }
    }

    // Zeroes the column `zeroed_column`, and the values that `gather` loaded past the width.
    INLINE void zero_column_and_padding(u32 zeroed_column, u32 width) {
#pragma unroll
        for (u32 quad = 0; quad < QUADS; quad++) {
            u32 first = column(quad);
            auto masked = [=](u32 offset, float value) { return first < width && first + offset != zeroed_column ? value : 0.0f; };
            at[quad] = make_float4(masked(0, at[quad].x), masked(1, at[quad].y), masked(2, at[quad].z), masked(3, at[quad].w));
        }
    }
};
