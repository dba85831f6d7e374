"""What NVML says of the first GPU. Asking it starts no CUDA context."""

import functools
import importlib.util
import threading
from typing import Any


@functools.cache
def first_gpu() -> tuple[Any, Any] | None:
    """The library and the GPU's handle, if there are both."""
    if not importlib.util.find_spec("pynvml"):
        return None
    import pynvml

    try:
        pynvml.nvmlInit()
        return pynvml, pynvml.nvmlDeviceGetHandleByIndex(0)
    except pynvml.NVMLError:
        return None


def used_bytes() -> int | None:
    found = first_gpu()
    return int(found[0].nvmlDeviceGetMemoryInfo(found[1]).used) if found else None


def describe() -> dict[str, Any]:
    """Its name and its nominal limits, as far as the driver gives them."""
    if not (found := first_gpu()):
        return {}
    nvml, gpu = found
    facts = {"gpu": nvml.nvmlDeviceGetName(gpu), "driver": nvml.nvmlSystemGetDriverVersion()}
    try:
        cores, memory = (
            1e6 * nvml.nvmlDeviceGetMaxClockInfo(gpu, it) for it in (nvml.NVML_CLOCK_SM, nvml.NVML_CLOCK_MEM)
        )
        facts["bandwidth"] = 2 * memory * nvml.nvmlDeviceGetMemoryBusWidth(gpu) / 8
        facts["flops"] = 2 * cores * nvml.nvmlDeviceGetNumGpuCores(gpu)
    except nvml.NVMLError:
        pass
    return facts


class Peak:
    """Follows the most that the GPU holds beyond its `idle` bytes. Given `None`, it follows nothing."""

    def __init__(self, idle: int | None) -> None:
        self.idle, self.most, self.ended = idle, 0, threading.Event()
        if idle is not None:
            threading.Thread(target=self.follow, daemon=True).start()

    def follow(self) -> None:
        while not self.ended.wait(0.01):
            self.most = max(self.most, used_bytes() or 0)

    def end(self) -> int | None:
        self.ended.set()
        return None if self.idle is None else max(self.most - self.idle, 0)
