"""The stage of a fit whose rounds are sweeps."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator
from typing import ClassVar

import jax
import numpy as np
from jax.sharding import Mesh

from jaxtn.core.batch import Batch
from jaxtn.core.model import Model, get_largest_bond, resize
from jaxtn.core.sweep import sweep
from jaxtn.embeddings.density import DensityEmbedding
from jaxtn.optimization.step_length import MAX_ATTEMPT_COUNT, RETRY_RATE_FACTOR
from jaxtn.optimization.sweep_settings import SweepSettings
from jaxtn.runtime.compilation import jit
from jaxtn.runtime.keys import create_key, wrap_key_data
from jaxtn.runtime.placement import get_from_mesh, put_on_mesh, round_up_to_device_count
from jaxtn.training.augmentation import augment_batch
from jaxtn.training.dataset import Dataset
from jaxtn.training.epoch_stage import WorkerStates
from jaxtn.training.history import Round
from jaxtn.training.metrics import compute_penalty, evaluate_loss
from jaxtn.training.settings import Augmentation

NARROW_BOND_DIM = 16
"""While a schedule keeps the bonds this small, sweeps run at this padded size, though that means a second program."""

_blur_rows = jit(DensityEmbedding.add_noise)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SweepStage:
    """Some sweeps.

    Attributes:
        round_count: Their number.
        bond_schedule: Each sweep's `max_bond`. The last value repeats.
        cutoff_schedule: The same for `cutoff`.
        sweep_settings: All other settings of a sweep.
        chunk_size: The rows in one compiled sweep.
        blur: As in `FitSettings`.
        is_randomized: Whether each compiled sweep gets a new key.
        augment: As in `FitSettings`.
        mesh: As in `FitSettings`.
    """

    kind: ClassVar[str] = "sweep"
    remedy: ClassVar[str] = "Lower energy."

    round_count: int
    bond_schedule: tuple[int, ...]
    cutoff_schedule: tuple[float, ...]
    sweep_settings: SweepSettings
    chunk_size: int
    blur: float
    is_randomized: bool
    augment: Augmentation | None
    mesh: Mesh | None

    def with_sweep_settings(self, **changes: float) -> SweepStage:
        return dataclasses.replace(self, sweep_settings=dataclasses.replace(self.sweep_settings, **changes))  # type: ignore[arg-type]

    def create_states(self, model: Model) -> WorkerStates:
        return ()

    def run_round(
        self, model: Model, states: WorkerStates, dataset: Dataset, index: int, rng: np.random.Generator
    ) -> tuple[Model, WorkerStates, Round]:
        model, report = self.run_sweep(model, dataset, index, rng)
        return model, states, report

    def run_sweep(self, model: Model, dataset: Dataset, index: int, rng: np.random.Generator) -> tuple[Model, Round]:
        """The stage's sweep of this `index`.

        A compiled sweep cannot raise the objective on its own chunk. With several chunks, the objective
        on all rows is checked here: a sweep that raises it is repeated at a lower rate, and finally undone.
        """
        settings = dataclasses.replace(
            self.sweep_settings,
            max_bond=self.bond_schedule[min(index, len(self.bond_schedule) - 1)],
            cutoff=float(self.cutoff_schedule[min(index, len(self.cutoff_schedule) - 1)]),
        )
        if len(dataset) <= self.chunk_size:
            return self._sweep_chunks(model, self._iterate_chunks(model, dataset, rng), settings, rng)

        seed = rng.integers(2**63)
        ridge = float(np.asarray(settings.ridge))

        def repeat_chunks() -> Iterator[Batch]:
            return self._iterate_chunks(model, dataset, np.random.default_rng(seed))

        initial_loss = _compute_mean_loss(model, repeat_chunks())
        initial_objective = initial_loss + compute_penalty(model, ridge)
        must_truncate = settings.requires_truncation(get_largest_bond(model))
        for attempt in range(MAX_ATTEMPT_COUNT):
            attempt_settings = dataclasses.replace(settings, rate=settings.rate * RETRY_RATE_FACTOR**attempt)
            swept, report = self._sweep_chunks(model, repeat_chunks(), attempt_settings, rng)
            loss = _compute_mean_loss(swept, repeat_chunks())
            if must_truncate or loss + compute_penalty(swept, ridge) <= initial_objective:
                return swept, report._replace(loss=loss)
        return model, Round(self.kind, initial_loss, report.failures)

    def _iterate_chunks(self, model: Model, dataset: Dataset, rng: np.random.Generator) -> Iterator[Batch]:
        """One pass over the encoded rows, blurred and augmented."""
        if self.blur:
            dataset = dataset.select_rows(np.tile(dataset.indices, max(self.chunk_size // len(dataset), 1)))
        for chunk in dataset.iterate_batches(round_up_to_device_count(self.chunk_size, self.mesh), rng):
            if self.blur:
                chunk = chunk._replace(
                    x=_blur_rows(model.embedding, create_key(rng.integers(2**31)), chunk.x, self.blur)
                )
            yield augment_batch(self.augment, chunk, rng)

    def _sweep_chunks(
        self, model: Model, chunks: Iterable[Batch], settings: SweepSettings, rng: np.random.Generator
    ) -> tuple[Model, Round]:
        """One compiled sweep for each chunk. The round's loss is that of the last chunk."""
        padded_bond_dim = model.network.padded_bond_dim
        required_bond_dim = max(int(np.asarray(settings.max_bond)), get_largest_bond(model))
        is_narrow = required_bond_dim <= NARROW_BOND_DIM < padded_bond_dim
        if is_narrow:
            model = resize(model, NARROW_BOND_DIM)
        model = put_on_mesh(model, self.mesh)
        failure_count = 0
        truncation_error = 0.0
        for chunk in chunks:
            x, y, weights = put_on_mesh(chunk, self.mesh, 0)
            key = wrap_key_data(rng.integers(2**32, size=2, dtype=np.uint32)) if self.is_randomized else None
            model, info = sweep(model, x, y, settings, weights=weights, key=put_on_mesh(key, self.mesh))
            info = jax.device_get(info)
            failure_count += int(info.failed.sum())
            truncation_error = max(truncation_error, float(info.truncation_error.max()))
        model = get_from_mesh(model, self.mesh)
        if is_narrow:
            model = resize(model, padded_bond_dim)
        return model, Round(self.kind, float(info.loss[-1]), failure_count, truncation_error)


def _compute_mean_loss(model: Model, chunks: Iterable[Batch]) -> float:
    loss_sum = 0.0
    weight_sum = 0.0
    for chunk in chunks:
        losses, weights, _ = evaluate_loss(model, chunk)
        loss_sum += float(weights @ losses)
        weight_sum += float(weights.sum(dtype=np.float64))
    return loss_sum / weight_sum
