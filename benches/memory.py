"""Measure the memory plan, the budget, the cache and the monitor, and print a table for each.

    pip install numpy pandas pyarrow scipy nvidia-ml-py
    cargo build --release && python benches/memory.py [CHECK...]

It wants a GPU to itself, and about 12 GB in --folder. Figures are in MiB and seconds.
"""

import argparse
import contextlib
import json
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from compare import CASES, flags_for
from peers import Settings
from workloads import WORKLOADS, save

PLANNED = {
    **{case: CASES[case] for case in ("tall-depth8", "wide", "categorical", "multiclass", "small", "sparse")},
    **{case: CASES[case] for case in ("movies-als128", "movies-bpr127")},
    "movies-svd": {"kind": "svd", "factors": 64, "rounds": 3},
    "movies-neighbors": {"kind": "neighbors"},
}
BUDGETS = {"tall-depth8": 700, "wide": 2600}
# Its training rows have more than 2^32 cells, and a byte of bins for each.
GIANT_PARTS, GIANT_PART_ROWS, GIANT_COLUMNS = 32, 540_000, 256


def write_workload(folder: Path, name: str, scale: float) -> None:
    (folder / name).mkdir()
    train, valid = WORKLOADS[name].make(scale)
    save(train, folder / name / "train")
    save(valid, folder / name / "valid")


def write_giant_part(path: Path, seed: int, scale: float) -> None:
    """The target follows columns at both ends, so that a wrong offset anywhere would show in the score."""
    random, rows = np.random.default_rng(seed), int(GIANT_PART_ROWS * scale)
    x = random.integers(-100, 100, (GIANT_COLUMNS, rows), dtype=np.int8)
    margin = (x[0] / 60) * (x[-1] > 0) + np.abs(x[-2] / 40) - x[GIANT_COLUMNS // 2] / 90 - 1.25
    columns = {f"x{at}": values for at, values in enumerate(x)}
    path.parent.mkdir(parents=True, exist_ok=True)
    frame = pd.DataFrame({**columns, "y": (margin + random.logistic(size=rows) > 0).astype(np.int8)}, copy=False)
    frame.to_parquet(path, index=False, compression=None)


@contextlib.contextmanager
def nvml_peak(is_gpu: bool) -> Iterator[list[int]]:
    """Gives a list whose one item becomes the most that the first GPU held beyond what it did before."""
    peak, ended = [0], threading.Event()
    if not is_gpu:
        yield peak
        return
    import pynvml

    pynvml.nvmlInit()
    gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
    before = pynvml.nvmlDeviceGetMemoryInfo(gpu).used

    def follow() -> None:
        while not ended.wait(0.01):
            peak[0] = max(peak[0], pynvml.nvmlDeviceGetMemoryInfo(gpu).used - before)

    threading.Thread(target=follow, daemon=True).start()
    yield peak
    ended.set()


@dataclass
class Done:
    json: Any
    code: int
    seconds: float
    device_opened_at: float
    nvml_bytes: int
    resident_bytes: int


@dataclass
class Bench:
    binary: Path
    folder: Path
    device: str

    def start(self, verb: str, case: str, *flags: str, model: Settings | None = None, cache: str = "0") -> Any:
        files = sorted((self.folder / case.partition("-")[0]).iterdir())
        command = [str(self.binary), verb, str(files[0]), "--device", self.device, "--json"]
        command += [*flags_for(files, model or PLANNED[case]), *flags]
        names = {"HOTHOUSE_STORE": str(self.folder / "store"), "HOTHOUSE_CACHE_SIZE": cache}
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=os.environ | names)

    def run(self, verb: str, case: str, *flags: str, model: Settings | None = None, cache: str = "0") -> Done:
        began = time.time()
        with nvml_peak(self.device == "cuda") as peak:
            process = self.start(verb, case, *flags, model=model, cache=cache)
            # A run's first line comes once its device is open.
            notes, opened_at = process.stderr.readline() if verb == "train" else b"", time.time()
            printed, notes = process.stdout.read(), notes + process.stderr.read()
            _, status, usage = os.wait4(process.pid, 0)
        code = os.waitstatus_to_exitcode(status)
        if code not in (0, 3):
            raise RuntimeError(notes.decode())
        document = json.loads(printed) if printed else notes.decode()
        return Done(document, code, time.time() - began, opened_at, peak[0], usage.ru_maxrss << 10)


def row(*cells: object) -> None:
    print(f"| {' | '.join(f'{cell:.2f}' if isinstance(cell, float) else str(cell) for cell in cells)} |", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" + "|--:" * (len(cells) - 1) + "|")


def mib(count: int | None) -> str:
    return f"{round((count or 0) / 2**20):,}"


def score(run: Done) -> str:
    return f"{next(iter(run.json['metrics']['valid'].values())):.4f}"


def plans(bench: Bench) -> None:
    heading("Case", "Sample", "Its seconds", "Exact", "Ledger", "Context", "NVML", "Host, planned", "Host", "Training")
    for case in PLANNED:
        quick, exact, run = bench.run("plan", case), bench.run("plan", case, "--exact"), bench.run("train", case)
        sample, memory = " to ".join(map(mib, quick.json["range"] or [])), run.json["memory"]
        device = exact.json["predicted_bytes"], memory["peak_bytes"], memory.get("context_bytes"), run.nvml_bytes
        host = exact.json["host_bytes"], run.resident_bytes
        row(f"`{case}`", sample, quick.seconds, *map(mib, device + host), run.json["seconds"]["train"])


def budgets(bench: Bench) -> None:
    heading("Case", "Budget", "Ledger", "NVML", "Host", "Training", "Score", "Given up")
    for case, budget in BUDGETS.items():
        run = bench.run("train", case, f"--set=memory.budget={budget}MiB")
        given_up = [warning.partition(": ")[2] for warning in run.json["warnings"] if "gives up speed" in warning]
        held = map(mib, (run.json["memory"]["peak_bytes"], run.nvml_bytes, run.resident_bytes))
        row(f"`{case}`", budget, *held, run.json["seconds"]["train"], score(run), "".join(given_up))
    heading("Refused with 1 MiB", "Exit code", "Seconds", "Advice")
    for case in ("tall-depth8", "wide", "movies-als128"):
        run = bench.run("train", case, "--set=memory.budget=1MiB")
        row(f"`{case}`", run.code, run.seconds, run.json.strip().splitlines()[-1].strip())


def cache(bench: Bench) -> None:
    heading("`tall`", "To the first round", "Whole run", "Host", "Model")
    for name, size in (("No cache", "0"), ("Writing it", ""), ("Cached", "")):
        run = bench.run("train", "tall-depth8", cache=size)
        journal = (bench.folder / "store/runs" / run.json["id"] / "journal.jsonl").read_text().splitlines()
        first = next(entry for entry in map(json.loads, journal) if "round" in entry.get("progress", {}))
        waited = first["time"] / 1e3 - run.device_opened_at
        row(name, waited, run.seconds, mib(run.resident_bytes), run.json["model_hash"][:12])


def giant(bench: Bench) -> None:
    heading("Table", "Rows", "Ledger", "NVML", "Host", "Whole run", "Log loss")
    for name in ("sibling", "giant"):
        run = bench.run("train", name, model=CASES["wide"] | {"max_depth": 6})
        held = map(mib, (run.json["memory"]["peak_bytes"], run.nvml_bytes, run.resident_bytes))
        row(name, f"{run.json['rows']['train']:,}", *held, run.seconds, score(run))


def monitor(bench: Bench) -> None:
    """While a run trains. The two tools are started together, but read the card moments apart."""
    training = bench.start("train", "small", model=CASES["small"] | {"rounds": 10_000_000})
    time.sleep(3)
    fields = "memory.used,memory.reserved,memory.free,utilization.gpu,temperature.gpu,power.draw,clocks.sm,clocks.mem"
    commands = (
        [str(bench.binary), "gpus", "--json", "--store", str(bench.folder / "store")],
        ["nvidia-smi", "-i", "0", f"--query-gpu={fields}", "--format=csv,noheader,nounits"],
    )
    ours, theirs = [tool.communicate()[0] for tool in [subprocess.Popen(it, stdout=subprocess.PIPE) for it in commands]]
    training.terminate()
    training.communicate()
    gpu = json.loads(ours)["gpus"][0]
    memory = (mib(gpu["memory"][f"{part}_bytes"]) for part in ("used", "reserved", "free"))
    load = (gpu[figure] for figure in ("utilization_percent", "temperature_celsius", "power_watts"))
    heading("Tool", *fields.split(","))
    row("`hothouse gpus`", *memory, *load, gpu["sm_clock"]["mhz"], gpu["memory_clock"]["mhz"])
    row("`nvidia-smi`", *theirs.decode().strip().split(", "))
    print(f"\nThrottled by {gpu['throttle_reasons']}. Processes: {gpu['processes']}")


CHECKS: dict[str, Callable[[Bench], None]] = {
    check.__name__: check for check in (budgets, cache, plans, giant, monitor)
}


def make_data(folder: Path, scale: float, with_giant: bool) -> None:
    """In other processes, since this one's peak memory would count as that of each run it starts."""
    with ProcessPoolExecutor() as pool:
        names = dict.fromkeys(case.partition("-")[0] for case in PLANNED)
        jobs = [pool.submit(write_workload, folder, name, scale) for name in names]
        parts = [folder / "giant/train.parquet" / f"{part}.parquet" for part in range(GIANT_PARTS)]
        for seed, path in enumerate([*parts, folder / "giant/valid.parquet"] if with_giant else []):
            jobs.append(pool.submit(write_giant_part, path, seed, scale))
        for job in jobs:
            job.result()
    if with_giant:
        (folder / "sibling").mkdir()
        (folder / "sibling/train.parquet").symlink_to(parts[0])
        (folder / "sibling/valid.parquet").symlink_to(folder / "giant/valid.parquet")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"by default all: {', '.join(CHECKS)}")
    parser.add_argument("--binary", type=Path, default=Path("target/release/hothouse"))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--scale", type=float, default=1.0, help="the share of each table's rows to make")
    parser.add_argument("--folder", type=Path, help="where to put the data, such as /dev/shm")
    args = parser.parse_args()
    if unknown := [check for check in args.checks if check not in CHECKS]:
        parser.error(f"no check is called {unknown[0]}")
    checks = args.checks or [check for check in CHECKS if args.device == "cuda" or check != "monitor"]
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        make_data(Path(folder), args.scale, "giant" in checks)
        for check in checks:
            CHECKS[check](Bench(args.binary.resolve(), Path(folder), args.device))


if __name__ == "__main__":
    main()
