"""The cells that make a row anomalous under a density."""

from __future__ import annotations

import dataclasses
import math

import numpy as np
from scipy.special import entr

from jaxtn.core.model import Model
from jaxtn.data import tables
from jaxtn.inference.density import log_prob, marginals
from jaxtn.inference.inputs import UserData, read_inputs

_BLOCK_CELL_COUNT = 2**22
"""The cells in one call of `log_prob`, which takes a copy of a row for each of its cells."""


def _compute_marginal_entropies(model: Model) -> np.ndarray:
    """`shape`: each cell's entropy. A continuous cell's is differential, by quadrature in the user's units."""
    values, probabilities = (np.asarray(array, np.float64) for array in marginals(model))
    entropies = entr(probabilities).sum(-1)
    is_continuous = ~model.embedding.sites_to_samples(model.embedding.is_discrete)[0]
    if is_continuous.any():
        widths = np.gradient(values[is_continuous], axis=1)
        log_widths = np.log(widths, out=np.zeros_like(widths), where=widths > 0)
        entropies[is_continuous] += (probabilities[is_continuous] * log_widths).sum(1)
    return entropies


def compute_cell_surprisals(
    model: Model, x: UserData, y: UserData = None, *, subtract_entropy: bool = True
) -> np.ndarray:
    """Each cell's `-log p(cell | the other cells of its row)`. The largest are those that make the row anomalous.

    It takes one exact marginal for each cell.

    Args:
        model: A density.
        x: Rows or one sample, in any form that `log_prob` takes.
        y: A joint model's labels, if they are known.
        subtract_entropy: Subtract the entropy of each cell's marginal distribution. That cancels a continuous
            column's units, so that columns can be compared.

    Returns:
        `(n, *shape)` in nats, with 0 for a missing cell. One sample has no axis `n`.
    """
    row_log_probs = np.ravel(log_prob(model, x, y))
    shape = model.embedding.shape
    cell_count = math.prod(shape)
    inputs = read_inputs(model, x)
    rows = inputs.reshape(-1, cell_count)
    labels = None if y is None else np.broadcast_to(tables.to_array(y, "y").ravel(), len(rows))
    numeric_model = dataclasses.replace(model, schema=dataclasses.replace(model.schema, columns=()))
    entropies = _compute_marginal_entropies(model).ravel() if subtract_entropy else np.zeros(cell_count)

    surprisals = np.zeros(rows.shape)
    observed_indices = np.argwhere(~np.isnan(rows))
    block_size = max(_BLOCK_CELL_COUNT // cell_count, 1)
    for start in range(0, len(observed_indices), block_size):
        row_indices, cell_indices = observed_indices[start : start + block_size].T
        masked = rows[row_indices].astype(np.float64)
        masked[np.arange(len(masked)), cell_indices] = np.nan
        block_labels = None if labels is None else labels[row_indices]
        masked_log_probs = log_prob(numeric_model, masked.reshape(-1, *shape), block_labels)
        surprisals[row_indices, cell_indices] = masked_log_probs - row_log_probs[row_indices] - entropies[cell_indices]
    return surprisals.reshape(inputs.shape)
