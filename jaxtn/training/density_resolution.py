"""Choosing the resolution of a density's columns, by the leave-one-out likelihood of pairwise histograms."""

from __future__ import annotations

import numpy as np

_RESOLUTIONS = (12, 16, 24)
_MAX_NEIGHBOR_DISTANCE = 3
"""A site is compared with the sites up to this distance. The column order puts dependent ones adjacent."""
_LIKELIHOOD_TOLERANCE = 0.15
"""In nats. Histograms gain up to this much from finer bins on a smooth dependence, which polynomials already fit."""
_PSEUDOCOUNT_PER_BIN = 0.1
_MAX_MATRIX_DIM = 576
"""The limit of resolution times bond. A bond update decomposes a matrix of this size, in cubic time."""
_MAX_MATRIX_DIM_FOR_MANY_SITES = 256
_MAX_FEW_SITES = 8


def get_max_matrix_dim(site_count: int) -> int:
    """The largest local dimension times bond that a higher resolution may cause by default."""
    return _MAX_MATRIX_DIM if site_count <= _MAX_FEW_SITES else _MAX_MATRIX_DIM_FOR_MANY_SITES


def _compute_ranks(column: np.ndarray) -> np.ndarray:
    """`(n,)`: the midranks in [0, 1), and NaN for missing values."""
    is_missing = np.isnan(column)
    sorted_values = np.sort(column[~is_missing])
    doubled_ranks = np.searchsorted(sorted_values, column, "left") + np.searchsorted(sorted_values, column, "right")
    return np.where(is_missing, np.nan, doubled_ranks / max(2 * len(sorted_values), 1))


def _compute_likelihood_gain(ranks: np.ndarray, bin_count: int) -> float:
    """The leave-one-out `log p(a, b) / (p(a) p(b))` for each row of a histogram, from `ranks` `(2, n)` in [0, 1)."""
    first, second = (bin_count * ranks[:, ~np.isnan(ranks).any(0)]).astype(np.int64)
    cells = first * bin_count + second
    joint_counts = np.bincount(cells)[cells] - 1
    first_counts = np.bincount(first)[first]
    second_counts = np.bincount(second)[second] - 1
    prior_count = _PSEUDOCOUNT_PER_BIN * bin_count
    ratios = (joint_counts * len(cells) / first_counts + prior_count) / (second_counts + prior_count)
    return float(np.log(ratios).sum() / ranks.shape[1])


def choose_resolutions(values: np.ndarray, base_resolution: int, bond_limit: int) -> np.ndarray:
    """`(site,)`: the fewest features that resolve each site's dependence on its neighbors.

    Args:
        values: `(site, n)`: a sample of rows, with NaN for missing cells.
        base_resolution: The smallest result.
        bond_limit: The user's largest bond, or 1. A large one limits the result.
    """
    site_count = len(values)
    max_matrix_dim = get_max_matrix_dim(site_count)
    finer_resolutions = [size for size in _RESOLUTIONS if size > base_resolution and size**2 <= max_matrix_dim]
    candidates = np.array([base_resolution, *finer_resolutions])
    ranks = np.array([_compute_ranks(column) for column in values])
    choices = np.zeros(site_count, np.int64)
    for site in range(site_count):
        for neighbor in range(site + 1, min(site + 1 + _MAX_NEIGHBOR_DISTANCE, site_count)):
            pair = [site, neighbor]
            gains = np.array([_compute_likelihood_gain(ranks[pair], size) for size in candidates])
            choices[pair] = np.maximum(choices[pair], np.argmax(gains >= gains.max() - _LIKELIHOOD_TOLERANCE))
    max_choice = np.count_nonzero(candidates[1:] * bond_limit <= _MAX_MATRIX_DIM)
    return candidates[np.minimum(choices, max_choice)]
