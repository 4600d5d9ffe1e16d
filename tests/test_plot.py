import matplotlib
import numpy as np
import pandas as pd
import pytest
from explained_models import BINARY_X, make_perturbed_classifier

import jaxtn


def test_plots_draw_the_data_on_labeled_axes(digits, default_fit):
    matplotlib.use("agg")
    model, history = default_fit
    plot = jaxtn.plot
    all_axes = [
        plot.bonds(model),
        plot.entropy(model),
        plot.history(history),
        plot.spectrum(model),
        plot.density(model, 3),
    ]
    assert plot.importance(model, digits[2][0], all_axes[-1]) is all_axes[-1]
    assert all(axes.get_xlabel() and axes.get_ylabel() for axes in all_axes)
    np.testing.assert_array_equal(all_axes[0].lines[0].get_ydata(), jaxtn.bond_dims(model))
    assert all_axes[-1].images[0].get_array().shape == (8, 8)


FRAME = pd.DataFrame(BINARY_X, columns=list("abcdefghijkl"))


def read_bars(axes, series=0):
    """The lengths of one series of bars, in the order of the columns of `FRAME`."""
    names = [label.get_text() for label in axes.get_yticklabels()]
    return pd.Series(axes.containers[series].datavalues, names)[FRAME.columns]


def test_shapley_and_sobol_plots_name_the_columns():
    matplotlib.use("agg")
    model = make_perturbed_classifier(jaxtn.MPS, FRAME)
    values = jaxtn.analysis.compute_shapley_values(model, FRAME[:3])
    predicted = jaxtn.predict(model, FRAME[:1])[0]
    np.testing.assert_allclose(read_bars(jaxtn.plot.draw_shapley_values(model, FRAME[:1])), values[0, :, predicted])
    np.testing.assert_allclose(
        read_bars(jaxtn.plot.draw_shapley_values(model, FRAME[:3], 1)), abs(values[..., 1]).mean(0)
    )
    indices = jaxtn.analysis.compute_sobol_indices(model)
    axes = jaxtn.plot.draw_sobol_indices(model, 2)
    np.testing.assert_allclose(read_bars(axes), indices.total[:, 2])
    np.testing.assert_allclose(read_bars(axes, 1), indices.first_order[:, 2])
    with pytest.raises(ValueError, match="output must be an index from 0 to 2"):
        jaxtn.plot.draw_sobol_indices(model, 3)


@pytest.mark.end_to_end
def test_surprisal_plot_names_the_columns():
    matplotlib.use("agg")
    model = jaxtn.init_density(FRAME, max_bond=2)
    expected = jaxtn.analysis.compute_cell_surprisals(model, FRAME[:1])[0].clip(0)
    np.testing.assert_allclose(read_bars(jaxtn.plot.draw_cell_surprisals(model, FRAME[:1])), expected)


@pytest.mark.end_to_end
def test_explanations_of_images_are_images(digits, initial_model):
    matplotlib.use("agg")
    for axes in (
        jaxtn.plot.draw_shapley_values(initial_model, digits[2][0]),
        jaxtn.plot.draw_sobol_indices(initial_model),
    ):
        assert axes.images[0].get_array().shape == (8, 8)
