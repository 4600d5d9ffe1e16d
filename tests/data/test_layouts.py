import numpy as np
import pytest
from oracles import compute_error_rate

import jaxtn


def test_image_order_defaults_to_snake_order():
    image = np.arange(6).reshape(1, 2, 3)
    assert jaxtn.Image().samples_to_sites(image).ravel().tolist() == [0, 1, 2, 5, 4, 3]
    assert jaxtn.Image(order=[5, 0, 1, 4, 2, 3]).samples_to_sites(image).ravel().tolist() == [5, 0, 1, 4, 2, 3]
    with pytest.raises(ValueError, match="exactly once"):
        jaxtn.Image(order=[0, 0, 1])


@pytest.mark.end_to_end
@pytest.mark.unoptimized
def test_series_of_unequal_lengths_and_any_phase_are_classified():
    rng = np.random.default_rng(5)
    y = np.arange(120) % 2
    times = [np.arange(rng.integers(70, 110))[:, None] + rng.uniform(0, 7, 2) for _ in y]
    series = [
        np.sin(time) * [1, 1 + label] + 0.2 * rng.normal(size=time.shape) for time, label in zip(times, y, strict=True)
    ]
    model, _ = jaxtn.fit_classifier(series[:60], y[:60])
    assert "Series(window=" in repr(model)
    assert compute_error_rate(model, series[60:], y[60:]) < 0.05


def test_windows_hold_the_mean_and_deviation_of_observed_values():
    x = np.float32([[1, 3, np.nan, 4, np.nan, np.nan]])
    np.testing.assert_allclose(
        jaxtn.Series(window=2).samples_to_sites(x)[:, 0], [2, 1, 4, 0, np.nan, np.nan], atol=1e-6
    )
