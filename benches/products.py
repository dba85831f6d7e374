"""Time Hothouse's matrix products beside cuSPARSE and cuBLAS (through CuPy), on the same operands and GPU.

    python benches/products.py [--scale 0.1] [--binary PATH]

Operands are on the GPU as f32, sparse ones in CSR. Each figure is the median of seven calls, and includes any
transposed copy. The norms of the two results are compared. Needs CuPy, and 6 GB of room for temporary files.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cupy as cp
import cupyx.scipy.sparse as csp
import numpy as np
import pandas as pd
import scipy.sparse as sp
import workloads


@dataclass(frozen=True)
class Operand:
    # The name, without an extension, of the files that its arrays are saved in.
    file_stem: str
    matrix: Any
    transposed: bool = False

    def t(self) -> "Operand":
        return replace(self, transposed=True)

    def for_cupy(self) -> Any:
        """A matrix of one column is given to CuPy as a vector, which it multiplies fastest."""
        matrix = self.matrix.T if self.transposed else self.matrix
        return matrix[:, 0] if matrix.shape[1] == 1 else matrix

    def save(self, folder: Path) -> dict[str, Any]:
        """Writes the matrix's arrays as raw files, and returns the description that products.rs reads."""
        matrix, is_sparse = self.matrix, csp.issparse(self.matrix)
        arrays = {"values": matrix.data if is_sparse else matrix}
        if is_sparse:
            arrays |= {"starts": matrix.indptr.astype(np.uint64), "indices": matrix.indices}
        for name, array in arrays.items():
            if not (path := folder / f"{self.file_stem}.{name}").exists():
                array.get().tofile(path)
        return {"file": self.file_stem, "shape": matrix.shape, "sparse": is_sparse, "transposed": self.transposed}


def dense(file_stem: str, rows: int, columns: int) -> Operand:
    return Operand(file_stem, cp.random.standard_normal((rows, columns), dtype=cp.float32))


def sparse(file_stem: str, rows: int, columns: int, density: float) -> Operand:
    positions = cp.flatnonzero(cp.random.rand(rows * columns, dtype=cp.float32) < density)
    row_offsets = cp.searchsorted(positions, cp.arange(rows + 1) * columns).astype(np.int32)
    arrays = cp.random.rand(len(positions), dtype=cp.float32), (positions % columns).astype(np.int32), row_offsets
    return Operand(file_stem, csp.csr_matrix(arrays, (rows, columns)))


def cases(scale: float) -> dict[str, tuple[Operand, Operand]]:
    """The two operands of each product. `movies` is a sparse matrix of users by items, and `t()` is a transpose."""
    training_partitions, _ = workloads.MOVIES.make(scale)
    interactions = pd.concat(training_partitions)
    movies = Operand(
        "movies",
        csp.csr_matrix(
            sp.csr_matrix((interactions["count"], (interactions.user, interactions["item"])), dtype=np.float32)
        ),
    )
    users, items = (
        dense(file_stem, rows, 128) for file_stem, rows in zip(("users", "items"), movies.matrix.shape, strict=True)
    )
    rows, inner_size = int(1_000_000 * scale), int(196_608 * scale)
    sparse_table = sparse("table", rows, 1_000, density=0.03)
    vector = dense("one", 1_000, 1)
    thin_matrix = dense("twenty", 1_000, 20)
    wide_matrix, dense_table = dense("batch", 64, inner_size), dense("tall", rows, 1_000)
    return {
        "movies * dense128": (movies, items),
        "t(movies) * dense128": (movies.t(), users),
        "sparse 1Mx1000 * vector": (sparse_table, vector),
        "sparse 1Mx1000 * dense20": (sparse_table, thin_matrix),
        "dense 64x196608 * sparse 196608x512": (wide_matrix, sparse("weights", inner_size, 512, density=0.03)),
        "t(sparse 1Mx1000) * sparse 1Mx1000": (sparse_table.t(), sparse_table),
        "dense 1024^3": (dense("a", 1024, 1024), dense("b", 1024, 1024)),
        "dense 4096^3": (dense("c", 4096, 4096), dense("d", 4096, 4096)),
        "dense 1Mx1000 * vector": (dense_table, vector),
        "dense 1Mx1000 * dense20": (dense_table, thin_matrix),
        "dense 64x196608 * dense 196608x512": (wide_matrix, dense("deep", inner_size, 512)),
        "t(dense 1Mx1000) * dense 1Mx1000": (dense_table.t(), dense_table),
    }


def time_cupy(left: Operand, right: Operand) -> tuple[float, float]:
    """Returns the milliseconds that the product takes, and the result's Frobenius norm."""
    times = []
    # The first call is a warm-up, and is left out of the median.
    for _ in range(8):
        cp.cuda.Device().synchronize()
        start = time.perf_counter()
        product = left.for_cupy() @ right.for_cupy()
        cp.cuda.Device().synchronize()
        times.append(1e3 * (time.perf_counter() - start))
    values = product.data if csp.issparse(product) else product
    return statistics.median(times[1:]), float(cp.sqrt(cp.square(values, dtype=cp.float64).sum()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scale", type=float, default=1.0, help="scales the longest dimension of each case")
    parser.add_argument("--binary", help="a build of benches/products.rs [default: cargo bench]")
    args = parser.parse_args()
    cp.random.seed(0)
    operands_by_case = cases(args.scale)
    with tempfile.TemporaryDirectory() as temporary_folder:
        folder = Path(temporary_folder)
        case_list = [
            {"name": case, "left": left.save(folder), "right": right.save(folder)}
            for case, (left, right) in operands_by_case.items()
        ]
        (folder / "cases.json").write_text(json.dumps(case_list))
        command = [args.binary] if args.binary else ["cargo", "bench", "--quiet", "--bench", "products", "--"]
        output = subprocess.run([*command, temporary_folder], check=True, stdout=subprocess.PIPE, text=True).stdout

    print(f"{'ms':38}{'Hothouse':>10}{'allocating':>12}{'peer':>10}{'speed-up':>10}")
    speedups: dict[str, list[float]] = {"cuSPARSE": [], "cuBLAS": []}
    # Hothouse's "ms" reuses the memory of the previous result, and its "allocating_ms" allocates a new result.
    for result in map(json.loads, output.splitlines()):
        operands = operands_by_case[result["case"]]
        cupy_ms, cupy_norm = time_cupy(*operands)
        if abs(result["norm"] / cupy_norm - 1) > 1e-4:
            sys.exit(f"{result['case']}: the norms are {result['norm']} and {cupy_norm}")
        library = "cuSPARSE" if any(csp.issparse(operand.matrix) for operand in operands) else "cuBLAS"
        speedups[library].append(cupy_ms / result["ms"])
        figures = f"{result['ms']:10.3f}{result['allocating_ms']:12.3f}{cupy_ms:10.3f}{cupy_ms / result['ms']:10.2f}"
        print(f"{result['case']:38}{figures}  {library}")
    for library, library_speedups in speedups.items():
        print(f"geometric mean against {library}: {statistics.geometric_mean(library_speedups):.2f}")


if __name__ == "__main__":
    main()
