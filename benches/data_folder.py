"""A folder of the benchmarks' workloads (data sets). Each is written once, and later commands reuse it."""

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
from workloads import WORKLOADS, RealData, RepeatedTable, TrainingFile, Workload

# Child processes fork from a server that has already imported these modules,
# holds no data and has never started CUDA.
PROCESS_CONTEXT = multiprocessing.get_context("forkserver")
PROCESS_CONTEXT.set_forkserver_preload(["pandas", "pyarrow.dataset", "pyarrow.parquet", "scipy.sparse"])


@dataclass(frozen=True)
class DataFolder:
    folder: Path
    # The fraction of each workload's rows to generate.
    scale: float
    # The user's own folder of real data sets.
    real_data_folder: Path | None = None
    # The user's own copy of the UCI Adult table.
    adult_file: Path | None = None

    def workload_folder(self, workload: str, row_fraction: float) -> Path:
        return self.folder / f"{workload}-{self.scale * row_fraction:g}"

    def folder_of(self, case: Case) -> Path:
        return self.workload_folder(case.workload, case.row_fraction)

    def find_workload(self, workload: str) -> Workload:
        if workload in WORKLOADS:
            return WORKLOADS[workload]
        if workload == "adult" and self.adult_file:
            return TrainingFile(self.adult_file)
        real_data = RealData((self.real_data_folder or Path()) / workload)
        for file in map(real_data.file, ("train", "valid")):
            if not file.is_file():
                raise SystemExit(f"{file} is missing. Give --real the folder that has it")
        return real_data

    def write_missing(self, cases: Iterable[Case]) -> None:
        """Writes the cases' missing workloads in parallel, after waiting for any other process that is writing here."""
        required_workloads = {(case.workload, case.row_fraction) for case in cases}
        # A `RepeatedTable` consists of links to the files of another workload, so that workload is needed too.
        required_workloads |= {
            (workload.original_workload, row_fraction)
            for name, row_fraction in required_workloads
            if isinstance(workload := WORKLOADS.get(name), RepeatedTable)
        }
        with (self.folder / "writing.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            missing_workloads = [
                (name, row_fraction)
                for name, row_fraction in required_workloads
                if not self.workload_folder(name, row_fraction).exists()
            ]
            write_arguments = [
                (self.find_workload(name), self.workload_folder(name, row_fraction), self.scale * row_fraction)
                for name, row_fraction in missing_workloads
            ]
            with ProcessPoolExecutor(mp_context=PROCESS_CONTEXT) as pool:
                for future in [pool.submit(write_atomically, *arguments) for arguments in write_arguments]:
                    future.result()


def write_atomically(workload: Workload, folder: Path, scale: float) -> None:
    partial_folder = folder.with_name(f"{folder.name}.partial")
    shutil.rmtree(partial_folder, ignore_errors=True)
    partial_folder.mkdir()
    workload.write(partial_folder, scale)
    partial_folder.rename(folder)


@contextlib.contextmanager
def given_or_temporary_folder(folder: Path | None) -> Iterator[Path]:
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        yield folder.resolve()
    else:
        with tempfile.TemporaryDirectory() as name:
            yield Path(name)
