import dataclasses
import inspect

import jax
import numpy as np
import pytest
from helpers import FIXED_RIDGE_SETTINGS, SHORT_X, SHORT_Y
from oracles import assert_same, compute_error_rate

import jaxtn
from jaxtn.training.settings import FitOptions


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": np.where(SHORT_X > 0.99, np.inf, SHORT_X)}, "x has an infinite value in row"),
        ({"y": SHORT_Y[1:]}, "x has 40 rows but y has 39"),
        ({"x": SHORT_X[:0], "y": SHORT_Y[:0]}, "x has no rows"),
        ({"x": SHORT_X[:, :0]}, "holds no values"),
        ({"x": SHORT_X[:, 0]}, "reshape"),
        ({"x": SHORT_X + 1j}, "Complex"),
        ({"x": [[1, 2], [3]] * 20}, "differ in length"),
        ({"y": None}, "y is missing"),
        ({"y": 0 * SHORT_Y}, "only one class"),
        ({"y": np.eye(2)[SHORT_Y]}, "argmax"),
        ({"y": SHORT_X[:, 0]}, "fit_regressor"),
        ({"y": np.where(SHORT_Y, np.nan, 0)}, "y is nan in row 1"),
        ({"y": ["a", None] * 20}, "no label in row 1"),
        ({"y": ["a", 1] * 20}, "mixes"),
        ({"weights": SHORT_Y - 1}, "weights must be finite and not negative"),
        ({"weights": SHORT_Y}, "only one class with weights"),
        ({"weights": SHORT_Y[1:]}, "weights has shape"),
        ({"max_bond": 0}, "max_bond must be an integer of at least 1"),
        ({"max_bond": 2.5}, "max_bond must be an integer"),
        ({"max_bond": []}, "max_bond"),
        ({"cutoff": np.nan}, "cutoff"),
        ({"sweeps": -1}, "sweeps"),
        ({"loss": "mse"}, "loss must be"),
        ({"layout": "image"}, "layout must be"),
        ({"layout": jaxtn.Image()}, "needs x of shape"),
        ({"features": "cos"}, "features must be"),
        ({"features": lambda x: [1, 1 / x]}, "features must be finite"),
        ({"features": {"age": jaxtn.Spin()}}, "names the column 'age'"),
        ({"class_weights": {7: 1}}, "class_weights"),
        ({"patience": 2}, "validation"),
        ({"validation": (SHORT_X, SHORT_Y + 1)}, r"validation's y has the labels \[2\]"),
        ({"validation": (SHORT_X[:, 1:], SHORT_Y)}, "validation's x has shape"),
        ({"warm_start": "model.npz"}, "warm_start must be"),
        ({"epochs": 1, "cutoff": 0.1}, "Epochs cannot change a bond"),
        ({"key": "seed"}, "key must be"),
        ({"x": np.tile(SHORT_X, 20), "max_bond": 100_000}, "needs .* GB of memory"),
    ],
)
def test_fit_error_names_the_invalid_argument(changes, message):
    with pytest.raises(ValueError, match=message):
        jaxtn.fit_classifier(**{"x": SHORT_X, "y": SHORT_Y} | changes)


def test_defaults_learn_the_digits(digits, default_fit):
    model, history = default_fit
    assert compute_error_rate(model, *digits[2:]) < 0.035
    assert (history.settings.sweeps, history.settings.epochs) == (len(history), 0)
    assert history.settings.ridge == min(history.search, key=lambda trial: trial[1])[0]
    assert model.classes == tuple(range(10))
    assert all(part in repr(model) for part in ("MPS", "10 classes", "Image()", "64 sites", "to 8"))
    probabilities = jaxtn.predict_proba(model, digits[2])
    np.testing.assert_allclose(probabilities.sum(1), 1)
    assert probabilities.max(1).mean() == pytest.approx(1 - compute_error_rate(model, *digits[2:]), abs=0.02)


def test_key_determines_the_model_and_nothing_is_printed(digits, capsys):
    def fit_with_key(key):
        return jaxtn.fit_classifier(*digits[:2], sweeps=1, key=key, **FIXED_RIDGE_SETTINGS)[0]

    first = fit_with_key(1)
    repeated = fit_with_key(jax.random.key(1))
    other = fit_with_key(2)
    assert_same(first, repeated)
    assert not np.array_equal(first.network.centre, other.network.centre)
    assert capsys.readouterr() == ("", "")
    jaxtn.fit_classifier(*digits[:2], sweeps=1, progress=True, **FIXED_RIDGE_SETTINGS)
    assert "1/1" in capsys.readouterr().err


@pytest.mark.end_to_end
@pytest.mark.unoptimized
def test_float64_requires_x64_and_float64_input(digits):
    x = digits[0][:, 3:5]
    y = digits[1]
    assert jaxtn.init_classifier(np.float64(x), y).dtype == np.float32
    with jax.enable_x64(True):
        assert jaxtn.init_classifier(x, y).dtype == np.float32
        model, history = jaxtn.fit_classifier(np.float64(x), y, sweeps=1, epochs=1, **FIXED_RIDGE_SETTINGS)
        assert {leaf.dtype for leaf in jax.tree.leaves(model)} == {np.dtype(np.float64)}
        assert [record.kind for record in history.rounds] == ["epoch", "sweep"]
        assert compute_error_rate(model, np.float64(x), y) < 0.15


@pytest.mark.end_to_end
def test_mnist_error_rate_with_defaults(mnist):
    fits = [jaxtn.fit_classifier(*mnist[:2], key=key) for key in range(3)]
    assert fits[0][1].settings.epochs
    assert np.mean([compute_error_rate(model, *mnist[2:]) for model, _ in fits]) <= 0.0125


@pytest.mark.end_to_end
def test_mnist_error_rate_with_sweeps(mnist):
    model, _ = jaxtn.fit_classifier(*mnist[:2], max_bond=20, sweeps=2)
    assert compute_error_rate(model, *mnist[2:]) <= 0.0135


def test_the_signatures_show_every_setting():
    fields = {field.name for field in dataclasses.fields(jaxtn.FitSettings)}
    assert set(FitOptions.__annotations__) == fields
    for fit in (jaxtn.fit_classifier, jaxtn.fit_regressor, jaxtn.fit_density):
        assert fields <= set(inspect.signature(fit).parameters)
    assert {"max_bond", "features"} <= set(inspect.signature(jaxtn.init_classifier).parameters)
    assert "sweeps" not in inspect.signature(jaxtn.init_classifier).parameters


@pytest.mark.parametrize(
    ("fit", "options"),
    [
        (jaxtn.fit_classifier, {}),
        pytest.param(jaxtn.fit_classifier, {"ridge": 0.01, "key": 3}, marks=pytest.mark.end_to_end),
        pytest.param(jaxtn.fit_classifier, {"batch_size": 32}, marks=pytest.mark.end_to_end),
        pytest.param(jaxtn.fit_regressor, {"network": jaxtn.MERA, "max_bond": 2}, marks=pytest.mark.end_to_end),
        pytest.param(jaxtn.fit_density, {}, marks=pytest.mark.end_to_end),
        pytest.param(jaxtn.fit_density, {"max_bond": 3}, marks=pytest.mark.end_to_end),
    ],
)
def test_the_settings_in_a_history_reproduce_its_fit(fit, options):
    x = np.random.default_rng(0).random((200, 4), np.float32)
    y = np.int32(x[:, 0] + x[:, 1] * x[:, 2] > 0.8)
    model, history = fit(x, y, **options)
    for arguments in ({"settings": history.settings}, vars(history.settings)):
        reproduced, new_history = fit(x, y, key=options.get("key"), **arguments)
        assert_same(reproduced, model)
        assert new_history.settings == history.settings
