import numpy as np
import pytest

import jaxtn
from jaxtn.training.density_calibration import estimate_uncertainty_scale

NORMAL_ERRORS = np.abs(np.random.default_rng(0).normal(size=20_000))


@pytest.mark.parametrize("factor", [0.6, 1.7])
def test_scale_restores_normal_coverage(factor):
    errors = factor * NORMAL_ERRORS
    assert np.mean(errors < 2 * estimate_uncertainty_scale(errors, len(errors))) == pytest.approx(0.954, abs=0.012)


def test_calibrated_or_absent_errors_give_scale_one():
    assert estimate_uncertainty_scale(NORMAL_ERRORS, len(NORMAL_ERRORS)) == 1
    assert estimate_uncertainty_scale(np.zeros(0), 10) == 1


def test_few_cells_give_a_smaller_correction():
    assert 1 < estimate_uncertainty_scale(2 * NORMAL_ERRORS, 10) < 1.2


@pytest.mark.end_to_end
@pytest.mark.parametrize("row_count", [120, 1500])
def test_imputation_is_calibrated_and_reproducible(row_count):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(row_count + 1000, 1)) + 0.2 * rng.normal(size=(row_count + 1000, 4))
    x, x_test = np.split(rows, [row_count])
    is_missing = rng.random(x_test.shape) < 0.25
    model, history = jaxtn.fit_density(x)
    imputed, deviations = jaxtn.impute(model, np.where(is_missing, np.nan, x_test), uncertainty=True)
    assert 0.92 < np.mean((np.abs(imputed - x_test) < 2 * deviations)[is_missing]) < 0.98

    repeated, _ = jaxtn.fit_density(x, settings=history.settings)
    assert repeated.head.uncertainty_scale == model.head.uncertainty_scale
    np.testing.assert_array_equal(jaxtn.log_prob(repeated, x_test), jaxtn.log_prob(model, x_test))
