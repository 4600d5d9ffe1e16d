import numpy as np
from oracles import assert_close

import jaxtn


def test_large_patches_keep_only_low_order_products():
    slots = np.random.default_rng(0).random((1, 5, 3, 1))
    terms = np.argwhere(np.ones([3] * 5))
    expected = [slots[0, np.arange(5), term, 0].prod() for term in terms if np.count_nonzero(term) <= 2]
    assert_close(np.sort(jaxtn.network.patches.compute_products(slots, 2).ravel()), np.sort(expected))
