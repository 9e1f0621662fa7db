"""Prices under which the sizes are close to their limits: damped Newton steps on the dual problem.

The gradient is each cluster's excess. The Hessian is a graph Laplacian, whose weight between two clusters
is the number of rows that cross their boundary for each unit of price.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, cg

from ..arrays import Array, to_host
from ..kernels.assignment import AssignedBlock, Assignment
from ..sources import DataSource
from .candidates import Candidates
from .limits import choose_quotas

# A large step would move rows to clusters that are not among their candidates, so steps are damped. A row's
# spread is the difference in cost between its first and last candidates. The damping assumes that a price
# change of one spread moves these fractions of a cluster's rows, beyond those that the Hessian counts.
_ABSOLUTE_DAMPING = 1.0  # with a smaller value, the prices of well-separated clusters oscillate
_NEIGHBOR_DAMPING = 2.0  # the same, for a change relative to the prices of the neighboring clusters
_FULL_DAMPING_EXCESS = 0.04  # with a smaller fraction of the rows in excess, the damping is reduced
_MIN_DAMPING = 0.1
_MAX_BACKTRACKS = 3
_BACKTRACK_DIVISOR = 4  # each trial costs an assignment, so the step shrinks quickly
_PRIOR_WEIGHT = 1e-3  # in rows: the mean spread counts only for a cluster that is no row's candidate
_MIN_RELATIVE_SCALE = 1e-9  # keeps the bandwidth positive for a row that lies on its candidates
_MAX_BOUNDING_ROUNDS = 8
_BOUNDING_NEIGHBORS = 8  # the nearest centers of each center, found once for all rounds
# The density of rows at a boundary is estimated from at least this many rows for each cluster.
_MIN_BOUNDARY_ROWS = 8
_MAX_BOUNDARY_FRACTION = 0.25
_HESSIAN_ROWS_PER_CLUSTER = 128
_STEPS_PER_HESSIAN = 2
_BANDWIDTH_SAMPLE_ROWS = 2048
# The Hessian is only an estimate, so a rough solution is as good as a precise one.
_MAX_SOLVER_STEPS = 300
_SOLVER_TOLERANCE = 1e-2


class PricedAssignment(NamedTuple):
    prices: np.ndarray  # (k,)
    labels: np.ndarray  # (n,): each row's cheapest candidate
    slacks: np.ndarray  # (m, n): each candidate's cost plus price, less that of the cheapest
    excess: np.ndarray  # (k,): over the limit that applies to the cluster, or 0 if none does
    is_limited: np.ndarray  # (k,)
    dual_value: float  # a lower bound on the cost within the limits, if the candidates are the cheapest

    @property
    def excess_count(self) -> float:
        return float(np.abs(self.excess).sum() / 2)


def update_prices(
    candidates: Candidates,
    prices: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    max_steps: int,
    min_excess: float,
) -> PricedAssignment:
    """Take up to `max_steps` steps, while more than `min_excess` rows are in the wrong cluster."""
    assignment = _assign_by_prices(candidates, prices, lower, upper)
    spreads = _measure_spreads(candidates.labels, assignment.slacks, len(prices))
    has_range = lower < upper
    for step_index in range(max_steps if spreads.min() > 0 else 0):
        if assignment.excess_count <= min_excess:
            break
        # The nearer the solution, the smaller the steps, and the less damping they need.
        excess_fraction = assignment.excess_count / len(assignment.labels)
        strength = min(max(excess_fraction / _FULL_DAMPING_EXCESS, _MIN_DAMPING), 1)
        if step_index % _STEPS_PER_HESSIAN == 0:
            weights = _estimate_crossing_rates(candidates, assignment, spreads / strength)
        nominal_sizes = np.clip(len(assignment.labels) / len(prices), lower, np.maximum(upper, 1))
        damping = strength * _ABSOLUTE_DAMPING * nominal_sizes / np.maximum(spreads, spreads.mean())
        step = _solve_laplacian(weights, damping, assignment.excess, assignment.is_limited)
        # A positive price enforces the upper limit and a negative one the lower, so none crosses 0 in a step.
        signs = np.sign(np.where(assignment.prices == 0, assignment.excess, assignment.prices))
        for _ in range(_MAX_BACKTRACKS):
            trial_prices = assignment.prices + step
            trial_prices[has_range & (trial_prices * signs < 0)] = 0
            trial = _assign_by_prices(candidates, trial_prices, lower, upper)
            if trial.dual_value > assignment.dual_value:
                assignment = trial
                break
            step /= _BACKTRACK_DIVISOR
        else:
            break
    return assignment


def bound_prices(source: DataSource, centers: Array, prices: np.ndarray) -> np.ndarray:
    """Raise each price (B, k) that is so low that its cluster would take another cluster's center.

    A mean lies inside its own cluster, so this excludes no solution. Without it, a price that overshoots
    takes a whole distant group of rows at once, and the prices diverge.
    """
    if not prices.any():
        return prices
    batch_size, k = prices.shape
    assignment = Assignment(centers, prices=prices.max(axis=1, keepdims=True) - prices)
    top = AssignedBlock(source.make_block(centers), assignment).find_top_centers(min(_BOUNDING_NEIGHBORS, k))
    neighbors = to_host(top.labels) + k * np.arange(batch_size)[:, None, None]
    costs = to_host(top.costs)
    for _ in range(_MAX_BOUNDING_ROUNDS):
        prices = np.maximum(prices, (prices.take(neighbors) - costs).max(axis=2))
    return prices


def _assign_by_prices(
    candidates: Candidates, prices: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> PricedAssignment:
    slacks = prices.take(candidates.labels)
    slacks += candidates.costs
    totals = slacks.min(axis=0)
    slacks -= totals
    labels = ((slacks == 0) * candidates.labels).max(axis=0)
    sizes = np.bincount(labels, minlength=len(prices))
    targets = choose_quotas(prices, sizes, lower, upper)
    is_limited = (prices != 0) | (sizes <= lower) | (sizes >= upper)
    return PricedAssignment(
        prices, labels, slacks, sizes - targets, is_limited, totals.sum() - prices @ targets
    )


def _measure_spreads(labels: np.ndarray, slacks: np.ndarray, k: int) -> np.ndarray:
    """For each cluster, the mean spread of the rows that have it as a candidate, or else of all rows."""
    row_spreads = slacks.max(axis=0)
    sums = sum(np.bincount(rank_labels, row_spreads, k) for rank_labels in labels)
    return (sums + _PRIOR_WEIGHT * row_spreads.mean()) / (
        np.bincount(labels.ravel(), minlength=k) + _PRIOR_WEIGHT
    )


def _estimate_crossing_rates(
    candidates: Candidates, assignment: PricedAssignment, spreads: np.ndarray
) -> csr_array:
    """A kernel density estimate (k, k) at each boundary. Each row's bandwidth follows its costs."""
    n = len(assignment.labels)
    k = len(assignment.prices)
    scales = candidates.costs.max(axis=0)
    scales += scales.mean() * _MIN_RELATIVE_SCALE + np.finfo(float).tiny
    # The bandwidth covers about as many rows as have to move.
    fraction = min(max(assignment.excess_count, _MIN_BOUNDARY_ROWS * k) / n, _MAX_BOUNDARY_FRACTION)
    stride = max(n // _BANDWIDTH_SAMPLE_ROWS, 1)
    sample = assignment.slacks[:, ::stride] / scales[::stride]
    positive = np.append(sample[sample > 0], 1.0)
    rank = int(fraction * len(positive) / (len(sample) - 1))
    bandwidths = scales * max(np.partition(positive, rank)[rank], _MIN_RELATIVE_SCALE)

    stride = max(n // (_HESSIAN_ROWS_PER_CLUSTER * k), 1)
    bandwidths = bandwidths[::stride]
    heads = candidates.labels[:, ::stride]
    tails = np.broadcast_to(assignment.labels[::stride], heads.shape)
    # Each boundary is seen from both sides, so the kernel integrates to a half.
    rates = 0.5 / (bandwidths * (1 + assignment.slacks[:, ::stride] / bandwidths) ** 2)
    rates += (
        _NEIGHBOR_DAMPING / (2 * (len(heads) - 1)) / np.minimum(spreads.take(heads), spreads.take(tails[0]))
    )
    is_arc = heads != tails
    one_way = csr_array((rates[is_arc] * stride, (tails[is_arc], heads[is_arc])), shape=(k, k))
    return one_way + one_way.T


def _solve_laplacian(
    weights: csr_array, damping: np.ndarray, excess: np.ndarray, is_free: np.ndarray
) -> np.ndarray:
    """The change of prices that removes `excess`. It is 0 where `is_free` is false."""
    diagonal = weights.sum(axis=1) + damping
    # The system is scaled to a unit diagonal, which preconditions it.
    scales = is_free / np.sqrt(diagonal)
    operator = LinearOperator(weights.shape, lambda x: x - scales * (weights @ (scales * x)), dtype=float)
    return scales * cg(operator, scales * excess, rtol=_SOLVER_TOLERANCE, maxiter=_MAX_SOLVER_STEPS)[0]
