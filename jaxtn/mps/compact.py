"""An MPS without most of its padding, for inference."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxtn.mps.contraction import (
    arm_features,
    compute_group_size,
    create_boundary_env,
    environments,
    merge_cores,
    merge_features,
)
from jaxtn.network.center import Center
from jaxtn.numerics.arrays import pad_to

_MAX_SEGMENT_COUNT = 3
_MIN_SEGMENT_SAVING = 10_000
"""A further segment must save this many multiplications per sample and feature to justify its compile time."""
_WIDTH_MULTIPLE = 4
"""Segment widths are rounded up to a multiple of this."""


class CompactMPS(NamedTuple):
    """Both arms in a few segments of cores, each padded only to its own widest bond.

    Attributes:
        segments: The segments from the boundary inward, each `(2, site, o, s, i)`.
        center: `(left, l, right)`.
    """

    segments: tuple[Array, ...]
    center: Array

    def contract(self, phi: Array) -> Array:
        """Contract with product states: `(site, s, n) -> (l, n)`."""
        left_phi, right_phi = arm_features(phi)
        left_env = self._contract_arm(0, left_phi)
        right_env = self._contract_arm(1, right_phi)
        return Center(self.center, left_env, right_env).compute_scores()

    def _contract_arm(self, side: int, phi: Array) -> Array:
        """The environment `(i, n)` at the center, from one arm's features `(depth, s, n)`."""
        _, local_dim, row_count = phi.shape
        env = create_boundary_env((1, row_count), phi)
        sites_per_group = compute_group_size(local_dim)
        for segment in self.segments:
            cores = segment[side]
            width = segment.shape[-1]
            merged_cores = merge_cores(cores, sites_per_group)
            merged_phi = merge_features(phi[: len(cores)], sites_per_group)
            env = pad_to(env[:width], (width, row_count))
            env, _ = environments(merged_cores, merged_phi, env)
            phi = phi[len(cores) :]
        return env


def create_compact_mps(arms: np.ndarray, center: np.ndarray) -> CompactMPS:
    """Split the arms into the segments that save the most multiplications.

    Args:
        arms: `(2, depth, o, s, i)`.
        center: `(left, l, right)`.

    Returns:
        A pytree on the default device that gives the same scores.
    """
    widths = _compute_core_widths(arms)
    cuts = [0, len(widths)]
    for _ in range(_MAX_SEGMENT_COUNT - 1):
        savings = [_compute_saving(widths, cuts, cut) for cut in range(len(widths))]
        if max(savings) > _MIN_SEGMENT_SAVING:
            cuts = sorted([*cuts, int(np.argmax(savings))])

    segments = []
    for start, stop in itertools.pairwise(cuts):
        width = widths[start:stop].max()
        segments.append(arms[:, start:stop, :width, :, :width])
    center_width = segments[-1].shape[-1]
    return jax.device_put(CompactMPS(tuple(segments), center[:center_width, :, :center_width]))  # type: ignore[arg-type]


def _compute_core_widths(arms: np.ndarray) -> np.ndarray:
    """The bond size `(depth,)` that holds the directions in use of both arms' cores at each depth."""
    _, depth, _, _, padded_dim = arms.shape
    is_used = np.logical_or(arms.any((0, 2, 3)), arms.any((0, 3, 4)))  # (depth, bond)
    used_widths = padded_dim - is_used[:, ::-1].argmax(1)
    rounded_widths = -(-used_widths // _WIDTH_MULTIPLE) * _WIDTH_MULTIPLE
    widths = np.minimum(rounded_widths, padded_dim)
    uniform_saving = 2 * depth * (padded_dim**2 - widths.max() ** 2)
    if uniform_saving <= _MIN_SEGMENT_SAVING:
        widths[-1] = padded_dim
    return widths


def _compute_saving(widths: np.ndarray, cuts: list[int], new_cut: int) -> int:
    """The multiplications per sample and feature that adding `new_cut` to `cuts` saves in both arms."""

    def compute_cost(segment_widths: np.ndarray) -> int:
        return int(2 * len(segment_widths) * segment_widths.max(initial=0) ** 2)

    start = max(cut for cut in cuts if cut <= new_cut)
    stop = min(cut for cut in cuts if cut > new_cut)
    return compute_cost(widths[start:stop]) - compute_cost(widths[start:new_cut]) - compute_cost(widths[new_cut:stop])
