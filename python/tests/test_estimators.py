"""Tests of the scikit-learn estimators, `Classifier` and `Regressor`."""

import pickle
from pathlib import Path
from typing import Any

import hothouse
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import QUICK_SETTINGS
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import check_estimator

WEIGHT_FAILURE_REASON = (
    "A weight is not a repeated row: weights are relative, and binning and the validation split count rows"
)
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": WEIGHT_FAILURE_REASON,
    "check_sample_weight_equivalence_on_sparse_data": WEIGHT_FAILURE_REASON,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator_class", [hothouse.Classifier, hothouse.Regressor])
def test_the_estimators_pass_scikit_learns_checks(estimator_class: Any) -> None:
    results = check_estimator(
        estimator_class(rounds=10, learning_rate=0.3), expected_failed_checks=EXPECTED_FAILURES, on_fail=None
    )
    assert [(result["check_name"], result["exception"]) for result in results if result["status"] == "failed"] == []


def test_fit_gives_the_same_model_as_train_and_stores_nothing(sales: pd.DataFrame, store: Path) -> None:
    X = sales.drop(columns="sold")
    estimator = hothouse.Regressor(**QUICK_SETTINGS).fit(X, sales["sold"])
    assert not store.exists()
    run = hothouse.train(sales, target="sold", **QUICK_SETTINGS)
    assert estimator.record_["model_hash"] == run.model_hash
    np.testing.assert_array_equal(estimator.predict(X), run.predict(X)["prediction"])
    np.testing.assert_array_equal(estimator.predict(pl.from_pandas(X)), estimator.predict(X))
    assert X.columns[estimator.feature_importances_.argmax()] == "price"


def test_an_estimator_stores_its_run_when_asked(sales: pd.DataFrame) -> None:
    estimator = hothouse.Regressor(store=True, **QUICK_SETTINGS).fit(sales[["price"]], sales["sold"])
    assert estimator.run_id_ == hothouse.load("last").id


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [-1, 5], list(range(0, 36, 3)), ["NA", "", "007"]])
def test_labels_come_back_as_they_were_given(labels: list[Any]) -> None:
    class_indices = np.arange(360) % len(labels)
    # The one feature is the class index plus a little noise, so the classes are separable.
    X, y = class_indices[:, None] + np.random.default_rng(0).random((360, 1)) / 2, np.array(labels)[class_indices]
    estimator = hothouse.Classifier(learning_rate=0.5, **QUICK_SETTINGS).fit(X, y)
    assert list(estimator.classes_) == sorted(labels)
    assert estimator.predict(X).dtype == y.dtype
    assert estimator.score(X, y) > 0.9


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("to_input", [np.asarray, lambda matrix: pd.DataFrame(matrix, columns=["a", "b", "c"])])
def test_predicting_rows_one_by_one_matches_predicting_them_together(dtype: Any, to_input: Any) -> None:
    matrix = np.random.default_rng(0).normal(size=(200, 3)).astype(dtype)
    y = matrix[:, 0] > matrix[:, 1]
    matrix[::7, 0], matrix[3, 1], matrix[5, 1] = np.nan, np.inf, 1e-30
    X = to_input(matrix)
    estimator = hothouse.Classifier(**QUICK_SETTINGS).fit(X, y)
    one_by_one = np.vstack([estimator.predict_proba(X[row : row + 1]) for row in range(200)])
    np.testing.assert_array_equal(one_by_one, estimator.predict_proba(X))


def test_numeric_columns_are_marked_categorical_by_dtype_or_by_position() -> None:
    codes = np.random.default_rng(0).integers(0, 4, 200)
    y = np.isin(codes, [1, 2]) + codes / 100
    by_dtype = hothouse.Regressor(**QUICK_SETTINGS).fit(pd.DataFrame({"code": pd.Categorical(codes)}), y)
    by_position = hothouse.Regressor(categorical=[0], **QUICK_SETTINGS).fit(codes[:, None], y)
    as_numbers = hothouse.Regressor(**QUICK_SETTINGS).fit(codes[:, None], y)
    assert by_dtype.record_["model_hash"] == by_position.record_["model_hash"] != as_numbers.record_["model_hash"]


def test_any_setting_can_be_searched_and_pickled(sales: pd.DataFrame) -> None:
    X, y = sales[["price", "shop"]], sales["sold"]
    search = GridSearchCV(hothouse.Regressor(subsample=0.9, **QUICK_SETTINGS), {"l2": [1, 1e6]}, cv=2).fit(X, y)
    assert search.best_params_ == {"l2": 1}
    assert clone(search.best_estimator_).get_params()["subsample"] == 0.9
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))
    with pytest.raises(ValueError, match="max_dept"):
        hothouse.Regressor().set_params(max_dept=2)


def test_cross_validating_a_sparse_pipeline_works_in_worker_processes(sales: pd.DataFrame) -> None:
    pipeline = make_pipeline(OneHotEncoder(), hothouse.Classifier(**QUICK_SETTINGS))
    accuracies = cross_val_score(pipeline, sales[["shop"]], sales["shop"] == "NA", cv=2, n_jobs=2)
    assert list(accuracies) == [1, 1]


def test_eval_set_and_class_weights_use_the_callers_labels(sales: pd.DataFrame) -> None:
    X, y = sales[["price"]], np.where(sales["sold"] > 36, "high", "low")
    unweighted, weighted = (
        hothouse.Classifier(class_weight=weights, early_stopping=0, **QUICK_SETTINGS).fit(
            X[:250], y[:250], eval_set=(X[250:], y[250:])
        )
        for weights in (None, {"high": 20})
    )
    assert unweighted.record_["metrics"]["valid"]["logloss"] > 0
    # The classes are sorted, so column 0 is "high".
    assert weighted.predict_proba(X)[:, 0].mean() > unweighted.predict_proba(X)[:, 0].mean()
