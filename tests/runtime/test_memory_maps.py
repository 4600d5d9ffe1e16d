from pathlib import Path

import jax
import numpy as np
import pytest

import jaxtn


@pytest.mark.skipif(not Path("/proc/sys/vm/max_map_count").exists(), reason="the limit is Linux's")
@pytest.mark.parametrize(("limit", "is_cleared"), [("100", True), ("10000000", False)])
@pytest.mark.parametrize(
    "call", [lambda: jaxtn.audio.log_mel(np.ones(600), 8000), lambda: jaxtn.truncated_split(np.eye(2), 2)]
)
def test_caches_are_cleared_only_near_the_memory_map_limit(monkeypatch, call, limit, is_cleared):
    calls = []
    call()
    jax.jit(lambda x: x + 1)(1)
    monkeypatch.setattr(Path, "read_text", lambda _: limit)
    monkeypatch.setattr(jax, "clear_caches", lambda: calls.append(True))
    call()
    assert bool(calls) == is_cleared
