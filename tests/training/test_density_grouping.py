import numpy as np
import pytest

from jaxtn.training.density_grouping import assign_groups, create_indicators, estimate_unseen_mass


def compute_groups(codes, other_column):
    indicators, _ = create_indicators(other_column[None], [0])
    return assign_groups(codes.astype(float), indicators, np.bincount(codes))


@pytest.mark.parametrize("rows_per_category", [1, 3])
def test_independent_categories_share_one_group(rows_per_category):
    codes = np.repeat(np.arange(1000), rows_per_category)
    assert not compute_groups(codes, np.random.default_rng(0).normal(size=len(codes))).any()


def test_groups_separate_categories_by_another_column():
    codes = np.repeat(np.arange(500), 10)
    groups = compute_groups(codes, codes % 2 + 0.1 * np.random.default_rng(0).normal(size=len(codes)))
    assert not set(groups[::2]) & set(groups[1::2])


def test_frequent_category_has_its_own_group():
    codes = np.append(np.arange(500), np.full(100, 7))
    groups = compute_groups(codes, np.zeros(len(codes)))
    assert np.count_nonzero(groups == groups[7]) == 1


def test_unseen_mass_matches_the_frequency_of_new_categories():
    training_codes, new_codes = np.random.default_rng(0).zipf(1.5, (2, 20_000))
    _, counts = np.unique(training_codes, return_counts=True)
    assert estimate_unseen_mass(counts) == pytest.approx(
        np.isin(new_codes, training_codes, invert=True).mean(), rel=0.15
    )
