"""Creation of pandas, Polars and Arrow frames from decoded cells, and replacement of their cells."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from jaxtn.data.cells import Cell
from jaxtn.data.columns import Column
from jaxtn.data.decoding import decode_column, get_category_values
from jaxtn.data.frames import TableLike, to_series

_LIBRARIES = ("pandas", "polars", "pyarrow")
"""The only modules that a model can cause to be imported."""
_NUMERIC_DTYPES = {
    dtype.__name__: dtype
    for dtype in (nw.Int8, nw.Int16, nw.Int32, nw.UInt8, nw.UInt16, nw.UInt32, nw.UInt64, nw.Float32)
}


def _import_library(requested: str | None) -> Any:
    """The `requested` frame library, or without a supported one, the first that is installed."""
    names = [requested] if requested in _LIBRARIES else list(_LIBRARIES)
    for name in names:
        if name and importlib.util.find_spec(name):
            return importlib.import_module(name)
    raise ValueError(f"as_frame=True needs {' or '.join(map(str, names))}. Install it, or pass as_frame=False.")


def _clip_integers(cells: list[Cell], dtype_name: str) -> list[Cell]:
    """`cells` within the range of an integer dtype of any of the libraries. Other dtypes leave them unchanged."""
    name = dtype_name.lower().removesuffix("[pyarrow]")
    if name not in np.sctypeDict or not np.issubdtype(name, np.integer):
        return cells
    limits = np.iinfo(name)
    return [None if cell is None else min(max(round(cell), limits.min), limits.max) for cell in cells]


def _convert_to_pandas(pandas: Any, cells: list[Cell], dtype: Any) -> TableLike:
    dtype = pandas.api.types.pandas_dtype(dtype)
    series = pandas.Series(_clip_integers(cells, str(dtype)), dtype=object)
    if isinstance(dtype, pandas.PeriodDtype):
        return pandas.to_datetime(series).dt.to_period(dtype.freq)
    if dtype.kind == "M" and not isinstance(dtype, pandas.ArrowDtype):
        return pandas.to_datetime(series, utc=True).dt.tz_convert(getattr(dtype, "tz", None)).astype(dtype)
    if isinstance(dtype, pandas.ArrowDtype):
        return pandas.Series(_convert_to_arrow(series.tolist(), dtype.pyarrow_dtype), dtype=dtype)
    return series.astype(dtype)


def _convert_to_arrow(cells: list[Cell], dtype: Any) -> TableLike:
    pyarrow = nw.dependencies.get_pyarrow()
    if pyarrow.types.is_dictionary(dtype):
        return _convert_to_arrow(cells, dtype.value_type).dictionary_encode().cast(dtype)
    return pyarrow.array(_clip_integers(cells, str(dtype))).cast(dtype, safe=False)


def _create_pandas_series(pandas: Any, cells: list[Cell], column: Column) -> TableLike:
    if column.dtype in ("Categorical", "Enum"):
        categories = get_category_values(column)
        return pandas.Series(pandas.Categorical(cells, categories, ordered=column.dtype == "Enum"))
    is_text = column.dtype is None or "str" in column.dtype or column.dtype == "object"
    if column.library == "pandas" and column.kind != "empty" and (not is_text or column.kind == "category"):
        with contextlib.suppress(TypeError, NotImplementedError):  # pandas cannot parse the name of every dtype.
            return _convert_to_pandas(pandas, cells, column.dtype)
    return pandas.Series(cells)


def create_series(library: Any, cells: list[Cell], column: Column) -> TableLike:
    """Decoded `cells` as a series of the module `library`, with the training column's dtype."""
    if library.__name__ == "pandas":
        return _create_pandas_series(library, cells, column)
    series = nw.new_series("", _clip_integers(cells, column.dtype or ""), backend=library)
    if column.dtype in _NUMERIC_DTYPES:
        series = series.cast(_NUMERIC_DTYPES[column.dtype])
    if column.time_zone and column.kind == "datetime":
        series = series.dt.convert_time_zone(column.time_zone)
    native = series.to_native()
    if column.dtype in ("Categorical", "Enum") and library.__name__ == "pyarrow":
        return native.dictionary_encode()
    if column.dtype in ("Categorical", "Enum") and series.dtype == nw.String:
        return native.cast(library.Enum(column.categories) if column.dtype == "Enum" else library.Categorical)
    return native


def create_frame(rows: np.ndarray, columns: tuple[Column, ...]) -> TableLike:
    """Numeric `rows` `(n, columns)` as a frame of the training frame's library, with its names and types."""
    columns = columns or (Column(),) * rows.shape[1]
    library = _import_library(columns[0].library)
    data = {}
    for index, column in enumerate(columns):
        name = index if column.name is None else column.name
        cells = decode_column(rows[:, index], column).tolist()
        data[name if library.__name__ == "pandas" else str(name)] = create_series(library, cells, column)
    return library.table(data) if library.__name__ == "pyarrow" else library.DataFrame(data)


def _append_cells(series: nw.Series, cells: list[Cell]) -> TableLike:
    """The native series, followed by `cells` in its dtype. A categorical dtype gains the categories that it lacks."""
    library = nw.get_native_namespace(series)
    native = series.to_native()
    if series.implementation.is_pyarrow():
        return library.chunked_array([*native.chunks, _convert_to_arrow(cells, native.type)])
    if series.implementation.is_polars():
        if series.dtype == nw.Enum:
            native = native.cast(library.Enum(list(dict.fromkeys([*native.dtype.categories, *cells]))))
        if series.dtype == nw.Object:
            return library.Series(native.name, native.to_list() + cells, library.Object)
        new_cells = library.Series(native.name, _clip_integers(cells, str(native.dtype)))
        return library.concat([native, new_cells.cast(native.dtype)])
    if isinstance(native.dtype, library.CategoricalDtype):
        native = native.cat.add_categories([cell for cell in dict.fromkeys(cells) if cell not in native.cat.categories])
    return library.concat([native, _convert_to_pandas(library, cells, native.dtype)])


def replace_cells(series: nw.Series, rows: np.ndarray, cells: list[Cell]) -> TableLike:
    """The native series with `cells` at the indices `rows`. It keeps its dtype and all other cells."""
    indices = np.arange(len(series))
    indices[rows] = len(series) + np.arange(len(rows))
    extended = to_series(_append_cells(series, cells))
    assert extended is not None
    return extended[indices].to_native()


def replace_columns(frame: nw.DataFrame[Any], series_by_index: dict[int, TableLike]) -> TableLike:
    """The native frame with other native series in some columns. `frame` is not modified."""
    native = frame.to_native()
    if frame.implementation.is_pandas():
        native = native.copy()
    for index, series in series_by_index.items():
        name = frame.columns[index]
        if frame.implementation.is_pandas():
            native.isetitem(index, series.set_axis(native.index))
        elif frame.implementation.is_polars():
            native = native.with_columns(series.alias(name))
        else:
            native = native.set_column(index, name, series)
    return native
