import numpy as np
import pandas as pd
import pytest
from helpers import NORMAL_X, compute_target

import jaxtn


@pytest.mark.parametrize("convert", [lambda x: 255 * x, lambda x: x / 255, lambda x: x - 16, lambda x: 255 * x[0]])
def test_images_in_other_units_raise(digits, initial_model, convert):
    with pytest.raises(ValueError, match="range 0 to 16"):
        jaxtn.predict(initial_model, convert(digits[2]))


def test_noisy_blank_dim_and_corrupt_images_are_accepted(digits, initial_model):
    images = digits[2][:100]
    corrupt = images[0].copy()
    corrupt[0, 0] = 1e6
    noisy = images + np.random.default_rng(0).normal(0, 8, images.shape)
    for x in (noisy, 0 * images, images / 10, corrupt, np.nan * images):
        assert np.isfinite(jaxtn.predict_proba(initial_model, x)).all()


@pytest.mark.parametrize("shift", [5, -5])
def test_a_warm_start_on_data_outside_the_range_names_the_column(shift):
    frame = pd.DataFrame(NORMAL_X, columns=list("abcd"))
    model = jaxtn.init_regressor(frame, compute_target(NORMAL_X))
    with pytest.raises(ValueError, match=r"'c'.*outside the range"):
        jaxtn.fit_regressor(frame.assign(c=frame.c + shift), compute_target(NORMAL_X), warm_start=model)


def test_a_warm_start_on_new_categories_names_the_column():
    model = jaxtn.init_regressor(pd.DataFrame({"town": ["Ayr", "Bath"] * 20}), [1, 2] * 20)
    with pytest.raises(ValueError, match="'town'"):
        jaxtn.fit_regressor(pd.DataFrame({"town": ["Ayr", "Cork"] * 20}), [1, 2] * 20, warm_start=model)


def test_a_warm_start_accepts_values_that_a_stated_range_clips_and_learns_larger_targets():
    y = compute_target(NORMAL_X)
    model = jaxtn.init_regressor(NORMAL_X, y, scaling=jaxtn.Range(-0.5, 0.5))
    model, _ = jaxtn.fit_regressor(NORMAL_X, y + 20, warm_start=model, sweeps=0)
    assert np.allclose([model.head.low[0], model.head.high[0]], [y.min(), y.max() + 20])
