import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import SPIN_X
from oracles import assert_close

import jaxtn
from jaxtn import polynomial


def test_coefficients_are_in_input_units():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"a": rng.uniform(2, 5, 400), "b": rng.uniform(-100, 300, 400), "c": rng.random(400) * 1e-20})
    y = 7 + 2 * x.a - 0.01 * x.a * x.b + 1e20 * x.c
    model, _ = jaxtn.fit_regressor(x, y, features=jaxtn.Linear(), layout=jaxtn.Table(order=[2, 0, 1]))
    for columns, expected in [((), 7), (["a"], 2), (["b", "a"], -0.01), (["c"], 1e20)]:
        assert polynomial.coefficient(model, columns) == pytest.approx([expected], rel=0.02)
    monomials = [list(c) for k in range(4) for c in itertools.combinations("abc", k)]
    terms = [polynomial.coefficient(model, columns)[0] * x[columns].prod(axis=1) for columns in monomials]
    assert_close(sum(terms), jaxtn.predict(model, x))
    assert [term.columns for term in polynomial.strongest_terms(model, count=2)] == [("a",), ("c",)]
    pair = polynomial.strongest_terms(model, order=2)[0]
    assert pair.columns == ("a", "b")
    assert pair.coefficient == pytest.approx(polynomial.coefficient(model, ["a", "b"])[0])


def test_non_polynomial_model_is_rejected(spin_model_and_weights):
    with pytest.raises(ValueError, match="Linear"):
        polynomial.coefficient(spin_model_and_weights[0], [0])
    with pytest.raises(ValueError, match="not affine"):
        polynomial.coefficient(
            jaxtn.init_regressor(SPIN_X**3, SPIN_X[:, 0], features=jaxtn.Linear(), scaling=jaxtn.Quantile())
        )


def test_a_corrupt_value_leaves_the_coefficients():
    x = np.random.default_rng(0).random((400, 3))
    y = 2 * x[:, 0] - x[:, 1]
    x[0, 0] = 1e6
    model = jaxtn.init_regressor(x, y, features=jaxtn.Linear())
    slope = jaxtn.predict(model, [0.75, 0.5, 0.5]) - jaxtn.predict(model, [0.25, 0.5, 0.5])
    coefficients = [polynomial.coefficient(model, columns)[0] for columns in ([0], [0, 1], [0, 2], [0, 1, 2])]
    assert np.isclose(np.dot(coefficients, [1, 0.5, 0.5, 0.25]), 2 * slope, atol=1e-3)
    assert np.isclose(slope, 1, atol=0.1)
