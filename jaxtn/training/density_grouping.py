"""Fitting the `CategoryGroups` of a density's columns that have many categories."""

from __future__ import annotations

import jax
import numpy as np
from scipy import sparse
from scipy.cluster import vq

from jaxtn.embeddings.category_groups import CategoryGroups

_MAX_GROUPS = 16
"""More groups keep more of a column's dependence on the others, and enlarge the local dimension of every site."""
_MAX_SINGLETON_GROUPS = 8
_MIN_SINGLETON_GROUP_FRACTION = 1 / 32
_MIN_SINGLETON_GROUP_ROWS = 10
"""A category with this many rows, and that fraction of all rows, has a group of its own."""
_NUMERIC_BIN_COUNT = 6
_MAX_CATEGORY_BINS = 61
_MAX_INDICATORS = 1021
"""Categories and indicators beyond these counts share bins by their remainder. More take cubic time."""
_RANK_TOLERANCE = 1e-8
_NOISE_MARGIN = 1.1
"""A direction is significant if its singular value is this many times the largest that independent columns give."""
_PSEUDOCOUNT = 0.5


def create_indicators(columns: np.ndarray, category_counts: list[int]) -> tuple[sparse.csr_array, np.ndarray]:
    """The one-hot bins `(n, indicator)` of `columns` `(column, n)`, and the column of each indicator."""
    blocks = []
    for column, category_count in zip(columns, category_counts, strict=True):
        rows = np.flatnonzero(~np.isnan(column))
        values = column[rows]
        if category_count or not len(rows):
            bins = values.astype(np.int64) % _MAX_CATEGORY_BINS
        else:
            edges = np.quantile(values, np.arange(1, _NUMERIC_BIN_COUNT) / _NUMERIC_BIN_COUNT, method="nearest")
            bins = np.searchsorted(edges, values)
        shape = len(column), bins.max(initial=0) + 1
        blocks.append(sparse.csr_array((np.ones(len(rows)), (rows, bins)), shape))
    column_indices = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
    return sparse.hstack(blocks, "csr"), column_indices


def _create_one_hot(indices: np.ndarray, size: int) -> sparse.csr_array:
    """`(n,) -> (n, size)`."""
    return sparse.csr_array((np.ones(len(indices)), (np.arange(len(indices)), indices)), (len(indices), size))


def _estimate_profiles(codes: np.ndarray, indicators: sparse.csr_array, category_count: int) -> np.ndarray:
    """`(category, direction)`: each category's mean of the whitened `indicators`, shrunk by empirical Bayes.

    Only the directions in which categories differ significantly are kept, so unique identifiers have none.
    """
    row_count, indicator_count = indicators.shape
    if not row_count or not indicator_count:
        return np.zeros((category_count, 0))
    if indicator_count > _MAX_INDICATORS:
        indicators = indicators @ _create_one_hot(np.arange(indicator_count) % _MAX_INDICATORS, _MAX_INDICATORS)
    counts = np.bincount(codes, minlength=category_count)
    means = sparse.diags_array(1 / np.maximum(counts, 1)) @ _create_one_hot(codes, category_count).T @ indicators
    overall_mean = indicators.mean(0)
    covariance = (indicators.T @ indicators).toarray() / row_count - np.outer(overall_mean, overall_mean)
    variances, axes = np.linalg.eigh(covariance)
    is_nonzero = variances > _RANK_TOLERANCE
    whitening = axes[:, is_nonzero] / np.sqrt(variances[is_nonzero])

    # The scatter between categories. Singletons are excluded, because their means are the same with and without signal.
    repeated_counts = np.where(counts > 1, counts, 0)
    repeated_count = np.count_nonzero(repeated_counts)
    repeated_rows = repeated_counts.sum()
    cross_term = np.outer(repeated_counts @ means, overall_mean)
    scatter = (means.T @ sparse.diags_array(repeated_counts.astype(float)) @ means).toarray()
    scatter += repeated_rows * np.outer(overall_mean, overall_mean) - cross_term - cross_term.T
    eigenvalues, directions = np.linalg.eigh(whitening.T @ scatter @ whitening)
    noise_level = (_NOISE_MARGIN * (np.sqrt(repeated_count) + np.sqrt(len(eigenvalues)))) ** 2
    significant = np.flatnonzero(eigenvalues > noise_level)[::-1][:_MAX_GROUPS]

    signal_variance = np.minimum((eigenvalues[significant] - repeated_count) / (repeated_rows - repeated_count), 0.999)
    projection = whitening @ directions[:, significant]
    total_signal = counts[:, None] * signal_variance
    shrinkage = total_signal / (total_signal + 1 - signal_variance)
    return shrinkage * (means @ projection - overall_mean @ projection)


def _cluster_profiles(profiles: np.ndarray, weights: np.ndarray, max_count: int) -> np.ndarray:
    """`(category,)`: weighted k-means. Each new centroid comes from bisecting the cluster with the largest scatter."""
    clusters = np.zeros(len(profiles), np.int64)
    if not profiles.size:
        return clusters
    for new_cluster in range(1, max_count):
        members = _create_one_hot(clusters, new_cluster).T
        centroids = members @ (weights[:, None] * profiles) / (members @ weights)[:, None]
        residuals = profiles - centroids[clusters]
        scatter = members @ (weights * (residuals**2).sum(1))
        if scatter.max() < _RANK_TOLERANCE * weights.sum():
            break
        indices = np.flatnonzero(clusters == scatter.argmax())
        _, axes = np.linalg.eigh(residuals[indices].T * weights[indices] @ residuals[indices])
        clusters[indices[residuals[indices] @ axes[:, -1] > 0]] = new_cluster
    for _ in range(max_count):
        members = _create_one_hot(clusters, clusters.max() + 1).T
        centroids = members @ (weights[:, None] * profiles) / (members @ weights)[:, None]
        nearest, _ = vq.vq(profiles, centroids[np.argsort(centroids[:, 0])])
        _, clusters = np.unique(nearest, return_inverse=True)
    return clusters


def assign_groups(codes: np.ndarray, indicators: sparse.csr_array, counts: np.ndarray) -> np.ndarray:
    """`(category,)`: a group for each frequent category, and clusters of the others by their relation to other columns.

    Args:
        codes: `(n,)`: the column in a sample of rows. NaN and negative codes are ignored.
        indicators: `(n, indicator)`: the binned other columns of those rows.
        counts: `(category,)`: the counts in all rows.
    """
    rows = np.flatnonzero(codes >= 0)
    profiles = _estimate_profiles(codes[rows].astype(np.int64), indicators[rows], len(counts))
    min_count = max(_MIN_SINGLETON_GROUP_FRACTION * counts.sum(), _MIN_SINGLETON_GROUP_ROWS)
    frequent = np.argsort(-counts, kind="stable")[:_MAX_SINGLETON_GROUPS]
    frequent = frequent[counts[frequent] >= min_count]
    others = np.setdiff1d(np.arange(len(counts)), frequent)
    groups = np.zeros(len(counts), np.int32)
    groups[frequent] = np.arange(len(frequent))
    clusters = _cluster_profiles(profiles[others], counts[others] + _PSEUDOCOUNT, _MAX_GROUPS - len(frequent))
    groups[others] = len(frequent) + clusters
    return groups


def estimate_unseen_mass(counts: np.ndarray) -> float:
    """The Good-Turing estimate of the probability of a new category, kept away from 0 and 1."""
    return float((np.count_nonzero(counts == 1) + _PSEUDOCOUNT) / (counts.sum() + 2 * _PSEUDOCOUNT))


def create_category_groups(groups: np.ndarray, totals: np.ndarray, site: int, dtype: np.dtype) -> CategoryGroups:
    """The tables for `groups`, from each category's weighted count `totals`."""
    smoothed = totals + _PSEUDOCOUNT
    probabilities = smoothed / np.bincount(groups, smoothed)[groups]
    order = np.lexsort((-probabilities, groups))
    starts = np.cumsum(probabilities[order]) - probabilities[order]  # Each group sums to 1.
    starts[np.searchsorted(groups[order], np.arange(groups.max() + 1))] = np.arange(groups.max() + 1)
    arrays = groups, probabilities.astype(dtype), order.astype(np.int32), starts.astype(dtype)
    return CategoryGroups(*jax.device_put(arrays), site=site)  # type: ignore[call-arg,misc]
