import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import make_bond_problem

import jaxtn
from jaxtn.optimization.curvature import Curvature, compute_gram_sums


def test_sketched_leverages_approximate_the_exact_ones():
    rng = np.random.default_rng(4)
    inputs, _ = make_bond_problem(rng, 2000, bond=50)
    targets = jaxtn.Targets(np.zeros((2, 2000)), np.ones(2000) / 2000)
    sums = compute_gram_sums(jnp.eye(100), inputs, targets, jaxtn.Squared())
    curvature = jax.jit(Curvature.from_gram_sums)(sums, 1e-2, 3e-5)
    sides = np.float32(rng.normal(size=(2, 100, 500)))
    squared_norms = [
        np.sum(np.linalg.solve(m.cholesky_factor, v) ** 2, 0) for m, v in zip(curvature[:2], sides, strict=True)
    ]
    ratios = curvature.create_leverage_sketch().compute_leverage(*sides) / (np.prod(squared_norms, 0) / curvature.scale)
    assert ratios.mean() == pytest.approx(1, abs=0.06)
    assert ratios.std() < 0.5  # A third for each of the two sides.
