"""The values that a density's numeric sites can take: bounds, integers and atoms (point masses)."""

from __future__ import annotations

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtn.runtime.registry import register_type


@register_type("Support")
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Support:
    """Each atom has a feature of its own. All other values of a site share its feature map.

    An integer site's scaling, bounds and bins apply to positions: the integers, renumbered without the atoms.
    Position `t` is the interval from `t - 0.5` to `t + 0.5`. On other sites, the position is the value.

    Attributes:
        bounds: `(site, 2)`: the lowest and the highest position, or the limits of the dtype.
        bin_edges: `(site, bin + 1)`: an integer site's features are constant between these. The last one repeats.
        atoms: `(site, atom)`: the encoded atoms in increasing order, and then padding.
        bin_counts: For each site, the number of its bins. It is 0 unless the site holds integers.
        exact_atoms: For each site, its atoms in the user's units and in float64.
    """

    bounds: Array
    bin_edges: Array
    atoms: Array
    bin_counts: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    exact_atoms: tuple[tuple[float, ...], ...] = dataclasses.field(metadata={"static": True})

    @property
    def is_integer(self) -> np.ndarray:
        """`(site, 1)`: whether each site holds integers."""
        return np.array(self.bin_counts)[:, None] > 0

    @property
    def atom_mask(self) -> np.ndarray:
        """`(site, atom)`: False for the padding of `atoms`."""
        atom_counts = np.array([len(atoms) for atoms in self.exact_atoms])
        return np.arange(atom_counts.max()) < atom_counts[:, None]

    def find_atoms(self, values: Array) -> Array:
        """`(site, n)`: one plus the index of the atom that each value equals, or 0."""
        atom_numbers = jnp.zeros(values.shape, jnp.int32)
        for index, is_atom in enumerate(self.atom_mask.T):
            is_equal = is_atom[:, None] & (values == self.atoms[:, index, None])
            atom_numbers = jnp.where(is_equal, index + 1, atom_numbers)
        return atom_numbers

    def values_to_positions(self, values: Array) -> Array:
        """`(site, n)`. On an integer site, a fraction is rounded."""
        values = jnp.where(self.is_integer, jnp.round(values), values)
        positions = values
        for index, is_removed in enumerate((self.atom_mask & self.is_integer).T):
            positions -= (is_removed[:, None] & (values > self.atoms[:, index, None])).astype(values.dtype)
        return positions

    def positions_to_values(self, positions: Array) -> Array:
        """`(site, n)`: the inverse of `values_to_positions`, after clipping to the bounds."""
        margin = (0.5 * self.is_integer).astype(positions.dtype)
        values = jnp.clip(positions, self.bounds[:, :1] + margin, self.bounds[:, 1:] - margin)
        values = jnp.where(self.is_integer, jnp.round(values), values)
        for index, is_removed in enumerate((self.atom_mask & self.is_integer).T):
            values += (is_removed[:, None] & (values >= self.atoms[:, index, None])).astype(values.dtype)
        return jnp.where(values == 0, 0, values)  # Rounding can give -0.0.

    def find_bins(self, positions: Array) -> Array:
        """`(site, n)`: the index of each position's bin, or of the nearest bin."""
        indices = jax.vmap(functools.partial(jnp.searchsorted, side="right"))(self.bin_edges, positions) - 1
        last_bins = np.maximum(np.array(self.bin_counts, np.int32) - 1, 0)
        return jnp.clip(indices, 0, last_bins[:, None])
