"""The tie rule, and exact labels for the rows that low-precision scores left ambiguous."""

from ..arrays import HOST, Array, ArrayContext, DType, assign_masked, generate_slices, take_rows
from .block import Block
from .direct_costs import MIN_PRECISE_RATIO, compute_direct_costs, take_batch_points

_MAX_DIRECT_VALUES = 2**14  # up to this many differences cost less than building candidate lists
TF32_ERROR = 2.0**-7  # covers products rounded to TF32 or bfloat16
_FLOAT32_ROUNDOFF = 2.0**-24
_FLOAT64_ROUNDOFF = 2.0**-53
_EXTRA_ROUNDINGS = 8  # of a score, beside the d of its dot product


def get_tie_tolerance(context: ArrayContext) -> float:
    """Costs this close, relatively, are equal: more than any order of summation can change them."""
    return context.eps * (8 if context.accumulator_dtype == context.xp.float32 else 64)


def is_tied_or_less(context: ArrayContext, costs: Array, other_costs: Array) -> Array:
    return costs <= other_costs * (1 + get_tie_tolerance(context))


def argmin_with_tolerance(context: ArrayContext, costs: Array) -> Array:
    """The tie rule: the lowest index among the smallest of the precise `costs` (..., k)."""
    xp = context.xp
    is_tied = is_tied_or_less(context, costs, xp.min(costs, axis=-1, keepdims=True))
    return xp.astype(xp.argmax(xp.astype(is_tied, xp.int8), axis=-1), xp.int32)


def resolve_near_ties(block: Block, prepared_centers: Array, batch_indices: Array, rows: Array) -> Array:
    """The exact label of row `rows[i]` of batch item `batch_indices[i]`, for each i."""
    xp = block.xp
    batch_size, k, d = prepared_centers.shape
    is_direct = batch_size > 1 or not block.metric.squared or rows.shape[0] * k * d <= _MAX_DIRECT_VALUES
    values_per_row = k * d if is_direct else k + (0 if block.is_sparse else d)
    labels = []
    for chunk in generate_slices(rows.shape[0], block.values_per_step // values_per_row):
        if is_direct:
            points = take_batch_points(block, batch_indices[chunk], rows[chunk])
            centers = prepared_centers
            if batch_size > 1:
                centers = xp.take(prepared_centers, batch_indices[chunk], axis=0)
            costs = block.metric.compute_costs(xp, points[:, None, :] - centers)
            labels.append(argmin_with_tolerance(block.context, costs))
        else:
            labels.append(_resolve_by_candidates(block, prepared_centers[0, ...], rows[chunk]))
    return labels[0] if len(labels) == 1 else xp.concat(labels)


def _compute_products(block: Block, centers: Array, rows: Array) -> tuple[Array, Array]:
    """−2x·c (m, k) and ‖x‖² (m, 1) of the prepared `rows`."""
    context = block.context
    if not block.is_sparse:
        points = block.take_points(rows[None, :])[0, ...]
        return (-2 * points) @ centers.T, block.xp.vecdot(points, points)[:, None]
    scales = 1.0 if block.scales is None else take_rows(context, block.scales, rows[None, :]).T
    products = (block.data[rows].astype(context.accumulator_dtype) @ centers.T) * (-2 * scales)
    return products, take_rows(context, block.squared_norms, rows[None, :]).T * scales**2


def _resolve_by_candidates(block: Block, centers: Array, rows: Array) -> Array:
    """Labels from precise costs at only those centers that the expanded form cannot rule out."""
    xp = block.xp
    context = block.context
    k, d = centers.shape
    scores, row_norms = _compute_products(block, centers, rows)
    center_norms = xp.vecdot(centers, centers)
    scores += center_norms
    best = xp.min(scores, axis=1, keepdims=True)
    # A candidate has ‖c‖ ≤ ‖x‖ + ‖x − c‖, which bounds its error without its norm.
    error = get_product_error(context, context.accumulator_dtype, d) + get_tie_tolerance(context)
    is_candidate = ~(scores > best + error * (24 * row_norms + 8 * xp.abs(best + row_norms)))
    (pairs,) = xp.nonzero(xp.reshape(is_candidate, (-1,)))
    pair_rows = pairs // k
    pair_centers = pairs % k
    pair_row_norms = xp.take(row_norms[:, 0], pair_rows)
    costs = xp.take(xp.reshape(scores, (-1,)), pairs) + pair_row_norms

    # A sparse row often ties with every center. Without cancellation its expanded form is precise already.
    norms = pair_row_norms + xp.take(center_norms, pair_centers)
    is_imprecise = (costs < norms * MIN_PRECISE_RATIO) | (not block.is_sparse)
    imprecise_rows = xp.take(rows, pair_rows[is_imprecise])
    direct_costs = compute_direct_costs(
        block, centers[None, ...], xp.zeros_like(imprecise_rows), imprecise_rows, pair_centers[is_imprecise]
    )
    costs = assign_masked(costs, is_imprecise, direct_costs)

    # Each row's pairs side by side, padded by repeating its last.
    offsets = xp.searchsorted(pair_rows, context.arange(rows.shape[0] + 1, pair_rows.dtype))
    max_count = int(xp.max(offsets[1:] - offsets[:-1]))
    table = xp.minimum(offsets[:-1, None] + context.arange(max_count, offsets.dtype), offsets[1:, None] - 1)
    best_pairs = argmin_with_tolerance(
        context, xp.reshape(xp.take(costs, xp.reshape(table, (-1,))), table.shape)
    )
    return xp.astype(xp.take(pair_centers, offsets[:-1] + xp.astype(best_pairs, offsets.dtype)), xp.int32)


def get_product_error(context: ArrayContext, dtype: DType, d: int) -> float:
    """A bound on the error of an expanded-norm score, as a fraction of (‖x‖ + ‖c‖)²."""
    if dtype != context.xp.float32:
        return (d + _EXTRA_ROUNDINGS) * _FLOAT64_ROUNDOFF
    error = (d + _EXTRA_ROUNDINGS) * _FLOAT32_ROUNDOFF
    if context is HOST:
        return error
    # Reduced precision is a process-wide setting, so a small product shows how many bits are kept.
    probe = context.full((64, 64), 1 + 2.0**-14, dtype)
    is_truncated = float((probe @ probe)[0, 0]) == 64
    return error + is_truncated * TF32_ERROR
