"""The values to which scalings are fitted: a sample of the rows, and the extremes of all of them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jaxtn.embeddings.scaling import Scaling, compute_robust_range
from jaxtn.numerics.arrays import pad_to

_MAX_POOLED_VALUES = 200_000
"""The sampled values to which one scaling is fitted. More give more exact quantiles, and take longer to sort."""
_MIN_POOLED_ROWS = 64
"""A scaling is fitted to at least this many rows, however many sites use it."""
_SAMPLED_EXTREME_COUNT = 8
_MAX_EXTREME_COUNT = 32
"""At each end, up to this many order statistics of all rows replace the outermost sampled values."""
_KNOT_COUNTS = (2, 8, 25)
"""Knots are padded to one of these or a multiple of the last, so that different tables reuse compiled programs."""


class SiteStatistics(NamedTuple):
    """What training data holds on each site.

    Attributes:
        sorted_values: For each group of sites with a common scaling, finite values that represent it.
        groups: `(site,)`: each site's index in `sorted_values`.
        has_missing: `(site,)`: whether it is missing in some rows, but not in all.
    """

    sorted_values: list[np.ndarray]
    groups: np.ndarray
    has_missing: np.ndarray


def _thin_values(values: np.ndarray) -> np.ndarray:
    ranks = np.linspace(0, len(values) - 1, min(len(values), _MAX_EXTREME_COUNT))
    return np.sort(values)[ranks.round().astype(int)]


def _get_inner_range(sorted_values: np.ndarray) -> tuple[float, float]:
    """The range without the outermost values. It is empty if there are too few."""
    if len(sorted_values) < 2 * _SAMPLED_EXTREME_COUNT:
        return np.inf, np.inf
    return sorted_values[_SAMPLED_EXTREME_COUNT - 1], sorted_values[-_SAMPLED_EXTREME_COUNT]


def scan_sites(sample: np.ndarray, groups: np.ndarray, chunks: Iterable[np.ndarray]) -> SiteStatistics:
    """Summarize each site in one pass.

    Args:
        sample: `(n, site)`: some rows in random order.
        groups: `(site,)`: sites with the same entry have a common scaling.
        chunks: All rows, as arrays `(m, site)`.
    """
    _, groups = np.unique(groups, return_inverse=True)
    pooled = []
    for group in range(groups.max() + 1):
        sites = np.flatnonzero(groups == group)
        values = sample[: max(_MAX_POOLED_VALUES // len(sites), _MIN_POOLED_ROWS), sites]
        pooled.append(np.sort(values[~np.isnan(values)]))
    ranges = np.array([_get_inner_range(values) for values in pooled], sample.dtype)
    low, high = ranges[groups].T

    has_missing = np.zeros(len(groups), bool)
    extremes = []
    extreme_groups = []
    for chunk in chunks:
        minimum = chunk.min(0)
        has_missing |= np.isnan(minimum)
        sites = np.flatnonzero(~((minimum >= low) & (chunk.max(0) <= high)))
        candidates = chunk[:, sites]
        is_extreme = (candidates < low[sites]) | (candidates > high[sites])
        extremes.append(candidates[is_extreme])
        extreme_groups.append(groups[sites[is_extreme.nonzero()[1]]])

    all_groups = np.concatenate(extreme_groups)
    boundaries = np.cumsum(np.bincount(all_groups, minlength=len(pooled)))[:-1]
    extremes_by_group = np.split(np.concatenate(extremes)[np.argsort(all_groups)], boundaries)
    sorted_values = []
    for values, outer, (lower, upper) in zip(pooled, extremes_by_group, ranges, strict=True):
        inner = values[(values >= lower) & (values <= upper)]
        parts = _thin_values(outer[outer < lower]), inner, _thin_values(outer[outer > upper])
        sorted_values.append(np.concatenate(parts, dtype=np.float64))
    is_observed = np.array([len(values) > 0 for values in sorted_values])
    sorted_values = [values if len(values) else np.zeros(1) for values in sorted_values]
    return SiteStatistics(sorted_values, groups, has_missing & is_observed[groups])


class FittedScalings(NamedTuple):
    """The `knots`, `levels` and `extent` of an `Embedding`."""

    knots: np.ndarray
    levels: np.ndarray
    extent: np.ndarray


def fit_scalings(statistics: SiteStatistics, scalings: Sequence[Scaling]) -> FittedScalings:
    """Fit the scaling of each site."""
    tables = []
    extents = []
    for group, values in enumerate(statistics.sorted_values):
        scaling, *others = (scalings[site] for site in np.flatnonzero(statistics.groups == group).tolist())
        if any(other != scaling for other in others):
            raise ValueError("scaling differs between an image's pixels, which must have the same one. Pass only one.")
        table = np.stack(scaling(values))  # (2, knot)
        tables.append(table)
        stated_knots = table[0, (table[0] < values[0]) | (table[0] > values[-1])]
        ordinary_values = [*compute_robust_range(values), *stated_knots]
        extents.append((min(ordinary_values), max(ordinary_values)))

    knot_count = max(table.shape[1] for table in tables)
    multiple = next((count for count in _KNOT_COUNTS if knot_count <= count), _KNOT_COUNTS[-1])
    padded = np.stack([pad_to(table, (2, knot_count + -knot_count % multiple), "edge") for table in tables], 1)
    knots, levels = padded[:, statistics.groups]
    return FittedScalings(knots, levels, np.array(extents)[statistics.groups])
