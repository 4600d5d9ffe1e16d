"""Applying the user's augmentation."""

from __future__ import annotations

import functools

import jax
import numpy as np

from jaxtn.core.batch import Batch
from jaxtn.runtime.compilation import jit
from jaxtn.runtime.keys import create_key
from jaxtn.training.settings import Augmentation

_BLOCK_SIZE = 1024
"""It bounds the memory of an augmentation on the host."""


@functools.partial(jit, static_argnums=0)
def augment_inputs(augment: Augmentation | None, seed: jax.Array, x: jax.Array) -> jax.Array:
    if augment is None:
        return x
    augmented = augment(create_key(seed), x)
    if augmented.shape != x.shape:
        raise ValueError(f"augment turned shape {x.shape} into {augmented.shape}. Keep the shape; pool in the layout.")
    return augmented.astype(x.dtype)


def augment_batch(augment: Augmentation | None, batch: Batch, rng: np.random.Generator) -> Batch:
    """On the host: any number of encoded rows, augmented."""
    if augment is None:
        return batch
    blocks = np.split(batch.x, range(_BLOCK_SIZE, len(batch.x), _BLOCK_SIZE))
    augmented = [augment_inputs(augment, np.int32(rng.integers(2**31)), block) for block in blocks]
    return batch._replace(x=np.concatenate(augmented))
