"""Compare the test loss of Hothouse and other libraries on a folder of real tables, with only the target set.

    pip install numpy pandas pyarrow scikit-learn catboost lightgbm xgboost
    cargo build --release && python benches/accuracy.py TABLES train "tune --time 60s" catboost

TABLES has NAME.parquet for each table, and an index.json that lists them, such as
[{"name": "adult", "target": "income", "task": "binary", "splits": 1}]. The task is binary, multiclass or regression.

An entry is a Hothouse command with its flags, or catboost, lightgbm or xgboost. Every entry learns from the same four
fifths of a table, and is scored on the rest by log loss or RMSE, as a ratio to the last entry's loss.
Results are appended to --results, and one that is already there is not measured again, so the slow peers need to run
only once. Use a new file for a new build of Hothouse.

--control replaces the data with data that has nothing to learn, and adds the entry `baseline`, which predicts
the training rows' mean. No entry should then beat the baseline, in either its test loss or its own validation loss.
"""

import argparse
import json
import os
import shlex
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import printing
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

PEERS = ("catboost", "lightgbm", "xgboost")
TARGET = "target"


@dataclass(frozen=True)
class Split:
    """Training and test rows. The target is a number or a class's index. `class_count` is 0 for regression."""

    train: Any
    test: Any
    class_count: int

    @property
    def is_classification(self) -> bool:
        return self.class_count > 0

    def loss(self, predictions: Any) -> float:
        if not self.is_classification:
            return float(root_mean_squared_error(self.test[TARGET], predictions))
        probabilities = np.asarray(predictions, dtype=float)
        probabilities = probabilities / probabilities.sum(axis=1, keepdims=True)
        return float(log_loss(self.test[TARGET], probabilities, labels=range(self.class_count)))


def read_split(folder: Path, table: dict[str, Any], seed: int, control_data: str | None) -> Split:
    """Reads a table, and holds out a fifth of its rows for testing. `table` is its record in index.json.

    `control_data` removes the signal: "shuffled" permutes the target, and "ids" replaces the features with row ids and
    noise.
    """
    frame = pd.read_parquet(folder / f"{table['name']}.parquet").dropna(subset=table["target"])
    target = frame.pop(table["target"]).to_numpy()
    class_count = 0
    if table["task"] != "regression":
        class_names, target = np.unique(target, return_inverse=True)
        class_count = len(class_names)
    random = np.random.default_rng(seed)
    if control_data == "shuffled":
        target = random.permutation(target)
    elif control_data == "ids":
        ids = [f"id{number:x}" for number in random.permutation(len(frame))]
        frame = pd.DataFrame({"id": ids, "noise": random.normal(size=len(frame))})
    for name in frame.columns:
        if not pd.api.types.is_numeric_dtype(frame[name]):
            frame[name] = frame[name].astype("category")
    frame[TARGET] = target if class_count else target.astype(float)
    train, test = train_test_split(frame, test_size=0.2, random_state=seed, stratify=target if class_count else None)
    return Split(train, test, class_count)


def run_baseline(split: Split) -> dict[str, Any]:
    """Scores a constant prediction: the training rows' mean or class frequencies."""
    target = split.train[TARGET]
    if split.is_classification:
        constant = np.bincount(target, minlength=split.class_count) / len(target)
    else:
        constant = target.mean()
    return {"loss": split.loss([constant] * len(split.test))}


def run_peer(peer: str, split: Split, device: str) -> dict[str, Any]:
    """Trains and scores another library (a peer) with its default settings."""
    # The peers refuse some characters in column names.
    train, test = (frame.drop(columns=TARGET) for frame in (split.train, split.test))
    train.columns = test.columns = [f"x{position}" for position in range(train.shape[1])]
    model: Any
    if peer == "catboost":
        import catboost

        categorical_columns = list(train.select_dtypes("category"))
        for name in categorical_columns:
            train[name], test[name] = train[name].cat.codes, test[name].cat.codes
        estimator = catboost.CatBoostClassifier if split.is_classification else catboost.CatBoostRegressor
        model = estimator(
            cat_features=categorical_columns,
            task_type="CPU" if device == "cpu" else "GPU",
            thread_count=len(os.sched_getaffinity(0)),
            verbose=False,
            allow_writing_files=False,
        )
    elif peer == "lightgbm":
        import lightgbm

        model = lightgbm.LGBMClassifier(verbose=-1) if split.is_classification else lightgbm.LGBMRegressor(verbose=-1)
    else:
        import xgboost

        settings: dict[str, Any] = {"enable_categorical": True, "device": device}
        model = xgboost.XGBClassifier(**settings) if split.is_classification else xgboost.XGBRegressor(**settings)
    start = time.perf_counter()
    model.fit(train, split.train[TARGET])
    seconds = time.perf_counter() - start
    return {
        "loss": split.loss(model.predict_proba(test) if split.is_classification else model.predict(test)),
        "seconds": seconds,
    }


def run_hothouse(entry: str, split: Split, device: str, binary: str) -> dict[str, Any]:
    """`entry` is a command with its flags. The result's "reported" is the validation loss that Hothouse printed."""
    with tempfile.TemporaryDirectory() as folder:

        def hothouse(*arguments: str) -> str:
            process = subprocess.run(
                [binary, *arguments, "--store", "store"], cwd=folder, capture_output=True, text=True
            )
            if process.returncode:
                raise RuntimeError(f"{entry}: {process.stderr.strip()}")
            return process.stdout

        # The classes are named "c0", "c1" and so on, so that Hothouse does not treat the target as a number.
        train = (
            split.train.assign(**{TARGET: split.train[TARGET].map("c{}".format)})
            if split.is_classification
            else split.train
        )
        train.to_parquet(f"{folder}/train.parquet", index=False)
        split.test.drop(columns=TARGET).to_parquet(f"{folder}/test.parquet", index=False)
        start = time.perf_counter()
        run = json.loads(
            hothouse(*shlex.split(entry), "train.parquet", "--target", TARGET, "--device", device, "--json")
        )
        seconds = time.perf_counter() - start
        hothouse("predict", run["id"], "test.parquet", "-o", "scores.parquet")
        output = pd.read_parquet(f"{folder}/scores.parquet")
    probability_columns = [f"probability_c{class_index}" for class_index in range(split.class_count)]
    predictions = output[probability_columns] if split.is_classification else output["prediction"]
    reported_loss = run["metrics"]["valid"]["logloss" if split.is_classification else "rmse"]
    return {"loss": split.loss(predictions), "reported": reported_loss, "seconds": seconds}


def geometric_mean(ratios: Any) -> float:
    return float(np.exp(np.log(ratios).mean()))


def report(results: list[dict[str, Any]], entries: list[str], reference_entry: str) -> None:
    frame = pd.DataFrame(results).reindex(columns=["entry", "table", "split", "loss", "reported", "seconds"])
    means = frame.groupby(["entry", "table"]).mean()
    loss_ratios = {entry: means.loc[entry, "loss"] / means.loc[reference_entry, "loss"] for entry in entries}
    by_table = pd.DataFrame(loss_ratios).map("{:.3f}".format)
    printing.print_table(f"Test loss over that of {reference_entry}", ["Table", *entries], by_table.itertuples())

    def summary_row(entry: str) -> list[object]:
        entry_means, ratios = means.loc[entry], loss_ratios[entry]
        reported_over_test_loss = (
            None
            if entry_means["reported"].isna().any()
            else geometric_mean(entry_means["reported"] / entry_means["loss"])
        )
        seconds = None if entry_means["seconds"].isna().any() else entry_means["seconds"].sum()
        tables_won = int((ratios < 1).sum())
        return [
            entry,
            f"{geometric_mean(ratios):.3f}",
            f"{ratios.max():.3f}",
            tables_won,
            printing.format_figure(reported_over_test_loss, ".3f"),
            printing.format_figure(seconds, ".1f"),
        ]

    columns = ["Entry", "Geometric mean", "Worst", "Tables won", "Reported over test loss", "Seconds in all"]
    printing.print_table("Summary", columns, map(summary_row, entries))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", type=Path)
    parser.add_argument("entries", nargs="+")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="use only these tables")
    parser.add_argument("--splits", type=int, help="use at most this many splits of each table")
    parser.add_argument("--control", choices=("shuffled", "ids"), help="shuffle the target, or keep only ids and noise")
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument(
        "--jobs", type=int, default=1, help="measure this many at once, which makes the times unreliable"
    )
    parser.add_argument("--results", type=Path, help="a JSON Lines file; by default target/accuracy[-CONTROL].jsonl")
    parser.add_argument("--hothouse", type=Path, default=Path("target/release/hothouse"))
    options = parser.parse_args()

    entries = [*options.entries, "baseline"] if options.control else options.entries
    path = options.results or Path(f"target/accuracy{'-' + options.control if options.control else ''}.jsonl")
    lines = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    # A result's "split" is the seed of its train/test split.
    earlier_results = {(line["entry"], line["table"], line["split"]): line for line in lines}
    tables = {table["name"]: table for table in json.loads((options.tables / "index.json").read_text())}
    jobs = [
        (entry, name, seed)
        for entry in entries
        for name in options.only or tables
        for seed in range(tables[name].get("splits", 1))[: options.splits]
    ]

    def measure(job: tuple[str, str, int]) -> dict[str, Any]:
        if job in earlier_results:
            return dict(earlier_results[job])
        entry, name, seed = job
        split = read_split(options.tables, tables[name], seed, options.control)
        if entry == "baseline":
            figures = run_baseline(split)
        elif entry in PEERS:
            figures = run_peer(entry, split, options.device)
        else:
            figures = run_hothouse(entry, split, options.device, str(options.hothouse.resolve()))
        result = {"entry": entry, "table": name, "split": seed, **figures}
        with path.open("a") as file:
            file.write(json.dumps(result) + "\n")
        return result

    with ThreadPoolExecutor(options.jobs) as pool:
        report(list(pool.map(measure, jobs)), entries, reference_entry=entries[-1])


if __name__ == "__main__":
    main()
