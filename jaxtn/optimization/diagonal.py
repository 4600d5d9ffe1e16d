"""The preconditioner of a network without Kronecker factors: RMSProp, rescaled to a fixed step length."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxtn.numerics.arrays import safe_divide
from jaxtn.numerics.products import compute_inner_product

_SECOND_MOMENT_DECAY = 0.95
"""Higher values average over more batches, and follow the network more slowly."""


def _rescale(array: Array, length: ArrayLike) -> Array:
    """`array` with the norm `length`. Dividing by the largest entry first keeps the squares in range."""
    array = safe_divide(array, jnp.abs(array).max(initial=0))
    return array * safe_divide(length, jnp.sqrt(compute_inner_product(array, array)))


def update_second_moment(second_moment: Array, gradient: Array) -> Array:
    """Add the squared entries of one leaf's normalized gradient to a decaying sum of the same shape."""
    squares = _rescale(gradient, 1) ** 2
    return _SECOND_MOMENT_DECAY * second_moment + jnp.where(jnp.isfinite(squares), squares, 0)


def precondition_gradient(gradient: Array, second_moment: Array, length: Array, damping: ArrayLike) -> Array:
    """Divide each entry of a gradient by its root mean square, and rescale the result.

    Args:
        gradient: One leaf's gradient.
        second_moment: From `update_second_moment`, with the shape of `gradient`.
        length: A scalar: the norm of the result.
        damping: What is added to `second_moment`, relative to its mean.

    Returns:
        The preconditioned gradient. Entries whose gradient is zero, such as padding, stay zero.
    """
    damped = second_moment + damping * second_moment.mean()
    return _rescale(safe_divide(gradient, jnp.sqrt(damped)), length)
