"""The values of a density's columns in all training rows, and the atoms, bounds and bins that follow from them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from jaxtn.runtime.batching import ceil_divide
from jaxtn.training.dataset import Dataset

_SCAN_CHUNK_VALUES = 2**21
_MAX_HISTOGRAM_VALUES = 2**15
"""Beyond this many distinct values, further rows only add their extremes. More find rarer atoms, and take longer."""
_MAX_ATOMS = 8
"""Each atom adds one feature to every site."""
_MIN_ATOM_FRACTION = 5e-4
_ATOM_WINDOW = 11
"""A value's count is compared with the median count of this many adjacent distinct values."""
_ATOM_COUNT_RATIO = 2
_ATOM_SIGNIFICANCE = 1e-3
"""An atom's count exceeds `_ATOM_COUNT_RATIO` times that median at this level, so rounded data has no atoms."""
_MAX_INTEGER_BINS = 256
_QUANTILE_SAMPLE_SIZE = 10_000


class Histogram(NamedTuple):
    """A column's sorted distinct values in the user's units, their counts, and whether all values are integers."""

    values: np.ndarray
    counts: np.ndarray
    is_integer: bool

    def add_values(self, values: np.ndarray) -> Histogram:
        distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        distinct = distinct.astype(np.float64)
        is_integer = self.is_integer and bool((distinct == np.round(distinct)).all())
        if len(self.values) > _MAX_HISTOGRAM_VALUES:
            distinct = np.append(distinct[: _MAX_ATOMS + 1], distinct[-_MAX_ATOMS - 1 :])  # One is not an atom.
            counts = np.zeros(len(distinct), counts.dtype)
        merged, indices = np.unique(np.append(self.values, distinct), return_inverse=True)
        return Histogram(merged, np.bincount(indices, np.append(self.counts, counts)), is_integer)

    def remove_values(self, values: np.ndarray) -> Histogram:
        is_kept = ~np.isin(self.values, values)
        return Histogram(self.values[is_kept], self.counts[is_kept], self.is_integer)

    def compute_quantiles(self) -> np.ndarray:
        """Evenly spaced quantiles. An integer's count is spread over the unit interval around it."""
        ends = np.cumsum(self.counts)
        ranks = (np.arange(_QUANTILE_SAMPLE_SIZE) + 0.5) * ends[-1] / _QUANTILE_SAMPLE_SIZE
        indices = np.searchsorted(ends, ranks)
        offsets = 0.5 - (ends[indices] - ranks) / self.counts[indices]
        return self.values[indices] + self.is_integer * offsets


def compute_histograms(dataset: Dataset, groups: np.ndarray) -> dict[int, Histogram]:
    """The histogram of each scaling group. Chunks are strided, so each represents all rows even if they are sorted."""
    sites_by_group = {group: np.flatnonzero(groups == group) for group in np.unique(groups).tolist()}
    histograms = dict.fromkeys(sites_by_group, Histogram(np.zeros(0), np.zeros(0), True))
    indices = np.sort(dataset.indices)
    chunk_count = min(ceil_divide(len(indices) * len(groups), _SCAN_CHUNK_VALUES), len(indices))
    for start in range(chunk_count):
        values = dataset.layout.samples_to_sites(dataset.source.x[indices[start::chunk_count]])
        for group, sites in sites_by_group.items():
            histograms[group] = histograms[group].add_values(values[sites])
    return histograms


def find_atoms(histogram: Histogram) -> np.ndarray:
    """The values that are far more frequent than their neighbors, in increasing order."""
    counts = histogram.counts
    neighbor_counts = np.maximum(ndimage.median_filter(counts, _ATOM_WINDOW, mode="mirror"), 1)
    p_values = special.pdtrc(np.maximum(counts - 1, 0), _ATOM_COUNT_RATIO * neighbor_counts)
    is_atom = (p_values * len(counts) < _ATOM_SIGNIFICANCE) & (counts >= _MIN_ATOM_FRACTION * counts.sum())
    candidates = np.flatnonzero(is_atom)
    most_frequent = candidates[np.argsort(-counts[candidates], kind="stable")[:_MAX_ATOMS]]
    return histogram.values[np.sort(most_frequent)]


def find_bounds(histogram: Histogram, atoms: np.ndarray, source_dtype: np.dtype) -> np.ndarray:
    """`(2,)`: the bounds of the values other than `atoms`: by sign, by [0, 1], by an extreme atom, or by dtype."""
    values = histogram.remove_values(atoms).values
    lower_bounds = [-np.inf, *atoms[atoms < values[0]]]
    upper_bounds = [np.inf, *atoms[atoms > values[-1]]]
    if values[0] >= 0:
        lower_bounds.append(0)
    if values[-1] <= 0:
        upper_bounds.append(0)
    if values[0] >= 0 and values[-1] <= 1 and not histogram.is_integer:
        upper_bounds.append(1)
    if source_dtype.kind in "iu":
        lower_bounds.append(np.iinfo(source_dtype).min)
        upper_bounds.append(np.iinfo(source_dtype).max)
    return np.array([max(lower_bounds), min(upper_bounds)], np.float64)


def align_integer_scaling(knots: np.ndarray, levels: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Move the knots to half-integers, so that each integer's interval lies in one segment."""
    aligned = np.floor(knots) + 0.5
    aligned[0] = np.floor(knots[0] + 0.5) - 0.5
    aligned[knots == knots[-1]] = np.ceil(knots[-1] - 0.5) + 0.5
    aligned = np.unique(aligned.astype(dtype))
    return aligned, np.interp(aligned, knots, levels)


def create_bin_edges(knots: np.ndarray, levels: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """One bin for each integer, or bins of about equal mass if those are too many, and one for each tail."""
    if knots[-1] - knots[0] <= _MAX_INTEGER_BINS:
        edges = np.arange(knots[0], knots[-1] + 0.5)
    else:
        quantiles = np.interp(np.linspace(levels[0], levels[-1], _MAX_INTEGER_BINS + 1), levels, knots)
        edges = np.floor(quantiles) + 0.5
    return np.unique(np.clip(np.append(edges, bounds), *bounds).astype(knots.dtype))
