"""Times the scikit-learn estimator beside XGBoost's, from a pandas frame in memory.

    pip install target/wheels/hothouse-*.whl pandas scikit-learn xgboost
    python benches/python_speed.py [--device cpu] [--scale 0.1]

It measures a first and a second small fit, `fit` plus `predict` on the 10-million-row workload `tall`, and
predicting one row.
"""

import argparse
import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any

import hothouse
import numpy as np
import xgboost
from sklearn.metrics import log_loss
from workloads import WORKLOADS, Table

SMALL_ROWS = 1000
SMALL_ROUNDS = 20
DEPTH = 8


def time_call(function: Callable[..., object], *arguments: Any) -> float:
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time


def estimators(device: str, rounds: int) -> dict[str, Any]:
    """Both train on every row, with the same settings. The `plain` preset turns off Hothouse's automatic defaults."""
    common_settings: dict[str, Any] = {"learning_rate": 0.1, "max_depth": DEPTH, "device": device}
    return {
        "Hothouse": hothouse.Classifier(preset="plain", rounds=rounds, split_method="none", **common_settings),
        "XGBoost": xgboost.XGBClassifier(n_estimators=rounds, **common_settings),
    }


def time_small_fits(device: str, X: Any, y: Any) -> None:
    """Call this before any other fit, so that the time of its first fit includes starting CUDA."""
    for name, estimator in estimators(device, SMALL_ROUNDS).items():
        first, *later_fits = [time_call(estimator.fit, X[:SMALL_ROWS], y[:SMALL_ROWS]) for _ in range(6)]
        print(f"{name:9} small fit: first {first:.3f} s, second {later_fits[0]:.3f} s, fastest {min(later_fits):.3f} s")


def time_large_fits(estimators_by_name: dict[str, Any], X: Any, y: Any, valid: Any, repeats: int) -> None:
    totals = {}
    for name, estimator in estimators_by_name.items():
        times = [(time_call(estimator.fit, X, y), time_call(estimator.predict, X)) for _ in range(repeats)]
        fit_seconds, predict_seconds = (statistics.median(seconds) for seconds in zip(*times, strict=True))
        loss = log_loss(valid["y"], estimator.predict_proba(valid.drop(columns="y")))
        times_text = f"fit {fit_seconds:.2f} s, predict {predict_seconds:.2f} s"
        print(f"{name:9} {len(X):,} rows: {times_text}, validation loss {loss:.4f}")
        totals[name] = fit_seconds + predict_seconds
    print(f"Hothouse's own times: {estimators_by_name['Hothouse'].record_['seconds']}")
    print(f"fit plus predict is {totals['XGBoost'] / totals['Hothouse']:.1f} times as fast (the aim is 5)")


def time_single_row_prediction(estimators_by_name: dict[str, Any], X: Any) -> None:
    booster = estimators_by_name["XGBoost"].get_booster()
    booster.set_param({"device": "cpu"})  # This is XGBoost's quickest way to predict a row in host memory.
    for container_name, row in [("a frame", X[:1]), ("an array", np.ascontiguousarray(X[:1]))]:
        hothouse_micros, xgboost_micros = (
            statistics.median(time_call(predict, row) for _ in range(500)) * 1e6
            for predict in (estimators_by_name["Hothouse"].predict_proba, booster.inplace_predict)
        )
        print(
            f"one row as {container_name}: Hothouse {hothouse_micros:.0f} µs, inplace_predict {xgboost_micros:.0f} µs"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--scale", type=float, default=1.0, help="the fraction of tall's 10 million rows")
    parser.add_argument("--rounds", type=int, default=500)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    tall = WORKLOADS["tall"]
    assert isinstance(tall, Table)
    train, valid = tall.make(options.scale)
    X, y = train.drop(columns="y"), train["y"]
    time_small_fits(options.device, X, y)
    estimators_by_name = estimators(options.device, options.rounds)
    time_large_fits(estimators_by_name, X, y, valid, options.repeats)
    time_single_row_prediction(estimators_by_name, X)


if __name__ == "__main__":
    main()
