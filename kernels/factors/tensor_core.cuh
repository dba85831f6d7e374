// Warp-wide matrix products on tensor cores, with fp16 operands ("halves") and fp32 accumulators. Every instruction
// here exists on sm_75. The register layouts are those of `mma.m16n8k16` in the PTX manual, which is two of sm_75's
// `mma.m16n8k8`.
#pragma once
#include "common.cuh"

// Operands are scaled so that no magnitude exceeds this, which leaves the most room above the smallest half.
constexpr float FP16_MAX_SCALED = 16384.0f;

// A 16 × 16 tile of halves, two to a register. Lane l has row l / 4 and columns 2(l % 4) and 2(l % 4) + 1 of each 8 × 8
// quarter, in the order top left, bottom left, top right, bottom right.
struct HalfTile {
    u32 quarters[4];
};

// Rounds two floats to halves, and packs them with `first` in the low bits.
INLINE u32 pack_halves(float first, float second) {
    u32 packed;
    asm("{.reg .f16 low, high; cvt.rn.f16.f32 low, %1; cvt.rn.f16.f32 high, %2; mov.b32 %0, {low, high};}" : "=r"(packed) : "f"(first), "f"(second));
    return packed;
}

INLINE float2 unpack_halves(u32 packed) {
    float2 values;
    asm("{.reg .f16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high;}" : "=f"(values.x), "=f"(values.y) : "r"(packed));
    return values;
}

INLINE uint2 round_to_halves(float4 quad) { return make_uint2(pack_halves(quad.x, quad.y), pack_halves(quad.z, quad.w)); }

INLINE float4 widen_halves(uint2 halves) {
    float2 first = unpack_halves(halves.x), last = unpack_halves(halves.y);
    return make_float4(first.x, first.y, last.x, last.y);
}

// Returns what was lost when `quad` was rounded to `halves`, also as halves. A value and its remainder together have 22
// bits of precision.
INLINE uint2 rounding_remainders(float4 quad, uint2 halves) {
    float4 rounded = widen_halves(halves);
    return round_to_halves(make_float4(quad.x - rounded.x, quad.y - rounded.y, quad.z - rounded.z, quad.w - rounded.w));
}

// Loads the tile whose top left element is at `corner` in a row-major matrix in shared memory. The matrix's rows are
// `stride` fp16 values apart.
INLINE HalfTile load_tile(const u16* corner, u32 stride) {
    u32 address = __cvta_generic_to_shared(corner + lane() % 16 * stride + lane() / 16 * 8);
    HalfTile tile;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(tile.quarters[0]), "=r"(tile.quarters[1]), "=r"(tile.quarters[2]), "=r"(tile.quarters[3])
                 : "r"(address)
                 : "memory");
    return tile;
}

// As `load_tile`, but returns the tile's transpose.
INLINE HalfTile load_transposed_tile(const u16* corner, u32 stride) {
    u32 address = __cvta_generic_to_shared(corner + (lane() % 8 + lane() / 16 * 8) * stride + (lane() & 8));
    HalfTile tile;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(tile.quarters[0]), "=r"(tile.quarters[1]), "=r"(tile.quarters[2]), "=r"(tile.quarters[3])
                 : "r"(address)
                 : "memory");
    return tile;
}

// Computes `sums += left × right`, where `right` and the accumulator `sums` are 16 × 8. Of `right`, lane l has column l
// / 4: rows 2(l % 4) and 2(l % 4) + 1 in `right_top`, and the two rows eight further down in `right_bottom`. Of `sums`,
// it has columns 2(l % 4) and 2(l % 4) + 1: x and y in row l / 4, and z and w eight rows further down.
INLINE void multiply_add(float4& sums, const HalfTile& left, u32 right_top, u32 right_bottom) {
#pragma unroll
    for (u32 k_step = 0; k_step < 2; k_step++) {
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)
            : "r"(left.quarters[2 * k_step]), "r"(left.quarters[2 * k_step + 1]), "r"(k_step == 0 ? right_top : right_bottom));
    }
}
