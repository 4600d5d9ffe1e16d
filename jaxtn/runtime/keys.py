"""PRNG keys that do not depend on JAX's default implementation, and keys as plain arrays."""

from __future__ import annotations

from typing import Any, TypeVar

import jax
from jax.typing import ArrayLike

Tree = TypeVar("Tree")

_IMPLEMENTATION = "threefry2x32"


def create_key(seed: ArrayLike) -> jax.Array:
    """The key for an integer seed."""
    return jax.random.key(seed, impl=_IMPLEMENTATION)


def wrap_key_data(data: ArrayLike) -> jax.Array:
    """The key whose data is two `uint32` values."""
    return jax.random.wrap_key_data(data, impl=_IMPLEMENTATION)  # type: ignore[arg-type]


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def unwrap_keys(tree: Tree) -> Tree:
    """The pytree with each typed key replaced by its data, which NumPy can hold."""
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, tree)


def wrap_keys(tree: Tree, template: Tree) -> Tree:
    """The inverse of `unwrap_keys(template)`."""

    def wrap_leaf(leaf: jax.Array, original: jax.Array) -> jax.Array:
        return jax.random.wrap_key_data(leaf, impl=jax.random.key_impl(original)) if _is_key(original) else leaf

    return jax.tree.map(wrap_leaf, tree, template)
