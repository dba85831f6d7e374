"""What is measured: each case's data, its settings, and how much faster than its peer it is meant to be."""

from dataclasses import dataclass, field, replace
from typing import Any

Settings = dict[str, Any]


@dataclass(frozen=True)
class Case:
    name: str
    workload: str
    model: Settings
    roles: Settings
    aim: float | None = None
    share: float = 1.0  # of the workload's rows
    evaluation: Settings = field(default_factory=dict)

    @property
    def kind(self) -> str:
        return str(self.model.get("kind", "trees"))

    @property
    def metric(self) -> str:
        if self.kind != "trees":
            return "ndcg@10"
        return {"squared_error": "rmse", "poisson": "deviance"}.get(self.model["objective"], "logloss")

    @property
    def validates(self) -> bool:
        """A log that is shrunk for a CPU does not, since ranking every item would take longer than training."""
        return self.kind == "trees" or self.share == 1

    def but(self, **model: Any) -> "Case":
        return replace(self, model=self.model | model)


def trees(name: str, objective: str, rounds: int, depth: int, aim: float | None, **roles: str) -> Case:
    model = {"objective": objective, "rounds": rounds, "max_depth": depth, "max_leaves": 0, "max_bins": 256}
    model |= {"learning_rate": 0.1, "l2": 1, "subsample": 1, "colsample": 1}
    return Case(name, name.partition("-")[0], model, roles or {"target": "y"}, aim)


def log(name: str, aim: float | None = None, **model: Any) -> Case:
    roles = {"user": "user", "item": "item", "value": "count", "value_transform": "raw"}
    return Case(name, name.partition("-")[0], model, roles, aim)


def als(workload: str, factors: int, rounds: int) -> Case:
    return log(f"{workload}-als{factors}", 4, kind="als", factors=factors, rounds=rounds, alpha=2, l2=10)


def bpr(workload: str, rounds: int, aim: float) -> Case:
    model = {"factors": 127, "rounds": rounds, "learning_rate": 0.05, "l2": 0.01, "negatives": "popular"}
    return log(f"{workload}-bpr127", aim, kind="bpr", **model)


TREES = [
    trees("tall-depth8", "logistic", 500, 8, aim=4),
    trees("tall-leaves255", "logistic", 100, 0, aim=6).but(max_leaves=255),
    trees("wide", "logistic", 100, 8, aim=3),
    trees("categorical", "logistic", 100, 10, aim=5),
    trees("multiclass", "softmax", 100, 8, aim=6),
    trees("small", "squared_error", 500, 6, aim=4),
]
FACTORS = [
    *(als("movies", factors, 15) for factors in (64, 128, 256)),
    bpr("movies", 30, aim=2),
    als("music", 128, 15),
    bpr("music", 30, aim=2),
    als("huge", 128, 3),
    bpr("huge", 3, aim=1.2),
]
REAL = [
    trees("flights", "squared_error", 300, 6, aim=3, target="arr_delay"),
    trees("claims", "poisson", 300, 6, aim=3, target="ClaimNb", exposure="Exposure"),
    Case(
        "gowalla-als",
        "gowalla-als",
        {"kind": "als", "factors": 128, "rounds": 15, "alpha": 50, "l2": 100},
        {"user": "user", "item": "item"},
        aim=3,
    ),
]
SPARSE = trees("sparse", "logistic", 100, 8, aim=None, target="label")
CASES = {case.name: case for case in (*TREES, *FACTORS, *REAL, SPARSE)}

# The cases whose preparing is compared with CatBoost's, and with implicit's.
PREPARED_TABLES, PREPARED_LOG = ("tall-depth8", "wide"), "huge-als128"
COMMANDS = ("tall-depth8", "movies-als128")
SCORED = replace(CASES["tall-depth8"], name="tall-depth8-scored", evaluation={"every": 1})
GROWTH = [trees(f"{workload}-rounds", "logistic", 50, 8, aim=None) for workload in ("tall", "taller")]

# For a CPU: the share of the rows, and the rounds.
SHRUNK = {
    "tall-depth8": (0.1, 30),
    "tall-leaves255": (0.1, 20),
    "wide": (0.05, 3),
    "categorical": (0.1, 20),
    "multiclass": (0.2, 8),
    "small": (1.0, 150),
    "movies-als64": (0.1, 4),
    "movies-als128": (0.1, 3),
    "movies-als256": (0.1, 2),
    "movies-bpr127": (0.1, 3),
    "music-als128": (0.1, 2),
    "music-bpr127": (0.1, 3),
    "huge-als128": (0.01, 1),
    "huge-bpr127": (0.01, 3),
}


def shrunk(name: str, place: int | str) -> Case:
    """The case at a CPU's size, named after where it runs: a number of threads, or a device."""
    share, rounds = SHRUNK[name]
    return replace(CASES[name].but(rounds=rounds), name=f"{name}@{place}", share=share, aim=None)
