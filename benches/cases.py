"""The benchmark cases. A case is a workload (a data set from workloads.py) with a model's settings."""

from dataclasses import dataclass, field, replace
from typing import Any

Settings = dict[str, Any]


@dataclass(frozen=True)
class Case:
    name: str
    workload: str
    # The config's [model] section.
    model: Settings
    # The config's [data] section, which says which columns are the target, the user, the item and so on.
    column_roles: Settings
    # How many times faster than the other library Hothouse is meant to train this case.
    target_speed_up: float | None = None
    # The fraction of the workload's rows that the case uses.
    row_fraction: float = 1.0
    # Overrides for the config's [eval] section.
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
    def has_validation(self) -> bool:
        """Whether the model is scored on the validation rows.

        A recommender that uses only a fraction of its rows is not, since ranking all the items would take longer than
        training it.
        """
        return self.kind == "trees" or self.row_fraction == 1

    def with_model(self, **model: Any) -> "Case":
        """The same case with other model settings."""
        return replace(self, model=self.model | model)


def tree_case(
    name: str, objective: str, rounds: int, depth: int, target_speed_up: float | None = None, **roles: str
) -> Case:
    """The case's workload is the start of its name, up to the first hyphen."""
    model = {"objective": objective, "rounds": rounds, "max_depth": depth, "max_leaves": 0, "max_bins": 256}
    model |= {"learning_rate": 0.1, "l2": 1, "subsample": 1, "colsample": 1}
    return Case(name, name.partition("-")[0], model, roles or {"target": "y"}, target_speed_up)


def recommender_case(name: str, target_speed_up: float | None = None, **model: Any) -> Case:
    """The case's workload is the start of its name, up to the first hyphen. That must be an interaction log."""
    roles = {"user": "user", "item": "item", "value": "count", "value_transform": "raw"}
    return Case(name, name.partition("-")[0], model, roles, target_speed_up)


def als_case(workload: str, factors: int, rounds: int) -> Case:
    return recommender_case(
        f"{workload}-als{factors}", target_speed_up=10, kind="als", factors=factors, rounds=rounds, alpha=2, l2=10
    )


def bpr_case(workload: str, rounds: int, target_speed_up: float) -> Case:
    model = {"factors": 127, "rounds": rounds, "learning_rate": 0.05, "l2": 0.01, "negatives": "popular"}
    return recommender_case(f"{workload}-bpr127", target_speed_up, kind="bpr", **model)


def on_two_million_rows(name: str, rounds: int, depth: int) -> Case:
    """A case on a fifth of the `tall` workload: 2 million training rows and 200,000 validation rows."""
    return replace(tree_case(f"tall-2m-{name}", "logistic", rounds, depth), row_fraction=0.2)


TREES = [
    tree_case("tall-depth8", "logistic", rounds=500, depth=8, target_speed_up=8),
    tree_case("tall-leaves255", "logistic", rounds=100, depth=0, target_speed_up=8).with_model(max_leaves=255),
    tree_case("wide", "logistic", rounds=100, depth=8, target_speed_up=8),
    tree_case("categorical", "logistic", rounds=100, depth=10, target_speed_up=8),
    tree_case("multiclass", "softmax", rounds=100, depth=8, target_speed_up=8),
    tree_case("small", "squared_error", rounds=500, depth=6, target_speed_up=8),
]
ALS = [
    *(als_case("movies", factors, rounds=15) for factors in (64, 128, 256)),
    als_case("music", factors=128, rounds=15),
    als_case("huge", factors=128, rounds=3),
]
BPR = [
    bpr_case("movies", rounds=30, target_speed_up=2),
    bpr_case("music", rounds=30, target_speed_up=2),
    bpr_case("huge", rounds=3, target_speed_up=1.2),
]
ALS_AND_BPR = [*ALS, *BPR]
# The cases on real data sets, which the user supplies.
REAL = [
    tree_case("flights", "squared_error", rounds=300, depth=6, target_speed_up=3, target="arr_delay"),
    tree_case("claims", "poisson", rounds=300, depth=6, target_speed_up=3, target="ClaimNb", exposure="Exposure"),
    Case(
        "gowalla-als",
        "gowalla-als",
        {"kind": "als", "factors": 128, "rounds": 15, "alpha": 50, "l2": 100},
        {"user": "user", "item": "item"},
        target_speed_up=3,
    ),
]
SPARSE = tree_case("sparse", "logistic", rounds=100, depth=8, target="label")
CASES = {case.name: case for case in (*TREES, *ALS_AND_BPR, *REAL, SPARSE)}

# Preparation is the time from rows in host memory to the first round. On these cases it is compared with
# CatBoost's for trees, and with implicit's for ALS.
TREE_PREPARATION = [CASES["tall-depth8"], CASES["wide"]]
ALS_PREPARATION = CASES["huge-als128"]
# For each case's name, how many times faster than a Python script the whole `hothouse train` command is meant to be.
MIN_COMMAND_SPEED_UPS = {"tall-depth8": 10, "movies-als128": 7}
# The same model on 10 and on 100 million rows.
ROW_SCALING = [tree_case(f"{workload}-rounds", "logistic", rounds=50, depth=8) for workload in ("tall", "taller")]

# An empty list of metrics selects the defaults. `DEPTH_6` computes them only after its last round.
DEPTH_6 = replace(on_two_million_rows("depth6", rounds=200, depth=6), evaluation={"metrics": []})
SCORED_EVERY_ROUND = replace(DEPTH_6, name="tall-2m-scored", evaluation={"metrics": [], "every": 1})
# Grows trees leaf-wise, with LightGBM's default limits.
LEAF_WISE = replace(DEPTH_6.with_model(max_depth=0, max_leaves=31, min_child_rows=20), name="tall-2m-leaves31")
SHAP = on_two_million_rows("shap", rounds=200, depth=8)
SHAP_ON_CPU = replace(SHAP, name="tall-2m-shap-cpu")
# Each of these trains for more than a second on an H100.
LARGE_MODELS = [
    on_two_million_rows("depth12", rounds=1200, depth=12),
    tree_case("multiclass-rounds1000", "softmax", rounds=1000, depth=8),
    tree_case("small-rounds10000", "squared_error", rounds=10_000, depth=6),
]
# A hyperparameter sweep on UCI Adult. It starts from the defaults of `--preset plain`, and its target is the table's
# last column.
SWEEP = Case("adult-sweep", "adult", model={}, column_roles={})
# Short cases that show the extra time taken when the driver's cache of compiled CUDA kernels is empty.
FIRST_RUNS = [
    tree_case("small-first-run", "squared_error", rounds=20, depth=6),
    replace(als_case("movies", factors=64, rounds=2), name="movies-first-run", row_fraction=0.01),
]
INTEGER_IDS = replace(als_case("movies", factors=8, rounds=1), name="movies-integer-ids")
TEXT_IDS = replace(INTEGER_IDS, name="movies-text-ids", workload="movies_with_text_ids")


@dataclass(frozen=True)
class CpuSize:
    """How far a case is cut down to run on a CPU."""

    row_fraction: float
    rounds: int


CPU_SIZES = {
    "tall-depth8": CpuSize(0.1, 30),
    "tall-leaves255": CpuSize(0.1, 20),
    "wide": CpuSize(0.05, 3),
    "categorical": CpuSize(0.1, 20),
    "multiclass": CpuSize(0.2, 8),
    "small": CpuSize(1.0, 150),
    "movies-als64": CpuSize(0.1, 4),
    "movies-als128": CpuSize(0.1, 3),
    "movies-als256": CpuSize(0.1, 2),
    "movies-bpr127": CpuSize(0.1, 3),
    "music-als128": CpuSize(0.1, 2),
    "music-bpr127": CpuSize(0.1, 3),
    "huge-als128": CpuSize(0.01, 1),
    "huge-bpr127": CpuSize(0.01, 3),
}


def at_cpu_size(name: str, threads_or_device: int | str) -> Case:
    """The case cut down to suit a CPU. Its name ends with where it runs, as in `wide@2` or `wide@cuda`."""
    size = CPU_SIZES[name]
    case = CASES[name].with_model(rounds=size.rounds)
    return replace(case, name=f"{name}@{threads_or_device}", row_fraction=size.row_fraction, target_speed_up=None)
