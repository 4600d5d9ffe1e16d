"""The interface that all networks implement, compared with their dense weight tensors."""

import dataclasses

import jax
import numpy as np
import pytest
from helpers import mark_end_to_end
from oracles import assert_close, compute_product_states, contract_network

import jaxtn
from jaxtn import MERA, MPS, PEPS, TTN


def make_perturbed_model(network, shape, bond, seed=0):
    """A small model whose weights are far from any special form."""
    rng = np.random.default_rng(seed)
    x = rng.random((200, *shape))
    y = np.arange(200) % 3
    model = jaxtn.init_classifier(x, y, network=network, max_bond=bond, features=jaxtn.Linear())
    is_dense = isinstance(model.network, MERA)

    def perturb_leaf(leaf):
        return np.float32(leaf + 0.15 * rng.normal(size=leaf.shape) * (is_dense or np.asarray(leaf) != 0))

    perturbed = jax.tree.map(perturb_leaf, model.network)
    constrained = jax.jit(type(perturbed).apply_constraints)(perturbed)
    return dataclasses.replace(model, network=constrained)


CASES = [
    (MPS, (9,), 4),
    (TTN, (3, 3), 4),
    mark_end_to_end(TTN, (11,), 3),
    (MERA, (3, 4), 4),
    mark_end_to_end(MERA(layers=2), (8,), 2),
    (PEPS, (3, 4), 2),
    mark_end_to_end(PEPS(patch=2), (3, 4), 3),
]


@pytest.mark.optimized
@pytest.mark.parametrize(("network", "shape", "bond"), CASES, ids=str)
def test_scores_and_gradients_match_the_dense_tensor(network, shape, bond):
    model = make_perturbed_model(network, shape, bond)
    rng = np.random.default_rng(1)
    phi = np.float32(rng.normal(size=(np.prod(shape), 2, 10_000)))
    cotangent = np.float32(rng.normal(size=(3, 10_000)))
    states = compute_product_states(phi)

    @jax.jit
    def compute_scores_and_gradients(network):
        scores, gradient, _ = network.linearize(phi)
        plain, pullback = jax.vjp(lambda network: network.contract(phi), network)
        return (scores, gradient(cotangent)), (plain, *pullback(cotangent))

    def compute_expected_scores(network):
        return contract_network(network, len(phi), 2) @ states

    def compute_perturbed_objective(step):
        network = jax.tree.map(lambda leaf, tangent: np.float64(leaf) + step * tangent, model.network, direction)
        with jax.enable_x64(True):
            return (compute_expected_scores(jax.device_get(network.apply_constraints())) * cotangent).sum()

    direction = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape) * (np.asarray(leaf) != 0), model.network)
    for scores, gradient in compute_scores_and_gradients(model.network):
        derivative = sum(jax.tree.leaves(jax.tree.map(np.vdot, gradient, direction)))
        assert_close(scores, compute_expected_scores(model.network))
        finite_difference = (compute_perturbed_objective(1e-5) - compute_perturbed_objective(-1e-5)) / 2e-5
        assert derivative == pytest.approx(finite_difference, rel=2e-3)


@pytest.mark.parametrize(("network", "shape", "bond"), [(MERA(layers=2), (16,), 3), (PEPS, (7, 6), 2)], ids=str)
def test_contraction_error_approximates_the_exact_error(network, shape, bond):
    exact = make_perturbed_model(network, shape, bond)
    x = np.float32(np.random.default_rng(0).random((32, *shape)))
    model = dataclasses.replace(exact, network=dataclasses.replace(exact.network, boundary_bond=4))
    expected = jaxtn.apply(exact, x)
    actual, pullback = jax.vjp(
        lambda network: jaxtn.apply(dataclasses.replace(model, network=network), x), model.network
    )
    relative_error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    assert 0 < relative_error < 0.5
    assert jaxtn.contraction_error(model, x) == pytest.approx(relative_error, rel=0.05)
    assert jaxtn.contraction_error(exact, x) == 0
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(pullback(actual)))


@pytest.mark.end_to_end
@pytest.mark.parametrize("network", [MPS, TTN])
def test_gradient_on_a_large_batch_matches_that_on_its_tiles(digits, network):
    """jaxlib 0.10.2 miscompiles some reductions, but only on large arrays."""
    x = np.tile(digits[0][:500, :6, 1:7], (10, 1, 1))
    model = jaxtn.init_classifier(x[:500], digits[1][:500], network=network)
    compute_gradient = jax.jit(jax.grad(lambda model, x: jaxtn.apply(model, x)[:, 0].mean()))
    actual = jax.tree.leaves(compute_gradient(model, x).network)
    expected = jax.tree.leaves(compute_gradient(model, x[:500]).network)
    for actual_leaf, expected_leaf in zip(actual, expected, strict=True):
        assert_close(actual_leaf, expected_leaf, 1e-3)
