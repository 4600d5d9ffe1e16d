import numpy as np
import optax
import pandas as pd
import pytest
from helpers import TABLE_X, TABLE_Y, fit_table_classifier

import jaxtn
from jaxtn.sklearn import TensorNetworkClassifier


class AugmentingSource:
    """Its rows differ between passes, so it cannot be read as an array."""

    def __iter__(self):
        yield TABLE_X + np.random.default_rng().normal(0, 0.01, TABLE_X.shape), TABLE_Y


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda _: fit_table_classifier(epochs=1, ridge=0.1), "ridge"),
        (lambda _: fit_table_classifier(epochs=1, solver=jaxtn.ConjugateGradient(3)), "solver"),
        (lambda _: jaxtn.fit_classifier(AugmentingSource(), ridge=0.1), "ridge"),
        (lambda _: fit_table_classifier(network=jaxtn.PEPS, sweeps=1, ridge=0.1), "ridge"),
        (lambda _: fit_table_classifier(sweeps=1, optimizer=optax.sgd(1.0)), "optimizer"),
        (lambda _: fit_table_classifier(sweeps=1, batch_size=8), "batch_size"),
        (lambda _: fit_table_classifier(sweeps=2, max_bond=[2, 3, 4]), "max_bond"),
        (lambda model: fit_table_classifier(warm_start=model, features=jaxtn.Spin()), "features"),
        (lambda model: fit_table_classifier(warm_start=model, scaling=jaxtn.Range()), "scaling"),
        (lambda model: fit_table_classifier(warm_start=model, energy=1.0), "energy"),
        (lambda _: jaxtn.init_classifier(TABLE_X, TABLE_Y, sweeps=3), "sweeps"),
        (lambda _: jaxtn.init_regressor(TABLE_X, TABLE_Y, ridge=0.1), "ridge"),
        (lambda _: jaxtn.init_density(TABLE_X, checkpoint="fit.npz"), "checkpoint"),
        (lambda _: jaxtn.coarse_grain(TABLE_X, max_bond=[2, 4]), "max_bond"),
        (lambda _: jaxtn.fit_regressor(TABLE_X, TABLE_Y, sweeps=0, holdout=0.2), "holdout"),
        (lambda _: jaxtn.fit_regressor(TABLE_X, TABLE_Y, loss=jaxtn.CrossEntropy()), "CrossEntropy"),
        (
            lambda _: jaxtn.sweep(
                jaxtn.init_regressor(TABLE_X, TABLE_Y), TABLE_X, TABLE_Y, jaxtn.SweepSettings(loss=jaxtn.CrossEntropy())
            ),
            "loss",
        ),
        (lambda _: jaxtn.fit_density(TABLE_X, epochs=1, blur=0.1), "blur"),
        (lambda _: jaxtn.fit_density(TABLE_X > 0.5, blur=0.1), "blur"),
        (lambda _: jaxtn.fit_density(TABLE_X, epochs=1, precondition=True), "precondition"),
        (lambda _: jaxtn.init_regressor(TABLE_X.reshape(-1, 2, 2), TABLE_Y, scaling={1: jaxtn.Range(0, 9)}), "scaling"),
        (lambda _: jaxtn.init_regressor(pd.DataFrame({"a": ["p", "q"]}), [0, 1], features={"a": jaxtn.Spin()}), "'a'"),
        (
            lambda _: TensorNetworkClassifier(settings={"max_bond": 2}).set_params(max_bond=4).fit(TABLE_X, TABLE_Y),
            "max_bond",
        ),
    ],
)
def test_setting_without_effect_is_rejected(squared_loss_model, call, name):
    with pytest.raises(ValueError, match=name):
        call(squared_loss_model)


@pytest.mark.parametrize("options", [{"network": jaxtn.MPS}, {"checkpoint": "first.npz"}, {"blur": 0.1}])
def test_pretraining_settings_are_checked(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        fit_table_classifier(network=jaxtn.MERA, pretraining=jaxtn.FitSettings(**options))
