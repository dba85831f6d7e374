// A vector, such as one row of a factor matrix, that is held in the registers of a lane group: `LANES` adjacent lanes
// of a warp. A `VectorFragment` is one lane's portion of it, which is `QUADS` float4s (quads). A warp holds one vector
// per lane group, so one instruction works on several vectors, and a dot product needs shuffles only within a lane
// group. Values past the vector's `width` (its number of floats) are zero.
#pragma once
#include "common.cuh"

INLINE void add_scaled_quad(float4& sum, float scale, float4 quad) {
    sum = make_float4(fmaf(scale, quad.x, sum.x), fmaf(scale, quad.y, sum.y), fmaf(scale, quad.z, sum.z), fmaf(scale, quad.w, sum.w));
}

template <u32 GROUP_LANES, u32 LANE_QUADS> struct VectorFragment {
    static constexpr u32 LANES = GROUP_LANES, QUADS = LANE_QUADS, GROUPS_PER_WARP = 32 / LANES, MAX_WIDTH = 4 * LANES * QUADS;
    float4 quads[QUADS];

    INLINE static u32 group_index() { return lane() / LANES; }
    INLINE static u32 lane_in_group() { return lane() % LANES; }
    // The first column of this lane's `quad`-th float4. The lane group's lanes are interleaved, so their loads are
    // coalesced.
    INLINE static u32 column(u32 quad) { return 4 * (LANES * quad + lane_in_group()); }

    INLINE static float group_sum(float value) {
#pragma unroll
        for (u32 distance = LANES / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(FULL_WARP_MASK, value, distance);
        return value;
    }

    // Row offsets are 64-bit: one matrix can hold more than 2^32 values.
    INLINE static VectorFragment load(const float* matrix, u64 row, u32 width) {
        VectorFragment fragment = {};
#pragma unroll
        for (u32 quad = 0; quad < QUADS; quad++) {
            if (column(quad) < width) fragment.quads[quad] = *(const float4*)(matrix + row * width + column(quad));
        }
        return fragment;
    }

    // A branch-free `load` for hot loops. The kernel must not write to `matrix`. Past the width, the last four values
    // repeat instead of being zero.
    INLINE static VectorFragment load_unmasked(const float* matrix, u64 row, u32 width) {
        VectorFragment fragment;
#pragma unroll
        for (u32 quad = 0; quad < QUADS; quad++) fragment.quads[quad] = __ldg((const float4*)(matrix + row * width + min(column(quad), width - 4)));
        return fragment;
    }

    INLINE void store(float* matrix, u64 row, u32 width) const {
#pragma unroll
        for (u32 quad = 0; quad < QUADS; quad++) {
            if (column(quad) < width) *(float4*)(matrix + row * width + column(quad)) = quads[quad];
        }
    }

    // This lane's part of the dot product.
    INLINE float lane_dot(const VectorFragment& other) const {
        float even = 0.0f, odd = 0.0f;
#pragma unroll
        for (u32 quad = 0; quad < QUADS; quad++) {
            even = fmaf(quads[quad].z, other.quads[quad].z, fmaf(quads[quad].x, other.quads[quad].x, even));
            odd = fmaf(quads[quad].w, other.quads[quad].w, fmaf(quads[quad].y, other.quads[quad].y, odd));
        }
        return even + odd;
    }

    INLINE float dot(const VectorFragment& other) const { return group_sum(lane_dot(other)); }

    INLINE float max_magnitude() const {
        float magnitude = 0.0f;
#pragma unroll
        for (float4 quad : quads) magnitude = fmaxf(fmaxf(magnitude, fmaxf(fabsf(quad.x), fabsf(quad.y))), fmaxf(fabsf(quad.z), fabsf(quad.w)));
#pragma unroll
        for (u32 distance = LANES / 2; distance > 0; distance /= 2) magnitude = fmaxf(magnitude, __shfl_xor_sync(FULL_WARP_MASK, magnitude, distance));
        return magnitude;
    }

    // Adds `scale` times `other` to this vector.
    INLINE void add_scaled(float scale, const VectorFragment& other) {
#pragma unroll
        for (u32 quad = 0; quad < QUADS; quad++) add_scaled_quad(quads[quad], scale, other.quads[quad]);
    }

    INLINE VectorFragment times(float scale) const {
        VectorFragment product = {};
        product.add_scaled(scale, *this);
        return product;
    }

    // Every lane group gets the sum of the vectors of all the warp's lane groups.
    INLINE void sum_over_groups() {
#pragma unroll
        for (u32 distance = LANES; distance < 32; distance *= 2) {
            auto from_other_group = [=](float value) { return __shfl_xor_sync(FULL_WARP_MASK, value, distance); };
#pragma unroll
            for (float4& quad : quads) add_scaled_quad(quad, 1.0f, make_float4(from_other_group(quad.x), from_other_group(quad.y), from_other_group(quad.z), from_other_group(quad.w)));
        }
    }

    // Zeroes the column `zeroed_column`, and the values that `load_unmasked` loaded past the width.
    INLINE void zero_column_and_padding(u32 zeroed_column, u32 width) {
#pragma unroll
        for (u32 quad = 0; quad < QUADS; quad++) {
            u32 first_column = column(quad);
            auto masked = [=](u32 offset, float value) { return first_column < width && first_column + offset != zeroed_column ? value : 0.0f; };
            quads[quad] = make_float4(masked(0, quads[quad].x), masked(1, quads[quad].y), masked(2, quads[quad].z), masked(3, quads[quad].w));
        }
    }
};
