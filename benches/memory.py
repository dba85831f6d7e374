"""Measure the memory plan, the budget, streaming, the cache and the monitor, and print a table for each.

    pip install numpy pandas pyarrow scipy nvidia-ml-py
    cargo build --release && python benches/memory.py [CHECK or CASE...]

It wants a GPU to itself, and about 30 GB in --folder, which it can share with compare.py.
Figures are in MiB and seconds.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import nvml
from cases import CASES, FACTORS, SPARSE, TREES, Case, recommender, trees
from command import CommandResult, Hothouse
from data_folder import DataFolder, given_or_temporary_folder
from printing import format_figure, format_mib, print_heading, print_row
from results import Figures, Results

OTHER_KINDS = [
    recommender("movies-svd", kind="svd", factors=64, rounds=3),
    recommender("movies-neighbors", kind="neighbors"),
]
BUDGETS = {"tall-depth8": 700, "wide": 2600}
STREAMED_BUDGETS = {"tall-depth8": 445, "tall-leaves255": 460, "wide": 600, "huge-als128": 8192}


@dataclass(frozen=True)
class Bench:
    hothouse: Hothouse
    data: DataFolder
    # From compare.py, whose runs need not be made again.
    earlier: Figures

    def run(self, verb: str, case: Case, *flags: str, cache_size: str = "0") -> CommandResult:
        return replace(self.hothouse, cache_size=cache_size).run(verb, case, self.data.folder_of(case), *flags)

    def peaks(self, case: Case) -> dict[str, Any]:
        if self.earlier.first(case.name, "hothouse", "peak_bytes"):
            names = ("peak_bytes", "context_bytes", "nvml_bytes", "resident_bytes")
            return {name: self.earlier.first(case.name, "hothouse", name) for name in names}
        # A store of its own, since a model may be many gigabytes.
        with tempfile.TemporaryDirectory(prefix="store-", dir=self.data.folder) as store:
            run = replace(self.hothouse, store=Path(store)).run("train", case, self.data.folder_of(case))
        return {**run.json["memory"], "nvml_bytes": run.nvml_bytes, "resident_bytes": run.resident_bytes}


def score(run: CommandResult) -> str:
    return f"{next(iter(run.json['metrics']['valid'].values())):.4f}"


def plans(bench: Bench, cases: list[Case]) -> None:
    print_heading(
        "Case",
        "Sample",
        "Its seconds",
        "Exact",
        "Ledger",
        "Exact is over by",
        "Context",
        "NVML",
        "Host, planned",
        "Host",
    )
    for case in cases:
        quick, exact, peaks = bench.run("plan", case), bench.run("plan", case, "--exact").json, bench.peaks(case)
        sample, planned, held = (
            " to ".join(map(format_mib, quick.json["range"] or [])),
            exact["predicted_bytes"],
            peaks["peak_bytes"],
        )
        others = peaks.get("context_bytes"), peaks["nvml_bytes"], exact["host_bytes"], peaks["resident_bytes"]
        print_row(
            f"`{case.name}`",
            sample,
            quick.seconds,
            format_mib(planned),
            format_mib(held),
            format_figure(planned / held - 1, "+.2%"),
            *map(format_mib, others),
        )


def budgets(bench: Bench, cases: list[Case]) -> None:
    print_heading("Case", "Budget", "Ledger", "NVML", "Host", "Training", "Score", "Given up")
    for case in cases:
        run = bench.run("train", case, f"--set=memory.budget={BUDGETS[case.name]}MiB")
        given_up = [warning.partition(": ")[2] for warning in run.json["warnings"] if "the run is slower" in warning]
        held = map(format_mib, (run.json["memory"]["peak_bytes"], run.nvml_bytes, run.resident_bytes))
        print_row(
            f"`{case.name}`", BUDGETS[case.name], *held, run.json["seconds"]["train"], score(run), "".join(given_up)
        )


def streaming(bench: Bench, cases: list[Case]) -> None:
    """The rate is over the whole time of the rounds, and is compared with that of bare copies."""
    doctor = [str(bench.hothouse.binary), "doctor", "--json", "--device=cuda", "--only=streamed: logistic"]
    bus = json.loads(subprocess.check_output(doctor))["devices"][0]["upload_bytes_per_second"]
    print_heading(
        "Case", "Budget", "Resident", "Pinned", "A round", "GB/s", "Of the bus", "Training", "In core", "Model"
    )
    for case in cases:
        budget, runs = STREAMED_BUDGETS[case.name], []
        for flags in ([], [f"--set=memory.budget={budget}MiB"]):
            with tempfile.TemporaryDirectory(prefix="store-", dir=bench.data.folder) as store:
                runs.append(
                    replace(bench.hothouse, store=Path(store)).run("train", case, bench.data.folder_of(case), *flags)
                )
        in_core, streamed = (run.json for run in runs)
        pages, is_same = streamed["streaming"], streamed["model_hash"] == in_core["model_hash"]
        print_row(
            f"`{case.name}`",
            budget,
            f"{pages['resident_pages']} of {pages['pages']}",
            format_mib(pages["pinned_bytes"]),
            format_mib(pages["round_bytes"]),
            pages["bytes_per_second"] / 1e9,
            format_figure(pages["bytes_per_second"] / bus, ".0%"),
            streamed["seconds"]["train"],
            in_core["seconds"]["train"],
            "the same" if is_same else f"scores {score(runs[1])}, and {score(runs[0])} in core",
        )


def refusals(bench: Bench, cases: list[Case]) -> None:
    print_heading("Refused with 1 MiB", "Exit code", "Seconds", "Advice")
    for case in cases:
        run = bench.run("train", case, "--set=memory.budget=1MiB")
        print_row(f"`{case.name}`", run.exit_code, run.seconds, run.stderr.strip().splitlines()[-1].strip())


def cache(bench: Bench, cases: list[Case]) -> None:
    print_heading(f"`{cases[0].name}`", "To the first round", "Whole run", "Host", "Model")
    for name, size in (("No cache", "0"), ("Writing it", ""), ("Cached", "")):
        run = bench.run("train", cases[0], cache_size=size)
        waited = bench.hothouse.reports("round")[0]["time"] - run.device_opened_at
        print_row(name, waited, run.seconds, format_mib(run.resident_bytes), run.json["model_hash"][:12])


def giant(bench: Bench, cases: list[Case]) -> None:
    print_heading("Table", "Rows", "Ledger", "NVML", "Host", "Whole run", "Log loss")
    for case in cases:
        run = bench.run("train", case)
        held = map(format_mib, (run.json["memory"]["peak_bytes"], run.nvml_bytes, run.resident_bytes))
        print_row(case.name, f"{run.json['rows']['train']:,}", *held, run.seconds, score(run))


def monitor(bench: Bench, cases: list[Case]) -> None:
    """While a run trains. The two tools are started together, but read the card moments apart."""
    training = bench.hothouse.start("train", cases[0].with_model(rounds=10_000_000), bench.data.folder_of(cases[0]))
    time.sleep(3)
    fields = "memory.used,memory.reserved,memory.free,utilization.gpu,temperature.gpu,power.draw,clocks.sm,clocks.mem"
    commands = (
        [str(bench.hothouse.binary), "gpus", "--json", "--store", str(bench.hothouse.store)],
        ["nvidia-smi", "-i", "0", f"--query-gpu={fields}", "--format=csv,noheader,nounits"],
    )
    ours, theirs = [tool.communicate()[0] for tool in [subprocess.Popen(it, stdout=subprocess.PIPE) for it in commands]]
    training.terminate()
    training.communicate()
    gpu = json.loads(ours)["gpus"][0]
    memory = (format_mib(gpu["memory"][f"{part}_bytes"]) for part in ("used", "reserved", "free"))
    load = (gpu[figure] for figure in ("utilization_percent", "temperature_celsius", "power_watts"))
    print_heading("Tool", *fields.split(","))
    print_row("`hothouse gpus`", *memory, *load, gpu["sm_clock"]["mhz"], gpu["memory_clock"]["mhz"])
    print_row("`nvidia-smi`", *theirs.decode().strip().split(", "))
    print(f"\nThrottled by {gpu['throttle_reasons']}. Processes: {gpu['processes']}")


CHECKS: dict[Callable[[Bench, list[Case]], None], list[Case]] = {
    budgets: [CASES[name] for name in BUDGETS],
    streaming: [CASES[name].with_model(rounds=min(CASES[name].model["rounds"], 20)) for name in STREAMED_BUDGETS],
    refusals: [CASES[name] for name in ("tall-depth8", "wide", "movies-als128")],
    cache: [CASES["tall-depth8"]],
    plans: [*TREES, SPARSE, *FACTORS, *OTHER_KINDS],
    giant: [trees(name, "logistic", 100, 6, aim=None) for name in ("sibling", "giant")],
    monitor: [CASES["small"]],
}


def main() -> None:
    checks = {check.__name__: check for check in CHECKS}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    choices = f"by default all: {', '.join(checks)}. A workload stands for its cases"
    parser.add_argument("chosen", nargs="*", metavar="CHECK or CASE", help=choices)
    parser.add_argument("--binary", type=Path, default=Path("target/release/hothouse"))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--scale", type=float, default=1.0, help="the share of each table's rows to make")
    parser.add_argument("--folder", type=Path, help="keeps the data for later commands, as in /dev/shm/bench")
    parser.add_argument("--results", type=Path, help="compare.py's, from which plans takes the peaks that it has")
    args = parser.parse_intermixed_args()
    names = {name for name in args.chosen if name not in checks}
    known = {name for cases in CHECKS.values() for case in cases for name in (case.name, case.workload)}
    if unknown := names - known:
        parser.error(f"no check or case is called {min(unknown)}")
    if args.results and not args.results.is_file():
        parser.error(f"{args.results} is missing")
    named = [checks[name] for name in args.chosen if name in checks]
    chosen = {
        check: [case for case in CHECKS[check] if not names or names & {case.name, case.workload}]
        for check in named or [check for check in CHECKS if args.device == "cuda" or check not in (monitor, streaming)]
    }
    with (
        given_or_temporary_folder(args.folder) as folder,
        tempfile.TemporaryDirectory(prefix="store-", dir=folder) as store,
    ):
        data = DataFolder(folder, args.scale)
        data.write_missing(case for cases in chosen.values() for case in cases)
        idle, threads = nvml.used_bytes() if args.device == "cuda" else None, len(os.sched_getaffinity(0))
        earlier = Results(args.results, args.device, args.scale).read() if args.results else Figures({})
        bench = Bench(Hothouse(args.binary.resolve(), Path(store), args.device, threads, idle), data, earlier)
        for check, cases in chosen.items():
            if cases:
                check(bench, cases)


if __name__ == "__main__":
    main()
