"""The state of Lloyd's iteration on the device, and the host's polling of it."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ..arrays import Array, ArrayContext, move_array, to_host
from ..sources import DataSource
from ..sources.checkpoint import Checkpoint
from .assignment import Assignment, assign_clusters
from .callback import CallbackDispatcher

# Iterations between polls on a device: short at first, since those after convergence are wasted.
POLL_INTERVALS = (2, 2, 4, 4, 8)


class LloydState(NamedTuple):
    assignment: Assignment
    n_iter: Array  # (B,)
    converged: Array  # (B,)
    exhausted: Array  # (B,): some clusters stay empty, because every row lies on a center


class LloydStatus(NamedTuple):
    """The counters and flags (B,) of a `LloydState`, on the host."""

    n_iter: np.ndarray
    converged: np.ndarray
    exhausted: np.ndarray
    empty_counts: np.ndarray


@dataclass(frozen=True)
class LloydResult:
    centers: Array  # (B, k, d)
    weights: Array  # (B, k): of the rows nearest to each center
    n_iter: np.ndarray  # (B,)
    converged: np.ndarray  # (B,)

    def concatenate_with(self, context: ArrayContext, other: Self) -> "LloydResult":
        return LloydResult(
            context.xp.concat([self.centers, other.centers]),
            context.xp.concat([self.weights, other.weights]),
            np.concatenate([self.n_iter, other.n_iter]),
            np.concatenate([self.converged, other.converged]),
        )

    def select_batch_items(self, context: ArrayContext, indices: np.ndarray) -> "LloydResult":
        device_indices = context.asarray(indices, context.index_dtype)
        return LloydResult(
            context.xp.take(self.centers, device_indices, axis=0),
            context.xp.take(self.weights, device_indices, axis=0),
            self.n_iter[indices],
            self.converged[indices],
        )


def initialize_state(source: DataSource, centers: Array, completed_iterations: int) -> LloydState:
    context = source.context
    shape = (centers.shape[0],)
    all_false = context.full(shape, False, context.xp.bool)
    assignment = assign_clusters(source, centers)
    n_iter = context.full(shape, completed_iterations, assignment.empty_counts.dtype)
    return LloydState(assignment, n_iter, all_false, all_false)


def make_result(source: DataSource, state: LloydState, status: LloydStatus) -> LloydResult:
    weights = source.context.xp.asarray(state.assignment.statistics.weights, copy=True)
    return LloydResult(state.assignment.centers, weights, np.maximum(status.n_iter, 1), status.converged)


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
        self, source: DataSource, max_iter: int, callbacks: CallbackDispatcher, checkpoint: Checkpoint | None
    ) -> None:
        self.context = source.context
        self.max_iter = max_iter
        self.callbacks = callbacks
        self.checkpoint = checkpoint
        self.runs_ahead = source.is_asynchronous and callbacks.callback is None
        self.previous_plan: Plan | None = None
        self.iteration = 0
        self.polls_since_relocation = 0

    def load_checkpoint(self, centers: Array) -> tuple[Array, int]:
        """The centers that the checkpoint has reached from `centers`, and after how many iterations."""
        if self.checkpoint is not None and (record := self.checkpoint.begin_run(centers)).progress:
            self.iteration = record.progress
            centers = move_array(record.arrays[0], self.context)
        return centers, self.iteration

    def poll_state(self, state: LloydState) -> Plan:
        if self.runs_ahead and self.previous_plan is None and self.max_iter and not self.callbacks.stopped:
            plan = Plan(min(self._get_next_interval(), self.max_iter))  # empty clusters would only freeze it
        else:
            self.status = self._read_status(state)
            if self.previous_plan is not None and self.previous_plan.iteration_count:
                self.callbacks.report_step("lloyd", self.iteration, state.assignment.centers)
            plan = self._make_plan(self.status)
        if self.checkpoint is not None and self.iteration and plan.iteration_count:
            self.checkpoint.advance_run(self.iteration, state.assignment.centers)
        self.previous_plan = plan
        self.iteration += plan.iteration_count
        return plan

    def _read_status(self, state: LloydState) -> LloydStatus:
        xp = self.context.xp
        fields = [state.n_iter, state.converged, state.exhausted, state.assignment.empty_counts]
        if self.context.on_cpu:
            return LloydStatus(*map(to_host, fields))
        packed = xp.stack([xp.astype(field, state.n_iter.dtype, copy=False) for field in fields])
        n_iter, converged, exhausted, empty_counts = to_host(packed)
        return LloydStatus(n_iter, converged > 0, exhausted > 0, empty_counts)

    def _make_plan(self, status: LloydStatus) -> Plan:
        running = ~status.converged & (status.n_iter < (0 if self.callbacks.stopped else self.max_iter))
        is_running = bool(running.any())
        if max_empty_count := int(status.empty_counts.max()):
            unfilled = (status.empty_counts > 0) & ~status.exhausted
            fill_mask = unfilled & (status.n_iter == 0) if is_running else unfilled
            if fill_mask.any():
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
