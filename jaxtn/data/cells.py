"""Parsing of single table cells as numbers or categories."""

from __future__ import annotations

import datetime
import decimal
import enum
import functools
import math
import numbers
import re
import unicodedata
import uuid
from typing import Any, Literal, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np

from jaxtn.data.dates import SECONDS_PER_DAY, parse_clock, parse_date

Cell: TypeAlias = Any
"""The Python or NumPy object in one cell of a user's table."""
Kind: TypeAlias = Literal["float", "integer", "boolean", "date", "datetime", "duration", "time", "category", "empty"]
"""What a column holds. A column of the kind "empty" has only missing cells."""

_SPREADSHEET_ERRORS = {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!"}
_CSV_NULLS = {"na", "n/a", "nan", "null", "<na>"}
_MISSING_MARKERS = {"", "?", "-", "--", "–", "—", ".", "n.a.", "nat", "none"} | _CSV_NULLS | _SPREADSHEET_ERRORS
_BOOLEANS = {"false": 0.0, "true": 1.0}
_NUMBER = re.compile(r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|infinity)", re.IGNORECASE)
_KINDS_BY_TYPE: tuple[tuple[Any, Kind], ...] = (
    (bool | np.bool_, "boolean"),
    (datetime.timedelta | np.timedelta64, "duration"),
    (str | bytes | enum.Enum | uuid.UUID, "category"),
    (numbers.Integral, "integer"),
    (numbers.Real | decimal.Decimal, "float"),
    (datetime.datetime | np.datetime64, "datetime"),
    (datetime.date, "date"),
    (datetime.time, "time"),
)


class UnsupportedCellError(ValueError, TypeError):
    """A cell has an unsupported type. It is also a `TypeError`, because scikit-learn requires that."""

    @classmethod
    def from_cell(cls, description: str, cell: Cell) -> UnsupportedCellError:
        """The error for a `cell` of the column that `description` names."""
        return cls(
            f"{description} holds a value of type {type(cell).__name__}, but each cell of that argument must be "
            "a string, a number, a boolean, a date or a duration. Expand the column into such columns, or drop it."
        )


@functools.cache
def _get_type_kind(cell_type: type) -> Kind | None:
    if pandas := nw.dependencies.get_pandas():
        if cell_type is pandas.Period:
            return "datetime"
        if cell_type is pandas.Interval:
            return "category"
    return next((kind for base_type, kind in _KINDS_BY_TYPE if issubclass(cell_type, base_type)), None)


def get_cell_kind(cell: Cell) -> Kind | None:
    """The kind of a cell by its type, or None if that is unsupported. Text counts as "category"."""
    return _get_type_kind(cell.__class__)


def is_missing(value: Cell) -> bool:
    """Whether a Python object is None, NaN, or pandas' NA or NaT."""
    try:
        return value is None or bool(value != value)
    except TypeError:
        return True


def is_missing_marker(text: str) -> bool:
    """Whether text such as "n/a" or "#DIV/0!" stands for a missing value in a column of numbers or dates."""
    return text.strip().lower() in _MISSING_MARKERS


def infer_text_kind(text: str) -> Kind | None:
    """The kind of stripped text that is a plain number, a boolean or a clock reading, or else None."""
    if _NUMBER.fullmatch(text):
        return "integer" if text.lstrip("+-").isdecimal() else "float"
    if text.lower() in _BOOLEANS:
        return "boolean"
    if ":" in text and (seconds := parse_clock(text)) is not None:
        return "time" if 0 <= seconds < SECONDS_PER_DAY and "day" not in text else "duration"
    return None


def to_seconds(values: np.ndarray) -> np.ndarray:
    """Durations as seconds, and timestamps as seconds since 1970."""
    durations = values - np.datetime64(0, "s") if values.dtype.kind == "M" else values
    return durations / np.timedelta64(1, "s")


def _parse_text(text: str, date_order: str | None) -> float:
    if _NUMBER.fullmatch(text):
        return float(text)
    if is_missing_marker(text):
        return math.nan
    if text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    seconds = parse_date(text, date_order)
    if seconds is None:
        seconds = parse_clock(text)
    if seconds is None:
        raise ValueError(f"{text!r} is neither a number nor a date.")
    return seconds


def parse_number(value: Cell, date_order: str | None = None) -> float:
    """A cell as a number, or NaN if it is missing. Times are in seconds. It raises `ValueError` for other cells."""
    if isinstance(value, str):
        return _parse_text(value.strip(), date_order)
    if isinstance(value, bytes):
        return parse_number(value.decode(), date_order)
    if is_missing(value):
        return math.nan
    value = getattr(value, "start_time", value)  # A pandas Period.
    if isinstance(value, datetime.datetime):
        aware_value = value if value.tzinfo else value.replace(tzinfo=datetime.UTC)
        return aware_value.timestamp()
    if isinstance(value, np.timedelta64 | datetime.timedelta):
        return float(to_seconds(np.array(np.timedelta64(value))))
    if isinstance(value, datetime.date | np.datetime64):
        return float(to_seconds(np.array(np.datetime64(value))))
    if isinstance(value, datetime.time):
        return 3600.0 * value.hour + 60 * value.minute + value.second + value.microsecond / 1e6
    try:
        return float(value)
    except (TypeError, OverflowError) as error:
        raise ValueError(f"{value!r} is not a number that float64 can hold.") from error


def normalize_category(value: Cell) -> str | None:
    """The canonical string of a category, so that " a" is "a", and 2 and 2.0 are "2". None if it is missing."""
    if not isinstance(value, str):
        if is_missing(value):
            return None
        if isinstance(value, float | np.floating) and value.is_integer():
            value = int(value)
    return unicodedata.normalize("NFC", str(value)).strip() or None


def is_missing_category(cell: Cell) -> bool:
    """Whether text is missing also among categories, where "NA" or "none" may be meaningful.

    That is an error value of a spreadsheet, or a null that a CSV reader has overlooked because of surrounding spaces.
    """
    if not isinstance(cell, str):
        return False
    text = cell.strip()
    return text.lower() in _SPREADSHEET_ERRORS or (text != cell and text.lower() in _CSV_NULLS)
