"""K-means with strict limits on the number of rows in each cluster: the assignment rules and the start.

Under `PriceRule` the sizes are only near their limits. Its iterations are much faster than those under
`FlowRule`, which meets the limits, but may not converge where groups of rows lie far apart.
"""

from dataclasses import replace

import numpy as np

from ..arrays import Array, take_rows, to_host
from ..kernels.assignment import Assignment
from ..kernels.reductions import INERTIA, INERTIA_TOLERANCE_EPS
from ..sources import DataSource, InMemorySource
from ..transport.assignment import find_cheapest_labels
from ..transport.candidates import find_candidates
from ..transport.limits import SizeLimits
from ..transport.prices import bound_prices, update_prices
from . import tuning
from .assignment import AssignmentRule
from .callback import NO_CALLBACK, CallbackDispatcher
from .convergence import ConvergenceCriterion
from .lloyd import run_lloyd
from .lloyd_state import LloydResult
from .minibatch import run_minibatch
from .sampling import Sampler
from .seeding import init_kmeans_plusplus
from .size_relocation import relocate_centers
from .strategy import Run, select_algorithm

# Up to this many rows, every assignment is the cheapest, and the iterations continue until no label changes.
_MAX_SMALL_ROWS = 1000
_NEWTON_STEPS = 2  # in each assignment by prices; the prices carry over to the next
# Stop when an update lowers the inertia by less than this factor × `tol` × inertia.
_PRICE_TOL_FACTOR = 10
_FLOW_TOL_FACTOR = 25
# A flow's labels cost at most this factor × `tol` more than a lower bound. The bound is loose: on image
# patches, labels that were 0.3% above it were 0.03% above the cheapest.
_GAP_TOL_FACTOR = 50

_MIN_MINIBATCH_ROWS_PER_CLUSTER = 8  # in a fifth of the rows; with fewer, the sizes are mostly noise

_MIN_SAMPLE_ROWS = 20_000  # above the size at which the search changes to mini-batches
_SAMPLE_ROWS_PER_CLUSTER = 64
# With limits this close, the unconstrained optimum is only a start, so a rough fit of a sample serves.
_MAX_TIGHT_RATIO = 2

# Where the limits raise the inertia by this factor, far-apart rows share clusters. Which rows do so decides
# the inertia, so several starts are compared on a few rows.
_MIN_COMPARED_INERTIA_RATIO = 1.7
_MAX_COMPARED_K = 256
_MAX_COMPARED_STARTS = 8
_MAX_STRATIFIED_ROWS = 2**18


class PriceRule(AssignmentRule):
    """Each row goes to the cluster of least cost plus price, and the prices (B, k) adapt to the sizes."""

    is_exact = False

    def __init__(self, limits: SizeLimits, prices: np.ndarray) -> None:
        self.limits = limits
        self.prices = prices
        self.costs = np.full(len(prices), np.inf)  # (B,), of the latest assignment
        self.least_gain = np.inf  # of any update so far
        self.no_improvement_count = 0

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

    def has_converged(self, gains: np.ndarray, min_fraction: float) -> np.ndarray:
        """Where an update saves less than `min_fraction` of the cost; or everywhere, once they oscillate."""
        self.no_improvement_count += gains.sum() >= self.least_gain
        self.least_gain = min(self.least_gain, gains.sum())
        return (gains < min_fraction * self.costs) | (self.no_improvement_count >= tuning.MAX_NO_IMPROVEMENT)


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

    def has_converged(self, gains: np.ndarray, min_fraction: float) -> np.ndarray:
        """True also where the cost has stopped falling, which ends a cycle among tied labels."""
        return (gains < min_fraction * self.costs) | (self.costs >= self.previous_costs)


def assign_within_limits(source: DataSource, centers: Array, limits: SizeLimits) -> Assignment:
    """The cheapest labels within `limits` for the fixed `centers` (b, k, d)."""
    return FlowRule(limits, np.zeros(centers.shape[:2]), max_gap=0.0).assign_rows(source, centers)


def run_within_limits(source: DataSource, run: Run, centers: Array, needs_prices: bool) -> LloydResult:
    """From the result of `find_start`: mini-batches and iterations under `PriceRule`, then `FlowRule`."""
    config = run.config
    limits = config.limits
    assert limits is not None
    batch_size, n, _ = source.shape
    rule = PriceRule(limits, np.zeros((batch_size, config.k)))
    has_large_clusters = min(n // 5, source.sample_limit // 2) >= _MIN_MINIBATCH_ROWS_PER_CLUSTER * config.k
    is_large = batch_size == 1 and n > 2 * tuning.MIN_SAMPLE_ROWS and has_large_clusters
    if needs_prices and is_large and not (callable(config.init) or run.callbacks.stopped):
        centers, _ = run_minibatch(source, centers, run.rng, run.callbacks, rule=rule)

    iteration_count = 0
    if needs_prices and n > _MAX_SMALL_ROWS:
        min_gain = config.tol * (_PRICE_TOL_FACTOR if n > tuning.MIN_SAMPLE_ROWS else 1)
        result = _iterate_rule(source, centers, rule, config.max_iter, min_gain, run.callbacks)
        centers = result.centers
        iteration_count = int(result.n_iter.max())

    tol = config.tol if n > _MAX_SMALL_ROWS else 0.0
    flow_rule = FlowRule(limits, rule.prices, _GAP_TOL_FACTOR * tol)
    max_iter = config.max_iter - iteration_count
    result = _iterate_rule(source, centers, flow_rule, max_iter, _FLOW_TOL_FACTOR * tol, run.callbacks)
    # The labels are the cheapest for the centers of the last assignment, so the last update is discarded.
    centers = flow_rule.assignment.centers
    labels: Array = flow_rule.assignment.labels
    sizes = np.stack([np.bincount(item_labels, minlength=config.k) for item_labels in labels])
    weights = source.context.asarray(sizes, source.context.accumulator_dtype)
    n_iter = np.maximum(iteration_count + result.n_iter - 1, 1)
    return LloydResult(centers, labels, weights, n_iter, result.converged)


def _iterate_rule(
    source: DataSource,
    centers: Array,
    rule: PriceRule,
    max_iter: int,
    min_gain: float,
    callbacks: CallbackDispatcher = NO_CALLBACK,
) -> LloydResult:
    """Lloyd's iteration, until an update saves less than the fraction `min_gain` of the cost."""
    context = source.context
    min_gain = max(min_gain, INERTIA_TOLERANCE_EPS * context.eps)

    def is_gain_small(gains: Array) -> Array:
        return context.asarray(rule.has_converged(to_host(gains), min_gain))

    criterion = ConvergenceCriterion(max_iter, 0.0, is_gain_small, assigns_after_convergence=False)
    return run_lloyd(source, centers, criterion, rule, callbacks)


def find_start(source: DataSource, run: Run) -> tuple[Array, bool]:
    """The centers (B, k, d), and whether iterations under `PriceRule` should follow."""
    batch_size, n, _ = source.shape
    config = run.config
    limits = config.limits
    assert limits is not None
    if callable(config.init):
        centers = config.init(run.callbacks.run)
        run.callbacks.report_step("seeding", 0, centers)
        return centers, True
    sample_size = min(max(_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER * config.k), source.sample_limit)
    is_tight = np.all(limits.upper <= _MAX_TIGHT_RATIO * limits.lower)
    run_algorithm = select_algorithm(config, source)
    sample = None
    if is_tight and batch_size == 1 and n > 2 * sample_size:
        sample = Sampler(source, run.rng).draw_sample(sample_size)
        result = run_algorithm(sample, Run(replace(config, max_iter=2, checkpoint=None), run.callbacks))
    else:
        result = run_algorithm(source, run)
    sizes = to_host(result.weights)
    order = _match_to_limits(sizes, limits)
    unlimited_centers = take_rows(source.context, result.centers, source.context.asarray(order))
    if sample is None:
        if limits.contains_sizes(np.take_along_axis(sizes, order, axis=1)):
            return unlimited_centers, False
        sample = Sampler(source, run.rng).draw_sample(sample_size if batch_size == 1 else n)
    centers = relocate_centers(sample, unlimited_centers, limits, run.rng)
    if batch_size > 1 or not config.searches or config.k > _MAX_COMPARED_K or run.callbacks.stopped:
        return centers, True

    sample = _draw_stratified_sample(sample, unlimited_centers)
    sample_limits = limits.round_to_sample(sample.shape[1])
    rule = FlowRule(sample_limits, np.zeros((1, config.k)), _GAP_TOL_FACTOR * config.tol)
    limited_inertia = sample.reduce_rows(INERTIA, rule.assign_rows(sample, centers))
    unlimited_inertia = sample.reduce_rows(INERTIA, Assignment(unlimited_centers))
    if not limited_inertia[0] > _MIN_COMPARED_INERTIA_RATIO * unlimited_inertia[0]:
        return centers, True
    if n > sample_size:  # the best start depends on the groups' sizes, which the first sample only estimates
        sample = Sampler(source, run.rng).draw_sample(min(_MAX_STRATIFIED_ROWS, source.sample_limit))
        sample = _draw_stratified_sample(sample, unlimited_centers)
    return _compare_starts(sample, centers, sample_limits, run), False


def _draw_stratified_sample(source: InMemorySource, centers: Array) -> InMemorySource:
    """About `_MAX_SMALL_ROWS` rows or 16 a cluster, in which each cluster has its exact share."""
    n = source.shape[1]
    k = centers.shape[1]
    size = max(_MAX_SMALL_ROWS // k, 16) * k
    if n <= max(size, _MAX_SMALL_ROWS):
        return source
    (candidates,) = find_candidates(source, centers, np.zeros((1, k)), 1)
    order = np.lexsort((candidates.costs[0], candidates.labels[0]))
    return source.select_rows(np.sort(order[(2 * np.arange(size) + 1) * n // (2 * size)]), None)


def _compare_starts(sample: InMemorySource, centers: Array, limits: SizeLimits, run: Run) -> Array:
    """The best centers that iterations on `sample` reach, from `centers` and from other seeds."""
    config = run.config
    start_count = min(2 * _MAX_COMPARED_K // config.k, _MAX_COMPARED_STARTS)
    seeds = init_kmeans_plusplus(sample, config.k, run.rng, 1, start_count - 1)
    starts = sample.context.xp.concat([centers, relocate_centers(sample, seeds, limits, run.rng, noise=0.15)])
    rule = FlowRule(limits, np.zeros(starts.shape[:2]), _GAP_TOL_FACTOR * config.tol)
    result = _iterate_rule(sample, starts, rule, config.max_iter, _FLOW_TOL_FACTOR * config.tol)
    is_best = rule.costs <= rule.costs.min() * (1 + tuning.GAIN_TIE_TOLERANCE)
    return result.select_items(np.argmax(is_best, keepdims=True)).centers


def _match_to_limits(sizes: np.ndarray, limits: SizeLimits) -> np.ndarray:
    """The order (B, k) of the clusters that gives the larger ones the larger limits."""
    order = np.empty(sizes.shape, np.int64)
    by_limit = np.argsort(-(limits.lower + limits.upper), stable=True)
    order[:, by_limit] = np.argsort(-sizes, axis=1, stable=True)
    return order
