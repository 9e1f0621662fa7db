"""The lowest-cost centers of each row, from the cost matrix of a few rows at a time."""

from ...arrays import Array, assign_masked, find_top_indices
from ..block import Block, TopCenters
from ..direct_costs import MIN_PRECISE_RATIO, compute_direct_costs
from ..ties import get_product_error, get_tie_tolerance, is_tied_or_less


def find_top_centers(
    block: Block, prepared_centers: Array, count: int, prices: Array | None, cancellation_ratio: float
) -> TopCenters:
    """`cancellation_ratio` is the least fraction of ‖x‖² + ‖c‖² that `compute_costs` leaves expanded."""
    context = block.context
    error = get_tie_tolerance(context)
    if block.metric.squared and context.accumulator_dtype != block.xp.float32:
        error += (
            4 * get_product_error(context, context.accumulator_dtype, block.shape[2]) / cancellation_ratio
        )
    chunks = [
        _find_in_rows(block, prepared_centers, count, prices, rows, error)
        for rows in block.split_rows(prepared_centers)
    ]
    return TopCenters(*(block.xp.concat(parts, axis=1) for parts in zip(*chunks, strict=True)))


def _find_in_rows(
    block: Block, prepared_centers: Array, count: int, prices: Array | None, rows: slice, error: float
) -> TopCenters:
    xp = block.xp
    context = block.context
    all_costs = block.compute_costs(prepared_centers, rows, context.accumulator_dtype)
    all_totals = all_costs if prices is None else all_costs + prices[:, None, :]
    labels, totals = _select_candidates(block, all_totals, count, error)
    costs = xp.take_along_axis(all_costs, labels, axis=2)

    is_close = totals[..., 1:] <= totals[..., :-1] * (1 + error)
    if xp.any(is_close):
        no_neighbor = xp.zeros_like(is_close[..., :1])
        is_ambiguous = xp.concat([is_close, no_neighbor], axis=2) | xp.concat([no_neighbor, is_close], axis=2)
        costs = _recompute_costs(block, prepared_centers, rows, labels, costs, is_ambiguous)
        totals = costs if prices is None else costs + xp.take_along_axis(prices[:, None, :], labels, axis=2)
        order = _order_with_ties(block, labels, totals)
        labels = xp.take_along_axis(labels, order, axis=2)
        costs = xp.take_along_axis(costs, order, axis=2)
    return TopCenters(xp.astype(labels[..., :count], xp.int32), xp.asarray(costs[..., :count], copy=True))


def _select_candidates(block: Block, totals: Array, count: int, error: float) -> tuple[Array, Array]:
    """The indices and values of the smallest `totals`, ascending: all that may be among the first `count`."""
    xp = block.xp
    batch_size, row_count, k = totals.shape

    def find_smallest(candidate_count: int) -> tuple[Array, Array]:
        indices = find_top_indices(block.context, -xp.reshape(totals, (-1, k)), candidate_count)
        indices = xp.reshape(indices, (batch_size, row_count, candidate_count))
        return indices, xp.take_along_axis(totals, indices, axis=2)

    indices, values = find_smallest(min(count + 1, k))
    limits = values[..., count - 1 : count] * (1 + error)
    if count + 1 < k and xp.any(values[..., count:] <= limits):
        return find_smallest(int(xp.max(xp.count_nonzero(totals <= limits, axis=2))))
    return indices, values


def _recompute_costs(
    block: Block, prepared_centers: Array, rows: slice, labels: Array, costs: Array, mask: Array
) -> Array:
    """`costs`, with those in `mask` computed from direct differences."""
    xp = block.xp
    if block.is_sparse and block.metric.squared:  # a sparse row often ties with every center
        row_norms = block.squared_norms[:, rows, None] if block.scales is None else 1.0
        center_norms = xp.vecdot(prepared_centers, prepared_centers)[:, None, :]
        norms = row_norms + xp.take_along_axis(center_norms, labels, axis=2)
        mask = mask & (costs < norms * MIN_PRECISE_RATIO)
    batch_indices, offsets, _ = xp.nonzero(mask)
    direct_costs = compute_direct_costs(
        block, prepared_centers, batch_indices, offsets + rows.start, labels[mask]
    )
    return assign_masked(costs, mask, direct_costs)


def _order_with_ties(block: Block, labels: Array, totals: Array) -> Array:
    """The tie rule for a ranking: ascending `totals`, and ascending `labels` among those that are equal."""
    xp = block.xp
    order = xp.argsort(totals, axis=2)
    totals = xp.take_along_axis(totals, order, axis=2)
    is_larger = ~is_tied_or_less(block.context, totals[..., 1:], totals[..., :-1])
    ranks = xp.cumulative_sum(xp.astype(is_larger, labels.dtype), axis=2, include_initial=True)
    by_label = xp.argsort(xp.take_along_axis(labels, order, axis=2), axis=2)
    by_rank = xp.argsort(xp.take_along_axis(ranks, by_label, axis=2), axis=2, stable=True)
    return xp.take_along_axis(order, xp.take_along_axis(by_label, by_rank, axis=2), axis=2)
