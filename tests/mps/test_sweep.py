import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import mark_end_to_end
from oracles import (
    assert_close,
    compute_chain_scores,
    compute_cross_entropy,
    compute_error_rate,
    compute_product_states,
    contract_chain,
)

import jaxtn
from jaxtn import SweepSettings


def make_table(site_count, row_count, seed=0):
    x = np.random.default_rng(seed).random((row_count, site_count), np.float32)
    return x, np.int32(3 * (x.mean(1) + x[:, 0] * x[:, -1]) % 3)


@pytest.mark.unoptimized
@pytest.mark.parametrize("site_count", [mark_end_to_end(1), mark_end_to_end(2), 3])
def test_sweeps_converge_to_the_dense_least_squares_solution(site_count):
    x, y = make_table(site_count, 200)
    model = jaxtn.init_classifier(x, y, features=jaxtn.Linear(), loss=jaxtn.Squared())
    settings = SweepSettings(loss=jaxtn.Squared(), solver=jaxtn.ConjugateGradient(12), ridge=0.01)
    for _ in range(6):
        model, info = jaxtn.sweep(model, x, y, settings)
    states = compute_product_states(model.embedding(x))
    ridge = 0.01 / (1 + np.sum(contract_chain(model.network.tensors()) ** 2))
    expected = np.linalg.solve(states @ states.T / 200 + ridge * np.eye(2**site_count), states @ np.eye(3)[y] / 200).T
    assert_close(contract_chain(model.network.tensors()).reshape(3, -1), expected, 5e-3)
    assert_close(info.loss, np.full(site_count, np.sum((expected @ states - np.eye(3)[y].T) ** 2) / 400), 1e-3)


def test_truncation_errors_match_the_dense_svd():
    x, y = make_table(8, 200)
    model = jaxtn.init_classifier(x, y, features=jaxtn.Linear(), max_bond=6)
    weights = np.moveaxis(contract_chain(model.network.tensors()), 0, 4)
    _, info = jaxtn.sweep(model, x, y, SweepSettings(max_bond=2, rate=0.0, damping=1e7))  # The plain metric.
    for bond in (3, 2, 1):  # The left arm, outward from the center.
        u, s, vt = np.linalg.svd(weights.reshape(2 ** (bond + 1), -1), full_matrices=False)
        assert info.truncation_error[bond] == pytest.approx(np.sum(s[2:] ** 2) / np.sum(s**2), rel=1e-2, abs=1e-7)
        weights = (u[:, :2] * s[:2]) @ vt[:2]


@pytest.mark.end_to_end
def test_reported_losses_on_a_large_batch_with_and_without_stored_environments():
    x, y = make_table(13, 24_000)
    weights = np.random.default_rng(1).random(len(x), np.float32)
    initial_model = jaxtn.init_classifier(x, y, features=jaxtn.Linear(), max_bond=20)
    losses = []
    for stride in (1, 3):
        model, info = jaxtn.sweep(initial_model, x, y, SweepSettings(stride=stride), weights=weights)
        scores = compute_chain_scores(model.network.tensors(), np.asarray(model.embedding(x)))
        assert info.loss[-1] == pytest.approx(np.average(compute_cross_entropy(scores, y), weights=weights), rel=1e-4)
        assert info.loss[-1] < info.loss[6]
        assert not info.failed.any()
        losses.append(info.loss)
    assert_close(*losses, 2e-3)


def test_bonds_grow_and_shrink_without_retracing(digits, initial_model, compilation_events):
    x, y, *test_data = digits
    jaxtn.sweep(initial_model, x, y)
    compilation_events.clear()
    small, info = jaxtn.sweep(initial_model, x[::-1], y[::-1], SweepSettings(max_bond=2))
    assert jaxtn.bond_dims(small).max() == 2
    np.testing.assert_array_equal(info.bond, jaxtn.bond_dims(small))
    grown = small
    for _ in range(5):
        grown, _ = jaxtn.sweep(grown, x, y)
    truncated, info = jaxtn.sweep(grown, x, y, SweepSettings(cutoff=0.02))
    assert not compilation_events
    chex.assert_trees_all_equal_shapes_and_dtypes(initial_model, small, grown)
    assert jaxtn.bond_dims(grown)[31:33].tolist() == [8, 8]
    assert jaxtn.bond_dims(truncated).sum() < 0.9 * jaxtn.bond_dims(grown).sum()
    assert compute_error_rate(grown, *test_data) < 0.05 < compute_error_rate(small, *test_data)


@pytest.mark.end_to_end
@pytest.mark.unoptimized
def test_chain_with_a_large_norm_is_swept():
    x, y = make_table(100, 200)
    initial_model = jaxtn.init_classifier(x, y, features=jaxtn.Linear(), scaling=jaxtn.Range(), max_bond=4)
    basis, mean = (a / 2 for a in (initial_model.embedding.basis, initial_model.embedding.mean))
    network = dataclasses.replace(
        initial_model.network, arms=2 * initial_model.network.arms
    )  # The same scores, from 1e30 times W.
    grown = dataclasses.replace(
        initial_model, network=network, embedding=dataclasses.replace(initial_model.embedding, basis=basis, mean=mean)
    )
    model, info = jaxtn.sweep(grown, x, y)
    info = jax.device_get(info)
    initial_loss, final_loss = (
        compute_cross_entropy(np.asarray(jaxtn.apply(m, x)).T, y).mean() for m in (initial_model, model)
    )
    assert not info.failed.any()
    assert final_loss == pytest.approx(info.loss[-1], rel=1e-3)
    assert final_loss < initial_loss


@pytest.mark.end_to_end
@pytest.mark.unoptimized
def test_sweeps_under_scan_and_vmap_match_plain_calls():
    x, y = make_table(8, 200)
    initial_model = jaxtn.init_classifier(x, y, features=jaxtn.Linear(), max_bond=6)

    def run_two_sweeps(ridge):
        return jax.lax.scan(
            lambda model, _: jaxtn.sweep(model, x, y, SweepSettings(ridge=ridge)), initial_model, length=2
        )

    ridges = [1e-1, 1e-3]
    _, infos = jax.jit(jax.vmap(run_two_sweeps))(jnp.array(ridges))
    for ridge, losses in zip(ridges, infos.loss, strict=True):
        model = initial_model
        for expected in losses:
            model, info = jaxtn.sweep(model, x, y, SweepSettings(ridge=ridge))
            assert_close(info.loss, expected, 5e-3)


def test_program_size_is_independent_of_the_site_count():
    def count_program_lines(site_count):
        x, y = make_table(site_count, 64)
        model = jaxtn.init_classifier(x, y, features=jaxtn.Linear(), scaling=jaxtn.Range(), max_bond=4)
        return jax.jit(jaxtn.sweep).lower(model, x, y).as_text().count("\n")

    assert count_program_lines(400) <= 1.02 * count_program_lines(20)
