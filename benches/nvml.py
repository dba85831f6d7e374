"""Reads the first GPU's memory use and limits through NVML, which creates no CUDA context."""

import functools
import importlib.util
import threading
from typing import Any


@functools.cache
def first_gpu() -> tuple[Any, Any] | None:
    """The pynvml module and the GPU's handle, or `None` if either is missing."""
    if not importlib.util.find_spec("pynvml"):
        return None
    import pynvml

    try:
        pynvml.nvmlInit()
        return pynvml, pynvml.nvmlDeviceGetHandleByIndex(0)
    except pynvml.NVMLError:
        return None


def used_bytes() -> int | None:
    if not (library_and_gpu := first_gpu()):
        return None
    library, gpu = library_and_gpu
    return int(library.nvmlDeviceGetMemoryInfo(gpu).used)


def describe() -> dict[str, Any]:
    """The GPU's name, driver, and nominal bandwidth and FLOP/s, as far as the driver reports them."""
    if not (library_and_gpu := first_gpu()):
        return {}
    library, gpu = library_and_gpu
    description = {"gpu": library.nvmlDeviceGetName(gpu), "driver": library.nvmlSystemGetDriverVersion()}
    try:
        core_hertz, memory_hertz = (
            1e6 * library.nvmlDeviceGetMaxClockInfo(gpu, clock)
            for clock in (library.NVML_CLOCK_SM, library.NVML_CLOCK_MEM)
        )
        # Memory transfers twice per cycle, and the bus width is in bits. A multiply-add counts as two operations.
        description["bandwidth"] = 2 * memory_hertz * library.nvmlDeviceGetMemoryBusWidth(gpu) / 8
        description["flops"] = 2 * core_hertz * library.nvmlDeviceGetNumGpuCores(gpu)
    except library.NVMLError:
        pass
    return description


class PeakMemoryMonitor:
    """Tracks the GPU's peak memory use above `idle_gpu_bytes`. If that is `None`, it tracks nothing."""

    def __init__(self, idle_gpu_bytes: int | None) -> None:
        self.idle_gpu_bytes, self.max_bytes, self.has_ended = idle_gpu_bytes, 0, threading.Event()
        if idle_gpu_bytes is not None:
            threading.Thread(target=self.poll, daemon=True).start()

    def poll(self) -> None:
        while not self.has_ended.wait(0.01):
            self.max_bytes = max(self.max_bytes, used_bytes() or 0)

    def stop_and_read_peak(self) -> int | None:
        self.has_ended.set()
        return None if self.idle_gpu_bytes is None else max(self.max_bytes - self.idle_gpu_bytes, 0)
