import re
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from oracles import assert_close, compute_error_rate

import jaxtn
from jaxtn import minibatch


def shard_rows(arrays, axis_type=AxisType.Auto):
    mesh = jax.make_mesh((4,), ("rows",), (axis_type,), devices=jax.devices("cpu"))
    return jax.device_put(arrays, NamedSharding(mesh, PartitionSpec("rows")))


@pytest.mark.end_to_end
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_sweep_apply_and_step_accept_sharded_arrays(digits, initial_model, axis_type):
    x, y = digits[:2]
    model, info = jaxtn.sweep(initial_model, *shard_rows((x, y), axis_type))
    assert_close(info.loss, jaxtn.sweep(initial_model, x, y)[1].loss, 0.02)
    assert_close(jaxtn.apply(model, shard_rows(x, axis_type)), jaxtn.apply(jax.device_get(model), x))
    assert compute_error_rate(model, *digits[2:]) < 0.06

    settings = minibatch.Settings(precondition=False, rate=1e-3)
    state = minibatch.init(initial_model)
    sharded, _, _ = minibatch.step(initial_model, state, *shard_rows((x, y), axis_type), settings)
    unsharded, _, _ = minibatch.step(initial_model, state, x, y, settings)
    assert_close(
        np.asarray(sharded.network.arms) - initial_model.network.arms,
        unsharded.network.arms - initial_model.network.arms,
        1e-2,
    )


@pytest.mark.end_to_end
@pytest.mark.unoptimized
def test_collective_shapes_are_independent_of_the_row_count(initial_model):
    def train_model(x, y):
        return minibatch.step(jaxtn.sweep(initial_model, x, y)[0], minibatch.init(initial_model), x, y)

    def get_collective_shapes(row_count):
        x = np.zeros((row_count, 8, 8), np.float32)
        y = np.zeros(row_count, np.int32)
        compiled = jax.jit(train_model).lower(*shard_rows((x, y))).compile()
        collectives = re.findall(
            r"= (.*?) (?:all-reduce|all-gather|all-to-all|collective-permute)\(", compiled.as_text()
        )
        return set(re.findall(r"\[[\d,]*\]", " ".join(collectives)))

    assert get_collective_shapes(20_000) == get_collective_shapes(44_000) != set()


@pytest.mark.end_to_end
@pytest.mark.unoptimized
def test_fit_on_a_mesh_with_an_indivisible_row_count(digits):
    x = digits[0][:1399]
    y = digits[1][:1399]
    mesh = jax.make_mesh((2, 2), ("a", "b"), devices=jax.devices("cpu"))
    model, _ = jaxtn.fit_classifier(x, y, max_bond=8, epochs=10, sweeps=1, ridge=0.01, batch_size=125, mesh=mesh)
    assert compute_error_rate(model, *digits[2:]) < 0.04


@pytest.mark.end_to_end
@pytest.mark.unoptimized
def test_two_processes_on_loopback_fit_the_same_model(digits, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    np.savez(tmp_path / "data.npz", *digits[:2])
    command = [sys.executable, Path(__file__).with_name("distributed_worker.py"), address, tmp_path]
    processes = [subprocess.Popen([*command, str(rank)]) for rank in range(2)]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    first, second, checkpoint = (jaxtn.load(tmp_path / name) for name in ("0", "1", "checkpoint"))
    np.testing.assert_array_equal(first.network.centre, second.network.centre)
    np.testing.assert_array_equal(first.network.centre, checkpoint.network.centre)
    assert compute_error_rate(first, *digits[2:]) < 0.04
