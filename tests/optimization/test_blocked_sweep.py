"""A sweep never increases its objective on all rows, at any norm of the weights."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import mark_end_to_end
from oracles import assert_close, compute_cross_entropy, compute_error_rate, compute_product_states, contract_network

import jaxtn
from jaxtn import MERA, MPS, PEPS, TTN, CrossEntropy, Squared, SweepSettings

SITE_COUNT = 7
DIVERGENT_SOLVER = jaxtn.OptaxSolver(optax.sgd(2.5), 3)


def compute_heavy_tailed_features(x):
    return jnp.array([1, 1 / (1.001 - x)])


def make_weighted_data(row_count, seed):
    rng = np.random.default_rng(seed)
    x = rng.random((row_count, SITE_COUNT), np.float32)
    y = np.int32(3 * (x.mean(1) + x[:, 0] * x[:, -1]) % 3)
    return x, y, rng.exponential(size=row_count).astype(np.float32)


def compute_objective(model, x, y, weights, ridge):
    """The mean loss and the objective, from the dense weight tensor in float64."""
    phi = np.asarray(jax.jit(lambda embedding, x: embedding(x))(model.embedding, x))
    tensor = contract_network(jax.device_get(model.network), *phi.shape[:2])
    scores = tensor @ compute_product_states(phi)
    if isinstance(model.head.loss, Squared):
        losses = ((scores - np.eye(3)[:, y]) ** 2).sum(0) / 2
    else:
        losses = compute_cross_entropy(scores - scores.max(0), y, model.head.loss.smoothing)
    loss = np.average(losses, weights=weights)
    return loss, loss + ridge / 2 * np.log1p(np.sum(tensor**2))


def scale_weights(model, factor, *, is_canonical):
    """The same scores from `factor ** site_count` times the weights, and features that are `factor` times smaller."""
    embedding = model.embedding
    embedding = dataclasses.replace(embedding, basis=embedding.basis / factor, mean=embedding.mean / factor)
    network = model.network
    if is_canonical:
        network = dataclasses.replace(network, centre=network.centre * factor ** len(embedding.basis))
    elif isinstance(network, MPS):
        network = dataclasses.replace(network, arms=factor * network.arms)
    else:
        gain = factor ** (len(embedding.basis) / len(network.layers[0]))
        network = dataclasses.replace(network, layers=(gain * network.layers[0], *network.layers[1:]))
    return dataclasses.replace(model, network=network, embedding=embedding)


@pytest.mark.unoptimized
@pytest.mark.parametrize(
    ("network", "row_count", "loss", "features", "changes"),
    [
        mark_end_to_end(MPS, 127, Squared(), compute_heavy_tailed_features, {"block": 128, "solver": DIVERGENT_SOLVER}),
        mark_end_to_end(MPS, 129, CrossEntropy(), jaxtn.Legendre(3), {"block": 128, "solver": DIVERGENT_SOLVER}),
        mark_end_to_end(MPS, 2701, Squared(), compute_heavy_tailed_features, {"block": 2700}),
        (MPS, 4096, CrossEntropy(0.0), compute_heavy_tailed_features, {"block": 64, "stride": 2}),
        mark_end_to_end(TTN, 128, CrossEntropy(), jaxtn.Spin(), {"block": 128, "solver": DIVERGENT_SOLVER}),
        (TTN, 1000, Squared(), compute_heavy_tailed_features, {"block": 64}),
        mark_end_to_end(MERA, 129, Squared(), compute_heavy_tailed_features, {"block": 128}),
        mark_end_to_end(PEPS, 300, CrossEntropy(), jaxtn.Spin(), {"block": 128}),
    ],
)
def test_sweep_never_increases_its_objective(network, row_count, loss, features, changes):
    improvements = []
    for seed in range(6):
        x, y, weights = make_weighted_data(row_count, seed)
        rng = np.random.default_rng(seed)
        ridge = float(rng.choice([0, 1e-3, 0.1])) * network.has_adaptive_bonds
        model = jaxtn.init_classifier(
            x, y, network=network, loss=loss, features=features, scaling=jaxtn.Range(0, 1), max_bond=3, energy=10
        )
        settings = SweepSettings(ridge=ridge, rate=float(rng.choice([1, 1, 5, 100])), **changes)
        objectives = [compute_objective(model, x, y, weights, ridge)[1]]
        for _ in range(3):
            model, info = jaxtn.sweep(model, x, y, settings, weights=weights)
            mean_loss, objective = compute_objective(model, x, y, weights, ridge)
            assert objective <= objectives[-1] * (1 + 1e-4)
            assert np.asarray(info.loss)[-1] == pytest.approx(mean_loss, rel=1e-3)
            objectives.append(objective)
        improvements.append(objectives[-1] / objectives[0])
    assert min(improvements) < 0.98


@pytest.mark.end_to_end
@pytest.mark.unoptimized
def test_tree_with_max_bond_below_its_padded_size_never_increases_its_loss():
    x, y, weights = make_weighted_data(128, 0)
    model = jaxtn.resize(jaxtn.init_classifier(x, y, network=TTN, features=jaxtn.Spin(), max_bond=2), 3)
    settings = SweepSettings(max_bond=2, ridge=0.0, block=128, solver=DIVERGENT_SOLVER)
    losses = [compute_objective(model, x, y, weights, 0)[0]]
    for _ in range(8):
        model, _ = jaxtn.sweep(model, x, y, settings, weights=weights)
        losses.append(compute_objective(model, x, y, weights, 0)[0])
    assert np.diff(losses).max() < 1e-5
    assert jaxtn.bond_dims(model).max() == 2


@pytest.mark.end_to_end
@pytest.mark.unoptimized
@pytest.mark.parametrize("network", [MPS, TTN])
def test_weights_whose_norm_overflows_are_swept_and_compressed(network):
    x = np.random.default_rng(0).random((200, 128), np.float32)
    y = np.int32(x[:, 3] + x[:, 70] > 1)
    initial = jaxtn.init_classifier(x, y, network=network, features=jaxtn.Linear(), max_bond=4)
    settings = SweepSettings(ridge=0.0)
    initial_loss = compute_cross_entropy(np.asarray(jaxtn.apply(initial, x)).T, y).mean()
    expected_loss = float(jaxtn.sweep(initial, x, y, settings)[1].loss[-1])
    initial_log_norm = float(jax.jit(network.compute_log_norm)(initial.network))

    for factor, is_canonical in ((32.0, False), (1 / 32, False), (1.6, True)):
        scaled = scale_weights(initial, factor, is_canonical=is_canonical)
        log_norm = float(jax.jit(network.compute_log_norm)(scaled.network))
        assert log_norm == pytest.approx(initial_log_norm + 128 * np.log(factor), rel=1e-4)
        model, info = jaxtn.sweep(scaled, x, y, settings)
        loss = compute_cross_entropy(np.asarray(jaxtn.apply(model, x)).T, y).mean()
        assert not np.asarray(info.failed).any()
        assert loss == pytest.approx(expected_loss, rel=0.05)
        assert loss < initial_loss
        assert_close(jaxtn.apply(jaxtn.compress(scaled, x, 3), x), jaxtn.apply(jaxtn.compress(initial, x, 3), x), 0.02)


@pytest.mark.end_to_end
@pytest.mark.parametrize(("rounds", "max_error"), [({"sweeps": 3}, 0.028), ({}, 0.03)])
def test_paper_model_on_mnist(mnist, rounds, max_error):
    model, history = jaxtn.fit_classifier(*mnist[:2], features=jaxtn.Spin(), loss=Squared(), max_bond=20, **rounds)
    assert (np.diff([record.loss for record in history.rounds if record.kind == "sweep"]) < 0).all()
    assert compute_error_rate(model, *mnist[2:]) <= max_error


@pytest.mark.end_to_end
@pytest.mark.unoptimized
@pytest.mark.parametrize(("network", "block"), [(MPS, 128), (MPS, 1024), (TTN, 128)])
def test_sweep_with_many_outputs_lowers_and_reports_the_dense_objective(network, block):
    x, _, weights = make_weighted_data(600, 0)
    y = np.int32(5 * x[:, 0]) * 4 + np.int32(4 * x[:, -1])
    model = jaxtn.init_classifier(x, y, network=network, features=jaxtn.Spin(), max_bond=3)
    settings = SweepSettings(ridge=1e-3, block=block)
    objectives = [compute_objective(model, x, y, weights, 1e-3)[1]]
    for _ in range(3):
        model, info = jaxtn.sweep(model, x, y, settings, weights=weights)
        mean_loss, objective = compute_objective(model, x, y, weights, 1e-3)
        assert np.asarray(info.loss)[-1] == pytest.approx(mean_loss, rel=1e-3)
        objectives.append(objective)
    assert (np.diff(objectives) < 0).all()
    assert objectives[-1] < 0.8 * objectives[0]
