"""Real onnxruntime gives Hothouse's predictions from the raw columns of each ONNX export."""

import io
import json
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from test_xgboost import HOTHOUSE, NO_FITTED_FEATURES, NON_FEATURE_COLUMNS, TOLERANCE, hothouse, table

# `eval.latest=off` skips the extra model that is trained for an out-of-time score.
QUICK_SETTINGS = ["model.rounds=12", "model.learning_rate=0.3", "split.folds=0", "eval.latest=off"]
CALENDAR_PARTS = ["year", "quarter", "month", "week", "day", "day_of_year", "weekday", "hour", "minute"]
# Each objective's target, and the settings that it needs.
OBJECTIVES = {
    "squared_error": ("y", []),
    "absolute_error": ("y", []),
    "huber": ("y", []),
    "quantile": ("y", ["model.quantile=0.8"]),
    "poisson": ("count", ["data.exposure=years"]),
    "gamma": ("amount", []),
    "tweedie": ("cost", []),
    "logistic": ("late", []),
    "softmax": ("kind", []),
    "lambdarank": ("grade", ["data.query=query"]),
}


def train(folder: Path, frame: pd.DataFrame, target: str, *settings: str) -> None:
    """Saves `frame` as train.csv, and trains a Hothouse run on it."""
    frame.to_csv(folder / "train.csv", index=False)
    assignments = (f"--set={setting}" for setting in [*QUICK_SETTINGS, *settings])
    hothouse(folder, "train", "train.csv", "--target", target, "--device", "cpu", *assignments)


def mixed_table(seed: int, rows: int, *kept_columns: str) -> pd.DataFrame:
    """Has every type of feature except integers too large for a double. Its only other columns are `kept_columns`."""
    return table(seed, rows).drop(
        columns=["large", *(name for name in NON_FEATURE_COLUMNS if name not in kept_columns)]
    )


def as_input(column: pd.Series, onnx_type: str) -> Any:
    if onnx_type == "tensor(string)":
        return column.astype(object).where(column.notna(), "").astype(str).to_numpy(object)
    if onnx_type == "tensor(int64)":
        return column.to_numpy("datetime64[us]").astype(np.int64)
    return column.to_numpy(float, na_value=np.nan)


def assert_onnx_export_matches(folder: Path, new: pd.DataFrame, model: str = "last") -> set[str]:
    """Checks that the ONNX export predicts `new` as `hothouse predict` does. Returns the operators that it uses."""
    hothouse(folder, "export", model, "--format", "onnx", "-o", "model.onnx")
    onnx_model = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(onnx_model, full_check=True)
    (trees,) = (node for node in onnx_model.graph.node if node.op_type == "TreeEnsemble")
    int_attributes = {attribute.name: np.array(attribute.ints) for attribute in trees.attribute}
    # Splits and leaves are numbered separately, so a node's two children could have the same id. onnxruntime 1.23
    # mistakes such a root for a leaf.
    assert (int_attributes["nodes_truenodeids"] != int_attributes["nodes_falsenodeids"]).all(), (
        "onnxruntime 1.23 would misread these"
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    feed = {tensor.name: as_input(new[tensor.name], tensor.type) for tensor in session.get_inputs()}
    found = dict(zip((tensor.name for tensor in session.get_outputs()), session.run(None, feed), strict=True))

    new.to_csv(folder / "new.csv", index=False)
    expected = pd.read_csv(io.StringIO(hothouse(folder, "predict", model, "new.csv")), skip_blank_lines=False)
    probabilities = expected.filter(like="probability_")
    if probabilities.empty:
        assert list(found) == ["prediction"]
        np.testing.assert_allclose(found["prediction"], expected["prediction"], rtol=TOLERANCE, atol=1e-9)
    else:
        classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
        assert [f"probability_{name}" for name in classes] == list(probabilities)
        np.testing.assert_allclose(found["probabilities"], probabilities, rtol=TOLERANCE)
        assert found["prediction"].tolist() == expected["prediction"].fillna("").astype(str).tolist()
    return {node.op_type for node in onnx_model.graph.node}


def features_in_use(folder: Path) -> list[str]:
    model = json.loads(hothouse(folder, "export", "last", "--format", "model"))
    # `base` has one base score for each output, and a round has one tree for each output.
    trees_per_round = len(model["base"])
    nodes = (node for tree in model["trees"][: model["best_round"] * trees_per_round] for node in tree)
    return sorted({model["features"][node["split"]["feature"]]["name"] for node in nodes if "split" in node})


def refusal_message(folder: Path, *arguments: str) -> str:
    command = [str(HOTHOUSE), "--store", "store", *arguments]
    process = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert process.returncode == 2, process.stderr
    return process.stderr


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_every_objective_with_missing_values_and_unseen_levels(tmp_path: Path, objective: str) -> None:
    target, settings = OBJECTIVES[objective]
    # A setting such as `data.exposure=years` names a column that is needed.
    kept_columns = [target, *(setting.split("=")[1] for setting in settings)]
    train(tmp_path, mixed_table(0, 600, *kept_columns), target, f"model.objective={objective}", *settings)
    new = mixed_table(3, 300, *kept_columns)
    if "years" in new:
        new.loc[:2, "years"] = [np.nan, -1, 0]
    assert len(features_in_use(tmp_path)) >= 4
    assert_onnx_export_matches(tmp_path, new)


@pytest.mark.parametrize(("target", "offset"), [("y", "years"), ("late", "years"), ("kind", "years,amount,cost")])
def test_the_export_applies_offsets(tmp_path: Path, target: str, offset: str) -> None:
    kept_columns = [target, *offset.split(",")]
    train(tmp_path, mixed_table(0, 400, *kept_columns), target, f"data.offset={offset}")
    new = mixed_table(1, 100, *kept_columns)
    new.loc[:1, "years"] = [np.nan, np.inf]
    assert_onnx_export_matches(tmp_path, new)


def test_the_saved_threshold_chooses_the_class(tmp_path: Path) -> None:
    train(tmp_path, mixed_table(0, 600, "late"), "late")
    hothouse(tmp_path, "threshold", "last", "--value", "0.15")
    assert_onnx_export_matches(tmp_path, mixed_table(1, 300))
    scored = pd.read_csv(io.StringIO(hothouse(tmp_path, "predict", "last", "new.csv")))
    assert ((scored["prediction"] == "yes") & (scored["probability_yes"] < 0.5)).any()


def shops(seed: int, rows: int) -> pd.DataFrame:
    """Has a high-cardinality `shop`, whose categories vary with the seed, and an `aisle`-`size` interaction."""
    random = np.random.default_rng(seed)
    shop, aisle, size = (
        random.integers(0, 200, rows) + 5 * seed,
        random.integers(0, 8, rows),
        random.integers(0, 6, rows),
    )
    frame = pd.DataFrame(
        {"shop": [f"s{number}" for number in shop], "aisle": [f"a{number}" for number in aisle], "size": size}
    )
    frame = frame.mask(random.random(frame.shape) < 0.05)
    return frame.assign(y=np.sin(shop) + 2 * np.sin(aisle * 7 * (size + 1)) + random.normal(size=rows) / 5)


def test_target_statistics_of_high_cardinality_columns_and_of_column_combinations(tmp_path: Path) -> None:
    train(tmp_path, shops(0, 2000), "y")
    used_features = features_in_use(tmp_path)
    assert "target_statistic(shop)" in used_features and any(
        "×" in name and "size" in name for name in used_features
    ), used_features
    new = shops(1, 500)
    new.loc[:2, "size"] = [2.5, 99, np.inf]
    new.loc[3:4, "shop"] = ["NA", "null"]
    assert_onnx_export_matches(tmp_path, new)


def test_categorical_splits_on_a_high_cardinality_column(tmp_path: Path) -> None:
    train(tmp_path, shops(0, 2000), "y", *NO_FITTED_FEATURES, "data.categorical=size", "data.missing=a3")
    assert features_in_use(tmp_path) == ["aisle", "shop", "size"]
    assert_onnx_export_matches(tmp_path, shops(1, 500))


@pytest.mark.parametrize("part", CALENDAR_PARTS)
def test_the_export_derives_calendar_parts(tmp_path: Path, part: str) -> None:
    minutes_per_year = 525_960
    minutes = np.random.default_rng(0).integers(0, 210 * minutes_per_year, 700)
    edge_date_texts = [f"{year}-{day}" for year in range(1896, 2105, 4) for day in ("01-01", "02-29", "12-31")]
    edge_dates = pd.Series(pd.to_datetime(edge_date_texts, errors="coerce"))
    when = pd.concat(
        [pd.Series(pd.Timestamp("1895-01-01") + pd.to_timedelta(minutes, "m")), edge_dates], ignore_index=True
    )
    iso_calendar_columns = {"week": "week", "weekday": "day"}
    values = (
        when.dt.isocalendar()[iso_calendar_columns[part]] if part in iso_calendar_columns else getattr(when.dt, part)
    )
    frame = pd.DataFrame({"when": when, "y": np.sin(values.astype(float).fillna(-5) * 2)})
    train(tmp_path, frame, "y", f"data.calendar={part}", "split.method=random")
    assert f"when_{part}" in features_in_use(tmp_path)
    assert_onnx_export_matches(tmp_path, frame)


def cities(seed: int, rows: int) -> pd.DataFrame:
    """Has two-word city names that are spelled in several ways. Each of the two words affects the target."""
    random = np.random.default_rng(seed)
    first_words, last_words = (
        ["İzmir", "Große", "Ärger", "north", "οδός", "x"],
        ["town", "Ville", "burg", "field", "ΠΟΛΙΣ", "7"],
    )
    first, last = random.integers(0, 6, rows), random.integers(0, 6, rows)
    # Two of the spellings are absent from the training table, whose seed is 0.
    spellings = ["{} {}", "{}-{}", "{}, {}!", "({})_{}", *(["{}{}", "new {} {}"] if seed else [])]
    names = [
        random.choice(spellings).format(first_words[one], last_words[other])
        for one, other in zip(first, last, strict=True)
    ]
    city = pd.Series([name.lower() if random.random() < 0.3 else name for name in names])
    return pd.DataFrame(
        {"city": city.mask(random.random(rows) < 0.05), "y": first % 3 + last % 2 + np.sin(first * last)}
    )


def test_ngrams_and_variant_spellings(tmp_path: Path) -> None:
    train(tmp_path, cities(0, 1000), "y", "features.word_score=false")
    used_features = features_in_use(tmp_path)
    assert (
        any(name.startswith("contains(") for name in used_features)
        and "target_statistic(normalised city)" in used_features
    ), used_features
    assert "RegexFullMatch" in assert_onnx_export_matches(tmp_path, cities(1, 500))


def shops_with_targets(seed: int, rows: int) -> pd.DataFrame:
    """Adds a target for every objective to `shops`."""
    frame, random = shops(seed, rows), np.random.default_rng(seed)
    amount, years = np.exp(frame["y"] / 2), random.uniform(0.2, 2, rows)
    return frame.assign(
        count=random.poisson(years * amount),
        amount=amount,
        cost=amount * (random.random(rows) < 0.5),
        late=np.where(frame["y"] > 0.5, "yes", "no"),
        kind=np.array(["low", "middle", "high"])[np.digitize(frame["y"], [-1, 1])],
        grade=np.digitize(frame["y"], [-1, 0, 1]),
        years=years,
        query=np.arange(rows) // 10,
    )


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("command", ["train --set=model.final_seeds=2", "tune --trials=3"])
def test_default_and_tuned_models_with_a_high_cardinality_column(tmp_path: Path, command: str, objective: str) -> None:
    """Limiting the rounds saves time, but turns off the default averaging of seeds, so `train` sets `final_seeds`."""
    target, settings = OBJECTIVES[objective]
    role_columns = [setting.split("=")[1] for setting in settings if setting.startswith("data.")]
    columns = ["shop", "aisle", "size", target, *role_columns]
    shops_with_targets(0, 600)[columns].to_csv(tmp_path / "train.csv", index=False)
    flags = [f"--set={setting}" for setting in ["model.rounds=10", f"model.objective={objective}", *settings]]
    hothouse(tmp_path, *command.split(), "train.csv", "--target", target, "--device", "cpu", *flags)
    assert any("shop" in name for name in features_in_use(tmp_path))
    assert_onnx_export_matches(tmp_path, shops_with_targets(1, 200)[columns])


def test_a_model_with_no_splits(tmp_path: Path) -> None:
    train(tmp_path, shops(0, 200), "y", "model.min_gain=1e9")
    assert not features_in_use(tmp_path)
    assert_onnx_export_matches(tmp_path, shops(1, 20))


def test_what_onnx_cannot_express_is_refused_with_the_setting_to_change(tmp_path: Path) -> None:
    export = ["export", "last", "--format", "onnx", "-o", "model.onnx"]
    train(tmp_path, cities(0, 600), "y", "features.statistics=false", "features.max_ngrams=0")
    assert "features.word_score=false" in refusal_message(tmp_path, *export)
    train(tmp_path, shops(0, 600), "y", "data.derive.double=size * 2", "data.drop=size")
    assert '"double" is derived by SQL' in refusal_message(tmp_path, *export)
    assert not (tmp_path / "model.onnx").exists()


def test_an_export_replaces_only_an_earlier_export(tmp_path: Path) -> None:
    train(tmp_path, shops(0, 200), "y")
    for _ in range(2):
        hothouse(tmp_path, "export", "last", "--format", "onnx", "-o", "model.onnx")
    (tmp_path / "notes.txt").write_text("mine")
    assert "in the way" in refusal_message(tmp_path, "export", "last", "--format", "onnx", "-o", "notes.txt")
    assert "-o NAME.onnx" in refusal_message(tmp_path, "export", "last", "--format", "onnx")
