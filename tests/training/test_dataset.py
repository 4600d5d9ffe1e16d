import numpy as np
import pytest
from helpers import RANDOM_GENERATORS, property_settings
from hypothesis import given, settings
from oracles import compute_error_rate

import jaxtn
from jaxtn.core.batch import Batch
from jaxtn.training.reading import read_dataset
from jaxtn.training.request import FitRequest
from jaxtn.training.supervised import ClassificationTask


@pytest.mark.end_to_end
@settings(property_settings, max_examples=3)
@given(RANDOM_GENERATORS)
def test_row_order_does_not_change_the_accuracy(digits, default_fit, rng):
    x, y, *test_data = digits
    order = np.argsort(y + rng.uniform(0, 10) * rng.random(len(y)))
    assert (
        compute_error_rate(jaxtn.fit_classifier(x[order], y[order], max_bond=8)[0], *test_data)
        < compute_error_rate(default_fit[0], *test_data) + 0.02
    )


def test_the_only_row_of_a_class_is_not_held_out():
    request = FitRequest(
        Batch(np.zeros((40, 1)), np.r_[np.arange(10), np.full(30, 10)], None), jaxtn.FitSettings(), (0,)
    )
    dataset = read_dataset(request, ClassificationTask.input_rules, np.random.default_rng(0))
    training, _ = dataset.split_holdout(0.5, (0,))
    assert len(training) == 20
    assert set(range(10)) <= set(training.indices)
