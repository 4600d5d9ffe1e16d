import numpy as np
import pytest
from helpers import TABLE_X, TABLE_Y, mark_end_to_end

import jaxtn


@pytest.mark.end_to_end
def test_rare_classes_are_calibrated_and_weights_shift_them():
    rng = np.random.default_rng(3)
    x, x_test = rng.normal(size=(2, 4000, 4))
    y = rng.random(4000) < 1 / (1 + np.exp(6.2 - 2 * x[:, 0]))

    def compute_mean_probability(**settings):
        model, _ = jaxtn.fit_classifier(x, y, **settings)
        return jaxtn.predict_proba(model, x_test)[:, 1].mean()

    plain = compute_mean_probability()
    balanced = compute_mean_probability(class_weights="balanced")
    weighted = compute_mean_probability(weights=np.where(y, (~y).sum() / y.sum(), 1))
    assert 0.7 < plain / y.mean() < 1.4
    assert balanced == pytest.approx(weighted, rel=0.05)
    assert balanced > 8 * plain


@pytest.mark.unoptimized
@pytest.mark.parametrize(
    ("fit", "y", "settings"),
    [
        (jaxtn.fit_classifier, TABLE_Y, {"class_weights": {1: 3}}),
        mark_end_to_end(jaxtn.fit_classifier, TABLE_Y, {"loss": jaxtn.Squared(), "network": jaxtn.TTN}),
        mark_end_to_end(jaxtn.fit_classifier, TABLE_Y, {"network": jaxtn.PEPS}),
        mark_end_to_end(jaxtn.fit_regressor, 1e9 + 100 * np.float64(TABLE_X[:, :2]), {}),
        mark_end_to_end(jaxtn.fit_density, TABLE_Y, {"blur": 0}),
    ],
)
def test_validation_loss_on_the_training_rows_equals_the_training_loss(fit, y, settings):
    x = np.float64(TABLE_X[:, :3]) + np.array([[0, 0, 1e9]])
    _, history = fit(x, y, validation=(x, y), max_bond=2, sweeps=2, holdout=0, **settings)
    assert history.validation_loss == pytest.approx(history.loss, rel=1e-3)
