"""The optional interface for Born machines."""

from __future__ import annotations

import abc
from typing import ClassVar, Protocol, Self

import numpy as np
from jax import Array


class SiteSampler(Protocol):
    """Samples each outcome from its unnormalized reduced density matrix, during ancestral sampling."""

    def site(self, site: Array, density: Array) -> tuple[Array, Array]:
        """The outcome `(n,)` at the index `site`, and its features `(n, s)`, from `density` `(n, s, s)`."""

    def label(self, density: Array) -> Array:
        """The label as a one-hot vector `(n, l)`, from `density` `(n, l, l)`."""


class SupportsBornQueries(abc.ABC):
    """A network that can sum over its sites exactly.

    Its `operators` are `(site, n, s, s)`: for each site and row, the matrix between the bra and the ket.
    """

    density_damping: ClassVar[float] = 0.01
    """The `damping` of a density fit's sweeps."""

    def reorder_columns(self, order: np.ndarray, dependence: np.ndarray) -> np.ndarray:
        """Adapt a column order to this network. Runs on the host.

        Args:
            order: `(site,)`: an order that suits an MPS.
            dependence: `(site, site)`: the pairwise dependence of the columns.

        Returns:
            A permutation of `order`.
        """
        return order

    @abc.abstractmethod
    def initialize_product_state(
        self, sites: np.ndarray, label: np.ndarray, positions: np.ndarray, max_bond: int, rng: np.random.Generator
    ) -> Self:
        """Create a product state, with a little noise that lets the bonds grow. Runs on the host.

        Args:
            sites: `(site, s)`: a unit vector for each site.
            label: `(l,)`: a unit vector for the label leg.
            positions: `(site, 2)`: the row and the column of each site.
            max_bond: The largest bond dimension.
            rng: The source of the noise.

        Returns:
            The network.
        """

    @abc.abstractmethod
    def compute_amplitudes(self, phi: Array) -> tuple[Array, Array]:
        """Compute the scores without overflow or underflow, for any number of sites.

        Args:
            phi: Product states, `(site, s, n)`.

        Returns:
            Rescaled scores `(l, n)`, and the log `(n,)` of the factor that multiplies them.
        """

    @abc.abstractmethod
    def contract_expectation(self, operators: Array) -> tuple[Array, Array]:
        """Compute `<W|operators|W>` for each label.

        Args:
            operators: `(site, n, s, s)`.

        Returns:
            Rescaled values `(n, l)`, and the log `(n,)` of the factor that multiplies them.
        """

    @abc.abstractmethod
    def sample_sites(
        self, operators: Array, label_mask: Array, sampler: SiteSampler, row_count: int
    ) -> tuple[Array, Array]:
        """Sample every site and the label, by ancestral sampling.

        Args:
            operators: `(site, n, s, s)`, where `n` is 1 or `row_count`.
            label_mask: `(n, l)`: the allowed labels.
            sampler: Samples each outcome.
            row_count: The number of samples.

        Returns:
            Outcomes `(site, row_count)` and one-hot labels `(row_count, l)`.
        """

    @abc.abstractmethod
    def estimate_expectation_floats(self) -> int:
        """The approximate number of floats per row in `contract_expectation`, its gradient, or `sample_sites`."""

    @abc.abstractmethod
    def estimate_sampling_floats(self) -> int:
        """The approximate number of floats per row in `sample_sites`, if all rows have the same operators."""
