"""Insertion of imputed values into the user's own table, which keeps its container, dtypes and known cells."""

from __future__ import annotations

import datetime
import decimal
from collections.abc import Mapping

import narwhals.stable.v2 as nw
import numpy as np

from jaxtn.data import frame_output, frames
from jaxtn.data.cells import Cell, is_missing_marker, normalize_category, parse_number
from jaxtn.data.columns import DATE_KINDS, Column, get_texts
from jaxtn.data.dates import format_date, infer_date_order
from jaxtn.data.decoding import decode_column, decode_columns
from jaxtn.data.frames import RawColumn, TableLike
from jaxtn.data.matching import match_categories
from jaxtn.data.tables import find_column_indices, split_table, to_array


def _format_cells(cells: list[Cell], texts: list[str], column: Column) -> list[Cell]:
    """`cells` as text. Dates have the form of the known `texts`."""
    if column.kind not in DATE_KINDS or not texts:
        return list(map(str, cells))
    order = column.date_order or infer_date_order(texts, "x")
    return [format_date(cell, texts[0], order) for cell in cells]


def _convert_cells(cells: list[Cell], raw: RawColumn, column: Column, dtype: nw.dtypes.DType | None) -> list[Cell]:
    """Decoded `cells` in the representation that the known cells `raw`, or their frame's `dtype`, have."""
    texts = [text for text in get_texts(raw) if not is_missing_marker(text)]
    if column.categories and raw.indices is not None:
        known = [cell for cell in raw.values if normalize_category(cell)]
        distinct = list(dict.fromkeys(cells))
        indices = match_categories(distinct, list(map(str, known)), known, "x")
        spellings = {cell: known[index] for cell, index in zip(distinct, indices, strict=True) if index is not None}
        cells = [spellings.get(cell, cell) for cell in cells]
    if dtype == nw.String or (texts and not column.category_values):
        return _format_cells(cells, texts, column)
    if raw.kind in ("integer", "float"):
        return [cell if type(cell) is int else parse_number(cell) for cell in cells]
    if raw.kind == "boolean":
        return [parse_number(cell) > 0.5 for cell in cells]
    known_cell = next((cell for cell in raw.values if cell is not None), None)
    if raw.kind in (*DATE_KINDS, "duration") and not isinstance(cells[0], datetime.date | datetime.timedelta):
        kind = raw.kind or "datetime"
        return decode_column(np.array(list(map(parse_number, cells))), Column(kind=kind)).tolist()
    if isinstance(known_cell, decimal.Decimal) and not column.categories:
        return [decimal.Decimal(str(cell)) for cell in cells]
    return cells


def _has_placeholder_dtype(series: nw.Series, column: Column) -> bool:
    """Whether `series` has only missing cells, in a default dtype that cannot hold the values of `column`."""
    is_numeric = column.kind in ("float", "integer")
    is_untyped = series.dtype in (nw.Object, nw.Unknown) or str(getattr(series.to_native(), "dtype", "")) == "object"
    if series.dtype.is_float() and not is_numeric:
        return bool(np.isnan(series.cast(nw.Float64).to_numpy()).all())
    is_ambiguous_nat = series.dtype == nw.Datetime and column.kind == "duration"
    return (is_untyped or is_ambiguous_nat) and series.null_count() == len(series)


def _fill_column(container: TableLike, rows: np.ndarray, numbers: np.ndarray, column: Column) -> TableLike:
    """A series, an array or a list with the decoded `numbers` at the indices `rows`."""
    cells = decode_column(numbers, column).tolist()
    series = frames.to_series(container)
    if series is not None and _has_placeholder_dtype(series, column):
        return frame_output.create_series(nw.get_native_namespace(series), cells, column)
    raw = frames.read_column(container, "x")
    if series is not None:
        return frame_output.replace_cells(series, rows, _convert_cells(cells, raw, column, series.dtype))
    is_placeholder = raw.kind == "float" and np.isnan(raw.values).all() and column.kind not in ("float", "integer")
    if not is_placeholder:
        cells = _convert_cells(cells, raw, column, None)
    is_array = isinstance(container, np.ndarray)
    if is_array and container.dtype.kind in "fmM" and not is_placeholder and not isinstance(cells[0], str):
        filled = np.array(container)
    else:
        filled = frames.to_objects(container.tolist() if is_array else list(container))
    filled[rows] = cells
    return filled if is_array else filled.tolist()


def _replace_named_columns(x: TableLike, table: frames.RawTable, filled: dict[int, TableLike]) -> TableLike:
    """A container like `x`, with the `filled` columns in place of those at their indices."""
    frame = frames.to_frame(x, "x")
    if frame is not None:
        native = frame_output.replace_columns(frame, filled)
        if hasattr(x, "collect") and hasattr(native, "lazy"):
            return native.lazy()
        is_arrow_batch = frame.implementation.is_pyarrow() and not hasattr(x, "to_batches")
        return native.combine_chunks().to_batches()[0] if is_arrow_batch and len(native) else native
    names = table.names or ()
    columns = [filled.get(index, container) for index, container in enumerate(table.columns)]
    if isinstance(x, np.ndarray | np.void):
        records = np.rec.fromarrays(columns, names=list(names))  # type: ignore[call-overload]
        return records[0] if table.is_single_row else records.view(type(x))
    if isinstance(x, Mapping) and not table.is_single_row:
        return dict(zip(names, columns, strict=True))
    rows = [dict(zip(names, cells, strict=True)) for cells in zip(*columns, strict=True)]
    if nw.dependencies.is_pandas_series(x):
        return type(x)(list(rows[0].values()), index=x.index, name=x.name)
    return rows[0] if table.is_single_row else rows


def fill_missing_cells(x: TableLike, values: np.ndarray, missing: np.ndarray, columns: tuple[Column, ...]) -> TableLike:
    """The user's own `x`, with the numbers `values` decoded into its `missing` cells.

    A column that was empty in training stays as it is.
    """
    table = split_table(x, columns, "x")
    if isinstance(table, np.ndarray) or table.names is None:
        array = to_array(x, "x")
        decoded = decode_columns(values, columns)
        if array.shape != values.shape:
            return decoded
        is_used = np.array([column.kind != "empty" for column in columns] or True)
        return np.where(missing & is_used, decoded, array)
    columns = columns or (Column(),) * len(table.columns)
    values = np.atleast_2d(values)
    missing = np.atleast_2d(missing)
    filled = {}
    for site, index in enumerate(find_column_indices(table, columns, "x")):
        rows = np.flatnonzero(missing[:, site])
        if index is not None and len(rows):
            filled[index] = _fill_column(table.columns[index], rows, values[rows, site], columns[site])
    return _replace_named_columns(x, table, filled)
