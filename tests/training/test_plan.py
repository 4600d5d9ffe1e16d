"""Defaults and the training plan, which are pure functions of a summary of the data. Nothing here compiles."""

import dataclasses

import optax
import pytest

import jaxtn
from jaxtn.runtime.backend import ACCELERATOR, CPU, use_backend_profile
from jaxtn.training import defaults, supervised
from jaxtn.training.dataset import DataSummary
from jaxtn.training.plan import create_plan
from jaxtn.training.request import FitRequest

SMALL_TABLE = DataSummary(300, 8, 3, 8, jaxtn.Table(), has_classes=True)
MNIST = DataSummary(60_000, 196, 10, 196, jaxtn.Image(), has_classes=True)
WIDE_TABLE = MNIST._replace(layout=jaxtn.Table())


@pytest.fixture(autouse=True)
def _use_cpu_profile():
    with use_backend_profile(CPU):
        yield


def resolve_with_search_space(data, **options):
    request = FitRequest(None, jaxtn.FitSettings(**options), (0, 0))
    settings = supervised.resolve_model_settings(data, request.settings, None)
    return supervised.resolve_training_settings(data, request, settings)


def resolve_settings(data, **options):
    return resolve_with_search_space(data, **options)[0]


def list_rounds(stages):
    return [(stage.kind, stage.round_count) for stage in stages]


def test_the_documented_defaults_of_a_table_and_of_images():
    table = resolve_settings(SMALL_TABLE)
    assert (table.features, table.scaling) == (jaxtn.AdaptiveSpline(6, 32), jaxtn.Quantile())
    assert (table.max_bond, table.energy, table.holdout, table.ridge) == (11, 0.5, 0.2, None)
    images = resolve_settings(MNIST)
    assert (images.features, images.scaling) == (jaxtn.Root(), jaxtn.Ink())
    assert (images.max_bond, images.energy, images.holdout, images.ridge) == (20, 3, 1500 / 60_000, 200 / 60_000)


@pytest.mark.parametrize(
    ("data", "options", "expected"),
    [
        (SMALL_TABLE, {}, (True, True, False)),
        (SMALL_TABLE, {"max_bond": 4, "ridge": 0.1}, (True, False, False)),
        (SMALL_TABLE, {"energy": 1}, (False, False, False)),
        (SMALL_TABLE, {"energy": 1, "max_bond": 4, "ridge": 0.1}, None),
        (SMALL_TABLE, {"holdout": 0}, None),
        (SMALL_TABLE, {"epochs": 3}, None),
        (WIDE_TABLE, {}, (True, True, True)),
        (WIDE_TABLE, {"sweeps": 2}, (True, True, False)),
        (MNIST, {}, None),
    ],
)
def test_the_search_chooses_the_energy_the_bond_and_epochs_unless_the_user_did(data, options, expected):
    _, space = resolve_with_search_space(data, **options)
    assert (space and space[:3]) == expected


def test_a_wide_table_is_not_treated_as_pixels():
    settings = resolve_settings(WIDE_TABLE)
    assert (settings.features, settings.scaling) == (jaxtn.AdaptiveSpline(3, 8), jaxtn.Quantile())


@pytest.mark.parametrize(("row_count", "expected"), [(100, 20), (1000, 100), (10_000, 500), (100_000, 1500)])
def test_a_classifier_without_a_search_holds_out_rows(row_count, expected):
    settings = resolve_settings(SMALL_TABLE._replace(row_count=row_count), epochs=2)
    assert settings.holdout * row_count == pytest.approx(expected)


def test_label_smoothing_does_not_outweigh_a_rare_class():
    assert resolve_settings(SMALL_TABLE._replace(min_class_fraction=0.004)).loss == jaxtn.CrossEntropy(0.001)


@pytest.mark.parametrize(
    ("data", "options", "expected", "expected_if_underfit"),
    [
        (SMALL_TABLE, {}, [("sweep", 2)], []),
        (SMALL_TABLE, {"max_bond": [2, 4, 8]}, [("sweep", 3)], []),
        (SMALL_TABLE, {"epochs": 5}, [("epoch", 5)], []),
        (SMALL_TABLE, {"optimizer": optax.sgd(1.0)}, [("epoch", 40)], [("sweep", 2)]),
        (SMALL_TABLE._replace(is_stream=True), {}, [("epoch", 40)], []),
        (MNIST, {}, [("epoch", 3)], [("sweep", 2)]),
        (MNIST, {"ridge": 0.01}, [("epoch", 3), ("sweep", 2)], []),
        (MNIST, {"network": jaxtn.PEPS}, [("epoch", 18)], []),
        (MNIST, {"memory": 3e7}, [("epoch", 3)], []),
    ],
)
def test_the_stages(data, options, expected, expected_if_underfit):
    plan = create_plan(data, resolve_settings(data, **options), 2, sweeps_first=False)
    assert list_rounds(plan.stages) == expected
    assert list_rounds(plan.underfit_stages) == expected_if_underfit


def test_bonds_that_must_grow_are_swept_first():
    settings = defaults.resolve_rounds(
        SMALL_TABLE,
        resolve_settings(SMALL_TABLE).with_options({"sweeps": None, "epochs": None, "batch_size": 32}),
        3,
        prefers_epochs=False,
    )
    assert list_rounds(create_plan(SMALL_TABLE, settings, 2, sweeps_first=True).stages) == [("sweep", 3), ("epoch", 40)]


def test_the_backend_profile_decides_workers_blocks_and_solver_steps():
    for profile, expected in ((CPU, (2, 2700, 2)), (ACCELERATOR, (1, 65_536, 4))):
        with use_backend_profile(profile):
            settings = resolve_settings(MNIST, epochs=3, sweeps=1, memory=4e10)
            epochs, sweeps = create_plan(MNIST, settings, 2, sweeps_first=False).stages
        assert (epochs.worker_count, sweeps.sweep_settings.block, sweeps.sweep_settings.solver.steps) == expected


def test_a_lower_budget_recomputes_environments_before_it_splits_the_rows():
    settings = resolve_settings(MNIST, sweeps=1)
    stages = [
        create_plan(MNIST, dataclasses.replace(settings, memory=memory), 2, sweeps_first=False).stages[0]
        for memory in (2e9, 6e8, 2e8)
    ]
    assert [stage.sweep_settings.stride > 1 for stage in stages[:2]] == [False, True]
    assert [stage.chunk_size < 60_000 for stage in stages] == [False, False, True]
