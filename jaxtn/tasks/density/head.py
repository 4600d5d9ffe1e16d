"""The head of a density."""

from __future__ import annotations

import dataclasses
import math
from typing import ClassVar, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxtn.data.layouts import Layout
from jaxtn.embeddings.density import UNSEEN_CODE, DensityEmbedding
from jaxtn.network.base import Contractible, LoopFreeNetwork, Network
from jaxtn.numerics.products import compute_inner_product, einsum
from jaxtn.optimization.gradient_step import Objective, Settings
from jaxtn.optimization.losses import LocalLoss
from jaxtn.optimization.sweep_settings import SweepInfo, SweepSettings
from jaxtn.optimization.targets import Targets
from jaxtn.runtime.registry import register_type
from jaxtn.tasks.base import ArrayType, Head, encode_one_hot, validate_class_indices
from jaxtn.tasks.density.loss import BornLoss
from jaxtn.tasks.density.machine import BornMachine
from jaxtn.tasks.density.sweep import sweep_born_machine

_DEFAULT_OPTIMIZER = optax.adam(3e-3)


@register_type("Density")
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Density(Head[DensityEmbedding]):
    """The squared scores are probabilities, and the outputs are log p(x, label). Without labels, there is one.

    Attributes:
        uniform_mass: `(l,)`: for each label, the mass that is spread evenly over all rows, so that none is impossible.
        uncertainty_scale: The calibration factor `()` of imputation's standard deviations. None is the same as 1.
    """

    uniform_mass: Array
    uncertainty_scale: Array | None = None

    task_name: ClassVar[str] = "density"
    has_linear_outputs: ClassVar[bool] = False
    requires_targets: ClassVar[bool] = False
    loss: ClassVar[LocalLoss] = BornLoss()

    @property
    def output_count(self) -> int:
        return self.uniform_mass.shape[-1]

    def create_machine(self, network: Contractible, embedding: DensityEmbedding) -> BornMachine:
        return BornMachine(cast(LoopFreeNetwork, network), embedding, self.uniform_mass, self.uncertainty_scale)

    def encode_targets(self, y: ArrayType) -> ArrayType:
        return encode_one_hot(y, self.uniform_mass)

    def validate_targets(self, y: np.ndarray | Array) -> None:
        validate_class_indices(y, self.output_count)

    def predict_targets(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.argmax(1)

    def get_output_map(self) -> tuple[np.ndarray, np.ndarray]:
        return np.ones(self.output_count), np.zeros(self.output_count)

    def get_input_layout(self, embedding: DensityEmbedding) -> Layout:
        """The plain layout: a series that had been resampled would have another density."""
        return Layout()

    def get_unseen_code(self, embedding: DensityEmbedding) -> float:
        return UNSEEN_CODE

    def restore_exact_values(self, embedding: DensityEmbedding, encoded: np.ndarray, values: np.ndarray) -> np.ndarray:
        return embedding.restore_atoms(encoded, values)

    def resolve_loss(self, requested: LocalLoss | None) -> LocalLoss:
        """Always the likelihood."""
        return self.loss

    def resolve_step_settings(self, settings: Settings) -> Settings:
        optimizer = _DEFAULT_OPTIMIZER if settings.optimizer is Settings().optimizer else settings.optimizer
        return dataclasses.replace(settings, optimizer=optimizer, precondition=False, loss=None)

    def requires_marginalization(self, embedding: DensityEmbedding, x: np.ndarray | Array) -> bool:
        return embedding.may_have_missing(x)

    def create_inference_network(self, network: Network) -> Contractible:
        return network

    def compute_outputs(self, network: Contractible, embedding: DensityEmbedding, x: Array, marginalize: bool) -> Array:
        return self.create_machine(network, embedding).compute_log_joint(x, has_missing=marginalize)

    def sweep(
        self,
        network: Network,
        embedding: DensityEmbedding,
        x: Array,
        targets: Targets,
        settings: SweepSettings,
        first_block: Array,
        marginalize: bool,
    ) -> tuple[Network, SweepInfo]:
        machine = self.create_machine(network, embedding)
        return sweep_born_machine(machine, x, targets, settings, first_block, marginalize)

    def compute_objective(
        self, network: Network, embedding: DensityEmbedding, x: Array, targets: Targets, settings: Settings
    ) -> Objective:
        def compute_mean_loss(network: Network) -> tuple[Array, Array]:
            losses = -einsum("nl,ln->n", self.compute_outputs(network, embedding, x, True), targets.values)
            return compute_inner_product(targets.weights, losses), losses

        gradient, losses = jax.grad(compute_mean_loss, has_aux=True)(network)
        site_count, local_dim = embedding.basis.shape[:2]
        baseline_loss = (site_count + 1) * math.log(local_dim + 1)
        return Objective(losses, gradient, tuple, baseline_loss, site_count)

    def create_identity(self) -> Density:
        return self

    def evaluate_scores(self, scores: Array, y: Array) -> tuple[Array, Array]:
        return -jnp.take_along_axis(scores, y[:, None], 1)[:, 0], scores

    def get_loss_scale(self, mean: float, standard_deviation: float) -> float:
        """A log density has an arbitrary offset, so its scale is the spread between rows, plus one nat."""
        return 1 + standard_deviation
