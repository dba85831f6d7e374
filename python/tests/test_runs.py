"""Training from frames, and the operations on a run."""

import datetime
import gc
import pickle
from pathlib import Path
from typing import Any

import hothouse
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import xgboost
from helpers import QUICK_SETTINGS, command_json


def test_every_kind_of_frame_trains_the_same_model_as_its_parquet_file(sales: pd.DataFrame) -> None:
    sales.to_parquet("sales.parquet")
    expected = command_json(
        "train", "sales.parquet", "--target", "sold", "--preset", "plain", "--set", "model.rounds=8"
    )
    for frame in (sales, pl.from_pandas(sales), pl.from_pandas(sales).lazy(), pa.table(sales), "sales.parquet"):
        assert hothouse.train(frame, target="sold", **QUICK_SETTINGS).model_hash == expected["model_hash"]


def test_results_are_the_kind_of_frame_that_was_given(sales: pd.DataFrame) -> None:
    run = hothouse.train(pl.from_pandas(sales), target="sold", **QUICK_SETTINGS)
    assert isinstance(run.held_out(), pl.DataFrame)
    assert isinstance(run.predict(pa.table(sales)), pa.Table)
    shuffled = sales.sample(frac=1, random_state=0)
    assert run.predict(shuffled).sort_index().equals(run.predict(sales))
    assert len(run.predict(sales[:0])) == 0


def test_predictions_and_reports_match_the_cli(sales: pd.DataFrame) -> None:
    # The commands below refer to these two runs by their ids, 1 and 2.
    run = hothouse.train(sales[:200], target="sold", **QUICK_SETTINGS)
    other = hothouse.train(sales[:200], target="sold", max_depth=1, **QUICK_SETTINGS)
    new = sales[200:].reset_index(drop=True)
    new.to_parquet("new.parquet")
    assert run.predict(new, keep="shop").to_dict("records") == command_json(
        "predict", "1", "new.parquet", "--keep", "shop"
    )
    assert (
        run.evaluate(new, by="shop")["segments"]
        == command_json("evaluate", "1", "new.parquet", "--by", "shop")["segments"]
    )
    assert run.explain() == command_json("explain", "1")
    assert run.compare(other) == command_json("compare", "1", "2")
    assert run.record == command_json("show", "1")
    assert len(run.curves()) >= 8


def test_contributions_add_up_to_the_prediction(sales: pd.DataFrame) -> None:
    table = hothouse.train(sales, target="sold", **QUICK_SETTINGS).contributions(sales)
    np.testing.assert_allclose(table.filter(like="contribution_").sum(axis=1), table["prediction"], rtol=1e-5)


def test_a_frame_is_stored_once_and_its_run_replays(sales: pd.DataFrame, store: Path) -> None:
    runs = [hothouse.train(sales, target="sold", seed=seed, **QUICK_SETTINGS) for seed in (1, 2)]
    # The runs' copies of the data are all one file: they have the same inode.
    assert len({path.stat().st_ino for path in store.rglob("*.arrow")}) == 1
    # A replay trains a run again, as a new run, and records whether the model came out identical.
    assert command_json("replay", "1")["identical"]
    assert runs[1].replay().record["identical"]
    assert list(hothouse.runs()["id"]) == ["0001", "0002", "0003", "0004"]


def test_an_unstored_run_does_not_copy_its_data_and_leaves_no_files(sales: pd.DataFrame, store: Path) -> None:
    run = hothouse.train(sales, target="sold", store=False, **QUICK_SETTINGS)
    temporary_store = run.store
    held_out = run.held_out(keep="shop")
    assert list(held_out["shop"]) == list(sales["shop"][held_out["row"] - 1])  # the "row" column counts from 1
    assert not list(temporary_store.rglob("*.arrow"))
    del run
    gc.collect()
    assert not temporary_store.exists()
    assert not store.exists()


def test_the_store_lists_a_run_as_running_while_it_trains(sales: pd.DataFrame) -> None:
    statuses = []

    def record_status(round: hothouse.Round) -> None:
        if round.number == 3:
            statuses.append(command_json("show", "last")["status"])

    hothouse.train(sales, target="sold", callback=record_status, **QUICK_SETTINGS)
    assert statuses == ["running"]


def test_a_sparse_matrix_gives_the_predictions_of_its_dense_form() -> None:
    matrix = scipy.sparse.random(400, 30, density=0.2, format="coo", random_state=0)
    dense = matrix.toarray()
    y = dense[:, 0] - 2 * dense[:, 29]
    sparse_run, dense_run = (hothouse.train(X, y, **QUICK_SETTINGS) for X in (matrix, dense))
    expected = dense_run.predict(dense)
    for predictions in (sparse_run.predict(matrix), sparse_run.predict(dense), dense_run.predict(matrix)):
        np.testing.assert_allclose(predictions, expected, atol=1e-6)
    assert sparse_run.replay().record["identical"]


def test_a_wide_sparse_matrix_is_never_made_dense(store: Path) -> None:
    row_ids = np.arange(2000)
    # Each row has a single 1, in one of four columns that are far apart.
    matrix = scipy.sparse.csr_array((np.ones(2000), (row_ids, row_ids % 4 * 500_000)), shape=(2000, 2_000_000))
    run = hothouse.train(matrix, row_ids % 4 == 3, **QUICK_SETTINGS)
    assert list(run.predict(matrix[:4])["prediction"]) == [False, False, False, True]
    assert max(path.stat().st_size for path in store.rglob("*.arrow")) < 100_000


def test_a_sparse_column_with_unsorted_indices_is_refused() -> None:
    nonzero_type = pa.struct([("index", pa.uint32()), ("value", pa.float64())])
    rows = pa.array([[(2, 1.0), (1, 1.0)], [(0, 1.0)]], pa.large_list(nonzero_type))
    with pytest.raises(hothouse.InputError, match="do not ascend"):
        hothouse.train(pa.table({"sparse_features": rows, "y": [0.5, 1.5]}), target="y")


def test_a_tall_matrix_keeps_its_rows_in_order() -> None:
    # This has more than `_frames.BLOCK_ROWS` rows, so it is converted in several blocks, in parallel.
    matrix = np.random.default_rng(0).random((70_000, 2), dtype=np.float32)
    run = hothouse.train(matrix[:200], matrix[:200, 0], **QUICK_SETTINGS)
    np.testing.assert_array_equal(run.predict(matrix, keep="f1")["f1"], matrix[:, 1])


def test_settings_take_short_names_aliases_and_python_values(sales: pd.DataFrame) -> None:
    settings: dict[str, Any] = {"eta": np.float64(0.5), "drop": ("open",), "monotone": {"price": -1}, "valid": 0.5}
    run = hothouse.train(sales, target="sold", name='a "b" é', **settings, **QUICK_SETTINGS)
    config = run.export("run.toml").read_text()
    for line in ("learning_rate = 0.5", 'drop = ["open"]', "valid = 0.5"):
        assert line in config
    assert run.name == 'a "b" é'
    assert hothouse.train(sales, config="run.toml").model_hash == run.model_hash


def test_validation_rows_may_be_a_frame(sales: pd.DataFrame) -> None:
    run = hothouse.train(sales[:250], target="sold", valid=sales[250:], **QUICK_SETTINGS)
    assert run.record["rows"]["valid"] == 50


def test_a_run_is_found_again_by_id_by_file_and_by_pickle(sales: pd.DataFrame) -> None:
    run = hothouse.train(sales, target="sold", **QUICK_SETTINGS)
    for reopened in (hothouse.load("0001"), hothouse.load(run.export("model.json")), pickle.loads(pickle.dumps(run))):
        assert reopened.model_hash == run.model_hash
        assert reopened.predict(sales).equals(run.predict(sales))


def test_the_file_suffix_chooses_the_export_format(sales: pd.DataFrame) -> None:
    run = hothouse.train(sales, target="sold", **QUICK_SETTINGS)
    command_json("export", "1", "--format", "onnx", "-o", "expected.onnx")
    assert run.export("model.onnx").read_bytes() == Path("expected.onnx").read_bytes()
    with pytest.raises(hothouse.InputError, match="Give a format"):
        run.export("model.bin")


def test_a_model_from_xgboost_is_loaded(sales: pd.DataFrame) -> None:
    X = sales[["price"]]
    xgboost_model = xgboost.XGBRegressor(n_estimators=3).fit(X, sales["sold"])
    xgboost_model.save_model("xgboost.json")
    np.testing.assert_allclose(
        hothouse.load("xgboost.json").predict(X)["prediction"], xgboost_model.predict(X), rtol=1e-5
    )


def test_a_recommender_scores_pairs_and_is_evaluated(orders: pd.DataFrame) -> None:
    run = hothouse.train(orders, user="customer", item="product", rounds=2, factors=4, device="cpu")
    assert run.predict(orders[:5])["prediction"].notna().all()
    assert run.evaluate() == command_json("evaluate", "1")


def test_a_run_object_sees_later_changes_to_its_stored_model(sales: pd.DataFrame) -> None:
    sales["sold"] = sales["sold"] > 33
    run = hothouse.train(sales, target="sold", **QUICK_SETTINGS)
    first_predictions = run.predict(sales)
    assert not run.predict(sales, threshold=1)["prediction"].any()
    assert run.predict(sales).equals(first_predictions)
    command_json("threshold", "1", "--value", "0.01")
    assert run.predict(sales)["prediction"].all()
    command_json("resume", "1", "--set", "model.rounds=12")
    assert not run.predict(sales)["probability_true"].equals(first_predictions["probability_true"])


def test_an_interval_surrounds_the_prediction(sales: pd.DataFrame) -> None:
    table = hothouse.train(sales, target="sold", **QUICK_SETTINGS).predict(sales, interval=0.8)
    assert table["prediction"].between(table["lower"], table["upper"]).all()


def test_resuming_gives_the_model_of_one_longer_run(sales: pd.DataFrame) -> None:
    longer = hothouse.train(sales, target="sold", **{**QUICK_SETTINGS, "rounds": 12})
    assert hothouse.train(sales, target="sold", **QUICK_SETTINGS).resume(rounds=12).model_hash == longer.model_hash


def test_tuning_gives_the_same_model_as_the_cli(sales: pd.DataFrame) -> None:
    sales.to_parquet("sales.parquet")
    expected = command_json("tune", "sales.parquet", "--target", "sold", "--trials", "3", "--set", "model.rounds=4")
    run = hothouse.tune(sales, target="sold", trials=3, rounds=4, store=False)
    assert run.model_hash == expected["model_hash"]
    assert len(run.predict(sales)) == len(sales)


@pytest.mark.parametrize("time", ["2s", 2, 2.0, datetime.timedelta(seconds=2)])
def test_a_time_budget_may_be_text_seconds_or_a_timedelta(time: Any) -> None:
    """The error is about the missing file, which shows that the budget was accepted."""
    with pytest.raises(hothouse.InputError, match="absent.csv"):
        hothouse.tune("absent.csv", target="y", time=time)


def test_recommendations_match_the_cli(orders: pd.DataFrame) -> None:
    run = hothouse.train(orders, user="customer", item="product", rounds=2, factors=4, device="cpu")
    customers = orders["customer"]
    items = [str(item) for item in run.recommend(customers[:1], k=3)["item"]]
    cli_items = [str(row["item"]) for row in command_json("recommend", "1", "--user", str(customers[0]))]
    assert items == cli_items[:3]
    assert items[0] not in map(str, run.recommend(customers[0], exclude=items[:1])["item"])
    assert len(run.recommend(k=2)) == 120  # two for each of the 60 customers
    assert len(run.similar(1, k=4)) == 4


def test_ids_come_back_as_integers_only_if_they_were_integers(orders: pd.DataFrame) -> None:
    run = hothouse.train(orders.astype({"product": str}), user="customer", item="product", kind="neighbors")
    user_id = 3
    recommendation = run.recommend(user_id, k=1).iloc[0]
    assert recommendation["user"] == user_id
    assert isinstance(recommendation["item"], str)


def test_rows_may_be_dicts_and_a_column_may_hold_pandas_intervals(sales: pd.DataFrame) -> None:
    sales["band"] = pd.cut(sales.pop("price"), 3)
    run = hothouse.train(sales, target="sold", **QUICK_SETTINGS)
    assert run.explain()["importance"][0]["feature"] == "band"
    row = {
        "shop": sales["shop"][1],
        "open": sales["open"][1],
        "staff": sales["staff"][1],
        "band": str(sales["band"][1]),
    }
    assert run.predict([row])["prediction"][0] == run.predict(sales)["prediction"][1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": "sld"}, "sold"),
        ({"target": "sold", "max_dept": 3}, "The nearest is model.max_depth"),
        ({"target": "sold", "rounds": -1}, "model.rounds must be"),
        ({"target": "sold", "rounds": object()}, "rounds cannot be"),
        ({"y": [1, 2]}, "Give one for each row"),
    ],
)
def test_bad_input_is_an_input_error_and_leaves_no_run(
    sales: pd.DataFrame, arguments: dict[str, Any], message: str
) -> None:
    with pytest.raises(hothouse.InputError, match=message):
        hothouse.train(sales, **arguments)
    assert len(hothouse.runs()) == 0


def test_the_error_for_mixed_types_names_the_column() -> None:
    with pytest.raises(hothouse.InputError, match="column 'code'"):
        hothouse.train(pd.DataFrame({"code": [1, "a"], "y": [0, 1]}), target="y")


def test_a_missing_gpu_is_a_device_error(sales: pd.DataFrame) -> None:
    with pytest.raises(hothouse.DeviceError):
        hothouse.train(sales, target="sold", device="cuda:63")


def test_a_warning_points_to_the_callers_line(sales: pd.DataFrame) -> None:
    run = hothouse.train(sales, target="sold", **QUICK_SETTINGS)
    with pytest.warns(hothouse.HothouseWarning, match="unseen in training") as caught:
        run.predict(sales.assign(shop="south"))
    assert caught[0].filename == __file__


def test_the_notebook_display_escapes_html_in_column_names(sales: pd.DataFrame) -> None:
    run = hothouse.train(sales.rename(columns={"sold": "<b>sold"}), target="<b>sold", **QUICK_SETTINGS)
    assert "&lt;b&gt;sold" in run._repr_html_()
    assert "<b>" not in run._repr_html_()
    assert "rmse" in repr(run)
