"""Real XGBoost loads each export and, from the raw file, gives Hothouse's predictions and SHAP values.

An export includes the scorer: a Python script that turns raw columns into the features of the model.

HOTHOUSE=target/debug/hothouse pytest tests/python
"""

import io
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pytest
import xgboost

HOTHOUSE = Path(os.environ["HOTHOUSE"]).resolve()
TOLERANCE = 1e-5
# Turns off the features that are learned from the training rows, such as target statistics.
NO_FITTED_FEATURES = ["features.statistics=false", "data.text=[]"]
FEATURES = ["x", "tenths", "whole", "large", "when", "flag", "colour", "shop"]
# The last two are `years` (a weight or an exposure) and `query`. The others are targets.
NON_FEATURE_COLUMNS = ["y", "count", "amount", "cost", "late", "kind", "grade", "years", "query"]


def table(seed: int, rows: int) -> pd.DataFrame:
    """Has every type of column, each with missing values, and a target for every objective."""
    random = np.random.default_rng(seed)
    x, tenths, whole = random.normal(size=rows), random.integers(0, 30, rows), random.integers(-3, 9, rows)
    increment, hours, flag = random.integers(0, 9, rows), random.integers(0, 2000, rows), random.random(rows) < 0.4
    colour, shop = random.integers(0, 3, rows), random.integers(0, 40, rows)
    # The training table (seed 0) has only odd tenths, so other tables' even tenths lie exactly on split thresholds.
    tenths |= seed == 0
    frame = pd.DataFrame(
        {
            "x": x,
            "tenths": tenths / 10,
            "whole": pd.array(whole, "Int64"),
            "large": pd.array(increment + 2**60, "Int64"),
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(hours, "h"),
            "flag": pd.array(flag, "boolean"),
            "colour": np.array(["red", 'gr"ün', "青"])[colour],
            "shop": [f"shop {number}" for number in shop + seed],
        }
    )
    is_missing = random.random((rows, len(FEATURES))) < 0.1
    signal = (
        x * (whole > 2) + np.sin(tenths) + increment % 3 / 2 + hours / 2000 + hours // 24 % 7 / 6 + flag + np.cos(shop)
    )
    # Each feature shifts the signal by its own amount where it is missing.
    signal = (signal + (colour == 1) + is_missing @ np.linspace(-1, 1, len(FEATURES)) - 2) / 2
    noisy, years = signal + random.normal(size=rows) / 3, random.uniform(0.2, 2, rows)
    return frame.mask(is_missing).assign(
        y=100 + 10 * noisy,
        count=random.poisson(years * np.exp(signal)),
        amount=np.exp(noisy),
        cost=np.exp(noisy) * (random.random(rows) < 0.5),
        late=np.where(noisy > 0.8, "yes", "no"),
        kind=np.array(["low", "middle", "high"])[np.digitize(noisy, [-0.3, 0.4])],
        grade=np.digitize(noisy, [0, 0.5, 1]),
        years=years,
        query=np.arange(rows) // 12,
    )


def hothouse(folder: Path, *arguments: str) -> str:
    command = [str(HOTHOUSE), "--store", "store", *arguments]
    process = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    return process.stdout


def train(folder: Path, data: str, target: str, *settings: str) -> None:
    """Trains a Hothouse run on the file named `data`."""
    settings = ("model.rounds=25", "model.learning_rate=0.3", *settings)
    hothouse(
        folder, "train", data, "--target", target, "--device", "cpu", *(f"--set={setting}" for setting in settings)
    )


def train_on_table(folder: Path, target: str, *settings: str) -> None:
    """Trains on `table`, and saves other rows to predict as new.csv and new.parquet."""
    table(0, 2400).to_csv(folder / "train.csv", index=False)
    new = table(1, 400)
    new[new.columns[::-1]].to_csv(folder / "new.csv", index=False, na_rep="NA")
    new.astype({"x": "float32", "tenths": "float32"}).to_parquet(folder / "new.parquet")
    # Keep the target, and any column that a setting names, as `data.weight=years` does.
    dropped = [
        name
        for name in NON_FEATURE_COLUMNS
        if name != target and not any(setting.endswith(f"={name}") for setting in settings)
    ]
    train(folder, "train.csv", target, f"data.drop={','.join(dropped)}", *settings)


def export(folder: Path) -> tuple[Any, list[str]]:
    """Exports the last run to XGBoost's format, and returns its scorer and the export's warnings."""
    report = json.loads(hothouse(folder, "export", "last", "--format", "xgboost", "-o", "model.json", "--json"))
    return runpy.run_path(str(folder / report["scorer"]))["Scorer"](), report["warnings"]


def run_scorer(folder: Path, *arguments: str) -> str:
    command = [sys.executable, "model_scorer.py", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


def hothouse_predictions(folder: Path, data: str) -> pd.DataFrame:
    return pd.read_csv(io.StringIO(hothouse(folder, "predict", "last", data, "--contributions")))


def assert_same_predictions(expected: pd.DataFrame, found: pd.DataFrame, has_log_link: bool = False) -> None:
    shap_values = expected.filter(like="contribution_")
    largest_margin = shap_values.sum(axis=1).abs().max()
    assert shap_values.std().gt(0).sum() >= 3, "the model should use several features"
    for name in expected:
        if not pd.api.types.is_float_dtype(expected[name]) and name in found:
            assert expected[name].astype(str).tolist() == found[name].astype(str).tolist()
            continue
        # The scorer leaves out the SHAP values of features that no tree uses, which are zero.
        is_unused_feature = name in shap_values and name not in found
        expected_values, found_values = expected[name], 0 if is_unused_feature else found[name]
        if has_log_link and name == "prediction":
            expected_values, found_values = np.log(expected_values), np.log(found_values)
        assert np.abs(expected_values - found_values).to_numpy().max() <= TOLERANCE * largest_margin, name


@pytest.mark.parametrize(
    ("objective", "xgboost_objective", "target", "settings"),
    [
        ("squared_error", "reg:squarederror", "y", ["data.weight=years"]),
        ("absolute_error", "reg:absoluteerror", "y", []),
        ("huber", "reg:pseudohubererror", "y", []),
        ("quantile", "reg:quantileerror", "y", ["model.quantile=0.8"]),
        ("poisson", "count:poisson", "count", ["data.exposure=years"]),
        ("gamma", "reg:gamma", "amount", []),
        ("tweedie", "reg:tweedie", "cost", ["data.exposure=years"]),
        ("logistic", "binary:logistic", "late", ["model.max_leaves=40"]),
        ("softmax", "multi:softprob", "kind", []),
        ("lambdarank", "rank:ndcg", "grade", ["data.query=query"]),
    ],
)
def test_the_scorer_matches_predict_for_every_objective(
    tmp_path: Path, objective: str, xgboost_objective: str, target: str, settings: list[str]
) -> None:
    train_on_table(tmp_path, target, f"model.objective={objective}", *settings)
    scorer, warnings = export(tmp_path)
    booster = xgboost.Booster(model_file=tmp_path / "model.json")
    assert json.loads(booster.save_config())["learner"]["objective"]["name"] == xgboost_objective
    # XGBoost reads features as 32-bit floats, which cannot tell the values of `large` apart.
    assert "f32" in warnings[0] and '"large"' in warnings[0] and '"tenths"' not in warnings[0]
    assert {"large", "when", "shop", "tenths"} <= {feature["name"] for feature in scorer.features}
    for data in ["new.csv", "new.parquet"]:
        found = scorer.predict(scorer.read(tmp_path / data), contributions=True)
        assert_same_predictions(
            hothouse_predictions(tmp_path, data), found, has_log_link=objective in ["poisson", "gamma", "tweedie"]
        )


def test_simple_columns_need_no_scorer(tmp_path: Path) -> None:
    dropped = ["large", "when", *NON_FEATURE_COLUMNS[1:]]
    train_on_table(tmp_path, "y", f"data.drop={','.join(dropped)}", *NO_FITTED_FEATURES)
    scorer, warnings = export(tmp_path)
    rows = table(1, 400)[scorer.booster.feature_names].astype({"whole": float, "flag": float})
    for feature in (feature for feature in scorer.features if feature["type"] == "category"):
        column = rows[feature["name"]]
        rows[feature["name"]] = pd.Categorical(column.where(column.isin(feature["categories"])), feature["categories"])
    found = scorer.booster.predict(xgboost.DMatrix(rows, enable_categorical=True))
    assert len(warnings) == 1 and '"colour" has categories that are not ASCII' in warnings[0]
    np.testing.assert_allclose(found, hothouse_predictions(tmp_path, "new.csv")["prediction"], rtol=TOLERANCE)


@pytest.mark.skipif(xgboost.__version__ < "3.1", reason="older versions ignore the model's category lists")
def test_pandas_categoricals_are_matched_by_name(tmp_path: Path) -> None:
    random = np.random.default_rng(4)
    shop, code, city = random.integers(0, 12, 1500), random.integers(0, 6, 1500), random.integers(0, 5, 1500)
    frame = pd.DataFrame(
        {
            "shop": [f"shop {number}" for number in shop],
            "x": random.normal(size=1500),
            "code": code * 7 - 10,
            "city": np.array(["Zürich", "Bern", "Genève", "東京", "Oslo"])[city],
            "country": "CH",
        }
    )
    frame.assign(y=10 + np.sin(shop) + np.cos(code) + city % 3 + frame["x"]).to_csv(tmp_path / "rows.csv", index=False)
    train(tmp_path, "rows.csv", "y", "data.categorical=code", *NO_FITTED_FEATURES)
    export(tmp_path)
    booster = xgboost.Booster(model_file=tmp_path / "model.json")
    expected = hothouse_predictions(tmp_path, "rows.csv")["prediction"]
    categorical = dict.fromkeys(["shop", "code", "city", "country"], "category")
    for rows in (frame, frame[(shop > 4) & (code != 0)]):
        found = booster.predict(xgboost.DMatrix(rows.astype(categorical), enable_categorical=True))
        np.testing.assert_allclose(found, expected[rows.index], rtol=TOLERANCE)
    # XGBoost takes only strings as the categories of an Arrow table.
    train(tmp_path, "rows.csv", "y", "data.drop=code", *NO_FITTED_FEATURES)
    export(tmp_path)
    booster = xgboost.Booster(model_file=tmp_path / "model.json")
    rows, expected = frame[city > 1].drop(columns="code"), hothouse_predictions(tmp_path, "rows.csv")["prediction"]
    arrow = pyarrow.table({name: rows[name].tolist() for name in rows})
    arrow = pyarrow.table({name: arrow[name].dictionary_encode() if name != "x" else arrow[name] for name in rows})
    found = booster.predict(xgboost.DMatrix(arrow, enable_categorical=True))
    np.testing.assert_allclose(found, expected[rows.index], rtol=TOLERANCE)


def test_the_scorer_script_uses_the_runs_decision_threshold(tmp_path: Path) -> None:
    train_on_table(tmp_path, "late")
    before = hothouse_predictions(tmp_path, "new.csv")["prediction"]
    hothouse(tmp_path, "threshold", "last", "--recall", "0.98")
    export(tmp_path)
    found = pd.read_csv(io.StringIO(run_scorer(tmp_path, "new.csv", "--contributions")))
    assert_same_predictions(hothouse_predictions(tmp_path, "new.csv"), found)
    assert found["prediction"].eq("yes").sum() > before.eq("yes").sum()


def test_the_scorer_derives_calendar_parts_but_requires_derived_columns_as_input(tmp_path: Path) -> None:
    parts = ["quarter", "month", "week", "day", "day_of_year", "weekday", "hour"]
    train_on_table(tmp_path, "y", f"data.calendar={parts}", "data.derive.product=x * whole", "model.colsample=0.3")
    scorer, warnings = export(tmp_path)
    assert any('cannot derive "product"' in warning for warning in warnings)
    assert (
        len({part["name"] for part in scorer.schema["calendar"]} & {feature["name"] for feature in scorer.features})
        >= 6
    )
    with pytest.raises(ValueError, match=r"cannot derive 'product'.*x \* whole"):
        scorer.predict(scorer.read(tmp_path / "new.csv"))
    rows = table(1, 400)
    found = scorer.predict(rows.assign(product=rows["x"] * rows["whole"]), contributions=True)
    assert_same_predictions(hothouse_predictions(tmp_path, "new.csv"), found)


def test_the_scorer_requires_a_derived_exposure_column_as_input(tmp_path: Path) -> None:
    train_on_table(tmp_path, "count", "model.objective=poisson", "data.derive.span=years * 2", "data.exposure=span")
    scorer, warnings = export(tmp_path)
    assert any('cannot derive "span"' in warning for warning in warnings)
    rows = table(1, 400)
    with pytest.raises(ValueError, match=r"cannot derive 'span'.*years \* 2"):
        scorer.predict(rows)
    found = scorer.predict(rows.assign(span=rows["years"] * 2), contributions=True)
    assert_same_predictions(hothouse_predictions(tmp_path, "new.csv"), found, has_log_link=True)


def test_the_scorer_script_allows_trailing_commas_refuses_ragged_rows_and_escapes_formulas(tmp_path: Path) -> None:
    classes = ["=1+1", "-2", "a;@b"]
    pd.DataFrame({"x": np.arange(300) % 3, "y": classes * 100}).to_csv(tmp_path / "train.csv", index=False)
    train(tmp_path, "train.csv", "y")
    scorer, _ = export(tmp_path)
    for text in ["x,z\n0,2,\n\n1,0,\n2,1,\n", "x\n0\n\n1\n2\n"]:
        (tmp_path / "new.csv").write_text(text)
        printed = run_scorer(tmp_path, "new.csv")
        found = pd.read_csv(io.StringIO(printed))["prediction"].tolist()
        assert found == hothouse_predictions(tmp_path, "new.csv")["prediction"].tolist()
        # An apostrophe is put before a class name that a spreadsheet would run as a formula.
        assert [found[0], *found[-2:]] == ["'=1+1", "-2", "a;@b"] and '"a;@b"' in printed
    for ragged_row in ["1", "1,2,3"]:
        (tmp_path / "new.csv").write_text(f"x,z\n0,0\n{ragged_row}\n")
        with pytest.raises(ValueError, match="line 3"):
            scorer.read(tmp_path / "new.csv")


def test_the_scorer_handles_a_model_with_no_splits_and_refuses_unreadable_rows(tmp_path: Path) -> None:
    train_on_table(tmp_path, "late", "model.min_gain=1e9")
    scorer, _ = export(tmp_path)
    found = scorer.predict(scorer.read(tmp_path / "new.csv"), contributions=True)
    pd.testing.assert_frame_equal(found, hothouse_predictions(tmp_path, "new.csv")[found.columns], atol=TOLERANCE)
    train_on_table(tmp_path, "y")
    scorer, _ = export(tmp_path)
    with pytest.raises(ValueError, match="column 'x'.*'1,5'"):
        scorer.predict(table(1, 3).assign(x="1,5"))
    with pytest.raises(ValueError, match="no column 'shop'"):
        scorer.predict(table(1, 3).drop(columns="shop"))


def test_a_numeric_missing_value_marker_is_matched_by_its_value(tmp_path: Path) -> None:
    rows = "".join(f"{x},{y}\n" for x, y in [("-999", 50), ("-5", 1), ("7", 2), ("9", 3)] * 50)
    (tmp_path / "rows.csv").write_text(f"x,y\n{rows}")
    (tmp_path / "new.csv").write_text("x\n-999.00\n-9.99e2\n-999\n-998\n")
    train(tmp_path, "rows.csv", "y", "data.missing=-999", "model.objective=squared_error")
    scorer, _ = export(tmp_path)
    for found in (hothouse_predictions(tmp_path, "new.csv"), scorer.predict(scorer.read(tmp_path / "new.csv"))):
        assert found["prediction"].round().tolist() == [50, 50, 50, 1]


def test_numbers_and_times_as_categories_are_found_however_they_are_written(tmp_path: Path) -> None:
    value_indices = np.random.default_rng(3).integers(0, 5, (3, 1000))
    days = ["2024-01-01", "2024-01-02", "2024-01-02 09:30", "2024-01-02 09:30:00.25", "2024-01-03"]
    frame = pd.DataFrame(
        {
            "dose": np.array([-0.0, 1e-7, 2.5, 3, 1e21])[value_indices[0]],
            "size": np.array([0.1, 0.2, 0.3, 0.7, 1], np.float32)[value_indices[1]],
            "day": pd.to_datetime(days, format="ISO8601")[value_indices[2]],
            "y": np.sin(value_indices).sum(axis=0),
        }
    )
    frame.to_parquet(tmp_path / "rows.parquet")
    frame.to_csv(tmp_path / "rows.csv", index=False, float_format="%.7f", date_format="%Y-%m-%dT%H:%M:%S.%fZ")
    train(tmp_path, "rows.parquet", "y", "data.categorical=dose,size,day")
    scorer, _ = export(tmp_path)
    for name in ["rows.parquet", "rows.csv"]:
        assert_same_predictions(
            hothouse_predictions(tmp_path, name), scorer.predict(scorer.read(tmp_path / name), contributions=True)
        )
    with pytest.warns(UserWarning, match="'dose' has categories unseen in training, such as '4.5'"):
        scorer.predict(frame.assign(dose=4.5))


@pytest.mark.filterwarnings("ignore:.*[Tt]ext file")
def test_an_absent_libsvm_value_is_zero(tmp_path: Path) -> None:
    random = np.random.default_rng(2)
    values = random.integers(-4, 5, (2000, 30)) * (random.random((2000, 30)) < 0.2) / 2
    targets = values @ np.sin(np.arange(30)) + 5
    for name, width in [("train.svm", 30), ("narrow.svm", 20)]:
        sparse_rows = (" ".join(f"{index + 1}:{row[index]}" for index in np.flatnonzero(row[:width])) for row in values)
        (tmp_path / name).write_text(
            "".join(f"{target} {row}\n" for target, row in zip(targets, sparse_rows, strict=True))
        )
    train(tmp_path, "train.svm", "label")
    scorer, _ = export(tmp_path)
    for name in ["train.svm", "narrow.svm"]:
        assert_same_predictions(
            hothouse_predictions(tmp_path, name), scorer.predict(scorer.read(tmp_path / name), contributions=True)
        )
    without_scorer = scorer.booster.predict(xgboost.DMatrix(f"{tmp_path / 'train.svm'}?format=libsvm"))
    expected = hothouse_predictions(tmp_path, "train.svm")["prediction"]
    assert np.abs(without_scorer - expected).max() <= TOLERANCE * expected.abs().max()
