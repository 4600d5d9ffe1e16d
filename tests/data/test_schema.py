import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TABLE_X

import jaxtn
from jaxtn.data.schema import Schema, Units, apply_schema, has_shared_units


@pytest.mark.end_to_end
@pytest.mark.unoptimized
def test_density_uses_the_same_units_for_every_dtype():
    x = np.float64(np.float32(TABLE_X * 1000 + 1e7))
    model = jaxtn.init_density(x, max_bond=2)
    assert model.schema == jaxtn.init_density(np.float32(x), max_bond=2).schema
    rows = np.where(np.arange(4) == 1, np.nan, x[:5])
    queries = (
        jaxtn.log_prob,
        jaxtn.impute,
        lambda model, rows: jaxtn.marginals(model, rows).values,
        lambda model, rows: jaxtn.sample(0, model, 3, given=rows[0]),
    )
    for query in queries:
        expected = query(model, rows)
        for convert in (np.float32, jnp.float32):
            np.testing.assert_allclose(query(model, convert(rows)), expected, rtol=1e-6)


@pytest.mark.parametrize("common_value", [np.nan, 1e9])
def test_units_see_variation_outside_the_sampled_rows(common_value):
    x = np.full((500, 1), common_value)
    x[-3:, 0] = 1e9 + np.arange(1, 4)
    encoded = Units.fit(x, indices=np.arange(100)).encode(x, np.float32)
    assert np.diff(encoded[-3:, 0]).tolist() == [1, 1]


def test_each_channel_of_a_series_has_its_own_units():
    x = np.random.default_rng(0).normal(size=(10, 5, 2)) + np.array([1e9, 0])
    units = Units.fit(x, has_shared_units(jaxtn.Series(), x.shape[1:]))
    np.testing.assert_allclose(units.decode(units.encode(x, np.float32)) - x, 0, atol=1e-5)


def test_shifted_rows_from_encode_are_rejected():
    x = TABLE_X + np.array([1e9, 0, 0, 0])
    schema = Schema(x_units=Units.fit(x))
    with pytest.raises(ValueError, match=r"jaxtn\.apply"):
        apply_schema(schema.x_units.encode(x, np.float32), schema, jaxtn.Table(), (4,), "x", np.nan)
