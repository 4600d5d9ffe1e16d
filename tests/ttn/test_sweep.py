import dataclasses

import numpy as np
import pytest
from oracles import assert_close, compute_cross_entropy, compute_error_rate

import jaxtn
from jaxtn import TTN


@pytest.mark.end_to_end
@pytest.mark.unoptimized
def test_sweep_adapts_bonds_and_reports_the_exact_loss(digits):
    x, y, *test_data = digits
    small = jaxtn.init_classifier(x, y, network=TTN, max_bond=4)
    wide = jaxtn.resize(small, 8)
    settings = jaxtn.SweepSettings(block=500)
    assert_close(jaxtn.apply(wide, x), jaxtn.apply(small, x))

    first, _ = jaxtn.sweep(wide, x, y, settings)
    model, info = jaxtn.sweep(first, x, y, settings)
    assert jaxtn.bond_dims(model).max() == 8
    assert info.loss[-1] == pytest.approx(
        compute_cross_entropy(np.asarray(jaxtn.apply(model, x)).T, y).mean(), rel=1e-3
    )
    assert compute_error_rate(model, *test_data) < 0.05 < compute_error_rate(small, *test_data)
    truncated, info = jaxtn.sweep(model, x, y, dataclasses.replace(settings, cutoff=0.01))
    assert jaxtn.bond_dims(truncated).sum() < jaxtn.bond_dims(model).sum()
    assert info.truncation_error.max() > 0
