"""The shape of a tree: which sites each leaf holds."""

from __future__ import annotations

import numpy as np

from jaxtn.network.patches import Patches, create_patches

_MAX_LEAF_DIM = 16
_MAX_SITES_PER_LEAF = 4
_MIN_LEAF_COUNT = 4
_MIN_SWAP_GAIN = 1e-7
"""A smaller fall in the dependence across a cut is rounding noise."""


def compute_sites_per_leaf(local_dim: int, max_bond: int) -> int:
    """The largest number of sites in a leaf. Their whole tensor product fits into a bond, so it needs no tensors."""
    max_dim = min(max_bond, _MAX_LEAF_DIM)
    counts = [count for count in range(2, _MAX_SITES_PER_LEAF + 1) if local_dim**count <= max_dim]
    return max(counts, default=1)


def _split_group(sites: np.ndarray, positions: np.ndarray) -> list[np.ndarray]:
    """Cut a group of sites in two across its longer side, so that the directions alternate on a square."""
    if len(sites) < 2:
        return np.array_split(sites, 2)
    extents = np.ptp(positions[sites], axis=0)
    if not extents.any():
        return np.array_split(sites, 2)
    coordinates = positions[sites, extents.argmax()]
    midpoint = (coordinates.min() + coordinates.max()) // 2
    is_in_first_half = coordinates <= midpoint
    return [sites[is_in_first_half], sites[~is_in_first_half]]


def _split_groups(groups: list[np.ndarray], positions: np.ndarray) -> list[np.ndarray]:
    """Split every group, and order each pair of halves so that the path through all of them is short."""

    def compute_distance(first: np.ndarray, second: np.ndarray) -> float:
        if len(first) == 0 or len(second) == 0:
            return 0
        return float(np.abs(positions[first].mean(0) - positions[second].mean(0)).sum())

    empty_group = groups[0][:0]
    path = [empty_group]
    for group, next_group in zip(groups, [*groups[1:], empty_group], strict=True):
        first, second = _split_group(group, positions)
        forward_length = compute_distance(path[-1], first) + compute_distance(second, next_group)
        reversed_length = compute_distance(path[-1], second) + compute_distance(first, next_group)
        path += [second, first] if reversed_length < forward_length else [first, second]
    return path[1:]


def bisect_sites(positions: np.ndarray, max_sites_per_leaf: int) -> Patches:
    """Assign the sites to leaves by recursive bisection, along a path that keeps neighbors close.

    Args:
        positions: `(site, 2)`: the row and the column of each site.
        max_sites_per_leaf: The largest number of sites in a leaf.

    Returns:
        The site indices of each leaf. The number of leaves is a power of two.
    """
    leaves = [np.arange(len(positions))]
    while len(leaves) < _MIN_LEAF_COUNT or max(map(len, leaves)) > max_sites_per_leaf:
        leaves = _split_groups(leaves, positions)

    # Continuing down to single sites orders the sites within each leaf.
    single_sites = leaves
    while max(map(len, single_sites)) > 1:
        single_sites = _split_groups(single_sites, positions)
    leaf_sizes = [len(leaf) for leaf in leaves]
    ordered_leaves = np.split(np.concatenate(single_sites), np.cumsum(leaf_sizes)[:-1])

    # Empty slots go where two sibling leaves meet, away from any disentangler.
    slot_count = max(leaf_sizes)
    site_indices = np.full((len(leaves), slot_count), -1)
    for leaf_index, leaf in enumerate(ordered_leaves):
        first_slot = slot_count - len(leaf) if leaf_index % 2 else 0
        site_indices[leaf_index, first_slot : first_slot + len(leaf)] = leaf
    return create_patches(site_indices)


def partition_by_min_cut(order: np.ndarray, dependence: np.ndarray) -> np.ndarray:
    """Swap columns between the halves of `order` while that lowers the dependence across the cut, then recurse.

    Args:
        order: Column indices.
        dependence: `(column, column)`: the pairwise dependence of all columns.

    Returns:
        A permutation of `order`.
    """
    column_count = len(order)
    if column_count < 3:
        return order
    edge_weights = dependence[np.ix_(order, order)]
    is_left = 2 * np.arange(column_count) < column_count
    for _ in range(column_count):
        crosses_cut = is_left[:, None] != is_left[None]
        move_gains = np.where(crosses_cut, edge_weights, -edge_weights).sum(1)
        swap_gains = move_gains[:, None] + move_gains[None] - 2 * edge_weights
        swap_gains = np.where(is_left[:, None] & ~is_left[None], swap_gains, 0)  # (left column, right column)
        if swap_gains.max() < _MIN_SWAP_GAIN:
            break
        left_index, right_index = np.unravel_index(swap_gains.argmax(), swap_gains.shape)
        is_left[left_index] = False
        is_left[right_index] = True
    left_order = partition_by_min_cut(order[is_left], dependence)
    right_order = partition_by_min_cut(order[~is_left], dependence)
    return np.concatenate([left_order, right_order])
