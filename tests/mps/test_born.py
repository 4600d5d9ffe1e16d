import jax
import numpy as np
import pytest
from scipy.special import xlogy

import jaxtn


@pytest.mark.end_to_end
def test_long_chain_is_stable_in_float32():
    x = np.cumsum(np.random.default_rng(0).random((3000, 28, 28)) < 0.2, 2) % 2
    model, _ = jaxtn.fit_density(x, layout=jaxtn.Image(order=np.arange(784)), max_bond=2, sweeps=4)
    rows = jaxtn.sample(jax.random.key(0), model, 300)
    assert jaxtn.log_prob(model, x).mean() == pytest.approx(784 * xlogy([0.2, 0.8], [0.2, 0.8]).sum(), rel=0.01)
    assert np.abs(np.diff(rows, axis=2)).mean() == pytest.approx(0.2, abs=0.01)
