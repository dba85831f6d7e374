//! Software prefetching, for addresses that the hardware prefetcher cannot predict.

const LINE_BYTES: usize = 64;

/// Prefetches the cache line in which `values[at]` starts. An index out of bounds is harmless.
#[inline(always)]
pub fn one<T>(values: &[T], at: usize) {
    line(values.as_ptr().wrapping_add(at).cast());
}

/// Prefetches every cache line that `values` overlaps.
#[inline(always)]
pub fn all<T>(values: &[T]) {
    let (first, skipped) = (values.as_ptr().cast::<i8>(), values.as_ptr().addr() % LINE_BYTES);
    for at in 0..(skipped + size_of_val(values)).div_ceil(LINE_BYTES) {
        line(first.wrapping_add(at * LINE_BYTES));
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn line(address: *const i8) {
    if let Some(sse) = pulp::core_arch::x86::Sse::try_new() {
        sse._mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address);
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn line(_: *const i8) {}
