"""One system's turn at one case."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from cases import Case
from results import Results

Made = TypeVar("Made")


@dataclass(frozen=True)
class Job:
    case: Case
    system: str
    data: Path
    device: str
    threads: int
    repeats: int
    results: Results
    batch: float
    # What the GPU held before anything ran, if NVML can tell.
    idle_bytes: int | None
    trains: bool = True

    def note(self, **figures: Any) -> None:
        self.results.add(self.batch, self.case.name, self.system, **figures)


def timed(work: Callable[..., Made], *arguments: Any, **keywords: Any) -> tuple[Made, float]:
    started = time.perf_counter()
    made = work(*arguments, **keywords)
    return made, time.perf_counter() - started
