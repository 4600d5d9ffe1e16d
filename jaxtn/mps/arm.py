"""One arm of a chain during a sweep: its features in blocks of samples, and its stored environments."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxtn.mps.contraction import absorb_matrix, create_boundary_env, reshape_to_matrix
from jaxtn.runtime.batching import RowIndex, ceil_divide


class Arm(NamedTuple):
    """The left (`side` 0) or right arm, with its sites numbered from the chain's end.

    Attributes:
        cores: `(site, o, s, i)`.
        phi: `(block, site, s, n)`: the features of the whole chain.
        side: 0 or 1.
        rescale: The loss's rescaling of an environment.
        matrices: The cores as `(site, i, o * s)`, so that no loop over blocks has to transpose them.
    """

    cores: Array
    phi: Array
    side: Array
    rescale: Callable[[Array], Array]
    matrices: Array

    @classmethod
    def from_cores(cls, cores: Array, phi: Array, side: Array, rescale: Callable[[Array], Array]) -> Arm:
        return cls(cores, phi, side, rescale, reshape_to_matrix(cores).mT)

    def get_features(self, rows: RowIndex, j: Array | int) -> Array:
        """The features `(s, n)` of the arm's site j. Beyond its ends they are the constant."""
        depth = len(self.cores)
        site_count = self.phi.shape[1]
        site = jnp.where(self.side == 0, j, 2 * depth - 1 - j)
        exists = (j >= 0) & (j < depth) & (site < site_count)
        features = rows.take(self.phi, jnp.clip(site, 0, site_count - 1))
        return jnp.where(exists, features, create_boundary_env(features.shape, features))

    def create_end_environment(self) -> Array:
        return create_boundary_env((self.cores.shape[-1], self.phi.shape[-1]), self.cores)

    def propagate_environment(self, block: Array, env: Array, first_site: Array | int, site_count: int) -> Array:
        """Move an environment inward over `site_count` sites."""

        def absorb_site(offset: Array, env: Array) -> Array:
            site = first_site + offset
            return self.rescale(absorb_matrix(env, self.matrices[site], self.get_features(RowIndex(block), site)))

        return lax.fori_loop(0, site_count, absorb_site, env)

    def store_environments(
        self, buffer: Array, block: Array, env: Array, first_site: Array | int, stride: int
    ) -> Array:
        """Fill `buffer[block]` with `env`, which enters `first_site`, and with what enters every `stride`-th site."""

        def store_next(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            buffer, env = carry
            env = self.propagate_environment(block, env, first_site + (index - 1) * stride, stride)
            return buffer.at[block, index].set(env), env

        return lax.fori_loop(1, buffer.shape[1], store_next, (buffer.at[block, 0].set(env), env))[0]

    def compute_center_environment(self) -> Array:
        """The whole arm, contracted: `(block, i, n)`."""

        def contract_block(block: Array) -> Array:
            return self.propagate_environment(block, self.create_end_environment(), 0, len(self.cores))

        return lax.map(contract_block, jnp.arange(len(self.phi)))


class Environments(NamedTuple):
    """The environment that enters each site of an arm. With a stride, only one segment of sites is held in full.

    Attributes:
        stored: `(block, segment, o, n)`: the environment of each segment's first site.
        segment: `(block, stride, o, n)`: that of each site in the current segment, or None without a stride.
        segment_index: The current segment.
    """

    stored: Array
    segment: Array | None
    segment_index: Array

    @classmethod
    def from_arm(cls, arm: Arm, stride: int) -> Environments:
        block_count = len(arm.phi)
        segment_count = ceil_divide(len(arm.cores), stride)
        end_env = arm.create_end_environment()

        def store_block(block: Array, buffer: Array) -> Array:
            return arm.store_environments(buffer, block, end_env, 0, stride)

        buffer = jnp.zeros_like(end_env, shape=(block_count, segment_count, *end_env.shape))
        stored = lax.fori_loop(0, block_count, store_block, buffer)
        segment = None if stride == 1 else stored[:, :1].repeat(stride, 1)  # XLA would keep zeros, and copy them.
        return cls(stored, segment, jnp.array(-1, jnp.int32))

    def load_segment(self, arm: Arm, j: Array | int) -> Environments:
        """Make site j's environment available, recomputing its segment if that is not the current one."""
        if self.segment is None:
            return self
        block_count, stride = self.segment.shape[:2]
        segment_index = jnp.asarray(j // stride, jnp.int32)

        def store_block(block: Array, buffer: Array) -> Array:
            return arm.store_environments(buffer, block, self.stored[block, segment_index], segment_index * stride, 1)

        stop = jnp.where(segment_index == self.segment_index, 0, block_count)
        return Environments(self.stored, lax.fori_loop(0, stop, store_block, self.segment), segment_index)

    def get_environment(self, rows: RowIndex, j: Array | int) -> Array:
        if self.segment is None:
            return rows.take(self.stored, j)
        return rows.take(self.segment, j % self.segment.shape[1])
