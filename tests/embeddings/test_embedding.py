import jax.numpy as jnp
import numpy as np
import pytest
from helpers import NORMAL_X, NORMAL_X_TEST, TABLE_X, compute_target
from oracles import assert_close
from sklearn.metrics import r2_score

import jaxtn


@pytest.mark.optimized
@pytest.mark.parametrize("features", [jaxtn.Spin(3), jaxtn.Legendre(6), lambda x: jnp.array([1, x**2])])
def test_embedding_matches_numpy_on_a_large_batch(features):
    x = np.random.default_rng(0).uniform(-3, 5, (12_000, 4)).astype(np.float32)
    model = jaxtn.init_classifier(x, x[:, 0] > 0, features=features, scaling=jaxtn.Range(-3, 5))
    declared = np.float64(model.embedding.features[0](jnp.asarray((x + 3) / 8)))
    assert_close(model.embedding(x), np.einsum("tsa,nta->tsn", model.embedding.basis, declared))


def test_missing_value_is_averaged_over_the_training_data():
    model = jaxtn.init_regressor(NORMAL_X, compute_target(NORMAL_X) + NORMAL_X[:, 0] * NORMAL_X[:, 2])
    completed_rows = np.column_stack([NORMAL_X[:, 0], np.tile(NORMAL_X_TEST[0, 1:], (400, 1))])
    assert_close(jaxtn.predict(model, [None, *NORMAL_X_TEST[0, 1:]]), jaxtn.predict(model, completed_rows).mean(), 1e-3)


@pytest.mark.end_to_end
@pytest.mark.unoptimized
def test_each_column_can_have_its_own_feature_map():
    features = [jaxtn.BSpline(7), jaxtn.Fourier(5), jaxtn.OneHot(3), jaxtn.Linear()]
    model, history = jaxtn.fit_regressor(NORMAL_X, compute_target(NORMAL_X), features=features)
    assert list(model.embedding.features) == history.settings.features == features
    assert r2_score(compute_target(NORMAL_X_TEST), jaxtn.predict(model, NORMAL_X_TEST)) > 0.95


@pytest.mark.parametrize("row_count", [62, 63, 64])
def test_host_and_compiled_code_compute_the_same_features(row_count):
    x = TABLE_X[:row_count].copy()
    x[:, 2] = 7
    embedding = jaxtn.init_regressor(x, x[:, 0], features=jaxtn.Legendre(4)).embedding
    assert_close(np.asarray(embedding(x)).mean(2), embedding.mean)
    reference = jaxtn.init_regressor(x[:50], x[:50, 0], features=jaxtn.Legendre(4)).embedding
    constant_site, expected = (np.abs(part.basis[2, 1:] / part.basis[2, 1, 1]) for part in (embedding, reference))
    assert_close(constant_site, expected, 1e-3)


def test_missing_values_in_training_are_learned_and_other_columns_are_still_averaged():
    x = NORMAL_X.copy()
    x[::4, 1] = np.nan
    model = jaxtn.init_regressor(x, x[:, 0] + 5 * np.isnan(x[:, 1]))
    predictions = jaxtn.predict(model, [[1, 0, 0, 0], [1, None, 0, 0], [None, 0, 0, 0]])
    assert np.allclose(predictions, [1, 6, 0], atol=0.35)
    assert_close(np.asarray(model.embedding(x)).mean(2), model.embedding.mean)


def test_adaptive_features_hold_a_sharp_effect_and_relevant_columns_get_the_energy():
    x = np.random.default_rng(0).random((2000, 4))
    y = np.sin(25 * x[:, 1])
    embedding = jaxtn.init_regressor(x, y, features=jaxtn.AdaptiveSpline(3, 64), energy=0.5).embedding
    phi = np.asarray(embedding(x), np.float64)
    assert r2_score(y, phi[1].T @ np.linalg.lstsq(phi[1].T, y)[0]) > 0.98
    variances = phi[:, 1:].var(2).sum(1)
    assert np.isclose(variances.sum(), 0.5, rtol=0.02)
    assert variances[1] > 0.45
