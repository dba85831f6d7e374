// A row of factors held in the registers of a whole warp. Each lane has `SIZE` float2s, interleaved with those of the
// other lanes, so loads are coalesced at any width. Each kernel is compiled for a few sizes, and the largest, 17, holds
// 1,024 factors and the bias columns. `width` is the number of floats in a row, and values past it are zero.
#pragma once
#include "clock.cuh"

template <u32 SIZE> struct WarpVector {
    float2 float2s[SIZE];

    // The column of the first float in this lane's `float2s[index]`.
    INLINE static u32 column(u32 index) { return 2 * (32 * index + lane()); }

    // If `should_load` is false, reads nothing and returns zeros.
    // Row offsets are 64-bit: one matrix can hold more than 2^32 values.
    INLINE static WarpVector load(const float* matrix, u64 row, u32 width, bool should_load = true) {
        const float2* values = (const float2*)(matrix + row * width) + lane();
        WarpVector vector;
#pragma unroll
        for (u32 index = 0; index < SIZE; index++) {
            vector.float2s[index] = should_load && column(index) < width ? values[32 * index] : make_float2(0.0f, 0.0f);
        }
        return vector;
    }

    INLINE void store(float* matrix, u64 row, u32 width) const {
        float2* values = (float2*)(matrix + row * width) + lane();
#pragma unroll
        for (u32 index = 0; index < SIZE; index++) {
            if (column(index) < width) values[32 * index] = float2s[index];
        }
    }

    // This lane's part of the dot product.
    INLINE float lane_dot(const WarpVector& other) const {
        float sum = 0.0f;
#pragma unroll
        for (u32 index = 0; index < SIZE; index++) sum = fmaf(float2s[index].y, other.float2s[index].y, fmaf(float2s[index].x, other.float2s[index].x, sum));
        return sum;
    }

    INLINE float dot(const WarpVector& other) const { return warp_sum(lane_dot(other)); }

    // Adds `scale` times `other` to this vector.
    INLINE void add_scaled(float scale, const WarpVector& other) {
#pragma unroll
        for (u32 index = 0; index < SIZE; index++) {
            float2s[index] = make_float2(fmaf(scale, other.float2s[index].x, float2s[index].x), fmaf(scale, other.float2s[index].y, float2s[index].y));
        }
    }

    INLINE WarpVector times(float scale) const {
        WarpVector product;
#pragma unroll
        for (u32 index = 0; index < SIZE; index++) product.float2s[index] = make_float2(scale * float2s[index].x, scale * float2s[index].y);
        return product;
    }

    INLINE void set_column(u32 target_column, float value) {
#pragma unroll
        for (u32 index = 0; index < SIZE; index++) {
            if (column(index) == target_column) float2s[index].x = value;
            if (column(index) + 1 == target_column) float2s[index].y = value;
        }
    }
};
