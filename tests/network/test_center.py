import jax
import numpy as np
import pytest
from oracles import assert_close

from jaxtn.network.center import Center


@pytest.mark.parametrize("output_count", [2, 20])
def test_both_contraction_orders_match_numpy(output_count):
    rng = np.random.default_rng(0)
    tensor = np.float32(rng.normal(size=(3, output_count, 3)))
    left, right = np.float32(rng.normal(size=(2, 3, 40)))
    cotangent = np.float32(rng.normal(size=(output_count, 40)))

    @jax.jit
    def contract_center(center):
        return center.compute_scores(), center.compute_gradient(cotangent), *center.compute_cotangents(cotangent)

    scores, gradient, left_cotangent, right_cotangent = contract_center(Center(tensor, left, right))
    assert_close(scores, np.einsum("ilj,in,jn->ln", tensor, left, right))
    assert_close(gradient, np.einsum("ln,in,jn->ilj", cotangent, left, right))
    assert_close(left_cotangent, np.einsum("ilj,ln,jn->in", tensor, cotangent, right))
    assert_close(right_cotangent, np.einsum("ilj,ln,in->jn", tensor, cotangent, left))
