import numpy as np
import pandas as pd
import pytest
from explained_models import BINARY_X, NETWORK_CASES, SUBSET_MASKS, make_perturbed_classifier
from oracles import assert_close
from scipy.special import comb

import jaxtn
from jaxtn.analysis import compute_baseline_outputs, compute_shapley_values, compute_sobol_indices


def enumerate_shapley_values(model, row):
    """The definition, over all subsets of 12 columns. Training had no missing values, so NaN averages a column out."""
    outputs = np.float64(jaxtn.apply(model, np.where(SUBSET_MASKS, row, np.nan)))
    values = []
    for is_present in SUBSET_MASKS.T:
        weights = 1 / (12 * comb(11, SUBSET_MASKS[~is_present].sum(1)))
        values.append(weights @ (outputs[is_present] - outputs[~is_present]))
    return np.array(values)


@pytest.mark.parametrize("network", NETWORK_CASES, ids=repr)
def test_shapley_values_equal_enumeration(network):
    model = make_perturbed_classifier(network)
    values = compute_shapley_values(model, BINARY_X[:2])
    assert_close(values, np.stack([enumerate_shapley_values(model, row) for row in BINARY_X[:2]]), 2e-5)


def test_one_sample_has_no_row_axis_and_no_rows_give_no_values():
    model = make_perturbed_classifier(jaxtn.MPS)
    assert_close(compute_shapley_values(model, BINARY_X[1]), compute_shapley_values(model, BINARY_X[:2])[1])
    assert compute_shapley_values(model, BINARY_X[:0]).shape == (0, 12, 3)


@pytest.mark.end_to_end
def test_values_of_a_frame_with_missing_cells_sum_to_the_prediction_minus_the_baseline():
    rng = np.random.default_rng(0)
    size = np.where(rng.random(300) < 0.3, np.nan, rng.normal(size=300))
    frame = pd.DataFrame({"size": size, "color": rng.choice(["red", "blue"], 300), "noise": rng.normal(size=300)})
    model = jaxtn.init_regressor(frame, 500 + 100 * np.isnan(size) + 30 * (frame.color == "red"))
    values = compute_shapley_values(model, frame)[..., 0]
    np.testing.assert_allclose(values.sum(1) + compute_baseline_outputs(model), jaxtn.predict(model, frame), 1e-5)
    assert values[np.isnan(size), 0].min() > 50


@pytest.mark.end_to_end
@pytest.mark.parametrize("layout", [jaxtn.Image(pool=2), jaxtn.Series(window=3)], ids=repr)
def test_cells_of_a_pooled_site_get_equal_parts_of_its_value(layout):
    x = np.random.default_rng(0).random((60, 8, 4), np.float32)
    model = make_perturbed_classifier(jaxtn.MPS, x, layout=layout)
    values = compute_shapley_values(model, x[:5])
    assert values.shape == (5, 8, 4, 3)
    assert_close(values[:, 0], values[:, 1])
    assert not np.allclose(values[:, 0], values[:, -1])
    assert_close(values.sum((1, 2)) + compute_baseline_outputs(model)[None], jaxtn.apply(model, x[:5]))


@pytest.mark.parametrize("explain", [compute_shapley_values, compute_sobol_indices])
def test_approximate_contraction_and_density_are_rejected(explain):
    with pytest.raises(ValueError, match=r"approximate.*boundary_bond"):
        explain(make_perturbed_classifier(jaxtn.PEPS(boundary_bond=1)), BINARY_X)
    with pytest.raises(ValueError, match="compute_cell_surprisals"):
        explain(jaxtn.init_density(BINARY_X, max_bond=2), BINARY_X)
