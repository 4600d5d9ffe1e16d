"""A network of unknown structure as a chain, from its scores on random product states.

This is the two-sided sketch of Kressner, Vandereycken and Voorhaar (arXiv:2208.02600). It recovers the weights
exactly if there are more probes than the rank of any cut between the sites.
"""

from __future__ import annotations

from collections.abc import Sequence

import jax
import numpy as np
from jax import Array

from jaxtn.explanations.graphs import LABEL_LEG, ContractionCostError, Graph, SiteLeg, Tensor
from jaxtn.network.base import Network
from jaxtn.runtime.compilation import jit

_MIN_PROBE_COUNT = 32
_MAX_RANK_FRACTION = 0.8
"""A rank is trusted up to this fraction of the probes. A lower fraction conditions the sketch better."""
_RANK_TOLERANCE = 1e-7
"""Singular values below this fraction of the largest are beyond the precision of float32 weights."""
_MAX_STATE_COUNT = 2**23
_MAX_OPERATION_COUNT = 2 * 10**11
"""The limits on one sketch: its product states, and its multiplications if each weight enters a matrix product."""


@jit
def _contract(network: Network, phi: Array) -> Array:
    return network.contract(phi)


def _sketch_site(network: Network, left: np.ndarray, basis: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`(l, p, k, q)`: the scores of left probe p, basis vector k at the site between them, and right probe q."""
    probe_count = left.shape[-1]
    pair_indices = np.arange(probe_count**2).reshape(-1, _MIN_PROBE_COUNT**2)
    blocks = []
    for left_indices, right_indices in zip(*np.divmod(pair_indices, probe_count), strict=True):
        placeholder = np.zeros((1, len(basis), len(left_indices)))
        phi = np.concatenate([left[..., left_indices], placeholder, right[..., right_indices]])
        scores = []
        for vector in basis.T:
            phi[len(left)] = vector[:, None]
            scores.append(np.array(_contract(network, phi)))
        blocks.append(np.stack(scores, 1))
    return np.concatenate(blocks, 2).reshape(-1, basis.shape[1], probe_count, probe_count).swapaxes(1, 2)


def _decompose_cut(sketch: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The SVD of the scores `(l, p, q)` of all left and right probes at one cut, without negligible values."""
    u, singular_values, vt = np.linalg.svd(sketch.reshape(-1, sketch.shape[-1]), full_matrices=False)
    rank = np.count_nonzero(singular_values > _RANK_TOLERANCE * singular_values[0])
    return u[:, :rank], singular_values[:rank], vt[:rank]


def _sketch_chain(network: Network, bases: Sequence[np.ndarray], probe_count: int) -> Graph | None:
    """The chain with the label at its left end, or None if a rank needs more probes."""
    rng = np.random.default_rng(0)
    coordinates = [rng.normal(size=(basis.shape[1], 2, probe_count)) for basis in bases]
    for site_coordinates in coordinates:
        site_coordinates[0] = 1
    probes = np.stack([np.tensordot(*pair, 1) for pair in zip(bases, coordinates, strict=True)])  # (site, s, side, p)
    site_count = len(bases)

    projections = {}
    right_vectors = {site_count: np.eye(1, probe_count)}
    graph = [Tensor(np.ones(1), (site_count,))]
    for site in sorted(range(site_count), key=lambda site: abs(site - site_count // 2)):  # The highest ranks first.
        sketch = _sketch_site(network, probes[:site, :, 0], bases[site], probes[site + 1 :, :, 1])
        cut_scores = np.einsum("lpkq,kq->lpq", sketch, coordinates[site][:, 1])
        u, singular_values, right_vectors[site] = _decompose_cut(cut_scores)
        if len(singular_values) > _MAX_RANK_FRACTION * probe_count:
            return None
        projections[site] = np.tensordot((u / singular_values).T, sketch.reshape(-1, *sketch.shape[2:]), 1)
        if site == 0:
            graph.append(Tensor(u[::probe_count] * singular_values, (LABEL_LEG, 0)))
    for site, projection in projections.items():
        graph.append(Tensor(projection @ right_vectors[site + 1].T, (site, SiteLeg(site), site + 1)))
    return graph


def recover_chain(network: Network, bases: Sequence[np.ndarray]) -> Graph:
    """The weights of any multilinear network as a chain in float64.

    Args:
        network: It needs only `contract`.
        bases: For each site, `(s, k)`: the mean features, and then directions of unit variance.

    Raises:
        ContractionCostError: The chain's bonds would be too large.
    """
    vector_count = sum(basis.shape[1] for basis in bases)
    operations_per_state = network.parameter_count() * network.padded_bond_dim
    max_state_count = min(_MAX_STATE_COUNT, _MAX_OPERATION_COUNT // operations_per_state)
    probe_count = _MIN_PROBE_COUNT
    with jax.enable_x64(True):
        precise_network = jax.device_put(jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), network))
        while vector_count * probe_count**2 <= max_state_count:
            graph = _sketch_chain(precise_network, bases, probe_count)
            if graph is not None:
                return graph
            probe_count *= 2
    raise ContractionCostError(f"recovering it as a chain takes over {max_state_count:,} contractions")
