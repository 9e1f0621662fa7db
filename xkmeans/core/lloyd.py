"""Lloyd's iteration, for B sets of centers (B, k, d) at once and under any assignment rule.

Under the exact rule, an iteration maps device arrays to device arrays and reads none of them, so a GPU runs
ahead of Python. `lloyd_state.py` holds the bookkeeping that this needs.
"""

from functools import partial

from ..arrays import Array
from ..kernels.assignment import Assignment
from ..sources import DataSource
from ..sources.checkpoint import Checkpoint
from .assignment import EXACT_RULE, AssignmentRule, sum_clusters, update_centers
from .callback import NO_CALLBACK, CallbackDispatcher
from .convergence import ConvergenceCriterion
from .empty_clusters import relocate_empty_clusters
from .lloyd_state import (
    LloydResult,
    LloydState,
    Poller,
    advance_state,
    initialize_state,
    needs_assignment,
)


def iterate_lloyd(
    source: DataSource,
    rule: AssignmentRule,
    criterion: ConvergenceCriterion,
    state: LloydState,
    max_empty_count: int = 0,
) -> LloydState:
    """Update the centers, relocate empty clusters, check convergence, and assign the rows."""
    clusters = state.clusters
    centers = update_centers(source, clusters.assignment, clusters.statistics)
    if max_empty_count:
        centers = relocate_empty_clusters(source, clusters, centers, max_empty_count).centers
    converged = criterion.check_convergence(source, clusters, centers)

    centers, state = advance_state(source, state, centers, converged, criterion, max_empty_count > 0)
    if max_empty_count or needs_assignment(source, rule, criterion, state, centers):
        clusters = sum_clusters(source, rule.assign_rows(source, centers), max_empty_count > 0)
    elif not criterion.assigns_after_convergence:
        clusters = clusters._replace(assignment=Assignment(centers))
    return state._replace(clusters=clusters)


def run_lloyd(
    source: DataSource,
    start: Array | Assignment,
    criterion: ConvergenceCriterion,
    rule: AssignmentRule = EXACT_RULE,
    callbacks: CallbackDispatcher = NO_CALLBACK,
    checkpoint: Checkpoint | None = None,
) -> LloydResult:
    """Iterate until every batch item has converged or reached `max_iter`.

    `start` is the first centers, or their assignment by `rule`. Under the exact rule, a cluster ends up
    empty only if every row lies on a center.
    """
    poller = Poller(source, rule, criterion.max_iter, callbacks, checkpoint)
    state = initialize_state(source, poller.load_first_assignment(start), poller.iteration)
    del start
    criterion = criterion.calibrate_tolerance(source, state.clusters.statistics)
    iterate = partial(iterate_lloyd, source, rule, criterion)
    compiled_iterate = source.compile_step(iterate, criterion.max_iter) if rule.is_exact else iterate

    while not (plan := poller.poll_state(state)).is_finished:
        if plan.fill_mask is not None:
            state = _fill_empty_clusters(source, state, plan.fill_mask, plan.max_empty_count)
        elif plan.max_empty_count:
            state = iterate(state, plan.max_empty_count)
        else:
            for _ in range(plan.iteration_count):
                state = compiled_iterate(state)
    return poller.make_result(state)


def _fill_empty_clusters(
    source: DataSource, state: LloydState, mask: Array, max_empty_count: int
) -> LloydState:
    """Relocate without an update, before the first iteration or after the last, for the items in `mask`."""
    xp = source.context.xp
    previous_centers = state.clusters.centers
    relocation = relocate_empty_clusters(source, state.clusters, previous_centers, max_empty_count)
    centers = xp.where(mask[:, None, None], relocation.centers, previous_centers)
    exhausted = mask & ~relocation.has_distant_rows
    converged = xp.where(mask, exhausted & (state.converged | (state.n_iter == 0)), state.converged)
    clusters = sum_clusters(source, EXACT_RULE.assign_rows(source, centers), expect_empty=True)
    return LloydState(clusters, state.n_iter, converged, state.exhausted | exhausted)
