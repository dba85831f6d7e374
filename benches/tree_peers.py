"""Times XGBoost, LightGBM and CatBoost on the same rows and settings as Hothouse.

One process runs all of a library's cases on one table, which it reads once.
XGBoost and LightGBM also bin it once, since only their training time needs repeats.
"""

import functools
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scores
from jobs import Job, timed
from nvml import PeakMemoryMonitor
from workloads import SPARSE, SPLITS

# Each library first trains on this many rows, so that no figure includes starting the library or CUDA.
WARM_UP_ROWS = 2000


@dataclass(frozen=True)
class Rows:
    features: Any
    target: Any
    # For a table with an exposure column, each row's ln(mean rate × exposure). Otherwise `None`.
    base_margin: Any = None

    def warm_up_rows(self) -> "Rows":
        return Rows(
            *(
                None if array is None else array[:WARM_UP_ROWS]
                for array in (self.features, self.target, self.base_margin)
            )
        )


@dataclass(frozen=True, eq=False)
class Table:
    train: Rows
    valid: Rows
    # The time taken to read the files, or `None` if the rows were generated in memory.
    read_seconds: float | None

    def record_preparation_time(self, job: Job, seconds: float) -> None:
        """`seconds` is the time from rows in memory to the first round. `from_file` adds the time to read them."""
        job.record(prepare=seconds, from_file=self.read_seconds and self.read_seconds + seconds)

    def record_score(self, job: Job, predicted: Any) -> None:
        job.record(score=scores.loss(job.case.metric, self.valid.target, predicted))

    def class_count_setting(self, job: Job) -> dict[str, int]:
        return {"num_class": int(self.train.target.max()) + 1} if job.case.model["objective"] == "softmax" else {}


def load_table(job: Job) -> Table:
    if job.case.workload == "sparse":
        # This workload's rows are generated again in memory. `results.scale` is compare.py's --scale.
        row_fraction = job.results.scale * job.case.row_fraction
        train, valid = (Rows(split.features, split.target) for split in SPARSE.make(row_fraction))
        return Table(train, valid, read_seconds=None)
    return read_table(job.data_folder, job.case.column_roles["target"], job.case.column_roles.get("exposure"))


@functools.cache
def read_table(folder: Path, target_column: str, exposure_column: str | None) -> Table:
    frames, seconds = timed(lambda: [pd.read_parquet(folder / f"{split}.parquet") for split in SPLITS])
    train, valid = frames
    for name in train.select_dtypes(exclude="number"):
        train[name] = train[name].astype("category")
        valid[name] = valid[name].astype("category").cat.set_categories(train[name].cat.categories)
    mean_rate = train[target_column].sum() / train[exposure_column].sum() if exposure_column else None

    def rows(frame: pd.DataFrame) -> Rows:
        labels = frame.pop(target_column).to_numpy().copy()
        return Rows(
            frame, labels, np.log(mean_rate * frame.pop(exposure_column).to_numpy()) if exposure_column else None
        )

    return Table(rows(train), rows(valid), seconds)


def check_device(booster: Any, device: str) -> None:
    """Raises an error if the booster is not on the device, since XGBoost falls back to the CPU with only a warning."""
    if not json.loads(booster.save_config())["learner"]["generic_param"]["device"].startswith(device):
        raise RuntimeError(f"XGBoost did not train on {device}")


def xgboost_settings(job: Job) -> dict[str, Any]:
    model = job.case.model
    objectives = {
        "squared_error": "reg:squarederror",
        "logistic": "binary:logistic",
        "softmax": "multi:softprob",
        "poisson": "count:poisson",
    }
    return {
        "device": job.device,
        "nthread": job.threads,
        "objective": objectives[model["objective"]],
        "grow_policy": "lossguide" if model["max_leaves"] else "depthwise",
        "max_bin": model["max_bins"],
        "reg_lambda": model["l2"],
        **{key: model[key] for key in ("learning_rate", "max_depth", "max_leaves")},
    }


# For each table: its binned matrix, the seconds that binning took, and the seconds of the first round.
xgboost_binning_cache: dict[Table, tuple[Any, float, float]] = {}


def xgboost(job: Job) -> None:
    import xgboost as xgb

    def matrix(matrix_class: Any, rows: Rows) -> Any:
        return matrix_class(
            rows.features, rows.target, base_margin=rows.base_margin, enable_categorical=True, nthread=job.threads
        )

    table, rounds, peak_monitor = load_table(job), job.case.model["rounds"], PeakMemoryMonitor(job.idle_gpu_bytes)
    settings = xgboost_settings(job) | table.class_count_setting(job)
    check_device(xgb.train(settings, matrix(xgb.QuantileDMatrix, table.train.warm_up_rows()), 2), job.device)
    if table not in xgboost_binning_cache:
        binned_rows, binning_seconds = timed(matrix, xgb.QuantileDMatrix, table.train)
        _, first_round_seconds = timed(xgb.train, settings, binned_rows, num_boost_round=1)
        xgboost_binning_cache[table] = binned_rows, binning_seconds, first_round_seconds
    binned_rows, binning_seconds, first_round_seconds = xgboost_binning_cache[table]
    for repeat in range(job.repeats):
        booster, train_seconds = timed(xgb.train, settings, binned_rows, rounds)
        peak_gpu_bytes = peak_monitor.stop_and_read_peak() if repeat == 0 else None
        job.record(train=train_seconds, version=xgb.__version__, nvml_bytes=peak_gpu_bytes)
    # The first round also uploads the bins, so its time beyond that of a mean round counts as preparation.
    upload_seconds = max(first_round_seconds - train_seconds / rounds, 0)
    table.record_preparation_time(job, binning_seconds + upload_seconds)
    table.record_score(job, booster.predict(matrix(xgb.DMatrix, table.valid)))
    # `leaves` is the mean number of leaves in a tree.
    job.record(leaves=float(np.mean([tree.count(":leaf=") for tree in booster.get_dump()])))


# The settings that both binning and training get.
LIGHTGBM_COMMON_SETTINGS = {"min_data_in_leaf": 1, "min_sum_hessian_in_leaf": 1, "verbose": -1}


@functools.cache
def bin_for_lightgbm(table: Table, threads: int) -> tuple[Any, float]:
    """Returns the binned training rows, and the seconds that binning took."""
    import lightgbm as lgb

    rows, settings = table.train, LIGHTGBM_COMMON_SETTINGS | {"num_threads": threads}
    return timed(lgb.Dataset(rows.features, rows.target, init_score=rows.base_margin, params=settings).construct)


def lightgbm(job: Job) -> None:
    """LightGBM always runs on the CPU, since its wheel has no CUDA support."""
    import lightgbm as lgb

    table, model = load_table(job), job.case.model
    objectives = {"squared_error": "l2", "logistic": "binary", "softmax": "multiclass", "poisson": "poisson"}
    settings = {
        "num_threads": job.threads,
        "objective": objectives[model["objective"]],
        "learning_rate": model["learning_rate"],
        # In Hothouse's settings, a limit of 0 means no limit.
        "max_depth": model["max_depth"] or -1,
        "num_leaves": model["max_leaves"] or 2 ** model["max_depth"],
        "lambda_l2": model["l2"],
        **LIGHTGBM_COMMON_SETTINGS,
        **table.class_count_setting(job),
    }
    binned_rows, binning_seconds = bin_for_lightgbm(table, job.threads)
    for _ in range(job.repeats):
        # Creating the booster tries out row-wise and column-wise histograms, which counts as preparation.
        booster, setup_seconds = timed(lgb.Booster, dict(settings), binned_rows)
        job.record(train=sum(timed(booster.update)[1] for _ in range(model["rounds"])), version=lgb.__version__)
    table.record_preparation_time(job, binning_seconds + setup_seconds)
    predicted, base_margin = booster.predict(table.valid.features), table.valid.base_margin
    table.record_score(job, predicted if base_margin is None else predicted * np.exp(base_margin))
    job.record(
        leaves=float(np.mean([int(count) for count in re.findall(r"\nnum_leaves=(\d+)", booster.model_to_string())]))
    )


def catboost_preparation_only(job: Job) -> None:
    catboost(job, should_time_training=False)


def catboost(job: Job, should_time_training: bool = True) -> None:
    """CatBoost bins and uploads within `fit`, so its preparation is building its `Pool` and fitting one round.

    In a depth-wise case it grows its usual symmetric trees. They are cheaper and weaker, so compare the scores too.
    """
    import catboost as cb

    table, model, peak_monitor = load_table(job), job.case.model, PeakMemoryMonitor(job.idle_gpu_bytes)
    leaf_wise_settings = {"grow_policy": "Lossguide", "max_leaves": model["max_leaves"], "depth": 16}
    settings = {
        "task_type": "GPU" if job.device == "cuda" else "CPU",
        "thread_count": job.threads,
        "loss_function": {"squared_error": "RMSE", "logistic": "Logloss", "softmax": "MultiClass"}[model["objective"]],
        "learning_rate": model["learning_rate"],
        "l2_leaf_reg": model["l2"],
        "border_count": model["max_bins"] - 2,
        "boosting_type": "Plain",
        "bootstrap_type": "No",
        "leaf_estimation_iterations": 1,
        "metric_period": model["rounds"],
        "verbose": False,
        "allow_writing_files": False,
        **(leaf_wise_settings if model["max_leaves"] else {"depth": model["max_depth"]}),
    }

    def pool(rows: Rows) -> Any:
        categories = list(rows.features.select_dtypes("category"))
        return cb.Pool(rows.features, rows.target, cat_features=categories, thread_count=job.threads)

    def fit(train_pool: Any, rounds: int) -> Any:
        return cb.CatBoost(settings | {"iterations": rounds}).fit(train_pool)

    fit(pool(table.train.warm_up_rows()), 1)
    for repeat in range(job.repeats):
        train_pool, pool_seconds = timed(pool, table.train)
        _, first_round_seconds = timed(fit, train_pool, 1)
        table.record_preparation_time(job, pool_seconds + first_round_seconds)
        if should_time_training:
            fitted_model, fit_seconds = timed(fit, train_pool, model["rounds"])
            job.record(train=fit_seconds - first_round_seconds)
        job.record(version=cb.__version__, nvml_bytes=peak_monitor.stop_and_read_peak() if repeat == 0 else None)
    if should_time_training:
        prediction_type = "RawFormulaVal" if job.case.metric == "rmse" else "Probability"
        table.record_score(job, fitted_model.predict(pool(table.valid), prediction_type=prediction_type))
