import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import FIXED_RIDGE_SETTINGS, make_bond_problem
from oracles import assert_close, compute_error_rate

import jaxtn


@pytest.mark.parametrize("solver", [jaxtn.ConjugateGradient(30), jaxtn.OptaxSolver(optax.lbfgs(), 40)])
def test_solver_converges_to_the_ridge_solution(solver):
    rng = np.random.default_rng(1)
    inputs, design = make_bond_problem(rng, 400)
    values = rng.normal(size=(2, 400))
    design_matrix = design.reshape(800, -1)
    expected = np.linalg.solve(
        design_matrix.T @ design_matrix / 400 + 0.1 * np.eye(36), design_matrix.T @ values.ravel() / 400
    )
    settings = jaxtn.SweepSettings(solver=solver, ridge=0.1 * (1 + 6), cutoff=0.0)  # The initial squared norm is 6.
    result = jax.jit(jaxtn.update_bond)(jnp.eye(6), jnp.eye(6), inputs, jaxtn.Targets(values, np.ones(400)), settings)
    assert_close(result.outer @ result.inner, expected.reshape(6, 6), 5e-3)


@pytest.mark.end_to_end
def test_squared_loss_decreases_with_an_optax_solver(digits):
    x, y, *test_data = digits
    settings = {"loss": jaxtn.Squared(), "features": jaxtn.Spin(), "max_bond": 8}
    solver = jaxtn.OptaxSolver(optax.adam(1e-3), 5)
    model, history = jaxtn.fit_classifier(x, y, sweeps=2, solver=solver, **FIXED_RIDGE_SETTINGS | settings)
    assert history.loss[1] < history.loss[0]
    assert compute_error_rate(model, *test_data) < compute_error_rate(
        jaxtn.init_classifier(x, y, **settings), *test_data
    )
