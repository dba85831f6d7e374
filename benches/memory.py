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

import card
from cases import CASES, FACTORS, SPARSE, TREES, Case, log, trees
from command import Done, Hothouse
from data_folder import DataFolder, kept_or_temporary
from printing import heading, mib, row, shown
from results import Figures, Results

OTHER_KINDS = [log("movies-svd", kind="svd", factors=64, rounds=3), log("movies-neighbors", kind="neighbors")]
BUDGETS = {"tall-depth8": 700, "wide": 2600}
STREAMED_BUDGETS = {"tall-depth8": 445, "tall-leaves255": 460, "wide": 600, "huge-als128": 8192}


@dataclass(frozen=True)
class Bench:
    hothouse: Hothouse
    data: DataFolder
    # From compare.py, whose runs need not be made again.
    earlier: Figures

    def run(self, verb: str, case: Case, *flags: str, cache_size: str = "0") -> Done:
        return replace(self.hothouse, cache_size=cache_size).run(verb, case, self.data.of(case), *flags)

    def peaks(self, case: Case) -> dict[str, Any]:
        if self.earlier.first(case.name, "hothouse", "peak_bytes"):
            names = ("peak_bytes", "context_bytes", "nvml_bytes", "resident_bytes")
            return {name: self.earlier.first(case.name, "hothouse", name) for name in names}
        # A store of its own, since a model may be many gigabytes.
        with tempfile.TemporaryDirectory(prefix="store-", dir=self.data.folder) as store:
            run = replace(self.hothouse, store=Path(store)).run("train", case, self.data.of(case))
        return {**run.json["memory"], "nvml_bytes": run.nvml_bytes, "resident_bytes": run.resident_bytes}


def score(run: Done) -> str:
    return f"{next(iter(run.json['metrics']['valid'].values())):.4f}"


def plans(bench: Bench, cases: list[Case]) -> None:
    heading(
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
            " to ".join(map(mib, quick.json["range"] or [])),
            exact["predicted_bytes"],
            peaks["peak_bytes"],
        )
        others = peaks.get("context_bytes"), peaks["nvml_bytes"], exact["host_bytes"], peaks["resident_bytes"]
        row(
            f"`{case.name}`",
            sample,
            quick.seconds,
            mib(planned),
            mib(held),
            shown(planned / held - 1, "+.2%"),
            *map(mib, others),
        )


def budgets(bench: Bench, cases: list[Case]) -> None:
    heading("Case", "Budget", "Ledger", "NVML", "Host", "Training", "Score", "Given up")
    for case in cases:
        run = bench.run("train", case, f"--set=memory.budget={BUDGETS[case.name]}MiB")
        given_up = [warning.partition(": ")[2] for warning in run.json["warnings"] if "the run is slower" in warning]
        held = map(mib, (run.json["memory"]["peak_bytes"], run.nvml_bytes, run.resident_bytes))
        row(f"`{case.name}`", BUDGETS[case.name], *held, run.json["seconds"]["train"], score(run), "".join(given_up))


def streaming(bench: Bench, cases: list[Case]) -> None:
    """The rate is over the whole time of the rounds, and is compared with that of bare copies."""
    doctor = [str(bench.hothouse.binary), "doctor", "--json", "--device=cuda", "--only=streamed: logistic"]
    bus = json.loads(subprocess.check_output(doctor))["devices"][0]["upload_bytes_per_second"]
    heading("Case", "Budget", "Resident", "Pinned", "A round", "GB/s", "Of the bus", "Training", "In core", "Model")
    for case in cases:
        budget, runs = STREAMED_BUDGETS[case.name], []
        for flags in ([], [f"--set=memory.budget={budget}MiB"]):
            with tempfile.TemporaryDirectory(prefix="store-", dir=bench.data.folder) as store:
                runs.append(replace(bench.hothouse, store=Path(store)).run("train", case, bench.data.of(case), *flags))
        in_core, streamed = (run.json for run in runs)
        pages, is_same = streamed["streaming"], streamed["model_hash"] == in_core["model_hash"]
        row(
            f"`{case.name}`",
            budget,
            f"{pages['resident_pages']} of {pages['pages']}",
            mib(pages["pinned_bytes"]),
            mib(pages["round_bytes"]),
            pages["bytes_per_second"] / 1e9,
            shown(pages["bytes_per_second"] / bus, ".0%"),
            streamed["seconds"]["train"],
            in_core["seconds"]["train"],
            "the same" if is_same else f"scores {score(runs[1])}, and {score(runs[0])} in core",
        )


def refusals(bench: Bench, cases: list[Case]) -> None:
    heading("Refused with 1 MiB", "Exit code", "Seconds", "Advice")
    for case in cases:
        run = bench.run("train", case, "--set=memory.budget=1MiB")
        row(f"`{case.name}`", run.code, run.seconds, run.notes.strip().splitlines()[-1].strip())


def cache(bench: Bench, cases: list[Case]) -> None:
    heading(f"`{cases[0].name}`", "To the first round", "Whole run", "Host", "Model")
    for name, size in (("No cache", "0"), ("Writing it", ""), ("Cached", "")):
        run = bench.run("train", cases[0], cache_size=size)
        waited = bench.hothouse.reports("round")[0]["time"] - run.device_opened_at
        row(name, waited, run.seconds, mib(run.resident_bytes), run.json["model_hash"][:12])


def giant(bench: Bench, cases: list[Case]) -> None:
    heading("Table", "Rows", "Ledger", "NVML", "Host", "Whole run", "Log loss")
    for case in cases:
        run = bench.run("train", case)
        held = map(mib, (run.json["memory"]["peak_bytes"], run.nvml_bytes, run.resident_bytes))
        row(case.name, f"{run.json['rows']['train']:,}", *held, run.seconds, score(run))


def monitor(bench: Bench, cases: list[Case]) -> None:
    """While a run trains. The two tools are started together, but read the card moments apart."""
    training = bench.hothouse.start("train", cases[0].but(rounds=10_000_000), bench.data.of(cases[0]))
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
    memory = (mib(gpu["memory"][f"{part}_bytes"]) for part in ("used", "reserved", "free"))
    load = (gpu[figure] for figure in ("utilization_percent", "temperature_celsius", "power_watts"))
    heading("Tool", *fields.split(","))
    row("`hothouse gpus`", *memory, *load, gpu["sm_clock"]["mhz"], gpu["memory_clock"]["mhz"])
    row("`nvidia-smi`", *theirs.decode().strip().split(", "))
    print(f"\nThrottled by {gpu['throttle_reasons']}. Processes: {gpu['processes']}")


CHECKS: dict[Callable[[Bench, list[Case]], None], list[Case]] = {
    budgets: [CASES[name] for name in BUDGETS],
    streaming: [CASES[name].but(rounds=min(CASES[name].model["rounds"], 20)) for name in STREAMED_BUDGETS],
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
    with kept_or_temporary(args.folder) as folder, tempfile.TemporaryDirectory(prefix="store-", dir=folder) as store:
        data = DataFolder(folder, args.scale)
        data.provide(case for cases in chosen.values() for case in cases)
        idle, threads = card.used_bytes() if args.device == "cuda" else None, len(os.sched_getaffinity(0))
        earlier = Results(args.results, args.device, args.scale).read() if args.results else Figures({})
        bench = Bench(Hothouse(args.binary.resolve(), Path(store), args.device, threads, idle), data, earlier)
        for check, cases in chosen.items():
            if cases:
                check(bench, cases)


if __name__ == "__main__":
    main()
