import jax
import numpy as np
import pytest

from jaxtn.runtime import compilation


@pytest.mark.optimized
def test_jit_runs_at_top_level_and_inside_transformations():
    double = compilation.jit(lambda x: 2 * x)
    x = np.float32([1, 2])
    for actual in (double(x), jax.jit(double)(x), jax.jit(lambda: double(x))(), jax.vmap(double)(x)):
        assert actual.tolist() == [2, 4]
