"""Mini-batch k-means with decaying statistics, and merge-split moves between the mini-batches.

A step maps device arrays to device arrays of the same shapes and reads none, so a backend can compile it.
The step counter, the schedule and the random numbers are device arrays too.
"""

import math
from collections import Counter
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ..arrays import Array, ArrayContext, fuse_elementwise, generate_slices, take_rows
from ..kernels.assignment import Assignment
from ..kernels.center_groups import CenterGroups, Routing
from ..kernels.reductions import STATISTICS
from ..metrics import Metric
from ..sources import DataSource, InMemorySource
from . import merge_split, tuning
from .assignment import EXACT_RULE, AssignmentRule
from .callback import CallbackDispatcher
from .routing import choose_routing, estimate_min_work, group_centers, regroup_centers
from .sampling import Sampler

_MAX_JITTER_MULTIPLIER = 2**8  # leaves a float32 jitter 16 bits
_MAX_UNSCALED_NORM = 2.0**16  # the fourth powers of such rows fit float32


class _StepParameters(NamedTuple):
    """The columns of the schedule."""

    decay: Array
    decayed_minibatch_count: Array  # the sum of the decayed weights of the mini-batches so far
    jitter_multiplier: Array  # shuffles the rows between epochs
    jitter_shift: Array  # moves through each stratum in the course of an epoch
    pivot_jitter: Array


class _StepKind(NamedTuple):
    """Which operations a step runs. The host knows this, so a compiled step holds no others."""

    estimates_axes: bool
    makes_moves: bool


class _Schedule(NamedTuple):
    rule: AssignmentRule
    kinds: list[_StepKind]
    parameters: Array  # (steps, columns)
    random_axes: Array  # (steps, 1, d)
    jitters: Array  # (minibatch size,)


class _State(NamedTuple):
    step: Array  # (1,)
    centers: Array  # (1, k, d)
    weights: Array  # (1, k), decayed
    effective_weights: Array  # (1, k); times the centers, they give the decayed sums
    scatter_products: Array  # (1, k, d), decayed; a unit vector where the count is 0
    product_lengths: Array  # (1, k), with infinity for 0
    product_counts: Array  # (1, k): the decayed number of mini-batches in them
    groups: tuple[Array, ...]  # `CenterGroups`, or empty if the assignment is exact


def run_minibatch(
    source: DataSource,
    centers: Array,
    rng: np.random.Generator,
    callbacks: CallbackDispatcher,
    keeps_bounds: bool = True,
    rule: AssignmentRule = EXACT_RULE,
) -> tuple[Array, Routing | None]:
    """The centers after a few epochs, and the routing with which to refine them, if that is faster.

    `keeps_bounds` says that exact refining iterations would prune by the earlier ones.
    Mini-batch noise lets the centers escape shallow local minima. Under another `rule` than the exact one,
    the steps make no moves and are not routed.
    """
    _, k, d = centers.shape
    sample_count, minibatch_size, step_count = tuning.plan_minibatches(
        source.shape[1], d, k, source.sample_limit, has_size_limits=not rule.is_exact
    )
    schedule = _make_schedule(source, step_count, minibatch_size, rng, rule)
    state = _initialize_state(source, centers, schedule)
    is_routable = rule.is_exact and source.supports_routing and tuning.may_route(k, d)
    for step_ranges in _split_steps(step_count, sample_count, is_routable):
        sampler = None  # frees the previous sample first
        sampler = Sampler(Sampler(source, rng).draw_sample(source.sample_limit, is_reused=False), rng)
        for steps in step_ranges:
            routing = None
            if is_routable and steps.start == 0:
                routing = Routing(group_centers(sampler.source, centers, rng), tuning.WARMUP_PROBES)
            elif is_routable:
                routing = _plan_routing(sampler, state, tuning.MAX_MINIBATCH_EXCESS, tuning.MAX_ROUTED_WORK)
            state = state._replace(groups=() if routing is None else routing.groups)
            probe_count = 0 if routing is None else routing.probe_count
            state = _run_steps(sampler, schedule, probe_count, steps, state, callbacks)
            if callbacks.stopped:
                return state.centers, None
    max_work = tuning.MAX_ROUTED_WORK_WITH_BOUNDS if keeps_bounds else tuning.MAX_ROUTED_WORK
    if routing is None or sampler is None or estimate_min_work(routing) > max_work:
        return state.centers, None  # the refinement would need more probes still
    return state.centers, _plan_routing(sampler, state, tuning.MAX_REFINEMENT_EXCESS, max_work)


def _split_steps(step_count: int, sample_count: int, has_warmup: bool) -> list[list[slice]]:
    """For each sample, the ranges of steps that share a probe count."""
    samples = [[steps] for steps in generate_slices(step_count, -(-step_count // sample_count))]
    first_stop = samples[0][0].stop
    if has_warmup:
        warmup_stop = math.ceil(tuning.WARMUP_FRACTION * step_count)
        if warmup_stop < first_stop:
            samples[0] = [slice(0, warmup_stop), slice(warmup_stop, first_stop)]
    return samples


def _plan_routing(sampler: Sampler, state: _State, max_excess: float, max_work: float) -> Routing | None:
    if state.groups:
        groups = regroup_centers(sampler.source, state.centers, CenterGroups(*state.groups).means, 2)
    else:
        groups = group_centers(sampler.source, state.centers, sampler.rng)
    return choose_routing(sampler, state.centers, groups, max_excess, max_work)


def _make_schedule(
    source: DataSource,
    step_count: int,
    minibatch_size: int,
    rng: np.random.Generator,
    rule: AssignmentRule = EXACT_RULE,
) -> _Schedule:
    context = source.context
    steps = np.arange(step_count)
    steps_per_epoch = max(round(source.sample_limit / minibatch_size), 1)
    epochs = steps // steps_per_epoch
    decays = tuning.get_decays(step_count, steps_per_epoch)
    is_searching = (steps < tuning.LAST_MOVE_FRACTION * step_count) & rule.is_exact
    makes_moves = is_searching & (steps % 2 == 1)
    counts = list(accumulate(decays, lambda count, decay: decay * count + 1, initial=0))
    parameters = _StepParameters(
        decay=decays,
        decayed_minibatch_count=counts[1:],
        jitter_multiplier=rng.integers(1, _MAX_JITTER_MULTIPLIER, step_count)[epochs],
        jitter_shift=steps / steps_per_epoch + rng.random(step_count)[epochs],
        pivot_jitter=rng.random(step_count),
    )
    estimates_axes = makes_moves if step_count >= tuning.MIN_SPARSE_AXIS_STEPS else is_searching
    return _Schedule(
        rule,
        list(map(_StepKind, estimates_axes.tolist(), makes_moves.tolist())),
        context.asarray(np.column_stack(parameters), context.accumulator_dtype),
        merge_split.draw_random_axes(context, step_count, source.shape[2], rng),
        context.asarray(rng.random(minibatch_size), context.accumulator_dtype),
    )


def _initialize_state(source: DataSource, centers: Array, schedule: _Schedule) -> _State:
    context = source.context
    zeros = context.full(centers.shape[:2], 0.0)
    axes = schedule.random_axes[:1, ...] + zeros[..., None]
    return _State(
        context.full((1,), 0, context.index_dtype), centers, zeros, zeros, axes, zeros + 1, zeros, ()
    )


def _run_steps(
    sampler: Sampler,
    schedule: _Schedule,
    probe_count: int,
    steps: slice,
    state: _State,
    callbacks: CallbackDispatcher,
) -> _State:
    """Steps with and without moves alternate, so two are compiled as one, unless a callback follows each."""
    kinds = schedule.kinds[steps]
    group_size = 2 if callbacks.callback is None else 1
    groups = [tuple(kinds[group]) for group in generate_slices(len(kinds), group_size)]
    run_group = partial(_run_group, sampler, schedule, probe_count)
    compiled_groups = {
        group: sampler.source.compile_step(partial(run_group, group), call_count)
        for group, call_count in Counter(groups).items()
    }
    for index, group in enumerate(groups, steps.start + 1):
        state = compiled_groups[group](state) if schedule.rule.is_exact else run_group(group, state)
        callbacks.report_step("minibatch", index, state.centers)
        if callbacks.stopped:
            break
    return state


def _run_group(
    sampler: Sampler, schedule: _Schedule, probe_count: int, kinds: tuple[_StepKind, ...], state: _State
) -> _State:
    for kind in kinds:
        state = _run_step(sampler, schedule, probe_count, kind, state)
    return state


def _run_step(
    sampler: Sampler, schedule: _Schedule, probe_count: int, kind: _StepKind, state: _State
) -> _State:
    """Assign one mini-batch, update the centers and their principal axes, and merge and split."""
    context = sampler.source.context
    xp = context.xp
    row = xp.take(schedule.parameters, state.step, axis=0)
    parameters = _StepParameters(*(row[0, column] for column in range(row.shape[1])))
    jitters = _shuffle_jitters(
        context, schedule.jitters, parameters.jitter_multiplier, parameters.jitter_shift
    )
    minibatch = sampler.select_strata(jitters)

    routing = Routing(CenterGroups(*state.groups), probe_count) if probe_count else None
    if routing is None:
        assignment = schedule.rule.assign_rows(minibatch, state.centers)
    else:
        assignment = minibatch.assign_rows(Assignment(state.centers, routing=routing))
    geometry = _update_centers(minibatch, assignment, state, parameters.decay)
    minibatch.accumulators.clear()  # frees a table of sums
    state = state._replace(
        centers=geometry.centers, weights=geometry.weights, effective_weights=geometry.effective_weights
    )
    if kind.estimates_axes:
        state = _update_principal_axes(minibatch, assignment.labels, state, geometry.means)
    if kind.makes_moves and geometry.centers.shape[1] > 2:
        random_axis = xp.take(schedule.random_axes, state.step, axis=0)
        state = _merge_and_split(minibatch, state, geometry, parameters, random_axis)
        if routing is not None:
            state = state._replace(groups=regroup_centers(minibatch, state.centers, routing.groups.means, 1))
    return state._replace(step=state.step + 1)


@fuse_elementwise
def _shuffle_jitters(context: ArrayContext, jitters: Array, multiplier: Array, shift: Array) -> Array:
    values = jitters * multiplier + shift
    return values - context.xp.floor(values)


def _update_centers(
    minibatch: InMemorySource, assignment: Assignment, state: _State, decay: Array
) -> merge_split.ClusterGeometry:
    """Add the mini-batch's statistics to the decayed earlier ones."""
    context = minibatch.context
    statistics = minibatch.reduce_rows(STATISTICS, assignment)
    weights = merge_split.add_scaled(context, statistics.weights, state.weights, decay)
    earlier_weights = decay * state.effective_weights
    sums = merge_split.add_scaled(context, statistics.sums, state.centers, earlier_weights[..., None])
    centers = minibatch.metric.compute_centers(context, sums, weights, state.centers)
    return merge_split.compute_geometry(minibatch, centers, sums, weights)


def _update_principal_axes(minibatch: InMemorySource, labels: Array, state: _State, means: Array) -> _State:
    """One step of power iteration, added to the decayed earlier products."""
    context = minibatch.context
    max_row_norm = minibatch.block.max_row_norm
    is_moderate = not max_row_norm or 1 / _MAX_UNSCALED_NORM < max_row_norm < _MAX_UNSCALED_NORM
    axes = state.scatter_products / state.product_lengths[..., None]
    products = merge_split.compute_scatter_products(minibatch.block, labels, means, axes)
    del axes
    decays, counts = _decay_counts(context, state.product_counts)
    products = merge_split.add_scaled(context, products, state.scatter_products, decays[..., None])
    lengths = merge_split.compute_lengths(context, products, None if is_moderate else max_row_norm**2)
    return state._replace(scatter_products=products, product_lengths=lengths, product_counts=counts)


@fuse_elementwise
def _decay_counts(context: ArrayContext, counts: Array) -> tuple[Array, Array]:
    """The decay of each scatter product, which is 0 for a random axis, and the counts after this step."""
    decays = context.to_accumulator_dtype(counts > 0) * tuning.SCATTER_DECAY
    return decays, decays * counts + 1


def _merge_and_split(
    minibatch: InMemorySource,
    state: _State,
    geometry: merge_split.ClusterGeometry,
    parameters: _StepParameters,
    random_axis: Array,
) -> _State:
    context = minibatch.context
    scatters, gains = _estimate_scatters_and_gains(
        context,
        state.product_lengths,
        state.product_counts,
        parameters.decayed_minibatch_count,
        state.weights,
        state.effective_weights,
        metric=minibatch.metric,
    )
    axes = merge_split.PrincipalAxes(state.scatter_products, state.product_lengths, scatters)
    center_block = minibatch.make_center_block(state.centers)
    merges = merge_split.find_merge_candidates(center_block, state.effective_weights, parameters.pivot_jitter)
    moves = merge_split.select_moves(center_block, merges, gains)
    centers, is_changed, origins = merge_split.split_clusters(minibatch, geometry, axes, moves)
    weights, effective_weights, lengths, counts, restarts_axis = _restart_changed_clusters(
        context,
        is_changed,
        take_rows(context, state.weights, origins),
        take_rows(context, state.effective_weights, origins),
        state.product_lengths,
        state.product_counts,
    )
    products = context.xp.where(restarts_axis[..., None], random_axis, state.scatter_products)
    return _State(state.step, centers, weights, effective_weights, products, lengths, counts, state.groups)


@fuse_elementwise
def _estimate_scatters_and_gains(
    context: ArrayContext,
    lengths: Array,
    counts: Array,
    minibatch_count: Array,
    weights: Array,
    effective_weights: Array,
    metric: Metric,
) -> tuple[Array, Array]:
    """Each cluster's scatter along its axis, over as many mini-batches as its weight, and a split's gain."""
    xp = context.xp
    scatters = xp.where(lengths < math.inf, lengths, 0.0) * minibatch_count / counts
    gains = metric.estimate_split_gains(xp, scatters, weights, effective_weights)
    return scatters, gains * tuning.SPLIT_GAIN_FACTOR


@fuse_elementwise
def _restart_changed_clusters(
    context: ArrayContext,
    is_changed: Array,
    weights: Array,
    effective_weights: Array,
    lengths: Array,
    counts: Array,
) -> tuple[Array, ...]:
    """Halve the weights of the changed clusters. They get a random axis, as do those with none."""
    xp = context.xp
    fractions = 1 - context.to_accumulator_dtype(is_changed) / 2
    restarts_axis = is_changed | (lengths == math.inf)
    lengths = xp.where(restarts_axis, 1.0, lengths)
    counts = xp.where(restarts_axis, 0.0, counts)
    return weights * fractions, effective_weights * fractions, lengths, counts, restarts_axis
