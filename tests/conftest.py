import dataclasses
import itertools
import os
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import SPIN_X, TABLE_X, TABLE_Y
from oracles import make_random_tensors
from sklearn.datasets import load_digits

import jaxtn
from jaxtn.runtime.memory_maps import clear_caches_near_map_limit

FAST_COMPILATION_FLAGS = [
    "--xla_backend_optimization_level=1",
    "--xla_backend_extra_options=xla_cpu_disable_loop_unrolling",
    "--xla_cpu_parallel_codegen_split_count=1",  # The workers already occupy all cores.
]
if jax.__version_info__ < (0, 11):
    FAST_COMPILATION_FLAGS.append("--xla_cpu_use_fusion_emitters=false")

os.environ.setdefault("XLA_FLAGS", " ".join(FAST_COMPILATION_FLAGS))  # Also applies to programs that tests compile.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Workers share a GPU.
os.environ.setdefault("NUMBA_DISABLE_JIT", "1")  # quimb is an oracle on a few small tensors.
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")


def pytest_addoption(parser):
    parser.addoption("--end-to-end", action="store_true", help="also run the tests marked end_to_end")


def pytest_configure(config):
    """Compilation is most of the suite's time, so the workers share a persistent cache."""
    cache = getattr(config, "cache", None)
    if cache is not None:
        jax.config.update("jax_compilation_cache_dir", str(cache.mkdir("jax")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)


def pytest_collection_modifyitems(config, items):
    if config.getoption("--end-to-end"):
        return
    deselected = [item for item in items if item.get_closest_marker("end_to_end")]
    items[:] = [item for item in items if not item.get_closest_marker("end_to_end")]
    config.hook.pytest_deselected(items=deselected)


def should_optimize(item):
    """Unoptimized programs compile in half the time, but run too slowly for data of the size of `digits`."""
    if item.get_closest_marker("unoptimized"):
        return False
    if item.get_closest_marker("optimized") or item.get_closest_marker("end_to_end"):
        return True
    return "digits" in item.fixturenames


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Set the optimization level before the test's fixtures are built."""
    is_unoptimized = not should_optimize(item)
    jax.config.update("jax_disable_most_optimizations", is_unoptimized)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(is_unoptimized)  # For subprocesses.


@pytest.fixture(autouse=True, scope="module")
def _limit_memory_maps():
    """The library's own check does not cover programs that tests compile with `jax.jit`."""
    yield
    clear_caches_near_map_limit()


@pytest.fixture
def compilation_events():
    """A list that gains an entry for each program that JAX lowers."""
    events = []

    def record_event(event, *_, **__):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(record_event)
    yield events
    jax.monitoring.unregister_event_duration_listener(record_event)


@pytest.fixture(scope="session")
def digits():
    """scikit-learn's 8x8 digits as `(x, y, x_test, y_test)`, with 1,400 training rows and 397 test rows."""
    data = load_digits()
    order = np.random.default_rng(0).permutation(len(data.target))
    x = data.images[order].astype(np.float32)
    y = data.target[order].astype(np.int32)
    return x[:1400], y[:1400], x[1400:], y[1400:]


@pytest.fixture(scope="session")
def initial_model(digits):
    """An untrained MPS classifier of `digits`."""
    return jaxtn.init_classifier(*digits[:2], max_bond=8)


@pytest.fixture(scope="session")
def default_fit(digits):
    """The `(model, history)` of an MPS classifier of `digits`."""
    return jaxtn.fit_classifier(*digits[:2], max_bond=8)


@pytest.fixture(scope="session")
def get_data_path():
    def get_path(name):
        path = Path(os.environ.get("JAXTN_DATA", ""), name)
        if "JAXTN_DATA" not in os.environ or not path.exists():
            pytest.skip(f"JAXTN_DATA does not name a directory that contains {name}")
        return path

    return get_path


@pytest.fixture(scope="session")
def mnist(get_data_path):
    train, test = jaxtn.datasets.mnist(get_data_path("mnist"), pool=2)
    return *train, *test


@pytest.fixture(scope="session")
def spin_model_and_weights():
    """A random model over the paper's features, and its dense weight tensor, computed from its outputs alone."""
    model = jaxtn.init_classifier(SPIN_X, np.arange(20) % 3, features=jaxtn.Spin(), scaling=jaxtn.Range(0, 1))
    model = dataclasses.replace(model, network=jaxtn.MPS.from_tensors(make_random_tensors(np.random.default_rng(1), 5)))
    corners = np.array(list(itertools.product([0.0, 1.0], repeat=5)))  # Their product states are the unit vectors.
    return model, np.float64(jaxtn.apply(model, corners)).T.reshape(3, 2, 2, 2, 2, 2)


@pytest.fixture(scope="session")
def squared_loss_model():
    return jaxtn.init_classifier(TABLE_X, TABLE_Y, max_bond=2, loss=jaxtn.Squared())
