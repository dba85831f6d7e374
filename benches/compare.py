"""Time Hothouse beside other libraries, on the same rows and settings, and compare the figures with its speed aims.

    pip install numpy pandas pyarrow scipy nvidia-ml-py xgboost lightgbm catboost implicit
    cargo build --release && python benches/compare.py [SECTION or CASE...]

Each section's figures and aims are printed as soon as it ends, and the full tables at the end. A library that is not
installed is left out. The script needs the first GPU to itself, 25 GB in --folder and 60 GB of memory.
"""

import argparse
import math
import os
import sys
import time
from dataclasses import replace
from pathlib import Path

import nvml
import peers
import report
from cases import CASES
from data_folder import DataFolder, given_or_temporary_folder
from jobs import HOTHOUSE, OLDER_BINARY, PEER_SCRIPT, WHEEL, Job, pinned_to_cores, recording_outcome
from results import MACHINE_CASE, NO_SYSTEM, Results
from sections import SECTIONS, Section

SYSTEMS = (HOTHOUSE, OLDER_BINARY, WHEEL, PEER_SCRIPT, *peers.LIBRARIES)
# The sections that run when only cases are named.
TRAINING_SECTIONS = ("trees", "als", "bpr", "real")


def is_selected(job: Job, args: argparse.Namespace) -> bool:
    """A case's name starts with that of its workload, so matching by prefix lets a workload stand for all its cases."""
    if args.case_prefixes and not job.case.name.startswith(args.case_prefixes):
        return False
    return job.system in args.systems and not job.case.name.startswith(args.skip)


def select_jobs(args: argparse.Namespace, data: DataFolder, results: Results) -> dict[Section, list[Job]]:
    """Lists each section's jobs. A job measures one system (Hothouse or another library) on one benchmark case.

    A job that several sections need is done once, in the first of them.
    """
    # Each section copies this job, and replaces its case with those that it measures.
    template_job = Job(
        case=CASES["small"],
        system=HOTHOUSE,
        binary=args.binary,
        data_folder=data.folder,
        device=args.device,
        threads=args.threads,
        repeats=args.repeats,
        time_limit=args.limit,
        results=results,
        invocation_id=time.time(),
        idle_gpu_bytes=nvml.used_bytes() if args.device == "cuda" else None,
    )
    earlier_figures = results.read()
    done_or_planned_jobs = {
        (case, system)
        for case, system in earlier_figures.lines_by_job
        if args.resume and earlier_figures.first(case, system, "finished")
    }
    jobs_by_section: dict[Section, list[Job]] = {section: [] for section in args.sections}
    for section, jobs in jobs_by_section.items():
        for job in section.list_jobs(template_job, args):
            if job.case_and_system in done_or_planned_jobs or not is_selected(job, args):
                continue
            done_or_planned_jobs.add(job.case_and_system)
            repeats = job.repeats if job.system in (HOTHOUSE, WHEEL) else min(job.repeats, args.peer_repeats)
            jobs.append(replace(job, data_folder=data.folder_of(job.case), repeats=repeats))
    return jobs_by_section


def group_by_process(jobs: list[Job]) -> list[list[Job]]:
    """A library's jobs on the same data share a process, so that it reads the data once."""
    groups: dict[object, list[Job]] = {}
    for job in jobs:
        group_key = (
            (job.system, job.data_folder, job.device, job.threads)
            if job.system in peers.LIBRARIES
            else job.case_and_system
        )
        groups.setdefault(group_key, []).append(job)
    return list(groups.values())


def measure(jobs_by_section: dict[Section, list[Job]], results: Results, deadline: float) -> None:
    """Runs one job at a time, so that nothing competes with what is being timed."""
    for section, jobs in jobs_by_section.items():
        for group in group_by_process(jobs):
            job, start_time = group[0], time.perf_counter()
            if start_time > deadline:
                print("The time is up. Use --resume to measure the rest", file=sys.stderr)
                return
            if job.system in peers.LIBRARIES:
                peers.measure_in_new_process(group)
            else:
                with recording_outcome(job), pinned_to_cores(job.threads):
                    job.measure(job)
            report.print_progress(
                results.read(), [job.case_and_system for job in group], time.perf_counter() - start_time
            )
        report.print_section_aims(section, results.read())


def parse_arguments() -> argparse.Namespace:
    def integers(text: str) -> list[int]:
        return [int(count) for count in text.split(",")]

    def names(text: str) -> tuple[str, ...]:
        return tuple(text.split(","))

    def absolute_path(text: str) -> Path:
        return Path(text).resolve()

    core_count = len(os.sched_getaffinity(0))
    epilog = "sections:\n" + "\n".join(f"  {name:12} {section.summary}" for name, section in SECTIONS.items())
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, epilog=epilog, formatter_class=formatter)
    add = parser.add_argument
    add("names", nargs="*", metavar="SECTION or CASE", help=f"a workload selects all its cases: {', '.join(CASES)}")
    add("--skip", type=names, default=(), help="cases or workloads to leave out, as in huge,wide")
    add("--systems", type=names, default=SYSTEMS, help=f"some of {','.join(SYSTEMS)}")
    add("--binary", type=absolute_path, default="target/release/hothouse")
    add("--baseline", type=absolute_path, help="an older hothouse binary, for the sweep and bpr sections")
    add("--wheel", type=absolute_path, help="the hothouse command of an installed wheel, for the first-run section")
    add("--adult", type=absolute_path, help="UCI Adult's training rows as Parquet, with the target last, for sweep")
    add("--real", type=Path, help="a folder with CASE.train.parquet and CASE.valid.parquet for each real case")
    add("--folder", type=Path, help="keeps the data for later commands, as in /dev/shm/bench")
    add("--results", type=Path, help="the JSON Lines file to append to [default: results.jsonl in the folder]")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--threads", type=int, default=core_count)
    add("--cpu-threads", type=integers, default=[2], help="for cpu-trees and cpu-factors, as in 2,16 [default: 2]")
    add("--scale", type=float, default=1.0, help="the fraction of each workload's rows to generate")
    add("--repeats", type=int, default=3, help="the number of runs to take the median of")
    add("--peer-repeats", type=int, default=sys.maxsize, help="a lower number of runs for the other libraries")
    add("--limit", type=float, help="seconds after which to give up on a run of Hothouse, or on a peer's case")
    add("--stop-after", type=float, default=math.inf, help="seconds after which no more jobs start")
    add("--slow-peers", action="store_true", help="also time CatBoost's training, and LightGBM on the sparse case")
    add("--resume", action="store_true", help="skip the jobs that the results already have")
    add("--only", choices=["data", "measure", "report"], help="only write the data, only measure, or only print tables")
    add(
        "--bandwidth",
        type=float,
        help="the GPU's bandwidth in GB/s, for kernels' minimum times [default: its nominal figure]",
    )
    add(
        "--tflops",
        type=float,
        help="the GPU's 32-bit TFLOP/s, for kernels' minimum times [default: its nominal figure]",
    )
    args = parser.parse_intermixed_args()

    known_names = {*SECTIONS, *CASES, *(case.workload for case in CASES.values())}
    if unknown_names := [name for name in (*args.names, *args.skip) if name not in known_names]:
        parser.error(f"no section or case is called {unknown_names[0]}")
    if unknown_systems := [system for system in args.systems if system not in SYSTEMS]:
        parser.error(f"no system is called {unknown_systems[0]}")
    if min(args.scale, args.repeats, args.peer_repeats, args.threads, *args.cpu_threads) <= 0:
        parser.error("the scale, repeats and threads must be above 0")
    if "identical" in args.names and args.device == "cpu":
        parser.error("identical needs --device cuda")
    if args.only in (None, "measure") and HOTHOUSE in args.systems and not args.binary.is_file():
        parser.error(f"{args.binary} is missing. Build it, or name another with --binary")
    for path in (args.baseline, args.wheel, args.adult):
        if path and not path.is_file():
            parser.error(f"{path} is missing")

    args.case_prefixes = tuple(name for name in args.names if name not in SECTIONS)
    section_names = [name for name in args.names if name in SECTIONS]
    default_section_names = TRAINING_SECTIONS if args.case_prefixes else SECTIONS
    args.sections = [SECTIONS[name] for name in section_names or default_section_names]
    return args


def main() -> None:
    args, start_time = parse_arguments(), time.perf_counter()
    with given_or_temporary_folder(args.folder) as folder:
        data = DataFolder(folder, args.scale, args.real, args.adult)
        results = Results((args.results or folder / "results.jsonl").resolve(), args.device, args.scale)
        jobs_by_section = {} if args.only == "report" else select_jobs(args, data, results)
        jobs = [job for section_jobs in jobs_by_section.values() for job in section_jobs]
        if jobs:
            data.write_missing(job.case for job in jobs)
            print(f"{time.perf_counter() - start_time:6.1f} s  writing the data", file=sys.stderr, flush=True)
        if args.only == "data":
            return
        if jobs:
            results.add(
                jobs[0].invocation_id, MACHINE_CASE, NO_SYSTEM, cores=len(os.sched_getaffinity(0)), **nvml.describe()
            )
        measure(jobs_by_section, results, start_time + args.stop_after)
        figures = results.read()
        if not figures.lines_by_job:
            raise SystemExit(f"{results.path} has nothing for --device {args.device} at --scale {args.scale:g}")
        if args.only != "measure":
            bytes_per_second = args.bandwidth * 1e9 if args.bandwidth else None
            flops_per_second = args.tflops * 1e12 if args.tflops else None
            report.print_tables(figures, bytes_per_second, flops_per_second)
        if failed_jobs := [job for job in jobs if figures.first(*job.case_and_system, "error")]:
            raise SystemExit(f"These failed: {', '.join(f'{job.system} on {job.case.name}' for job in failed_jobs)}")


if __name__ == "__main__":
    main()
