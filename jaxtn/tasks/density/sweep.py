"""A Born machine's sweep: the network's own, on rows whose missing cells have just been sampled."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxtn.network.base import LoopFreeNetwork
from jaxtn.numerics.arrays import select_tree
from jaxtn.numerics.products import einsum
from jaxtn.optimization.sweep_settings import SweepInfo, SweepSettings
from jaxtn.optimization.targets import Targets
from jaxtn.runtime.keys import create_key
from jaxtn.tasks.density.machine import BornMachine


def sweep_born_machine(
    machine: BornMachine, x: Array, targets: Targets, settings: SweepSettings, first_block: Array, marginalize: bool
) -> tuple[LoopFreeNetwork, SweepInfo]:
    """Sweep over rows in blocks. Every bond reports the exact loss at the sweep's end.

    Sampling the missing cells from the model gives, on average, the gradient of the likelihood of the known
    ones (stochastic EM). A bond update then needs no matrix for each row. It sees neither the other values of
    those cells nor the uniform mass, so a sweep that lowers the exact likelihood is undone.
    """
    initial_network = machine.network
    x = x.astype(targets.weights.dtype)
    completed_x = x
    if marginalize:
        device_index = lax.axis_index(targets.axes) if targets.axes else 0
        keys = jax.random.split(jax.random.fold_in(create_key(first_block), device_index), len(x))
        completed_x = lax.map(lambda block: machine.sample_missing(*block), (keys, x, targets.values.swapaxes(1, 2)))
    network, info = initial_network.sweep(lax.map(machine.embedding, completed_x), targets, settings, first_block)

    def compute_loss(network: LoopFreeNetwork) -> Array:
        log_joint = lax.map(
            lambda block: machine._replace(network=network).compute_log_joint(block, has_missing=marginalize), x
        )
        return -targets.sum_over_devices(einsum("bnl,bln->", log_joint, targets.values * targets.weights[:, None]))

    both_networks = jax.tree.map(lambda *pair: jnp.stack(pair), initial_network, network)
    initial_loss, loss = lax.map(compute_loss, both_networks)
    initial_bonds = initial_network.bond_dims()
    is_undone = (loss > initial_loss) & ~settings.requires_truncation(initial_bonds.max())
    info = info._replace(loss=jnp.full_like(info.loss, loss))
    undone_info = SweepInfo(
        jnp.full_like(info.loss, initial_loss), initial_bonds, 0 * info.truncation_error, info.failed
    )
    return select_tree(is_undone, (initial_network, undone_info), (network, info))
