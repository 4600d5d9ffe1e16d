import jax
import numpy as np
import pytest
from helpers import NORMAL_X, NORMAL_X_TEST, TABLE_X, TABLE_Y, compute_target, mark_end_to_end
from oracles import compute_error_rate
from sklearn.metrics import r2_score

import jaxtn


def add_outlier(x):
    return np.where(np.arange(x.size).reshape(x.shape) == 0, 1e6, x)


@pytest.mark.parametrize(
    "change",
    [
        mark_end_to_end(lambda x: compute_target(x)[:, None], id="one site"),
        mark_end_to_end(lambda x: x[:, :2], id="two sites"),
        pytest.param(lambda x: x * [1, 1, 0, 1], id="constant"),
        pytest.param(add_outlier, id="outlier"),
        pytest.param(lambda x: x * 1e-12, id="tiny"),
        pytest.param(lambda x: x * 1e30, id="huge"),
        pytest.param(lambda x: x + 1e9, id="offset"),
        pytest.param(lambda x: x.tolist(), id="lists"),
    ],
)
def test_defaults_handle_degenerate_and_badly_scaled_columns(change):
    model, _ = jaxtn.fit_regressor(change(NORMAL_X), compute_target(NORMAL_X))
    assert r2_score(compute_target(NORMAL_X_TEST)[1:], jaxtn.predict(model, change(NORMAL_X_TEST))[1:]) > 0.97


@pytest.mark.end_to_end
@pytest.mark.unoptimized
def test_defaults_handle_missing_values_few_rows_and_wide_tables():
    incomplete = np.where(np.random.default_rng(1).random(NORMAL_X.shape) < 0.2, np.nan, NORMAL_X)
    assert (
        compute_error_rate(
            jaxtn.fit_classifier(incomplete, compute_target(NORMAL_X) > 0)[0],
            NORMAL_X_TEST,
            compute_target(NORMAL_X_TEST) > 0,
        )
        < 0.08
    )
    assert (
        compute_error_rate(
            jaxtn.fit_classifier(NORMAL_X[:20], NORMAL_X[:20, 0] > 0)[0], NORMAL_X_TEST, NORMAL_X_TEST[:, 0] > 0
        )
        < 0.2
    )
    y = np.arange(240) % 2
    wide = np.random.default_rng(2).normal(size=(240, 60)) + y[:, None] * (np.arange(60) < 20)
    assert compute_error_rate(jaxtn.fit_classifier(wide[:40], y[:40])[0], wide[40:], y[40:]) < 0.12


@pytest.mark.end_to_end
def test_multioutput_regression_with_an_outlier_and_out_of_range_inputs():
    def compute_targets(x):
        return np.stack([1e9 + compute_target(x), 1e-9 * x[:, 2] * x[:, 3]], 1)

    y = compute_targets(NORMAL_X)
    y[0, 0] += 1e6
    model, _ = jaxtn.fit_regressor(NORMAL_X, y)
    assert (
        min(r2_score(compute_targets(NORMAL_X_TEST), jaxtn.predict(model, NORMAL_X_TEST), multioutput="raw_values"))
        > 0.9
    )
    assert np.abs(jaxtn.predict(model, 1e4 * NORMAL_X_TEST)[:, 0] - 1e9).max() < 15


@pytest.mark.end_to_end
def test_separable_data_without_smoothing_or_ridge_stays_finite():
    model, _ = jaxtn.fit_classifier(NORMAL_X, NORMAL_X[:, 0] > 0, loss=jaxtn.CrossEntropy(0.0), ridge=0.0, sweeps=15)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(model))
    assert compute_error_rate(model, NORMAL_X_TEST, NORMAL_X_TEST[:, 0] > 0) < 0.06


@pytest.mark.end_to_end
@pytest.mark.unoptimized
def test_ridge_adds_sweeps_to_the_default_plan_for_large_images(monkeypatch):
    monkeypatch.setattr("jaxtn.training.defaults.is_large", lambda _: True)
    _, history = jaxtn.fit_classifier(TABLE_X.reshape(-1, 2, 2), TABLE_Y, max_bond=2, ridge=0.02)
    assert history.count("epoch") > 0
    assert (history.count("sweep"), history.settings.ridge) == (2, 0.02)
