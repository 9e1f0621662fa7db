"""Costs in float64, directly from the rows as they are stored.

`TERM` is what is summed over the columns: the "squared" or "absolute" difference, or the "product".
"""

import triton
import triton.language as tl

from .tiles import get_data_index, load_points, locate_tile


@triton.jit
def _compute_terms(points: tl.tensor, centers: tl.tensor, TERM: tl.constexpr) -> tl.tensor:
    if TERM == "product":
        terms = points * centers
    elif TERM == "absolute":
        terms = tl.abs(points - centers)
    else:
        terms = (points - centers) * (points - centers)
    return terms


@triton.jit
def compute_pair_costs(
    data_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    rows: tl.tensor,
    centers_ptr: tl.tensor,
    centers: tl.tensor,
    mask: tl.tensor,
    d: tl.tensor,
    TERM: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> tl.tensor:
    """The cost of row `rows[i]` at center `centers[i]`; without `centers_ptr`, at the origin."""
    sums = tl.full((rows.shape[0], BLOCK_D), 0, tl.float64)
    for start in range(0, d, BLOCK_D):
        columns = start + tl.arange(0, BLOCK_D)
        points = load_points(data_ptr, scales_ptr, rows, mask, columns, d)
        if centers_ptr is None:
            sums += points * points
        else:
            sums += _compute_terms(points, load_points(centers_ptr, None, centers, mask, columns, d), TERM)
    return tl.sum(sums, 1)


@triton.jit
def compute_assigned_costs_kernel(
    data_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    centers_ptr: tl.tensor,
    labels_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    costs_ptr: tl.tensor,
    data_batch_size: tl.tensor,
    n: tl.tensor,
    d: tl.tensor,
    k: tl.tensor,
    TERM: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """The cost (B, n) of each row at its center, less its offset; without centers, its squared norm."""
    batch_index, start = locate_tile(tl.program_id(0), n, BLOCK_N)
    rows = start + tl.arange(0, BLOCK_N)
    mask = rows < n
    centers = batch_index * k
    if centers_ptr is not None:
        centers = centers + tl.load(labels_ptr + batch_index * n + rows, mask=mask, other=0)
    data_rows = get_data_index(batch_index, data_batch_size) * n + rows
    costs = compute_pair_costs(data_ptr, scales_ptr, data_rows, centers_ptr, centers, mask, d, TERM, BLOCK_D)
    if offsets_ptr is not None:
        costs -= tl.load(offsets_ptr + centers)
    tl.store(costs_ptr + batch_index * n + rows, costs, mask=mask)


@triton.jit
def compute_costs_kernel(
    data_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    centers_ptr: tl.tensor,
    costs_ptr: tl.tensor,
    data_batch_size: tl.tensor,
    first_row: tl.tensor,
    row_count: tl.tensor,
    n: tl.tensor,
    d: tl.tensor,
    k: tl.tensor,
    TERM: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """The costs (B, row_count, k) of the rows from `first_row` on, at every center."""
    row_tile, first_center = locate_tile(tl.program_id(0), k, BLOCK_K)
    batch_index, start = locate_tile(row_tile, row_count, BLOCK_N)
    rows = start + tl.arange(0, BLOCK_N)
    row_mask = rows < row_count
    data_rows = get_data_index(batch_index, data_batch_size) * n + first_row + rows
    centers = first_center + tl.arange(0, BLOCK_K)
    center_mask = centers < k
    sums = tl.full((BLOCK_N, BLOCK_K, BLOCK_D), 0, tl.float64)
    for first_column in range(0, d, BLOCK_D):
        columns = first_column + tl.arange(0, BLOCK_D)
        points = load_points(data_ptr, scales_ptr, data_rows, row_mask, columns, d)
        center_points = load_points(centers_ptr, None, batch_index * k + centers, center_mask, columns, d)
        sums += _compute_terms(points[:, None, :], center_points[None, :, :], TERM)
    offsets = (batch_index * row_count + rows)[:, None] * k + centers[None, :]
    tl.store(costs_ptr + offsets, tl.sum(sums, 2), mask=row_mask[:, None] & center_mask[None, :])
