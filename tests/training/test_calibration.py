import numpy as np
import pytest
from scipy.special import softmax

from jaxtn.training.calibration import fit_calibration


def sample_labels(logits, rng):
    return (logits + rng.gumbel(size=logits.shape)).argmax(1)


@pytest.mark.parametrize("score_scale", [1e-4, 1, 1e4])
def test_the_true_temperature_and_bias_are_recovered(score_scale):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(20_000, 3))
    expected_bias = np.array([0.8, -0.2, -0.6])
    y = sample_labels(2 * scores + expected_bias, rng)
    inverse_temperature, bias = fit_calibration(score_scale * scores, y, np.ones(len(y)))
    assert inverse_temperature * score_scale == pytest.approx(2, rel=0.03)
    assert bias - bias.mean() == pytest.approx(expected_bias, abs=0.05)


def test_weights_shift_the_probabilities_as_repeated_rows_would():
    y = np.arange(2000) % 2
    _, bias = fit_calibration(np.zeros((2000, 2)), y, np.where(y, 3.0, 1.0))
    assert softmax(bias) == pytest.approx([0.25, 0.75], abs=0.005)


def test_separable_scores_give_a_finite_temperature():
    y = np.arange(100) % 2
    inverse_temperature, _ = fit_calibration(np.eye(2)[y], y, np.ones(100))
    assert 0.98 < softmax([inverse_temperature, 0])[0] < 0.999
