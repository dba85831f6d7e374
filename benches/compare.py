"""Time Hothouse beside XGBoost, LightGBM and implicit, on the same rows and settings, and print a table.

    pip install numpy pandas pyarrow scipy xgboost lightgbm implicit
    cargo build --release && python benches/compare.py [CASE...]

A peer that is not installed is left out. Training is the rounds alone, with no evaluation inside.
Preparing is all that comes between having the rows in host memory and the first round.
"""

import argparse
import functools
import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import peers
from peers import Job, Result, Settings
from workloads import WORKLOADS, Rows, save


def trees(objective: str, rounds: int, depth: int, leaves: int = 0) -> Settings:
    shape = {"rounds": rounds, "max_depth": depth, "max_leaves": leaves, "max_bins": 256}
    return {"objective": objective, "learning_rate": 0.1, "l2": 1, "subsample": 1, "colsample": 1, **shape}


def als(factors: int, rounds: int) -> Settings:
    return {"kind": "als", "factors": factors, "rounds": rounds, "alpha": 2, "l2": 10}


def bpr(rounds: int) -> Settings:
    return {"kind": "bpr", "factors": 127, "rounds": rounds, "learning_rate": 0.05, "l2": 0.01, "negatives": "popular"}


# A case's name starts with its workload's.
CASES = {
    "tall-depth8": trees("logistic", 500, 8),
    "tall-leaves255": trees("logistic", 100, 0, leaves=255),
    "wide": trees("logistic", 100, 8),
    "categorical": trees("logistic", 100, 10),
    "multiclass": trees("softmax", 100, 8),
    "small": trees("squared_error", 500, 6),
    "sparse": trees("logistic", 100, 8),
    "movies-als64": als(64, 15),
    "movies-als128": als(128, 15),
    "movies-als256": als(256, 15),
    "movies-bpr127": bpr(30),
    "music-als128": als(128, 15),
    "music-bpr127": bpr(30),
    "huge-als128": als(128, 3),
    "huge-bpr127": bpr(3),
}


def flags_for(files: list[Path], model: Settings) -> list[str]:
    """The settings of a run on a training and a validation file, which is scored only at its end."""
    if "kind" in model:
        roles, metric = {"user": "user", "item": "item", "value": "count", "value_transform": "raw"}, "ndcg@10"
    else:
        roles = {"target": "label" if files[0].suffix == ".svm" else "y"}
        metric = "rmse" if model["objective"] == "squared_error" else "logloss"
    sections: dict[str, Settings] = {
        "data": {"valid": str(files[1]), **roles},
        "model": model,
        "eval": {"metrics": [metric]} | ({"early_stopping": 0, "every": model["rounds"]} if "rounds" in model else {}),
    }
    return [f"--set={name}.{key}={json.dumps(value)}" for name, keys in sections.items() for key, value in keys.items()]


def hothouse(binary: Path, files: list[Path], job: Job) -> Any:
    """The run's JSON, from the job's rows as they were saved."""
    flags, device = flags_for(files, job.model), "cuda" if job.on_gpu else "cpu"
    with tempfile.TemporaryDirectory(dir=files[0].parent) as store:
        command = [str(binary), "train", str(files[0]), "--device", device, "--store", store, "--json"]
        threads = os.environ | dict.fromkeys(["RAYON_NUM_THREADS", "POLARS_MAX_THREADS"], str(job.threads))
        done = subprocess.run(command + flags, env=threads, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout)


def median(results: list[Result]) -> Result:
    prepare, train = (statistics.median(getattr(result, part) for result in results) for part in ("prepare", "train"))
    return Result(prepare, train, results[0].score)


def print_row(case: str, system: str, result: Result, ours: Result, peak: str = "") -> None:
    def seconds(theirs: float, own: float) -> str:
        return f"{theirs:.3f}" + ("" if result is ours else f" ({theirs / own:.1f}×)")

    times = [seconds(result.train, ours.train), seconds(result.prepare, ours.prepare)]
    print(f"| {' | '.join([case, system, *times, f'{result.score:.4f}', peak])} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"by default all: {', '.join(CASES)}")
    parser.add_argument("--binary", type=Path, default=Path("target/release/hothouse"))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--scale", type=float, default=1.0, help="the share of each workload's rows to make")
    parser.add_argument("--repeats", type=int, default=3, help="runs to take the median of")
    args = parser.parse_args()
    if unknown := [case for case in args.cases if case not in CASES]:
        parser.error(f"no case is called {unknown[0]}")

    with tempfile.TemporaryDirectory() as folder:

        @functools.lru_cache(1)
        def make(workload: str) -> tuple[Rows, Rows, list[Path]]:
            train, valid = WORKLOADS[workload].make(args.scale)
            return train, valid, [save(train, Path(folder, "train")), save(valid, Path(folder, "valid"))]

        print("| Case | System | Training, s | Preparing, s | Score | Peak, MiB |\n|---|---|--:|--:|--:|--:|")
        for case in args.cases or CASES:
            train, valid, files = make(case.partition("-")[0])
            job = Job(train, valid, CASES[case], args.device == "cuda", args.threads)
            runs = [hothouse(args.binary, files, job) for _ in range(args.repeats)]
            score = next(iter(runs[0]["metrics"]["valid"].values()))
            ours = median([Result(run["seconds"]["prepare"], run["seconds"]["train"], score) for run in runs])
            print_row(f"`{case}`", "Hothouse", ours, ours, f"{runs[0]['memory']['peak_bytes'] >> 20:,}")
            for peer in peers.installed(job):
                print_row("", peer.__name__, median([peer(job) for _ in range(args.repeats)]), ours)


if __name__ == "__main__":
    main()
