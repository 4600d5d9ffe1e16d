import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from jaxtn.data.tables import encode_table, infer_columns

COLUMNS = infer_columns({"town": ["Ayr", "Bath"], "age": [1, 2], "note": [None, None]})[1]
REORDERED = {"extra": [0.5, 0.5], " AGE": [30, 40], "Town": ["Bath", "Ayr"]}
FRAME = pd.DataFrame(REORDERED)
EXPECTED = np.array([[1, 30, np.nan], [0, 40, np.nan]])


@pytest.mark.parametrize(
    "table",
    [
        REORDERED,
        FRAME,
        FRAME.to_dict(),
        FRAME.to_dict("records"),
        FRAME.to_records(),
        [FRAME.iloc[0], FRAME.iloc[1]],
        pl.LazyFrame(REORDERED),
        pa.table(REORDERED),
        pa.record_batch(REORDERED),
    ],
)
def test_tables_are_matched_by_name(table):
    np.testing.assert_array_equal(encode_table(table, COLUMNS, "x"), EXPECTED)


@pytest.mark.parametrize("row", [FRAME.iloc[0], FRAME.iloc[0].to_dict(), FRAME.to_records()[0], ["Bath", 30, "text"]])
def test_one_row_has_no_batch_axis(row):
    np.testing.assert_array_equal(encode_table(row, COLUMNS, "x"), EXPECTED[0], strict=True)


def test_names_that_differ_only_in_case_stay_distinct():
    columns = infer_columns({"ab": [1], "AB": [2]})[1]
    assert encode_table({"AB": 2, "ab": 1}, columns, "x").tolist() == [1, 2]
    with pytest.raises(ValueError, match="ambiguous"):
        encode_table({"Ab": 2, "aB": 1}, columns, "x")


@pytest.mark.parametrize("table", [pd.DataFrame([[1, 2]], columns=["a", "a"]), pa.table([[1], [2]], ["a", "a"])])
def test_duplicate_names_are_reported(table):
    with pytest.raises(ValueError, match=r"duplicate column names \['a'\]"):
        infer_columns(table)


def test_float_array_must_hold_categories_and_not_codes():
    columns = infer_columns({"shop": pd.Categorical([10, 20])})[1]
    assert encode_table(np.array([[20.0]]), columns, "x").tolist() == [[1]]
    with pytest.raises(ValueError, match="unencoded"):
        encode_table(np.array([[1.0]]), columns, "x")


def test_file_read_with_the_wrong_separator_is_reported():
    with pytest.raises(ValueError, match="all contain ';'"):
        infer_columns({"town;age": ["Ayr;30", "Bath;40"]})
