import jax
import numpy as np
from oracles import assert_close

from jaxtn.optimization import kfac


def test_diagonal_covariance_preconditions_like_the_diagonal_matrix():
    rng = np.random.default_rng(0)
    gradient = np.float32(rng.normal(size=(3, 70, 3)))
    cotangent = np.float32(rng.normal(size=(70, 20)) * rng.random((70, 1)))
    gram = np.float32(np.cov(rng.normal(size=(3, 10))))

    @jax.jit
    def precondition_center(label_covariance):
        inverses = kfac.invert_factors(kfac.KroneckerFactors((gram, label_covariance), gram), 0.01)
        return kfac.precondition_gradient(gradient, inverses, np.float32(1))

    diagonal = jax.jit(kfac.compute_label_covariance)(cotangent)
    assert diagonal.shape == (70, 1)
    assert_close(precondition_center(diagonal), precondition_center(np.diag((cotangent**2).sum(1))))
