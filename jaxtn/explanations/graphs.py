"""Tensor networks of any topology on the host, as lists of tensors with named legs, and their inner products."""

from __future__ import annotations

import collections
import dataclasses
import functools
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from opt_einsum.paths import ssa_greedy_optimize

LABEL_LEG = "label"

_MAX_OPERATION_COUNT = 1e11
_MAX_FLOAT_COUNT = 1e8
"""The limits on one inner product: some seconds, and about 2 GB with the environments."""
_FLOATS_PER_WEIGHT = 4
"""A plan with at most this many floats for each weight, as that of a network without loops, is accepted at any size."""
_MIN_SEARCH_OPERATION_COUNT = 1e8
_MAX_SEARCH_OPERATION_COUNT = 1e20
"""The search for an order ends outside this range. Below, it saves no time. Above, it cannot reach the limits."""
_SEARCH_TENSOR_COUNT = 16_000
"""The search for a contraction order runs this many trials, divided by the number of tensors."""


class ContractionCostError(ValueError):
    """An exact contraction would take too much time or memory."""


@dataclasses.dataclass(frozen=True)
class SiteLeg:
    """The name of the open leg that takes a site's features."""

    index: int


class Tensor(NamedTuple):
    """An array with a name for each axis. Axes of the same name in two tensors are contracted."""

    array: np.ndarray
    legs: tuple[Hashable, ...]

    def contract(self, other: Tensor) -> Tensor:
        shared = [leg for leg in self.legs if leg in other.legs]
        axes = [self.legs.index(leg) for leg in shared], [other.legs.index(leg) for leg in shared]
        legs = tuple(leg for leg in self.legs + other.legs if leg not in shared)
        return Tensor(np.tensordot(self.array, other.array, axes), legs)

    def transpose(self, legs: tuple[Hashable, ...]) -> Tensor:
        return Tensor(self.array.transpose([self.legs.index(leg) for leg in legs]), legs)

    def squeeze(self) -> Tensor:
        legs = tuple(leg for leg, dim in zip(self.legs, self.array.shape, strict=True) if dim != 1)
        return Tensor(self.array.squeeze(), legs)

    def sum_other_legs(self, leg: Hashable) -> np.ndarray:
        """A vector along `leg`."""
        return self.array.sum(tuple(axis for axis, name in enumerate(self.legs) if name != leg))


Graph = list[Tensor]
"""A network. Its open legs are `LABEL_LEG` and a `SiteLeg` for each site."""


def drop_padding(graph: Graph) -> Graph:
    """The same weights without the indices of each bond at which one of its two tensors is zero."""
    masks = collections.defaultdict(list)
    for array, legs in graph:
        is_nonzero = Tensor(array != 0, legs)
        for leg in legs:
            masks[leg].append(is_nonzero.sum_other_legs(leg) > 0)
    is_used = {leg: pair[0] & pair[1] if len(pair) == 2 else np.ones_like(pair[0]) for leg, pair in masks.items()}
    for mask in is_used.values():
        mask[0] = True
    return [Tensor(array[np.ix_(*(is_used[leg] for leg in legs))], legs) for array, legs in graph]


def select_label(graph: Graph, label: int) -> Graph:
    """The network of one output."""
    selected = []
    for array, legs in graph:
        if LABEL_LEG in legs:
            axis = legs.index(LABEL_LEG)
            selected.append(Tensor(array.take(label, axis), legs[:axis] + legs[axis + 1 :]))
        else:
            selected.append(Tensor(array, legs))
    return selected


def _join_graphs(bra: Graph, ket: Graph) -> Graph:
    """The tensors of both, without legs of size 1. Only the site legs of the two share names."""

    def rename_leg(leg: Hashable) -> Hashable:
        return leg if isinstance(leg, SiteLeg) else ("ket", leg)

    renamed_ket = [Tensor(array, tuple(map(rename_leg, legs))) for array, legs in ket]
    return [tensor.squeeze() for tensor in bra + renamed_ket]


class ContractionPlan(NamedTuple):
    """An order of contraction, and its cost.

    Attributes:
        steps: The indices of the tensors that each step contracts. Its result takes the next unused index.
        operation_count: The number of multiplications.
        float_count: The size of all results together.
    """

    steps: Sequence[tuple[int, ...]]
    operation_count: int
    float_count: int


def _measure_plan(steps: Sequence[tuple[int, ...]], leg_sets: list[frozenset], dims: dict) -> ContractionPlan:
    leg_sets = list(leg_sets)
    operation_count = 0
    float_count = 0
    for first, second in steps:
        leg_sets.append(leg_sets[first] ^ leg_sets[second])
        operation_count += math.prod(dims[leg] for leg in leg_sets[first] | leg_sets[second])
        float_count += math.prod(dims[leg] for leg in leg_sets[-1])
    return ContractionPlan(steps, operation_count, float_count)


def _score_step(input_weight: float, rng: np.random.Generator, size: int, *arguments: int) -> float:
    """The randomized greedy heuristic of Gray and Kourtis (arXiv:2002.01935): lower is contracted earlier."""
    first_size, second_size, *_ = arguments
    return math.log(size + 1) - input_weight * math.log(first_size + second_size + 1) + 0.1 * rng.gumbel()


def plan_inner_product(bra: Graph, ket: Graph) -> ContractionPlan:
    """The cheapest of several greedy orders for two networks without a label leg.

    Raises:
        ContractionCostError: That order exceeds the limits.
    """
    tensors = _join_graphs(bra, ket)
    leg_indices: dict[Hashable, int] = {}  # Unlike the hashes of strings, those of integers are reproducible.
    dims = {}
    for array, legs in tensors:
        for leg, dim in zip(legs, array.shape, strict=True):
            dims[leg_indices.setdefault(leg, len(leg_indices))] = dim
    leg_sets = [frozenset(leg_indices[leg] for leg in legs) for _, legs in tensors]
    find_steps = functools.partial(ssa_greedy_optimize, leg_sets, frozenset(), dims)

    rng = np.random.default_rng(0)
    plan = _measure_plan(find_steps(), leg_sets, dims)
    if plan.float_count <= _FLOATS_PER_WEIGHT * sum(array.size for array, _ in tensors):
        return plan
    for _ in range(_SEARCH_TENSOR_COUNT // len(tensors)):
        if not _MIN_SEARCH_OPERATION_COUNT < plan.operation_count < _MAX_SEARCH_OPERATION_COUNT:
            break
        steps = find_steps(cost_fn=functools.partial(_score_step, rng.uniform(0, 2), rng))
        plan = min(plan, _measure_plan(steps, leg_sets, dims), key=lambda candidate: candidate.operation_count)
    if plan.operation_count > _MAX_OPERATION_COUNT or plan.float_count > _MAX_FLOAT_COUNT:
        raise ContractionCostError(
            f"its contraction takes about 2**{plan.operation_count.bit_length()} operations on "
            f"2**{plan.float_count.bit_length()} numbers"
        )
    return plan


def compute_environments(bra: Graph, ket: Graph, plan: ContractionPlan) -> list[np.ndarray]:
    """The gradient of the inner product of two networks in each tensor of `bra`, from one backward pass."""
    tensors = _join_graphs(bra, ket)
    for first, second in plan.steps:
        tensors.append(tensors[first].contract(tensors[second]))

    environments = {len(tensors) - 1: Tensor(np.ones(()), ())}
    for first, second in reversed(plan.steps):
        tensors.pop()
        environment = environments.pop(len(tensors))
        environments[first] = environment.contract(tensors[second])
        environments[second] = environment.contract(tensors[first])
    return [
        environments[index].transpose(tensors[index].legs).array.reshape(array.shape)
        for index, (array, _) in enumerate(bra)
    ]
