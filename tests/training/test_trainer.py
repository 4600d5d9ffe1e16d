import pickle
import sys

import numpy as np
import pytest
from helpers import FIXED_RIDGE_SETTINGS, LONG_X, LONG_Y, NARROW_X
from oracles import assert_same, compute_error_rate

import jaxtn


@pytest.mark.parametrize(
    ("stage", "round_count"),
    [
        ("reading.read_dataset", None),
        ("initialization.design_sites", None),
        ("folds.evaluate_outputs", 0),
        ("sweep_stage.SweepStage.create_states", 0),
        ("sweep_stage.SweepStage.run_round", 0),
        ("fit.find_replacement", 2),
    ],
)
def test_keyboard_interrupt_at_any_stage_raises_a_picklable_interrupted(stage, round_count, monkeypatch):
    def raise_interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(f"jaxtn.training.{stage}", raise_interrupt)
    with pytest.raises(jaxtn.Interrupted) as caught:
        jaxtn.fit_classifier(LONG_X[:100], LONG_Y[:100], max_bond=2)
    restored = pickle.loads(pickle.dumps(caught.value))
    assert len(restored.history) == (round_count or 0)
    if round_count is None:
        assert restored.model is None
    else:
        assert np.mean(jaxtn.predict(restored.model, LONG_X) == LONG_Y) > 0.8


def test_early_stopping_returns_the_best_model(digits):
    x, y, x_test, y_test = digits
    models = []
    model, history = jaxtn.fit_classifier(
        x,
        y,
        sweeps=20,
        validation=(x_test, y_test),
        patience=2,
        callback=lambda model, _: models.append(model),
        **FIXED_RIDGE_SETTINGS,
    )
    best_index = history.validation_loss.argmin()
    assert len(history) == len(models) == best_index + 3 < 20
    assert_same(model, models[best_index])
    assert history.validation_error[best_index] == pytest.approx(compute_error_rate(model, x_test, y_test))


def test_callback_stops_the_fit(digits):
    _, history = jaxtn.fit_classifier(
        *digits[:2], sweeps=9, callback=lambda _, history: len(history) == 2, **FIXED_RIDGE_SETTINGS
    )
    assert len(history) == 2


@pytest.mark.parametrize("progress", [None, True])
def test_fit_runs_without_stderr(monkeypatch, progress):
    monkeypatch.setattr(sys, "stderr", None)
    assert len(jaxtn.fit_regressor(NARROW_X, NARROW_X[:, 0], epochs=2, max_bond=2, progress=progress)[1]) == 2


@pytest.mark.end_to_end
def test_epochs_that_overfit_return_their_best_round():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 4, 4))
    y = x[:, 0, 0] + rng.normal(size=1000)
    models = []
    model, history = jaxtn.fit_regressor(x, y, epochs=40, holdout=0.2, callback=lambda model, _: models.append(model))
    best_index = np.argmin([report.held_out_loss for report in history.rounds])
    assert best_index < 20
    assert np.array_equal(jaxtn.predict(model, x), jaxtn.predict(models[best_index], x))
