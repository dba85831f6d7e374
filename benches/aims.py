"""Compares the measured figures with Hothouse's aims, which are its targets for speed and accuracy.

Each section of compare.py has a function here that yields its aims. A peer is a library that Hothouse is compared with.
A figure is a named measurement, and results.py lists them. "train", "prepare", "save" and "shap" are the seconds that
those steps took, and "command" is the seconds of a whole process.
A case named `NAME@WHERE` is a smaller version of NAME, run on that number of CPU threads or on that device.
"""

import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import cases
from cases import Case
from jobs import HOTHOUSE, OLDER_BINARY, PEER_SCRIPT, WHEEL
from peers import LIBRARIES
from printing import format_figure
from results import Figures

# The CPU aims are listed for this many threads if no peer was timed on the CPU. It is compare.py's default.
DEFAULT_CPU_THREADS = 2
# Below this, NDCG is mostly noise.
MIN_MEANINGFUL_NDCG = 0.02
# Pair AUC is the fraction of training user-item pairs that outscore a random popular item. A peer whose pair AUC is
# below this has learned nothing, so there is nothing to match.
MIN_MEANINGFUL_AUC = 0.52
# Two timings of the same work may differ by this fraction.
TIMING_NOISE = 0.03


@dataclass(frozen=True)
class Aim:
    description: str
    # The measured value as text, which is empty if a figure is missing.
    measured: str
    target: str
    # `None` if a figure is missing.
    is_met: bool | None


def at_least(description: str, figure: float | None, minimum: float, format_spec: str = ".2f", unit: str = "×") -> Aim:
    is_met = None if figure is None else figure >= minimum
    return Aim(description, format_figure(figure, format_spec, unit), f"≥ {minimum:{format_spec}}{unit}", is_met)


def at_most(description: str, figure: float | None, maximum: float, format_spec: str = ".2f", unit: str = "×") -> Aim:
    is_met = None if figure is None else figure <= maximum
    return Aim(description, format_figure(figure, format_spec, unit), f"≤ {maximum:{format_spec}}{unit}", is_met)


def all_equal(description: str, values: list[object]) -> Aim:
    if len(values) < 2:
        return Aim(description, "", "the same", is_met=None)
    is_met = all(value == values[0] for value in values)
    return Aim(description, "the same" if is_met else "they differ", "the same", is_met)


def ratio(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator is not None and denominator else None


def relative_change(new: float | None, old: float | None) -> float | None:
    quotient = ratio(new, old)
    return None if quotient is None else quotient - 1


def geometric_mean(ratios: Iterable[float | None]) -> float | None:
    """`None` if any of the ratios is missing."""
    values = list(ratios)
    return None if None in values or not values else statistics.geometric_mean(filter(None, values))


def speed_up(figures: Figures, case: str, figure: str = "train", peers: Iterable[str] = LIBRARIES) -> float | None:
    """The fastest peer's time divided by Hothouse's. `figure` says which time to compare.

    CatBoost's training time is ignored, as its symmetric trees are cheaper to grow.
    """
    times = [figures.median(case, peer, figure) for peer in peers if (peer, figure) != ("catboost", "train")]
    return ratio(min(filter(None, times), default=None), figures.median(case, HOTHOUSE, figure))


def case_ratio(figures: Figures, case: Case, reference: Case, figure: str) -> float | None:
    """Hothouse's figure for `case`, divided by its figure for `reference`."""
    return ratio(figures.median(case.name, HOTHOUSE, figure), figures.median(reference.name, HOTHOUSE, figure))


def thread_counts(figures: Figures) -> list[int]:
    """The numbers of CPU threads on which a peer was timed."""
    suffixes = {case.partition("@")[2] for case, system in figures.lines_by_job if system != HOTHOUSE}
    return sorted(int(suffix) for suffix in suffixes if suffix.isdigit())


def accuracy_aims(figures: Figures, case: Case) -> Iterator[Aim]:
    """The figure "score" is the validation loss for trees, and NDCG@10 for a recommender."""
    name = case.name
    peer = "xgboost" if case.kind == "trees" else "implicit"

    def change_from_peer(figure: str) -> float | None:
        return relative_change(figures.first(name, HOTHOUSE, figure), figures.first(name, peer, figure))

    if case.kind == "trees":
        training_row_count = figures.first(name, HOTHOUSE, "rows") or 0
        max_change = 0.002 if training_row_count >= 1_000_000 else 0.01
        yield at_most(f"Loss on `{name}`, beside XGBoost's", change_from_peer("score"), max_change, "+.2%", "")
        # "leaves" is the mean number of leaves in a tree.
        yield at_least(f"Leaves on `{name}`, beside XGBoost's", change_from_peer("leaves"), -0.05, "+.1%", "")
        return
    auc, peer_auc = (figures.first(name, system, "pair_auc") for system in (HOTHOUSE, peer))
    if peer_auc is None or peer_auc > MIN_MEANINGFUL_AUC:
        difference = None if auc is None or peer_auc is None else auc - peer_auc
        yield at_least(f"Pair AUC on `{name}`, minus implicit's", difference, -0.01, "+.4f", "")
    peer_ndcg = figures.first(name, peer, "score")
    if peer_ndcg is None or peer_ndcg > MIN_MEANINGFUL_NDCG:
        yield at_least(f"NDCG@10 on `{name}`, beside implicit's", change_from_peer("score"), -0.03, "+.1%", "")


def training_aims(figures: Figures, selected_cases: list[Case]) -> Iterator[Aim]:
    for case in selected_cases:
        yield at_least(f"Training `{case.name}`", speed_up(figures, case.name), case.target_speed_up or 1)
    for case in selected_cases:
        yield from accuracy_aims(figures, case)


def trees(figures: Figures) -> Iterator[Aim]:
    mean_speed_up = geometric_mean(speed_up(figures, case.name) for case in cases.TREES)
    yield at_least("Training trees, geometric mean", mean_speed_up, 10)
    yield from training_aims(figures, cases.TREES)


def als(figures: Figures) -> Iterator[Aim]:
    mean_speed_up = geometric_mean(speed_up(figures, case.name) for case in cases.ALS)
    yield at_least("Training ALS, geometric mean", mean_speed_up, 16)
    yield from training_aims(figures, cases.ALS)


def bpr(figures: Figures) -> Iterator[Aim]:
    yield from training_aims(figures, cases.BPR)
    for name in (case.name for case in cases.BPR):
        speed_up_over_older = speed_up(figures, name, peers=[OLDER_BINARY])
        yield at_least(f"Training `{name}`, beside the older binary", speed_up_over_older, 1 - TIMING_NOISE)
        # Every repeat must train the same model. A repeat that saved no model has no hash, so the scores of the last
        # round are compared instead.
        model_hashes = figures.all(name, HOTHOUSE, "hash")
        if len(model_hashes) > 1:
            yield all_equal(f"Each repeat's model on `{name}`", model_hashes)
        else:
            yield all_equal(f"Each repeat's scores on `{name}`", figures.all(name, HOTHOUSE, "last_scores"))


def real(figures: Figures) -> Iterator[Aim]:
    """The aims for training on real data sets."""
    return training_aims(figures, cases.REAL)


def shap_aims(figures: Figures, case: Case, description: str, min_speed_up: float) -> Iterator[Aim]:
    yield at_least(f"{description}, beside XGBoost", speed_up(figures, case.name, "shap"), min_speed_up)
    difference = figures.first(case.name, "xgboost", "max_difference")
    yield at_most(f"{description}: the largest difference from XGBoost's", difference, 1e-3, ".1e", "")


def shap(figures: Figures) -> Iterator[Aim]:
    return shap_aims(figures, cases.SHAP, "SHAP values", min_speed_up=3)


def shap_on_cpu(figures: Figures) -> Iterator[Aim]:
    return shap_aims(figures, cases.SHAP_ON_CPU, "SHAP values on the CPU", min_speed_up=1)


def sweep(figures: Figures) -> Iterator[Aim]:
    name = cases.SWEEP.name
    yield at_least("The sweep, beside the older binary", speed_up(figures, name, "command", [OLDER_BINARY]), 5)
    # "hashes" is recorded twice: for three models from the sweep, and for the same three trained on their own.
    yield all_equal("Three of the sweep's models, and the same trained alone", figures.all(name, HOTHOUSE, "hashes"))


def first_run(figures: Figures) -> Iterator[Aim]:
    """A run must not take much longer when the CUDA driver's cache of compiled kernels is still empty."""
    for case in cases.FIRST_RUNS:
        for system, origin, max_seconds in ((HOTHOUSE, "a source build", 2), (WHEEL, "the wheel", 0.5)):
            delay = figures.median(case.name, system, "first_run_delay")
            yield at_most(f"The first run's extra time for {case.kind}, from {origin}", delay, max_seconds, unit=" s")


def metrics(figures: Figures) -> Iterator[Aim]:
    """Computing the metrics in every round must add little time, and must not change the final scores."""
    # These two cases differ only in how often they compute the metrics.
    every_round, last_round_only = cases.SCORED_EVERY_ROUND.name, cases.DEPTH_6.name
    # "with_evaluation" is the seconds of training and computing the metrics together.
    cost = relative_change(
        figures.median(every_round, HOTHOUSE, "with_evaluation"), figures.median(last_round_only, HOTHOUSE, "train")
    )
    yield at_most("What the default metrics in every round add to training", cost, 0.15, "+.1%", "")
    final_scores = [
        scores for name in (every_round, last_round_only) if (scores := figures.first(name, HOTHOUSE, "last_scores"))
    ]
    yield all_equal("The final scores, with and without scoring every round", final_scores)


def leaf_wise(figures: Figures) -> Iterator[Aim]:
    slowdown = case_ratio(figures, cases.LEAF_WISE, cases.DEPTH_6, "train")
    yield at_most("31 leaves of at least 20 rows, over the time of depth 6", slowdown, 1.4)


def sparse(figures: Figures) -> Iterator[Aim]:
    yield at_most("Training `sparse`", figures.median(cases.SPARSE.name, HOTHOUSE, "train"), 1.4, unit=" s")


def saving(figures: Figures) -> Iterator[Aim]:
    """Saving a model must take little of its training time, for any tree case that trains for a second or more."""
    for case in (*cases.LARGE_MODELS, *cases.TREES, cases.SPARSE):
        save_seconds, train_seconds = (figures.median(case.name, HOTHOUSE, figure) for figure in ("save", "train"))
        if case in cases.LARGE_MODELS or (train_seconds or 0) >= 1:
            fraction = ratio(save_seconds, train_seconds)
            yield at_most(f"Saving `{case.name}`, as a fraction of its training", fraction, 0.2, ".1%", "")


def command(figures: Figures) -> Iterator[Aim]:
    """The whole `hothouse train` command must beat a Python script that does the same work with a peer."""
    for name, min_speed_up in cases.MIN_COMMAND_SPEED_UPS.items():
        yield at_least(
            f"The whole command on `{name}`", speed_up(figures, name, "command", [PEER_SCRIPT]), min_speed_up
        )


def text_ids(figures: Figures) -> Iterator[Aim]:
    # "from_file" is the time from opening the data file to the first round.
    slowdown = case_ratio(figures, cases.TEXT_IDS, cases.INTEGER_IDS, "from_file")
    yield at_most("Loading and preparing text ids, over the time of integer ids", slowdown, 2)


def cpu_speed_aims(
    figures: Figures,
    model_name: str,
    selected_cases: list[Case],
    threads: int,
    min_mean_speed_up: float,
    min_case_speed_up: float,
) -> Iterator[Aim]:
    names = [f"{case.name}@{threads}" for case in selected_cases]
    speed_ups = {name: speed_up(figures, name) for name in names}
    # If a case was not measured, it is chosen as the worst, so that the aim for the worst case shows as not measured.
    worst_name = min(names, key=lambda name: speed_ups[name] or 0)
    yield at_least(
        f"{model_name} on {threads} cores, geometric mean", geometric_mean(speed_ups.values()), min_mean_speed_up
    )
    yield at_least(
        f"{model_name} on {threads} cores, at worst (`{worst_name}`)", speed_ups[worst_name], min_case_speed_up
    )


def cpu_trees(figures: Figures) -> Iterator[Aim]:
    for threads in thread_counts(figures) or [DEFAULT_CPU_THREADS]:
        smaller_cases = [cases.at_cpu_size(case.name, threads) for case in cases.TREES]
        has_both_peers = all(
            figures.median(case.name, peer, "train") for case in smaller_cases for peer in ("xgboost", "lightgbm")
        )
        min_mean_speed_up, min_case_speed_up = (1.7, 1.2) if threads == 2 else (1.2, 1 / 1.1)
        for aim in cpu_speed_aims(figures, "Trees", cases.TREES, threads, min_mean_speed_up, min_case_speed_up):
            # The aim is relative to the faster of XGBoost and LightGBM, so beating one of them does not settle it.
            if aim.is_met and not has_both_peers:
                yield replace(aim, measured=f"{aim.measured}, with one peer", is_met=None)
            else:
                yield aim
        for case in smaller_cases:
            yield from accuracy_aims(figures, case)


def cpu_factors(figures: Figures) -> Iterator[Aim]:
    """The speed aims for ALS and BPR on the CPU.

    There are no accuracy aims, because these cases have so few rounds that the initial factors decide their scores.
    To compare scores on the CPU, run the full cases with --device cpu.
    """
    for threads in thread_counts(figures) or [DEFAULT_CPU_THREADS]:
        for model_name, selected_cases in (("ALS", cases.ALS), ("BPR", cases.BPR)):
            yield from cpu_speed_aims(
                figures, model_name, selected_cases, threads, min_mean_speed_up=1.2, min_case_speed_up=1 / 1.1
            )


def identical(figures: Figures) -> Iterator[Aim]:
    """The CPU and the GPU must train identical trees."""
    for case in cases.TREES:
        names = [
            name for name, system in figures.lines_by_job if system == HOTHOUSE and name.startswith(f"{case.name}@")
        ]
        hashes = [model_hash for name in names for model_hash in figures.all(name, HOTHOUSE, "hash")]
        has_gpu_model = bool(figures.first(f"{case.name}@cuda", HOTHOUSE, "hash"))
        ran_on_both_devices = has_gpu_model and len(names) > 1
        yield all_equal(f"CPU and GPU trees on a smaller `{case.name}`", hashes if ran_on_both_devices else [])


def preparing(figures: Figures) -> Iterator[Aim]:
    """The aims for preparation, which is the time from rows in host memory to the first round."""
    for name in (case.name for case in cases.TREE_PREPARATION):
        was_catboost_timed = bool(figures.median(name, "catboost", "prepare"))
        prepare_speed_up = speed_up(figures, name, "prepare") if was_catboost_timed else None
        yield at_least(f"Preparing `{name}`, with CatBoost among the peers", prepare_speed_up, 3)
    name = cases.ALS_PREPARATION.name
    yield at_least(f"Preparing `{name}`", speed_up(figures, name, "prepare"), 3)
    # "setting_up" is the time that implicit's `fit` takes before its first round.
    prepare_speed_up = ratio(figures.median(name, "implicit", "setting_up"), figures.median(name, HOTHOUSE, "prepare"))
    yield at_least(f"Preparing `{name}`, when implicit is given its sparse matrix", prepare_speed_up, 3)


def growth(figures: Figures) -> Iterator[Aim]:
    """A round's time must grow about linearly with the number of rows."""
    smaller_case, larger_case = cases.ROW_SCALING
    # "round" is the mean seconds of a round.
    yield at_most("A round on ten times the rows", case_ratio(figures, larger_case, smaller_case, "round"), 11)
