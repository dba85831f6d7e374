"""The comparison's tables, from its results alone."""

import statistics
from collections.abc import Iterator

import floors
from aims import OURS, every_aim, mean_of_all, ratio, speed_up, thread_counts
from cases import CASES, COMMANDS, FACTORS, GROWTH, REAL, SCORED, SHRUNK, SPARSE, TREES, Case
from printing import mib, shown, table
from results import MACHINE, Figures

Rows = Iterator[list[object]]
NAMES = {OURS: "Hothouse", "xgboost": "XGBoost", "lightgbm": "LightGBM", "catboost": "CatBoost", "implicit": "implicit"}
PHASES = {
    "gradient": "gradients",
    "gram": "Gram",
    "users": "users' solves",
    "items": "items' solves",
    "users+items": "BPR",
}


def beside_ours(figures: Figures, case: str, system: str, figure: str) -> str:
    """The median seconds, and for a peer how many times Hothouse's that is."""
    seconds = figures.median(case, system, figure)
    times = None if system == OURS else ratio(seconds, figures.median(case, OURS, figure))
    return shown(seconds, ".3f") + (f" ({times:.1f}×)" if times else "")


def race(figures: Figures, names: list[str], size: str) -> Rows:
    for name in names:
        for at, system in enumerate(system for system in NAMES if system in figures.systems(name)):
            yield [
                "" if at else f"`{name}`",
                NAMES[system],
                max(len(figures.all(name, system, figure)) for figure in ("train", "prepare")),
                *(beside_ours(figures, name, system, figure) for figure in ("train", "prepare", "from_file")),
                shown(figures.first(name, system, "score"), ".4f"),
                shown(figures.first(name, system, size), ".1f" if size == "leaves" else ".4f"),
                mib(figures.first(name, system, "nvml_bytes")),
            ]


def races(figures: Figures, title: str, cases: list[Case], suffix: str = "") -> None:
    columns = ["Case", "System", "Runs", "Training, s", "Preparing, s", "From the file, s"]
    trees, logs = ([it.name + suffix for it in cases if (it.kind == "trees") == wanted] for wanted in (True, False))
    table(f"Trees{title}", [*columns, "Loss", "Leaves a tree", "Peak, MiB"], race(figures, trees, "leaves"))
    table(f"Factors{title}", [*columns, "NDCG@10", "Pair AUC", "Peak, MiB"], race(figures, logs, "pair_auc"))


def means(figures: Figures) -> Rows:
    for suffix in ("", *(f"@{threads}" for threads in thread_counts(figures))):
        for kind, label in (("trees", "Trees"), ("als", "ALS"), ("bpr", "BPR")):
            names = [case.name + suffix for case in (*TREES, *FACTORS) if case.kind == kind]
            if gains := sorted((gain, name) for name in names if (gain := speed_up(figures, name))):
                mean, (worst, name) = mean_of_all(gain for gain, _ in gains), gains[0]
                place = f" on {suffix[1:]} threads" if suffix else ""
                yield [
                    label + place,
                    f"{len(gains)} of {len(names)}",
                    shown(mean, ".2f", "×"),
                    f"`{name}`, {worst:.2f}×",
                ]


def commands(figures: Figures) -> Rows:
    for name in COMMANDS:
        if "script" in figures.systems(name):
            yield [f"`{name}`", *(beside_ours(figures, name, system, "command") for system in (OURS, "script"))]


def costs(figures: Figures) -> Rows:
    if SCORED.name in (case for case, _ in figures.lines):
        for name, when in (("tall-depth8", "at its end"), (SCORED.name, "every round")):
            yield [f"`tall-depth8`, scored {when}", shown(figures.median(name, OURS, "with_evaluation"), ".3f")]
    for case in GROWTH:
        if rows := figures.first(case.name, OURS, "rows"):
            yield [f"A round of depth 8 on {rows:,} rows", shown(figures.median(case.name, OURS, "round"), ".5f")]


def stages(figures: Figures) -> Rows:
    for name in CASES:
        if runs := figures.all(name, OURS, "seconds"):
            parts = (
                statistics.median(run[it] for run in runs) for it in ("load", "prepare", "train", "evaluate", "save")
            )
            memory = (
                figures.first(name, OURS, f"{it}_bytes") for it in ("predicted", "peak", "context", "nvml", "resident")
            )
            yield [f"`{name}`", *parts, figures.median(name, OURS, "command"), *map(mib, memory)]


def kernels(figures: Figures, bandwidth: float, flops: float) -> Rows:
    for case in (*TREES, *FACTORS):
        runs = figures.all(case.name, OURS, "phases")
        for at, (phase, work) in enumerate((figures.first(case.name, OURS, "work") or {}).items()):
            seconds = statistics.median(sum(run.get(part, 0) for part in phase.split("+")) for run in runs)
            least, bound = floors.floor(work, bandwidth, flops)
            yield [
                "" if at else f"`{case.name}`",
                PHASES.get(phase, phase),
                f"{work['bytes'] / 1e6:,.1f}",
                shown(ratio(work.get("flops", work.get("atomics")), 1e9), ",.2f"),
                f"{least * 1e3:.3f} ({bound})",
                f"{seconds * 1e3:.3f}",
                shown(ratio(least, seconds), ".0%"),
                shown(ratio(work.get("gathered"), bandwidth / 1e3), ".3f"),
            ]


def describe(figures: Figures) -> None:
    machine = figures.lines.get((MACHINE, ""), [{}])[0]
    gpu = [f"{machine['gpu']}, driver {machine['driver']}"] if "gpu" in machine else []
    versions = {f"{NAMES[it]} {found}" for case, it in figures.lines if (found := figures.first(case, it, "version"))}
    print("; ".join([*gpu, f"{machine.get('cores')} cores", f"scale {machine.get('scale')}", *sorted(versions)]) + ".")
    print(
        "\nTimes are medians. Training is the rounds alone. Preparing is from rows in host memory to the first round.\n"
        "XGBoost, LightGBM and implicit read and build their matrix once. Peak is by NVML, with the CUDA context."
    )


def show(figures: Figures, bandwidth: float | None, flops: float | None) -> None:
    describe(figures)
    races(figures, "", [*TREES, SPARSE, *FACTORS])
    races(figures, " on real data", REAL)
    for threads in thread_counts(figures):
        races(figures, f" on {threads} CPU threads", [CASES[name] for name in SHRUNK], f"@{threads}")
    table("Training beside the faster peer", ["Models", "Cases", "Geometric mean", "Worst"], means(figures))
    table("From Parquet to a saved model", ["Case", "Hothouse, s", "A Python script, s"], commands(figures))
    table("Evaluation and growth", ["Work", "Seconds"], costs(figures))
    seconds = ["Load", "Prepare", "Train", "Evaluate", "Save", "Whole command"]
    memory = ["Predicted", "Ledger", "Context", "NVML", "Host"]
    table("Hothouse's seconds and MiB", ["Case", *seconds, *memory], stages(figures))

    bandwidth, flops = (
        bandwidth or figures.first(MACHINE, "", "bandwidth"),
        flops or figures.first(MACHINE, "", "flops"),
    )
    if bandwidth and flops:
        columns = [
            "Case",
            "Kernel",
            "MB",
            "Operations, 10⁹",
            "Floor, ms",
            "Measured, ms",
            "Floor's share",
            "Uncached, ms",
        ]
        note = f"A round, at {bandwidth / 1e9:,.0f} GB/s and {flops / 1e12:.1f} TFLOP/s. See benches/floors.py."
        table("Kernels beside their floors", columns, kernels(figures, bandwidth, flops), note)
    else:
        print("\nThe card's limits are not known. For the kernels' floors, give --bandwidth and --tflops.")

    aims = every_aim(figures)
    verdicts = {True: "yes", False: "**no**", None: "not measured"}
    judged = [[it.what, it.measured, it.wanted, verdicts[it.is_met]] for it in aims]
    note = f"{sum(aim.is_met is True for aim in aims)} are met, {sum(aim.is_met is False for aim in aims)} are not"
    table(
        "Aims",
        ["Aim", "Measured", "Wanted", "Met"],
        judged,
        f"{note}, and {sum(aim.is_met is None for aim in aims)} lack figures.",
    )
    unfinished = (key for key in figures.lines if key[0] != MACHINE and not figures.first(*key, "finished"))
    reasons = ([*key, (figures.first(*key, "error") or "it was stopped").splitlines()[-1][-200:]] for key in unfinished)
    table("Unfinished", ["Case", "System", "Why"], reasons)
