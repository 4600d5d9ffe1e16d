import numpy as np
from helpers import TABLE_X, TABLE_Y
from oracles import assert_same

import jaxtn


def test_numpy_integers_are_accepted_as_sizes(tmp_path):
    two = np.int64(2)
    assert repr(jaxtn.BSpline(np.int32(4), two)) == repr(jaxtn.BSpline(4, 2))
    assert repr(jaxtn.MERA(layers=two, boundary_bond=two)) == repr(jaxtn.MERA(layers=2, boundary_bond=2))
    model = jaxtn.init_classifier(
        TABLE_X, TABLE_Y, network=jaxtn.PEPS(patch=two), features=jaxtn.Spin(two), max_bond=two
    )
    jaxtn.save(tmp_path / "m", model)
    assert_same(jaxtn.load(tmp_path / "m"), model)
