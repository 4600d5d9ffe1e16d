import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from jaxtn.data.tables import encode_table, infer_columns

DAY = 86_400
NAN = np.nan


def infer_one_column(cells):
    numbers, (column,) = infer_columns({"field": cells})
    return numbers[:, 0], column


@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        (pd.Categorical([10, 9, None]), "category", [1, 0, NAN]),
        (pd.Categorical([0.5, 0.25]), "category", [1, 0]),
        (pd.Categorical([True, False]), "category", [1, 0]),
        (pd.Categorical(["low", "high"], ["low", "medium", "high"], ordered=True), "category", [0, 1]),
        (pd.cut([9, 1, NAN], [0, 5, 10]), "category", [1, 0, NAN]),
        (pd.arrays.IntervalArray.from_breaks([0, 1, 2]), "category", [0, 1]),
        (pl.Series(["b", None, "a"], dtype=pl.Enum(["b", "a"])), "category", [0, NAN, 1]),
        (pl.Series([b"b", b"a"]), "category", [1, 0]),
        (pa.DictionaryArray.from_arrays([0, 1, 2], [7, None, 3]), "category", [1, NAN, 0]),
        (pd.Series([7, 3], dtype=pd.ArrowDtype(pa.dictionary(pa.int8(), pa.int64()))), "category", [1, 0]),
        (["02100", "10001"], "category", [0, 1]),
        (["a", "A", "#N/A"], "category", [1, 0, NAN]),
        (["1.2.3", "1.2.10"], "category", [1, 0]),
        (["1", "2", "3+"], "category", [0, 1, 2]),
        (["EU", "NA"], "category", [0, 1]),
        ([" male", " NA"], "category", [0, NAN]),
        (["\u00e9", "e\u0301"], "category", [0, 0]),
        (["1_2", "2_1"], "category", [0, 1]),
        (np.array([2**60, 2**60 + 1]), "category", [0, 1]),
        (pl.Series([2**60, 2**60 + 1, None]), "category", [0, 1, NAN]),
        (pd.array([1, None], "Int8"), "integer", [1, NAN]),
        (pd.array([1, None], "int64[pyarrow]"), "integer", [1, NAN]),
        (pl.Series([1, None], dtype=pl.Int128), "integer", [1, NAN]),
        (pd.arrays.SparseArray([0, 3]), "integer", [0, 3]),
        (["1", "#DIV/0!", " 2.5"], "float", [1, NAN, 2.5]),
        (pl.Series([decimal.Decimal("1.5"), None]), "float", [1.5, NAN]),
        (pl.Series([1.5, None], dtype=pl.Object), "float", [1.5, NAN]),
        ([decimal.Decimal("1.5"), pd.NA], "float", [1.5, NAN]),
        (pd.array([True, None]), "boolean", [1, NAN]),
        (["TRUE", "false"], "boolean", [1, 0]),
        (pd.PeriodIndex(["1970-02", None], freq="M"), "datetime", [31 * DAY, NAN]),
        (pd.DatetimeIndex(["1970-01-02 09:00", None], tz="Asia/Tokyo"), "datetime", [DAY, NAN]),
        (pd.array([datetime.date(1970, 1, 2), None], "date32[pyarrow]"), "date", [DAY, NAN]),
        (pd.to_timedelta([2, None], "D"), "duration", [2 * DAY, NAN]),
        (pl.Series([datetime.time(1, 30), None]), "time", [5400, NAN]),
        (["1:30 PM", "00:01"], "time", [48_600, 60]),
        (["1970/1/2", "1970-01-03", "n/a"], "date", [DAY, 2 * DAY, NAN]),
        (["02/01/1970", "13/01/1970"], "date", [DAY, 12 * DAY]),
        (["1/2/70", "1/13/70"], "date", [DAY, 12 * DAY]),
        (["2-Jan-70", "January 3rd, 1970", "Sun, 4 Jan 1970", "05JAN1970"], "date", np.arange(1, 5) * DAY),
        (["1970-02", "Mar 1970", "1970Q2"], "date", [31 * DAY, 59 * DAY, 90 * DAY]),
        (["13.01.1970 01:00 +01:00"], "datetime", [12 * DAY]),
        (pl.Series([None, None]), "empty", [NAN, NAN]),
    ],
)
def test_kind_and_numbers_follow_the_cells(cells, kind, expected):
    numbers, column = infer_one_column(cells)
    assert column.kind == kind
    np.testing.assert_array_equal(numbers, expected)
    np.testing.assert_array_equal(encode_table({"field": cells}, (column,), "x", -1)[:, 0], expected)


@pytest.mark.parametrize(
    "cells",
    [
        ["01/02/2020", "03/04/2020"],
        ["13/01/2020", "01/13/2020"],
        ["2020-01-01", "2020-01-02", "2020-02-31"],
        ["Mar-21", "Apr-21"],
        ["3. März 2021", "4. März 2021"],
        ["1,5", "2"],
        ["1,234", "987"],
        ["1.234,5", "1 234,5"],
        ["$5", "$10"],
        ["5 %", "10 %"],
        [f"{size} mm" for size in range(30)],
        [*map(str, range(30)), "unknown"],
        [1j, 2j],
        [object(), object()],
        pd.Series([np.zeros(2), np.zeros(2)]),
        pl.Series([[1], [2]]),
        pl.Series([{"a": 1}, {"a": 2}]),
        pd.Series([[1], [2]], dtype=pd.ArrowDtype(pa.list_(pa.int64()))),
    ],
)
def test_ambiguous_or_unsupported_cells_raise_an_error_that_names_the_column(cells):
    with pytest.raises(ValueError, match="Column 'field' of x"):
        infer_one_column(cells)


def test_every_category_is_kept():
    numbers, column = infer_one_column([f"d{index:04d}" for index in range(3000)])
    assert len(column.categories) == 3000
    np.testing.assert_array_equal(numbers, np.arange(3000))
