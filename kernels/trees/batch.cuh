// Reads a value from an uploaded batch of table rows, as a 64-bit sort key. Mirrors src/engine/trees/sort_keys.rs.
#pragma once
#include "common.cuh"

// Keys sort in the same order as the values, and `MISSING_KEY` is 0. A text value is uploaded as the index of its
// category level, and its key is that index plus 1. An integer has its sign bit flipped. So does a float, unless it is
// negative, in which case all its bits are flipped.
INLINE u64 key_at(const u8* upload, const UploadedColumn& column, u32 row) {
    const u64 SIGN = 1ull << 63;
    const u8* values = upload + column.values_offset;
    if (column.value_type == TEXT) return ((const u32*)values)[row] + 1u;
    if (column.value_type == I64) return ((const u64*)values)[row] ^ SIGN;
    double value = column.value_type == F32 ? ((const float*)values)[row] : ((const double*)values)[row];
    if (value != value) return MISSING_KEY;
    u64 bits = value == 0.0 ? 0 : __double_as_longlong(value);
    return bits & SIGN ? ~bits : bits | SIGN;
}
