"""What a sweep takes and what it reports."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxtn.optimization.losses import LocalLoss, Squared
from jaxtn.optimization.solvers import ConjugateGradient, Solver
from jaxtn.runtime.backend import get_backend_profile

DEFAULT_CUTOFF = 1e-9
"""It drops only rounding noise, and unlike a larger cutoff, only where the objective does not rise."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class SweepSettings:
    """How a sweep runs. The first five settings are traced: a schedule or a `vmap` costs no recompile.

    Attributes:
        max_bond: The largest bond to keep. The network's padded size limits it too.
        cutoff: The fraction of a bond's weight that a split may drop to make the bond smaller.
        ridge: The objective is the mean loss plus `ridge / 2 * log(1 + |W|²)`: a ridge that follows the
            weights' own scale. A Born machine has log Z in its place.
        damping: What is added to the Gram matrices, relative to their mean diagonal.
        rate: The fraction of the solver's step that is tried first.
        loss: By default, the one that the model was fitted with. A Born machine always has its likelihood.
        solver: The local solver.
        block: The most samples that one device handles at a time. Gradients and losses use all
            samples. Curvature uses about this many, other ones for each bond, and those of highest leverage.
        stride: Store the environment of every `stride`-th site only, and recompute the others.
    """

    max_bond: ArrayLike = 2**30
    cutoff: ArrayLike = DEFAULT_CUTOFF
    ridge: ArrayLike = 3e-3
    damping: ArrayLike = 1e-2
    rate: ArrayLike = 1.0
    loss: LocalLoss | None = dataclasses.field(default=None, metadata={"static": True})
    solver: Solver = dataclasses.field(default=ConjugateGradient(), metadata={"static": True})
    block: int = dataclasses.field(
        default_factory=lambda: get_backend_profile().sweep_block_size, metadata={"static": True}
    )
    stride: int = dataclasses.field(default=1, metadata={"static": True})

    def get_loss(self) -> LocalLoss:
        return self.loss or Squared()

    def requires_truncation(self, bond_dim: ArrayLike) -> Array:
        """Whether `max_bond` or `cutoff` asks to shrink a bond of this dimension, even if the objective rises."""
        return jnp.greater(bond_dim, self.max_bond) | jnp.greater(self.cutoff, DEFAULT_CUTOFF)


class SweepInfo(NamedTuple):
    """What a sweep did. Each field has one entry for each bond, in the order of `bond_dims`.

    Attributes:
        loss: The mean loss on all samples just after the bond's update. The last entry is the loss after the sweep.
        bond: The bond's dimension.
        truncation_error: The discarded fraction of the squared singular values, in the data's metric.
        failed: Whether the update was not finite, and so was not made. Check the data, or raise `ridge`.
    """

    loss: Array
    bond: Array
    truncation_error: Array
    failed: Array
