from helpers import NARROW_X

import jaxtn


def test_similar_sample_counts_share_a_program(compilation_events):
    model = jaxtn.init_density(NARROW_X, max_bond=2)
    jaxtn.sample(0, model, 256)
    compilation_events.clear()
    assert all(jaxtn.sample(0, model, count).shape == (count, 3) for count in range(193, 257))
    assert not compilation_events
