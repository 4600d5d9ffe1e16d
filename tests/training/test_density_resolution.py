import numpy as np
import pytest

import jaxtn
from jaxtn.training.density_resolution import choose_resolutions


def make_columns(noise, independent_count=1, row_count=2000):
    """Two columns that differ by `noise`, and then independent ones."""
    rng = np.random.default_rng(0)
    dependent = rng.normal(size=row_count) + noise * rng.normal(size=(2, row_count))
    return np.vstack([dependent, rng.normal(size=(independent_count, row_count))])


@pytest.mark.parametrize(("noise", "expected"), [(0.02, [24, 24, 10]), (0.3, [10, 10, 10]), (100, [10, 10, 10])])
def test_only_tightly_dependent_columns_get_a_higher_resolution(noise, expected):
    assert choose_resolutions(make_columns(noise), 10, 1).tolist() == expected


def test_nonmonotonic_dependence_is_detected_despite_missing_constant_and_empty_columns():
    values = make_columns(0.01, independent_count=2)
    values[1] = np.abs(values[1])
    values[0, ::5] = np.nan
    values[2] = 1
    values[3] = np.nan
    resolutions = choose_resolutions(values, 6, 1)
    assert (resolutions[:2] >= 16).all()
    assert (resolutions[2:] == 6).all()


def test_many_sites_or_a_large_bond_limit_the_resolution():
    assert choose_resolutions(make_columns(0.02, independent_count=20), 6, 1).max() == 16
    assert choose_resolutions(make_columns(0.02), 6, 48).max() == 12
    assert choose_resolutions(make_columns(0.02), 6, 64).max() == 6


@pytest.mark.end_to_end
def test_explicit_features_override_the_resolution():
    model = jaxtn.init_density(make_columns(0.02).T, features={0: jaxtn.Legendre(4)})
    assert set(model.embedding.features) == {jaxtn.Legendre(4), jaxtn.BSpline(24, 1), jaxtn.Legendre(10)}


@pytest.mark.end_to_end
def test_tightly_dependent_columns_stay_together_in_samples():
    model, _ = jaxtn.fit_density(make_columns(0.03, independent_count=0).T)
    assert np.mean(np.ptp(jaxtn.sample(0, model, 4096), axis=1) < 1) > 0.99
