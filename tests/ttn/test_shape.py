import numpy as np
import pytest

from jaxtn.ttn.shape import bisect_sites


@pytest.mark.parametrize(("shape", "max_leaf_size"), [((14, 14), 4), ((13, 9), 3), ((1, 37), 2), ((1, 1), 1)])
def test_tree_holds_each_site_once_and_keeps_neighbors_close(shape, max_leaf_size):
    positions = np.argwhere(np.ones(shape))
    leaves = np.array(bisect_sites(positions, max_leaf_size))
    path = leaves[leaves >= 0]
    assert sorted(path) == list(range(len(positions)))
    assert leaves.shape[1] <= max_leaf_size
    assert np.abs(np.diff(positions[path], axis=0)).sum() <= 1.5 * len(path)
