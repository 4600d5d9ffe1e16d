"""Feature maps: hashable values that turn numbers in [0, 1], of any shape, into vectors `(..., s)`."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import cast

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxtn.runtime.arguments import validate_integer
from jaxtn.runtime.registry import register_type

FeatureMap = Callable[[Array], Array]
"""A hashable function from scaled values `(...)` to features `(..., s)`."""

_ROOT_SHIFT = 0.01
"""A smaller shift separates small values from zero better, and makes the slope at zero steeper."""


@register_type("Linear")
@dataclasses.dataclass(frozen=True)
class Linear:
    """`(1, x)`. The model is then a polynomial with every product of distinct inputs (arXiv:1605.03795).

    It maps `(...)` to `(..., 2)`.
    """

    def __call__(self, x: Array) -> Array:
        return jnp.stack([jnp.ones_like(x), x], -1)


@dataclasses.dataclass(frozen=True)
class _SizedFeatureMap:
    dim: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "dim", validate_integer(self.dim, f"dim of {type(self).__name__}", 2))


@register_type("Root")
@dataclasses.dataclass(frozen=True)
class Root(_SizedFeatureMap):
    """The first `dim` powers of `√(x + 0.01)`, which separate small values from zero.

    The shift keeps the slope finite.

    Attributes:
        dim: The number of powers, from power 0. It maps `(...)` to `(..., dim)`.
    """

    dim: int = 2

    def __call__(self, x: Array) -> Array:
        return jnp.stack([jnp.sqrt(x + _ROOT_SHIFT) ** power for power in range(self.dim)], -1)


@register_type("Spin")
@dataclasses.dataclass(frozen=True)
class Spin(_SizedFeatureMap):
    """The paper's `(cos πx/2, sin πx/2)`, and its form of unit norm in `dim` dimensions (arXiv:1605.05775).

    Attributes:
        dim: The number of features. It maps `(...)` to `(..., dim)`.
    """

    dim: int = 2

    def __call__(self, x: Array) -> Array:
        cos = jnp.cos(jnp.pi / 2 * x)
        sin = jnp.sin(jnp.pi / 2 * x)
        degree = self.dim - 1
        terms = [math.sqrt(math.comb(degree, k)) * cos ** (degree - k) * sin**k for k in range(self.dim)]
        return jnp.stack(terms, -1)


@register_type("Legendre")
@dataclasses.dataclass(frozen=True)
class Legendre(_SizedFeatureMap):
    """The first `dim` Legendre polynomials, orthonormal on [0, 1].

    Attributes:
        dim: The number of polynomials, from degree 0. It maps `(...)` to `(..., dim)`.
    """

    dim: int = 4

    def __call__(self, x: Array) -> Array:
        terms = [jnp.ones_like(x), 2 * x - 1]
        for k in range(1, self.dim - 1):
            terms.append(((2 * k + 1) * terms[1] * terms[k] - k * terms[k - 1]) / (k + 1))
        return jnp.stack([math.sqrt(2 * k + 1) * term for k, term in enumerate(terms)], -1)


@register_type("Fourier")
@dataclasses.dataclass(frozen=True)
class Fourier(_SizedFeatureMap):
    """The cosine series `(1, √2 cos πx, √2 cos 2πx, ...)`, orthonormal on [0, 1].

    Attributes:
        dim: The number of features. It maps `(...)` to `(..., dim)`.
        periodic: Use `(1, √2 cos 2πx, √2 sin 2πx, ...)` instead, for angles and times of day.
    """

    dim: int = 4
    periodic: bool = False

    def __call__(self, x: Array) -> Array:
        def compute_harmonic(index: int) -> Array:
            if not self.periodic:
                return jnp.cos(index * jnp.pi * x)
            frequency = (index + 1) // 2
            angle = frequency * 2 * jnp.pi * x
            return jnp.cos(angle) if index % 2 else jnp.sin(angle)

        constant = jnp.ones_like(x)
        harmonics = [math.sqrt(2) * compute_harmonic(index) for index in range(1, self.dim)]
        return jnp.stack([constant, *harmonics], -1)


@register_type("BSpline")
@dataclasses.dataclass(frozen=True)
class BSpline(_SizedFeatureMap):
    """`dim` B-splines on evenly spaced knots. They are local, and sum to one.

    Attributes:
        dim: The number of splines. It maps `(...)` to `(..., dim)`.
        degree: Their polynomial degree, from 1 to `dim - 1`.
    """

    dim: int = 6
    degree: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "degree", validate_integer(self.degree, "degree of BSpline"))
        if self.degree >= self.dim:
            raise ValueError(f"degree of BSpline must be from 1 to dim - 1 = {self.dim - 1}, but is {self.degree}.")

    def __call__(self, x: Array) -> Array:
        order = self.degree + 1
        position = x * (self.dim - self.degree) + self.degree

        def evaluate_spline(t: Array) -> Array:
            t = jnp.minimum(t, order - t)  # By symmetry, use the half with less cancellation.
            terms = ((-1) ** k * math.comb(order, k) * jnp.maximum(t - k, 0) ** self.degree for k in range(order))
            return sum(terms, jnp.zeros_like(t)) / math.factorial(self.degree)

        return jnp.stack([evaluate_spline(position - k) for k in range(self.dim)], -1)


@register_type("AdaptiveSpline")
@dataclasses.dataclass(frozen=True)
class AdaptiveSpline(_SizedFeatureMap):
    """Linear splines, of which a fit keeps a few combinations: a column's own effect on the targets, and smooth ones.

    With it, the columns also share `energy` by their relevance.

    Attributes:
        dim: The number of features that the network gets, the constant included.
        resolution: The number of splines, on evenly spaced knots. It maps `(...)` to `(..., resolution)`.
    """

    dim: int = 6
    resolution: int = 32

    def __post_init__(self) -> None:
        super().__post_init__()
        resolution = validate_integer(self.resolution, "resolution of AdaptiveSpline", self.dim)
        object.__setattr__(self, "resolution", resolution)

    def __call__(self, x: Array) -> Array:
        knots = jnp.arange(self.resolution, dtype=x.dtype).reshape(*[1] * x.ndim, -1)
        return jnp.maximum(1 - jnp.abs(x[..., None] * (self.resolution - 1) - knots), 0)


@register_type("OneHot")
@dataclasses.dataclass(frozen=True)
class OneHot(_SizedFeatureMap):
    """The one-hot encoding of x's bin. A categorical column gets one bin for each category.

    Attributes:
        dim: The number of equal bins of [0, 1]. It maps `(...)` to `(..., dim)`.
    """

    def __call__(self, x: Array) -> Array:
        index = jnp.minimum(jnp.floor(x * self.dim), self.dim - 1)
        return jnp.stack([index == k for k in range(self.dim)], -1).astype(x.dtype)


@register_type("Discrete")
@dataclasses.dataclass(frozen=True)
class Discrete:
    """For `fit_density`: one feature for each value that a column takes.

    Its input is the index of a value, not a number in [0, 1].

    Attributes:
        dim: The number of values, which the fit sets. It maps `(...)` to `(..., dim)`.
    """

    dim: int = 0

    def __call__(self, x: Array) -> Array:
        expanded = x[..., None]
        indices = jnp.arange(self.dim, dtype=x.dtype).reshape(*[1] * x.ndim, -1)
        return (expanded == indices).astype(x.dtype)


@dataclasses.dataclass(frozen=True)
class Custom:
    """A user's own function from one number in [0, 1] to a vector, written with `jax.numpy`.

    `fit_*` wraps a plain function in this class automatically.

    Attributes:
        function: From a scalar to `(s,)`.
    """

    function: Callable[[Array], ArrayLike | Sequence[ArrayLike]]

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def __call__(self, x: Array) -> Array:
        def compute_features(value: Array) -> Array:
            features = jnp.asarray(self.function(value))
            if jnp.iscomplexobj(features):
                raise ValueError(
                    f"features must be real, but {self.name} returns {features.dtype}. "
                    "Return the real and the imaginary parts as separate features."
                )
            return features.astype(x.dtype)

        return jnp.vectorize(compute_features, signature="()->(s)")(x)

    def __repr__(self) -> str:
        return f"Custom({self.name})"


BUILT_IN_FEATURE_MAPS = (Linear, Root, Spin, Legendre, Fourier, BSpline, AdaptiveSpline, OneHot, Discrete)


def to_feature_map(features: object) -> FeatureMap:
    """Validate the user's `features`, and wrap a plain function."""
    if type(features) in (*BUILT_IN_FEATURE_MAPS, Custom):
        return cast(FeatureMap, features)
    if isinstance(features, type) or not callable(features):
        raise ValueError(f"features must be a feature map such as jaxtn.Spin(2), or a function, not {features!r}.")
    return Custom(features)
