"""Times the implicit library on the same interactions and settings as Hothouse. Its ids are already row numbers."""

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
class Log:
    train: scipy.sparse.csr_matrix
    valid: scipy.sparse.csr_matrix
    read_seconds: float
    matrix_seconds: float


def to_sparse_matrix(frame: pd.DataFrame, shape: tuple[int, int] | None = None) -> scipy.sparse.csr_matrix:
    values = frame["count"].to_numpy() if "count" in frame else np.ones(len(frame), np.float32)
    return scipy.sparse.csr_matrix((values, (frame["user"].to_numpy(), frame["item"].to_numpy())), shape)


@functools.cache
def read_log(data: Path) -> Log:
    frames, read_seconds = timed(lambda: [pd.read_parquet(data / f"{split}.parquet") for split in SPLITS])
    train, matrix_seconds = timed(to_sparse_matrix, frames[0])
    # As in Hothouse, pairs whose user or item was never trained on are left out.
    is_known = np.zeros(train.shape[1], bool)
    is_known[train.indices] = True
    valid = frames[1][(frames[1]["user"] < train.shape[0]) & (frames[1]["item"] < train.shape[1])]
    valid = valid[(np.diff(train.indptr)[valid["user"]] > 0) & is_known[valid["item"]]]
    return Log(train, to_sparse_matrix(valid, train.shape), read_seconds, matrix_seconds)


class LastRound(Exception):
    """Raised to leave `fit` before it copies the factors back to check them, which is not being timed."""


def fit(model: Any, pairs: Any, after_round: Callable[[list[float]], None]) -> float:
    """Returns the seconds before the first round. `after_round` gets the seconds of each round so far."""
    rounds: list[float] = []
    start_time = first_round_start = time.perf_counter()

    def callback(_: int, seconds: float, *rest: Any) -> None:
        nonlocal first_round_start
        if not rounds:
            first_round_start = time.perf_counter() - seconds
        rounds.append(seconds)
        after_round(rounds)
        if len(rounds) == model.iterations:
            raise LastRound

    with contextlib.suppress(LastRound):
        model.fit(pairs, show_progress=False, callback=callback)
    return first_round_start - start_time


def record_scores(job: Job, log: Log, model: Any) -> None:
    from implicit.evaluation import ndcg_at_k

    def lookup(factors: Any) -> scores.Lookup:
        return lambda ids: factors[ids].to_numpy() if job.device == "cuda" else factors[ids]

    job.record(pair_auc=scores.pair_auc(job.data, lookup(model.user_factors), lookup(model.item_factors)))
    if job.case.has_validation:
        job.record(
            score=float(ndcg_at_k(model, log.train, log.valid, K=10, show_progress=False, num_threads=job.threads))
        )


def implicit(job: Job) -> None:
    import implicit as library
    import threadpoolctl

    log, case_model, peak_monitor = read_log(job.data), job.case.model, PeakMemoryMonitor(job.idle_bytes)
    pairs, rounds = log.train, case_model["rounds"]
    settings = {"factors": case_model["factors"], "regularization": case_model["l2"], "num_threads": job.threads}
    # On a GPU, a seed of 0 means the time of day.
    settings |= {"use_gpu": job.device == "cuda", "random_state": 1}
    if job.case.kind == "als":
        # implicit's GPU fit ignores alpha, so the confidences go in as the values.
        pairs = scipy.sparse.csr_matrix(
            (pairs.data * np.float32(case_model["alpha"]), pairs.indices, pairs.indptr), pairs.shape
        )
        new_model, fit_count = functools.partial(library.als.AlternatingLeastSquares, **settings), job.repeats
    else:
        # Every epoch is the same work, and setting up is slow, so the repeats are consecutive parts of one fit.
        settings["learning_rate"] = case_model["learning_rate"]
        new_model, fit_count = functools.partial(library.bpr.BayesianPersonalizedRanking, **settings), 1

    def after_round(model: Any, is_first_fit: bool, seconds: list[float]) -> None:
        if len(seconds) % rounds == 0:
            job.record(train=sum(seconds[-rounds:]), version=library.__version__)
        if len(seconds) == rounds and is_first_fit:
            job.record(nvml_bytes=peak_monitor.end())
            with threadpoolctl.threadpool_limits(job.threads, "blas"):
                record_scores(job, log, model)

    def measure(is_first_fit: bool) -> None:
        model = new_model(iterations=rounds * job.repeats // fit_count)
        setting_up = fit(model, pairs, functools.partial(after_round, model, is_first_fit))
        prepare = log.matrix_seconds + setting_up
        job.record(setting_up=setting_up, prepare=prepare, from_file=log.read_seconds + prepare)

    # implicit runs threads of its own, and is much slower if BLAS does too.
    with threadpoolctl.threadpool_limits(1, "blas"):
        new_model(iterations=1).fit(scipy.sparse.eye(1000, dtype=np.float32, format="csr"), show_progress=False)
        for repeat in range(fit_count):
            measure(repeat == 0)
