"""Scalings: fitted on the host, they give a piecewise linear map from the user's units onto [0, 1]."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import numpy as np

Scaling = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From sorted finite values to increasing knots and the level at each. Beyond the knots it is constant."""

_QUANTILE_COUNT = 13
"""More quantiles follow the distribution more closely, and each adds a segment to every evaluation."""
_TAIL_KNOT_COUNT = 6
_TAIL_LEVEL_SCALE = 0.15
"""The level that a tail gains for each factor of e in its distance, relative to that of all ordinary values."""
_MAX_TAIL_LOG_STEP = 1.5
"""A wider gap between outliers separates them no better, and would compress the ordinary values."""
_TAIL_HALF_SUPPORT = 3
"""A segment with this many values beyond it gets half of its level, so that one corrupt value takes little."""


def _compute_trimmed_range(sorted_values: np.ndarray) -> tuple[float, float]:
    trim_count = min(len(sorted_values) // 4, len(sorted_values) // 100 + 1)
    return sorted_values[trim_count], sorted_values[-1 - trim_count]


def compute_robust_range(sorted_values: np.ndarray, outlier_factor: float = 3) -> tuple[float, float]:
    """The range of sorted values, excluding outliers.

    An outlier lies outside the trimmed range (about the 1st to the 99th percentile) by over `outlier_factor`
    times its width. If that range is one value, it is widened to the trimmed range of the others.
    """
    low, high = _compute_trimmed_range(sorted_values)
    if low == high and sorted_values[0] < sorted_values[-1]:
        other_low, other_high = _compute_trimmed_range(sorted_values[sorted_values != low])
        low = min(low, other_low)
        high = max(high, other_high)
    if high > low:
        margin = outlier_factor * (high - low)
        is_inlier = (sorted_values >= low - margin) & (sorted_values <= high + margin)
        sorted_values = sorted_values[is_inlier]
    return float(sorted_values[0]), float(sorted_values[-1])


def _fit_tail(distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For increasing distances of outliers, in widths of the range: the indices of the knots, and their levels."""
    quantile_indices = np.linspace(0, len(distances) - 1, min(len(distances), _TAIL_KNOT_COUNT)).round().astype(int)
    indices = np.unique(np.searchsorted(distances, distances[quantile_indices]))
    log_steps = np.minimum(np.diff(np.log1p(distances[indices]), prepend=0), _MAX_TAIL_LOG_STEP)
    counts = len(distances) - np.r_[0, np.searchsorted(distances, distances[indices], "right")][:-1]
    support = counts**2 / (counts**2 + _TAIL_HALF_SUPPORT**2)
    return indices, _TAIL_LEVEL_SCALE * np.cumsum(support * log_steps)


def _add_tails(knots: np.ndarray, levels: np.ndarray, sorted_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Extend a scaling to the values beyond its knots, about logarithmically, so that they stay distinct."""
    width = knots[-1] - knots[0]
    if not width:
        return knots, levels
    below = sorted_values[sorted_values < knots[0]][::-1]
    above = sorted_values[sorted_values > knots[-1]]
    lower_indices, lower_levels = _fit_tail((knots[0] - below) / width)
    upper_indices, upper_levels = _fit_tail((above - knots[-1]) / width)
    knots = np.r_[below[lower_indices][::-1], knots, above[upper_indices]]
    return knots, _rescale_to_unit_interval(np.r_[-lower_levels[::-1], levels, 1 + upper_levels])


@dataclasses.dataclass(frozen=True)
class Range:
    """An affine map of `[low, high]` onto [0, 1], which clips other values.

    By default that is the training range. Far outliers then lie on compressed tails at its ends.

    Attributes:
        low: The value that maps to 0, in the user's units.
        high: The value that maps to 1.
    """

    low: float | None = None
    high: float | None = None

    def __call__(self, sorted_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The knots `(knot,)` and their levels `(knot,)`, for sorted finite values `(n,)`."""
        low, high = compute_robust_range(sorted_values)
        if self.low is not None:
            low = self.low
        if self.high is not None:
            high = self.high
        knots = np.array([low, high])
        if low > high:
            raise ValueError(f"scaling={self!r} gives the empty range {knots.tolist()}. Put low below high.")
        lower_limit = -np.inf if self.low is None else low
        upper_limit = np.inf if self.high is None else high
        return _add_tails(knots, np.array([0.0, 1.0]), np.clip(sorted_values, lower_limit, upper_limit))

    def to_encoded_units(self, offset: float, scale: float) -> Range:
        """The same range, for values that are encoded as `(value - offset) / scale`."""
        low = None if self.low is None else (self.low - offset) / scale
        high = None if self.high is None else (self.high - offset) / scale
        return Range(low, high)


@dataclasses.dataclass(frozen=True)
class Ink:
    """`Range`, oriented so that 0 is the end nearer the median: dark on light is the same as light on dark."""

    def __call__(self, sorted_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The knots `(knot,)` and their levels `(knot,)`, for sorted finite values `(n,)`."""
        knots, levels = Range()(sorted_values)
        if np.median(sorted_values) > np.mean(compute_robust_range(sorted_values)):
            levels = 1 - levels
        return knots, levels


def _rescale_to_unit_interval(increasing: np.ndarray) -> np.ndarray:
    return (increasing - increasing[0]) / (increasing[-1] - increasing[0])


def _compute_rank_levels(sorted_values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """The midrank of each knot among the values, rescaled to [0, 1]."""
    doubled_ranks = np.searchsorted(sorted_values, knots, "left") + np.searchsorted(sorted_values, knots, "right")
    return _rescale_to_unit_interval(doubled_ranks)


@dataclasses.dataclass(frozen=True)
class Quantile:
    """The rank among the training values, blended with `Range`, which preserves distances in sparse regions and tails.

    Far outliers lie on compressed tails at the ends.

    Attributes:
        blend: The weight of `Range`, from 0 to 1.
    """

    blend: float = 0.25

    def __call__(self, sorted_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The knots `(knot,)` and their levels `(knot,)`, for sorted finite values `(n,)`."""
        # If a column is mostly one value, the quantiles of its distinct values resolve the others.
        distinct_values = np.unique(sorted_values)
        probabilities = np.linspace(0, 1, _QUANTILE_COUNT)
        quantiles = [
            np.quantile(values, probabilities, method="nearest") for values in (sorted_values, distinct_values)
        ]
        knots = np.unique(np.clip(quantiles, *compute_robust_range(sorted_values)))
        if len(knots) == 1:
            return Range()(sorted_values)
        rank_levels = _compute_rank_levels(sorted_values, knots)
        distinct_rank_levels = _compute_rank_levels(distinct_values, knots)
        range_levels = _rescale_to_unit_interval(knots)
        levels = (1 - self.blend) * (rank_levels + distinct_rank_levels) / 2 + self.blend * range_levels
        return _add_tails(knots, levels, sorted_values)
