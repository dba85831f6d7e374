//! Asks for memory ahead of its use, where the processor could not guess the address.

const LINE_BYTES: usize = 64;

/// The line that `values[at]` starts in. Out of bounds, it does no harm.
#[inline(always)]
pub fn one<T>(values: &[T], at: usize) {
    line(values.as_ptr().wrapping_add(at).cast());
}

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
