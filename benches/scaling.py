"""Measure how time and peak memory grow when one dimension of the data is ten times larger.

    cargo build --release && python benches/scaling.py [DIMENSION...]

Each dimension is trained on the CPU at a base size and at ten times that size, with everything else fixed. A second
table times the refusal of inputs that are past a limit. The exit code is 1 if any figure is out of bounds.
Figures are in MiB and seconds.
"""

import argparse
import datetime
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from printing import format_mib, print_heading, print_row

SIZE_MULTIPLE = 10
# This allows linear growth, with room for a logarithmic factor, cache misses and noise. Quadratic growth would be 100.
MAX_GROWTH_RATIO = 2 * SIZE_MULTIPLE
# The exit codes for invalid input, and for a run that does not fit in memory.
REFUSAL_EXIT_CODES = (2, 3)
MAX_REFUSAL_SECONDS = 2
MAX_REFUSAL_BYTES = 1 << 30
TABLE_FLAGS = "--target y --set model.rounds=20"
RECOMMENDER_FLAGS = "--user user --item item --set model.kind=als --set model.rounds=3 --set model.factors=16"


def numeric_table(rows: int, columns: int) -> Iterator[str]:
    yield ",".join(["y", *(f"x{column}" for column in range(columns))])
    for _ in range(rows):
        values = [random.random() for _ in range(columns)]
        yield ",".join(f"{value:.4f}" for value in [values[0] + random.random(), *values])


def date_table(columns: int) -> Iterator[str]:
    days = [str(datetime.date(2020, 1, 1) + datetime.timedelta(day)) for day in range(1500)]
    yield ",".join(["y", *(f"d{column}" for column in range(columns))])
    for _ in range(1000):
        yield ",".join([f"{random.random():.4f}", *random.choices(days, k=columns)])


def category_table(levels: int) -> Iterator[str]:
    yield "y,shop"
    for line in range(20 * levels):
        yield f"{line % levels % 7 + random.random():.4f},s{line % levels}"


def json_rows_with_nested_keys(keys: int, rows: int) -> Iterator[str]:
    """Each row's "tags" object has one of `keys` different keys."""
    for line in range(rows):
        yield json.dumps({"y": random.random(), "x": random.random(), "tags": {f"k{line % keys}": 1}})


def libsvm_rows(largest_index: int) -> Iterator[str]:
    yield f"0.5 1:0.5 {largest_index}:1"
    for _ in range(49):
        yield f"{random.random():.4f} 1:{random.random():.4f} 2:{random.random():.4f}"


def interactions(users: int, items: int) -> Iterator[str]:
    """An interaction log with ten pairs for each user or for each item, whichever there are more of."""
    yield "user,item"
    for line in range(10 * max(users, items)):
        if users >= items:
            yield f"u{line % users},i{random.randrange(items)}"
        else:
            yield f"u{random.randrange(users)},i{line % items}"


def chained_interactions(users: int) -> Iterator[str]:
    """The worst case for the filter that drops users and items with fewer than 2 interactions.

    100 ordinary users and their items survive the filter. The other users and items form a chain, in which each user
    shares one item with the next. Only its two ends are too rare at first, and dropping an end makes a new one.
    """
    yield from interactions(100, 20)
    for user in range(users):
        yield f"c{user},j{user}"
        yield f"c{user},j{user + 1}"


@dataclass(frozen=True)
class Workload:
    # The size of the dimension that varies. In `DIMENSIONS` it is the base size, which is then multiplied by ten.
    size: int
    file_name: str
    generate_lines: Callable[[int], Iterator[str]]
    # The flags of `hothouse train`. `{size}` in them is replaced by the size that is being measured.
    flags: str = TABLE_FLAGS


DIMENSIONS = {
    "rows": Workload(100_000, "table.csv", lambda size: numeric_table(size, 10)),
    "columns": Workload(200, "table.csv", lambda size: numeric_table(2000, size)),
    "date-columns": Workload(50, "table.csv", date_table),
    "levels": Workload(5000, "table.csv", category_table),
    "json-keys": Workload(50, "table.jsonl", lambda size: json_rows_with_nested_keys(size, 10_000)),
    "libsvm-indices": Workload(100_000, "table.libsvm", libsvm_rows, "--target label --set model.rounds=20"),
    "rounds": Workload(
        200,
        "table.csv",
        lambda _: numeric_table(2000, 10),
        "--target y --set model.rounds={size} --set eval.early_stopping=0",
    ),
    "users": Workload(20_000, "log.csv", lambda size: interactions(size, min(size // 2, 500)), RECOMMENDER_FLAGS),
    "items": Workload(20_000, "log.csv", lambda size: interactions(min(size // 2, 500), size), RECOMMENDER_FLAGS),
    "chain": Workload(
        10_000,
        "log.csv",
        chained_interactions,
        f"{RECOMMENDER_FLAGS} --set data.min_user_count=2 --set data.min_item_count=2",
    ),
}
# Inputs that are past a limit, and must be rejected quickly.
REFUSALS = {
    "json-keys": Workload(20_000, "table.jsonl", lambda size: json_rows_with_nested_keys(size, size)),
    "libsvm-indices": Workload(2**31, "table.libsvm", libsvm_rows, "--target label"),
    "rounds": Workload(10**10, "table.csv", lambda _: numeric_table(100, 2), "--target y --set model.rounds={size}"),
    "rows": Workload(
        100_000, "table.csv", lambda size: numeric_table(size, 10), f"{TABLE_FLAGS} --set memory.budget=1MiB"
    ),
    "users": Workload(
        20_000, "log.csv", lambda size: interactions(size, 500), f"{RECOMMENDER_FLAGS} --set memory.budget=1MiB"
    ),
}


@dataclass(frozen=True)
class Measurement:
    exit_code: int
    stderr: str
    seconds: float
    peak_bytes: int
    # The peak that `hothouse plan` predicts, or `None` if training failed.
    planned_bytes: int | None


def measure(binary: Path, workload: Workload, size: int) -> Measurement:
    random.seed(0)
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as stderr:
        data = Path(folder, workload.file_name)
        with data.open("w") as file:
            file.writelines(f"{line}\n" for line in workload.generate_lines(size))
        flags = [str(data), "--device", "cpu", "--store", f"{folder}/store", *workload.flags.format(size=size).split()]

        start_time = time.perf_counter()
        process = subprocess.Popen([str(binary), "train", *flags], stdout=subprocess.DEVNULL, stderr=stderr)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        exit_code = process.returncode = os.waitstatus_to_exitcode(status)

        planned_bytes = None
        if exit_code == 0:
            plan = subprocess.run([str(binary), "plan", *flags, "--exact", "--json"], capture_output=True, check=True)
            planned_bytes = json.loads(plan.stdout)["host_bytes"]
        stderr.seek(0)
        # `ru_maxrss` is in KiB.
        return Measurement(exit_code, stderr.read().strip(), seconds, usage.ru_maxrss * 1024, planned_bytes)


def growth_problem(small: Measurement, large: Measurement) -> str | None:
    for run in (small, large):
        if run.planned_bytes is None:
            print(run.stderr, file=sys.stderr)
            return f"exit code {run.exit_code}"
        if run.peak_bytes > run.planned_bytes:
            return "over the plan"
    if large.seconds > MAX_GROWTH_RATIO * small.seconds:
        return "time grows too fast"
    if large.peak_bytes > MAX_GROWTH_RATIO * small.peak_bytes:
        return "memory grows too fast"
    return None


def refusal_problem(run: Measurement) -> str | None:
    if run.exit_code not in REFUSAL_EXIT_CODES:
        return "not refused"
    if run.seconds > MAX_REFUSAL_SECONDS:
        return "too slow"
    if run.peak_bytes > MAX_REFUSAL_BYTES:
        return "too much memory"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dimensions", nargs="*", metavar="DIMENSION", help=f"any of: {', '.join(DIMENSIONS)}")
    parser.add_argument("--binary", type=Path, default=Path(__file__).parent.parent / "target/release/hothouse")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the base sizes of the first table")
    arguments = parser.parse_args()
    names = arguments.dimensions or list(DIMENSIONS)
    if unknown := set(names) - set(DIMENSIONS):
        parser.error(f"there is no dimension {', '.join(sorted(unknown))}")

    problems = []
    print_heading("Dimension", "Size", "Seconds", "At 10×", "Peak", "At 10×", "Planned at 10×", "Result")
    for name in names:
        workload = DIMENSIONS[name]
        size = max(4, round(workload.size * arguments.scale))
        small, large = (measure(arguments.binary, workload, size * multiple) for multiple in (1, SIZE_MULTIPLE))
        problems.append(growth_problem(small, large))
        memory = map(format_mib, (small.peak_bytes, large.peak_bytes, large.planned_bytes))
        print_row(name, f"{size:,}", small.seconds, large.seconds, *memory, problems[-1] or "ok")

    print_heading("Refusal", "Size", "Exit code", "Seconds", "Peak", "Result")
    for name, workload in REFUSALS.items():
        if name in names:
            run = measure(arguments.binary, workload, workload.size)
            problems.append(refusal_problem(run))
            print_row(
                name, f"{workload.size:,}", run.exit_code, run.seconds, format_mib(run.peak_bytes), problems[-1] or "ok"
            )
    return int(any(problems))


if __name__ == "__main__":
    sys.exit(main())
