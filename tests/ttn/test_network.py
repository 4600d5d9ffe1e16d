from oracles import compute_error_rate

import jaxtn


def test_unsupervised_coarse_graining_gives_predictive_features(digits):
    x, y, *test_data = digits
    tree = jaxtn.coarse_grain(x, max_bond=16)
    assert [jaxtn.transform(tree, x, layer=k).shape[1] for k in range(3)] == [128, 64, 32]
    assert compute_error_rate(jaxtn.fit_head(tree, x, y), *test_data) < 0.05
