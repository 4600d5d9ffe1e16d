"""The optional interface for sweeps of two-site updates."""

from __future__ import annotations

import abc
import dataclasses
import math
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxtn.numerics.arrays import all_finite, select_tree
from jaxtn.numerics.decompositions import compute_isometry_scale
from jaxtn.optimization.sweep_settings import SweepInfo, SweepSettings
from jaxtn.optimization.targets import Targets
from jaxtn.optimization.trainable import PyTree

_MAX_CENTER_ENTRY = 1e9
"""A center with larger entries passes the excess scale to the other tensors."""


class SupportsTwoSiteSweep(abc.ABC):
    """A network with a canonical form, whose sweep adapts its bonds.

    It is a dataclass with the field `centre`, and every other leaf is a stack of tensors `(..., a, b, i)` whose last
    leg points toward the center. List it before `Network` in the bases, and set `has_adaptive_bonds = True`.
    """

    centre: Array
    """The tensor with the label leg."""

    @abc.abstractmethod
    def bond_dims(self) -> Array:
        """As in `Network`."""

    @abc.abstractmethod
    def canonicalize(self) -> Self:
        """The same weights with every tensor a multiple of an isometry toward the center.

        The multiples are 1 while the norm is moderate. They hold the rest of a norm that would overflow.
        """

    @abc.abstractmethod
    def sweep_canonical(
        self, phi: Array, targets: Targets, settings: SweepSettings, first_block: Array
    ) -> tuple[Self, SweepInfo]:
        """`Network.sweep` for a network in canonical form."""

    def sweep(
        self, phi: Array, targets: Targets, settings: SweepSettings, first_block: Array
    ) -> tuple[Self, SweepInfo]:
        """`Network.sweep` by two-site updates. If no update succeeds, the network is unchanged."""
        canonical = _distribute_center_scale(self.canonicalize())
        swept, info = canonical.sweep_canonical(phi, targets, settings, first_block)
        has_failed = info.failed.all() | ~all_finite(swept)
        network = select_tree(has_failed, self, swept)
        return network, info._replace(bond=network.bond_dims(), failed=info.failed | has_failed)

    def compute_log_norm(self) -> Array:
        """`log |W|`, a scalar."""
        canonical = _distribute_center_scale(self.canonicalize())
        log_norm = jnp.log(jnp.linalg.norm(canonical.centre.ravel()))
        for stack in _get_stacks(canonical):
            matrices = stack.reshape(*stack.shape[:-3], -1, stack.shape[-1])  # (..., a * b, i)
            log_norm += jnp.log(compute_isometry_scale(matrices)).sum()
        return log_norm


def _get_stacks(network: PyTree) -> list[Array]:
    """The arrays `(..., a, b, i)` that hold all tensors but the center."""
    return jax.tree.leaves(dataclasses.replace(network, centre=None))


def _distribute_center_scale(network: PyTree) -> PyTree:
    """Move a very large scale of the center to the other tensors in equal parts, or Gram matrices would underflow."""
    tensor_count = sum(math.prod(stack.shape[:-3]) for stack in _get_stacks(network))
    excess = jnp.maximum(jnp.abs(network.centre).max() / _MAX_CENTER_ENTRY, 1)
    gain = excess ** (1 / tensor_count)
    scaled = jax.tree.map(lambda stack: gain * stack, network)
    center_scale = jnp.exp(-tensor_count * jnp.log(gain))
    return dataclasses.replace(scaled, centre=network.centre * center_scale)
