"""Contraction of a MERA with product states.

A disentangler entangles its two sites, so above the lowest layer each sample is a small periodic MPS with
one tensor for each node. A stack of such tensors is `(node, a, left, right, n)`: `a` is the leg that enters
the next layer, and `left` and `right` are the bonds of the sample's MPS.
"""

from __future__ import annotations

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtn.network import patches
from jaxtn.numerics.low_rank import approximate_low_rank
from jaxtn.numerics.products import compute_weighted_sum, dot, einsum
from jaxtn.ttn.contraction import clip_messages, reshape_to_matrices

Children = tuple[Array, Array]
"""The left and the right child of each node of a layer, each `(node, a, left, right, n)`."""

_NEWTON_SCHULZ_STEPS = 10
"""More steps orthonormalize matrices of a larger condition number. Each costs two matrix products."""


def orthonormalize(matrices: Array) -> Array:
    """The nearest matrices with orthonormal columns, by Newton-Schulz iteration. Zero columns stay zero."""
    # The iteration needs a spectral norm of at most 1. The largest absolute row sum of the Gram matrix bounds it.
    squared_norm_bound = jnp.abs(dot(matrices.mT, matrices)).sum(-1).max(-1)
    squared_norm_bound = jnp.maximum(lax.stop_gradient(squared_norm_bound), 1e-30)
    matrices *= lax.rsqrt(squared_norm_bound)[..., None, None]

    def iterate(_: Array, current: Array) -> Array:
        return 1.5 * current - 0.5 * dot(current, dot(current.mT, current))

    return lax.fori_loop(0, _NEWTON_SCHULZ_STEPS, iterate, matrices)


def merge_pairs(matrices: Array, first: Array, second: Array) -> Array:
    """Contract neighboring tensors over their bond, and apply `matrices` `(node, i, a * b)` to their two legs."""
    first = jnp.moveaxis(first, 3, 0)[:, :, :, None, :, None]  # (bond, node, a, 1, left, 1, n)
    second = second[:, None, :, None]  # (node, 1, b, 1, bond, right, n)
    pairs = compute_weighted_sum(first, second, 4)  # (node, a, b, left, right, n)
    node_count = len(pairs)
    merged = dot(matrices, pairs.reshape(node_count, matrices.shape[2], -1))
    return merged.reshape(node_count, -1, *pairs.shape[3:])


def disentangle_pairs(first: Array, second: Array, gates: Array, boundary_bond: int) -> tuple[Array, Array]:
    """Apply `gates` to pairs of tensors, and split each pair again with a bond of at most `boundary_bond`."""
    node_count, leg_dim, outer_dim, _, row_count = first.shape
    full_rank = leg_dim * outer_dim
    merged = merge_pairs(gates, first, second)
    merged = merged.reshape(node_count, leg_dim, leg_dim, outer_dim, outer_dim, row_count)
    # (node, a * left, b * right, n)
    matrices = merged.swapaxes(2, 3).reshape(node_count, full_rank, full_rank, row_count)
    if full_rank <= boundary_bond:
        left = matrices
        right = jnp.broadcast_to(np.eye(full_rank, dtype=first.dtype)[..., None], matrices.shape)
    else:
        left, right = approximate_low_rank(jnp.moveaxis(matrices, -1, 1), boundary_bond)
        left = jnp.moveaxis(left, 1, -1)
        right = jnp.moveaxis(right, 1, -1)
    left = left.reshape(node_count, leg_dim, outer_dim, -1, row_count)
    right = right.reshape(node_count, -1, leg_dim, outer_dim, row_count).swapaxes(1, 2)
    return left, right


def disentangle_layer(lefts: Array, rights: Array, gates: Array, boundary_bond: int) -> Children:
    """Disentangle each node's right child from the next node's left child. The last gate closes the ring."""
    rights, next_lefts = disentangle_pairs(rights, jnp.roll(lefts, -1, 0), gates, boundary_bond)
    return jnp.roll(next_lefts, 1, 0), rights


def disentangle_leaves(slots: Array, gates: Array, boundary_bond: int) -> Children:
    """The children of the lowest layer, from `slots` `(leaf, slot, s, n)`. Gates act on a node's outermost sites."""
    first_sites = slots[::2, 0, :, None, None]
    last_sites = slots[1::2, -1, :, None, None]
    lefts, rights = disentangle_layer(first_sites, last_sites, gates, boundary_bond)
    if slots.shape[1] == 1:
        return lefts, rights

    # The other sites of a leaf stay in a product state.
    left_slots = slots[::2, 1:]
    right_slots = slots[1::2, :-1]
    left_products = patches.compute_products(left_slots)[:, :, None, None]
    right_products = patches.compute_products(right_slots)[:, :, None, None]
    lefts = lefts[:, :, None] * left_products[:, None]
    rights = right_products[:, :, None] * rights[:, None]
    lefts = lefts.reshape(len(lefts), -1, *lefts.shape[3:])
    rights = rights.reshape(len(rights), -1, *rights.shape[3:])
    return lefts, rights


def contract_layers(
    layers: Sequence[Array],
    center: Array,
    gates: Sequence[Array],
    slots: Array,
    boundary_bond: int,
    perturbations: Sequence[Array] = (),
) -> tuple[Array, list[Children]]:
    """Contract a MERA from its leaves to its center.

    Args:
        layers: The nodes of each layer, `(node, a, b, i)`, from the lowest layer.
        center: The tensor with the label leg.
        gates: The disentanglers of the lowest layers.
        slots: The features, `(leaf, slot, s, n)`.
        boundary_bond: The largest bond of a sample's MPS.
        perturbations: Added to each layer's output. Their cotangents are those of the outputs.

    Returns:
        The scores `(l, n)`, and the children of each layer and of the center.
    """
    children = [disentangle_leaves(slots, gates[0], boundary_bond)]
    for index, layer in enumerate(layers):
        outputs = clip_messages(merge_pairs(reshape_to_matrices(layer).mT, *children[-1]))
        outputs += perturbations[index] if perturbations else 0
        lefts = outputs[::2]
        rights = outputs[1::2]
        if index + 1 < len(gates):
            lefts, rights = disentangle_layer(lefts, rights, gates[index + 1], boundary_bond)
        children.append((lefts, rights))
    center_matrix = reshape_to_matrices(center.swapaxes(1, 2)).T
    ring = merge_pairs(center_matrix[None], *children[-1])[0]  # (l, left, right, n)
    return einsum("lppn->ln", ring), children
