"""Piecewise linear maps, one for each site, given by `knots` and `levels` of shape `(site, knot)`.

The two functions compute the same map between the first and the last knot, and differ in rounding.
"""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from jaxtn.numerics.arrays import safe_divide
from jaxtn.numerics.products import compute_weighted_sum


def interpolate_clipped(knots: Array, levels: Array, values: Array) -> Array:
    """Map `values` `(site, n)`, as a sum of clipped ramps that needs no gather. Beyond the knots it is constant."""
    starts = knots[:, :-1]
    widths = jnp.diff(knots)
    heights = jnp.diff(levels)
    starts, widths, heights = (array.T[..., None] for array in (starts, widths, heights))  # (segment, site, 1)
    first_level = levels[:, :1]
    ramps = jnp.clip(safe_divide(values[None] - starts, widths), 0, 1)
    return first_level + compute_weighted_sum(heights, ramps)


def interpolate_with_slope(knots: Array, levels: Array, values: Array) -> tuple[Array, Array]:
    """The map and its slope at `values` `(site, n)`, which lie within the knots. The last knot may repeat."""
    interior_knots = jnp.where(knots[:, 1:] < knots[:, -1:], knots[:, 1:], jnp.inf)
    segment_index = (values[:, None] >= interior_knots[..., None]).sum(1, dtype=jnp.int32)
    slopes = safe_divide(jnp.diff(levels), jnp.diff(knots))
    start = jnp.take_along_axis(knots, segment_index, 1)
    level = jnp.take_along_axis(levels, segment_index, 1)
    slope = jnp.take_along_axis(slopes, segment_index, 1)
    return level + slope * (values - start), slope
