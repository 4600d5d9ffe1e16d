"""The inverse of `tables`: numeric rows as cells of the training data's types."""

from __future__ import annotations

import datetime

import narwhals.stable.v2 as nw
import numpy as np

from jaxtn.data.cells import Cell
from jaxtn.data.columns import Column
from jaxtn.data.dates import EPOCH, SECONDS_PER_DAY
from jaxtn.data.frames import to_objects

_MIN_SECONDS = (datetime.datetime.min - EPOCH).days * SECONDS_PER_DAY
_MAX_SECONDS = (datetime.datetime.max - EPOCH).days * SECONDS_PER_DAY
_MAX_INT64 = np.nextafter(2.0**63, 0)
_NUMERIC_KINDS = {"float", "integer", "empty"}


def get_category_values(column: Column) -> list[Cell]:
    """The original value of each category. An interval is text, unless pandas is imported."""
    pandas = nw.dependencies.get_pandas()
    values = list(column.category_values or column.categories or ())
    for index, text in enumerate(column.categories or ()):
        if isinstance(values[index], tuple):
            values[index] = pandas.Interval(*values[index]) if pandas else text
    return values


def _decode_times(seconds: np.ndarray, column: Column) -> np.ndarray | list[Cell]:
    if column.resolution:
        seconds = np.round(seconds / column.resolution) * column.resolution
    if column.kind == "time":
        seconds = np.clip(seconds, 0, SECONDS_PER_DAY - (column.resolution or 1e-6))
    microseconds = np.round(1e6 * np.clip(seconds, _MIN_SECONDS, _MAX_SECONDS)).astype(np.int64)
    if column.kind == "duration":
        return microseconds.astype("m8[us]").astype(object)
    timestamps = microseconds.astype("M8[us]")
    if column.kind == "date":
        return timestamps.astype("M8[D]").astype(object)
    if column.kind == "time":
        return [timestamp.time() for timestamp in timestamps.tolist()]
    if column.time_zone:
        return [timestamp.replace(tzinfo=datetime.UTC) for timestamp in timestamps.tolist()]
    return timestamps.astype(object)


def decode_column(numbers: np.ndarray, column: Column) -> np.ndarray:
    """Numbers `(n,)` as objects of the column's type. A missing cell or an invalid code is None, or NaN for floats."""
    if column.kind == "float":
        return numbers.astype(object)
    cells = np.full(len(numbers), None)
    is_valid = np.isin(numbers, np.arange(len(column.categories))) if column.categories else np.isfinite(numbers)
    numbers = numbers[is_valid].astype(np.float64)
    if column.categories:
        cells[is_valid] = to_objects(get_category_values(column))[numbers.astype(np.intp)]
    elif column.kind == "integer":
        cells[is_valid] = to_objects(list(map(round, numbers.tolist())))
    elif column.kind == "boolean":
        cells[is_valid] = numbers > 0.5
    elif column.kind != "empty":
        cells[is_valid] = _decode_times(numbers, column)
    return cells


def decode_columns(x: np.ndarray, columns: tuple[Column, ...]) -> np.ndarray:
    """Rows `(..., columns)` in the training data's types: a numeric array if one dtype holds all, or else objects."""
    kinds = np.array([column.kind for column in columns])
    if set(kinds) <= {"float"}:
        return x
    if set(kinds) <= _NUMERIC_KINDS:
        numbers = np.where(kinds == "integer", np.round(x), x)
        numbers = np.where(kinds == "empty", np.nan, numbers)
        fits_integers = set(kinds) == {"integer"} and (np.abs(numbers) <= _MAX_INT64).all()
        return numbers.astype(np.int64) if fits_integers else numbers
    if set(kinds) == {"boolean"} and not np.isnan(x).any():
        return x > 0.5
    rows = x.reshape(-1, len(columns))
    decoded = [decode_column(rows[:, index], column) for index, column in enumerate(columns)]
    return np.stack(decoded, 1).reshape(x.shape)
