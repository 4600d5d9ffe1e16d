"""Conversion of tables (frames, dictionaries, lists, arrays of objects) to numeric arrays, with NaN for missing."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

import narwhals.stable.v2 as nw
import numpy as np

from jaxtn.data import frames
from jaxtn.data.column_inference import infer_column
from jaxtn.data.columns import Column, describe_column, encode_column, parse_numbers
from jaxtn.data.frames import NUMERIC_KINDS, RawTable, TableLike
from jaxtn.data.matching import match_names


def get_column_names(columns: tuple[Column, ...]) -> list[Hashable]:
    """The names of the columns, or an empty list if they have none."""
    names = [column.name for column in columns]
    return names if any(name is not None for name in names) else []


def to_array(data: TableLike, name: str) -> np.ndarray:
    """Convert `data` to an array. Mixed Python values stay objects, and a masked value is missing."""
    if hasattr(data, "toarray"):
        raise ValueError(f"{name} is a sparse matrix, which is not supported. Pass {name}.toarray().")
    if isinstance(data, np.ma.MaskedArray):
        missing_value = np.nan if data.dtype.kind in NUMERIC_KINDS else np.array(None)
        return np.where(np.ma.getmaskarray(data), missing_value, data.data)
    series = frames.to_series(data)
    if series is not None and not series.dtype.is_numeric() and series.dtype not in (nw.Boolean, nw.Object):
        raw = frames.read_column(series, name)
        return raw.expand(raw.values)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"The rows of {name} differ in length. For signals, pass layout=jaxtn.Series().") from error
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}. Pass its real and imaginary parts as columns.")
    if array.dtype.kind == "V" and array.dtype.names is None:
        return array.astype(np.float32)  # bfloat16 and other extension dtypes.
    if array.dtype.kind in "SU" and not isinstance(data, np.ndarray):
        return np.array(data, object)
    return array


def _get_named_cells(x: TableLike, names: list[Hashable]) -> TableLike:
    """A pandas row or a named tuple as a dictionary, if it has the model's `names`. Otherwise `x`."""
    if nw.dependencies.is_pandas_series(x) and names:
        has_default_index = x.index.tolist() == list(range(len(x)))
        if has_default_index and None in match_names(names, x.index.tolist(), "the row"):
            return x
        if not x.index.is_unique:
            raise ValueError(f"The row has the duplicate names {x.index[x.index.duplicated()].tolist()}. Rename them.")
        return dict(x.items())
    if hasattr(x, "_asdict") and names and None not in match_names(names, x._fields, "the row"):
        return x._asdict()
    if isinstance(x, list) and x and names and (hasattr(x[0], "_asdict") or nw.dependencies.is_pandas_series(x[0])):
        return [_get_named_cells(row, names) for row in x]
    return x


def split_table(x: TableLike, columns: tuple[Column, ...], name: str) -> RawTable | np.ndarray:
    """The unparsed columns of a table, or else an array of numbers. `columns` are those of the model, if any."""
    x = _get_named_cells(x, get_column_names(columns))
    table = frames.split_named_table(x, name)
    if table is not None:
        return table
    array = to_array(x, name)
    if array.dtype.names:
        return split_table(array, columns, name)
    has_categories = any(column.categories for column in columns)
    if array.dtype.kind == "f" and has_categories and isinstance(x, list | tuple):
        array = np.array(x, object)  # Large integer codes stay exact.
    is_table = array.ndim == 2 or (array.ndim == 1 and len(array) == len(columns) > 0)
    if array.dtype.kind in NUMERIC_KINDS:
        needs_encoding = has_categories or any(column.kind == "empty" for column in columns)
        if not is_table or not needs_encoding:
            return array
    if is_table:
        return RawTable(None, list(np.atleast_2d(array).T), is_single_row=array.ndim == 1)
    if array.ndim == 1 and columns:
        return RawTable(None, [[cell] for cell in array], is_single_row=True)
    return parse_numbers(frames.read_column(array.ravel(), name), None, name).reshape(array.shape)


def find_column_indices(table: RawTable, columns: tuple[Column, ...], name: str) -> Sequence[int | None]:
    """For each of the model's `columns`, its index in `table`. It is None for a column that was empty in training."""
    names = get_column_names(columns)
    indices: Sequence[int | None] = range(len(table.columns))
    if names and table.names is not None:
        indices = match_names(names, table.names, name)
    elif len(table.columns) != len(columns):
        raise ValueError(
            f"{name} has {len(table.columns)} columns, but the model has {len(columns)} sites. Pass the same ones."
        )
    pairs = list(zip(columns, indices, strict=True))
    absent_names = [column.name for column, index in pairs if index is None and column.kind != "empty"]
    if absent_names:
        raise ValueError(
            f"{name} lacks the columns {absent_names}, which the model was fitted with. "
            f"Add them. Its first columns are {list(table.names or ())[:10]}."
        )
    return [None if column.kind == "empty" else index for column, index in pairs]


def _require_split_columns(columns: list[Column]) -> None:
    """Raise `ValueError` for the single text column that a file gives if it is read with the wrong separator."""
    if len(columns) > 1 or not columns[0].categories:
        return
    for separator in ";\t|,":
        if separator in str(columns[0].name) and all(separator in text for text in columns[0].categories):
            raise ValueError(
                f"x has the single column {columns[0].name!r}, whose name and cells all contain {separator!r}. "
                "Read the file with that separator, or rename the column."
            )


def infer_columns(x: TableLike) -> tuple[np.ndarray, tuple[Column, ...]]:
    """Training data as numbers, and its columns (none, for a numeric array)."""
    table = split_table(x, (), "x")
    if isinstance(table, np.ndarray):
        return table, ()
    if not table.columns:
        return np.zeros((1, 0)), ()
    encoded = np.empty((len(table.columns[0]), len(table.columns)))
    columns = []
    for index, cells in enumerate(table.columns):
        column = Column(table.names[index] if table.names else None, library=table.library)
        description = describe_column(column.name, index, "x")
        encoded[:, index], column = infer_column(frames.read_column(cells, description), column, description)
        columns.append(column)
    _require_split_columns(columns)
    return encoded, tuple(columns)


def encode_table(
    x: TableLike, columns: tuple[Column, ...], name: str, unseen_code: float | None = np.nan
) -> np.ndarray:
    """Data as numbers, given the training data's `columns`. They are matched by name if both sides have names.

    An unseen category is `unseen_code`, or a `ValueError` if that is None.
    """
    table = split_table(x, columns, name)
    if isinstance(table, np.ndarray):
        return table
    may_be_encoded = table.names is None and hasattr(x, "__array_namespace__") and x.dtype.kind == "f"
    columns = columns or tuple(map(Column, table.names or [None] * len(table.columns)))
    indices = find_column_indices(table, columns, name)
    encoded = np.full((len(table.columns[0]) if table.columns else 1, len(columns)), np.nan)
    for site, (column, index) in enumerate(zip(columns, indices, strict=True)):
        if index is None:
            continue
        description = describe_column(column.name, index, name)
        raw = frames.read_column(table.columns[index], description)
        encoded[:, site] = encode_column(raw, column, np.inf if may_be_encoded else unseen_code, description)
        if may_be_encoded and column.categories and np.isinf(encoded[:, site]).any():
            raise ValueError(
                f"{name} is an array of floats, but the model has categories, and {description} holds other values. "
                "Pass the table unencoded."
            )
    return encoded[0] if table.is_single_row else encoded


def complete_columns(cells: Mapping[Hashable, TableLike], names: Sequence[Hashable], name: str) -> TableLike:
    """A partial dictionary with all `names`, in their order. The other cells are missing. Single cells are repeated."""
    indices = match_names(list(cells), names, name)
    unknown_names = [key for key, index in zip(cells, indices, strict=True) if index is None]
    if unknown_names:
        raise ValueError(f"{name} has the unknown columns {unknown_names}. The model's columns are {list(names)}.")
    cells_by_index = dict(zip(indices, cells.values(), strict=True))
    complete = {key: cells_by_index.get(index) for index, key in enumerate(names)}
    lengths = [len(column) for column in cells.values() if not frames.is_scalar(column)]
    if not lengths:
        return complete
    return {key: [column] * lengths[0] if frames.is_scalar(column) else column for key, column in complete.items()}
