import numpy as np
import pytest

from jaxtn.training.density_support import Histogram, find_atoms, find_bounds


def create_histogram(*chunks):
    histogram = Histogram(np.zeros(0), np.zeros(0), True)
    for chunk in chunks:
        histogram = histogram.add_values(np.asarray(chunk, float))
    return histogram


def test_atoms_are_found_at_the_ends_and_in_the_middle():
    values = np.append(np.random.default_rng(0).random(1000), np.repeat([0, 0.5, 1], [4000, 30, 50]))
    assert find_atoms(create_histogram(values)).tolist() == [0, 0.5, 1]


@pytest.mark.parametrize("row_count", [100, 3000, 100_000])
@pytest.mark.parametrize("decimals", [1, 2, 3])
def test_rounded_values_have_no_atoms(row_count, decimals):
    assert not len(find_atoms(create_histogram(np.random.default_rng(0).normal(size=row_count).round(decimals))))


@pytest.mark.parametrize(
    ("values", "atoms", "expected"),
    [
        ([1, 5], [], [0, np.inf]),
        ([-5, 0], [], [-np.inf, 0]),
        ([0.2, 0.9], [], [0, 1]),
        ([-999, 1, 5, 7], [-999, 7], [0, 7]),
        ([-1, 1], [], [-np.inf, np.inf]),
    ],
)
def test_bounds_follow_from_signs_and_extreme_atoms(values, atoms, expected):
    assert find_bounds(create_histogram(values), np.array(atoms), np.dtype(float)).tolist() == expected


def test_full_histogram_still_records_extremes_and_fractions():
    histogram = create_histogram(np.arange(50_000), [-0.5])
    assert histogram.values[0] == -0.5
    assert not histogram.is_integer
