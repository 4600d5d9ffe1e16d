import numpy as np
import pytest
from oracles import assert_close, compute_error_rate

import jaxtn
from jaxtn import MERA, TTN


@pytest.mark.end_to_end
def test_mera_is_initialized_from_its_tree_and_keeps_its_constraints(digits):
    x, y, *test_data = digits
    tree, tree_history = jaxtn.fit_classifier(x, y, network=TTN, max_bond=4, epochs=10, holdout=0)
    phi = tree.embedding(x[:50])
    converted = MERA(layers=2).convert_from(tree.network)
    assert_close(converted.contract(phi), tree.network.contract(phi))

    mera, mera_history = jaxtn.fit_classifier(x, y, network=MERA(layers=2), warm_start=tree, epochs=10, holdout=0)
    assert mera_history.loss[-1] < tree_history.loss[-1]
    assert compute_error_rate(mera, *test_data) <= compute_error_rate(tree, *test_data) + 0.005
    lowest = np.asarray(mera.network.tree.layers[0]).reshape(-1, 16, 4)
    for stack in (*map(np.asarray, mera.network.gates), lowest):
        grams = stack.mT @ stack
        assert_close(grams, np.round(grams) * np.eye(stack.shape[-1])[None], 1e-5)
    assert all(np.abs(gates - np.eye(gates.shape[-1])[None]).max() > 0.02 for gates in mera.network.gates)
