import tracemalloc

import jax
import numpy as np
import pytest
from helpers import FIXED_RIDGE_SETTINGS
from oracles import compute_error_rate

import jaxtn


@pytest.mark.end_to_end
def test_memory_mapped_input_is_not_copied_and_sweeps_respect_the_budget(digits, tmp_path):
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float64, (140_000, 8, 8))
    x.reshape(100, 1400, 8, 8)[:] = digits[0]
    y = np.tile(digits[1], 100)
    settings = {"max_bond": 6, "epochs": 1, "sweeps": 1, "memory": 4e7, "ridge": 0.01}
    jaxtn.fit_classifier(x[:1400], y[:1400], max_bond=6, epochs=0)
    tracemalloc.start()
    model, _ = jaxtn.fit_classifier(np.load(tmp_path / "x.npy", mmap_mode="r"), y, **settings)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.7 * x.nbytes
    assert compute_error_rate(model, *digits[2:]) < 0.08


@pytest.mark.end_to_end
@pytest.mark.unoptimized
@pytest.mark.parametrize("stride", [1, 6])
def test_memory_estimate_covers_the_xla_allocation(digits, stride):
    model = jaxtn.init_classifier(*digits[:2], max_bond=16)
    settings = jaxtn.SweepSettings(stride=stride)
    rows = jax.ShapeDtypeStruct((2**17, 8, 8), np.float32), jax.ShapeDtypeStruct((2**17,), np.int32)
    allocated_bytes = jax.jit(jaxtn.sweep).lower(model, *rows, settings).compile().memory_analysis().temp_size_in_bytes
    assert (
        0.8 * allocated_bytes
        < jaxtn.MPS().estimate_sweep_bytes((64, 2, 10), 16, 2**17, settings)
        < 1.5 * allocated_bytes
    )


@pytest.mark.parametrize(("memory", "block"), [(None, 65_536), (1.2e8, 2700)])
def test_accelerator_shrinks_blocks_before_it_splits_the_rows(digits, monkeypatch, memory, block):
    def raise_sweep_arguments(_, x, y, settings, **__):
        raise LookupError(len(x), settings.block, settings.solver.steps)

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr("jaxtn.training.sweep_stage.sweep", raise_sweep_arguments)
    with pytest.raises(LookupError) as caught:
        jaxtn.fit_classifier(
            np.tile(digits[0], (20, 1, 1)), np.tile(digits[1], 20), sweeps=1, memory=memory, **FIXED_RIDGE_SETTINGS
        )
    assert caught.value.args == (28_000, block, 4)


@pytest.mark.parametrize("network", [jaxtn.MPS(), jaxtn.TTN()], ids=str)
def test_memory_estimates_are_linear_in_the_outputs_and_allow_a_thousand(network):
    bond_dim = network.choose_default_bond(32)
    shapes = [(16, 6, output_count) for output_count in (1000, 4000)]
    sweep_bytes = [
        network.estimate_sweep_bytes(shape, bond_dim, 10_000, jaxtn.SweepSettings(block=2700)) for shape in shapes
    ]
    step_bytes = [network.estimate_step_bytes(shape, bond_dim, 256) for shape in shapes]
    for smaller, larger in (sweep_bytes, step_bytes):
        assert smaller < 2e9
        assert 2 * smaller < larger <= 4 * smaller


@pytest.mark.end_to_end
@pytest.mark.unoptimized
@pytest.mark.parametrize("network", [jaxtn.MPS(), jaxtn.TTN()], ids=str)
def test_memory_estimate_covers_the_xla_allocation_with_many_outputs(network):
    x = np.random.default_rng(0).random((1000, 8), np.float32)
    model = jaxtn.init_classifier(x, np.arange(1000) % 500, network=network, features=jaxtn.Legendre(5), max_bond=12)
    settings = jaxtn.SweepSettings(block=2700)
    rows = jax.ShapeDtypeStruct((10_000, 8), np.float32), jax.ShapeDtypeStruct((10_000,), np.int32)
    allocated_bytes = jax.jit(jaxtn.sweep).lower(model, *rows, settings).compile().memory_analysis().temp_size_in_bytes
    assert 0.8 * allocated_bytes < network.estimate_sweep_bytes((8, 5, 500), 12, 10_000, settings) < 2 * allocated_bytes
