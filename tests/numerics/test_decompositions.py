import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import assert_close
from scipy.linalg import block_diag

import jaxtn
from jaxtn.numerics import decompositions

split_matrix = jax.jit(jaxtn.truncated_split, static_argnums=1)


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(st.integers(0, 1000), st.integers(1, 6), st.booleans())
def test_reported_truncation_error_matches_the_residual(seed, bond, weighted):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(12, 10)).astype(np.float32)
    metrics = tuple(
        decompositions.create_damped_metric(jnp.asarray(np.cov(rng.normal(size=(k, 30)))), 0.01) for k in matrix.shape
    )
    left, right = (np.float64(m.cholesky_factor) if weighted else np.eye(len(m.cholesky_factor)) for m in metrics)
    result = split_matrix(matrix, 6, max_bond=bond, metrics=metrics if weighted else None)

    squares = np.linalg.svd(left.T @ matrix @ right, compute_uv=False) ** 2
    residual = matrix - np.float64(result.outer) @ np.float64(result.inner)
    discarded_fraction = np.sum((left.T @ residual @ right) ** 2) / squares.sum()
    assert result.bond == bond
    assert result.truncation_error == pytest.approx(float(discarded_fraction), rel=1e-3)
    assert float(discarded_fraction) == pytest.approx(squares[bond:].sum() / squares.sum(), rel=1e-3)
    assert_close(np.float64(result.inner) @ np.float64(result.inner).T, np.diag(np.arange(6) < bond))


def test_cutoff_sets_the_bond_and_padding_stays_zero():
    matrix = np.pad(np.diag([1, 0.1, 0.01, 0.001]).astype(np.float32), [(1, 3), (2, 2)])
    for cutoff, bond in [(0.0, 4), (1e-5, 3), (1e-3, 2), (0.1, 1)]:
        result = split_matrix(matrix, 6, cutoff=cutoff)
        assert result.bond == bond == np.any(result.inner, 1).sum() == np.any(result.outer, 0).sum()
        assert not np.any(result.inner[:, :2])


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_non_finite_matrix_is_flagged(value):
    assert split_matrix(jnp.eye(8).at[1, 2].set(value), 4).failed


@pytest.mark.parametrize("size", [5, 40, 96])
def test_metric_inverts_the_damped_gram_matrix(size):
    gram = np.cov(np.random.default_rng(0).normal(size=(size, size // 2 + 1)))
    expected = np.linalg.inv(gram / np.diag(gram).mean() + 0.01 * np.eye(size))
    assert_close(jax.jit(decompositions.create_damped_metric)(gram, 0.01).compute_inverse(), expected, 1e-3)


def test_block_diagonal_metric_gives_the_split_of_the_dense_one():
    rng = np.random.default_rng(0)
    matrix = np.float32(rng.normal(size=(6, 12)))
    row_gram = np.float32(np.cov(rng.normal(size=(6, 30))))
    blocks = np.float32([scale * np.cov(rng.normal(size=(3, 8))) for scale in (1, 0.1, 5, 2)])

    @jax.jit
    def split_in_metric(column_gram):
        metrics = tuple(decompositions.create_damped_metric(gram, 0.01) for gram in (row_gram, column_gram))
        split = jaxtn.truncated_split(matrix, 4, max_bond=2, metrics=metrics, widen=True)
        return split.outer @ split.inner, split.inner.T @ split.inner, split.truncation_error

    for actual, expected in zip(split_in_metric(blocks), split_in_metric(block_diag(*blocks)), strict=True):
        assert_close(actual, expected, 1e-3)
