"""Contractions, and the precision policy.

One einsum alphabet holds for the whole library:

    n  sample (always the last axis)     l  label or output
    s  local feature                     t  site
    o  outer bond (toward the leaves)   i, j  inner bonds (toward the label)
    a, b, c  legs that have been merged into a matrix index
"""

from __future__ import annotations

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxtn.numerics.arrays import ArrayT, is_traced
from jaxtn.runtime.backend import get_backend_profile

_MAX_UNROLL = 5
"""Terms in each iteration of a weighted sum's loop. More terms run faster, and compile more slowly."""


def einsum(subscripts: str, *operands: ArrayLike) -> Array:
    """`jnp.einsum` at full precision: accelerators would otherwise round to TF32 or bfloat16."""
    return jnp.einsum(subscripts, *operands, precision=lax.Precision.HIGHEST)


def dot(a: ArrayLike, b: ArrayLike) -> Array:
    """The matrix product `a @ b` at full precision."""
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def dot_block_diagonal(a: Array, b: Array) -> Array:
    """The matrix product `a @ b`, where one factor may be block diagonal, given as its blocks `(block, k, k)`."""
    if a.ndim == 3:
        return dot(a, b.reshape(*a.shape[:2], -1)).reshape(b.shape)
    if b.ndim == 3:
        return einsum("ali,lij->alj", a.reshape(-1, *b.shape[:2]), b).reshape(a.shape)
    return dot(a, b)


def materialize_transpose(matrix: Array) -> Array:
    """`matrix.T`, as the left factor of a large product. XLA would fold it in, and take a slower CPU kernel."""
    return lax.optimization_barrier(matrix.T) if get_backend_profile().materializes_transposes else matrix.T


def sum_outer_products(a: Array, b: Array) -> Array:
    """The sum over samples of outer products: `(..., a, n), (..., b, n) -> (..., a, b)`."""
    return einsum("...an,...bn->...ab", a, b)


def compute_gram(vectors: Array) -> Array:
    """`sum_outer_products(vectors, vectors)`."""
    return sum_outer_products(vectors, vectors)


def _compute_outer_products(a: Array, b: Array) -> Array:
    return a[..., :, None, :] * b[..., None, :, :]


# JAX's own gradient of this product is the kind of sum that jaxlib 0.10.2 gets wrong: see `compute_weighted_sum`.
_compute_traced_outer_products = jax.custom_jvp(_compute_outer_products)
_compute_traced_outer_products.defjvps(
    lambda tangent, _, a, b: einsum("...an,...bn->...abn", tangent, b),
    lambda tangent, _, a, b: einsum("...an,...bn->...abn", a, tangent),
)


def compute_khatri_rao(a: ArrayT, b: ArrayT) -> ArrayT:
    """The tensor product of each sample's vectors: `(..., a, n), (..., b, n) -> (..., a * b, n)`."""
    multiply: Callable = _compute_traced_outer_products if is_traced((a, b)) else _compute_outer_products
    product = multiply(a, b)
    return product.reshape(*product.shape[:-3], a.shape[-2] * b.shape[-2], product.shape[-1])


def compute_weighted_sum(weights: Array, terms: Array, axis: int = 0, offset: Array | int | None = None) -> Array:
    """`sum(weights[k] * terms[k])`, with broadcasting, where k runs over this axis of `terms`.

    With `offset`, it reads `terms[offset + k]`, which spares the copy of a slice.

    On CPU, this loop is several times faster than a batched matrix product, and
    `(weights * terms).sum(axis)` gives wrong values on large arrays in jaxlib 0.10.2.
    """
    term_count = len(weights)
    rank = max(weights.ndim, terms.ndim) - 1

    def get_factor(array: Array, index: Array | int, indexed_axis: int) -> Array:
        factor = lax.dynamic_index_in_dim(array, index, indexed_axis, keepdims=False, allow_negative_indices=False)
        return lax.broadcast_to_rank(factor, rank)

    def compute_term(index: Array | int) -> Array:
        term_index = index if offset is None else index + offset
        return lax.mul(get_factor(weights, index, 0), get_factor(terms, term_index, axis))

    if term_count <= get_backend_profile().max_unrolled_terms:
        return sum(map(compute_term, range(1, term_count)), compute_term(0))
    zeros = jnp.zeros_like(jax.eval_shape(compute_term, 0))
    unroll = max(k for k in range(1, _MAX_UNROLL + 1) if term_count % k == 0 and k < term_count)
    return lax.fori_loop(0, term_count, lambda index, total: total + compute_term(index), zeros, unroll=unroll)


def sum_rows(values: Array) -> Array:
    """The sum over the rows of a matrix. On CPU, a product with ones is much faster than a reduction."""
    return dot(jnp.ones(len(values), values.dtype), values)


def compute_inner_product(a: Array, b: Array) -> Array:
    """The Frobenius inner product."""
    return dot(a.ravel(), b.ravel())


def compute_quadratic_form(vectors: Array, matrices: Array) -> Array:
    """`vectors @ matrices @ vectors.T` for each sample: `(n, a, i), (n or 1, i, i) -> (n, a, a)`."""
    if len(matrices) == 1:
        matrices = matrices[0]
    return einsum("nai,nbi->nab", dot(vectors, matrices), vectors)
