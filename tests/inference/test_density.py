"""Queries of Born machines, compared with enumeration on an MPS and a TTN."""

import dataclasses
import itertools

import jax
import numpy as np
import pytest
from helpers import make_markov_rows
from oracles import assert_close, compute_product_states, contract_network
from scipy.special import xlogy
from scipy.stats import chisquare, kstest
from sklearn.impute import KNNImputer

import jaxtn

GRID = np.array(list(itertools.product([0, 1], [-1, 3, 7], *[[0, 1]] * 7)), np.float32)
"""Every row of nine columns, of which the second has three values."""


def get_matching_mask(row):
    return ((row[None] == GRID) | np.isnan(row)[None]).all(1)


@pytest.fixture(scope="module", params=[jaxtn.MPS, jaxtn.TTN])
def model_and_probabilities(request):
    """A labeled model with amplitudes of both signs, and its probabilities `(row of GRID, label)` by brute force."""
    rng = np.random.default_rng(0)
    model = jaxtn.init_density(*make_markov_rows(rng, 500), network=request.param, max_bond=4)
    network = jax.tree.map(
        lambda a: np.float32(a + 0.2 * rng.normal(size=a.shape) * (np.asarray(a) != 0)), model.network
    )
    value_indices = np.column_stack([np.unique(column, return_inverse=True)[1] for column in GRID.T])
    phi = np.eye(3)[model.embedding.layout.samples_to_sites(value_indices)].swapaxes(1, 2)
    squares = (contract_network(network, 9, 3) @ compute_product_states(phi)).T ** 2
    return dataclasses.replace(model, network=network), squares / squares.sum()


@pytest.fixture(scope="module")
def ring_model_and_data():
    rng = np.random.default_rng(0)
    angle = rng.uniform(0, 2 * np.pi, 4000)
    radius = rng.normal(1, 0.15, 4000)
    x = np.column_stack([1e9 + 50 * radius * np.cos(angle), 1e-3 * radius * np.sin(angle)])
    return jaxtn.fit_density(x)[0], x


def test_probabilities_sum_to_one_and_missing_values_are_marginalized(model_and_probabilities):
    model, joint = model_and_probabilities
    assert_close(np.exp(jaxtn.apply(model, GRID)), joint)
    assert np.exp(np.float64(jaxtn.log_prob(model, GRID))).sum() == pytest.approx(1, abs=1e-5)
    rows = np.where(np.random.default_rng(1).random((40, 9)) < 0.3, np.nan, GRID[::19][:40])
    assert_close(
        np.exp(jaxtn.log_prob(model, rows, "b")) / [joint[get_matching_mask(row), 1].sum() for row in rows], 1, 2e-3
    )
    assert_close(
        jax.jit(jaxtn.log_prob)(model, rows), np.log([joint[get_matching_mask(row)].sum() for row in rows]), 1e-3
    )
    label_mass = joint[get_matching_mask(rows[0])].sum(0)
    assert_close(jaxtn.predict_proba(model, rows[0]), label_mass / label_mass.sum(), 1e-3)


def test_marginals_imputation_and_mutual_information_match_enumeration(model_and_probabilities):
    model, joint = model_and_probabilities
    row = np.array([1, np.nan, 0, np.nan, np.nan, 1, np.nan, np.nan, 0])
    given = joint[:, 0] * get_matching_mask(row) / joint[get_matching_mask(row), 0].sum()
    values, probabilities = jaxtn.marginals(model, row, "a")
    expected = np.einsum("r,rck->ck", given, GRID[..., None] == values[None])
    imputed, uncertainty = jaxtn.impute(model, row, "a", uncertainty=True)
    assert_close(probabilities, expected, 1e-3)
    assert_close(imputed, values[np.arange(9), expected.argmax(1)])
    assert_close(uncertainty, 1 - expected.max(1), 1e-3)

    indicators = GRID[..., None] == values[None]
    pairs = np.einsum("r,rck,rdj->ckdj", joint.sum(1), indicators, indicators)
    singles = np.einsum("r,rck->ck", joint.sum(1), indicators)
    information = xlogy(pairs, pairs / np.maximum(np.multiply.outer(singles, singles), 1e-30)).sum((1, 3))
    assert_close(jaxtn.mutual_information(model), information * (1 - np.eye(9)), 2e-3)


@pytest.mark.parametrize(("given", "label"), [([np.nan] * 9, None), ([np.nan, 3, np.nan, 0, *[np.nan] * 4, 1], "b")])
def test_samples_pass_a_chi_squared_test(model_and_probabilities, given, label):
    model, joint = model_and_probabilities
    joint = (joint.sum(1) if label is None else joint[:, 1]) * get_matching_mask(np.array(given))
    rows = jaxtn.sample(jax.random.key(0), model, 30_000, given=given, y=label)
    radix_powers = 16.0 ** np.arange(9)[::-1]
    grid_indices = np.searchsorted(GRID @ radix_powers, rows @ radix_powers)
    counts = np.bincount(grid_indices, minlength=len(GRID))
    expected = 30_000 * joint / joint.sum()
    is_frequent = expected > max(5, expected[joint > 0].min())
    assert not counts[joint == 0].any()
    pooled_counts = np.append(counts[is_frequent], counts[~is_frequent].sum())
    pooled_expected = np.append(expected[is_frequent], expected[~is_frequent].sum())
    assert chisquare(pooled_counts, pooled_expected).pvalue > 0.01


def test_unseen_values_and_impossible_rows_have_nonzero_probability(model_and_probabilities):
    model, _ = model_and_probabilities
    unseen, missing = np.float32([[0, 5, *[0] * 7], [0, np.nan, *[0] * 7]])
    assert -20 < jaxtn.log_prob(model, unseen) - jaxtn.log_prob(model, missing) < -10
    sparse_model = dataclasses.replace(model, network=jax.tree.map(lambda a: a * (np.abs(a) > 0.5), model.network))
    log_probabilities = jaxtn.log_prob(sparse_model, GRID)
    assert np.exp(np.float64(log_probabilities)).sum() == pytest.approx(1, abs=1e-5)
    assert log_probabilities.min() == pytest.approx(np.log(1e-6 / len(GRID)), abs=0.01)


@pytest.mark.parametrize("cell", [3, 5, -0.5, np.nan])
def test_host_and_compiled_code_detect_the_same_missing_values(model_and_probabilities, cell):
    embedding = model_and_probabilities[0].embedding
    row = np.float32([[0, cell, *[0] * 7]])
    assert embedding.may_have_missing(row) == embedding.embed_rows(row).marginalize_mask.any() == (cell != 3)


@pytest.mark.end_to_end
def test_continuous_density_integrates_to_one_in_input_units(ring_model_and_data):
    model, x = ring_model_and_data
    axes = np.linspace(1e9 - 120, 1e9 + 120, 500), np.linspace(-2.4e-3, 2.4e-3, 500)
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), -1)
    cell = np.prod([axis[1] - axis[0] for axis in axes])
    mass = cell * np.exp(np.float64(jaxtn.log_prob(model, grid.reshape(-1, 2)))).reshape(500, 500)
    assert mass.sum() == pytest.approx(1, abs=1e-3)
    assert jaxtn.log_prob(model, x).mean() > -np.log(2 * np.pi * 0.05 * 0.15 * np.sqrt(2 * np.pi * np.e)) - 0.1
    assert np.isfinite(jaxtn.log_prob(model, [[-1e300, 1e38], [0, 1e-300]])).all()

    rows = jaxtn.sample(jax.random.key(0), model, 5000)
    cumulative_mass = np.cumsum(mass.sum(1))
    assert kstest(rows[:, 0], lambda value: np.interp(value, axes[0] + 0.24, cumulative_mass)).pvalue > 0.01
    imputed, uncertainty = jaxtn.impute(model, [axes[0][300], np.nan], uncertainty=True)
    mean = np.average(axes[1], weights=mass[300])
    assert imputed.tolist() == [axes[0][300], pytest.approx(mean, abs=1e-5)]
    deviation = np.average((axes[1] - mean) ** 2, weights=mass[300]) ** 0.5
    assert uncertainty.tolist() == [0, pytest.approx(float(model.head.uncertainty_scale) * deviation, rel=0.01)]
    assert jaxtn.anomaly_score(model, [1e9, 0]) > np.quantile(jaxtn.anomaly_score(model, x), 0.99)


@pytest.mark.end_to_end
def test_imputation_of_series_beats_nearest_neighbors(get_data_path):
    x = np.loadtxt(get_data_path("timeseries/ItalyPowerDemand_TRAIN.tsv"))[:, 1:]
    x_test = x[45:].repeat(3, 0)
    x = x[:45]
    is_missing = (np.arange(24)[None] // 8 == np.arange(len(x_test))[:, None] % 3) & (np.arange(24)[None] % 8 > 0)
    incomplete = np.where(is_missing, np.nan, x_test)
    imputations = [
        jaxtn.impute(jaxtn.fit_density(x, layout=jaxtn.Series(), key=key)[0], incomplete) for key in range(3)
    ]
    assert np.abs(imputations - x_test[None]).mean() < np.abs(KNNImputer().fit(x).transform(incomplete) - x_test).mean()
