import jax
import numpy as np
import pytest
from oracles import assert_close, compute_dense_scores, compute_product_states, contract_chain, make_random_tensors

from jaxtn import MPS


@pytest.mark.optimized
@pytest.mark.parametrize("sites", [1, 2, 3, 8])
def test_scores_and_gradients_match_the_dense_tensor(sites):
    rng = np.random.default_rng(sites)
    tensors = make_random_tensors(rng, sites)
    phi = np.float32(rng.normal(size=(sites, 2, 10_000)))
    chain = MPS.from_tensors(tensors)
    residual = np.float32(rng.normal(size=(3, 10_000)))

    @jax.jit
    def compute_scores_and_gradients(chain):
        scores, pullback = jax.vjp(lambda chain: chain.contract(phi), chain)
        linear, gradient, _ = chain.linearize(phi)
        return (scores, linear), (pullback(residual)[0], gradient(residual))

    scores, gradients = compute_scores_and_gradients(chain)
    for actual in scores:
        assert_close(actual, compute_dense_scores(tensors, phi))
    dense_gradient = residual @ compute_product_states(phi).T
    for k, tensor in enumerate(tensors):  # The scores are linear in each tensor.
        changed = [*tensors[:k], np.float32(rng.normal(size=tensor.shape)), *tensors[k + 1 :]]
        step = jax.tree.map(np.subtract, MPS.from_tensors(changed), chain)
        expected = (contract_chain(changed) - contract_chain(tensors)).ravel() @ dense_gradient.ravel()
        for gradient in gradients:
            assert sum(jax.tree.leaves(jax.tree.map(np.vdot, gradient, step))) == pytest.approx(expected, rel=2e-3)
