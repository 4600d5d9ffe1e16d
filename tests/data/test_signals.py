import jax
import numpy as np
from oracles import assert_close

import jaxtn
from jaxtn.data import signals


def test_upsampling_is_linear_and_ignores_padding():
    x = np.array([0, 2, 6, np.nan, np.nan, np.nan]).reshape(1, -1, 1)
    assert_close(signals.resample_series(x, 5).ravel(), [0, 1, 2, 4, 6])


def test_interior_missing_values_stay_missing():
    x = np.array([1, np.nan, 3, 4]).reshape(1, -1, 1)
    np.testing.assert_array_equal(signals.resample_series(x, 4), x)


def test_downsampling_does_not_alias():
    x = np.cos(2 * np.pi * np.arange(101) / 5).reshape(1, -1, 1)
    assert np.abs(signals.resample_series(x, 21)[0, 1:-1]).max() < 1e-6


def test_windows_cover_each_series_without_its_padding():
    x = np.array([[0, 1, 2, 3, 4, 5], [0, 1, 2, np.nan, np.nan, np.nan]])[..., None]
    expected = [[[0, 1, 2], [3, 4, 5]], [[0, 1, np.nan], [1, 2, np.nan]]]
    np.testing.assert_array_equal(signals.split_windows(x, 2, 2)[..., 0], expected)


def test_frequency_statistics_of_a_sine():
    windows = 3 * np.sin(2 * np.pi * np.arange(600) / 6 + 1).reshape(1, 1, -1, 1)
    np.testing.assert_allclose(signals.compute_frequency_statistics(windows, (1, 2)).ravel(), [4.5**0.5, 1, 3], 0.01)


def test_traced_sites_match_the_host_and_have_finite_gradients():
    x = np.random.default_rng(0).normal(size=(3, 40, 2)).astype(np.float32)
    x[0, 25:] = np.nan
    x[1, 3] = np.nan
    x[2] = 1
    layout = jaxtn.Series(window=4, length=32, has_duration=True)

    def compute_total(x):
        sites = layout.samples_to_sites(x)
        return sites.sum(), sites

    gradient, sites = jax.jit(jax.grad(compute_total, has_aux=True))(x)
    assert np.isfinite(gradient).all()
    assert_close(sites[:, :2], layout.samples_to_sites(x)[:, :2])
