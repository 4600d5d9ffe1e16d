"""Features that follow each site's effect: the terms of the additive model, and the bases that its result gives."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from jaxtn.embeddings.additive import Term

_SPECTRUM_EXPONENTS = (2.0, 1.0, 0.5)
"""Under the additive model's priors, the amplitude of a cosine falls as one of these powers of its frequency."""
_RANK_TOLERANCE = 1e-9


class KernelShape(NamedTuple):
    """How the features' variance is divided. It goes from nearly additive models to nearly local ones.

    Attributes:
        even_fraction: The part that all sites share evenly. The rest goes by the standard deviation of their effects.
        effect_fraction: The part of that rest which lies along the site's own effect.
        linear_fraction: The part of what remains that is linear in the user's units.
        spectrum_exponent: The power of its frequency by which the amplitude of any other feature falls.
    """

    even_fraction: float
    effect_fraction: float
    linear_fraction: float
    spectrum_exponent: float

    @classmethod
    def from_energy(cls, relative_energy: float) -> KernelShape:
        """For this multiple of the default energy. Above it, products of many sites matter more than effects."""
        log_energies = np.log(list(_SHAPES_BY_ENERGY))
        columns = np.transpose(list(_SHAPES_BY_ENERGY.values()))
        return cls(*(float(np.interp(np.log(relative_energy), log_energies, column)) for column in columns))


_SHAPES_BY_ENERGY = {
    0.3: KernelShape(0.01, 0.7, 0.5, 1.3),
    1.0: KernelShape(0.03, 0.5, 0.3, 1.0),
    3.0: KernelShape(0.1, 0.5, 0.1, 0.9),
    9.0: KernelShape(0.1, 0.2, 0.0, 0.55),
    28.0: KernelShape(0.15, 0.1, 0.0, 0.35),
}


def compute_linear_coefficients(knots: np.ndarray, levels: np.ndarray, extent: np.ndarray, count: int) -> np.ndarray:
    """`(count,)`: the linear spline on a site's scaled range that is linear in its values, up to far outliers."""
    order = np.argsort(levels, kind="stable")
    values = np.clip(np.interp(np.linspace(0, 1, count), levels[order], knots[order]), *extent)
    return (values - values.mean()) / (np.ptp(values) or 1)


def create_spline_term(scaled: np.ndarray, linear_coefficients: np.ndarray) -> Term:
    """The term of a site with `scaled` values `(n,)`: a linear spline, which is zero where a value is NaN."""
    count = len(linear_coefficients)
    positions = np.nan_to_num(scaled) * (count - 1)
    left_knots = np.minimum(positions.astype(np.int32), count - 2)
    fractions = positions - left_knots
    entries = np.column_stack([1 - fractions, fractions]) * ~np.isnan(scaled)[:, None]
    columns = left_knots[:, None] + np.arange(2, dtype=np.int32)
    design = csr_array(
        (entries.ravel(), columns.ravel(), np.arange(0, entries.size + 1, 2, dtype=np.int32)), (len(scaled), count)
    )

    frequencies = np.arange(1, count)
    cosines = np.cos(np.pi * np.linspace(0, 1, count)[:, None] * frequencies)
    factors = [linear_coefficients[:, None], *(cosines / frequencies**exponent for exponent in _SPECTRUM_EXPONENTS)]
    return Term(design, factors, cosines[:, 0])


def create_dense_term(features: np.ndarray) -> Term:
    """The term of a site with a few `features` `(n, k)` that are alike, such as those of categories."""
    identity = np.eye(features.shape[1])
    return Term(csr_array(features), [identity] * (1 + len(_SPECTRUM_EXPONENTS)), identity[0])


def select_features(
    centered_basis: np.ndarray,
    gram: np.ndarray,
    linear_coefficients: np.ndarray,
    effect_coefficients: np.ndarray,
    shape: KernelShape,
    count: int,
) -> np.ndarray:
    """The `count` combinations of a spline's features that have the most prior variance, which is 1 in all.

    Args:
        centered_basis: `(k, declared)`: the features, whose amplitudes fall as the first power of their frequency.
        gram: `(declared, declared)`.
        linear_coefficients: `(declared,)`.
        effect_coefficients: `(declared, l)`.
        shape: Its `effect_fraction` applies to all of this site's variance.
        count: The largest number of features.

    Returns:
        `(count, declared)`.
    """
    variances, directions = np.linalg.eigh(centered_basis @ gram @ centered_basis.T)
    is_significant = variances > _RANK_TOLERANCE * variances[-1]
    variances = variances[is_significant]
    orthonormal = (directions[:, is_significant] / np.sqrt(variances)).T @ centered_basis

    def compute_root_covariance(coefficients: np.ndarray) -> np.ndarray:
        vectors, singular_values, _ = np.linalg.svd(orthonormal @ gram @ coefficients, full_matrices=False)
        return vectors * singular_values @ vectors.T / (singular_values.sum() or 1)

    spectrum = variances**shape.spectrum_exponent
    prior = (1 - shape.linear_fraction) * np.diag(spectrum / spectrum.sum())
    prior += shape.linear_fraction * compute_root_covariance(linear_coefficients[:, None])
    covariance = (1 - shape.effect_fraction) * prior
    covariance += shape.effect_fraction * compute_root_covariance(effect_coefficients)
    variances, directions = np.linalg.eigh(covariance)
    variances = variances[::-1][:count]
    return (directions[:, ::-1][:, :count] * np.sqrt(variances / variances.sum())).T @ orthonormal
