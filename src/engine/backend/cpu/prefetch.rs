//! Software prefetching, for addresses that the hardware prefetcher cannot predict.

const CACHE_LINE_BYTES: usize = 64;

/// Prefetches the cache line in which `values[index]` starts. An index out of bounds is harmless.
#[inline(always)]
pub fn element<T>(values: &[T], index: usize) {
    cache_line(values.as_ptr().wrapping_add(index).cast());
}

/// Prefetches every cache line that `values` overlaps.
#[inline(always)]
pub fn slice<T>(values: &[T]) {
    let (start, offset_in_line) = (values.as_ptr().cast::<i8>(), values.as_ptr().addr() % CACHE_LINE_BYTES);
    for line_index in 0..(offset_in_line + size_of_val(values)).div_ceil(CACHE_LINE_BYTES) {
        cache_line(start.wrapping_add(line_index * CACHE_LINE_BYTES));
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn cache_line(address: *const i8) {
    if let Some(sse) = pulp::core_arch::x86::Sse::try_new() {
        sse._mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address);
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn cache_line(_: *const i8) {}
