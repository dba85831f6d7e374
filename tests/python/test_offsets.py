"""With an offset, Hothouse scores as XGBoost does with `base_margin`, and so does the exported Python scorer."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import metrics
from test_xgboost import assert_same_predictions, export, hothouse, hothouse_predictions, train

FEATURES = ["a", "b", "c"]
ROWS = 4000
ROWS_PER_QUERY = 10
COMMON_PARAMETERS = {"max_depth": 3, "learning_rate": 0.3, "reg_lambda": 1, "min_child_weight": 1}
NO_RANDOMNESS = {"subsample": 1, "colsample": 1, "random_strength": 0, "random_thresholds": "false"}


def ndcg(grades: Any, scores: Any) -> float:
    return float(metrics.ndcg_score(2 ** grades.reshape(-1, ROWS_PER_QUERY) - 1, scores.reshape(-1, ROWS_PER_QUERY)))


@dataclass(frozen=True)
class Case:
    """One objective's test. `metric` is Hothouse's name for the metric, and `compute_metric` scores XGBoost."""

    target: str
    metric: str
    compute_metric: Callable[[Any, Any], float]
    xgboost_parameters: dict[str, Any]
    settings: list[str] = field(default_factory=list)


CASES = {
    "squared_error": Case("y", "rmse", metrics.root_mean_squared_error, {"objective": "reg:squarederror"}),
    "absolute_error": Case("y", "mae", metrics.mean_absolute_error, {"objective": "reg:absoluteerror"}),
    "huber": Case(
        "y",
        "mae",
        metrics.mean_absolute_error,
        {"objective": "reg:pseudohubererror", "huber_slope": 2},
        ["model.huber_delta=2"],
    ),
    "quantile": Case(
        "y",
        "pinball",
        partial(metrics.mean_pinball_loss, alpha=0.8),
        {"objective": "reg:quantileerror", "quantile_alpha": 0.8},
        ["model.quantile=0.8"],
    ),
    "poisson": Case("count", "deviance", metrics.mean_poisson_deviance, {"objective": "count:poisson"}),
    "gamma": Case("amount", "deviance", metrics.mean_gamma_deviance, {"objective": "reg:gamma"}),
    "tweedie": Case(
        "cost", "deviance", partial(metrics.mean_tweedie_deviance, power=1.5), {"objective": "reg:tweedie"}
    ),
    "logistic": Case("late", "logloss", metrics.log_loss, {"objective": "binary:logistic"}),
    "softmax": Case("kind", "logloss", metrics.log_loss, {"objective": "multi:softprob", "num_class": 3}),
    "lambdarank": Case("grade", "ndcg@10", ndcg, {"objective": "rank:ndcg"}, ["data.query=query"]),
}


def table(seed: int) -> pd.DataFrame:
    """The features, an offset for each of three classes (`m0` to `m2`), and a target for every objective."""
    random = np.random.default_rng(seed)
    a, b, c = random.integers(-4, 5, (3, ROWS)) / 4
    offsets = random.normal(size=(ROWS, 3))
    class_margins = offsets + np.column_stack([a + b * c, b - a, c])
    margin = class_margins[:, 0]
    y, count = margin + random.normal(size=ROWS), random.poisson(np.exp(margin))
    return pd.DataFrame({"a": a, "b": b, "c": c, "m0": offsets[:, 0], "m1": offsets[:, 1], "m2": offsets[:, 2]}).assign(
        y=y,
        count=count,
        amount=np.exp(margin) * random.gamma(2, 0.5, ROWS),
        cost=count * random.gamma(2, 0.5, ROWS),
        late=(margin + random.logistic(size=ROWS) > 0).astype(int),
        kind=(class_margins + random.gumbel(size=(ROWS, 3))).argmax(axis=1),
        grade=np.digitize(y, [-1.5, 0, 1.5]),
        query=np.arange(ROWS) // ROWS_PER_QUERY,
    )


@pytest.mark.parametrize("objective", CASES)
def test_an_offset_scores_like_xgboosts_base_margin(tmp_path: Path, objective: str) -> None:
    case = CASES[objective]
    offset_columns = ["m0", "m1", "m2"] if objective == "softmax" else ["m0"]
    query_columns = ["query"] if objective == "lambdarank" else []
    frames = {"train.csv": table(0), "new.csv": table(1)}
    for name, frame in frames.items():
        frame[[*FEATURES, *offset_columns, *query_columns, case.target]].to_csv(tmp_path / name, index=False)
    settings = [
        f"model.{key}={value}" for key, value in {"objective": objective, **COMMON_PARAMETERS, **NO_RANDOMNESS}.items()
    ]
    settings += [f"data.base_margin={','.join(offset_columns)}", "split.method=none", *case.settings]
    train(tmp_path, "train.csv", case.target, *settings)
    score = json.loads(hothouse(tmp_path, "evaluate", "last", "new.csv", "--json"))["metrics"][case.metric]

    training_rows, new_rows = (
        xgboost.DMatrix(
            rows[FEATURES],
            rows[case.target],
            base_margin=rows[offset_columns],
            qid=rows["query"] if query_columns else None,
        )
        for rows in frames.values()
    )
    # XGBoost gets the same 25 rounds that `train` gives Hothouse.
    booster = xgboost.train({"nthread": 1, **COMMON_PARAMETERS, **case.xgboost_parameters}, training_rows, 25)
    assert score == pytest.approx(case.compute_metric(new_rows.get_label(), booster.predict(new_rows)), rel=0.01)

    scorer, warnings = export(tmp_path)
    found = scorer.predict(scorer.read(tmp_path / "new.csv"), contributions=True)
    assert_same_predictions(
        hothouse_predictions(tmp_path, "new.csv"), found, has_log_link=objective in ("poisson", "gamma", "tweedie")
    )
    assert any("base_margin" in warning for warning in warnings)
