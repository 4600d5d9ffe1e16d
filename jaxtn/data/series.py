"""Reading the user's series into one array `(n, step, ...)`, in which shorter series are padded with NaN."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from jaxtn.data import signals, tables
from jaxtn.data.layouts import Layout, Series
from jaxtn.data.tables import NUMERIC_KINDS, TableLike

_MAX_PADDING_FACTOR = 16
"""Series are padded to at most this multiple of their mean length, which bounds memory. Longer ones are shortened."""
_MAX_SEGMENTS = 8
_MIN_SEGMENT_SIZE = 32
"""Shortening keeps contiguous segments. Longer ones have fewer discontinuities, and are further apart."""
_MIN_TREND_STRIDE = 4
"""The steps of a shortened series for each knot of its trend. Faster variation keeps its frequency."""
_MIN_TRANSPOSED_CHANNELS = 16
"""Series of one length with this many channels, and over twice as many channels as steps, are probably transposed."""


def is_series_list(x: TableLike, layout: Layout | None) -> bool:
    """Whether `x` is a sequence that holds one array for each series."""
    if isinstance(x, np.ndarray) and x.dtype == object and x.ndim == 1:
        x = list(x)
    if not isinstance(x, list | tuple) or not x:
        return False
    if layout is None:
        return all(hasattr(item, "shape") and len(item.shape) == 2 for item in x)
    return isinstance(layout, Series) and all(hasattr(item, "__len__") for item in x)


def read_series_list(x: TableLike, name: str) -> list[np.ndarray]:
    """The checked array of each series."""
    arrays = [tables.to_array(series, name) for series in x]
    if any(array.dtype.kind not in NUMERIC_KINDS or array.ndim not in (1, 2) or not len(array) for array in arrays):
        raise ValueError(f"Each series in {name} must hold numbers, with shape (length,) or (length, channels).")
    channel_shapes = sorted({array.shape[1:] for array in arrays})
    if len(channel_shapes) > 1:
        raise ValueError(
            f"The series in {name} differ in channels: {channel_shapes[:4]}. Put time on the first axis: "
            "for (channels, length), pass series.T."
        )
    return arrays


def _measure_length(series: np.ndarray) -> int:
    """The length without padding."""
    if not np.isnan(series[-1]).all():
        return len(series)
    return int(signals.compute_lengths(series.reshape(1, len(series), -1))[0])


def _measure_lengths(x: np.ndarray | list[np.ndarray]) -> np.ndarray:
    if isinstance(x, list):
        return np.array([_measure_length(series) for series in x])
    lengths = np.full(len(x), x.shape[1])
    is_padded = np.isnan(x[:, -1]).reshape(len(x), -1).all(1)
    lengths[is_padded] = [_measure_length(x[index]) for index in np.flatnonzero(is_padded)]
    return lengths


def _resample(series: np.ndarray, length: int) -> np.ndarray:
    channels = series.reshape(1, len(series), -1).astype(np.float64)
    return signals.resample_series(channels, length).reshape(length, *series.shape[1:])


def _shorten(series: np.ndarray, layout: Series, length: int) -> np.ndarray:
    """Resample the trend, and add contiguous segments of the residual, so that high frequencies are unchanged."""
    if not layout.has_frequency_sites:
        return _resample(series, length)
    trend_stride = max(layout.window or 1, _MIN_TREND_STRIDE)
    trend = _resample(series, max(length // trend_stride, 2))
    residual = series - _resample(trend, len(series))
    segment_count = np.clip(length // _MIN_SEGMENT_SIZE, 1, _MAX_SEGMENTS)
    segment_indices = np.arange(length) * segment_count // length
    skipped_counts = segment_indices * (len(series) - length) // max(segment_count - 1, 1)
    shortened = _resample(trend, length) + residual[np.arange(length) + skipped_counts]
    return np.where(np.isnan(shortened), _resample(series, length), shortened)


def _interpolate(series: np.ndarray, length: int) -> np.ndarray:
    if len(series) == length:
        return series
    new_times = np.linspace(0, len(series) - 1, length)
    times = np.arange(len(series))
    return np.apply_along_axis(lambda channel: np.interp(new_times, times, channel), 0, series)


def pad_series(arrays: Sequence[np.ndarray], length: int | None = None) -> np.ndarray:
    """Stack series, padded with NaN to `length` steps, or by default to the longest."""
    length = length or max(map(len, arrays))
    dtype = np.result_type(np.float32, *{array.dtype for array in arrays})
    padded = np.full((len(arrays), length, *arrays[0].shape[1:]), np.nan, dtype)
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array)] = array
    return padded


def conform_series(x: np.ndarray | list[np.ndarray], layout: Layout, length: int) -> np.ndarray:
    """Series as an array of `length` steps, as `layout` reads them. An array of that length is not copied."""
    if not isinstance(layout, Series) or (isinstance(x, np.ndarray) and x.shape[1] == length):
        return np.asarray(x)
    if layout.length is None:
        return np.stack([_interpolate(series, length) for series in x])
    lengths = _measure_lengths(x)
    if isinstance(x, np.ndarray) and lengths.max() <= length < x.shape[1]:
        return x[:, :length]
    arrays = [series[:end] for series, end in zip(x, lengths, strict=True)]
    if any(np.isinf(array).any() for array in arrays):
        raise ValueError("A series has an infinite value. Clip it, or mark it as missing with NaN.")
    return pad_series([_shorten(array, layout, length) if len(array) > length else array for array in arrays], length)


def _require_time_first(lengths: np.ndarray, channel_count: int, layout: Series) -> None:
    length = lengths.max()
    is_wide = channel_count >= _MIN_TRANSPOSED_CHANNELS and channel_count > 2 * length
    if is_wide and layout.length is None and lengths.min() == length:
        raise ValueError(
            f"The series in x have {length} steps and {channel_count} channels, so they seem to be (channels, length). "
            f"Pass np.swapaxes(x, 1, 2), or if time is first, layout=jaxtn.Series(length={length})."
        )


def infer_series(
    x: np.ndarray | list[np.ndarray], layout: Series, *, allow_resampling: bool
) -> tuple[np.ndarray, Series]:
    """Training series as one array, and `layout` with their length. Without resampling, NaN is never padding."""
    if not allow_resampling and isinstance(x, list) and len(set(map(len, x))) > 1:
        raise ValueError("The series in x differ in length, but a density needs one. Pad them with NaN.")
    lengths = _measure_lengths(x) if allow_resampling else np.array([len(x[0])])
    lengths = lengths[lengths > 0]
    if not len(lengths):
        raise ValueError("Every value in x is missing. Pass series that hold numbers.")
    _require_time_first(lengths, math.prod(x[0].shape[1:]), layout)
    if not allow_resampling:
        return np.asarray(x), dataclasses.replace(layout, length=None, has_duration=None)
    layout = dataclasses.replace(layout, length=layout.length or int(np.median(lengths)))
    if layout.has_duration is None and lengths.min() < lengths.max():
        layout = dataclasses.replace(layout, has_duration=True)
    padded_length = min(lengths.max(), _MAX_PADDING_FACTOR * lengths.mean())
    return conform_series(x, layout, int(padded_length)), layout


def _require_unambiguous(x: np.ndarray | list[np.ndarray], layout: Series, length: int, name: str) -> None:
    """Raise `ValueError` if a batch of series without channels seems to have time on its first axis."""
    if length > 1 and len(x) > 1 and all(len(series) == 1 for series in x):
        raise ValueError(
            f"{name} has shape ({len(x)}, 1), which is {len(x)} series of one step. "
            "For one series in a column, pass np.ravel(x)."
        )
    if isinstance(x, list) or layout.has_duration:
        return
    if len(x) == length != x.shape[1] and (_measure_lengths(x) == x.shape[1]).all():
        raise ValueError(
            f"{name} has shape {x.shape}, but the model's series have {length} steps, so it seems transposed. "
            "Pass x.T, or if each row is a series, list(x)."
        )


def apply_series(x: np.ndarray | list[np.ndarray], layout: Series, shape: tuple[int, ...], name: str) -> np.ndarray:
    """One series or a batch, at the length of the sample `shape`. Data with other channels is left unchanged."""
    if isinstance(x, np.ndarray) and not (x.ndim and x.size):
        return x
    if x[0].ndim < len(shape) and x[0].shape == shape[1:]:
        return conform_series(np.asarray(x)[None], layout, shape[0])[0]
    if x[0].ndim != len(shape) or x[0].shape[1:] != shape[1:]:
        return pad_series(x) if isinstance(x, list) else x
    if len(shape) == 1:
        _require_unambiguous(x, layout, shape[0], name)
    return conform_series(x, layout, shape[0])
