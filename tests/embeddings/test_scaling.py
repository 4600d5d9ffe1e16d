import numpy as np
import pytest
from oracles import assert_close

import jaxtn


def test_initial_embedding_is_invariant_to_units_and_inversion(digits, initial_model):
    x, y, x_test, _ = digits
    for change in (
        lambda x: x / 16,
        lambda x: np.uint8(255 - 15 * x),
        lambda x: 1e9 + np.float64(x),
        lambda x: x * 1e-20,
    ):
        model = jaxtn.init_classifier(change(x), y, max_bond=8)
        assert_close(model.embedding(jaxtn.encode(model, change(x_test))), initial_model.embedding(x_test), 1e-3)


SCALINGS = [jaxtn.Quantile(), jaxtn.Range(), jaxtn.Ink()]


@pytest.mark.parametrize("scaling", SCALINGS)
@pytest.mark.parametrize("sign", [1, -1])
def test_rare_large_values_stay_distinct(scaling, sign):
    amounts = sign * np.repeat([30, 1500, 9000], [4000, 12, 12]) * np.random.default_rng(0).lognormal(0, 0.2, 4024)
    levels = np.interp(sign * np.array([15, 50, 1500, 9000]), *scaling(np.sort(amounts)))
    assert (np.abs(np.diff(levels)) > 0.1).all()


@pytest.mark.parametrize("scaling", SCALINGS)
@pytest.mark.parametrize("nonzero_count", [1000, 8])
def test_one_corrupt_value_takes_little_of_the_range(scaling, nonzero_count):
    values = np.sort(np.r_[np.zeros(1000 - nonzero_count), np.random.default_rng(0).random(nonzero_count)])
    assert np.ptp(np.interp(values, *scaling(np.append(values, 1e6)))) > 0.95


def test_a_stated_bound_clips():
    knots, levels = jaxtn.Range(0, 1)(np.linspace(-50, 50, 99))
    assert (knots.tolist(), levels.tolist()) == ([0, 1], [0, 1])
