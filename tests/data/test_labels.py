import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from oracles import compute_error_rate

import jaxtn
from jaxtn.data.labels import find_class_indices, read_labels


@pytest.mark.end_to_end
def test_string_labels_on_sorted_rows(digits):
    x, y, x_test, y_test = digits
    names = np.array(["nil", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"])
    order = np.argsort(y)
    model, _ = jaxtn.fit_classifier(x[order], names[y[order]].tolist(), max_bond=8)
    assert model.classes == tuple(sorted(names))
    assert compute_error_rate(model, x_test, names[y_test]) < 0.035
    assert jaxtn.predict(model, x_test[0]) == names[y_test[0]]


@pytest.mark.parametrize("convert", [lambda array: array, lambda array: pa.table({"y": array})])
def test_null_in_an_arrow_dictionary_is_no_class(convert):
    with pytest.raises(ValueError, match="no label in row 1"):
        read_labels(convert(pa.array(["a", None, "b"]).dictionary_encode()))


def test_categorical_labels_keep_their_values():
    assert read_labels(pd.Categorical([3, 1])).tolist() == [3, 1]
    assert read_labels(pd.cut([1, 9], [0, 5, 10])).tolist() == ["(0, 5]", "(5, 10]"]


def test_labels_match_classes_across_letter_case():
    assert find_class_indices(np.array(["YES ", "no"]), ("no", "yes")).tolist() == [1, 0]
