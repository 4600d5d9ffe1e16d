"""A density's site for a column with many categories: the network sees a group, and a table gives the category."""

from __future__ import annotations

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from jaxtn.runtime.registry import register_type


@register_type("CategoryGroups")
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class CategoryGroups:
    """The factorization `p(category, other cells) = p(category | group) p(group, other cells)`.

    Attributes:
        group_indices: `(category,)`: the group of each code. No group is empty.
        probabilities: `(category,)`: `p(category | group)`.
        sorted_codes: `(category,)`: the codes by group, and within a group by decreasing probability.
        interval_starts: `(category,)`: for `sorted_codes`, the group index plus the probability of the preceding
            categories of that group.
        site: The index of the site.
    """

    group_indices: Array
    probabilities: Array
    sorted_codes: Array
    interval_starts: Array
    site: int = dataclasses.field(metadata={"static": True})

    def encode(self, codes: Array) -> tuple[Array, Array]:
        """The group index and `log p(category | group)` of each code. An unknown code gives -1 and 0."""
        indices = jnp.clip(codes, 0, len(self.group_indices) - 1).astype(jnp.int32)
        is_known = indices.astype(codes.dtype) == codes
        groups = jnp.where(is_known, self.group_indices[indices].astype(codes.dtype), -1)
        return groups, jnp.where(is_known, jnp.log(self.probabilities[indices]), 0)

    def decode(self, scaled: Array) -> Array:
        """The code at a group index plus a quantile in [0, 1). Quantile 0 is the group's most probable category."""
        indices = jnp.searchsorted(self.interval_starts, scaled, side="right") - 1
        return self.sorted_codes[indices].astype(scaled.dtype)
