"""Plans a first pass: the groups of centers, and whether `BallBounds` on them would skip enough groups."""

from typing import NamedTuple

import numpy as np

from ...arrays import HOST, take_rows
from ..block import Block
from ..center_groups import order_by_bisection
from .group_balls import estimate_scored_fraction
from .quantize import INT8
from .simd.target import PANEL_BITS

MAX_GROUP_COUNT = 256
# Narrower rows are scored so fast that groups of two panels, with half as many bounds, take less time.
_MIN_ONE_PANEL_COLUMNS = 128
# In a single pass, scoring short rows against larger groups is faster than selecting them for smaller ones.
_MAX_SHORT_ROW_COLUMNS = 48
_SHORT_ROW_GROUP_SIZE = 64
_MAX_SINGLE_PASS_GROUP_BITS = 8  # large groups are fastest, but the slot takes bits from the score
_MAX_UNPRUNED_INT8_GROUP_BITS = 6  # int8 leaves many rows ambiguous, whose nearest groups are scored twice
# The least size of a pass that is pruned. Ordering the centers takes as long as scoring about 5,000 rows.
_MIN_PRUNED_ROWS = 2**15
_MIN_PRUNED_CENTERS = 256
_MAX_SCORED_FRACTION = 0.75  # above it, computing the ball bounds takes longer than they save


class GroupPlan(NamedTuple):
    """A plan affects only the time: any plan gives exact labels for any centers of its shape."""

    slot_centers: np.ndarray  # (B, k)
    group_bits: int
    has_balls: bool


def plan_iterations(block: Block, prepared_centers: np.ndarray, max_group_count: int) -> GroupPlan:
    """At most `max_group_count` groups of nearby centers."""
    _, k, d = prepared_centers.shape
    min_group_size = -(-k // max_group_count)
    group_bits = max((min_group_size - 1).bit_length(), PANEL_BITS + (d < _MIN_ONE_PANEL_COLUMNS))
    order = order_by_bisection(HOST, prepared_centers, 2**group_bits)
    if not _is_above_pruning_threshold(block, k):
        return GroupPlan(order, group_bits, has_balls=False)
    ordered_centers = take_rows(HOST, prepared_centers[:1], order[:1])
    with np.errstate(all="ignore"):  # values that overflow only prune nothing
        scored_fraction = estimate_scored_fraction(block.metric, ordered_centers, 2**group_bits)
    return GroupPlan(order, group_bits, has_balls=scored_fraction <= _MAX_SCORED_FRACTION)


def plan_single_pass(block: Block, encoding: int, prepared_centers: np.ndarray) -> GroupPlan:
    """Groups of nearby centers if balls prune them, and otherwise large groups in the given order."""
    batch_size, k, d = prepared_centers.shape
    if _is_above_pruning_threshold(block, k):
        group_count = -(-k // _SHORT_ROW_GROUP_SIZE) if d <= _MAX_SHORT_ROW_COLUMNS else k
        plan = plan_iterations(block, prepared_centers, min(group_count, MAX_GROUP_COUNT))
        if plan.has_balls:
            return plan
    max_group_bits = _MAX_UNPRUNED_INT8_GROUP_BITS if encoding == INT8 else _MAX_SINGLE_PASS_GROUP_BITS
    group_bits = min(max((k - 1).bit_length(), PANEL_BITS), max_group_bits)
    return GroupPlan(np.broadcast_to(np.arange(k), (batch_size, k)), group_bits, has_balls=False)


def _is_above_pruning_threshold(block: Block, k: int) -> bool:
    return k >= _MIN_PRUNED_CENTERS and block.shape[1] >= _MIN_PRUNED_ROWS
