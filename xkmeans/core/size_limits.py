"""K-means with strict limits on the number of rows in each cluster: two assignment rules, and a start.

Under `PriceRule` the sizes are only near their limits. Its iterations are much faster than those under
`FlowRule`, which meets the limits, but may not converge where groups of rows lie far apart.
"""

import math
from dataclasses import replace

import numpy as np

from ..arrays import Array, take_rows, to_host
from ..kernels.assignment import Assignment
from ..kernels.reductions import INERTIA_TOLERANCE_EPS, STATISTICS
from ..kernels.statistics import ClusterStatistics
from ..sources import DataSource
from ..transport.assignment import find_cheapest_labels
from ..transport.candidates import find_candidates
from ..transport.limits import SizeLimits
from ..transport.prices import bound_prices, update_prices
from .assignment import AssignmentRule, update_centers
from .convergence import ConvergenceCriterion
from .lloyd import run_lloyd
from .lloyd_state import LloydResult
from .sampling import Sampler
from .size_relocation import relocate_centers
from .strategy import Run, select_algorithm

# Up to this many rows, every assignment is the cheapest, and the iterations continue until no label changes.
_MAX_SMALL_ROWS = 1000
_NEWTON_STEPS = 2  # in each assignment by prices; the prices carry over to the next
_MAX_PRICE_ITERATIONS = 30
# Stop when an update lowers the inertia by less than this factor × `tol` × inertia.
_PRICE_TOL_FACTOR = 10
_FLOW_TOL_FACTOR = 25
# A flow's labels cost at most this factor × `tol` more than a lower bound. The bound is loose: on image
# patches, labels that were 0.3% above it were 0.03% above the cheapest.
_GAP_TOL_FACTOR = 50

_MIN_SAMPLE_ROWS = 20_000  # above the size at which the search changes to mini-batches
_SAMPLE_ROWS_PER_CLUSTER = 64
# With limits this close, the unconstrained optimum is only a start, so a rough fit of a sample serves.
_MAX_TIGHT_RATIO = 2
_SAMPLE_MAX_ITER = 2


class PriceRule(AssignmentRule):
    """Each row goes to the cluster of least cost plus price, and the prices (B, k) adapt to the sizes."""

    is_exact = False

    def __init__(self, limits: SizeLimits, prices: np.ndarray) -> None:
        self.limits = limits
        self.prices = prices
        self.costs = np.full(len(prices), np.inf)  # (B,), of the latest assignment

    def assign_rows(self, source: DataSource, centers: Array) -> Assignment:
        lower, upper = self.limits.scale_to_sample(source.shape[1])
        self.prices = bound_prices(source, centers, self.prices)
        labels = np.empty((len(self.prices), source.shape[1]), np.int32)
        for item, candidates in enumerate(find_candidates(source, centers, self.prices)):
            priced = update_prices(candidates, self.prices[item], lower, upper, _NEWTON_STEPS, 0)
            self.prices[item] = priced.prices
            self.costs[item] = priced.dual_value
            labels[item] = priced.labels
        return source.assign_rows(Assignment(centers, labels))


class FlowRule(PriceRule):
    """Labels within the limits, which cost at most the fraction `max_gap` more than the cheapest."""

    def __init__(self, limits: SizeLimits, prices: np.ndarray, max_gap: float) -> None:
        super().__init__(limits, prices)
        self.max_gap = max_gap
        self.previous_costs = self.costs
        self.assignment = Assignment(None)  # the latest

    def assign_rows(self, source: DataSource, centers: Array) -> Assignment:
        self.previous_costs = self.costs
        labels, self.prices, self.costs = find_cheapest_labels(
            source, centers, self.prices, self.limits, self.assignment.labels, self.max_gap
        )
        self.assignment = Assignment(centers, labels)
        return source.assign_rows(self.assignment)


def assign_within_limits(source: DataSource, centers: Array, limits: SizeLimits) -> Assignment:
    """The cheapest labels within `limits` for the fixed `centers` (b, k, d)."""
    price_rule = PriceRule(limits, np.zeros(centers.shape[:2]))
    if source.shape[1] > _MAX_SMALL_ROWS:
        price_rule.assign_rows(source, centers)
    return FlowRule(limits, price_rule.prices, max_gap=0.0).assign_rows(source, centers)


def run_within_limits(source: DataSource, run: Run) -> LloydResult:
    config = run.config
    limits = config.limits
    assert limits is not None
    batch_size, n, _ = source.shape
    rule = PriceRule(limits, np.zeros((batch_size, config.k)))
    if callable(config.init):
        centers = config.init(run.callbacks.run)
        run.callbacks.report_step("seeding", 0, centers)
        meets_limits = False
    else:
        centers, meets_limits = _find_start(source, run, limits)
        if batch_size == 1 and not meets_limits:
            centers = _run_on_samples(source, centers, rule, run)

    iteration_count = 0
    if n > _MAX_SMALL_ROWS and not meets_limits:
        min_gain = config.tol * (1 if n <= 2**14 else _PRICE_TOL_FACTOR)
        criterion = ConvergenceCriterion(
            min(config.max_iter, _MAX_PRICE_ITERATIONS),
            get_min_improvement=lambda: source.context.asarray(
                min_gain * rule.costs, source.context.accumulator_dtype
            ),
            assigns_after_convergence=False,
        )
        result = run_lloyd(source, centers, criterion, rule, run.callbacks)
        centers = result.centers
        iteration_count = int(result.n_iter.max())
    return _run_flow_iterations(source, centers, rule, run, iteration_count)


def _run_flow_iterations(
    source: DataSource, centers: Array, price_rule: PriceRule, run: Run, completed_iterations: int
) -> LloydResult:
    context = source.context
    tol = run.config.tol if source.shape[1] > _MAX_SMALL_ROWS else 0.0
    rule = FlowRule(price_rule.limits, price_rule.prices, _GAP_TOL_FACTOR * tol)
    min_gain = max(_FLOW_TOL_FACTOR * tol, INERTIA_TOLERANCE_EPS * context.eps)

    def get_min_improvement() -> Array:
        """Infinity where the cost has stopped falling, which ends a cycle among tied labels."""
        values = np.where(rule.costs < rule.previous_costs, min_gain * rule.costs, np.inf)
        return context.asarray(values, context.accumulator_dtype)

    criterion = ConvergenceCriterion(
        run.config.max_iter - completed_iterations,
        get_min_improvement=get_min_improvement,
        assigns_after_convergence=False,
    )
    result = run_lloyd(source, centers, criterion, rule, run.callbacks)
    # The labels are the cheapest for the centers of the last assignment, not for those of the last update.
    n_iter = np.maximum(result.n_iter + completed_iterations - 1, 1)
    centers, labels = rule.assignment[:2]
    sizes = np.stack([np.bincount(item_labels, minlength=run.config.k) for item_labels in labels])
    return LloydResult(
        centers, labels, context.asarray(sizes, context.accumulator_dtype), n_iter, result.converged
    )


def _run_on_samples(source: DataSource, centers: Array, rule: PriceRule, run: Run) -> Array:
    k = centers.shape[1]
    size = min(max(32 * k, 2**13), source.sample_limit // 2)
    if source.shape[1] < 3 * size or size < 8 * k:
        return centers
    totals = 0.0
    sampler = Sampler(Sampler(source, run.rng).draw_sample(source.sample_limit, is_reused=False), run.rng)
    for step in range(24):
        if run.callbacks.stopped:
            break
        minibatch = sampler.draw_sample(size, is_reused=False)
        assignment = rule.assign_rows(minibatch, centers)
        decay = 0.7 * (1 - math.cos(math.pi * step / 24)) / 2
        totals = decay * totals + minibatch.reduce_rows(STATISTICS, assignment).packed
        centers = update_centers(source, assignment, ClusterStatistics(totals))
        run.callbacks.report_step("minibatch", step + 1, centers)
    return centers


def _find_start(source: DataSource, run: Run, limits: SizeLimits) -> tuple[Array, bool]:
    """The centers (B, k, d), and whether they are an unconstrained fit of all rows that meets the limits."""
    batch_size, n, _ = source.shape
    config = run.config
    sample_size = min(max(_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER * config.k), source.sample_limit)
    is_tight = np.all(limits.upper <= _MAX_TIGHT_RATIO * limits.lower)
    run_algorithm = select_algorithm(config, source)
    sample = None
    if is_tight and batch_size == 1 and n > 2 * sample_size:
        sample = Sampler(source, run.rng).draw_sample(sample_size)
        rough_config = replace(config, max_iter=_SAMPLE_MAX_ITER, checkpoint=None)
        result = run_algorithm(sample, Run(rough_config, run.callbacks))
    else:
        result = run_algorithm(source, run)
    sizes = to_host(result.weights)
    order = _match_to_limits(sizes, limits)
    centers = take_rows(source.context, result.centers, source.context.asarray(order))
    if sample is None:
        if limits.contains_sizes(np.take_along_axis(sizes, order, axis=1)):
            return centers, True
        sample = Sampler(source, run.rng).draw_sample(sample_size if batch_size == 1 else n)
    return relocate_centers(sample, centers, limits, run.rng), False


def _match_to_limits(sizes: np.ndarray, limits: SizeLimits) -> np.ndarray:
    """The order (B, k) of the clusters that gives the larger ones the larger limits."""
    order = np.empty(sizes.shape, np.int64)
    by_limit = np.argsort(-(limits.lower + limits.upper), stable=True)
    order[:, by_limit] = np.argsort(-sizes, axis=1, stable=True)
    return order
