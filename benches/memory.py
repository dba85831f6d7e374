"""Check Hothouse's memory planning, memory budget, streaming, bin cache and GPU monitor, with a table for each.

    pip install numpy pandas pyarrow scipy nvidia-ml-py
    cargo build --release && python benches/memory.py [CHECK or CASE...]

It needs a GPU to itself, and about 30 GB in --folder, which it can share with compare.py.
Figures are in MiB and seconds. "Ledger" is the peak by Hothouse's own count of its device allocations.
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
from cases import ALS_AND_BPR, CASES, SPARSE, TREES, Case, recommender_case, tree_case
from command import CommandResult, Hothouse
from data_folder import DataFolder, given_or_temporary_folder
from printing import format_figure, format_mib, print_heading, print_row
from results import Figures, Results

OTHER_RECOMMENDERS = [
    recommender_case("movies-svd", kind="svd", factors=64, rounds=3),
    recommender_case("movies-neighbors", kind="neighbors"),
]
# The GPU memory budgets of the `budgets` and `streaming` checks, by case name.
BUDGET_MIB = {"tall-depth8": 700, "wide": 2600}
STREAMING_BUDGET_MIB = {"tall-depth8": 445, "tall-leaves255": 460, "wide": 600, "huge-als128": 8192}


@dataclass(frozen=True)
class Bench:
    """The binary and the data that all the checks share."""

    hothouse: Hothouse
    data: DataFolder
    # The figures that compare.py has recorded, so that its runs need not be repeated.
    earlier_figures: Figures

    def run(self, subcommand: str, case: Case, *flags: str, cache_size: str = "0") -> CommandResult:
        return replace(self.hothouse, cache_size=cache_size).run_case(
            subcommand, case, self.data.folder_of(case), *flags
        )

    def train_in_temporary_store(self, case: Case, *flags: str) -> CommandResult:
        """Trains with a store (folder of runs) that is then deleted, since a model may take many gigabytes."""
        with tempfile.TemporaryDirectory(prefix="store-", dir=self.data.folder) as store:
            return replace(self.hothouse, store=Path(store)).run_case("train", case, self.data.folder_of(case), *flags)

    def memory_use(self, case: Case) -> dict[str, Any]:
        """The memory that training the case takes.

        "peak_bytes" is the GPU's peak by Hothouse's own count, and "nvml_bytes" is its peak by NVML. "context_bytes" is
        the size of the CUDA context, and "resident_bytes" is the peak on the host.
        """
        if self.earlier_figures.first(case.name, "hothouse", "peak_bytes"):
            names = ("peak_bytes", "context_bytes", "nvml_bytes", "resident_bytes")
            return {name: self.earlier_figures.first(case.name, "hothouse", name) for name in names}
        run = self.train_in_temporary_store(case)
        return {**run.json["memory"], "nvml_bytes": run.nvml_bytes, "resident_bytes": run.resident_bytes}


def validation_score_text(run: CommandResult) -> str:
    return f"{next(iter(run.json['metrics']['valid'].values())):.4f}"


def plans(bench: Bench, cases: list[Case]) -> None:
    """Compares the peaks that `hothouse plan` predicts, from a sample and from all the data, with the real peaks."""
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
        sampled_plan = bench.run("plan", case)
        exact_plan = bench.run("plan", case, "--exact").json
        memory_use = bench.memory_use(case)
        # A plan that read only a sample of the data gives a lower and an upper bound on the peak.
        sampled_bounds = sampled_plan.json["range"] or []
        planned_bytes, peak_bytes = exact_plan["predicted_bytes"], memory_use["peak_bytes"]
        print_row(
            f"`{case.name}`",
            " to ".join(map(format_mib, sampled_bounds)),
            sampled_plan.seconds,
            format_mib(planned_bytes),
            format_mib(peak_bytes),
            format_figure(planned_bytes / peak_bytes - 1, "+.2%"),
            format_mib(memory_use.get("context_bytes")),
            format_mib(memory_use["nvml_bytes"]),
            format_mib(exact_plan["host_bytes"]),
            format_mib(memory_use["resident_bytes"]),
        )


def budgets(bench: Bench, cases: list[Case]) -> None:
    """Trains within a tight memory budget, and shows the trade-offs of speed for memory that the budget forces."""
    print_heading("Case", "Budget", "Ledger", "NVML", "Host", "Training", "Score", "Given up")
    for case in cases:
        run = bench.run("train", case, f"--set=memory.budget={BUDGET_MIB[case.name]}MiB")
        # The warning that the run is slower lists the trade-offs after a colon.
        speed_tradeoffs = [
            warning.partition(": ")[2] for warning in run.json["warnings"] if "the run is slower" in warning
        ]
        peak_texts = map(format_mib, (run.json["memory"]["peak_bytes"], run.nvml_bytes, run.resident_bytes))
        print_row(
            f"`{case.name}`",
            BUDGET_MIB[case.name],
            *peak_texts,
            run.json["seconds"]["train"],
            validation_score_text(run),
            "".join(speed_tradeoffs),
        )


def streaming(bench: Bench, cases: list[Case]) -> None:
    """Trains with data streamed from the host, and with all of it on the GPU (in core).

    The transfer rate is the bytes copied divided by the rounds' total time. It is compared with the rate of the bus
    when the GPU does nothing but copy, which `hothouse doctor` measures.
    """
    doctor = [str(bench.hothouse.binary), "doctor", "--json", "--device=cuda", "--only=streamed: logistic"]
    bus_bytes_per_second = json.loads(subprocess.check_output(doctor))["devices"][0]["upload_bytes_per_second"]
    print_heading(
        "Case", "Budget", "Resident", "Pinned", "A round", "GB/s", "Of the bus", "Training", "In core", "Model"
    )
    for case in cases:
        budget_mib = STREAMING_BUDGET_MIB[case.name]
        in_core_run = bench.train_in_temporary_store(case)
        streamed_run = bench.train_in_temporary_store(case, f"--set=memory.budget={budget_mib}MiB")
        in_core, streamed = in_core_run.json, streamed_run.json
        streaming_stats, is_same_model = streamed["streaming"], streamed["model_hash"] == in_core["model_hash"]
        print_row(
            f"`{case.name}`",
            budget_mib,
            # The data is divided into pages. The resident pages stay on the GPU, and the others are streamed.
            f"{streaming_stats['resident_pages']} of {streaming_stats['pages']}",
            format_mib(streaming_stats["pinned_bytes"]),
            # The bytes copied from the host to the GPU in each round.
            format_mib(streaming_stats["round_bytes"]),
            streaming_stats["bytes_per_second"] / 1e9,
            format_figure(streaming_stats["bytes_per_second"] / bus_bytes_per_second, ".0%"),
            streamed["seconds"]["train"],
            in_core["seconds"]["train"],
            "the same"
            if is_same_model
            else f"scores {validation_score_text(streamed_run)}, and {validation_score_text(in_core_run)} in core",
        )


def refusals(bench: Bench, cases: list[Case]) -> None:
    """Times how quickly a run that cannot fit in memory is rejected."""
    print_heading("Refused with 1 MiB", "Exit code", "Seconds", "Advice")
    for case in cases:
        run = bench.run("train", case, "--set=memory.budget=1MiB")
        print_row(f"`{case.name}`", run.exit_code, run.seconds, run.stderr.strip().splitlines()[-1].strip())


def cache(bench: Bench, cases: list[Case]) -> None:
    """Trains without the disk cache of binned tables, then while writing it, and then from it."""
    print_heading(f"`{cases[0].name}`", "To the first round", "Whole run", "Host", "Model")
    # A cache size of "0" turns the cache off, and "" selects the default size.
    for name, size in (("No cache", "0"), ("Writing it", ""), ("Cached", "")):
        run = bench.run("train", cases[0], cache_size=size)
        seconds_to_first_round = bench.hothouse.journal_reports("round")[0]["time"] - run.started_at
        print_row(
            name, seconds_to_first_round, run.seconds, format_mib(run.resident_bytes), run.json["model_hash"][:12]
        )


def giant(bench: Bench, cases: list[Case]) -> None:
    """Trains on a table of more than 2^32 cells, and on a small "sibling" table from the same distribution."""
    print_heading("Table", "Rows", "Ledger", "NVML", "Host", "Whole run", "Log loss")
    for case in cases:
        run = bench.run("train", case)
        peak_texts = map(format_mib, (run.json["memory"]["peak_bytes"], run.nvml_bytes, run.resident_bytes))
        print_row(case.name, f"{run.json['rows']['train']:,}", *peak_texts, run.seconds, validation_score_text(run))


def monitor(bench: Bench, cases: list[Case]) -> None:
    """Compares `hothouse gpus` with nvidia-smi during training.

    The two tools start together, but they read the GPU moments apart, so their figures may differ a little.
    """
    training = bench.hothouse.start_case(
        "train", cases[0].with_model(rounds=10_000_000), bench.data.folder_of(cases[0])
    )
    time.sleep(3)
    fields = "memory.used,memory.reserved,memory.free,utilization.gpu,temperature.gpu,power.draw,clocks.sm,clocks.mem"
    commands = (
        [str(bench.hothouse.binary), "gpus", "--json", "--store", str(bench.hothouse.store)],
        ["nvidia-smi", "-i", "0", f"--query-gpu={fields}", "--format=csv,noheader,nounits"],
    )
    hothouse_output, nvidia_smi_output = [
        tool.communicate()[0] for tool in [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    ]
    training.terminate()
    training.communicate()
    gpu = json.loads(hothouse_output)["gpus"][0]
    memory = (format_mib(gpu["memory"][f"{part}_bytes"]) for part in ("used", "reserved", "free"))
    readings = (gpu[figure] for figure in ("utilization_percent", "temperature_celsius", "power_watts"))
    print_heading("Tool", *fields.split(","))
    print_row("`hothouse gpus`", *memory, *readings, gpu["sm_clock"]["mhz"], gpu["memory_clock"]["mhz"])
    print_row("`nvidia-smi`", *nvidia_smi_output.decode().strip().split(", "))
    print(f"\nThrottled by {gpu['throttle_reasons']}. Processes: {gpu['processes']}")


# Each check with its cases. A function's name is also the check's name on the command line.
CHECKS: dict[Callable[[Bench, list[Case]], None], list[Case]] = {
    budgets: [CASES[name] for name in BUDGET_MIB],
    streaming: [CASES[name].with_model(rounds=min(CASES[name].model["rounds"], 20)) for name in STREAMING_BUDGET_MIB],
    refusals: [CASES[name] for name in ("tall-depth8", "wide", "movies-als128")],
    cache: [CASES["tall-depth8"]],
    plans: [*TREES, SPARSE, *ALS_AND_BPR, *OTHER_RECOMMENDERS],
    giant: [tree_case(name, "logistic", rounds=100, depth=6) for name in ("sibling", "giant")],
    monitor: [CASES["small"]],
}


def main() -> None:
    checks = {check.__name__: check for check in CHECKS}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    chosen_help = f"by default all: {', '.join(checks)}. A workload stands for its cases"
    parser.add_argument("chosen", nargs="*", metavar="CHECK or CASE", help=chosen_help)
    parser.add_argument("--binary", type=Path, default=Path("target/release/hothouse"))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--scale", type=float, default=1.0, help="the fraction of each table's rows to make")
    parser.add_argument("--folder", type=Path, help="keeps the data for later commands, as in /dev/shm/bench")
    parser.add_argument("--results", type=Path, help="a results file of compare.py, whose peaks the plans check reuses")
    args = parser.parse_intermixed_args()
    case_names = {name for name in args.chosen if name not in checks}
    known_names = {name for cases in CHECKS.values() for case in cases for name in (case.name, case.workload)}
    if unknown_names := case_names - known_names:
        parser.error(f"no check or case is called {min(unknown_names)}")
    if args.results and not args.results.is_file():
        parser.error(f"{args.results} is missing")
    named_checks = [checks[name] for name in args.chosen if name in checks]
    gpu_only_checks = (monitor, streaming)
    default_checks = [check for check in CHECKS if args.device == "cuda" or check not in gpu_only_checks]
    cases_by_check = {
        check: [case for case in CHECKS[check] if not case_names or case_names & {case.name, case.workload}]
        for check in named_checks or default_checks
    }
    with (
        given_or_temporary_folder(args.folder) as folder,
        tempfile.TemporaryDirectory(prefix="store-", dir=folder) as store,
    ):
        data = DataFolder(folder, args.scale)
        data.write_missing(case for cases in cases_by_check.values() for case in cases)
        idle_gpu_bytes = nvml.used_bytes() if args.device == "cuda" else None
        threads = len(os.sched_getaffinity(0))
        earlier_figures = Results(args.results, args.device, args.scale).read() if args.results else Figures({})
        bench = Bench(
            Hothouse(args.binary.resolve(), Path(store), args.device, threads, idle_gpu_bytes), data, earlier_figures
        )
        for check, cases in cases_by_check.items():
            if cases:
                check(bench, cases)


if __name__ == "__main__":
    main()
