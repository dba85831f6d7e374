"""The package's top-level functions, which train runs and find them in a store (a folder of runs)."""

import datetime
import json
import numbers
import os
from typing import Any

import pyarrow as pa

from hothouse import _frames, _native
from hothouse._errors import InputError
from hothouse._listener import Callback, Listener
from hothouse._run import Run, TrainingData, compare_in_store, unwrap_training_result
from hothouse._settings import UNSET, make_config

# `True` or `None` is the default store, `False` is a temporary store, and a path is the store in that folder.
StoreChoice = bool | str | os.PathLike[str] | None

# The fields of a run's record that are the first columns of the table that `runs` returns.
LISTED_FIELDS = (
    "id",
    "name",
    "kind",
    "status",
    "device",
    "target",
    "rounds",
    "best_round",
    "model_hash",
    "created",
    "tags",
)


def train(
    data: Any,
    y: Any = None,
    *,
    config: "str | os.PathLike[str] | None" = None,
    store: StoreChoice = True,
    progress: bool | None = None,
    callback: Callback | None = None,
    **settings: Any,
) -> Run:
    """Trains a model as `hothouse train` does, and returns its run.

    Args:
        data: A pandas, polars or Arrow table, a NumPy or SciPy matrix, a dict of columns, or the path of a data file or
            of a config.
        y: The values to predict, if they are not a column of `data`.
        config: A config file to train `data` with.
        store: Where the run is kept. `True` is the store that the `hothouse` command uses, and a path is another
            store. With `False`, the run lasts only as long as the returned object.
        progress: Whether to show a progress bar. By default it shows in a terminal or a notebook.
        callback: Called with a `Round` after each round, except in the final fit on every row. If it returns true,
            training stops.
        **settings: Any of `hothouse settings` by its short name, such as `target="churn"` or `rounds=200`. There are
            also `preset`, and `valid`, which is a table, a path or a fraction of the rows.

    Raises:
        Interrupted: After Ctrl-C. Its `run` has the model so far.
    """
    native_config, data_properties = prepare_training(data, y, config, settings)
    with Listener(progress, callback) as listener:
        return unwrap_training_result(open_store(store).train(native_config, listener), data_properties)


def tune(
    data: Any,
    y: Any = None,
    *,
    time: str | float | datetime.timedelta | None = None,
    trials: int | None = None,
    config: "str | os.PathLike[str] | None" = None,
    store: StoreChoice = True,
    progress: bool | None = None,
    **settings: Any,
) -> Run:
    """Searches for the best model as `hothouse tune` does, and returns its run.

    The other arguments are those of `train`. Since `time` is the budget here, use `data_time` to name the time column
    of an interaction log.

    Args:
        time: How long it may take, such as `"10m"` or a number of seconds. By default it is 60 seconds.
        trials: Runs this many trials instead, which gives the same model every time.

    Raises:
        Interrupted: After Ctrl-C. Its `run` has the best model so far.
    """
    if time is not None and trials is not None:
        raise InputError("time and trials are two kinds of budget. Give one of them")
    # Each kind of budget unsets the other, which a config file may have set.
    if time is not None:
        settings |= {"tune.time": f"{time}s" if isinstance(time, numbers.Real) else time, "tune.trials": UNSET}
    if trials is not None:
        settings |= {"tune.trials": trials, "tune.time": UNSET}
    native_config, data_properties = prepare_training(data, y, config, settings)
    with Listener(progress) as listener:
        return unwrap_training_result(open_store(store).tune(native_config, listener), data_properties)


def load(run: "str | int | os.PathLike[str]", *, store: StoreChoice = True) -> Run:
    """Opens a run, given its id, its name, `last` (the newest run), or the path of a model file."""
    return Run(open_store(store).run(str(run) if isinstance(run, int) else os.fspath(run)))


def runs(*, store: StoreChoice = True) -> Any:
    """A table of the store's runs, oldest first, with a column such as `valid_auc` for each held-out score."""
    records = json.loads(open_store(store).runs())
    columns = {field: [record[field] for record in records] for field in LISTED_FIELDS}
    for index, record in enumerate(records):
        for split, scores in record["metrics"].items():
            if split == "train":
                continue
            for metric, score in scores.items():
                columns.setdefault(f"{split}_{metric}", [None] * len(records))[index] = score
    return _frames.to_frame(pa.table(columns), kind=None)


def compare(*compared_runs: Run | str, metric: str | None = None, store: StoreChoice = True) -> dict[str, Any]:
    """Two or more runs side by side, as `hothouse compare --json` prints them."""
    stores = (run._native.store() for run in compared_runs if isinstance(run, Run))
    return compare_in_store(next(stores, None) or open_store(store), list(compared_runs), metric)


def open_store(store: StoreChoice) -> _native.Store:
    if store is False:
        return _native.Store.temporary()
    return _native.Store(None if store is True else store)


def prepare_training(
    data: Any, y: Any, config_file: "str | os.PathLike[str] | None", settings: dict[str, Any]
) -> tuple[_native.Config, TrainingData]:
    """Builds the config from the arguments of `train`, and notes what kind of table the data came in."""
    # A string is the name of the target column.
    if isinstance(y, str):
        return prepare_training(data, None, config_file, {**settings, "target": y})
    if _frames.is_path(data):
        if y is not None:
            raise InputError("y is for data in memory. For a file, name its column with target")
        return make_config(_frames.to_path_or_table(data), settings, config_file), TrainingData()

    extra_columns = {}
    if y is not None:
        target_column = str(settings.get("target") or getattr(y, "name", None) or "target")
        extra_columns, settings = {target_column: y}, {**settings, "target": target_column}
    if isinstance(settings.get("valid"), tuple):
        if y is None:
            raise InputError("valid is a pair (X, y), so the training data needs its y too: train(X, y, valid=...)")
        valid_rows, valid_y = settings["valid"]
        settings["valid"] = _frames.to_native_table(valid_rows, {target_column: valid_y})
    table = _frames.to_native_table(data, extra_columns)
    data_properties = TrainingData(_frames.frame_kind_of(data), frozenset(_frames.integer_columns(table)))
    return make_config(table, settings, config_file), data_properties
