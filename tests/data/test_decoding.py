import datetime

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from oracles import assert_close

import jaxtn
from jaxtn.data.decoding import decode_columns
from jaxtn.data.tables import infer_columns


@pytest.mark.end_to_end
@pytest.mark.unoptimized
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_queries_on_a_mixed_frame_return_its_column_types(frame):
    rng = np.random.default_rng(0)
    town = rng.choice(["Ayr", "Bath"], 600)
    price = np.where(town == "Bath", 500.0, 200.0) + 20 * rng.normal(size=600)
    columns = {"town": town.tolist(), "price": price, "dear": price > 350, "rooms": rng.integers(1, 4, 600)}
    model, _ = jaxtn.fit_density(frame(columns))

    query = frame({"rooms": [2, 2], "price": [510.0, None], "town": [None, "Ayr"], "dear": [True, None]})
    imputed = jaxtn.impute(model, query)
    assert type(imputed) is frame
    assert (list(imputed["town"]), list(imputed["dear"])) == (["Bath", "Ayr"], [True, False])
    assert list(imputed["price"]) == [510, pytest.approx(200, abs=15)]
    rows = jaxtn.sample(jax.random.key(0), model, 200)
    assert np.mean((rows[:, 0] == "Bath") == (rows[:, 1] > 350)) > 0.95
    assert_close(jaxtn.log_prob(model, rows), jax.jit(jaxtn.log_prob)(model, jaxtn.encode(model, rows)))
    known, unseen = jaxtn.log_prob(model, [["Ayr", 200, False, 2], ["Hull", 200, False, 2]])
    assert -20 < unseen - known < -10


@pytest.mark.parametrize(
    "convert_dates",
    [
        lambda days: days,
        lambda days: days.dt.tz_localize("Asia/Tokyo"),
        lambda days: days.dt.date,
        lambda days: days.dt.strftime("%Y-%m-%d"),
    ],
)
@pytest.mark.end_to_end
@pytest.mark.unoptimized
def test_dates_are_decoded_as_dates(convert_dates, tmp_path):
    days = pd.Series(pd.date_range("2020-01-01", periods=366))
    model = jaxtn.init_density(pd.DataFrame({"day": convert_dates(days), "late": days.dt.month > 6}), max_bond=2)
    jaxtn.save(tmp_path / "model", model)
    samples = jaxtn.sample(jax.random.key(0), jaxtn.load(tmp_path / "model"), 200)
    assert np.mean([day.year == 2020 for day in samples[:, 0]]) > 0.9
    assert np.isfinite(jaxtn.log_prob(model, samples)).all()

    incomplete = pd.DataFrame({"day": convert_dates(days[:2].where([True, False])), "late": [False, True]})
    imputed = jaxtn.impute(model, incomplete).day
    assert imputed[0] == incomplete.day[0]
    assert isinstance(imputed[1], type(imputed[0]))
    assert 5 <= pd.Timestamp(imputed[1]).month <= 8


@pytest.mark.parametrize(
    ("table", "dtype"),
    [
        ({"a": [1], "b": [2]}, np.int64),
        ({"a": [1], "b": [2.5]}, np.float64),
        ({"a": [True], "b": [False]}, bool),
        ({"a": [1], "b": [True], "c": ["007"], "d": [datetime.timedelta(2)]}, object),
    ],
)
def test_decoded_rows_have_the_common_dtype(table, dtype):
    decoded = decode_columns(*infer_columns(table))
    assert decoded.dtype == dtype
    assert decoded[0].tolist() == [cells[0] for cells in table.values()]


def test_sample_takes_a_partial_dictionary_and_returns_a_frame(tmp_path):
    x = pd.DataFrame({"shop": pd.Categorical([5, 9] * 20), "bin": pd.cut(range(40), 2), "age": range(40)})
    jaxtn.save(tmp_path / "model", jaxtn.init_density(x, max_bond=2))
    model = jaxtn.load(tmp_path / "model")
    frame = jaxtn.sample(0, model, 8, given={"Shop": 9}, as_frame=True)
    pd.testing.assert_series_equal(frame.dtypes, x.dtypes)
    assert frame.shop.tolist() == [9] * 8
    with pytest.raises(ValueError, match="'shop' of given holds 7"):
        jaxtn.sample(0, model, 8, given={"shop": 7})
    with pytest.raises(ValueError, match=r"unknown columns \['store'\]"):
        jaxtn.sample(0, model, 8, given={"store": 5})
