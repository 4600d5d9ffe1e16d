import numpy as np
import optax
import pytest
from helpers import TABLE_X, TABLE_Y, fit_table_classifier
from oracles import assert_same

import jaxtn


@pytest.mark.parametrize("has_validation", [False, True])
def test_diverged_fit_returns_an_earlier_model_and_warns(squared_loss_model, has_validation):
    decay_to_zero = optax.chain(optax.scale(0.0), optax.add_decayed_weights(-0.9))
    validation = (TABLE_X[:80], TABLE_Y[:80]) if has_validation else None
    with pytest.warns(RuntimeWarning, match="Training raised the") as caught:
        model, _ = fit_table_classifier(
            warm_start=squared_loss_model, epochs=5, optimizer=decay_to_zero, validation=validation
        )
    assert caught[0].filename == __file__
    assert np.mean(jaxtn.predict(model, TABLE_X) == TABLE_Y) > 0.9


@pytest.mark.end_to_end
@pytest.mark.unoptimized
def test_search_that_only_overfits_returns_the_initial_model():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 300, 6))
    settings = {"energy": 20, "max_bond": 8}
    with pytest.warns(RuntimeWarning, match="held-out loss"):
        model, _ = jaxtn.fit_regressor(
            x, y[:, 0], ridge_path=[0.0, 0.0], solver=jaxtn.ConjugateGradient(20), **settings
        )
    assert_same(model, jaxtn.init_regressor(x, y[:, 0], **settings))


def test_requested_truncation_is_kept_with_a_warning(digits, default_fit):
    with pytest.warns(RuntimeWarning, match="max_bond or cutoff"):
        model, _ = jaxtn.fit_classifier(*digits[:2], warm_start=default_fit[0], max_bond=1, sweeps=1, holdout=0)
    assert jaxtn.bond_dims(model).max() == 1
