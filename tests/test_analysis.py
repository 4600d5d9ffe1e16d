import numpy as np
import pytest
from helpers import SPIN_X
from oracles import assert_close, compute_product_states, contract_chain

import jaxtn
from jaxtn import analysis


def test_weights_entropies_and_densities_use_the_declared_basis(spin_model_and_weights):
    model, weights = spin_model_and_weights
    assert_close(contract_chain(analysis.weight_tensors(model)), weights)
    chain = np.moveaxis(weights, 0, 3)
    for bond, entropy in enumerate(analysis.entropies(model)):
        squares = np.linalg.svd(chain.reshape(np.prod(chain.shape[: bond + 1]), -1), compute_uv=False) ** 2
        probabilities = squares / squares.sum()
        assert entropy == pytest.approx(-probabilities @ np.log(probabilities + 1e-300), abs=1e-4)
    for (label, site), _ in np.ndenumerate(np.zeros((3, 5))):
        matrix = np.moveaxis(weights[label], site, 0).reshape(2, -1)
        assert_close(analysis.densities(model)[label, site], matrix @ matrix.T / np.sum(matrix**2))


def test_outside_span_matches_the_least_squares_residual(spin_model_and_weights):
    model, weights = spin_model_and_weights
    states = compute_product_states(np.stack([np.cos(np.pi / 2 * SPIN_X.T), np.sin(np.pi / 2 * SPIN_X.T)], 1))
    residuals = np.linalg.lstsq(states, weights.reshape(3, -1).T)[1]
    assert_close(analysis.outside_span(model, SPIN_X), residuals / np.sum(weights.reshape(3, -1) ** 2, 1), 1e-3)


def test_importance_is_the_effect_of_a_missing_site(digits, default_fit):
    model = default_fit[0]
    image = digits[2][0]
    masked_images = np.where(np.eye(64).reshape(64, 8, 8), np.nan, image)
    expected = np.asarray(jaxtn.apply(model, image)) - np.asarray(jaxtn.apply(model, masked_images))
    assert_close(analysis.on_grid(model, analysis.importance(model, image)), expected.reshape(8, 8, 10), 1e-3)
