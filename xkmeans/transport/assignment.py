"""The assignment step under size limits: the cheapest labels that meet them, by column generation.

Each round solves the transport problem among the rows' candidates. A pass under the new prices then either
proves that no row has a cheaper cluster, or supplies the next round's candidates.
"""

import numpy as np

from ..arrays import HOST, Array
from ..kernels.label_sort import narrow_labels
from ..kernels.reductions import INERTIA_TOLERANCE_EPS
from ..sources import DataSource
from .candidates import Candidates, compute_label_costs, find_candidates
from .flow import Arcs, Transport
from .limits import SizeLimits
from .prices import bound_prices, update_prices

_MAX_ROUNDS = 100  # ends a cycle that rounding could cause; every round meets the limits
# Identical rows tie between more clusters than they have candidates, so the bound can lag for many rounds
# behind labels that no longer improve.
_MAX_STALLED_ROUNDS = 2
_MIN_GAIN_PER_GAP = 0.1
_MAX_WIDENINGS = 3  # rounds of added candidates; identical rows could need one round for every few clusters
_NEWTON_STEPS = 8
_MIN_NEWTON_EXCESS_FRACTION = 0.01  # below this fraction of rows in excess, the flow is faster than a step
_COST_ERROR = 2.0**-30  # relative, between two kernels' costs of the same pair
_PRICE_ERROR_RATIO = 2.0**-10  # the rounding error of a price, relative to that of a cost


def find_cheapest_labels(
    source: DataSource,
    centers: Array,
    prices: np.ndarray,
    limits: SizeLimits,
    feasible_labels: np.ndarray | None,
    max_gap: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Labels (B, n) that cost at most the fraction `max_gap` more than the cheapest; prices; and costs (B,).

    The search starts from `prices` (B, k). Any `feasible_labels` are among the candidates.
    """
    prices = bound_prices(source, centers, prices)
    transports = [
        _start_transport(candidates, item_prices, limits)
        for candidates, item_prices in zip(find_candidates(source, centers, prices), prices, strict=True)
    ]
    if feasible_labels is not None:
        _add_label_arcs(source, centers, transports, feasible_labels)
    _solve_with_widening(source, centers, transports, limits, max_gap)
    assert all(limits.contains_sizes(transport.count_sizes()) for transport in transports)
    _close_gap(source, centers, transports, max_gap)
    labels = np.stack([transport.labels for transport in transports])
    prices = np.stack([transport.prices for transport in transports])
    return labels, prices, np.array([transport.costs.sum() for transport in transports])


def _close_gap(source: DataSource, centers: Array, transports: list[Transport], max_gap: float) -> None:
    """Improve the labels until they are within `max_gap` of the lower bound, or no longer improve."""
    error = max(_COST_ERROR, INERTIA_TOLERANCE_EPS * source.context.eps)
    is_finished = np.array([transport.is_within_gap(max_gap) for transport in transports])
    stall_counts = np.zeros(len(transports), int)
    for _ in range(_MAX_ROUNDS):
        if is_finished.all():
            return
        for transport in transports:
            transport.keep_cheapest_arcs()
        prices = np.stack([transport.prices for transport in transports])
        for item, candidates in enumerate(find_candidates(source, centers, prices)):
            transport = transports[item]
            bound = _compute_lower_bound(candidates, transport.prices, transport.limits)
            transport.proven_bound = max(transport.proven_bound, bound)
            is_finished[item] |= transport.is_within_gap(max_gap)
            if is_finished[item] or not _has_cheaper_candidate(transport, candidates, error):
                is_finished[item] = True
                continue
            previous_cost = transport.costs.sum()
            transport.add_arcs(_list_arcs(candidates, candidates.labels != transport.labels))
            transport.assign_rows(max_gap)
            is_stalled = transport.costs.sum() >= previous_cost * (1 - _MIN_GAIN_PER_GAP * max_gap)
            stall_counts[item] += is_stalled and max_gap > 0
            is_finished[item] = transport.is_within_gap(max_gap) or stall_counts[item] >= _MAX_STALLED_ROUNDS
        del candidates


def _compute_lower_bound(candidates: Candidates, prices: np.ndarray, limits: SizeLimits) -> float:
    """The dual value of the `prices` under which `candidates` were found."""
    sizes = np.bincount(candidates.labels[0], minlength=len(prices))
    return float(
        candidates.costs[0].sum() + prices @ (sizes - np.where(prices > 0, limits.upper, limits.lower))
    )


def _solve_with_widening(
    source: DataSource, centers: Array, transports: list[Transport], limits: SizeLimits, max_gap: float
) -> None:
    """Add candidates to the rows of each cluster whose excess the present candidates cannot remove."""
    for transport in transports:
        transport.assign_rows(max_gap)
    for widening in range(_MAX_WIDENINGS + 1):
        infeasible_transports = [transport for transport in transports if transport.is_infeasible.any()]
        if not infeasible_transports:
            break
        if widening < _MAX_WIDENINGS:
            _add_exit_arcs(source, centers, transports)
        else:
            labels = np.stack([_redistribute_excess(transport.labels, limits) for transport in transports])
            _add_label_arcs(source, centers, transports, labels)
        for transport in infeasible_transports:
            transport.assign_rows(max_gap)


def _add_exit_arcs(source: DataSource, centers: Array, transports: list[Transport]) -> None:
    prices = np.stack([np.where(transport.is_infeasible, np.inf, 0.0) for transport in transports])
    for transport, candidates in zip(transports, find_candidates(source, centers, prices, 1), strict=True):
        is_exit = transport.is_infeasible.take(transport.labels) & ~transport.is_infeasible.take(
            candidates.labels
        )
        transport.add_exit_arcs(_list_arcs(candidates, is_exit))


def _add_label_arcs(
    source: DataSource, centers: Array, transports: list[Transport], all_labels: np.ndarray
) -> None:
    all_costs = compute_label_costs(source, centers, all_labels)
    for transport, labels, costs in zip(transports, all_labels, all_costs, strict=True):
        transport.add_arcs(
            _list_arcs(Candidates(labels[None], costs[None]), labels[None] != transport.labels)
        )


def _start_transport(candidates: Candidates, prices: np.ndarray, limits: SizeLimits) -> Transport:
    """The problem among the `candidates`, which it overwrites, with prices that nearly meet the limits."""
    bound = _compute_lower_bound(candidates, prices, limits)
    sample_limits = limits.scale_to_sample(limits.row_count)
    min_excess = max(_MIN_NEWTON_EXCESS_FRACTION * limits.row_count, len(prices))
    prices = update_prices(candidates, prices, *sample_limits, _NEWTON_STEPS, min_excess).prices
    other_count, n = candidates.labels[1:].shape
    rows = np.tile(np.arange(n, dtype=np.int32), other_count)
    arcs = Arcs(rows, candidates.labels[1:].ravel(), candidates.costs[1:].ravel())
    transport = Transport(candidates.labels[0], candidates.costs[0], arcs, prices, limits)
    transport.proven_bound = bound
    return transport


def _redistribute_excess(labels: np.ndarray, limits: SizeLimits) -> np.ndarray:
    """Labels within the limits that differ from `labels` in the fewest rows, whatever the cost."""
    k = len(limits.lower)
    sizes = np.bincount(labels, minlength=k)
    targets = np.clip(sizes, limits.lower, limits.upper)
    shortfall = len(labels) - targets.sum()
    capacities = limits.upper - targets if shortfall > 0 else targets - limits.lower
    targets += np.sign(shortfall) * np.diff(np.minimum(np.cumsum(capacities), abs(shortfall)), prepend=0)
    order = np.argsort(narrow_labels(HOST, labels, k), stable=True)
    is_excess = np.arange(len(labels)) >= np.repeat(np.cumsum(sizes) - sizes + targets, sizes)
    labels = labels.copy()
    labels[order[is_excess]] = np.repeat(np.arange(k), np.maximum(targets - sizes, 0))
    return labels


def _has_cheaper_candidate(transport: Transport, candidates: Candidates, error: float) -> bool:
    prices = transport.prices - transport.prices.min()
    assigned_totals = transport.costs + prices.take(transport.labels)
    best_totals = candidates.costs[0] + prices.take(candidates.labels[0])
    is_cheaper = best_totals < assigned_totals - error * (transport.costs + prices.max() * _PRICE_ERROR_RATIO)
    return bool(np.any(is_cheaper & (candidates.labels[0] != transport.labels)))


def _list_arcs(candidates: Candidates, mask: np.ndarray) -> Arcs:
    rows = np.broadcast_to(np.arange(mask.shape[1], dtype=np.int32), mask.shape)
    return Arcs(rows[mask], candidates.labels[mask], candidates.costs[mask])
