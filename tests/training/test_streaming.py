import itertools

import numpy as np
import pytest
from helpers import TABLE_X, TABLE_Y
from oracles import assert_close, compute_error_rate

import jaxtn
from jaxtn.training import streaming
from jaxtn.training.loaders import BatchSource


def split_into_batches(x, y, size=100):
    return [(x[k : k + size], y[k : k + size]) for k in range(0, len(x), size)]


def test_sorted_batch_source_trains_by_epochs(digits):
    x, y, *test_data = digits
    model, history = jaxtn.fit_classifier(
        split_into_batches(x[np.argsort(y)], np.sort(y).astype(str)), max_bond=8, epochs=20
    )
    assert history.settings.sweeps == 0
    assert compute_error_rate(model, test_data[0], test_data[1].astype(str)) < 0.04


def test_source_longer_than_the_shuffle_window(digits, monkeypatch):
    monkeypatch.setattr(streaming, "_WINDOW_VALUES", 64 * 300)
    x, y, *test_data = digits
    assert (
        compute_error_rate(jaxtn.fit_classifier(split_into_batches(x, y), max_bond=8, epochs=20)[0], *test_data) < 0.04
    )
    with pytest.raises(ValueError, match="sorted by y"):
        jaxtn.fit_classifier(split_into_batches(x[np.argsort(y)], np.sort(y)))


def test_unsupported_sources_are_rejected(digits):
    with pytest.raises(ValueError, match="only once"):
        jaxtn.fit_classifier(iter(split_into_batches(*digits[:2])))
    with pytest.raises(ValueError, match="sweeps need all rows"):
        jaxtn.fit_classifier(split_into_batches(*digits[:2]), sweeps=1)


class ShuffledSource:
    def __init__(self, x, y, noise=0.0):
        self.rows = x, y
        self.noise = noise
        self.rng = np.random.default_rng()

    def __iter__(self):
        x, y = self.rows
        order = self.rng.permutation(len(x))
        return iter(split_into_batches(x[order] + self.noise * self.rng.normal(size=x.shape), y[order], 30))


def test_a_small_source_gives_the_model_of_its_rows_as_an_array():
    expected, _ = jaxtn.fit_classifier(TABLE_X, TABLE_Y, max_bond=2)
    actual, history = jaxtn.fit_classifier(split_into_batches(TABLE_X, TABLE_Y, 50), max_bond=2)
    assert history.trials
    assert_close(jaxtn.predict_proba(actual, TABLE_X), jaxtn.predict_proba(expected, TABLE_X))


def scan_source(source):
    return streaming.Stream.scan(source, 50, np.random.default_rng(0), requires_y=True)


def test_a_source_is_read_whole_only_if_every_pass_has_the_same_rows():
    first, second = (scan_source(ShuffledSource(TABLE_X, TABLE_Y)).read_if_small() for _ in range(2))
    assert np.array_equal(first.x, second.x)
    assert scan_source(ShuffledSource(TABLE_X, TABLE_Y, noise=0.1)).read_if_small() is None


def test_training_skips_each_held_out_row_once(monkeypatch):
    monkeypatch.setattr(streaming, "_WINDOW_VALUES", 60)
    x = np.arange(200.0)[:, None] % 100
    stream = scan_source(ShuffledSource(x, np.zeros(200))).hold_out_rows(x[[3, 7, 107]])
    remaining = np.concatenate([window.x for window in stream.iterate_training_windows()])
    assert np.bincount(remaining[:, 0].astype(int)).tolist() == [{3: 1, 7: 0}.get(value, 2) for value in range(100)]


@pytest.mark.parametrize("batch_size", [1, 1000])
@pytest.mark.parametrize("fit", [jaxtn.fit_classifier, jaxtn.fit_density])
def test_infinite_source_is_rejected(monkeypatch, fit, batch_size):
    class EndlessSource:
        def __iter__(self):
            return itertools.repeat((np.ones((batch_size, 2)), np.arange(batch_size) % 2))

    monkeypatch.setattr(streaming, "_MAX_UNSIZED_BATCHES", 100)
    monkeypatch.setattr(streaming, "_MAX_UNSIZED_ROWS", 10_000)
    with pytest.raises(ValueError, match="repeat without end"):
        fit(EndlessSource())


def test_sized_source_may_exceed_the_limits(monkeypatch):
    monkeypatch.setattr(streaming, "_MAX_UNSIZED_BATCHES", 2)
    source = BatchSource(split_into_batches(np.ones((50, 2)), np.ones(50), 10))
    assert sum(len(window.x) for window in streaming.iterate_windows(source)) == 50
