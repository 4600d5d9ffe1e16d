"""The two-site sweep: merge, optimize, split, advance (arXiv:1605.05775).

The label stays on the center, and each arm is swept from the center outward::

    env -- A ---- A -- label_env -- l
           |      |
          phi    phi
         (j-1)   (j)

`label_env` is everything inward of site j, contracted. It is the only environment with a label
leg, and it is carried along rather than stored. With many outputs, that leg is the center's bond instead:
see `BlockedSweep.leave_center`. The second arm is the mirror image of the first.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxtn.mps.arm import Arm, Environments
from jaxtn.mps.bond import ArmBond
from jaxtn.mps.contraction import arrange_in_site_order, orthogonalize_arm, reshape_to_matrix
from jaxtn.numerics.decompositions import complete_isometry, compute_isometry_scale
from jaxtn.numerics.products import compute_khatri_rao, dot
from jaxtn.optimization.blocked_sweep import BlockedSweep, BondResult
from jaxtn.optimization.bond_inputs import Inputs
from jaxtn.optimization.bond_update import BondPair
from jaxtn.optimization.sweep_settings import SweepInfo, SweepSettings
from jaxtn.optimization.targets import Targets
from jaxtn.runtime.batching import RowIndex

if TYPE_CHECKING:
    from jaxtn.mps.network import MPS

Chain = TypeVar("Chain", bound="MPS")

_CONSTANT_SITE_VARIANCE = 0.01
"""A site counts as constant below this fraction of the sites' mean variance."""


def sweep(
    network: Chain, phi: Array, targets: Targets, settings: SweepSettings, first_block: Array
) -> tuple[Chain, SweepInfo]:
    """Sweep both arms of a chain in canonical form."""
    arms = network.arms
    center = network.centre
    data = BlockedSweep(targets, settings, first_block)
    is_constant = _find_constant_sites(phi[0], targets.select(RowIndex(0)).normalize_weights())
    if center.shape[1] == 1:  # The center's two bonds would limit each other, so one gets directions of zero weight.
        completed = complete_isometry(reshape_to_matrix(arms[1, -1]), settings.max_bond)
        arms = arms.at[1, -1].set(completed.reshape(arms.shape[2:]))

    def sweep_side(chain: tuple[Array, Array, Array], side: Array) -> tuple[tuple[Array, Array, Array], SweepInfo]:
        near_cores, center, far_cores = chain
        near_arm = Arm.from_cores(near_cores, phi, side, data.loss.rescale)
        far_arm = Arm.from_cores(far_cores, phi, 1 - side, data.loss.rescale)
        near_cores, center, info = _sweep_arm(near_arm, center, far_arm, data, is_constant[side])
        return (far_cores, center.T, near_cores), info

    chain = arms[0], data.rescale_center(center), arms[1]
    (left_cores, center, right_cores), arm_info = lax.scan(sweep_side, chain, jnp.arange(2))
    network = dataclasses.replace(network, arms=jnp.stack([left_cores, right_cores]), centre=center)
    info = jax.tree.map(lambda field: arrange_in_site_order(field, network.sites), arm_info)
    final_loss = arm_info.loss[1, 0]  # In an odd chain it belongs to the constant site, which `info` omits.
    return network, info._replace(loss=info.loss.at[-1].set(final_loss))


class _ArmState(NamedTuple):
    """The sweep of one arm before the update of sites j - 1 and j.

    Attributes:
        active_core: The core of site j, which holds the norm: `(o * s, i)`.
        finished_core: The core of site j + 1, which `label_env` has yet to pass: `(o, s * i)`.
        label_env: `(block, i, l, n)`.
        scores: `(block, l, n)`.
        envs: The environments on the outer side.
        inward_log_scale: The sum of the log scales of all tensors inward of site j.
    """

    active_core: Array
    finished_core: Array
    label_env: Array
    scores: Array
    envs: Environments
    inward_log_scale: Array


def _sweep_arm(
    arm: Arm, center: Array, far_arm: Arm, data: BlockedSweep, is_constant: Array
) -> tuple[Array, Array, SweepInfo]:
    """Update the center's bond and then each bond outward, and move the norm back to the center."""
    depth, size, local_dim, _ = arm.cores.shape
    log_scales = _compute_log_scales(arm)
    outward_log_scales = jnp.cumsum(log_scales) - log_scales
    far_log_scale = _compute_log_scales(far_arm).sum()
    far_env = far_arm.compute_center_environment()
    envs = Environments.from_arm(arm, data.settings.stride).load_segment(arm, depth - 1)

    def update_sites(state: _ArmState, j: Array) -> tuple[_ArmState, tuple[Array, SweepInfo]]:
        # Merge sites j - 1 and j.
        envs = state.envs.load_segment(arm, j - 1)
        log_scale = outward_log_scales[j - 1] + state.inward_log_scale
        pair = BondPair(reshape_to_matrix(arm.cores[j - 1]), state.active_core.reshape(size, -1), log_scale)
        finished_core = state.finished_core.reshape(size, local_dim, size).swapaxes(0, 1)
        bond = ArmBond(j, pair.merge(), finished_core, arm, envs)

        # Measure the curvature on some samples, and the gradient on all.
        sample = arm_data.sample_curvature(pair, functools.partial(bond.compute_inputs, state.label_env), j)
        label_env, measurement = bond.advance_and_measure(
            state.label_env, state.scores, arm_data.create_sketch(sample), arm_data
        )

        # Optimize the merged tensor, and split it.
        get_inputs = functools.partial(bond.get_inputs, label_env)
        compute_scores = functools.partial(bond.compute_scores, label_env)
        result = arm_data.optimize_and_split(pair, sample, measurement, get_inputs, compute_scores, is_constant[j - 1])

        # Advance to the next bond.
        inward_log_scale = state.inward_log_scale + result.inner_log_scale
        state = _ArmState(result.outer, result.inner, label_env, result.scores, envs, inward_log_scale)
        return state, (result.inner, result.info)

    center_pair = BondPair(
        reshape_to_matrix(arm.cores[-1]), center.reshape(size, -1), far_log_scale + outward_log_scales[-1]
    )
    at_center = _update_center(center_pair, arm, envs, far_env, data, is_constant[-1])
    arm_data, label_env = data.leave_center(at_center.inner.reshape(center.shape), far_env)
    identity_core = jnp.eye(size, local_dim * size, dtype=center.dtype)
    state = _ArmState(
        active_core=at_center.outer,
        finished_core=jnp.where(at_center.inner.any(1)[:, None], identity_core, 0),
        label_env=label_env,
        scores=at_center.scores,
        envs=envs,
        inward_log_scale=far_log_scale + at_center.inner_log_scale,
    )
    state, outputs = lax.scan(update_sites, state, jnp.arange(1, depth), reverse=True)
    inner_cores, infos = outputs

    cores = jnp.concatenate([state.active_core.reshape(1, size, -1), inner_cores]).reshape(arm.cores.shape)
    cores, remainder = orthogonalize_arm(cores)
    center = dot(remainder, at_center.inner).reshape(center.shape)
    return cores, center, jax.tree.map(jnp.append, infos, at_center.info)


def _update_center(
    pair: BondPair, arm: Arm, envs: Environments, far_env: Array, data: BlockedSweep, widen: Array
) -> BondResult:
    """Update the bond between the center and the arm."""
    last_site = len(arm.cores) - 1

    def get_inputs(rows: RowIndex) -> Inputs:
        outer = compute_khatri_rao(envs.get_environment(rows, last_site), arm.get_features(rows, last_site))
        return data.create_center_inputs(rows, outer, far_env)

    return data.update_bond(pair, get_inputs, None, last_site + 1, widen)


def _compute_log_scales(arm: Arm) -> Array:
    return jnp.log(compute_isometry_scale(reshape_to_matrix(arm.cores)))


def _find_constant_sites(phi: Array, targets: Targets) -> Array:
    """`(2, depth)`: the sites that hardly vary, and have others that do further out.

    The two bonds of such a site limit each other, so neither could grow. The split there is widened.
    """
    mean = targets.sum_over_devices(dot(phi, targets.weights))
    mean_square = targets.sum_over_devices(dot(phi**2, targets.weights))
    variance = (mean_square - mean**2)[:, 1:].sum(1)
    varies = variance > _CONSTANT_SITE_VARIANCE * variance.mean()
    varies = jnp.pad(varies, (0, len(phi) % 2)).reshape(2, -1)
    varies = varies.at[1].set(varies[1, ::-1])
    return ~varies & (jnp.cumsum(varies, 1) > 0)
