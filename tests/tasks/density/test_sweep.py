import jax
import numpy as np
import pytest

import jaxtn
from jaxtn import SweepSettings


@pytest.mark.end_to_end
@pytest.mark.unoptimized
@pytest.mark.parametrize("missing_fraction", [0, 0.3])
def test_sweep_never_decreases_the_likelihood(missing_fraction):
    rng = np.random.default_rng(0)
    x = np.float32(rng.standard_t(2, (300, 1)) + rng.standard_t(2, (300, 4)))
    x[rng.random(x.shape) < missing_fraction] = np.nan
    model = jaxtn.init_density(x, max_bond=3, features=jaxtn.Legendre(3))
    likelihoods = [jaxtn.log_prob(model, x).mean()]
    for seed in range(12):
        model, info = jaxtn.sweep(model, x, None, SweepSettings(block=64, rate=3.0), key=jax.random.key(seed))
        likelihoods.append(jaxtn.log_prob(model, x).mean())
        assert -np.asarray(info.loss)[-1] == pytest.approx(likelihoods[-1], abs=1e-4)
    assert np.diff(likelihoods).min() > -1e-5
    assert likelihoods[-1] > likelihoods[0] + 0.1
