"""The optional interface for K-FAC."""

from __future__ import annotations

import abc
from typing import Self

from jax import Array

from jaxtn.optimization.trainable import Linearization


class SupportsKFAC(abc.ABC):
    """A network whose gradient steps are preconditioned by Kronecker factors. List it before `Network` in the bases."""

    @abc.abstractmethod
    def linearize(self, phi: Array) -> Linearization:
        """Compute the scores and two pullbacks.

        Args:
            phi: Product states, `(site, s, n)`.

        Returns:
            The scores `(l, n)`, and two functions of a cotangent `(l, n)`. The first gives the gradient. The second
            gives a network with `KroneckerFactors` in place of each leaf.
        """

    @abc.abstractmethod
    def compute_step_lengths(self, fraction: float) -> Self:
        """Compute the norm of a gradient step that changes each tensor by about `fraction` of its own norm.

        Returns:
            A network whose leaves have the shapes `(*stack,)` of their `KroneckerFactors`.
        """
