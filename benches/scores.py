"""Computes models' scores, in the same way for every system."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from workloads import TRIPLES_FILE

# Maps user or item ids to their factor vectors.
FactorLookup = Callable[[NDArray[np.int32]], NDArray[np.float32]]


def loss(metric: str, target: Any, predicted: Any) -> float:
    """The RMSE, the Poisson deviance, or for any other `metric` the log loss.

    For two classes, `predicted` may hold only the probability of class 1.
    """
    target, predicted = np.asarray(target), np.asarray(predicted, np.float64)
    if metric == "rmse":
        return float(np.sqrt(np.mean((predicted - target) ** 2)))
    if metric == "deviance":
        return float(2 * np.mean(target * np.log(np.where(target > 0, target / predicted, 1)) - target + predicted))
    if predicted.ndim == 1:
        predicted = np.column_stack([1 - predicted, predicted])
    return float(-np.log(predicted[np.arange(len(target)), target].clip(1e-15)).mean())


def pair_auc(data_folder: Path, user_factors: FactorLookup, item_factors: FactorLookup) -> float:
    """The fraction of sampled training pairs whose item the user scores above another item, drawn by popularity."""
    # The workload's generator drew these triples of ids, and saved them beside the data.
    users, positive_items, negative_items = np.load(data_folder / TRIPLES_FILE).T.copy()
    item_differences = item_factors(positive_items) - item_factors(negative_items)
    return float(np.mean(np.einsum("ij,ij->i", user_factors(users), item_differences) > 0))


def saved_factors(path: Path) -> tuple[FactorLookup, FactorLookup]:
    """Lookups for the user and item factors in a model.safetensors. It is memory-mapped, so few rows are read."""
    file = np.memmap(path, np.uint8, "r")
    # A safetensors file starts with the length of its JSON header, in 8 bytes.
    data_start = 8 + int.from_bytes(file[:8].tobytes(), "little")
    header = json.loads(file[8:data_start].tobytes())

    def tensor(name: str, dtype: str) -> Any:
        begin, end = header[name]["data_offsets"]
        return np.asarray(file[data_start + begin : data_start + end]).view(dtype).reshape(header[name]["shape"])

    def lookup(role: str) -> FactorLookup:
        """`role` is "user" or "item"."""
        # The ids are stored as one string, with the offset at which each id ends.
        id_text, id_ends = tensor(f"{role}_id_text", "u1"), tensor(f"{role}_id_ends", "<i8")
        texts = pa.LargeStringArray.from_buffers(
            len(id_ends), pa.py_buffer(np.append(0, id_ends)), pa.py_buffer(id_text)
        )
        # Hothouse sorts the ids by length and then by bytes, which puts integers in ascending order.
        sorted_ids, factors = texts.cast(pa.int32()).to_numpy(), tensor(f"{role}_factors", "<f4")

        def factors_of(ids: NDArray[np.int32]) -> NDArray[np.float32]:
            row_indices = sorted_ids.searchsorted(ids)
            if not np.array_equal(sorted_ids[row_indices], ids):
                raise ValueError(f"{path} lacks a {role} that it was trained on")
            return np.asarray(factors[row_indices])

        return factors_of

    return lookup("user"), lookup("item")
