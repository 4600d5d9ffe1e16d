import jax
import numpy as np
import pytest
from helpers import NARROW_X
from oracles import assert_same

import jaxtn


@pytest.mark.end_to_end
@pytest.mark.unoptimized
def test_default_prng_implementation_does_not_change_a_fit():
    def fit_and_sample():
        x = np.where(NARROW_X > 0.9, np.nan, NARROW_X)
        model, _ = jaxtn.fit_density(x, max_bond=2, sweeps=1, augment=add_noise, key=3)
        return model, jaxtn.sample(0, model, 4)

    def add_noise(key, x):
        return x + 0.01 * jax.random.normal(key, x.shape)

    expected = fit_and_sample()
    with jax.default_prng_impl("rbg"), jax.legacy_prng_key("error"):
        assert_same(fit_and_sample(), expected)
        assert len(jaxtn.fit_regressor(NARROW_X, NARROW_X[:, 0], sweeps=1, max_bond=2, key=jax.random.key(1))[1]) == 1
