import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from jaxtn.data.filling import fill_missing_cells
from jaxtn.data.frame_output import create_frame
from jaxtn.data.tables import encode_table, infer_columns

TIMESTAMPS = pd.to_datetime(["2020-01-01", "2020-03-01"])
PANDAS_FRAME = pd.DataFrame(
    {
        "count": pd.array([1, 2], "Int8"),
        "arrow_count": pd.array([1, 2], "int32[pyarrow]"),
        "size": np.float32([0.5, 1.5]),
        "flag": pd.array([True, False]),
        "code": ["007", "010"],
        "shop": pd.Categorical([5, 9]),
        "level": pd.Categorical(["low", "high"], ["low", "high"], ordered=True),
        "bin": pd.cut([1, 9], [0, 5, 10]),
        "month": TIMESTAMPS.to_period("M"),
        "timestamp": TIMESTAMPS.as_unit("ns"),
        "local": TIMESTAMPS.tz_localize("Asia/Tokyo"),
        "duration": pd.to_timedelta([1, 2], "h"),
        "day": TIMESTAMPS.date,
        "time": [datetime.time(1), datetime.time(2, 30)],
    }
)
POLARS_FRAME = pl.DataFrame(
    {
        "count": pl.Series([1, 2], dtype=pl.UInt8),
        "size": pl.Series([0.5, 1.5], dtype=pl.Float32),
        "flag": [True, False],
        "code": ["007", "010"],
        "town": pl.Series(["Ayr", "Bath"], dtype=pl.Categorical),
        "level": pl.Series(["low", "high"], dtype=pl.Enum(["low", "high"])),
        "local": pl.Series(list(TIMESTAMPS.to_pydatetime())).dt.replace_time_zone("Asia/Tokyo"),
        "day": list(TIMESTAMPS.date),
        "duration": [datetime.timedelta(1), datetime.timedelta(2)],
        "time": [datetime.time(1), datetime.time(2, 30)],
    }
)


def fill_from_training_rows(training_table, query):
    numbers, columns = infer_columns(training_table)
    encoded = encode_table(query, columns, "x")
    return fill_missing_cells(query, numbers[-1] if encoded.ndim == 1 else numbers, np.isnan(encoded), columns)


def test_pandas_frame_keeps_its_dtypes_and_index():
    expected = PANDAS_FRAME.assign(
        text_date=["13/01/2020", "01/02/2020"],
        price=[decimal.Decimal("1.5"), decimal.Decimal("2.5")],
        sparse=pd.arrays.SparseArray([1.0, 2.0]),
    ).set_axis(["a", "b"])
    query = expected.iloc[:1].reindex(expected.index)
    pd.testing.assert_frame_equal(fill_from_training_rows(expected, query), expected)
    assert query.iloc[1].isna().all()


def test_polars_and_arrow_frames_keep_their_dtypes():
    expected = POLARS_FRAME.with_columns(price=pl.Series([decimal.Decimal("1.5"), decimal.Decimal("2.5")]))
    query = pl.concat([expected[:1], expected.clear(1)])
    filled = fill_from_training_rows(expected, query)
    assert (filled.schema, filled.rows()) == (expected.schema, expected.rows())
    for table in (query.to_arrow(), query.rechunk().to_arrow().to_batches()[0]):
        filled = fill_from_training_rows(expected.to_arrow(), table)
        assert type(filled) is type(table)
        assert (filled.schema, filled.to_pylist()) == (table.schema, expected.to_dicts())


@pytest.mark.parametrize("missing_value", [None, np.nan])
def test_columns_without_cells_get_the_training_dtypes(missing_value):
    expected = PANDAS_FRAME.drop(columns=["count", "arrow_count", "size"])
    query = pd.DataFrame({name: [missing_value] * 2 for name in expected})
    pd.testing.assert_frame_equal(fill_from_training_rows(expected, query), expected)


def test_placeholder_arrays_get_the_training_types():
    filled = fill_from_training_rows(PANDAS_FRAME[["day"]], {"day": np.full(2, np.nan)})
    assert filled["day"].tolist() == PANDAS_FRAME.day.tolist()
    expected = PANDAS_FRAME[["duration"]]
    pd.testing.assert_frame_equal(fill_from_training_rows(expected, pd.DataFrame({"duration": [pd.NaT] * 2})), expected)


def test_rows_keep_their_container():
    table = {"town": ["Ayr", "Bath"], "age": [1, 2], "note": [None, None]}
    row = {"AGE": None, "town": None, "note": "text"}
    expected = {"AGE": 2, "town": "Bath", "note": "text"}
    assert fill_from_training_rows(table, row) == expected
    assert fill_from_training_rows(table, pd.Series(row)).to_dict() == expected
    assert fill_from_training_rows(table, [row, row])[1] == expected
    assert fill_from_training_rows(table, [None, 1, "text"]).tolist() == ["Bath", 1, "text"]
    records = pd.DataFrame({"age": [1, np.nan], "town": ["Ayr", None]}).to_records(index=False)
    assert fill_from_training_rows(table, records).tolist() == [(1, "Ayr"), (2, "Bath")]


def test_imputed_integers_are_rounded_and_fit_their_dtype():
    query = pl.DataFrame({"count": pl.Series([None, None], dtype=pl.UInt8)})
    columns = infer_columns({"count": [1, 2]})[1]
    filled = fill_missing_cells(query, np.array([[1.7], [300]]), np.ones((2, 1), bool), columns)
    assert filled["count"].to_list() == [2, 255]


def test_created_frame_equals_the_training_frame():
    pd.testing.assert_frame_equal(create_frame(*infer_columns(PANDAS_FRAME)), PANDAS_FRAME)
    frame = create_frame(*infer_columns(POLARS_FRAME))
    assert (frame.schema, frame.rows()) == (POLARS_FRAME.schema, POLARS_FRAME.rows())
    table = create_frame(*infer_columns(POLARS_FRAME.to_arrow()))
    assert isinstance(table, pa.Table)
    assert table.to_pylist() == POLARS_FRAME.to_dicts()
