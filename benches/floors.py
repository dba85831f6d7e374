"""The work in a round of each hot kernel, and the least time that a card could take over it.

Kernels go by the names of the journal's phases, which the GPU times with its own clock. Work has:

  bytes     what must cross the memory bus, if every array is read once and caches keep all that is used again
  flops     32-bit operations, counting a multiply-add as two
  atomics   additions in shared memory
  gathered  what would cross the bus if no cache held a row of factors from one use to the next
"""

from typing import Any

from cases import Case

Work = dict[str, float]
ID = MARGIN = LABEL = VALUE = FACTOR = 4
GRADIENT_PAIR, SECTOR = 8, 32
# A multiprocessor has 128 multiply-adders and 32 banks of shared memory.
FLOPS_PER_ATOMIC = 2 * 128 / 32
CG_PASSES = 1 + 3


def floor(work: Work, bandwidth: float, flops: float) -> tuple[float, str]:
    """The seconds, and what bounds them."""
    operations = work.get("flops", 0) + work.get("atomics", 0) * FLOPS_PER_ATOMIC
    return max((work["bytes"] / bandwidth, "bytes"), (operations / flops, "atomics" if "atomics" in work else "flops"))


def visits(tree: list[Any], max_depth: int) -> tuple[float, float, float, int]:
    """The shares of the rows summed below the root, moved and walked, and the splits whose children are scanned.

    A node's share is taken from its hessians, which is exact for squared error and an estimate otherwise.
    """
    summed, moved, walked, expanded, depths = 0.0, 0.0, 0.0, 0, {0: 0}
    for at, node in enumerate(tree):
        if "split" not in node:
            continue
        left = node["split"]["left"]
        depths[left] = depths[left + 1] = depths[at] + 1
        walked += node["weight"]
        if depths[left] != max_depth:
            summed += min(tree[left]["weight"], tree[left + 1]["weight"])
            moved, expanded = moved + node["weight"], expanded + 1
    whole = tree[0]["weight"]
    return summed / whole, moved / whole, walked / whole, expanded


def of_trees(case: Case, record: Any, model: Any, slot_bytes: int) -> dict[str, Work]:
    """For a dense table."""
    rows, rounds, trees = record["rows"]["train"], record["rounds"], model["trees"]
    classes, columns = len(trees) // rounds, len(model["features"])
    row_bytes = sum(2 if len(feature.get("levels", [])) > 255 else 1 for feature in model["features"])
    of_each = (visits(tree, case.model["max_depth"]) for tree in trees)
    summed, moved, walked, expanded = (sum(each) / rounds for each in zip(*of_each, strict=True))
    return {
        "gradient": {"bytes": rows * (LABEL + classes * (MARGIN + GRADIENT_PAIR))},
        # A root's rows need no ids. Below it only the lighter child is summed.
        "histogram": {
            "bytes": rows * (row_bytes + classes * GRADIENT_PAIR + summed * (ID + row_bytes + GRADIENT_PAIR)),
            "atomics": rows * (classes + summed) * columns * 2,
        },
        "partition": {"bytes": rows * (moved * (ID + 1 + ID) - min(moved, classes) * ID)},
        # The parent and the lighter child are read, and the heavier is written.
        "split": {"bytes": slot_bytes * (classes + 3 * expanded)},
        "update": {
            "bytes": (rows + record["rows"]["valid"]) * (min(row_bytes, walked * SECTOR) + 2 * classes * MARGIN)
        },
    }


def of_factors(case: Case, record: Any) -> dict[str, Work]:
    users, items, pairs = record["users"], record["items"], record["pairs"]["train"]
    width = case.model["factors"] + (case.kind == "bpr")
    row = width * FACTOR
    if case.kind == "bpr":
        # For each of a triple's values: the items' gap, the margin, the user's step, and what both items are owed.
        # Both items are read, and then the user's vector for each of them.
        least = 2 * (users + items) * row + pairs * ID
        return {"users+items": {"bytes": least, "flops": pairs * width * 10, "gathered": least + pairs * 4 * row}}

    def solve(solved: int, fixed: int) -> Work:
        """Each pass takes a dot product and a multiple of every pair's vector, and the Gram matrix's product."""
        own = pairs * (ID + VALUE) + 2 * solved * row
        flops = CG_PASSES * (4 * pairs * width + 2 * solved * width**2)
        return {"bytes": own + fixed * row, "flops": flops, "gathered": own + CG_PASSES * pairs * row}

    gram: Work = {"bytes": (users + items) * row, "flops": (users + items) * width * (width + 1)}
    return {"gram": gram, "users": solve(users, items), "items": solve(items, users)}
