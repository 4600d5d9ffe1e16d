import dataclasses
import datetime
import json
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import saved_models
from helpers import MODEL_NAMES, RANDOM_GENERATORS, property_settings
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import assert_same
from saved_models import compute_cubic_features

import jaxtn
from jaxtn.serialization import archive


@pytest.fixture(scope="module")
def saved_path(initial_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model"
    jaxtn.save(path, initial_model)
    return path


@property_settings
@given(RANDOM_GENERATORS, st.sampled_from(MODEL_NAMES))
def test_arbitrary_weights_round_trip(tmp_path_factory, rng, name):
    def randomize_leaf(leaf):
        return np.float32(rng.normal(size=leaf.shape) * 10.0 ** rng.integers(-30, 30))

    model = jax.tree.map(randomize_leaf, saved_models.load_model(name))
    path = tmp_path_factory.getbasetemp() / "weights"
    jaxtn.save(path, model)
    assert_same(jaxtn.load(path), model)


@settings(property_settings, max_examples=60)
@given(RANDOM_GENERATORS, st.sampled_from(MODEL_NAMES))
def test_array_of_wrong_shape_with_a_valid_checksum_is_rejected(tmp_path_factory, rng, name):
    arrays = dict(np.load(saved_models.get_path(name, 1)))
    corrupted_key = rng.choice([key for key in arrays if "network" in key])
    arrays[corrupted_key] = np.zeros(rng.integers(5, 9, rng.integers(4)), np.float32)
    path = tmp_path_factory.getbasetemp() / "wrong.npz"
    np.savez(path, **arrays)
    with pytest.raises(ValueError, match="damaged"):
        jaxtn.load(path)


def test_model_round_trips_through_the_exact_path(initial_model, saved_path):
    assert os.listdir(saved_path.parent) == ["model"]
    assert_same(jaxtn.load(str(saved_path)), initial_model)
    assert "manifest" in np.load(saved_path, allow_pickle=False)


@pytest.mark.parametrize("labels", [["é", "b"], [False, True], [-1.5, 2.0], [b"a", b"b"], [2**60, 2**60 + 1]])
def test_labels_keep_their_type(labels, tmp_path):
    model = jaxtn.init_classifier(np.eye(4), labels * 2, layout=jaxtn.Table(order=[3, 1, 0, 2]))
    jaxtn.save(tmp_path / "m", model)
    assert_same(jaxtn.load(tmp_path / "m"), model)
    assert repr(jaxtn.load(tmp_path / "m").classes) == repr(tuple(sorted(labels)))


def test_load_requires_and_verifies_a_custom_feature_map(tmp_path):
    model = jaxtn.init_classifier(np.eye(4), [0, 1, 0, 1], features=compute_cubic_features)
    jaxtn.save(tmp_path / "m", model)
    with pytest.raises(ValueError, match="your own feature map, compute_cubic_features"):
        jaxtn.load(tmp_path / "m")
    with pytest.raises(ValueError, match="other values"):
        jaxtn.load(tmp_path / "m", features=lambda x: jnp.array([1, x, x**2]))
    assert_same(jaxtn.load(tmp_path / "m", features=compute_cubic_features), model)


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_corruption_is_detected_or_has_no_effect(initial_model, saved_path, position, is_truncated):
    content = bytearray(saved_path.read_bytes())
    path = saved_path.parent.with_suffix(".damaged")
    offset = int(position * len(content))
    content[offset] ^= 0x55
    path.write_bytes(content[:offset] if is_truncated else content)
    try:
        model = jaxtn.load(path)
    except ValueError as error:
        assert "damaged" in str(error)
    else:
        assert not is_truncated
        assert_same(model, initial_model)


def test_newer_format_version_is_rejected(saved_path, tmp_path):
    manifest, arrays = archive.read_archive(saved_path)
    text = json.dumps(manifest | {"version": archive.FORMAT_VERSION + 1}).encode()
    np.savez(tmp_path / "new.npz", manifest=np.frombuffer(text, np.uint8), **arrays)
    with pytest.raises(ValueError, match="newer"):
        jaxtn.load(tmp_path / "new.npz")


def test_failed_save_preserves_the_existing_file(initial_model, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    (tmp_path / "m").write_text("old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        jaxtn.save(tmp_path / "m", initial_model)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_float64_is_never_silently_rounded(tmp_path):
    with jax.enable_x64(True):
        model = jaxtn.init_classifier(np.eye(4), [0, 1, 0, 1])
        jaxtn.save(tmp_path / "m", model)
        assert_same(jaxtn.load(tmp_path / "m"), model)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jaxtn.load(tmp_path / "m")


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_half_precision_weights_round_trip(initial_model, tmp_path, dtype):
    network = jax.tree.map(lambda leaf: np.asarray(leaf).astype(dtype), initial_model.network)
    model = dataclasses.replace(initial_model, network=network)
    jaxtn.save(tmp_path / "m", model)
    assert_same(jaxtn.load(tmp_path / "m"), model)


def test_float64_weights_of_a_float32_model_load(initial_model, tmp_path):
    jaxtn.save(
        tmp_path / "m", dataclasses.replace(initial_model, network=jax.tree.map(np.float64, initial_model.network))
    )
    assert_same(jaxtn.load(tmp_path / "m"), initial_model)


def test_two_lambdas_are_distinguished_by_their_values(tmp_path):
    functions = [lambda x: jnp.array([1, x]), lambda x: jnp.array([1, x**2])]
    model = jaxtn.init_classifier(np.eye(4)[:, :2], [0, 1, 0, 1], features=functions)
    jaxtn.save(tmp_path / "m", model)
    for features in (functions[::-1], dict(zip("ab", functions, strict=True))):
        assert_same(jaxtn.load(tmp_path / "m", features=features), model)
    with pytest.raises(ValueError, match="pass all of them"):
        jaxtn.load(tmp_path / "m", features=functions[0])


@pytest.mark.parametrize(
    "names",
    [
        pd.date_range("2024-01-01", periods=2),
        pd.date_range("2024-01-01", periods=2, tz="Europe/Paris"),
        pd.to_timedelta([1, 2], "h"),
        [datetime.date(2024, 1, 1), datetime.time(9, 30)],
    ],
)
def test_dates_as_column_names_round_trip(tmp_path, names):
    frame = pd.DataFrame(np.random.default_rng(0).random((20, 2)), columns=names)
    model = jaxtn.init_regressor(frame, frame.iloc[:, 0])
    jaxtn.save(tmp_path / "m", model)
    np.testing.assert_array_equal(jaxtn.encode(jaxtn.load(tmp_path / "m"), frame.iloc[:, ::-1]), np.float32(frame))


def test_loss_is_saved_and_a_custom_loss_is_required_again(tmp_path):
    class CustomLoss(jaxtn.Squared):
        pass

    x = np.eye(4)
    y = np.array([0, 1, 0, 1])
    jaxtn.save(tmp_path / "m", jaxtn.init_classifier(x, y, loss=jaxtn.CrossEntropy(0.3)))
    assert jaxtn.load(tmp_path / "m").head.loss == jaxtn.CrossEntropy(0.3)
    jaxtn.save(tmp_path / "m", jaxtn.init_classifier(x, y, loss=CustomLoss()))
    with pytest.raises(ValueError, match="your own loss, CustomLoss"):
        jaxtn.sweep(jaxtn.load(tmp_path / "m"), x, y)


def test_file_with_non_finite_weights_is_rejected(saved_path, tmp_path):
    arrays = dict(np.load(saved_path))
    arrays["model.network.centre"][0, 0, 0] = np.nan
    np.savez(tmp_path / "m.npz", **arrays)
    with pytest.raises(ValueError, match="NaN or infinite"):
        jaxtn.load(tmp_path / "m.npz")


def test_save_rejects_models_that_load_would_reject(initial_model, tmp_path):
    stacked = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), initial_model)
    for model in (stacked, jax.tree.map(lambda leaf: np.asarray(leaf) * np.nan, initial_model)):
        with pytest.raises(ValueError, match="was not saved"):
            jaxtn.save(tmp_path / "m", model)
    assert not list(tmp_path.iterdir())


def test_save_tolerates_a_failed_chmod_and_expands_the_home_directory(initial_model, tmp_path, monkeypatch):
    def raise_permission_error(*_):
        raise PermissionError("Operation not permitted")

    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(Path, "chmod", raise_permission_error)
    (tmp_path / "m").write_text("old")
    jaxtn.save("~/m", initial_model)
    assert_same(jaxtn.load("~/m"), initial_model)
