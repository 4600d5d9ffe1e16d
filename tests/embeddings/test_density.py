import numpy as np

import jaxtn


def test_features_override_the_detection_of_discrete_columns():
    x = np.random.default_rng(0).integers(0, [5, 5, 50], (400, 3))
    for features, expected in [(None, [5, 5, 0]), ({0: jaxtn.Legendre(3), 2: jaxtn.Discrete()}, [0, 5, 50])]:
        embedding = jaxtn.init_density(x, features=features).embedding
        assert embedding.sites_to_samples(embedding.discrete_value_counts).ravel().tolist() == expected
