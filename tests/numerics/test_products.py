import jax
import numpy as np
import pytest
from oracles import assert_close

from jaxtn.numerics import products


@pytest.mark.optimized
@pytest.mark.parametrize("terms", [2, 7, 20])
def test_weighted_sum_matches_numpy_on_a_large_batch(terms):
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(terms, 12_000))
    values = rng.normal(size=(10, terms, 12_000))
    expected = np.einsum("kn,lkn->ln", weights, values)
    assert_close(jax.jit(products.compute_weighted_sum, static_argnums=2)(weights, values, 1), expected)
    assert_close(jax.jit(products.compute_weighted_sum)(weights, values.swapaxes(0, 1)), expected)
