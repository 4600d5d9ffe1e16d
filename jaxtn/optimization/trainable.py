"""What gradient training requires of a network. `jaxtn.network.Network` implements it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, Self, TypeAlias, TypeVar

from jax import Array

PyTree: TypeAlias = Any
"""A pytree with a network's structure, whose leaves hold gradients, step lengths or curvature."""

Pullback: TypeAlias = Callable[[Array], PyTree]
"""Maps a cotangent of the scores, `(l, n)`, to one value for each leaf of the network."""

Linearization: TypeAlias = tuple[Array, Pullback, Pullback | None]
"""The scores `(l, n)`, the pullback to the gradient, and the pullback to `KroneckerFactors` if there is one."""


class Contractible(Protocol):
    """A pytree that scores product states."""

    def contract(self, phi: Array) -> Array:
        """Contract with product states: `(site, s, n) -> (l, n)`."""


class Trainable(Contractible, Protocol):
    """The methods of `jaxtn.network.Network` that the gradient step and the gradient sweep call."""

    def bond_dims(self) -> Array: ...

    def linearize(self, phi: Array) -> Linearization: ...

    def compute_step_lengths(self, fraction: float) -> Self: ...

    def apply_constraints(self) -> Self: ...

    def with_doubled_boundary_bond(self) -> Contractible | None: ...


NetworkT = TypeVar("NetworkT", bound=Trainable)
