"""`merging.find_merge_partners` in one launch, in place of its sorts and gathers."""

import triton
import triton.language as tl

from ...arrays import Array, Namespace
from ..merging import MergeCandidates
from .arguments import Points
from .distances import compute_pair_costs
from .launch import launch_kernel
from .tiles import locate_tile, select_row_tile

_PARTNERS_PER_STEP = 32
_MIN_WEIGHT = tl.constexpr(2.0**-104)


@triton.jit
def _invert_weights(weights: tl.tensor) -> tl.tensor:
    """A tiny weight replaces 0, so that an empty cluster's partner is a near one too."""
    return 1 / tl.where(weights > 0, weights, _MIN_WEIGHT)


@triton.jit
def find_merge_partners_kernel(
    points: Points,
    weights_ptr: tl.tensor,
    merges: MergeCandidates,
    BLOCK_N: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """One point's cheapest merge into a heavier point of its batch item."""
    n = points.n
    batch_index, index = locate_tile(tl.program_id(0), n, 1)
    first_row = batch_index * n
    weight = tl.load(weights_ptr + first_row + index)
    rows = tl.full((BLOCK_N,), 0, tl.int64) + first_row + index
    min_costs = tl.full((BLOCK_N,), float("inf"), tl.float64)
    partner_weights = tl.full((BLOCK_N,), 0, tl.float64)
    partners = tl.full((BLOCK_N,), 0, tl.int64)
    for start in range(0, n, BLOCK_N):
        others = start + tl.arange(0, BLOCK_N)
        weights = tl.load(weights_ptr + first_row + others, mask=others < n, other=-1)
        is_heavier = tl.where(others < index, weights >= weight, weights > weight)
        costs = compute_pair_costs(points, rows, points, first_row + others, is_heavier, BLOCK_D)
        costs /= _invert_weights(weight) + _invert_weights(weights)
        is_better = is_heavier & tl.where(weights > partner_weights, costs <= min_costs, costs < min_costs)
        min_costs = tl.where(is_better, costs, min_costs)
        partner_weights = tl.where(is_better, weights, partner_weights)
        partners = tl.where(is_better, others, partners)
    min_cost = tl.min(min_costs, 0)
    partner_weights = tl.where(min_costs == min_cost, partner_weights, -1.0)
    partner = tl.min(tl.where(partner_weights == tl.max(partner_weights, 0), partners, n), 0)
    tl.store(merges.costs + first_row + index, tl.where(weight > 0, min_cost, 0.0))
    tl.store(merges.partners + first_row + index, partner)


def find_merge_partners(xp: Namespace, prepared_points: Array, weights: Array) -> MergeCandidates:
    batch_size, n, d = prepared_points.shape
    shape = (batch_size, n)
    merges = MergeCandidates(xp.empty(shape, dtype=xp.float64), xp.empty(shape, dtype=xp.int64))
    arguments = (Points.from_array(prepared_points), xp.ascontiguousarray(weights), merges)
    sizes = {"BLOCK_N": _PARTNERS_PER_STEP, "BLOCK_D": min(select_row_tile(d)[1], 16)}
    launch_kernel(find_merge_partners_kernel, batch_size * n, *arguments, num_warps=1, **sizes)
    return merges
