import jax
import numpy as np
import pytest
from helpers import mark_end_to_end
from oracles import assert_close

from jaxtn.peps.contraction import contract_exactly, contract_with_boundary_mps


@pytest.mark.unoptimized
@pytest.mark.parametrize("shape", [(5, 4), mark_end_to_end((4, 3)), mark_end_to_end((2, 1))])
def test_full_rank_boundary_is_exact_in_value_and_gradient(shape):

    sites = np.float32(np.random.default_rng(0).normal(size=(*shape, 3, 2, 2, 2, 2)))
    sites[:, 0, :, 1] = sites[0, :, :, :, 1] = sites[:, -1, ..., 1, :] = sites[-1, ..., 1] = 0

    def compute_value_and_gradient(contract):
        return jax.jit(jax.value_and_grad(lambda sites: (contract(sites) ** 2).sum()))(sites)

    expected, expected_gradient = compute_value_and_gradient(contract_exactly)
    actual, actual_gradient = compute_value_and_gradient(lambda sites: contract_with_boundary_mps(sites, 4))
    assert_close(actual, expected, 1e-3)
    assert_close(actual_gradient * (sites != 0), expected_gradient * (sites != 0), 1e-3)
