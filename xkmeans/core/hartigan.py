"""Moving single rows where that lowers the objective once both centers are updated (Hartigan's rule).

Lloyd's iteration misses these moves, because a row biases its own center towards itself. The moves are
sequential and the rows are few, so they run on the host.
"""

import numpy as np

from ..arrays import HOST, Array, to_host
from ..kernels.assignment import Assignment
from ..kernels.reductions import STATISTICS
from ..kernels.statistics import ClusterStatistics
from ..metrics import Metric
from ..sources import InMemorySource
from . import tuning

_MIN_GAIN_ULPS = 64  # of the centers' type; a smaller relative gain may be rounding error
_SINGLETON_TOLERANCE = 1e-6  # a cluster whose weight is this close to one row's has no other row


def should_refine_hartigan(source: InMemorySource, k: int) -> bool:
    _, n, d = source.shape
    is_small = n <= tuning.MAX_HARTIGAN_ROWS and n * k * d <= tuning.MAX_HARTIGAN_WORK
    return source.metric.additive and k > 1 and is_small


def move_single_rows(source: InMemorySource, assignment: Assignment) -> Array | None:
    """The centers once no row gains by moving, or None if none did at first."""
    context = source.context
    metric = source.metric
    batch_size, n, _ = source.shape
    all_rows = context.xp.broadcast_to(context.arange(n), (batch_size, n))
    points = to_host(source.block.take_points(all_rows))
    weights = source.get_host_weights()
    weights = np.ones((batch_size, n)) if weights is None else weights
    row_statistics = ClusterStatistics.from_sums(points * weights[..., None], weights).packed
    statistics = ClusterStatistics(to_host(source.reduce_rows(STATISTICS, assignment).packed).copy())
    centers = to_host(assignment.centers)
    labels = to_host(assignment.labels).copy()
    min_gain = _MIN_GAIN_ULPS * float(np.finfo(centers.dtype).eps)
    all_solutions = np.arange(len(labels))
    problems = all_solutions % batch_size  # 0 if the solutions share their rows

    moved_centers = None
    for _ in range(tuning.MAX_HARTIGAN_SWEEPS):
        centers = metric.compute_centers(HOST, statistics.sums, statistics.weights, centers)
        prepared_centers = metric.prepare_points(context, context.asarray(centers))
        costs = to_host(source.block.compute_costs(prepared_centers, slice(0, n), context.accumulator_dtype))
        is_candidate, _ = _find_best_moves(metric, costs, statistics, labels, weights, min_gain)
        queues = np.argsort(~is_candidate, axis=1, stable=True)[:, : is_candidate.sum(axis=1).max()]

        # Each solution takes its candidate rows in turn, and evaluates each against its current centers.
        previous_labels = labels.copy()
        for rows in queues.T:
            assigned = labels[all_solutions, rows]
            differences = points[problems, rows, None] - metric.prepare_points(HOST, centers)
            costs = metric.compute_costs(np, differences)[:, None]
            should_move, targets = _find_best_moves(
                metric, costs, statistics, assigned[:, None], weights[problems, rows, None], min_gain
            )
            (solutions,) = np.nonzero(should_move[:, 0])
            moved_statistics = row_statistics[problems[solutions], rows[solutions]]
            statistics.packed[solutions, assigned[solutions]] -= moved_statistics
            statistics.packed[solutions, targets[solutions, 0]] += moved_statistics
            labels[solutions, rows[solutions]] = targets[solutions, 0]
            centers = metric.compute_centers(HOST, statistics.sums, statistics.weights, centers)
        if np.array_equal(labels, previous_labels):
            break
        moved_centers = context.asarray(centers)
    return moved_centers


def _find_best_moves(
    metric: Metric,
    costs: np.ndarray,
    statistics: ClusterStatistics,
    labels: np.ndarray,
    weights: np.ndarray,
    min_gain: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Which rows (B, m) gain by moving, and to which cluster, from their `costs` (B, m, k)."""
    solutions = np.arange(len(labels))[:, None]
    assigned = (solutions, np.arange(labels.shape[1]), labels)
    divisors = metric.compute_divisors(np, statistics.sums, statistics.weights)
    with np.errstate(all="ignore"):
        removal_gains = -metric.compute_joining_cost(
            np, costs[assigned], divisors[solutions, labels], -weights
        )
        joining_costs = metric.compute_joining_cost(np, costs, divisors[:, None, :], weights[..., None])
        joining_costs[assigned] = np.inf
        has_other_rows = statistics.weights[solutions, labels] > weights * (1 + _SINGLETON_TOLERANCE)
        should_move = has_other_rows & (joining_costs.min(axis=2) < removal_gains * (1 - min_gain))
    return should_move, joining_costs.argmin(axis=2)
