"""Test cases with exact results, which the kernels must pass on a device before they are used."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ...arrays import HOST, Array, ArrayContext, generate_slices
from ...errors import summarize_error
from ...metrics import METRICS
from ..assignment import Accumulators, AssignedBlock, Assignment
from ..block import Block, BlockConfig
from ..center_groups import CenterGroups
from ..replay import ReplayedStep
from .assigner import MIN_FULL_SCANS
from .dense import CudaBlock

# (n, d, k). On a GPU: more tiles than it runs at once, so that races can show.
_DEVICE_SHAPE = (40_000, 128, 520)
_INTERPRETER_SHAPE = (150, 16, 70)
_DIRECT_PASSES = 4  # full scans, then a pass that sets the bounds, and one that uses them
_REPLAYED_PASSES = 4
_CACHE_BUDGET_BYTES = 2**26
_ROWS_PER_CHECK = 2**13


class _State(NamedTuple):
    centers: Array
    labels: Array
    sums: Array


def run_self_test(context: ArrayContext) -> str | None:
    """Raises if the kernels are wrong. Returns why CUDA graphs cannot be used, if they cannot."""
    n, d, k = _INTERPRETER_SHAPE if context is HOST else _DEVICE_SHAPE
    # Small integers and multiples of 2^-16, so that float64 products are exact and ties are true ties.
    rng = np.random.default_rng(0)
    means = rng.integers(-8, 9, (k // 2, d), np.int8)
    rows = means[rng.integers(len(means), size=n)] + rng.integers(-2, 3, (n, d), np.int8)
    centers = rows[:k] + rng.integers(-(2**15), 2**15, (k, d)) * 2.0**-16
    steps = rng.integers(-(2**13), 2**13, (k, d)) * 2.0**-16 * rng.integers(2, size=(k, 1))
    centers[1:4] = centers[0]
    centers[3, 0] += 2.0**-16  # closer than float16 can tell
    steps[1:4] = steps[0]

    config = BlockConfig(METRICS["euclidean"], _CACHE_BUDGET_BYTES)
    block = CudaBlock(context.asarray(rows[None].astype(np.float16)), None, config)
    device_steps = context.asarray(steps)
    step = partial(_move_and_assign, block, {}, device_steps)
    state = _State(context.asarray(centers[None]), None, None)
    for _ in range(2 if context is HOST else _DIRECT_PASSES):
        state = step(state)
        _check_state(block, state)
        if block.assigner is not None:  # use bounds, although there are too few centers to gain from them
            block.assigner.uses_bounds = True
            block.assigner.full_scan_count = MIN_FULL_SCANS
    _check_routing(block, state)
    if context is HOST:
        return "the interpreter has none"
    replayed_step = ReplayedStep(block, step, max_calls=2 * _REPLAYED_PASSES)
    try:
        for _ in range(_REPLAYED_PASSES):
            expected_centers = state.centers + device_steps
            state = replayed_step(state)
            _require_equal(state.centers, expected_centers, "centers")
            _check_state(block, state)
    except ArithmeticError as error:
        return summarize_error(error)
    return None if replayed_step.graph is not None else "; ".join(config.notes)


def _move_and_assign(block: Block, accumulators: Accumulators, steps: Array, state: _State) -> _State:
    assigned = AssignedBlock(block, Assignment(state.centers + steps), accumulators=accumulators)
    sums = assigned.compute_statistics().sums
    return _State(assigned.centers, assigned.get_labels(), sums)


def _check_state(block: Block, state: _State) -> None:
    centers = state.centers[0]
    center_indices = block.xp.arange(len(centers))[:, None]
    costs = AssignedBlock(block, Assignment(state.centers, state.labels)).costs[0]
    expected_sums = 0.0
    for chunk in generate_slices(len(costs), _ROWS_PER_CHECK):
        rows = block.data[0, chunk].astype(np.float64)
        scores = (centers * centers).sum(axis=1) - 2 * (rows @ centers.T)
        labels = scores.argmin(axis=1)
        _require_equal(state.labels[0, chunk], labels, "labels")
        _require_equal(costs[chunk], scores.min(axis=1) + (rows * rows).sum(axis=1), "costs")
        expected_sums = expected_sums + (labels == center_indices).astype(np.float64) @ rows
    _require_equal(state.sums[0], expected_sums, "sums")


def _check_routing(block: Block, state: _State) -> None:
    """With one probe among groups of one center, each of whose means is the next center."""
    xp = block.xp
    k = state.centers.shape[1]
    groups = CenterGroups(xp.roll(state.centers, -1, axis=1), xp.arange(k, dtype=xp.int32)[None])
    labels = block.find_nearest_routed(state.centers, groups, 1)
    expected_labels = block.make_similar_block(block.data).find_nearest(groups.means, is_iterating=False)
    _require_equal(labels, expected_labels, "routed labels")


def _require_equal(actual: Array, expected: Array, name: str) -> None:
    if not (actual == expected).all():
        raise ArithmeticError(f"wrong {name}")
