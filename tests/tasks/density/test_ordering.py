import numpy as np

import jaxtn
from jaxtn.tasks.density.ordering import compute_arrangement_cost, minimize_arrangement_cost, order_columns


def test_no_single_move_lowers_the_cost_after_the_local_search():
    weights = np.triu(np.random.default_rng(0).random((12, 12)) ** 4, 1)
    weights += weights.T
    order = minimize_arrangement_cost(np.arange(12), weights)
    cost = compute_arrangement_cost(order, weights)
    assert sorted(order) == list(range(12))
    assert cost < compute_arrangement_cost(np.arange(12), weights)
    for source, target in np.ndindex(12, 12):
        moved = np.insert(np.delete(order, source), target, order[source])
        assert compute_arrangement_cost(moved, weights) > cost - 1e-8


def test_shuffled_markov_chain_is_restored():
    rng = np.random.default_rng(0)
    chain = np.cumsum(rng.random((30, 3000)) < 0.15, 0) + rng.integers(2, size=3000)
    permutation = rng.permutation(30)
    order = order_columns(np.float32(chain[permutation] % 2), jaxtn.MPS())
    assert (np.abs(np.diff(permutation[order])) == 1).all()
