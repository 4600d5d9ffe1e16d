import numpy as np
from helpers import TABLE_X, TABLE_Y
from oracles import assert_same

import jaxtn


def test_key_changes_the_initialization():
    first, repeated, other = (
        jaxtn.init_classifier(TABLE_X, TABLE_Y, network=jaxtn.PEPS, key=key).network for key in (1, 1, 2)
    )
    assert_same(first, repeated)
    assert np.abs(first.tensors - other.tensors).max() > 0.1
