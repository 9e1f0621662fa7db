"""Plans a first pass: the groups of centers, and which lower bounds on them are worth computing."""

from typing import NamedTuple

import numpy as np

from ...arrays import HOST, take_rows
from ..center_groups import order_by_bisection
from .base import MAX_FLOAT32_NORM, CompiledBlock
from .group_balls import compute_group_balls, estimate_scored_fraction
from .projection import Projection, choose_projection
from .quantize import INT8

# At these measured widths, groups of 32 save more in bound updates than groups of 16 do in scores.
_LARGE_GROUP_WIDTHS = range(128)
_LARGE_GROUP_WIDTHS_AT_SMALL_K = range(8, 49)
_MAX_SMALL_K = 128
_MIN_GROUP_BITS = 4  # one panel
_MAX_SINGLE_PASS_GROUP_BITS = 8  # large groups cost least, but the slot takes bits of the score
_MAX_UNPRUNED_INT8_GROUP_BITS = 6  # int8 leaves many rows ambiguous, whose nearest groups are scored twice
MAX_GROUP_COUNT = 256
# A first pass is pruned from this size. Planning takes as long as scoring about 5,000 rows.
_MIN_PRUNED_ROWS = 2**15
_MIN_PRUNED_ROWS_PER_CENTER = 4  # in a block of a stream, since each prepares the centers' bounds again
_MIN_PRUNED_CENTERS = 256
# In a single pass, short rows are cheaper to score against larger groups than to select for smaller ones.
_MAX_SHORT_ROW_COLUMNS = 48
_MIN_SHORT_ROW_GROUP_BITS = 6
_MAX_BALL_SCORED_FRACTION = 0.75  # above this, scoring the means and selecting rows cost more than they save
_MIN_PROJECTED_PAIRS_PER_COLUMN = 2**18  # n × k / d; finding the basis then takes a tenth of the pass
_SAMPLE_ROWS = 64

# Keys of `BlockConfig.hints`, each with k.
_UNPRUNABLE_HINT = "unprunable"  # the rows of the largest pass that could not be pruned
_PLAN_HINT = "plan"


class GroupPlan(NamedTuple):
    """It decides only the time: any plan gives exact labels for any centers of its shape."""

    slot_centers: np.ndarray  # (B, k)
    group_bits: int
    has_balls: bool = False
    projection: Projection | None = None  # in place of the balls

    @property
    def is_pruned(self) -> bool:
        return self.has_balls or self.projection is not None


def plan_iterations(
    block: CompiledBlock, encoding: int, prepared_centers: np.ndarray, max_group_count: int
) -> GroupPlan:
    _, k, d = prepared_centers.shape
    group_bits = _choose_group_bits(k, d, max_group_count)
    plan = GroupPlan(order_by_bisection(HOST, prepared_centers, 2**group_bits), group_bits)
    return (
        _choose_lower_bounds(block, encoding, prepared_centers, plan)
        if _should_try_pruning(block, k)
        else plan
    )


def plan_single_pass(block: CompiledBlock, encoding: int, prepared_centers: np.ndarray) -> GroupPlan:
    batch_size, k, d = prepared_centers.shape
    if _should_try_pruning(block, k):
        # The blocks of a stream share a plan.
        fingerprint = hash(prepared_centers[..., :: d // 4 + 1].tobytes())
        previous_fingerprint, plan = block.config.hints.get((_PLAN_HINT, k), (None, None))
        if previous_fingerprint != fingerprint:
            plan = _plan_pruned_pass(block, encoding, prepared_centers)
            block.config.hints[_PLAN_HINT, k] = fingerprint, plan
        if plan.is_pruned:
            return plan
    max_group_bits = _MAX_UNPRUNED_INT8_GROUP_BITS if encoding == INT8 else _MAX_SINGLE_PASS_GROUP_BITS
    group_bits = min(max((k - 1).bit_length(), _MIN_GROUP_BITS), max_group_bits)
    return GroupPlan(np.broadcast_to(np.arange(k), (batch_size, k)), group_bits)


def _should_try_pruning(block: CompiledBlock, k: int) -> bool:
    n = block.shape[1]
    is_large_stream = block.config.pass_row_count >= _MIN_PRUNED_ROWS and n >= _MIN_PRUNED_ROWS_PER_CENTER * k
    is_large = k >= _MIN_PRUNED_CENTERS and (n >= _MIN_PRUNED_ROWS or is_large_stream)
    return is_large and _count_pass_rows(block) > block.config.hints.get((_UNPRUNABLE_HINT, k), 0)


def _count_pass_rows(block: CompiledBlock) -> int:
    return max(block.shape[1], block.config.pass_row_count)


def _plan_pruned_pass(block: CompiledBlock, encoding: int, prepared_centers: np.ndarray) -> GroupPlan:
    _, k, d = prepared_centers.shape
    group_bits = min(_choose_group_bits(k, d, MAX_GROUP_COUNT), _MAX_SINGLE_PASS_GROUP_BITS)
    if d <= _MAX_SHORT_ROW_COLUMNS:
        group_bits = max(group_bits, _MIN_SHORT_ROW_GROUP_BITS)
    plan = GroupPlan(order_by_bisection(HOST, prepared_centers, 2**group_bits), group_bits)
    return _choose_lower_bounds(block, encoding, prepared_centers, plan)


def _choose_lower_bounds(
    block: CompiledBlock, encoding: int, prepared_centers: np.ndarray, plan: GroupPlan
) -> GroupPlan:
    batch_size, k, d = prepared_centers.shape
    n = block.shape[1]
    group_size = 2**plan.group_bits
    ordered_centers = take_rows(HOST, prepared_centers[:1], plan.slot_centers[:1])
    repays_basis = _count_pass_rows(block) * k >= _MIN_PROJECTED_PAIRS_PER_COLUMN * d
    projection = None
    with np.errstate(all="ignore"):  # values that overflow only prune nothing
        balls = compute_group_balls(block.metric, ordered_centers, group_size)
        scored_fraction = estimate_scored_fraction(block.metric, ordered_centers, balls)
        # The centers' mean becomes the origin, in the precision of the rows.
        is_in_range = not block.fits_float32 or np.abs(ordered_centers).max() < MAX_FLOAT32_NORM
        if repays_basis and is_in_range and batch_size == 1 and block.metric.squared:
            rows = block.take_points(np.linspace(0, n - 1, _SAMPLE_ROWS, dtype=np.int64)[None])[0]
            projection = choose_projection(ordered_centers[0], group_size, rows, encoding, scored_fraction)
    has_balls = projection is None and scored_fraction <= _MAX_BALL_SCORED_FRACTION
    plan = plan._replace(has_balls=has_balls, projection=projection)
    if not plan.is_pruned:
        block.config.hints[_UNPRUNABLE_HINT, k] = _count_pass_rows(block)
    return plan


def _choose_group_bits(k: int, d: int, max_group_count: int) -> int:
    is_scoring_cheap = d in (_LARGE_GROUP_WIDTHS if k > _MAX_SMALL_K else _LARGE_GROUP_WIDTHS_AT_SMALL_K)
    min_group_size = -(-k // max_group_count)
    return max((min_group_size - 1).bit_length(), _MIN_GROUP_BITS + is_scoring_cheap)
