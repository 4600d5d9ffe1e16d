import jax
import numpy as np
from helpers import make_bond_problem
from oracles import assert_close

import jaxtn
from jaxtn.optimization.bond_inputs import Readout, ReadoutInputs


def make_readout_problem(rng, row_count):
    """Inputs with a readout to 9 outputs, and the equivalent inputs whose environment holds the label leg."""
    inputs, _ = make_bond_problem(rng, row_count, bond=3, label_count=3)
    center = np.float32(rng.normal(size=(3, 9, 4)))
    far = np.float32(rng.normal(size=(4, row_count)))
    label_env = np.einsum("ikn,klj,jn->iln", inputs.labelled, center, far)
    return ReadoutInputs(inputs, Readout(center, far)), jaxtn.BondInputs(inputs.outer, inputs.side, label_env)


def test_readout_gives_the_scores_and_cotangents_of_the_contracted_environment():
    rng = np.random.default_rng(0)
    deferred, contracted = make_readout_problem(rng, 50)
    merged = np.float32(rng.normal(size=(6, 6)))
    cotangent = np.float32(rng.normal(size=(9, 50)))

    @jax.jit
    def apply_inputs(inputs):
        return inputs.compute_scores(merged), inputs.pull_back_to_columns(cotangent)

    for actual, expected in zip(apply_inputs(deferred), apply_inputs(contracted), strict=True):
        assert_close(actual, expected)


def test_readout_column_gram_approximates_the_exact_one():
    rng = np.random.default_rng(1)
    deferred, contracted = make_readout_problem(rng, 20_000)
    diagonal = rng.random((9, 20_000), np.float32)
    columns = np.einsum("sn,iln->siln", contracted.side, contracted.labelled * diagonal**0.5).reshape(6, -1)
    assert_close(jax.jit(ReadoutInputs.compute_column_gram)(deferred, diagonal), columns @ columns.T, 0.1)
