import numpy as np

import jaxtn
from jaxtn.embeddings.statistics import scan_sites


def test_rare_values_and_missing_cells_outside_the_sample_are_found():
    x = np.zeros((50_000, 4))
    x[-3:, 0] = [1, 1, 7]
    x[-1, 1] = np.nan
    x[:, 2] = np.nan
    x[:, 3] = np.arange(50_000)
    statistics = scan_sites(x[:1000], np.arange(4), np.split(x, 10))
    assert [(values[0], values[-1]) for values in statistics.sorted_values] == [(0, 7), (0, 0), (0, 0), (0, 49_999)]
    assert statistics.has_missing.tolist() == [False, True, False, False]


def test_a_sample_of_all_rows_is_kept_as_it_is():
    for row_count in (3, 15, 16, 200):
        x = np.random.default_rng(row_count).normal(size=(row_count, 1))
        assert np.array_equal(scan_sites(x, np.zeros(1), [x]).sorted_values[0], np.sort(x[:, 0]))


def test_a_source_of_batches_is_scanned_whole():
    x = np.zeros((20_000, 2), np.float32)
    x[:, 0] = np.arange(20_000) % 2
    x[12_345, 1] = 5
    batches = [(rows, rows[:, 0]) for rows in np.split(x, 10)]
    assert jaxtn.fit_regressor(batches, epochs=0)[0].embedding.knots[1].max() == 5
