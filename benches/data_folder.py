"""A folder of workloads, each written once and found again by later commands."""

import contextlib
import fcntl
import multiprocessing
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from cases import Case
from workloads import WORKLOADS, Copies, Real, TrainingFile, Workload

# Children fork from a server that has paid for these imports, holds no data and has never started CUDA.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["pandas", "pyarrow.dataset", "pyarrow.parquet", "scipy.sparse"])


@dataclass(frozen=True)
class DataFolder:
    folder: Path
    scale: float
    real: Path | None = None
    adult: Path | None = None

    def place(self, workload: str, share: float) -> Path:
        return self.folder / f"{workload}-{self.scale * share:g}"

    def of(self, case: Case) -> Path:
        return self.place(case.workload, case.row_fraction)

    def source(self, workload: str) -> Workload:
        if workload in WORKLOADS:
            return WORKLOADS[workload]
        if workload == "adult" and self.adult:
            return TrainingFile(self.adult)
        real = Real((self.real or Path()) / workload)
        for file in map(real.file, ("train", "valid")):
            if not file.is_file():
                raise SystemExit(f"{file} is missing. Give --real the folder that has it")
        return real

    def provide(self, cases: Iterable[Case]) -> None:
        """Writes what is missing, side by side. It first waits for any other command that is doing so."""
        wanted = {(case.workload, case.row_fraction) for case in cases}
        wanted |= {(it.of, share) for name, share in wanted if isinstance(it := WORKLOADS.get(name), Copies)}
        with (self.folder / "writing.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            missing = [(name, share) for name, share in wanted if not self.place(name, share).exists()]
            orders = [(self.source(name), self.place(name, share), self.scale * share) for name, share in missing]
            with ProcessPoolExecutor(mp_context=PROCESSES) as pool:
                for written in [pool.submit(write_whole, *order) for order in orders]:
                    written.result()


def write_whole(workload: Workload, folder: Path, scale: float) -> None:
    partial = folder.with_name(f"{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    workload.write(partial, scale)
    partial.rename(folder)


@contextlib.contextmanager
def kept_or_temporary(folder: Path | None) -> Iterator[Path]:
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        yield folder.resolve()
    else:
        with tempfile.TemporaryDirectory() as name:
            yield Path(name)
