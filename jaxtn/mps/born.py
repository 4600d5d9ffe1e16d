"""An MPS as a Born machine: operators between its bra and its ket. Here the sample is the first axis."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxtn.network.born_queries import SiteSampler
from jaxtn.numerics.normalization import normalize_columns, normalize_trace
from jaxtn.numerics.products import compute_quadratic_form, einsum


def _absorb_operator(env: Array, core: Array, operator: Array) -> tuple[Array, Array]:
    """Move a matrix environment `(n, o, o)` over one site. Returns it at unit trace, and its log trace `(n,)`."""
    ket = einsum("nop,ptj->notj", env, core)
    bra = einsum("nst,sio->ntio", operator, core.transpose(1, 2, 0))
    return normalize_trace(einsum("ntio,notj->nij", bra, ket))


def _split_operators(operators: Array) -> tuple[Array, Array]:
    """The operators `(depth, n, s, s)` of the left and the right arm, arranged as in `arm_features`."""
    depth = (len(operators) + 1) // 2
    constant_site = jnp.zeros_like(operators[: len(operators) % 2]).at[..., 0, 0].set(1)
    left_operators = operators[:depth]
    right_operators = jnp.concatenate([operators[depth:], constant_site])[::-1]
    return left_operators, right_operators


def _create_boundary_env(arms: Array, row_count: int) -> Array:
    """The projector onto the first bond direction, `(n, o, o)`."""
    bond_dim = arms.shape[-1]
    return jnp.zeros((row_count, bond_dim, bond_dim), arms.dtype).at[:, 0, 0].set(1)


def contract_expectation(arms: Array, center: Array, operators: Array) -> tuple[Array, Array]:
    """Compute `<W|operators|W>` for each label.

    Args:
        arms: `(2, depth, o, s, i)`.
        center: `(left, l, right)`.
        operators: `(site, n, s, s)`.

    Returns:
        Rescaled values `(n, l)`, and the log `(n,)` of the factor that multiplies them.
    """

    def contract_arm(arm: tuple[Array, Array]) -> tuple[Array, Array]:
        absorb_site = jax.checkpoint(lambda env, site: _absorb_operator(env, *site))
        return lax.scan(absorb_site, _create_boundary_env(arms, operators.shape[1]), arm)

    arm_operators = jnp.stack(_split_operators(operators))
    (left_env, right_env), log_scales = lax.map(contract_arm, (arms, arm_operators))
    ket = einsum("nia,ilj->nalj", left_env, center)
    ket = einsum("nalj,njb->nalb", ket, right_env)
    return einsum("nalb,alb->nl", ket, center), log_scales.sum((0, 1))


def sample_sites(
    arms: Array, center: Array, operators: Array, label_mask: Array, sampler: SiteSampler, row_count: int
) -> tuple[Array, Array]:
    """Ancestral sampling from left to right.

    Unsampled sites are marginalized into `right_env` `(n, bond, bond)`; sampled sites are contracted into `left_env`
    `(bond, n)`.

    Args:
        arms: `(2, depth, o, s, i)`.
        center: `(left, l, right)`.
        operators: `(site, n, s, s)`, where `n` is 1 or `row_count`.
        label_mask: `(n, l)`: the allowed labels.
        sampler: Samples each outcome.
        row_count: The number of samples.

    Returns:
        Outcomes `(site, row_count)` and one-hot labels `(row_count, l)`.
    """
    site_count = len(operators)
    depth = arms.shape[1]
    left_operators, right_operators = _split_operators(operators)
    flipped_arms = arms.transpose(0, 1, 4, 3, 2)  # (2, depth, i, s, o)

    def marginalize_site(right_env: Array, site: tuple[Array, Array]) -> tuple[Array, Array]:
        next_env, _ = _absorb_operator(right_env, *site)
        return next_env, right_env

    def project_outcome(amplitudes: Array, features: Array) -> Array:
        """The next `left_env`, from `amplitudes` `(n, s, bond)` and the outcome's `features` `(n, s)`."""
        left_env, _ = normalize_columns(einsum("nsi,ns->in", amplitudes, features))
        return left_env

    def sample_site(left_env: Array, site: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        core, right_env, site_index = site
        amplitudes = einsum("on,osi->nsi", left_env, core)
        site_index = jnp.minimum(site_index, site_count - 1)  # An odd chain's constant site has no index of its own.
        outcome, features = sampler.site(site_index, compute_quadratic_form(amplitudes, right_env))
        return project_outcome(amplitudes, features), outcome

    # Marginalize from right to left, and store the right environment of each site.
    right_env = _create_boundary_env(arms, len(label_mask))
    center_env, right_arm_envs = lax.scan(marginalize_site, right_env, (arms[1], right_operators))
    label_operator = label_mask[:, None] * jnp.eye(label_mask.shape[1], dtype=label_mask.dtype)[None]
    right_env, _ = _absorb_operator(center_env, center.T, label_operator)
    _, left_arm_envs = lax.scan(marginalize_site, right_env, (flipped_arms[0], left_operators), reverse=True)

    # Sample the left arm, the label, and the right arm.
    left_env = _create_boundary_env(arms, row_count)[:, 0].T
    left_env, left_outcomes = lax.scan(sample_site, left_env, (arms[0], left_arm_envs, jnp.arange(depth)))
    amplitudes = einsum("in,ilj->nlj", left_env, center)
    label = sampler.label(compute_quadratic_form(amplitudes, center_env))
    left_env = project_outcome(amplitudes, label)
    right_sites = (flipped_arms[1], right_arm_envs, 2 * depth - 1 - jnp.arange(depth))
    _, right_outcomes = lax.scan(sample_site, left_env, right_sites, reverse=True)
    return jnp.concatenate([left_outcomes, right_outcomes[::-1]])[:site_count], label
