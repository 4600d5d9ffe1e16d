"""Truncation of one small matrix for each sample, in networks with loops. Unlike an SVD, it is differentiable."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxtn.numerics.products import dot, einsum

_NOISE_EPSILONS = 8
"""A residual column below this many machine epsilons, relative to the largest column, is rounding error."""
_MIN_SQUARED_NORM = 1e-20
"""Keeps the reciprocal square root and its gradient finite in float32."""


def _compute_squared_column_norms(matrices: Array) -> Array:
    ones = jnp.ones(matrices.shape[-2], matrices.dtype)
    return dot(ones, lax.stop_gradient(matrices) ** 2)


def approximate_low_rank(matrices: Array, rank: int) -> tuple[Array, Array]:
    """`(..., a, b) ≈ (..., a, rank) @ (..., rank, b)`, by Gram-Schmidt with column pivoting.

    The left factor has orthonormal or zero columns. A matrix of at most this rank is reproduced exactly.
    """
    relative_noise = (_NOISE_EPSILONS * jnp.finfo(matrices.dtype).eps) ** 2
    max_squared_norm = _compute_squared_column_norms(matrices).max(-1)
    noise_floor = jnp.maximum(max_squared_norm * relative_noise, _MIN_SQUARED_NORM)

    def deflate_residual(residual: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        pivot_index = _compute_squared_column_norms(residual).argmax(-1)
        pivot = jax.nn.one_hot(pivot_index, residual.shape[-1], dtype=residual.dtype)
        column = einsum("...ab,...b->...a", residual, pivot)
        squared_norm = einsum("...a,...a->...", column, column)
        is_significant = squared_norm > noise_floor
        inverse_norm = lax.rsqrt(jnp.maximum(squared_norm, noise_floor))
        column *= jnp.where(is_significant, inverse_norm, 0)[..., None]
        row = einsum("...a,...ab->...b", column, residual)
        return residual - column[..., None] * row[..., None, :], (column, row)

    _, (columns, rows) = lax.scan(deflate_residual, matrices, length=rank)
    return jnp.moveaxis(columns, 0, -1), jnp.moveaxis(rows, 0, -2)
