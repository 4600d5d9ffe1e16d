import numpy as np
import pytest

from jaxtn.training.folds import split_folds


@pytest.mark.parametrize(
    ("row_count", "fold_count", "fold_size"), [(10, 5, 2), (300, 5, 60), (1000, 2, 200), (5000, 1, 1000)]
)
def test_folds_are_disjoint_and_hold_out_about_300_rows(row_count, fold_count, fold_size):
    folds = split_folds(np.random.default_rng(0).permutation(row_count), 0.2)
    assert [len(fold) for fold in folds] == [fold_size] * fold_count
    assert len(np.unique(folds)) == fold_count * fold_size


@pytest.mark.parametrize(("rare_count", "fold_count"), [(10, 5), (60, 3), (400, 1)])
def test_a_rare_class_adds_folds(rare_count, fold_count):
    assert len(split_folds(np.arange(5000), 0.2, np.arange(5000) < rare_count)) == fold_count
