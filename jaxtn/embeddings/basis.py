"""Changes of basis for a feature map, fitted on the host."""

from __future__ import annotations

import functools

import jax
import numpy as np

from jaxtn.embeddings.features import Discrete, FeatureMap

GRID_SIZE = 64
"""Evenly spaced inputs, mixed into each site's statistics so that a constant site stays well conditioned."""

_GRID_RANK_TOLERANCE = 1e-10
"""A direction of the features below this fraction of the largest eigenvalue is rounding error."""
_QUADRATURE_SIZE = 2**14
"""The integration points for a density's features. More normalize the density more exactly, and take longer."""
_QUADRATURE_RANK_TOLERANCE = 1e-4
"""A direction below this fraction of the largest singular value would amplify float32 rounding, and is dropped."""


def create_midpoint_grid(size: int) -> np.ndarray:
    """`(size,)`: the midpoints of equal intervals of [0, 1]."""
    return (np.arange(size) + 0.5) / size


def validate_feature_values(values: np.ndarray) -> None:
    """Raise `ValueError` unless the features `(site, ...)` are finite, and not all zero on any site."""
    if not np.isfinite(values).all() or not values.reshape(len(values), -1).any(1).all():
        raise ValueError("features must be finite, and not all zero, for every input from 0 to 1, both included.")


@functools.cache
def orthonormalize_features(features: FeatureMap, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormalize a feature map on [0, 1]. The result is cached: do not modify it.

    Returns:
        The basis `(s, declared)`, and the least-squares fit `(s,)` of the constant 1 in that basis.
    """
    if isinstance(features, Discrete):
        return np.eye(features.dim), np.ones(features.dim)
    inputs = create_midpoint_grid(_QUADRATURE_SIZE).astype(dtype)
    values = np.asarray(jax.jit(features)(inputs), np.float64)
    validate_feature_values(values[None])
    _, singular_values, directions = np.linalg.svd(values / _QUADRATURE_SIZE**0.5, full_matrices=False)
    is_significant = singular_values > _QUADRATURE_RANK_TOLERANCE * singular_values[0]
    basis = directions[is_significant] / singular_values[is_significant, None]
    return basis, basis @ values.mean(0)


def fit_centered_basis(declared: np.ndarray, weights: np.ndarray, *, is_smooth: bool) -> tuple[np.ndarray, np.ndarray]:
    """Fit one site's basis: first the least-squares fit of the constant 1, then directions with zero mean.

    Args:
        declared: `(declared, n)`: the features. The last `GRID_SIZE` samples are those of the midpoint grid.
        weights: `(n,)`, summing to one.
        is_smooth: Whether to scale down rough directions, so that the ridge penalizes them more.

    Returns:
        The basis `(s, declared)`, and the weighted Gram matrix `(declared, declared)`.
    """
    grid_features = declared[:, -GRID_SIZE:].astype(np.float64)
    weighted = declared * weights
    mean = weighted.sum(1, dtype=np.float64)
    gram = (weighted @ declared.T).astype(np.float64)

    eigenvalues, eigenvectors = np.linalg.eigh(grid_features @ grid_features.T / GRID_SIZE)
    is_significant = eigenvalues > _GRID_RANK_TOLERANCE * eigenvalues[-1]
    orthonormal = (eigenvectors[:, is_significant] / np.sqrt(eigenvalues[is_significant])).T  # On [0, 1].

    constant = np.linalg.solve(orthonormal @ gram @ orthonormal.T, orthonormal @ mean) @ orthonormal
    _, _, rotation = np.linalg.svd((orthonormal @ grid_features.mean(1))[None])
    complement = rotation[1:] @ orthonormal
    if is_smooth and len(complement) > 1:
        slopes = complement @ np.diff(grid_features)
        roughness, directions = np.linalg.eigh(slopes @ slopes.T)
        complement = (directions * (roughness / roughness[0]) ** -0.5).T @ complement
    centered = complement - np.outer(complement @ mean / (constant @ mean), constant)
    return np.vstack([constant, centered]), gram
