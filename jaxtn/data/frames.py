"""Extraction of unparsed columns from frames, series, dictionaries, records and arrays."""

from __future__ import annotations

import collections
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np

from jaxtn.data.cells import Cell, Kind, UnsupportedCellError, get_cell_kind, is_missing

TableLike: TypeAlias = Any
"""A user's data before validation: an array, nested lists, a dictionary, records, a frame or a series."""

NUMERIC_KINDS = "biuf"
"""The `dtype.kind` of booleans, integers and floats."""
MAX_EXACT_INTEGER = 2**53
"""float64 holds every integer up to this one."""

_KINDS_BY_DTYPE: dict[str, Kind] = {
    "b": "boolean",
    "i": "integer",
    "u": "integer",
    "f": "float",
    "m": "duration",
    "M": "datetime",
}


class RawColumn(NamedTuple):
    """The unparsed cells of one column.

    Attributes:
        values: `(n,)` numbers, timestamps or durations, or else the distinct cells as objects, with None for missing.
        indices: `(n,)`: the index in `values` of each row, if `values` are objects.
        kind: What the dtype declares, or None if the cells decide.
        dtype: The name of a frame's dtype, as in `Column`.
        time_zone: That of a frame's timestamps.
    """

    values: np.ndarray
    indices: np.ndarray | None = None
    kind: Kind | None = None
    dtype: str | None = None
    time_zone: str | None = None

    def expand(self, results: np.ndarray) -> np.ndarray:
        """From one result for each of `values`, to one for each row."""
        return results if self.indices is None else results[self.indices]

    def factorize(self) -> RawColumn:
        """The same column with distinct objects as `values`."""
        if self.indices is not None:
            return self
        values, indices = np.unique(self.values, return_inverse=True)
        if values.dtype.kind in "mM" and self.kind != "date":
            values = values.astype(f"{values.dtype.kind}8[us]")  # Nanoseconds would become integers.
        return self._replace(values=values.astype(object), indices=indices)


class RawTable(NamedTuple):
    """The names (None if there are none) and the containers of a table's columns, which `read_column` takes."""

    names: Sequence[Hashable] | None
    columns: Sequence[TableLike]
    is_single_row: bool = False
    library: str | None = None


def to_objects(cells: Sequence[Cell]) -> np.ndarray:
    """An array `(n,)` of objects, also where the cells are sequences."""
    return np.fromiter(cells, object, len(cells))


def to_series(data: TableLike) -> nw.Series | None:
    """A pandas, Polars or Arrow column as a narwhals series. None for any other data."""
    pandas = nw.dependencies.get_pandas()
    pyarrow = nw.dependencies.get_pyarrow()
    if pandas and isinstance(data, pandas.api.extensions.ExtensionArray | pandas.Index):
        data = pandas.Series(data)
    if pyarrow and isinstance(data, pyarrow.Array):
        data = pyarrow.chunked_array([data])
    if isinstance(data, nw.Series) or nw.dependencies.is_into_series(data):
        return nw.from_native(data, series_only=True)
    return None


def to_frame(data: TableLike, name: str) -> nw.DataFrame[Any] | None:
    """A frame or an Arrow batch as a narwhals frame. A lazy frame is collected. None for any other data."""
    pyarrow = nw.dependencies.get_pyarrow()
    if pyarrow and isinstance(data, pyarrow.RecordBatch):
        data = pyarrow.Table.from_batches([data])
    try:
        frame = nw.from_native(data, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        counts = collections.Counter(getattr(data, "column_names", data.columns))
        duplicates = [column for column, count in counts.items() if count > 1]
        raise ValueError(f"{name} has the duplicate column names {duplicates}. Rename or drop them.") from error
    if isinstance(frame, nw.LazyFrame):
        return frame.collect()
    return frame if isinstance(frame, nw.DataFrame) else None


def _clean_cell(cell: Cell, description: str) -> Cell:
    is_supported = get_cell_kind(cell) is not None
    if not is_supported and hasattr(cell, "__array__") and not np.ndim(cell) and not np.iscomplexobj(cell):
        return _clean_cell(np.asarray(cell).item(), description)
    if (is_supported or not hasattr(cell, "__len__")) and is_missing(cell):
        return None
    if not is_supported:
        raise UnsupportedCellError.from_cell(description, cell)
    return cell


def _read_cells(cells: list[Cell], description: str) -> RawColumn:
    cell_types = set(map(type, cells))
    if float in cell_types and cell_types <= {float, type(None)}:
        return RawColumn(np.array(cells, np.float64), kind="float")
    if not cell_types <= {str, int, bool, type(None)}:
        cells = [cell if type(cell) is str else _clean_cell(cell, description) for cell in cells]
    indices_by_cell = {cell: index for index, cell in enumerate(dict.fromkeys(cells))}
    indices = np.fromiter(map(indices_by_cell.__getitem__, cells), np.intp, len(cells))
    return RawColumn(to_objects(list(indices_by_cell)), indices)


def _read_array(array: np.ndarray, description: str) -> RawColumn:
    if array.ndim == 1 and array.dtype.kind in _KINDS_BY_DTYPE:
        return RawColumn(array, kind="date" if array.dtype == "M8[D]" else _KINDS_BY_DTYPE[array.dtype.kind])
    return _read_cells(array.tolist(), description)


def _read_numeric_series(series: nw.Series, description: str) -> RawColumn:
    if series.dtype in (nw.Int128, nw.UInt128):
        return _read_cells(series.to_list(), description)
    if series.dtype.is_integer():
        is_present = ~series.is_null().to_numpy()
        integers = series.fill_null(0).to_numpy()
        if is_present.all():
            return _read_array(integers, description)
        if np.abs(integers.astype(np.float64)).max() < MAX_EXACT_INTEGER:
            return RawColumn(np.where(is_present, integers, np.nan), kind="integer")
        return _read_cells(series.to_list(), description)
    values = np.asarray(series.cast(nw.Float64).to_numpy(), np.float64)
    return RawColumn(values, kind="boolean" if series.dtype == nw.Boolean else "float")


def _read_series_cells(series: nw.Series, description: str) -> RawColumn:
    if series.dtype.is_numeric() or series.dtype == nw.Boolean:
        return _read_numeric_series(series, description)
    if series.dtype in (nw.Datetime, nw.Date, nw.Duration):
        return _read_array(series.to_numpy(), description)
    native = series.to_native()
    if series.implementation.is_pandas() and native.dtype != object and not series.dtype.is_nested():
        indices, distinct = native.factorize()  # Much faster than a list of intervals or periods. Missing is -1.
        cells = [_clean_cell(cell, description) for cell in distinct.tolist()]
        return RawColumn(to_objects([*cells, None]), indices)
    return _read_cells(series.to_list(), description)


def _read_series(series: nw.Series, description: str) -> RawColumn:
    native = series.to_native()
    is_pandas = series.implementation.is_pandas()
    if is_pandas and hasattr(native, "sparse"):
        series = nw.from_native(native.sparse.to_dense(), series_only=True)
    dtype = series.dtype
    column = _read_series_cells(series, description)
    column = column._replace(dtype=type(dtype).__name__, time_zone=getattr(dtype, "time_zone", None))
    if dtype in (nw.Categorical, nw.Enum):
        column = column.factorize()._replace(kind="category")
        return _sort_like(column, dtype.categories) if isinstance(dtype, nw.Enum) else column
    return column._replace(dtype=str(series.to_native().dtype)) if is_pandas else column


def _sort_like(column: RawColumn, categories: Sequence[Cell]) -> RawColumn:
    """The same column, with its `values` in the order of `categories`."""
    ranks = {category: rank for rank, category in enumerate(categories)}
    order = np.argsort([ranks.get(value, -1) for value in column.values])
    return column._replace(values=column.values[order], indices=column.expand(np.argsort(order)))


def read_column(data: TableLike, description: str) -> RawColumn:
    """The cells of a series, an array `(n,)` or a list. An error message starts with `description`."""
    if isinstance(data, list | tuple):
        return _read_cells(list(data), description)
    if np.ma.isMA(data):
        return _read_cells(data.tolist(), description)
    series = to_series(data)
    return _read_array(np.asarray(data), description) if series is None else _read_series(series, description)


def is_scalar(value: Cell) -> bool:
    """Whether a value is one cell, and no column."""
    return isinstance(value, str | bytes) or not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0


def _split_mapping(data: Mapping[Hashable, TableLike], name: str) -> RawTable:
    if all(map(is_scalar, data.values())):
        return RawTable(list(data), [[cell] for cell in data.values()], is_single_row=True)
    lengths = {key: None if is_scalar(column) else len(column) for key, column in data.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(
            f"The columns of {name} differ in length: {lengths}, where None is a single cell. "
            "Pass one cell for each column, or columns of one length."
        )
    columns = [list(column.values()) if isinstance(column, Mapping) else column for column in data.values()]
    return RawTable(list(data), columns)


def is_record_list(data: TableLike) -> bool:
    """Whether `data` is a list of dictionaries, each of which is one row."""
    if not isinstance(data, list | tuple) or not data or not all(isinstance(row, Mapping) for row in data):
        return False
    return any(map(is_scalar, data[0].values()))


def is_named_table(data: TableLike) -> bool:
    """Whether `data` is a dictionary, a list of rows as dictionaries, or a frame, which may be lazy."""
    if isinstance(data, Mapping) or is_record_list(data) or nw.dependencies.is_into_dataframe(data):
        return True
    pyarrow = nw.dependencies.get_pyarrow()
    if pyarrow and isinstance(data, pyarrow.RecordBatch):
        return True
    return isinstance(nw.from_native(data, pass_through=True), nw.LazyFrame)


def split_named_table(data: TableLike, name: str) -> RawTable | None:
    """The columns of data that has column names. None for any other data."""
    if isinstance(data, Mapping):
        return _split_mapping(data, name)
    if is_record_list(data):
        names = list(dict.fromkeys(key for row in data for key in row))
        return RawTable(names, [[row.get(key) for row in data] for key in names])
    if isinstance(data, np.ndarray | np.void) and data.dtype.names:
        records = np.atleast_1d(data)
        return RawTable(data.dtype.names, [records[field] for field in data.dtype.names], not data.ndim)
    frame = to_frame(data, name)
    if frame is None:
        return None
    return RawTable(frame.columns, list(frame.iter_columns()), library=frame.implementation.value)
