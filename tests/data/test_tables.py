import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from oracles import assert_close, assert_same
from sklearn.metrics import r2_score

import jaxtn


@pytest.fixture(scope="module")
def customer_table():
    rng = np.random.default_rng(4)
    columns = {
        "town": rng.choice(["Ayr", "Bath", "Cork"], 400).tolist(),
        "member": (rng.random(400) < 0.5).tolist(),
        "joined": [datetime.date(2020, 1, 1) + datetime.timedelta(int(day)) for day in rng.integers(1000, size=400)],
        "age": rng.integers(18, 80, 400).tolist(),
    }
    frame = pd.DataFrame(columns)
    y = 3.0 * (frame.town == "Bath") * frame.member + (frame.joined.map(datetime.date.toordinal) - 737_500) / 300
    return columns, frame, y, jaxtn.fit_regressor(frame, y)[0]


def test_all_table_formats_give_the_same_predictions(customer_table, tmp_path):
    columns, frame, y, model = customer_table
    expected = jaxtn.predict(model, frame)
    assert r2_score(y, expected) > 0.99
    for form in (
        frame[frame.columns[::-1]].assign(extra="ignored"),
        frame.astype({"town": "category", "age": "Int64", "member": "boolean", "joined": "datetime64[ns]"}),
        frame.astype(str).assign(town=" " + frame.town),
        frame.to_numpy(),
        pl.DataFrame(columns),
        pl.DataFrame(columns).cast({"town": pl.Categorical}),
    ):
        np.testing.assert_array_equal(jaxtn.predict(model, form), expected)
    assert_same(jaxtn.fit_regressor(pl.DataFrame(columns), y.tolist())[0].network, model.network)
    assert_close(jaxtn.apply(model, jaxtn.encode(model, frame))[:, 0], expected)
    jaxtn.save(tmp_path / "m", model)
    assert_same(jaxtn.load(tmp_path / "m"), model)


def test_all_forms_of_a_missing_category_agree_and_errors_name_the_column(customer_table):
    _, frame, _, model = customer_table
    expected = jaxtn.predict(model, frame.assign(town=None))
    for missing_value in ("", pd.NA, np.nan):
        np.testing.assert_array_equal(jaxtn.predict(model, frame.assign(town=missing_value)), expected)
    with pytest.raises(ValueError, match=r"lacks the columns \['age'\]"):
        jaxtn.predict(model, frame.drop(columns="age"))
    with pytest.raises(ValueError, match=r"'age'.*'1,5'"):
        jaxtn.predict(model, frame.assign(age="1,5"))
