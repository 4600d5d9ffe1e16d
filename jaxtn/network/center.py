"""The center of an MPS or a TTN, with the environments of its two sides."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxtn.numerics.products import compute_gram, compute_inner_product, compute_khatri_rao, dot, sum_outer_products
from jaxtn.optimization.bond_inputs import CentreInputs, Readout, has_many_outputs
from jaxtn.optimization.kfac import KroneckerFactors, compute_label_covariance
from jaxtn.optimization.step_length import CENTER_STEP_SCALE


class Center(NamedTuple):
    """The center tensor between its environments. A `cotangent` is one of the scores, `(l, n)`.

    Attributes:
        tensor: `(left, l, right)`.
        left_env: `(left, n)`.
        right_env: `(right, n)`.
    """

    tensor: Array
    left_env: Array
    right_env: Array

    def _has_many_outputs(self) -> bool:
        return has_many_outputs(self.tensor.shape[1], len(self.tensor))

    def compute_scores(self) -> Array:
        """The scores, `(l, n)`."""
        matrix = self.tensor.reshape(len(self.tensor), -1)  # (left, l * right)
        return CentreInputs(self.left_env, self.right_env).compute_scores(matrix)

    def compute_cotangents(self, cotangent: Array) -> tuple[Array, Array]:
        """The cotangents of `left_env` and `right_env`."""

        def pull_back(tensor: Array, opposite_env: Array) -> Array:
            if self._has_many_outputs():
                return Readout(tensor, opposite_env).pull_back(cotangent)
            matrix = tensor.reshape(len(tensor), -1)  # (side, l * opposite side)
            return dot(matrix, compute_khatri_rao(cotangent, opposite_env))

        transposed = self.tensor.T
        return pull_back(self.tensor, self.right_env), pull_back(transposed, self.left_env)

    def compute_gradient(self, cotangent: Array) -> Array:
        """The gradient in `tensor`, `(left, l, right)`."""
        if self._has_many_outputs():
            gradient = sum_outer_products(cotangent, compute_khatri_rao(self.left_env, self.right_env))
            return gradient.reshape(len(cotangent), len(self.left_env), -1).swapaxes(0, 1)
        gradient = sum_outer_products(self.left_env, compute_khatri_rao(cotangent, self.right_env))
        return gradient.reshape(self.tensor.shape)

    def compute_factors(self, cotangent: Array) -> KroneckerFactors:
        """The covariances on the three legs of `tensor`."""
        return KroneckerFactors(
            (compute_gram(self.left_env), compute_label_covariance(cotangent)), compute_gram(self.right_env)
        )


def compute_center_step_length(center: Array, fraction: float) -> Array:
    """The center's entry in `Network.compute_step_lengths`, a scalar."""
    return fraction * CENTER_STEP_SCALE * jnp.sqrt(compute_inner_product(center, center))


def count_label_directions(output_count: int, bond_dim: int) -> int:
    """The label leg's dimension in a sweep's environments: see `BlockedSweep.leave_center`."""
    return bond_dim if has_many_outputs(output_count, bond_dim) else output_count


def estimate_center_update_floats(outer_dim: int, output_count: int, bond_dim: int, block_size: int) -> int:
    """The numbers that the update of a center's bond holds, whose merged tensor is `(outer_dim, l * bond_dim)`."""
    return output_count * (14 * outer_dim * bond_dim + block_size * (bond_dim + 8))


def estimate_center_step_floats(output_count: int, bond_dim: int, row_count: int) -> int:
    """The numbers that a minibatch step holds for the center, its optimizer state and the scores."""
    return output_count * (16 * bond_dim**2 + 8 * row_count)
