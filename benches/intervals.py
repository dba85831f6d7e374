"""Coverage and width of prediction intervals, on the regression tables in a folder and on synthetic tables.

    pip install numpy pandas pyarrow scikit-learn
    cargo build --release && python benches/intervals.py TABLES

TABLES is the folder that accuracy.py reads. Each default model learns from four fifths of a real table, and its
intervals are checked on the rest. The synthetic tables include those on which intervals are most likely to cover too
little: pure noise, heavy tails and a model that overfits.

Coverage is the mean over the splits. Its standard error is that of one split divided by the square root of the number
of splits, and includes the sampling of both the test rows and the calibration rows. Width is the intervals' mean width,
divided by the width of a constant band with the same coverage.
"""

import argparse
import json
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import printing
from accuracy import TARGET, Split, read_split

CONFIDENCE_LEVELS = (0.8, 0.95)
SYNTHETIC_TRAINING_ROWS = 4_000
SYNTHETIC_TEST_ROWS = 10_000
# Each synthetic table, with the flags that it is trained with.
SYNTHETIC_FLAGS = {
    "pure noise": [],
    "weak signal": [],
    "strong signal": [],
    "easy signal": [],
    "heavy tails": [],
    "many levels": [],
    "overfitted": ["--set", "model.rounds=300", "--set", "model.learning_rate=0.3", "--set", "eval.early_stopping=0"],
    "counts": ["--set", "model.objective=poisson", "--set", "data.exposure=exposure"],
}


@dataclass(frozen=True)
class Measurement:
    """The intervals of one confidence level on one split."""

    table: str
    # The intended coverage.
    confidence_level: float
    coverage: float
    # The standard error of `coverage`.
    standard_error: float
    # The mean width, divided by the width of a constant band with the same coverage.
    relative_width: float


def synthetic_split(name: str, seed: int) -> Split:
    """The signal is that of Friedman, "Multivariate Adaptive Regression Splines" (1991)."""
    random, rows = np.random.default_rng(seed), SYNTHETIC_TRAINING_ROWS + SYNTHETIC_TEST_ROWS
    x = random.random((8, rows))
    frame = pd.DataFrame({f"x{position}": values for position, values in enumerate(x)})
    signal = 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]
    noise = random.normal(size=rows)
    if name == "pure noise":
        frame[TARGET] = noise
    elif name in ("weak signal", "overfitted"):
        frame[TARGET] = signal + 8 * noise
    elif name == "strong signal":
        frame[TARGET] = signal + (0.2 + 2 * x[5]) * noise
    elif name == "easy signal":
        frame[TARGET] = 20 * (x[0] > 0.5) + 10 * x[1] + noise
    elif name == "heavy tails":
        frame[TARGET] = signal + random.standard_t(2, rows)
    elif name == "many levels":
        codes = random.integers(1000, size=rows)
        frame["level"] = [f"c{code}" for code in codes]
        frame[TARGET] = signal + 3 * random.normal(size=1000)[codes] + 2 * noise
    else:  # "counts"
        frame["exposure"] = np.exp(random.uniform(-1, 5, rows))
        frame[TARGET] = random.poisson(frame["exposure"] * signal / 15).astype(float)
    return Split(frame[:SYNTHETIC_TRAINING_ROWS], frame[SYNTHETIC_TRAINING_ROWS:], class_count=0)


def predict_intervals(split: Split, flags: list[str], binary: str) -> dict[float, Any]:
    """Trains a model, and returns its predictions and intervals for the test rows at each confidence level."""
    with tempfile.TemporaryDirectory() as folder:

        def hothouse(*arguments: str) -> None:
            process = subprocess.run(
                [binary, *arguments, "--store", "store"], cwd=folder, capture_output=True, text=True
            )
            if process.returncode:
                raise RuntimeError(process.stderr.strip())

        split.train.to_parquet(f"{folder}/train.parquet", index=False)
        split.test.drop(columns=TARGET).to_parquet(f"{folder}/test.parquet", index=False)
        hothouse("train", "train.parquet", "--target", TARGET, *flags)
        for level in CONFIDENCE_LEVELS:
            hothouse("predict", "last", "test.parquet", "--interval", str(level), "-o", f"{level}.parquet")
        return {level: pd.read_parquet(f"{folder}/{level}.parquet") for level in CONFIDENCE_LEVELS}


def measure(table: str, split: Split, flags: list[str], binary: str) -> list[Measurement]:
    targets, measurements = split.test[TARGET].to_numpy(), []
    for level, predictions in predict_intervals(split, flags, binary).items():
        if not (predictions["lower"] <= predictions["upper"]).all():
            raise RuntimeError(f"the intervals on {table} cross")
        coverage = float(((predictions["lower"] <= targets) & (targets <= predictions["upper"])).mean())
        # The coverage has binomial error from two samples: the test rows, and the rows that calibrated the intervals.
        standard_error = float(np.sqrt(level * (1 - level) * (1 / len(split.test) + 1 / len(split.train))))
        constant_width = 2 * np.quantile(np.abs(targets - predictions["prediction"]), coverage)
        relative_width = float((predictions["upper"] - predictions["lower"]).mean() / constant_width)
        measurements.append(Measurement(table, level, coverage, standard_error, relative_width))
    return measurements


def report(measurements: list[Measurement]) -> None:
    rows = []
    for table, table_measurements in pd.DataFrame(measurements).groupby("table", sort=False):
        row = [table, len(table_measurements) // len(CONFIDENCE_LEVELS)]
        for _, splits in table_measurements.groupby("confidence_level"):
            standard_error = splits["standard_error"].mean() / np.sqrt(len(splits))
            row.append(f"{100 * splits['coverage'].mean():.1f} ± {100 * standard_error:.1f} %")
            row.append(f"{splits['relative_width'].mean():.2f}")
        rows.append(row)
    headings = [heading for level in CONFIDENCE_LEVELS for heading in (f"Coverage at {100 * level:.0f} %", "Width")]
    printing.print_table("Prediction intervals", ["Table", "Splits", *headings], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", type=Path)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="use only these tables")
    parser.add_argument("--splits", type=int, default=3, help="the number of splits of each table")
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--jobs", type=int, default=1, help="measure this many at once")
    parser.add_argument("--hothouse", type=Path, default=Path("target/release/hothouse"))
    options = parser.parse_args()

    index = json.loads((options.tables / "index.json").read_text())
    tables = {table["name"]: table for table in index if table["task"] == "regression"}
    jobs = [(name, seed) for name in options.only or [*tables, *SYNTHETIC_FLAGS] for seed in range(options.splits)]

    def measure_job(job: tuple[str, int]) -> list[Measurement]:
        name, seed = job
        split = (
            read_split(options.tables, tables[name], seed, control_data=None)
            if name in tables
            else synthetic_split(name, seed)
        )
        flags = ["--device", options.device, *SYNTHETIC_FLAGS.get(name, [])]
        return measure(name, split, flags, str(options.hothouse.resolve()))

    with ThreadPoolExecutor(options.jobs) as pool:
        report([measurement for job_measurements in pool.map(measure_job, jobs) for measurement in job_measurements])


if __name__ == "__main__":
    main()
