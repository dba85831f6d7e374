// A raw batch as it is uploaded, and its values as keys. Mirrors src/trees/number.rs.
#pragma once
#include "common.cuh"

constexpr u32 NO_PLACE = 0xffffffff;
constexpr u64 MISSING_KEY = 0;

enum Storage : u32 { F32, F64, I64, TEXT };

// `values` and `table` are offsets into the upload. The table is the lookup when binning, and
// when summarising a category, its place among the level counts.
struct Column {
    u64 values, table;
    u32 table_len, storage;
};
static_assert(sizeof(Column) == 24, "");

INLINE u64 key_at(const u8* upload, const Column& column, u32 row) {
    const u64 SIGN = 1ull << 63;
    const u8* values = upload + column.values;
    if (column.storage == TEXT) return ((const u32*)values)[row] + 1u;
    if (column.storage == I64) return ((const u64*)values)[row] ^ SIGN;
    double value = column.storage == F32 ? ((const float*)values)[row] : ((const double*)values)[row];
    if (value != value) return MISSING_KEY;
    u64 bits = value == 0.0 ? 0 : __double_as_longlong(value);
    return bits & SIGN ? ~bits : bits | SIGN;
}
