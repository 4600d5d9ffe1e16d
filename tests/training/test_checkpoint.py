import os
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import FIXED_RIDGE_SETTINGS, LONG_X, LONG_Y, fit_table, mark_end_to_end
from oracles import assert_same

import jaxtn


@pytest.mark.parametrize("stop_round", [mark_end_to_end(1), 3])
def test_interrupted_fit_resumes_to_the_same_model(digits, tmp_path, stop_round):
    x, y, *test_data = digits
    settings = {"epochs": 2, "sweeps": 2, "validation": test_data, "patience": 9, **FIXED_RIDGE_SETTINGS}
    round_counts = []

    def raise_interrupt(_, history):
        round_counts.append(len(history))
        if len(history) == stop_round:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        jaxtn.fit_classifier(x, y, checkpoint=tmp_path / "fit", callback=raise_interrupt, **settings)
    assert_same(caught.value.model, jaxtn.load(tmp_path / "fit"))
    resumed, history = jaxtn.fit_classifier(x, y, checkpoint=tmp_path / "fit", callback=raise_interrupt, **settings)
    expected, expected_history = jaxtn.fit_classifier(x, y, **settings)
    assert round_counts == [1, 2, 3, 4]
    assert_same(resumed, expected)
    np.testing.assert_array_equal(history.loss, expected_history.loss)


def test_checkpoint_of_another_fit_is_rejected_and_preserved(digits, tmp_path):
    x, y, *_ = digits
    model, _ = jaxtn.fit_classifier(x, y, sweeps=1, checkpoint=tmp_path / "fit", **FIXED_RIDGE_SETTINGS)
    for change in ({"x": x / 2}, {"key": 1}, {"ridge": 1e-3}):
        with pytest.raises(ValueError, match="other data, settings or key"):
            jaxtn.fit_classifier(
                **{"x": x, "y": y, "sweeps": 1, "checkpoint": tmp_path / "fit", **FIXED_RIDGE_SETTINGS} | change
            )
    assert_same(jaxtn.load(tmp_path / "fit"), model)


@pytest.mark.parametrize(
    ("name", "message"),
    [("s3://bucket/fit.npz", "URL"), ("directory", "directory"), ("file/fit.npz", "cannot be written"), (True, "path")],
)
def test_invalid_path_is_rejected_before_the_data_is_read(name, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "directory").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match=f"checkpoint.*{message}"):
        fit_table(None, None, checkpoint=name, network=jaxtn.MERA)
    assert sorted(os.listdir(tmp_path)) == ["directory", "file"]


def test_failed_write_raises_an_error_that_holds_the_model(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError("No space left on device")

    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(jaxtn.CheckpointError, match="No space") as caught:
        fit_table(
            LONG_X,
            LONG_Y,
            epochs=3,
            checkpoint="~/runs/fit",
            callback=lambda *_: monkeypatch.setattr(os, "fsync", raise_disk_full),
        )
    restored = pickle.loads(pickle.dumps(caught.value))
    assert len(restored.history) == 2
    assert np.mean(jaxtn.predict(restored.model, LONG_X) == LONG_Y) > 0.9
    assert jaxtn.load(tmp_path / "runs/fit").classes == (0, 1)


@pytest.mark.unoptimized
@pytest.mark.parametrize("device_count", [None, mark_end_to_end(2)])
def test_optimizer_state_with_a_typed_key_and_bfloat16_resumes(tmp_path, device_count):
    noise = optax.add_noise(1e-6, 0.5, key=jax.random.key(0, impl="rbg"))
    settings = {"epochs": 2, "optimizer": optax.chain(noise, optax.adam(1e-2, mu_dtype=jnp.bfloat16))}
    if device_count:
        settings["mesh"] = jax.make_mesh((device_count,), ("rows",), devices=jax.devices("cpu")[:device_count])
    fit_table(LONG_X, LONG_Y, checkpoint=tmp_path / "fit", callback=lambda *_: True, **settings)
    assert_same(
        fit_table(LONG_X, LONG_Y, checkpoint=tmp_path / "fit", **settings)[0], fit_table(LONG_X, LONG_Y, **settings)[0]
    )
