"""scikit-learn reproduces a run's reported metrics from its held-out predictions.

HOTHOUSE=target/debug/hothouse pytest tests/python
"""

import io
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

HOTHOUSE = Path(os.environ["HOTHOUSE"]).resolve()
ROWS = 300
TARGETS = ["amount", "late", "kind", "count"]


def hothouse(folder: Path, *arguments: str) -> str:
    command = [str(HOTHOUSE), "--store", "store", *arguments]
    process = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    return process.stdout


def table() -> pd.DataFrame:
    random = np.random.default_rng(0)
    x, colour, years = random.normal(size=ROWS), random.integers(0, 3, ROWS), random.uniform(0.5, 2, ROWS)
    noisy = x + (colour == 1) + random.normal(size=ROWS) / 2
    return pd.DataFrame(
        {
            "x": x,
            "colour": np.array(["red", "green", "blue"])[colour],
            "weight": random.uniform(0.5, 3, ROWS),
            "years": years,
            "amount": 1000 + 10 * noisy,
            "late": np.where(noisy > 0.8, "yes", "no"),
            "kind": np.array(["a", "b", "c"])[np.digitize(noisy, [-0.3, 0.6])],
            "count": random.poisson(years * np.exp(x / 2)),
        }
    )


def sklearn_score(metric: str, rows: pd.DataFrame) -> float:
    actual, predicted, weights = rows["actual"], rows["prediction"], rows["weight"]
    probabilities = rows[sorted(name for name in rows.columns if name.startswith("probability_"))]
    scorers = {
        "rmse": lambda: metrics.root_mean_squared_error(actual, predicted, sample_weight=weights),
        "mae": lambda: metrics.mean_absolute_error(actual, predicted, sample_weight=weights),
        "deviance": lambda: metrics.mean_poisson_deviance(actual, predicted, sample_weight=weights),
        "logloss": lambda: metrics.log_loss(actual, probabilities, sample_weight=weights),
        "accuracy": lambda: metrics.accuracy_score(actual, predicted, sample_weight=weights),
        "auc": lambda: metrics.roc_auc_score(actual, rows["probability_yes"], sample_weight=weights),
    }
    return float(scorers[metric]())


@pytest.mark.parametrize("split_settings", [[], ["split.test=0.2"]], ids=["folds", "test set"])
@pytest.mark.parametrize(
    ("target", "settings"),
    [
        ("amount", ["eval.metrics=rmse,mae"]),
        ("late", ["eval.metrics=logloss,auc,accuracy"]),
        ("kind", ["eval.metrics=logloss,accuracy"]),
        ("count", ["eval.metrics=deviance", "data.exposure=years"]),
    ],
)
def test_the_reported_metrics_follow_from_the_held_out_predictions(
    tmp_path: Path, target: str, settings: list[str], split_settings: list[str]
) -> None:
    table().drop(columns=[name for name in TARGETS if name != target]).to_csv(tmp_path / "table.csv", index=False)
    assignments = [*settings, *split_settings, "data.weight=weight", "model.learning_rate=0.3", "model.final_seeds=2"]
    flags = [word for assignment in assignments for word in ["--set", assignment]]
    run = json.loads(hothouse(tmp_path, "train", "table.csv", "--target", target, "--device", "cpu", "--json", *flags))
    rows = pd.read_csv(io.StringIO(hothouse(tmp_path, "predict", "last", "--held-out", "--keep", "weight")))

    # Each entry pairs the scores that the run reported with the rows that they were measured on.
    reported = [(run["metrics"]["valid"], rows[rows["part"] == "valid"])]
    has_test_set = bool(split_settings)
    if has_test_set:
        reported.append((run["metrics"]["test"], rows[rows["part"] == "test"]))
    else:
        assert list(rows["row"]) == list(range(1, ROWS + 1))
        reported += [(fold["metrics"]["valid"], rows[rows["fold"] == fold["fold"]]) for fold in run["folds"]]
    for scores, scored_rows in reported:
        assert scores == pytest.approx({metric: sklearn_score(metric, scored_rows) for metric in scores}, rel=1e-5)
