"""Each compiled CPU program holds some hundreds of memory maps, and Linux aborts a process that has too many."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar

import jax

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_MAPS_PATH = Path("/proc/self/maps")
_LIMIT_PATH = Path("/proc/sys/vm/max_map_count")
_MAX_USED_FRACTION = 0.7
"""The rest is for the programs that one call compiles before the next check."""


@functools.cache
def _get_compilation_flag() -> threading.Event:
    """A flag that is set whenever JAX has compiled a program."""
    flag = threading.Event()
    flag.set()

    def record_event(event: str, duration_secs: float, **_: str | int) -> None:
        if event.endswith("backend_compile_duration"):
            flag.set()

    jax.monitoring.register_event_duration_secs_listener(record_event)
    return flag


def clear_caches_near_map_limit() -> None:
    """Drop all compiled programs if the process is near its limit. Counting the maps takes milliseconds."""
    if not (_MAPS_PATH.exists() and _LIMIT_PATH.exists()):
        return
    if _MAPS_PATH.read_bytes().count(b"\n") > _MAX_USED_FRACTION * int(_LIMIT_PATH.read_text()):
        jax.clear_caches()


def guard_memory_maps(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """For a function that may compile: check the maps before a call, if JAX has compiled since the last check."""

    @functools.wraps(function)
    def call(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        has_compiled = _get_compilation_flag()
        if has_compiled.is_set():
            has_compiled.clear()
            clear_caches_near_map_limit()
        return function(*arguments, **keywords)

    return call
