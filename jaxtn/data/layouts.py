"""Layouts: how one sample's array becomes a sequence of sites."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from jaxtn.data import signals
from jaxtn.numerics.arrays import ArrayT, get_namespace
from jaxtn.runtime.batching import ceil_divide
from jaxtn.runtime.memory_maps import guard_memory_maps
from jaxtn.runtime.registry import register_type

_MIN_SERIES_SITE_LIMIT = 64
"""A series of up to this many values is never windowed by default, however few the training rows."""
_MAX_FREQUENCY_SITES = 32
"""A series gets about this many frequency sites, or half the number of its other sites if that is less."""
_MIN_FREQUENCY_WINDOW = 16
"""Longer windows estimate a frequency more exactly, and locate it less exactly."""
_LAGS = (1, 2, 4)
_MIN_LENGTH_FOR_ALL_LAGS = 32
_MAX_DURATION_SITES = 8
"""The duration is repeated on about one site in 8, up to this many, so that the ridge does not suppress it."""


@dataclasses.dataclass(frozen=True, repr=False)
class Layout:
    """The base class of `Image`, `Series` and `Table`. It maps a sample to a grid of values, and orders them as sites.

    To write your own, subclass it as a frozen dataclass whose fields are hashable and have defaults. With
    `@jaxtn.register_type("tag")` above `@dataclasses.dataclass(frozen=True)`, its models can be saved. Every
    method has a default, so override only those that differ:

    - `get_default_order`: the order of the sites. By default, row-major.
    - `get_grid_shape` and `reduce_samples`, together: a preprocessing step such as pooling. By default, none.
    - `get_scaling_groups`: the sites that have a common scaling. By default, each site has its own.
    - `get_site_positions`: the coordinates by which 2D networks group the sites. By default, one row.
    - `with_defaults`: the fields that depend on the size of the training data.

    Attributes:
        order: `(site,)`: for each site, the index of its value in the flattened grid.
    """

    order: Sequence[int] | None = None

    def __post_init__(self) -> None:
        if self.order is not None:
            order = np.asarray(self.order).ravel()
            if not np.array_equal(np.sort(order), np.arange(order.size)):
                raise ValueError(f"order must hold each index from 0 to {order.size - 1} exactly once.")
            object.__setattr__(self, "order", tuple(int(index) for index in order))

    def __repr__(self) -> str:
        arguments = []
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value != field.default:
                arguments.append("order=..." if field.name == "order" else f"{field.name}={value}")
        return f"{type(self).__name__}({', '.join(arguments)})"

    def get_grid_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of a sample after `reduce_samples`. It raises `ValueError` if the sample's `shape` is invalid."""
        return shape

    def with_defaults(self, row_count: int, shape: tuple[int, ...]) -> Layout:
        """This layout, with its unset fields resolved for `row_count` training samples of this `shape`."""
        return self

    def reduce_samples(self, x: ArrayT) -> ArrayT:
        """`(n, *shape) -> (n, *grid_shape)`. It must accept NumPy arrays, JAX arrays and tracers."""
        return x

    def get_scaling_groups(self, grid_shape: tuple[int, ...]) -> np.ndarray:
        """An integer for each value in the grid. Values with the same integer have a common scaling."""
        return np.arange(math.prod(grid_shape)).reshape(grid_shape)

    def get_default_order(self, grid_shape: tuple[int, ...]) -> np.ndarray:
        """`(site,)`: the site order if `order` is None, as indices into the flattened grid."""
        return np.arange(math.prod(grid_shape))

    def get_site_order(self, shape: tuple[int, ...]) -> np.ndarray:
        """`(site,)`: for each site, the index of its value in the flattened grid."""
        grid_shape = self.get_grid_shape(shape)
        if self.order is None:
            return self.get_default_order(grid_shape)
        site_count = math.prod(grid_shape)
        if len(self.order) != site_count:
            raise ValueError(f"order has {len(self.order)} entries, but x has {site_count} sites. Pass one for each.")
        return np.array(self.order)

    def get_site_positions(self, shape: tuple[int, ...]) -> np.ndarray:
        """`(site, 2)`: each site's row and column. A sequence is one row."""
        site_count = math.prod(self.get_grid_shape(shape))
        return np.arange(site_count)[:, None] * [0, 1]

    def samples_to_sites(self, x: ArrayT) -> ArrayT:
        """`(n, *shape) -> (site, n)`, for NumPy and JAX arrays."""
        order = self.get_site_order(x.shape[1:])
        flattened = get_namespace(x).reshape(self.reduce_samples(x), (x.shape[0], len(order)))
        return flattened.T[order]

    def _require_rank(self, shape: tuple[int, ...], ranks: tuple[int, ...], expected: str) -> None:
        if len(shape) not in ranks:
            raise ValueError(f"layout={self!r} needs x of shape {expected}, but each sample has shape {shape}.")


@register_type("Table")
@dataclasses.dataclass(frozen=True, repr=False)
class Table(Layout):
    """Rows `(n, columns)`. Each column has its own scaling.

    Attributes:
        order: `(site,)`: the column of each site.
    """

    def get_grid_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        self._require_rank(shape, (1,), "(n, columns)")
        return shape


@register_type("Series")
@dataclasses.dataclass(frozen=True, repr=False)
class Series(Layout):
    """Signals `(n, length)` or `(n, length, channels)`, or a list of `(length, channels)` of any lengths.

    Sites are in time order, and the channels of one time step are adjacent. Each site has its own scaling.

    For a classifier or regressor, trailing NaN is padding, and each series is stretched to `length` steps.
    Further rows of the grid hold what that and windowing would lose: statistics of each channel's high
    frequencies, and then the duration.

    Attributes:
        order: For each site, the index of its value in the flattened series, after windowing. The
            frequency and duration sites follow these.
        window: Above 1, the sites are the mean and the standard deviation of each channel over
            windows of this many steps. By default it is 1, unless a series has more values than
            there are training series.
        length: The number of steps to which series are stretched. By default, the median in training. It stays
            None in a density and in a model of format version 1 or 2, for which NaN is never padding.
        has_duration: Whether the duration has sites. By default it has if the training series differ in length.
    """

    window: int | None = None
    length: int | None = None
    has_duration: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.length is not None and self.length < 1:
            raise ValueError(f"length must be 1 or more, but is {self.length}.")

    @property
    def has_frequency_sites(self) -> bool:
        """Whether stretching or windowing would lose high frequencies, so that these get sites of their own."""
        return self.length is not None and (self._is_windowed or bool(self.has_duration))

    @property
    def _is_windowed(self) -> bool:
        return self.window not in (None, 1)

    @property
    def _lags(self) -> tuple[int, ...]:
        return _LAGS if (self.length or 0) >= _MIN_LENGTH_FOR_ALL_LAGS else _LAGS[:1]

    def _get_value_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The grid without the rows for frequency and duration."""
        self._require_rank(shape, (1, 2), "(n, length) or (n, length, channels)")
        if self.window is not None and self.window < 1:
            raise ValueError(f"window must be 1 or more, but is {self.window}.")
        row_count = ceil_divide(self.length or shape[0], self.window or 1)
        return (row_count, *shape[1:], 2) if self._is_windowed else (row_count, *shape[1:])

    def _count_frequency_windows(self, shape: tuple[int, ...]) -> int:
        if not self.has_frequency_sites:
            return 0
        site_count = min(math.prod(self._get_value_shape(shape)) // 2, _MAX_FREQUENCY_SITES)
        return max(site_count // ((1 + len(self._lags)) * math.prod(shape[1:])), 1)

    def _count_duration_rows(self, shape: tuple[int, ...]) -> int:
        if self.length is None or not self.has_duration:
            return 0
        row_count, *row_shape = self._get_value_shape(shape)
        return min(ceil_divide(row_count, _MAX_DURATION_SITES), ceil_divide(_MAX_DURATION_SITES, math.prod(row_shape)))

    def get_grid_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        row_count, *row_shape = self._get_value_shape(shape)
        statistic_count = self._count_frequency_windows(shape) * (1 + len(self._lags))
        frequency_row_count = statistic_count // 2 if self._is_windowed else statistic_count
        return (row_count + frequency_row_count + self._count_duration_rows(shape), *row_shape)

    def get_site_order(self, shape: tuple[int, ...]) -> np.ndarray:
        if self.order is None or len(self.order) != math.prod(self._get_value_shape(shape)):
            return super().get_site_order(shape)
        return np.concatenate([self.order, np.arange(len(self.order), math.prod(self.get_grid_shape(shape)))])

    def _compute_values(self, x: ArrayT) -> ArrayT:
        """The steps `(n, length, channel)`, or the moments `(n, window, channel, 2)`, of `x` `(n, step, channel)`."""
        row_count = self._get_value_shape(x.shape[1:])[0]
        if not self._is_windowed:
            return x if self.length is None else signals.resample_series(x, row_count)
        if self.length is not None:
            return signals.compute_moments(signals.split_windows(x, row_count, 2))
        window_size = min(self.window or 1, x.shape[1])
        starts = np.linspace(0, x.shape[1] - window_size, row_count).round().astype(int)
        return signals.compute_moments(x[:, starts[:, None] + np.arange(window_size)])

    def reduce_samples(self, x: ArrayT) -> ArrayT:
        xp = get_namespace(x)
        shape = x.shape[1:]
        series = xp.reshape(x, (x.shape[0], shape[0], math.prod(shape[1:])))
        parts = [self._compute_values(series)]
        if self.has_frequency_sites:
            windows = signals.split_windows(series, self._count_frequency_windows(shape), _MIN_FREQUENCY_WINDOW)
            parts.append(signals.compute_frequency_statistics(windows, self._lags))
        if duration_row_count := self._count_duration_rows(shape):
            lengths = signals.compute_lengths(series).astype(x.dtype)
            durations = xp.where(lengths > 0, lengths, xp.nan)
            parts.append(xp.tile(durations[:, None], (1, duration_row_count * math.prod(parts[0].shape[2:]))))
        flattened = [part.reshape(x.shape[0], math.prod(part.shape[1:])) for part in parts]
        return xp.concatenate(flattened, 1).reshape(x.shape[0], *self.get_grid_shape(shape))

    def with_defaults(self, row_count: int, shape: tuple[int, ...]) -> Series:
        value_count = (self.length or shape[0]) * math.prod(shape[1:])
        site_limit = max(row_count, _MIN_SERIES_SITE_LIMIT)
        if self.window is not None or self.order is not None or value_count <= site_limit:
            return self
        return dataclasses.replace(self, window=math.ceil(2 * value_count / site_limit))


@register_type("Image")
@dataclasses.dataclass(frozen=True, repr=False)
class Image(Layout):
    """Images `(n, height, width)` or `(n, height, width, channels)`, in snake order and with one scaling.

    Attributes:
        order: `(site,)`: for each site, the index of its value in the flattened image, after pooling.
        pool: Average squares of this many pixels a side first, after any augmentation.
        scale_channels: Whether each channel has its own scaling. By default it has if the channels'
            training values are in plainly different units.
    """

    pool: int = 1
    scale_channels: bool | None = None

    def get_grid_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        self._require_rank(shape, (2, 3), "(n, height, width) or (n, height, width, channels)")
        _validate_pool_size(shape, self.pool)
        return (shape[0] // self.pool, shape[1] // self.pool, *shape[2:])

    def reduce_samples(self, x: ArrayT) -> ArrayT:
        return x if self.pool == 1 else pool(x, self.pool)

    def get_scaling_groups(self, grid_shape: tuple[int, ...]) -> np.ndarray:
        if self.scale_channels and len(grid_shape) == 3:
            return np.tile(np.arange(grid_shape[2]), (*grid_shape[:2], 1))
        return np.zeros(grid_shape, int)

    def get_site_positions(self, shape: tuple[int, ...]) -> np.ndarray:
        coordinates = np.unravel_index(self.get_site_order(shape), self.get_grid_shape(shape))
        return np.stack(coordinates[:2], 1)

    def get_default_order(self, grid_shape: tuple[int, ...]) -> np.ndarray:
        order = np.arange(math.prod(grid_shape)).reshape(grid_shape)
        order[1::2] = order[1::2, ::-1].copy()
        return order.ravel()


def _validate_pool_size(shape: tuple[int, ...], size: int) -> None:
    if size < 1 or shape[0] % size or shape[1] % size:
        raise ValueError(f"pool must divide the images' height and width, {shape[:2]}, but is {size}.")


@guard_memory_maps
def pool(images: ArrayT, size: int = 2) -> ArrayT:
    """Average squares of `size` pixels a side: 28x28 becomes 14x14.

    Args:
        images: `(n, height, width, ...)`, a NumPy or JAX array.
        size: The side of a square. It must divide the height and the width.

    Returns:
        `(n, height / size, width / size, ...)`, in at least float32.
    """
    _validate_pool_size(images.shape[1:], size)
    dtype = np.result_type(images.dtype, np.float32)
    subgrids = [images[:, row::size, column::size] for row in range(size) for column in range(size)]
    total = sum(subgrid.astype(dtype) for subgrid in subgrids)
    return cast(ArrayT, total / size**2)


def choose_default_layout(shape: tuple[int, ...]) -> Layout:
    """`Table` for samples with one axis, and `Image` for samples with two or three."""
    if not 1 <= len(shape) <= 3:
        raise ValueError(
            f"x must have shape (n, columns), (n, height, width) or (n, height, width, channels), but has "
            f"{len(shape) + 1} axes. For a single column, pass x.reshape(-1, 1)."
        )
    return Table() if len(shape) == 1 else Image()
