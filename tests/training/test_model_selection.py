import numpy as np
import pandas as pd
import pytest
from helpers import NORMAL_X, NORMAL_X_TEST, compute_target
from oracles import assert_close, compute_error_rate
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import r2_score, roc_auc_score

import jaxtn
from jaxtn.training.model_selection import create_ridge_path


def compute_r2(x, y, train_count):
    model, _ = jaxtn.fit_regressor(x[:train_count], y[:train_count])
    return r2_score(y[train_count:], jaxtn.predict(model, x[train_count:]))


def test_the_ridge_path_follows_the_settings():
    default_path = create_ridge_path(jaxtn.FitSettings(), 0.1)
    assert default_path[:3] == [0.1, 0.04, 0.016]
    assert set(create_ridge_path(jaxtn.FitSettings(ridge=0.02), 0.1)) == {0.02}
    assert create_ridge_path(jaxtn.FitSettings(ridge=0.1, ridge_path=[0.3, 0.1]), 1) == [0.3, 0.1]
    with pytest.raises(ValueError, match="ridge_path"):
        jaxtn.FitSettings(ridge=0.5, ridge_path=[0.3, 0.1])


def test_the_history_shows_the_trials_and_its_settings_replay_only_the_chosen_one():
    y = compute_target(NORMAL_X) + np.random.default_rng(0).normal(size=400)
    model, history = jaxtn.fit_regressor(NORMAL_X, y)
    assert len({trial.energy for trial in history.trials}) >= 3
    assert any(trial.random_initialization for trial in history.trials)
    assert min(history.search, key=lambda pair: pair[1])[0] == history.settings.ridge
    replayed, replay_history = jaxtn.fit_regressor(NORMAL_X, y, settings=history.settings)
    assert {trial.energy for trial in replay_history.trials} == {history.settings.energy}
    assert_close(jaxtn.predict(replayed, NORMAL_X_TEST), jaxtn.predict(model, NORMAL_X_TEST))
    assert not jaxtn.fit_regressor(NORMAL_X, y, energy=0.5, max_bond=9, ridge=0.05)[1].trials


@pytest.mark.end_to_end
@pytest.mark.parametrize("seed", range(3))
def test_parity_is_learned_and_reproduced(seed):
    x = np.random.default_rng(seed).integers(2, size=(1500, 12))
    y = x[:, [0, 5, 6, 11]].sum(1) % 2
    model, history = jaxtn.fit_classifier(x[:800], y[:800])
    assert compute_error_rate(model, x[800:], y[800:]) < 0.02
    replayed, _ = jaxtn.fit_classifier(x[:800], y[:800], settings=history.settings)
    assert_close(jaxtn.predict_proba(replayed, x), jaxtn.predict_proba(model, x))


@pytest.mark.end_to_end
def test_a_low_rank_tensor_is_completed():
    rng = np.random.default_rng(1)
    tensor = np.einsum("ir,jr,kr->ijk", *rng.normal(size=(3, 15, 2))).ravel()
    rows = rng.permutation(len(tensor))
    x = pd.DataFrame(np.indices((15, 15, 15)).reshape(3, -1).T[rows]).astype("category")
    assert compute_r2(x, tensor[rows], 1000) > 0.95


@pytest.mark.end_to_end
@pytest.mark.parametrize("train_count", [3999, 4000])
def test_a_noisy_wide_table_is_fitted_as_well_as_by_a_linear_model(train_count):
    rng = np.random.default_rng(2)
    x = rng.normal(size=(8000, 64))
    y = x[:, :8].sum(1) / 2 + 2 * rng.normal(size=8000)
    expected = LinearRegression().fit(x[:train_count], y[:train_count]).score(x[train_count:], y[train_count:])
    assert compute_r2(x, y, train_count) > expected - 0.02


@pytest.mark.end_to_end
def test_a_rare_class_is_ranked_as_well_as_by_logistic_regression():
    rng = np.random.default_rng(3)
    x = rng.normal(size=(23_000, 8))
    y = rng.random(23_000) < 1 / (1 + np.exp(7 - 2 * x[:, 2] - x[:, 5]))
    model, _ = jaxtn.fit_classifier(x[:3000], y[:3000])
    expected = roc_auc_score(y[3000:], LogisticRegression().fit(x[:3000], y[:3000]).decision_function(x[3000:]))
    assert roc_auc_score(y[3000:], jaxtn.predict_proba(model, x[3000:])[:, 1]) > expected - 0.05


@pytest.mark.end_to_end
def test_a_large_table_gets_epochs_if_sweeps_exceed_the_memory():
    x = np.random.default_rng(0).normal(size=(8000, 64))
    model, history = jaxtn.fit_classifier(x, x[:, 0] > 0, memory=1e7)
    assert (history.count("sweep"), history.trials) == (0, ())
    assert compute_error_rate(model, x, x[:, 0] > 0) < 0.03
