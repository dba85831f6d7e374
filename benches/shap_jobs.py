"""The jobs that time SHAP values for a case's validation rows.

Hothouse's job trains the model and exports it, and XGBoost's job explains the same trees. Hothouse's time is its whole
command, from one Parquet file to another. XGBoost's is only its call to `predict`.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from cases import SHAP_ON_CPU
from hothouse_jobs import successful_json, with_new_store
from jobs import Job, timed
from tree_peers import WARM_UP_ROWS, check_device

EXPORTED_MODEL, CONTRIBUTIONS = "xgboost.json", "contributions.parquet"


def explaining_device(job: Job) -> str:
    """The model is always trained on the job's device, which is quicker and gives the same trees."""
    return "cpu" if job.case == SHAP_ON_CPU else job.device


def output_folder(job: Job) -> Path:
    """The folder in which Hothouse's job leaves its files for XGBoost's."""
    return job.data / job.case.name


def hothouse(job: Job) -> None:
    folder = output_folder(job)
    folder.mkdir(exist_ok=True)
    with with_new_store(job) as command:
        successful_json(command.run("train", job.case, job.data))
        for old_file in folder.iterdir():
            old_file.unlink()
        command.call("export", "last", "--format", "xgboost", "-o", str(folder / EXPORTED_MODEL))
        flags = ["--contributions", "--device", explaining_device(job), "-o", str(folder / CONTRIBUTIONS)]
        for _ in range(job.repeats):
            (folder / CONTRIBUTIONS).unlink(missing_ok=True)
            job.record(shap=command.call("predict", "last", str(job.data / "valid.parquet"), *flags)[1])


def xgboost(job: Job) -> None:
    import xgboost as xgb

    folder, device = output_folder(job), explaining_device(job)
    if not (folder / CONTRIBUTIONS).exists():
        raise RuntimeError("XGBoost explains Hothouse's model, so run Hothouse's job first")
    booster = xgb.Booster(model_file=folder / EXPORTED_MODEL)
    booster.set_param({"device": device, "nthread": job.threads})
    features = pd.read_parquet(job.data / "valid.parquet").drop(columns=job.case.roles["target"])
    booster.predict(xgb.DMatrix(features[:WARM_UP_ROWS]), pred_contribs=True)
    check_device(booster, device)
    for _ in range(job.repeats):
        values, seconds = timed(booster.predict, xgb.DMatrix(features, nthread=job.threads), pred_contribs=True)
        job.record(shap=seconds, version=xgb.__version__)
    columns = [f"contribution_{name}" for name in (*features.columns, "base")]
    hothouse_values = pd.read_parquet(folder / CONTRIBUTIONS, columns=columns).to_numpy()
    job.record(max_difference=float(np.abs(values - hothouse_values).max()))
