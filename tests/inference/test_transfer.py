import numpy as np
from oracles import assert_close, compute_error_rate

import jaxtn


def test_scores_are_bilinear_in_the_transformed_features(digits, initial_model):
    left, right = np.split(jaxtn.transform(initial_model, digits[2]), 2, 1)
    assert_close(
        np.einsum("ni,ilj,nj->nl", left, initial_model.network.centre, right), jaxtn.apply(initial_model, digits[2])
    )
    env = np.ones((397, 1))
    phi = np.asarray(initial_model.embedding(digits[2]))
    for tensor, site in zip(initial_model.network.tensors()[:12], phi, strict=False):
        env = np.einsum("na,asb,sn->nb", env, tensor, site)
    assert_close(jaxtn.transform(initial_model, digits[2], site=12), env)


def test_fit_head_keeps_the_arms_frozen(digits, default_fit):
    x, y, x_test, y_test = digits
    model = jaxtn.fit_head(default_fit[0], x, np.where(y % 2, "odd", "even"))
    np.testing.assert_array_equal(model.network.arms, default_fit[0].network.arms)
    assert compute_error_rate(model, x_test, np.where(y_test % 2, "odd", "even")) < 0.05
