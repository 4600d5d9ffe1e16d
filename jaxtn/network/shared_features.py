"""The optional interface for the features that a network's outputs share."""

from __future__ import annotations

import abc

import numpy as np
from jax import Array


class SupportsSharedFeatures(abc.ABC):
    """A network that exposes the vectors on its bonds."""

    @abc.abstractmethod
    def compute_shared_features(self, phi: Array, index: int | None) -> Array:
        """Compute the vectors on some bonds.

        Args:
            phi: Product states, `(site, s, n)`.
            index: A site of an MPS, or a layer of a TTN. None selects the two bonds of the center.

        Returns:
            `(feature, n)`, padding included.
        """

    @abc.abstractmethod
    def get_used_feature_mask(self, index: int | None) -> np.ndarray:
        """A mask `(feature,)` of the results of `compute_shared_features` that are not padding. Runs on the host.

        Raises:
            ValueError: `index` is out of range.
        """
