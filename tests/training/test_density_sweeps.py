import numpy as np
import pytest

import jaxtn


@pytest.mark.end_to_end
def test_bonds_between_independent_columns_are_pruned():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.integers(6, size=(1600, 1)).repeat(3, 1), rng.integers(3, size=(1600, 10))])
    model, history = jaxtn.fit_density(x[:800], validation=x[800:], layout=jaxtn.Table(list(range(13))))
    assert -jaxtn.log_prob(model, x[800:]).mean() < history.validation_loss.min() - 0.1
    assert np.median(jaxtn.bond_dims(model)[4:]) < 6 <= jaxtn.bond_dims(model).max()
