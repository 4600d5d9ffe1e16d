"""The batches of a user's loader: tuples, dictionaries or bare inputs, read as checked arrays."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterator, Mapping

import narwhals.stable.v2 as nw
import numpy as np

from jaxtn.core.batch import Batch
from jaxtn.core.model import Model
from jaxtn.data import labels, series
from jaxtn.data.layouts import Layout, Series
from jaxtn.data.schema import require_finite
from jaxtn.data.tables import NUMERIC_KINDS, get_column_names, to_array
from jaxtn.inference.inputs import UserData

MISSING_Y_MESSAGE = (
    "y is missing. Pass it, or let x be a source of batches: (x, y), (x, y, weights), or dictionaries with those keys."
)
_X_KEYS = ("x", "image", "img", "input", "feature", "data", "pixel_value", "input_value", "input_feature", "signal")
_Y_KEYS = ("y", "label", "target")
_WEIGHT_KEYS = ("weight", "sample_weight")
"""The keys of a dictionary batch, which also match in the plural and in any letter case."""


def _is_table(value: object) -> bool:
    return isinstance(value, Mapping) or nw.dependencies.is_into_dataframe(value)


def count_axes(value: UserData) -> int:
    """The rank of an array, a table or a ragged list."""
    if _is_table(value):
        return 2
    if isinstance(value, list | tuple):
        return 1 + (count_axes(value[0]) if value else 0)
    return np.ndim(value)


def _find_keys(batch: Mapping[Hashable, UserData], names: tuple[str, ...]) -> list[Hashable]:
    return [key for key in batch if str(key).lower().removesuffix("s") in names]


def _unpack_dictionary(batch: Mapping[Hashable, UserData], requires_y: bool) -> tuple[UserData, UserData, UserData]:
    """Find the roles by key. Without a known key, x is the only other entry with two or more axes."""
    if not requires_y and all(count_axes(value) == 1 for value in batch.values()):
        return batch, None, None
    y_keys = _find_keys(batch, _Y_KEYS)
    weight_keys = _find_keys(batch, _WEIGHT_KEYS)
    x_keys = _find_keys(batch, _X_KEYS)
    x_keys = x_keys or [key for key in batch if key not in y_keys + weight_keys and count_axes(batch[key]) > 1]
    if len(x_keys) != 1 or len(y_keys) > 1 or len(weight_keys) > 1 or (requires_y and not y_keys):
        raise ValueError(
            f"A batch has the keys {list(batch)}, of which {x_keys} could be x, {y_keys} y and {weight_keys} weights. "
            "Let the loader give (x, y) tuples, or the keys 'x', 'y' and optionally 'weights'. "
            "x may be a dictionary of columns."
        )
    x, y, weights = (batch[keys[0]] if keys else None for keys in (x_keys, y_keys, weight_keys))
    return x, y, weights


def _unpack_batch(batch: UserData, requires_y: bool) -> tuple[UserData, UserData, UserData]:
    """The batch's x, y and weights. Those that it lacks are None."""
    if isinstance(batch, Mapping):
        return _unpack_dictionary(batch, requires_y)
    parts = list(batch) if isinstance(batch, tuple | list) else [batch]
    if not 1 <= len(parts) <= 3:
        raise ValueError(MISSING_Y_MESSAGE)
    x, y, weights = parts + [None] * (3 - len(parts))
    return x, y, weights


def _get_columns(table: UserData) -> Mapping[Hashable, UserData]:
    if isinstance(table, Mapping):
        return table
    return {column.name: column.to_numpy() for column in nw.from_native(table, eager_only=True).iter_columns()}


def _stack_columns(table: UserData, names: tuple[Hashable, ...]) -> np.ndarray:
    columns = _get_columns(table)
    absent_names = [name for name in names if name not in columns]
    if absent_names:
        raise ValueError(f"x in a batch lacks the columns {absent_names}. Give every batch the same columns.")
    arrays = {name: to_array(columns[name], f"column {name!r}") for name in names or columns}
    for name, array in arrays.items():
        if array.dtype.kind not in NUMERIC_KINDS or array.shape[1:] not in ((), (1,)) or not array.ndim:
            raise ValueError(
                f"Column {name!r} of x in a batch must hold one number for each row, not {array.dtype} {array.shape}. "
                "Convert it in the loader, or pass the whole table."
            )
    return np.column_stack(list(arrays.values()))


@dataclasses.dataclass(frozen=True)
class BatchSource:
    """A re-iterable loader, whose batches are read as `Batch`.

    Attributes:
        batches: The user's loader.
        requires_y: Whether the task needs targets.
        has_targets: Whether the batches have them. If not, every row's target is 0.
        column_names: If x is a dictionary or a frame, the columns to read, in order.
        series_layout: The layout, if x holds series that may differ in length.
        series_length: The steps to which those are padded. If None, each batch keeps its own.
    """

    batches: UserData
    requires_y: bool = True
    has_targets: bool = True
    column_names: tuple[Hashable, ...] = ()
    series_layout: Series | None = None
    series_length: int | None = None

    @classmethod
    def from_loader(
        cls, batches: UserData, layout: Layout | None, warm_start: Model | None, *, requires_y: bool
    ) -> BatchSource:
        """Take the format from the first batch, and the columns and the layout from `warm_start` if there is one."""
        first_batch = next(iter(batches), None)
        if first_batch is None:
            raise ValueError("x has no rows. Pass at least two samples.")
        x, y, _ = _unpack_batch(first_batch, requires_y)
        names = list(_get_columns(x)) if _is_table(x) else []
        if warm_start is not None:
            names = names and (get_column_names(warm_start.schema.columns) or names)
            layout = warm_start.embedding.layout
        series_layout = None
        if requires_y and isinstance(layout, Series) and (warm_start is None or layout.length is not None):
            series_layout = layout
        return cls(batches, requires_y, requires_y or y is not None, tuple(names), series_layout)

    def _read_inputs(self, x: UserData) -> np.ndarray:
        if _is_table(x):
            x = _stack_columns(x, self.column_names)
        elif self.series_layout and series.is_series_list(x, self.series_layout):
            x = series.pad_series(series.read_series_list(x, "x"))
        x = to_array(x, "x")
        if x.dtype.kind not in NUMERIC_KINDS or x.ndim < 2:
            raise ValueError(
                f"x in a batch must be rows of numbers, not {x.dtype} {x.shape}. Convert it in the loader."
            )
        require_finite(x)
        if self.series_layout and self.series_length and len(x):
            return series.conform_series(x, self.series_layout, self.series_length)
        return x

    def _read_batch(self, batch: UserData) -> Batch:
        x, y, weights = _unpack_batch(batch, self.requires_y)
        if self.has_targets and not count_axes(y):
            raise ValueError(MISSING_Y_MESSAGE)
        x = self._read_inputs(x)
        y = to_array(y, "y") if self.has_targets else np.zeros(len(x), np.int32)
        labels.require_same_length(x, y)
        return Batch(x.copy(), y.copy(), labels.read_weights(weights, len(x)))  # Loaders reuse their buffers.

    def __iter__(self) -> Iterator[Batch]:
        return map(self._read_batch, self.batches)
