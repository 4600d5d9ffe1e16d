import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import make_bond_problem
from oracles import assert_close, compute_cross_entropy

import jaxtn
from jaxtn.optimization.bond_update import measure_block


@pytest.mark.optimized
@pytest.mark.parametrize("is_center", [False, True])
def test_scores_loss_and_gradient_match_numpy_on_a_large_batch(is_center):
    rng = np.random.default_rng(0)
    inputs, design = make_bond_problem(rng, 12_000, bond=6, label_count=5, is_center=is_center)
    merged = np.float32(rng.normal(size=design.shape[2:]) / 9)
    y = rng.integers(5, size=12_000)
    weights = rng.random(12_000)
    scores = np.tensordot(design, merged, 2)
    targets = jaxtn.Targets(np.eye(5)[:, y], weights)
    measure = jax.jit(measure_block, static_argnums=3)
    (loss, _), gradient, _ = measure(np.float32(scores), inputs, targets, jaxtn.CrossEntropy())

    residual = np.exp(scores) / np.exp(scores).sum(0) - 0.9 * targets.values - 0.02
    assert_close(jax.jit(type(inputs).compute_scores)(inputs, merged), scores)
    assert_close(loss, weights @ compute_cross_entropy(scores, y))
    assert_close(gradient, np.tensordot(weights * residual, design, 2))


def test_failed_update_under_vmap_keeps_its_tensors_and_is_isolated():
    rng = np.random.default_rng(2)
    inputs, _ = make_bond_problem(rng, 64)
    outer = np.float32(rng.normal(size=(6, 3)))
    inner = np.float32(rng.normal(size=(3, 6)))

    def run_update(values):
        return jaxtn.update_bond(outer, inner, inputs, jaxtn.Targets(values, jnp.ones(64)), jaxtn.SweepSettings())

    values = np.float32(rng.normal(size=(2, 2, 64)))
    values[1, 0, 5] = np.inf
    batched = jax.jit(jax.vmap(run_update))(values)
    single = jax.jit(run_update)(values[0])
    assert batched.failed.tolist() == [False, True]
    assert_close(batched.outer[0] @ batched.inner[0], single.outer @ single.inner, 1e-3)
    np.testing.assert_array_equal(batched.outer[1], outer)
    np.testing.assert_array_equal(batched.inner[1], inner)
