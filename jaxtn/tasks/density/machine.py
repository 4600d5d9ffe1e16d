"""The exact queries of a Born machine, on encoded rows. They are independent of the network's topology.

A row's probability is `(1 - uniform_mass) |W · Φ(x)|² / Z`, plus `uniform_mass` distributed uniformly over all rows.
`allowed` `(n, l)` masks the labels that each row may have.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import xlogy

from jaxtn.embeddings.density import DensityEmbedding, EmbeddedRows, Outcomes
from jaxtn.network.base import LoopFreeNetwork
from jaxtn.numerics.arrays import HostOrDeviceArray, pad_to, safe_divide
from jaxtn.numerics.products import einsum, sum_rows
from jaxtn.runtime.backend import get_backend_profile
from jaxtn.runtime.batching import map_row_blocks

Result = TypeVar("Result")

_MIN_WEIGHT = 1e-30
"""Keeps the logarithm of a probability finite in float32."""
_INFORMATION_INTERVAL_COUNT = 64
"""The outcomes of a continuous site in the mutual information. Each costs one contraction for each site."""
_SAMPLING_BLOCK_FLOATS = 2**25
"""The floats in a block of samples. Each block has its own key, so this is the same on every backend."""


class BornMachine(NamedTuple):
    """A density model's arrays alone, so that models with other labels reuse its compiled code."""

    network: LoopFreeNetwork
    embedding: DensityEmbedding
    uniform_mass: Array
    uncertainty_scale: Array | None = None

    def _map_blocks(
        self, function: Callable[..., Result], *arrays: HostOrDeviceArray, outcome_count: int = 0
    ) -> Result:
        """Apply `function` to blocks of rows that fit into memory: marginalization needs a matrix on every bond."""
        site_count, local_dim = self.embedding.basis.shape[:2]
        floats_per_site = 3 * local_dim**2 + (local_dim + 3) * outcome_count
        floats_per_row = self.network.estimate_expectation_floats() + site_count * floats_per_site
        block_size = max(get_backend_profile().query_floats // floats_per_row, 1)
        return map_row_blocks(function, block_size, *arrays)

    def _create_identity_operators(self) -> Array:
        """`(site, 1, s, s)`: the operators that marginalize a cell. They are zero on padded features."""
        feature_mask = self.embedding.basis.any(2).astype(self.embedding.basis.dtype)
        return feature_mask[:, None, None] * jnp.eye(feature_mask.shape[1], dtype=feature_mask.dtype)[None, None]

    def _create_operators(self, embedded: EmbeddedRows) -> Array:
        """`(site, n, s, s)`: the identity for a marginalized cell, and the outer product of its features otherwise."""
        phi = embedded.phi.swapaxes(1, 2)
        mask = embedded.marginalize_mask[..., None, None]
        return jnp.where(mask, self._create_identity_operators(), phi[..., None] * phi[..., None, :])

    def _allow_all_labels(self) -> Array:
        """`(1, l)`: the mask that allows every label."""
        return jnp.ones_like(self.uniform_mass)[None]

    def _compute_log_expectation(self, operators: Array, allowed: Array) -> Array:
        """`(n,)`: the log of the unnormalized expectation of `operators`, summed over the allowed labels."""
        weights, log_scale = self.network.contract_expectation(operators)
        total_weight = einsum("nl,nl->n", weights, allowed)
        return jnp.log(jnp.maximum(total_weight, _MIN_WEIGHT)) + log_scale

    def _compute_log_normalizer(self) -> Array:
        """The log of `(1 - uniform_mass) / Z`."""
        log_born_mass = jnp.log1p(-self.uniform_mass.sum())
        log_partition = self._compute_log_expectation(self._create_identity_operators(), self._allow_all_labels())
        return log_born_mass - log_partition[0]

    def _compute_responsibility(self, log_born: Array, embedded: EmbeddedRows, allowed: Array) -> Array:
        """`(n,)`: the posterior probability of the Born component, as opposed to the uniform component."""
        log_ratio = log_born - embedded.log_uniform
        allowed_uniform_mass = einsum("nl,l->n", allowed, self.uniform_mass)
        return jax.nn.sigmoid(log_ratio - jnp.log(allowed_uniform_mass))

    def _compute_log_squared_amplitudes(self, x: Array) -> Array:
        """`(n, l)`: the unnormalized log probabilities of complete rows, with a vector on every bond."""
        amplitudes, log_scale = self.network.compute_amplitudes(self.embedding(x))
        return jnp.log(amplitudes.T**2 + _MIN_WEIGHT) + 2 * log_scale[:, None]

    def _compute_log_marginal_weights(self, x: Array) -> Array:
        """`(n, l)`: the unnormalized log probabilities of incomplete rows, with a matrix on every bond."""
        operators = self._create_operators(self.embedding.embed_rows(x))
        weights, log_scale = self.network.contract_expectation(operators)
        return jnp.log(jnp.maximum(weights, _MIN_WEIGHT)) + log_scale[:, None]

    def compute_log_joint(self, x: Array, *, has_missing: bool) -> Array:
        """`(n, l)`: log p(x, label). If `has_missing` is False, no cell may be missing or unseen."""

        def marginalize_block(x: Array, log_weights: Array, is_incomplete: Array) -> Array:
            mask = is_incomplete[:, None]
            marginalized = lax.cond(is_incomplete.any(), self._compute_log_marginal_weights, lambda _: log_weights, x)
            return jnp.where(mask, marginalized, log_weights)

        embedded = self.embedding.embed_rows(x)
        log_weights = self._compute_log_squared_amplitudes(x)
        if has_missing:
            is_incomplete = embedded.marginalize_mask.any(0)
            order = jnp.argsort(is_incomplete)  # Incomplete rows are contiguous, so that most blocks are skipped.
            sorted_arrays = (jnp.asarray(x)[order], log_weights[order], is_incomplete[order])
            log_weights = self._map_blocks(marginalize_block, *sorted_arrays)[jnp.argsort(order)]
        log_uniform = embedded.log_uniform[:, None] + jnp.log(self.uniform_mass)[None]
        log_born = log_weights + self._compute_log_normalizer()
        return jnp.logaddexp(log_born, log_uniform) + embedded.log_factor[:, None]

    def _compute_born_conditionals(self, operators: Array, allowed: Array, outcomes: Outcomes) -> tuple[Array, Array]:
        """The log expectation `(n,)`, and the Born probabilities `(site, n, k)` of each marginalized site's outcomes.

        The gradient with respect to a site's operator is proportional to its reduced density matrix.
        """
        log_expectation, vjp = jax.vjp(lambda operators: self._compute_log_expectation(operators, allowed), operators)
        (density_matrices,) = vjp(jnp.ones_like(log_expectation))
        weights = einsum("tnsa,tks,tka->tnk", density_matrices, outcomes.features, outcomes.features)
        weights = jnp.maximum(weights, 0)
        return log_expectation, safe_divide(weights, weights.sum(2, keepdims=True))

    def _compute_conditionals(self, x: Array, allowed: Array, log_normalizer: Array) -> Array:
        """`(site, n, k)`: the probabilities of each site's outcomes, given the observed cells of its row."""
        embedded = self.embedding.embed_rows(x)
        outcomes = self.embedding.enumerate_outcomes()
        log_expectation, born = self._compute_born_conditionals(self._create_operators(embedded), allowed, outcomes)
        responsibility = self._compute_responsibility(log_expectation + log_normalizer, embedded, allowed)
        responsibility = responsibility[None, :, None]
        candidates = jnp.where(outcomes.mask, outcomes.scaled, jnp.inf)
        nearest_outcome = jnp.abs(embedded.scaled[..., None] - candidates[:, None]).argmin(2)
        observed = jax.nn.one_hot(nearest_outcome, born.shape[2], dtype=born.dtype)
        mask = embedded.marginalize_mask[..., None]
        mixture = responsibility * born + (1 - responsibility) * outcomes.uniform_probabilities[:, None]
        return jnp.where(mask, mixture, observed)

    def _count_values(self, outcome_count: int) -> int:
        """The length of the marginals, in which groups are expanded to their categories."""
        return max([outcome_count, *(len(groups.group_indices) for groups in self.embedding.category_groups)])

    def get_outcome_values(self) -> Array:
        """`(*shape, k)`: each cell's values, with NaN for padding."""
        outcomes = self.embedding.enumerate_outcomes()
        values = jnp.where(outcomes.mask, self.embedding.invert_scaling(outcomes.scaled), jnp.nan)
        value_count = self._count_values(values.shape[1])
        values = jnp.pad(values, [(0, 0), (0, value_count - values.shape[1])], constant_values=jnp.nan)
        codes = jnp.arange(value_count, dtype=values.dtype)
        for groups in self.embedding.category_groups:
            values = values.at[groups.site].set(jnp.where(codes < len(groups.group_indices), codes, jnp.nan))
        return self.embedding.sites_to_samples(values[:, None])[0]

    def _expand_groups(self, probabilities: Array, x: Array) -> Array:
        """`(site, n, k)`: the probabilities of categories, from those of their groups."""
        value_count = self._count_values(probabilities.shape[2])
        expanded = pad_to(probabilities, (*probabilities.shape[:2], value_count))
        for groups in self.embedding.category_groups:
            codes = self.embedding.layout.samples_to_sites(x)[groups.site]
            observed = codes[:, None] == jnp.arange(len(groups.group_indices), dtype=codes.dtype)[None]
            inferred = probabilities[groups.site][:, groups.group_indices] * groups.probabilities[None]
            by_category = jnp.where(observed.any(1, keepdims=True), observed.astype(inferred.dtype), inferred)
            expanded = expanded.at[groups.site].set(pad_to(by_category, expanded.shape[1:]))
        return expanded

    def compute_marginals(self, x: Array, allowed: Array) -> Array:
        """`(n, *shape, k)`: the probabilities of each cell's values, given the observed cells of its row."""
        log_normalizer = self._compute_log_normalizer()

        def compute_block(x: Array, allowed: Array) -> Array:
            probabilities = self._compute_conditionals(x, allowed, log_normalizer)
            return self.embedding.sites_to_samples(self._expand_groups(probabilities, x))

        outcome_count = self.embedding.enumerate_outcomes().mask.shape[1]
        return self._map_blocks(compute_block, x, allowed, outcome_count=outcome_count)

    def impute(self, x: Array, allowed: Array) -> tuple[Array, Array]:
        """The rows with their missing cells filled, and each cell's uncertainty.

        A discrete cell gets its mode and the probability of the other values. A continuous cell gets its
        mean and its standard deviation, which is calibrated unless the site has atoms. An integer's mean is rounded.
        """
        is_discrete = self.embedding.is_discrete
        values = self.embedding.invert_scaling(self.embedding.enumerate_outcomes().scaled)
        mode_fractions = jnp.ones_like(values)  # The probability of each value, given its outcome.
        for groups in self.embedding.category_groups:
            mode_codes = values[groups.site].astype(jnp.int32)
            mode_fractions = mode_fractions.at[groups.site].set(groups.probabilities[mode_codes])
        log_normalizer = self._compute_log_normalizer()

        def impute_block(x: Array, allowed: Array) -> tuple[Array, Array]:
            probabilities = self._compute_conditionals(x, allowed, log_normalizer)
            probabilities *= mode_fractions[:, None]
            origin = values[:, :1]
            mean = origin + einsum("tnk,tk->tn", probabilities, values - origin)
            squared_deviations = (values[:, None] - mean[..., None]) ** 2
            standard_deviation = jnp.sqrt(einsum("tnk,tnk->tn", probabilities, squared_deviations))
            if self.uncertainty_scale is not None:
                standard_deviation *= jnp.where(self.embedding.is_atomless, self.uncertainty_scale, 1)
            mode = jnp.take_along_axis(values, probabilities.argmax(2), 1)
            mean = jnp.clip(mean, values.min(1, keepdims=True), values.max(1, keepdims=True))  # Against rounding.
            estimate = jnp.where(is_discrete, mode, self.embedding.round_integers(mean))
            uncertainty = jnp.where(is_discrete, 1 - probabilities.max(2), standard_deviation)
            estimate = self.embedding.sites_to_samples(estimate)
            uncertainty = self.embedding.sites_to_samples(uncertainty)
            return jnp.where(jnp.isnan(x), estimate, x), jnp.where(jnp.isnan(x), uncertainty, 0)

        return self._map_blocks(impute_block, x, allowed, outcome_count=values.shape[1])

    def _sample_scaled(
        self, key: Array, embedded: EmbeddedRows, allowed: Array, row_count: int, log_normalizer: Array
    ) -> Array:
        """`(site, row_count)`: scaled values, given one row of evidence for all samples or one for each."""
        outcomes = self.embedding.enumerate_outcomes()
        operators = self._create_operators(embedded)
        site_count = len(outcomes.scaled)
        uniform_samples = jax.random.uniform(key, (2 * site_count + 2, row_count), operators.dtype)
        outcome_uniforms = uniform_samples[:site_count]
        jitter_uniforms = uniform_samples[site_count:-2]
        component_uniforms = uniform_samples[-2]
        label_uniforms = uniform_samples[-1]

        sampler = _InverseTransformSampler(embedded, allowed, outcomes, outcome_uniforms, label_uniforms)
        born_indices, _ = self.network.sample_sites(operators, allowed, sampler, row_count)
        cumulative = jnp.cumsum(outcomes.uniform_probabilities, 1)
        uniform_indices = jax.vmap(jnp.searchsorted)(cumulative, (1 - outcome_uniforms) * cumulative[:, -1:])
        log_born = self._compute_log_expectation(operators, allowed) + log_normalizer
        is_born = component_uniforms < self._compute_responsibility(log_born, embedded, allowed)
        indices = jnp.where(is_born[None], born_indices, uniform_indices)

        starts = jnp.take_along_axis(outcomes.starts, indices, 1, mode="clip")
        widths = jnp.take_along_axis(outcomes.widths, indices, 1, mode="clip")
        sampled = starts + jitter_uniforms * widths
        return jnp.where(embedded.marginalize_mask, sampled, embedded.scaled)

    def sample(self, key: Array, given: Array, allowed: Array, row_count: int) -> Array:
        """`(row_count, *shape)`: independent samples of the missing cells of one row, `given` `(1, *shape)`."""
        embedded = self.embedding.embed_rows(given)
        log_normalizer = self._compute_log_normalizer()
        site_count = len(self.embedding.basis)
        outcome_floats = self.embedding.enumerate_outcomes().features[0].size
        floats_per_row = self.network.estimate_sampling_floats() + 4 * site_count + outcome_floats
        block_size = max(_SAMPLING_BLOCK_FLOATS // floats_per_row, 1)

        def sample_block(row_indices: Array) -> Array:
            block_key = jax.random.fold_in(key, row_indices[0])
            scaled = self._sample_scaled(block_key, embedded, allowed, len(row_indices), log_normalizer)
            return self.embedding.sites_to_samples(self.embedding.invert_scaling(scaled))

        is_missing = jnp.isnan(given)
        samples = map_row_blocks(sample_block, block_size, jnp.arange(row_count))
        return jnp.where(is_missing, samples, given)

    def sample_missing(self, key: Array, x: Array, allowed: Array) -> Array:
        """`x` with every missing or unseen cell sampled once, given the other cells of its row."""
        log_normalizer = self._compute_log_normalizer()
        is_incomplete = self.embedding.embed_rows(x).marginalize_mask.any(0)

        def process_block(x: Array, allowed: Array, is_incomplete: Array, row_indices: Array) -> Array:
            def sample_block(x: Array) -> Array:
                embedded = self.embedding.embed_rows(x)
                block_key = jax.random.fold_in(key, row_indices[0])
                scaled = self._sample_scaled(block_key, embedded, allowed, len(x), log_normalizer)
                mask = self.embedding.sites_to_samples(embedded.marginalize_mask)
                samples = self.embedding.sites_to_samples(self.embedding.invert_scaling(scaled))
                return jnp.where(mask, samples, x)

            return lax.cond(is_incomplete.any(), sample_block, lambda x: x, x)

        order = jnp.argsort(is_incomplete)
        sorted_rows = self._map_blocks(
            process_block, x[order], allowed[order], is_incomplete[order], order, outcome_count=1
        )
        return sorted_rows[jnp.argsort(order)]

    def compute_mutual_information(self) -> Array:
        """`(site, site)`, in nats: the expected KL divergence of one site's conditional from its marginal."""
        outcomes = self.embedding.enumerate_outcomes(_INFORMATION_INTERVAL_COUNT)
        identities = self._create_identity_operators()
        site_count, outcome_count = outcomes.scaled.shape
        all_labels = self._allow_all_labels()
        _, marginals = self._compute_born_conditionals(identities, all_labels, outcomes)

        def compute_block(site_indices: Array, outcome_indices: Array) -> Array:
            """`(n, site)`: each row conditions on one outcome of one site."""
            phi = outcomes.features[site_indices, outcome_indices]
            is_conditioned = jnp.arange(site_count)[:, None] == site_indices[None]
            projectors = phi[:, None] * phi[..., None]
            operators = jnp.where(is_conditioned[..., None, None], projectors[None], identities)
            allowed = jnp.repeat(all_labels, len(site_indices), 0)
            _, conditionals = self._compute_born_conditionals(operators, allowed, outcomes)
            log_marginals = jnp.log(jnp.maximum(marginals, _MIN_WEIGHT))
            divergence = (xlogy(conditionals, conditionals) - conditionals * log_marginals).sum(2)
            outcome_probabilities = marginals[site_indices, 0, outcome_indices]
            return jnp.where(is_conditioned, 0, divergence * outcome_probabilities[None]).T

        site_indices, outcome_indices = np.nonzero(outcomes.mask)
        terms = self._map_blocks(compute_block, site_indices, outcome_indices, outcome_count=outcome_count)
        information = jax.ops.segment_sum(terms, site_indices, site_count)
        return jnp.maximum(information + information.T, 0) / 2


class _InverseTransformSampler(NamedTuple):
    """A `SiteSampler` that consumes uniform samples: `(site, n)` for the outcomes and `(n,)` for the label."""

    embedded: EmbeddedRows
    allowed: Array
    outcomes: Outcomes
    outcome_uniforms: Array
    label_uniforms: Array

    def site(self, site: Array, density: Array) -> tuple[Array, Array]:
        features = self.outcomes.features[site]
        projectors = (features[:, None] * features[..., None]).reshape(len(features), -1)  # (k, s * s)
        weights = einsum("ka,na->kn", projectors, density.reshape(len(density), -1))
        indices = _sample_categorical(weights, self.outcome_uniforms[site])
        mask = self.embedded.marginalize_mask[site][:, None]
        return indices, jnp.where(mask, features[indices], self.embedded.phi[site].T)

    def label(self, density: Array) -> Array:
        weights = jnp.diagonal(density, axis1=1, axis2=2) * self.allowed
        indices = _sample_categorical(weights.T, self.label_uniforms)
        return jax.nn.one_hot(indices, density.shape[1], dtype=density.dtype)


def _sample_categorical(weights: Array, uniform_samples: Array) -> Array:
    """`(n,)`: indices sampled in proportion to `weights` `(k, n)`. An index of weight zero is never sampled."""
    cumulative = lax.cumsum(jnp.maximum(weights, 0))
    thresholds = (1 - uniform_samples[None]) * cumulative[-1:]
    return sum_rows((cumulative < thresholds).astype(weights.dtype)).astype(jnp.int32)
