import pytest
from oracles import compute_error_rate

import jaxtn


def test_compression_keeps_most_of_the_accuracy(digits, default_fit):
    model = jaxtn.compress(default_fit[0], digits[0], max_bond=7)
    assert model.network.padded_bond_dim == jaxtn.bond_dims(model).max() == 7
    assert compute_error_rate(model, *digits[2:]) < 0.07
    with pytest.raises(ValueError, match="compress"):
        jaxtn.resize(default_fit[0], max_bond=7)
