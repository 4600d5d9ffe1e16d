"""A tree as a Born machine: operators between its bra and its ket. Each message is a matrix `(n, a, a)`."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtn.network.born_queries import SiteSampler
from jaxtn.network.patches import Patches, gather_sites
from jaxtn.numerics.normalization import normalize_trace
from jaxtn.numerics.products import einsum
from jaxtn.ttn.contraction import reshape_center_to_layer


def _compute_kron(first: Array, second: Array) -> Array:
    """The batched Kronecker product: `(..., a, a), (..., b, b) -> (..., a * b, a * b)`."""
    size = first.shape[-1] * second.shape[-1]
    product = first[..., :, None, :, None] * second[..., None, :, None, :]  # (..., a, b, a, b)
    return product.reshape(*first.shape[:-2], size, size)


def _gather_operators(operators: Array, leaves: Patches) -> Array:
    """`(site, n, s, s) -> (slot, leaf, n, s, s)`. An empty slot projects onto the first feature."""
    projector = np.diag(np.eye(operators.shape[-1])[0])
    return gather_sites(operators, leaves, projector).swapaxes(0, 1)


def _contract_node(tensor: Array, first: Array, second: Array) -> tuple[Array, Array]:
    """The unit-trace message on the last leg of `(a, b, i)` from those on the other two, and the log of its trace."""
    ket = einsum("nca,abi->ncbi", first, tensor)
    ket = einsum("ndb,ncbi->ncdi", second, ket)
    return normalize_trace(einsum("ncdi,cdj->nij", ket, tensor))


def _compute_messages(layers: Sequence[Array], slot_operators: Array) -> tuple[list[Array], Array]:
    """The messages `(node, n, i, i)` of the leaves and of each layer, and the log `(n,)` of the scale they omit."""
    messages = [functools.reduce(_compute_kron, slot_operators)]
    log_scale = jnp.zeros(slot_operators.shape[2], slot_operators.dtype)
    for layer in layers:
        children = messages[-1]
        contract_node = jax.checkpoint(lambda node: _contract_node(*node))
        layer_messages, log_traces = lax.map(contract_node, (layer, children[::2], children[1::2]))
        messages.append(layer_messages)
        log_scale += log_traces.sum(0)
    return messages, log_scale


def contract_expectation(
    layers: Sequence[Array], center: Array, leaves: Patches, operators: Array
) -> tuple[Array, Array]:
    """Compute `<W|operators|W>` for each label.

    Args:
        layers: From the lowest up, each `(node, a, b, i)`.
        center: `(left, l, right)`.
        leaves: The site indices of each leaf.
        operators: `(site, n, s, s)`.

    Returns:
        Rescaled values `(n, l)`, and the log `(n,)` of the factor that multiplies them.
    """
    messages, log_scale = _compute_messages(layers, _gather_operators(operators, leaves))
    label_density, log_trace = _contract_node(center.swapaxes(1, 2), *messages[-1])
    return jnp.diagonal(label_density, axis1=1, axis2=2), log_scale + log_trace


def sample_sites(
    layers: Sequence[Array],
    center: Array,
    leaves: Patches,
    operators: Array,
    sampler: SiteSampler,
    row_count: int,
) -> tuple[Array, Array]:
    """Ancestral sampling: the label, and then the sites depth first.

    Each subtree is sampled given its environment `env` `(n, i, i)`, in which the sites outside it are projected onto
    their outcomes or, if not yet sampled, marginalized.

    Args:
        layers: From the lowest up, each `(node, a, b, i)`.
        center: `(left, l, right)`.
        leaves: The site indices of each leaf.
        operators: `(site, n, s, s)`, where `n` is 1 or `row_count`.
        sampler: Samples each outcome.
        row_count: The number of samples.

    Returns:
        Outcomes `(site, row_count)` and one-hot labels `(row_count, l)`.
    """
    site_count, _, _, local_dim = operators.shape
    slot_operators = _gather_operators(operators, leaves)
    layers = [*layers, reshape_center_to_layer(center)]
    marginal_messages, _ = _compute_messages(layers, slot_operators)
    site_indices = jnp.array(leaves, jnp.int32)

    def broadcast_rows(matrices: Array) -> Array:
        return jnp.broadcast_to(matrices, (row_count, *matrices.shape[1:]))

    def sample_leaf(leaf: Array, env: Array) -> tuple[Array, Array]:
        outcomes = []
        projectors = []
        for slot in range(len(slot_operators)):
            later_operators = slot_operators[slot + 1 :, leaf]
            empty_product = jnp.ones_like(slot_operators[0, 0, :, :1, :1])
            later_product = broadcast_rows(functools.reduce(_compute_kron, later_operators, empty_product))
            later_dim = later_product.shape[-1]
            env = env.reshape(row_count, local_dim, later_dim, local_dim, later_dim)  # (n, s, later slots) twice
            site_index = jnp.maximum(site_indices[leaf, slot], 0)
            outcome, phi = sampler.site(site_index, einsum("nsatb,nab->nst", env, later_product))
            is_empty_slot = site_indices[leaf, slot] < 0
            phi = jnp.where(is_empty_slot, np.eye(1, local_dim, dtype=phi.dtype), phi)
            env, _ = normalize_trace(einsum("ns,nsatb,nt->nab", phi, env, phi))
            outcomes.append(outcome)
            projectors.append(phi[:, None] * phi[..., None])
        message, _ = normalize_trace(functools.reduce(_compute_kron, projectors))
        return message, jnp.stack(outcomes)

    def sample_subtree(level: int, node: Array, env: Array) -> tuple[Array, Array]:
        """Returns the subtree's message `(n, i, i)` given its outcomes, and those outcomes `(slot, n)`."""
        if level < 0:
            return sample_leaf(node, env)
        tensor = layers[level][node]

        def sample_child(sibling_message: Array, side: Array) -> tuple[Array, list[Array]]:
            oriented = jnp.where(side == 0, tensor.swapaxes(0, 1), tensor).swapaxes(1, 2)  # (sibling, parent, child)
            child = 2 * node + side
            child_env, _ = _contract_node(oriented, sibling_message, env)
            message, outcomes = sample_subtree(level - 1, child, child_env)
            return message, [message, outcomes]

        right_marginal = broadcast_rows(marginal_messages[level][2 * node + 1])
        _, child_results = lax.scan(sample_child, right_marginal, jnp.arange(2, dtype=jnp.int32))
        child_messages, outcomes = child_results
        message, _ = _contract_node(tensor, *child_messages)
        return message, outcomes.reshape(-1, row_count)

    label = sampler.label(broadcast_rows(marginal_messages[-1][0]))
    root = jnp.zeros((), jnp.int32)
    label_projector = label[:, None] * label[..., None]
    _, slot_outcomes = sample_subtree(len(layers) - 1, root, label_projector)
    slot_of_site = np.argsort(np.ravel(leaves))[-site_count:]  # Empty slots sort first.
    return slot_outcomes[slot_of_site], label
