import dataclasses

import jax
import numpy as np
import pytest
from explained_models import BINARY_X, NETWORK_CASES, SUBSET_MASKS, Ring, make_perturbed_classifier
from oracles import assert_close

import jaxtn
from jaxtn.analysis import compute_sobol_indices


def enumerate_sobol_indices(model, x):
    """The definitions, over all rows of 12 independent binary columns with the frequencies of `x`."""
    frequencies = np.float64(x).mean(0)
    probabilities = np.where(SUBSET_MASKS, frequencies, 1 - frequencies).prod(1)
    outputs = np.float64(jaxtn.apply(model, np.float32(SUBSET_MASKS)))
    variance = probabilities @ (outputs - probabilities @ outputs) ** 2
    first_order = []
    total = []
    for is_one, frequency in zip(SUBSET_MASKS.T, frequencies, strict=True):
        effects = outputs[is_one] - outputs[~is_one]
        other_probabilities = probabilities[is_one] + probabilities[~is_one]
        first_order.append(frequency * (1 - frequency) * (other_probabilities @ effects) ** 2)
        total.append(frequency * (1 - frequency) * other_probabilities @ effects**2)
    return first_order / variance, total / variance, variance


def assert_equal_to_enumeration(indices, model, x):
    for actual, expected in zip(indices, enumerate_sobol_indices(model, x), strict=True):
        assert_close(actual, expected, 5e-5)


@pytest.mark.parametrize("network", NETWORK_CASES, ids=repr)
def test_sobol_indices_equal_enumeration(network):
    model = make_perturbed_classifier(network)
    indices = compute_sobol_indices(model)
    assert_equal_to_enumeration(indices, model, BINARY_X)
    assert indices.total.sum() > 1.02 * indices.first_order.sum()


def test_model_without_covariance_takes_the_distribution_from_rows():
    model = make_perturbed_classifier(jaxtn.MPS)
    model = dataclasses.replace(model, embedding=dataclasses.replace(model.embedding, covariance=None))
    with pytest.raises(ValueError, match="Pass the training rows as x"):
        compute_sobol_indices(model)
    with pytest.raises(ValueError, match="at least 2 rows"):
        compute_sobol_indices(model, BINARY_X[0])
    assert_equal_to_enumeration(compute_sobol_indices(model, 1 - BINARY_X[:30]), model, 1 - BINARY_X[:30])


def test_constant_output_has_indices_of_zero():
    model = make_perturbed_classifier(jaxtn.MPS)
    zero_model = dataclasses.replace(model, network=jax.tree.map(np.zeros_like, model.network))
    for indices in compute_sobol_indices(zero_model), compute_sobol_indices(model, BINARY_X[[0, 0]]):
        assert not any(field.any() for field in indices)


@pytest.mark.end_to_end
@pytest.mark.parametrize("network", [jaxtn.Ensemble(2), Ring()], ids=["ensemble", "ring"])
def test_infeasible_size_is_rejected(network):
    x = np.random.default_rng(0).random((200, 100), np.float32)
    model = make_perturbed_classifier(network, x, layout=jaxtn.Table(), max_bond=16)
    with pytest.raises(ValueError, match=r"infeasible.*compute_shapley_values"):
        compute_sobol_indices(model)


@pytest.mark.end_to_end
def test_variance_of_a_large_tree_with_empty_slots_matches_sampling():
    rng = np.random.default_rng(0)
    x = rng.random((300, 14, 14), np.float32)
    model = jaxtn.init_regressor(x, x[:, 3, 3] + x[:, 9, 4], network=jaxtn.TTN, features=jaxtn.Legendre(3), max_bond=16)
    independent_rows = rng.permuted(np.tile(x, (20, 1, 1)), axis=0)
    indices = compute_sobol_indices(model)
    assert indices.total.shape == (14, 14, 1)
    assert indices.variance[0] == pytest.approx(jaxtn.predict(model, independent_rows).var(), rel=0.06)
