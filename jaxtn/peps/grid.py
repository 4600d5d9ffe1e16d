"""The geometry of a PEPS: the assignment of sites to its tensors."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from jaxtn.network.patches import Patches, create_patches

_MAX_DEFAULT_WIDTH = 7
"""The default patch is the smallest that gives at most this many columns, which contract exactly at small bonds."""
_MAX_TERM_COUNT = 160
"""The limit on a patch's features. More of them capture higher-order interactions, but enlarge every tensor."""


class Grid(NamedTuple):
    patches: Patches
    """Row by row. The grid is never wider than it is high."""
    width: int
    order: int
    """The largest number of sites in one term of a patch's features."""


def _fold_sequence(site_count: int) -> np.ndarray:
    """`(site, 2)`: the positions of a sequence in a square, in rows of alternating direction."""
    width = math.isqrt(site_count - 1) + 1
    rows, columns = np.divmod(np.arange(site_count), width)
    columns = np.where(rows % 2, width - 1 - columns, columns)
    return np.column_stack([rows, columns])


def create_grid(positions: np.ndarray, local_dim: int, patch: int | None) -> Grid:
    """Group the sites at `positions` `(site, 2)` into squares of side `patch`. A sequence is folded first."""
    is_sequence = not np.ptp(positions, axis=0).all()
    if is_sequence:
        positions = _fold_sequence(len(positions))
    if positions[:, 1].max() > positions[:, 0].max():
        positions = positions[:, ::-1]

    extents = positions.max(0) + 1
    patch_side = patch or math.ceil(extents[1] / _MAX_DEFAULT_WIDTH)
    margins = (-extents % patch_side) // 2
    rows, columns = ((positions + margins) // patch_side).T
    height = rows.max() + 1
    width = columns.max() + 1
    patch_indices = rows * width + columns

    patch_sites = [np.flatnonzero(patch_indices == index) for index in range(height * width)]
    slot_count = max(map(len, patch_sites))
    padded_sites = [np.pad(sites, (0, slot_count - len(sites)), constant_values=-1) for sites in patch_sites]

    order = 1
    while order < slot_count and count_terms(slot_count, local_dim, order + 1) <= _MAX_TERM_COUNT:
        order += 1
    return Grid(create_patches(np.array(padded_sites)), int(width), order)


def count_terms(slot_count: int, local_dim: int, order: int) -> int:
    """The number of a patch's features: the products of non-constant features of at most `order` sites."""
    return sum(math.comb(slot_count, degree) * (local_dim - 1) ** degree for degree in range(order + 1))
