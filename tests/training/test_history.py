from helpers import fit_table_classifier


def test_history_leaves_unused_settings_at_none(squared_loss_model):
    by_sweeps = fit_table_classifier(max_bond=2, sweeps=1, holdout=0)[1].settings
    assert (by_sweeps.batch_size, by_sweeps.optimizer, by_sweeps.precondition) == (None, None, None)
    assert None not in (by_sweeps.ridge, by_sweeps.solver, by_sweeps.cutoff)
    by_epochs = fit_table_classifier(warm_start=squared_loss_model, batch_size=32, epochs=2)[1].settings
    assert by_epochs.epochs > 0
    assert (by_epochs.ridge, by_epochs.solver, by_epochs.cutoff, by_epochs.features) == (None, None, None, None)
