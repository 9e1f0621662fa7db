"""The cheapest merge of each cluster, by Ward's formula."""

import math
from typing import TYPE_CHECKING, NamedTuple

from ..arrays import Array, generate_slices, take_rows

if TYPE_CHECKING:
    from .block import Block

_COSTS_PER_STEP = 2**17  # stay in the cache between the passes over them
_MIN_ROWS_PER_STEP = 32  # each step prepares the heavier points again


class MergeCandidates(NamedTuple):
    """Of equal weights the lower index counts as heavier. Of equal costs the heaviest is the partner."""

    costs: Array  # (b, n): w₁w₂/(w₁ + w₂) × cost; 0 for no weight, and infinity for the heaviest
    partners: Array  # (b, n): any index for the heaviest


def find_merge_partners(block: "Block", weights: Array) -> MergeCandidates:
    context = block.context
    xp = block.xp
    batch_size, n, _ = block.shape
    # Heaviest first, so that only the costs below the diagonal are needed.
    order = block.argsort_rows(-weights)
    sorted_block = block.make_similar_block(block.take_raw_rows(order))
    prepared_points = block.metric.prepare_points(context, sorted_block.data)
    weights = take_rows(context, weights, order)
    inverses = 1 / xp.where(weights > 0, weights, float(xp.finfo(weights.dtype).eps) ** 2)
    ranks = context.arange(n)
    costs = []
    partners = []
    step_size = _COSTS_PER_STEP if context.on_cpu else block.values_per_step
    for rows in generate_slices(n, max(step_size // (batch_size * n), _MIN_ROWS_PER_STEP)):
        heavier = slice(0, rows.stop)
        pair_costs = sorted_block.compute_costs(
            prepared_points[:, heavier, :], rows, context.accumulator_dtype
        )
        pair_costs = pair_costs / (inverses[:, rows, None] + inverses[:, None, heavier])
        pair_costs = xp.where(ranks[heavier] < ranks[rows, None], pair_costs, math.inf)
        costs.append(xp.min(pair_costs, axis=2))
        partners.append(xp.argmin(pair_costs, axis=2))
    inverse_order = block.argsort_rows(order)
    sorted_costs = xp.where(weights > 0, xp.concat(costs, axis=1), 0.0)
    sorted_partners = take_rows(context, order, xp.concat(partners, axis=1))
    return MergeCandidates(
        take_rows(context, sorted_costs, inverse_order), take_rows(context, sorted_partners, inverse_order)
    )
