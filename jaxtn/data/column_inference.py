"""Inference of a training column's type: from its dtype, or else from all of its cells."""

from __future__ import annotations

import collections
import dataclasses
import datetime
import math
import re

import numpy as np

from jaxtn.data.cells import (
    Cell,
    Kind,
    get_cell_kind,
    infer_text_kind,
    is_missing_category,
    is_missing_marker,
    normalize_category,
)
from jaxtn.data.columns import DATE_KINDS, Column, get_texts, parse_numbers
from jaxtn.data.dates import SECONDS_PER_DAY, infer_date_order, is_date
from jaxtn.data.frames import MAX_EXACT_INTEGER, RawColumn

_MAX_NUMERIC_CATEGORIES = 20
"""A text column with more distinct numbers than this is probably numeric, even if some cells fail to parse."""
_MAX_SCREENED_TEXTS = 2000
"""Where this many evenly spaced distinct texts are already categories, the others need no slow pattern matching."""
_RESOLUTIONS = (SECONDS_PER_DAY, 3600, 60, 1)
_KIND_PRECEDENCE: tuple[Kind, ...] = ("datetime", "date", "duration", "time", "float", "integer", "boolean")
"""A column with cells of several kinds has the first of them."""

_AFFIX = r"(?:[-−–()%‰\s'’=\"$¢-¥₠-₿]|[A-Z]{1,2}\$|USD|EUR|GBP|CHF|JPY|kr\.?|zł)*"
_DIGITS = r"(?:\d{1,3}(?:[,.'’\s]\d{2,3})*[,.'’\s]\d{3}|\d*)(?:[.,]\d+)?(?<=\d)(?:[eE][+-]?\d+)?"
_FORMATTED_NUMBER = re.compile(r"\+?" + _AFFIX + _DIGITS + _AFFIX)
_QUANTITY = re.compile(r"[+-]?\d[\d.,]*\s*(\D{1,8})")
_ZERO_PADDED_CODE = re.compile(r"0\d+")
_DIGIT = re.compile(r"\d")


def _has_common_unit(words: list[str]) -> bool:
    """Whether all `words` are numbers with the same suffix, such as "39.1 mm"."""
    first = _QUANTITY.fullmatch(words[0])
    return first is not None and all(_QUANTITY.fullmatch(word) and word.endswith(first[1]) for word in words)


def _infer_text_kinds(texts: list[str]) -> set[Kind]:
    """The kinds in distinct text cells. If they exclude "category", a cell that fails to parse raises an error."""
    stride = math.ceil(len(texts) / _MAX_SCREENED_TEXTS)
    if stride > 1 and _infer_text_kinds(texts[::stride]) == {"category"}:
        return {"category"}
    kinds = list(map(infer_text_kind, texts))
    counts = collections.Counter(kind for kind in kinds if kind)
    words = [text for text, kind in zip(texts, kinds, strict=True) if kind is None]
    if counts.keys() == {"integer"} and any(map(_ZERO_PADDED_CODE.fullmatch, texts)):
        return {"category"}
    if not words:
        return set(counts)
    words_with_digits = list(filter(_DIGIT.search, words))
    if sum(map(is_date, words_with_digits)) > len(texts) / 2:
        return {"datetime" if any(":" in word for word in words) else "date"}
    formatted_count = sum(map(bool, map(_FORMATTED_NUMBER.fullmatch, words_with_digits)))
    has_many_values = len(texts) > _MAX_NUMERIC_CATEGORIES
    has_few_words = len(words) - formatted_count < len(texts) / 10
    if formatted_count > len(words) / 2 or (has_many_values and (has_few_words or _has_common_unit(words))):
        return {"float"}
    return {"category"}


def _infer_kind(raw: RawColumn) -> Kind:
    """The kind of a column of objects."""
    other_cells = [cell for cell in raw.values if cell is not None and not isinstance(cell, str)]
    kinds = set(map(get_cell_kind, other_cells))
    distinct_texts = dict.fromkeys(get_texts(raw))
    markers = set(filter(is_missing_marker, distinct_texts))
    if texts := [text for text in distinct_texts if text not in markers]:
        numbers = [cell for cell in other_cells if isinstance(cell, int | float)]
        kinds |= _infer_text_kinds([*texts, *map(str, numbers)])
    elif not kinds and len(markers - {""}) > 1:
        return "category"
    if "category" in kinds:
        return "category"
    return next((kind for kind in _KIND_PRECEDENCE if kind in kinds), "empty")


def _holds_large_codes(numbers: np.ndarray) -> bool:
    """Whether integers exceed the precision of float64, and most of them repeat in it."""
    present = numbers[~np.isnan(numbers)]
    return np.abs(present).max() >= MAX_EXACT_INTEGER and len(np.unique(present)) <= len(present) / 2


def _to_storable_value(cell: Cell, text: str) -> Cell:
    """A category as a value that a model file can hold, or else as its `text`."""
    if hasattr(cell, "closed") and isinstance(cell.left, int | float | np.number):
        return np.asarray(cell.left).item(), np.asarray(cell.right).item(), cell.closed
    if hasattr(cell, "to_pydatetime"):
        return cell.to_pydatetime(warn=False)
    if hasattr(cell, "to_pytimedelta"):
        return cell.to_pytimedelta()
    if isinstance(cell, np.number | np.bool_ | np.bytes_):
        cell = cell.item()
    storable_types = bool, int, float, bytes, datetime.date, datetime.datetime, datetime.time, datetime.timedelta
    return cell if type(cell) in storable_types else text


def _infer_categories(raw: RawColumn, column: Column) -> tuple[np.ndarray, Column]:
    raw = raw.factorize()
    texts = list(map(normalize_category, raw.values))
    cells = {text: cell for text, cell in zip(texts, raw.values, strict=True) if text and not is_missing_category(cell)}
    categories = list(cells)
    if raw.dtype != "Enum":
        is_numeric = all(isinstance(cell, int | float) for cell in cells.values())
        categories.sort(key=cells.__getitem__ if is_numeric else None)
    codes_by_text: dict[str | None, int] = {text: code for code, text in enumerate(categories)}
    codes = raw.expand(np.array(list(map(codes_by_text.get, texts)), np.float64))
    if not categories:
        return codes, dataclasses.replace(column, kind="empty")
    values = None
    if not all(isinstance(cell, str) for cell in cells.values()):
        values = tuple(_to_storable_value(cells[text], text) for text in categories)
    return codes, dataclasses.replace(column, kind="category", categories=tuple(categories), category_values=values)


def infer_column(raw: RawColumn, column: Column, description: str) -> tuple[np.ndarray, Column]:
    """A training column `(n,)` in float64, and its record, which extends `column`."""
    column = dataclasses.replace(column, dtype=raw.dtype, time_zone=raw.time_zone)
    kind = raw.kind or _infer_kind(raw)
    if kind == "category":
        return _infer_categories(raw, column)
    date_order = infer_date_order(get_texts(raw), description) if kind in DATE_KINDS else None
    numbers = parse_numbers(raw, date_order, description)
    if np.isnan(numbers).all():
        return numbers, dataclasses.replace(column, kind="empty")
    if kind == "integer" and _holds_large_codes(numbers):
        return _infer_categories(raw, column)
    resolution = 0
    if kind in (*DATE_KINDS, "duration", "time"):
        seconds = numbers[np.isfinite(numbers)]
        resolution = next((unit for unit in _RESOLUTIONS if not (seconds % unit).any()), 0)
    return numbers, dataclasses.replace(column, kind=kind, resolution=resolution, date_order=date_order)
