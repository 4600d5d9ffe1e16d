import dataclasses
import itertools

import jax
import numpy as np
import optax
import pytest
from helpers import make_markov_rows, mark_end_to_end
from scipy.special import xlogy

import jaxtn


def make_bars_and_stripes():
    stripes = np.array(list(itertools.product([0, 1], repeat=4)))[:, :, None].repeat(4, 2)
    return np.unique(np.concatenate([stripes, stripes.swapaxes(1, 2)]), axis=0)


@pytest.mark.unoptimized
@pytest.mark.parametrize("network", [mark_end_to_end(jaxtn.MPS), jaxtn.TTN])
def test_bars_and_stripes_reaches_the_optimal_likelihood(network):
    x = make_bars_and_stripes()
    model, history = jaxtn.fit_density(x, network=network, max_bond=16, holdout=0)
    assert history.loss[-1] == pytest.approx(-jaxtn.log_prob(model, x).mean(), abs=1e-3)
    assert history.loss[-1] == pytest.approx(np.log(30), abs=0.01)


@pytest.mark.end_to_end
@pytest.mark.unoptimized
def test_insufficient_bond_dimension_drops_no_cluster():
    x = np.repeat(np.arange(600)[:, None] % 5, 4, 1)
    model, _ = jaxtn.fit_density(x, max_bond=2, sweeps=8)
    assert jaxtn.log_prob(model, x).min() > -4 * np.log(5)


@pytest.mark.end_to_end
@pytest.mark.unoptimized
def test_rows_with_missing_values_are_used():
    rng = np.random.default_rng(0)
    x = make_markov_rows(rng, 2000)[0]
    x_test = make_markov_rows(rng, 2000)[0]
    incomplete = np.where((rng.random(x.shape) < 0.2) | np.eye(9, dtype=bool)[np.arange(2000) % 9], np.nan, x)
    complete_likelihood, incomplete_likelihood = (
        jaxtn.log_prob(jaxtn.fit_density(rows, max_bond=6)[0], x_test).mean() for rows in (x, incomplete)
    )
    true_likelihood = 7 * xlogy([0.25, 0.75], [0.25, 0.75]).sum() + xlogy([0.375, 0.625], [0.375, 0.625]).sum()
    assert complete_likelihood > true_likelihood - 0.1
    assert incomplete_likelihood > complete_likelihood - 0.15


@pytest.mark.end_to_end
def test_optax_trains_a_density_directly_and_through_epochs():
    x = make_markov_rows(np.random.default_rng(0), 2000)[0]
    initial_model = jaxtn.init_density(x, max_bond=6)
    optimizer = optax.adam(0.02)

    def compute_loss(network):
        return -jaxtn.log_prob(dataclasses.replace(initial_model, network=network), x).mean()

    def run_step(carry, _):
        network, state = carry
        gradient = jax.grad(compute_loss)(network)
        update, state = optimizer.update(gradient, state)
        return (optax.apply_updates(network, update), state), None

    (network, _), _ = jax.lax.scan(run_step, (initial_model.network, optimizer.init(initial_model.network)), length=150)
    for model in (dataclasses.replace(initial_model, network=network), jaxtn.fit_density(x, max_bond=6, epochs=40)[0]):
        assert jaxtn.log_prob(model, x).mean() > jaxtn.log_prob(initial_model, x).mean() + 1.5
