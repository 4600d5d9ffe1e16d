"""Matching of column names and categories: exactly, or else in a normalized form where that is unambiguous."""

from __future__ import annotations

import collections
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Sequence

from jaxtn.data.cells import Cell, infer_text_kind, normalize_category, parse_number


def fold_text(value: Cell) -> str:
    """The text of a value without differences of letter case, spaces and Unicode form."""
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    return " ".join(unicodedata.normalize("NFKC", text).replace("\ufeff", "").casefold().split())


def _group_indices(values: Iterable[Cell], get_key: Callable[[Cell], Hashable]) -> dict[Hashable, list[int]]:
    groups = collections.defaultdict(list)
    for index, value in enumerate(values):
        groups[get_key(value)].append(index)
    return groups


def match_names(requested: Sequence[Hashable], available: Sequence[Hashable], description: str) -> list[int | None]:
    """For each requested name, its index in `available`, or None. An ambiguous match is a `ValueError`."""
    exact_indices = {name: index for index, name in enumerate(available)}
    indices = [exact_indices.get(name) for name in requested]
    if None not in indices:
        return indices
    used_indices = set(indices)
    available_groups = _group_indices(available, fold_text)
    for key, group in _group_indices(requested, fold_text).items():
        unmatched = [index for index in group if indices[index] is None]
        candidates = [index for index in available_groups.get(key, ()) if index not in used_indices]
        if len(unmatched) == len(candidates) == 1:
            indices[unmatched[0]] = candidates[0]
        elif unmatched and candidates:
            raise ValueError(
                f"The column names of {description} are ambiguous: {[requested[index] for index in unmatched]} and "
                f"{[available[index] for index in candidates]} differ only in case or spaces. Use the exact names."
            )
    return indices


def _get_numeric_key(value: Cell) -> float | None:
    """The number that a cell stands for, which is exact for integers. None if there is none."""
    text = normalize_category(value) or ""
    if isinstance(value, str) and not infer_text_kind(text):
        return None
    try:
        return int(text) if text.isdecimal() else parse_number(value)
    except ValueError:
        return None


def match_categories(
    cells: Sequence[Cell], categories: Sequence[str], category_values: Sequence[Cell], description: str
) -> list[int | None]:
    """For each cell, the index of its category, or None.

    A cell matches by its text, or else by its folded text, or else by its number, so that 2100 matches "02100".
    """
    exact_indices: dict[str | None, int] = {category: index for index, category in enumerate(categories)}
    texts = list(map(normalize_category, cells))
    indices = list(map(exact_indices.get, texts))
    unmatched = [row for row, index in enumerate(indices) if index is None and texts[row]]
    if not unmatched:
        return indices
    text_groups = _group_indices(category_values, fold_text)
    numeric_groups = None
    for row in unmatched:
        cell = cells[row]
        candidates = text_groups.get(fold_text(cell), [])
        if not candidates and (key := _get_numeric_key(cell)) is not None:
            numeric_groups = numeric_groups or _group_indices(category_values, _get_numeric_key)
            candidates = numeric_groups.get(key, [])
            if len(candidates) > 1 and not isinstance(cell, str):
                raise ValueError(
                    f"{description} holds {cell!r}, which matches each of the categories "
                    f"{[categories[index] for index in candidates]}. Pass the column as text."
                )
        if len(candidates) == 1:
            indices[row] = candidates[0]
    return indices
