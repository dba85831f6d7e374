"""implicit, timed on the pairs and settings that Hothouse gets. It is given ids that are row numbers already."""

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
from card import Peak
from jobs import Job, timed
from workloads import SIDES


@dataclass(frozen=True)
class Log:
    train: scipy.sparse.csr_matrix
    valid: scipy.sparse.csr_matrix
    reading_seconds: float
    matrix_seconds: float


def matrix(frame: pd.DataFrame, shape: tuple[int, int] | None = None) -> scipy.sparse.csr_matrix:
    values = frame["count"].to_numpy() if "count" in frame else np.ones(len(frame), np.float32)
    return scipy.sparse.csr_matrix((values, (frame["user"].to_numpy(), frame["item"].to_numpy())), shape)


@functools.cache
def read_log(data: Path) -> Log:
    frames, reading = timed(lambda: [pd.read_parquet(data / f"{side}.parquet") for side in SIDES])
    train, building = timed(matrix, frames[0])
    # As in Hothouse, pairs whose user or item was never trained on are left out.
    is_known = np.zeros(train.shape[1], bool)
    is_known[train.indices] = True
    valid = frames[1][(frames[1]["user"] < train.shape[0]) & (frames[1]["item"] < train.shape[1])]
    valid = valid[(np.diff(train.indptr)[valid["user"]] > 0) & is_known[valid["item"]]]
    return Log(train, matrix(valid, train.shape), reading, building)


class LastRound(Exception):
    """Leaves `fit` before it copies the factors back to check them, which is neither preparing nor training."""


def fit(model: Any, pairs: Any, after_round: Callable[[list[float]], None]) -> float:
    """Gives the seconds before the first round. `after_round` gets those of each round so far."""
    rounds: list[float] = []
    began = first_round_began = time.perf_counter()

    def callback(_: int, seconds: float, *rest: Any) -> None:
        nonlocal first_round_began
        if not rounds:
            first_round_began = time.perf_counter() - seconds
        rounds.append(seconds)
        after_round(rounds)
        if len(rounds) == model.iterations:
            raise LastRound

    with contextlib.suppress(LastRound):
        model.fit(pairs, show_progress=False, callback=callback)
    return first_round_began - began


def note_scores(job: Job, log: Log, model: Any) -> None:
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

    log, own, peak = read_log(job.data), job.case.model, Peak(job.idle_bytes)
    pairs, rounds = log.train, own["rounds"]
    settings = {"factors": own["factors"], "regularization": own["l2"], "num_threads": job.threads}
    # On a GPU, a seed of 0 means the time of day.
    settings |= {"use_gpu": job.device == "cuda", "random_state": 1}
    if job.case.kind == "als":
        # Its GPU fit ignores alpha, so the confidences go in as the values.
        pairs = scipy.sparse.csr_matrix(
            (pairs.data * np.float32(own["alpha"]), pairs.indices, pairs.indptr), pairs.shape
        )
        build, fits = functools.partial(library.als.AlternatingLeastSquares, **settings), job.repeats
    else:
        # Every epoch is the same work, and it takes long to set up, so the repeats are stretches of one fit.
        settings["learning_rate"] = own["learning_rate"]
        build, fits = functools.partial(library.bpr.BayesianPersonalizedRanking, **settings), 1

    def after_round(model: Any, is_first_fit: bool, seconds: list[float]) -> None:
        if len(seconds) % rounds == 0:
            job.record(train=sum(seconds[-rounds:]), version=library.__version__)
        if len(seconds) == rounds and is_first_fit:
            job.record(nvml_bytes=peak.end())
            with threadpoolctl.threadpool_limits(job.threads, "blas"):
                note_scores(job, log, model)

    def measure(is_first_fit: bool) -> None:
        model = build(iterations=rounds * job.repeats // fits)
        setting_up = fit(model, pairs, functools.partial(after_round, model, is_first_fit))
        prepare = log.matrix_seconds + setting_up
        job.record(setting_up=setting_up, prepare=prepare, from_file=log.reading_seconds + prepare)

    # It runs threads of its own, and is much slower if BLAS does too.
    with threadpoolctl.threadpool_limits(1, "blas"):
        build(iterations=1).fit(scipy.sparse.eye(1000, dtype=np.float32, format="csr"), show_progress=False)
        for repeat in range(fits):
            measure(repeat == 0)
