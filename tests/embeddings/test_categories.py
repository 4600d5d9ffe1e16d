import numpy as np
import pandas as pd
import pytest
from oracles import assert_close
from sklearn.metrics import r2_score

import jaxtn
from jaxtn.embeddings import categories

ROW_COUNT = 3000


def fit_block(codes, y, category_count, covariates=None):
    covariates = np.zeros((len(codes), 0)) if covariates is None else covariates
    return categories.fit_effect_block(np.float64(codes), y[:, None], covariates, np.ones(len(y)), category_count, 8)


def test_effects_are_shrunk_like_the_bayes_estimate():
    rng = np.random.default_rng(0)
    codes = rng.integers(1000, size=ROW_COUNT)
    y = rng.normal(size=1000)[codes] + rng.normal(size=ROW_COUNT)
    expected = np.bincount(codes, y, 1000) / (np.bincount(codes, minlength=1000) + 1)
    assert abs(np.corrcoef(fit_block(codes, y, 1000)[1:1001, 0], expected)[0, 1]) > 0.995


@pytest.mark.parametrize("category_count", [500, ROW_COUNT])
def test_noise_and_unique_identifiers_get_constant_features(category_count):
    rng = np.random.default_rng(1)
    block = fit_block(np.arange(ROW_COUNT) % category_count, rng.normal(size=ROW_COUNT), category_count)
    assert_close(block, np.full_like(block, 0.5))


def test_a_training_row_reads_features_without_its_own_target():
    rng = np.random.default_rng(2)
    codes = rng.integers(1000, size=ROW_COUNT)
    noise = rng.normal(size=ROW_COUNT)
    block = fit_block(codes, rng.normal(size=1000)[codes] + noise, 1000)
    fold_codes = categories.convert_to_fold_codes(codes, 1000)
    assert abs(np.corrcoef(block[1 + codes, 0], noise)[0, 1]) > 0.2
    assert abs(np.corrcoef(block[1 + fold_codes, 0], noise)[0, 1]) < 0.06


def test_a_slope_for_each_category_is_a_feature():
    rng = np.random.default_rng(3)
    codes = rng.integers(100, size=ROW_COUNT)
    slopes = rng.normal(size=100)
    covariates = rng.normal(size=(ROW_COUNT, 1))
    features = fit_block(codes, slopes[codes] * covariates[:, 0], 100, covariates)[1:101]
    assert r2_score(slopes, features @ np.linalg.lstsq(features, slopes)[0]) > 0.9


def test_an_unseen_category_is_averaged_out_though_missing_ones_are_learned():
    plans = np.array(["basic", "pro", None] * 40)
    model = jaxtn.init_regressor(pd.DataFrame({"plan": plans}), np.tile([10, 20, 100], 40))
    predictions = jaxtn.predict(model, pd.DataFrame({"plan": ["basic", "pro", None, "new"]}))
    assert np.allclose(predictions, [10, 20, 100, 15], atol=3)


def test_many_categories_do_not_widen_a_wide_table():
    rng = np.random.default_rng(4)
    frame = pd.DataFrame(rng.normal(size=(600, 300)))
    frame["shop"] = [f"shop {index % 200}" for index in range(600)]
    embedding = jaxtn.init_regressor(frame, np.arange(600) % 200, features=jaxtn.Legendre(3), max_bond=2).embedding
    assert embedding.basis.shape == (301, 3, 3)


@pytest.mark.end_to_end
def test_thousands_of_categories_beside_unique_identifiers(tmp_path):
    rng = np.random.default_rng(5)
    codes = rng.integers(2000, size=20_000)
    frame = pd.DataFrame({"shop": pd.Categorical(codes), "id": [f"row {index}" for index in range(20_000)]})
    expected = rng.normal(size=2000)[codes]
    model, _ = jaxtn.fit_regressor(frame[:16_000], (expected + rng.normal(size=20_000))[:16_000])
    jaxtn.save(tmp_path / "model", model)
    assert r2_score(expected[16_000:], jaxtn.predict(jaxtn.load(tmp_path / "model"), frame[16_000:])) > 0.83
