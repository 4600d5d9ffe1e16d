"""Fitting an `Embedding`, on the host."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtn.data.layouts import Layout
from jaxtn.embeddings import additive
from jaxtn.embeddings.additive import Effects, Term
from jaxtn.embeddings.basis import GRID_SIZE, create_midpoint_grid, fit_centered_basis, validate_feature_values
from jaxtn.embeddings.categories import CategoryTable
from jaxtn.embeddings.embedding import Embedding, apply_feature_maps
from jaxtn.embeddings.features import AdaptiveSpline, FeatureMap, OneHot
from jaxtn.embeddings.piecewise import interpolate_clipped
from jaxtn.embeddings.relevance import (
    KernelShape,
    compute_linear_coefficients,
    create_dense_term,
    create_spline_term,
    select_features,
)
from jaxtn.embeddings.statistics import FittedScalings
from jaxtn.numerics.arrays import pad_to
from jaxtn.numerics.whitening import fit_supervised_isometry
from jaxtn.runtime.compilation import jit

_GRID_WEIGHT = 0.01
"""The grid's weight in a site's statistics. More conditions the basis better, and centers it less exactly."""
_EVALUATION_BLOCK_SIZE = 512
"""Rows are evaluated in blocks of one size, which bounds the memory and needs one compiled program."""
_RELEVANCE_RESOLUTION = 16
"""The splines that measure the effect of a site with another feature map."""
_MISSING_INDICATOR_SCALE = 2
"""If half of a site's values are missing, its indicator has the variance of one smooth feature."""


class SiteDesign(NamedTuple):
    """What is fixed before the basis is fitted.

    Attributes:
        layout: The order of the sites.
        scalings: Their fitted scalings.
        features: The feature map of each.
        categories: The table of those that hold categories.
        has_missing: `(site,)`: whether it gets a feature that indicates a missing value.
        max_one_hot_dim: A `OneHot` with more features than this is compressed.
        is_adaptive: Whether the sites share the energy by their effects.
    """

    layout: Layout
    scalings: FittedScalings
    features: Sequence[FeatureMap]
    categories: CategoryTable | None
    has_missing: np.ndarray
    max_one_hot_dim: int
    is_adaptive: bool

    def compute_linear_coefficients(self, site: int) -> np.ndarray:
        """The site's linear function, as the coefficients of the spline that the additive model has for it."""
        feature_map = self.features[site]
        count = feature_map.resolution if isinstance(feature_map, AdaptiveSpline) else _RELEVANCE_RESOLUTION
        knots, levels, extent = self.scalings
        return compute_linear_coefficients(knots[site], levels[site], extent[site], count)

    def create_terms(self, x: np.ndarray) -> list[Term]:
        """The additive model's term for each site, on encoded rows. A missing indicator is a term after those."""
        values = self.layout.samples_to_sites(x)
        terms = []
        for site, site_values in enumerate(values):
            if self.categories is not None and site in self.categories.sites:
                terms.append(create_dense_term(self.categories.get_site_features(site, site_values)))
            else:
                scaled = np.interp(site_values, self.scalings.knots[site], self.scalings.levels[site])
                terms.append(create_spline_term(scaled, self.compute_linear_coefficients(site)))
        return terms + [create_dense_term(1.0 * np.isnan(row)[:, None]) for row in values[self.has_missing]]

    def fit_effects(self, terms: list[Term], scores: np.ndarray, weights: np.ndarray) -> Effects:
        """Each site's effect on `scores` `(n, l)`, that of its being missing included."""
        coefficients, variances = additive.fit_effects(terms, scores, weights)
        site_count = len(self.features)
        variances[np.flatnonzero(self.has_missing)] += variances[site_count:]
        return Effects(coefficients[:site_count], variances[:site_count])


@functools.partial(jit, static_argnums=0)
def _evaluate_with_grid(
    features: tuple[FeatureMap, ...], knots: Array, levels: Array, categories: CategoryTable | None, values: Array
) -> Array:
    """`(site, declared, sample)` for `values`, scaled as in the model, then for the grid, and then for 0 and 1."""
    grid = np.append(create_midpoint_grid(GRID_SIZE), [0, 1]).astype(values.dtype)
    declared = apply_feature_maps(features, interpolate_clipped(knots, levels, values))
    if categories is not None:
        declared = categories.insert_features(values, declared)
    grid_features = apply_feature_maps(features, jnp.tile(grid[None], (len(values), 1)))
    return jnp.concatenate([declared, grid_features], 1).swapaxes(1, 2)


def _evaluate_training_features(design: SiteDesign, features: tuple[FeatureMap, ...], values: np.ndarray) -> np.ndarray:
    """`(site, declared, n + GRID_SIZE)`: the validated features of `values` `(site, n)`, then those of the grid."""
    site_count, row_count = values.shape
    knots, levels, _ = (array.astype(values.dtype) for array in design.scalings)
    declared = None
    for start in range(0, row_count, _EVALUATION_BLOCK_SIZE):
        block = np.nan_to_num(values[:, start : start + _EVALUATION_BLOCK_SIZE])
        padded = pad_to(block, (site_count, _EVALUATION_BLOCK_SIZE), "edge")
        evaluated = np.asarray(_evaluate_with_grid(features, knots, levels, design.categories, padded))
        validate_feature_values(evaluated)
        if declared is None:
            declared = np.empty((*evaluated.shape[:2], row_count + GRID_SIZE), values.dtype)
            declared[..., row_count:] = evaluated[..., _EVALUATION_BLOCK_SIZE:-2]
        declared[..., start : start + block.shape[1]] = evaluated[..., : block.shape[1]]
    assert declared is not None
    return declared


class _SiteBasis(NamedTuple):
    """A site's constant `(declared,)`, its other features `(k, declared)`, and its Gram matrix."""

    constant: np.ndarray
    centered: np.ndarray
    gram: np.ndarray

    def compute_variance(self) -> float:
        return float(np.sum(self.centered @ self.gram * self.centered))


def _fit_site_basis(
    declared: np.ndarray, is_missing: np.ndarray, scores: np.ndarray, weights: np.ndarray, max_one_hot_dim: int | None
) -> _SiteBasis:
    """A smooth site has no `max_one_hot_dim`. The total variance of any other is that of one smooth direction."""
    site_weights = np.append(weights * ~is_missing, np.full(GRID_SIZE, _GRID_WEIGHT / GRID_SIZE, weights.dtype))
    basis, gram = fit_centered_basis(declared, site_weights / site_weights.sum(), is_smooth=max_one_hot_dim is None)
    site = _SiteBasis(basis[0], basis[1:], gram)
    if max_one_hot_dim is None:
        return site
    if len(basis) > max_one_hot_dim:
        centered_features = site.centered @ declared[:, : len(weights)] * ~is_missing
        isometry = fit_supervised_isometry(centered_features, scores, weights, max_one_hot_dim - 1)
        site = site._replace(centered=isometry.T @ site.centered)
    return site._replace(centered=site.centered / np.sqrt(site.compute_variance()))


class EmbeddingFitter:
    """It fits embeddings of one design to one sample of rows. They differ in their bases alone.

    Args:
        design: All other parts of the embedding.
        x: `(n, *shape)`: samples in the model's dtype.
        scores: `(l, n)`: a large `OneHot` is compressed to the directions that predict these.
        weights: `(n,)`, summing to one.
    """

    def __init__(self, design: SiteDesign, x: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> None:
        values = design.layout.samples_to_sites(x)
        self.design = design
        self._shape = x.shape[1:]
        self._weights = weights
        self._is_missing = np.isnan(values)
        self._features = tuple(design.features[:1] if len(set(design.features)) == 1 else design.features)
        self._declared = _evaluate_training_features(design, self._features, values)
        self._sites = [
            _fit_site_basis(declared, is_missing, scores, weights, design.max_one_hot_dim if is_one_hot else None)
            for declared, is_missing, is_one_hot in zip(self._declared, self._is_missing, self._is_one_hot, strict=True)
        ]

    @property
    def _is_one_hot(self) -> list[bool]:
        return [isinstance(feature_map, OneHot) for feature_map in self.design.features]

    def count_independent_features(self) -> np.ndarray:
        """`(site,)`: how many of its non-constant features are of equal importance: all if it is one-hot, else one."""
        return np.where(self._is_one_hot, [len(site.centered) for site in self._sites], 1)

    def _select_site_features(self, index: int, effect: np.ndarray | None, shape: KernelShape) -> _SiteBasis:
        site = self._sites[index]
        feature_map = self.design.features[index]
        if not isinstance(feature_map, AdaptiveSpline):
            return site
        linear = self.design.compute_linear_coefficients(index)
        effect = np.zeros((len(linear), 1)) if effect is None else effect
        padding = len(site.gram) - len(linear)
        centered = select_features(
            site.centered,
            site.gram,
            np.pad(linear, (0, padding)),
            np.pad(effect, [(0, padding), (0, 0)]),
            shape,
            feature_map.dim - 1,
        )
        return site._replace(centered=centered)

    def fit_evenly(self, energy: float, site_variances: np.ndarray | None = None) -> tuple[Embedding, np.ndarray]:
        """An embedding that favors no site, and the features `(site, s, n)` of the sample.

        `energy` is the total variance of the non-constant features. Optional `site_variances` divide it.
        """
        shape = KernelShape(even_fraction=1, effect_fraction=0, linear_fraction=0.3, spectrum_exponent=1)
        sites = [self._select_site_features(index, None, shape) for index in range(len(self._sites))]
        return self._assemble(sites, site_variances, energy)

    def fit_to_effects(self, energy: float, effects: Effects, shape: KernelShape) -> tuple[Embedding, np.ndarray]:
        """As `fit_evenly`, but the sites share `energy` by their `effects`, and adaptive splines follow those."""
        deviations = np.sqrt(effects.variances)
        relevance = (1 - shape.even_fraction) * deviations / (deviations.mean() or 1)
        site_variances = relevance + shape.even_fraction
        effect_fractions = shape.effect_fraction * relevance / site_variances
        sites = [
            self._select_site_features(index, effect, shape._replace(effect_fraction=effect_fractions[index]))
            for index, effect in enumerate(effects.coefficients)
        ]
        return self._assemble(sites, site_variances, energy)

    def _assemble(
        self, sites: list[_SiteBasis], site_variances: np.ndarray | None, energy: float
    ) -> tuple[Embedding, np.ndarray]:
        has_missing = self.design.has_missing
        missing_fractions = self._is_missing @ self._weights
        dims = np.array([1 + len(site.centered) for site in sites])
        basis = np.zeros((len(sites), max(dims + has_missing), self._declared.shape[1]))
        indicators = np.zeros(basis.shape[:2])  # What a missing value adds to the mean of the observed features.
        for index, site in enumerate(sites):
            basis[index, : dims[index]] = np.vstack([site.constant, site.centered])
            if has_missing[index]:
                indicators[index, dims[index]] = _MISSING_INDICATOR_SCALE
                basis[index, dims[index]] = -_MISSING_INDICATOR_SCALE * missing_fractions[index] * site.constant

        variances = np.array([site.compute_variance() for site in sites])
        variances += has_missing * _MISSING_INDICATOR_SCALE**2 * missing_fractions * (1 - missing_fractions)
        site_variances = variances if site_variances is None else site_variances * (variances > 0)
        scales = np.sqrt(energy * site_variances / max(site_variances.sum(), 1e-30) / np.maximum(variances, 1e-30))
        basis[:, 1:] *= scales[:, None, None]
        indicators *= scales[:, None]

        dtype = self._declared.dtype
        phi = basis.astype(dtype) @ self._declared[..., : len(self._weights)]
        observed_weights = self._weights * ~self._is_missing + np.finfo(dtype).eps * self._weights
        observed_mean = (phi @ observed_weights[..., None])[..., 0] / observed_weights.sum(1, keepdims=True)
        arrays = {
            **self.design.scalings._asdict(),
            "basis": basis,
            "mean": observed_mean + missing_fractions[:, None] * indicators,
            "missing": observed_mean + indicators,
        }
        arrays = {name: array.astype(dtype) for name, array in arrays.items()}
        np.copyto(phi, arrays["missing"][..., None], where=self._is_missing[:, None])
        centered = phi - arrays["mean"][..., None]
        centered *= np.sqrt(self._weights)
        arrays["covariance"] = centered @ centered.mT
        embedding = Embedding(
            **jax.device_put(arrays),
            categories=self.design.categories,
            layout=self.design.layout,
            shape=self._shape,
            features=self._features,
        )
        return embedding, phi
