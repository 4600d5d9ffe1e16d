import numpy as np
from sklearn.metrics import r2_score

from jaxtn.embeddings.additive import fit_effects
from jaxtn.embeddings.relevance import create_spline_term

X = np.random.default_rng(0).random((1500, 40))
NOISE = 0.3 * np.random.default_rng(1).normal(size=1500)
TERMS = [create_spline_term(column, np.linspace(-0.5, 0.5, 32)) for column in X.T]


def test_sharp_and_linear_effects_are_recovered_and_noise_gets_none():
    functions = {3: 2 * X[:, 3], 7: 1.0 * (np.abs(X[:, 7] - 0.5) < 0.1)}
    effects = fit_effects(TERMS, (sum(functions.values()) + NOISE)[:, None], np.ones(1500))
    for site, expected in functions.items():
        actual = TERMS[site].design @ effects.coefficients[site][:, 0]
        assert r2_score(expected - expected.mean(), actual - actual.mean()) > 0.92
        assert np.isclose(effects.variances[site], expected.var(), rtol=0.15)
    assert np.delete(effects.variances, [3, 7]).sum() < 1e-3


def test_a_pure_interaction_makes_both_sites_relevant():
    y = 8 * (X[:, 4] - 0.5) * (X[:, 30] - 0.5)
    variances = fit_effects(TERMS, (y + NOISE)[:, None], np.ones(1500)).variances
    assert np.allclose(variances[[4, 30]], y.var(), rtol=0.2)
    assert np.delete(variances, [4, 30]).sum() < 0.01


def test_rows_of_weight_zero_have_no_influence():
    y = X[:, :1] + NOISE[:, None]
    weights = np.arange(1500) >= 300
    expected = fit_effects(TERMS, y, 1.0 * weights).variances
    assert np.allclose(fit_effects(TERMS, np.where(weights[:, None], y, 50), 1.0 * weights).variances, expected)
