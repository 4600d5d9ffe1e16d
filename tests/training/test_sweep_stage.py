import numpy as np
import pytest
from helpers import FIXED_RIDGE_SETTINGS
from oracles import compute_cross_entropy

import jaxtn
from jaxtn.training.calibration import remove_calibration
from jaxtn.training.memory import SweepMemoryPlan


def test_max_bond_schedule_has_one_entry_per_sweep(digits):
    _, history = jaxtn.fit_classifier(
        *digits[:2], **FIXED_RIDGE_SETTINGS | {"max_bond": [2, 4, 8], "cutoff": [1e-3, 0]}
    )
    assert [record.max_bond for record in history.rounds] == [2, 4, 8]


@pytest.mark.end_to_end
def test_chunked_sweeps_never_increase_the_full_loss(monkeypatch):
    monkeypatch.setattr(
        "jaxtn.training.plan.plan_sweep_memory", lambda *_: SweepMemoryPlan(chunk_size=64, block=64, stride=1)
    )
    rng = np.random.default_rng(0)
    x = rng.normal(size=(640, 6))
    y = np.int32(x[:, 0] + rng.logistic(size=640) > 0)
    models = []
    settings = {"sweeps": 5, "ridge": 0.0, "holdout": 0, "max_bond": 4}
    _, history = jaxtn.fit_classifier(x, y, callback=lambda model, _: models.append(model), **settings)
    scores = [np.asarray(jaxtn.apply(remove_calibration(model), x)).T for model in models]
    assert history.loss == pytest.approx([compute_cross_entropy(part, y).mean() for part in scores], rel=1e-4)
    assert np.diff(history.loss).max() <= 0
    assert history.loss[-1] < history.loss[0]
