import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest

import jaxtn

pytestmark = pytest.mark.end_to_end


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    shop = rng.integers(0, 300, 4000)
    is_open = shop % 2
    gain = np.where(rng.random(4000) < np.where(is_open, 0.6, 0.95), 0, np.minimum(rng.exponential(50, 4000), 99.9))
    count = np.where(rng.random(4000) < 0.2, 30, rng.integers(0, 40, 4000) + 20 * is_open)
    return pd.DataFrame({"shop": [f"s{code:03d}" for code in shop], "gain": gain, "count": count, "is_open": is_open})


@pytest.fixture(scope="module")
def model(table):
    return jaxtn.fit_density(table, max_bond=4, sweeps=4)[0]


@pytest.fixture(scope="module")
def samples(model):
    return np.asarray(jax.jit(lambda model: jaxtn.sample(0, model, 32768))(model))


def compute_probabilities(model, column, values, given=(np.nan,) * 4):
    rows = np.tile(np.float32(given), (len(values), 1))
    rows[:, column] = values
    return np.exp(np.float64(jax.jit(jaxtn.log_prob)(model, rows)))


def test_integer_masses_sum_to_one_and_match_samples(model, samples):
    probabilities = compute_probabilities(model, 2, np.arange(-100, 200))
    assert probabilities.sum() == pytest.approx(1, abs=1e-4)
    assert (samples[:, 2] % 1 == 0).all()
    frequencies = np.bincount(samples[:, 2].astype(int), minlength=200) / len(samples)
    np.testing.assert_allclose(frequencies, probabilities[100:], atol=0.006)


def test_atoms_and_density_sum_to_one(model, table):
    grid = (np.arange(300) + 0.5) * 0.333
    atom_masses = compute_probabilities(model, 1, np.resize([0, 99.9], 300))[:2]
    np.testing.assert_allclose(atom_masses, [np.mean(table.gain == 0), np.mean(table.gain == 99.9)], atol=0.01)
    assert atom_masses.sum() + 0.333 * compute_probabilities(model, 1, grid).sum() == pytest.approx(1, abs=3e-3)


def test_atom_keeps_its_dependence(samples):
    for is_open, expected in [(0, 0.95), (1, 0.6)]:
        assert np.mean(samples[samples[:, 3] == is_open, 1] == 0) == pytest.approx(expected, abs=0.03)


def test_uniform_mass_respects_bounds(model):
    noisy_model = dataclasses.replace(model, head=type(model.head)(np.float32([0.9])))
    rows = np.asarray(jax.jit(lambda model: jaxtn.sample(0, model, 4096))(noisy_model))
    assert rows.min() == 0
    assert rows[:, 1].max() == np.float32(99.9)
    assert np.isfinite(jax.jit(jaxtn.log_prob)(model, np.float32([[7e9, -3e38, -3e38, 0], [0.5, 3e38, 3e38, 1]]))).all()


def test_blur_keeps_atoms_and_integers(model, samples):
    blurred = np.asarray(jax.jit(type(model.embedding).add_noise)(model.embedding, jax.random.key(0), samples, 0.1))
    np.testing.assert_array_equal(blurred[:, 2] == 30, samples[:, 2] == 30)
    assert (blurred[samples[:, 1] == 0, 1] == 0).all()
    assert (blurred[:, 2] % 1 == 0).all()


def test_every_category_is_sampled_with_its_dependence(model, samples):
    assert model.embedding.basis.shape[1] <= 16
    assert set(samples[:, 0]) == set(range(300))
    assert np.mean(samples[:, 0] % 2 == samples[:, 3]) > 0.98
    assert compute_probabilities(model, 0, np.arange(-1, 300)).sum() == pytest.approx(1, abs=1e-4)


def test_marginals_and_imputation_match_enumeration(model):
    given = np.float32([np.nan, 0, np.nan, 1])
    values, probabilities = jax.jit(jaxtn.marginals)(model, given)
    imputed, uncertainty = jax.jit(lambda model: jaxtn.impute(model, given, uncertainty=True))(model)
    expected = compute_probabilities(model, 0, np.arange(300), given)
    expected /= expected.sum()
    np.testing.assert_allclose(probabilities[0, :300], expected, atol=1e-5)
    assert expected[int(imputed[0])] == pytest.approx(expected.max(), rel=1e-4)
    assert uncertainty[0] == pytest.approx(1 - expected.max(), abs=1e-5)
    expected = compute_probabilities(model, 2, np.arange(300), given)
    expected /= expected.sum()
    is_value = ~np.isnan(values[2])
    np.testing.assert_allclose(probabilities[2][is_value], expected[values[2][is_value].astype(int)], atol=2e-3)
    assert imputed[2] == round(expected @ np.arange(300))
    assert probabilities[1][values[1] == 0].tolist() == [1]


def test_mutual_information_matches_enumeration(model):
    joint = np.stack([compute_probabilities(model, 2, np.arange(300), [np.nan] * 3 + [flag]) for flag in (0, 1)])
    expected = np.sum(joint * np.log(joint / joint.sum(0) / joint.sum(1, keepdims=True)))
    assert jaxtn.mutual_information(model)[2, 3] == pytest.approx(expected, abs=2e-3)


def test_saved_model_has_the_same_log_prob(model, table, tmp_path):
    jaxtn.save(tmp_path / "model.npz", model)
    loaded = jaxtn.load(tmp_path / "model.npz")
    np.testing.assert_array_equal(jaxtn.log_prob(loaded, table[:8]), jaxtn.log_prob(model, table[:8]))


@pytest.mark.parametrize(("offset", "size"), [(1_700_000_000, 500), (0, 100_000)])
def test_shifted_and_wide_integers_sum_to_one(offset, size):
    x = offset + np.random.default_rng(0).integers(0, size, (2000, 2))
    model = jaxtn.init_density(x)
    rows = np.full((2 * size, 2), np.nan)
    rows[:, 0] = offset + np.arange(-size // 2, 3 * size // 2)
    assert np.exp(np.float64(jaxtn.log_prob(model, rows))).sum() == pytest.approx(1, abs=1e-4)


def test_host_samples_have_the_exact_atom(model):
    assert jaxtn.sample(0, model, 4096)[:, 1].max() == 99.9
