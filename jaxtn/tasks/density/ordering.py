"""An order for the columns of a table that keeps dependent ones close, so that small bonds suffice."""

from __future__ import annotations

import numpy as np
from scipy.cluster import hierarchy
from scipy.special import xlogy

from jaxtn.network.base import LoopFreeNetwork

_BIN_COUNT = 4
"""More bins detect finer dependence, and need more rows for the same noise."""
_MIN_DIVISOR = 1e-9
_MAX_SEARCH_PASSES = 20
"""The local search usually converges in fewer passes. Each takes quadratic time in the number of columns."""
_MIN_COST_DECREASE = 1e-9


def _bin_column(column: np.ndarray) -> np.ndarray:
    """`(n,) -> (bin, n)`: the one-hot quantile bin of each value. A missing value is in no bin."""
    is_observed = ~np.isnan(column)
    distinct = np.unique(column[is_observed])
    if len(distinct) <= _BIN_COUNT:
        edges = distinct[:-1]
    else:
        edges = np.quantile(column[is_observed], np.arange(1, _BIN_COUNT) / _BIN_COUNT)
    bin_index = np.searchsorted(edges, column)
    return (bin_index == np.arange(_BIN_COUNT)[:, None]) & is_observed


def _estimate_mutual_information(values: np.ndarray) -> np.ndarray:
    """`(column, n) -> (column, column)`: the mutual information between binned columns, in nats."""
    column_count = len(values)
    indicators = np.concatenate([_bin_column(column) for column in values]).astype(np.float32)
    joint_counts = (indicators @ indicators.T).reshape(column_count, _BIN_COUNT, column_count, _BIN_COUNT)
    row_counts = np.maximum(joint_counts.sum((1, 3), keepdims=True), 1)
    expected_counts = joint_counts.sum(1, keepdims=True) * joint_counts.sum(3, keepdims=True) / row_counts
    ratios = joint_counts / np.maximum(expected_counts, _MIN_DIVISOR)
    return (xlogy(joint_counts, ratios) / row_counts).sum((1, 3))


def compute_arrangement_cost(order: np.ndarray, edge_weights: np.ndarray) -> float:
    """The sum over pairs of columns of their weight times their distance in `order`."""
    positions = np.argsort(order)
    return float((edge_weights * np.abs(positions[:, None] - positions)).sum() / 2)


def minimize_arrangement_cost(order: np.ndarray, edge_weights: np.ndarray) -> np.ndarray:
    """Local search from `order`: move one column at a time to its best index, until no move lowers the cost."""
    positions = np.argsort(order)
    balances = (edge_weights * np.sign(positions - positions[:, None])).sum(1)  # Weight to the right minus the left.
    other_indices = np.arange(len(order) - 1)
    for _ in range(_MAX_SEARCH_PASSES):
        previous_order = order
        for column in previous_order:
            index = np.flatnonzero(order == column)[0]
            others = np.delete(order, index)
            weights = edge_weights[column, others]
            other_balances = balances[others] - np.where(other_indices < index, weights, -weights)
            swap_costs = other_balances + 2 * np.cumsum(weights) - weights - weights.sum()
            costs = np.append(0, np.cumsum(swap_costs))
            best_index = costs.argmin()
            if costs[best_index] < costs[index] - _MIN_COST_DECREASE:
                signed_weights = np.where(other_indices < best_index, weights, -weights)
                balances[others] = other_balances + signed_weights
                balances[column] = -signed_weights.sum()
                order = np.insert(others, best_index, column)
        if order is previous_order:
            break
    return order


def order_columns(values: np.ndarray, network: LoopFreeNetwork) -> np.ndarray:
    """Order the columns `(column, n)` by their normalized mutual information.

    A local search starts from a hierarchical clustering and from the given order, and the lower cost is kept.
    """
    column_count = len(values)
    if column_count < 3:
        return np.arange(column_count)
    information = _estimate_mutual_information(values)
    entropy = np.diag(information)
    normalizer = np.maximum(np.sqrt(np.outer(entropy, entropy)), _MIN_DIVISOR)
    similarity = np.clip(information / normalizer, 0, 1).astype(np.float64)
    distances = 1 - similarity[np.triu_indices(column_count, 1)]
    linkage = hierarchy.linkage(distances, "average", optimal_ordering=True)
    edge_weights = similarity**2 * (1 - np.eye(column_count))
    initial_orders = hierarchy.leaves_list(linkage), np.arange(column_count)
    orders = [minimize_arrangement_cost(order, edge_weights) for order in initial_orders]
    best_order = min(orders, key=lambda order: compute_arrangement_cost(order, edge_weights))
    return network.reorder_columns(best_order, edge_weights)
