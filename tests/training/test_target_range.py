import numpy as np
import pytest

import jaxtn

X = np.random.default_rng(0).normal(size=(3000, 4))
X[:, 3] = np.random.default_rng(1).integers(2000, size=3000) // 4
BULK = X[:, 0]


def get_range(y, x=X):
    head = jaxtn.init_regressor(x, y, max_bond=1).head
    return float(head.low[0]), float(head.high[0])


@pytest.mark.parametrize(
    "is_large",
    [X[:, 1] > 2.6, (X[:, 1] > 1.5) & (X[:, 2] > 1.5), np.isin(X[:, 3], [7, 250, 499])],
    ids=["threshold", "conjunction", "codes"],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_rare_large_targets_that_the_inputs_explain_are_kept(is_large, sign):
    y = BULK + sign * 5000 * is_large
    assert np.allclose(get_range(y), (y.min(), y.max()))


@pytest.mark.parametrize("corrupt_count", [1, 2, 20])
def test_corrupt_targets_are_clipped(corrupt_count):
    y = BULK.copy()
    y[:corrupt_count] = 1e6
    assert get_range(y)[1] < 5


def test_a_corrupt_target_is_clipped_beside_explained_ones_and_in_a_rare_flag():
    for y, expected in ((BULK + 5000 * (X[:, 1] > 2.6), 5010), (1.0 * (X[:, 1] > 2.6), 1.01)):
        y[0] = 1e9
        assert 0.99 * expected < get_range(y)[1] + 1e-3 < expected
