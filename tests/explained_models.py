"""Untrained models with strong interactions, for the tests of explanations."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from helpers import mark_end_to_end

import jaxtn
from jaxtn.network import UNFITTED, Network


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Ring(Network):
    """A user's network, with only the required methods."""

    cores: jax.Array = UNFITTED
    label_core: jax.Array = UNFITTED

    def initialize(self, data, max_bond):
        cores = 0.3 * data.rng.normal(size=(*data.phi.shape[:2], max_bond, max_bond))
        cores[:, 0] = np.eye(max_bond)
        label_core = 0.1 * data.rng.normal(size=(len(data.scores), max_bond, max_bond))
        return Ring(*jax.device_put((np.float32(cores), np.float32(label_core))))

    def contract(self, phi):
        matrices = jnp.einsum("ksab,ksn->knab", self.cores, phi)
        product, _ = jax.lax.scan(lambda product, matrix: (product @ matrix, None), matrices[0], matrices[1:])
        return jnp.einsum("nab,lba->ln", product, self.label_core)

    def bond_dims(self):
        return np.full(len(self.cores) + 1, self.padded_bond_dim)

    @property
    def padded_bond_dim(self):
        return self.cores.shape[-1]


NETWORK_CASES = [
    jaxtn.MPS(),
    jaxtn.Ensemble(3),
    mark_end_to_end(jaxtn.TTN()),
    mark_end_to_end(jaxtn.MERA()),
    mark_end_to_end(jaxtn.MERA(layers=2)),
    mark_end_to_end(jaxtn.PEPS()),
    mark_end_to_end(jaxtn.PEPS(patch=3)),
    mark_end_to_end(jaxtn.Ensemble(2, jaxtn.TTN)),
    mark_end_to_end(Ring()),
]
COLUMN_ORDER = np.random.default_rng(0).permutation(12)
BINARY_X = np.float32(np.random.default_rng(0).random((200, 12)) < np.linspace(0.2, 0.7, 12))
SUBSET_MASKS = np.indices([2] * 12).reshape(12, -1).T.astype(bool)


def make_perturbed_classifier(network, x=BINARY_X, **settings):
    """A classifier of three classes, with noise on its weights, a permuted layout and a calibrated head."""
    settings = {"layout": jaxtn.Table(COLUMN_ORDER), "features": jaxtn.Legendre(3), "max_bond": 3} | settings
    model = jaxtn.init_classifier(x, np.arange(len(x)) % 3, network=network, energy=4.0, **settings)
    rng = np.random.default_rng(0)
    network = jax.tree.map(lambda leaf: np.float32(np.asarray(leaf) + 0.1 * rng.normal(size=leaf.shape)), model.network)
    head = dataclasses.replace(model.head, inverse_temperature=np.float32(1.7))
    return jax.device_put(dataclasses.replace(model, network=network, head=head))
