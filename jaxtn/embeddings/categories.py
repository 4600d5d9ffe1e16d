"""Columns of categories, whose declared features are looked up in a table.

A column with few categories is one-hot. With more, each category gets the effects that it has on the targets, shrunk
by empirical Bayes (Micci-Barreca, 2001). A row's own target must not reach its features, so the table also has one
copy for each fold, fitted without that fold, and training rows are coded to read their fold's copy.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.linalg import helmert
from scipy.sparse import csr_array

from jaxtn.numerics.arrays import ArrayT, get_namespace, pad_to
from jaxtn.runtime.registry import register_type

FOLD_COUNT = 5

_STANDARD_ERRORS = 2
"""An effect's variance is lowered by this many standard errors, so that a column of noise gets no features."""
_MIN_NOISE_FRACTION = 1e-3
_MIN_RELATIVE_SINGULAR_VALUE = 1e-3
_MIN_INDICATOR_FREQUENCY = 0.02
"""Spare features mark the commonest categories, for interactions that no effect shows. Rarer ones would overfit."""
_SLOPE_RIDGE = 1.0
_MAX_STATISTIC_COUNT = 64


@register_type("CategoryTable")
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class CategoryTable:
    """The declared features of the sites that hold categories.

    Attributes:
        vectors: `(row, declared)`: for each site in turn, a row for unseen categories and then one for each code.
        sites: The indices of those sites.
        code_counts: The number of codes of each.
    """

    vectors: Array
    sites: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    code_counts: tuple[int, ...] = dataclasses.field(metadata={"static": True})

    @classmethod
    def from_blocks(cls, blocks: Mapping[int, np.ndarray], dtype: np.dtype) -> CategoryTable:
        """`blocks` has the rows of each site."""
        max_dim = max(block.shape[1] for block in blocks.values())
        vectors = np.concatenate([pad_to(block, (len(block), max_dim)) for block in blocks.values()])
        code_counts = tuple(len(block) - 1 for block in blocks.values())
        return cls(jax.device_put(vectors.astype(dtype)), tuple(blocks), code_counts)

    def _find_rows(self, codes: ArrayT, indices: np.ndarray) -> ArrayT:
        """The rows of `vectors` for `codes` `(len(indices), n)` on the sites of these `indices` in `sites`."""
        xp = get_namespace(codes)
        counts = np.array(self.code_counts, np.int32)[:, None]
        first_rows = np.cumsum(counts + 1, 0, np.int32) - counts - 1
        is_known = (codes >= 0) & (codes < counts[indices].astype(codes.dtype))
        return first_rows[indices] + xp.where(is_known, codes + 1, 0).astype(xp.int32)

    def get_site_features(self, site: int, codes: np.ndarray) -> np.ndarray:
        """On the host: `(n, declared)` for one site's `codes` `(n,)`."""
        rows = self._find_rows(codes[None], np.array([self.sites.index(site)]))[0]
        return np.asarray(self.vectors, np.float64)[rows]

    def insert_features(self, values: Array, declared: Array) -> Array:
        """Replace these sites in `declared` `(site, n, declared)` by the features of their `values` `(site, n)`."""
        sites = np.array(self.sites)
        rows = self._find_rows(values[sites], np.arange(len(sites)))
        vectors = jnp.asarray(self.vectors)[rows]
        return declared.at[sites].set(pad_to(vectors, (*rows.shape, declared.shape[-1])))


def assign_folds(codes: np.ndarray) -> np.ndarray:
    """Spread the rows of each category evenly over the folds. The same `codes` `(n,)` get the same folds."""
    shuffled = np.random.default_rng(0).permutation(len(codes))
    order = shuffled[np.argsort(codes[shuffled], kind="stable")]
    folds = np.empty(len(codes), int)
    folds[order] = np.arange(len(codes)) % FOLD_COUNT
    return folds


def convert_to_fold_codes(codes: np.ndarray, category_count: int) -> np.ndarray:
    """The codes `(n,)` by which training rows read their fold's copy of the table. Unseen and missing ones stay."""
    return np.where(codes >= 0, codes + category_count * (1 + assign_folds(codes)), codes)


def create_one_hot_block(codes: np.ndarray, weights: np.ndarray, category_count: int) -> np.ndarray:
    """The rows of a site with one feature for each category. An unseen one gets their mean."""
    is_known = codes >= 0
    totals = np.bincount(codes[is_known].astype(int), weights[is_known], max(category_count, 2)) + 1e-30
    return np.vstack([totals / totals.sum(), np.eye(category_count, len(totals))])


def _compute_statistics(membership: csr_array, scores: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """`(n, statistic)`: the scores less the covariates' linear effect, and their products with some covariates.

    The mean of the first in a category is its intercept, and those of the others are its slopes.
    """
    weights = membership.sum(0)
    totals = np.maximum(membership.sum(1), 1e-30)[:, None]

    def subtract_category_means(values: np.ndarray) -> np.ndarray:
        return values - (membership > 0).T @ (membership @ values / totals)

    within = subtract_category_means(covariates)
    gram = within.T @ (weights[:, None] * within) + _SLOPE_RIDGE * np.eye(covariates.shape[1])
    residuals = scores - covariates @ np.linalg.solve(gram, within.T @ (weights[:, None] * scores))
    residuals -= weights @ residuals / weights.sum()
    slope_count = max(_MAX_STATISTIC_COUNT // scores.shape[1] - 1, 0)
    products = subtract_category_means(residuals)[:, :, None] * within[:, None, :slope_count]
    return np.hstack([residuals, products.reshape(len(scores), -1)])


def _estimate_prior_weights(membership: csr_array, statistics: np.ndarray) -> np.ndarray:
    """`(statistic,)`: the variance within categories over that between them. It is infinite without an effect."""
    totals = np.maximum(membership.sum(1), 1e-30)
    squared_membership = membership.power(2)
    variances = membership.sum(0) @ statistics**2 / totals.sum()
    # Products of two different rows of one category have the variance of the effect as their mean.
    pair_sums = ((membership @ statistics) ** 2 - squared_membership @ statistics**2).T @ (1 / totals)
    pair_weights = (totals**2 - squared_membership.sum(1)) / totals
    standard_errors = variances * np.sqrt(2 * np.sum(pair_weights / totals))
    between = (pair_sums - _STANDARD_ERRORS * standard_errors) / max(pair_weights.sum(), 1)
    within = np.maximum(variances - between, _MIN_NOISE_FRACTION * variances)
    return np.divide(within, between, out=np.full_like(between, np.inf), where=between > 1e-9 * variances)


def fit_effect_block(
    codes: np.ndarray,
    scores: np.ndarray,
    covariates: np.ndarray,
    weights: np.ndarray,
    category_count: int,
    max_dim: int,
) -> np.ndarray:
    """The rows of a site with more than `max_dim` categories: the full table, and then a copy for each fold.

    Args:
        codes: `(n,)`, negative or NaN for no category.
        scores: `(n, l)`: what the features should predict.
        covariates: `(n, k)`: numeric columns with zero mean and unit variance.
        weights: `(n,)`.
        category_count: The number of categories.
        max_dim: The largest number of features.

    Returns:
        `(1 + category_count * (1 + FOLD_COUNT), dim)`. Like one-hot vectors, each row sums to one.
    """
    folds = assign_folds(codes)
    rows = np.flatnonzero((codes >= 0) & (weights > 0))
    features = np.zeros((1 + FOLD_COUNT, category_count, 0))
    if len(rows):
        row_weights = weights[rows] / weights[rows].mean()
        membership = csr_array((row_weights, (codes[rows].astype(int), rows)), (category_count, len(codes)))
        statistics = _compute_statistics(membership, scores, covariates)
        prior_weights = _estimate_prior_weights(membership, statistics)
        has_effect = np.isfinite(prior_weights)
        parts = [membership, *(membership * (folds != fold)[None] for fold in range(FOLD_COUNT))]
        effects = np.stack(
            [part @ statistics[:, has_effect] / (part.sum(1)[:, None] + prior_weights[has_effect]) for part in parts]
        )
        features = _select_features(effects, membership.sum(1) / len(rows), max_dim - 1)
    dim = max(features.shape[-1] + 1, 2)
    coordinates = features.reshape((1 + FOLD_COUNT) * category_count, -1)
    coordinates = np.pad(coordinates, [(1, 0), (0, dim - 1 - features.shape[-1])])
    return 1 / dim + coordinates @ helmert(dim)


def _select_features(effects: np.ndarray, frequencies: np.ndarray, max_count: int) -> np.ndarray:
    """The principal components of `effects` `(copy, category, statistic)`, then indicators of common categories."""
    _, singular_values, directions = np.linalg.svd(np.sqrt(frequencies)[:, None] * effects[0], full_matrices=False)
    is_significant = singular_values > _MIN_RELATIVE_SINGULAR_VALUE * singular_values.max(initial=0)
    components = effects @ directions[is_significant][:max_count].T / singular_values.max(initial=1e-30)
    commonest = np.argsort(-frequencies, kind="stable")[: max_count - components.shape[-1]]
    commonest = commonest[frequencies[commonest] >= _MIN_INDICATOR_FREQUENCY]
    indicators = (np.arange(len(frequencies))[:, None] == commonest) - frequencies[commonest]
    return np.concatenate([components, np.broadcast_to(indicators, (len(effects), *indicators.shape))], -1)
