import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TABLE_X, TABLE_Y
from oracles import assert_close
from scipy.interpolate import BSpline

import jaxtn

UNIT_GRID = jnp.asarray((np.arange(2000) + 0.5) / 2000)


def test_spin_matches_the_paper_and_has_unit_norm():
    assert_close(jaxtn.Spin()(UNIT_GRID), np.stack([np.cos(np.pi / 2 * UNIT_GRID), np.sin(np.pi / 2 * UNIT_GRID)], 1))
    assert_close(np.linalg.norm(jaxtn.Spin(5)(UNIT_GRID), axis=1), np.ones(2000))


def test_root_features_are_powers_of_the_shifted_square_root():
    assert_close(jaxtn.Root(3)(UNIT_GRID), np.vander(np.sqrt(UNIT_GRID + 0.01), 3, increasing=True))


@pytest.mark.parametrize("features", [jaxtn.Legendre(6), jaxtn.Fourier(5), jaxtn.Fourier(5, periodic=True)])
def test_feature_map_is_orthonormal(features):
    values = np.float64(features(UNIT_GRID))
    assert_close(values.T @ values / 2000, np.eye(features.dim), 1e-3)


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_b_spline_matches_scipy(degree):
    knots = np.arange(-degree, 8) / (7 - degree)
    assert_close(jaxtn.BSpline(7, degree)(UNIT_GRID), BSpline.design_matrix(UNIT_GRID, knots, degree).toarray())


@pytest.mark.parametrize("initialize", [jaxtn.init_classifier, jaxtn.init_density])
def test_complex_feature_map_is_rejected(initialize):
    with pytest.raises(ValueError, match="must be real"):
        initialize(TABLE_X, TABLE_Y, features=lambda x: jnp.exp(1j * x * jnp.arange(2)))
