"""The jobs that time SHAP values for a case's validation rows.

Hothouse's job trains the model and exports it, and XGBoost's job explains the same trees. Hothouse's time is its whole
command, from one Parquet file to another. XGBoost's is only its call to `predict`.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from cases import SHAP_ON_CPU
from hothouse_jobs import hothouse_with_new_store, json_or_raise
from jobs import Job, timed
from tree_peers import WARM_UP_ROWS, check_device

EXPORTED_MODEL_FILE, CONTRIBUTIONS_FILE = "xgboost.json", "contributions.parquet"


def explaining_device(job: Job) -> str:
    """The device that computes the SHAP values. Training uses `job.device`, as every device gives the same trees."""
    return "cpu" if job.case == SHAP_ON_CPU else job.device


def output_folder(job: Job) -> Path:
    """The folder in which Hothouse's job leaves its files for XGBoost's."""
    return job.data_folder / job.case.name


def hothouse(job: Job) -> None:
    folder = output_folder(job)
    folder.mkdir(exist_ok=True)
    with hothouse_with_new_store(job) as cli:
        json_or_raise(cli.run_case("train", job.case, job.data_folder))
        for old_file in folder.iterdir():
            old_file.unlink()
        # "last" means the run that was just trained.
        cli.run_without_case("export", "last", "--format", "xgboost", "-o", str(folder / EXPORTED_MODEL_FILE))
        flags = ["--contributions", "--device", explaining_device(job), "-o", str(folder / CONTRIBUTIONS_FILE)]
        for _ in range(job.repeats):
            (folder / CONTRIBUTIONS_FILE).unlink(missing_ok=True)
            _, seconds = cli.run_without_case("predict", "last", str(job.data_folder / "valid.parquet"), *flags)
            job.record(shap=seconds)


def xgboost(job: Job) -> None:
    import xgboost as xgb

    folder, device = output_folder(job), explaining_device(job)
    if not (folder / CONTRIBUTIONS_FILE).exists():
        raise RuntimeError("XGBoost explains Hothouse's model, so run Hothouse's job first")
    booster = xgb.Booster(model_file=folder / EXPORTED_MODEL_FILE)
    booster.set_param({"device": device, "nthread": job.threads})
    features = pd.read_parquet(job.data_folder / "valid.parquet").drop(columns=job.case.column_roles["target"])
    # A warm-up, so that no figure includes starting the library or CUDA.
    booster.predict(xgb.DMatrix(features[:WARM_UP_ROWS]), pred_contribs=True)
    check_device(booster, device)
    for _ in range(job.repeats):
        xgboost_values, seconds = timed(booster.predict, xgb.DMatrix(features, nthread=job.threads), pred_contribs=True)
        job.record(shap=seconds, version=xgb.__version__)
    # "base" is the bias term, which XGBoost also puts last.
    columns = [f"contribution_{name}" for name in (*features.columns, "base")]
    hothouse_values = pd.read_parquet(folder / CONTRIBUTIONS_FILE, columns=columns).to_numpy()
    job.record(max_difference=float(np.abs(xgboost_values - hothouse_values).max()))
