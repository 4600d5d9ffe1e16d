import jax
import numpy as np
import pandas as pd
import pytest
from oracles import assert_close, compute_error_rate

import jaxtn
from jaxtn.data import schema
from jaxtn.data.series import pad_series


def infer_series(x, **fields):
    x, layout, _ = schema.infer_schema(x, jaxtn.Series(**fields), allow_resampling=True)
    return x, layout.with_defaults(len(x), x.shape[1:])


def read_series(x, layout, shape):
    return schema.apply_schema(x, schema.Schema(), layout, shape, "x", np.nan)


def make_sines(periods, lengths):
    rng = np.random.default_rng(0)
    return [
        np.sin(2 * np.pi * np.arange(length) / period + rng.uniform(0, 7)) + 0.1 * rng.normal(size=length)
        for period, length in zip(periods, lengths, strict=True)
    ]


@pytest.mark.parametrize("window", [None, 4])
def test_last_site_holds_the_duration(window):
    x, layout = infer_series([np.ones(length) for length in (10, 20, 40)], window=window)
    assert layout.samples_to_sites(x)[-1].tolist() == [10, 20, 40]


def test_series_of_one_length_keep_one_site_for_each_value():
    x = np.random.default_rng(0).normal(size=(5, 6, 2))
    array, layout = infer_series(x)
    assert np.shares_memory(array, x)
    np.testing.assert_array_equal(layout.samples_to_sites(array).T, x.reshape(5, -1))


@pytest.mark.parametrize("padded_length", [30, 50])
@pytest.mark.parametrize("convert", [np.asarray, list])
def test_trailing_nan_is_padding(padded_length, convert):
    series = make_sines([5] * 3, [10, 20, 30])
    padded = convert(pad_series(series, padded_length))
    expected, layout = infer_series(series)
    x, padded_layout = infer_series(padded)
    assert padded_layout == layout
    np.testing.assert_array_equal(x, expected)
    np.testing.assert_array_equal(read_series(padded, layout, (30,)), expected)


def test_density_keeps_trailing_nan():
    x = pad_series(make_sines([5] * 2, [4, 6]), 8)
    array, layout, _ = schema.infer_schema(x, jaxtn.Series(), allow_resampling=False)
    np.testing.assert_array_equal(layout.samples_to_sites(array).T, x)


@pytest.mark.parametrize("periods", [(3, 4), (5, 10)])
@pytest.mark.parametrize("length_range", [(1000, 1001), (20, 90), (40, 900)])
def test_a_site_separates_frequencies_also_in_longer_series(periods, length_range):
    x, layout = infer_series(make_sines(periods * 10, np.random.default_rng(1).integers(*length_range, 20)))
    longer = read_series(make_sines(periods, [3 * x.shape[1]] * 2), layout, x.shape[1:])
    sites = layout.samples_to_sites(np.concatenate([x, longer]))
    assert (sites[:, ::2].min(1) > sites[:, 1::2].max(1)).sum() >= 4


def test_one_long_series_does_not_set_the_padded_length():
    x, _ = infer_series([np.ones(10)] * 999 + [np.ones(10_010)])
    assert x.shape == (1000, 320)


def test_order_permutes_the_values_only():
    x, layout = infer_series([np.arange(3.0), np.arange(3.0), np.arange(5.0)], order=[2, 1, 0])
    assert layout.samples_to_sites(x)[[0, 1, 2, -1], 0].tolist() == [2, 1, 0, 3]


def test_one_series_may_have_any_length():
    assert read_series(np.ones((5, 1)), jaxtn.Series(length=8), (8, 1)).shape == (8, 1)
    assert read_series(np.ones(12), jaxtn.Series(length=8), (8,)).shape == (8,)


@pytest.mark.parametrize(
    ("actual_shape", "shape", "message"),
    [((8, 1), (8,), "ravel"), ((8, 3), (8,), r"x\.T"), ((3, 8), (8, 3), "moveaxis"), ((5, 3, 8), (8, 3), "moveaxis")],
)
def test_transposed_series_are_rejected_at_prediction(actual_shape, shape, message):
    with pytest.raises(ValueError, match=message):
        read_series(np.ones(actual_shape), jaxtn.Series(length=8), shape)


def test_channels_first_series_are_rejected_unless_length_is_given():
    with pytest.raises(ValueError, match="swapaxes"):
        infer_series(np.ones((5, 3, 40)))
    assert infer_series(np.ones((5, 3, 40)), length=3)[0].shape == (5, 3, 40)


@pytest.mark.end_to_end
def test_all_prediction_paths_agree_for_series_of_different_lengths(tmp_path):
    y = np.arange(120) % 2
    series = make_sines(3 + y, np.random.default_rng(1).integers(30, 400, 120))
    model, _ = jaxtn.fit_classifier(series[:60], y[:60], layout=jaxtn.Series())
    assert compute_error_rate(model, series[60:], y[60:]) < 0.03
    expected = jaxtn.predict_proba(model, series)
    encoded = jaxtn.encode(model, series)
    jaxtn.save(tmp_path / "model.npz", model)
    assert_close(jaxtn.predict_proba(jaxtn.load(tmp_path / "model.npz"), pad_series(series, 500)), expected)
    assert_close(jaxtn.predict_proba(model, encoded), expected)
    assert_close(jax.nn.softmax(jaxtn.apply(model, encoded)), expected)
    assert_close(jax.jit(jaxtn.predict_proba)(model, encoded), expected)


@pytest.mark.end_to_end
def test_frame_of_padded_series_equals_the_list():
    series = make_sines([3, 4] * 10, [6, 7, 8, 9] * 5)
    frame = pd.DataFrame(pad_series(series, 12)).add_prefix("t")
    model = jaxtn.init_classifier(frame, np.arange(20) % 2, layout=jaxtn.Series())
    np.testing.assert_array_equal(jaxtn.encode(model, frame), jaxtn.encode(model, series))
