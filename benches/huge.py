"""Check the users whose factors lie past the 2^31st value of their matrix, on the `huge` log.

    pip install numpy pandas pyarrow scipy
    cargo build --release && python benches/huge.py als|bpr

ALS's users are compared with an exact solve against the model's items, and BPR's must rank their own items above
random ones. The first users stand beside them. It takes 30 GB in --folder, and exits 1 if a check fails.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from cases import CASES, Case
from command import Hothouse
from data_folder import DataFolder, kept_or_temporary
from printing import heading, row
from scores import Lookup, saved_factors

USERS = 1000
CHECKED = {"als": CASES["huge-als128"].but(rounds=15), "bpr": CASES["huge-bpr127"].but(rounds=50, negatives="uniform")}
FARTHEST, LEAST_AUC = 0.1, 0.8


def solve_error(case: Case, pairs: pd.DataFrame, users: Lookup, items: Lookup, all_items: Any) -> float:
    """The median distance from a user's exact solution, as a share of its length."""
    vectors = items(all_items)
    base = (vectors.T @ vectors).astype(np.float64) + case.model["l2"] * np.eye(vectors.shape[1])
    errors = []
    for _, own in pairs.groupby("user"):
        fixed, confidence = items(own["item"].to_numpy()), case.model["alpha"] * own["count"].to_numpy()
        exact = np.linalg.solve(base + (fixed.T * (confidence - 1)) @ fixed, fixed.T @ confidence)
        errors.append(np.linalg.norm(users(own["user"].to_numpy()[:1])[0] - exact) / np.linalg.norm(exact))
    return float(np.median(errors))


def own_above_random(pairs: pd.DataFrame, users: Lookup, items: Lookup, all_items: Any) -> float:
    gaps = items(pairs["item"].to_numpy()) - items(np.random.default_rng(0).choice(all_items, len(pairs)))
    return float(np.mean(np.einsum("ij,ij->i", users(pairs["user"].to_numpy()), gaps) > 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=CHECKED)
    parser.add_argument("--binary", type=Path, default=Path("target/release/hothouse"))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--scale", type=float, default=1.0, help="the share of the users to make")
    parser.add_argument("--folder", type=Path, help="keeps the data for later commands, as in /dev/shm/bench")
    args = parser.parse_args()
    case = CHECKED[args.kind]
    with kept_or_temporary(args.folder) as folder, tempfile.TemporaryDirectory(prefix="store-", dir=folder) as store:
        data = DataFolder(folder, args.scale)
        data.provide([case])
        hothouse = Hothouse(args.binary.resolve(), Path(store), args.device, len(os.sched_getaffinity(0)))
        run = hothouse.run("train", case, data.of(case))
        if run.code:
            raise SystemExit(run.notes)
        users, items = saved_factors(hothouse.file("model.safetensors"))
        file, count = data.of(case) / "train.parquet", run.json["users"]
        all_items = np.unique(pd.read_parquet(file, columns=["item"])["item"].unique())
        heading("Users", "Their first value", "Distance from an exact solve" if args.kind == "als" else "AUC")
        holds = []
        for first in (0, count - USERS):
            pairs = pd.read_parquet(file, filters=[("user", ">=", first), ("user", "<", first + USERS)])
            if args.kind == "als":
                holds.append((figure := solve_error(case, pairs, users, items, all_items)) < FARTHEST)
            else:
                holds.append((figure := own_above_random(pairs, users, items, all_items)) > LEAST_AUC)
            row(f"From {first:,}", f"{first * 128:,}", f"{figure:.4f}")
        began, last = time.perf_counter(), str(pairs["user"].max())
        command = [str(hothouse.binary), "recommend", "last", "--user", last, "--store", store]
        listed = subprocess.run(command, capture_output=True, check=True).stdout.count(b"\n") - 1
        print(f"\nRecommending {listed} items to the last user took {time.perf_counter() - began:.2f} s")
        raise SystemExit(0 if all(holds) else 1)


if __name__ == "__main__":
    main()
