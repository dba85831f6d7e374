"""Time Hothouse beside XGBoost and implicit, on the same rows and settings, and print a table.

    pip install numpy pandas pyarrow scipy xgboost implicit
    cargo build --release && python benches/compare.py [CASE...]

A peer that is not installed is left out. Times are of training alone, with no evaluation inside.
"""

import argparse
import functools
import importlib.util
import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
import peers
from peers import Settings
from workloads import WORKLOADS


def trees(objective: str, rounds: int, depth: int, leaves: int = 0) -> Settings:
    return {"objective": objective, "rounds": rounds, "learning_rate": 0.1, "max_depth": depth, "max_leaves": leaves}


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
    "movies-als64": als(64, 15),
    "movies-als128": als(128, 15),
    "movies-als256": als(256, 15),
    "movies-bpr127": bpr(30),
    "music-als128": als(128, 15),
    "music-bpr127": bpr(30),
    "huge-als128": als(128, 3),
    "huge-bpr127": bpr(3),
}


def hothouse(binary: Path, folder: Path, model: Settings, device: str) -> Any:
    """The run's JSON, from training on the two files in `folder`."""
    if "kind" in model:
        roles, metric = {"user": "user", "item": "item", "value": "count", "value_transform": "raw"}, "ndcg@10"
    else:
        roles, metric = {"target": "y"}, "rmse" if model["objective"] == "squared_error" else "logloss"
    sections: dict[str, Settings] = {
        "data": {"valid": str(folder / "valid.parquet"), **roles},
        "model": model,
        "eval": {"metrics": [metric], "early_stopping": 0, "every": model["rounds"]},
    }
    flags = [
        f"--set={name}.{key}={json.dumps(value)}" for name, keys in sections.items() for key, value in keys.items()
    ]
    with tempfile.TemporaryDirectory(dir=folder) as store:
        command = [str(binary), "train", str(folder / "train.parquet"), "--device", device, "--store", store, "--json"]
        done = subprocess.run(command + flags, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"by default all: {', '.join(CASES)}")
    parser.add_argument("--binary", type=Path, default=Path("target/release/hothouse"))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--scale", type=float, default=1.0, help="the share of each workload's rows to make")
    parser.add_argument("--repeats", type=int, default=3, help="runs to take the median of")
    args = parser.parse_args()
    if unknown := [case for case in args.cases if case not in CASES]:
        parser.error(f"no case is called {unknown[0]}")

    with tempfile.TemporaryDirectory() as folder:

        @functools.lru_cache(1)
        def make(workload: str) -> tuple[pd.DataFrame, pd.DataFrame]:
            train, valid = WORKLOADS[workload].make(args.scale)
            train.to_parquet(Path(folder, "train.parquet"), index=False, use_dictionary=False)
            valid.to_parquet(Path(folder, "valid.parquet"), index=False, use_dictionary=False)
            return train, valid

        print("| Case | Hothouse, s | Peer, s | Faster by | Hothouse's score | Peer's score | Peak, MiB |")
        print("|---|--:|--:|--:|--:|--:|--:|")
        for case in args.cases or CASES:
            model, frames = CASES[case], make(case.partition("-")[0])
            runs = [hothouse(args.binary, Path(folder), model, args.device) for _ in range(args.repeats)]
            ours = statistics.median(run["seconds"]["train"] for run in runs)
            score = next(iter(runs[0]["metrics"]["valid"].values()))
            cells = [
                f"`{case}`",
                f"{ours:.3f}",
                "",
                "",
                f"{score:.4f}",
                "",
                f"{runs[0]['memory']['peak_bytes'] >> 20:,}",
            ]
            peer = peers.implicit if "kind" in model else peers.xgboost
            if importlib.util.find_spec(peer.__name__):
                results = [peer(*frames, model, args.device == "cuda") for _ in range(args.repeats)]
                theirs = statistics.median(seconds for seconds, _ in results)
                cells[2], cells[3], cells[5] = f"{theirs:.3f}", f"{theirs / ours:.1f}×", f"{results[0][1]:.4f}"
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
