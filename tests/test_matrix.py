"""Each task with each network under each service. The quick suite runs a subset of the combinations."""

import functools

import jax
import numpy as np
import pytest
import saved_models
from helpers import mark_end_to_end
from oracles import assert_close, assert_same
from saved_models import load_model

import jaxtn

RNG = np.random.default_rng(0)
SIGNAL = RNG.normal(size=128)
X = np.float32(SIGNAL[:, None] + 0.4 * RNG.normal(size=(128, 6)))
X[RNG.random(X.shape) < 0.05] = np.nan
Y = {"classifier": np.int32(SIGNAL > 0), "regressor": np.float32(SIGNAL), "density": None}


def parametrize_pairs(*quick_pairs):
    """Run a test on every `(task, network)`, and mark those outside `quick_pairs` as end-to-end."""
    cases = [pair if pair in quick_pairs else mark_end_to_end(*pair) for pair in saved_models.TASK_NETWORK_PAIRS]
    return pytest.mark.parametrize(("task", "network"), cases)


def fit_model(task, network, *data, **settings):
    defaults = {"network": getattr(jaxtn, network), "max_bond": 2, "features": jaxtn.Legendre(2), "holdout": 0}
    return getattr(jaxtn, f"fit_{task}")(*(data or (X, Y[task])), **defaults | settings)


def get_round_settings(task):
    return {"sweeps": 3, "blur": 0} if task == "density" else {"epochs": 25}


@functools.cache
def get_trained_model(task, network):
    return fit_model(task, network, **get_round_settings(task))[0]


def assert_learned(model):
    if model.task == "density":
        independent = np.random.default_rng(1).permuted(X, axis=0)
        assert jaxtn.log_prob(model, X).mean() > jaxtn.log_prob(model, independent).mean() + 1
    else:
        assert np.mean((jaxtn.predict(model, X) - Y[model.task]) ** 2) < 0.15


@pytest.mark.unoptimized
@parametrize_pairs(("classifier", "MERA"), ("classifier", "TTN"), ("regressor", "PEPS"), ("regressor", "MPS"))
def test_missing_values_saving_streaming_and_warm_start(task, network, tmp_path):
    model = get_trained_model(task, network)
    assert_learned(model)
    jaxtn.save(tmp_path / "model", model)
    loaded = jaxtn.load(tmp_path / "model")
    assert_same(loaded, model)
    assert f"{network} {task}" in repr(loaded)

    batches = [(X[k::4], Y[task][k::4]) if task != "density" else (X[k::4],) for k in range(4)]
    assert_learned(fit_model(task, network, batches, **get_round_settings(task))[0])
    with pytest.raises(ValueError, match="GB of memory"):
        fit_model(task, network, memory=100)

    refitted, history = getattr(jaxtn, f"fit_{task}")(X, Y[task], warm_start=loaded, epochs=1, holdout=0)
    assert jax.tree.structure(refitted) == jax.tree.structure(model)
    assert history[0].failures == 0
    assert_learned(refitted)


@pytest.mark.unoptimized
@parametrize_pairs(("regressor", "TTN"))
def test_float64_on_a_mesh(task, network):
    with jax.enable_x64(True):
        initial_model = jax.tree.map(np.float64, get_trained_model(task, network))
        mesh = jax.make_mesh((jax.device_count(),), ("rows",))
        model, history = fit_model(
            task, network, mesh=mesh, sweeps=1, epochs=1, features=None, warm_start=initial_model
        )
    assert {leaf.dtype for leaf in jax.tree.leaves(model)} == {np.dtype(np.float64)}
    assert [(record.kind, record.failures) for record in history.rounds] == [("epoch", 0), ("sweep", 0)]
    assert_learned(jax.tree.map(np.float32, model))


@pytest.mark.unoptimized
@parametrize_pairs(("classifier", "PEPS"), ("classifier", "MPS"), ("regressor", "MERA"))
def test_sweep_and_apply_under_jit_and_vmap(task, network):
    model = get_trained_model(task, network)
    if task == "density":  # Its sweeps have converged, so only the sampled missing values would change the loss.
        model = jaxtn.init_density(X, network=type(model.network), max_bond=2, features=jaxtn.Legendre(2))

    def train_model(rate):
        updated, info = jaxtn.sweep(model, X, Y[task], jaxtn.SweepSettings(rate=rate, ridge=0.0))
        return updated, info, jax.vmap(functools.partial(jaxtn.apply, updated))(X[:8])

    models, info, outputs = jax.jit(jax.vmap(train_model))(np.float32([0, 0.5]))
    assert jax.tree.map(lambda leaf: leaf.shape[1:], models) == jax.tree.map(np.shape, model)
    assert info.bond.shape[1:] == jaxtn.bond_dims(model).shape
    assert not info.failed.any()
    assert info.loss[1, -1] < info.loss[0, -1]
    if task != "density":  # A density's split depends on the missing values that it samples.
        assert_close(outputs[0], jaxtn.inference.outputs.compute_host_outputs(model, X)[:8], 1e-2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit_model("density", "PEPS"), "PEPS has loops"),
        (lambda: fit_model("density", "MERA"), "MERA has loops"),
        (lambda: fit_model("density", "MPS", ridge=0.1), "ridge does not apply"),
        (lambda: fit_model("density", "MPS", np.ones((9, 4, 4)), layout=jaxtn.Image(pool=2)), "averages values"),
        (lambda: fit_model("density", "MPS", [np.ones((3, 1)), np.ones((4, 1))]), "differ in length"),
        (lambda: fit_model("density", "MPS", np.where(X > 2, np.inf, X)), "infinite value"),
        (lambda: fit_model("classifier", "MPS", blur=0.1), "blur is for a density"),
        (lambda: fit_model("classifier", "PEPS", cutoff=0.1), "fixed bonds"),
        (lambda: fit_model("classifier", "PEPS", max_bond=20), "GB of memory"),
        (
            lambda: fit_model("classifier", "TTN", features=None, warm_start=load_model("classifier-MPS")),
            "cannot become a TTN",
        ),
        (lambda: fit_model("density", "MPS", warm_start=load_model("classifier-MPS")), "must be a density"),
        (lambda: jaxtn.PEPS(boundary_bond=0), "boundary_bond must be"),
        (lambda: jaxtn.log_prob(load_model("classifier-MPS"), X), "no probability of x"),
        (lambda: jaxtn.log_prob(load_model("series-density"), X), "shape"),
        (lambda: jaxtn.predict(jaxtn.init_density(X), X), "without labels"),
        (lambda: jaxtn.transform(load_model("classifier-PEPS"), X), "without loops"),
        (lambda: jaxtn.transform(load_model("classifier-TTN"), X, site=1), "site is for a chain"),
        (lambda: jaxtn.compress(load_model("classifier-PEPS"), X, 1), "fixed bonds"),
        (lambda: jaxtn.analysis.entropies(load_model("classifier-TTN")), "needs a chain"),
    ],
)
def test_unsupported_combination_raises_a_descriptive_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.end_to_end
@pytest.mark.unoptimized
def test_density_resumes_from_its_checkpoint(tmp_path):
    def should_stop(_, history):
        return len(history) == 2

    settings = {"sweeps": 3, "blur": 0}
    fit_model("density", "MPS", checkpoint=tmp_path / "fit", callback=should_stop, **settings)
    resumed, history = fit_model("density", "MPS", checkpoint=tmp_path / "fit", **settings)
    assert len(history) == 3
    assert_same(resumed, fit_model("density", "MPS", **settings)[0])
