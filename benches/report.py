"""Prints compare.py's progress and tables. Everything is computed from the recorded results.

An aim is a target for speed or accuracy, and a peer is a library that Hothouse is compared with. A case named
`NAME@WHERE` is a smaller version of NAME, run on that number of CPU threads or on that device. A figure is a named
measurement, and results.py lists them. Each function whose name ends in `_rows` yields the rows of a printed table.
"""

import statistics
import sys
from collections.abc import Iterable, Iterator

import floors
from aims import Aim, geometric_mean, ratio, speed_up, thread_counts
from cases import ALS, ALS_AND_BPR, BPR, CASES, MIN_COMMAND_SPEED_UPS, REAL, ROW_SCALING, SPARSE, TREES, Case
from jobs import HOTHOUSE, PEER_SCRIPT
from printing import format_figure, format_mib, print_table
from results import MACHINE_CASE, NO_SYSTEM, Figures
from sections import SECTIONS, Section

TableRows = Iterator[list[object]]
SYSTEM_NAMES = {
    HOTHOUSE: "Hothouse",
    "xgboost": "XGBoost",
    "lightgbm": "LightGBM",
    "catboost": "CatBoost",
    "implicit": "implicit",
}
# The labels of the phases of training that are not shown by their own names.
PHASE_LABELS = {
    "gradient": "gradients",
    "gram": "Gram",
    "users": "users' solves",
    "items": "items' solves",
    "users+items": "BPR",
}
# The figures that a line of progress shows, if the job has them. All but the score are times in seconds.
# "from_file" is the time from opening the data file to the first round, and "command" is that of the whole command.
PROGRESS_FIGURES = "train with_evaluation from_file save command shap first_run second_run round score".split()


def print_progress(figures: Figures, job_keys: list[tuple[str, str]], seconds: float) -> None:
    """Prints the median figures of some jobs that have just ended. `seconds` is their total time."""
    for index, (case, system) in enumerate(job_keys):
        medians = {figure: figures.median(case, system, figure) for figure in PROGRESS_FIGURES}
        summary = ", ".join(f"{figure} {median:.4g}" for figure, median in medians.items() if median is not None)
        elapsed = f"{seconds:6.1f} s" if index == 0 else ""
        print(f"{elapsed:8}  {system} on {case}: {summary or 'no figures'}", file=sys.stderr, flush=True)


def print_section_aims(section: Section, figures: Figures) -> None:
    aims = list(section.list_aims(figures))
    for aim in (aim for aim in aims if aim.measured):
        verdict = {True: "met", False: "MISSED", None: "open"}[aim.is_met]
        print(f"{verdict:>8}  {aim.description}: {aim.measured} (aim: {aim.target})", file=sys.stderr)
    if missing_count := sum(not aim.measured for aim in aims):
        print(f"{'':8}  {missing_count} of {len(aims)} aims lack figures: {section.summary}", file=sys.stderr)


def seconds_and_ratio(figures: Figures, case: str, system: str, figure: str) -> str:
    """The median seconds, and for a peer also their ratio to Hothouse's."""
    seconds = figures.median(case, system, figure)
    slowdown = None if system == HOTHOUSE else ratio(seconds, figures.median(case, HOTHOUSE, figure))
    return format_figure(seconds, ".3f") + (f" ({slowdown:.1f}×)" if slowdown else "")


def training_table_rows(figures: Figures, case_names: list[str], extra_figure: str, extra_format: str) -> TableRows:
    """A row for each case and system. `extra_figure` is shown after the score, in the format `extra_format`."""
    for name in case_names:
        for index, system in enumerate(system for system in SYSTEM_NAMES if (name, system) in figures.lines_by_job):
            run_count = max(len(figures.all(name, system, figure)) for figure in ("train", "prepare"))
            yield [
                f"`{name}`" if index == 0 else "",
                SYSTEM_NAMES[system],
                run_count,
                *(seconds_and_ratio(figures, name, system, figure) for figure in ("train", "prepare", "from_file")),
                format_figure(figures.first(name, system, "score"), ".4f"),
                format_figure(figures.first(name, system, extra_figure), extra_format),
                format_mib(figures.first(name, system, "nvml_bytes")),
            ]


def print_training_tables(figures: Figures, title_suffix: str, cases: list[Case], name_suffix: str = "") -> None:
    columns = ["Case", "System", "Runs", "Training, s", "Preparing, s", "From the file, s"]
    tree_names = [case.name + name_suffix for case in cases if case.kind == "trees"]
    tree_rows = training_table_rows(figures, tree_names, "leaves", ".1f")
    print_table(f"Trees{title_suffix}", [*columns, "Loss", "Leaves a tree", "Peak, MiB"], tree_rows)
    factor_names = [case.name + name_suffix for case in cases if case.kind != "trees"]
    factor_rows = training_table_rows(figures, factor_names, "pair_auc", ".4f")
    print_table(f"Factors{title_suffix}", [*columns, "NDCG@10", "Pair AUC", "Peak, MiB"], factor_rows)


def mean_speed_up_rows(figures: Figures) -> TableRows:
    # `None` stands for the full-sized cases, and a number of threads for their smaller versions on the CPU.
    for threads in (None, *thread_counts(figures)):
        for model_name, cases in (("Trees", TREES), ("ALS", ALS), ("BPR", BPR)):
            names = [f"{case.name}@{threads}" if threads else case.name for case in cases]
            if speed_ups := {name: case_speed_up for name in names if (case_speed_up := speed_up(figures, name))}:
                worst_name = min(speed_ups, key=speed_ups.__getitem__)
                yield [
                    f"{model_name} on {threads} threads" if threads else model_name,
                    f"{len(speed_ups)} of {len(names)}",
                    format_figure(geometric_mean(speed_ups.values()), ".2f", "×"),
                    f"`{worst_name}`, {speed_ups[worst_name]:.2f}×",
                ]


def command_rows(figures: Figures) -> TableRows:
    for name in MIN_COMMAND_SPEED_UPS:
        if (name, PEER_SCRIPT) in figures.lines_by_job:
            yield [
                f"`{name}`",
                *(seconds_and_ratio(figures, name, system, "command") for system in (HOTHOUSE, PEER_SCRIPT)),
            ]


def other_timing_rows(figures: Figures) -> TableRows:
    descriptions = {"shap": "SHAP values", "first_run": "The first run", "second_run": "The second run"}
    for case, system in figures.lines_by_job:
        sweep_description = {"command": "The whole sweep"} if case.endswith("-sweep") else {}
        for figure, description in (descriptions | sweep_description).items():
            if seconds := figures.median(case, system, figure):
                yield [f"{description}, `{case}`", SYSTEM_NAMES.get(system, system), f"{seconds:.3f}"]
    for name in (case.name for case in ROW_SCALING):
        if row_count := figures.first(name, HOTHOUSE, "rows"):
            round_seconds = format_figure(figures.median(name, HOTHOUSE, "round"), ".5f")
            yield [f"A round of depth 8 on {row_count:,} rows", SYSTEM_NAMES[HOTHOUSE], round_seconds]


def stage_rows(figures: Figures) -> TableRows:
    """For each full-sized case, the seconds of each stage of Hothouse's command, and the memory that it took."""
    for name in (case for case, system in figures.lines_by_job if system == HOTHOUSE and "@" not in case):
        if stage_seconds_by_run := figures.all(name, HOTHOUSE, "seconds"):
            stages = ("load", "prepare", "train", "evaluate", "save")
            seconds = [f"{statistics.median(run[stage] for run in stage_seconds_by_run):.3f}" for stage in stages]
            # The GPU's peak as planned and by Hothouse's own count of its allocations (its ledger), the size of the
            # CUDA context, the GPU's peak by NVML, and the host's peak.
            memory_figures = ("predicted_bytes", "peak_bytes", "context_bytes", "nvml_bytes", "resident_bytes")
            memory = [format_mib(figures.first(name, HOTHOUSE, figure)) for figure in memory_figures]
            yield [f"`{name}`", *seconds, figures.median(name, HOTHOUSE, "command"), *memory]


def kernel_rows(figures: Figures, bandwidth: float, flops_per_second: float) -> TableRows:
    """Each kernel's measured time per round, beside its floor: the minimum time that the GPU's limits allow."""
    for case in (*TREES, *ALS_AND_BPR):
        phase_seconds_by_run = figures.all(case.name, HOTHOUSE, "phases")
        # A kernel's work is the bytes that it moves and the operations that it does in a round.
        work_by_kernel = figures.first(case.name, HOTHOUSE, "work") or {}
        for index, (kernel, work) in enumerate(work_by_kernel.items()):
            # A kernel is named after the phase of training that it performs, or after several joined by "+".
            phases = kernel.split("+")
            seconds = statistics.median(sum(run.get(phase, 0) for phase in phases) for run in phase_seconds_by_run)
            floor_seconds, bottleneck = floors.floor(work, bandwidth, flops_per_second)
            operations = work.get("flops", work.get("atomics"))
            # The bytes that the kernel would read if no factor vector were ever found in a cache.
            uncached_bytes = work.get("gathered")
            uncached_milliseconds = ratio(uncached_bytes, bandwidth / 1e3)
            yield [
                f"`{case.name}`" if index == 0 else "",
                PHASE_LABELS.get(kernel, kernel),
                f"{work['bytes'] / 1e6:,.1f}",
                format_figure(ratio(operations, 1e9), ",.2f"),
                f"{floor_seconds * 1e3:.3f} ({bottleneck})",
                f"{seconds * 1e3:.3f}",
                format_figure(ratio(floor_seconds, seconds), ".0%"),
                format_figure(uncached_milliseconds, ".3f"),
            ]


def print_preamble(figures: Figures) -> None:
    """Prints the machine and the libraries' versions, and says what the tables measure."""
    machine = figures.lines_by_job.get((MACHINE_CASE, NO_SYSTEM), [{}])[0]
    gpu = [f"{machine['gpu']}, driver {machine['driver']}"] if "gpu" in machine else []
    versions = {
        f"{SYSTEM_NAMES[system]} {version}"
        for case, system in figures.lines_by_job
        if (version := figures.first(case, system, "version"))
    }
    print("; ".join([*gpu, f"{machine.get('cores')} cores", f"scale {machine.get('scale')}", *sorted(versions)]) + ".")
    print(
        "\nTimes are medians. Training is the rounds alone. Preparing is from rows in host memory to the first round.\n"
        "XGBoost, LightGBM and implicit read and build their matrix once. Peak is by NVML, with the CUDA context."
    )


def print_kernel_table(figures: Figures, bandwidth: float | None, flops_per_second: float | None) -> None:
    """`bandwidth` is in bytes per second. A limit that is `None` is replaced by the GPU's nominal one."""
    bandwidth = bandwidth or figures.first(MACHINE_CASE, NO_SYSTEM, "bandwidth")
    flops_per_second = flops_per_second or figures.first(MACHINE_CASE, NO_SYSTEM, "flops")
    if not (bandwidth and flops_per_second):
        print("\nThe GPU's limits are not known. For the kernels' floors, give --bandwidth and --tflops.")
        return
    columns = ["Case", "Kernel", "MB", "Operations, 10⁹", "Floor, ms", "Measured, ms", "Floor/measured", "Uncached, ms"]
    teraflops = flops_per_second / 1e12
    note = f"Per round, at {bandwidth / 1e9:,.0f} GB/s and {teraflops:.1f} TFLOP/s. See benches/floors.py."
    print_table("Kernels beside their floors", columns, kernel_rows(figures, bandwidth, flops_per_second), note)


def print_aim_table(aims: Iterable[Aim]) -> None:
    verdicts = {True: "yes", False: "**no**", None: "not measured"}
    rows = [[aim.description, aim.measured, aim.target, verdicts[aim.is_met]] for aim in aims]
    met_count, missed_count, unmeasured_count = (
        sum(row[-1] == verdict for row in rows) for verdict in verdicts.values()
    )
    note = f"{met_count} are met, {missed_count} are not, and {unmeasured_count} lack figures."
    print_table("Aims", ["Aim", "Measured", "Target", "Met"], rows, note)


def unfinished_rows(figures: Figures) -> TableRows:
    for case, system in figures.lines_by_job:
        if case != MACHINE_CASE and not figures.first(case, system, "finished"):
            error = figures.first(case, system, "error") or "it was stopped"
            yield [case, system, error.splitlines()[-1][-200:]]


def print_tables(figures: Figures, bandwidth: float | None, flops_per_second: float | None) -> None:
    print_preamble(figures)
    print_training_tables(figures, "", [*TREES, SPARSE, *ALS_AND_BPR])
    print_training_tables(figures, " on real data", REAL)
    for threads in thread_counts(figures):
        print_training_tables(figures, f" on {threads} CPU threads", list(CASES.values()), f"@{threads}")
    print_table(
        "Training beside the faster peer", ["Models", "Cases", "Geometric mean", "Worst"], mean_speed_up_rows(figures)
    )
    print_table("From Parquet to a saved model", ["Case", "Hothouse, s", "A Python script, s"], command_rows(figures))
    print_table("Other timings", ["Work", "System", "Seconds"], other_timing_rows(figures))
    time_columns = ["Load", "Prepare", "Train", "Evaluate", "Save", "Whole command"]
    memory_columns = ["Predicted", "Ledger", "Context", "NVML", "Host"]
    print_table("Hothouse's seconds and MiB", ["Case", *time_columns, *memory_columns], stage_rows(figures))
    print_kernel_table(figures, bandwidth, flops_per_second)
    print_aim_table(aim for section in SECTIONS.values() for aim in section.list_aims(figures))
    print_table("Unfinished", ["Case", "System", "Why"], unfinished_rows(figures))
