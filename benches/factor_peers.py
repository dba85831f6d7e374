"""Times the implicit library on the same interactions and settings as Hothouse.

The workloads' user and item ids are small integers, so they are used directly as matrix indices.
"""

import contextlib
import functools
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import scores
from jobs import Job, timed
from nvml import PeakMemoryMonitor
from workloads import SPLITS


@dataclass(frozen=True)
class Interactions:
    train: scipy.sparse.csr_matrix
    valid: scipy.sparse.csr_matrix
    read_seconds: float
    matrix_build_seconds: float


def to_sparse_matrix(frame: pd.DataFrame, shape: tuple[int, int] | None = None) -> scipy.sparse.csr_matrix:
    values = frame["count"].to_numpy() if "count" in frame else np.ones(len(frame), np.float32)
    return scipy.sparse.csr_matrix((values, (frame["user"].to_numpy(), frame["item"].to_numpy())), shape)


@functools.cache
def read_interactions(data_folder: Path) -> Interactions:
    (train_frame, valid_frame), read_seconds = timed(
        lambda: [pd.read_parquet(data_folder / f"{split}.parquet") for split in SPLITS]
    )
    train, matrix_build_seconds = timed(to_sparse_matrix, train_frame)
    # As in Hothouse, pairs whose user or item was never trained on are left out.
    is_trained_item = np.zeros(train.shape[1], bool)
    is_trained_item[train.indices] = True
    valid = valid_frame[(valid_frame["user"] < train.shape[0]) & (valid_frame["item"] < train.shape[1])]
    is_trained_user = np.diff(train.indptr) > 0
    valid = valid[is_trained_user[valid["user"]] & is_trained_item[valid["item"]]]
    return Interactions(train, to_sparse_matrix(valid, train.shape), read_seconds, matrix_build_seconds)


class LastRoundEnded(Exception):
    """Raised to leave implicit's `fit` early, since its final copy and check of the factors are not timed."""


def fit_and_time_setup(model: Any, user_items: Any, after_round: Callable[[list[float]], None]) -> float:
    """Fits the model, and returns the seconds before its first round. `after_round` gets each round's time so far."""
    round_seconds: list[float] = []
    start_time = first_round_start = time.perf_counter()

    def callback(_: int, seconds: float, *rest: Any) -> None:
        nonlocal first_round_start
        if not round_seconds:
            first_round_start = time.perf_counter() - seconds
        round_seconds.append(seconds)
        after_round(round_seconds)
        if len(round_seconds) == model.iterations:
            raise LastRoundEnded

    with contextlib.suppress(LastRoundEnded):
        model.fit(user_items, show_progress=False, callback=callback)
    return first_round_start - start_time


def record_scores(job: Job, interactions: Interactions, model: Any) -> None:
    """Records NDCG@10 and the pair AUC: the fraction of training pairs that outscore a random popular item."""
    from implicit.evaluation import ndcg_at_k

    def lookup_by_id(factors: Any) -> scores.FactorLookup:
        return lambda ids: factors[ids].to_numpy() if job.device == "cuda" else factors[ids]

    job.record(
        pair_auc=scores.pair_auc(job.data_folder, lookup_by_id(model.user_factors), lookup_by_id(model.item_factors))
    )
    if job.case.has_validation:
        job.record(
            score=float(
                ndcg_at_k(
                    model, interactions.train, interactions.valid, K=10, show_progress=False, num_threads=job.threads
                )
            )
        )


def implicit(job: Job) -> None:
    """Times and scores the implicit library on the job's case."""
    import implicit as library
    import threadpoolctl

    interactions = read_interactions(job.data_folder)
    peak_monitor = PeakMemoryMonitor(job.idle_gpu_bytes)
    model_settings = job.case.model
    user_items, rounds = interactions.train, model_settings["rounds"]
    settings = {
        "factors": model_settings["factors"],
        "regularization": model_settings["l2"],
        "num_threads": job.threads,
    }
    # The seed is 1 because on a GPU implicit replaces a seed of 0 with the time of day.
    settings |= {"use_gpu": job.device == "cuda", "random_state": 1}
    if job.case.kind == "als":
        # implicit's GPU fit ignores alpha, so the confidences go in as the values.
        confidences = user_items.data * np.float32(model_settings["alpha"])
        user_items = scipy.sparse.csr_matrix((confidences, user_items.indices, user_items.indptr), user_items.shape)
        new_model = functools.partial(library.als.AlternatingLeastSquares, **settings)
        fit_count, repeats_per_fit = job.repeats, 1
    else:
        settings["learning_rate"] = model_settings["learning_rate"]
        new_model = functools.partial(library.bpr.BayesianPersonalizedRanking, **settings)
        # Every round is the same work, and setting up is slow, so the repeats are consecutive parts of one long fit.
        fit_count, repeats_per_fit = 1, job.repeats

    def after_round(model: Any, is_first_fit: bool, round_seconds: list[float]) -> None:
        has_repeat_ended = len(round_seconds) % rounds == 0
        if has_repeat_ended:
            job.record(train=sum(round_seconds[-rounds:]), version=library.__version__)
        has_first_repeat_ended = is_first_fit and len(round_seconds) == rounds
        if has_first_repeat_ended:
            job.record(nvml_bytes=peak_monitor.stop_and_read_peak())
            with threadpoolctl.threadpool_limits(job.threads, "blas"):
                record_scores(job, interactions, model)

    def measure_fit(is_first_fit: bool) -> None:
        model = new_model(iterations=rounds * repeats_per_fit)
        setup_seconds = fit_and_time_setup(model, user_items, functools.partial(after_round, model, is_first_fit))
        prepare_seconds = interactions.matrix_build_seconds + setup_seconds
        # `from_file` is the time from opening the data file to the first round.
        job.record(
            setting_up=setup_seconds, prepare=prepare_seconds, from_file=interactions.read_seconds + prepare_seconds
        )

    # implicit runs threads of its own, and is much slower if BLAS does too.
    with threadpoolctl.threadpool_limits(1, "blas"):
        # A warm-up fit, so that no figure includes starting the library or CUDA.
        new_model(iterations=1).fit(scipy.sparse.eye(1000, dtype=np.float32, format="csr"), show_progress=False)
        for fit_index in range(fit_count):
            measure_fit(is_first_fit=fit_index == 0)
