import numpy as np
import pandas as pd
import pytest

from jaxtn.data.tables import encode_table, infer_columns


def encode_cells(training_cells, cells):
    return encode_table({"field": cells}, infer_columns({"field": training_cells})[1], "x", -1)[:, 0]


@pytest.mark.parametrize(
    ("training_cells", "cells", "expected"),
    [
        (["Ayr", "Bath"], [" BATH ", b"ayr", "Cork", None, "#N/A"], [1, 0, -1, np.nan, np.nan]),
        (["AB", "ab"], ["ab", "AB", "Ab"], [1, 0, -1]),
        (["02100", "10001"], np.array([10001, 2100, 5]), [1, 0, -1]),
        (pd.Categorical([2**60, 2**60 + 1]), pd.array([2**60 + 1, None]), [1, np.nan]),
        (pd.Categorical([1, 2]), ["2", "1.0"], [1, 0]),
        (["13/01/1970"], ["02/01/1970", "1970-01-02"], [86_400, 86_400]),
        (["01/13/1970"], ["02/01/1970"], [31 * 86_400]),
        ([None, None], ["text", [1]], [np.nan, np.nan]),
    ],
)
def test_new_cells_are_encoded_as_in_training(training_cells, cells, expected):
    np.testing.assert_array_equal(encode_cells(training_cells, cells), expected)


@pytest.mark.parametrize(
    ("training_cells", "cells"),
    [
        (["007", "07"], [7]),
        (["13/01/1970"], ["01/13/1970"]),
        (["2020-01-01"], ["01/02/2020"]),
        (["2020-01-01"], np.array([43_831])),
    ],
)
def test_ambiguous_new_cells_raise_an_error_that_names_the_column(training_cells, cells):
    with pytest.raises(ValueError, match="Column 'field' of x"):
        encode_cells(training_cells, cells)
