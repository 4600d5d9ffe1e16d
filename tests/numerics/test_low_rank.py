import jax
import numpy as np
from oracles import assert_close

from jaxtn.numerics.low_rank import approximate_low_rank


def test_gradients_are_finite_on_padded_and_zero_matrices():
    matrices = np.zeros((2, 6, 6), np.float32)
    matrices[0, :2, :3] = [[1, 2, 3], [2, 4, 6]]
    actual, pullback = jax.vjp(lambda matrices: jax.numpy.matmul(*approximate_low_rank(matrices, 3)), matrices)
    assert_close(actual, matrices)
    assert np.isfinite(pullback(np.ones_like(matrices))[0]).all()
