"""The inputs of a merged tensor: the rest of its network, contracted. The scores are linear in the tensor."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxtn.numerics.arrays import safe_divide
from jaxtn.numerics.products import (
    compute_gram,
    compute_khatri_rao,
    compute_weighted_sum,
    dot,
    materialize_transpose,
    sum_outer_products,
    sum_rows,
)
from jaxtn.runtime.batching import ceil_divide

_MAX_GRAM_COLUMNS = 10_240
"""The pairs of a sample and a label that estimate the Gram matrix of the label's side. More cost time."""
_MIN_OUTPUTS_PER_DIRECTION = 2
"""Beyond this many outputs for each direction of a bond, it is cheaper to contract the label leg last."""


def has_many_outputs(output_count: int, bond_dim: int) -> bool:
    """Whether to contract the label leg last, so that no array has both it and a bond for each sample."""
    return output_count > _MIN_OUTPUTS_PER_DIRECTION * bond_dim


class Readout(NamedTuple):
    """The center and the far side of the network: each sample's linear map from the near bond to the scores.

    Attributes:
        center: `(k, l, j)`.
        far: `(j, n)`, or `(block, j, n)` in blocks.
    """

    center: Array
    far: Array

    def get_matrix(self) -> Array:
        """The center as `(l, k * j)`."""
        return self.center.swapaxes(0, 1).reshape(self.center.shape[1], -1)

    def compute_scores(self, near: Array) -> Array:
        """`(k, n) -> (l, n)`."""
        return dot(self.get_matrix(), compute_khatri_rao(near, self.far))

    def pull_back(self, cotangent: Array) -> Array:
        """`(l, n) -> (k, n)`: from a cotangent of the scores to one of the near bond."""
        products = dot(materialize_transpose(self.get_matrix()), cotangent)
        return compute_weighted_sum(self.far, products.reshape(-1, *self.far.shape), 1)


class BondInputs(NamedTuple):
    """The inputs of a merged tensor that does not hold the label leg.

    ::

        outer --a-- [ merged ] --i-- labelled --l
                         |s
                        side

    Attributes:
        outer: `(a, n)`.
        side: `(s, n)`.
        labelled: `(i, l, n)`.
    """

    outer: Array
    side: Array
    labelled: Array

    def contract_to_inner_bond(self, merged: Array) -> Array:
        """`(i, n)`: the merged tensor `(a, s * i)`, contracted with `outer` and `side`."""
        columns = dot(materialize_transpose(merged), self.outer)
        return compute_weighted_sum(self.side, columns.reshape(len(self.side), len(self.labelled), -1))

    def compute_scores(self, merged: Array) -> Array:
        return compute_weighted_sum(self.contract_to_inner_bond(merged), self.labelled)

    def pull_back_to_columns(self, cotangent: Array) -> Array:
        """`(l, n) -> (s * i, n)`: from a cotangent of the scores to one of the merged tensor's columns."""
        return compute_khatri_rao(self.side, compute_weighted_sum(cotangent, self.labelled, 1))

    def compute_column_gram(self, hessian_diagonal: Array) -> Array:
        stride = ceil_divide(hessian_diagonal.size, _MAX_GRAM_COLUMNS)
        weighted = jnp.sqrt(hessian_diagonal[None, :, ::stride]) * self.labelled[..., ::stride]
        columns = self.side[:, None, None, ::stride] * weighted[None]  # (s, i, l, n)
        columns = columns.reshape(len(self.side) * len(self.labelled), -1)
        return stride * sum_outer_products(columns, columns)


class CentreInputs(NamedTuple):
    """The inputs of a merged tensor that holds the label leg itself.

    ::

        outer --a-- [ merged ] --j-- far
                         |l

    Attributes:
        outer: `(a, n)`.
        far: `(j, n)`.
    """

    outer: Array
    far: Array

    def compute_scores(self, merged: Array) -> Array:
        output_count = merged.shape[1] // len(self.far)
        if has_many_outputs(output_count, len(merged)):
            return Readout(merged.reshape(len(merged), output_count, -1), self.far).compute_scores(self.outer)
        columns = dot(materialize_transpose(merged), self.outer)
        columns = columns.reshape(output_count, *self.far.shape)  # (l, j, n)
        return compute_weighted_sum(self.far, columns, 1)

    def pull_back_to_columns(self, cotangent: Array) -> Array:
        return compute_khatri_rao(cotangent, self.far)

    def compute_column_gram(self, hessian_diagonal: Array) -> Array:
        """`(l, j, j)`: the diagonal blocks. The labels do not interact."""
        far_gram = sum_outer_products(self.far * sum_rows(hessian_diagonal)[None], self.far)
        label_weights = safe_divide(hessian_diagonal.sum(1), hessian_diagonal.sum())
        return label_weights[:, None, None] * far_gram[None]


Inputs = BondInputs | CentreInputs


class ReadoutInputs(NamedTuple):
    """Inputs whose label leg is the center's near bond, which `readout` maps to the scores.

    ::

        outer --a-- [ merged ] --i-- labelled --k-- center --j-- far
                         |s                            |l
                        side
    """

    inputs: Inputs
    readout: Readout

    @property
    def outer(self) -> Array:
        return self.inputs.outer

    def compute_scores(self, merged: Array) -> Array:
        return self.readout.compute_scores(self.inputs.compute_scores(merged))

    def pull_back_to_columns(self, cotangent: Array) -> Array:
        return self.inputs.pull_back_to_columns(self.readout.pull_back(cotangent))

    def compute_column_gram(self, hessian_diagonal: Array) -> Array:
        """An unbiased estimate, from one sum over the labels with random signs for each sample (Hutchinson, 1989)."""
        signs = jax.random.rademacher(jax.random.key(0), hessian_diagonal.shape, hessian_diagonal.dtype)
        return compute_gram(self.pull_back_to_columns(signs * jnp.sqrt(hessian_diagonal)))


ScoreInputs = Inputs | ReadoutInputs
