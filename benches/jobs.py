"""A job is one system's measurement of one case. A system is Hothouse, or a library or script to compare it with.

A case is a data set with a model's settings.
"""

import contextlib
import os
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from cases import Case
from results import Results

Result = TypeVar("Result")

# The systems that are not libraries.
HOTHOUSE = "hothouse"  # The binary under test.
OLDER_BINARY = "baseline"
WHEEL = "wheel"  # The command that a wheel installs.
PEER_SCRIPT = "script"  # peer_script.py, which does the work of `hothouse train` with XGBoost or implicit.


def raise_no_measurement(job: "Job") -> None:
    raise NotImplementedError(f"no measurement was chosen for {job.system} on {job.case.name}")


@dataclass(frozen=True)
class Job:
    case: Case
    system: str
    binary: Path
    # The folder of the case's training and validation files.
    data_folder: Path
    device: str
    threads: int
    repeats: int
    # The seconds after which a run is killed.
    time_limit: float | None
    results: Results
    # The time at which compare.py started. It identifies the lines that this invocation adds to the results file.
    invocation_id: float
    # The GPU memory that was in use before anything ran, if NVML can tell.
    idle_gpu_bytes: int | None
    # The function that does the job and records its figures.
    measure: Callable[["Job"], None] = raise_no_measurement

    @property
    def case_and_system(self) -> tuple[str, str]:
        return self.case.name, self.system

    def record(self, **figures: Any) -> None:
        """Appends a line of named measurements to the results file."""
        self.results.add(self.invocation_id, self.case.name, self.system, **figures)


@contextlib.contextmanager
def recording_outcome(job: Job) -> Iterator[None]:
    """Records that the job finished, or its error. An error does not stop the later jobs."""
    try:
        yield
        job.record(finished=True)
    except Exception as error:
        traceback.print_exc()
        job.record(error=f"{type(error).__name__}: {error}")


@contextlib.contextmanager
def pinned_to_cores(core_count: int) -> Iterator[None]:
    """Limits this thread to that many cores, along with any thread or process that it starts."""
    all_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(all_cores)[:core_count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, all_cores)


def timed(function: Callable[..., Result], *arguments: Any, **keywords: Any) -> tuple[Result, float]:
    """Calls the function, and returns its result and its seconds."""
    start_time = time.perf_counter()
    result = function(*arguments, **keywords)
    return result, time.perf_counter() - start_time
