"""Counts the work that each main kernel does in a round, and its floor: the minimum time that a GPU needs for it.

Kernels are named after the phases in a run's journal, which the GPU times with its own clock. Work has these keys:

  bytes     what must cross the memory bus, if every array is read once and caches keep all that is used again
  flops     32-bit operations, counting a multiply-add as two
  atomics   additions in shared memory
  gathered  what would cross the bus if no cache held a row of factors from one use to the next
"""

from typing import Any

from cases import Case

Work = dict[str, float]
# Sizes in bytes. A sector is the smallest piece of memory that a GPU reads.
ID = MARGIN = LABEL = VALUE = FACTOR = 4
GRADIENT_PAIR, SECTOR = 8, 32
# A multiprocessor has 128 multiply-adders and 32 banks of shared memory.
FLOPS_PER_ATOMIC = 2 * 128 / 32
# ALS's conjugate gradient solver makes one pass for the residual, and one for each of its three steps.
CG_PASSES = 1 + 3


def floor(work: Work, bandwidth: float, flops: float) -> tuple[float, str]:
    """The minimum seconds, and the kind of work that sets them."""
    operations = work.get("flops", 0) + work.get("atomics", 0) * FLOPS_PER_ATOMIC
    return max((work["bytes"] / bandwidth, "bytes"), (operations / flops, "atomics" if "atomics" in work else "flops"))


def count_tree_work(tree: list[Any], max_depth: int) -> tuple[float, float, float, int]:
    """Three counts of rows per training row: those added to histograms below the root, those partitioned, and
    the splits that they pass in prediction. Then the number of splits whose children are scanned.

    A node's fraction of the rows comes from its hessians, which is exact for squared error and an estimate otherwise.
    """
    summed_rows, partitioned_rows, traversed_splits, expanded_nodes, depths = 0.0, 0.0, 0.0, 0, {0: 0}
    for index, node in enumerate(tree):
        if "split" not in node:
            continue
        left = node["split"]["left"]
        depths[left] = depths[left + 1] = depths[index] + 1
        traversed_splits += node["weight"]
        if depths[left] != max_depth:
            summed_rows += min(tree[left]["weight"], tree[left + 1]["weight"])
            partitioned_rows, expanded_nodes = partitioned_rows + node["weight"], expanded_nodes + 1
    root_weight = tree[0]["weight"]
    return summed_rows / root_weight, partitioned_rows / root_weight, traversed_splits / root_weight, expanded_nodes


def of_trees(case: Case, run: Any, model: Any, slot_bytes: int) -> dict[str, Work]:
    """The work of a round of trees on a dense table."""
    rows, rounds, trees = run["rows"]["train"], run["rounds"], model["trees"]
    classes, columns = len(trees) // rounds, len(model["features"])
    row_bytes = sum(2 if len(feature.get("levels", [])) > 255 else 1 for feature in model["features"])
    work_by_tree = (count_tree_work(tree, case.model["max_depth"]) for tree in trees)
    summed_rows, partitioned_rows, traversed_splits, expanded_nodes = (
        sum(values) / rounds for values in zip(*work_by_tree, strict=True)
    )
    return {
        "gradient": {"bytes": rows * (LABEL + classes * (MARGIN + GRADIENT_PAIR))},
        # A root's rows need no ids. Below it only the child with fewer rows is summed.
        "histogram": {
            "bytes": rows * (row_bytes + classes * GRADIENT_PAIR + summed_rows * (ID + row_bytes + GRADIENT_PAIR)),
            "atomics": rows * (classes + summed_rows) * columns * 2,
        },
        "partition": {"bytes": rows * (partitioned_rows * (ID + 1 + ID) - min(partitioned_rows, classes) * ID)},
        # The histograms of the parent and the smaller child are read, and the larger child's is written.
        "split": {"bytes": slot_bytes * (classes + 3 * expanded_nodes)},
        "update": {
            "bytes": (rows + run["rows"]["valid"]) * (min(row_bytes, traversed_splits * SECTOR) + 2 * classes * MARGIN)
        },
    }


def of_factors(case: Case, run: Any) -> dict[str, Work]:
    users, items, pairs = run["users"], run["items"], run["pairs"]["train"]
    width = case.model["factors"] + (case.kind == "bpr")
    row_bytes = width * FACTOR
    if case.kind == "bpr":
        # For each of a triple's values: the items' difference, the margin, the user's step, and both
        # items' gradients.
        # Both items are read, and then the user's vector for each of them.
        min_bytes = 2 * (users + items) * row_bytes + pairs * ID
        return {
            "users+items": {
                "bytes": min_bytes,
                "flops": pairs * width * 10,
                "gathered": min_bytes + pairs * 4 * row_bytes,
            }
        }

    def solve(solved_count: int, fixed_count: int) -> Work:
        """Each pass takes a dot product and a multiple of every pair's vector, and the Gram matrix's product."""
        solved_side_bytes = pairs * (ID + VALUE) + 2 * solved_count * row_bytes
        flops = CG_PASSES * (4 * pairs * width + 2 * solved_count * width**2)
        return {
            "bytes": solved_side_bytes + fixed_count * row_bytes,
            "flops": flops,
            "gathered": solved_side_bytes + CG_PASSES * pairs * row_bytes,
        }

    gram: Work = {"bytes": (users + items) * row_bytes, "flops": (users + items) * width * (width + 1)}
    return {"gram": gram, "users": solve(users, items), "items": solve(items, users)}
