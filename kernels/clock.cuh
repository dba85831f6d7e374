// Measures the time spent in each phase of training, on the device. Kernels run one after another, so the first thread
// of each kernel ends the previous phase and starts its own. This needs no extra launch, and works inside a CUDA graph.
#pragma once
#include "common.cuh"

// Charges the time since the last call to the previous phase, and starts `phase`. Only the first block's thread with
// index `timing_thread` does this. The call costs no time if that thread would otherwise be idle.
INLINE void begin_timed_phase(DeviceClock* clock, Phase phase, u32 timing_thread = 0) {
    // The sum is 0 only for the timing thread of the first block.
    if ((threadIdx.x ^ timing_thread) + blockIdx.x + blockIdx.y != 0) return;
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    // `clock->since` is the time at which the previous phase began, or 0 if there was none.
    u64 previous_start = clock->since;
    // The timer follows the host's clock, which can be set back.
    if (previous_start != 0 && now > previous_start) clock->nanoseconds[clock->phase] += now - previous_start;
    clock->since = now;
    clock->phase = phase;
}
