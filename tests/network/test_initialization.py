import numpy as np
import pytest
from oracles import assert_close

from jaxtn.network.initialization import fit_center


@pytest.mark.parametrize("output_count", [2, 200])
def test_fit_center_recovers_the_tensor_that_gave_the_scores(output_count):
    rng = np.random.default_rng(0)
    center = rng.normal(size=(3, output_count, 4))
    left = rng.normal(size=(3, 500))
    right = rng.normal(size=(4, 500))
    scores = np.einsum("ilj,in,jn->ln", center, left, right)
    assert_close(fit_center(left, right, scores, np.full(500, 1 / 500)), center, 0.05)
