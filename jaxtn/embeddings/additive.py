"""An additive model of the scores, on the host. It tells which sites matter, and the shape of their effects.

Each site's function has a mixture of Gaussian priors that differ in smoothness and amplitude, zero included. The
weights of the mixture are shared by all sites, and learned along with the functions (Kim et al., arXiv:2208.10910).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

_PASS_COUNT = 5
_AMPLITUDES = np.logspace(-1, 5.5, 14)
"""The prior variances of a function, in units of the noise variance over the row count."""
_MIXTURE_ITERATIONS = 20
_PSEUDO_SITE_COUNT = 1.0
"""It keeps every component of the mixture possible."""
_MIN_NOISE_FRACTION = 1e-4
_RANK_TOLERANCE = 1e-9
_PAIR_SCORE_COUNT = 2
_PAIR_THRESHOLD_MARGIN = 4
"""A pair interacts if its squared z-score exceeds the largest that noise would give by this much."""


class Term(NamedTuple):
    """One site of the model.

    Attributes:
        design: `(n, declared)`. The row of a missing value is zero.
        prior_factors: For each kind of prior, `(declared, k)`: a square root of the coefficients' covariance.
        main_coefficients: `(declared,)`: the function whose products with those of other sites are screened.
    """

    design: csr_array
    prior_factors: Sequence[np.ndarray]
    main_coefficients: np.ndarray


class Effects(NamedTuple):
    """What each site contributes to the scores, alone and in pairs.

    Attributes:
        coefficients: For each site `(declared, k)`: its functions.
        variances: `(site,)`: their total variance.
    """

    coefficients: list[np.ndarray]
    variances: np.ndarray


class _Smoother:
    """A term under some weights, with each prior in coordinates that are orthonormal on the data."""

    def __init__(self, term: Term, weights: np.ndarray) -> None:
        self.design = term.design
        self.weights = weights
        self.transpose = term.design.T
        self.mean = self.transpose @ weights
        self.gram = (self.transpose @ (term.design * weights[:, None])).toarray() - np.outer(self.mean, self.mean)
        self.bases = []
        self.spectra = []
        for factor in term.prior_factors:
            variances, directions = np.linalg.eigh(factor.T @ self.gram @ factor)
            is_significant = variances > max(_RANK_TOLERANCE * variances[-1], 1e-12)
            variances = variances[is_significant]
            self.bases.append(factor @ directions[:, is_significant] / np.sqrt(variances))
            self.spectra.append(_AMPLITUDES[:, None] * variances / variances.sum())  # (amplitude, k)

    def evaluate(self, coefficients: np.ndarray) -> np.ndarray:
        return self.design @ coefficients - self.mean @ coefficients

    def update(
        self, coefficients: np.ndarray, residuals: np.ndarray, precision: float, mixture: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The posterior mean of the coefficients, and the log evidence of each component, of which zero is the last."""
        correlations = self.transpose @ (self.weights[:, None] * residuals) + self.gram @ coefficients
        projections = [basis.T @ correlations for basis in self.bases]
        log_evidence = [
            (spectrum / (1 + spectrum) @ (precision * (projection**2).sum(1))) / 2
            - residuals.shape[1] / 2 * np.log1p(spectrum).sum(1)
            for spectrum, projection in zip(self.spectra, projections, strict=True)
        ]
        all_log_evidence = np.append(log_evidence, 0)
        posterior = softmax(all_log_evidence + np.log(mixture))[:-1].reshape(len(self.bases), -1)
        mean = np.zeros_like(coefficients)
        for basis, spectrum, projection, probabilities in zip(
            self.bases, self.spectra, projections, posterior, strict=True
        ):
            shrinkage = probabilities @ (spectrum / (1 + spectrum))
            mean += basis @ (shrinkage[:, None] * projection)
        return mean, all_log_evidence


def _fit_mixture(log_evidence: np.ndarray, initial: np.ndarray) -> np.ndarray:
    """The weights of the components, by expectation maximization on `(site, component)`."""
    mixture = initial
    for _ in range(_MIXTURE_ITERATIONS):
        counts = softmax(log_evidence + np.log(mixture), 1).sum(0) + _PSEUDO_SITE_COUNT * initial
        mixture = counts / counts.sum()
    return mixture


def _screen_pairs(main_values: np.ndarray, residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`(site,)`: the variance that significant products of two standardized `main_values` `(n, site)` explain."""
    site_count = main_values.shape[1]
    _, directions = np.linalg.eigh(residuals.T @ (weights[:, None] * residuals))
    threshold = 4 * np.log(site_count) + _PAIR_THRESHOLD_MARGIN
    variances = np.zeros(site_count)
    for residual in (residuals @ directions[:, -_PAIR_SCORE_COUNT:]).T:
        weighted = main_values * (weights * residual).astype(np.float32)[:, None]
        squared_covariances = (main_values.T @ weighted) ** 2
        sampling_variances = (main_values**2).T @ weighted**2
        np.fill_diagonal(squared_covariances, 0)
        variances += np.where(squared_covariances > threshold * sampling_variances, squared_covariances, 0).sum(1)
    return variances


def fit_effects(terms: Sequence[Term], scores: np.ndarray, weights: np.ndarray) -> Effects:
    """Backfit the terms to `scores` `(n, l)` under `weights` `(n,)`, and screen the residuals for pairs of sites."""
    weights = weights / weights.sum()
    smoothers = [_Smoother(term, weights) for term in terms]
    residuals = scores - weights @ scores
    min_noise = _MIN_NOISE_FRACTION * np.mean(weights @ residuals**2) + 1e-30
    coefficients = [np.zeros((term.design.shape[1], scores.shape[1])) for term in terms]

    nonzero_count = len(terms[0].prior_factors) * len(_AMPLITUDES)
    initial_mixture = np.append(np.full(nonzero_count, 0.5 / nonzero_count), 0.5)
    mixture = initial_mixture
    log_evidence = np.zeros((len(terms), len(mixture)))
    for _ in range(_PASS_COUNT):
        precision = 1 / (max(np.mean(weights @ residuals**2), min_noise) * (weights @ weights))
        for site, smoother in enumerate(smoothers):
            updated, log_evidence[site] = smoother.update(coefficients[site], residuals, precision, mixture)
            residuals -= smoother.evaluate(updated - coefficients[site])
            coefficients[site] = updated
        mixture = _fit_mixture(log_evidence, initial_mixture)

    main_coefficients = []
    main_values = np.zeros((len(scores), len(terms)), np.float32)
    for site, (term, smoother) in enumerate(zip(terms, smoothers, strict=True)):
        variance = term.main_coefficients @ smoother.gram @ term.main_coefficients
        main_coefficients.append(term.main_coefficients * (variance > 1e-12) / np.sqrt(max(variance, 1e-12)))
        main_values[:, site] = smoother.evaluate(main_coefficients[-1])
    pair_scales = np.sqrt(_screen_pairs(main_values, residuals, weights))
    coefficients = [
        np.column_stack([own, scale * main])
        for own, scale, main in zip(coefficients, pair_scales, main_coefficients, strict=True)
    ]
    variances = [np.sum(own * (smoother.gram @ own)) for own, smoother in zip(coefficients, smoothers, strict=True)]
    return Effects(coefficients, np.maximum(variances, 0))
