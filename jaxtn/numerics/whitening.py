"""Whitening and supervised projections, on the host."""

from __future__ import annotations

import numpy as np

_RANK_TOLERANCE = 1e-6
"""Directions below this fraction of the largest variance are float32 rounding error, and are dropped."""
_SUPERVISED_DAMPING = 1e-4
"""Higher values trust low-variance directions less as predictors."""
_CONSTANT_TARGET = 3
"""The constant is predicted as one more score. At this size it outweighs the others, which have unit variance."""
_VARIANCE_WEIGHT = 1e-3
"""Small, so that variance only orders the directions that do not predict the scores."""


class FeatureOverflowError(ValueError):
    """The products of some rows' features exceed the dtype."""


def whiten(vectors: np.ndarray, weights: np.ndarray, damping: float) -> tuple[np.ndarray, np.ndarray]:
    """Fit a damped whitening matrix for the directions in which `vectors` vary.

    Args:
        vectors: `(a, n)`.
        weights: `(n,)`.
        damping: The fraction of the largest variance that is added to each variance.

    Returns:
        The matrix `(a, k)`, and the variances `(k,)` relative to the largest.
    """
    weighted = vectors * np.sqrt(weights)
    with np.errstate(over="ignore", invalid="ignore"):
        covariance = weighted @ weighted.T
    if not np.isfinite(covariance).all():
        raise FeatureOverflowError(
            f"The product of some rows' features overflows {vectors.dtype}. Lower energy, or pass scaling=Quantile()."
        )
    variances, directions = np.linalg.eigh(covariance.astype(np.float64))
    max_variance = max(variances[-1], np.finfo(np.float32).tiny)
    is_significant = variances >= min(_RANK_TOLERANCE * max_variance, variances[-1])
    variances = variances[is_significant]
    whitening = directions[:, is_significant] / np.sqrt(variances + damping * max_variance)
    return whitening, variances / max_variance


def fit_supervised_isometry(vectors: np.ndarray, scores: np.ndarray, weights: np.ndarray, max_rank: int) -> np.ndarray:
    """Fit an isometry onto the directions that best predict the scores, then those of largest variance.

    Args:
        vectors: `(a, n)`.
        scores: `(l, n)`.
        weights: `(n,)`, summing to one.
        max_rank: The maximum number of directions.

    Returns:
        `(a, k)` with `k <= max_rank`.
    """
    whitening, variances = whiten(vectors, weights, _SUPERVISED_DAMPING)
    centered = scores - (scores @ weights)[:, None]
    total_variance = float((centered**2 @ weights).sum())
    centered *= np.sqrt(len(scores) / max(total_variance, 1e-30))
    # Fewer than `max_rank` directions can explain more variance than this, even if the scores are correlated.
    min_constant = np.sqrt(len(scores) / max(max_rank - 1, 1))
    targets = np.vstack([centered, np.full_like(weights, max(_CONSTANT_TARGET, min_constant))])
    covariance = whitening.T @ (vectors @ (targets * weights).T)
    _, eigenvectors = np.linalg.eigh(covariance @ covariance.T + _VARIANCE_WEIGHT * np.diag(variances))
    leading_eigenvectors = eigenvectors[:, ::-1][:, :max_rank]
    isometry, _ = np.linalg.qr(whitening @ leading_eigenvectors)
    return isometry.astype(vectors.dtype)
