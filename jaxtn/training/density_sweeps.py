"""A density's sweeps outside the trainer's rounds, and the fit in which a cutoff chooses each bond."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from jaxtn.core.model import Model
from jaxtn.network.base import LoopFreeNetwork
from jaxtn.training.dataset import Dataset
from jaxtn.training.metrics import evaluate_predictions
from jaxtn.training.plan import create_sweep_stage
from jaxtn.training.settings import FitSettings
from jaxtn.training.sweep_stage import SweepStage
from jaxtn.training.task import FitSetup

_EARLY_STOPPING_RATE = 0.5
"""A half step gives a new bond direction a quarter of its weight. Fits converge later, and overfit less."""
_PRUNED_SWEEP_COUNT = 5
_INITIAL_PRUNED_BOND = 2
"""The first sweep removes the initialization's noise directions, whose combined weight would exceed the cutoff."""
_PRUNING_CUTOFF_ROWS = 1.3
"""The cutoff is the weight of this many rows, times the square root of the local dimension: about that of noise."""


def adapt_stage(stage: SweepStage, settings: FitSettings) -> SweepStage:
    network = settings.get_network()
    assert isinstance(network, LoopFreeNetwork)
    rate = _EARLY_STOPPING_RATE if settings.patience else 1.0
    stage = stage.with_sweep_settings(damping=network.density_damping, rate=rate)
    return dataclasses.replace(stage, is_randomized=True)


def create_density_stage(
    model: Model, dataset: Dataset, settings: FitSettings, sweep_count: int, *, is_pruned: bool = False
) -> SweepStage:
    """Sweeps of `model` on `dataset`. If `is_pruned`, they drop the bond directions that are as small as noise."""
    local_dim = model.embedding.basis.shape[1]
    stage = adapt_stage(create_sweep_stage(dataset.summary, settings, local_dim, sweep_count), settings)
    if not is_pruned:
        return stage
    cutoff = _PRUNING_CUTOFF_ROWS * math.sqrt(local_dim) / len(dataset)
    return dataclasses.replace(stage, cutoff_schedule=(cutoff,))


def fit_pruned_model(
    setup: FitSetup, settings: FitSettings, target_loss: float, rng: np.random.Generator
) -> Model | None:
    """A new fit with pruned sweeps, at its lowest held-out loss, or None unless that is below `target_loss`.

    One limit for all bonds overfits between independent sites before it suffices between dependent ones.
    """
    assert setup.validation is not None
    model = setup.initializer.create_model(setup.settings)
    stage = create_density_stage(model, setup.dataset, settings, _PRUNED_SWEEP_COUNT, is_pruned=True)
    stage = dataclasses.replace(stage, bond_schedule=(_INITIAL_PRUNED_BOND, settings.bond_limit))
    best_model = None
    previous_loss = math.inf
    for index in range(stage.round_count):
        model, _ = stage.run_sweep(model, setup.dataset, index, rng)
        loss = evaluate_predictions(model, setup.validation).loss
        if loss < target_loss:
            best_model = model
            target_loss = loss
        extrapolated_loss = loss - (previous_loss - loss) * (stage.round_count - 1 - index)
        if extrapolated_loss >= target_loss:
            break
        previous_loss = loss
    return best_model
