"""The backend profile: every choice that differs between a CPU and an accelerator."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TypeVar

import jax
from jax import lax

Result = TypeVar("Result")


@dataclasses.dataclass(frozen=True, kw_only=True)
class BackendProfile:
    """The forms and sizes that suit one kind of device.

    Attributes:
        is_host: Whether programs share the host's cores and memory with Python and BLAS.
        batches_small_operations: Whether a stack of small products or decompositions is one operation, not a loop.
        materializes_transposes: Whether a product is quicker after an explicit transpose.
        max_unrolled_terms: The longest weighted sum that runs without a loop.
        max_unrolled_sites: The longest arm of a chain that is contracted without a loop.
        max_merged_local_dim: The largest local dimension of neighboring sites that are contracted as one.
        cache_floats: The numbers in a block that stay in a core's cache, or None if blocks need not fit one.
        query_floats: The numbers that a block of a density query may hold.
        prediction_block_sizes: Batches are cut and padded to these sizes, so that few programs are compiled.
        sweep_block_size: The default `SweepSettings.block`. It changes a sweep's result.
        large_data_solver_steps: The default steps of conjugate gradients where `sweep_block_size` rows of
            large data give the curvature. It changes a fit's result.
        epoch_worker_count: The threads that take minibatches in parallel in a long fit. It changes a fit's result.
    """

    is_host: bool
    batches_small_operations: bool
    materializes_transposes: bool
    max_unrolled_terms: int
    max_unrolled_sites: int
    max_merged_local_dim: int
    cache_floats: int | None
    query_floats: int
    prediction_block_sizes: tuple[int, ...]
    sweep_block_size: int
    large_data_solver_steps: int
    epoch_worker_count: int


CPU = BackendProfile(
    is_host=True,
    batches_small_operations=False,
    materializes_transposes=True,
    max_unrolled_terms=4,
    max_unrolled_sites=0,
    max_merged_local_dim=1,
    cache_floats=330_000,
    query_floats=2**25,
    prediction_block_sizes=(32, 1024),
    sweep_block_size=2700,
    large_data_solver_steps=2,
    epoch_worker_count=2,
)
ACCELERATOR = BackendProfile(
    is_host=False,
    batches_small_operations=True,
    materializes_transposes=False,
    max_unrolled_terms=32,
    max_unrolled_sites=32,
    max_merged_local_dim=16,
    cache_floats=None,
    query_floats=2**29,
    prediction_block_sizes=(128, 8192),
    sweep_block_size=65_536,
    large_data_solver_steps=4,
    epoch_worker_count=1,
)

_PROFILE_OVERRIDE = jax.make_user_context(None)
"""It is part of the key of JAX's tracing caches, so one function can be traced under each profile."""


def get_backend_profile() -> BackendProfile:
    """The profile of the program that is being traced, or else that of JAX's default device."""
    if _PROFILE_OVERRIDE.value is not None:
        return _PROFILE_OVERRIDE.value
    device = jax.default_device.value
    platform = getattr(device, "platform", device or jax.default_backend())
    return CPU if platform == "cpu" else ACCELERATOR


def get_profile_override() -> BackendProfile | None:
    """What `use_backend_profile` has selected on this thread, if anything."""
    return _PROFILE_OVERRIDE.value


def use_backend_profile(profile: BackendProfile | None) -> AbstractContextManager[None]:
    """Select a profile on this thread, whatever the device."""
    return _PROFILE_OVERRIDE(profile)


def specialize_by_platform(function: Callable[[], Result]) -> Result:
    """Trace `function` under both profiles. Lowering keeps the one for the platform that it compiles for."""
    if _PROFILE_OVERRIDE.value is not None:
        return function()

    def trace_with(profile: BackendProfile) -> Result:
        with use_backend_profile(profile):
            return function()

    return lax.platform_dependent(
        cpu=functools.partial(trace_with, CPU), default=functools.partial(trace_with, ACCELERATOR)
    )
