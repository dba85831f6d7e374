"""Each aim beside what was measured. One whose figures are missing is listed as not measured."""

import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from cases import CASES, COMMANDS, FACTORS, GROWTH, PREPARED_LOG, PREPARED_TABLES, REAL, SCORED, SHRUNK, TREES, shrunk
from printing import shown
from results import Figures

OURS = "hothouse"
# Under this, NDCG is mostly noise.
LEAST_NDCG = 0.02
# A peer whose pair AUC is under this has learned nothing, so there is nothing to match.
LEAST_AUC = 0.52
CPU_THREADS = (2, 16)


@dataclass(frozen=True)
class Aim:
    what: str
    measured: str
    wanted: str
    is_met: bool | None


def at_least(what: str, figure: float | None, least: float, form: str = ".2f", unit: str = "×") -> Aim:
    return Aim(what, shown(figure, form, unit), f"≥ {least:{form}}{unit}", None if figure is None else figure >= least)


def at_most(what: str, figure: float | None, most: float, form: str = "+.2%", unit: str = "") -> Aim:
    return Aim(what, shown(figure, form, unit), f"≤ {most:{form}}{unit}", None if figure is None else figure <= most)


def same(what: str, values: list[object]) -> Aim:
    is_met = all(value == values[0] for value in values) if len(values) > 1 else None
    return Aim(what, "" if is_met is None else "the same" if is_met else "they differ", "the same", is_met)


def ratio(above: float | None, below: float | None) -> float | None:
    return above / below if above is not None and below else None


def change(new: float | None, old: float | None) -> float | None:
    return None if (times := ratio(new, old)) is None else times - 1


def mean_of_all(ratios: Iterable[float | None]) -> float | None:
    listed = list(ratios)
    return None if None in listed or not listed else statistics.geometric_mean(filter(None, listed))


def speed_up(figures: Figures, case: str, figure: str = "train") -> float | None:
    """Over the fastest peer. CatBoost's trees are of a cheaper kind, so its training does not count."""
    peers = [it for it in figures.systems(case) if it != OURS and (it, figure) != ("catboost", "train")]
    times = [seconds for peer in peers if (seconds := figures.median(case, peer, figure))]
    return ratio(min(times, default=None), figures.median(case, OURS, figure))


def thread_counts(figures: Figures) -> list[int]:
    places = {case.partition("@")[2] for case, system in figures.lines if system != OURS}
    return sorted(int(place) for place in places if place.isdigit())


def speed(figures: Figures) -> Iterator[Aim]:
    for case in (*TREES, *FACTORS, *REAL):
        yield at_least(f"Training `{case.name}`", speed_up(figures, case.name), case.aim or 1)
    als = mean_of_all(speed_up(figures, case.name) for case in FACTORS if case.kind == "als")
    yield at_least("Training ALS, geometric mean", als, 6)
    for name in PREPARED_TABLES:
        theirs = figures.median(name, "catboost", "prepare")
        yield at_least(f"Preparing `{name}`, with CatBoost as a peer", theirs and speed_up(figures, name, "prepare"), 3)
    yield at_least(f"Preparing `{PREPARED_LOG}`", speed_up(figures, PREPARED_LOG, "prepare"), 3)
    in_fit = ratio(
        figures.median(PREPARED_LOG, "implicit", "setting_up"), figures.median(PREPARED_LOG, OURS, "prepare")
    )
    yield at_least("The same, with implicit given its sparse matrix", in_fit, 3)
    for name in COMMANDS:
        yield at_least(f"The whole command on `{name}`", speed_up(figures, name, "command"), 3)
    scored = change(*(figures.median(name, OURS, "with_evaluation") for name in (SCORED.name, "tall-depth8")))
    yield at_most("Evaluating every round of `tall-depth8`", scored, 0.15, "+.1%")
    growth = ratio(*(figures.median(case.name, OURS, "round") for case in reversed(GROWTH)))
    yield at_most("A round on ten times the rows", growth, 11, ".2f", "×")


def on_cpu(figures: Figures) -> Iterator[Aim]:
    def gain(name: str, threads: int) -> float | None:
        """Trees must have been timed beside both peers."""
        peers = ("xgboost", "lightgbm") if CASES[name].kind == "trees" else ("implicit",)
        is_whole = all(figures.median(f"{name}@{threads}", peer, "train") for peer in peers)
        return speed_up(figures, f"{name}@{threads}") if is_whole else None

    for threads in sorted({*CPU_THREADS, *thread_counts(figures)}):
        gains = {name: gain(name, threads) for name in SHRUNK}
        for kind, label in (("trees", "trees"), ("als", "ALS"), ("bpr", "BPR")):
            mean = mean_of_all(gains[case.name] for case in (*TREES, *FACTORS) if case.kind == kind)
            yield at_least(f"{threads} threads: {label}, geometric mean", mean, 1.2)
        # A case that is missing counts as the worst, which leaves the aim with no figure.
        worst = min(gains, key=lambda name: gains[name] or 0)
        yield at_least(f"{threads} threads: the worst case, `{worst}`", gains[worst], 1 / 1.1)


def accuracy(figures: Figures) -> Iterator[Aim]:
    # A shrunk factorization stops so early that its first factors decide its score. Judge those with --device cpu.
    on_a_cpu = [shrunk(case.name, threads) for threads in thread_counts(figures)[:1] for case in TREES]
    for case in (*TREES, *FACTORS, *REAL, *on_a_cpu):
        name, peer = case.name, "xgboost" if case.kind == "trees" else "implicit"
        score, leaves, auc = (
            [figures.first(name, system, figure) for system in (OURS, peer)]
            for figure in ("score", "leaves", "pair_auc")
        )
        if case.kind == "trees":
            is_large = (figures.first(name, OURS, "rows") or 0) >= 1_000_000
            yield at_most(f"Loss on `{name}`, beside XGBoost's", change(*score), 0.002 if is_large else 0.01)
            yield at_least(f"Leaves on `{name}`, beside XGBoost's", change(*leaves), -0.05, "+.1%", "")
            continue
        gap = None if None in auc else auc[0] - auc[1]
        if auc[1] is None or auc[1] > LEAST_AUC:
            yield at_least(f"Pair AUC on `{name}`, less implicit's", gap, -0.01, "+.4f", "")
        if score[1] is None or score[1] > LEAST_NDCG:
            yield at_least(f"NDCG@10 on `{name}`, beside implicit's", change(*score), -0.03, "+.1%", "")


def repeatability(figures: Figures) -> Iterator[Aim]:
    for case in FACTORS:
        if case.kind == "bpr":
            hashes = figures.all(case.name, OURS, "hash")
            # A repeat that saved no model has no hash.
            what, values = ("model", hashes) if hashes[1:] else ("scores", figures.all(case.name, OURS, "last_scores"))
            yield same(f"Each repeat's {what} on `{case.name}`", values)
    for case in TREES:
        runs = [name for name, system in figures.lines if system == OURS and name.startswith(f"{case.name}@")]
        hashes = [found for name in runs for found in figures.all(name, OURS, "hash")]
        is_on_both = len(runs) > 1 and figures.first(f"{case.name}@cuda", OURS, "hash")
        yield same(f"CPU and GPU trees on a smaller `{case.name}`", hashes if is_on_both else [])


def every_aim(figures: Figures) -> list[Aim]:
    return [aim for group in (speed, on_cpu, accuracy, repeatability) for aim in group(figures)]
