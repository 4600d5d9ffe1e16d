"""The schema of a model's training data, and the conversion of such data to numeric arrays."""

from __future__ import annotations

import dataclasses
from typing import cast

import jax
import numpy as np

from jaxtn.data import images, series, tables
from jaxtn.data.layouts import Image, Layout, Series, Table, choose_default_layout
from jaxtn.data.tables import TableLike
from jaxtn.runtime.registry import register_type

_MAX_UNIT_ROWS = 20_000
"""Units are fitted to this many rows: enough for quartiles, and quick to sort."""
_MIN_DISTINCT_VALUES = 16
"""A column of large values is read in full if its sample has fewer distinct ones, which give no reliable spread."""
_MAX_RELATIVE_OFFSET = 1e4
"""A column whose median exceeds this multiple of its spread is centered, because float32 has only 7 digits."""
_MIN_SPREAD = 1e-15
_MAX_SPREAD = 1e15
"""A column whose spread is outside these bounds is rescaled, so that its squares fit float32."""
_ENCODING_CHECK_ROWS = 100
_SCAN_CHUNK_VALUES = 2**18
"""The values that `require_finite` reads at a time. Larger chunks need fewer calls and more memory."""


def _find_distinct_values(sample: np.ndarray, column: np.ndarray) -> np.ndarray:
    """The distinct values of a `sample` of `column`, or of all of it if the sample is mostly missing or constant."""
    distinct = np.unique(sample[~np.isnan(sample)][:_MAX_UNIT_ROWS])
    is_large = np.abs(distinct.astype(np.float64)).max(initial=0) > _MAX_RELATIVE_OFFSET
    if len(distinct) < (_MIN_DISTINCT_VALUES if is_large else 2):
        other_values = column[~np.isnan(column) & ~np.isin(column, distinct)]
        distinct = np.union1d(distinct, other_values[:_MAX_UNIT_ROWS])
    return distinct.astype(np.float64)


def _fit_column_units(distinct: np.ndarray) -> tuple[float, float]:
    """The offset and the scale for a column's distinct values. They are 0 and 1 unless float32 needs others."""
    if not len(distinct):
        return 0.0, 1.0
    lower_quartile, median, upper_quartile = np.quantile(distinct, [0.25, 0.5, 0.75], method="nearest")
    spread = float(upper_quartile - lower_quartile or np.ptp(distinct) or abs(median) or 1)
    offset = float(median) if abs(median) > _MAX_RELATIVE_OFFSET * spread else 0.0
    scale = 1.0 if _MIN_SPREAD < spread < _MAX_SPREAD else spread
    return offset, scale


@register_type("Units")
@dataclasses.dataclass(frozen=True)
class Units:
    """An offset and a scale, applied in float64, for columns that float32 could not hold. Usually empty."""

    offsets: tuple[float, ...] = ()
    scales: tuple[float, ...] = ()

    @classmethod
    def fit(cls, values: np.ndarray, shared: bool = False, indices: np.ndarray | slice = slice(None)) -> Units:
        """Fit an offset and a scale for each index of the last axis, or one for all if `shared`.

        Only the rows `indices` are read, except in a column for which they show too little variation.
        """
        columns = values[None] if shared else np.moveaxis(values, -1, 0)
        column_units = [_fit_column_units(_find_distinct_values(column[indices], column)) for column in columns]
        if set(column_units) == {(0.0, 1.0)}:
            return cls()
        return cls(*zip(*column_units, strict=True))

    def get_column_units(self, index: int) -> tuple[float, float]:
        """The offset and the scale of one column."""
        if not self.offsets:
            return 0, 1
        return self.offsets[index % len(self.offsets)], self.scales[index % len(self.scales)]

    def is_encoded(self, values: np.ndarray) -> bool:
        """Whether `values` seem to come from `encode`: in JAX's precision, and near 0 in each column with an offset."""
        if not any(self.offsets) or values.dtype != jax.dtypes.canonicalize_dtype(np.float64):
            return False
        offsets = np.abs(np.broadcast_to(self.offsets, values.shape[-1]))
        magnitudes = np.abs(values[..., offsets > 0])
        is_near_zero = magnitudes < offsets[offsets > 0] / 2
        return bool(is_near_zero.any() and (is_near_zero | np.isnan(magnitudes)).all())

    def encode(self, values: np.ndarray, dtype: np.dtype | type) -> np.ndarray:
        """`(values - offsets) / scales`, clipped to the range of `dtype` and cast to it."""
        if self.offsets:
            values = (values.astype(np.float64) - self.offsets) / self.scales
        if values.dtype.kind == "f" and values.dtype.itemsize > np.dtype(dtype).itemsize:
            max_value = np.finfo(dtype).max
            values = np.clip(values, -max_value, max_value)
        return np.asarray(values, dtype)

    def decode(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `encode`, in float64."""
        return values.astype(np.float64) * (self.scales or 1) + (self.offsets or 0)


@register_type("Schema")
@dataclasses.dataclass(frozen=True)
class Schema:
    """The static record of a model's data.

    Attributes:
        columns: The names and kinds of the columns, unless x was a plain numeric array.
        x_units: Applied to the numbers in x.
        y_units: Applied to a regressor's targets.
        flat_y: Whether a regressor's targets had shape `(n,)`.
    """

    columns: tuple[tables.Column, ...] = ()
    x_units: Units = Units()
    y_units: Units = Units()
    flat_y: bool = False


def has_shared_units(layout: Layout, shape: tuple[int, ...]) -> bool:
    """Whether samples of this `shape` have one unit, and not one for each index of their last axis."""
    if isinstance(layout, Series):
        return len(shape) == 1
    if isinstance(layout, Image):
        return not (layout.scale_channels and len(shape) == 3)
    return not isinstance(layout, Table)


def infer_schema(
    x: TableLike, layout: Layout | None, *, allow_resampling: bool
) -> tuple[np.ndarray, Layout, tuple[tables.Column, ...]]:
    """Convert training data to numbers in the user's units, without copying a numeric array.

    Args:
        x: The training data.
        layout: The user's layout, or None to infer one.
        allow_resampling: Whether series of different lengths are resampled. If not, they raise an error.

    Returns:
        The array `(n, *shape)`, its layout and its columns.
    """
    if layout is not None and not isinstance(layout, Layout):
        raise ValueError(
            f"layout must be jaxtn.Image(), jaxtn.Series(), jaxtn.Table() or another Layout instance, not {layout!r}."
        )
    if series.is_series_list(x, layout):
        arrays = series.read_series_list(x, "x")
        x, layout = series.infer_series(arrays, cast(Series, layout or Series()), allow_resampling=allow_resampling)
        return x, layout, ()
    x, columns = tables.infer_columns(x)
    if x.ndim and not len(x):
        raise ValueError("x has no rows. Pass at least two samples.")
    is_declared = layout is not None
    layout = layout or choose_default_layout(x.shape[1:])
    if isinstance(layout, Image):
        layout = images.infer_image(x, layout, is_declared=is_declared)
    if isinstance(layout, Series) and x.size and x.ndim in (2, 3):
        has_categories = any(column.categories for column in columns)  # Their codes cannot be interpolated.
        x, layout = series.infer_series(x, layout, allow_resampling=allow_resampling and not has_categories)
    if not len(layout.get_site_order(x.shape[1:])):
        raise ValueError(f"x has shape {x.shape}, so a sample holds no values. Pass at least one column.")
    return x, layout, columns


def apply_schema(
    x: TableLike, schema: Schema, layout: Layout, shape: tuple[int, ...], name: str, unseen_code: float
) -> np.ndarray:
    """Convert new data to numbers as `infer_schema` did. The result is one sample `shape`, or a batch `(n, *shape)`."""
    if isinstance(layout, Series) and series.is_series_list(x, layout):
        x = series.read_series_list(x, name)
    else:
        x = tables.encode_table(x, schema.columns, name, unseen_code)
    if isinstance(layout, Series):
        x = series.apply_series(x, layout, shape, name)
    check_shape(x.shape, shape, name)
    if schema.x_units.is_encoded(x if x.shape == shape else x[:_ENCODING_CHECK_ROWS]):
        raise ValueError(
            f"{name} lacks the offsets of the training data, {schema.x_units.offsets[:4]}, so it seems to be encoded. "
            "Pass it in the training units, or pass the result of jaxtn.encode to jaxtn.apply."
        )
    return x


def check_shape(actual_shape: tuple[int, ...], sample_shape: tuple[int, ...], name: str = "x") -> None:
    """Raise `ValueError` unless `actual_shape` is that of one sample or of a batch of samples."""
    if sample_shape not in (actual_shape, actual_shape[1:]):
        rank = len(sample_shape)
        is_channels_first = 1 < rank <= len(actual_shape) and actual_shape[-rank] == sample_shape[-1]
        hint = f" If channels come first, pass np.moveaxis(x, {-rank}, -1)." if is_channels_first else ""
        raise ValueError(
            f"{name} has shape {actual_shape}, but the model's sites need samples of shape {sample_shape}. "
            f"Pass an array of shape (n, {', '.join(map(str, sample_shape))}), prepared as the training data was.{hint}"
        )


def require_finite(x: np.ndarray, name: str = "x") -> None:
    """Raise `ValueError` if `x` holds an infinity. It reads in chunks, so a memory map is never copied."""
    if x.dtype.kind != "f" or not x.size:
        return
    chunk_size = max(_SCAN_CHUNK_VALUES // x[0].size, 1)
    for start in range(0, len(x), chunk_size):
        is_infinite = np.isinf(x[start : start + chunk_size])
        if is_infinite.any():
            row = start + np.argwhere(is_infinite)[0, 0]
            raise ValueError(f"{name} has an infinite value in row {row}. Clip it, or mark it as missing with NaN.")
