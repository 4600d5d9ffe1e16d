"""Data and settings that several test files use. Equal shapes let tests share compiled programs."""

import functools

import numpy as np
import pytest
import saved_models
from hypothesis import settings
from hypothesis import strategies as st

import jaxtn

SPIN_X = np.random.default_rng(0).random((20, 5))
SHORT_X = np.random.default_rng(0).random((40, 5))
SHORT_Y = np.arange(40) % 2
FIXED_RIDGE_SETTINGS = {"max_bond": 8, "ridge": 0.01, "holdout": 0}
LONG_X = np.random.default_rng(0).random((2100, 4), np.float32)
LONG_Y = np.int32(LONG_X[:, 0] > 0.5)
fit_table = functools.partial(jaxtn.fit_classifier, max_bond=2, holdout=0)
NARROW_X = np.random.default_rng(0).random((100, 3), np.float32)
NORMAL_X, NORMAL_X_TEST = np.random.default_rng(0).normal(size=(2, 400, 4))
property_settings = settings(derandomize=True, deadline=None, max_examples=15, database=None)
RANDOM_GENERATORS = st.integers(0, 2**32 - 1).map(np.random.default_rng)
MODEL_NAMES = [f"{task}-{network}" for task, network in saved_models.TASK_NETWORK_PAIRS]
TABLE_X = np.random.default_rng(0).random((120, 4), np.float32)
TABLE_Y = np.int32(TABLE_X[:, 0] > 0.5)
fit_table_classifier = functools.partial(jaxtn.fit_classifier, TABLE_X, TABLE_Y)


def make_bond_problem(rng, row_count, bond=3, label_count=2, is_center=False):
    """Inputs, and the design matrix `(l, n, row, column)` that they represent."""
    outer = np.float32(rng.normal(size=(2 * bond, row_count)))
    side = np.float32(rng.normal(size=(2, row_count)))
    labeled = np.float32(rng.normal(size=(bond, label_count, row_count)))
    if is_center:
        design = np.einsum("an,lk,jn->lnakj", outer, np.eye(label_count), labeled[:, 0])
        return jaxtn.CentreInputs(outer, labeled[:, 0]), design.reshape(label_count, row_count, 2 * bond, -1)
    design = np.einsum("an,sn,iln->lnasi", outer, side, np.float64(labeled))
    return jaxtn.BondInputs(outer, side, labeled), design.reshape(label_count, row_count, 2 * bond, -1)


def make_markov_rows(rng, row_count):
    """Nine discrete columns from a Markov chain of bits, and labels that are a noisy copy of column 3."""
    bits = np.cumsum(rng.random((row_count, 9)) < 0.25, 1) % 2
    bits[:, 1] = np.array([-1, 3, 7])[bits[:, 0] + bits[:, 5]]
    is_flipped = rng.random(row_count) < 0.1
    return np.float32(bits), np.array(["a", "b"])[bits[:, 3] ^ is_flipped]


def compute_target(x):
    return x[:, 0] - 0.5 * x[:, 1]


def mark_end_to_end(*values, id=None):
    """A case of `pytest.mark.parametrize` that only the end-to-end suite runs."""
    return pytest.param(*values, id=id, marks=pytest.mark.end_to_end)
