"""Check for 32-bit index overflow, with the users whose factors lie past value 2^31 of the factor matrix.

    pip install numpy pandas pyarrow scipy
    cargo build --release && python benches/huge.py als|bpr

It trains on the `huge` workload. For ALS, each user's factors are compared with an exact solve against the model's item
factors. For BPR, users must rank their own items above random ones. The first users are checked too, for comparison.
The script needs 30 GB in --folder, and exits 1 if a check fails.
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
from data_folder import DataFolder, given_or_temporary_folder
from printing import print_heading, print_row
from scores import FactorLookup, saved_factors

# This many users are checked at each end of the factor matrix.
CHECKED_USERS = 1000
CASES_BY_KIND = {
    "als": CASES["huge-als128"].with_model(rounds=15),
    "bpr": CASES["huge-bpr127"].with_model(rounds=50, negatives="uniform"),
}
MAX_SOLVE_ERROR, MIN_AUC = 0.1, 0.8
# ALS has 128 factors, and BPR has 127 and a bias.
VALUES_PER_USER = 128


def solve_error(
    case: Case, pairs: pd.DataFrame, user_factors: FactorLookup, item_factors: FactorLookup, all_item_ids: Any
) -> float:
    """The median distance of a user's factors from the exact ALS solution, relative to that solution's norm."""
    all_item_vectors = item_factors(all_item_ids)
    gram = (all_item_vectors.T @ all_item_vectors).astype(np.float64)
    regularised_gram = gram + case.model["l2"] * np.eye(len(gram))
    errors = []
    for _, user_pairs in pairs.groupby("user"):
        item_vectors = item_factors(user_pairs["item"].to_numpy())
        confidence = case.model["alpha"] * user_pairs["count"].to_numpy()
        exact = np.linalg.solve(
            regularised_gram + (item_vectors.T * (confidence - 1)) @ item_vectors, item_vectors.T @ confidence
        )
        trained = user_factors(user_pairs["user"].to_numpy()[:1])[0]
        errors.append(np.linalg.norm(trained - exact) / np.linalg.norm(exact))
    return float(np.median(errors))


def auc_against_random_items(
    pairs: pd.DataFrame, user_factors: FactorLookup, item_factors: FactorLookup, all_item_ids: Any
) -> float:
    random_item_ids = np.random.default_rng(0).choice(all_item_ids, len(pairs))
    differences = item_factors(pairs["item"].to_numpy()) - item_factors(random_item_ids)
    return float(np.mean(np.einsum("ij,ij->i", user_factors(pairs["user"].to_numpy()), differences) > 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=CASES_BY_KIND)
    parser.add_argument("--binary", type=Path, default=Path("target/release/hothouse"))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--scale", type=float, default=1.0, help="the fraction of the users to generate")
    parser.add_argument("--folder", type=Path, help="keeps the data for later commands, as in /dev/shm/bench")
    args = parser.parse_args()
    case = CASES_BY_KIND[args.kind]
    with (
        given_or_temporary_folder(args.folder) as folder,
        tempfile.TemporaryDirectory(prefix="store-", dir=folder) as store,
    ):
        data = DataFolder(folder, args.scale)
        data.write_missing([case])
        hothouse = Hothouse(args.binary.resolve(), Path(store), args.device, len(os.sched_getaffinity(0)))
        run = hothouse.run_case("train", case, data.folder_of(case))
        if run.exit_code:
            raise SystemExit(run.stderr)
        user_factors, item_factors = saved_factors(hothouse.last_run_file("model.safetensors"))
        file, user_count = data.folder_of(case) / "train.parquet", run.json["users"]
        all_item_ids = np.unique(pd.read_parquet(file, columns=["item"])["item"].unique())
        print_heading("Users", "Their first value", "Distance from an exact solve" if args.kind == "als" else "AUC")
        checks_passed = []
        for first_user in (0, user_count - CHECKED_USERS):
            pairs = pd.read_parquet(
                file, filters=[("user", ">=", first_user), ("user", "<", first_user + CHECKED_USERS)]
            )
            if args.kind == "als":
                error_or_auc = solve_error(case, pairs, user_factors, item_factors, all_item_ids)
                checks_passed.append(error_or_auc < MAX_SOLVE_ERROR)
            else:
                error_or_auc = auc_against_random_items(pairs, user_factors, item_factors, all_item_ids)
                checks_passed.append(error_or_auc > MIN_AUC)
            first_value_index = first_user * VALUES_PER_USER
            print_row(f"From {first_user:,}", f"{first_value_index:,}", f"{error_or_auc:.4f}")
        # `pairs` now holds the last users' interactions. In the command, "last" means the store's most recent run.
        start_time, last_user = time.perf_counter(), str(pairs["user"].max())
        command = [str(hothouse.binary), "recommend", "last", "--user", last_user, "--store", store]
        # The output's first line is a header.
        item_count = subprocess.run(command, capture_output=True, check=True).stdout.count(b"\n") - 1
        print(f"\nRecommending {item_count} items to the last user took {time.perf_counter() - start_time:.2f} s")
        raise SystemExit(0 if all(checks_passed) else 1)


if __name__ == "__main__":
    main()
