import dataclasses

import jax
import numpy as np
import optax
import pytest
import saved_models
from helpers import MODEL_NAMES, RANDOM_GENERATORS, property_settings
from hypothesis import given
from hypothesis import strategies as st
from oracles import assert_close, assert_same

import jaxtn


def apply_random_gauge(network, rng):
    """The network with a random matrix and its inverse on one bond."""
    bond_dim = network.padded_bond_dim
    matrix = np.float32(np.eye(bond_dim) + 0.3 * rng.normal(size=(bond_dim, bond_dim)) / bond_dim)
    inverse = np.linalg.inv(matrix)
    network = jax.tree.map(np.array, network)
    if isinstance(network, jaxtn.MERA):
        return dataclasses.replace(network, tree=apply_random_gauge(network.tree, rng))
    if isinstance(network, jaxtn.PEPS):
        network.tensors[0] = np.einsum("slurd,ra->sluad", network.tensors[0], matrix)
        network.tensors[1] = np.einsum("al,slurd->saurd", inverse, network.tensors[1])
        return network
    last = network.arms[0, -1] if isinstance(network, jaxtn.MPS) else network.layers[-1][0]
    last[...] = last @ matrix
    return dataclasses.replace(network, centre=np.tensordot(inverse, network.centre, 1))


def test_max_bond_below_one_is_rejected(initial_model, digits):
    with pytest.raises(ValueError, match="max_bond"):
        jaxtn.resize(initial_model, max_bond=0)
    with pytest.raises(ValueError, match="max_bond"):
        jaxtn.sweep(initial_model, *digits[:2], jaxtn.SweepSettings(max_bond=0))


@pytest.mark.parametrize("name", [name for name in MODEL_NAMES if not name.startswith("regressor")])
@property_settings
@given(RANDOM_GENERATORS, st.integers(1, 32))
def test_outputs_are_invariant_to_gauge_row_order_batch_size_and_padding(name, rng, count):
    model = saved_models.load_model(name)
    rows = jaxtn.inference.inputs.read_inputs(model, saved_models.make_mixed_rows(32, int(rng.integers(99))))
    expected = jaxtn.inference.outputs.compute_host_outputs(model, rows)
    row_indices = rng.permutation(32)[:count]
    changed = dataclasses.replace(model, network=apply_random_gauge(model.network, rng))
    assert_close(jaxtn.inference.outputs.compute_host_outputs(changed, rows[row_indices]), expected[row_indices], 1e-3)
    assert_close(jaxtn.apply(jaxtn.resize(model, 3), model.schema.x_units.encode(rows, np.float32)), expected)


def test_rows_with_zero_weight_are_ignored(digits, initial_model):
    x, y, *_ = digits
    weights = np.float32(np.arange(len(x)) % 2)
    first, _ = jaxtn.sweep(initial_model, x, y, weights=weights)
    second, _ = jaxtn.sweep(initial_model, x, np.where(weights, y, 0), weights=weights)
    assert_same(first, second)


@pytest.mark.end_to_end
@pytest.mark.unoptimized
def test_invalid_label_index_raises_when_concrete_and_is_flagged_under_jit(digits, initial_model):
    x = digits[0]
    y = np.where(np.arange(1400) == 7, 10, digits[1])
    with pytest.raises(ValueError, match="y holds 10"):
        jaxtn.sweep(initial_model, x, y)
    model, info = jax.jit(jaxtn.sweep)(initial_model, x, y)
    assert info.failed.all()
    assert_same(model, initial_model)


@pytest.mark.unoptimized
def test_apply_on_one_sample_under_grad_and_with_optax(digits, initial_model):
    x = digits[0][:200]
    y = digits[1][:200]
    assert_close(jaxtn.apply(initial_model, x[3]), jaxtn.apply(initial_model, x)[3])
    assert np.isfinite(jax.grad(lambda x: jaxtn.apply(initial_model, x)[0])(x[0])).all()

    @jax.jit
    @jax.value_and_grad
    def compute_loss(network):
        logits = jaxtn.apply(dataclasses.replace(initial_model, network=network), x)
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

    initial_loss, gradient = compute_loss(initial_model.network)
    optimizer = optax.adam(1e-4)
    update, _ = optimizer.update(gradient, optimizer.init(initial_model.network))
    network = optax.apply_updates(initial_model.network, update)
    assert compute_loss(network)[0] < initial_loss
    np.testing.assert_array_equal(network.bond_dims(), initial_model.network.bond_dims())
