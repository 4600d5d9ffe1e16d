import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import LONG_X, LONG_Y, fit_table

import jaxtn


class FingerprintComputed(Exception):
    pass


def make_scheduled_optimizer(boundary):
    return optax.sgd(optax.piecewise_constant_schedule(1.0, {boundary: 0.1}))


def make_batches(value):
    x = LONG_X.copy()
    x[1001, 2] = value
    return {"x": [(x[:1000], LONG_Y[:1000]), (x[1000:], LONG_Y[1000:])], "y": None}


@pytest.mark.parametrize(
    "make_arguments",
    [
        lambda k: {"layout": jaxtn.Table(order=np.roll(range(4), k))},
        lambda k: {"features": lambda x: jnp.array([1, x**k])},
        lambda k: {"features": {1: lambda x: jnp.array([1, jnp.sin(k * x)])}},
        lambda k: {"scaling": jaxtn.Range(0, k)},
        lambda k: {"solver": jaxtn.OptaxSolver(optax.sgd(0.1 * k))},
        lambda k: {"solver": jaxtn.OptaxSolver(optax.lbfgs(), k)},
        lambda k: {"optimizer": optax.adam(1e-3 + k * 1e-8)},
        lambda k: {"optimizer": make_scheduled_optimizer(1000 * k)},
        lambda k: {"optimizer": optax.sgd(lambda step: jnp.asarray(np.r_[np.ones(5000), k, 1])[step])},
        lambda k: {"augment": lambda key, x: x + 0.01 * k * jax.random.normal(key, x.shape)},
        lambda k: {"loss": jaxtn.CrossEntropy(0.1 * k)},
        lambda k: {"validation": (LONG_X[k:99], LONG_Y[k:99])},
        lambda k: {"x": np.where(np.arange(2100)[:, None] == 1001, k, LONG_X)},
        make_batches,
    ],
)
def test_only_identical_fits_have_equal_fingerprints(make_arguments, tmp_path, monkeypatch):
    def raise_fingerprint(trainer, *_):
        raise FingerprintComputed(trainer.checkpoint.fingerprint)

    def compute_fingerprint(variant):
        with pytest.raises(FingerprintComputed) as caught:
            fit_table(**{"x": LONG_X, "y": LONG_Y} | make_arguments(variant), checkpoint=tmp_path / "fit")
        return str(caught.value)

    monkeypatch.setattr("jaxtn.training.trainer.Trainer.run", raise_fingerprint)
    assert compute_fingerprint(1) == compute_fingerprint(1) != compute_fingerprint(2)
