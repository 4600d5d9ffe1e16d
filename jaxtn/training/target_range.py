"""The range to which a regressor's targets are clipped: all values but far outliers that no input explains."""

from __future__ import annotations

import numpy as np
from scipy.special import gammaln

from jaxtn.embeddings.scaling import compute_robust_range
from jaxtn.training.dataset import Dataset

_OUTLIER_DISTANCE = 30
"""A target is an outlier this many widths of the bulk beyond it. Less would clip real heavy tails."""
_SIGNIFICANCE = 0.01
_REFERENCE_VALUES = 4_000_000
"""The values of x that give each column's distribution."""
_MAX_TESTED_ROWS = 256


def _compute_log_binomial(count: int, chosen: int) -> float:
    return gammaln(count + 1) - gammaln(chosen + 1) - gammaln(count - chosen + 1)


def _compute_log_p_value(values: np.ndarray, sorted_reference: np.ndarray) -> float:
    """A bound on the probability that random rows have `values` as close together as these, or as often equal."""
    values = np.sort(values)
    count = len(values)
    below = np.searchsorted(sorted_reference, values, "left") / len(sorted_reference)
    up_to = np.searchsorted(sorted_reference, values, "right") / len(sorted_reference)
    resolution = 1 / len(sorted_reference)

    _, first_indices = np.unique(values, return_index=True)
    repeat_count = count - len(first_indices)
    mass = (up_to - below)[first_indices].sum() + resolution
    log_p_values = [_compute_log_binomial(count, repeat_count) + repeat_count * np.log(mass)]
    for size in {count, max(count // 2, 2), max(count // 4, 2)}:
        mass = np.min(up_to[size - 1 :] - below[: count - size + 1]) + resolution
        log_p_values.append(_compute_log_binomial(count, size) + np.log(size) + (size - 1) * np.log(mass))
    return min(log_p_values)


def is_explained(rows: np.ndarray, sorted_reference: np.ndarray) -> bool:
    """Whether `rows` `(m, column)` are more alike in some column than random rows of the reference would be."""
    if len(rows) < 2:
        return False
    columns = zip(rows[:_MAX_TESTED_ROWS].T, sorted_reference.T, strict=True)
    return min(_compute_log_p_value(*column) for column in columns) < np.log(_SIGNIFICANCE / rows.shape[1])


def _find_farthest_explained(distances: np.ndarray, rows: np.ndarray, sorted_reference: np.ndarray) -> float:
    """The largest of the outliers' `distances` that the inputs explain, or 0. Each magnitude is tested alone."""
    order = np.argsort(distances)
    gaps = np.flatnonzero(distances[order[1:]] > _OUTLIER_DISTANCE * distances[order[:-1]])
    groups = [np.sort(group) for group in np.split(order, gaps + 1)]
    return max((distances[group].max() for group in groups if is_explained(rows[group], sorted_reference)), default=0)


def find_target_range(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest encoded target to keep, each `(l,)`."""
    y, _ = dataset.get_targets()
    y = y.reshape(len(y), -1)
    low, high = np.transpose([compute_robust_range(np.sort(column), _OUTLIER_DISTANCE) for column in y.T])
    if ((y >= low) & (y <= high)).all():
        return low, high

    outlier_x = []
    outlier_y = []
    for chunk in dataset.iterate_chunks():
        chunk_y = chunk.y.reshape(len(chunk.y), -1)
        is_outlier = ((chunk_y < low) | (chunk_y > high)).any(1)
        outlier_x.append(chunk.x.reshape(len(chunk.x), -1)[is_outlier])
        outlier_y.append(chunk_y[is_outlier])
    rows = np.concatenate(outlier_x)
    targets = np.concatenate(outlier_y)
    sample = dataset.sample_rows(max(_REFERENCE_VALUES // rows.shape[1], _MAX_TESTED_ROWS), np.random.default_rng(0)).x
    sorted_reference = np.sort(sample.reshape(len(sample), -1), 0)

    for sign, bounds in ((-1, low), (1, high)):
        for output, distances in enumerate(sign * (targets - bounds).T):
            is_beyond = distances > 0
            bounds[output] += sign * _find_farthest_explained(distances[is_beyond], rows[is_beyond], sorted_reference)
    return low, high
