"""The tree's two-site sweep: depth first from the center, merging each node with its parent on the way down.

::

                  label_env -- l
                      |
                   parent
                   /     \\
                node    sibling
                /  \\

Nodes are numbered as in a heap: the center is 1, and the children of k are 2k and 2k + 1, down to
the leaves. As in the chain, the only environments with a label leg are those on the current path.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxtn.numerics.arrays import pad_to
from jaxtn.numerics.decompositions import complete_isometry, compute_isometry_scale, scaled_qr
from jaxtn.numerics.products import compute_khatri_rao, dot, einsum, materialize_transpose
from jaxtn.optimization.blocked_sweep import BlockedSweep
from jaxtn.optimization.bond_inputs import BondInputs, Inputs
from jaxtn.optimization.bond_update import BondPair
from jaxtn.optimization.sweep_settings import SweepInfo, SweepSettings
from jaxtn.optimization.targets import Targets
from jaxtn.runtime.batching import RowIndex
from jaxtn.ttn.contraction import reshape_to_matrices

_TOP_NODES = (2, 3)


class _Tree(NamedTuple):
    """The tree during a sweep.

    Attributes:
        nodes: `(node, a, b, i)`, all of one padded size.
        messages: `(block, node, i, n)`: the contracted subtree of each node and each leaf.
        log_scales: `(node,)`: the log of the multiple of an isometry that each tensor is, and 0 for the
            one that holds the norm.
    """

    nodes: Array
    messages: Array
    log_scales: Array

    def get_child_messages(self, rows: RowIndex, node: Array) -> Array:
        """`(a * b, n)`."""
        return compute_khatri_rao(rows.take(self.messages, 2 * node), rows.take(self.messages, 2 * node + 1))

    def get_parent(self, node: Array) -> Array:
        """The node's parent, with the leg to the node first."""
        parent = self.nodes[node // 2]
        return jnp.where(node % 2 == 0, parent, parent.swapaxes(0, 1))

    def get_pair(self, node: Array, parent: Array) -> BondPair:
        """The node and its `parent` tensor, which holds the norm and has the leg to the node first."""
        log_scale = self.log_scales.at[node].set(0).sum()
        return BondPair(reshape_to_matrices(self.nodes[node]), parent.reshape(len(parent), -1), log_scale)

    def with_node(self, node: Array, matrix: Array, log_scale: ArrayLike, parent_log_scale: ArrayLike) -> _Tree:
        nodes = self.nodes.at[node].set(matrix.reshape(self.nodes.shape[1:]))
        log_scales = self.log_scales.at[node].set(log_scale).at[node // 2].set(parent_log_scale)
        return _Tree(nodes, self.messages, log_scales)

    def with_parent(self, node: Array, parent: Array) -> _Tree:
        """The inverse of `get_parent`."""
        parent = parent.reshape(self.nodes.shape[1:])
        parent = jnp.where(node % 2 == 0, parent, parent.swapaxes(0, 1))
        return self._replace(nodes=self.nodes.at[node // 2].set(parent))

    def update_message(self, node: Array, data: BlockedSweep) -> _Tree:
        matrix = materialize_transpose(reshape_to_matrices(self.nodes[node]))

        def compute_message(block: Array) -> Array:
            return data.loss.rescale(dot(matrix, self.get_child_messages(RowIndex(block), node)))

        message = lax.map(compute_message, jnp.arange(data.block_count))
        return self._replace(messages=self.messages.at[:, node].set(message))

    def orthogonalize_node(self, node: Array, data: BlockedSweep) -> tuple[_Tree, Array]:
        """Make the node that holds the norm a multiple of an isometry. Also return the matrix for its parent."""
        q, r = scaled_qr(reshape_to_matrices(self.nodes[node]))
        tree = self.with_node(node, q, jnp.log(compute_isometry_scale(q)), 0)
        return tree.update_message(node, data), r

    def move_norm_to_parent(self, node: Array, data: BlockedSweep) -> _Tree:
        tree, r = self.orthogonalize_node(node, data)
        return tree.with_parent(node, einsum("ca,abi->cbi", r, tree.get_parent(node)))


def _compute_dfs_order(top_node: int, first_leaf: int) -> np.ndarray:
    """`(visit, 3)`: the nodes below `top_node`, each with its depth and the number of nodes that end with it."""

    def visit(node: int, depth: int, finished_count: int) -> list[tuple[int, int, int]]:
        if 2 * node >= first_leaf:
            return [(node, depth, finished_count + 1)]
        left_visits = visit(2 * node, depth + 1, 0)
        right_visits = visit(2 * node + 1, depth + 1, finished_count + 1)
        return [(node, depth, 0), *left_visits, *right_visits]

    return np.array(visit(top_node, 0, -1)[1:], np.int32).reshape(-1, 3)


def _create_tree(layers: Sequence[Array], size: int, get_leaves: Callable[[Array], Array], data: BlockedSweep) -> _Tree:
    first_leaf = 2 * len(layers[0])
    layers_from_top = [layers[-1], *layers[::-1]]  # The first fills the unused indices 0 and 1.
    nodes = jnp.concatenate([pad_to(layer, (len(layer), size, size, size)) for layer in layers_from_top])

    # A bond is limited by its sibling's, so all get directions of zero weight, until their own split.
    matrices = lax.map(lambda matrix: complete_isometry(matrix, data.settings.max_bond), reshape_to_matrices(nodes))
    log_scales = jnp.log(compute_isometry_scale(matrices)).at[:2].set(0)

    def compute_leaf_messages(block: Array) -> Array:
        leaves = get_leaves(block)
        return jnp.pad(leaves, [(first_leaf, 0), (0, size - leaves.shape[1]), (0, 0)])

    tree = _Tree(
        matrices.reshape(nodes.shape), lax.map(compute_leaf_messages, jnp.arange(data.block_count)), log_scales
    )
    return lax.fori_loop(0, first_leaf - 2, lambda index, tree: tree.update_message(first_leaf - 1 - index, data), tree)


def sweep(
    layers: Sequence[Array],
    center: Array,
    get_leaves: Callable[[Array], Array],
    targets: Targets,
    settings: SweepSettings,
    first_block: Array,
) -> tuple[tuple[Array, ...], Array, SweepInfo]:
    """Sweep a tree in canonical form. `get_leaves(block)` is `(leaf, a, n)`. The info runs from the lowest layer up."""
    padded_bond_dim, output_count, _ = center.shape
    size = max(padded_bond_dim, layers[0].shape[1])
    settings = dataclasses.replace(settings, max_bond=jnp.minimum(settings.max_bond, padded_bond_dim))
    data = BlockedSweep(targets, settings, first_block)

    def sweep_side(carry: tuple[_Tree, Array], branch: tuple[Array, Array]) -> tuple[tuple[_Tree, Array], SweepInfo]:
        tree, center, info = _sweep_branch(*carry, *branch, len(layers), data)
        return (tree, center.T), info

    tree = _create_tree(layers, size, get_leaves, data)
    center = pad_to(data.rescale_center(center), (size, output_count, size))
    visits = np.stack([_compute_dfs_order(node, 2 * len(layers[0])) for node in _TOP_NODES])
    (tree, center), infos = lax.scan(sweep_side, (tree, center), (jnp.array(_TOP_NODES, jnp.int32), jnp.array(visits)))

    visited_nodes = np.column_stack([_TOP_NODES, visits[..., 0]]).ravel()
    nodes_by_layer = np.concatenate([np.arange(len(layer), 2 * len(layer)) for layer in layers])
    visit_indices = np.argsort(visited_nodes)[nodes_by_layer - 2]
    info = jax.tree.map(lambda field: field.ravel()[visit_indices], infos)
    info = info._replace(loss=info.loss.at[-1].set(infos.loss[-1, -1]))
    layers = tuple(
        tree.nodes[len(layer) : 2 * len(layer), : layer.shape[1], : layer.shape[2], :padded_bond_dim]
        for layer in layers
    )
    return layers, center[:padded_bond_dim, :, :padded_bond_dim], info


class _BranchState(NamedTuple):
    tree: _Tree
    label_envs: Array
    """`(block, depth, i, l, n)`: those on the path from the center."""
    scores: Array


def _sweep_branch(
    tree: _Tree, center: Array, top_node: Array, visits: Array, height: int, data: BlockedSweep
) -> tuple[_Tree, Array, SweepInfo]:
    size = len(center)
    far_env = tree.messages[:, top_node ^ 1]

    def get_center_inputs(rows: RowIndex) -> Inputs:
        return data.create_center_inputs(rows, tree.get_child_messages(rows, top_node), far_env)

    def update_node(state: _BranchState, visit: Array) -> tuple[_BranchState, SweepInfo]:
        node, depth, finished_count = visit

        def get_inputs(rows: RowIndex) -> BondInputs:
            sibling = rows.take(state.tree.messages, node ^ 1)
            return BondInputs(
                state.tree.get_child_messages(rows, node), sibling, rows.take(state.label_envs, depth - 1)
            )

        def finish_ancestor(level: Array, tree: _Tree) -> _Tree:
            return tree.move_norm_to_parent(node >> level.astype(node.dtype), data)

        pair = state.tree.get_pair(node, state.tree.get_parent(node))
        result = branch_data.update_bond(pair, get_inputs, state.scores, node, False)
        tree = state.tree.with_node(node, result.outer, 0, result.inner_log_scale).with_parent(node, result.inner)
        tree = lax.fori_loop(0, finished_count, finish_ancestor, tree)

        def advance_label_env(block: Array, label_envs: Array) -> Array:
            sibling = tree.messages[block, node ^ 1]  # To read the older tree here would make XLA copy it.
            product = sibling[:, None, None] * label_envs[block, depth - 1][None]  # (b, i, l, n)
            label_env = dot(result.inner, product.reshape(size * size, -1)).reshape(product.shape[1:])
            return label_envs.at[block, depth].set(data.loss.rescale(label_env))

        stop = jnp.where(finished_count == 0, data.block_count, 0)
        label_envs = lax.fori_loop(0, stop, advance_label_env, state.label_envs)
        return _BranchState(tree, label_envs, result.scores), result.info

    at_center = data.update_bond(tree.get_pair(top_node, center), get_center_inputs, None, top_node, False)
    center = at_center.inner.reshape(center.shape)
    tree = tree.with_node(top_node, at_center.outer, 0, at_center.inner_log_scale)
    info = jax.tree.map(jnp.atleast_1d, at_center.info)
    if height > 1:
        branch_data, label_env = data.leave_center(center, far_env)
        label_envs = pad_to(label_env[:, None], (len(label_env), height - 1, *label_env.shape[1:]))
        state, node_infos = lax.scan(update_node, _BranchState(tree, label_envs, at_center.scores), visits)
        tree = state.tree
        info = jax.tree.map(jnp.append, info, node_infos)
    tree, r = tree.orthogonalize_node(top_node, data)
    return tree, einsum("ai,ilj->alj", r, center), info
