import pytest
from helpers import SHORT_X, SHORT_Y, TABLE_X, TABLE_Y, fit_table_classifier
from oracles import assert_same

import jaxtn


def test_misspelled_setting_gets_a_suggestion():
    with pytest.raises(TypeError, match="Did you mean 'max_bond'"):
        jaxtn.fit_classifier(SHORT_X, SHORT_Y, maxbond=3)


@pytest.mark.end_to_end
@pytest.mark.unoptimized
def test_model_keeps_its_loss(squared_loss_model):
    squared = jaxtn.SweepSettings(loss=jaxtn.Squared())
    assert_same(
        jaxtn.sweep(squared_loss_model, TABLE_X, TABLE_Y), jaxtn.sweep(squared_loss_model, TABLE_X, TABLE_Y, squared)
    )
    model, history = fit_table_classifier(warm_start=squared_loss_model, sweeps=1)
    assert model.head.loss == history.settings.loss == jaxtn.Squared()
    assert fit_table_classifier(warm_start=model, sweeps=0, loss=jaxtn.CrossEntropy(0.2))[
        0
    ].head.loss == jaxtn.CrossEntropy(0.2)
