import numpy as np

from jaxtn.numerics.whitening import fit_supervised_isometry


def test_supervised_isometry_keeps_the_constant_beside_many_correlated_scores():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(10, 500))
    vectors = np.vstack([np.ones(500), features])
    scores = rng.normal(size=(1000, 10)) @ features
    isometry = fit_supervised_isometry(vectors, scores, np.full(500, 1 / 500), 4)
    assert np.linalg.norm(isometry[0]) > 0.95
