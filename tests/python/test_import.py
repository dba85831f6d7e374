"""Hothouse reads models that XGBoost and LightGBM trained, and gives the same predictions and SHAP values."""

import io
import json
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.metrics import log_loss, mean_poisson_deviance, roc_auc_score
from test_onnx import QUICK_SETTINGS, assert_onnx_export_matches, refusal_message
from test_onnx import train as train_hothouse
from test_xgboost import TOLERANCE, hothouse

ROWS = 600
QUICK_FLAGS = [f"--set={setting}" for setting in QUICK_SETTINGS]
QUERY_SIZES = [12] * (ROWS // 12)
# Each objective's target, and its parameters in XGBoost and in LightGBM.
OBJECTIVES: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "squared_error": ("y", {"objective": "reg:squarederror"}, {"objective": "regression"}),
    "absolute_error": ("y", {"objective": "reg:absoluteerror"}, {"objective": "l1"}),
    "huber": ("amount", {"objective": "reg:pseudohubererror", "huber_slope": 5}, {"objective": "huber"}),
    "quantile": ("y", {"objective": "reg:quantileerror", "quantile_alpha": 0.8}, {"objective": "quantile"}),
    "poisson": ("grade", {"objective": "count:poisson"}, {"objective": "poisson"}),
    "gamma": ("amount", {"objective": "reg:gamma"}, {"objective": "gamma"}),
    "tweedie": ("grade", {"objective": "reg:tweedie"}, {"objective": "tweedie"}),
    "logistic": ("late", {"objective": "binary:logistic"}, {"objective": "binary"}),
    "softmax": ("grade", {"objective": "multi:softprob", "num_class": 4}, {"objective": "multiclass", "num_class": 4}),
    "lambdarank": ("grade", {"objective": "rank:ndcg"}, {"objective": "lambdarank"}),
}


def table(seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns the features and the targets. `whole` has missing values unless the seed is 0, the training seed."""
    random = np.random.default_rng(seed)
    x, tenths, whole = random.normal(size=ROWS), random.integers(-9, 9, ROWS), random.integers(-3, 4, ROWS)
    shop, code, flag = random.integers(0, 40, ROWS), random.integers(0, 4, ROWS), random.random(ROWS) < 0.4
    features = pd.DataFrame(
        {
            "unit price": x,
            "tenths": tenths / 10,
            "shop": pd.Categorical.from_codes(shop, pd.Index([f"shop {number}" for number in range(40)])),
            "code": pd.Categorical.from_codes(code, pd.Index([70, 3, 500, 12])),
        }
    )
    is_missing = random.random(features.shape) < 0.1
    features = features.mask(is_missing).assign(whole=np.where(is_missing[:, 0] & (seed > 0), np.nan, whole), flag=flag)
    signal = (x + np.sin(tenths) + np.cos(shop) + code % 2 + whole / 2 + flag + is_missing @ [1, -1, 1, -1]) / 2
    targets = {"y": 100 + signal, "amount": np.exp(signal), "late": (signal > 0.5).astype(int)}
    return features, pd.DataFrame(targets | {"grade": np.digitize(signal, [0, 0.5, 1])})


def as_codes(features: pd.DataFrame) -> pd.DataFrame:
    codes = {name: features[name].cat.codes.replace(-1, np.nan) for name in ("shop", "code")}
    return features.assign(**codes).astype(float)


def train_xgboost(folder: Path, features: Any, labels: Any, parameters: dict[str, Any], **matrix_options: Any) -> Any:
    matrix = xgboost.DMatrix(features, labels, enable_categorical=True, **matrix_options)
    booster = xgboost.train({"nthread": 1, "max_depth": 4} | parameters, matrix, num_boost_round=8)
    booster.save_model(folder / "model.json")
    return booster


def train_lightgbm(folder: Path, features: Any, labels: Any, parameters: dict[str, Any], **dataset_options: Any) -> Any:
    defaults = {"num_threads": 1, "verbose": -1, "num_leaves": 12, "min_data_per_group": 5, "min_data_in_leaf": 5}
    booster = lightgbm.train(
        defaults | {"learning_rate": 0.3} | parameters,
        lightgbm.Dataset(features, labels, **dataset_options),
        num_boost_round=8,
    )
    booster.save_model(folder / "model.txt")
    return booster


def assert_predict_matches(
    folder: Path, model: str, new: pd.DataFrame, predictions: Any, shap_values: Any = None
) -> None:
    """Compares `hothouse predict` with the library's `predictions` and `shap_values` (by row, class, then feature)."""
    new.to_csv(folder / "new.csv", index=False)
    scored = pd.read_csv(io.StringIO(hothouse(folder, "predict", model, "new.csv", "--contributions")))
    probabilities = scored.filter(like="probability_").to_numpy()
    # The libraries give the prediction for regression, the positive probability for two classes, and every
    # probability for more classes.
    class_count = probabilities.shape[1]
    found = {0: scored["prediction"].to_numpy(), 2: probabilities[:, -1:]}.get(class_count, probabilities)
    assert np.std(predictions) > 0
    np.testing.assert_allclose(found.ravel(), predictions.ravel(), rtol=0, atol=TOLERANCE * np.abs(predictions).max())
    if shap_values is not None:
        # The libraries add a last column for the bias.
        shap_values = shap_values.reshape(len(new), -1, new.shape[1] + 1)
        # Hothouse gives the SHAP values of the predicted class only.
        shap_values = shap_values[np.arange(len(new)), scored["prediction"] if shap_values.shape[1] > 1 else 0]
        largest_margin = np.abs(shap_values.sum(axis=1)).max()
        np.testing.assert_allclose(
            scored.filter(like="contribution_"), shap_values, rtol=0, atol=TOLERANCE * largest_margin
        )


def assert_matches_xgboost(folder: Path, booster: Any, new: pd.DataFrame, matrix: Any = None, **options: Any) -> None:
    matrix = matrix or xgboost.DMatrix(new, enable_categorical=True)
    shap_values = booster.predict(matrix, pred_contribs=True, **options)
    assert_predict_matches(folder, "model.json", new, booster.predict(matrix, **options), shap_values)


def assert_matches_lightgbm(folder: Path, booster: Any, new: pd.DataFrame) -> None:
    assert_predict_matches(folder, "model.txt", new, booster.predict(new), booster.predict(new, pred_contrib=True))


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_every_objective_with_categories_and_missing_values(tmp_path: Path, objective: str) -> None:
    (features, targets), (new, _) = table(0), table(1)
    target, xgboost_parameters, lightgbm_parameters = OBJECTIVES[objective]
    groups = {"group": QUERY_SIZES} if objective == "lambdarank" else {}
    assert_matches_xgboost(
        tmp_path, train_xgboost(tmp_path, features, targets[target], xgboost_parameters, **groups), new
    )
    booster = train_lightgbm(tmp_path, features, targets[target], lightgbm_parameters, **groups)
    assert_matches_lightgbm(tmp_path, booster, new.assign(shop=new["shop"].cat.rename_categories({"shop 3": "unseen"})))


def test_a_high_cardinality_column_with_missing_values(tmp_path: Path) -> None:
    random, names = np.random.default_rng(0), pd.Index([f"shop {number}" for number in range(1000)])
    codes, new_codes = random.integers(-1, len(names), (2, 5000))
    features, new = (
        pd.DataFrame({"shop": pd.Categorical.from_codes(shop_codes, names)}) for shop_codes in (codes, new_codes)
    )
    features, new = features.assign(x=random.normal(size=len(codes))), new.assign(x=random.normal(size=len(codes)))
    labels = np.sin(codes) + features["x"] / 4
    assert_matches_xgboost(tmp_path, train_xgboost(tmp_path, features, labels, {}), new[:ROWS])
    assert_matches_lightgbm(tmp_path, train_lightgbm(tmp_path, features, labels, {"cat_smooth": 1}), new[:ROWS])


@pytest.mark.parametrize(
    "parameters", [{"booster": "dart", "rate_drop": 0.5}, {"num_parallel_tree": 2, "subsample": 0.7}]
)
def test_xgboost_dart_and_forests(tmp_path: Path, parameters: dict[str, Any]) -> None:
    features, targets = table(0)
    _, softmax_parameters, _ = OBJECTIVES["softmax"]
    booster = train_xgboost(tmp_path, features, targets["grade"], softmax_parameters | parameters)
    assert_matches_xgboost(tmp_path, booster, table(1)[0])


def test_xgboost_stops_at_its_best_iteration(tmp_path: Path) -> None:
    features, targets = table(0)
    booster = train_xgboost(tmp_path, features, targets["amount"], {"num_parallel_tree": 2})
    booster.best_iteration = 2
    booster.save_model(tmp_path / "model.json")
    assert_matches_xgboost(tmp_path, booster, table(1)[0], iteration_range=(0, 3))


def test_a_model_trained_on_arrays_takes_features_by_position_and_categories_by_code(tmp_path: Path) -> None:
    (features, targets), new, feature_types = table(0), as_codes(table(1)[0]), list("qqccqq")
    new.loc[:20, "shop"] = 99
    booster = train_xgboost(tmp_path, as_codes(features).to_numpy(), targets["amount"], {}, feature_types=feature_types)
    matrix = xgboost.DMatrix(new.to_numpy(), feature_types=feature_types, enable_categorical=True)
    assert_matches_xgboost(tmp_path, booster, new, matrix)
    booster = train_lightgbm(tmp_path, as_codes(features).to_numpy(), targets["amount"], {}, categorical_feature=[2, 3])
    assert_matches_lightgbm(tmp_path, booster, new)
    assert_onnx_export_matches(tmp_path, new.set_axis([f"f{index}" for index in range(6)], axis=1), "model.json")

    features.to_csv(tmp_path / "names.csv", index=False)
    assert "no names for its categories" in refusal_message(tmp_path, "predict", "model.json", "names.csv")
    new.assign(id=1).to_csv(tmp_path / "wide.csv", index=False)
    assert "data.drop" in refusal_message(tmp_path, "predict", "model.txt", "wide.csv")
    hothouse(tmp_path, "predict", "model.txt", "wide.csv", "--set", "data.drop=id", "--keep", "id")


@pytest.mark.parametrize("parameters", [{"zero_as_missing": True}, {"use_missing": False}, {"boosting": "dart"}])
def test_lightgbm_missing_value_modes_and_dart(tmp_path: Path, parameters: dict[str, Any]) -> None:
    (features, targets), (new, _) = table(0), table(1)
    assert_matches_lightgbm(tmp_path, train_lightgbm(tmp_path, features, targets["amount"], parameters), new)
    assert_onnx_export_matches(tmp_path, new.rename(columns={"unit price": "unit_price"}), "model.txt")


@pytest.mark.parametrize("parameters", [{"sigmoid": 2}, {"boosting": "rf", "bagging_fraction": 0.6, "bagging_freq": 1}])
def test_lightgbm_sigmoid_parameter_and_random_forest(tmp_path: Path, parameters: dict[str, Any]) -> None:
    (features, targets), (new, _) = table(0), table(1)
    booster = train_lightgbm(tmp_path, features, targets["late"], {"objective": "binary"} | parameters)
    assert_predict_matches(tmp_path, "model.txt", new, booster.predict(new))


def test_lightgbm_ordered_and_constant_categories(tmp_path: Path) -> None:
    (features, targets), (new, _) = table(0), table(1)
    for frame in (features, new):
        frame["shop"] = frame["shop"].cat.as_ordered()
        frame.insert(0, "country", pd.Categorical(["France"] * ROWS))
    assert_matches_lightgbm(tmp_path, train_lightgbm(tmp_path, features, targets["amount"], {}), new)


def save_classifier_and_rows(folder: Path) -> float:
    """Saves a LightGBM classifier as model.txt, and rows labelled "no" or "yes" as new.csv. Returns the AUC."""
    (features, targets), (new, new_targets) = table(0), table(1)
    booster = train_lightgbm(folder, features, targets["late"], {"objective": "binary"})
    new.assign(late=new_targets["late"].map({0: "no", 1: "yes"})).to_csv(folder / "new.csv", index=False)
    return float(roc_auc_score(new_targets["late"], booster.predict(new)))


def test_scoring_needs_the_name_of_the_target(tmp_path: Path) -> None:
    auc = save_classifier_and_rows(tmp_path)
    evaluate = ["evaluate", "model.txt", "new.csv", "--json"]
    assert "--target COLUMN" in refusal_message(tmp_path, *evaluate)
    report = json.loads(hothouse(tmp_path, *evaluate, "--target", "late"))
    assert report["metrics"]["auc"] == pytest.approx(auc, abs=1e-4)
    assert '"no", "yes"' in report["warnings"][0]
    report = json.loads(hothouse(tmp_path, *evaluate, "--set", "data.target=late", "--set", "data.positive=no"))
    assert report["metrics"]["auc"] == pytest.approx(1 - auc, abs=1e-4)
    assert "unit_price" in hothouse(tmp_path, "explain", "model.txt", "--data", "new.csv", "--target", "late")


def test_an_imported_run_is_scored_and_explained_but_not_trained(tmp_path: Path) -> None:
    auc = save_classifier_and_rows(tmp_path)
    run = json.loads(hothouse(tmp_path, "import", "model.txt", "new.csv", "--target", "late", "--json"))
    assert run["metrics"]["valid"]["auc"] == pytest.approx(auc, abs=1e-4)
    report = json.loads(hothouse(tmp_path, "evaluate", "last", "--by", "flag", "--json"))
    assert report["metrics"] == pytest.approx(run["metrics"]["valid"]) and len(report["segments"]) == 2
    assert "unit_price" in hothouse(tmp_path, "explain", "last")
    assert hothouse(tmp_path, "predict", "last", "new.csv") == hothouse(tmp_path, "predict", "model.txt", "new.csv")
    hothouse(tmp_path, "threshold", "last", "--f1")
    for command in ("replay", "resume", "refit"):
        assert "was imported from LightGBM" in refusal_message(tmp_path, command, "last")


@pytest.mark.parametrize("classes", [["rare", "usual"], ["10", "9", "B", "a"]])
def test_a_run_is_compared_with_a_model_file(tmp_path: Path, classes: list[str]) -> None:
    """The model file numbers its classes in sorted order, as scikit-learn does, but the run orders them differently.

    For example, when there are two classes, the run puts the rarer one second.
    """
    (features, targets), (new, new_targets) = table(0), table(1)
    labels = (targets["grade"] < 3) if len(classes) == 2 else targets["grade"]
    class_indices = ((new_targets["grade"] < 3) if len(classes) == 2 else new_targets["grade"]).astype(int)
    _, _, parameters = OBJECTIVES["logistic" if len(classes) == 2 else "softmax"]
    predicted = train_lightgbm(tmp_path, features, labels.astype(int), parameters).predict(new)
    train_hothouse(tmp_path, new.assign(kind=np.array(classes)[class_indices]), "kind")
    # Hothouse numbers rows from 1.
    held_out_indices = pd.read_csv(io.StringIO(hothouse(tmp_path, "predict", "last", "--held-out")))["row"] - 1
    (difference,) = json.loads(hothouse(tmp_path, "compare", "last", "model.txt", "--json"))["differences"]
    assert difference["score"] == pytest.approx(
        log_loss(class_indices[held_out_indices], predicted[held_out_indices]), rel=1e-4
    )
    assert "model.txt" in hothouse(tmp_path, "evaluate", "last", "train.csv", "--against", "model.txt")
    assert "0001" in hothouse(tmp_path, "evaluate", "model.txt", "train.csv", "--against", "last")


def test_offsets_are_base_margin_and_init_score(tmp_path: Path) -> None:
    (features, targets), offset = table(0), np.linspace(-1, 1, ROWS)
    features.assign(offset=offset).to_csv(tmp_path / "new.csv", index=False)
    booster = train_xgboost(tmp_path, features, targets["amount"], {}, base_margin=offset)
    from_xgboost = booster.predict(xgboost.DMatrix(features, base_margin=offset, enable_categorical=True))
    from_lightgbm = (
        train_lightgbm(tmp_path, features, targets["amount"], {}, init_score=offset).predict(features) + offset
    )
    for model, expected in [("model.json", from_xgboost), ("model.txt", from_lightgbm)]:
        scored = pd.read_csv(io.StringIO(hothouse(tmp_path, "predict", model, "new.csv", "--set=data.offset=offset")))
        np.testing.assert_allclose(scored["prediction"], expected, rtol=0, atol=TOLERANCE * np.abs(expected).max())


def test_a_run_with_an_exposure_is_compared_with_a_model_that_has_a_base_margin(tmp_path: Path) -> None:
    years = np.linspace(0.5, 8, ROWS)
    (features, targets), (new, new_targets) = table(0), table(1)
    counts, new_counts = (np.round(frame["amount"] * years) for frame in (targets, new_targets))
    _, poisson_parameters, _ = OBJECTIVES["poisson"]
    booster = train_xgboost(tmp_path, features, counts, poisson_parameters, base_margin=np.log(years))
    predicted = booster.predict(xgboost.DMatrix(new, base_margin=np.log(years), enable_categorical=True))
    train_hothouse(
        tmp_path, features.assign(years=years, n=counts), "n", "model.objective=poisson", "data.exposure=years"
    )
    new.assign(years=years, log_years=np.log(years), n=new_counts).to_csv(tmp_path / "new.csv", index=False)

    evaluate = ["evaluate", "last", "new.csv", "--against", "model.json", "--json"]
    report = json.loads(hothouse(tmp_path, *evaluate, "--set=data.offset=log_years"))
    expected = mean_poisson_deviance(new_counts, predicted)
    assert report["against"]["metrics"]["deviance"] == pytest.approx(expected, rel=1e-4)
    assert "no offset" not in str(report["warnings"])
    assert "no offset" in str(json.loads(hothouse(tmp_path, *evaluate))["warnings"])

    hothouse(tmp_path, "train", "new.csv", "--target=n", "--device=cpu", "--set=data.exposure=years", *QUICK_FLAGS)
    # Hothouse numbers rows from 1.
    held_out_indices = pd.read_csv(io.StringIO(hothouse(tmp_path, "predict", "last", "--held-out")))["row"] - 1
    compare = ["compare", "last", "model.json", "--json"]
    (difference,) = json.loads(hothouse(tmp_path, *compare, "--set=data.offset=log_years"))["differences"]
    assert difference["score"] == pytest.approx(
        mean_poisson_deviance(new_counts[held_out_indices], predicted[held_out_indices]), rel=1e-4
    )
    assert "does not apply to model.json" in refusal_message(tmp_path, *compare, "--set=model.rounds=3")
    assert "only to a model file" in refusal_message(tmp_path, "compare", "0001", "last", "--set=data.offset=log_years")


def test_unsupported_models_are_refused_with_the_reason(tmp_path: Path) -> None:
    features, targets = table(0)
    coded_features, late = as_codes(features), targets["late"]
    coded_features.to_csv(tmp_path / "new.csv", index=False)
    xgboost_cases: list[tuple[dict[str, Any], Any, str]] = [
        ({"booster": "gblinear", "verbosity": 0}, late, "gblinear"),
        ({"objective": "binary:hinge"}, late, "binary:hinge"),
        ({}, targets[["y", "late"]], "several targets"),
    ]
    for parameters, labels, reason in xgboost_cases:
        booster = train_xgboost(tmp_path, coded_features, labels, parameters)
        assert reason in refusal_message(tmp_path, "predict", "model.json", "new.csv")
    booster.save_model(tmp_path / "model.ubj")
    assert 'save_model("model.json")' in refusal_message(tmp_path, "predict", "model.ubj", "new.csv")
    lightgbm_cases: dict[str, dict[str, Any]] = {
        "linear_tree": {"linear_tree": True},
        "reg_sqrt": {"reg_sqrt": True},
        "multiclassova": {"objective": "multiclassova", "num_class": 2},
    }
    for reason, parameters in lightgbm_cases.items():
        train_lightgbm(tmp_path, coded_features, late, parameters)
        assert reason in refusal_message(tmp_path, "predict", "model.txt", "new.csv")
