"""Coarse-graining on the host: the parts of a network's initialization.

They use NumPy because initialization runs once, and would take longer to compile than to compute.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from jaxtn.numerics.products import compute_khatri_rao
from jaxtn.numerics.whitening import whiten
from jaxtn.optimization.bond_inputs import has_many_outputs

_NOISE_SCALE = 0.003
"""The noise in a product state. More of it lets bonds grow sooner, and distorts the state."""
_OPEN_BOND_ENTRY = 1e-10
"""Marks a bond direction as not padding, without adding to the product."""
_CENTER_WHITENING_FLOOR = 1e-3
_CENTER_RIDGE = 0.02
_CENTER_CG_ITERATIONS = 10


class WhitenedEnvironments:
    """The whitened environments of a center's two sides. The scores are linear in that center's `coefficients`.

    The coefficients are a flattened tensor `(whitened left, l, whitened right)`.

    Args:
        envs: The left and the right environment, each `(i, n)`.
        weights: `(n,)`.
        floor: The regularization of `whiten`.
        dtype: The dtype of the products.
    """

    def __init__(self, envs: Sequence[np.ndarray], weights: np.ndarray, floor: float, dtype: np.dtype) -> None:
        left_env, right_env = envs
        self._left_whitener = whiten(left_env, weights, floor)[0].astype(left_env.dtype)
        self._right_whitener = whiten(right_env, weights, floor)[0].astype(right_env.dtype)
        self._left = (self._left_whitener.T @ left_env).astype(dtype)
        self._right = (self._right_whitener.T @ right_env).astype(dtype)
        self.coefficient_count = len(self._left) * len(self._right)
        """The number of coefficients for each output."""

    def compute_scores(self, coefficients: np.ndarray) -> np.ndarray:
        """The scores, `(l, n)`."""
        tensor = coefficients.astype(self._left.dtype).reshape(len(self._left), -1, len(self._right))
        if has_many_outputs(tensor.shape[1], len(self._left)):
            matrix = tensor.swapaxes(0, 1).reshape(-1, self.coefficient_count)  # (l, i * j)
            return matrix @ compute_khatri_rao(self._left, self._right)
        matrix = tensor.reshape(len(self._left), -1)  # (i, l * j)
        partial = (matrix.T @ self._left).reshape(-1, *self._right.shape)  # (l, j, n)
        return np.einsum("ljn,jn->ln", partial, self._right)

    def compute_gradient(self, cotangent: np.ndarray) -> np.ndarray:
        """The gradient in the coefficients, from a cotangent `(l, n)` of the scores."""
        cotangent = cotangent.astype(self._left.dtype)
        if has_many_outputs(len(cotangent), len(self._left)):
            gradient = cotangent @ compute_khatri_rao(self._left, self._right).T  # (l, i * j)
            return gradient.reshape(len(cotangent), len(self._left), -1).swapaxes(0, 1).ravel()
        products = compute_khatri_rao(cotangent, self._right)  # (l * j, n)
        return (self._left @ products.T).ravel()

    def compute_center(self, coefficients: np.ndarray) -> np.ndarray:
        """The tensor `(i, l, j)` that gives the same scores from the environments before whitening."""
        tensor = coefficients.reshape(len(self._left), -1, len(self._right))
        return np.einsum("ia,alb,jb->ilj", self._left_whitener, tensor, self._right_whitener, optimize=True)


def fit_center(left_env: np.ndarray, right_env: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Fit a center by approximate ridge regression.

    Args:
        left_env: `(i, n)`.
        right_env: `(j, n)`.
        scores: `(l, n)`: the regression targets.
        weights: `(n,)`.

    Returns:
        The center, `(i, l, j)`.
    """
    whitened = WhitenedEnvironments((left_env, right_env), weights, _CENTER_WHITENING_FLOOR, left_env.dtype)

    def apply_normal_matrix(coefficients: np.ndarray) -> np.ndarray:
        return whitened.compute_gradient(whitened.compute_scores(coefficients) * weights) + _CENTER_RIDGE * coefficients

    size = whitened.coefficient_count * len(scores)
    normal_matrix = LinearOperator((size, size), apply_normal_matrix, dtype=left_env.dtype)
    coefficients, _ = cg(normal_matrix, whitened.compute_gradient(scores * weights), maxiter=_CENTER_CG_ITERATIONS)
    return whitened.compute_center(coefficients)


def create_open_bond_vector(bond_dim: int, dtype: np.dtype) -> np.ndarray:
    """The first basis vector `(bond_dim,)`, with tiny other entries so that `create_noisy_product` adds noise there."""
    vector = np.full(bond_dim, _OPEN_BOND_ENTRY, dtype)
    vector[0] = 1
    return vector


def create_noisy_product(rng: np.random.Generator, *vectors: np.ndarray) -> np.ndarray:
    """The outer product `(a, b, c)` of three unit vectors, plus a little noise where none of them is exactly zero."""
    is_used = np.einsum("a,b,c->abc", *(vector != 0 for vector in vectors))
    largest_dim = max(is_used.sum(axis).max() for axis in range(3))
    noise = _NOISE_SCALE * rng.normal(size=is_used.shape) * is_used / np.sqrt(largest_dim)
    product = np.einsum("a,b,c->abc", *vectors)
    return (product + noise).astype(vectors[0].dtype)
