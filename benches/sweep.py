"""Time a sweep on the flights table, and then the same configs through XGBoost on the same device.

    pip install pandas pyarrow xgboost
    cargo build --release && python benches/sweep.py

Both read the same two Parquet files, score the validation rows every round and stop early by the same rule.
Hothouse's time is its whole process: starting CUDA, reading, binning, training, and saving every trial's model.
XGBoost's time starts after its import, covers the same steps but saves nothing, and reuses one QuantileDMatrix.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xgboost as xgb
from tree_peers import check_device

TARGET = "arr_delay"
# The full nycflights13 table has these columns. The first two leak the target, and the last repeats other columns.
DROPPED_COLUMNS = ["arr_time", "air_time", "time_hour"]
EARLY_STOPPING_ROUNDS = 50

CONFIG = """
[data]
path = "train.parquet"
valid = "valid.parquet"
target = "{target}"

[model]
rounds = {rounds}
max_bins = 256

[eval]
metrics = ["rmse"]
early_stopping = {early_stopping}

[sweep]
method = "random"
trials = {trials}

[sweep.values]
"model.max_depth" = [4, 6, 8]
"model.learning_rate" = {{ log = [0.01, 0.3] }}
"model.l2" = {{ log = [0.1, 10] }}
"model.subsample" = {{ range = [0.6, 1.0] }}
"model.colsample" = {{ range = [0.6, 1.0] }}
"""
# XGBoost's name for each setting that the sweep varies.
XGBOOST_NAMES = {
    "model.max_depth": "max_depth",
    "model.learning_rate": "learning_rate",
    "model.l2": "reg_lambda",
    "model.subsample": "subsample",
    "model.colsample": "colsample_bytree",
}


def write_splits(data: Path, folder: Path) -> None:
    """Holds out a seeded fifth of the rows that have a target. Text becomes categories that both files share."""
    frame = pd.read_parquet(data).drop(columns=DROPPED_COLUMNS, errors="ignore").dropna(subset=[TARGET])
    text_columns = [name for name in frame.columns if not pd.api.types.is_numeric_dtype(frame[name])]
    frame = frame.astype(dict.fromkeys(text_columns, "category"))
    is_validation_row = np.random.default_rng(0).random(len(frame)) < 0.2
    frame[~is_validation_row].to_parquet(folder / "train.parquet", index=False)
    frame[is_validation_row].to_parquet(folder / "valid.parquet", index=False)


def time_hothouse(binary: Path, config: Path, device: str) -> tuple[float, list[Any]]:
    """Returns the seconds that the sweep took, and its trials in order of their numbers."""
    command = [str(binary), "sweep", str(config), "--device", device, "--store", str(config.parent / "store"), "--json"]
    # The `plain` preset turns off Hothouse's automatic defaults, so that the trials are comparable with XGBoost's.
    command += ["--preset", "plain"]
    start_time = time.perf_counter()
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - start_time
    if process.returncode:
        raise SystemExit(process.stderr)
    return seconds, sorted(json.loads(process.stdout), key=lambda trial: trial["trial"])


def time_xgboost(folder: Path, trials: list[Any], device: str, rounds: int) -> tuple[float, int, float]:
    """Trains with each trial's settings. Returns the seconds, the total rounds trained, and the best RMSE."""
    start_time = time.perf_counter()
    train, valid = (pd.read_parquet(folder / f"{split_name}.parquet") for split_name in ("train", "valid"))
    category_dtypes = train.select_dtypes("category").dtypes.to_dict()
    train_matrix = xgb.QuantileDMatrix(train.drop(columns=TARGET), train[TARGET], enable_categorical=True, max_bin=256)
    valid_features = valid.astype(category_dtypes).drop(columns=TARGET)
    eval_sets = [
        (
            xgb.QuantileDMatrix(valid_features, valid[TARGET], enable_categorical=True, max_bin=256, ref=train_matrix),
            "valid",
        )
    ]
    total_rounds, best_rmse = 0, float("inf")
    for trial in trials:
        settings = {XGBOOST_NAMES[key]: value for key, value in trial["values"].items()}
        settings |= {"device": device, "objective": "reg:squarederror", "eval_metric": "rmse", "max_bin": 256}
        booster = xgb.train(
            settings,
            train_matrix,
            rounds,
            evals=eval_sets,
            early_stopping_rounds=EARLY_STOPPING_ROUNDS,
            verbose_eval=False,
        )
        check_device(booster, device)
        total_rounds, best_rmse = total_rounds + booster.num_boosted_rounds(), min(best_rmse, booster.best_score)
    return time.perf_counter() - start_time, total_rounds, best_rmse


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--binary", type=Path, default=Path("target/release/hothouse"))
    parser.add_argument("--data", type=Path, default=Path(__file__).parent.parent / "assets/flights.parquet")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=500)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary_folder:
        folder = Path(temporary_folder)
        write_splits(args.data, folder)
        config = folder / "sweep.toml"
        config.write_text(
            CONFIG.format(target=TARGET, rounds=args.rounds, early_stopping=EARLY_STOPPING_ROUNDS, trials=args.trials)
        )
        hothouse_seconds, trials = time_hothouse(args.binary, config, args.device)
        if failed_trials := [trial for trial in trials if trial["status"] != "finished"]:
            raise SystemExit(f"trial {failed_trials[0]['trial']} did not finish: {failed_trials[0].get('error')}")
        total_rounds = sum(trial["rounds"] for trial in trials)
        best_rmse = min(trial["metrics"]["valid"]["rmse"] for trial in trials)
        boosting_seconds = sum(trial["seconds"]["train"] + trial["seconds"]["evaluate"] for trial in trials)
        print(
            f"{len(trials)} trials on {trials[0]['device_name']}; Hothouse spent {boosting_seconds:.2f} s in rounds\n"
        )
        print("| | Seconds | Rounds | Best RMSE |\n|---|--:|--:|--:|")
        print(f"| Hothouse | {hothouse_seconds:.2f} | {total_rounds:,} | {best_rmse:.3f} |", flush=True)
        xgboost_seconds, total_rounds, best_rmse = time_xgboost(folder, trials, args.device, args.rounds)
        print(f"| XGBoost {xgb.__version__} | {xgboost_seconds:.2f} | {total_rounds:,} | {best_rmse:.3f} |")
        print(f"\nHothouse finished {xgboost_seconds / hothouse_seconds:.1f}× sooner")


if __name__ == "__main__":
    main()
