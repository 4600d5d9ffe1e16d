import re

import jax
import numpy as np
import pytest
from helpers import mark_end_to_end
from jax.flatten_util import ravel_pytree
from oracles import assert_close

import jaxtn
from jaxtn.runtime.backend import ACCELERATOR, CPU, use_backend_profile


@pytest.mark.unoptimized
@pytest.mark.parametrize("network", [jaxtn.MPS, mark_end_to_end(jaxtn.TTN)])
def test_accelerator_profile_gives_the_same_step_and_outputs(digits, network):
    x = digits[0][:200, :7, :5]
    y = digits[1][:200]
    model = jaxtn.init_classifier(x, y, network=network, max_bond=5)

    def run_step():
        def compute_step(model):
            updated, _, info = jaxtn.minibatch.step(model, jaxtn.minibatch.init(model), x, y)
            change = ravel_pytree(updated.network)[0] - ravel_pytree(model.network)[0]
            return change, info.loss, jaxtn.apply(model, x)

        return jax.jit(compute_step)(model)

    with use_backend_profile(CPU):
        expected = run_step()
    with use_backend_profile(ACCELERATOR):
        assert jaxtn.mps.contraction.compute_group_size(2) == 4
        for actual, expected_leaf in zip(run_step(), expected, strict=True):
            assert_close(actual, expected_leaf, 2e-3)


@pytest.mark.parametrize("network", [jaxtn.MPS, mark_end_to_end(jaxtn.TTN)])
def test_accelerator_profile_gives_the_same_sweep(network):
    x = np.random.default_rng(0).random((200, 9), np.float32)
    y = np.int32(x[:, 0] + x[:, 8] > 1)
    model = jaxtn.init_classifier(x, y, network=network, features=jaxtn.Linear(), max_bond=4)
    settings = jaxtn.SweepSettings(block=128)  # The default depends on the profile, and changes the result.

    with use_backend_profile(CPU):
        expected_model, expected_info = jaxtn.sweep(model, x, y, settings)
    with use_backend_profile(ACCELERATOR):
        actual_model, actual_info = jaxtn.sweep(model, x, y, settings)

    assert not np.any(actual_info.failed)
    np.testing.assert_array_equal(actual_info.bond, expected_info.bond)
    assert_close(actual_info.loss, expected_info.loss, 2e-3)
    assert_close(jaxtn.apply(actual_model, x), jaxtn.apply(expected_model, x), 2e-3)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_lowering_for_accelerators_uses_highest_precision(digits, initial_model, platform):
    def train_model(model, x, y):
        return jaxtn.minibatch.step(jaxtn.sweep(model, x, y)[0], jaxtn.minibatch.init(model), x, y)

    text = (
        jax.jit(train_model)
        .trace(initial_model, *digits[:2])
        .lower(lowering_platforms=(platform,))
        .as_text(debug_info=True)
    )
    products = re.findall(r"stablehlo\.dot_general.*", text)
    low_precision_products = [line for line in products if "HIGHEST, HIGHEST" not in line]
    assert len(products) > 50
    assert not low_precision_products
    assert "callback" not in re.sub(r"#loc.*", "", text)
