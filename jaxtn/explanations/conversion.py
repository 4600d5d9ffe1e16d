"""A network as a mean of graphs, in a given basis of each site's features."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np

from jaxtn.ensemble import Ensemble
from jaxtn.explanations.graphs import LABEL_LEG, Graph, SiteLeg, Tensor, drop_padding
from jaxtn.explanations.sketching import recover_chain
from jaxtn.mera import MERA
from jaxtn.mps import MPS
from jaxtn.network import patches
from jaxtn.network.base import Network
from jaxtn.peps import PEPS
from jaxtn.peps.contraction import get_center_position
from jaxtn.runtime.compilation import jit
from jaxtn.ttn import TTN

_apply_constraints = jit(MERA.apply_constraints)


def _convert_mps(mps: MPS, local_dim: int) -> Graph:
    cores = mps.tensors()
    open_legs: list[Hashable] = [SiteLeg(site) for site in range(mps.sites)]
    open_legs.insert(len(cores) // 2, LABEL_LEG)
    graph = [Tensor(core, (index, open_legs[index], index + 1)) for index, core in enumerate(cores)]
    return [*graph, Tensor(np.ones(1), (0,)), Tensor(np.ones(1), (len(cores),))]


def _create_slot_legs(site_indices: patches.Patches, local_dim: int) -> tuple[list[list[Hashable]], Graph]:
    """The leg of each slot of each patch, and the first basis vector on the legs of empty slots."""
    legs: list[list[Hashable]] = []
    graph = []
    for patch, sites in enumerate(site_indices):
        legs.append([SiteLeg(site) if site >= 0 else ("empty", patch, slot) for slot, site in enumerate(sites)])
        graph += [Tensor(np.eye(local_dim)[0], (leg,)) for leg in legs[-1] if not isinstance(leg, SiteLeg)]
    return legs, graph


def _convert_tree(tree: TTN, local_dim: int, gates: Sequence[np.ndarray] = ()) -> Graph:
    child_legs, graph = _create_slot_legs(tree.leaves, local_dim)
    leg_dim = local_dim
    for level, layer in enumerate(map(np.asarray, tree.layers)):
        for node, gate in enumerate(gates[level] if level < len(gates) else ()):
            right_child = child_legs[2 * node + 1]
            next_left_child = child_legs[(2 * node + 2) % len(child_legs)]
            input_legs = right_child[-1], next_left_child[0]
            output_legs = ("gate", level, node, 0), ("gate", level, node, 1)
            graph.append(Tensor(gate.reshape([leg_dim] * 4), output_legs + input_legs))
            right_child[-1], next_left_child[0] = output_legs
        for node, array in enumerate(layer):
            legs = child_legs[2 * node] + child_legs[2 * node + 1]
            graph.append(Tensor(array.reshape(*[leg_dim] * len(legs), -1), (*legs, (level, node))))
        child_legs = [[(level, node)] for node in range(len(layer))]
        leg_dim = layer.shape[-1]
    (left_leg,), (right_leg,) = child_legs
    return [*graph, Tensor(np.asarray(tree.centre), (left_leg, LABEL_LEG, right_leg))]


def _convert_mera(mera: MERA, local_dim: int) -> Graph:
    mera = jax.device_get(_apply_constraints(mera))
    return _convert_tree(mera.tree, local_dim, [np.asarray(gates) for gates in mera.gates])


def _create_term_selectors(slot_count: int, local_dim: int, order: int) -> list[np.ndarray]:
    """A chain `(term, s, term)` that maps the features of a patch's slots to its terms. Its first bond has size 1."""
    probes = np.ones((slot_count, slot_count, local_dim, local_dim))
    probes[np.diag_indices(slot_count)] = np.eye(local_dim)
    has_feature = patches.compute_products(probes, order)  # (slot, term, s)
    identity = np.eye(has_feature.shape[1])
    selectors = [mask[:, :, None] * identity[:, None] for mask in has_feature]
    return [selectors[0].sum(0, keepdims=True), *selectors[1:]]


def _convert_peps(peps: PEPS, local_dim: int) -> Graph:
    """As in `contract_exactly`, the horizontal bonds form one path through all rows."""
    patch_sites, width, order = peps.grid
    patch_count = len(patch_sites)
    center_position = get_center_position(patch_count // width, width)
    slot_legs, graph = _create_slot_legs(patch_sites, local_dim)
    selectors = _create_term_selectors(len(patch_sites[0]), local_dim, order)
    arrays = iter(np.asarray(peps.tensors))
    for patch in range(patch_count):
        graph.append(Tensor(np.ones(1), ((patch, 0),)))
        for slot, selector in enumerate(selectors):
            graph.append(Tensor(selector, ((patch, slot), slot_legs[patch][slot], (patch, slot + 1))))
        bonds = [("left", patch), ("up", patch), ("left", patch + 1), ("up", patch + width)]
        legs = (patch, len(selectors)), *bonds
        if divmod(patch, width) == center_position:
            graph.append(Tensor(np.asarray(peps.centre), (*legs, LABEL_LEG)))
        else:
            graph.append(Tensor(next(arrays), legs))
    edge_legs = [("left", 0), ("left", patch_count)]
    edge_legs += [("up", start + column) for start in (0, patch_count) for column in range(width)]
    return graph + [Tensor(np.eye(peps.padded_bond_dim)[0], (leg,)) for leg in edge_legs]


_CONVERTERS: dict[type, Callable[[Any, int], Graph]] = {
    MPS: _convert_mps,
    TTN: _convert_tree,
    MERA: _convert_mera,
    PEPS: _convert_peps,
}
"""By exact class, because a subclass may contract differently."""


def _change_site_bases(graph: Graph, bases: Sequence[np.ndarray]) -> Graph:
    converted = []
    for array, legs in graph:
        array = array.astype(np.float64)
        for axis, leg in enumerate(legs):
            if isinstance(leg, SiteLeg):
                array = np.moveaxis(np.tensordot(array, bases[leg.index], (axis, 0)), -1, axis)
        converted.append(Tensor(array, legs))
    return converted


def _renumber_sites(graph: Graph, order: Sequence[int]) -> Graph:
    def renumber_leg(leg: Hashable) -> Hashable:
        return SiteLeg(order[leg.index]) if isinstance(leg, SiteLeg) else leg

    return [Tensor(array, tuple(map(renumber_leg, legs))) for array, legs in graph]


def convert_to_graphs(network: Network, bases: Sequence[np.ndarray]) -> list[Graph]:
    """Graphs in float64 whose mean is the network.

    Args:
        network: Any network whose contraction is exact.
        bases: For each site, `(s, k)`: the features that the `k` indices of its leg stand for.
    """
    if type(network) is Ensemble:
        graphs = []
        for member, order in zip(network.unstack_members(), network.orders, strict=True):
            (graph,) = convert_to_graphs(member, [bases[site] for site in order])
            graphs.append(_renumber_sites(graph, order))
        return graphs
    if type(network) not in _CONVERTERS:
        return [recover_chain(network, bases)]
    graph = _CONVERTERS[type(network)](network, len(bases[0]))
    return [drop_padding(_change_site_bases(graph, bases))]
