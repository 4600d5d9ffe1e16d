import numpy as np
import pandas as pd
import pytest
from oracles import compute_error_rate

import jaxtn
from jaxtn.data.series import pad_series
from jaxtn.training.loaders import BatchSource
from jaxtn.training.streaming import holds_batches

X = np.arange(6.0).reshape(3, 2)
Y = np.array([1, 0, 1])


def read_batches(*batches, requires_y=True):
    return list(BatchSource.from_loader(batches, None, None, requires_y=requires_y))


@pytest.mark.parametrize(
    "batch",
    [
        {"image": X, "label": Y, "id": np.arange(3)},
        {"pixel_values": X.tolist(), "labels": Y.tolist(), "mask": X * 0},
        {"spectrum": X, "target": Y, "file_name": ["a", "b", "c"]},
        {"features": {"a": X[:, 0], "b": X[:, 1]}, "label": Y},
        (pd.DataFrame(X), Y),
    ],
)
def test_roles_are_found_by_key(batch):
    (result,) = read_batches(batch)
    np.testing.assert_array_equal(result.x, X)
    np.testing.assert_array_equal(result.y, Y)


def test_dictionary_may_hold_weights():
    assert read_batches({"X": X, "y": Y, "weights": [1, 2, 3]})[0].weights.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "batch",
    [{"left": X, "right": X, "label": Y}, {"image": X, "id": Y}, {"x": X, "label": Y, "target": Y}, {"a": Y, "y": Y}],
)
def test_ambiguous_roles_are_rejected(batch):
    with pytest.raises(ValueError, match="the keys 'x', 'y'"):
        read_batches(batch)


def test_columns_are_matched_by_name():
    first, second = read_batches({"a": X[:, 0], "b": X[:, 1]}, {"b": X[:, 1], "a": X[:, 0]}, requires_y=False)
    np.testing.assert_array_equal(first.x, second.x)
    with pytest.raises(ValueError, match=r"lacks the columns \['b'\]"):
        read_batches(({"a": Y, "b": Y}, Y), ({"a": Y}, Y))
    with pytest.raises(ValueError, match="Column 'town'"):
        read_batches(({"town": ["a", "b", "c"]}, Y))


def test_tables_are_not_sources_of_batches():
    assert not holds_batches({"a": Y})
    assert not holds_batches([{"a": 1.0, "b": "text"}])
    assert holds_batches([{"image": X}])


@pytest.mark.end_to_end
def test_model_from_column_batches_matches_a_frame_by_name():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 2)), columns=["a", "b"])
    y = (frame.a > 0).to_numpy()
    batches = [{"x": frame[start : start + 50], "y": y[start : start + 50]} for start in range(0, 400, 50)]
    model, _ = jaxtn.fit_classifier(batches, max_bond=2)
    assert compute_error_rate(model, frame[["b", "a"]], y) < 0.05


@pytest.mark.end_to_end
@pytest.mark.parametrize("collate", [pad_series, list])
def test_batches_of_series_may_differ_in_length(collate):
    rng = np.random.default_rng(0)
    y = np.arange(200) % 2
    series = [rng.normal(size=rng.integers(5, 10) + 8 * label) for label in y]
    batches = [(collate(series[start : start + 4]), y[start : start + 4]) for start in range(0, 200, 4)]
    model, _ = jaxtn.fit_classifier(batches, layout=jaxtn.Series(), max_bond=2)
    assert compute_error_rate(model, series, y) < 0.03
