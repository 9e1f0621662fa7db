"""The cheapest assignment within the size limits, among each row's few candidate clusters.

This is a min-cost flow between the clusters, which a compiled solver finds on the host for every backend.
Each cluster has a quota between its limits, and only a cluster whose quota is at a limit has a price.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import HOST
from ..kernels.label_sort import narrow_labels
from .limits import SizeLimits, choose_quotas

_ROUNDING = 2.0**-44  # of a price, relative to the largest
_GAP_FRACTION = 0.1  # the flow's share of `max_gap`; the remainder allows for missing candidates
_MIN_PATH_FRACTION = 0.01  # assume at least this many paths per row, which keeps the tolerance small


class Arcs(NamedTuple):
    """Candidates (row, label), other than the assigned ones, and their costs."""

    rows: np.ndarray
    labels: np.ndarray
    costs: np.ndarray


class Transport:
    """Changes `labels` (n,), their `costs` and the `arcs` in place."""

    def __init__(
        self, labels: np.ndarray, costs: np.ndarray, arcs: Arcs, prices: np.ndarray, limits: SizeLimits
    ) -> None:
        self.labels = labels
        self.costs = costs
        self.arcs = arcs
        self.prices = prices
        self.limits = limits
        # After `assign_rows`: the clusters whose excess no arc can remove.
        self.is_infeasible = np.zeros(len(prices), bool)
        self.proven_bound = -np.inf  # on the least cost among all clusters, not only the candidates
        self._cheapest_arcs: np.ndarray = np.empty(0, np.int32)

    def count_sizes(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=len(self.prices))

    def is_within_gap(self, max_gap: float) -> bool:
        """Whether the labels cost at most the fraction `max_gap` above `proven_bound`."""
        return max_gap > 0 and self.costs.sum() * (1 - max_gap) <= self.proven_bound

    def add_arcs(self, arcs: Arcs) -> None:
        self.arcs = Arcs(*map(np.concatenate, zip(self.arcs, arcs, strict=True)))

    def add_exit_arcs(self, arcs: Arcs) -> None:
        """Add arcs out of the infeasible clusters, whose prices had nothing to bound them until now."""
        self.add_arcs(arcs)
        price_changes = self.prices.take(arcs.labels) - self.prices.take(self.labels.take(arcs.rows))
        reduced_costs = arcs.costs - self.costs.take(arcs.rows) + price_changes
        self.prices = self.prices + self.is_infeasible * reduced_costs.min(initial=0)

    def keep_cheapest_arcs(self) -> None:
        """Keep the cheapest arc between each pair of adjacent clusters. These alone bound the prices."""
        self.arcs = Arcs(*(field.take(self._cheapest_arcs) for field in self.arcs))
        self._cheapest_arcs = np.arange(len(self._cheapest_arcs))

    def assign_rows(self, max_gap: float) -> None:
        """Meet the limits within the fraction `max_gap` of the least cost, or else set `is_infeasible`."""
        from ..kernels.cpu import min_cost_flow  # loads Numba

        limits = self.limits
        min_cost_flow.move_to_cheapest(
            min_cost_flow.Assignment(self.labels, self.costs, *self.arcs), self.prices
        )
        self._sort_arcs()
        assignment = min_cost_flow.Assignment(self.labels, self.costs, *self.arcs)
        sizes = self.count_sizes()
        prices = _center_prices(self.prices, limits)
        quotas = choose_quotas(prices, sizes, limits.lower, limits.upper)
        excess = np.append(sizes - quotas, quotas.sum() - limits.row_count)
        is_infeasible = np.zeros(len(excess), bool)
        nodes = min_cost_flow.Nodes(
            np.append(prices, 0.0), excess, quotas, limits.lower, limits.upper, is_infeasible
        )
        path_count = max(excess[excess > 0].sum(), _MIN_PATH_FRACTION * limits.row_count)
        tolerance = float(_GAP_FRACTION * max_gap * self.costs.sum() / path_count)
        self._cheapest_arcs = min_cost_flow.remove_excess(assignment, nodes, tolerance)
        self.prices = nodes.prices[:-1] - nodes.prices[-1]
        self.is_infeasible = is_infeasible[:-1]

    def _sort_arcs(self) -> None:
        """By the cluster that they leave, so that the solver's heaps of that cluster share the cache."""
        labels = narrow_labels(HOST, self.labels, len(self.prices))
        order = np.argsort(labels.take(self.arcs.rows), stable=True)
        self.arcs = Arcs(*(field.take(order) for field in self.arcs))


def _center_prices(prices: np.ndarray, limits: SizeLimits) -> np.ndarray:
    """The `prices`, shifted so that the quotas that their signs dictate can add up to the row count."""
    order = np.argsort(-prices, stable=True)
    totals = limits.lower.sum() + np.cumsum((limits.upper - limits.lower)[order])
    prices = prices - prices[order[np.searchsorted(totals, limits.row_count)]]
    return np.where(np.abs(prices) > _ROUNDING * np.abs(prices).max(), prices, 0.0)
