"""Converts frames, arrays and sparse matrices to Arrow tables, and results to pandas, polars or Arrow frames."""

import importlib.util
import os
import sys
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from hothouse import _native
from hothouse._errors import InputError

FrameKind = Literal["pandas", "polars", "pyarrow"]

# A row-major matrix is transposed into columns in blocks of this many rows, which are processed in parallel. It is also
# the number of rows from which a pandas frame's columns are converted in parallel, and the most rows in a batch of a
# sparse matrix.
BLOCK_ROWS = 1 << 16
# A sparse matrix is converted in batches of rows, each with about this many nonzeros.
BATCH_NONZEROS = 2 << 20
# NumPy's codes for floats, signed and unsigned integers, and booleans.
NUMERIC_DTYPE_KINDS = "fiub"


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def is_pandas(data: Any) -> bool:
    return "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame)


def is_polars(data: Any) -> bool:
    polars = sys.modules.get("polars")
    return polars is not None and isinstance(data, polars.DataFrame | polars.LazyFrame)


def is_sparse(data: Any) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(data))


def is_frame(data: Any) -> bool:
    """Whether `data` is a data frame or an Arrow table, whose columns have names and types."""
    return is_pandas(data) or is_polars(data) or isinstance(data, pa.Table | pa.RecordBatch)


def frame_kind_of(data: Any) -> FrameKind | None:
    """The library that `data` belongs to, or `None` if it is not a frame, such as a path or an array."""
    if is_pandas(data):
        return "pandas"
    if is_polars(data):
        return "polars"
    return "pyarrow" if hasattr(data, "__arrow_c_stream__") else None


def integer_columns(table: _native.Table) -> set[str]:
    return {field.name for field in pa.RecordBatchReader.from_stream(table).schema if pa.types.is_integer(field.type)}


def convert_to_integers(table: pa.Table, names: Iterable[str]) -> pa.Table:
    """Converts the named text columns to integers. A column stays text if that would change a value, such as `007`."""
    for name in names:
        try:
            integers = table[name].cast(pa.int64())
        except pa.ArrowInvalid:
            continue
        if integers.cast(table[name].type).equals(table[name]):
            table = table.set_column(table.column_names.index(name), name, integers)
    return table


def default_column_names(count: int) -> list[str]:
    """The names given to a matrix's columns: f0, f1 and so on, as for a LibSVM file."""
    return [f"f{index}" for index in range(count)]


def to_path_or_table(data: Any) -> "_native.Table | str":
    """The data in a form that the native module reads: a path becomes a string, and anything else becomes a table."""
    return str(os.fspath(data)) if is_path(data) else to_native_table(data)


def to_native_table(data: Any, extra_columns: Mapping[str, Any] | None = None) -> _native.Table:
    """Copies `data` into a table of the native module, and appends `extra_columns`."""
    if not extra_columns and hasattr(data, "__arrow_c_stream__") and not is_pandas(data):
        return _native.Table(data)
    table = to_arrow(data)
    for name, values in (extra_columns or {}).items():
        column = to_column(name, values)
        if len(column) != table.num_rows:
            raise InputError(f"the data has {table.num_rows} rows, and {name} has {len(column)}. Give one for each row")
        table = table.append_column(name, column)
    return _native.Table(table)


def to_arrow(data: Any) -> pa.Table:
    if is_pandas(data):
        return from_pandas(data)
    if is_polars(data):
        return data.lazy().collect().to_arrow()
    if hasattr(data, "__arrow_c_stream__"):
        return pa.table(data)
    if is_sparse(data):
        return from_sparse(data)
    if isinstance(data, Mapping):
        return from_columns([(str(name), values) for name, values in data.items()])
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        return from_columns([(str(name), [row.get(name) for row in data]) for name in names])
    if isinstance(data, np.ma.MaskedArray):
        return from_matrix(np.ma.filled(data.astype(np.float64), np.nan))
    matrix = np.asarray(data)
    if matrix.dtype.names:
        return from_columns([(name, matrix[name]) for name in matrix.dtype.names])
    if matrix.ndim != 2:
        raise InputError(
            f"cannot read a {type(data).__name__} of shape {matrix.shape} as a table. Give a pandas, polars or Arrow "
            "table, a matrix with a row for each sample, a dict of columns, a list of dicts, or a path"
        )
    return from_matrix(matrix)


def from_pandas(frame: Any) -> pa.Table:
    """Converts a pandas frame, without its index."""
    columns = [(str(name), column) for name, column in frame.items()]
    if len(frame) < BLOCK_ROWS:
        return from_columns(columns)

    def convert_column(named_column: tuple[str, Any]) -> tuple[str, Any]:
        name, values = named_column
        return name, to_column(name, values)

    with ThreadPoolExecutor() as pool:
        return from_columns(list(pool.map(convert_column, columns)))


def from_columns(columns: list[tuple[str, Any]]) -> pa.Table:
    arrays = [to_column(name, values) for name, values in columns]
    if len({len(array) for array in arrays}) > 1:
        raise InputError("the columns have different lengths. Give each one a value for every row")
    return pa.Table.from_arrays(arrays, names=[name for name, _ in columns])


def from_matrix(matrix: "np.ndarray[Any, Any]") -> pa.Table:
    names = default_column_names(matrix.shape[1])
    if len(matrix) <= BLOCK_ROWS or matrix.flags.f_contiguous or matrix.dtype.kind not in NUMERIC_DTYPE_KINDS:
        return from_columns(list(zip(names, matrix.T, strict=True)))

    def transpose_block(start: int) -> pa.Table:
        return from_matrix(np.asfortranarray(matrix[start : start + BLOCK_ROWS]))

    with ThreadPoolExecutor() as pool:
        return pa.concat_tables(pool.map(transpose_block, range(0, len(matrix), BLOCK_ROWS)))


def from_sparse(matrix: Any) -> pa.Table:
    """A one-column table that lists each row's nonzeros, in the layout that docs/reference/sparse.md describes."""
    if matrix.ndim != 2:
        raise InputError("the sparse array has one dimension. Give a matrix with a row for each sample")
    matrix = matrix.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    row_count = matrix.shape[0]
    rows_per_batch = row_count * BATCH_NONZEROS // max(matrix.nnz, 1)
    rows_per_batch = min(max(rows_per_batch, 1), BLOCK_ROWS)
    batches = []
    for start in range(0, max(row_count, 1), rows_per_batch):
        offsets = matrix.indptr[start : start + rows_per_batch + 1].astype(np.int64)
        nonzeros = slice(offsets[0], offsets[-1])
        arrays = [matrix.indices[nonzeros].astype(np.uint32), matrix.data[nonzeros].astype(np.float64, copy=False)]
        entries = pa.StructArray.from_arrays(arrays, names=["index", "value"])
        batches.append(pa.LargeListArray.from_arrays(offsets - offsets[0], entries))
    return pa.table({"sparse_features": pa.chunked_array(batches)})


def to_column(name: str, values: Any) -> "pa.Array | pa.ChunkedArray":
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "to_arrow"):
        return values.to_arrow()
    is_pandas_sparse = hasattr(getattr(values, "dtype", None), "fill_value")
    if is_pandas_sparse:
        values = values.sparse.to_dense()
    if np.isscalar(values):
        raise InputError(f"column {name!r} is a single value. Give a list, with a value for each row")
    dtype = getattr(values, "dtype", None)
    # Categories that are intervals, as from pandas.cut, become text.
    if getattr(getattr(dtype, "categories", None), "inferred_type", None) == "interval":
        values = values.map(str, na_action="ignore")
    try:
        if isinstance(dtype, np.dtype) and dtype.kind in NUMERIC_DTYPE_KINDS:
            # The native module reads NaN as missing, so Arrow need not scan for NaN and turn it into null.
            return pa.array(np.asarray(values, dtype=dtype.newbyteorder("=")))
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise InputError(
            f"cannot read column {name!r}: {error}. Give its values one type, such as with astype(str)"
        ) from error


def to_frame(table: Any, kind: FrameKind | None, index_from: Any = None) -> Any:
    """Converts a table to a frame of this `kind`.

    If `kind` is None, it is the first of pandas, polars and pyarrow that is installed.
    A pandas frame gets the index of `index_from`, if that is a pandas frame with the same number of rows.
    """
    kind = kind or next((name for name in ("pandas", "polars") if importlib.util.find_spec(name)), "pyarrow")
    if kind == "polars":
        return importlib.import_module("polars").DataFrame(table)
    if kind == "pyarrow":
        return pa.table(table)
    frame = pa.table(table).to_pandas()
    if is_pandas(index_from) and len(index_from) == len(frame):
        frame.index = index_from.index
    return frame
