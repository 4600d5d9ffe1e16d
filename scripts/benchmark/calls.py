"""Time each public call, cold and then warm, on a small table and on images. It prints a Markdown table."""

import functools
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from cases import generate_table

import jaxtn
from jaxtn.sklearn import TensorNetworkClassifier, TensorNetworkDensity

KEY = jax.random.key(0)


def time_call(name: str, call: Callable[[], Any]) -> Any:
    """Print a table row with the seconds of a first and a second call, and return the result."""
    seconds = []
    for _ in range(2):
        start_time = time.perf_counter()
        result = jax.block_until_ready(call())
        seconds.append(time.perf_counter() - start_time)
    cold_seconds, warm_seconds = seconds
    print(f"| {name} | {cold_seconds:.2g} s | {warm_seconds:.2g} s |".replace("e+0", "e"), flush=True)
    return result


def time_table_calls() -> None:
    x, y, x_test, _ = generate_table(500, 12, 3)
    time_call("500 x 12: `fit_regressor`", lambda: jaxtn.fit_regressor(x, x[:, 0] * y))
    estimator = time_call("`TensorNetworkClassifier.fit`", lambda: TensorNetworkClassifier().fit(x, y))
    time_call("its `predict_proba`", lambda: estimator.predict_proba(x_test))
    for network in (jaxtn.TTN, jaxtn.MERA, jaxtn.PEPS):
        time_call(
            f"`fit_classifier`, {network.__name__}", functools.partial(jaxtn.fit_classifier, x, y, network=network)
        )
    density = time_call("`TensorNetworkDensity.fit`", lambda: TensorNetworkDensity().fit(x)).model_
    time_call("`impute`", lambda: jaxtn.impute(density, np.where(x_test > 1.5, np.nan, x_test)))
    time_call("`marginals`", lambda: jaxtn.marginals(density))
    time_call("`mutual_information`", lambda: jaxtn.mutual_information(density))


def time_image_calls(x: np.ndarray, y: np.ndarray, directory: Path) -> None:
    chain = time_call("10,000 images of 14x14: `init_classifier`", lambda: jaxtn.init_classifier(x, y))
    state = jaxtn.minibatch.init(chain)
    time_call("`apply`", lambda: jaxtn.apply(chain, x))
    time_call("`minibatch.step` on 256", lambda: jaxtn.minibatch.step(chain, state, x[:256], y[:256]))
    time_call("`sweep`", lambda: jaxtn.sweep(chain, x, y))
    time_call("`transform`", lambda: jaxtn.transform(chain, x))
    time_call("`fit_head`", lambda: jaxtn.fit_head(chain, x, y))
    time_call("`compress`", lambda: jaxtn.compress(chain, x, 10))
    time_call("`analysis.entropies`", lambda: jaxtn.analysis.entropies(chain))
    time_call("`save` and `load`", lambda: (jaxtn.save(directory / "model", chain), jaxtn.load(directory / "model")))
    tree = time_call("`coarse_grain`", lambda: jaxtn.coarse_grain(x))
    time_call("`sweep`, TTN", lambda: jaxtn.sweep(tree, x, np.float32(y)))

    binary_images = np.float32(x.repeat(2, 1).repeat(2, 2) > 0.5)
    density = time_call(
        "10,000 rows of 784 bits, bond 50: `init_density`", lambda: jaxtn.init_density(binary_images, max_bond=50)
    )
    top_halves = np.where(np.arange(28)[:, None] < 14, binary_images[:32], np.nan)
    time_call("`log_prob`", lambda: jaxtn.log_prob(density, binary_images))
    time_call("`sample`, 1,000 rows", lambda: jaxtn.sample(KEY, density, 1000))
    time_call("`impute`, 32 half images", lambda: jaxtn.impute(density, top_halves))


if __name__ == "__main__":
    jax.config.update("jax_enable_compilation_cache", False)
    arrays = np.load(sys.argv[1])
    print("| Call | Cold | Warm |\n|---|---|---|")
    time_table_calls()
    with tempfile.TemporaryDirectory() as temporary_directory:
        time_image_calls(arrays["x"][:10_000], arrays["y"][:10_000], Path(temporary_directory))
