import dataclasses

import jax
import numpy as np
import pytest
from explained_models import BINARY_X, make_perturbed_classifier
from oracles import assert_close, assert_same, compute_chain_scores

import jaxtn
from jaxtn.training.metrics import compute_penalty

X, X_TEST = np.random.default_rng(0).random((2, 500, 8), np.float32)


def compute_target(x):
    return np.sin(4 * x[:, 0] * x[:, 7]) + x[:, 3]


def compute_test_error(model):
    return np.mean((jaxtn.predict(model, X_TEST) - compute_target(X_TEST)) ** 2) / compute_target(X_TEST).var()


def split_members(model):
    """Each member as a model of its own, with a permuted embedding."""
    layout_order = model.embedding.layout.get_site_order(model.embedding.shape)
    for member, order in zip(model.network.unstack_members(), map(np.array, model.network.orders), strict=True):
        embedding = jax.tree.map(lambda leaf, order=order: np.asarray(leaf)[order], model.embedding)
        embedding = dataclasses.replace(embedding, layout=jaxtn.Table(layout_order[order]))
        yield jax.device_put(dataclasses.replace(model, network=member, embedding=embedding))


@pytest.fixture(scope="module")
def model():
    return make_perturbed_classifier(jaxtn.Ensemble(3))


def test_scores_are_the_mean_of_chains_in_distinct_orders(model):
    network = model.network
    assert network.orders[0] == tuple(range(12))
    assert len(set(network.orders)) == 3
    phi = np.float32(np.random.default_rng(0).normal(size=(12, 3, 5)))
    pairs = zip(network.unstack_members(), network.orders, strict=True)
    member_scores = [compute_chain_scores(member.tensors(), phi[list(order)]) for member, order in pairs]
    assert_close(network.contract(phi), np.mean(member_scores, 0))


def test_saved_and_resized_models_keep_their_outputs(model, tmp_path):
    jaxtn.save(tmp_path / "model.npz", model)
    assert_same(jaxtn.load(tmp_path / "model.npz"), model)
    resized = jaxtn.resize(model, 5)
    assert resized.network.padded_bond_dim == 5
    assert resized.network.parameter_count() == model.network.parameter_count()
    assert jaxtn.bond_dims(resized).shape == (36,)
    assert_close(jaxtn.apply(resized, BINARY_X[:2]), jaxtn.apply(model, BINARY_X[:2]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: jaxtn.Ensemble(0), "member_count must be an integer"),
        (lambda _: jaxtn.Ensemble(2, jaxtn.PEPS), "without loops"),
        (lambda _: jaxtn.Ensemble().bond_dims(), "unfitted"),
        (lambda model: jaxtn.Ensemble(2).convert_from(model.network), "warm_start has Ensemble"),
        (jaxtn.analysis.entropies, "needs a chain.*Ensemble"),
        (lambda model: jaxtn.transform(model, BINARY_X), "Ensemble"),
        (lambda _: jaxtn.fit_density(BINARY_X, network=jaxtn.Ensemble), "Ensemble"),
    ],
)
def test_invalid_use_is_rejected(model, call, message):
    with pytest.raises(ValueError, match=message):
        call(model)


def test_memory_estimates_grow_with_the_members():
    networks = jaxtn.MPS(), jaxtn.Ensemble(2), jaxtn.Ensemble(8)
    sweep_bytes = [network.estimate_sweep_bytes((30, 4, 2), 16, 1000, jaxtn.SweepSettings()) for network in networks]
    step_bytes = [network.estimate_step_bytes((30, 4, 2), 16, 256) for network in networks]
    assert (np.diff([sweep_bytes, step_bytes]) > 0).all()


@pytest.mark.end_to_end
def test_gradient_equals_automatic_differentiation(model):
    phi = model.embedding(BINARY_X[:8])
    cotangent = np.float32(np.random.default_rng(0).normal(size=(3, 8)))
    (expected,) = jax.vjp(lambda network: network.contract(phi), model.network)[1](cotangent)
    jax.tree.map(assert_close, model.network.linearize(phi)[1](cotangent), expected)


@pytest.mark.end_to_end
def test_sweep_updates_each_member_independently_and_reports_the_loss_of_the_mean():
    y = compute_target(X)
    model = jaxtn.init_regressor(X, y, network=jaxtn.Ensemble(2), max_bond=4)
    swept, info = jaxtn.sweep(model, X, y)
    member_outputs = [jaxtn.apply(jaxtn.sweep(member, X, y)[0], X) for member in split_members(model)]
    assert_close(jaxtn.apply(swept, X), np.mean(member_outputs, 0), 2e-3)
    errors = (jaxtn.predict(swept, X) - y) / float(model.head.scale[0])
    assert info.loss[-1] == pytest.approx(np.mean(errors**2) / 2, rel=1e-2)
    np.testing.assert_array_equal(info.bond, jaxtn.bond_dims(swept))
    member_penalties = [compute_penalty(member, 0.1) for member in split_members(swept)]
    assert compute_penalty(swept, 0.1) == pytest.approx(np.mean(member_penalties), rel=1e-4)


@pytest.mark.end_to_end
def test_fit_with_search_compression_and_warm_start():
    model, history = jaxtn.fit_regressor(X, compute_target(X), network=jaxtn.Ensemble(3), max_bond=6)
    assert history.settings.ridge_path
    assert compute_test_error(model) < 0.02
    compressed = jaxtn.compress(model, X, 4)
    assert compressed.network.padded_bond_dim == 4
    assert compute_test_error(compressed) < 0.1
    grown, _ = jaxtn.fit_regressor(X, compute_target(X), warm_start=compressed, max_bond=6)
    assert grown.network.orders == model.network.orders
    assert jaxtn.bond_dims(grown).max() == 6
    assert compute_test_error(grown) < 0.02


@pytest.mark.end_to_end
@pytest.mark.parametrize("members", [jaxtn.MPS, jaxtn.TTN])
def test_epochs_train_the_mean(members):
    model, _ = jaxtn.fit_regressor(X, compute_target(X), network=jaxtn.Ensemble(2, members), max_bond=6, epochs=40)
    assert compute_test_error(model) < 0.03
