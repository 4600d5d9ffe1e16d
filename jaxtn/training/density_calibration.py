"""Calibrating the standard deviations of a density's imputations, by masking cells of held-out rows."""

from __future__ import annotations

import dataclasses
import functools

import jax
import numpy as np

from jaxtn.core.batch import Batch
from jaxtn.core.model import Model
from jaxtn.data.layouts import Series
from jaxtn.inference.outputs import map_fixed_blocks
from jaxtn.runtime.compilation import jit
from jaxtn.tasks.density.machine import BornMachine

_BLOCK_SIZE = 256
_MAX_BLOCK_COUNT = 8
_TARGET_CELL_COUNT = 8192
"""Blocks of rows are imputed until they hold this many cells. More lower the noise of the masks, and take longer."""
_MASKED_FRACTION_RANGE = (0.1, 0.5)
_COVERAGE_RANGE = (0.945, 0.96)
"""The accepted fraction of errors within two standard deviations. For a normal distribution it is 0.954."""
_PRIOR_CELL_COUNT = 50
"""With this many held-out cells, half of the correction is applied."""
_SCALE_RANGE = (0.4, 2.5)

_impute = jit(BornMachine.impute)


def _create_mask(shape: tuple[int, int], rng: np.random.Generator, *, is_contiguous: bool) -> np.ndarray:
    """`(site, n)`: at least one site of each row: one contiguous gap, or a random subset."""
    site_count, row_count = shape
    lengths = np.ceil(site_count * rng.uniform(*_MASKED_FRACTION_RANGE, row_count)).astype(np.int64)
    offsets = np.arange(site_count)[:, None] - rng.integers(site_count - lengths + 1)
    mask = (offsets >= 0) & (offsets < lengths)
    return mask if is_contiguous else rng.permuted(mask, axis=0)


def compute_standardized_errors(model: Model, held_out: Batch, rng: np.random.Generator) -> np.ndarray:
    """The absolute errors of imputations of the encoded `held_out` rows, in uncalibrated standard deviations."""
    embedding = model.embedding
    is_calibrated = embedding.is_atomless
    block_count = min(max(_TARGET_CELL_COUNT // (_BLOCK_SIZE * is_calibrated.sum()), 1), _MAX_BLOCK_COUNT)
    row_count = block_count * _BLOCK_SIZE
    cumulative_weights = np.cumsum(held_out.weights, dtype=np.float64)
    quantiles = (np.arange(row_count) + 0.5) / row_count
    x = held_out.x[np.searchsorted(cumulative_weights, quantiles * cumulative_weights[-1])]

    site_mask = _create_mask((len(is_calibrated), row_count), rng, is_contiguous=isinstance(embedding.layout, Series))
    masked_x = np.where(embedding.sites_to_samples(site_mask), np.nan, x)
    machine = model.head.create_machine(model.network, embedding)._replace(uncertainty_scale=np.ones((), x.dtype))
    all_labels = np.ones((row_count, model.outputs), x.dtype)
    imputed, deviations = map_fixed_blocks(
        functools.partial(_impute, machine), masked_x, all_labels, max_block_size=_BLOCK_SIZE
    )
    is_scored = embedding.sites_to_samples(site_mask & is_calibrated) & ~np.isnan(x) & (deviations > 0)
    return np.abs(imputed - x)[is_scored] / deviations[is_scored]


def estimate_uncertainty_scale(errors: np.ndarray, cell_count: int) -> float:
    """The factor nearest to 1 that gives standardized `errors`, from `cell_count` distinct cells, normal coverage."""
    if not len(errors):
        return 1.0
    scale = np.clip(1, *np.quantile(errors, _COVERAGE_RANGE) / 2)
    return float(np.clip(scale, *_SCALE_RANGE) ** (cell_count / (cell_count + _PRIOR_CELL_COUNT)))


def calibrate_uncertainty(model: Model, folds: list[tuple[Model, Batch]], rng: np.random.Generator) -> Model:
    """`model` with the `uncertainty_scale` of `folds`: models, each with encoded rows that it has not trained on."""
    errors = np.concatenate([compute_standardized_errors(*fold, rng) for fold in folds])
    cell_count = sum(len(held_out.x) for _, held_out in folds) * int(model.embedding.is_atomless.sum())
    scale = jax.device_put(np.asarray(estimate_uncertainty_scale(errors, cell_count), model.dtype))
    return dataclasses.replace(model, head=dataclasses.replace(model.head, uncertainty_scale=scale))
