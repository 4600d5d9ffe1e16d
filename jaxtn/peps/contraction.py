"""Contraction of a grid around its center, for each sample.

Both algorithms take `sites` `(row, column, n, left, up, right, down)`, in which the features are already
contracted, and return the center's environment `(n, left, up, right, down)`. The center's own entry
is not used. The open legs at the grid's edges are contracted with the first basis vector.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxtn.numerics.low_rank import approximate_low_rank
from jaxtn.numerics.products import dot, einsum


def get_center_position(height: int, width: int) -> tuple[int, int]:
    """The row and the column of the tensor with the label leg."""
    return height // 2, width // 2


def _rotate_grid(sites: Array) -> Array:
    """The grid rotated by 180 degrees."""
    return sites[::-1, ::-1].transpose(0, 1, 2, 5, 6, 3, 4)


def _create_edge_tensor(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """`(n, ...)`: for each sample, the product of the first basis vectors of all legs."""
    first_entry = (slice(None), *[0] * (len(shape) - 1))
    return jnp.zeros(shape, dtype).at[first_entry].set(1)


def _absorb_site_into_cut(cut: Array, site: Array) -> tuple[Array, None]:
    row_count, bond_dim = site.shape[:2]
    matrix = site.reshape(row_count, bond_dim**2, bond_dim**2).mT  # (n, right * down, left * up)
    cut = dot(matrix, cut.reshape(row_count, bond_dim**2, -1))
    cut = cut.reshape(row_count, bond_dim, bond_dim, -1).swapaxes(2, 3)  # (n, right, other columns, down)
    return cut.reshape(row_count, -1), None


def _contract_first_sites(sites: Array, site_count: int) -> Array:
    """Contract the first `site_count` sites, row by row, into a tensor over the `width + 1` bonds that leave them.

    Its legs are the sample, the next site's left and up, and then the other columns' vertical bonds in cyclic order.
    """
    _, width, row_count, bond_dim = sites.shape[:4]
    first_sites = sites.reshape(-1, *sites.shape[2:])[:site_count]
    edge = _create_edge_tensor((row_count, bond_dim ** (width + 1)), sites.dtype)
    cut, _ = lax.scan(_absorb_site_into_cut, edge, first_sites)
    return cut.reshape(row_count, *[bond_dim] * (width + 1))


def contract_exactly(sites: Array) -> Array:
    """Absorb one site after another from two opposite corners, into tensors of `bond_dim ** (width + 1)` entries."""
    height, width, row_count, bond_dim = sites.shape[:4]
    center_row, center_column = get_center_position(height, width)
    center_index = center_row * width + center_column
    top = _contract_first_sites(sites, center_index)
    bottom = _contract_first_sites(_rotate_grid(sites), height * width - 1 - center_index)
    bottom = bottom.transpose(0, 1, 2, *range(width + 1, 2, -1))  # The rotation reversed the other columns.
    top = top.reshape(row_count, bond_dim**2, -1)
    bottom = bottom.reshape(row_count, bond_dim**2, -1)
    return dot(top, bottom.mT).reshape(row_count, *[bond_dim] * 4)


def _mirror_boundary(boundary: Array) -> Array:
    """A boundary MPS `(column, n, left, vertical, right)`, read from right to left."""
    return boundary[::-1].swapaxes(2, 4)


def _compute_boundary_mps(sites: Array, boundary_bond: int) -> Array:
    """Absorb grid rows from the top into a boundary MPS `(column, n, left, down, right)`, by the zip-up algorithm."""
    height, width, row_count, bond_dim = sites.shape[:4]
    core_shape = (row_count, boundary_bond, bond_dim, boundary_bond)
    remainder_shape = (row_count, boundary_bond, boundary_bond, bond_dim)
    matrix_dim = boundary_bond * bond_dim

    def absorb_site(remainder: Array, column: tuple[Array, Array]) -> tuple[Array, Array]:
        # Legs: a is the new boundary's bond, o and p are the old one's, and l, u, r, d are the site's.
        core, site = column
        block = einsum("naol,noup->nalup", remainder, core)
        block = einsum("nalup,nlurd->nadpr", block, site)
        core, remainder = approximate_low_rank(block.reshape(row_count, matrix_dim, matrix_dim), boundary_bond)
        return remainder.reshape(remainder_shape), core.reshape(core_shape)

    @jax.checkpoint
    def absorb_row(boundary: Array, grid_row: Array) -> tuple[Array, None]:
        """The result is mirrored: the next row is absorbed in the other direction, from the end that holds the norm."""
        remainder = _create_edge_tensor(remainder_shape, sites.dtype)
        remainder, boundary = lax.scan(absorb_site, remainder, (boundary, grid_row))
        last_core = einsum("nadb,nbo->nado", boundary[-1], remainder[..., 0])
        return _mirror_boundary(boundary.at[-1].set(last_core)), None

    mirrored_odd_rows = sites[1::2, ::-1].swapaxes(3, 5)
    sites = sites.at[1::2].set(mirrored_odd_rows)
    edge = jnp.broadcast_to(_create_edge_tensor(core_shape, sites.dtype), (width, *core_shape))
    boundary, _ = lax.scan(absorb_row, edge, sites)
    return _mirror_boundary(boundary) if height % 2 else boundary


def _contract_row(above: Array, grid_row: Array, below: Array) -> Array:
    """Contract part of a grid row between two boundaries from the left, into `(n, above, horizontal, below)`."""

    def absorb_column(env: Array, column: tuple[Array, Array, Array]) -> tuple[Array, None]:
        upper_core, site, lower_core = column
        env = einsum("nalb,naup->nlbup", env, upper_core)
        env = einsum("nlbup,nlurd->nbdpr", env, site)
        return einsum("nbdpr,nbdq->nprq", env, lower_core), None

    edge = _create_edge_tensor(above.shape[1:], grid_row.dtype)
    env, _ = lax.scan(absorb_column, edge, (above, grid_row, below))
    return env


def contract_with_boundary_mps(sites: Array, boundary_bond: int) -> Array:
    """Absorb the rows above and below the center into two boundary MPS, truncated to `boundary_bond`."""
    height, width = sites.shape[:2]
    row, column = get_center_position(height, width)
    rotated = _rotate_grid(sites)
    rotated_row = height - 1 - row
    rotated_column = width - 1 - column

    above = _compute_boundary_mps(sites[:row], boundary_bond)
    below = _mirror_boundary(_compute_boundary_mps(rotated[:rotated_row], boundary_bond))
    left_env = _contract_row(above[:column], sites[row, :column], below[:column])
    right_env = _contract_row(
        _mirror_boundary(below)[:rotated_column],
        rotated[rotated_row, :rotated_column],
        _mirror_boundary(above)[:rotated_column],
    )
    upper_left = einsum("nalb,naup->nlubp", left_env, above[column])
    lower_right = einsum("nqrp,nbdq->nrdbp", right_env, below[column])
    return einsum("nlubp,nrdbp->nlurd", upper_left, lower_right)
