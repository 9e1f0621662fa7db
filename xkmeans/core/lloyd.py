"""Lloyd's iteration, for B sets of centers (B, k, d) at once.

An iteration maps device arrays to device arrays and reads none of them, so a GPU runs ahead of Python.
A batch item that has finished, or that has an empty cluster, is frozen until the host polls. The result
therefore does not depend on how often it polls.
"""

from functools import partial

from ..arrays import Array, may_be_true
from ..sources import DataSource
from ..sources.checkpoint import Checkpoint
from .assignment import assign_clusters
from .callback import NO_CALLBACK, CallbackDispatcher
from .convergence import ConvergenceCriterion
from .empty_clusters import relocate_empty_clusters
from .lloyd_state import LloydResult, LloydState, Poller, initialize_state, make_result
from .update import update_centers


def iterate_lloyd(
    source: DataSource, criterion: ConvergenceCriterion, state: LloydState, max_empty_count: int = 0
) -> LloydState:
    """Update the centers, relocate empty clusters, check convergence, and assign the rows."""
    xp = source.context.xp
    assignment = state.assignment
    is_frozen = state.converged | (state.n_iter >= criterion.max_iter)

    centers = update_centers(source, assignment.centers, assignment.statistics)
    if max_empty_count:
        centers = relocate_empty_clusters(source, assignment, centers, max_empty_count).centers
    else:
        is_frozen = is_frozen | (assignment.empty_counts > 0)
    if may_be_true(source.context, is_frozen):
        centers = xp.where(is_frozen[:, None, None], assignment.centers, centers)
    converged = xp.where(is_frozen, state.converged, criterion.check_convergence(source, assignment, centers))
    n_iter = xp.where(is_frozen, state.n_iter, state.n_iter + 1)

    is_last = not source.is_asynchronous and not max_empty_count and bool(xp.all(converged))
    if is_last and not criterion.assigns_after_convergence:
        assignment = assignment._replace(centers=centers)
    elif not is_last or xp.any(centers != assignment.centers):
        assignment = assign_clusters(source, centers, expect_empty=max_empty_count > 0)
    return LloydState(assignment, n_iter, converged, state.exhausted)


def run_lloyd(
    source: DataSource,
    centers: Array,
    criterion: ConvergenceCriterion,
    callbacks: CallbackDispatcher = NO_CALLBACK,
    checkpoint: Checkpoint | None = None,
) -> LloydResult:
    """Iterate until every batch item has converged or reached `max_iter`, and leave no cluster empty."""
    poller = Poller(source, criterion.max_iter, callbacks, checkpoint)
    state = initialize_state(source, *poller.load_checkpoint(centers))
    criterion.calibrate_tolerance(source, state.assignment.statistics)
    iterate = source.compile_step(partial(iterate_lloyd, source, criterion), criterion.max_iter)

    while not (plan := poller.poll_state(state)).is_finished:
        if plan.fill_mask is not None:
            state = _fill_empty_clusters(source, state, plan.fill_mask, plan.max_empty_count)
        elif plan.max_empty_count:
            state = iterate_lloyd(source, criterion, state, plan.max_empty_count)
        else:
            for _ in range(plan.iteration_count):
                state = iterate(state)
    return make_result(source, state, poller.status)


def _fill_empty_clusters(
    source: DataSource, state: LloydState, mask: Array, max_empty_count: int
) -> LloydState:
    """Relocate without an update, before the first iteration or after the last, for the items in `mask`."""
    xp = source.context.xp
    previous_centers = state.assignment.centers
    relocation = relocate_empty_clusters(source, state.assignment, previous_centers, max_empty_count)
    centers = xp.where(mask[:, None, None], relocation.centers, previous_centers)
    exhausted = mask & ~relocation.has_distant_rows
    converged = xp.where(mask, exhausted & (state.converged | (state.n_iter == 0)), state.converged)
    assignment = assign_clusters(source, centers, expect_empty=True)
    return LloydState(assignment, state.n_iter, converged, state.exhausted | exhausted)
