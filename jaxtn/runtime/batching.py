"""Splitting of samples into blocks."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtn.runtime.backend import get_backend_profile

Result = TypeVar("Result")

_MIN_BLOCK_SIZE = 512
"""XLA keeps a product over fewer rows on one core."""
_BLOCK_ALIGNMENT = 64
"""Blocks are a multiple of this many samples, the width of the fastest CPU kernel for matrix products."""


class RowIndex(NamedTuple):
    """Samples of data in blocks: a whole block, or with `offset` one sample for each entry of the two arrays."""

    block: Array | int
    offset: Array | None = None

    def take(self, array: Array, *index: Array | int) -> Array:
        """`(block, *index, ..., n) -> (..., selected samples)`."""
        if self.offset is None:
            return array[self.block, *index]
        return jnp.moveaxis(array[self.block, *index, ..., self.offset], 0, -1)


def ceil_divide(numerator: int, denominator: int) -> int:
    """The quotient of two integers, rounded up."""
    return -(-numerator // denominator)


def pad_rows_to_multiple(array: Array | np.ndarray, multiple: int) -> Array:
    """Append rows of zeros until their number is a multiple of `multiple`. A NumPy array stays on the host."""
    pad_widths = [(0, -len(array) % multiple)] + [(0, 0)] * (array.ndim - 1)
    return array.__array_namespace__().pad(array, pad_widths)


def _is_one_or_prime(number: int) -> bool:
    return all(number % factor for factor in range(2, number))


def compute_block_count(row_count: int, block_size: int, floats_per_row: int) -> int:
    """The number of blocks of at most `block_size` rows. It is one or a prime: see `split_into_blocks`.

    If a CPU needs several blocks, they are made small enough to fit into a core's cache.
    """
    cache_floats = get_backend_profile().cache_floats
    if cache_floats and row_count > block_size:
        part_count = ceil_divide(block_size * floats_per_row, cache_floats)
        if part_count > 1:
            aligned_size = block_size // part_count // _BLOCK_ALIGNMENT * _BLOCK_ALIGNMENT
            block_size = min(max(aligned_size, _MIN_BLOCK_SIZE), block_size)
    min_count = ceil_divide(row_count, block_size)
    return next(filter(_is_one_or_prime, itertools.count(min_count)))


def split_into_blocks(array: Array, count: int) -> Array:
    """`(n, ...) -> (count, n / count, ...)`, padded with zeros.

    Rows are assigned round-robin, so each block is a representative sample even of sorted data. A prime
    `count` keeps it representative when the rows repeat with a short period.
    """
    padded = pad_rows_to_multiple(array, count * _BLOCK_ALIGNMENT)
    return padded.reshape(-1, count, *array.shape[1:]).swapaxes(0, 1)


def map_row_blocks(function: Callable[..., Result], block_size: int, *arrays: Array | np.ndarray) -> Result:
    """`function(*arrays)` on at most `block_size` rows at a time. Its results have rows on their first axis too."""
    row_count = arrays[0].shape[0]
    is_symbolic = not isinstance(row_count, int)
    if is_symbolic or row_count <= block_size:
        return function(*arrays)
    count = ceil_divide(row_count, block_size)
    blocks = [pad_rows_to_multiple(array, count).reshape(count, -1, *array.shape[1:]) for array in arrays]
    results = lax.map(lambda block: jax.checkpoint(function)(*block), blocks)
    return jax.tree.map(lambda result: result.reshape(-1, *result.shape[2:])[:row_count], results)
