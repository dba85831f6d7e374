"""Counts the work that each main kernel does in a round, and its floor: the minimum time that a GPU needs for it.

Each kernel is named after the phase of training that it performs. The GPU times these phases with its own clock, and a
run's journal (progress log) records the times. A kernel's `Work` has these keys:

  bytes     what must cross the memory bus, if every array is read once and every later use hits a cache
  flops     32-bit operations, counting a multiply-add as two
  atomics   additions in shared memory
  gathered  the bytes that would cross the bus if a factor vector had to be read again for every use
"""

from typing import Any, NamedTuple

from cases import Case

Work = dict[str, float]
ID_BYTES = MARGIN_BYTES = LABEL_BYTES = VALUE_BYTES = FACTOR_BYTES = 4
GRADIENT_PAIR_BYTES = 8
# A sector is the smallest piece of memory that a GPU reads.
SECTOR_BYTES = 32
# The floating-point operations that take as long as one atomic. In one cycle a multiprocessor does 128 multiply-adds,
# or one atomic addition in each of 32 banks of shared memory.
FLOPS_PER_ATOMIC = 2 * 128 / 32
# ALS's conjugate gradient solver makes one pass for the residual, and one for each of its three steps.
CG_PASSES = 1 + 3


def floor(work: Work, bandwidth: float, flops_per_second: float) -> tuple[float, str]:
    """The minimum seconds for the work, and which kind of work is the bottleneck."""
    operations = work.get("flops", 0) + work.get("atomics", 0) * FLOPS_PER_ATOMIC
    return max(
        (work["bytes"] / bandwidth, "bytes"),
        (operations / flops_per_second, "atomics" if "atomics" in work else "flops"),
    )


class TreeWork(NamedTuple):
    """The work of growing and applying one tree. The first three fields are means over the training rows."""

    # The histograms below the root that a row is added to.
    histograms_per_row: float
    # The times that a row is moved to a child's partition.
    partitions_per_row: float
    # The splits that a row passes in prediction.
    traversed_splits_per_row: float
    # The number of nodes whose children are searched for further splits.
    expanded_nodes: int


def count_tree_work(tree: list[Any], max_depth: int) -> TreeWork:
    """`tree` is a list of nodes from model.json, in which a right child directly follows its left sibling.

    A node's fraction of the rows comes from its "weight", the sum of its hessians. That is exact for squared error,
    and an estimate otherwise.
    """
    histogrammed_weight = partitioned_weight = traversed_weight = 0.0
    expanded_nodes = 0
    depths = {0: 0}
    for index, node in enumerate(tree):
        if "split" not in node:
            continue
        left = node["split"]["left"]
        depths[left] = depths[left + 1] = depths[index] + 1
        traversed_weight += node["weight"]
        can_children_split = depths[left] != max_depth
        if can_children_split:
            # Only the smaller child's histogram is built from rows.
            histogrammed_weight += min(tree[left]["weight"], tree[left + 1]["weight"])
            partitioned_weight += node["weight"]
            expanded_nodes += 1
    root_weight = tree[0]["weight"]
    return TreeWork(
        histograms_per_row=histogrammed_weight / root_weight,
        partitions_per_row=partitioned_weight / root_weight,
        traversed_splits_per_row=traversed_weight / root_weight,
        expanded_nodes=expanded_nodes,
    )


def tree_round_work(case: Case, run: Any, model: Any, histogram_bytes: int) -> dict[str, Work]:
    """Each kernel's work in a round of trees on a dense table.

    `run` is what `hothouse train --json` prints, `model` is the run's model.json, and `histogram_bytes` is the size of
    one node's histogram.
    """
    rows, rounds, trees = run["rows"]["train"], run["rounds"], model["trees"]
    trees_per_round, columns = len(trees) // rounds, len(model["features"])
    # A bin index takes one byte, or two for a feature with more than 255 category levels.
    row_bytes = sum(2 if len(feature.get("levels", [])) > 255 else 1 for feature in model["features"])
    work_by_tree = (count_tree_work(tree, case.model["max_depth"]) for tree in trees)
    # Each of these is the total over a round's trees, averaged over the rounds.
    histograms_per_row, partitions_per_row, traversed_splits_per_row, expanded_nodes = (
        sum(values) / rounds for values in zip(*work_by_tree, strict=True)
    )
    root_partitions_per_row = min(partitions_per_row, trees_per_round)
    return {
        "gradient": {"bytes": rows * (LABEL_BYTES + trees_per_round * (MARGIN_BYTES + GRADIENT_PAIR_BYTES))},
        # The root reads its rows in order, without row ids. Adding one feature of one row to a histogram takes two
        # atomics: one for the gradient and one for the hessian.
        "histogram": {
            "bytes": rows
            * (
                row_bytes
                + trees_per_round * GRADIENT_PAIR_BYTES
                + histograms_per_row * (ID_BYTES + row_bytes + GRADIENT_PAIR_BYTES)
            ),
            "atomics": rows * (trees_per_round + histograms_per_row) * columns * 2,
        },
        # Each row's id and one bin are read, and its id is written. At the root no id is read.
        "partition": {
            "bytes": rows * (partitions_per_row * (ID_BYTES + 1 + ID_BYTES) - root_partitions_per_row * ID_BYTES)
        },
        # Each root's histogram is read. For each expanded node, its own histogram and its smaller child's are read, and
        # its larger child's is written.
        "split": {"bytes": histogram_bytes * (trees_per_round + 3 * expanded_nodes)},
        # The new trees are applied to every row. That reads a sector of the row for each split, or at most the whole
        # row, and it reads and writes the row's margins.
        "update": {
            "bytes": (rows + run["rows"]["valid"])
            * (min(row_bytes, traversed_splits_per_row * SECTOR_BYTES) + 2 * trees_per_round * MARGIN_BYTES)
        },
    }


def factor_round_work(case: Case, run: Any) -> dict[str, Work]:
    """Each kernel's work in a round of ALS or BPR. `run` is what `hothouse train --json` prints."""
    users, items, pairs = run["users"], run["items"], run["pairs"]["train"]
    # BPR adds a bias to each vector.
    vector_length = case.model["factors"] + (case.kind == "bpr")
    vector_bytes = vector_length * FACTOR_BYTES
    if case.kind == "bpr":
        # A round draws one triple of a user, a positive item and a negative item for each training pair. A triple takes
        # 10 operations per factor, for the items' difference, the margin, the user's update and both items' gradients.
        # It gathers 4 vectors: both items', and the user's once for each item.
        min_bytes = 2 * (users + items) * vector_bytes + pairs * ID_BYTES
        return {
            # This work is spread over two phases, "users" and "items".
            "users+items": {
                "bytes": min_bytes,
                "flops": pairs * vector_length * 10,
                "gathered": min_bytes + pairs * 4 * vector_bytes,
            }
        }

    def solve_work(solved_count: int, fixed_count: int) -> Work:
        """The work of solving for the users with the items fixed, or the reverse.

        In each pass, every pair costs a dot product and a scaled addition, and every solved vector is multiplied by the
        Gram matrix.
        """
        solved_side_bytes = pairs * (ID_BYTES + VALUE_BYTES) + 2 * solved_count * vector_bytes
        flops = CG_PASSES * (4 * pairs * vector_length + 2 * solved_count * vector_length**2)
        return {
            "bytes": solved_side_bytes + fixed_count * vector_bytes,
            "flops": flops,
            "gathered": solved_side_bytes + CG_PASSES * pairs * vector_bytes,
        }

    gram: Work = {
        "bytes": (users + items) * vector_bytes,
        "flops": (users + items) * vector_length * (vector_length + 1),
    }
    return {"gram": gram, "users": solve_work(users, items), "items": solve_work(items, users)}
