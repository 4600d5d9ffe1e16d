"""The constants that set the length of a gradient step, and the learning rate schedule.

With the default optimizer, the step that enters the momentum has this length for each tensor::

    learning rate              `compute_learning_rate`, or the user's `Settings.rate`
    * learning rate scale      1, divided by `ROLLBACK_RATE_DIVISOR` at each rollback
    * step fraction            `compute_step_fraction`
    * the tensor's own factor  `Network.compute_step_lengths`, from the `*_STEP_SCALE` constants

Momentum lengthens steps that keep their direction by up to `1 / (1 - MOMENTUM_DECAY)`. Larger values of any
factor learn faster, and cause more rollbacks.
"""

from __future__ import annotations

import math
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

Progress = TypeVar("Progress", np.ndarray, Array)

MOMENTUM_DECAY = 0.9
ROLLBACK_RATE_DIVISOR = 2

BASE_STEP_FRACTION = 1 / 30
"""Over the square root of the site count, it is how far a rate of 1 moves each tensor, relative to its norm."""
MIN_STEP_SITE_COUNT = 16
"""Networks with fewer sites take the steps of one with this many."""

DEFAULT_STEP_SCALE = 1.0
"""Multiplies the norm of each leaf, in a network that does not define its own step lengths."""
CENTER_STEP_SCALE = 4.5
"""Multiplies the norm of the center of an MPS or a TTN."""
MPS_STEP_SCALE = 20
"""An MPS core's factor is `(MPS_STEP_SCALE * padded_bond_dim) ** BOND_STEP_EXPONENT`."""
TTN_STEP_SCALE = 7.0
"""A TTN node's factor is `TTN_STEP_SCALE * padded_bond_dim ** BOND_STEP_EXPONENT`."""
MERA_STEP_SCALE = 0.4
"""Relative to a tree's. Training continues from a trained tree, which longer steps would degrade."""
GATE_STEP_SCALE = 4.0
"""The factor of a MERA's disentangler."""
PEPS_STEP_SCALE = 35.0
PEPS_CENTER_STEP_SCALE = 10.0
"""The factor of a PEPS tensor, and that of its center relative to the center's norm."""
BOND_STEP_EXPONENT = 0.25
"""Wider tensors take longer steps. An exponent of 0.5, in proportion to their norm, is unstable."""

INITIAL_RATE_FRACTION = 0.1
"""The learning rate at the first step, relative to the peak rate."""
EPOCH_PEAK_RATE = 1.75
EPOCH_PEAK_RATE_STEP_COUNT = 700
"""In a fit of more steps than this, the peak rate falls as the square root of the step count."""
EPOCH_WARMUP_FRACTION = 0.03
SWEEP_WARMUP_FRACTION = 0.1
RETRY_RATE_FACTOR = 0.25
"""Multiplies the rate when a bond update or a sweep is repeated because it raised the objective."""
MAX_ATTEMPT_COUNT = 3
"""Each attempt costs a pass over all samples."""


def compute_step_fraction(site_count: int) -> float:
    """The argument of `Network.compute_step_lengths` for a network with `site_count` sites."""
    return BASE_STEP_FRACTION / math.sqrt(max(site_count, MIN_STEP_SITE_COUNT))


def compute_learning_rate(progress: Progress, peak_rate: ArrayLike, warmup_fraction: float) -> Progress:
    """A linear warm-up, multiplied by a linear decay to zero.

    Args:
        progress: The completed fraction of all steps, from 0 to 1. A NumPy or JAX array of any shape.
        peak_rate: The rate without warm-up and decay.
        warmup_fraction: The progress over which the warm-up factor rises by 1.

    Returns:
        The learning rates, with the shape and array type of `progress`.
    """
    xp = jnp if isinstance(progress, jax.Array) else np
    warmup_slope = 1 / warmup_fraction
    warmup = xp.minimum(INITIAL_RATE_FRACTION + warmup_slope * progress, 1)
    return peak_rate * warmup * (1 - progress)


def compute_epoch_learning_rates(step_indices: np.ndarray, step_count: int) -> np.ndarray:
    """The default schedule of a fit's minibatch epochs.

    Args:
        step_indices: Indices of steps, counted over all epochs. Those from `step_count` on get a rate of zero.
        step_count: The number of steps in all epochs.

    Returns:
        The learning rates, with the shape of `step_indices`.
    """
    progress = np.minimum(step_indices / step_count, 1)
    peak_rate = EPOCH_PEAK_RATE * min(EPOCH_PEAK_RATE_STEP_COUNT / step_count, 1) ** 0.5
    return compute_learning_rate(progress, peak_rate, EPOCH_WARMUP_FRACTION)
