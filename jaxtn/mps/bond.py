"""The passes over all samples at one bond of a chain's arm. They are most of a sweep's time."""

from __future__ import annotations

import functools
import itertools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtn.mps.arm import Arm, Environments
from jaxtn.numerics.arrays import pad_to
from jaxtn.numerics.decompositions import Split
from jaxtn.numerics.products import compute_khatri_rao, compute_weighted_sum, dot
from jaxtn.optimization.blocked_sweep import BlockedSweep
from jaxtn.optimization.bond_inputs import BondInputs
from jaxtn.optimization.bond_update import Measurement, absorb_outer_factor
from jaxtn.optimization.curvature import LeverageSketch
from jaxtn.runtime.batching import RowIndex

_MIN_WORK_BY_WIDTH = {1.0: 0, 0.4: 8e6, 0.2: 5e7, 0.7: 2e8}
"""Maps a fraction of the padded bond to the `row_count * bond_dim**2` from which a kernel of that width is compiled."""


class ArmBond(NamedTuple):
    """The bond between sites j - 1 and j.

    The label environment `(block, i, l, n)` passes the core of site j + 1 in the same pass that measures the
    gradient here, so that each block is read once.

    Attributes:
        j: The inner site.
        merged: The two sites' tensor, `(o * s, s * i)`.
        finished_core: The core of site j + 1, as `(s, o, i)`.
        arm: The arm.
        envs: Its environments, with the segment of site j - 1 loaded.
    """

    j: Array
    merged: Array
    finished_core: Array
    arm: Arm
    envs: Environments

    def _create_inputs(self, rows: RowIndex, label_env: Array) -> BondInputs:
        env = self.envs.get_environment(rows, self.j - 1)[: len(label_env)]
        outer = compute_khatri_rao(env, self.arm.get_features(rows, self.j - 1))
        return BondInputs(outer, self.arm.get_features(rows, self.j), label_env)

    def compute_inputs(self, previous_label_env: Array, rows: RowIndex, width: int | None = None) -> BondInputs:
        """The inputs before `advance_and_measure`, for the first `width` directions of each bond."""
        inward = rows.take(previous_label_env)[:width]
        core = self.finished_core[:, :width, :width]
        by_feature = dot(core.reshape(-1, len(inward)), inward.reshape(len(inward), -1))
        by_feature = by_feature.reshape(len(core), *inward.shape)  # (s, i, l, n)
        advanced = compute_weighted_sum(self.arm.get_features(rows, self.j + 1), by_feature)
        return self._create_inputs(rows, self.arm.rescale(advanced))

    def get_inputs(self, label_env: Array, rows: RowIndex) -> BondInputs:
        """The inputs after `advance_and_measure`, which leaves stale values beyond the width that it ran at."""
        is_used = self.finished_core.any((0, 2))
        return self._create_inputs(rows, jnp.where(is_used[:, None, None], rows.take(label_env), 0))

    def compute_scores(self, label_env: Array, split: Split, block: Array | int) -> Array:
        """One block's scores under a new split. It reads `label_env` in place: to copy a block doubles the time."""
        inputs, matrix = absorb_outer_factor(split, self.get_inputs(label_env, RowIndex(block)))
        at_bond = inputs.contract_to_inner_bond(matrix)
        return compute_weighted_sum(at_bond, label_env.reshape(-1, *label_env.shape[2:]), offset=block * len(at_bond))

    def _compute_required_width(self) -> Array:
        """The number of leading directions that hold all nonzero entries of the three bonds nearby."""
        size = self.finished_core.shape[-1]
        tensors = jnp.concatenate([self.finished_core.swapaxes(0, 1), self.merged.reshape(size, -1, size)], 1)
        is_used = tensors.any((0, 1)) | tensors.any((1, 2))
        return jnp.where(is_used, jnp.arange(1, size + 1), 1).max()

    def advance_and_measure(
        self, label_env: Array, scores: Array, sketch: LeverageSketch | None, data: BlockedSweep
    ) -> tuple[Array, Measurement]:
        """Move `label_env` through the finished core, and measure the gradient at this bond.

        It runs at the narrowest of a few fixed widths that holds the bonds nearby.
        """
        block_count, size, _, block_size = label_env.shape
        local_dim = len(self.finished_core)

        def process_block(
            width: int, block: Array | int, carry: tuple[Array, Measurement]
        ) -> tuple[Array, Measurement]:
            label_env, sums = carry
            merged = self.merged
            narrow_sketch = sketch
            if sketch is not None and width < size:
                row_indices = np.arange(width * local_dim)
                column_indices = np.flatnonzero(np.arange(local_dim * size) % size < width)
                merged = merged[np.ix_(row_indices, column_indices)]
                narrow_sketch = sketch.restrict(row_indices, column_indices)
            inputs = self.compute_inputs(label_env, RowIndex(block), width)
            measurement = data.measure(block, merged, inputs, scores, narrow_sketch)
            gradient = pad_to(measurement.gradient.reshape(-1, local_dim, width), (size * local_dim, local_dim, size))
            sums = sums.add_block(block, measurement._replace(gradient=gradient.reshape(self.merged.shape)))
            return lax.dynamic_update_index_in_dim(label_env, inputs.labelled, block, 0), sums

        carry = label_env, data.create_empty_measurement(self.merged)
        if block_count == 1:
            return process_block(size, 0, carry)
        required_width = self._compute_required_width()
        work = block_count * block_size * size**2
        widths = {math.ceil(fraction * size) for fraction, min_work in _MIN_WORK_BY_WIDTH.items() if work >= min_work}
        for narrower, width in itertools.pairwise([0, *sorted(widths)]):  # Unlike `lax.switch`, loops copy nothing.
            stop = jnp.where((narrower < required_width) & (required_width <= width), block_count, 0)
            carry = lax.fori_loop(0, stop, functools.partial(process_block, width), carry)
        return carry
