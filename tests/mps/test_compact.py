import jax
import numpy as np
import pytest
from oracles import assert_close, compute_chain_scores, make_random_tensors

from jaxtn import MPS


@pytest.mark.optimized
def test_wide_chain_and_its_compact_form_match_numpy_on_a_large_batch():
    rng = np.random.default_rng(0)
    tensors = make_random_tensors(rng, 61, bond=24, label_count=10)
    phi = np.float32(rng.normal(size=(61, 2, 10_000)) / 2 + 0.4)
    for k in range(20):
        tensors[k] = tensors[k][..., :3]
        tensors[k + 1] = tensors[k + 1][:3]
        tensors[-k - 1] = tensors[-k - 1][:5]
        tensors[-k - 2] = tensors[-k - 2][..., :5]
    chain = MPS.from_tensors(tensors, size=32)
    expected = compute_chain_scores(tensors, phi)
    assert len(chain.create_compact_form().segments) > 1
    for scorer in (chain, chain.create_compact_form()):
        assert_close(jax.jit(type(scorer).contract)(scorer, phi), expected, 1e-3)
    assert chain.bond_dims().tolist() == [3] * 20 + [24] * 21 + [5] * 20 == jax.jit(MPS.bond_dims)(chain).tolist()
