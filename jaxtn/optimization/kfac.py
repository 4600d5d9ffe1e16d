"""The K-FAC preconditioner: each tensor's curvature as a Kronecker product of small Gram matrices."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxtn.numerics.arrays import safe_divide
from jaxtn.numerics.decompositions import create_damped_metric
from jaxtn.numerics.products import compute_gram, dot, einsum
from jaxtn.optimization.trainable import PyTree
from jaxtn.runtime.backend import get_backend_profile

DAMPING = 3e-3
"""The default damping of the input covariances, relative to their mean diagonal."""
_OUTPUT_DAMPING = 6e-2
"""The damping of the output covariances, relative to their mean diagonal."""
_RUNNING_SUM_DECAY = 0.7
"""Higher values average over more batches, and follow the network more slowly."""
_MAX_FULL_COVARIANCE_OUTPUTS = 64
"""A few batches cannot estimate the correlations of more outputs, whose cost is quadratic in their number."""


class KroneckerFactors(NamedTuple):
    """The curvature in a stack of tensors.

    Each covariance is a Gram matrix `(*stack, k, k)`, and the `k`s multiply to the size of one tensor, in the
    order of its legs. An input covariance may be given as its diagonal, `(*stack, k, 1)`.

    Attributes:
        input_covariances: For the leading legs: of the vectors that enter the tensor from the inputs.
        output_covariance: For the last leg: of the cotangents from the loss.
    """

    input_covariances: tuple[Array, ...]
    output_covariance: Array


def compute_label_covariance(cotangent: Array) -> Array:
    """The covariance on the label leg, from a cotangent `(l, n)`: `(l, l)`, or for many outputs its diagonal."""
    if len(cotangent) <= _MAX_FULL_COVARIANCE_OUTPUTS:
        return compute_gram(cotangent)
    return einsum("ln,ln->l", cotangent, cotangent)[:, None]


def _is_diagonal(covariance: Array) -> bool:
    return covariance.shape[-1] < covariance.shape[-2]


def update_running_sum(running_sum: Array, gram: Array) -> Array:
    """Add a batch's Gram matrix to a decaying sum, because one batch is too small to estimate it."""
    return _RUNNING_SUM_DECAY * running_sum + jnp.where(jnp.isfinite(gram), gram, 0)


def invert_factors(factors: PyTree, damping: ArrayLike) -> PyTree:
    """Invert every Gram matrix, in one loop for each matrix size, which is quicker to compile.

    Args:
        factors: A pytree of `KroneckerFactors`.
        damping: What is added to the input covariances, relative to their mean diagonal.

    Returns:
        The damped inverses, with the structure and shapes of `factors`.
    """
    grams, structure = jax.tree.flatten(factors)
    is_input: list[bool] = []
    for node in jax.tree.leaves(factors, is_leaf=lambda node: isinstance(node, KroneckerFactors)):
        is_input += [True] * len(node.input_covariances) + [False]

    inverses = [_invert_diagonal(gram, damping) if _is_diagonal(gram) else gram for gram in grams]
    for size in {gram.shape[-1] for gram in grams if not _is_diagonal(gram)}:
        indices = [index for index, gram in enumerate(grams) if gram.shape[-2:] == (size, size)]
        stacks = [grams[index].reshape(-1, size, size) for index in indices]
        counts = [len(stack) for stack in stacks]
        input_mask = np.repeat([is_input[index] for index in indices], counts)
        dampings = jnp.where(input_mask, damping, _OUTPUT_DAMPING)
        stacked_inverses = _invert_stack(jnp.concatenate(stacks), dampings.astype(grams[0].dtype))
        parts = jnp.split(stacked_inverses, np.cumsum(counts)[:-1])
        for index, part in zip(indices, parts, strict=True):
            inverses[index] = part.reshape(grams[index].shape)
    return jax.tree.unflatten(structure, inverses)


def _invert_diagonal(diagonal: Array, damping: ArrayLike) -> Array:
    """The damped inverse of `diagonal` `(*stack, k, 1)`, which is first divided by its mean."""
    return safe_divide(1, safe_divide(diagonal, diagonal.mean(-2, keepdims=True)) + damping)


def _invert_stack(grams: Array, dampings: Array) -> Array:
    """The inverses of `grams` `(count, k, k)` with `dampings` `(count,)`."""
    batch_size = len(grams) if get_backend_profile().batches_small_operations else None
    return lax.map(lambda pair: create_damped_metric(*pair).compute_inverse(), (grams, dampings), batch_size=batch_size)


def precondition_gradient(gradient: Array, inverses: KroneckerFactors, length: Array) -> Array:
    """Multiply each leg of a gradient by its inverse covariance, and rescale the result.

    Args:
        gradient: `(*stack, *legs)`.
        inverses: From `invert_factors`, each `(*stack, k, k)`.
        length: `(*stack,)`: the norm of each tensor in the result.

    Returns:
        The preconditioned gradient, `(*stack, *legs)`.
    """
    stack_shape = inverses.output_covariance.shape[:-2]
    direction = gradient
    leading_size = 1
    for inverse in inverses.input_covariances:
        leg_size = inverse.shape[-2]
        inverse = inverse[..., None, :, :]
        direction = direction.reshape(*stack_shape, leading_size, leg_size, -1)  # (..., earlier legs, leg, later legs)
        direction = inverse * direction if _is_diagonal(inverse) else dot(inverse, direction)
        leading_size *= leg_size
    direction = direction.reshape(*stack_shape, leading_size, -1)  # (..., input legs, output leg)
    direction = dot(direction, inverses.output_covariance).reshape(*stack_shape, -1)
    norm = jnp.sqrt(einsum("...a,...a->...", direction, direction))
    scale = safe_divide(length, norm)
    return (scale[..., None] * direction).reshape(gradient.shape)
