"""Time Hothouse beside its peers, on the same rows and settings, and print the figures with their ratios.

    pip install numpy pandas pyarrow scipy nvidia-ml-py xgboost lightgbm catboost implicit
    cargo build --release && python benches/compare.py [SECTION or CASE...]

  trees, factors  training, preparing, scores, peak memory, and each kernel beside its floor
  evaluation      the cost of scoring every round
  command         from Parquet to a saved model, beside benches/peer_script.py
  growth          the time of a round at 10 and at 100 million rows
  real            flights, claims and gowalla-als, from the files in --real
  cpu             smaller cases on the CPU, with each of --cpu-threads
  identical       those trees on both devices
  sparse          100,000 columns, beside LightGBM on the CPU. It takes long, so it runs only if named

A peer that is not installed is left out. It wants the first GPU to itself, 25 GB in --folder and 60 GB of memory.
"""

import argparse
import itertools
import math
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import card
import ours
import peers
import report
from cases import CASES, COMMANDS, FACTORS, GROWTH, PREPARED_TABLES, REAL, SCORED, SHRUNK, SPARSE, TREES, Case, shrunk
from data_folder import DataFolder, kept_or_temporary
from jobs import Job
from results import MACHINE, Results

SECTIONS = ("trees", "factors", "evaluation", "command", "growth", "real", "cpu", "identical", "sparse")
SYSTEMS = ("hothouse", *peers.LIBRARIES, "script")


def libraries_for(case: Case, device: str) -> list[str]:
    if case.kind != "trees":
        return ["implicit"]
    # On a GPU, XGBoost stores a sparse table's every cell.
    return ["lightgbm"] if case is SPARSE else ["xgboost"] if device == "cuda" else ["xgboost", "lightgbm"]


def jobs_of(section: str, usual: Job, args: argparse.Namespace) -> Iterator[Job]:
    """`usual` is Hothouse's, on the chosen device."""

    def race(job: Job) -> list[Job]:
        libraries = filter(peers.is_installed, libraries_for(job.case, job.device))
        return [job, *(replace(job, system=library) for library in libraries)]

    def on_cpu(name: str, threads: int) -> Job:
        return replace(usual, case=shrunk(name, threads), device="cpu", threads=threads, idle_bytes=None)

    for case in {"trees": TREES, "factors": FACTORS, "real": REAL, "sparse": [SPARSE]}.get(section, []):
        yield from race(replace(usual, case=case))
        is_for_catboost = section == "trees" and (args.train_catboost or case.name in PREPARED_TABLES)
        if is_for_catboost and peers.is_installed("catboost"):
            yield replace(usual, case=case, system="catboost", trains=args.train_catboost)
    for case in {"evaluation": [CASES["tall-depth8"], SCORED], "growth": GROWTH}.get(section, []):
        yield replace(usual, case=case)
    if section == "command":
        for case in (CASES[name] for name in COMMANDS):
            if peers.is_installed(libraries_for(case, "cuda")[0]):
                yield from (replace(usual, case=case, system=system) for system in ("hothouse", "script"))
    if section == "cpu":
        for threads, name in itertools.product(args.cpu_threads, SHRUNK):
            yield from race(on_cpu(name, threads))
    if section == "identical":
        for case in TREES:
            yield replace(usual, case=shrunk(case.name, "cuda"), repeats=1)
            if "cpu" not in args.sections:
                yield replace(on_cpu(case.name, args.threads), case=shrunk(case.name, "cpu"), repeats=1)


def plan(args: argparse.Namespace, data: DataFolder, results: Results) -> list[Job]:
    """A job that several sections need is done once."""
    idle = card.used_bytes() if args.device == "cuda" else None
    usual = Job(TREES[0], "hothouse", data.folder, args.device, args.threads, args.repeats, results, time.time(), idle)
    earlier, jobs = results.read(), dict[tuple[str, str], Job]()
    for job in (job for section in args.sections for job in jobs_of(section, usual, args)):
        key = job.case.name, job.system
        is_named = not args.cases or job.case.name.startswith(args.cases)
        is_done = args.resume and earlier.first(*key, "finished")
        if is_named and job.system in args.systems and not is_done:
            jobs.setdefault(key, replace(job, data=data.of(job.case)))
    return list(jobs.values())


def measure(jobs: list[Job], binary: Path, limit: float | None, deadline: float) -> None:
    """One at a time, so that nothing competes with what is being timed."""
    turns: dict[object, list[Job]] = {}
    for job in jobs:
        shares_process = job.system in peers.LIBRARIES
        turns.setdefault((job.system, job.data, job.device, job.threads, shares_process or job.case.name), []).append(
            job
        )
    for turn in turns.values():
        job, began = turn[0], time.perf_counter()
        if began > deadline:
            print("The time is up. --resume measures the rest", file=sys.stderr)
            return
        if job.system in peers.LIBRARIES:
            peers.measure(turn, limit)
        else:
            with peers.recorded(job):
                if job.system == "hothouse":
                    ours.measure(job, binary, limit)
                else:
                    peers.time_script(job, limit)
        names = ", ".join(job.case.name for job in turn)
        print(f"{time.perf_counter() - began:6.1f} s  {job.system}: {names}", file=sys.stderr, flush=True)


def parse() -> argparse.Namespace:
    def counts(text: str) -> list[int]:
        return [int(count) for count in text.split(",")]

    cores = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("chosen", nargs="*", metavar="SECTION or CASE", help=f"a workload stands for its cases: {', '.join(CASES)}")
    add("--systems", type=lambda text: text.split(","), default=SYSTEMS, help=f"some of {','.join(SYSTEMS)}")
    add("--binary", type=Path, default=Path("target/release/hothouse"))
    add("--folder", type=Path, help="keeps the data for later commands, as in /dev/shm/bench")
    add("--results", type=Path, help="the JSON Lines file to add to [default: results.jsonl in the folder]")
    add("--real", type=Path, help="a folder with CASE.train.parquet and CASE.valid.parquet for each real case")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--threads", type=int, default=cores)
    add("--cpu-threads", type=counts, default=[cores], help="for the cpu section, as in 2,16")
    add("--scale", type=float, default=1.0, help="the share of each workload's rows to make")
    add("--repeats", type=int, default=3, help="runs to take the median of")
    add("--limit", type=float, help="seconds after which to give up on a run of Hothouse, or on a peer's case")
    add("--stop-after", type=float, default=math.inf, help="seconds after which to start nothing more")
    add("--train-catboost", action="store_true", help="time its training too, and not only its preparing")
    add("--resume", action="store_true", help="skip what the results have already")
    add("--only", choices=["data", "measure", "report"], help="write the data, measure without a report, or report")
    add("--bandwidth", type=float, help="the card's, in GB/s, for the floors [default: its nominal figure]")
    add("--tflops", type=float, help="likewise, in 32-bit arithmetic")
    args = parser.parse_intermixed_args()
    known = {*SECTIONS, *CASES, *(case.workload for case in CASES.values())}
    if unknown := [name for name in args.chosen if name not in known]:
        parser.error(f"no section or case is called {unknown[0]}")
    if unknown := [system for system in args.systems if system not in SYSTEMS]:
        parser.error(f"no system is called {unknown[0]}")
    if min(args.scale, args.repeats, args.threads, *args.cpu_threads) <= 0:
        parser.error("the scale, repeats and threads must be above 0")
    if "identical" in args.chosen and args.device == "cpu":
        parser.error("identical needs --device cuda")
    if args.only in (None, "measure") and "hothouse" in args.systems and not args.binary.is_file():
        parser.error(f"{args.binary} is missing. Build it, or name another with --binary")
    args.cases = tuple(name for name in args.chosen if name not in SECTIONS)
    left_out = {"sparse": True, "real": not args.real, "identical": args.device == "cpu"}
    usual = ["trees", "factors", "real"] if args.cases else [it for it in SECTIONS if not left_out.get(it)]
    args.sections = [section for section in SECTIONS if section in args.chosen] or usual
    return args


def main() -> None:
    args, began = parse(), time.perf_counter()
    with kept_or_temporary(args.folder) as folder:
        data = DataFolder(folder, args.scale, args.real)
        results = Results((args.results or folder / "results.jsonl").resolve(), args.device, args.scale)
        jobs = [] if args.only == "report" else plan(args, data, results)
        if jobs:
            data.provide(job.case for job in jobs)
            print(f"{time.perf_counter() - began:6.1f} s  the data", file=sys.stderr, flush=True)
        if args.only == "data":
            return
        if jobs:
            results.add(jobs[0].batch, MACHINE, "", cores=len(os.sched_getaffinity(0)), **card.describe())
            measure(jobs, args.binary.resolve(), args.limit, began + args.stop_after)
        figures = results.read()
        if not figures.lines:
            raise SystemExit(f"{results.path} has nothing for --device {args.device} at --scale {args.scale:g}")
        if args.only != "measure":
            report.show(figures, args.bandwidth and args.bandwidth * 1e9, args.tflops and args.tflops * 1e12)
        if failed := [job for job in jobs if figures.first(job.case.name, job.system, "error")]:
            raise SystemExit(f"These failed: {', '.join(f'{job.system} on {job.case.name}' for job in failed)}")


if __name__ == "__main__":
    main()
