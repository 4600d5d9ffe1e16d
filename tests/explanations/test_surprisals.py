import numpy as np
import pandas as pd
import pytest
from helpers import make_markov_rows, mark_end_to_end
from scipy.special import logsumexp

import jaxtn
from jaxtn.analysis import compute_cell_surprisals


@pytest.mark.parametrize("network", [jaxtn.MPS, mark_end_to_end(jaxtn.TTN)])
def test_surprisals_equal_conditionals_of_complete_rows(network):
    x, y = make_markov_rows(np.random.default_rng(0), 200)
    model = jaxtn.init_density(x, y, max_bond=2, network=network)
    surprisals = compute_cell_surprisals(model, x[:3], y[:3], subtract_entropy=False)
    for (row, column), surprisal in np.ndenumerate(surprisals):
        variants = np.where(np.arange(9) == column, np.unique(x[:, column])[:, None], x[row])
        expected = logsumexp(jaxtn.log_prob(model, variants, y[row])) - jaxtn.log_prob(model, x[row], y[row])
        assert surprisal == pytest.approx(expected, abs=1e-2)  # The variants omit the mass of unseen values.


@pytest.mark.end_to_end
def test_anomalous_cell_has_the_largest_surprisal_in_any_units():
    rng = np.random.default_rng(0)
    size = rng.normal(size=1000)
    columns = {
        "income": 1e6 * rng.normal(size=1000),
        "size": size,
        "weight": 1e-3 * (size + 0.3 * rng.normal(size=1000)),
        "kind": np.where(size > 0, "large", "small"),
    }
    model, _ = jaxtn.fit_density(pd.DataFrame(columns), max_bond=6)
    rows = [[0, 1, -1.5e-3, "large"], [0, 1.2, 1.2e-3, "small"], [2e7, 1, 1e-3, "large"], [np.nan, 1, 1e-3, "other"]]
    surprisals = compute_cell_surprisals(model, pd.DataFrame(rows, columns=list(columns)))
    assert surprisals.argmax(1).tolist() == [2, 3, 0, 3]
    assert surprisals[3, 0] == 0
    assert abs(compute_cell_surprisals(model, pd.DataFrame(columns))[:, 0].mean()) < 0.2


def test_classifier_is_rejected(squared_loss_model):
    with pytest.raises(ValueError, match="fit_density"):
        compute_cell_surprisals(squared_loss_model, np.zeros(4))
