import numpy as np
import pytest
from helpers import FIXED_RIDGE_SETTINGS
from oracles import compute_error_rate

import jaxtn


def test_constant_sites_get_small_bonds(digits):
    x = np.pad(digits[0][:, 2:6], [(0, 0), (2, 2), (0, 0)])
    for rounds in ({"sweeps": 2}, {"epochs": 1, "ridge": None}):
        bonds = jaxtn.bond_dims(jaxtn.fit_classifier(x, digits[1], **FIXED_RIDGE_SETTINGS | rounds)[0])
        assert max(*bonds[:16], *bonds[-16:]) <= 2
        assert bonds[31] == 8


@pytest.mark.end_to_end
@pytest.mark.unoptimized
def test_warm_start_grows_and_shrinks_bonds(digits):
    x, y, *test_data = digits
    small, _ = jaxtn.fit_classifier(x, y, epochs=2, max_bond=2, holdout=0)
    large, _ = jaxtn.fit_classifier(x, y, warm_start=small, **FIXED_RIDGE_SETTINGS)
    assert jaxtn.bond_dims(large)[31:33].tolist() == [8, 8]
    assert compute_error_rate(large, *test_data) < 0.05 < compute_error_rate(small, *test_data)
    medium, _ = jaxtn.fit_classifier(x, y, warm_start=large, **FIXED_RIDGE_SETTINGS | {"max_bond": 5})
    assert medium.network.padded_bond_dim == jaxtn.bond_dims(medium).max() == 5
    assert compute_error_rate(medium, *test_data) < 0.08


def test_features_whose_product_overflows_are_refused_with_the_remedy():
    x = np.zeros((3000, 40), np.float32)
    x[0] = 1
    with pytest.raises(ValueError, match="Lower energy"):
        jaxtn.init_classifier(x, np.arange(3000) % 2, features=jaxtn.Linear(), energy=90)


def test_a_random_initialization_without_sweeps_has_the_full_bond():
    x = np.random.default_rng(0).random((120, 4), np.float32)
    model = jaxtn.init_regressor(x, x[:, 0], random_initialization=True, max_bond=4)
    assert jaxtn.bond_dims(model).tolist() == [4] * 4
