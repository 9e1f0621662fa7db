"""The state of Lloyd's iteration on the device, and the host's polling of it.

A batch item that has finished, or that has an empty cluster, is frozen until the host polls. The result
therefore does not depend on how often it polls.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ..arrays import Array, ArrayContext, fuse_elementwise, get_array_context, move_array, to_host
from ..arrays.nested import map_arrays
from ..kernels.assignment import Assignment
from ..sources import DataSource
from ..sources.checkpoint import Checkpoint
from .assignment import AssignmentRule, Clusters, sum_clusters
from .callback import CallbackDispatcher
from .convergence import ConvergenceCriterion

# Iterations between polls on a device: short at first, since those after convergence are wasted.
POLL_INTERVALS = (2, 2, 4, 4, 8)


class LloydState(NamedTuple):
    clusters: Clusters
    n_iter: Array  # (B,)
    converged: Array  # (B,)
    exhausted: Array  # (B,): some clusters stay empty, because every row lies on a center


class LloydStatus(NamedTuple):
    """The counters and flags (B,) of a `LloydState`, on the host."""

    n_iter: np.ndarray
    converged: np.ndarray
    exhausted: np.ndarray
    empty_counts: np.ndarray


class LloydResult(NamedTuple):
    centers: Array  # (B, k, d)
    labels: Array | None  # (B, n); None if they are the nearest centers, and would take a search to find
    weights: Array  # (B, k): of each cluster's rows
    n_iter: np.ndarray  # (B,)
    converged: np.ndarray  # (B,)

    @property
    def assignment(self) -> Assignment:
        return Assignment(self.centers, self.labels)

    @classmethod
    def concatenate_items(cls, results: Sequence[Self]) -> Self:
        """One batch of the items of all `results`. It has labels only if they all do."""
        return cls._make(
            None if any(array is None for array in arrays) else get_array_context(arrays[0]).xp.concat(arrays)
            for arrays in zip(*results, strict=True)
        )

    def select_items(self, indices: np.ndarray) -> Self:
        def take_items(array: Array) -> Array:
            context = get_array_context(array)
            return context.xp.take(array, context.asarray(indices, context.index_dtype), axis=0)

        return map_arrays(take_items, self)


def initialize_state(source: DataSource, assignment: Assignment, completed_iterations: int) -> LloydState:
    context = source.context
    clusters = sum_clusters(source, assignment)
    shape = clusters.empty_counts.shape
    all_false = context.full(shape, False, context.xp.bool)
    n_iter = context.full(shape, completed_iterations, clusters.empty_counts.dtype)
    return LloydState(clusters, n_iter, all_false, all_false)


def advance_state(
    source: DataSource,
    state: LloydState,
    centers: Array,
    converged: Array,
    criterion: ConvergenceCriterion,
    has_relocated: bool,
) -> tuple[Array, LloydState]:
    """The updated `centers`, and `state` with one more iteration counted. Frozen items keep theirs."""
    if centers.shape[0] == 1 and not source.is_asynchronous:  # polled after every iteration
        return centers, state._replace(n_iter=state.n_iter + 1, converged=converged)
    context = source.context
    empty_counts = 0 if has_relocated else state.clusters.empty_counts
    is_frozen, n_iter, converged = _count_iteration(
        context, state.n_iter, state.converged, converged, empty_counts, criterion.max_iter
    )
    centers = context.xp.where(is_frozen[:, None, None], state.clusters.centers, centers)
    return centers, state._replace(n_iter=n_iter, converged=converged)


@fuse_elementwise
def _count_iteration(
    context: ArrayContext,
    n_iter: Array,
    had_converged: Array,
    converged: Array,
    empty_counts: Array,
    max_iter: int,
) -> tuple[Array, Array, Array]:
    xp = context.xp
    is_frozen = had_converged | (n_iter >= max_iter) | (empty_counts > 0)
    return is_frozen, xp.where(is_frozen, n_iter, n_iter + 1), xp.where(is_frozen, had_converged, converged)


def needs_assignment(
    source: DataSource,
    rule: AssignmentRule,
    criterion: ConvergenceCriterion,
    state: LloydState,
    centers: Array,
) -> bool:
    """False if the iterations have ended, and no labels are needed for `centers` or they have not moved."""
    xp = source.context.xp
    if (source.is_asynchronous and rule.is_exact) or not xp.all(state.converged):
        return True
    return criterion.assigns_after_convergence and bool(xp.any(centers != state.clusters.centers))


class Plan(NamedTuple):
    """What to run before the next poll."""

    iteration_count: int = 0
    max_empty_count: int = 0  # if not 0, empty clusters must be relocated
    fill_mask: Array | None = None  # (B,): the items to relocate without an update

    @property
    def is_finished(self) -> bool:
        return not self.iteration_count and self.fill_mask is None


class Poller:
    """Reads the state, reports it to the callback and the checkpoint, and plans the next iterations."""

    status: LloydStatus

    def __init__(
        self,
        source: DataSource,
        rule: AssignmentRule,
        max_iter: int,
        callbacks: CallbackDispatcher,
        checkpoint: Checkpoint | None,
    ) -> None:
        self.source = source
        self.context = source.context
        self.rule = rule
        self.max_iter = max_iter
        self.callbacks = callbacks
        self.checkpoint = checkpoint
        self.runs_ahead = source.is_asynchronous and rule.is_exact and callbacks.callback is None
        self.previous_plan: Plan | None = None
        self.iteration = 0
        self.polls_since_relocation = 0
        self.fill_count = 0  # since the latest iteration

    def load_first_assignment(self, start: Array | Assignment) -> Assignment:
        """The assignment of `start`, or of the centers that the checkpoint has reached from it."""
        centers = start.centers if isinstance(start, Assignment) else start
        if self.checkpoint is not None and (record := self.checkpoint.begin_run(centers)).progress:
            self.iteration = record.progress
            start = move_array(record.arrays[0], self.context)
        return start if isinstance(start, Assignment) else self.rule.assign_rows(self.source, start)

    def make_result(self, state: LloydState) -> LloydResult:
        clusters = state.clusters
        weights = self.context.xp.asarray(clusters.statistics.weights, copy=True)
        n_iter = np.maximum(self.status.n_iter, 1)
        return LloydResult(
            clusters.centers, clusters.assignment.labels, weights, n_iter, self.status.converged
        )

    def poll_state(self, state: LloydState) -> Plan:
        if self.runs_ahead and self.previous_plan is None and self.max_iter and not self.callbacks.stopped:
            plan = Plan(min(self._get_next_interval(), self.max_iter))  # empty clusters would only freeze it
        else:
            self.status = self._read_status(state)
            if self.previous_plan is not None and self.previous_plan.iteration_count:
                self.callbacks.report_step("lloyd", self.iteration, state.clusters.centers)
            plan = self._make_plan(self.status, state.clusters.centers.shape[1])
        if self.checkpoint is not None and self.iteration and plan.iteration_count:
            self.checkpoint.advance_run(self.iteration, state.clusters.centers)
        self.previous_plan = plan
        self.fill_count = 0 if plan.fill_mask is None else self.fill_count + 1
        self.iteration += plan.iteration_count
        return plan

    def _read_status(self, state: LloydState) -> LloydStatus:
        xp = self.context.xp
        fields = [state.n_iter, state.converged, state.exhausted, state.clusters.empty_counts]
        if self.context.on_cpu:
            return LloydStatus(*map(to_host, fields))
        packed = xp.stack([xp.astype(field, state.n_iter.dtype, copy=False) for field in fields])
        n_iter, converged, exhausted, empty_counts = to_host(packed)
        return LloydStatus(n_iter, converged > 0, exhausted > 0, empty_counts)

    def _make_plan(self, status: LloydStatus, k: int) -> Plan:
        running = ~status.converged & (status.n_iter < (0 if self.callbacks.stopped else self.max_iter))
        is_running = bool(running.any())
        if max_empty_count := int(status.empty_counts.max()):
            unfilled = (status.empty_counts > 0) & ~status.exhausted
            fill_mask = unfilled & (status.n_iter == 0) if is_running else unfilled
            # Under the exact rule, each fill gives some center a row that it keeps, so k fills suffice.
            if fill_mask.any() and self.rule.is_exact and self.fill_count <= k:
                self.polls_since_relocation = 0
                return Plan(0, max_empty_count, self.context.asarray(fill_mask))
            if status.empty_counts[running].any():
                self.polls_since_relocation = 0
                return Plan(1, max_empty_count)
        if not is_running:
            return Plan()
        if not self.runs_ahead:
            return Plan(1)
        return Plan(min(self._get_next_interval(), self.max_iter - int(status.n_iter[running].min())))

    def _get_next_interval(self) -> int:
        interval = POLL_INTERVALS[min(self.polls_since_relocation, len(POLL_INTERVALS) - 1)]
        self.polls_since_relocation += 1
        return interval
