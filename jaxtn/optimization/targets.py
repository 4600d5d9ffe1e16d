"""The targets and weights of one device's samples."""

from __future__ import annotations

import dataclasses
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxtn.numerics.arrays import safe_divide
from jaxtn.runtime.batching import RowIndex

Result = TypeVar("Result")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Targets:
    """The target values and the weights of one device's samples."""

    values: Array
    """`(l, n)`, or `(block, l, n)` in blocks."""
    weights: Array
    """`(n,)`, or `(block, n)` in blocks."""
    axes: tuple[str, ...] = dataclasses.field(default=(), metadata={"static": True})
    """The mesh axes that hold the other samples."""

    def sum_over_devices(self, tree: Result) -> Result:
        """Turn sums over this device's samples into sums over all samples."""
        return lax.psum(tree, self.axes) if self.axes else tree

    def select(self, rows: RowIndex) -> Targets:
        """The values `(l, n)` and weights `(n,)` of `rows`, from targets in blocks."""
        return Targets(rows.take(self.values), rows.take(self.weights), self.axes)

    def normalize_weights(self) -> Targets:
        """The same targets, with weights that sum to one over all devices, and zero values at zero weights."""
        values = jnp.where(self.weights[..., None, :] == 0, 0, self.values)
        total_weight = self.sum_over_devices(self.weights.sum())
        return Targets(values, safe_divide(self.weights, total_weight), self.axes)
